"""`report`: the history as one HTML page."""

from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from ci_bench.config.files import ThresholdsSource
from ci_bench.errors import needs_extra
from ci_bench.history.earlier_names import merge_earlier_names
from ci_bench.history.protocol import History
from ci_bench.model.place import mark_default_branch
from ci_bench.render import files
from ci_bench.summaries.timelines import timelines
from ci_bench.workflows.export import ExportRequest, export
from ci_bench.workflows.terms import terms_by_series
from ci_bench.workflows.thresholds import thresholds_from

if TYPE_CHECKING:
    from ci_bench.github.client import GitHub


class PageRequest(Struct, frozen=True, kw_only=True):
    export: ExportRequest
    thresholds: ThresholdsSource
    default_branch: str | None
    output: Path


def write_page(request: PageRequest, history: History, github: "GitHub | None" = None) -> int:
    """Returns how many runs the page was made from."""
    with needs_extra("report", "The HTML report"):
        from ci_bench.render.html import page

    thresholds = thresholds_from(request.thresholds).thresholds
    snapshot, runs = export(request.export, history, github)
    runs = mark_default_branch(merge_earlier_names(runs, thresholds.earlier_names), request.default_branch)
    series = timelines(runs, terms_by_series(thresholds), request.export.window, request.export.progress)
    files.write(request.output, page(snapshot, series))
    return len(runs)
