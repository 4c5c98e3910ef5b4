"""Scoring one run against its baseline, and the verdict."""

import json
import math
import statistics

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from ci_bench.check.judge import judge
from ci_bench.check.label import runs_to_store
from ci_bench.check.output import markdown
from ci_bench.core import files
from ci_bench.core.run import Run
from tests.support.data import ordinary, run, thresholds

CLASSIC = thresholds("method: classic")


def costs(values):
    return [run(value, str(index)) for index, value in enumerate(values)]


def judge_cost(judged, baseline, settings=None):
    return judge([judged], baseline, settings).runs[0].metrics["cost_usd"]


def test_the_log_rule_step_by_step():
    values = [0.5, 0.55, 0.6, 0.62, 0.64, 0.7, 0.75, 0.8, 0.9, 1.1, 1.2, 40]
    logs = [math.log(value) for value in values[:-1]]  # the runaway is set aside
    spread = math.hypot(statistics.stdev(logs), 0.1) * (1 + 2 / 12)
    result = judge_cost(run(1.1), costs(values))
    assert result.z == pytest.approx((math.log(1.1) - statistics.mean(logs)) / spread)
    assert result.limit == pytest.approx(math.exp(statistics.mean(logs) + 3 * spread))
    assert (result.n, result.percentile, result.label) == (12, pytest.approx(1000 / 12), "above average")
    figures = [statistics.mean(values), statistics.median(values), statistics.stdev(values), np.percentile(values, 90)]
    assert [result.mean, result.median, result.stddev, result.p90] == pytest.approx(figures)


@pytest.mark.parametrize(
    ("cost", "status", "verdict"),
    [
        (1.0, "pass", "Normal session"),
        (1.45, "warn", "Normal session — cost is running high"),
        (3.0, "fail", "Outlier — driven by cost"),
        (0.01, "warn", "Normal session — cost is unusually low"),
    ],
)
def test_verdicts(cost, status, verdict):
    report = judge([run(cost)], ordinary())
    assert (report.status, report.verdict) == (status, verdict)


def test_a_thin_baseline_and_a_turn_limit_are_said():
    assert "thin" in judge([run()], ordinary(29)).runs[0].notes[0] and judge([run()], ordinary(30)).runs[0].notes == []
    assert judge([run(outcome="max_turns")], ordinary()).verdict.endswith("stopped at its turn limit")


def test_the_largest_z_drives_the_verdict():
    report = judge([run(2, tool_calls=300)], ordinary(tool_calls=10))
    assert report.verdict == "Outlier — driven by tool count and cost"


@pytest.mark.parametrize(("z", "status"), [(2.01, "fail"), (1.99, "pass"), (-2.01, "fail")])
def test_classic_fails_on_either_side(z, status):
    values = [9, 10, 11, 12] * 3
    result = judge_cost(run(10.5 + z * statistics.stdev(values)), costs(values), CLASSIC)
    assert (result.z, result.status) == (pytest.approx(z), status)


@pytest.mark.parametrize(("cost", "status"), [(0.1, "pass"), (0.2, "warn")])
def test_classic_without_spread(cost, status):
    result = judge_cost(run(cost), costs([0.1] * 30), CLASSIC)
    assert (result.z, result.status) == (None, status)


@pytest.mark.parametrize("calls", [4, 8])
def test_a_small_rise_on_a_constant_count_passes(calls):
    assert judge([run(tool_calls=calls)], ordinary(tool_calls=3)).status == "pass"


def test_while_learning_only_caps_apply():
    assert judge([run(50)], ordinary(4)).verdict == "Learning — 4 of 10 runs"
    assert judge([run(50)], []).status == "learning"
    report = judge([run(50)], [], thresholds("metrics: {cost_usd: {max: 5}}"))
    assert (report.status, report.verdict) == ("fail", "Over the cap — cost is above the cap of $5.00")


def test_a_metric_that_is_off_stops_gating_and_every_failure_has_a_marked_row():
    judged, baseline = run(9, duration_ms=900), ordinary(duration_ms=10)
    assert (
        judge([judged], baseline, thresholds("metrics: {cost_usd: null, duration_ms: {fail_z: null}}")).status == "warn"
    )
    report = judge([judged], baseline, thresholds("metrics: {cost_usd: null, duration_ms: {max: 5}}"))
    marked = [line for line in markdown.summary(report).splitlines() if line.startswith("|") and "❌" in line]
    assert report.status == "fail" and [line.split("|")[1].strip() for line in marked] == ["Duration"]


@pytest.mark.parametrize(
    ("judged", "baseline", "status", "said"),
    [
        (run(), ordinary(4), "learning", "Learning"),
        (run(None, tool_calls=3), ordinary(tool_calls=3), "warn", "Cost unknown"),
        (run(0, outcome="error"), ordinary(), "warn", "Agent run failed"),
        (run(outcome="incomplete"), ordinary(), "warn", "Agent run incomplete"),
        (run(), ordinary(tool_calls=3), "warn", "Tool count unknown"),
    ],
)
def test_what_is_unknown_is_said_and_fails_when_strict(judged, baseline, status, said):
    report = judge([judged], baseline)
    assert report.status == status and report.verdict.startswith(said)
    assert "$0.0000" not in markdown.summary(report)
    assert judge([judged], baseline, thresholds("strict: true")).status == "fail"


def test_a_cut_off_run_fails_only_above_a_limit():
    assert judge([run(9, outcome="incomplete")], ordinary()).verdict.endswith("agent run incomplete")
    assert judge([run(9, outcome="incomplete")], ordinary()).status == "fail"
    assert judge([run(0.01, outcome="incomplete")], ordinary(), CLASSIC).status == "warn"


amounts = st.floats(1e-6, 1e12) | st.sampled_from([1.0, 2.0])
baselines = st.lists(amounts, min_size=10, max_size=40)
methods = st.sampled_from([None, CLASSIC])


@given(baselines, amounts, methods, st.randoms())
def test_the_order_of_the_baseline_does_not_matter(values, cost, method, chance):
    assert judge_cost(run(cost), costs(values), method) == judge_cost(
        run(cost), costs(chance.sample(values, len(values))), method
    )


@given(baselines, amounts, amounts, methods)
def test_a_more_expensive_run_never_scores_lower(values, one, other, method):
    cheap, costly = (judge_cost(run(cost), costs(values), method) for cost in sorted((one, other)))
    assert costly.percentile >= cheap.percentile and (costly.z or 0) >= (cheap.z or 0)
    assert method or cheap.status != "fail" or costly.status == "fail" or costly.room  # a recurring task only warns


@given(baselines, methods, st.sampled_from(["cost_usd", "tool_calls"]))
def test_the_verdict_turns_exactly_at_the_limit(values, method, metric):
    def result(value):
        baseline = [Run(id=str(index), **{metric: each}) for index, each in enumerate(values)]
        return judge([Run(id="x", **{metric: value})], baseline, method).runs[0].metrics[metric]

    if (limit := result(1).limit) is not None:
        assert result(limit).status != "fail"
        assert result(math.nextafter(limit, math.inf)).status == "fail"


extremes = st.none() | st.floats(0, 1e15) | st.sampled_from([0, 5e-324, 1e15, math.nan, math.inf])
odd_runs = st.builds(
    Run, id=st.uuids().map(str), cost_usd=extremes, total_tokens=extremes, model_calls=extremes, tool_calls=extremes
)


@given(
    st.lists(odd_runs, min_size=1, max_size=3),
    st.lists(odd_runs, max_size=8),
    st.sampled_from(["log", "classic"]),
    st.booleans(),
)
def test_no_nan_or_infinity_reaches_an_output(runs, baseline, method, suite):
    report = judge(runs, baseline, thresholds(f"method: {method}\nbaseline: {{min_runs: 1}}"), suite=suite)
    assert not any(word in markdown.summary(report).lower() for word in ("nan", "inf"))
    for each in json.loads(files.as_json(report))["runs"]:  # the encoder would turn either into null
        for result in each["metrics"].values():
            assert result["n"] == 0 or None not in (result["mean"], result["stddev"], result["p90"])


def test_a_strict_series_of_pull_requests_finishes_learning():
    history = []
    for number, each in enumerate(ordinary(11), 1):
        report = judge([structs.replace(each, pull_request=number)], history, thresholds("strict: true"))
        history += runs_to_store(report)
    assert [each.status for each in history] == ["fail"] * 10 + ["pass"]


@pytest.mark.parametrize("baseline", [[], ordinary(cost=5)])
def test_a_cap_fails_only_above_it(baseline):
    capped = thresholds("metrics: {cost_usd: {max: 5}}")
    assert judge_cost(run(5), baseline, capped).status != "fail"
    assert judge_cost(run(math.nextafter(5, 6)), baseline, capped).reason == "cap"
