"""Which stored runs are in a baseline, and the settings that change that."""

import re
from datetime import timedelta
from pathlib import Path

import pytest

from ci_bench.check.judge import judge
from ci_bench.core.run import Run
from tests.support.data import DAY, costing, ordinary, run, thresholds, write_lines
from tests.support.github import REPOSITORY
from tests.support.store_contract import add
from tests.support.work import OPUS, work

pytestmark = pytest.mark.usefixtures("history_in_a_file")

ALSO = "series: {new: {baseline: {also: [old]}}}"


def judge_cost(judged, history, settings=None):
    return judge([judged], history, settings).runs[0].metrics["cost_usd"]


@pytest.mark.parametrize(
    ("fields", "settings", "counts"),
    [
        ({}, "", True),
        ({"series": None, "started_at": None}, "", True),
        ({"outcome": "max_turns"}, "", True),
        ({"status": "fail"}, "", True),
        ({"pull_request": 2, "status": "warn", "accepted": True}, "", True),
        ({"id": "judged", "cost_usd": 2}, "", True),
        ({"id": "judged"}, "", False),
        ({"series": "b"}, "", False),
        ({"repository": "o/other"}, "", False),
        ({"cost_usd": 0}, "", False),
        ({"outcome": "error"}, "", False),
        ({"outcome": "incomplete"}, "", False),
        ({"pull_request": 1}, "", False),
        ({"run_url": "https://ci/1"}, "", False),
        ({"pull_request": 2, "status": "fail"}, "", False),
        ({"started_at": DAY - timedelta(days=90)}, "", True),
        ({"started_at": DAY - timedelta(days=91)}, "", False),
        ({"started_at": None, "recorded_at": DAY - timedelta(days=91)}, "", False),
        ({"started_at": DAY - timedelta(days=2)}, "baseline: {since: 2026-12-24}", False),
        ({"started_at": DAY - timedelta(days=1)}, "baseline: {since: 2026-12-24}", True),
        ({"pull_request": 2}, "baseline: {include: default-branch}", False),
        ({"branch": "trunk", "on_default_branch": True}, "baseline: {include: default-branch}", True),
        ({"branch": "topic"}, "baseline: {include: default-branch}", False),
    ],
)
def test_which_runs_are_in_the_baseline(fields, settings, counts):
    judged = run(series="a", repository="o/r", pull_request=1, run_url="https://ci/1")
    other = Run(**{"id": "other", "series": "a", "cost_usd": 1.0, "started_at": DAY, **fields})
    assert judge_cost(judged, [other], thresholds(settings)).n == counts


def test_the_baseline_is_the_latest_200_by_date():
    result = judge_cost(run(), ordinary(200) + ordinary(50, 100, seed=2, started_at=DAY - timedelta(days=30)))
    assert result.n == 200 and result.mean < 1.1


def test_since_accepts_a_more_expensive_model_for_good():
    history = ordinary(100, started_at=DAY - timedelta(days=9)) + ordinary(10, 9, seed=2)
    assert judge([run(9)], history).status == "fail"
    assert judge([run(9)], history, thresholds("baseline: {since: 2026-12-24}")).status == "pass"


def test_a_run_without_a_series_never_pools_several():
    assert judge_cost(run(), ordinary(series="a")).n == 30
    assert judge_cost(run(), ordinary(series="a") + ordinary(series="b") + ordinary(12, seed=2)).n == 12


def test_runs_that_aged_out_are_mentioned():
    report = judge([run()], ordinary(started_at=DAY - timedelta(days=99)))
    assert report.status == "learning" and "leaves out 30 stored runs" in report.runs[0].notes[0]


# A pull request's pushes


def pushes(count, **fields):
    return [run(1.3, f"push-{n}", pull_request=5, run_url=f"u{n}", recorded_at=DAY, **fields) for n in range(count)]


def test_a_pull_request_weighs_as_one_run_under_log():
    assert judge_cost(run(), ordinary() + pushes(8)) == judge_cost(run(), ordinary() + pushes(1))
    assert judge_cost(run(), ordinary() + pushes(8), thresholds("method: classic")).n == 38
    [learning] = judge([run()], pushes(12)).runs
    assert learning.status == "learning" and "leaves out 11 earlier runs" in learning.notes[0]


def test_each_task_stays_and_an_accepted_run_stands_for_its_pull_request():
    assert judge_cost(run(), pushes(3, task="a") + pushes(3, task="b")).n == 2
    assert judge_cost(run(), [run(9, "costly", pull_request=5, accepted=True), *pushes(30)]).mean == 9


def test_neither_the_last_push_nor_the_last_job_of_a_matrix_is_favoured():
    legs = ({"calls": 50, "model": OPUS}, {"calls": 15}, {"calls": 15})
    history = [work(f"{n}-{k}", pull_request=n, **leg) for n in range(1, 41) for k, leg in enumerate(legs)]
    [judged] = judge([work(**legs[0])], history).runs
    assert (judged.baseline.n, judged.status, judged.setup) == (40, "pass", [])


def test_the_history_is_read_far_enough_for_that(cli, tmp_path):
    old = ordinary(200, started_at=DAY - timedelta(days=9))
    history = write_lines(tmp_path / "h.jsonl", old + pushes(400))
    [judged] = cli("check", write_lines(tmp_path / "r.jsonl", [run()]), "--baseline", history, "--json").json["runs"]
    assert judged["baseline"]["n"] == 200


def test_a_pull_requests_total_includes_a_push_from_before_its_baseline(cli, tmp_path):
    first_push = run(2, "first", pull_request=5, started_at=DAY - timedelta(days=9))
    history = write_lines(tmp_path / "h.jsonl", [first_push, *ordinary(300, started_at=DAY - timedelta(days=1))])
    latest_push = write_lines(tmp_path / "r.jsonl", [run(1, started_at=DAY)])
    [judged] = cli("check", latest_push, "--baseline", history, "--pull-request", "5", "--json").json["runs"]
    assert judged["setup"] == [] and judged["pull_request"] == {"runs": 2, "usd": 3, "is_lower_bound": False}


# `baseline.also` and `baseline.exclude`


def with_history(text, runs):
    Path("thresholds.yaml").write_text(text, encoding="utf-8")
    add("history.jsonl", runs)
    return "--baseline", "history.jsonl", "--json"


def test_a_renamed_job_is_told_how_to_keep_its_history_and_that_works(action, github, learnt):
    renamed = {"environ": {"GITHUB_WORKFLOW": "Code review"}}
    step = action(run=costing(1), **renamed)
    assert step.outputs["status"] == "learning" and "similar job" in github.comments[7][0]["body"]
    github.files["main", "thresholds.yaml"] = re.search("`(series: .*)`", step.summary)[1]
    assert "similar job" not in action(run=costing(9), **renamed, exit=1).summary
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
    assert "similar job" not in action(run=costing(1)).summary


def test_a_run_under_both_names_counts_once(cli):
    history = ordinary(20, series="old") + ordinary(20, series="new")[:5] + ordinary(9, 50, seed=2, series="other")
    options = with_history(ALSO, history)
    through_the_store = cli("check", write_lines(Path("a.jsonl"), [run(9)]), "--series", "new", *options, status=1).json
    in_memory = judge([run(9, series="new")], history, thresholds(ALSO))
    assert through_the_store["runs"][0]["baseline"]["n"] == in_memory.runs[0].baseline.n == 20


@pytest.mark.parametrize("accepted_as", ["old", "new"])
@pytest.mark.parametrize("names", [("old", "new"), ("new", "old")])
def test_a_run_under_both_names_keeps_its_acceptance(cli, names, accepted_as):
    costly = {"pull_request": 3, "status": "fail", "merged": True}
    twice = [run(9, "costly", series=name, accepted=name == accepted_as, **costly) for name in names]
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
    assert report["baseline"]["n"] == 30 and "`baseline.exclude` leaves 1 stored run" in " ".join(report["notes"])
    [report] = cli("check", judged, "--series", "a", "--pull-request", 3, *options).json["runs"]
    assert report["pull_request"]["usd"] == 501
    assert cli("export", "--as-of", DAY.date(), *options).json["total_cost_usd"] > 500


def test_a_series_with_no_more_runs_than_this_one_is_not_suggested(action, github):
    add(github.history, ordinary(3, series="Review/agent") + ordinary(2, seed=2, series="Review/agents"))
    assert "similar job" not in action(run=costing(1)).summary


def test_runs_without_any_figure_take_no_place_in_a_baseline():
    history = ordinary(12) + [run(None, f"unmeasured-{index}") for index in range(300)]
    assert judge([run(9)], history).runs[0].status == "fail"
