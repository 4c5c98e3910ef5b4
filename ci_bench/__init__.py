"""A cost gate for AI coding agents in CI. The names exported here are the Python API."""

from importlib import import_module
from typing import TYPE_CHECKING

__version__ = "1.6.0"

if TYPE_CHECKING:
    from ci_bench.analysis.stats import FieldStats as FieldStats
    from ci_bench.analysis.stats import TraceStatsError as TraceStatsError
    from ci_bench.analysis.stats import field_stats as field_stats
    from ci_bench.analysis.stats import load_jsonl as load_jsonl
    from ci_bench.analysis.stats import multi_field_stats as multi_field_stats
    from ci_bench.check.judge import judge as judge
    from ci_bench.check.report import Report as Report
    from ci_bench.config.thresholds import Thresholds as Thresholds
    from ci_bench.core.errors import CiBenchError as CiBenchError
    from ci_bench.core.run import Run as Run
    from ci_bench.github import load_thresholds as load_thresholds
    from ci_bench.reading.measure import measure as measure

# Each name is imported on first use, so that a command loads only the libraries that it needs.
_MODULES = {
    "CiBenchError": "core.errors",
    "FieldStats": "analysis.stats",
    "Report": "check.report",
    "Run": "core.run",
    "Thresholds": "config.thresholds",
    "TraceStatsError": "analysis.stats",
    "field_stats": "analysis.stats",
    "judge": "check.judge",
    "load_jsonl": "analysis.stats",
    "load_thresholds": "github",
    "measure": "reading.measure",
    "multi_field_stats": "analysis.stats",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'ci_bench' has no attribute {name!r}")
    return getattr(import_module(f"ci_bench.{_MODULES[name]}"), name)
