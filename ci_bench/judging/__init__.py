"""Runs, a history and thresholds in; a Report out."""

from collections.abc import Iterable
from datetime import UTC, datetime

from ci_bench import units as units
from ci_bench.errors import InputError
from ci_bench.judging.acceptance import Acceptance
from ci_bench.judging.baseline import candidates, latest_others, select
from ci_bench.judging.drift import find_drift
from ci_bench.judging.explanation import explain
from ci_bench.judging.single import judge_metrics, status_of
from ci_bench.judging.suite import judge_suite
from ci_bench.judging.verdict import overall_verdict, run_verdict
from ci_bench.notes import comparison_notes, run_notes
from ci_bench.phrases import counted
from ci_bench.phrases import listed as listed
from ci_bench.report import BaselineSummary, Report, RunReport, SuiteResult, Trend, worst
from ci_bench.run import Run, recorded
from ci_bench.thresholds import Rules, Thresholds

_TREND_RUNS = 24
_THIN_BELOW = 30


def judge(
    runs: Iterable[Run],
    baseline: Iterable[Run],
    thresholds: Thresholds | None = None,
    *,
    suite: bool = False,
    acceptance: Acceptance | None = None,
) -> Report:
    """Judge each run against its series in `baseline`. A run without a date counts as made now."""
    runs, history, now = list(runs), list(baseline), datetime.now(UTC)
    if not runs:
        raise InputError("no session: there is no run to judge")
    groups: dict[tuple[str | None, str], list[int]] = {}
    for index, run in enumerate(runs):
        groups.setdefault((run.series, run.scope), []).append(index)

    reports: dict[int, RunReport] = {}
    suites: list[SuiteResult] = []
    for (series, _), indexes in groups.items():
        rules, group = (thresholds or Thresholds()).rules(series), [runs[index] for index in indexes]
        pool = candidates(history, runs, group[0], rules.baseline)
        for index, run in zip(indexes, group, strict=True):
            chosen = select(run, pool, rules.baseline, now)
            reports[index] = _judge_run(run, chosen, rules, suite, acceptance)
            too_few = len(chosen) < rules.baseline.min_runs
            if too_few and (old := len(latest_others(run, pool, rules.baseline.last)) - len(chosen)):
                reports[index].notes.append(f"`since` or `max_age_days` leaves out {counted(old, 'stored run')}.")
        if suite:
            suites += judge_suite(group, select(group[-1], pool, rules.baseline, now), rules, acceptance)

    ordered = [reports[index] for index in range(len(runs))]
    status = worst([*(report.status for report in ordered), *(result.status for result in suites)])
    return Report(status=status, verdict=overall_verdict(ordered, suites), runs=ordered, suite=suites)


def _judge_run(run: Run, baseline: list[Run], rules: Rules, in_suite: bool, acceptance: Acceptance | None) -> RunReport:
    values = {name: recorded(baseline, name) for name in rules.metrics}
    metrics = judge_metrics(run, values, rules)
    for name, result in metrics.items():
        if result.reason == "outlier" and in_suite and not run.broke_off:  # the suite's test leaves those out
            result.status = "warn"
        elif result.reason == "outlier" and acceptance and acceptance.covers(name, result.value):
            result.status, result.reason = "warn", "accepted"

    drift = find_drift(baseline, values, rules)
    dates = [date for other in baseline if (date := other.date)]
    days = (max(dates).date() - min(dates).date()).days + 1 if dates else None
    report = RunReport(
        run=run,
        status=worst([status_of(run, metrics, rules), *("warn" for each in drift if each.ratio > 1)]),
        verdict="",
        metrics=metrics,
        baseline=BaselineSummary(len(baseline), days, rules.method, rules.baseline.min_runs),
        drift=drift,
        notes=run_notes(run) + comparison_notes(run, baseline),
    )
    report.verdict = run_verdict(report)
    if (fewest := min((result.n for result in metrics.values() if result.label), default=_THIN_BELOW)) < _THIN_BELOW:
        report.notes.append(f"With {counted(fewest, 'run')} this is a thin baseline, so its limits are rough.")
    if "cost_usd" in metrics and metrics["cost_usd"].status in ("warn", "fail"):
        report.explanation = explain(run, baseline)
    charted = [name for name, result in metrics.items() if result.value is not None and result.n]
    if leader := min(charted, key=lambda name: metrics[name].status != "fail", default=None):
        report.trend = Trend(leader, values[leader][-_TREND_RUNS:])
    return report
