"""Qwen Code's output and chats, changed in the ways that real runs differ."""

import copy

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import RECORDINGS, read_lines
from tests.support.sources import measure_files, records_of, the_run

QWEN_STREAM, QWEN_CHAT = "qwen/a_subagent/stream.jsonl", "qwen/a_subagent/chats/*.jsonl"


@pytest.mark.parametrize("order", [1, -1])
def test_qwens_stream_beside_claude_codes(tmp_path, order):
    claudes = RECORDINGS / "claude/f_resumed/stream-1.jsonl"
    init, *events = records_of(QWEN_STREAM)
    notice = {"type": "system", "subtype": "notice", "session_id": init["session_id"]}
    first, second = [read_lines(claudes), [init, notice, *events]][::order]
    runs = measure_files(tmp_path, {"both.jsonl": first + second})
    expected = {"qwen-code": 64880, "claude-code": measure(claudes)[0].total_tokens}
    assert {run.agent: run.total_tokens for run in runs} == expected


def test_a_killed_qwen_stream_lacks_its_subagent(tmp_path):
    run = the_run(tmp_path, records_of(QWEN_STREAM)[:-1])
    assert (run.total_tokens, run.outcome) == (34683, "incomplete") and "subagents_missing" in run.notes


def test_a_resumed_qwen_stream_gets_only_its_own_part_of_the_totals(tmp_path):
    first = records_of(QWEN_STREAM)
    init, reply, result = first[0], first[-2], copy.deepcopy(first[-1])
    result["usage"] = {name: count + reply["message"]["usage"][name] for name, count in result["usage"].items()}
    runs = measure_files(tmp_path, {"1.jsonl": first, "2.jsonl": [init, reply, result]})
    assert sorted(run.total_tokens for run in runs) == [12135, 64880]
    assert not any("totals_differ" in (run.notes or ()) for run in runs)
    assert "totals_differ" in measure(tmp_path / "2.jsonl")[0].notes


def test_a_qwen_chat_without_telemetry_has_the_main_agents_requests(tmp_path):
    run = the_run(tmp_path, [each for each in records_of(QWEN_CHAT) if each.get("subtype") != "ui_telemetry"])
    assert run.total_tokens == 34683 and "subagents_missing" in run.notes


def test_a_fork_and_a_subagents_file_repeat_the_qwen_chat(tmp_path):
    chat = records_of(QWEN_CHAT)
    fork = [each | {"sessionId": "fork"} for each in [*chat[:4], chat[-1] | {"uuid": "new"}]]
    subagent = [chat[-1] | {"uuid": "other", "isSidechain": True}]
    [run] = measure_files(tmp_path, {"chat.jsonl": chat, "fork.jsonl": fork, "agent.jsonl": subagent})
    assert (run.total_tokens, run.model_calls) == (64880 + 12135, 6)
