"""The label that accepts an increase: which figures it covers, and what the comment and the history record for it.

Times are text in GitHub's format, 2026-12-25T12:00:00Z, which sorts in time order. An empty one is unknown.
"""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from ci_bench.check.report import (
    Report,
    RunReport,
    SetupFinding,
    SuiteResult,
    all_setup_findings,
    has_failed_rise,
    needs_author_attention,
    new_job_wide_ratios,
    worst_status,
)
from ci_bench.check.scores import scale_value
from ci_bench.core import size_limits
from ci_bench.core.place import Place
from ci_bench.core.run import METRICS, UNIX_EPOCH, Amount, Run, known_parts

Figures = dict[Annotated[str, Meta(pattern=r"^[a-z_]{1,40}$")], Amount]  # by metric
FIRST_ATTEMPT = "1"
# The label covers up to these multiples of the figures that it was added for.
ACCEPTED_METRIC_MARGIN = 1.75
ACCEPTED_SETUP_MARGIN = 1.15  # a setup's ratio does not depend on the task, so it hardly varies
# Stored beside the metrics. One figure serves every kind of finding, since a rise that a diff predicts is later
# measured as another kind.
_SETUP_RATIO = "setup_ratio"
_SCHEDULE = "schedule"  # a figure of its own, since accepting more runs does not accept more expensive ones


class Label(Struct, frozen=True):
    """A pull request's label, or the command line's `--accept`, which stands in for it."""

    state: Literal["on", "off", "unknown"]
    name: str | None = None  # None for `--accept`
    added_at: str = ""


NO_LABEL = Label("off")


class CommentWriter(Struct, frozen=True, kw_only=True):
    """The step whose verdict a comment shows."""

    commit: str
    run_id: int
    attempt: str
    sessions: str = ""  # a digest of the ids of the runs that it judged
    status: str = ""

    def is_sibling_of(self, other: "CommentWriter") -> bool:
        """Whether the two judged different runs in one attempt of one CI run, so that neither replaces the other."""
        is_one_attempt = (self.commit, self.run_id, self.attempt) == (other.commit, other.run_id, other.attempt)
        return is_one_attempt and self.run_id > 0 and self.sessions != other.sessions


class CommentState(Struct, frozen=True, omit_defaults=True):
    """The hidden data that a comment carries from one job to the next. Posted comments have these field names."""

    flagged: bool = False  # the comment has shown a problem
    covered: Figures | None = None  # the figures that the label accepts
    exceeded: Figures | None = None  # figures that failed although the label was on
    exceeded_at: Annotated[str, Meta(pattern=r"^[0-9TZ:-]{0,30}$")] = ""  # if empty, the comment's last update
    writer: CommentWriter | None = None


def timestamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


class Acceptance(Struct, frozen=True):
    """What a label covers."""

    figures: Figures | None = None  # None accepts any size

    def covers(self, metric: str, value: float | None) -> bool:
        if self.figures is None:
            return True
        return (value or 0) <= scale_value(self.figures.get(metric, 0), ACCEPTED_METRIC_MARGIN, METRICS[metric].scale)

    @property
    def lifts_limits(self) -> bool:
        """Whether it lifts the pull request's budget and the guard's learned stop limit."""
        return self.figures != {}

    def covers_setup(self, run_ratio: float, runs_ratio: float) -> bool:
        if self.figures is None:
            return True
        ratios = {_SETUP_RATIO: run_ratio, _SCHEDULE: runs_ratio}
        return all(ratio <= max(1, self.figures.get(name, 0) * ACCEPTED_SETUP_MARGIN) for name, ratio in ratios.items())


def find_acceptance(label: Label, state: CommentState, own_runs: list[Run], place: Place) -> Acceptance | None:
    """Returns what the label covers. `own_runs` are the pull request's stored runs. The first row that fits decides.

    | Case                                                   | It covers                   |
    |--------------------------------------------------------|-----------------------------|
    | The label is off, or could not be looked up            | Nothing                     |
    | Figures exceeded it, and it was then added again       | Those figures               |
    | The comment records what it covers                     | Those figures               |
    | The history has a failed or accepted run of the change | That job's figures          |
    | A fork was pushed to after the label was added         | No figure above zero        |
    | Nothing has failed before                              | Any size                    |
    """
    if label.state != "on":
        return None
    if state.exceeded and label.added_at > state.exceeded_at:
        return Acceptance(state.exceeded)
    if state.covered:
        return Acceptance(state.covered)
    if figures := _figures_in_history(own_runs, label.added_at):
        return Acceptance(figures)
    if place.may_be_fork and label.added_at and place.pushed_at and label.added_at < place.pushed_at:
        return Acceptance({})  # a fork's job can record no figures, so it is not known what was accepted
    return Acceptance()


def _figures_in_history(own_runs: list[Run], labelled_at: str) -> Figures:
    """Returns the highest figures of the CI job that the label was added for."""
    flagged = [
        run for run in own_runs if (run.accepted or run.over_limit or run.setup_ratios) and not run.was_stopped_by_guard
    ]
    if not flagged:
        return {}
    labelled_run = _labelled_run(flagged, labelled_at)
    job = [run for run in flagged if _is_same_attempt(run, labelled_run)]
    figures = {metric: max(values) for metric in METRICS if (values := known_parts(job, metric))}
    return _with_setup_ratios(figures, [run.setup_ratios or {} for run in job])


def _labelled_run(flagged: list[Run], labelled_at: str) -> Run:
    """Returns the run that the label was added for. The later cases apply when the label's time is unknown."""
    before_label = [run for run in flagged if run.recorded_at and timestamp(run.recorded_at) <= labelled_at]
    if before_label:
        return before_label[-1]
    accepted = [run for run in flagged if run.accepted]
    if accepted:
        return accepted[0]
    failed_without_label = [run for run in flagged if run.accepted is None]
    if failed_without_label:
        return failed_without_label[-1]
    return flagged[0]


def _is_same_attempt(run: Run, labelled_run: Run) -> bool:
    """A later attempt of the same CI run has the same URL, but the label was not added for it."""
    if not labelled_run.run_url:
        return not run.run_url and run.recorded_at == labelled_run.recorded_at
    is_later = (run.recorded_at or UNIX_EPOCH) > (labelled_run.recorded_at or UNIX_EPOCH)
    return run.run_url == labelled_run.run_url and not is_later


def next_state(report: Report, state: CommentState, label: Label, acceptance: Acceptance | None) -> CommentState:
    """Returns the comment's state after this job. The first row that fits decides.

    | Case                                                   | Covered        | Exceeded                   |
    |--------------------------------------------------------|----------------|----------------------------|
    | The label is on                                        | What it covers | This job's, if it failed   |
    | No rise failed                                         | As before      | As before                  |
    | The label is off, or nothing was covered before        | This job's     | Nothing                    |
    | The label could not be looked up                       | As before      | This job's                 |
    """
    shown = _highest_figures(report)
    flagged = state.flagged or needs_author_attention(report)
    if acceptance:
        covered = shown if acceptance.figures is None else acceptance.figures
        return CommentState(flagged, covered, exceeded=shown if has_failed_rise(report) else None)
    if not has_failed_rise(report):
        return structs.replace(state, flagged=flagged)
    if label.state == "off" or not state.covered:
        return CommentState(flagged, covered=shown)
    return CommentState(flagged, state.covered, exceeded=shown)


def merge_states(theirs: CommentState, ours: CommentState) -> CommentState:
    """If two steps of one CI run have failed under one comment, the label will cover both."""
    if not (theirs.covered and ours.covered):
        return ours
    highest = {name: max(figure, theirs.covered.get(name, 0)) for name, figure in ours.covered.items()}
    return structs.replace(ours, covered=theirs.covered | highest)


def _highest_figures(report: Report) -> Figures:
    """Returns the highest value of each metric among the report's runs, and of the setup ratios to accept."""
    highest: Figures = {}
    for run in report.runs:
        if run.run.was_stopped_by_guard:  # its figures do not show what the whole task costs
            continue
        for metric, result in run.metrics.items():
            if result.value is not None:
                highest[metric] = max(result.value, highest.get(metric, 0))
    return _with_setup_ratios(highest, [ratios_to_accept(all_setup_findings(report))])


def _with_setup_ratios(figures: Figures, by_kind: list[dict[str, float]]) -> Figures:
    figures = dict(figures)
    for kind, ratio in (item for ratios in by_kind for item in ratios.items()):
        name = _SCHEDULE if kind == _SCHEDULE else _SETUP_RATIO
        figures[name] = max(ratio, figures.get(name, 0))
    return figures


def ratios_to_accept(findings: list[SetupFinding]) -> dict[str, float]:
    """Returns, by kind, the largest ratio among the findings that fail without the label."""
    ratios: list[tuple[float, str]] = []
    for each in findings:
        if each.ratio and (each.status == "fail" or each.accepted):
            ratios.append((each.ratio / each.runs_ratio, each.kind))
            if each.runs_ratio > 1:
                ratios.append((each.runs_ratio, _SCHEDULE))
    return {kind: min(ratio, size_limits.NUMBER) for ratio, kind in sorted(ratios)}


def runs_to_store(report: Report, *, label_is_on: bool = False) -> list[Run]:
    """Returns the report's runs with their results. A suite's runs were judged as one, so each gets its result."""
    return [_with_result(each, report.suite, report.setup, label_is_on) for each in report.runs]


def _with_result(
    report: RunReport, suites: list[SuiteResult], other_jobs: list[SetupFinding], label_is_on: bool
) -> Run:
    suite = [result for result in suites if result.series == report.run.series]
    metrics = report.metrics.values()
    status = worst_status([report.status, *(result.status for result in suite)])
    run = structs.replace(report.run, status=status, setup_ratios=ratios_to_accept(report.setup + other_jobs) or None)
    run = structs.replace(run, warned_ratios=new_job_wide_ratios(report.setup, report.drift) or None)
    if status == "fail":
        over_limit = (
            any(result.over_limit for result in metrics)
            or any(result.got_worse for result in suite)
            or any(finding.status == "fail" for finding in report.setup)
        )
        # False marks a run that the label did not cover, so that running it again cannot get it accepted.
        accepted = False if label_is_on else None
        return structs.replace(run, over_limit=over_limit, accepted=accepted)
    if label_is_on and any(finding.status == "fail" for finding in other_jobs):
        return structs.replace(run, over_limit=None, accepted=False)
    accepted = (
        any(result.reason == "accepted" for result in metrics)
        or any(result.accepted for result in suite)
        or any(finding.accepted for finding in report.setup + other_jobs)
    )
    return structs.replace(run, over_limit=None, accepted=accepted or None)
