"""Qwen Code, mini-swe-agent, OpenHands, pi, Cline and Aider, on recordings that are changed as real runs differ."""

import copy
import shutil

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import RECORDINGS, SOURCES, read_lines
from tests.support.sources import document_of, measure_files, records_of, the_run, tokens

QWEN_STREAM, QWEN_CHAT = "qwen/a_subagent/stream.jsonl", "qwen/a_subagent/chats/*.jsonl"
MINI = "mini-swe-agent/a_anthropic/run.traj.json"
OPENHANDS = "openhands/a_anthropic/conversations/*/base_state.json"
PI_EVENTS, PI_SESSION = "pi/a_anthropic/events.jsonl", "pi/a_anthropic/session.jsonl"
CLINE, AIDER = "cline/a_openai/events.jsonl", "aider/a_anthropic/analytics.jsonl"


@pytest.mark.parametrize(
    ("folder", "figures"),
    [("qwen/a_subagent", (64880, 4, 5)), ("pi/a_anthropic", (29497, 3, 3)), ("openhands", (38902, 3, 3))],
)
def test_a_folder_or_its_archive_is_one_run(tmp_path, caplog, folder, figures):
    for path in (SOURCES / folder, shutil.make_archive(str(tmp_path / "files"), "zip", SOURCES / folder)):
        [run] = measure(path)
        assert (run.total_tokens, run.tool_calls, run.model_calls) == figures
        assert set(run.notes or ()) <= {"no_price"} and not caplog.text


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


CHAT_USAGE = {"prompt_tokens": 900, "completion_tokens": 50, "prompt_tokens_details": {"cached_tokens": 800}}
RESPONSES_USAGE = {"input_tokens": 900, "output_tokens": 50, "input_tokens_details": {"cached_tokens": 800}}
ACTIONS = {"actions": [{"command": "false", "tool_call_id": "c"}], "cost": 0}
RESPONSE = {"model": "gpt-5.5", "service_tier": "priority"}


@pytest.mark.parametrize(
    "reply",
    [
        {"role": "assistant", "extra": ACTIONS | {"response": RESPONSE | {"usage": CHAT_USAGE}}},
        RESPONSE | {"object": "response", "usage": RESPONSES_USAGE, "extra": ACTIONS},
    ],
)
def test_mini_swe_agent_on_openais_apis(tmp_path, reply):
    result = {"call_id": "c", "extra": {"returncode": 1, "raw_output": "no"}}
    info = {"model_stats": {"instance_cost": 0, "api_calls": 3}}
    run = the_run(tmp_path, [document_of(MINI) | {"messages": [reply, result] * 3, "info": info}])
    assert (tokens(run), run.cost_source, run.price_tier) == ((300, 150, 2400, 0), "list", "priority")
    assert (run.outcome, run.tool_calls, run.failing_tool.tool) == ("incomplete", 3, "bash")


def test_mini_swe_agent_with_a_reply_that_it_could_not_save(tmp_path):
    trajectory = document_of(MINI)
    trajectory["messages"][2]["extra"]["response"] = "ModelResponse(...)"
    run = the_run(tmp_path, [trajectory])
    assert (run.cost_usd, run.notes) == (pytest.approx(0.0781884), ["missing_usage"])


@pytest.mark.parametrize(("limit", "ending"), [(3, ("max_turns", None)), (0.05, ("error", "budget"))])
def test_which_of_mini_swe_agents_limits_was_reached(tmp_path, limit, ending):
    trajectory = document_of(MINI)
    trajectory["info"]["exit_status"] = "LimitsExceeded"
    trajectory["info"]["config"]["agent"]["cost_limit"] = limit
    run = the_run(tmp_path, [trajectory])
    assert (run.outcome, run.stopped_by) == ending


def openhands_metrics(response_id):
    used = {"prompt_tokens": 900, "completion_tokens": 100, "response_id": response_id}
    return {"model_name": "gpt-5.5", "accumulated_cost": 1, "accumulated_token_usage": used, "token_usages": [used]}


def test_openhands_with_a_condenser_and_a_subagent(tmp_path):
    state = document_of(OPENHANDS)
    others = {"condenser": openhands_metrics("a"), "task:1": openhands_metrics("b")}
    state["stats"]["usage_to_metrics"] = others | state["stats"]["usage_to_metrics"]
    subagent = {"id": "sub", "stats": {"usage_to_metrics": {"agent": openhands_metrics("b")}}}
    [run] = measure_files(tmp_path, {"base_state.json": [state], "subagents/sub/base_state.json": [subagent]})
    assert (run.total_tokens, run.model_calls, run.first_prompt_tokens, run.tool_calls) == (40902, 5, 12071, None)
    assert (run.cost_usd, run.subagent_cost_usd, run.notes) == (pytest.approx(2.0671346), 1, None)


def test_openhands_totals_make_up_for_a_lost_request(tmp_path):
    state = document_of(OPENHANDS)
    state["stats"]["usage_to_metrics"]["agent"]["token_usages"].pop()
    run = the_run(tmp_path, [state])
    assert (run.total_tokens, run.cost_usd, run.notes) == (38902, pytest.approx(0.0671346), ["totals_differ"])


def test_openhands_events_without_their_state():
    [run] = measure(next(SOURCES.glob("openhands/*/*/*/events")))
    assert (run.tool_calls, run.total_tokens, run.notes) == (3, None, ["no_usage"])
    assert run.loaded_tools == ["finish", "terminal", "think"]


def test_pis_two_forms_in_one_file(tmp_path):
    assert the_run(tmp_path, records_of(PI_SESSION) + records_of(PI_EVENTS)).total_tokens == 29497


def test_a_fork_of_pis_adds_only_its_own_requests(tmp_path):
    parent = records_of(PI_SESSION)
    reply = parent[-1] | {"message": parent[-1]["message"] | {"timestamp": 1798270599000}}
    [run] = measure_files(tmp_path, {"a.jsonl": parent, "b.jsonl": [parent[0] | {"id": "fork"}, *parent[1:7], reply]})
    assert (run.id, run.total_tokens, run.tool_calls) == (parent[0]["id"], 29497 + 10162, 3)


def test_pi_without_a_price_and_with_a_compaction(tmp_path):
    entries = records_of(PI_SESSION)
    for entry in entries:
        entry.get("message", {}).get("usage", {})["cost"] = {"total": 0}
    run = the_run(tmp_path, [*entries, {"type": "compaction", "parentId": "x", "tokensBefore": 50_000}])
    assert (run.cost_usd, run.cost_source, run.notes) == (pytest.approx(0.05682795), "list", ["missing_usage"])


def test_clines_reasoning_counts_and_its_zero_is_no_cost():
    [run] = measure(SOURCES / CLINE)
    assert (run.output_tokens, run.cost_source, run.notes) == (721 + 53, "list", None)


def test_cline_killed_and_then_run_again(tmp_path):
    whole = records_of(CLINE)
    killed = [each | {"event": each["event"] | {"conversationId": "first", "totalCost": 0.5}} for each in whole[:4]]
    first, second = sorted(measure_files(tmp_path, {"log.jsonl": killed + whole}), key=lambda run: run.total_tokens)
    assert (first.total_tokens, first.cost_usd, first.outcome) == (12722, 0.5, "incomplete")
    assert (second.total_tokens, second.outcome) == (39957, "ok")


@pytest.mark.parametrize("is_printed", [True, False])
def test_clines_subagent_counts_once(tmp_path, is_printed):
    *events, result = records_of(CLINE)
    result["aggregateUsage"]["inputTokens"] += 5000
    usage = {"type": "usage", "inputTokens": 5000, "agentId": "sub", "parentAgentId": "main", "conversationId": "sub"}
    run = the_run(tmp_path, [*events, *[events[1] | {"event": usage}] * is_printed, result])
    assert (run.total_tokens, run.notes) == (44957, None)


def test_each_launch_of_aider_is_a_run(tmp_path):
    whole = records_of(AIDER)
    asks_nothing, killed, refused = [whole[0], whole[-1]], whole[:6], [*whole[:4], whole[-1]]
    runs = measure_files(tmp_path, {"log.jsonl": whole + asks_nothing + killed + refused})
    assert [(run.output_tokens, run.outcome) for run in runs] == [(517, "ok"), (228, "incomplete"), (0, "error")]
    assert {(run.model, run.input_tokens) for run in runs} == {(None, None)}


def test_aider_without_a_price_gives_a_lower_bound(tmp_path):
    changes = {"main_model": "claude-sonnet-4-6", "cost": 0, "total_cost": 0}
    run = the_run(tmp_path, [each | {"properties": each["properties"] | changes} for each in records_of(AIDER)])
    assert (run.cost_usd, run.known_cost_usd) == (None, pytest.approx(517 * 15e-6))


@pytest.mark.parametrize(
    "step",
    [
        {"type": "agent_start"},
        {"type": "session", "id": "a", "cwd": "/"},
        {"kind": "llm", "id": "a", "timestamp": 1, "source": "agent"},
        {"event": "launched", "properties": {}, "user_id": "a", "time": 1},
        {"input_tokens": 0, "output_tokens": 0, "cache_read_tokens": 0, "cache_write_tokens": 0},
    ],
)
def test_a_step_log_that_resembles_an_agents_file_stays_a_step_log(tmp_path, step):
    run = the_run(tmp_path, [step | {"cost_usd": 2}])
    assert run.cost_usd == 2 and run.agent not in ("pi", "openhands", "aider", "gh-aw")
