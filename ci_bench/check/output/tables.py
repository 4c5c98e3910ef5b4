"""The cells of the tables that every format of a report shares. They hold no names, so they need no escaping."""

from collections.abc import Mapping

from ci_bench.check.estimator import SuccessEstimate
from ci_bench.check.report import MetricResult, RunReport, SuiteResult
from ci_bench.core import figures
from ci_bench.core.text import counted, listed

COLUMNS = ("Metric", "Session value", "Population mean", "Percentile", "z-score", "Label", "Median", "p90", "Limit")
SUITE_COLUMNS = ("Suite metric", "Change", "90% interval", "Rank z", "Runs", "Baseline", "Result")
ICONS = {"fail": "❌", "warn": "⚠️", "pass": "✅", "learning": "⏳"}

_LABELS_BY_REASON = {
    "cap": "over the cap",
    "accepted": "outlier, accepted",
    "high": "running high",
    "low": "unusually low",
}
_SETUP_CHECK_NAMES = {"price": "the model", "cache": "cache use", "opening": "the prompt size"}
_COST_SOURCES = {
    "agent": "as reported by the agent",
    "list": "at list price",
    "prices": "at your prices",
    "agent-monitor": "as counted by Agent Monitor",
}


def footer(report: RunReport) -> str:
    baseline = report.baseline
    text = f"Baseline: {counted(baseline.n, 'run')}"
    if baseline.days:
        text += f" over {counted(baseline.days, 'day')}"
    text += ", so only caps apply." if baseline.n < baseline.min_runs else f", {baseline.method} z-scores."
    sources = [_COST_SOURCES[each] for each in (report.run.cost_source or "").split("+") if each in _COST_SOURCES]
    if sources:
        text += f" Cost {' and '.join(sources[:3])}."
    if report.setup_unchecked:
        names = listed([_SETUP_CHECK_NAMES[kind] for kind in report.setup_unchecked])
        text += f" Not checked, for lack of data: {names}."
    return text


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
    """Returns the sign before a value. An arrow compares it with the median, which the text calls "usual"."""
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
