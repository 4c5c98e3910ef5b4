"""Step logs and tables under other field names, and raw API replies."""

import json
from pathlib import Path

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import (
    LOOPING,
    call,
    thresholds,
    usage,
    write_lines,
)
from tests.support.sources import the_run

CHAT = {
    "id": "chatcmpl-1",
    "object": "chat.completion",
    "model": "gpt-5.4",
    "choices": [{"message": {"tool_calls": [{"type": "function", "function": {"name": "grep", "arguments": "{}"}}]}}],
    "usage": {"prompt_tokens": 100_000, "completion_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 90_000}},
}
RESPONSE = {
    "id": "resp_1",
    "object": "response",
    "model": "gpt-5.4",
    "output": [{"type": "reasoning"}, {"type": "function_call", "name": "grep", "arguments": "{}"}],
    "usage": {"input_tokens": 100_000, "output_tokens": 1000, "input_tokens_details": {"cached_tokens": 90_000}},
}
MESSAGE = {
    "id": "msg_1",
    "type": "message",
    "role": "assistant",
    "model": "claude-sonnet-4-6",
    "content": [call("t", "grep")],
    "usage": usage(10_000, 1000, 90_000),
}
OLD_MAPPING = "fields: {tokens_in: usage.prompt_tokens, tokens_out: usage.completion_tokens}"


@pytest.mark.parametrize(("reply", "cost"), [(CHAT, 0.0625), (RESPONSE, 0.0625), (MESSAGE, 0.072)])
@pytest.mark.parametrize("wrapped", [lambda reply: reply, lambda reply: {"response": {"body": reply}}])
@pytest.mark.parametrize("settings", ["", OLD_MAPPING])
def test_raw_replies_need_no_mapping(measured, reply, cost, wrapped, settings):
    replies = [reply, reply, reply | {"id": "another"}]
    run = measured(*map(wrapped, replies), thresholds=thresholds(settings))
    assert (run.cost_usd, run.input_tokens, run.cache_read_tokens) == (pytest.approx(2 * cost), 20_000, 180_000)
    assert (run.model_calls, run.tools, run.first_prompt_tokens, run.notes) == (2, {"grep": 2}, 100_000, None)


def test_a_step_with_an_apis_usage_and_its_own_cost(measured):
    run = measured(*[{"model": "gpt-5.4", "usage": CHAT["usage"], "cost_usd": 0.5}] * 2)
    assert (run.cost_usd, run.total_tokens, run.tool_calls) == (1, 202_000, None)


def test_streamed_replies_as_the_api_sends_them():
    events = [
        {"type": "message_start", "message": MESSAGE | {"content": [], "usage": usage(500, 1)}},
        {"type": "content_block_delta", "delta": {"text": "hello"}},
        {"type": "message_delta", "usage": {"input_tokens": 900, "output_tokens": 70}},
    ]
    Path("sse").write_text("".join(f"event: x\ndata: {json.dumps(each)}\n\n" for each in events), encoding="utf-8")
    assert [(run.total_tokens, run.model_calls, run.tool_calls) for run in measure("sse")] == [(970, 1, None)]


def test_a_stream_without_usage_is_a_lower_bound(measured):
    chunk = {"object": "chat.completion.chunk", "model": "gpt-5.4", "choices": [{"delta": {}}], "usage": None}
    run = measured(chunk | {"id": "a"}, chunk | {"id": "a", "usage": CHAT["usage"]}, chunk | {"id": "b"})
    assert (run.total_tokens, run.model_calls, run.is_lower_bound) == (101_000, 2, True)


@pytest.mark.parametrize(
    "step",
    [
        {"inputTokens": 100, "outputTokens": 5, "cacheReadInputTokens": 900},
        {"prompt_tokens": 1000, "completion_tokens": 5, "cached_tokens": 900},
        {"input_tokens": 1000, "output_tokens": 5, "cached_input_tokens": 900},
        {"tokens_in": 1000, "tokens_out": 5, "cache_read": 900, "total_tokens": 1005},
        {"tokens_in": 100, "tokens_out": 5, "cached_tokens": 900, "total_tokens": 1005},
    ],
)
def test_other_names_for_tokens(measured, step):
    run = measured(step | {"cost": "$0.25"})
    assert (run.input_tokens, run.cache_read_tokens, run.total_tokens) == (100, 900, 1005)
    assert (run.cost_usd, run.notes) == (0.25, None)


def test_a_closing_total_is_the_runs_cost_and_counts_once(measured):
    steps = [{"tokens_in": 10, "cost": 1}, {"tokens_in": 10, "cost": 2}]
    assert measured(*steps, {"total_cost_usd": 3, "total_tokens": 20}).cost_usd == 3
    run = measured({"tokens_in": 10}, {"total_cost": 3})
    assert (run.cost_usd, run.notes) == (3, None)


@pytest.mark.parametrize(
    ("more", "field", "mapped"),
    [
        ({"billing": {"dollars": 4}}, "billing.dollars", "cost_usd"),
        ({"kv_cache_tokens": 9000}, "kv_cache_tokens", "cache_read_tokens"),
    ],
)
def test_a_field_that_was_not_read_is_named_until_it_is_mapped(cli, more, field, mapped):
    write_lines(Path("log"), [{"model": "gpt-5.4", "tokens_in": 100} | more] * 2)
    said = cli("check", "log", "--json")
    assert f"warning: log has figures that were not read: `{field}`" in said.err and "`fields`" in said.err
    assert "fields that were not read" in said.json["runs"][0]["notes"][0] and field not in said.out
    Path("thresholds.yaml").write_text(f"fields: {{{mapped}: {field}}}", encoding="utf-8")
    assert "not read" not in cli("measure", "log").err


def test_settings_and_repeated_figures_are_no_unread_fields(measured):
    more = {"max_tokens": 4096, "tokens_per_second": 9, "total_tokens": 110, "reasoning_tokens": 4, "cost": "low"}
    call = {"tool": "buy", "arguments": {"cost": 5}, "cache_hit": True}
    assert measured({"model": "gpt-5.4", "tokens_in": 100, "tokens_out": 10} | more, call).notes is None


def test_a_file_in_no_format_names_its_figures(cli):
    write_lines(Path("log"), [{"usageMetadata": {"promptTokenCount": 9}}])
    assert "`usageMetadata.promptTokenCount`" in cli("measure", "log", status=2).err


def test_figures_beside_an_agents_output_are_named_and_not_added(cli):
    Path("log").write_bytes(b'{"event": "triage", "cost_usd": 7}\n' + LOOPING.read_bytes())
    said = cli("measure", "log", "--json")
    assert [run["cost_usd"] for run in said.lines] == [0.161445] and "not read: `cost_usd`" in said.err


@pytest.mark.parametrize(
    "record",
    [
        {"sessionId": "s", "type": "llm", "tokens_in": 5},
        {"session_id": "s", "type": "user", "message": {}, "tokens_in": 5},
        {"type": "init", "session_id": "s", "model": "m", "tokens_in": 5},
        {"info": {}, "messages": [], "tokens_in": 5},
    ],
)
def test_a_resemblance_claims_no_agents_format(measured, record):
    run = measured(record)
    assert (run.agent, run.total_tokens) == (None, 5)


def test_a_column_that_was_not_read_is_named(cli):
    Path("runs.csv").write_text("fresh_tokens,output_tokens,cache_read,cost_center\n9,9,9,1\n", encoding="utf-8")
    said = cli("measure", "runs.csv", "--json")
    assert "warning: runs.csv has figures that were not read: `fresh_tokens`. " in said.err
    assert [(run["total_tokens"], run["notes"]) for run in said.lines] == [(None, ["unread_fields", "unread_tokens"])]


@pytest.mark.parametrize(("kind", "tokens", "cost"), [("summary", 33, 3), ("run_end", 33, 3), ("llm", 66, 6)])
def test_a_summary_of_the_steps_is_not_added_to_them(measured, kind, tokens, cost):
    steps = [{"tokens_in": 10 * size, "tokens_out": size, "cost_usd": size} for size in (1, 2, 3)]
    run = measured(*steps[:2], steps[2] | {"type": kind})
    assert (run.total_tokens, run.cost_usd, run.notes) == (tokens, cost, None)


def test_the_stream_of_an_unknown_agent_in_claude_codes_form_is_refused(cli):
    used = usage(100, 5, 90, total_tokens=105)
    events = [{"type": "system", "subtype": "init", "acme_version": "1"}, {"type": "result", "usage": used}]
    events.insert(1, {"type": "assistant", "message": MESSAGE | {"usage": used}})
    write_lines(Path("log"), [each | {"session_id": "s"} for each in events])
    assert "`usage.input_tokens`" in cli("measure", "log", status=2).err


def chat(**used):
    return CHAT | {"usage": {"prompt_tokens": 100_000, "completion_tokens": 1000} | used}


@pytest.mark.parametrize(
    ("records", "cost"),
    [
        ([chat(), chat(completion_tokens=2000)], 0.545),
        ([chat(total_tokens=121_000)], 0.565),
        ([chat(cached_tokens=90_000)], 0.0625),
        ([chat(cost=0.01, is_byok=True, cost_details={"upstream_inference_cost": 0.2})], 0.21),
        ([{"custom_id": "a", "response": {"body": chat()}}], 0.1325),
        ([RESPONSE | {"output": [{"type": "web_search_call"}] * 10}], 0.1625),
        ([{"response": chat(), "cost_usd": 0.3}] * 2, 0.3),
        ([MESSAGE | {"content": [call("t", salary_usd=5)]}], 0.072),
    ],
    ids=["one id", "reasoning apart", "cache apart", "own key", "batch", "searches", "twice", "a model's own keys"],
)
def test_what_else_a_reply_can_hold(measured, records, cost):
    run = measured(*records)
    assert (run.cost_usd, run.notes) == (pytest.approx(cost), None)


def test_a_mapping_adds_to_a_replys_usage(measured):
    fields = thresholds("fields: {cache_read_tokens: usage.reused_tokens}")
    assert measured(chat(reused_tokens=90_000), thresholds=fields).cost_usd == pytest.approx(0.0625)


@pytest.mark.parametrize(
    ("last", "cost"),
    [
        ({"tool": "cart", "total_cost": 842, "result": {"cost": 3}}, 0.25),
        ({"kind": "final", "cost_usd": 0.25}, 0.5),
        ({"kind": "summary", "tokens_in": 100, "cost_usd": 0.25}, 0.25),
    ],
)
def test_what_is_a_closing_total(measured, last, cost):
    assert measured({"tokens_in": 100, "cache_read_tokens": 9, "cost_usd": 0.25}, last).cost_usd == cost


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


STEPS = [
    {
        "kind": "llm",
        "lane": "lead",
        "model": "claude-sonnet-4-6",
        "tokens_in": 1000,
        "tokens_out": "200",
        "duration_ms": 900,
    },
    {"kind": "tool_call", "lane": "lead", "tool": "search", "duration_ms": 100},
    {"kind": "tool_result", "lane": "lead", "tool": "search"},
    {"kind": "llm", "lane": "worker", "model": "own", "tokens_in": 50, "cost_usd": 0.5},
]


def test_a_step_log(measured):
    run = measured(*STEPS)
    assert (run.cost_usd, run.total_tokens, run.duration_ms) == (pytest.approx(0.506), 1250, 1000)
    assert (run.model_calls, run.tool_calls, run.subagents, run.model) == (2, 1, 1, "own")


def test_a_step_log_with_other_names(measured):
    fields = thresholds("fields: {cost_usd: usage.cost, tokens_in: usage.counts.0, tool: action}")
    run = measured({"usage": {"cost": 0.25, "counts": [70]}}, {"action": "grep"}, thresholds=fields)
    assert (run.cost_usd, run.total_tokens, run.tools) == (0.25, 70, {"grep": 1})


def test_what_a_step_log_lacks_is_unknown(measured):
    run = measured({"cost_usd": 0.25})
    assert (run.total_tokens, run.tool_calls, run.complexity) == (None, None, None)


def test_a_call_without_a_name_is_named_after_its_type(measured):
    run = measured(RESPONSE | {"output": [{"type": "computer_call"}, {"type": "_call"}]})
    assert run.tools == {"computer": 1, "other": 1}
