"""A cost gate for AI coding agents in CI."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "1.0.0"

if TYPE_CHECKING:
    from ci_bench.errors import CiBenchError as CiBenchError
    from ci_bench.judging import judge as judge
    from ci_bench.measuring import measure as measure
    from ci_bench.report import Report as Report
    from ci_bench.run import Run as Run
    from ci_bench.thresholds import Thresholds as Thresholds
    from ci_bench.thresholds_file import load_thresholds as load_thresholds
    from ci_bench.trace_stats import FieldStats as FieldStats
    from ci_bench.trace_stats import TraceStatsError as TraceStatsError
    from ci_bench.trace_stats import field_stats as field_stats
    from ci_bench.trace_stats import load_jsonl as load_jsonl
    from ci_bench.trace_stats import multi_field_stats as multi_field_stats

# Imported on first use, so that a command loads only the libraries that it needs.
_HOMES = {
    "CiBenchError": "errors",
    "FieldStats": "trace_stats",
    "Report": "report",
    "Run": "run",
    "Thresholds": "thresholds",
    "TraceStatsError": "trace_stats",
    "field_stats": "trace_stats",
    "judge": "judging",
    "load_jsonl": "trace_stats",
    "load_thresholds": "thresholds_file",
    "measure": "measuring",
    "multi_field_stats": "trace_stats",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ci_bench' has no attribute {name!r}")
    return getattr(import_module(f"ci_bench.{_HOMES[name]}"), name)
