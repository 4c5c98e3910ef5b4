"""Accounting for a period: `spend`, `estimate`, `export` and the report page."""
