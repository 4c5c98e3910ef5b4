"""The request and the inputs of a check, and the functions that read each input for `pipeline.gather`."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from itertools import chain
from typing import TYPE_CHECKING

from msgspec import Struct, field, structs

from ci_bench.check import notes
from ci_bench.check.budgets import read_budget_uses
from ci_bench.check.diff import Diffs
from ci_bench.check.diff.read import OpenChange, attach_diffs, may_change_setup, read_diffs
from ci_bench.check.label import NO_LABEL, Acceptance, CommentState, Label, find_acceptance
from ci_bench.check.output.files import OutputFiles
from ci_bench.check.output.run_notes import note_on_series_mismatch
from ci_bench.check.pace import MONTH
from ci_bench.check.report import BudgetUse, Report
from ci_bench.check.stored_runs import (
    BaselineLoader,
    find_stored_runs,
    load_pull_request_runs,
    load_since,
    with_requested_job,
)
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import FoundThresholds
from ci_bench.config.thresholds import Thresholds, describe_overrides
from ci_bench.core.errors import (
    BrokenThresholds,
    CiBenchError,
    GitHubError,
    HistoryError,
    NoSession,
    ThresholdsError,
    UnappliedLimit,
)
from ci_bench.core.place import Place, place_runs, placeholder_run
from ci_bench.core.run import PRICES_UNREAD, Run, by_series
from ci_bench.history.names import rename_runs
from ci_bench.history.store import History, SkippedCounts
from ci_bench.reading.guard_records import NO_GUARDS, GuardRecords
from ci_bench.reading.measure import SessionSource, read_runs, sanitize, was_refused, without_absent_files
from ci_bench.reading.sources import NO_SESSION_FOUND, FoundSessions, NoAgent, StoredRuns, discovery_notes

if TYPE_CHECKING:  # it loads httpx, which the command line seldom needs
    from ci_bench.check.comment import PullRequest

log = logging.getLogger(__name__)

_MAX_ESTIMATED_SERIES = 50


class CheckRequest(Struct, frozen=True, kw_only=True):
    """What the command line or the Action asks for."""

    source: SessionSource | StoredRuns
    place: Place
    thresholds: ThresholdsSource
    files: OutputFiles
    show: Callable[[Report, str | None], None]  # takes the report, and the advice on how to accept a rise
    change: OpenChange | None = None  # the pull request's files
    guards: GuardRecords = NO_GUARDS
    suite: bool = False
    label: Label = NO_LABEL  # applies where there is no pull request to ask
    is_enforced: bool = True  # `fail-on-outlier`
    tolerates_errors: bool = False  # `on-error: warn`
    suggests_options: bool = False  # explain an empty baseline in terms of the command line's options
    shares_series_with_step: bool = False  # an earlier step of this workflow job has judged the same job
    may_share_series_with_job: bool = False  # a stored run with our CI run's URL would be another job's

    @property
    def was_refused(self) -> bool:
        return was_refused(self.source, self.guards)

    @property
    def runs_are_stored(self) -> bool:
        return isinstance(self.source, StoredRuns)


class JudgeInputs(Struct, kw_only=True):
    """What was read for judging under one set of thresholds, since the thresholds say what to read."""

    thresholds: Thresholds
    runs: list[Run] = field(default_factory=list)
    suite: bool = False
    stored: list[Run] = field(default_factory=list)  # the baselines are chosen from these
    counts_unnamed_runs: bool = True  # stored runs with no repository count in this one's spend
    diffs: Diffs = field(default_factory=dict)
    diff_error: GitHubError | None = None  # the diff is unknown, though the job has the permission to read it
    budget_uses: list[BudgetUse] = field(default_factory=list)
    budgets_error: UnappliedLimit | None = None  # the spend under them cannot be counted
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # notes that make the status at least `warn`

    # For a job without runs, only the diff is judged.
    example_run: Run = field(default_factory=lambda: Run(id="no run"))  # stands for the run that the job would make
    stored_by_series: dict[str | None, list[Run]] = field(default_factory=dict)
    no_agent_ran: bool = False  # although one was meant to
    was_refused: bool = False  # the guard did not let it start


class CheckInputs(Struct, kw_only=True):
    """Everything that `pipeline.decide` needs, as plain data."""

    tolerates_errors: bool = False
    is_enforced: bool = True
    now: datetime = field(default_factory=lambda: datetime.now(UTC))

    found: FoundThresholds = field(default_factory=lambda: FoundThresholds(Thresholds()))
    runs: list[Run] = field(default_factory=list)
    originals: list[Run] = field(default_factory=list)  # the runs as stored, if they come from the history
    # A pull request's own thresholds may only tighten the built-in ones, so it has two variants. Otherwise one.
    variants: list[JudgeInputs] = field(default_factory=list)
    label: Label = NO_LABEL
    acceptance: Acceptance | None = None
    workflow_blocks_agent: bool = False  # claude-code-action does not start on a pull request that changes its workflow

    read_error: CiBenchError | None = None  # reading stopped here, so `variants` cannot be used
    no_session_error: NoSession | None = None  # there should have been a run
    missing_file_error: NoSession | None = None  # one named file is missing, and the others were read

    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    skipped: SkippedCounts = field(default_factory=SkippedCounts)  # the damaged parts of the history

    @property
    def broken_thresholds(self) -> BrokenThresholds | None:
        return self.found.error if isinstance(self.found.error, BrokenThresholds) else None

    def all_warnings(self) -> list[str]:
        """Returns the notes that make the status at least `warn`."""
        return self.variants[0].warnings + self.warnings

    def all_notes(self) -> list[str]:
        """Returns the report's notes in order, with the warnings last."""
        on_history = notes.damaged_history(self.skipped)
        return [*self.found.notes, *self.variants[0].notes, *self.notes, *on_history, *self.all_warnings()]


def read_sessions(inputs: CheckInputs, request: CheckRequest, history: History, *, skips_missing_files: bool) -> None:
    """Sets the runs, or the error that says why there are none."""
    source, place, found = request.source, request.place, inputs.found
    try:
        if isinstance(source, StoredRuns):
            runs = find_stored_runs(history, source, place)
        else:
            runs = read_runs(source, found, request.guards)
    except NoSession as error:
        other_files = without_absent_files(source)
        if skips_missing_files and error.is_tolerable and other_files:
            inputs.missing_file_error = error
            inputs.warnings.append(notes.SESSION_MISSING)
            read_sessions(inputs, structs.replace(request, source=other_files), history, skips_missing_files=False)
        else:
            inputs.no_session_error = error
        return

    if request.runs_are_stored and history.has_places:
        inputs.runs, inputs.originals = [with_requested_job(run, place) for run in runs], runs
        return
    if not (found.thresholds.prices or found.thresholds.fields):  # so the job that measured them missed nothing
        runs = [run.without_note(PRICES_UNREAD) for run in runs]
    inputs.runs = place_runs([sanitize(run, keep_place=not place.replaces_own_place) for run in runs], place)


def read_variants(inputs: CheckInputs, request: CheckRequest, history: History) -> None:
    """Reads the baseline, the diff and the spend under each budget, for each set of thresholds that applies."""
    inputs.variants = [_read_variant(request, history, inputs.found.thresholds, inputs.runs)]
    if inputs.found.is_untrusted:
        inputs.variants.append(_read_variant(request, history, Thresholds(), inputs.runs))


def _read_variant(request: CheckRequest, history: History, thresholds: Thresholds, runs: list[Run]) -> JudgeInputs:
    if runs:
        variant = _read_for_runs(request, history, thresholds, runs)
    else:
        variant = _read_without_runs(request, history, thresholds)

    stored = chain(variant.stored, *variant.stored_by_series.values())
    if request.place.repository and history.has_places and any(not run.repository for run in stored):
        variant.counts_unnamed_runs = history.owns_unnamed_runs(request.place.repository)

    if variant.runs or variant.was_refused:
        try:
            variant.budget_uses = read_budget_uses(history, variant.runs, thresholds, request.place)
        except HistoryError as error:
            log.warning("%s", error)
            variant.warnings.append(notes.budgets_not_applied(error.cause or "the history could not be read"))
            variant.budgets_error = UnappliedLimit(variant.warnings[-1])
    # Without its pull request, a run counts in no budget of one. If it may be a fork's, it is not saved for any.
    place, budgets = request.place, thresholds.rules(runs[0].series).budgets if runs else ()
    if place.pull_request_unknown and any(place.may_be_fork or each.kind == "pull_request" for each in budgets):
        variant.budgets_error = UnappliedLimit(notes.budgets_not_applied("the pull request could not be looked up"))
    return variant


def _read_for_runs(request: CheckRequest, history: History, thresholds: Thresholds, runs: list[Run]) -> JudgeInputs:
    loader = BaselineLoader(history, runs, thresholds, request.place, runs_are_stored=request.runs_are_stored)
    stored = loader.load_for_verdict()
    runs, diffs, diff_error = attach_diffs(runs, stored, request.change, thresholds)
    variant = JudgeInputs(thresholds=thresholds, runs=runs, suite=request.suite, stored=stored, diffs=diffs)

    series = runs[0].series
    with suppress(HistoryError):  # these are only hints, and must not undo a verdict
        if series and history.has_places:
            if request.shares_series_with_step or (request.may_share_series_with_job and _has_sibling(runs, stored)):
                variant.notes.append(notes.shared_series(series))
            variant.notes += notes.suggest_earlier_name(history, series, runs, stored, thresholds)
        if request.suggests_options:
            variant.notes += notes.suggest_options(history, series, stored, thresholds, request.place)
    if diff_error:
        _record_diff_error(variant, diff_error)
    else:
        _add_other_jobs_if_affected(variant, request, history)
    return variant


def _has_sibling(runs: list[Run], stored: list[Run]) -> bool:
    """Whether the job has another stored run from the same CI run."""
    url, ids = runs[0].run_url, {run.id for run in runs}
    return bool(url) and any(run.run_url == url and run.id not in ids for run in stored)


def _read_without_runs(request: CheckRequest, history: History, thresholds: Thresholds) -> JudgeInputs:
    source = request.source
    if isinstance(source, NoAgent) and not (source.was_searched or source.missing_session):  # `mode: estimate`
        variant = _read_diff(request, history, thresholds)
        if source.any_series:
            _add_other_jobs(variant, request, history)
            if with_runs := {name: runs for name, runs in variant.stored_by_series.items() if runs}:
                variant.stored_by_series = with_runs  # the step's own job may be there only to estimate
        return variant

    remarks = [] if request.was_refused else [NO_SESSION_FOUND]
    try:
        variant = _read_diff(request, history, thresholds)
        variant.notes = remarks
        _add_other_jobs_if_affected(variant, request, history)
    except GitHubError as error:
        variant = JudgeInputs(thresholds=thresholds, notes=remarks)
        _record_diff_error(variant, error)
    return structs.replace(variant, no_agent_ran=True, was_refused=request.was_refused)


def _record_diff_error(variant: JudgeInputs, error: GitHubError) -> None:
    note = notes.diff_not_read(error)
    if error.status in (403, 404):  # a job that lacks the permission has chosen to do without the diff
        variant.notes.append(note)
    else:
        variant.warnings.append(note)
        variant.diff_error = type(error)(note, error.status)


def _read_diff(request: CheckRequest, history: History, thresholds: Thresholds) -> JudgeInputs:
    """Reads the diff for the step's own job, and the runs to price it with."""
    variant = JudgeInputs(thresholds=thresholds, example_run=placeholder_run(request.place))
    if request.change is None:
        variant.notes.append(notes.NO_PULL_REQUEST)
        return variant
    series = variant.example_run.series
    variant.stored_by_series = {series: _read_month(series, request.place, history, thresholds)}
    variant.diffs = read_diffs(request.change, variant.stored_by_series, thresholds)
    return variant


def _read_month(series: str | None, place: Place, history: History, thresholds: Thresholds) -> list[Run]:
    examples = place_runs([placeholder_run(place)], Place(series=series))
    return BaselineLoader(history, examples, thresholds, place).load_with_last_month()


def _add_other_jobs(variant: JudgeInputs, request: CheckRequest, history: History) -> None:
    """Adds the repository's other jobs, with the diff for each."""
    if request.change is None or not history.has_places:
        return
    place = request.place
    if variant.runs:  # on the command line, only the run may name the repository
        place = structs.replace(place, repository=variant.runs[0].repository)
    variant.example_run = placeholder_run(place)
    thresholds, own = variant.thresholds, {*variant.stored_by_series, *(run.series for run in variant.runs)}
    names = [name for name in _recent_series(history, place, thresholds) if name not in own]
    if len(names) > _MAX_ESTIMATED_SERIES:
        variant.notes.append(notes.series_not_priced(len(names) - _MAX_ESTIMATED_SERIES))
    stored: dict[str | None, list[Run]] = {
        name: _read_month(name, place, history, thresholds) for name in names[:_MAX_ESTIMATED_SERIES]
    }
    variant.diffs = {**variant.diffs, **read_diffs(request.change, stored, thresholds, others=stored)}
    variant.stored_by_series |= stored


def _add_other_jobs_if_affected(variant: JudgeInputs, request: CheckRequest, history: History) -> None:
    """An ordinary pull request costs no further request, and an error leaves the verdict on the step's own job."""
    thresholds = variant.thresholds
    if not (variant.diffs or any(thresholds.rules(name).setup.is_on for name in (None, *thresholds.series))):
        return
    try:
        changes_own_setup = any(diff.setup_paths for diff in variant.diffs.values())
        if changes_own_setup or may_change_setup(request.change, of_any_job=True):
            _add_other_jobs(variant, request, history)
    except CiBenchError as error:
        log.warning("%s", error)
        variant.notes.append(notes.other_jobs_not_priced(error))


def _recent_series(history: History, place: Place, thresholds: Thresholds) -> list[str]:
    """Returns the jobs that ran in the last month, the most expensive first."""
    since = datetime.now(UTC) - MONTH
    stored = rename_runs(load_since(history, None, place.repository, since), thresholds.earlier_names)
    recent = [run for run in stored if run.date and run.date > since]
    spend = {
        series: sum(run.cost_usd or 0 for run in runs) for (series, _), runs in by_series(recent).items() if series
    }
    return sorted(spend, key=lambda series: -spend[series])


def read_diff_without_session(inputs: CheckInputs, request: CheckRequest, history: History) -> None:
    """Reads the diff of a job whose session is missing. If there is none to read, the missing session is the error."""
    found, variant = inputs.found, None
    if request.change and not found.is_incomplete:
        with suppress(GitHubError, HistoryError):
            variant = _read_diff(request, history, Thresholds() if found.is_untrusted else found.thresholds)
    if variant is None:
        inputs.read_error = inputs.no_session_error
        return

    _add_other_jobs_if_affected(variant, request, history)
    variant.no_agent_ran, inputs.variants = True, [variant]
    changes_workflow = request.change and variant.diffs and request.change().changes_workflow
    is_strict = found.thresholds.rules(request.place.series).strict
    if changes_workflow and isinstance(request.source, NoAgent) and not is_strict:
        inputs.workflow_blocks_agent = True
        variant.notes.append(notes.WORKFLOW_CHANGED)


def drop_harmless_error(inputs: CheckInputs, request: CheckRequest) -> None:
    """Clears an error from the history or the thresholds, if nothing needs them.

    Forks and Dependabot run no agent, and lack the secrets for a shared history or policy.
    """
    error = inputs.read_error
    if not isinstance(error, ThresholdsError | HistoryError) or not error.is_tolerable:
        return
    if inputs.broken_thresholds or not _has_nothing_to_judge(request):
        return
    log.warning("%s", error)
    remarks = [NO_SESSION_FOUND, notes.nothing_to_judge(error)]
    inputs.variants = [JudgeInputs(thresholds=Thresholds(), no_agent_ran=True, notes=remarks)]
    inputs.found, inputs.read_error = FoundThresholds(Thresholds()), None


def _has_nothing_to_judge(request: CheckRequest) -> bool:
    """Whether no agent ran, and the pull request does not change the setup either."""
    source = request.source
    if request.guards.have_stopped or request.guards.have_seen_agent:
        return False
    found_none_here = isinstance(source, FoundSessions) and source.is_empty
    found_none_earlier = isinstance(source, NoAgent) and source.was_searched
    return (found_none_here or found_none_earlier) and not may_change_setup(request.change)


def add_common_notes(inputs: CheckInputs, request: CheckRequest) -> None:
    """Adds the notes and warnings that apply to every variant."""
    if inputs.broken_thresholds:
        inputs.notes.append(notes.broken_thresholds(inputs.broken_thresholds))
    if request.place.pull_request_unknown:
        inputs.warnings.append(notes.PULL_REQUEST_UNKNOWN)

    runs = inputs.variants[0].runs if inputs.variants else inputs.runs
    jobs = dict.fromkeys(run.series for run in runs or [placeholder_run(request.place)])
    inputs.notes += dict.fromkeys(filter(None, (describe_overrides(inputs.found.thresholds, job) for job in jobs)))
    if isinstance(request.source, FoundSessions):
        inputs.notes += discovery_notes(request.source.found, has_runs=bool(runs))
    for guard_series, series in dict.fromkeys((run.guard_series, run.series) for run in runs):
        if guard_series and series and guard_series != series:
            inputs.notes.append(note_on_series_mismatch(guard_series, series))


def read_last_month(inputs: CheckInputs, request: CheckRequest, history: History) -> bool:
    """Extends the stored runs to a whole month. Returns whether that added any."""
    has_grown = False
    for variant in inputs.variants:
        loader = BaselineLoader(history, variant.runs, variant.thresholds, request.place, request.runs_are_stored)
        if loader.verdict_needs_month:  # it has been read already
            continue
        with suppress(HistoryError):  # the month only adds detail, and must not undo a verdict
            stored = loader.load_with_last_month()
            if len(stored) > len(variant.stored):
                variant.stored, has_grown = stored, True
    inputs.skipped = history.skipped()
    return has_grown


def read_label(
    inputs: CheckInputs, request: CheckRequest, history: History, pull_request: "PullRequest | None"
) -> bool:
    """Sets the label, and what it accepts. Returns False if it is off, so that nothing has changed."""
    state, own_runs = CommentState(), []
    if pull_request:
        inputs.label, state = pull_request.read_label()
    if inputs.label.state == "on" and not state.covered:  # only then does the history matter
        variant = inputs.variants[0]
        try:
            own_runs = load_pull_request_runs(
                history, variant.runs, variant.thresholds, runs_are_stored=request.runs_are_stored
            )
        except HistoryError as error:
            log.warning("%s", error)
            inputs.label = Label("unknown", inputs.label.name)
    inputs.acceptance = find_acceptance(inputs.label, state, own_runs, request.place)
    inputs.skipped = history.skipped()
    return inputs.label.state != "off"
