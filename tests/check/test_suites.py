"""Suites, drift and the backtest."""

import random
from datetime import timedelta

import numpy as np
import pytest
from msgspec import structs

from ci_bench.check.judge import judge
from ci_bench.check.label import Acceptance, runs_to_store
from ci_bench.check.output import junit, markdown
from ci_bench.check.suites import mann_whitney_z
from ci_bench.compare.comparison import compare
from ci_bench.config.thresholds import SetupRule
from ci_bench.core.run import METRICS
from tests.support.data import DAY, ordinary, run, scaled, thresholds, write_lines


def tasks(seed, factor=1.0, repeats=1):
    """Ten tasks whose costs lie far apart."""
    chance = random.Random(seed)
    return [
        run(factor * 2**task * chance.lognormvariate(0, 0.15), f"{seed}-{task}-{repeat}", task=f"t{task}")
        for repeat in range(repeats)
        for task in range(10)
    ]


def test_mann_whitney_with_ties():
    # U is 16.5 of 20; there are two tied pairs and one triple.
    z = mann_whitney_z(np.array([3.0, 4, 5, 5]), np.array([1.0, 2, 2, 3, 5]))
    assert z == pytest.approx((16.5 - 10) / (20 / 12 * (10 - 36 / 72)) ** 0.5)


def test_pairing_shows_a_rise_that_no_single_run_does():
    baseline, risen = tasks(1, repeats=5), tasks(2, 1.5)
    assert judge(risen, baseline).status == "pass"
    report = judge(risen, baseline, suite=True)
    [cost] = report.suite
    assert report.status == "fail" and cost.paired and cost.interval[0] < 1.5 < cost.interval[1] < 2
    assert report.verdict.startswith("Suite rose — cost +") and "90% interval" in report.verdict
    assert {each.status for each in runs_to_store(report)} == {"fail"}
    assert judge(tasks(2), baseline, suite=True).status == "pass"
    assert judge([structs.replace(each, task=None) for each in risen], baseline, suite=True).status == "pass"


def test_a_suite_gives_the_size_that_compare_does():
    baseline, risen = tasks(1, repeats=5), scaled(tasks(2, 1.3), lambda task: 2 if task == 9 else 1)
    [cost], measured = judge(risen, baseline, suite=True).suite, compare(baseline, risen, SetupRule()).cost
    assert cost.ratio > 1.8 and (cost.ratio, *cost.interval) == (measured.ratio, measured.low, measured.high)


def test_a_doubling_fails_against_a_single_run_of_each_task():
    assert judge(tasks(2, 2), tasks(1), suite=True).verdict.startswith("Suite rose")
    assert judge(tasks(2), tasks(1), suite=True).status == "pass"


def test_a_runaway_in_the_baseline_does_not_hide_a_rise():
    report = judge(ordinary(10, 1.5, seed=2), [*ordinary(), run(100, "runaway")], suite=True)
    assert report.status == "fail" and "the mean is uncertain" in report.verdict


def unfinished(count, of, cost=1.0, outcome="max_turns", seed=2, **fields):
    runs = ordinary(of, cost, seed, outcome="ok", **fields)
    return [structs.replace(each, outcome=outcome) for each in runs[:count]] + runs[count:]


@pytest.mark.parametrize("outcome", ["max_turns", "error"])
@pytest.mark.parametrize("task_count", [0, 1, 3, 4, 6, 12])
def test_a_cheap_suite_fails_when_success_fell(outcome, task_count):
    def with_tasks(runs):
        size = len(runs) // (task_count or 1)
        return [structs.replace(each, task=f"t{n // size}" if task_count else None) for n, each in enumerate(runs)]

    runs = with_tasks(unfinished(8, 12, 0.3, outcome, pull_request=7))
    baseline = with_tasks(ordinary(60, outcome="ok"))
    report = judge(runs, baseline, suite=True)
    assert report.status == "fail" and report.verdict.startswith("Success fell — success 33% over 12 ")
    assert "| Success | −67 points |" in markdown.comment(report) and b"<failure" in junit.junit(report)
    assert all(each.was_rejected for each in runs_to_store(report))
    assert judge(runs, baseline, suite=True, acceptance=Acceptance()).verdict.startswith("Change accepted")


@pytest.mark.parametrize(("failures", "status"), [(4, "pass"), (5, "warn"), (6, "warn"), (7, "fail")])
def test_a_suite_fails_on_a_fall_that_chance_gives_under_once_in_a_hundred(failures, status):
    def checked(seed, failures):
        return [structs.replace(each, passed=n >= failures) for n, each in enumerate(tasks(seed))]

    assert judge(checked(2, failures), checked(1, 0), suite=True).suite[-1].status == status


def test_a_suite_fails_when_its_few_expensive_tasks_raise_the_bill():
    baseline, risen = tasks(1, repeats=5), scaled(tasks(2), lambda task: 2.5 if task >= 7 else 0.9)
    assert compare(baseline, risen, SetupRule()).status == judge(risen, baseline, suite=True).status == "fail"


def test_a_job_that_no_z_score_can_fail_only_warns_when_success_fell():
    rules = thresholds("metrics:\n" + "".join(f"  {name}: {{fail_z: null}}\n" for name in METRICS))
    assert judge(unfinished(8, 12), ordinary(60, outcome="ok"), rules, suite=True).suite[-1].status == "warn"


@pytest.mark.parametrize(
    "marks", [{"stopped_by": "cancelled"}, {"status": "fail", "pull_request": 3}], ids=["cancelled", "rejected"]
)
def test_cancelled_and_rejected_runs_do_not_lower_the_baselines_success(marks):
    baseline = ordinary(30, outcome="ok") + ordinary(30, seed=3, outcome="incomplete", **marks)
    assert judge(unfinished(8, 12), baseline, suite=True).suite[-1].success.before == 1


def test_a_suite_may_fail_as_often_as_its_baseline():
    report = judge(unfinished(4, 12, outcome="error"), unfinished(20, 60, outcome="error", seed=1), suite=True)
    assert report.status != "fail" and report.suite[-1].success.before == pytest.approx(2 / 3)


@pytest.mark.parametrize("checked", [0, 12])
def test_runs_from_before_passed_was_recorded_do_not_count_as_passed(checked):
    def half_passed(count, seed):
        return [structs.replace(each, passed=n % 2 == 0) for n, each in enumerate(ordinary(count, seed=seed))]

    assert judge(half_passed(12, 2), ordinary(60, outcome="ok") + half_passed(checked, 3), suite=True).status == "pass"


def test_a_new_task_is_left_out_of_the_pairing():
    [cost] = judge([*tasks(2), run(500, task="new")], tasks(1, repeats=5), suite=True).suite
    assert (cost.runs, cost.paired, cost.status) == (10, True, "pass")


def test_a_sure_rise_under_a_tenth_passes():
    baseline = [run(1.0, str(index)) for index in range(30)]
    assert judge([run(1.05, f"x{index}") for index in range(10)], baseline, suite=True).status == "pass"


def test_in_a_suite_an_outlier_warns_and_a_cap_fails():
    runs = [*ordinary(9, seed=2), run(50)]
    assert judge(runs, ordinary(), suite=True).status == "warn"
    assert judge(runs, ordinary(), thresholds("metrics: {cost_usd: {max: 9}}"), suite=True).status == "fail"
    assert judge([*runs[:9], run(50, outcome="incomplete")], ordinary(), suite=True).status == "fail"


def test_a_suite_too_small_to_fail_says_so():
    report = judge([run(50, "a"), run(60, "b")], ordinary(), suite=True)
    assert report.status == "warn" and report.verdict.startswith("Outlier") and "too few runs" in report.verdict
    assert judge(ordinary(2, seed=2), ordinary(), suite=True).verdict.startswith("Suite not judged")
    assert judge([run(50)], ordinary(), thresholds("strict: true"), suite=True).status == "fail"


def test_a_suite_takes_its_tasks_from_file_names(cli, tmp_path):
    for each in tasks(1, repeats=5):
        write_lines(tmp_path / f"past/{each.id}/{each.task}.jsonl", [{"cost_usd": each.cost_usd}])
    for each in tasks(2, 1.6):
        write_lines(tmp_path / f"now/{each.task}.jsonl", [{"cost_usd": each.cost_usd}])
    cli("record", "past", "--suite")
    assert "over 10 paired runs" in cli("check", "now", "--suite", "--junit", "j.xml", status=1).out
    assert b"<failure" in (tmp_path / "j.xml").read_bytes()


def test_two_percent_a_run_is_drift():
    report = judge([run(1.02**100)], scaled(ordinary(100), lambda index: 1.02**index), thresholds("strict: true"))
    assert report.status == "warn" and "drift" in report.verdict


def test_drift_has_a_size_and_a_start():
    report = judge([run(1.2, pull_request=1)], scaled(ordinary(200), lambda index: 1.5 if index >= 170 else 1))
    [drift] = report.runs[0].drift
    assert (drift.ratio, drift.runs_ago, drift.since) == (pytest.approx(1.5, rel=0.1), 30, DAY - timedelta(hours=30))
    assert report.status == "warn" and "about 30 runs ago, on 2026-12-24" in markdown.comment(report)


@pytest.mark.parametrize(("expensive_before", "z", "is_drift"), [(3, 3.44, False), (2, 3.78, True)])
def test_drift_needs_a_rank_z_above_three_and_a_half(expensive_before, z, is_drift):
    costs = [3.0] * expensive_before + [1.0] * (39 - expensive_before) + [3.0] * 11
    assert mann_whitney_z(np.array(costs[30:]), np.array(costs[:30])) == pytest.approx(z, abs=0.01)
    baseline = [run(cost, str(index)) for index, cost in enumerate(costs)]
    assert bool(judge([run()], baseline).runs[0].drift) == is_drift


def test_a_steady_or_falling_series_does_not_warn():
    assert judge([run()], ordinary(200)).runs[0].drift == []
    report = judge([run(0.9)], scaled(ordinary(200), lambda index: 0.6 if index >= 170 else 1))
    assert report.status == "pass" and report.runs[0].drift[0].ratio < 1


def test_a_suites_rise_is_explained_task_by_task():
    baseline = [structs.replace(each, total_tokens=1000, model_calls=10, model="old") for each in tasks(1, repeats=5)]
    runs = [structs.replace(each, total_tokens=1000, model_calls=10, model="new") for each in tasks(2, 2)]
    report = judge(runs, baseline, suite=True)
    explanation = report.suite[0].explanation
    assert explanation.parts == pytest.approx(
        {"model_calls": 0, "tokens_per_call": 0, "price_per_token": explanation.extra_usd}
    )
    assert explanation.extra_usd == pytest.approx(1023, rel=0.3)
    assert "from `old` to `new` (the most expensive of 10 such runs)" in markdown.comment(report)
