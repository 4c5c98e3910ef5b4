"""Made-up logs of GitHub jobs, in the shapes that the runner and the agents' actions write."""

import json
import re
from datetime import timedelta

from tests.support.data import DAY

MODEL = "claude-sonnet-4-6"
SESSION = "0b5c1f6e-7a3d-4c29-9e58-2f4d6a8b1c07"
INIT = {"type": "system", "subtype": "init", "message": "Claude Code initialized", "model": MODEL}


def summary(cost, **more):
    """The result as claude-code-action prints it from v1.0.66."""
    figures = {"is_error": False, "duration_ms": 61_000, "num_turns": 7, "total_cost_usd": cost}
    return {"type": "result", "subtype": "success", **figures, "permission_denials_count": 0, **more}


def printed(*records):
    return [line for record in records for line in json.dumps(record, indent=2).split("\n")]


def step(script, *output, inputs=()):
    heading = [f"##[group]Run {script}", "with:", *inputs, "env:", "  ANTHROPIC_API_KEY: ***", "##[endgroup]"]
    return [*heading, *output]


def claude_step(*records, session=None, prompt=(), after=()):
    options = ["SDK options: {", '  "model": "sonnet",', '  "tools": []', "}"]
    return [
        *step("anthropics/claude-code-action@v1"),
        *step("oven-sh/setup-bun@v2"),
        *step("bun run ${GITHUB_ACTION_PATH}/src/entrypoints/run.ts", *prompt),
        "Running Claude Code via SDK (full output hidden for security)...",
        *options,
        *printed(*records),
        "Log saved to /home/runner/work/_temp/claude-execution-output.json",
        *([f"Set session_id: {session}"] if session else []),
        *after,
    ]


def claude_log(cost, session=None, **more):
    return [*step("actions/checkout@v6"), *claude_step(INIT, summary(cost, **more), session=session)]


def masked(lines, secrets=("{", "}")):
    """Masks that touch become one."""
    pattern = "|".join(map(re.escape, sorted(secrets, key=len, reverse=True)))
    return [re.sub(f"(?:{pattern})+", "***", line) for line in lines]


def stamped(lines, start=DAY):
    times = (start + timedelta(milliseconds=index) for index in range(len(lines)))
    text = "".join(f"{time:%FT%T.%f}0Z {line}\n" for time, line in zip(times, lines, strict=True))
    return f"\ufeff{text}".encode()
