"""Measures a change on real runs: the commands `compare` and `trial`, and the Action's `mode: compare`."""
