"""The Report: a judgement with its sentences. Its JSON form is these structs, field for field."""

from typing import Literal

from msgspec import Struct, field

from ci_bench.model.result import BaselineSummary, Drift, MetricResult, SuiteTest, Trend
from ci_bench.model.run import Run, Status

FindingKind = Literal["cache", "model", "version", "subagents", "repeat", "failures", "output"]


class Finding(Struct):
    kind: FindingKind
    text: str  # names stand in code spans
    advice: str
    estimate_usd: float  # only orders the findings, which can overlap


class Explanation(Struct):
    extra_usd: float | None  # above the baseline's median
    parts: dict[str, float]  # these add up to extra_usd
    findings: list[Finding]


class RunReport(Struct, kw_only=True):
    run: Run
    status: Status
    verdict: str
    metrics: dict[str, MetricResult]
    baseline: BaselineSummary
    explanation: Explanation | None = None
    drift: list[Drift] = field(default_factory=list)
    trend: Trend | None = None
    notes: list[str] = field(default_factory=list)


class SuiteResult(SuiteTest, kw_only=True):
    explanation: Explanation | None = None


class Report(Struct, kw_only=True):
    schema: int = 1
    status: Status
    verdict: str
    runs: list[RunReport]
    suite: list[SuiteResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def has_rise(report: Report) -> bool:
    """Whether a z-score or a suite failed. A label can accept only those, and never a cap."""
    results = [result for run in report.runs for result in run.metrics.values()]
    if any(result.status == "fail" and result.reason == "outlier" for result in results):
        return True
    return any(result.rose and result.status == "fail" for result in report.suite)
