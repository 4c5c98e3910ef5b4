"""Judges runs against their history and builds the Report. Given `now`, this reads no clock and no files."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime

from msgspec import Struct, structs

from ci_bench.check.baseline import (
    BaselinePool,
    EarlierRuns,
    JudgingContext,
    build_context,
    build_pool,
    latest_other_runs,
    select_job_runs,
)
from ci_bench.check.diff import Diffs
from ci_bench.check.explanation import explain_run, find_unusual_loop
from ci_bench.check.label import Acceptance
from ci_bench.check.output.run_notes import MIXED_SOURCES, notes_on_caps, notes_on_run
from ci_bench.check.output.verdict import diff_verdict, overall_verdict, run_verdict
from ci_bench.check.pace import recent_month, sum_pull_request
from ci_bench.check.raised_limits import raise_limits, reprice_suite_baseline
from ci_bench.check.report import (
    BaselineSummary,
    Drift,
    MetricResults,
    Pace,
    Report,
    RunReport,
    SuiteResult,
    Trend,
    worst_status,
)
from ci_bench.check.scores import judge_metric
from ci_bench.check.setup.accepted import find_accepted_setups, rescale
from ci_bench.check.setup.findings import JudgedChanges, check_diff, check_setup, is_stale, unchecked_kinds
from ci_bench.check.suites import find_drift, judge_success, judge_suite
from ci_bench.config.thresholds import Price, Rules, Thresholds
from ci_bench.core.errors import InputError
from ci_bench.core.run import TOKEN_KINDS, CallStreak, Run, Status, metric_values
from ci_bench.core.text import counted
from ci_bench.reading.pricing import highest_cost

ValuesByMetric = dict[str, list[float]]

_CHARTED_RUNS = 24
_MIN_RELIABLE_RUNS = 30  # a smaller baseline gets a note


class Assessment(Struct, kw_only=True):
    """The part of judging one run that a replay of the history repeats. It leaves out the diff and drift."""

    run: Run
    status: Status
    metrics: MetricResults
    setup: JudgedChanges
    loop: CallStreak | None
    limit_notes: list[str]  # why limits were raised

    @property
    def over_limit(self) -> bool:
        has_failed_finding = any(finding.status == "fail" for _, finding in self.setup)
        return has_failed_finding or any(result.over_limit for result in self.metrics.values())


def judge(
    runs: Iterable[Run],
    baseline: Iterable[Run],
    thresholds: Thresholds | None = None,
    *,
    suite: bool = False,
    acceptance: Acceptance | None = None,
    diffs: Diffs | None = None,
    now: datetime | None = None,
    counts_unnamed_runs: bool = True,
) -> Report:
    """Judges each run against its job in `baseline`. A run without a date counts as made now.

    Stored runs with no repository join any baseline, but totals of spend only with `counts_unnamed_runs`.
    """
    runs, history = list(runs), list(baseline)
    if not runs:
        raise InputError("no session: there is no run to judge; pass at least one")
    thresholds, diffs, now = thresholds or Thresholds(), diffs or {}, now or datetime.now(UTC)
    indexes_by_job: dict[tuple[str | None, str], list[int]] = defaultdict(list)
    for index, run in enumerate(runs):
        indexes_by_job[run.series, run.scope].append(index)

    by_index: dict[int, RunReport] = {}
    suite_results: list[SuiteResult] = []
    for (series, _), indexes in indexes_by_job.items():
        diff, job_runs = diffs.get(series), [runs[index] for index in indexes]
        context = build_context(thresholds, series, now=now, diff=diff, acceptance=acceptance, in_suite=suite)
        pool = build_pool(select_job_runs(history, runs, job_runs[0], context.rules.baseline), context.rules)
        pool.stored = [run for run in pool.stored if run.repository or counts_unnamed_runs]
        job_reports, job_suite_results = _judge_job(job_runs, pool, context)
        by_index.update(zip(indexes, job_reports, strict=True))
        suite_results += job_suite_results

    reports = [by_index[index] for index in range(len(runs))]
    status = worst_status([each.status for each in reports] + [each.status for each in suite_results])
    return Report(status=status, verdict=overall_verdict(reports, suite_results), runs=reports, suite=suite_results)


def judge_diff(
    stored_by_series: Mapping[str | None, list[Run]],
    example_run: Run,
    thresholds: Thresholds,
    *,
    diffs: Diffs,
    acceptance: Acceptance | None = None,
    no_agent_ran: bool = False,
    now: datetime | None = None,
    counts_unnamed_runs: bool = True,
) -> Report:
    """Judges a pull request's diff when there is no run.

    `example_run` stands for the run that the job would have made. `no_agent_ran` means that one was expected.
    """
    findings = []
    for series, stored in stored_by_series.items():
        context = build_context(thresholds, series, now=now, diff=diffs.get(series), acceptance=acceptance)
        baseline = build_pool(stored, context.rules).baseline_for(example_run, context.now)
        findings += check_diff([run for run in stored if run.repository or counts_unnamed_runs], baseline, context)
    status = worst_status(["warn" if no_agent_ran else "pass", *(finding.status for finding in findings)])
    return Report(status=status, verdict=diff_verdict(findings, no_agent_ran=no_agent_ran), runs=[], setup=findings)


def _judge_job(
    runs: list[Run], pool: BaselinePool, context: JudgingContext
) -> tuple[list[RunReport], list[SuiteResult]]:
    numbers = {run.pull_request for run in runs if run.pull_request}
    totals = {number: sum_pull_request(number, pool.stored + runs) for number in numbers}
    excluded = sum(other.id in context.rules.baseline.exclude for other in pool.stored)

    reports, setups = [], []
    for run in runs:
        earlier = pool.earlier_runs(run, context.now)
        values = {name: metric_values(earlier.baseline, name) for name in context.rules.metrics}
        assessment = assess(run, values, earlier, context)
        report = _build_report(assessment, values, earlier, context)
        report.notes += _notes_on_baseline(report, earlier.baseline, pool, excluded)
        if run.pull_request and totals[run.pull_request].usd:
            report.pull_request = totals[run.pull_request]
        reports.append(report)
        setups.append(assessment.setup)

    if context.in_suite:
        repriced = reprice_suite_baseline(runs, setups, earlier, context.rules)  # the last run's baseline serves all
        return reports, judge_suite(runs, earlier.baseline, repriced, context) + judge_success(runs, pool, context)
    if all(run.succeeded for run in runs):
        return reports, []
    fallen = [each for each in judge_success(runs, pool, context) if each.got_worse]
    return reports, [structs.replace(each, status="warn", accepted=False) for each in fallen]


def assess(run: Run, values: ValuesByMetric, earlier: EarlierRuns, context: JudgingContext) -> Assessment:
    """Scores the run and checks its setup. `values` are the baseline's, which a replay has cached."""
    rules = context.rules
    metrics = judge_metrics(run, values, rules)
    setup = check_setup(run, earlier, context)
    limit_notes = raise_limits(run, metrics, earlier, setup, rules)
    for name, result in metrics.items():
        if result.reason != "outlier" or run.was_stopped_by_guard:
            continue
        # In a suite the rank test decides, except for incomplete figures, which that test leaves out.
        if context.in_suite and not (run.ended_early or result.is_partial):
            result.status = "warn"
        elif context.acceptance and context.acceptance.covers(name, result.value):
            result.status, result.reason = "warn", "accepted"

    loop = find_unusual_loop(run, earlier.baseline, rules.baseline.min_runs)
    statuses = [status_from_metrics(run, metrics, rules)]
    statuses += [finding.status for _, finding in setup if finding.is_new]
    if loop:
        statuses.append("warn")
    return Assessment(
        run=run, status=worst_status(statuses), metrics=metrics, setup=setup, loop=loop, limit_notes=limit_notes
    )


def judge_metrics(run: Run, baseline: ValuesByMetric, rules: Rules) -> MetricResults:
    return {name: judge_metric(run, name, baseline[name], rules) for name in rules.metrics}


def status_from_metrics(run: Run, metrics: MetricResults, rules: Rules) -> Status:
    """Returns the most severe status of the metrics. A run with incomplete figures at least warns."""
    statuses = [result.status for result in metrics.values()]
    if run.ended_early:
        statuses.append("fail" if rules.strict or run.was_stopped_by_guard else "warn")
    if run.may_hide_spend or run.has_guard_gap or any(result.is_partial for result in metrics.values()):
        statuses.append("warn")
    return worst_status(statuses)


def _build_report(
    assessment: Assessment, values: ValuesByMetric, earlier: EarlierRuns, context: JudgingContext
) -> RunReport:
    """Adds the diff's finding, drift, the explanation and the verdict to an assessment."""
    run, metrics, baseline, rules = assessment.run, assessment.metrics, earlier.baseline, context.rules
    diff_findings = check_diff(earlier.stored, baseline, context, run)
    drift = _find_unaccepted_drift(run, values, earlier, rules)
    for each in drift:
        each.is_known = earlier.have_warned(run, "drift", each.ratio, each.since)
    unapplied_caps = _find_unapplied_caps(run, metrics, context)
    cap_notes = [] if run.was_stopped_by_guard else notes_on_caps(metrics, unapplied_caps)
    statuses = [assessment.status, *(finding.status for finding in diff_findings if finding.status != "pass")]
    if unapplied_caps or any(each.is_new_rise for each in drift):
        statuses.append("warn")

    report = RunReport(
        run=run,
        status=worst_status(statuses),
        verdict="",
        metrics=metrics,
        baseline=BaselineSummary(len(baseline), _days_spanned(baseline), rules.method, rules.baseline.min_runs),
        drift=drift,
        trend=_choose_trend(metrics, values),
        setup=diff_findings + [finding for _, finding in assessment.setup],
        setup_unchecked=unchecked_kinds(run, earlier, rules),
        unapplied_caps=unapplied_caps,
        loop=assessment.loop,
        notes=notes_on_run(run) + cap_notes + assessment.limit_notes,
    )
    if "cost_usd" in metrics and metrics["cost_usd"].status in ("warn", "fail"):
        report.explanation = explain_run(run, baseline, [change for change, _ in assessment.setup])
        month = recent_month(run, earlier.stored, context.now)
        if month.usd is not None:
            report.pace = Pace(month.runs_per_month, month.usd)
    report.verdict = run_verdict(report)  # this also takes account of the findings that are no longer shown
    report.setup = diff_findings + [each for change, each in assessment.setup if not is_stale(change, each)]
    return report


def _find_unaccepted_drift(run: Run, values: ValuesByMetric, earlier: EarlierRuns, rules: Rules) -> list[Drift]:
    """Leaves out the rises that accepted diffs explain."""
    drift = find_drift(earlier.baseline, values, rules)
    if not (drift and (accepted := find_accepted_setups(run, earlier))):
        return drift
    rescaled = rescale(earlier.baseline, accepted, earlier.baseline, rules, "high")
    remaining = find_drift(rescaled, {name: metric_values(rescaled, name) for name in values}, rules)
    rising = {each.metric for each in remaining if each.ratio > 1}
    return [each for each in drift if each.ratio < 1 or each.metric in rising]


def _find_unapplied_caps(run: Run, metrics: MetricResults, context: JudgingContext) -> list[str]:
    """Returns the metrics that may be over their caps, although what is known of them is not."""
    caps = {name: result.max for name, result in metrics.items() if result.max is not None and result.reason != "cap"}
    return [name for name, cap in caps.items() if _highest_value(run, name, context.prices.user_prices) > cap]


def _highest_value(run: Run, metric: str, prices: Mapping[str, Price]) -> float:
    """Returns the most that the metric can be. It is infinite if nothing bounds an unknown figure."""
    if run.may_hide_spend:
        return math.inf
    if metric == "cost_usd":
        return highest_cost(run, prices)
    if (value := run.value(metric)) is not None:
        return value
    spent_nothing = run.cost_usd == 0 and not run.is_unpriced
    has_none_of_kind = metric in TOKEN_KINDS and run.total_tokens and getattr(run, metric) == 0
    if spent_nothing or has_none_of_kind or (metric in ("subagent_cost_usd", "depth") and run.subagents == 0):
        return 0
    return highest_cost(run, prices) if metric == "subagent_cost_usd" else math.inf


def _days_spanned(runs: list[Run]) -> int | None:
    dates = list(filter(None, (run.date for run in runs)))
    if not dates:
        return None
    return (max(dates).date() - min(dates).date()).days + 1


def _choose_trend(metrics: MetricResults, baseline: ValuesByMetric) -> Trend | None:
    """Picks the metric to chart: the first that failed, or else the first that the run and its baseline have."""
    comparable = [name for name, result in metrics.items() if result.value is not None and result.n]
    if not comparable:
        return None
    charted = next((name for name in comparable if metrics[name].status == "fail"), comparable[0])
    return Trend(charted, baseline[charted][-_CHARTED_RUNS:])


def _notes_on_baseline(report: RunReport, baseline: list[Run], pool: BaselinePool, excluded: int) -> list[str]:
    run, rule, notes = report.run, pool.rules.baseline, []
    if any(other.counted_by != run.counted_by for other in baseline):
        notes.append(MIXED_SOURCES)
    smallest = min((result.n for result in report.metrics.values() if result.label), default=_MIN_RELIABLE_RUNS)
    if smallest < _MIN_RELIABLE_RUNS:
        notes.append(f"The limits are rough, since {counted(smallest, 'run')} make a thin baseline.")
    if excluded:
        notes.append(f"`baseline.exclude` leaves {counted(excluded, 'stored run')} out of the baseline.")
    if len(baseline) < rule.min_runs:
        with_every_push = len(latest_other_runs(run, pool.eligible, rule.last, one_per_pull_request=False))
        any_age = len(pool.baseline_ignoring_age(run))
        if too_old := any_age - len(baseline):
            notes.append(f"`baseline.since` or `baseline.max_age_days` leaves out {counted(too_old, 'stored run')}.")
        if repeats := with_every_push - any_age:
            notes.append(f"A pull request counts once, which leaves out {counted(repeats, 'earlier run')}.")
    return notes
