"""HANDOVER"""

from ci_bench.guard.prepare import learned_limits as learned_limits
