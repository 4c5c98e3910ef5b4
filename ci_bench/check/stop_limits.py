"""The values at which the guard stops a run. They lie well above the check's limits, since a stop destroys work."""

from statistics import median

from msgspec import structs

from ci_bench.check.baseline import EarlierRuns
from ci_bench.check.raised_limits import raise_limits
from ci_bench.check.scores import judge_value
from ci_bench.config.thresholds import Rules, Thresholds
from ci_bench.core.run import Run, metric_values

_MAX_HEAVY_RUNS = 20  # for which the check's limit is worked out


def stop_cap(metric: str, rules: Rules) -> float | None:
    """Returns the cap at which a run is stopped, whatever the history holds."""
    if metric == "cost_usd" and rules.guard.max_usd is not None:
        return rules.guard.max_usd
    return rules.metrics[metric].max if metric in rules.metrics else None


def learn_stop_limit(metric: str, run: Run, earlier: EarlierRuns, rules: Rules) -> float | None:
    guard, usual = rules.guard, usual_value(metric, earlier.baseline, rules)
    if usual is None:
        return None
    candidates = []
    if guard.times_median is not None:
        candidates.append(guard.times_median * usual)
    if guard.times_limit is not None:
        # The median alone is unsafe where tasks differ. So if the thresholds set no limit, use the built-in rules.
        built_in = structs.replace(Thresholds().rules(), baseline=rules.baseline)
        if limit := _highest_limit(metric, run, earlier, rules) or _highest_limit(metric, run, earlier, built_in):
            candidates.append(guard.times_limit * limit)
    return max(candidates, default=None)


def _highest_limit(metric: str, run: Run, earlier: EarlierRuns, rules: Rules) -> float | None:
    """Returns the highest limit that the check could apply, raised for a large pull request or a recurring task."""
    if (rule := rules.metrics.get(metric)) is None or (rule.fail_z is None and rule.has_only_guards_cap):
        return None
    baseline = metric_values(earlier.baseline, metric)

    def limit_at(value: float) -> float:
        results = {metric: judge_value(metric, value, baseline, rules, is_lower_bound=False)}
        raise_limits(structs.replace(run, **{metric: value}), results, earlier, [], rules)
        return results[metric].limit or 0

    ordinary = limit_at(median(baseline))
    heavy = [value for value in metric_values(earlier.with_rejected, metric) if value > ordinary][-_MAX_HEAVY_RUNS:]
    return max([ordinary, *map(limit_at, heavy)]) or None


def usual_value(metric: str, baseline: list[Run], rules: Rules) -> float | None:
    values = metric_values(baseline, metric)
    return median(values) if len(values) >= rules.baseline.min_runs else None
