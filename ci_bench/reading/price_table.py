# HANDOVER
from ci_bench.reading.pricing import listed

__all__ = ["listed"]
