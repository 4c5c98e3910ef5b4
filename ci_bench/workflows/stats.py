"""`stats`: the distribution of numeric fields in a JSONL file."""

from collections.abc import Sequence
from pathlib import Path

from msgspec import Struct

from ci_bench.summaries import trace_stats
from ci_bench.summaries.trace_stats import Distribution, Method
from ci_bench.text.escape import clean


class StatsRequest(Struct, frozen=True, kw_only=True):
    file: Path | None  # None is standard input
    fields: Sequence[str]
    conditions: Sequence[tuple[str, str]] = ()  # keys, and the value that each must have
    group_by: str | None = None
    method: Method = "nearest"


def distributions(request: StatsRequest) -> dict[str, dict[str, Distribution]]:
    """By group, then by field. Without `group_by` there is one group, whose name is empty."""
    events = trace_stats.matching(trace_stats.stream_jsonl(request.file), request.conditions)
    groups = trace_stats.values_by_group(events, request.fields, request.group_by)
    return {
        clean(group, 200): {
            field: Distribution(trace_stats.summarise(field, values, request.method), values)
            for field, values in groups[group].items()
        }
        for group in sorted(groups)
    }
