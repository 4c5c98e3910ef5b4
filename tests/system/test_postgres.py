import psycopg
import pytest

from tests.released import FOLDER
from tests.support.data import HISTORY, NORMAL, ordinary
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
