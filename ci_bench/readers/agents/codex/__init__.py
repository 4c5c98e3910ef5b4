"""Codex: `exec --json` and rollouts."""

from ci_bench.readers.agents.codex import events, families, rollout
from ci_bench.readers.format import Format

FORMATS = [
    Format("codex-exec-json", events.recognises, events.read),
    Format("codex-rollout", rollout.recognises, rollout.read, families.join, rollout.subagent_files),
]
