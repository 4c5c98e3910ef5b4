"""The cells of a report's tables. They hold figures and our own words only, so none needs escaping."""

from collections.abc import Mapping

from ci_bench.model.report import SuiteResult
from ci_bench.model.result import MetricResult
from ci_bench.render import figures

COLUMNS = ("Metric", "Session value", "Population mean", "Percentile", "z-score", "Label", "Median", "p90", "Limit")
SUITE_COLUMNS = ("Suite metric", "Change", "95% interval", "Rank z", "Runs", "Baseline", "Result")
ICONS = {"fail": "❌", "warn": "⚠️", "pass": "✅", "learning": "⏳"}
_LABELS_BY_REASON = {
    "cap": "over the cap",
    "accepted": "outlier, accepted",
    "high": "running high",
    "low": "unusually low",
}


def metric_row(metric: str, result: MetricResult, min_runs: int, marks: Mapping[str, str] = ICONS) -> list[str]:
    return [
        figures.title(metric),
        ("≥ " if result.is_partial else _arrow(result)) + figures.figure(metric, result.value, "unknown"),
        figures.figure(metric, result.mean),
        figures.percentile(result.percentile),
        figures.z_score(result.z),
        _marked(label(result, min_runs), result.status, marks),
        figures.figure(metric, result.median),
        figures.figure(metric, result.p90),
        figures.figure(metric, result.limit),
    ]


def label(result: MetricResult, min_runs: int) -> str:
    if result.reason == "learning":
        return f"learning, {result.n} of {min_runs}"
    return _LABELS_BY_REASON.get(result.reason or "") or result.label or "not recorded"


def _arrow(result: MetricResult) -> str:
    """Against the median, as the headline's "usual" is."""
    if result.value is None or result.median is None or result.value == result.median:
        return ""
    return "▲ " if result.value > result.median else "▼ "


def suite_row(result: SuiteResult, marks: Mapping[str, str] = ICONS) -> list[str]:
    return [
        figures.ratio_noun(result.metric).capitalize(),
        "—" if result.ratio is None else figures.change(result.ratio),
        " to ".join(map(figures.change, result.interval or ())) or "—",
        figures.z_score(result.z),
        f"{result.runs:,} paired" if result.paired else f"{result.runs:,}",
        f"{result.n:,}",
        _marked(_suite_label(result), result.status, marks),
    ]


def _suite_label(result: SuiteResult) -> str:
    if result.accepted:
        return "accepted"
    if result.rose:
        return "rose"
    if result.ratio:
        return "no clear rise"
    return "too few runs"


def _marked(text: str, status: str, marks: Mapping[str, str]) -> str:
    return f"{marks[status]} {text}" if status in ("fail", "warn") else text
