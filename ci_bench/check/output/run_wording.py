"""Words the result of one run: what happened in it, what it cost, and what to do about it."""

import math
from collections.abc import Sequence

from ci_bench.check.explanation import END_THE_LOOP
from ci_bench.check.output.message import Message, Point, compose, remark, sentences
from ci_bench.check.output.run_notes import describe_guard_stop, describe_repeats, warnings_on_run
from ci_bench.check.output.verdict import title_of
from ci_bench.check.report import CostCause, Explanation, MetricResult, RunReport, SetupFinding
from ci_bench.core import figures
from ci_bench.core.figures import format_usd
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.text import capitalize, code, counted

READ_THE_LOG = "See the agent's log for what took so much work."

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


def describe_run(report: RunReport) -> Message:
    """Describes one of several runs. What they have in common is left to `describe_report`."""
    title = f"{run_name(report)}: {title_of(report.verdict)}"
    return compose(report.status, title, run_points(report), cost=run_cost(report), details=run_details(report))


def run_name(report: RunReport) -> str:
    return code(report.run.task or report.run.id)


def run_points(report: RunReport) -> list[Point]:
    run, causes = report.run, _causes(report.explanation, report.setup)
    if run.was_stopped_by_guard:
        happened = describe_guard_stop(run.guard_stop) if run.guard_stop else "The guard stopped the agent."
        if run.guard_stop and run.guard_stop.reason == "loop":
            return [Point(happened, to_do=END_THE_LOOP, status="fail")]
        return [with_main_cause(Point(happened, to_do=READ_THE_LOG, status="fail"), report.explanation, report.setup)]

    metric_point = _metric_point(report)
    points = [metric_point] if metric_point else []
    if (loop := report.loop) and not (metric_point and causes and causes[0].kind == "repeat"):
        repeats = describe_repeats(loop.cycle_calls, loop.tool, loop.calls, has_failed=loop.failures == loop.calls)
        points.append(Point(repeats, to_do=END_THE_LOOP))
    if run.ended_early:
        happened = "The agent did not finish its task, so this run stays out of the baseline."
        points.insert(0, Point(happened, to_do="See the agent's log for why it ended."))
    return sorted(points + warnings_on_run(run, report.metrics), key=lambda point: point.status != "fail")


def _metric_point(report: RunReport) -> Point | None:
    """Describes the most severe result among the metrics."""
    by_z_score = sorted(report.metrics.values(), key=lambda result: abs(result.z or 0))
    results = {result.reason: result for result in by_z_score}  # the most extreme one for each reason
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
        point = Point(f"This run is well above what is usual for {job}, but under its limit.{_compare(report, high)}")
        if high.room:
            return Point(f"This run only warns, because {_WHY_LIMIT_WAS_RAISED[high.room]}.")
        if any(each.is_new for each in report.setup):
            return None
    elif (low := outlier or results.get("low") or results.get("differs")) and not report.run.ended_early:
        happened = f"This run is unlike the earlier runs of {job}.{_compare(report, low)}"
        return Point(happened, to_do="Check that the agent did its whole task.", status=low.status)
    else:
        return None

    # A limit that was not raised for a setup finding can be exceeded because of it.
    finding = next((each for each in report.setup if each.status == "warn" and each.kind != "step"), None)
    if finding and not any(result.room for result in by_z_score):
        return Point(f"{point.happened} {finding.what_changed}", finding.what_it_costs, finding.advice, point.status)
    if _causes(report.explanation, report.setup):
        return with_main_cause(point, report.explanation, report.setup)
    happened = sentences([point.happened, _outlier_cause(report) if "outlier" in results else ""])
    return point._replace(happened=happened, to_do=READ_THE_LOG)


def _compare(report: RunReport, result: MetricResult) -> str:
    """Returns a sentence to append, with its leading space. The cost has a paragraph of its own."""
    [metric] = (name for name, each in report.metrics.items() if each is result)
    value, usual = (figures.format_in_prose(metric, each) for each in (result.value, result.median))
    return "" if metric == "cost_usd" else f" {figures.title(metric)}: {value}, against a usual {usual}."


def _outlier_cause(report: RunReport) -> str:
    rises = [each for each in report.setup if (each.ratio or 1) > 1 and not each.is_from_this_change]
    if any(result.room == "setup" for result in report.metrics.values()):
        return "That limit already allows for the job's new setup, so the rest is this run's own work."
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


def with_main_cause(point: Point, explanation: Explanation | None, setup: Sequence[SetupFinding] = ()) -> Point:
    causes = _causes(explanation, setup)
    if not causes:
        return point
    return point._replace(happened=f"{point.happened} {capitalize(causes[0].text)}.", to_do=causes[0].advice)


def _causes(explanation: Explanation | None, setup: Sequence[SetupFinding]) -> list[CostCause]:
    """Leaves out those that a setup finding describes."""
    kinds = {each.kind for each in setup}
    found = explanation.findings if explanation else []
    return [cause for cause in found if _SETUP_KIND_OF_CAUSE.get(cause.kind) not in kinds]


def run_details(report: RunReport) -> list[Point]:
    points = set(map(str, run_points(report)))
    return explain_cost(report.explanation, report.setup) + [
        remark(note) for note in report.notes if note not in points
    ]


def explain_cost(explanation: Explanation | None, setup: Sequence[SetupFinding] = ()) -> list[Point]:
    causes = _causes(explanation, setup)
    points = [Point(f"{capitalize(cause.text)}.", to_do=cause.advice, status="pass") for cause in causes]
    if parts := [f"{amount} from {name}" for name, amount in _split_extra_cost(explanation, setup)]:
        points.append(remark(f"Compared with the usual cost: {', '.join(parts)}."))
    return points


def _split_extra_cost(explanation: Explanation | None, setup: Sequence[SetupFinding]) -> list[tuple[str, str]]:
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


def of_job(series: str | None) -> str:
    return f" of {code(series)}" if series and series != DEFAULT_SERIES else ""


def run_cost(report: RunReport) -> str:
    """Says what the run cost, and how that compares with the usual."""
    run, subject = report.run, f"This run{of_job(report.run.series)}"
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
        times, usual = cost / result.median, format_usd(result.median)
        if any(each.is_worth_mentioning for each in report.setup):  # it gives a ratio of its own
            text += f", against a usual {usual}"
        elif result.status != "pass" or not report.drift:  # in a drift, the median is neither the old cost nor the new
            text += f", {times:,.{1 if times >= 0.1 else 2}f}× the usual {usual}"
    if parts := _split_extra_cost(report.explanation, report.setup):
        text += f", mainly because of {parts[0][0]}"
    return f"{text}."
