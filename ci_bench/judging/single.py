"""Judges one run against its past."""

from ci_bench.judging.assessment import ValuesByMetric, assess, judge_metrics
from ci_bench.judging.drift import find_drift
from ci_bench.judging.explanation import explain
from ci_bench.judging.pace import month_of
from ci_bench.judging.past import Past
from ci_bench.judging.setup.check import unchecked_kinds
from ci_bench.judging.terms import Terms
from ci_bench.model.result import BaselineSummary, MetricResult, Pace, RunJudgement, Trend, worst
from ci_bench.model.run import Run, recorded

_CHARTED_RUNS = 24


def judge_run(run: Run, past: Past, terms: Terms) -> RunJudgement:
    baseline, rules = past.baseline, terms.rules
    values = {name: recorded(baseline, name) for name in rules.metrics}
    assessed = assess(run, judge_metrics(run, values, rules), past, terms)

    status, metrics, drift = assessed.status, assessed.metrics, find_drift(baseline, values, rules)
    if any(each.ratio > 1 for each in drift):
        status = worst([status, "warn"])
    cost_stands_out = "cost_usd" in metrics and metrics["cost_usd"].status in ("warn", "fail")
    return RunJudgement(
        run=run,
        status=status,
        metrics=metrics,
        baseline=BaselineSummary(len(baseline), _days_spanned(baseline), rules.method, rules.baseline.min_runs),
        rise=explain(run, baseline) if cost_stands_out else None,
        drift=drift,
        trend=_trend(metrics, values),
        mixes_sources=any(other.counted_by != run.counted_by for other in baseline),
        setup=assessed.setup,
        setup_unchecked=unchecked_kinds(run, past, rules),
        rooms=assessed.rooms,
        loop=assessed.loop,
        pace=_pace(run, past, terms) if cost_stands_out else None,
    )


def _pace(run: Run, past: Past, terms: Terms) -> Pace | None:
    month = month_of(run, past.stored, terms.now)
    return None if month.usd is None else Pace(month.runs_per_month, month.usd)


def _days_spanned(runs: list[Run]) -> int | None:
    dates = list(filter(None, (run.date for run in runs)))
    if not dates:
        return None
    return (max(dates).date() - min(dates).date()).days + 1


def _trend(metrics: dict[str, MetricResult], baseline: ValuesByMetric) -> Trend | None:
    """The first failed metric is charted, else the first that both the run and its baseline have."""
    comparable = [name for name, result in metrics.items() if result.value is not None and result.n]
    failed = [name for name in comparable if metrics[name].status == "fail"]
    if not comparable:
        return None
    charted = (failed or comparable)[0]
    return Trend(charted, baseline[charted][-_CHARTED_RUNS:])
