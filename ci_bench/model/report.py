"""The Report: a judgement with its sentences. Its JSON form is these structs, field for field."""

from typing import Literal

from msgspec import Struct, field

from ci_bench import size_limits
from ci_bench.model.budget import BudgetFinding
from ci_bench.model.result import (
    GRAVEST_FIRST,
    BaselineSummary,
    Drift,
    MetricResult,
    Pace,
    PullRequestSpend,
    SuiteTest,
    Trend,
)
from ci_bench.model.run import CallStreak, Run, Status
from ci_bench.model.setup import Blame, SetupKind, SetupStatus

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


def gravest(*reports: Report) -> Report:
    """The first of those with the gravest status. A failure that no label lifts comes first."""
    return min(reports, key=lambda report: (GRAVEST_FIRST.index(report.status), not fails_regardless(report)))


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
    return has_metric_warning or run.broke_off or run.may_hide_spend or run.guard_fell_short or report.loop is not None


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
        return is_on_the_usual_setup and has_no_finding and not run.broke_off and run.value("cost_usd") is not None

    return any(map(is_a_witness, report.runs))
