"""What the page is made from."""

from datetime import datetime

from msgspec import Struct

from ci_bench.render import spend_words
from ci_bench.summaries.month import Month
from ci_bench.summaries.snapshot import ByModel, MergeCosts, Window
from ci_bench.summaries.timelines import Timeline


class Content(Struct, kw_only=True):
    window: Window
    month: Month
    timelines: list[Timeline]
    by_model: ByModel
    merge_costs: MergeCosts
    gaps: spend_words.Gaps
    merge_notes: list[str]
    latest_run: datetime | None  # up to the window's end
    has_later_runs: bool
