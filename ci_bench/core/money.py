"""HANDOVER: import this from `core.figures`, and delete this module."""

from ci_bench.core.figures import format_usd as format_usd
