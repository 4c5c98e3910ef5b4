# HANDOVER
from ci_bench.history.store import merge_earlier_names, merge_long_names

__all__ = ["merge_earlier_names", "merge_long_names"]
