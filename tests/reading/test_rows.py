"""Tables and logs that users bring: what a run is, what it is called, and what it costs."""

import csv
import json
from pathlib import Path

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import read_lines, thresholds, write_lines

HISTORY = Path(".ci-bench/history.jsonl")
TOKENS = {"model": "claude-sonnet-4-6", "input_tokens": 100_000, "output_tokens": 10_000}  # $0.45
JOBS = [("2026-11-01", "digest"), ("2026-11-01", "digest"), ("2026-12-01", "review")]


def write_csv(path, rows):
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)


@pytest.fixture(params=["runs.csv", "runs.jsonl"])
def table(request):
    def save(rows):
        path = Path(request.param)
        (write_csv if path.suffix == ".csv" else write_lines)(path, rows)
        return path

    return save


def by_month(cli, *options):
    rows = cli("spend", "--from", "2026-09-01", "--to", "2026-12-29", "--by", "month", "--json", *options).json["rows"]
    return {row["month"]: round(row["cost_usd"], 6) for row in rows if row["cost_usd"]}


@pytest.mark.parametrize(
    ("column", "setting", "options"),
    [
        ("job", "", []),
        ("Workflow", "", []),
        ("skill", "fields: {series: skill}", []),
        ("skill", "fields: {job: skill}", []),
        ("skill", "", ["--field", "job=skill"]),
    ],
)
def test_one_record_gives_priced_runs_by_job(cli, table, column, setting, options):
    Path("thresholds.yaml").write_text(setting, encoding="utf-8")
    cli("record", table([{"date": day, column: job, "status": "success"} | TOKENS for day, job in JOBS]), *options)
    stored = [
        (run["started_at"][:10], run["series"], run["cost_usd"], run["has_agent_id"]) for run in read_lines(HISTORY)
    ]
    assert stored == [(day, job, 0.45, False) for day, job in JOBS]


def test_every_column_can_be_mapped(table):
    fields = thresholds("fields: {started_at: when, job: what, model: llm, input_tokens: a, tokens_out: b, id: n}")
    row = {"n": 7, "when": "2026-12-01", "what": "x", "llm": "claude-sonnet-4-6", "a": 100_000, "b": 10_000}
    [run] = measure(table([row]), thresholds=fields)
    assert (run.id, run.started_at.day, run.series, run.cost_usd) == ("7", 1, "x", 0.45)


def test_a_column_that_could_be_the_job_or_is_missing_is_named(cli, table):
    path = table([{"date": day, "skill": job} | TOKENS for day, job in JOBS])
    assert "If `skill` holds the job's name, map it" in cli("measure", path).err
    said = cli("record", path, "--field", "job=skil").err
    assert "is mapped to `skil`, which the file lacks; use one of `date`, `skill`" in said
    assert "NAME=COLUMN" in cli("record", path, "--field", "jobb=skill", status=2).err


def test_a_table_as_the_baseline_is_mapped_and_priced(cli):
    Path("thresholds.yaml").write_text("fields: {job: skill}\nprices: {own: {input: 1, output: 10}}", encoding="utf-8")
    write_csv(Path("runs.csv"), [{"date": day, "skill": job} | TOKENS | {"model": "own"} for day, job in JOBS])
    assert by_month(cli, "--baseline", "runs.csv") == {"2026-11": 0.4, "2026-12": 0.2}
    assert cli("check", "latest", "--series", "digest", "--baseline", "runs.csv", "--json").json["status"] == "learning"


@pytest.mark.parametrize("name", ["cached_prompt_tokens", "cached_tokens", "prompt_cache_hit_tokens"])
def test_cached_tokens_under_openais_names_are_part_of_the_input(table, measured, name):
    step = {"model": "gpt-5.4", "prompt_tokens": 100_000, name: 90_000, "completion_tokens": 1000}
    for run in (measured(step), *measure(table([step | {"date": "2026-12-01"}]))):
        assert (run.cost_usd, run.total_tokens) == (pytest.approx(0.0625), 101_000)


@pytest.mark.parametrize(
    ("more", "cost"),
    [
        ({"reused_tokens": 90_000}, None),
        ({"kv_cache_tokens": 100_000}, None),
        ({"audio_tokens": 500}, None),
        ({"total_tokens": 900_000}, None),
        ({"reused_tokens": 90_000, "cost_usd": 0.2}, 0.2),
        ({"reused_tokens": 0, "context_tokens": 777, "reasoning_tokens": 50}, 0.45),
    ],
)
def test_unread_tokens_that_could_change_the_price_make_it_unknown(table, measured, more, cost):
    [row] = measure(table([TOKENS | more | {"date": "2026-12-01"}]))
    assert (row.cost_usd, measured(TOKENS | more).cost_usd) == (cost, cost)


def test_a_row_with_an_apis_usage_is_a_total():
    row = {
        "date": "2026-12-01",
        "job": "a",
        "model": "gpt-5.4",
        "usage": {"prompt_tokens": 10**6, "completion_tokens": 0},
    }
    write_lines(Path("log"), [row, row])
    runs = measure("log")
    assert [(run.series, run.known_part("cost_usd")) for run in runs] == [("a", 2.5)] * 2 and runs[0].id != runs[1].id


def test_one_line_for_each_ci_run():
    row = {"workflow": "Triage", "date": "2026-09-10", "cost_usd": 1}
    write_lines(Path("log"), [row | {"run_id": id, "created_at": f"2026-09-10T10:0{id}:00Z"} for id in (1, 2)])
    assert [(run.id, run.series, run.started_at.minute) for run in measure("log")] == [
        ("1", "Triage", 1),
        ("2", "Triage", 2),
    ]


@pytest.mark.parametrize(
    ("lines", "costs"),
    [
        ([{"ts": "2026-11-30T23:50Z"}, {"ts": "2026-12-01T02:00Z"}], [2]),
        ([{"ts": "2026-11-30T03:00Z"}, {"ts": "2026-11-30T03:05Z"}, {"ts": "2026-12-01T03:00Z"}], [2, 1]),
        ([{"ts": "2026-12-01T03:00Z", "session_id": "a"}, {"ts": "2026-11-30T03:00Z"}], [1, 1]),
        ([{"run_id": 1}, {"run_id": 2}, {"run_id": 1}], [2, 1]),
        ([{"run_id": 1, "job": "a"}, {"run_id": 1, "job": "b"}, {"run_id": 1, "job": "a"}], [2, 1]),
        ([{"job": "a", "ts": "2026-12-01T03:00Z"}, {"job": "a", "ts": "2026-12-01T03:01Z", "kind": "llm"}], [2]),
        ([{"ts": 30_000, "time": "10:00:01", "id": "a"}, {"ts": 45_000, "time": 0.5, "id": "b"}], [2]),
    ],
    ids=["midnight", "pause", "newest first", "ids", "jobs", "a later kind", "no dates"],
)
def test_which_steps_are_one_run(lines, costs):
    write_lines(Path("log"), [line | {"cost_usd": 1} for line in lines])
    assert [run.cost_usd for run in measure("log")] == costs


@pytest.mark.parametrize("kind", [{}, {"kind": "llm"}])
@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"date": "2026-12-01"}, {}),
        ({"date": "01/12/2026"}, {}),
        ({"date": "2026-12-01", "workflow": "a"}, {}),
        ({"timestamp": "2026-12-01T10:00Z", "job": "a"}, {"timestamp": "2026-12-01T10:01Z"}),
        ({"job": "plan"}, {"job": "code"}),
        ({"timestamp": "2026-12-01T10:00Z", "session_id": "s", "job": "plan", "lane": "a"}, {"job": "code"}),
        ({"date": "2026-12-01", "job": "a"}, {"tool": "book", "date": "2027-03-01", "job": "b"}),
    ],
)
def test_steps_with_a_date_or_a_job_stay_one_run(kind, first, second):
    step = {"tokens_in": 5, "cost_usd": 1} | kind | first
    assert [run.cost_usd for run in measure(write_lines(Path("log"), [step, step | second]))] == [2]


@pytest.mark.parametrize(
    "dates", [["2026-12-01"] * 3, [f"2026-12-01T{hour}:00Z" for hour in (10, 14, 18)], ["01/12/2026", "13/12/2026"]]
)
def test_each_row_of_one_job_is_a_run(table, dates):
    runs = measure(table([{"date": date, "job": "a"} | TOKENS for date in dates]))
    assert [(run.cost_usd, run.started_at.month) for run in runs] == [(0.45, 12)] * len(dates)


def test_a_run_that_crosses_midnight_spends_on_both_days(cli):
    write_lines(Path("log"), [{"ts": "2026-11-30T23:50Z", "cost_usd": 1}, {"ts": "2026-12-01T00:10Z", "cost_usd": 2}])
    cli("record", "log")
    assert by_month(cli) == {"2026-11": 1, "2026-12": 2}


@pytest.mark.parametrize(
    ("step", "setting", "cost"),
    [
        ({"tool": "book", "cost": 499}, "", 0.45),
        ({"kind": "tool_result", "usd": 499}, "", 0.45),
        ({"type": "tool_call", "cost": 499}, "", 0.45),
        ({"tool": "search", "cost_usd": 0.05}, "", 0.5),
        ({"tool": "search", "cost": 0.05}, "fields: {cost_usd: cost}", 0.5),
    ],
)
def test_a_tools_bare_cost_is_not_spend(measured, step, setting, cost):
    assert measured(TOKENS, step, thresholds=thresholds(setting)).cost_usd == pytest.approx(cost)


def test_a_typed_run_line_is_priced_and_a_stored_one_is_copied_as_it_is(cli):
    stored = {
        "schema": 1,
        "id": "b",
        "series": "x",
        "recorded_at": "2026-12-01T00:00:00Z",
        "total_tokens": 110_000,
    } | TOKENS
    write_lines(Path("runs"), [{"schema": 1, "id": "a", "agent": "mine", "job": "y"} | TOKENS, stored])
    cli("record", "runs")
    typed, copied = read_lines(HISTORY)
    assert (typed["cost_usd"], typed["series"], typed["has_agent_id"], copied) == (0.45, "y", False, stored)


SECRET = "mysql -p hunter2"


@pytest.mark.parametrize(
    "line",
    [
        {"schema": 1, "id": "a", "prompt": SECRET, "api_key": SECRET, "notes": [SECRET, "no_totals"]},
        {"id": "a", "tools": {SECRET: 1}, "loaded_tools": [SECRET], "mcp_servers": {SECRET: 1}, "stopped_by": SECRET},
        {"id": "a", "repeated_call": {"tool": SECRET, "calls": 3, "failures": 0}, "cost_source": SECRET},
        {"date": "2026-12-01", "job": "a", "task": SECRET, "notes": SECRET, "agent_version": SECRET, "outcome": SECRET},
        {"kind": "tool_call", "tool": SECRET, "arguments": SECRET, "task": SECRET},
    ],
)
def test_no_free_text_is_stored(cli, line):
    write_lines(Path("log"), [line | {"cost_usd": 1}])
    cli("record", "log")
    assert "hunter2" not in HISTORY.read_text(encoding="utf-8") and len(read_lines(HISTORY)) == 1


def test_a_wrong_value_in_a_json_row_names_its_line_and_key(cli):
    Path("log").write_text(
        "".join(json.dumps({"date": f"0{day}/02/2026", "cost": 1}) + "\n" for day in (1, 3)), "utf-8"
    )
    assert "log, line 1: `date` could be day-first or month-first" in cli("measure", "log", status=2).err
