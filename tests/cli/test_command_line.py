"""What only the command line has: stored runs as targets, and options that must not be dropped in silence."""

import re
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from junitparser import JUnitXml

from ci_bench.check.judge import judge
from ci_bench.core.place import series_name
from tests.released import LONG_SERIES
from tests.support.data import DAY, HISTORY, LOOPING, NORMAL, ordinary, read_lines, run, write_lines


@pytest.fixture
def history(tmp_path):
    return lambda runs: write_lines(tmp_path / ".ci-bench/history.jsonl", runs)


def test_a_stored_run_dated_in_the_future_is_still_judged(cli, history):
    history([*ordinary(started_at=datetime.now(UTC)), run(90, started_at=DAY.replace(year=2062))])
    assert "Outlier" in cli("check", "latest", status=1).out


@pytest.mark.parametrize(
    "option",
    [("--pull-request", 3), ("--task", "t"), ("--branch", "b"), ("--commit", "c"), ("--run-url", "u")],
    ids=lambda option: option[0],
)
def test_a_place_narrows_the_search_for_a_stored_run(cli, history, option):
    wanted = run(9, "wanted", pull_request=3, task="t", branch="b", commit="c", run_url="u")
    history([*ordinary(), wanted, *ordinary(40, seed=2, started_at=DAY + timedelta(hours=1))])
    [judged] = cli("check", "latest", *option, "--json", status=1).json["runs"]
    assert (judged["run"]["id"], judged["baseline"]["n"]) == ("wanted", 30)
    assert re.search("no run in .* has .*`4`", cli("check", "latest", option[0], 4, status=2).err)


@pytest.mark.parametrize(
    ("arguments", "refused"),
    [
        (["check", "latest", "--baseline", HISTORY, "--baseline", "other.jsonl"], "--baseline"),
        (["record", NORMAL, "--baseline=a.jsonl", "--baseline=git+https://ci:hunter2@127.0.0.1:1/r"], "--baseline"),
        (["stats", HISTORY, "cost_usd", "--by", "model", "--by", "outcome"], "--by"),
        (["stats", HISTORY, "cost_usd", "--kind", "a", "--kind", "b"], "--kind"),
        (["stats", HISTORY, "cost_usd", "--json", "--histogram"], "--histogram"),
        (["backtest", "--baseline", HISTORY, "--series", "a", "--series", "review"], "--series"),
        (["check", "latest", "--baseline", HISTORY, "--model", "m"], "--model"),
        (["check", "made-up-07", "--baseline", HISTORY, "--format", "steps"], "--format"),
        (["check", NORMAL, "--cwd", "/work"], "--monitor-cwd"),
        (["check", NORMAL, "--monitor", "127.0.0.1:1", "--baseline", HISTORY], "--baseline"),
        (["check", NORMAL, "--thresholds", ""], "--thresholds"),
        (["record", "--monitor", "127.0.0.1:1", "--date", "2026-12-01"], "--date"),
    ],
    ids=lambda value: value if isinstance(value, str) else value[0],
)
def test_an_option_that_cannot_be_used_is_refused(cli, arguments, refused):
    said = cli(*arguments, status=2).err
    assert refused in said.splitlines()[-1] and "hunter2" not in said


def test_a_setting_can_be_overridden_and_a_value_repeated(cli):
    said = cli("export", "--baseline", HISTORY, "--baseline", HISTORY, "--window-days", 5, "--window-days", 9, "--json")
    assert said.json["window_days"] == 9
    assert said.err == "warning: --window-days is given more than once; the last value applies\n"


@pytest.mark.parametrize(
    "wrong",
    [["--pull-request", "x"], ["--no-such-option"], ["--series"], ["--series", "a", "--series", "b"], ["--save=1"]],
    ids=" ".join,
)
def test_a_wrong_option_replaces_the_last_files_too(cli, wrong):
    outputs = ("--junit", "j.xml", "--summary", "s.md")
    cli("check", NORMAL, *outputs)
    cli("check", NORMAL, *outputs, *wrong, status=2)
    assert JUnitXml.fromfile("j.xml").errors == 1
    assert Path("s.md").read_text(encoding="utf-8").startswith("### ❌ ci-bench could not judge")


def test_asking_for_help_writes_nothing(cli):
    cli("check", "--junit", "j.xml", "--help")
    assert not Path("j.xml").exists()


def test_a_default_branch_of_another_name(cli, history):
    path = history(ordinary(branch="develop", series="default"))
    Path("thresholds.yaml").write_text("baseline: {include: default-branch}", encoding="utf-8")
    assert "name it with `--default-branch`" in cli("check", NORMAL).out
    named = ("--default-branch", "develop")
    assert cli("backtest", *named, "--json").json["series"][0]["methods"]["log"]["judged"] == 20
    cli("record", NORMAL, "--branch", "develop", *named)
    cli("record", LOOPING, "--branch", "main", *named)
    assert [line["on_default_branch"] for line in read_lines(path)[30:]] == [True, False]


def test_a_later_time_accepts_what_the_first_acceptance_did_not_cover(cli, history):
    history(ordinary(series="default"))

    def check(cost, *options, status=0):
        session = write_lines(Path("session.jsonl"), [run(cost, f"cost-{cost}")])
        return cli("check", session, "--pull-request", 3, "--save", *options, status=status).out

    assert "again with `--accept`" in check(4, status=1)
    check(4, "--accept")
    assert "`--accepted-at`" in check(40, "--accept", status=1)
    check(40, "--accepted-at", "2020-01-01", status=1)
    check(40, "--accepted-at", datetime.now(UTC).isoformat())


def test_a_stored_failure_can_be_accepted_afterwards(cli, history):
    path = history([*ordinary(), run(9, pull_request=3, status="fail", over_limit=True)])
    assert "Saved 0 new runs" in cli("check", "judged", "--series", "a", "--accept", "--save").err
    assert [(line["status"], line["accepted"]) for line in read_lines(path)[30:]] == [("warn", True)]


def test_the_default_branch_is_not_blamed_for_what_since_leaves_out(cli, history):
    history(ordinary(branch="main", series="default"))
    Path("thresholds.yaml").write_text("baseline: {include: default-branch, since: 2999-01-01}", encoding="utf-8")
    assert "--default-branch" not in cli("check", NORMAL).out


def test_an_empty_monitor_variable_leaves_its_other_options_in_peace(cli):
    cli("check", NORMAL, "--monitor", "", "--monitor-cwd", "/work")


def test_a_future_date_hides_nothing_from_backtest_or_python(cli, history):
    *baseline, expensive = runs = [*ordinary(started_at=datetime.now(UTC)), run(90, started_at=DAY.replace(year=2062))]
    history(runs)
    assert cli("backtest", "--json").json["series"][0]["methods"]["log"]["failed"] == ["judged"]
    assert judge([expensive], baseline).status == "fail"


@pytest.mark.parametrize("stored_as", [LONG_SERIES, series_name(LONG_SERIES)], ids=["whole", "cut"])
def test_a_long_name_is_one_job_however_it_arrives(cli, history, stored_as):
    history(ordinary(series=stored_as))
    for spelling in (LONG_SERIES, series_name(LONG_SERIES)):
        assert cli("record", write_lines(Path("again.jsonl"), ordinary(series=spelling)), "--json").json["added"] == 0
        cli("check", write_lines(Path("expensive.jsonl"), [run(90, series=spelling)]), status=1)
    cli("record", "expensive.jsonl")
    assert cli("check", "latest", "--json", status=1).json["runs"][0]["baseline"]["n"] == 30
    [model] = cli("export", "--min-model-runs", 1, "--json", "--as-of", "2026-12-25").json["models"].values()
    assert [job["runs"] for job in model["roles"].values()] == [31]


def test_record_copies_no_unknown_fields(cli):
    lines = write_lines(Path("own.jsonl"), [{"schema": 1, "id": "a", "prompt": "private", "notes": "private"}])
    assert "private" not in cli("record", lines).err
    assert not {"prompt", "notes"} & read_lines(Path(".ci-bench/history.jsonl"))[0].keys()


@pytest.mark.parametrize("command", [("backtest",), ("estimate", "--add-tokens", 100)], ids=lambda words: words[0])
def test_several_histories_are_read_as_one(cli, tmp_path, monkeypatch, command):
    yesterday = datetime.now(UTC) - timedelta(days=1)
    one, other = (
        write_lines(tmp_path / f"{name}.jsonl", [run(1, name, series=name, started_at=yesterday)]) for name in "ab"
    )
    typed = cli(*command, "--baseline", one, "--baseline", other, "--json").json
    monkeypatch.setenv("CI_BENCH_BASELINE", f"{one}\n{other}\n")
    for document in (typed, cli(*command, "--json").json):
        assert sorted(each["series"] for each in document["series"]) == ["a", "b"]


@pytest.mark.parametrize("command", [("check", NORMAL), ("record", NORMAL)], ids=lambda words: words[0])
def test_a_command_that_takes_one_history_refuses_several(cli, tmp_path, monkeypatch, command):
    monkeypatch.setenv("CI_BENCH_BASELINE", "a.jsonl\nb.jsonl\n")
    assert "several histories, but this command takes one" in cli(*command, status=2).err
    monkeypatch.setenv("CI_BENCH_BASELINE", "a.jsonl\n")
    cli("record", NORMAL)
    assert len(read_lines(tmp_path / "a.jsonl")) == 1
