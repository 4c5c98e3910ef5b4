"""The `import` command: adds past runs from GitHub's job logs and artifacts to a history. Start at `command.py`."""
