"""`decide` on plain data: no files, no server and no clock."""

import copy
from datetime import timedelta

import pytest

from ci_bench.check.diff import ModelSwitch, SetupDiff
from ci_bench.check.inputs import CheckInputs, JudgeInputs
from ci_bench.check.label import Acceptance, Label
from ci_bench.check.pipeline import decide
from ci_bench.check.report import BudgetUse
from ci_bench.config.lookup import FoundThresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.errors import (
    BrokenThresholds,
    Bug,
    GitHubError,
    HistoryError,
    InputError,
    NoSession,
    NotASession,
)
from tests.support.data import DAY, ordinary, run, thresholds
from tests.support.work import NOW, OPUS, series, work

NORMAL, OUTLIER, OVER_THE_CAP = 1, 4, 9
CAP = thresholds("metrics: {cost_usd: {max: 5}}")
ACCEPTED = {"label": Label("on", "accept"), "acceptance": Acceptance()}
OUTAGE = GitHubError("HTTP 502", 502)


def a_run(cost, variant=None, thresholds_error=None, **fields):
    """The inputs for one run, against a baseline of about $1 and a cap of $5."""
    runs = [run(cost)]
    variants = [JudgeInputs(thresholds=CAP, runs=runs, stored=ordinary(), **variant or {})]
    found = FoundThresholds(CAP, error=thresholds_error)
    return CheckInputs(now=DAY, found=found, runs=runs, variants=variants, **fields)


def no_run(model=None, variant=None, thresholds_error=None, **fields):
    """The inputs for a job whose agent did not run, on a pull request that may switch to another model."""
    diff = SetupDiff(setup_paths=["a.yml"], model=ModelSwitch("sonnet", model, "a.yml")) if model else SetupDiff()
    only_diff = JudgeInputs(
        thresholds=Thresholds(),
        example_run=work(pull_request=1),
        stored_by_series={"review": series()},
        diffs={"review": diff},
        no_agent_ran=True,
        **variant or {},
    )
    return CheckInputs(
        now=NOW, found=FoundThresholds(Thresholds(), error=thresholds_error), variants=[only_diff], **fields
    )


def outcome(inputs):
    decision = decide(inputs)
    return "error" if decision.error else decision.report.status, decision.exit_status


def budget(kind, spent_usd, **fields):
    return BudgetUse(kind=kind, series=None, budget_usd=5, spent_usd=spent_usd, is_lower_bound=False, **fields)


@pytest.mark.parametrize(
    ("cost", "fields", "expected"),
    [
        (NORMAL, {}, ("pass", 0)),
        (OUTLIER, {}, ("fail", 1)),
        (OUTLIER, {"is_enforced": False}, ("fail", 0)),
        (OUTLIER, {"tolerates_errors": True}, ("fail", 1)),
        (OUTLIER, ACCEPTED, ("warn", 0)),
        (OUTLIER, {"label": Label("on"), "acceptance": Acceptance({"cost_usd": 2})}, ("fail", 1)),
        (OVER_THE_CAP, ACCEPTED, ("fail", 1)),
    ],
)
def test_the_status_and_the_exit_status(cost, fields, expected):
    assert outcome(a_run(cost, **fields)) == expected


def test_it_leaves_its_inputs_alone_and_decides_the_same_again():
    inputs = a_run(OUTLIER, {"budget_uses": [budget("daily", 6)], "warnings": ["unsure"]}, notes=["note"], **ACCEPTED)
    before = copy.deepcopy(inputs)
    assert decide(inputs) == decide(inputs)
    assert inputs == before


def test_the_time_comes_from_the_inputs():
    undated = [run(NORMAL, started_at=None)]
    variants = [JudgeInputs(thresholds=Thresholds(), runs=undated, stored=ordinary())]
    assert outcome(CheckInputs(now=DAY, variants=variants)) == ("pass", 0)
    assert outcome(CheckInputs(now=DAY + timedelta(days=3650), variants=variants)) == ("learning", 0)


def test_a_warning_keeps_a_run_from_passing_and_leaves_a_failure_as_it_is():
    report = decide(a_run(NORMAL, warnings=["unsure"])).report
    assert (report.status, report.notes) == ("warn", ["unsure"])
    assert report.verdict == "Normal session — not everything could be checked"
    assert decide(a_run(OUTLIER, warnings=["unsure"])).report.verdict == decide(a_run(OUTLIER)).report.verdict
    assert outcome(a_run(NORMAL, notes=["only a note"])) == ("pass", 0)


@pytest.mark.parametrize(
    ("error", "exit_status"),
    [(HistoryError("down"), 0), (Bug("ours"), 0), (NoSession("none"), 0), (InputError("typo"), 2), (NotASession(), 2)],
)
def test_which_errors_are_tolerated(error, exit_status):
    assert outcome(CheckInputs(read_error=error)) == ("error", 2)
    assert outcome(CheckInputs(read_error=error, tolerates_errors=True)) == ("error", exit_status)


@pytest.mark.parametrize(
    ("cost", "tolerates_errors", "expected"),
    [(OVER_THE_CAP, True, ("fail", 1)), (OVER_THE_CAP, False, ("error", 2)), (OUTLIER, True, ("error", 0))],
)
def test_a_cap_applies_without_the_history(cost, tolerates_errors, expected):
    assert outcome(a_run(cost, read_error=HistoryError("down"), tolerates_errors=tolerates_errors)) == expected


def test_with_incomplete_inputs_a_run_can_fail_but_cannot_pass():
    problem = {"missing_file_error": NoSession()}
    assert outcome(a_run(OUTLIER, **problem)) == ("fail", 1)
    assert outcome(a_run(NORMAL, **problem)) == ("error", 2)
    assert outcome(a_run(NORMAL, tolerates_errors=True, **problem)) == ("error", 0)
    assert outcome(a_run(OUTLIER, **problem, **ACCEPTED)) == ("error", 2)


@pytest.mark.parametrize(
    ("cost", "fields", "is_saved"),
    [
        (NORMAL, {}, True),
        (OUTLIER, {"is_enforced": False}, True),
        (NORMAL, {"warnings": ["unsure"]}, False),
        (NORMAL, {"read_error": HistoryError("down")}, False),
    ],
)
def test_broken_thresholds_are_never_tolerated(cost, fields, is_saved):
    broken = BrokenThresholds()
    decision = decide(a_run(cost, thresholds_error=broken, tolerates_errors=True, **fields))
    assert (decision.error, decision.exit_status, decision.saves_runs) == (broken, 2, is_saved)


def test_a_failure_is_shown_in_spite_of_broken_thresholds():
    assert outcome(a_run(OUTLIER, thresholds_error=BrokenThresholds())) == ("fail", 1)


def test_of_two_variants_the_more_severe_counts():
    loose = thresholds("metrics: {cost_usd: {fail_z: 1000, warn_z: 1000}}")
    own, built_in = (JudgeInputs(thresholds=each, runs=[run(OUTLIER)], stored=ordinary()) for each in (loose, CAP))
    assert outcome(CheckInputs(now=DAY, variants=[own])) == ("pass", 0)
    assert outcome(CheckInputs(now=DAY, variants=[own, built_in])) == ("fail", 1)


@pytest.mark.parametrize(
    ("use", "fields", "status", "verdict"),
    [
        (budget("pull_request", 5), {}, "pass", "Normal session"),
        (budget("pull_request", 6), {}, "fail", "Over budget — this pull request's budget of $5.00 is spent"),
        (budget("pull_request", 6), ACCEPTED, "warn", "Normal session — this pull request's budget of $5.00 is lifted"),
        (budget("daily", 6), {}, "warn", "Normal session — today's budget of $5.00 is spent"),
        (budget("monthly", 1, forecast_usd=6), {}, "warn", "Normal session — the forecast is over"),
    ],
)
def test_only_a_pull_requests_budget_fails(use, fields, status, verdict):
    report = decide(a_run(NORMAL, {"budget_uses": [use]}, **fields)).report
    assert report.status == status and report.verdict.startswith(verdict)


def test_a_refusal_is_the_verdict_unless_the_diff_fails():
    refused = {"was_refused": True, "budget_uses": [budget("pull_request", 5)]}
    report = decide(no_run(variant=refused)).report
    assert report.status == "fail" and report.verdict.startswith("Agent not started")
    assert decide(no_run(OPUS, refused)).report.verdict.startswith("Outlier")


def test_an_unread_diff_is_an_error_only_where_it_could_have_failed():
    def judging(model):
        runs = [work(pull_request=1, **model)]
        variant = JudgeInputs(thresholds=Thresholds(), runs=runs, stored=series(spread=0.6), diff_error=OUTAGE)
        return CheckInputs(now=NOW, variants=[variant])

    assert decide(judging({"model": OPUS})).error is OUTAGE
    assert decide(judging({})).error is None
    assert decide(no_run(variant={"diff_error": OUTAGE})).error is OUTAGE


@pytest.mark.parametrize(
    ("model", "fields", "expected"),
    [
        (None, {}, ("error", 2)),
        (None, {"tolerates_errors": True}, ("error", 0)),
        (None, {"workflow_blocks_agent": True}, ("error", 2)),
        (OPUS, {}, ("error", 2)),
        (OPUS, {"tolerates_errors": True}, ("fail", 1)),
        (OPUS, {"workflow_blocks_agent": True}, ("fail", 1)),
        (OPUS, {"workflow_blocks_agent": True, **ACCEPTED}, ("warn", 0)),
    ],
)
def test_a_missing_session(model, fields, expected):
    assert outcome(no_run(model, no_session_error=NoSession(), **fields)) == expected


def test_the_error_of_a_missing_session_comes_with_the_diffs_estimate():
    [estimate] = decide(no_run(OPUS, no_session_error=NoSession())).estimates
    assert OPUS in estimate
