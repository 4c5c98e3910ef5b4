"""What judging finds, as figures. `render.report` puts it into words, which gives the Report."""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct

from ci_bench.model.causes import Rise
from ci_bench.model.run import CallStreak, Run, Status
from ci_bench.model.setup import SetupJudgement, SetupKind

MetricStatus = Literal["pass", "warn", "fail", "learning", "skipped"]
MetricLabel = Literal["outlier", "above average", "below average", "typical"]
Reason = Literal["outlier", "cap", "high", "low", "differs", "unknown", "learning", "accepted"]
RoomReason = Literal["setup", "size", "recurring"]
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
    room: RoomReason | None = None  # why the limit is higher than the baseline alone would set it
    is_partial: bool = False  # the figure is unknown, and `value` is its known part, which is over a limit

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


class Room(Struct):
    reason: RoomReason
    usual_lines: float = 0  # for `size`
    peers: int = 0  # for `recurring`: how many other runs were as heavy


class Pace(Struct):
    """The series over the last 30 days."""

    runs: float
    usd: float


class PullRequestSpend(Struct):
    """The series' runs on one pull request, over all of its pushes."""

    runs: int
    usd: float
    is_lower_bound: bool


class RunJudgement(Struct, kw_only=True):
    run: Run
    status: Status
    metrics: dict[str, MetricResult]
    baseline: BaselineSummary
    rise: Rise | None
    drift: list[Drift]
    trend: Trend | None
    mixes_sources: bool  # Agent Monitor's figures meet figures that were read from files
    setup: list[SetupJudgement]
    setup_unchecked: list[SetupKind]
    rooms: list[Room]
    loop: CallStreak | None
    pace: Pace | None
    pull_request: PullRequestSpend | None = None
    runs_excluded: int = 0  # by `baseline.exclude`
    # Where the baseline is too small: the runs left out by their date, and because a pull request counts once.
    runs_too_old: int = 0
    earlier_pushes: int = 0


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
