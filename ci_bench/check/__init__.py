"""The check: judges runs against their history and reports the verdict. Start reading at `pipeline.py`."""
