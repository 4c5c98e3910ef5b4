"""`export`: what each model and series has cost over a window of days."""

from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from ci_bench.history.long_names import merge_long_names
from ci_bench.history.protocol import Query
from ci_bench.history.several import Several
from ci_bench.judging.sessions import fullest_records
from ci_bench.model.run import Run
from ci_bench.progress import Progress, silent
from ci_bench.render.snapshot import empty_history_notes, snapshot_notes
from ci_bench.summaries.snapshot import Snapshot, Window, take_snapshot
from ci_bench.workflows.merges import Merges, ask_about_merges

if TYPE_CHECKING:
    from ci_bench.github.client import GitHub


class ExportRequest(Struct, frozen=True, kw_only=True):
    window: Window
    repository: str | None = None
    repository_of_unnamed_runs: str | None = None  # for asking GitHub about their pull requests
    progress: Progress = silent


class Sessions(NamedTuple):
    runs: list[Run]  # all of them up to the window's end, oldest first
    merges: Merges
    has_later_runs: bool


def export(request: ExportRequest, history: Several, github: "GitHub | None" = None) -> Snapshot:
    runs, merges, _ = read_sessions(request, history, github)
    snapshot, gaps = take_snapshot(runs, request.window, merges.merged)
    snapshot.notes = snapshot_notes(snapshot, gaps) + merges.notes + empty_history_notes(history.empty_ones())
    return snapshot


def read_sessions(request: ExportRequest, history: Several, github: "GitHub | None") -> Sessions:
    """Each session once. With `github`, it asks which of the pull requests were merged."""
    # Every repository is read, since only another record of a session may say whose it is.
    sessions = fullest_records(history.read(Query()))
    if request.repository:
        sessions = Query(repository=request.repository).answer(sessions)
    runs = request.window.runs_until_its_end(merge_long_names(sessions))
    merges = ask_about_merges(github, runs, request.window, request.repository_of_unnamed_runs, request.progress)
    return Sessions(runs, merges, has_later_runs=len(sessions) > len(runs))
