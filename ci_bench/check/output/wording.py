"""Turns a Report into a Message: what happened, what it costs and what to do."""

import math

from ci_bench.check.output.message import (
    ONLY_A_WARNING,
    WAIT_OR_RAISE_BUDGET,
    Message,
    Point,
    capitalize,
    compose,
    sentences,
)
from ci_bench.check.output.run_notes import (
    RAISE_CAP,
    describe_guard_stop,
    describe_repeats,
    stop_advice,
    warnings_on_run,
)
from ci_bench.check.output.verdict import title_of
from ci_bench.check.report import (
    MOST_SEVERE_FIRST,
    BudgetFinding,
    CostCause,
    Explanation,
    Report,
    RunReport,
    SetupFinding,
    SuiteResult,
    all_setup_findings,
    has_failed_rise,
    has_new_job_wide_warning,
    has_no_limit_yet,
    has_stopped_run,
    is_over_budget,
    is_over_cap,
    without_overlaps,
)
from ci_bench.check.setup.comparison import list_names
from ci_bench.core import figures
from ci_bench.core.figures import format_usd
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.text import code, counted, listed

DRIFT_ADVICE = "Look at what was merged or upgraded at that time."

_MAX_FINDINGS = 12
_NO_CAP = "Nothing limits a run's cost yet, so set a cap in `thresholds.yaml`: `metrics: {cost_usd: {max: 5}}`."
_NOT_THE_CAUSE = "This pull request is not the cause."
_END_THE_LOOP = "Fix what the agent is stuck on, or tell it when to stop."
_READ_THE_LOG = "See the agent's log for what took so much work."
_FACTOR_NAMES = {  # for when the factor added to the cost, and for when it saved
    "model_calls": ("more model calls", "fewer model calls"),
    "tokens_per_call": ("a larger context", "a smaller context"),
    "tokens": ("more tokens", "fewer tokens"),
    "price_per_token": ("a more expensive mix of tokens", "a cheaper mix of tokens"),
}
_WHY_LIMIT_WAS_RAISED = {
    "setup": "other runs of this job have become more expensive too",
    "size": "this pull request is unusually large",
    "recurring": "this job has had such heavy runs before",
}
_SETUP_KIND_OF_CAUSE = {"cache": "cache", "model": "price"}


def describe_report(report: Report, how_to_accept: str | None = None) -> Message:
    """With several runs, this covers the most severe one. `describe_run` has the details of each."""
    findings = findings_to_show(report)
    points = [_setup_point(each, report) for each in findings if _concerns_author(each, report)]
    points += [_suite_point(each) for each in report.suite if each.got_worse]
    if report.runs:
        worst = min(report.runs, key=lambda run: MOST_SEVERE_FIRST.index(run.status))
        own = _run_points(worst)
        if len(report.runs) > 1:  # each run has its own section for the rest
            name = f"The worst run is {run_name(worst)}."
            own = [
                each._replace(happened=f"{name} {each.happened}") for each in own[:1] if each.status == report.status
            ]
        points = own + points if worst.run.was_stopped_by_guard else points + own
    points += [_budget_point(each) for each in report.budgets if each.status != "pass"]
    points += [_setup_point(each, report) for each in findings if not _concerns_author(each, report) and each.is_new]
    drifting = list({describe_drift(run): run for run in report.runs if describe_drift(run)}.values())[:_MAX_FINDINGS]
    points += [_drift_point(run) for run in drifting if has_new_job_wide_warning([], run.drift)]
    if report.status == "warn" and report.notes and not any(point.status == "warn" for point in points):
        points.append(Point(sentences(report.notes[-2:]), to_do="If you did not expect this, see the job's log."))
    if any(map(has_no_limit_yet, report.runs)):
        points.append(Point(to_do=_NO_CAP, status="pass"))

    details = [each.text for each in findings if not (_concerns_author(each, report) or each.is_new)]
    details += [describe_drift(run) for run in drifting if not has_new_job_wide_warning([], run.drift)]
    details += [each.text for each in report.budgets if each.status == "pass"]
    details += [line for each in report.suite[:_MAX_FINDINGS] for line in explain_cost(each.explanation, [])]
    if len(report.runs) == 1:
        details += _run_details(report.runs[0])
    message = compose(
        report.status,
        title_of(report.verdict),
        points,
        cost=sentences([_describe_cost(report), _pull_request_total(report)]),
        last_step=_last_step(report, how_to_accept),
        details=details + report.notes,
    )
    return _without_repeats(message)


def describe_run(report: RunReport) -> Message:
    """Describes one of several runs. What they have in common is left to `describe_report`."""
    title = f"{run_name(report)}: {title_of(report.verdict)}"
    message = compose(report.status, title, _run_points(report), cost=_run_cost(report), details=_run_details(report))
    return _without_repeats(message)


def _without_repeats(message: Message) -> Message:
    opening = " ".join(message.paragraphs())
    return message._replace(details=[each for each in message.details if each.split(". ")[0] not in opening])


def run_name(report: RunReport) -> str:
    return code(report.run.task or report.run.id)


# The setup, and other findings about the job


def findings_to_show(report: Report) -> list[SetupFinding]:
    """Returns the setup findings. A job's runs mostly share theirs, so only the most severe of a kind is kept."""
    most_severe: dict[tuple[str | None, str], SetupFinding] = {}
    for run in report.runs:
        for each in run.setup:
            key = (run.run.series, each.kind)
            most_severe[key] = max(most_severe.get(key, each), each, key=_severity)
    found = without_overlaps([*report.setup, *most_severe.values()])
    return sorted(found, key=_severity, reverse=True)[:_MAX_FINDINGS]


def _severity(finding: SetupFinding) -> tuple[bool, bool, bool, float]:
    return finding.status == "fail", finding.status == "warn", finding.kind != "step", finding.ratio or 1


def _concerns_author(finding: SetupFinding, report: Report) -> bool:
    is_own = finding.is_from_this_change and (finding.is_worth_mentioning or not report.runs)
    return is_own or finding.status == "fail" or finding.accepted


def _setup_point(finding: SetupFinding, report: Report) -> Point:
    advice = "" if finding.accepted else finding.advice
    if finding.is_from_this_change:
        cause = f"It edits {list_names(finding.files)}." if finding.files else ""
        if finding.kind != "diff":
            cause = f"The likely cause is this change, which edits {list_names(finding.files) or 'the setup'}."
    elif finding.is_job_wide and any(run.run.pull_request for run in report.runs):
        cause, advice = _NOT_THE_CAUSE, _for_the_jobs_owner(advice)
    elif finding.is_job_wide:
        cause = "The cause lies in the job's setup."
    elif finding.is_lasting:
        cause = "The cause is unknown: it may be this change or an earlier one."
    else:
        cause = "The cause is unknown, and it may not happen again."
    acceptance = "The increase is accepted." if finding.accepted else ""
    return Point(sentences([finding.what_changed, cause, acceptance]), finding.what_it_costs, advice, finding.status)


def _for_the_jobs_owner(advice: str) -> str:
    return f"Nothing in this pull request. For whoever owns the job: {advice[:1].lower()}{advice[1:]}"


def describe_drift(report: RunReport) -> str:
    """Gives nothing where a setup finding has the same rise, since its figure would differ."""
    drifts = [each for each in report.drift if each.ratio > 1] or report.drift
    if not drifts or any(each.needs_alert for each in report.setup):
        return ""
    first, job = drifts[0], figures.job_name(report.run.series)
    began = f"about {counted(first.runs_ago, 'run')} ago" + (f", on {first.since:%Y-%m-%d}" if first.since else "")
    sizes = listed([f"{figures.ratio_noun(each.metric)} {figures.format_change(each.ratio)}" for each in drifts])
    return f"Runs of {job} began to drift {'up' if first.ratio > 1 else 'down'} {began}: {sizes}."


def _drift_point(report: RunReport) -> Point:
    if report.run.pull_request:
        return Point(f"{describe_drift(report)} {_NOT_THE_CAUSE}", to_do=_for_the_jobs_owner(DRIFT_ADVICE))
    return Point(describe_drift(report), to_do=DRIFT_ADVICE)


def _suite_point(result: SuiteResult) -> Point:
    runs, job = counted(result.runs, "run"), figures.job_name(result.series)
    if result.success:
        point = Point(f"Taken together, these {runs} passed less often than earlier runs of {job}.")
        point = point._replace(to_do="Look at the runs that did not pass.")
    else:
        point = Point(f"Taken together, these {runs} are clearly above earlier runs of {job}.", to_do=_READ_THE_LOG)
        point = _with_main_cause(point, _causes(result.explanation, []))
    return point._replace(status=result.status, to_do="" if result.accepted else point.to_do)


def _budget_point(finding: BudgetFinding) -> Point:
    if finding.kind == "pull_request":
        to_do = ""
    elif finding.is_spent:
        to_do = WAIT_OR_RAISE_BUDGET
    else:
        to_do = "Tell whoever owns the budget. `ci-bench savings` shows where to spend less."
    return Point(cost=finding.text, to_do=to_do, status=finding.status)


# One run


def _run_points(report: RunReport) -> list[Point]:
    run = report.run
    if run.was_stopped_by_guard:
        happened = describe_guard_stop(run.guard_stop) if run.guard_stop else "The guard stopped the agent."
        is_loop = run.guard_stop is not None and run.guard_stop.reason == "loop"
        advice = _END_THE_LOOP if is_loop else _READ_THE_LOG
        point = Point(happened, to_do=advice, status="fail")
        return [point if is_loop else _with_main_cause(point, _run_causes(report))]

    metric_point, causes = _metric_point(report), _run_causes(report)
    points = [metric_point] if metric_point else []
    if (loop := report.loop) and not (metric_point and causes and causes[0].kind == "repeat"):
        repeats = describe_repeats(loop.cycle_calls, loop.tool, loop.calls, has_failed=loop.failures == loop.calls)
        points.append(Point(repeats, to_do=_END_THE_LOOP))
    if run.ended_early:
        happened = "The agent did not finish its task, so this run stays out of the baseline."
        points.append(Point(happened, to_do="See the agent's log for why it ended."))
    return points + warnings_on_run(run, report.metrics)


def _metric_point(report: RunReport) -> Point | None:
    """Describes the most severe result among the metrics."""
    results = {result.reason: result for result in report.metrics.values()}
    job = figures.job_name(report.run.series)
    learned = f"the limit that was learned from {counted(report.baseline.n, 'earlier run')} of {job}"
    if "cap" in results:
        point = Point("This run went over a cap that `thresholds.yaml` sets.", status="fail")
    elif (outlier := results.get("outlier")) and (outlier.z or 0) > 0:
        if any(each.status == "fail" for each in report.setup):  # that finding is the cause
            return None
        point = Point(f"This run went over {learned}.", status=outlier.status)
    elif "accepted" in results:
        is_explained = any(each.accepted for each in report.setup)
        return None if is_explained else Point(f"This run went over {learned}. The increase is accepted.")
    elif high := results.get("high"):
        point = Point(f"This run is well above what is usual for {job}, but still under its limit.")
        if high.room:
            return Point(f"This run only warns, because {_WHY_LIMIT_WAS_RAISED[high.room]}.")
        if any(each.is_new for each in report.setup):
            return None
    elif low := outlier or results.get("low") or results.get("differs"):
        happened = f"This run is unlike the earlier runs of {job}."
        return Point(happened, to_do="Check that the agent did its whole task.", status=low.status)
    else:
        return None
    if causes := _run_causes(report):
        return _with_main_cause(point, causes)
    happened = sentences([point.happened, _outlier_cause(report) if "outlier" in results else ""])
    return point._replace(happened=happened, to_do=_READ_THE_LOG)


def _outlier_cause(report: RunReport) -> str:
    rises = [each for each in report.setup if (each.ratio or 1) > 1 and not each.is_from_this_change]
    if any(each.is_job_wide for each in rises):
        return "The job's setup has changed too."
    if report.run.changes_setup:
        return "The cause is this run's work, or this pull request's change to the setup."
    if rises:
        return "The cause is unknown: it may be this run's work, or what differs in its setup."
    trend = report.trend
    if trend and trend.values[-1] > (report.metrics[trend.metric].limit or math.inf):
        return "The cause is unknown. The run before it was over this limit too."
    return "No change in the job's setup was found, so the cause is this one run's work."


def _with_main_cause(point: Point, causes: list[CostCause]) -> Point:
    if not causes:
        return point
    return point._replace(happened=f"{point.happened} {capitalize(causes[0].text)}.", to_do=causes[0].advice)


def _run_causes(report: RunReport) -> list[CostCause]:
    return _causes(report.explanation, report.setup)


def _causes(explanation: Explanation | None, setup: list[SetupFinding]) -> list[CostCause]:
    """Leaves out those that a setup finding describes."""
    kinds = {each.kind for each in setup}
    found = explanation.findings if explanation else []
    return [cause for cause in found if _SETUP_KIND_OF_CAUSE.get(cause.kind) not in kinds]


def _run_details(report: RunReport) -> list[str]:
    return explain_cost(report.explanation, report.setup) + report.notes


def explain_cost(explanation: Explanation | None, setup: list[SetupFinding]) -> list[str]:
    lines = [f"{capitalize(cause.text)}. {cause.advice}" for cause in _causes(explanation, setup)]
    if parts := _split_extra_cost(explanation, setup):
        lines.append(f"Compared with the usual cost: {', '.join(f'{amount} from {name}' for name, amount in parts)}.")
    return lines


def _split_extra_cost(explanation: Explanation | None, setup: list[SetupFinding]) -> list[tuple[str, str]]:
    """Returns the name and the dollars of each factor, the largest first."""
    if explanation is None:
        return []
    parts = []
    for factor, usd in sorted(explanation.parts.items(), key=lambda part: -part[1]):
        added, saved = _FACTOR_NAMES[factor]
        # The mean price of a token also moves with the cached share, so name a cause only if one was found.
        if factor == "price_per_token" and any(each.kind == "price" and (each.ratio or 1) > 1 for each in setup):
            added = "more expensive tokens"
        elif factor == "price_per_token" and any(cause.kind == "cache" for cause in explanation.findings):
            added = "cache misses"
        if round(usd, 4):
            parts.append((added if usd > 0 else saved, format_usd(usd, signed=True)))
    return parts


# What it costs


def _describe_cost(report: Report) -> str:
    if len(report.runs) < 2:
        return "".join(map(_run_cost, report.runs))
    runs = [each.run for each in report.runs]
    usd = sum(run.known_part("cost_usd") or 0 for run in runs)
    is_lower_bound = any(run.is_lower_bound or run.value("cost_usd") is None for run in runs)
    subject = f"The {len(runs):,} runs{_of_job(runs[0].series) if len({run.series for run in runs}) == 1 else ''}"
    if is_lower_bound and not usd:
        return f"{subject} have no known cost."
    return f"{subject} cost {'at least ' if is_lower_bound else ''}{format_usd(usd)} in all."


def _of_job(series: str | None) -> str:
    return f" of {code(series)}" if series and series != DEFAULT_SERIES else ""


def _run_cost(report: RunReport) -> str:
    """Says what the run cost, and how that compares with the usual."""
    run, subject = report.run, f"This run{_of_job(report.run.series)}"
    cost, tokens, known_part = run.value("cost_usd"), run.value("total_tokens"), run.known_part("cost_usd")
    if cost is None and known_part:
        return f"{subject} cost at least {format_usd(known_part)}; the rest has no price."
    if cost is None and tokens:
        return f"{subject} used {tokens:,.0f} tokens, at an unknown cost."
    if cost is None:
        return f"{subject} has no recorded cost."

    text = f"{subject} cost {'at least ' if run.is_lower_bound else ''}{format_usd(cost)}"
    result = report.metrics.get("cost_usd")
    if result and result.median and result.n >= report.baseline.min_runs:
        times = cost / result.median
        text += f", {times:,.{1 if times >= 0.1 else 2}f}× the usual {format_usd(result.median)}"
    if parts := _split_extra_cost(report.explanation, report.setup):
        text += f", mainly because of {parts[0][0]}"
    return f"{text}."


def _pull_request_total(report: Report) -> str:
    """States the pull request's spend, unless that would only repeat its runs' cost or its budget."""
    spend = report.runs[0].pull_request if report.runs else None
    if spend is None or spend.runs <= len(report.runs) or any(each.kind == "pull_request" for each in report.budgets):
        return ""
    amount = f"at least {format_usd(spend.usd)}" if spend.is_lower_bound else format_usd(spend.usd)
    return f"This pull request has cost {amount} in all, over {counted(spend.runs, 'run')}."


# What to do


def _last_step(report: Report, how_to_accept: str | None) -> str:
    """Says how to get past a failure. `how_to_accept` is None where there is no pull request to accept it on."""
    if report.status != "fail":
        return ONLY_A_WARNING if report.status == "warn" else ""
    if stop := next(filter(None, (each.run.guard_stop for each in report.runs)), None):
        return stop_advice(stop, how_to_accept)
    if is_over_cap(report):
        return RAISE_CAP
    if has_stopped_run(report):
        return ""
    if not (has_failed_rise(report) or is_over_budget(report)):
        return "This fails only because `thresholds.yaml` sets `strict: true`. Remove that to let it pass."
    if how_to_accept:
        return how_to_accept
    if any(each.status == "fail" and not each.is_from_this_change for each in all_setup_findings(report)):
        return "If this is intended, wait: it stops failing once three saved runs have the new setup."
    return "If this is the new normal, set `baseline.since` in `thresholds.yaml` to start a new baseline."
