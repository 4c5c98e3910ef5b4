"""Codex: `exec --json` and rollouts."""
