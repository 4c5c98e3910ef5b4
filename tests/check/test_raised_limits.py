"""The limits that are raised for a recurring heavy task and for a large pull request."""

import random

import pytest
from msgspec import structs

from ci_bench.check.judge import judge
from ci_bench.check.output import markdown
from ci_bench.core.run import CallStreak
from tests.support.data import (
    DAY,
    ordinary,
    run,
    thresholds,
)
from tests.support.work import in_turn, series, work

LOOP = {"same_result": CallStreak("Bash", 9, 9)}


def judge_cost(judged, history, settings=None):
    return judge([judged], history, settings).runs[0].metrics["cost_usd"]


def with_heavy(*heavy):
    history = ordinary(started_at=DAY)
    for index, each in enumerate(heavy):
        history.insert(5 + 6 * index, structs.replace(each, id=f"heavy-{index}"))
    return history


def failed_on(number, cost=15, **fields):
    return run(cost, pull_request=number, status="fail", over_limit=True, **fields)


@pytest.mark.parametrize(
    ("judged", "heavy", "status"),
    [
        (run(16), [failed_on(1), failed_on(2, 18)], "warn"),
        (run(16), [run(15), run(18)], "warn"),
        (run(4), [failed_on(1, 4), failed_on(2, 4)], "warn"),
        (run(16, task="big"), [run(15, task="big")], "warn"),
        (run(16, task="big"), [run(15, task="big"), run(1, task="big")], "fail"),
        (run(16), [failed_on(1)], "fail"),
        (run(16), [failed_on(1), failed_on(1, 18), failed_on(1, 17)], "fail"),
        (run(16), [run(15, commit="a"), run(18, commit="a")], "fail"),
        (run(16, commit="a"), [run(15, commit="a"), run(18, commit="b")], "fail"),
        (run(50), [failed_on(1), failed_on(2, 18)], "fail"),
        (run(16), [failed_on(1, 90), failed_on(2, 90)], "fail"),
        (run(16, **LOOP), [failed_on(1), failed_on(2)], "fail"),
        (run(16), [failed_on(1, **LOOP), failed_on(2, **LOOP), failed_on(3, **LOOP)], "fail"),
        (run(16), [failed_on(1, outcome="max_turns"), failed_on(2, outcome="incomplete"), failed_on(3)], "fail"),
    ],
)
def test_a_recurring_heavy_task_only_warns_and_runaways_hide_nothing(judged, heavy, status):
    report = judge([judged], with_heavy(*heavy))
    assert report.status == status and ("heavy task that keeps coming back" in markdown.comment(report)) == (
        status == "warn"
    )
    assert report.verdict.startswith("Heavy run — " if status == "warn" else ("Outlier", "Agent"))


def test_a_heavy_task_is_still_held_to_its_cap_and_to_its_other_figures():
    history = [structs.replace(each, tool_calls=10) for each in with_heavy(failed_on(1), failed_on(2))]
    assert judge([run(16, tool_calls=10)], history, thresholds("metrics: {cost_usd: {max: 10}}")).status == "fail"
    assert judge([run(16, tool_calls=900)], history).status == "fail"


def test_the_limit_of_a_heavy_task_does_not_creep_up():
    costs = [each for cost in (12, 12, 20, 20, 20, 36) for each in (cost, 0.5)]
    runs = (work(cost_usd=cost, cost_source=str(n), pull_request=n) for n, cost in enumerate(costs, 1))
    assert [each.status for each in in_turn(series(), *runs)][::2] == ["fail"] * 2 + ["warn"] * 3 + ["fail"]


@pytest.mark.parametrize("heavy", [(run(15), run(15)), (failed_on(1), failed_on(2))])
def test_a_few_expensive_runs_in_a_long_baseline_are_chance(heavy):
    history = with_heavy(*heavy) + ordinary(150, seed=2, started_at=DAY)
    assert judge([run(16)], history).status == "fail"


def sized(power):
    chance = random.Random(1)
    lines = [round(100 * chance.lognormvariate(0, 0.6)) for _ in range(30)]
    return [
        structs.replace(each, cost_usd=each.cost_usd * (size / 100) ** power, changed_lines=size)
        for each, size in zip(ordinary(), lines, strict=True)
    ]


def test_a_trend_that_may_be_chance_raises_no_limit():
    noisy = [structs.replace(each, cost_usd=each.cost_usd * (0.5, 1, 2)[n % 3]) for n, each in enumerate(sized(0.2))]
    assert judge_cost(run(7, changed_lines=1600), noisy).room is None


def test_a_large_pull_request_gets_a_raised_limit_where_size_predicts_cost():
    report = judge([run(7, changed_lines=1600)], sized(0.7))
    assert (report.status, report.runs[0].metrics["cost_usd"].room) == ("pass", "size")
    assert "so large a pull request" in report.verdict and "it changes 1,600 lines" in markdown.comment(report)
    limit = report.runs[0].metrics["cost_usd"].limit
    assert [judge_cost(run(limit * each, changed_lines=1600), sized(0.7)).status for each in (0.999, 1.001)] == [
        "warn",
        "fail",
    ]


@pytest.mark.parametrize(
    ("judged", "history", "settings"),
    [
        (run(7, changed_lines=1600), sized(0), ""),
        (run(7, changed_lines=1600), sized(0.7)[:12], ""),
        (run(7, changed_lines=100), sized(0.7), ""),
        (run(7), sized(0.7), ""),
        (run(300, changed_lines=10**7), sized(0.7), ""),
        (run(7, changed_lines=1600), sized(0.7), "method: classic"),
        (run(7, changed_lines=1600), sized(0.7), "metrics: {cost_usd: {max: 5}}"),
    ],
)
def test_size_raises_no_limit_anywhere_else(judged, history, settings):
    assert judge([judged], history, thresholds(settings)).status == "fail"
