"""Figures over many runs, for `export`, `report` and `stats`."""
