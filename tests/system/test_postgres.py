import select
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from urllib.parse import urlsplit

import psycopg
import pytest

from ci_bench.errors import HistoryError
from ci_bench.history import open_history
from ci_bench.history.protocol import Query, Skipped
from tests.released import FOLDER
from tests.support.data import HISTORY, NORMAL, ordinary, run
from tests.support.released_contract import ReleasedContract
from tests.support.store_contract import StoreContract, add, read

pytestmark = pytest.mark.system


@pytest.fixture
def location(database):
    return database


class TestContract(StoreContract):
    pass


class TestReleased(ReleasedContract):
    @pytest.fixture
    def released(self, database):
        with psycopg.connect(database) as connection:
            connection.execute((FOLDER / "history.sql").read_bytes())
        return database


def test_the_export_agrees_with_percentile_cont(cli, database):
    cli("record", HISTORY, "--baseline", database)
    snapshot = cli("export", "--baseline", database, "--json", "--as-of", "2026-12-25", "--min-model-runs", 1).json
    role = snapshot["models"]["claude-sonnet-4-6"]["roles"]["review"]
    with psycopg.connect(database) as connection:
        for field in ("cost_usd", "input_tokens", "output_tokens", "duration_ms"):
            for name, ours in role[field].items():
                query = "SELECT percentile_cont(%s) WITHIN GROUP (ORDER BY (run ->> %s)::float8) FROM ci_bench_runs"
                [(theirs,)] = connection.execute(query, [{"median": 0.5, "p90": 0.9}[name], field])
                assert ours == pytest.approx(theirs, rel=1e-12)


def test_a_refused_login_names_the_cause_and_not_the_password(cli, database):
    said = cli("check", NORMAL, "--baseline", database.replace("hunter2", "wr0ng"), status=2).err
    assert "authentication failed" in said and "wr0ng" not in said


def test_a_newer_table_is_refused(cli, database):
    add(database, ordinary(1))
    with psycopg.connect(database) as connection:
        connection.execute("INSERT INTO ci_bench_schema VALUES (99)")
    assert "newer ci-bench" in cli("export", "--baseline", database, status=2).err


def test_reading_needs_no_right_to_write(cli, database):
    read_only = f"{database}?options=-cdefault_transaction_read_only%3Don"
    assert read(read_only) == []
    add(database, ordinary(12, 0.1))
    said = cli("check", NORMAL, "--baseline", read_only, "--save")
    assert "Normal session" in said.out and "not saved" in said.err


@pytest.fixture
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(time, "sleep", taken.append)
    return taken


@contextmanager
def relay(database, drops):
    """The database's URL through a relay, which hangs up in place of each answer whose number is in `drops`."""
    port, answers = urlsplit(database).port, []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.create_connection(("127.0.0.1", port)) as server, suppress(OSError):
                while True:
                    source = select.select([self.request, server], [], [])[0][0]
                    data = source.recv(65536)
                    if source is server and data:
                        answers.append(data)
                    if not data or (source is server and len(answers) in drops):
                        return
                    (self.request if source is server else server).sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as listener:
        threading.Thread(target=listener.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield database.replace(f":{port}/", f":{listener.server_address[1]}/"), answers
        finally:
            listener.shutdown()


def failure(location):
    with pytest.raises(HistoryError) as raised:
        add(location, [run()])
    return raised.value.cause


def test_a_connection_that_drops_at_any_answer_costs_nothing(database, pauses):
    def job(url, id):
        with open_history(url, {}) as history:
            return len(history.read(Query())), history.add([run(id=id)])

    add(database, ordinary(1))
    with relay(database, drops=[]) as (url, answers):
        job(url, "first")
    for at in range(1, len(answers) + 1):
        with relay(database, drops=[at]) as (url, _):
            assert job(url, str(at)) == (1 + at, 1), at
    assert len(read(database)) == 2 + len(answers) and len(pauses) > 10


def test_a_lasting_fault_is_tried_four_times(database, pauses):
    with relay(database, drops=range(99)) as (url, _):
        assert "dropped" in failure(url) and len(pauses) == 3
    assert "cannot be reached" in failure(url) and len(pauses) == 6


def test_what_cannot_help_is_not_tried_again(database, postgres_server, pauses):
    assert failure(database.replace("hunter2", "wr0ng")) == "the database refused the credentials"
    assert failure(f"{postgres_server}/too%20many%20clients") == "the database was not found"
    assert failure(f"{database}?options=-cdefault_transaction_read_only%3Don") == "the database is read-only"
    assert pauses == []


def damage(database, runs):
    with psycopg.connect(database) as connection:
        connection.execute("UPDATE ci_bench_runs SET run = '[]' WHERE id = ANY(%s)", [[each.id for each in runs]])


def test_damaged_rows_are_skipped_and_earlier_runs_take_their_place(database, caplog):
    add(database, runs := ordinary(6))
    damage(database, runs[-2:])
    with open_history(database, {}) as history:
        assert history.read(Query(id=runs[-1].id)) == []
        assert history.read(Query(last=2)) == runs[2:4] and history.read_whole() == runs[:4]
        assert history.skipped() == Skipped(lines=2)
    assert caplog.text.count(runs[-1].key()) == 1


def test_recording_a_run_again_mends_its_row(database):
    add(database, runs := ordinary(2))
    damage(database, runs[:1])
    assert add(database, runs) == 1 and read(database) == runs
