"""What judging finds, as figures. `render.report` puts it into words, which gives the Report."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct

from ci_bench.model.causes import Rise
from ci_bench.model.run import Run, Status

MetricStatus = Literal["pass", "warn", "fail", "learning", "skipped"]
MetricLabel = Literal["outlier", "above average", "below average", "typical"]
Reason = Literal["outlier", "cap", "high", "low", "differs", "unknown", "learning", "accepted"]
GRAVEST_FIRST: tuple[Status, ...] = ("fail", "warn", "pass", "learning")


def worst(statuses: Iterable[str]) -> Status:
    """The result is `learning` only when nothing at all was scored."""
    present = set(statuses)
    return next((status for status in GRAVEST_FIRST if status in present), "learning")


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
    label: MetricLabel | None = None  # None if the value was not scored
    status: MetricStatus = "skipped"
    reason: Reason | None = None  # why the status is not `pass`
    max: float | None = None

    @property
    def over_limit(self) -> bool:
        return self.reason in ("outlier", "cap")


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
    """The baseline's recent values of the metric that is charted, oldest first."""

    metric: str
    values: list[float]


class RunJudgement(Struct, kw_only=True):
    run: Run
    status: Status
    metrics: dict[str, MetricResult]
    baseline: BaselineSummary
    rise: Rise | None
    drift: list[Drift]
    trend: Trend | None
    mixes_sources: bool  # Agent Monitor's figures meet figures that were read from files
    runs_too_old: int = 0  # left out by their date, where that leaves too few


class SuiteTest(Struct, kw_only=True):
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


class SuiteJudgement(Struct):
    test: SuiteTest
    rise: Rise | None = None


class Judgement(Struct):
    status: Status
    runs: list[RunJudgement]
    suite: list[SuiteJudgement]
