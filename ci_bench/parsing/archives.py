# HANDOVER
from ci_bench.parsing.paths import first_line_of, unpack, without_packing_suffix

__all__ = ["first_line_of", "unpack", "without_packing_suffix"]
