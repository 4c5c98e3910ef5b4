"""`report`: the month's spend, what changed, and each job's runs, as one HTML page."""

from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from ci_bench.check.context import contexts_by_series
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.finding import resolve_thresholds
from ci_bench.core import files
from ci_bench.core.errors import needs_extra
from ci_bench.core.place import mark_default_branch
from ci_bench.core.text import counted
from ci_bench.history.aliases import merge_earlier_names
from ci_bench.history.combined import CombinedHistory
from ci_bench.spend.command import present_names_of, renamed
from ci_bench.spend.export import ExportRequest, read_sessions
from ci_bench.spend.page.content import breakdown_of, month_until, timelines
from ci_bench.spend.snapshot import jobs_by_model, merge_costs
from ci_bench.spend.sums import add_up
from ci_bench.spend.wording import HasGaps

if TYPE_CHECKING:
    from ci_bench.github.client import GitHub


class PageRequest(Struct, frozen=True, kw_only=True):
    export: ExportRequest
    thresholds: ThresholdsSource
    default_branch: str | None
    output: Path
    now: datetime


def write_page(request: PageRequest, history: CombinedHistory, github: "GitHub | None" = None) -> int:
    """Returns how many runs the page was made from."""
    with needs_extra("report", "The HTML report"):
        from ci_bench.spend.page.content import Content
        from ci_bench.spend.page.html import page

    thresholds, window = resolve_thresholds(request.thresholds).thresholds, request.export.window
    sessions = read_sessions(request.export, history, github)
    sums = add_up(sessions.runs, breakdown_of(window))
    sums = renamed(sums, present_names_of({cell.job for cell in sums.cells}, thresholds))
    runs = mark_default_branch(merge_earlier_names(sessions.runs, thresholds.earlier_names), request.default_branch)
    content = Content(
        window=window,
        month=month_until(window.as_of, sums, thresholds, request.now),
        timelines=timelines(runs, contexts_by_series(thresholds), window, request.export.progress),
        by_model=jobs_by_model(runs, window),
        merge_costs=merge_costs(runs, window, sessions.merges.merged),
        gaps=HasGaps(history.empty_ones(), request.export.repository, sums.undated_runs, *history.skipped()),
        merge_notes=sessions.merges.notes,
        latest_run=runs[-1].date if runs else None,
        has_later_runs=sessions.has_later_runs,
    )
    files.write_output(request.output, page(content))
    return len(runs)


def wrote_page(path: object, runs: int) -> str:
    return f"Wrote {path} from {counted(runs, 'run')}"
