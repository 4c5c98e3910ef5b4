"""`export`: what each model and series has cost over a window of days.

Asks GitHub which pull requests were merged. What it cannot tell stays unknown, and a note says so.

The export as text.
"""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct
from rich.console import RenderableType

from ci_bench.core import figures
from ci_bench.core.console import table
from ci_bench.core.errors import GitHubError
from ci_bench.core.progress import Progress, silent
from ci_bench.core.run import Run
from ci_bench.core.text import clean_name, code, counted, first_names
from ci_bench.history.aliases import merge_long_names
from ci_bench.history.combined import CombinedHistory
from ci_bench.history.ledger import fullest_records
from ci_bench.history.store import Query
from ci_bench.spend.snapshot import (
    Gaps,
    JobRow,
    PullRequestKey,
    Role,
    Snapshot,
    Window,
    runs_by_pull_request,
    take_snapshot,
)
from ci_bench.spend.wording import HasGaps, money, scope_notes

if TYPE_CHECKING:
    from ci_bench.github.client import GitHub
_TO_READ_MERGES = "a GITHUB_TOKEN with `pull-requests: read`"


def merges_unknown(counts: Mapping[str, int], cause: str) -> str:
    """`counts` are of pull requests, by repository."""
    pull_requests = counted(sum(counts.values()), "pull request")
    return f"Not known to be merged or not, and so left out: {pull_requests} of {first_names(counts)}. {cause}."


def why_merges_are_unknown(error: GitHubError) -> str:
    return f"The look-up failed ({code(str(error), 200)}); {error.advice(_TO_READ_MERGES)}"


def merges_refused(error: GitHubError) -> str:
    return f"merges cannot be looked up ({error}); {error.advice(_TO_READ_MERGES)}"


def merges_without_a_repository(count: int) -> str:
    return f"{counted(count, 'pull request')} with no repository cannot be looked up; pass `--repository`."


class Merges(NamedTuple):
    merged: list[PullRequestKey]
    notes: list[str]


def ask_about_merges(
    github: "GitHub | None",
    runs: list[Run],
    window: Window,
    repository_of_unnamed_runs: str | None = None,
    progress: Progress = silent,
) -> Merges:
    """About the window's pull requests of which no run is marked as merged. Only a wrong token is an error."""
    if github is None:
        return Merges([], [])
    from ci_bench.github.repository import merge_states

    wanted: dict[str, list[PullRequestKey]] = defaultdict(list)
    for key, own_runs in runs_by_pull_request(runs, window).items():
        if not any(run.merged for run in own_runs):
            wanted[key.repository or (repository_of_unnamed_runs or "").lower()].append(key)
    unnamed = wanted.pop("", [])

    merged: list[PullRequestKey] = []
    unknown: dict[str, dict[str, int]] = defaultdict(dict)  # how many, by cause and repository
    outage = ""  # at the rate limit, or once GitHub gives no answer, nothing more is asked
    for repository, keys in progress(wanted.items(), len(wanted), "Asking GitHub"):
        states: dict[int, bool] = {}
        cause = outage
        try:
            if not outage:
                for number, is_merged in merge_states(github, repository, {key.number for key in keys}):
                    states[number] = is_merged
        except GitHubError as error:
            if error.status == 401:
                raise GitHubError(merges_refused(error)) from None
            cause = why_merges_are_unknown(error)
            outage = cause if error.status is None else ""
        merged += [key for key in keys if states.get(key.number)]
        unanswered = sum(key.number not in states for key in keys)
        if unanswered:
            unknown[cause][repository] = unanswered

    remarks = [merges_unknown(counts, cause) for cause, counts in unknown.items()]
    if unnamed:
        remarks.append(merges_without_a_repository(len(unnamed)))
    return Merges(merged, remarks)


_FIGURES = ("Runs", "Median", "p90", "p90 ÷ median", "Streak", "Total", "Input", "Output", "Duration")
_SEE_SPEND = "These rows need not add up to the total. For sums that do, run `ci-bench spend`."


def snapshot_parts(snapshot: Snapshot) -> Iterator[RenderableType]:
    total = amount(snapshot.total_cost_usd, "no recorded cost")
    yield f"{snapshot.window_days} days to {snapshot.as_of}: {counted(snapshot.runs_in_window, 'run')}, {total}."
    merged = snapshot.cost_per_merged_pr
    if merged.median is not None:
        yield f"Median cost of a merged pull request: {amount(merged.median)}, over {merged.n:,}."
    if snapshot.models:
        yield from ("", _table(snapshot), "")
        yield textwrap.fill(_legend(snapshot), 110)
    yield from snapshot.notes
    if snapshot.runs_in_window:
        yield _SEE_SPEND


def amount(usd: float | None, unknown: str = "—") -> str:
    """In cents, unless it is less than ten of them."""
    if usd is None or 0 < usd < 0.1:
        return figures.figure("cost_usd", usd, unknown)
    return money(usd)


def _table(snapshot: Snapshot) -> RenderableType:
    if len({row.repository for row in snapshot.jobs}) > 1:
        return table(("Model", "Job", "Repository", *_FIGURES), _rows_by_repository(snapshot), left=(0, 1, 2))
    rows = (
        [clean_name(model), clean_name(series), *_cells(role)]
        for model, entry in snapshot.models.items()
        for series, role in entry.roles.items()
    )
    return table(("Model", "Job", *_FIGURES), rows, left=(0, 1))


def _rows_by_repository(snapshot: Snapshot) -> Iterator[list[str]]:
    """Jobs of one name have a row together too, since each alone may be thin."""
    jobs: dict[tuple[str, str], list[JobRow]] = defaultdict(list)
    for row in snapshot.jobs:
        jobs[row.model, row.series].append(row)
    for model, entry in snapshot.models.items():
        for series, role in entry.roles.items():
            names = [clean_name(model), clean_name(series)]
            if len(jobs[model, series]) != 1:
                yield [*names, "(all)", *_cells(role)]
            for row in jobs[model, series]:
                yield [*names, clean_name(row.repository or "(none)"), *_cells(row.figures)]


def _cells(role: Role | None) -> list[str]:
    if role is None:
        return ["thin", *["—"] * (len(_FIGURES) - 1)]
    return [
        f"{role.runs:,}",
        amount(role.cost_usd.median),
        amount(role.cost_usd.p90),
        "—" if role.p90_to_median is None else f"{role.p90_to_median:.1f}×",
        "—" if role.longest_streak_above_p90 is None else f"{role.longest_streak_above_p90:,}",
        amount(role.total_cost_usd),
        figures.figure("input_tokens", role.input_tokens.median),
        figures.figure("output_tokens", role.output_tokens.median),
        figures.figure("duration_ms", role.duration_ms.median),
    ]


def _legend(snapshot: Snapshot) -> str:
    return (
        "Median and p90 are the cost of one run; a high ratio of the two is a long tail. Streak is the most runs in a "
        "row above p90. Input (uncached), output and duration are medians. "
        f'"thin" is fewer than {counted(snapshot.min_pair_runs, "run")} in the window.'
    )


def snapshot_notes(snapshot: Snapshot, gaps: Gaps) -> list[str]:
    notes = []
    all_models = len(snapshot.models) + gaps.models_left_out
    if not all_models:
        notes.append(f"The history holds no runs up to {snapshot.as_of}.")
    if gaps.models_left_out:
        notes.append(
            f"{gaps.models_left_out} of {all_models} models left out: fewer than {snapshot.min_model_runs} runs in all."
        )
    if gaps.unpriced_runs:
        notes.append(f"The cost of {counted(gaps.unpriced_runs, 'run')} is unknown, so sums are lower bounds.")
    if gaps.unpriced_merges:
        notes.append(f"The cost of {counted(gaps.unpriced_merges, 'merged pull request')} is unknown.")
    return notes


def empty_history_notes(names: Sequence[str]) -> list[str]:
    return scope_notes(HasGaps(empty_histories=names))


class ExportRequest(Struct, frozen=True, kw_only=True):
    window: Window
    repository: str | None = None
    repository_of_unnamed_runs: str | None = None  # for asking GitHub about their pull requests
    progress: Progress = silent


class Sessions(NamedTuple):
    runs: list[Run]  # all of them up to the window's end, oldest first
    merges: Merges
    has_later_runs: bool


def export(request: ExportRequest, history: CombinedHistory, github: "GitHub | None" = None) -> Snapshot:
    runs, merges, _ = read_sessions(request, history, github)
    snapshot, gaps = take_snapshot(runs, request.window, merges.merged)
    snapshot.notes = snapshot_notes(snapshot, gaps) + merges.notes + empty_history_notes(history.empty_ones())
    return snapshot


def read_sessions(request: ExportRequest, history: CombinedHistory, github: "GitHub | None") -> Sessions:
    """Each session once. With `github`, it asks which of the pull requests were merged."""
    # Every repository is read, since only another record of a session may say whose it is.
    sessions = fullest_records(history.read(Query()))
    if request.repository:
        sessions = Query(repository=request.repository).answer(sessions)
    runs = request.window.runs_until_its_end(merge_long_names(sessions))
    merges = ask_about_merges(github, runs, request.window, request.repository_of_unnamed_runs, request.progress)
    return Sessions(runs, merges, has_later_runs=len(sessions) > len(runs))
