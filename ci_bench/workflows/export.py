"""`export`: what each model and series has cost over a window of days."""

import logging
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from ci_bench.history.long_names import merge_long_names
from ci_bench.history.protocol import Query
from ci_bench.history.several import Several
from ci_bench.judging.sessions import fullest_records
from ci_bench.model.run import Run
from ci_bench.progress import Progress, silent
from ci_bench.render.snapshot import empty_history_notes, snapshot_notes
from ci_bench.summaries.snapshot import Gaps, PullRequestKey, Snapshot, Window, runs_by_pull_request, take_snapshot
from ci_bench.text.phrases import counted

if TYPE_CHECKING:
    from ci_bench.github.client import GitHub

log = logging.getLogger(__name__)


class ExportRequest(Struct, frozen=True, kw_only=True):
    window: Window
    repository: str | None = None
    repository_of_unnamed_runs: str | None = None  # for asking GitHub about their pull requests
    progress: Progress = silent


class Export(NamedTuple):
    snapshot: Snapshot
    runs: list[Run]  # all of them up to the window's end, oldest first
    gaps: Gaps
    merge_notes: list[str]  # what GitHub could not tell
    has_later_runs: bool


def export(request: ExportRequest, history: Several, github: "GitHub | None" = None) -> Export:
    """With `github`, it asks which of the pull requests were merged."""
    # Every repository is read, since only another record of a session may say whose it is.
    sessions = fullest_records(history.read(Query()))
    if request.repository:
        sessions = Query(repository=request.repository).answer(sessions)
    runs = request.window.runs_until_its_end(merge_long_names(sessions))
    merged = _merged_pull_requests(github, runs, request) if github else []
    snapshot, gaps = take_snapshot(runs, request.window, merged)
    snapshot.notes = snapshot_notes(snapshot, gaps) + empty_history_notes(history.empty_ones())
    return Export(snapshot, runs, gaps, [], has_later_runs=len(sessions) > len(runs))


def _merged_pull_requests(github: "GitHub", runs: list[Run], request: ExportRequest) -> list[PullRequestKey]:
    from ci_bench.github.repository import merged_among

    keys_by_address: dict[tuple[str, int], PullRequestKey] = {}
    without_repository = 0
    for key, own_runs in runs_by_pull_request(runs, request.window).items():
        if any(run.merged for run in own_runs):
            continue
        repository = key.repository or request.repository_of_unnamed_runs
        if repository:
            keys_by_address[repository, key.number] = key
        else:
            without_repository += 1
    if without_repository:
        unnamed = counted(without_repository, "pull request")
        log.warning("%s with no repository cannot be looked up; pass --repository", unnamed)

    addresses = request.progress(keys_by_address, len(keys_by_address), "Asking GitHub")
    return [keys_by_address[address] for address in merged_among(github, addresses)]
