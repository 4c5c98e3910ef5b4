"""Reads what a pull request changes in an agent's set-up. Its files are data: they are parsed, and never run."""
