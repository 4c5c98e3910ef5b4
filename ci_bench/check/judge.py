"""`judge`: runs and their history in, a Report out.

Runs, a history and thresholds in; a Judgement out.

Judges one run against its past.

Everything that decides one run's status. A check adds the explanation to it, and a backtest replays it.

Puts a Judgement into words, which makes it a Report.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime

from msgspec import Struct, structs

from ci_bench.check.baseline import Past, Pools, latest_others, pools_of, stored_in_series
from ci_bench.check.context import Diffs, JudgingContext, contexts_by_series
from ci_bench.check.explanation import explain, explanation_of
from ci_bench.check.label import Acceptance
from ci_bench.check.loops import unusual_loop
from ci_bench.check.output.run_notes import notes_on_baseline, notes_on_run
from ci_bench.check.output.verdict import diff_verdict, overall_verdict, run_verdict
from ci_bench.check.pace import month_of, pull_request_spend
from ci_bench.check.raised_limits import Metrics, under_new_setup, with_room
from ci_bench.check.report import (
    BaselineSummary,
    Judgement,
    MetricResult,
    Pace,
    Report,
    Room,
    RunJudgement,
    RunReport,
    SetupJudgement,
    SuiteJudgement,
    SuiteResult,
    Trend,
    worst,
)
from ci_bench.check.scores import judge_metric
from ci_bench.check.setup.findings import check_diff, check_setup, unchecked_kinds
from ci_bench.check.setup.wording import findings_of
from ci_bench.check.suites import find_drift, judge_suite
from ci_bench.config.thresholds import Rules, Thresholds
from ci_bench.core.errors import InputError
from ci_bench.core.run import CallStreak, Run, Status, recorded

ValuesByMetric = dict[str, list[float]]


class Assessment(Struct, kw_only=True):
    status: Status
    metrics: Metrics
    setup: list[SetupJudgement]
    rooms: list[Room]
    loop: CallStreak | None


def judge_metrics(run: Run, baseline: ValuesByMetric, rules: Rules) -> Metrics:
    return {name: judge_what_is_known(run, name, baseline[name], rules) for name in rules.metrics}


def judge_what_is_known(run: Run, name: str, baseline: list[float], rules: Rules) -> MetricResult:
    """A known part can fail, since the whole is no less. It cannot pass."""
    value, known_part = run.value(name), run.known_part(name)
    if value is None and known_part is not None:
        result = judge_metric(name, known_part, baseline, rules, is_lower_bound=True)
        if result.over_limit:
            return structs.replace(result, is_partial=True)
    return judge_metric(name, value, baseline, rules, run.ended_early)


def assess(run: Run, metrics: Metrics, past: Past, terms: JudgingContext) -> Assessment:
    """`metrics` are the run's plain z-scores."""
    rules = terms.rules
    setup = check_setup(run, past, terms)
    roomy = with_room(run, metrics, past, setup, rules)
    for name, result in roomy.metrics.items():
        if result.reason != "outlier" or run.was_stopped_by_the_guard:
            continue
        if terms.in_suite and not (run.ended_early or result.is_partial):  # the suite's test leaves those out
            result.status = "warn"
        elif terms.acceptance and terms.acceptance.covers(name, result.value):
            result.status, result.reason = "warn", "accepted"

    loop = unusual_loop(run, past.baseline, rules.baseline.min_runs)
    statuses = [status_of(run, roomy.metrics, rules), *(each.status for each in setup if each.status != "pass")]
    if loop:
        statuses.append("warn")
    return Assessment(status=worst(statuses), metrics=roomy.metrics, setup=setup, rooms=roomy.rooms, loop=loop)


def status_of(run: Run, metrics: Metrics, rules: Rules) -> Status:
    statuses = [result.status for result in metrics.values()]
    if run.ended_early:
        statuses.append("fail" if rules.strict or run.was_stopped_by_the_guard else "warn")
    if run.may_hide_spend or run.guard_fell_short or any(result.is_partial for result in metrics.values()):
        statuses.append("warn")
    return worst(statuses)


_CHARTED_RUNS = 24


def judge_run(run: Run, past: Past, terms: JudgingContext) -> RunJudgement:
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


def _pace(run: Run, past: Past, terms: JudgingContext) -> Pace | None:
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


def judge_runs(runs: list[Run], history: list[Run], terms_of: Callable[[str | None], JudgingContext]) -> Judgement:
    """Each run is judged against its own series, under that series' terms. The results keep the order of `runs`."""
    by_series: dict[tuple[str | None, str], dict[int, Run]] = defaultdict(dict)
    for position, run in enumerate(runs):
        by_series[run.series, run.scope][position] = run

    by_position: dict[int, RunJudgement] = {}
    suite: list[SuiteJudgement] = []
    for (series, _), positions in by_series.items():
        terms, group = terms_of(series), list(positions.values())
        pools = pools_of(stored_in_series(history, runs, group[0], terms.rules.baseline), terms.rules)
        judged = _judge_group(group, pools, terms)
        by_position.update(zip(positions, judged, strict=True))
        if terms.in_suite:
            baseline = pools.baseline_of(group[-1], terms.now)
            suite += judge_suite(group, baseline, _repriced_baseline(judged, terms), terms)

    judged = [by_position[position] for position in range(len(runs))]
    status = worst([*(each.status for each in judged), *(each.test.status for each in suite)])
    return Judgement(status, judged, suite)


def _judge_group(group: list[Run], pools: Pools, terms: JudgingContext) -> list[RunJudgement]:
    one_of_each = {run.pull_request: run for run in group}
    spend = {number: pull_request_spend(run, pools.stored + group) for number, run in one_of_each.items()}
    excluded = sum(other.id in terms.rules.baseline.exclude for other in pools.stored)
    results = []
    for run in group:
        baseline = pools.baseline_of(run, terms.now)
        judged = judge_run(run, pools.past_of(run, terms.now, baseline), terms)
        judged.pull_request = spend[run.pull_request]
        judged.runs_excluded = excluded
        if len(baseline) < terms.rules.baseline.min_runs:
            _say_why_so_few(judged, pools)
        results.append(judged)
    return results


def _say_why_so_few(judged: RunJudgement, pools: Pools) -> None:
    with_every_push = latest_others(judged.run, pools.joinable, pools.rules.baseline.last, once_each=False)
    of_any_age = pools.baseline_of_any_age(judged.run)
    judged.earlier_pushes = len(with_every_push) - len(of_any_age)
    judged.runs_too_old = len(of_any_age) - judged.baseline.n


def _repriced_baseline(judged: list[RunJudgement], terms: JudgingContext) -> list[Run]:
    """A suite gets room for a change in the set-up that most of its runs get room for."""
    with_room = [each for each in judged if any(finding.gives_room for finding in each.setup)]
    if terms.rules.method != "log" or 2 * len(with_room) <= len(judged):
        return []
    return under_new_setup(with_room[0].setup, terms.rules)


def report_of(judgement: Judgement) -> Report:
    runs = list(map(_run_report, judgement.runs))
    suite = list(map(_suite_result, judgement.suite))
    return Report(status=judgement.status, verdict=overall_verdict(runs, suite), runs=runs, suite=suite)


def report_of_a_diff(by_series: dict[str | None, list[SetupJudgement]], *, no_agent_ran: bool) -> Report:
    """`no_agent_ran` is for a job that was meant to have a run."""
    findings = [finding for series, judged in by_series.items() for finding in findings_of(judged, series)]
    status = worst(["warn" if no_agent_ran else "pass", *(finding.status for finding in findings)])
    verdict = diff_verdict([each for judged in by_series.values() for each in judged], no_agent_ran=no_agent_ran)
    return Report(status=status, verdict=verdict, runs=[], setup=findings)


def _run_report(judged: RunJudgement) -> RunReport:
    return RunReport(
        run=judged.run,
        status=judged.status,
        verdict=run_verdict(judged),
        metrics=judged.metrics,
        baseline=judged.baseline,
        explanation=explanation_of(judged.rise),
        drift=judged.drift,
        trend=judged.trend,
        setup=findings_of(judged.setup, judged.run.series),
        setup_unchecked=judged.setup_unchecked,
        loop=judged.loop,
        pace=judged.pace,
        pull_request=judged.pull_request,
        notes=notes_on_run(judged.run) + notes_on_baseline(judged),
    )


def _suite_result(judged: SuiteJudgement) -> SuiteResult:
    return SuiteResult(**structs.asdict(judged.test), explanation=explanation_of(judged.rise))


def judge(
    runs: Iterable[Run],
    baseline: Iterable[Run],
    thresholds: Thresholds | None = None,
    *,
    suite: bool = False,
    acceptance: Acceptance | None = None,
    diffs: Diffs | None = None,
    now: datetime | None = None,
) -> Report:
    """Judge each run against its series in `baseline`. A run without a date counts as made now."""
    runs = list(runs)
    if not runs:
        raise InputError("no session: there is no run to judge")
    terms_of = contexts_by_series(
        thresholds or Thresholds(), diffs=diffs, acceptance=acceptance, in_suite=suite, now=now
    )
    return report_of(judge_runs(runs, list(baseline), terms_of))


def judge_diff(
    stored_by_series: Mapping[str | None, list[Run]],
    example_run: Run,
    thresholds: Thresholds,
    *,
    diffs: Diffs,
    acceptance: Acceptance | None = None,
    no_agent_ran: bool = False,
    now: datetime | None = None,
) -> Report:
    """Judge a pull request's diff when there is no run.

    `example_run` stands for the run that the job would have made. `no_agent_ran` means that one was expected.
    """
    context_for = contexts_by_series(thresholds, diffs=diffs, acceptance=acceptance, now=now)
    findings = {}
    for series, stored in stored_by_series.items():
        context = context_for(series)
        baseline = pools_of(stored, context.rules).baseline_of(example_run, context.now)
        findings[series] = check_diff(stored, baseline, context)
    return report_of_a_diff(findings, no_agent_ran=no_agent_ran)
