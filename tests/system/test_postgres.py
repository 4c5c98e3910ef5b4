import json
import re
import select
import socket
import socketserver
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from urllib.parse import urlsplit

import psycopg
import pytest
from psycopg.rows import dict_row

from benchmarks.fleet import fleet_runs
from ci_bench.core.errors import HistoryError
from ci_bench.core.run import ModelUse
from ci_bench.history import open_history
from ci_bench.history.postgres import store
from ci_bench.history.store import Query, SkippedCounts
from tests.released import AT_760A215, AT_C4CE732
from tests.support.data import DAY, HISTORY, NORMAL, ROOT, ordinary, run, write_lines
from tests.support.github import BASE_SHA
from tests.support.released_contract import ReleasedContract
from tests.support.spend_contract import NOVEMBER, SpendContract
from tests.support.store_contract import StoreContract, add, read
from tests.support.untidy_fleet import untidy_fleet

pytestmark = pytest.mark.system


@pytest.fixture
def location(database):
    return database


def restore(release, database):
    with psycopg.connect(database) as connection:
        connection.execute((release.folder / "history.sql").read_bytes())
    return database


class TestContract(StoreContract, SpendContract):
    def check_views(self, location, story):
        for view in ("ci_bench_spend", "ci_bench_spend_by_model"):
            month = "to_char(date AT TIME ZONE 'UTC', 'YYYY-MM')"
            rows = sql(location, f"SELECT {month}, series, sum(cost_usd)::float8 FROM {view} GROUP BY 1, 2")
            assert {row[:2]: row[2] for row in rows} == pytest.approx(story.by_month_and_job())


class TestReleased(ReleasedContract):
    @pytest.fixture
    def released(self, release, database):
        return restore(release, database)

    @pytest.mark.parametrize("release", [AT_760A215], ids=str)
    def test_the_released_views_keep_their_columns_and_rows_when_they_are_made_anew(self, released):
        def rows(view):
            with psycopg.connect(released, row_factory=dict_row) as connection:
                # The released views, unlike `spend`, counted this session's whole as well as one of its parts.
                # They also left out a model that has no cost.
                compared = "id <> 'new' AND series NOT IN ('whole', 'resumed') AND model IS DISTINCT FROM 'unlisted'"
                order = "date, id, model, cost_usd"
                return connection.execute(f"SELECT * FROM {view} WHERE {compared} ORDER BY {order}").fetchall()

        before = {view: rows(view) for view in ("ci_bench_spend", "ci_bench_spend_by_model")}
        sql(released, "DROP VIEW ci_bench_records CASCADE")
        assert add(released, [run(id="new")]) == 1
        for view, then in before.items():
            assert then and [{name: row[name] for name in then[0]} for row in rows(view)] == then


def test_the_export_agrees_with_percentile_cont(cli, database):
    cli("record", HISTORY, "--baseline", database)
    snapshot = cli("export", "--baseline", database, "--json", "--as-of", "2026-12-25", "--min-model-runs", 1).json
    job = snapshot["models"]["claude-sonnet-4-6"]["roles"]["review"]
    with psycopg.connect(database) as connection:
        for field in ("cost_usd", "input_tokens", "output_tokens", "duration_ms"):
            for name, ours in job[field].items():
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
            return len(history.read(Query())), history.add([run(id=id)]).new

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
        assert history.read(Query(last=2)) == runs[2:4] and history.read(Query()) == runs[:4]
        assert history.skipped() == SkippedCounts(lines=2)
    assert caplog.text.count("the line is skipped") == 2


def test_recording_a_run_again_mends_its_row(database):
    add(database, runs := ordinary(2))
    damage(database, runs[:1])
    assert add(database, runs) == 1 and read(database) == runs


def test_spend_adds_up_in_the_database(cli, database):
    def bytes_for(*command):
        with relay(database, drops=[]) as (url, answers):
            cli(*command, "--baseline", url)
        return sum(map(len, answers))

    add(database, list(fleet_runs(5000, DAY.date(), repositories=1, jobs=2, days=20)))
    assert bytes_for("spend", "--month", "2026-12", "--by", "model") < bytes_for("export") / 50


def test_spend_leaves_out_a_damaged_row_and_says_so(cli, database):
    add(database, runs := [run(1, "a"), run(2, "b"), run(4, "c")])
    damage(database, runs[:1])
    sql(database, """UPDATE ci_bench_runs SET run = '{"id": "b", "schema": 1, "cost_usd": "?"}' WHERE id = 'b'""")
    spent = cli("spend", "--month", "2026-12", "--baseline", database, "--json").json
    assert spent["total_usd"] == 4 and "This leaves out 2 damaged records." in spent["notes"]
    assert sql(database, "SELECT id, cost_usd FROM ci_bench_spend ORDER BY id") == [("b", None), ("c", 4)]


def sql(database, statement):
    with psycopg.connect(database) as connection:
        found = connection.execute(statement)
        return found.fetchall() if found.description else None


IN_NOVEMBER = "WHERE date >= '2026-11-01Z' AND date < '2026-12-01Z'"


def test_the_views_give_the_month_that_spend_gives(cli, database):
    add(database, untidy_fleet()[1])
    rows = cli(*NOVEMBER, "--baseline", database).json["rows"]
    figures = "count(*), count(*) FILTER (WHERE is_unpriced), sum(cost_usd)::float8"
    theirs = sql(database, f"SELECT repository, series, {figures} FROM ci_bench_spend {IN_NOVEMBER} GROUP BY 1, 2")
    assert {row[:2]: row[2:] for row in theirs} == {
        (row["repository"], row["series"]): pytest.approx((row["runs"], row["unpriced_runs"], row["cost_usd"]))
        for row in rows
    }

    by_model = dict(
        sql(database, f"SELECT model, sum(cost_usd)::float8 FROM ci_bench_spend_by_model {IN_NOVEMBER} GROUP BY 1")
    )
    assert sum(by_model.values()) == pytest.approx(sum(row["cost_usd"] or 0 for row in rows))


def test_the_views_split_a_run_by_day_and_model_as_spend_does(cli, database):
    start, end = datetime(2026, 10, 31, 22, tzinfo=UTC), datetime(2026, 11, 3, tzinfo=UTC)
    models = {"priced": ModelUse(1, 3), "other": ModelUse(1), "third": ModelUse(3)}
    across = run(7, started_at=start, ended_at=end, cost_by_day={start.date(): 1, end.date(): 6}, models=models)
    half_priced = run(
        None, "half", started_at=end, known_cost_usd=3, models={"priced": ModelUse(1, 3), "new": ModelUse(9)}
    )
    add(database, [across, half_priced])
    by_day = sql(database, "SELECT date, sum(runs), sum(cost_usd) FROM ci_bench_spend GROUP BY 1 ORDER BY 1")
    assert by_day == [(start, 1, 1), (end, 1, 9)]
    rows = cli(*NOVEMBER, "--by", "model", "--baseline", database).json["rows"]
    by_model = sql(
        database, f"SELECT model, sum(cost_usd)::float8 FROM ci_bench_spend_by_model {IN_NOVEMBER} GROUP BY 1"
    )
    assert dict(by_model) == pytest.approx({row["model"]: row["cost_usd"] for row in rows})
    assert dict(by_model)["new"] is None


@pytest.mark.parametrize(
    "fields",
    [
        {"cost_by_day": {"2026-02-31": 1, "x": 1}},
        {"cost_by_day": {"2026-12-25": 1, "2026-12-26": "?", "2026-12-27": -1}},
        {"cost_by_day": {"x": 1}, "ended_at": "soon"},
    ],
)
def test_a_row_with_damaged_days_does_not_break_the_views(database, fields):
    add(database, [run(3, ended_at=datetime(2026, 12, 27, tzinfo=UTC))])
    sql(database, f"UPDATE ci_bench_runs SET run = (run::jsonb || '{json.dumps(fields)}')::json")
    assert sql(database, IN_DECEMBER) == [(1, 3)]


def test_a_replaced_row_is_kept_but_not_counted(database):
    for cost in (450, 1):
        add(database, [run(cost)])
    assert sql(database, "SELECT cost_usd FROM ci_bench_spend") == [(1,)]
    assert sql(database, "SELECT cost_usd FROM ci_bench_records ORDER BY 1") == [(1,), (450,)]


IN_DECEMBER = "SELECT sum(runs), sum(cost_usd)::float8 FROM ci_bench_spend WHERE date >= '2026-12-01Z'"


@pytest.mark.parametrize("release", [AT_C4CE732, AT_760A215], ids=str)
def test_the_first_write_migrates_a_released_database(cli, database, release):
    restore(release, database)
    before = cli("spend", "--month", "2026-12", "--baseline", database, "--json").json
    add(database, [run(1)])
    after = cli("spend", "--month", "2026-12", "--baseline", database, "--json").json
    expected = pytest.approx((before["runs"] + 1, before["total_usd"] + 1))
    assert sql(database, IN_DECEMBER)[0] == expected and (after["runs"], after["total_usd"]) == expected
    assert sql(database, "SELECT max(version) FROM ci_bench_schema") == [(2,)]


def test_the_changelogs_command_migrates_and_changes_no_run(cli, database):
    before = read(restore(AT_760A215, database))
    assert cli("record", database, "--baseline", database, "--json").json == {"read": 46, "added": 0, "replaced": 0}
    assert read(database) == before and sql(database, "SELECT max(version) FROM ci_bench_schema") == [(2,)]


def test_a_migration_that_is_cut_off_changes_nothing(database, postgres_server, pauses):
    def state():
        return sql(
            database, "SELECT key, run::text, (SELECT max(version) FROM ci_bench_schema) FROM ci_bench_runs ORDER BY 1"
        )

    restore(AT_760A215, database)
    sql(database, "CREATE USER dashboard; GRANT SELECT ON ci_bench_spend TO dashboard")
    before, cuts = state(), 0
    while state() == before:
        cuts += 1
        with relay(database, drops=range(cuts, 999)) as (url, _), suppress(HistoryError):
            add(url, [run()])
    assert cuts > 10 and len(read(database)) == len(AT_760A215.current_lines) + 1 and state()[0][2] == 2
    assert sql(database, "SELECT has_table_privilege('dashboard', 'ci_bench_spend', 'SELECT')") == [(True,)]


def test_text_that_jsonb_refuses_breaks_neither_a_view_nor_spend(cli, database, tmp_path):
    line = {"schema": 1, "id": "a", "cost_usd": 2, "started_at": "2026-11-05", "later": "\0 \ud83d \\u0000"}
    cli("record", write_lines(tmp_path / "runs.jsonl", [line]), "--baseline", database)
    assert sql(database, "SELECT cost_usd FROM ci_bench_spend") == [(2,)]
    assert cli(*NOVEMBER, "--baseline", database).json["total_usd"] == 2


def test_a_writer_that_may_not_make_the_views_still_stores_its_runs(database, caplog):
    restore(AT_C4CE732, database)
    sql(database, "CREATE ROLE writer LOGIN PASSWORD 'hunter2'")
    sql(database, "GRANT SELECT, INSERT, UPDATE ON ALL TABLES IN SCHEMA public TO writer")
    as_writer = database.replace("//ci:", "//writer:")
    assert [add(as_writer, [run(cost)]) for cost in (9, 1)] == [1, 0] and not caplog.text
    assert read(as_writer, id="judged") == [run(1)]


def test_the_manual_lists_every_column_of_the_views_and_its_query_runs(database):
    add(database, [run(started_at=datetime.now(UTC))])
    manual = (ROOT / "docs/spend.md").read_text(encoding="utf-8")
    columns = sql(
        database, "SELECT column_name FROM information_schema.columns WHERE table_name LIKE 'ci_bench_spend%'"
    )
    assert columns and [name for (name,) in columns if f"`{name}`" not in manual] == []
    assert sql(database, re.search(r"(?s)```sql\n(.*?)```", manual)[1])


def test_a_writer_that_waited_for_the_first_one_finds_its_table(database):
    def another_is_waiting():
        return first.execute("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted").fetchone()

    with open_history(database, {}) as waiting, ThreadPoolExecutor() as pool, psycopg.connect(database) as first:
        assert waiting.read(Query()) == []  # its connection now remembers that there is no table
        first.execute("SELECT pg_advisory_xact_lock(%s)", [store._WRITERS_LOCK])
        added = pool.submit(waiting.add, [run()])
        while not (another_is_waiting() or added.done()):
            pass
        first.execute(store._CREATE_TABLES)
        first.commit()
        assert added.result().new == 1


def test_the_guard_falls_back_to_the_caps_while_the_table_is_locked(database, guard, github, monkeypatch):
    monkeypatch.setattr("ci_bench.guard.prepare._MAX_WAIT_SECONDS", 0.2)
    add(database, ordinary())
    github.files[BASE_SHA, "thresholds.yaml"] = "guard: {max_usd: 2}"
    with psycopg.connect(database) as holder:
        holder.execute("LOCK TABLE ci_bench_runs")
        done = guard(baseline=database)
    assert done.outputs["limit-usd"] == "2" and "the database timed out" in done.log
