"""The check. `pipeline.py` is the way in."""
