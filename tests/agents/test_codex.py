"""Codex: running totals, and threads that repeat their parents."""

import gzip
import random
import shutil

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import (
    CASES,
    write_lines,
)


def codex(kind, **payload):
    return {"type": kind, "payload": payload}


def counted(total, last=None):
    info = {"total_token_usage": {"input_tokens": total}, "last_token_usage": last and {"input_tokens": last}}
    return codex("event_msg", type="token_count", info=info)


META, TURN = codex("session_meta", id="T"), codex("event_msg", type="task_started")


@pytest.mark.parametrize(
    ("events", "tokens"),
    [
        ([counted(100, 100), counted(300, 200), counted(100, 100), counted(600, 300)], 600),
        ([counted(100, 100), counted(600, 300), counted(300, 200), counted(1000, 400)], 1000),
        ([counted(100, 100), counted(300, 200), TURN, counted(100, 100), counted(290, 90), counted(350, 50)], 350),
        ([counted(100, 100), counted(300, 200), TURN, counted(300, 200), counted(350, 50)], 350),
        ([counted(100, 100), counted(0, 0), counted(250, 150)], 250),
        ([counted(100), counted(300), counted(200), counted(400)], 400),
        ([counted(100), counted(300), TURN, counted(50), counted(120)], 420),
    ],
    ids=[
        "stale first",
        "out of order",
        "stale in a new turn",
        "repeat on resume",
        "zeroed",
        "bare dip",
        "bare restart",
    ],
)
def test_codex_running_totals(measured, events, tokens):
    assert measured(META, TURN, *events).total_tokens == tokens


@pytest.mark.parametrize("seed", range(20))
def test_codex_counts_that_take_turns_with_repeats_and_stale_events(measured, seed):
    chance, totals, events = random.Random(seed), [0, 0, 0], []
    for _ in range(30):
        which, last = chance.randrange(3), chance.randrange(1000, 10**6)
        totals[which] += last
        events.append(counted(totals[which], last))
        events += chance.choices(events, k=chance.randrange(3))
    assert measured(META, TURN, *events).total_tokens == sum(totals)


def test_codex_requests_that_fall_short_of_the_running_total(measured):
    request = codex("token_usage_record", response_id="r", usage={"input_tokens": 100})
    assert measured(META, request, counted(100, 100)).notes == ["no_price"]
    run = measured(META, request, counted(100, 100), counted(900, 800))
    assert run.total_tokens == 900 and "totals_differ" in run.notes


@pytest.mark.parametrize(("totals", "tokens"), [((500, 0), [500]), ((500, None, 100, None, 150), [350, 100, 50])])
def test_codex_exec_totals_that_are_zeroed_or_out_of_order(tmp_path, totals, tokens):
    start = {"type": "thread.started", "thread_id": "T"}
    events = [start if each is None else {"type": "turn.completed", "usage": {"input_tokens": each}} for each in totals]
    assert [run.total_tokens for run in measure(write_lines(tmp_path / "log", [start, *events]))] == tokens


def invocation(total, *actions):
    searches = [{"id": str(n), "type": "web_search", "action": {"type": action}} for n, action in enumerate(actions)]
    return [
        {"type": "thread.started", "thread_id": "T"},
        *({"type": "item.completed", "item": item} for item in searches),
        {"type": "turn.completed", "usage": {"input_tokens": total}},
    ]


@pytest.mark.parametrize("order", [1, -1], ids=["oldest first", "newest first"])
def test_codex_exec_files_count_once_in_either_order_with_each_search(tmp_path, order):
    first, second = [invocation(100_000, "search"), invocation(150_000, "search", "open_page")][::order]
    runs = measure(write_lines(tmp_path / "log", first + second), model="gpt-5.4")[::order]
    assert [(run.cost_usd, run.earlier_tokens) for run in runs] == [(0.26, 0), (0.135, 100_000)]
    assert ("unclear_total" in (runs[1].notes or ())) == (order == -1)


def test_a_compressed_review_thread_is_found_from_its_parent(tmp_path):
    shutil.copytree(CASES / "codex-review-child", tmp_path / "home")
    parent, child = sorted(tmp_path.rglob("rollout-*"))
    child.with_suffix(".jsonl.gz").write_bytes(gzip.compress(child.read_bytes()))
    child.unlink()
    assert [run.total_tokens for run in measure(parent)] == [155100]


def rollout(id, *totals, **meta):
    def count(total, last):
        info = {"total_token_usage": {"input_tokens": total}, "last_token_usage": last}
        return {"type": "event_msg", "payload": {"type": "token_count", "info": info}}

    steps = [
        count(total, {"input_tokens": total - before}) for before, total in zip((0, *totals), totals, strict=False)
    ]
    false_step = count(totals[-1], {"input_tokens": 0, "total_tokens": 10**9})
    return [{"type": "session_meta", "payload": {"id": id, **meta}}, *steps, false_step]


@pytest.mark.parametrize(
    "link", [{"parent_thread_id": "P"}, {"source": {"subagent": {"thread_spawn": {"parent_thread_id": "P"}}}}]
)
@pytest.mark.parametrize("replayed", [(100,), (40, 100)])
def test_codex_children_that_replay_the_parents_counter(tmp_path, link, replayed):
    write_lines(tmp_path / "sessions/p.jsonl", rollout("P", 40, 100))
    for child in "AB":
        write_lines(tmp_path / f"sessions/{child}.jsonl", rollout(child, *replayed, 150, **link))
    [run] = measure(tmp_path / "sessions")
    assert (run.id, run.total_tokens, run.subagents) == ("P", 200, 2)


def test_codex_last_usage_without_a_new_total_is_ignored(measured):
    run = measured(*rollout("P", 100))
    assert (run.total_tokens, run.model_calls) == (100, 1)


def test_codex_turns_are_running_totals(measured):
    turns = ({"type": "turn.completed", "usage": {"input_tokens": tokens}} for tokens in (100, 250))
    run = measured({"type": "thread.started", "thread_id": "T"}, *turns)
    assert (run.total_tokens, run.model_calls) == (250, None)
