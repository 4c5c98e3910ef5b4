"""Measurements for docs/statistics.md and docs/performance.md. Run each as `python -m benchmarks.NAME`."""
