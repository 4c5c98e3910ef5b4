"""Recorded files, and made-up runs and sessions."""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml
from msgspec import structs

from ci_bench.config.loading import parse_thresholds
from ci_bench.core.run import Run
from ci_bench.history.run_lines import encode
from ci_bench.parsing.reader import Source
from ci_bench.parsing.records import RecordSplitter
from ci_bench.reading.files import read_source

ROOT = Path(__file__).resolve().parents[2]
ACTION = yaml.safe_load((ROOT / "action.yml").read_bytes())
RECORDINGS, SOURCES, CASES = (ROOT / "tests" / name for name in ("recordings", "sources", "cases"))
NORMAL, LOOPING, HISTORY = (ROOT / "examples" / name for name in ("normal.json", "looping.jsonl", "history.jsonl"))
DAY = datetime(2026, 12, 25, 12, tzinfo=UTC)
HOSTILE = "x\x1b[31m\x00]]> @octocat #1 <img src=x> | `a` \n::error::boom ##[error]y \ud83d \uffff -->"
# Each is of another session, as far as there are recordings of several.
ONE_OF_EACH_FORMAT = {
    format: next(ROOT.glob(f"tests/{pattern}"))
    for format, pattern in {
        "claude-execution-file": "recordings/claude/a_simple_action/*.json",
        "claude-result-json": "recordings/claude/a_simple_json/result.json",
        "claude-stream-json": "recordings/claude/b_subagent/stream.jsonl",
        "claude-python-sdk": "cases/python-sdk-dump.jsonl",
        "claude-transcript": "recordings/claude/f_resumed_killed/projects/*/*.jsonl",
        "codex-exec-json": "recordings/codex/subagent/exec.jsonl",
        "codex-rollout": "recordings/codex/simple/sessions/*/*/*/*",
        "gemini-json": "recordings/gemini/router_subagent_json/stdout.log",
        "gemini-stream-json": "recordings/gemini/resumed/stream-1.jsonl",
        "gemini-chat": "recordings/gemini/simple_stream/chats/*",
        "opencode-run-json": "recordings/opencode/subagent/run.jsonl",
        "opencode-export": "recordings/opencode/subagent/export.json",
        "copilot-stdout-json": "sources/copilot/old_subagent/stdout.jsonl",
        "copilot-session-events": "sources/copilot/a_subagent/session-state/*/events.jsonl",
        "copilot-usage-json": "sources/copilot/b_resumed/usage-1.json",
        "copilot-otel-file": "sources/copilot/c_killed/otel.jsonl",
        "gh-aw-token-usage": "sources/gh-aw/b_openai/*/token-usage.jsonl",
        "qwen-json": "sources/qwen/b_json/result.json",
        "qwen-stream-json": "sources/qwen/a_subagent/stream.jsonl",
        "qwen-chat": "sources/qwen/a_subagent/chats/*",
        "atif": "sources/atif/a_claude_subagent/trajectory.json",
        "mini-swe-agent": "sources/mini-swe-agent/b_format_error/run.traj.json",
        "openhands-state": "sources/openhands/*/conversations/*/base_state.json",
        "pi-json": "sources/pi/a_anthropic/events.jsonl",
        "pi-session": "sources/pi/a_anthropic/session.jsonl",
        "cline-json": "sources/cline/a_openai/events.jsonl",
        "aider-analytics": "sources/aider/a_anthropic/analytics.jsonl",
        "otel-python-console": "sources/otel-openllmetry/old_cache/console.txt",
        "otlp-json": "sources/otel-vercel-ai/a_v7/otlp.jsonl",
    }.items()
}


def thresholds(text):
    return parse_thresholds(text.encode(), "thresholds.yaml")


def write_lines(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = "".join(f"{encode(each) if isinstance(each, Run) else json.dumps(each)}\n" for each in records)
    path.write_text(text, encoding="utf-8", newline="\n")
    return path


def read_lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def read_file(path):
    [content] = read_source(Source(path))
    return content


def records_in(path):
    return [record for _, record in RecordSplitter(path.name).add(path.read_bytes(), is_last=True)]


def run(cost=1.0, id="judged", **fields):
    return Run(**{"id": id, "cost_usd": cost, "started_at": DAY, **fields})


def costing(cost, **more):
    """As the Action's input `run`."""
    return encode(run(cost, f"cost-{cost}", **more))


def ordinary(count=30, cost=1.0, seed=1, **fields):
    """Runs an hour apart that end just before DAY, with costs within about 20% of `cost`."""
    chance = random.Random(seed)
    return [
        run(
            cost * chance.lognormvariate(0, 0.1),
            f"run-{seed}-{index}",
            **{"started_at": DAY - timedelta(hours=count - index), **fields},
        )
        for index in range(count)
    ]


def recent(count=30, cost=1.0, **fields):
    """As `ordinary`, but they end 40 days ago. That is within a baseline's reach, and outside this month."""
    shift = datetime.now(UTC) - timedelta(days=40) - DAY
    return [structs.replace(each, started_at=each.started_at + shift) for each in ordinary(count, cost, **fields)]


def usage(input=0, output=0, read=0, write=0, **more):
    return {
        "input_tokens": input,
        "output_tokens": output,
        "cache_read_input_tokens": read,
        "cache_creation_input_tokens": write,
        **more,
    }


def call(id, name="Bash", **arguments):
    return {"type": "tool_use", "id": id, "name": name, "input": arguments}


def reply(id, used, *blocks, model="claude-sonnet-4-6", **more):
    """A line of a Claude Code transcript, as is `result`."""
    message = {"id": id, "model": model, "content": list(blocks) or [{"type": "text", "text": "Done."}], "usage": used}
    return {"type": "assistant", "sessionId": "S", "timestamp": "2026-12-25T12:00:00Z", "message": message, **more}


def result(id, text="ok", failed=False, **more):
    block = {"type": "tool_result", "tool_use_id": id, "content": text, "is_error": failed}
    return {"type": "user", "sessionId": "S", "message": {"content": [block]}, **more}


def final(cost, tokens=1000, session="S", **more):
    """The result record of a Claude Code stream."""
    used = {"claude-sonnet-4-6": {"inputTokens": tokens, "outputTokens": 0, "costUSD": cost}}
    record = {"type": "result", "subtype": "success", "session_id": session, "total_cost_usd": cost, "modelUsage": used}
    return record | more


def scaled(runs, factor):
    return [structs.replace(each, cost_usd=each.cost_usd * factor(index)) for index, each in enumerate(runs)]
