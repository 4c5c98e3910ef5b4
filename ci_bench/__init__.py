"""A cost gate for AI coding agents in CI. The names exported here are the Python API."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "1.0.0"

if TYPE_CHECKING:
    from ci_bench.config.thresholds import Thresholds as Thresholds
    from ci_bench.errors import CiBenchError as CiBenchError
    from ci_bench.model.report import Report as Report
    from ci_bench.model.run import Run as Run
    from ci_bench.summaries.trace_stats import FieldStats as FieldStats
    from ci_bench.summaries.trace_stats import TraceStatsError as TraceStatsError
    from ci_bench.summaries.trace_stats import field_stats as field_stats
    from ci_bench.summaries.trace_stats import load_jsonl as load_jsonl
    from ci_bench.summaries.trace_stats import multi_field_stats as multi_field_stats
    from ci_bench.workflows.judge import judge as judge
    from ci_bench.workflows.measure import measure as measure
    from ci_bench.workflows.thresholds import load_thresholds as load_thresholds

# Each name is imported on first use, so that a command loads only the libraries that it needs.
_MODULES = {
    "CiBenchError": "errors",
    "FieldStats": "summaries.trace_stats",
    "Report": "model.report",
    "Run": "model.run",
    "Thresholds": "config.thresholds",
    "TraceStatsError": "summaries.trace_stats",
    "field_stats": "summaries.trace_stats",
    "judge": "workflows.judge",
    "load_jsonl": "summaries.trace_stats",
    "load_thresholds": "workflows.thresholds",
    "measure": "workflows.measure",
    "multi_field_stats": "summaries.trace_stats",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'ci_bench' has no attribute {name!r}")
    return getattr(import_module(f"ci_bench.{_MODULES[name]}"), name)
