"""`export`: what each model and series has cost over a window of days."""

from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from ci_bench.history.long_names import merge_long_names
from ci_bench.history.protocol import History, Query
from ci_bench.model.run import Run
from ci_bench.progress import Progress, silent
from ci_bench.render.snapshot import snapshot_notes
from ci_bench.summaries.snapshot import Snapshot, Window, take_snapshot
from ci_bench.workflows.merges import ask_about_merges

if TYPE_CHECKING:
    from ci_bench.github.client import GitHub


class ExportRequest(Struct, frozen=True, kw_only=True):
    window: Window
    repository: str | None = None
    repository_of_unnamed_runs: str | None = None  # for asking GitHub about their pull requests
    progress: Progress = silent


class Export(NamedTuple):
    snapshot: Snapshot
    runs: list[Run]  # all of them up to the window's end, oldest first


def export(request: ExportRequest, history: History, github: "GitHub | None" = None) -> Export:
    """With `github`, it asks which of the pull requests were merged."""
    stored = merge_long_names(history.read(Query(repository=request.repository)))
    runs = request.window.runs_until_its_end(stored)
    merges = ask_about_merges(github, runs, request.window, request.repository_of_unnamed_runs, request.progress)
    snapshot, gaps = take_snapshot(runs, request.window, merges.merged)
    snapshot.notes = snapshot_notes(snapshot, gaps) + merges.notes
    return Export(snapshot, runs)
