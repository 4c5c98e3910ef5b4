"""`baseline.also` and `baseline.exclude`, which mend a baseline and leave the stored runs as they are."""

import re
from pathlib import Path

import pytest

from ci_bench.check.judge import judge
from tests.support.data import DAY, costing, ordinary, run, thresholds, write_lines
from tests.support.github import REPOSITORY
from tests.support.store_contract import add

pytestmark = pytest.mark.usefixtures("history_in_a_file")

ALSO = "series: {new: {baseline: {also: [old]}}}"


def with_history(text, runs):
    Path("thresholds.yaml").write_text(text, encoding="utf-8")
    add("history.jsonl", runs)
    return "--baseline", "history.jsonl", "--json"


def test_a_renamed_job_is_told_how_to_keep_its_history_and_that_works(action, github, learnt):
    renamed = {"environ": {"GITHUB_WORKFLOW": "Code review"}}
    step = action(run=costing(1), **renamed)
    assert step.outputs["status"] == "learning" and "similar series" in github.comments[7][0]["body"]
    github.files["main", "thresholds.yaml"] = re.search("`(series: .*)`", step.summary)[1]
    assert "similar series" not in action(run=costing(9), **renamed, exit=1).summary
    assert sum(each["series"] == "Review/agent" for each in github.stored()) == 30


@pytest.mark.parametrize(
    "other",
    [
        {"series": "Nightly/triage"},
        {"series": "Review/agents", "repository": "acme/other"},
        {"series": "Review/agents", "run_url": "{server}/acme/shop/actions/runs/1"},
    ],
)
def test_no_series_is_suggested_that_cannot_be_this_job(action, github, other):
    fields = {"repository": REPOSITORY} | {name: value.format(server=github.url) for name, value in other.items()}
    add(github.history, ordinary(**fields))
    assert "similar series" not in action(run=costing(1)).summary


def test_a_run_under_both_names_counts_once(cli):
    history = ordinary(20, series="old") + ordinary(5, series="new") + ordinary(9, 50, seed=2, series="other")
    options = with_history(ALSO, history)
    through_the_store = cli("check", write_lines(Path("a.jsonl"), [run(9)]), "--series", "new", *options, status=1).json
    in_memory = judge([run(9, series="new")], history, thresholds(ALSO))
    assert through_the_store["runs"][0]["baseline"]["n"] == in_memory.runs[0].baseline.n == 20


@pytest.mark.parametrize("accepted_as", ["old", "new"])
@pytest.mark.parametrize("names", [("old", "new"), ("new", "old")])
def test_a_run_under_both_names_keeps_its_acceptance(cli, names, accepted_as):
    dear = {"pull_request": 3, "status": "fail", "merged": True}
    twice = [run(9, "dear", series=name, accepted=name == accepted_as, **dear) for name in names]
    history = [*ordinary(20, series="old"), *twice]
    options = with_history(ALSO, history)
    through_the_store = cli("check", write_lines(Path("a.jsonl"), [run(1)]), "--series", "new", *options).json
    in_memory = judge([run(1, series="new")], history, thresholds(ALSO))
    assert through_the_store["runs"][0]["baseline"]["n"] == in_memory.runs[0].baseline.n == 21


@pytest.mark.parametrize("chosen", [[], ["--series", "new"]])
def test_backtest_and_estimate_see_one_series(cli, chosen):
    options = with_history(ALSO, [*ordinary(series="old"), run(9, series="new")])
    [replayed] = cli("backtest", *chosen, *options).json["series"]
    assert (replayed["series"], replayed["methods"]["log"]["failed"]) == ("new", ["judged"])
    [priced] = cli("estimate", "--add-tokens", 1, "--as-of", DAY.date(), *chosen, *options).json["series"]
    assert priced["runs"] == 31


def test_an_excluded_run_leaves_the_baseline_and_stays_in_the_totals(cli):
    bad = run(500, "bad", series="a", pull_request=3, model="m")
    options = with_history("baseline: {exclude: [bad]}", [*ordinary(series="a"), bad])
    judged = write_lines(Path("a.jsonl"), [run(1)])
    [report] = cli("check", judged, "--series", "a", *options).json["runs"]
    assert report["baseline"]["n"] == 30 and "`exclude` leaves 1 stored run" in " ".join(report["notes"])
    [report] = cli("check", judged, "--series", "a", "--pull-request", 3, *options).json["runs"]
    assert report["pull_request"]["usd"] == 501
    assert cli("export", "--as-of", DAY.date(), *options).json["total_cost_usd"] > 500


def test_a_series_with_no_more_runs_than_this_one_is_not_suggested(action, github):
    add(github.history, ordinary(3, series="Review/agent") + ordinary(2, seed=2, series="Review/agents"))
    assert "similar series" not in action(run=costing(1)).summary
