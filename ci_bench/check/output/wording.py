"""The sentences and table cells that every format of a report shares: what happened, its cause, and what to do.

Names are in Markdown code spans, which also read well as plain text. Cells hold no names, so they need no escaping.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ci_bench.check.estimator import SuccessEstimate
from ci_bench.check.output.run_notes import RAISE_CAP, describe_guard_stop, name_cycle, stop_advice
from ci_bench.check.report import (
    Explanation,
    MetricResult,
    Report,
    RunReport,
    SetupFinding,
    SuiteResult,
    all_setup_findings,
    has_failed_rise,
    has_no_limit_yet,
    has_stopped_run,
    is_over_budget,
    is_over_cap,
)
from ci_bench.check.setup.comparison import list_names
from ci_bench.core import figures
from ci_bench.core.figures import format_usd
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.text import code, counted, listed

# Ways to accept a failure, passed to the renderers as `how_to_accept`.
ACCEPT_IN_CHECK = "Run the check again with `--accept`."
ACCEPT_IN_GUARD = "Run the guard again with `--accept`."
ACCEPT_IN_GUARD_AND_CHECK = "Run the guard and the check again with `--accept`."
NOT_ENFORCED = "Then there is nothing to do: `fail-on-outlier` is off, so this blocks nothing."

COLUMNS = ("Metric", "Session value", "Population mean", "Percentile", "z-score", "Label", "Median", "p90", "Limit")
SUITE_COLUMNS = ("Suite metric", "Change", "90% interval", "Rank z", "Runs", "Baseline", "Result")
ICONS = {"fail": "❌", "warn": "⚠️", "pass": "✅", "learning": "⏳"}

_MAX_FINDINGS = 12
_NO_CAP = "Nothing limits the cost of a single run yet. Set `metrics: {cost_usd: {max: 5}}` in `thresholds.yaml`."
_LABELS_BY_REASON = {
    "cap": "over the cap",
    "accepted": "outlier, accepted",
    "high": "running high",
    "low": "unusually low",
}
_FACTOR_NAMES = {  # for when the factor added to the cost, and for when it saved
    "model_calls": ("more model calls", "fewer model calls"),
    "tokens_per_call": ("larger context", "smaller context"),
    "tokens": ("more tokens", "fewer tokens"),
    "price_per_token": ("the mix of tokens", "the mix of tokens"),
}
_SETUP_CHECK_NAMES = {"price": "the model", "cache": "the cache", "opening": "the first request"}
_COST_SOURCES = {
    "agent": "as reported by the agent",
    "list": "at list price",
    "prices": "at your prices",
    "agent-monitor": "as counted by Agent Monitor",
}


class Remark(NamedTuple):
    lead: str  # shown in bold
    text: str

    def __str__(self) -> str:
        return f"{self.lead} {self.text}"


def accept_by_label(name: str) -> str:
    return f"Add the label {code(name)} and run the job again."


def accept_by_label_with_guard(name: str) -> str:
    return f"Add the label {code(name)} and run all jobs again, the agent's too."


def annotation(report: Report) -> str:
    """Returns the text of the annotation that the Action shows on the workflow run."""
    lines = [report.verdict, *(each.text for each in findings_to_show(report) if each.status != "pass")]
    lines += [each.text for each in report.budgets if each.status != "pass"]
    if len(report.runs) == 1:
        [run] = report.runs
        lines += [headline(run), *map(str, run_details(run))]
    return "\n".join(lines)


# The setup


def findings_to_show(report: Report) -> list[SetupFinding]:
    """Returns the setup findings. A job's runs mostly share theirs, so only the most severe of a kind is kept."""
    most_severe: dict[tuple[str | None, str], SetupFinding] = {}
    for run in report.runs:
        for each in run.setup:
            key = (run.run.series, each.kind)
            most_severe[key] = max(most_severe.get(key, each), each, key=_severity)
    found = [*report.setup, *most_severe.values()]
    # A finding whose dollars another one counts appears only in the JSON, unless it is the more severe of the two.
    statuses = {each.status for each in found if not each.overlaps}
    shown = [each for each in found if not each.overlaps or not statuses & {each.status, "fail"}]
    return sorted(shown, key=_severity, reverse=True)[:_MAX_FINDINGS]


def _severity(finding: SetupFinding) -> tuple[bool, bool, bool, float]:
    return finding.status == "fail", finding.status == "warn", finding.kind != "step", finding.ratio or 1


def _concerns_author(finding: SetupFinding) -> bool:
    return finding.status == "fail" or finding.accepted or (finding.status == "warn" and finding.is_from_this_change)


def setup_remarks(report: Report) -> list[Remark]:
    """Describes the findings that this change or this run is responsible for, with their cause and advice."""
    findings = list(filter(_concerns_author, findings_to_show(report)))
    if not findings:
        return []
    remarks = [Remark("Also:" if index else "What happened:", each.text) for index, each in enumerate(findings)]
    remarks.append(Remark("Cause:", _setup_cause(findings)))
    advice = " ".join(dict.fromkeys(each.advice for each in findings if each.advice and not each.accepted))
    if advice:
        remarks.append(Remark("What to do:", advice))
    return remarks


def _setup_cause(findings: list[SetupFinding]) -> str:
    """Gives the cause of the first finding, which is the most severe."""
    if findings[0].is_from_this_change:
        files = sorted({path for each in findings for path in each.files})
        return f"this pull request. It changes {list_names(files) or 'the setup'}."
    if findings[0].is_job_wide:
        return "the job's setup, not a pull request."
    if findings[0].is_lasting:
        return "unknown. It may be this change, or one that was made before."
    return "unknown. It may not happen again."


def background_remarks(report: Report) -> list[Remark]:
    """Describes what the author need not act on: findings about the job, a missing cap, and drift."""
    findings = [each for each in findings_to_show(report) if not _concerns_author(each)]
    remarks = [Remark(_background_lead(each, report), each.text) for each in findings]
    drifts = dict.fromkeys(remark for run in report.runs for remark in drift_remarks(run))
    if any(map(has_no_limit_yet, report.runs)):
        remarks.append(Remark("No cap:", _NO_CAP))
    return remarks + list(drifts)[:_MAX_FINDINGS]


def _background_lead(finding: SetupFinding, report: Report) -> str:
    if finding.status != "warn":
        return "Setup:"
    if not finding.is_job_wide:
        return "Cause unknown:"
    return "Job-wide, not from this pull request:" if any(run.run.pull_request for run in report.runs) else "Job-wide:"


def drift_remarks(report: RunReport, *, only_rises: bool = False) -> list[Remark]:
    drifts = [each for each in report.drift if each.ratio > 1 or not only_rises]
    if not drifts:
        return []
    moves = listed([f"{figures.ratio_noun(each.metric)} {figures.format_change(each.ratio)}" for each in drifts])
    began = f"about {counted(drifts[0].runs_ago, 'run')} ago"
    if drifts[0].since:
        began += f" ({drifts[0].since:%Y-%m-%d})"
    text = f"recent runs have moved against earlier ones: {moves}. It began {began}, before this run."
    return [Remark("Drift:", text)]


# One run


def run_name(report: RunReport) -> str:
    return code(report.run.task or report.run.id)


def headline(report: RunReport) -> str:
    """Says what the run cost, and how that compares with the usual."""
    run, subject = report.run, "This run"
    if run.series and run.series != DEFAULT_SERIES:
        subject = code(run.series)
    cost, tokens = run.value("cost_usd"), run.value("total_tokens")
    known_part = run.known_part("cost_usd")
    if cost is None and known_part:
        return f"{subject} cost at least {figures.format_value('cost_usd', known_part)}; the rest has no price."
    if cost is None and tokens:
        return f"{subject} used {tokens:,.0f} tokens, at an unknown cost."
    if cost is None:
        return f"{subject} has no recorded cost."

    verb = "cost at least" if run.is_lower_bound else "cost"
    spent = f"{subject} {verb} {figures.format_value('cost_usd', cost)}"
    result = report.metrics.get("cost_usd")
    if result is None or not result.median or result.n < report.baseline.min_runs:
        return f"{spent}."
    times = cost / result.median
    decimals = 1 if times >= 0.1 else 2
    return f"{spent}, {times:,.{decimals}f}× the usual {figures.format_value('cost_usd', result.median)}."


def single_run_remarks(report: RunReport) -> list[Remark]:
    """Describes a report's only run: the cause of its cost, and then its details."""
    has_cause = report.run.was_stopped_by_guard or any(each.status == "fail" for each in report.setup)
    if report.explanation and report.metrics["cost_usd"].over_limit and not has_cause:
        return [Remark("Cause:", _outlier_cause(report)), *run_details(report)]
    return run_details(report)


def _outlier_cause(report: RunReport) -> str:
    rises = [each for each in report.setup if (each.ratio or 1) > 1 and not each.is_from_this_change]
    if any(each.is_job_wide for each in rises):
        return "the job's setup has changed, and this run is over its limit."
    if report.run.changes_setup:
        return "this run's work, or this pull request's change to the setup."
    if rises:
        return "unknown. It may be this run's work, or what differs in its setup."
    trend = report.trend
    if trend and trend.values[-1] > (report.metrics[trend.metric].limit or math.inf):
        return "unknown. The run before it was over this limit too."
    return "this one run's work. No change in the job's setup was found."


def run_details(report: RunReport) -> list[Remark]:
    return stop_and_loop(report) + explain_cost(report)


def stop_and_loop(report: RunReport) -> list[Remark]:
    """Says why the guard stopped the run, and names a loop unless the stop or the explanation does."""
    stop, loop = report.run.guard_stop, report.loop
    remarks = [Remark("What happened:", describe_guard_stop(stop))] if stop else []
    is_explained = report.explanation and any(finding.kind == "repeat" for finding in report.explanation.findings)
    if loop is None or is_explained or (stop and stop.reason == "loop"):
        return remarks
    outcome = "failed each time" if loop.failures == loop.calls else "gave nothing new"
    text = f"one {code(loop.tool)} call was repeated {loop.calls:,} times and {outcome}."
    if loop.cycle_calls > 1:
        calls = name_cycle(loop.cycle_calls, loop.tool)
        text = f"{calls} were repeated {loop.calls:,} times and gave nothing new."
    return [*remarks, Remark("A loop:", f"{text} Fix what it trips on, or tell the agent when to stop.")]


def explain_cost(report: RunReport | SuiteResult) -> list[Remark]:
    """Says where the extra money went, and what to look at."""
    explanation, remarks = report.explanation, []
    if explanation is None:
        return []
    if explanation.parts:
        setup = report.setup if isinstance(report, RunReport) else []
        price_ratio = next((each.ratio or 1 for each in setup if each.kind == "price"), 1)
        remarks.append(_split_extra_cost(explanation, price_ratio))
    for index, finding in enumerate(explanation.findings):
        remarks.append(Remark("Also:" if index else "Look at:", f"{finding.text}. {finding.advice}"))
    return remarks


def _split_extra_cost(explanation: Explanation, price_ratio: float) -> Remark:
    """Lists the parts of the extra cost. The largest absorbs the rounding, so that the figures shown add up."""
    extra = round(explanation.extra_usd or 0, 4)
    (_, largest), *others = sorted(((round(usd, 4), factor) for factor, usd in explanation.parts.items()), reverse=True)
    clauses = []
    for usd, factor in [(extra - sum(usd for usd, _ in others), largest), *others]:
        if round(usd, 4):
            clauses.append(f"{_factor_name(factor, usd, price_ratio)} {format_usd(usd)}")
    return Remark(f"The extra {format_usd(extra)}:", f"{', '.join(clauses) or 'too little to split'}.")


def _factor_name(factor: str, usd: float, price_ratio: float) -> str:
    # The mean price of a token also moves with the cached share, so blame the price only if it changed the same way.
    if factor == "price_per_token" and usd * (price_ratio - 1) > 0:
        return "more expensive tokens" if usd > 0 else "cheaper tokens"
    added, saved = _FACTOR_NAMES[factor]
    return saved if usd < 0 else added


def footer(report: RunReport) -> str:
    baseline = report.baseline
    text = counted(baseline.n, "run")
    if baseline.days:
        text += f" over {counted(baseline.days, 'day')}"
    if baseline.n < baseline.min_runs:
        text += " (only caps apply so far)"
    text += f", {baseline.method} z-scores."
    sources = [_COST_SOURCES[each] for each in (report.run.cost_source or "").split("+") if each in _COST_SOURCES]
    if sources:
        text += f" Cost {' and '.join(sources[:3])}."
    if report.setup_unchecked:
        text += f" Too few figures to check: {listed([_SETUP_CHECK_NAMES[kind] for kind in report.setup_unchecked])}."
    return text


# The end of a report


def pull_request_total(report: Report) -> str | None:
    """States the pull request's spend, unless that would only repeat its one run's cost or its budget."""
    spend = report.runs[0].pull_request if report.runs else None
    if spend is None or spend.runs < 2 or any(each.kind == "pull_request" for each in report.budgets):
        return None
    amount = f"at least {format_usd(spend.usd)}" if spend.is_lower_bound else format_usd(spend.usd)
    return f"This pull request has cost {amount} in all, over {counted(spend.runs, 'run')}."


def closing_remarks(report: Report, how_to_accept: str | None) -> list[Remark]:
    return budget_remarks(report) + _next_step(report, how_to_accept) + note_remarks(report.notes)


def budget_remarks(report: Report) -> list[Remark]:
    remarks = [Remark("Budget:", each.text) for each in report.budgets if each.status != "pass"]
    within = [each.text for each in report.budgets if each.status == "pass"]
    return [*remarks, Remark("Within budget:", " ".join(within))] if within else remarks


def _next_step(report: Report, how_to_accept: str | None) -> list[Remark]:
    """Says what to do about a failure. `how_to_accept` is None where there is no pull request to accept it on."""
    if report.status != "fail":
        return []
    if stop := next(filter(None, (each.run.guard_stop for each in report.runs)), None):
        return [Remark("Intended?", stop_advice(stop, how_to_accept))]
    if is_over_cap(report):
        return [Remark("Intended?", RAISE_CAP)]
    if has_stopped_run(report):
        return []
    if not (has_failed_rise(report) or is_over_budget(report)):
        return [Remark("Why red?", "The thresholds set `strict: true`.")]
    if how_to_accept:
        return [Remark("Intended?", how_to_accept)]
    if any(each.status == "fail" and not each.is_from_this_change for each in all_setup_findings(report)):
        return [Remark("Intended?", "Then it stops failing once three stored runs share the new setup.")]
    return [Remark("Intended?", "Set `baseline.since` in the thresholds to start a new baseline.")]


def note_remarks(notes: list[str]) -> list[Remark]:
    return [Remark("Note:", note) for note in notes]


# Table cells


def metric_row(metric: str, result: MetricResult, min_runs: int, icons: Mapping[str, str] = ICONS) -> list[str]:
    return [
        figures.title(metric),
        _value_prefix(result) + figures.format_value(metric, result.value, "unknown"),
        figures.format_value(metric, result.mean),
        figures.format_percentile(result.percentile),
        _z_score(result.z),
        _with_icon(metric_label(result, min_runs), result.status, icons),
        figures.format_value(metric, result.median),
        figures.format_value(metric, result.p90),
        figures.format_value(metric, result.limit),
    ]


def metric_label(result: MetricResult, min_runs: int) -> str:
    if result.reason == "learning":
        return f"learning, {result.n} of {min_runs}"
    return _LABELS_BY_REASON.get(result.reason or "") or result.label or "not recorded"


def _value_prefix(result: MetricResult) -> str:
    """Returns the sign before a value. An arrow compares it with the median, as the headline's "usual" does."""
    if result.is_partial:
        return "≥ "
    if result.value is None or result.median is None or result.value == result.median:
        return ""
    return "▲ " if result.value > result.median else "▼ "


def suite_row(result: SuiteResult, icons: Mapping[str, str] = ICONS) -> list[str]:
    if result.success:
        name, change = "Success", success_cells(result.success)
    else:
        name, change = figures.title(result.metric), ratio_cells(result.ratio, *result.interval or (None, None))
    return [
        name,
        *change,
        _z_score(result.z),
        f"{result.runs:,} paired" if result.paired else f"{result.runs:,}",
        f"{result.n:,}",
        _with_icon(_suite_label(result), result.status, icons),
    ]


def ratio_cells(ratio: float | None, low: float | None = None, high: float | None = None) -> list[str]:
    """Returns a change and its interval."""
    interval = "—" if low is None or high is None else figures.format_change_range(low, high)
    return ["—" if ratio is None else figures.format_change(ratio), interval]


def success_cells(success: SuccessEstimate) -> list[str]:
    """Like `ratio_cells`, in percentage points."""
    if success.before is None or success.after is None:
        return ["—", "—"]
    change = f"{_points(success.after - success.before)} points"
    if success.low is None or success.high is None:
        return [change, "—"]
    return [change, f"{_points(success.low)} to {_points(success.high)}"]


def _points(difference: float) -> str:
    return figures.format_change(1 + difference).removesuffix("%")


def _suite_label(result: SuiteResult) -> str:
    if result.accepted:
        return "accepted"
    if result.success:
        return "fell" if result.success.fell else "no clear fall"
    if result.rose:
        return "rose"
    return "too few runs" if result.z is None else "no clear rise"


def _z_score(z: float | None) -> str:
    return "—" if z is None else f"{z:z.2f}"


def _with_icon(text: str, status: str, icons: Mapping[str, str]) -> str:
    return f"{icons[status]} {text}" if status in ("fail", "warn") else text
