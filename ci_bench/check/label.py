"""The label's rules: which figures it covers, and what must be remembered for the next job.

The label that accepts an increase, and what a pull request's comment remembers about it.

Times are text in GitHub's spelling, 2026-12-25T12:00:00Z, which sorts in time order. An empty one is unknown.

What the history keeps of a verdict.
"""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct, structs

from ci_bench.check.report import (
    Report,
    RunReport,
    SuiteResult,
    all_setup,
    has_rise,
    needs_its_author,
    ratios_to_accept,
    worst,
)
from ci_bench.check.scores import grown
from ci_bench.core.metrics import METRICS
from ci_bench.core.place import Place
from ci_bench.core.run import LONG_AGO, Amount, Run, known_parts

Figures = dict[Annotated[str, Meta(pattern=r"^[a-z_]{1,40}$")], Amount]  # by metric
FIRST_ATTEMPT = "1"


class Label(Struct, frozen=True):
    """A pull request's label, or the command line's `--accept`, which stands in for it."""

    state: Literal["on", "off", "unknown"]
    name: str | None = None  # None for `--accept`
    added_at: str = ""


NO_LABEL = Label("off")


class Writer(Struct, frozen=True, kw_only=True):
    """The step whose verdict a comment shows."""

    commit: str
    run_id: int
    attempt: str
    sessions: str = ""  # a digest of the ids of the runs that it judged
    status: str = ""

    def is_beside(self, other: "Writer") -> bool:
        """Whether the two judged different runs in one attempt of one CI run, so that neither replaces the other."""
        is_one_attempt = (self.commit, self.run_id, self.attempt) == (other.commit, other.run_id, other.attempt)
        return is_one_attempt and self.run_id > 0 and self.sessions != other.sessions


class Memory(Struct, frozen=True, omit_defaults=True):
    """What a pull request's comment carries, hidden, from one job to the next. Every release reads these fields."""

    flagged: bool = False  # the comment has shown a problem
    covered: Figures | None = None  # the figures that the label accepts
    exceeded: Figures | None = None  # figures that failed although the label was on
    exceeded_at: Annotated[str, Meta(pattern=r"^[0-9TZ:-]{0,30}$")] = ""  # empty if that was the last update
    writer: Writer | None = None


def timestamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"


ROOM_FOR_NOISE = 1.75
ROOM_FOR_A_SETUP = 1.15  # its ratio does not depend on the task, so it hardly varies
# Remembered beside the metrics. One figure serves every kind, since a rise that a diff predicts later shows as another.
_SETUP_RATIO = "setup_ratio"


class Acceptance(Struct, frozen=True):
    figures: Figures | None = None  # None accepts any size

    def covers(self, metric: str, value: float | None) -> bool:
        if self.figures is None:
            return True
        return (value or 0) <= grown(self.figures.get(metric, 0), ROOM_FOR_NOISE, METRICS[metric].scale)

    @property
    def lifts_limits(self) -> bool:
        """Whether it lifts the pull request's budget and the guard's learned limit."""
        return self.figures != {}

    def covers_setup(self, ratio: float) -> bool:
        return self.figures is None or ratio <= self.figures.get(_SETUP_RATIO, 0) * ROOM_FOR_A_SETUP


def acceptance_of(label: Label, memory: Memory, own_runs: list[Run], place: Place) -> Acceptance | None:
    """What the label covers. `own_runs` are the pull request's stored runs. The first case that fits decides.

    | Case                                                   | It covers                   |
    |--------------------------------------------------------|-----------------------------|
    | The label is off, or could not be looked up            | Nothing                     |
    | Figures exceeded it, and it was then added again       | Those figures               |
    | The comment remembers what it covers                   | Those figures               |
    | The history has a failed or accepted run of the change | That job's figures          |
    | A fork was pushed to after the label was added         | No figure above zero        |
    | Nothing has failed before                              | Any size                    |
    """
    if label.state != "on":
        return None
    if memory.exceeded and label.added_at > memory.exceeded_at:
        return Acceptance(memory.exceeded)
    if memory.covered:
        return Acceptance(memory.covered)
    if figures := _figures_in_history(own_runs, label.added_at):
        return Acceptance(figures)
    if place.may_be_fork and label.added_at and place.pushed_at and label.added_at < place.pushed_at:
        return Acceptance({})  # a fork's job can record no figures, so it is not known what was accepted
    return Acceptance()


def _figures_in_history(own_runs: list[Run], labelled_at: str) -> Figures:
    """The highest figures of the job that the label was added for."""
    flagged = [run for run in own_runs if (run.accepted or run.over_limit) and not run.was_stopped_by_the_guard]
    if not flagged:
        return {}
    labelled_run = _labelled_run(flagged, labelled_at)
    job = [run for run in flagged if _same_job(run, labelled_run)]
    figures = {metric: max(values) for metric in METRICS if (values := known_parts(job, metric))}
    return _with_setup(figures, [ratio for run in job for ratio in (run.setup_ratios or {}).values()])


def _labelled_run(flagged: list[Run], labelled_at: str) -> Run:
    """The run that the label was added for. The later cases serve when the label's time is unknown."""
    before_the_label = [run for run in flagged if run.recorded_at and timestamp(run.recorded_at) <= labelled_at]
    if before_the_label:
        return before_the_label[-1]
    accepted = [run for run in flagged if run.accepted]
    if accepted:
        return accepted[0]
    failed_without_the_label = [run for run in flagged if run.accepted is None]
    if failed_without_the_label:
        return failed_without_the_label[-1]
    return flagged[0]


def _same_job(run: Run, labelled_run: Run) -> bool:
    """A later attempt of the same CI run has the same URL, but the label was not added for it."""
    if not labelled_run.run_url:
        return not run.run_url and run.recorded_at == labelled_run.recorded_at
    is_later = (run.recorded_at or LONG_AGO) > (labelled_run.recorded_at or LONG_AGO)
    return run.run_url == labelled_run.run_url and not is_later


def memory_after(report: Report, memory: Memory, label: Label, acceptance: Acceptance | None) -> Memory:
    """What the comment remembers after this job. The first case that fits decides.

    | Case                                                   | Covered        | Exceeded                   |
    |--------------------------------------------------------|----------------|----------------------------|
    | The label is on                                        | What it covers | This job's, if it failed   |
    | No rise failed                                         | As before      | As before                  |
    | The label is off, or nothing was covered before        | This job's     | Nothing                    |
    | The label could not be looked up                       | As before      | This job's                 |
    """
    shown = _shown_figures(report)
    flagged = memory.flagged or needs_its_author(report)
    if acceptance:
        covered = shown if acceptance.figures is None else acceptance.figures
        return Memory(flagged, covered, exceeded=shown if has_rise(report) else None)
    if not has_rise(report):
        return structs.replace(memory, flagged=flagged)
    if label.state == "off" or not memory.covered:
        return Memory(flagged, covered=shown)
    return Memory(flagged, memory.covered, exceeded=shown)


def memory_of_both(theirs: Memory, ours: Memory) -> Memory:
    """Where two steps of one CI run have failed under one comment, the label is added for both."""
    if not (theirs.covered and ours.covered):
        return ours
    highest = {name: max(figure, theirs.covered.get(name, 0)) for name, figure in ours.covered.items()}
    return structs.replace(ours, covered=theirs.covered | highest)


def _shown_figures(report: Report) -> Figures:
    """The highest value of each metric among the report's runs, and the set-up finding that takes the label."""
    highest: Figures = {}
    for run in report.runs:
        if run.run.was_stopped_by_the_guard:  # its figures say nothing of what the whole task takes
            continue
        for metric, result in run.metrics.items():
            if result.value is not None:
                highest[metric] = max(result.value, highest.get(metric, 0))
    return _with_setup(highest, list(ratios_to_accept(all_setup(report)).values()))


def _with_setup(figures: Figures, ratios: list[float]) -> Figures:
    return figures | {_SETUP_RATIO: max(ratios)} if ratios else figures


def as_stored(report: Report, *, label_is_on: bool = False) -> list[Run]:
    """The report's runs, each with its result. A suite's result is each of its runs', since they were judged as one."""
    stored = []
    for each in report.runs:
        suite = [result for result in report.suite if result.series == each.run.series]
        stored.append(_with_result(each, suite, label_is_on))
    return stored


def _with_result(report: RunReport, suite: list[SuiteResult], label_is_on: bool) -> Run:
    metrics = report.metrics.values()
    status = worst([report.status, *(result.status for result in suite)])
    run = structs.replace(report.run, status=status, setup_ratios=ratios_to_accept(report.setup) or None)
    if status == "fail":
        over_limit = (
            any(result.over_limit for result in metrics)
            or any(result.rose for result in suite)
            or any(finding.status == "fail" for finding in report.setup)
        )
        # False marks a run that the label did not cover, so that running it again cannot get it accepted.
        accepted = False if label_is_on else None
        return structs.replace(run, over_limit=over_limit, accepted=accepted)
    accepted = (
        any(result.reason == "accepted" for result in metrics)
        or any(result.accepted for result in suite)
        or any(finding.accepted for finding in report.setup)
    )
    return structs.replace(run, over_limit=None, accepted=accepted or None)
