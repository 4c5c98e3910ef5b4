"""The guard's reading of files that grow. It starts no watch, and signals nothing."""

import random
from datetime import UTC, datetime
from functools import partial
from types import SimpleNamespace

import pytest

from ci_bench.agents.claude.transcript import TranscriptReader
from ci_bench.agents.codex.rollout import RolloutReader
from ci_bench.agents.gemini.reader import GeminiChatReader
from ci_bench.agents.live_sessions import FileFollower, ProcessMatch
from ci_bench.core.run import UNIX_EPOCH, GuardStop
from ci_bench.guard.tracking import GuardPlan, LoopLimit, SessionTracker, StopLimits
from ci_bench.reading.guard_records import StopLimit
from ci_bench.reading.measure import measure
from tests.support.data import RECORDINGS, call, reply, result, usage, write_lines

READERS = {
    "claude": ("projects", TranscriptReader),
    "codex": ("sessions", RolloutReader),
    "gemini": ("chats", GeminiChatReader),
}
ANY_STOP = GuardStop("cap", "cost_usd", 0, 0)
THIRTY_CENTS = usage(input=100_000)


def watched(files, limits, reader=TranscriptReader, since=UNIX_EPOCH):
    return SessionTracker(
        ProcessMatch("S", "agent", None, files, partial(FileFollower, reader)), GuardPlan(began_at=since, limits=limits)
    )


@pytest.mark.parametrize(
    "recording",
    [
        *("claude/a_simple", "claude/b_subagent", "claude/g_loop", "claude/j_slow_stream", "claude/k_mcp"),
        *("codex/simple", "codex/subagent", "codex/code_mode", "codex/compaction", "gemini/simple_json"),
    ],
)
def test_files_read_in_any_pieces_come_to_what_measure_gives(tmp_path, recording, monkeypatch):
    folder, reader = READERS[recording.partition("/")[0]]
    [whole] = measure(RECORDINGS / recording / folder)
    # The guard uses today's prices, and list prices change.
    monkeypatch.setattr("ci_bench.guard.tracking.datetime", SimpleNamespace(now=lambda zone: whole.started_at))
    sources, chance = sorted((RECORDINGS / recording / folder).rglob("*.jsonl")), random.Random(1)
    session = watched([tmp_path / each.name for each in sources], StopLimits(), reader)
    for source in sources:
        rest = source.read_bytes()
        with (tmp_path / source.name).open("wb", buffering=0) as file:
            while rest:
                rest = rest[file.write(rest[: chance.randint(1, 3000)]) :]
                session.read()
    counted = session.to_run(ANY_STOP)
    assert (counted.total_tokens, counted.tool_calls) == (whole.total_tokens, whole.tool_calls)
    search_fees = 0.01 * (whole.tools or {}).get("web_search", 0) if whole.agent == "codex" else 0
    assert counted.cost_usd == pytest.approx(whole.cost_usd - search_fees)


def turns(*commands, answer=lambda number: "the same", used=THIRTY_CENTS):
    pairs = (
        (reply(f"m{number}", used, call(f"t{number}", command=command)), result(f"t{number}", answer(number)))
        for number, command in enumerate(commands)
    )
    return [line for pair in pairs for line in pair]


def stop_for(tmp_path, lines, limits, **more):
    return watched([write_lines(tmp_path / "S.jsonl", lines)], limits, **more).read()[1]


def test_only_what_is_new_is_read(tmp_path):
    path = write_lines(tmp_path / "S.jsonl", turns("a"))
    session, size = watched([path], StopLimits(usd=StopLimit(0.5, "cap"))), path.stat().st_size
    assert session.read()[1] is None
    both = write_lines(path, turns("a", "b")).read_bytes()
    path.write_bytes(b"?" * size + both[size:])
    assert session.read()[1] == GuardStop("cap", "cost_usd", 0.6, 0.5)


def test_what_was_spent_before_the_guard_began_does_not_count(tmp_path):
    since = datetime(2026, 12, 26, tzinfo=UTC)
    assert stop_for(tmp_path, turns("a", "b"), StopLimits(usd=StopLimit(0.5, "cap")), since=since) is None


@pytest.mark.parametrize(
    ("lines", "is_stopped"),
    [
        (turns(*["make"] * 8), True),
        (turns(*["make"] * 7), False),
        (turns(*["make", "ls"] * 8), True),
        (turns(*(each for number in range(9) for each in ("make", f"a {number}", f"b {number}"))), False),
        (turns(*["make"] * 12, answer=lambda number: f"{number} errors"), False),
        (turns(*["make"] * 12, used=usage(input=1000)), False),
        (turns(*["sleep 30; gh pr checks"] * 12), False),
        (turns(*["gh pr checks", "sleep 30"] * 12), False),
        (turns(*["sleep 1; make"] * 8), True),
        (turns(*["ng test --watch=false"] * 8), True),
        (turns(*['sleep "$DELAY"; gh pr checks'] * 8), False),
        (turns(*["python -c 'import time; time.sleep(30)'"] * 8), False),
    ],
    ids=[
        *("8", "7", "in turn", "too sparse", "progress", "cheap", "waits", "waits between", "hardly waits"),
        *("does not watch", "waits for a variable", "waits in Python"),
    ],
)
def test_loops(tmp_path, lines, is_stopped):
    stop = stop_for(tmp_path, lines, StopLimits(loop=LoopLimit(8, 1, 1_000_000)))
    assert (stop and (stop.reason, stop.tool, stop.repeats)) == (("loop", "Bash", 8) if is_stopped else None)


def test_a_structured_answer_that_crosses_the_limit_is_kept_unless_more_follows(tmp_path):
    lines = [reply("m", THIRTY_CENTS, call("t", "StructuredOutput")), result("t")]
    session = watched([write_lines(tmp_path / "S.jsonl", lines)], StopLimits(usd=StopLimit(0.2, "cap")))
    assert session.read()[1] is None
    write_lines(tmp_path / "S.jsonl", [*lines, reply("again", THIRTY_CENTS, call("u", "StructuredOutput"))])
    assert session.read()[1].value == 0.6


def test_an_estimated_cost_is_guarded_and_said(tmp_path):
    lines = [reply(id, THIRTY_CENTS, call(id), model="claude-sonnet-4-6-turbo") for id in "ab"]
    session = watched([write_lines(tmp_path / "S.jsonl", lines)], StopLimits(usd=StopLimit(0.5, "cap")))
    assert (session.read()[1].value, session.gaps) == (0.6, {"guard_no_price"})


def test_tokens_count_only_without_a_price(tmp_path):
    limits = StopLimits(usd=StopLimit(5, "limit"), tokens=StopLimit(150_000, "limit"))
    assert stop_for(tmp_path, turns("a", "b"), limits) is None
    unpriced = [reply(id, THIRTY_CENTS, call(id), model="homemade-1") for id in "ab"]
    assert stop_for(tmp_path, unpriced, limits) == GuardStop("limit", "total_tokens", 200_000, 150_000)
