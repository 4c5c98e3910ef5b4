"""A history on a git branch."""
