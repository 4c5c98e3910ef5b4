"""The Report: the result of judging. Its JSON form is these structs, field for field."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from ci_bench.run import Run, Status

MetricStatus = Literal["pass", "warn", "fail", "learning", "skipped"]
MetricLabel = Literal["outlier", "above average", "below average", "typical"]
Reason = Literal["outlier", "cap", "high", "low", "differs", "unknown", "learning", "accepted"]


class MetricResult(Struct, kw_only=True):
    value: float | None
    n: int
    mean: float | None = None
    median: float | None = None
    stddev: float | None = None
    p90: float | None = None
    percentile: float | None = None
    z: float | None = None
    limit: float | None = None
    label: MetricLabel | None = None
    status: MetricStatus = "skipped"
    reason: Reason | None = None  # why the status is not `pass`
    max: float | None = None

    @property
    def over_limit(self) -> bool:
        return self.reason in ("outlier", "cap")


class Finding(Struct):
    kind: Literal["cache", "model", "version", "subagents", "repeat", "failures", "output"]
    text: str  # names stand in code spans
    advice: str
    estimate_usd: float  # only orders the findings, which can overlap


class Explanation(Struct):
    extra_usd: float | None  # above the baseline's median
    parts: dict[str, float]  # these add up to extra_usd
    findings: list[Finding]


class Drift(Struct):
    metric: str
    ratio: float
    z: float
    runs_ago: int
    since: datetime | None


class BaselineSummary(Struct):
    n: int
    days: int | None
    method: str
    min_runs: int


class Trend(Struct):
    """Recent baseline values of the leading metric, oldest first."""

    metric: str
    values: list[float]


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


class SuiteResult(Struct, kw_only=True):
    """One metric of several runs, against the baseline."""

    series: str | None
    metric: str
    runs: int
    n: int
    paired: bool
    status: MetricStatus
    rose: bool = False
    accepted: bool = False
    ratio: float | None = None
    interval: tuple[float, float] | None = None
    z: float | None = None
    explanation: Explanation | None = None


class Report(Struct, kw_only=True):
    schema: int = 1
    status: Status
    verdict: str
    runs: list[RunReport]
    suite: list[SuiteResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


SEVERITY: tuple[Status, ...] = ("fail", "warn", "pass", "learning")


def worst(statuses: Iterable[str]) -> Status:
    """`learning` only when nothing at all was scored."""
    present = set(statuses)
    return next((status for status in SEVERITY if status in present), "learning")
