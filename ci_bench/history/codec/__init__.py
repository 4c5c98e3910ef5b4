"""Runs as text: JSON lines and CSV rows, read both as input and as a history."""
