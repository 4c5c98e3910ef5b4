"""The Run field `passed`, on each way into ci-bench and out of it."""

import json
from pathlib import Path

import pytest

from tests.support.data import HISTORY, NORMAL, read_lines, write_lines

pytestmark = pytest.mark.usefixtures("history_in_a_file")

STORE = Path("store.jsonl")
ROW = {"date": "2026-12-01", "job": "fix", "cost_usd": 1}
USAGE = {"date": "2026-12-01", "job": "fix", "model": "gpt-5", "usage": {"input_tokens": 9, "output_tokens": 9}}
STEP = {"kind": "llm", "cost_usd": 1}


def table(*results, title="passed"):
    rows = [f"2026-12-{day:02},fix,{day},{result}" for day, result in enumerate(results, 1)]
    Path("runs.csv").write_text("\n".join([f"date,job,cost_usd,{title}", *rows]), encoding="utf-8")
    return "runs.csv"


def results(runs):
    return [run.get("passed") for run in runs]


@pytest.mark.parametrize(("typed", "passed"), [("true", True), ("False", False), ("failure", False), ("", None)])
def test_the_option_reaches_the_run(cli, typed, passed):
    assert results(cli("measure", NORMAL, "--passed", typed, "--json").lines) == [passed]
    cli("record", NORMAL, "--passed", typed, "--baseline", "recorded.jsonl")
    cli("check", NORMAL, "--passed", typed, "--baseline", "checked.jsonl", "--save")
    assert results(read_lines(Path("recorded.jsonl")) + read_lines(Path("checked.jsonl"))) == [passed, passed]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("measure", NORMAL, "--passed", "ture"), "write true or false"),
        (("check", "latest", "--baseline", HISTORY, "--passed", "true"), "--passed has no effect"),
        (("check", "--no-agent", "--diff", "a..b", "--passed", "true"), "--passed has no effect"),
        (("guard", "--passed", "true", "--", "true"), "No such option"),
    ],
)
def test_the_option_is_never_ignored(cli, arguments, message):
    assert message in cli(*arguments, status=2).err


def test_run_lines_carry_it_from_one_command_to_the_next(cli):
    write_lines(Path("run.jsonl"), cli("measure", NORMAL, "--passed", "false", "--json").lines)
    cli("record", "run.jsonl", "--baseline", STORE)
    cli("record", STORE, "--baseline", "copy.jsonl")
    assert results(read_lines(Path("copy.jsonl"))) == [False]
    assert results(cli("measure", "copy.jsonl", "--passed", "true", "--json").lines) == [True]


def test_a_run_with_a_result_and_no_figure_is_found_in_a_folder(cli):
    write_lines(Path("runs/lost.jsonl"), [{"schema": 1, "id": "lost", "passed": False}])
    write_lines(Path("runs/unit-tests.jsonl"), [{"id": "test_add", "passed": True}])
    assert results(cli("measure", "runs", "--json").lines) == [False]


def test_a_column_is_read_as_spreadsheets_spell_it(cli):
    spellings = {"TRUE": True, "yes": True, "1": True, "1.0": True, "Pass": True, "": None, "N/A": None}
    spellings |= {"FALSE": False, "no": False, "0": False, "failure": False}
    assert results(cli("measure", table(*spellings, title="Passed?"), "--json").lines) == list(spellings.values())


@pytest.mark.parametrize("footer", ["Total,,6,2", "Average,,2,67%", ",,6,2"])
def test_a_row_that_adds_up_the_results_is_no_run(cli, footer):
    path = Path(table("yes", "no", "yes"))
    path.write_text(f"{path.read_text(encoding='utf-8')}\n{footer}", encoding="utf-8")
    assert results(cli("measure", path, "--json").lines) == [True, False, True]


def test_a_table_is_a_history_with_results(cli):
    assert cli("check", "latest", "--baseline", table(1, 0), "--json").json["runs"][0]["run"]["passed"] is False


@pytest.mark.parametrize("cell", ["ture", "12", "0.5"])
def test_a_wrong_cell_is_named(cli, cell):
    assert f"line 3, column 4 (`passed`): `{cell}` does not say" in cli("measure", table(1, cell), status=2).err


def test_another_column_can_be_mapped(cli):
    cli("record", table(1, 0, title="resolved"), "--field", "passed=resolved", "--baseline", STORE)
    assert results(read_lines(STORE)) == [True, False]


def test_a_table_that_is_recorded_again_corrects_its_results_and_loses_none(cli):
    for cells, expected in [(("", ""), [None, None]), ((1, 1), [True, True]), (("", 0), [True, False])]:
        cli("record", table(*cells), "--baseline", STORE)
        assert results(sorted(read_lines(STORE), key=lambda run: run["cost_usd"])) == expected


def test_rows_that_differ_only_in_their_result_are_two_runs(cli):
    Path("runs.csv").write_text("id,cost_usd,passed\na,1,yes\na,1,no\n", encoding="utf-8")
    cli("record", "runs.csv", "--baseline", STORE)
    assert results(read_lines(STORE)) == [True, False]


@pytest.mark.parametrize(
    ("lines", "fields", "passed"),
    [
        ([ROW | {"passed": False}], {}, False),
        ([USAGE | {"passed": False}], {}, False),
        ([ROW | {"eval": {"ok": "no"}}], {"passed": "eval.ok"}, False),
        ([STEP, {"passed": False}], {}, False),
        ([STEP, {"tool": "pytest", "passed": 12}], {}, None),
        ([STEP | {"ok": False}, {"kind": "test", "ok": True}, STEP], {"passed": "ok"}, True),
    ],
    ids=["row", "row with usage", "mapped row", "last line", "a tool's own", "mapped steps"],
)
def test_an_own_log_can_say_it(cli, lines, fields, passed):
    Path("thresholds.yaml").write_text(json.dumps({"fields": fields}), encoding="utf-8")
    assert results(cli("measure", write_lines(Path("log.jsonl"), lines), "--json").lines) == [passed]


@pytest.mark.parametrize("line", [ROW, USAGE])
def test_a_typo_in_an_own_log_is_named(cli, line):
    printed = cli("measure", write_lines(Path("log.jsonl"), [line | {"passed": "ture"}]), status=2)
    assert "line 1: `passed` does not say" in printed.err


@pytest.mark.parametrize(("typed", "passed"), [("true", True), ("failure", False), ("skipped", None), ("", None)])
def test_the_input_reaches_the_history_through_another_job(action, github, typed, passed):
    measured = action(mode="measure", session=NORMAL, passed=typed)
    action(run=measured.outputs["packed-run"])
    assert results(github.stored()) == [passed]


def test_the_gates_input_wins(action, github):
    action(run=action(mode="measure", session=NORMAL, passed="true").outputs["run"], passed="false")
    assert results(github.stored()) == [False]


def test_a_cancelled_job_keeps_it(action, github):
    action(session=NORMAL, passed="true", job_status="cancelled")
    assert results(github.stored()) == [True]


@pytest.mark.parametrize(
    ("inputs", "exit", "message"),
    [
        ({"session": NORMAL, "passed": "ture"}, 2, "`ture` does not say"),
        ({"mode": "estimate", "passed": "skipped"}, 2, "needs `mode: check` or `mode: measure`"),
        ({"mode": "guard", "passed": "true"}, 0, "needs `mode: check` or `mode: measure`"),
    ],
)
def test_the_input_is_never_ignored(action, inputs, exit, message):
    job = action(**inputs, on_error="warn", exit=exit)
    assert job.outputs["status"] == "error" and message in job.log
