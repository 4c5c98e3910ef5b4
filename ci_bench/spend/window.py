"""Loads what `export` and `report` work from: the runs up to the end of a window, and which pull requests merged."""

from collections import defaultdict
from datetime import date, timedelta
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct, field

from ci_bench.core.errors import GitHubError
from ci_bench.core.progress import Progress
from ci_bench.core.run import Run
from ci_bench.core.text import code, counted, list_first_names
from ci_bench.history.names import runs_to_count
from ci_bench.history.store import CombinedHistory, EarlierNames, Query
from ci_bench.history.sums import Period
from ci_bench.spend.wording import Omissions

if TYPE_CHECKING:
    from ci_bench.github.client import GitHub

_REQUIRED_ACCESS = "a GITHUB_TOKEN with `pull-requests: read`"


class ReportWindow(Struct, frozen=True):
    """The days to cover, in UTC, and how many runs a row needs to be shown."""

    as_of: date  # the last day
    days: int
    min_pair_runs: int  # of one model in one job, within the window
    min_model_runs: int  # of one model, in the whole history

    @property
    def period(self) -> Period:
        return Period(self.as_of - timedelta(days=self.days - 1), self.as_of)

    def includes(self, run: Run) -> bool:
        """Checks only the window's start, since `load_window` drops later runs. An undated run is included."""
        started = run.date
        return started is None or (self.as_of - started.date()).days < self.days


class PullRequestKey(NamedTuple):
    repository: str  # empty if the runs name none
    number: int


class LoadedWindow(Struct, kw_only=True):
    window: ReportWindow
    runs: list[Run]  # under their jobs' current names, oldest first. Includes undated runs, and earlier ones
    unnamed_runs: list[Run]  # not counted for the repository that was asked for, but part of its baselines
    has_later_runs: bool
    omissions: Omissions
    merged: set[PullRequestKey] = field(default_factory=set)  # according to GitHub; runs can also be marked as merged
    merge_notes: list[str] = field(default_factory=list)


def load_window(
    history: CombinedHistory, window: ReportWindow, repository: str | None, earlier_names: EarlierNames
) -> LoadedWindow:
    stored = history.read(Query())
    if repository:
        stored = Query(repository=repository).answer(stored)
    so_far = [run for run in stored if not run.date or run.date.date() <= window.as_of]
    runs, unnamed = runs_to_count(history, so_far, repository, earlier_names)
    counts = sum(map(window.includes, unnamed)), sum(run.date is None for run in runs)
    return LoadedWindow(
        window=window,
        runs=runs,
        unnamed_runs=unnamed,
        has_later_runs=len(stored) > len(so_far),
        omissions=Omissions(history.empty_history_names(), repository, *counts, *history.skipped()),
    )


def group_by_pull_request(runs: list[Run], window: ReportWindow) -> dict[PullRequestKey, list[Run]]:
    """Returns the pull requests that have a run in the window, each with all of its runs."""
    groups: dict[PullRequestKey, list[Run]] = defaultdict(list)
    for run in runs:
        if run.pull_request:
            groups[PullRequestKey(run.scope, run.pull_request)].append(run)
    return {key: group for key, group in groups.items() if any(map(window.includes, group))}


def look_up_merges(loaded: LoadedWindow, github: "GitHub", default_repository: str | None, progress: Progress) -> None:
    """Asks GitHub about the pull requests that no run marks as merged, and fills in `merged` and `merge_notes`.

    Only a rejected token is an error. After any other failure the pull requests stay unknown, and a note says so.
    """
    from ci_bench.github.repository import merge_states

    wanted: dict[str, list[PullRequestKey]] = defaultdict(list)
    for key, runs in group_by_pull_request(loaded.runs, loaded.window).items():
        if not any(run.merged for run in runs):
            wanted[key.repository or (default_repository or "").lower()].append(key)
    without_repository = wanted.pop("", [])

    unknown: dict[str, dict[str, int]] = defaultdict(dict)  # counts of pull requests, by cause and repository
    outage = ""  # set at the rate limit, or when GitHub does not answer. No more requests are made then
    for repository, keys in progress(wanted.items(), len(wanted), "Asking GitHub"):
        states: dict[int, bool] = {}
        cause = outage
        try:
            if not outage:
                for number, is_merged in merge_states(github, repository, {key.number for key in keys}):
                    states[number] = is_merged
        except GitHubError as error:
            advice = error.advice(_REQUIRED_ACCESS)
            if error.status == 401:
                raise GitHubError(
                    f"--github cannot look up which pull requests were merged ({error}); {advice}"
                ) from None
            cause = f"The look-up failed ({code(str(error), 200)}); {advice}"
            outage = cause if error.status is None else ""
        loaded.merged.update(key for key in keys if states.get(key.number))
        unanswered = sum(key.number not in states for key in keys)
        if unanswered:
            unknown[cause][repository] = unanswered

    for cause, counts in unknown.items():
        pull_requests = f"{counted(sum(counts.values()), 'pull request')} of {list_first_names(counts)}"
        loaded.merge_notes.append(f"This leaves out {pull_requests}, which may or may not be merged. {cause}.")
    if without_repository:
        pull_requests = counted(len(without_repository), "pull request")
        loaded.merge_notes.append(f"{pull_requests} with no repository cannot be looked up; pass `--repository`.")
