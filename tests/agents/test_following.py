"""The guard's reading of files that grow. It starts no watch, and signals nothing."""

import json
import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from functools import partial

import pytest

from ci_bench.agents.claude.transcript import TranscriptReader
from ci_bench.agents.codex.rollout import RolloutReader
from ci_bench.agents.gemini.reader import GeminiChatReader
from ci_bench.agents.live_sessions import FileFollower, ProcessMatch
from ci_bench.agents.opencode.reader import DatabaseFollower
from ci_bench.check.output.run_notes import describe_guard_stop
from ci_bench.config.thresholds import Price
from ci_bench.core.run import UNIX_EPOCH, GuardStop
from ci_bench.guard.tracking import GuardPlan, LoopLimit, SessionTracker, StopLimits
from ci_bench.reading.guard_records import StopLimit
from ci_bench.reading.measure import measure
from tests.support.data import CASES, RECORDINGS, call, read_lines, reply, result, usage, write_lines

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


def without_closing_totals(source, folder):
    """Copies the agent's files. Claude Code writes its totals only when it exits."""
    copies = []
    for path in sorted(source.rglob("*.jsonl*")):
        records = [record for record in read_lines(path) if record.get("type") != "cost-state"]
        copies.append(write_lines(folder / str(path.relative_to(source)).removesuffix(".recorded"), records))
    return copies


def assert_same_count(session, whole):
    counted = session.to_run(None)
    for figure in ("total_tokens", "model_calls", "tool_calls"):
        assert (counted.value(figure) or 0) == (whole.value(figure) or 0), figure
    assert session._totals.tokens == whole.total_tokens
    assert [session._totals.usd, counted.cost_usd or 0] == pytest.approx([whole.cost_usd] * 2)


@pytest.mark.parametrize(
    "recording",
    [
        f"{agent}/{path.parent.name}"
        for agent, (folder, _) in READERS.items()
        for path in sorted((RECORDINGS / agent).glob(f"*/{folder}"))
    ],
)
def test_files_read_in_any_pieces_come_to_what_measure_gives(tmp_path, recording):
    folder, reader = READERS[recording.partition("/")[0]]
    sources, chance = without_closing_totals(RECORDINGS / recording / folder, tmp_path / folder), random.Random(1)
    [whole] = measure(tmp_path / folder)
    session = watched(sources, StopLimits(), reader)
    contents = {source: source.read_bytes() for source in sources}
    for source in sources:
        source.unlink()
    for source, rest in contents.items():
        with source.open("wb", buffering=0) as file:
            while rest:
                rest = rest[file.write(rest[: chance.randint(1, 3000)]) :]
                session.read()
    assert_same_count(session, whole)


def test_opencodes_database_comes_to_what_measure_gives_for_its_export(tmp_path):
    export, path = RECORDINGS / "opencode/subagent/export.json", tmp_path / "opencode.db"
    document = json.loads(export.read_bytes())
    id = document["info"]["id"]
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.executescript("""
            PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
            CREATE TABLE session (id, parent_id, time_created); CREATE TABLE message (id, data);
            CREATE TABLE part (id, session_id, message_id, time_updated, data);
        """)
        for number, message in enumerate(document["messages"]):
            database.execute("INSERT INTO message VALUES (?, ?)", (number, json.dumps(message["info"])))
            rows = [(part["id"], id, number, json.dumps(part)) for part in message["parts"]]
            database.executemany("INSERT INTO part VALUES (?, ?, ?, 1, ?)", rows)
        match = ProcessMatch(id, "opencode", None, [path], partial(DatabaseFollower, id))
        session = SessionTracker(match, GuardPlan(began_at=UNIX_EPOCH, limits=StopLimits()))
        session.read()
    assert_same_count(session, *measure(export))


def test_codexs_search_fees_count_towards_the_limit(tmp_path):
    records = read_lines(CASES / "codex-open-page.jsonl")
    assert stop_for(tmp_path, records, StopLimits(usd=StopLimit(0.07, "cap")), reader=RolloutReader).value == 0.075


def test_a_search_that_is_read_alone_has_the_users_own_fee(tmp_path):
    prices, path = {"*": Price(input=1, output=1, cache_read=1, web_search=0.5)}, tmp_path / "S.jsonl"
    match = ProcessMatch("S", "codex", None, [path], partial(FileFollower, RolloutReader))
    session = SessionTracker(match, GuardPlan(began_at=UNIX_EPOCH, limits=StopLimits(), prices=prices))
    records = read_lines(CASES / "codex-open-page.jsonl")
    for count in range(len(records)):
        write_lines(path, records[: count + 1])
        session.read()
    assert session._totals.usd == pytest.approx(0.521)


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


def test_a_loop_is_stopped_only_once_the_run_has_cost_enough(tmp_path):
    limits = StopLimits(loop=LoopLimit(8, 1, 1_000_000))
    assert stop_for(tmp_path, turns(*["make"] * 8), limits) == GuardStop("loop", "cost_usd", 2.4, 1, "Bash", 8)
    assert stop_for(tmp_path, turns(*["make"] * 7), limits) is None
    assert stop_for(tmp_path, turns(*["make"] * 12, used=usage(input=1000)), limits) is None


def test_a_structured_answer_that_crosses_the_limit_is_kept_unless_more_follows(tmp_path):
    lines = [reply("m", THIRTY_CENTS, call("t", "StructuredOutput")), result("t")]
    session = watched([write_lines(tmp_path / "S.jsonl", lines)], StopLimits(usd=StopLimit(0.2, "cap")))
    assert session.read()[1] is None
    write_lines(tmp_path / "S.jsonl", [*lines, reply("again", THIRTY_CENTS, call("u", "StructuredOutput"))])
    assert session.read()[1].value == 0.6


def test_an_estimated_cost_is_guarded_and_said(tmp_path):
    lines = [reply(id, THIRTY_CENTS, call(id), model="claude-sonnet-4-6-turbo") for id in "ab"]
    session = watched([write_lines(tmp_path / "S.jsonl", lines)], StopLimits(usd=StopLimit(0.5, "cap")))
    stop = session.read()[1]
    assert (stop.value, session.gaps) == (0.6, set()) and "rates of `claude-sonnet-4-6`" in describe_guard_stop(stop)


def test_a_model_without_even_an_estimate_is_a_gap(tmp_path):
    lines = [reply(id, THIRTY_CENTS, call(id), model="homemade-1") for id in "ab"]
    session = watched([write_lines(tmp_path / "S.jsonl", lines)], StopLimits(usd=StopLimit(0.5, "cap")))
    assert (session.read()[1], session.gaps) == (None, {"guard_no_price"})


def test_tokens_count_only_without_a_price(tmp_path):
    limits = StopLimits(usd=StopLimit(5, "limit"), tokens=StopLimit(150_000, "limit"))
    assert stop_for(tmp_path, turns("a", "b"), limits) is None
    unpriced = [reply(id, THIRTY_CENTS, call(id), model="homemade-1") for id in "ab"]
    assert stop_for(tmp_path, unpriced, limits) == GuardStop("limit", "total_tokens", 200_000, 150_000)
