"""`import`: adds past runs from GitHub to a history. `passes.py` is the way in."""
