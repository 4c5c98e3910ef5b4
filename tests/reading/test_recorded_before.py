"""Recording a log or a table again never doubles its spend, and never loses any."""

from pathlib import Path

import pytest

from tests.reading.test_rows import HISTORY, TOKENS, by_month
from tests.support.data import read_lines, write_lines

UPGRADE = Path(__file__).parent.parent / "cases" / "recorded-by-760a215"
TABLE = "date,job,cost_usd,total_tokens\n2026-11-01,a,1,100\n2026-11-02,a,2,200\n2026-11-03,b,4,400\n"


@pytest.fixture
def record(cli):
    def save(text, *options, status=0):
        Path("runs.csv").write_text(text, encoding="utf-8")
        return cli("record", "runs.csv", *options, status=status)

    return save


def stored(*names):
    return sorted(tuple(run.get(name) for name in names) for run in read_lines(HISTORY))


def total():
    return pytest.approx(sum(run.get("cost_usd", 0) for run in read_lines(HISTORY)))


@pytest.mark.parametrize("more", [{}, {"session_id": "nightly"}, {"job": "a"}, {"kind": "llm", "job": "a"}])
@pytest.mark.parametrize("has_url", [False, True])
def test_a_growing_log_adds_only_its_new_spend(cli, more, has_url):
    times = ["2026-09-10T10:00Z", "2026-10-10T10:00Z", "2026-10-10T10:05Z", "2026-11-10T10:00Z"]
    lines = [{"timestamp": time, "tokens_in": 5, "cost_usd": 2**index} | more for index, time in enumerate(times)]
    for number, length in enumerate((1, 2, 3, 4, 4)):
        write_lines(Path("log"), lines[:length])
        cli("record", "log", *["--run-url", f"https://ci.example/{number}"] * has_url)
    assert by_month(cli) == {"2026-09": 1, "2026-10": 6, "2026-11": 8}


def test_earlier_rows_keep_their_ci_run(record):
    record(TABLE, "--run-url", "one", "--commit", "aaa")
    record(TABLE + "2026-11-03,b,8,800\n", "--run-url", "two", "--commit", "bbb")
    assert stored("cost_usd", "run_url", "commit") == [*((usd, "one", "aaa") for usd in (1, 2, 4)), (8, "two", "bbb")]


@pytest.mark.parametrize(
    ("old", "new", "usd"),
    [
        (",2,200", ",20,200", 25),
        (",4,400", ",4,444", 7),
        ("2026-11-01", "2026-10-01", 7),
        ("2026-11-03", "2026-11-13", 7),
        (",b,", ",c,", 7),
        ("date,", "when,", 7),
        ("00\n", "000\n", 7),
        ("job", "skill", 7),
        ("total_tokens", "size", 7),
    ],
)
def test_a_corrected_table_is_refused_until_it_may_replace(record, old, new, usd):
    record(TABLE)
    before = read_lines(HISTORY)
    assert "add --replace" in record(TABLE.replace(old, new), status=2).err and read_lines(HISTORY) == before
    record(TABLE.replace(old, new), "--replace")
    assert (len(read_lines(HISTORY)), total()) == (3, usd)


def test_another_name_for_a_column_adds_nothing(record):
    record(TABLE)
    record(TABLE.replace("cost_usd", "Cost"))
    assert total() == 7


@pytest.mark.parametrize(
    ("column", "field"), [("job", "job"), ("date", "started_at"), ("total_tokens", "total_tokens")]
)
def test_a_column_that_is_mapped_later(record, column, field):
    table, mapping = TABLE.replace(column, "mine"), ("--field", f"{field}=mine")
    record(table)
    record(table, *mapping, status=2)
    record(table, *mapping, "--replace")
    assert stored("series", "cost_usd") == [("a", 1), ("a", 2), ("b", 4)]


@pytest.mark.parametrize(("date", "tokens"), [("2026-11-01", 100), ("2026-11-01T10:00Z", "")])
def test_a_corrected_only_row_replaces_only_itself(record, date, tokens):
    header = "date,job,cost_usd,total_tokens\n"
    record(f"{header}2026-11-01,a,1,555\n")
    assert "add --replace" in record(f"{header}{date},a,1,{tokens}\n").err
    record(f"{header}{date},a,4,{tokens}\n", status=2)
    record(f"{header}{date},a,4,{tokens}\n", "--replace")
    assert stored("cost_usd") == [(1,), (4,)]


def test_another_ci_run_corrects_a_row_with_an_id(record):
    for url, usd in (("one", 2), ("two", 20)):
        record(f"id,date,cost_usd\n7,2026-11-01,1\n7,2026-11-02,{usd}\n7,2026-11-02,4\n", "--run-url", url)
    assert stored("cost_usd", "run_url") == [(1, "one"), (4, "one"), (20, "one")]


@pytest.mark.parametrize("date", [{"date": "2026-11-01"}, {"ts": "2026-11-01T10:00Z", "id": 1}])
def test_a_row_that_turns_out_to_be_a_first_step(cli, date):
    for length in (1, 2, 3):
        cli("record", write_lines(Path("log"), [date | {"job": "a", "tokens_in": 5, "cost_usd": 1}] * length))
        assert stored("cost_usd") == [(length,)]


@pytest.mark.parametrize("date", [{"date": "2026-12-01"}, {"timestamp": "2026-12-01T10:00Z"}])
def test_the_action_judges_steps_with_a_job_as_one_run_of_its_own_job(action, github, date):
    steps = [date | {"job": "mine", "workflow": "Mine", "tokens_in": 5, "cost_usd": usd} for usd in (1, 2)]
    for _ in range(2):
        action(session=write_lines(Path("log").absolute(), steps))
    assert {(run["series"], run["cost_usd"]) for run in github.stored()} == {("Review/agent", 3)}


def test_a_log_that_version_1_summed_by_its_id(cli):
    stored = {"id": "nightly", "series": "default", "recorded_at": "2026-12-01T00:00:00Z", "cost_usd": 2}
    write_lines(HISTORY, [stored])
    cli(
        "record",
        write_lines(
            Path("log"), [{"session_id": "nightly", "date": f"2026-11-0{day}", "cost_usd": 1} for day in (1, 2, 3)]
        ),
    )
    assert total() == 3


def test_two_logs_of_one_day_that_begin_alike(cli):
    first = {"kind": "llm", "date": "2026-11-01", "cost_usd": 1}
    for usd in (2, 4):
        cli("record", write_lines(Path("log"), [first, first | {"cost_usd": usd}]))
    assert total() == 8


@pytest.mark.parametrize(
    ("other", "options", "usd"),
    [
        ("2026-11-01,a,10,101\n2026-11-02,a,20,201\n", [], 37),
        ("2026-11-01,c,1,100\n2026-11-02,c,2,100\n", [], 10),
        ("2026-11-02,a,2,200\n2026-11-03,b,4,400\n2026-11-04,a,1,100\n", [], 8),
        ("2026-11-01,a,1,100\n2026-11-02,a,8,800\n", ["--no-replace"], 15),
    ],
    ids=["same dates", "another job", "a moving window", "told so"],
)
def test_another_table_is_added(record, other, options, usd):
    record(TABLE)
    record(TABLE.splitlines(keepends=True)[0] + other, *options)
    assert total() == usd


def test_one_row_written_anew_by_each_ci_run_is_added(record):
    for url, usd in (("one", 1), ("two", 1), ("two", 1), ("three", 2)):
        record(f"date,job,cost_usd,total_tokens\n2026-11-01,a,{usd},100\n", "--run-url", url)
    record("date,job,cost_usd,total_tokens\n2026-11-01,a,4,100\n")
    assert total() == 8


def test_a_job_that_was_mapped_to_the_wrong_column(record):
    table = "date,team,skill,cost_usd,tokens\n2026-11-01,x,a,1,100\n2026-11-02,x,b,2,200\n"
    record(table, "--field", "job=team")
    record(table, "--field", "job=skill", status=2)
    record(table, "--field", "job=skill", "--replace")
    assert stored("series", "cost_usd") == [("a", 1), ("b", 2)]


def test_equal_rows_with_an_id_all_count(record):
    for count in (2, 2, 3):
        record("id,recorded_at,cost_usd\n" + "7,2026-11-01,1\n" * count)
        assert total() == count


def test_other_prices_replace_the_rows(record):
    table = "date,job,model,input_tokens,output_tokens\n" + "2026-11-01,a,own,1000000,0\n" * 2
    for rate in (3000, 3):
        Path("thresholds.yaml").write_text(f"prices: {{own: {{input: {rate}, output: 1}}}}", encoding="utf-8")
        record(table)
    assert stored("cost_usd") == [(3,), (3,)]


def test_a_log_whose_job_is_mapped_later(cli):
    write_lines(Path("log"), [{"ts": f"2026-11-0{day}T10:00Z", "skill": "a"} | TOKENS for day in (1, 1, 2)])
    cli("record", "log")
    cli("record", "log", "--field", "job=skill")
    assert stored("series", "cost_usd") == [("a", 0.45)] * 3


@pytest.mark.parametrize(
    ("name", "runs", "usd"),
    [
        ("unpriced.csv", 3, 1.35),
        ("run-ids.csv", 2, 3),
        ("ledger.jsonl", 3, 7),
        ("ledger-with-id.jsonl", 3, 7),
        ("run-rows.jsonl", 3, 7),
        ("cached.jsonl", 1, 0.0625),
        ("tool-cost.jsonl", 1, 1),
    ],
)
@pytest.mark.parametrize("options", [[], ["--run-url", "https://ci.example/2"]])
def test_what_the_release_stored_is_not_doubled(cli, name, runs, usd, options):
    """Each history is what `ci-bench record NAME` wrote at that release, the ledgers before their last line."""
    if options and runs == 1:
        options = []  # an undated log in another CI run is another run
    HISTORY.parent.mkdir()
    HISTORY.write_bytes((UPGRADE / f"{name}.history").read_bytes())
    for _ in range(2):
        cli("record", UPGRADE / name, *options)
        assert (len(read_lines(HISTORY)), total()) == (runs, usd)


def test_a_corrected_row_with_an_apis_usage(cli):
    def save(tokens, *options, status=0):
        rows = [{"date": f"2026-11-0{day}", "usage": {"prompt_tokens": count}} for day, count in enumerate(tokens, 1)]
        cli("record", write_lines(Path("log"), rows), *options, status=status)

    save([100, 200])
    save([100, 300], status=2)
    save([100, 300], "--replace")
    assert stored("total_tokens") == [(100,), (300,)]


def test_a_check_that_saves_a_growing_log_in_each_ci_run_counts_it_once(cli):
    lines = [{"kind": "llm", "timestamp": f"2026-11-10T10:0{each}Z", "cost_usd": 1} for each in range(3)]
    for length in (1, 2, 3):
        cli("check", write_lines(Path("log"), lines[:length]), "--save", "--run-url", f"https://ci.example/{length}")
    assert total() == 3
