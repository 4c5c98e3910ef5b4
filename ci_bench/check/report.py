"""The Report and its parts, and the questions that other modules ask of one.

The JSON output and the Python API are these structs, field for field, so the field names are public.
"""

from collections.abc import Iterable
from datetime import datetime
from typing import Literal

from msgspec import Struct, field

from ci_bench.check.estimator import SuccessEstimate
from ci_bench.config.thresholds import BudgetKind
from ci_bench.core.run import CallStreak, DiffEffect, Run, Status

MOST_SEVERE_FIRST: tuple[Status, ...] = ("fail", "warn", "pass", "learning")
_MIN_MENTIONED_RATIO = 1.05

MetricStatus = Literal["pass", "warn", "fail", "learning", "skipped"]
MetricLabel = Literal["outlier", "above average", "below average", "typical"]
Reason = Literal["outlier", "cap", "high", "low", "differs", "unknown", "learning", "accepted"]
RaisedLimitReason = Literal["setup", "size", "recurring"]
CauseKind = Literal["cache", "model", "version", "subagents", "repeat", "failures", "output"]
SetupKind = Literal["price", "cache", "opening", "step", "diff"]
SetupStatus = Literal["pass", "warn", "fail"]
# The cause of a setup change. It is `unknown` if the pull request's files were not read, or if it may be a one-off.
Blame = Literal["this change", "job", "unknown"]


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
    room: RaisedLimitReason | None = None  # why the limit is higher than the baseline alone would set it
    is_partial: bool = False  # the figure is unknown; `value` is its known part, which is already over a limit

    @property
    def over_limit(self) -> bool:
        return self.reason in ("outlier", "cap")


MetricResults = dict[str, MetricResult]


class BaselineSummary(Struct):
    n: int
    days: int | None
    method: str
    min_runs: int


class CostCause(Struct):
    kind: CauseKind
    text: str  # names are Markdown code spans
    advice: str
    estimate_usd: float  # only for ranking, since causes can overlap


class Explanation(Struct):
    extra_usd: float | None  # above the baseline's median
    parts: dict[str, float]  # by factor; these add up to extra_usd
    findings: list[CostCause]


class Drift(Struct):
    metric: str
    ratio: float
    z: float
    runs_ago: int
    since: datetime | None
    is_known: bool = False  # an earlier run has warned of it, so this pull request does not

    @property
    def is_new_rise(self) -> bool:
        return self.ratio > 1 and not self.is_known


class Trend(Struct):
    """The baseline's recent values of the charted metric, oldest first."""

    metric: str
    values: list[float]


class SetupFinding(Struct, kw_only=True):
    kind: SetupKind
    series: str | None = None
    ratio: float | None  # what the change does to the bill if the tokens stay the same; None if it cannot be priced
    # The likely range of the bill. Both equal `ratio` unless the model changes, and are None if that is not priced.
    ratio_low: float | None = None
    ratio_high: float | None = None
    price_ratio: float | None = None  # a new model's price per token over the old one's
    runs_ratio: float = 1  # the part of `ratio` that comes from a new schedule
    usd_per_month: float | None = None  # what the job costs at its recent pace
    monthly_usd: float | None  # what `ratio` adds to that
    status: SetupStatus
    text: str  # the finding as one paragraph. Names are Markdown code spans
    what_changed: str
    what_it_costs: str
    advice: str
    blame: Blame
    files: list[str]  # the setup files that the pull request changes, if it is the cause
    accepted: bool = False
    overlaps: bool = False  # another finding counts the same dollars
    is_lasting: bool = True  # if not, only this run has shown it
    is_known: bool = False  # an earlier run has warned of it, so this pull request does not
    per_run: DiffEffect | None = None  # what the history will hold, if the label accepts a diff or a new model

    @property
    def text_with_advice(self) -> str:
        return f"{self.what_changed} {self.what_it_costs} {self.advice}".strip()

    @property
    def is_from_this_change(self) -> bool:
        return self.blame == "this change"

    @property
    def is_job_wide(self) -> bool:
        return self.blame == "job"

    @property
    def is_new(self) -> bool:
        """Whether it counts towards this run's status."""
        return self.status != "pass" and not self.is_known

    @property
    def is_worth_mentioning(self) -> bool:
        return self.status != "pass" or (self.ratio or 1) >= _MIN_MENTIONED_RATIO or self.price_ratio is not None

    @property
    def needs_alert(self) -> bool:
        return self.is_job_wide and self.status != "pass"


class Pace(Struct):
    """The job's runs and spend over the last 30 days."""

    runs: float
    usd: float


class SpendTotal(Struct):
    runs: int
    usd: float
    is_lower_bound: bool


class RunReport(Struct, kw_only=True):
    run: Run
    status: Status
    verdict: str
    metrics: MetricResults
    baseline: BaselineSummary
    explanation: Explanation | None = None
    drift: list[Drift] = field(default_factory=list)
    trend: Trend | None = None
    setup: list[SetupFinding] = field(default_factory=list)
    setup_unchecked: list[SetupKind] = field(default_factory=list)
    unapplied_caps: list[str] = field(default_factory=list)  # the metrics that are unknown, and may be over theirs
    loop: CallStreak | None = None
    pace: Pace | None = None
    pull_request: SpendTotal | None = None  # the job's spend on the pull request, over all pushes
    notes: list[str] = field(default_factory=list)

    @property
    def is_over_cap(self) -> bool:
        return any(result.reason == "cap" for result in self.metrics.values())


class SuiteResult(Struct, kw_only=True):
    """One metric of several runs, or their success, tested together against the baseline."""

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
    success: SuccessEstimate | None = None  # if `metric` is "success"

    @property
    def got_worse(self) -> bool:
        return self.rose or (self.success is not None and self.success.fell)


class BudgetUse(Struct, frozen=True, kw_only=True):
    kind: BudgetKind
    series: str | None  # None if the budget is shared
    budget_usd: float
    spent_usd: float
    is_lower_bound: bool
    may_be_exceeded: bool = False  # it is not exceeded for certain, but a judged run's cost is unknown
    resets_at: datetime | None = None  # a pull request's budget never resets
    forecast_usd: float | None = None  # only for a monthly budget
    unnamed_runs: int = 0  # left out: they name no repository, and the history holds others

    @property
    def is_spent(self) -> bool:
        return self.spent_usd >= self.budget_usd


class BudgetFinding(BudgetUse, frozen=True, kw_only=True):
    status: Literal["pass", "warn", "fail"]
    accepted: bool = False
    text: str = ""

    @property
    def needs_alert(self) -> bool:
        return self.kind != "pull_request" and self.status != "pass"


class Report(Struct, kw_only=True):
    schema: int = 1
    status: Status
    verdict: str
    runs: list[RunReport]
    suite: list[SuiteResult] = field(default_factory=list)
    setup: list[SetupFinding] = field(default_factory=list)  # the diff's findings for the jobs that have no run here
    budgets: list[BudgetFinding] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def worst_status(statuses: Iterable[str]) -> Status:
    """Returns the most severe status. It is `learning` only when nothing at all was scored."""
    present = set(statuses)
    return next((status for status in MOST_SEVERE_FIRST if status in present), "learning")


def most_severe(*reports: Report) -> Report:
    """Returns the first report with the most severe status, preferring a failure that no label can accept."""
    return min(reports, key=lambda report: (MOST_SEVERE_FIRST.index(report.status), not has_hard_failure(report)))


def all_setup_findings(report: Report) -> list[SetupFinding]:
    return report.setup + [finding for run in report.runs for finding in run.setup]


def without_overlaps(findings: list[SetupFinding]) -> list[SetupFinding]:
    """Leaves out a finding whose dollars another one counts, unless it is the more severe of the two."""
    statuses = {each.status for each in findings if not each.overlaps}
    return [each for each in findings if not each.overlaps or not statuses & {each.status, "fail"}]


def new_job_wide_ratios(findings: Iterable[SetupFinding], drift: Iterable[Drift] = ()) -> dict[str, float]:
    """Returns what a run warns of, by kind. It is stored, so that later pull requests do not repeat the warning."""
    ratios: dict[str, float] = {each.kind: each.ratio or 1 for each in findings if each.is_job_wide and each.is_new}
    if rises := [each.ratio for each in drift if each.is_new_rise]:
        ratios["drift"] = max(rises)
    return ratios


def hardest_first(run: RunReport) -> tuple[int, bool, bool]:
    """Sorts by status. Among failures, those that the label cannot accept come first."""
    return MOST_SEVERE_FIRST.index(run.status), not run.is_over_cap, not run.run.was_stopped_by_guard


def has_failed_rise(report: Report) -> bool:
    """Whether a z-score, a suite or a setup finding failed. The label can accept these, unlike a cap or a stop."""
    results = [result for run in report.runs for result in run.metrics.values() if not run.run.was_stopped_by_guard]
    if any(result.status == "fail" and result.reason == "outlier" for result in results):
        return True
    if any(finding.status == "fail" for finding in all_setup_findings(report)):
        return True
    return any(result.got_worse and result.status == "fail" for result in report.suite)


def is_over_cap(report: Report) -> bool:
    return any(run.is_over_cap for run in report.runs)


def is_over_budget(report: Report) -> bool:
    return any(budget.status == "fail" for budget in report.budgets)


def has_no_limit_yet(report: RunReport) -> bool:
    """Whether the job is still learning, and no cap limits what a run may cost."""
    cost = report.metrics.get("cost_usd")
    has_limit = any(name in report.metrics and report.metrics[name].limit for name in ("cost_usd", "total_tokens"))
    return cost is not None and cost.reason == "learning" and not has_limit


def has_stopped_run(report: Report) -> bool:
    return any(each.run.was_stopped_by_guard for each in report.runs)


def has_hard_failure(report: Report) -> bool:
    """Whether the report fails for a reason that depends on neither the history nor the label."""
    return is_over_cap(report) or has_stopped_run(report)


def needs_author_attention(report: Report) -> bool:
    """Whether the report fails, or has a warning about this change or this run's work."""
    if report.status != "warn":
        return report.status == "fail"
    has_own_finding = any(each.status == "warn" and each.is_from_this_change for each in all_setup_findings(report))
    has_suite_warning = any(result.status == "warn" for result in report.suite)
    return has_own_finding or has_suite_warning or any(map(_has_own_warning, report.runs))


def _has_own_warning(report: RunReport) -> bool:
    run = report.run
    if run.ended_early or run.may_hide_spend or run.has_guard_gap or report.loop:
        return True
    return any(result.status in ("warn", "fail") for result in report.metrics.values())


def job_wide_kinds(report: Report) -> list[str]:
    """Returns the kinds of problem that affect the whole job: those of setup findings, `drift` and `budget`."""
    kinds: set[str] = {each.kind for each in all_setup_findings(report) if each.needs_alert}
    if any(drift.ratio > 1 for run in report.runs for drift in run.drift):
        kinds.add("drift")
    if any(budget.needs_alert for budget in report.budgets):
        kinds.add("budget")
    return sorted(kinds)


def shows_job_is_healthy(report: Report) -> bool:
    """Whether a run would have revealed a job-wide problem, and did not. A fix that is not merged does not count."""
    for each in report.runs:
        run = each.run
        has_usual_setup = run.changes_setup is False or not run.pull_request
        is_complete = not run.ended_early and run.value("cost_usd") is not None
        if has_usual_setup and is_complete and all(finding.status == "pass" for finding in each.setup):
            return True
    return False
