# HANDOVER
from ci_bench.history.store import CombinedHistory

__all__ = ["CombinedHistory"]
