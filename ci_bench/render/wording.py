"""The sentences and cells of a report. Names stand in code spans, which read well as plain text too."""

from typing import NamedTuple

from ci_bench import units
from ci_bench.escape import code
from ci_bench.judging.acceptance import has_rise
from ci_bench.model.series import DEFAULT_SERIES
from ci_bench.phrases import counted, listed
from ci_bench.report import Explanation, MetricResult, Report, RunReport, SuiteResult

COLUMNS = ("Metric", "Session value", "Population mean", "Percentile", "z-score", "Label", "Median", "p90", "Limit")
SUITE_COLUMNS = ("Suite metric", "Change", "95% interval", "Rank z", "Runs", "Baseline", "Result")
ICONS = {"fail": "❌", "warn": "⚠️", "pass": "✅", "learning": "⏳"}
COULD_NOT_JUDGE = "Could not judge"
PASS_ACCEPT = "Run the check again with `--accept`."
_PARTS = {
    "model_calls": ("more model calls", "fewer model calls"),
    "tokens_per_call": ("larger context", "smaller context"),
    "tokens": ("more tokens", "fewer tokens"),
    "price_per_token": ("dearer tokens", "cheaper tokens"),
}
_SOURCES = {
    "agent": "as reported by the agent",
    "list": "at list price",
    "prices": "at your prices",
    "agent-monitor": "as counted by Agent Monitor",
}


class Remark(NamedTuple):
    lead: str
    text: str

    def __str__(self) -> str:
        return f"{self.lead} {self.text}"


def name_of(report: RunReport) -> str:
    """Tells one of several runs from the others."""
    return code(report.run.task or report.run.id)


def headline(report: RunReport) -> str:
    run = report.run
    series = code(run.series or DEFAULT_SERIES) if run.series not in (None, DEFAULT_SERIES) else "This run"
    cost = run.value("cost_usd")
    if cost is None:
        tokens = run.value("total_tokens")
        return (
            f"{series} used {tokens:,.0f} tokens, at an unknown cost." if tokens else f"{series} has no recorded cost."
        )
    spent = f"{series} cost {'at least ' if run.broke_off else ''}{units.figure('cost_usd', cost)}"
    result = report.metrics.get("cost_usd")
    if result is None or not result.median or result.n < report.baseline.min_runs:
        return f"{spent}."
    times = cost / result.median
    return f"{spent}, {times:,.{1 if times >= 0.1 else 2}f}× the usual {units.figure('cost_usd', result.median)}."


def label(result: MetricResult, min_runs: int) -> str:
    return {
        "cap": "over the cap",
        "accepted": "outlier, accepted",
        "high": "running high",
        "low": "unusually low",
        "learning": f"learning, {result.n} of {min_runs}",
    }.get(result.reason or "") or (result.label or "not recorded")


def row(metric: str, result: MetricResult, min_runs: int, marks: dict[str, str] = ICONS) -> list[str]:
    value, mean = result.value, result.mean
    arrow = "" if value is None or mean is None or value == mean else "▲ " if value > mean else "▼ "
    mark = f"{marks[result.status]} " if result.status in ("fail", "warn") else ""
    return [
        units.title(metric),
        arrow + units.figure(metric, value, "unknown"),
        units.figure(metric, mean),
        units.percentile(result.percentile),
        "—" if result.z is None else f"{result.z:z.2f}",
        mark + label(result, min_runs),
        *(units.figure(metric, each) for each in (result.median, result.p90, result.limit)),
    ]


def suite_row(result: SuiteResult, marks: dict[str, str] = ICONS) -> list[str]:
    otherwise = "no clear rise" if result.ratio else "too few runs"
    said = "accepted" if result.accepted else "rose" if result.rose else otherwise
    return [
        units.ratio_noun(result.metric).capitalize(),
        "—" if result.ratio is None else units.change(result.ratio),
        " to ".join(map(units.change, result.interval)) if result.interval else "—",
        "—" if result.z is None else f"{result.z:z.2f}",
        f"{result.runs:,}{' paired' if result.paired else ''}",
        f"{result.n:,}",
        f"{marks[result.status]} {said}" if result.status in ("fail", "warn") else said,
    ]


def why(report: RunReport | SuiteResult) -> list[Remark]:
    """Where the money went, and what to look at."""
    if (explanation := report.explanation) is None:
        return []
    remarks = [_split(explanation)] if explanation.parts else []
    for index, finding in enumerate(explanation.findings):
        remarks.append(Remark("Also:" if index else "Look at:", f"{finding.text}. {finding.advice}"))
    return remarks


def _split(explanation: Explanation) -> Remark:
    """The largest part takes up the rounding, so that the figures shown add up too."""
    extra = round(explanation.extra_usd or 0, 4)
    parts = sorted(((round(usd, 4), factor) for factor, usd in explanation.parts.items()), reverse=True)
    parts[0] = (extra - sum(usd for usd, _ in parts[1:]), parts[0][1])
    text = ", ".join(f"{_PARTS[factor][usd < 0]} {units.dollars(usd)}" for usd, factor in parts if round(usd, 4))
    return Remark(f"The extra {units.dollars(extra)}:", f"{text or 'too little to split'}.")


def context(report: RunReport) -> list[Remark]:
    """Drift and notes: true of the run, but not its fault."""
    remarks = [Remark("Note:", note) for note in report.notes]
    if report.drift:
        first = report.drift[0]
        moves = listed([f"{units.ratio_noun(drift.metric)} {units.change(drift.ratio)}" for drift in report.drift])
        began = f"about {counted(first.runs_ago, 'run')} ago" + (f" ({first.since:%Y-%m-%d})" if first.since else "")
        remarks.insert(
            0,
            Remark(
                "Drift:", f"recent runs have moved against earlier ones: {moves}. It began {began}, before this run."
            ),
        )
    return remarks


def add_label(name: str) -> str:
    return f"Add the label {code(name)} and run the job again."


def annotation(report: Report) -> str:
    lines = [report.verdict]
    if len(report.runs) == 1:
        lines += [headline(report.runs[0]), *map(str, why(report.runs[0]))]
    return "\n".join(lines)


def next_step(report: Report, how_to_accept: str | None) -> Remark | None:
    reasons = {result.reason for run in report.runs for result in run.metrics.values() if result.status == "fail"}
    if "cap" in reasons:
        return Remark("Intended?", "Raise `max` in the thresholds; a cap cannot be accepted.")
    if not has_rise(report):
        return Remark("Why red?", "The thresholds set `strict: true`.") if report.status == "fail" else None
    if how_to_accept:
        return Remark("Intended?", how_to_accept)
    return Remark("Intended?", "Set `baseline.since` in the thresholds to start a new baseline.")


def footer(report: RunReport) -> str:
    baseline = report.baseline
    text = counted(baseline.n, "run") + (f" over {counted(baseline.days, 'day')}" if baseline.days else "")
    if baseline.n < baseline.min_runs:
        text += " (only caps apply so far)"
    sources = [_SOURCES[source] for source in (report.run.cost_source or "").split("+") if source in _SOURCES]
    return f"{text}, {baseline.method} z-scores." + (f" Cost {' and '.join(sources[:3])}." if sources else "")
