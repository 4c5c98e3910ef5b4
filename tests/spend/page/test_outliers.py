"""The page's quick search for outliers gives what judging every run in turn gives."""

import random
from datetime import timedelta

import numpy as np
import pytest
from msgspec import structs

from ci_bench.check.baseline import BaselinePool, build_context
from ci_bench.check.judge import assess, judge_metrics, status_from_metrics
from ci_bench.check.scores import judge_value
from ci_bench.core.run import METRICS, UNIX_EPOCH, Run, metric_values, oldest_first
from ci_bench.spend.page.outliers import judge_possible_outliers, metric_columns, safe_range
from tests.support.data import DAY, ordinary, run, thresholds


def plain_replay(runs, context):
    """Each run's results, from a baseline that is chosen and fitted anew for it."""
    rules, pool = context.rules, BaselinePool(context.rules)
    for each in runs:
        now = context.now if each.date else UNIX_EPOCH
        baseline = pool.baseline_for(each, now)
        values = {name: metric_values(baseline, name) for name in rules.metrics}
        metrics = judge_metrics(each, values, rules)
        status, setup = status_from_metrics(each, metrics, rules), []
        if over_limit(metrics):
            assessed = assess(each, values, pool.earlier_runs(each, now), context)
            status, metrics, setup = assessed.status, assessed.metrics, assessed.setup
        failed = bool(over_limit(metrics)) or any(finding.status == "fail" for _, finding in setup)
        pool.add(structs.replace(each, status=status, over_limit=failed))
        yield metrics


def over_limit(metrics):
    """A run over a cap is an outlier for that reason alone."""
    over = {name: (result.reason, result.limit) for name, result in metrics.items() if result.over_limit}
    return {name: result.max for name, result in metrics.items() if result.reason == "cap"} or over


def any_thresholds(chance):
    pick = chance.choice
    return f"""
        method: {pick(["log", "log", "log", "classic"])}
        strict: {pick(["false", "false", "true"])}
        baseline:
          last: {pick([5, 12, 30, 30, 60, 200])}
          min_runs: {pick([1, 5, 10])}
          max_age_days: {pick([2, 10, 90, "null"])}
          since: {pick(["null", "null", "null", "2026-11-01T00:00:00Z"])}
          include: {pick(["all", "all", "all", "default-branch"])}
          exclude: [run-7, run-40]
        metrics:
          cost_usd: {{fail_z: {pick([0.5, 1.5, 2, 3, 3, "null"])}, max: {pick(["null", "null", 15])}}}
          tool_calls: {{min_increase: {pick(["null", 0, 5])}, fail_z: {pick([0.5, 2, 3])}}}
          replay_overhead: {pick(["null", "{}"])}
    """


def any_history(chance):
    """Steps, runaways, heavy tasks and gaps, on pull requests that overlap and CI runs that are tried again."""
    pick, roll = chance.choice, chance.random
    noise, hours, undated = pick([0, 0.05, 0.4, 1.2]), pick([0.1, 2, 9]), pick([0, 0, 0.03, 1])
    on_pull_requests, open_at_once, heavy = pick([0, 0.5, 0.9, 1]), pick([1, 4, 40, 150]), pick([0, 0.02, 0.08])
    tasks, runs_a_url, level, model = pick([[None], [None], ["a", "b", "c"]]), pick([1, 1, 3]), 1, "m"
    runs = []
    for index in range(300):
        if roll() < 0.008:
            level, model = level * pick([0.3, 2, 4]), pick([model, f"m{index}"])
        lines = int(chance.lognormvariate(4, 1))
        work = chance.lognormvariate(0, noise) * (pick([3, 9, 12]) if roll() < heavy else 1) * lines ** (noise / 2) / 3
        is_priced = roll() > 0.03
        runs.append(
            Run(
                id=f"run-{index}",
                model=model,
                task=pick(tasks),
                started_at=None if roll() < undated else DAY - timedelta(hours=hours * (290 - index)),
                outcome="error" if roll() < 0.03 else "ok",
                status=pick([None, "pass", "warn", "fail"]),
                accepted=roll() < 0.03 or None,
                cost_usd=work * level if is_priced else None,
                known_cost_usd=None if is_priced else pick([None, work * level, 50 * level]),
                input_tokens=int(50_000 * work) + 1,
                output_tokens=1000,
                tool_calls=int(10 * work**0.5) if roll() > 0.2 else None,
                replay_overhead=min(100, 40 * work),
                changed_lines=lines,
                pull_request=index // 3 + chance.randint(1, open_at_once) if roll() < on_pull_requests else None,
                run_url=f"https://ci.example/{index // runs_a_url}" if roll() > 0.1 else None,
            )
        )
    return oldest_first(runs)


@pytest.mark.parametrize("seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.system) for seed in range(6, 60))])
def test_the_outliers_and_their_limits_are_those_of_a_plain_replay(seed):
    chance = random.Random(seed)
    context, runs = build_context(thresholds(any_thresholds(chance)), None), any_history(chance)
    untouched = [structs.replace(each) for each in runs]
    plain = list(plain_replay(runs, context))

    judged = judge_possible_outliers(runs, metric_columns(runs, METRICS), context, also=[150])

    found = {each.position: over_limit(each.metrics) for each in judged if each.over_limit}
    assert found == {position: over_limit(metrics) for position, metrics in enumerate(plain) if over_limit(metrics)}
    assert all(result.n == plain[each.position][name].n for each in judged for name, result in each.metrics.items())
    assert 150 in [each.position for each in judged]
    assert runs == untouched


@pytest.mark.parametrize("draws", [25, pytest.param(150, marks=pytest.mark.system)])
@pytest.mark.parametrize("method", ["log", "classic"])
@pytest.mark.parametrize("name", ["cost_usd", "tool_calls", "replay_overhead"])
def test_the_ends_of_a_safe_range_pass_whatever_the_rest_of_the_baseline_is(method, name, draws):
    chance = random.Random(1)
    for _ in range(draws):
        rule = f"{{fail_z: {chance.choice([0.3, 1, 2, 3])}, min_increase: {chance.choice(['null', 1, 8])}}}"
        rules = thresholds(f"{{method: {method}, metrics: {{{name}: {rule}}}}}").rules()
        spread, unknown = chance.choice([0.01, 0.3, 1.5]), chance.randint(0, 15)
        known = sorted(chance.lognormvariate(2, spread) for _ in range(chance.randint(8, 40)))
        low, high = safe_range(name, np.array(known), unknown, rules)
        ends = [end for end in (low, high) if low <= high and 0 < end < np.inf]
        for rest in (0.01, known[0], known[len(known) // 3], known[len(known) // 2], known[-1], 1000):
            for end in ends:
                assert not judge_value(name, end, known + [rest] * unknown, rules, False).over_limit


def judged_and_outliers(runs, settings="{}"):
    context = build_context(thresholds(settings), None)
    judged = judge_possible_outliers(runs, metric_columns(runs, METRICS), context)
    outliers = [each.position for each in judged if each.over_limit]
    assert outliers == [position for position, metrics in enumerate(plain_replay(runs, context)) if over_limit(metrics)]
    return len(judged), outliers


def test_few_ordinary_runs_are_judged():
    judged, outliers = judged_and_outliers([*ordinary(1000), run(3)])
    assert outliers == [1000] and judged < 10


def test_a_second_push_reaches_back_to_a_run_that_displaces_an_expensive_one():
    runs = [structs.replace(each, pull_request=number) for number, each in enumerate(ordinary(32), 1)]
    runs[1].accepted = True
    runs[16].pull_request, runs[16].cost_usd = runs[1].pull_request, 7
    runs.append(run(2, pull_request=runs[-1].pull_request))
    assert judged_and_outliers(runs, "baseline: {last: 30, min_runs: 30}")[1] == [32]


def test_the_raised_limit_for_a_recurring_task_does_not_go_by_stored_verdicts():
    runs = ordinary(40)
    for each in runs[2], runs[5]:
        each.cost_usd, each.status = 20, "warn"
    assert judged_and_outliers([*runs, run(20)])[1] == []
