"""The Report: a judgement with its sentences. Its JSON form is these structs, field for field.

What judging finds, as figures. `render.report` puts it into words, which gives the Report.

A change in a job's set-up, as figures. `render.setup` has the sentences.

Budgets, and how much of each is spent.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from ci_bench.check.causes import Rise
from ci_bench.check.diff import SetupDiff
from ci_bench.config.thresholds import BudgetKind
from ci_bench.core import size_limits
from ci_bench.core.run import CallStreak, Run, Status

SetupKind = Literal["price", "cache", "opening", "step", "diff"]
SetupStatus = Literal["pass", "warn", "fail"]
# `unknown` is for a pull request whose files were not read, or for what may be one run's oddity. It only warns.
Blame = Literal["this change", "job", "unknown"]


class PriceChanged(Struct):
    pass


class CacheChanged(Struct):
    usual_share: float  # of the prompt that is read from the cache, in a run of this length
    share: float


class OpeningChanged(Struct):
    usual_tokens: float
    tokens: float


class CostStepped(Struct):
    usual_usd: float
    usd: float


class DiffPriced(Struct):
    diff: SetupDiff
    tokens_are_priced: bool
    model_priced_as: str | None  # None if the new model has no price


Evidence = PriceChanged | CacheChanged | OpeningChanged | CostStepped | DiffPriced


class Differences(Struct):
    """What else is new since the change, and so may have caused it. A pair is before and after."""

    model: tuple[str, str] | None = None
    version: tuple[str, str] | None = None
    tier: tuple[str, str] | None = None
    tools: list[str] = field(default_factory=list)
    servers: list[str] = field(default_factory=list)


class Split(Struct):
    """Other runs, on either side of a change. Both lists are oldest first."""

    before: list[Run]
    since: list[Run]  # those that share the new set-up


class SetupChange(Struct, kw_only=True):
    kind: SetupKind
    evidence: Evidence
    ratio: float | None  # what it does to the cost of the usual work; None if that cannot be priced
    split: Split
    differences: Differences = field(default_factory=Differences)
    factors: dict[str, float] = field(default_factory=dict)  # what it does to each metric
    may_fail: bool = True
    is_confirmed: bool = True  # a cause or another run shows that it is more than this run's oddity
    overlaps: bool = False  # another change already accounts for it


class SetupJudgement(Struct, kw_only=True):
    change: SetupChange
    status: SetupStatus
    blame: Blame
    accepted: bool = False  # by this change's label
    accepted_in: Run | None = None  # an earlier run that had this set-up, and was accepted
    gives_room: bool = False  # the run is not held to the costs of the old set-up
    monthly_usd: float | None = None
    files: list[str] = field(default_factory=list)  # the set-up paths that this change touches


MetricStatus = Literal["pass", "warn", "fail", "learning", "skipped"]
MetricLabel = Literal["outlier", "above average", "below average", "typical"]
Reason = Literal["outlier", "cap", "high", "low", "differs", "unknown", "learning", "accepted"]
RoomReason = Literal["setup", "size", "recurring"]
MOST_SEVERE_FIRST: tuple[Status, ...] = ("fail", "warn", "pass", "learning")


def worst(statuses: Iterable[str]) -> Status:
    """The result is `learning` only when nothing at all was scored."""
    present = set(statuses)
    return next((status for status in MOST_SEVERE_FIRST if status in present), "learning")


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


class BudgetUse(Struct, frozen=True, kw_only=True):
    kind: BudgetKind
    series: str | None  # None if the budget is shared
    budget_usd: float
    spent_usd: float
    is_lower_bound: bool
    resets_at: datetime | None = None  # a pull request's never does
    forecast_usd: float | None = None  # only a month has one

    @property
    def is_spent(self) -> bool:
        return self.spent_usd >= self.budget_usd


class BudgetFinding(BudgetUse, frozen=True, kw_only=True):
    status: Literal["pass", "warn", "fail"]
    accepted: bool = False
    text: str = ""

    @property
    def calls_for_an_alert(self) -> bool:
        return self.kind != "pull_request" and self.status != "pass"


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


class SetupFinding(Struct, kw_only=True):
    kind: SetupKind
    ratio: float | None  # what the change does to the cost of the usual work; None if it cannot be priced
    monthly_usd: float | None
    status: SetupStatus
    text: str  # names stand in code spans
    advice: str
    blame: Blame
    files: list[str]  # the set-up paths that this change touches, if it is to blame
    accepted: bool = False
    overlaps: bool = False  # another finding counts the same dollars

    @property
    def is_job_wide(self) -> bool:
        return self.blame != "this change"

    @property
    def calls_for_an_alert(self) -> bool:
        return self.blame == "job" and self.status != "pass"


class RunReport(Struct, kw_only=True):
    run: Run
    status: Status
    verdict: str
    metrics: dict[str, MetricResult]
    baseline: BaselineSummary
    explanation: Explanation | None = None
    drift: list[Drift] = field(default_factory=list)
    trend: Trend | None = None
    setup: list[SetupFinding] = field(default_factory=list)
    setup_unchecked: list[SetupKind] = field(default_factory=list)
    loop: CallStreak | None = None
    pace: Pace | None = None
    pull_request: PullRequestSpend | None = None
    notes: list[str] = field(default_factory=list)


class SuiteResult(SuiteTest, kw_only=True):
    explanation: Explanation | None = None


class Report(Struct, kw_only=True):
    schema: int = 1
    status: Status
    verdict: str
    runs: list[RunReport]
    suite: list[SuiteResult] = field(default_factory=list)
    setup: list[SetupFinding] = field(default_factory=list)  # of the diff, where there is no run to hold them
    budgets: list[BudgetFinding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def all_setup(report: Report) -> list[SetupFinding]:
    return report.setup + [finding for run in report.runs for finding in run.setup]


def ratios_to_accept(findings: list[SetupFinding]) -> dict[str, float]:
    """By kind, the largest of the set-up findings that fail without the label."""
    failing = sorted(
        (each for each in findings if each.status == "fail" or each.accepted), key=lambda each: each.ratio or 0
    )
    return {each.kind: min(each.ratio or 0, size_limits.NUMBER) for each in failing}


def has_rise(report: Report) -> bool:
    """Whether a z-score, a suite or a set-up finding failed. A label accepts those, but no cap and no stopped run."""
    results = [result for run in report.runs for result in run.metrics.values() if not run.run.was_stopped_by_the_guard]
    if any(result.status == "fail" and result.reason == "outlier" for result in results):
        return True
    if any(finding.status == "fail" for finding in all_setup(report)):
        return True
    return any(result.rose and result.status == "fail" for result in report.suite)


def is_over_a_cap(report: Report) -> bool:
    return any(result.reason == "cap" for run in report.runs for result in run.metrics.values())


def is_over_budget(report: Report) -> bool:
    return any(budget.status == "fail" for budget in report.budgets)


def has_a_stopped_run(report: Report) -> bool:
    return any(each.run.was_stopped_by_the_guard for each in report.runs)


def fails_regardless(report: Report) -> bool:
    """Whether it fails whatever the history holds, and whatever the label says."""
    return is_over_a_cap(report) or has_a_stopped_run(report)


def most_severe(*reports: Report) -> Report:
    """The first of those with the gravest status. A failure that no label lifts comes first."""
    return min(reports, key=lambda report: (MOST_SEVERE_FIRST.index(report.status), not fails_regardless(report)))


def needs_its_author(report: Report) -> bool:
    """Whether the report fails, or warns of more than what is job-wide."""
    if report.status != "warn":
        return report.status == "fail"
    has_own_finding = any(each.status == "warn" and not each.is_job_wide for each in all_setup(report))
    has_suite_warning = any(result.status == "warn" for result in report.suite)
    return has_own_finding or has_suite_warning or any(map(warns_of_its_work, report.runs))


def warns_of_its_work(report: RunReport) -> bool:
    has_metric_warning = any(result.status in ("warn", "fail") for result in report.metrics.values())
    run = report.run
    return (
        has_metric_warning or run.ended_early or run.may_hide_spend or run.guard_fell_short or report.loop is not None
    )


def job_wide_kinds(report: Report) -> list[str]:
    """What the job as a whole has wrong: kinds of set-up findings, `drift` and `budget`."""
    kinds: set[str] = {each.kind for each in all_setup(report) if each.calls_for_an_alert}
    if any(drift.ratio > 1 for run in report.runs for drift in run.drift):
        kinds.add("drift")
    if any(budget.calls_for_an_alert for budget in report.budgets):
        kinds.add("budget")
    return sorted(kinds)


def shows_the_job_is_well(report: Report) -> bool:
    """Whether a job-wide finding would have shown in this report. A mend that is not merged yet does not count."""

    def is_a_witness(each: RunReport) -> bool:
        run = each.run
        is_on_the_usual_setup = run.changes_setup is False or not run.pull_request
        has_no_finding = all(finding.status == "pass" for finding in each.setup)
        return is_on_the_usual_setup and has_no_finding and not run.ended_early and run.value("cost_usd") is not None

    return any(map(is_a_witness, report.runs))
