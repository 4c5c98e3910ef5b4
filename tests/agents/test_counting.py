"""Small inputs that are easy to miscount."""

import json

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import (
    LOOPING,
    NORMAL,
    RECORDINGS,
    call,
    final,
    read_lines,
    reply,
    result,
    thresholds,
    usage,
    write_lines,
)


def subagent(tmp_path, name, *records):
    lines = [record | {"isSidechain": True, "agentId": name} for record in records]
    return write_lines(tmp_path / f"S/subagents/agent-{name}.jsonl", lines)


@pytest.mark.parametrize("request_id", [{}, {"requestId": "r"}])
def test_lines_of_one_message_are_one_call(measured, request_id):
    run = measured(
        *(reply("m", usage(10, output), call(f"t{at}"), **request_id) for at, output in enumerate((2, 2, 200)))
    )
    assert (run.model_calls, run.output_tokens, run.input_tokens, run.tool_calls) == (1, 200, 10, 3)


def test_a_side_conversation_that_repeats_its_parent(measured, tmp_path):
    subagent(tmp_path, "1", reply("m1", usage(100), requestId="new"), reply("m2", usage(7)))
    assert measured(reply("m1", usage(100), requestId="old")).total_tokens == 107


def test_subagent_files_join_their_parent(measured, tmp_path):
    for name in "123":
        subagent(tmp_path, name, reply(f"m{name}", usage(10)))
    run = measured(reply("m", usage(100)))
    assert (run.total_tokens, run.subagents) == (130, 3)
    assert measure(tmp_path / "**/*.jsonl") == [run]


def test_depth_and_complexity_of_nested_subagents(measured, tmp_path):
    for name, started_by, starts in (("1", "a", "b"), ("2", "b", "c"), ("3", "c", None)):
        path = subagent(tmp_path, name, reply(f"m{name}", usage(1), call(starts, "Agent") if starts else call("d")))
        path.with_suffix(".meta.json").write_text(json.dumps({"toolUseId": started_by}), encoding="utf-8")
    run = measured(reply("m", usage(1), call("a", "Agent")), result("a"), reply("end", usage(1)))
    assert (run.subagents, run.depth, run.outcome) == (3, 3, "ok")
    assert run.complexity == pytest.approx(2 + 2 * 3 + 3 * 3 + 2.321928)


def test_stale_totals_gain_the_subagents_that_ran_after_them(measured, tmp_path):
    later = {"timestamp": "2026-12-25T13:00:00Z"}
    subagent(tmp_path, "1", reply("before", usage(10)))
    subagent(tmp_path, "2", reply("after", usage(20), **later))
    totals = {"type": "cost-state", "sessionId": "S", "totalCostUSD": 1, "modelUsage": final(1, 110)["modelUsage"]}
    assert measured(reply("m1", usage(100)), totals, reply("m2", usage(3), **later)).total_tokens == 133


def test_model_usage_wins_over_usage(measured):
    assert measured(final(1, 1000, usage=usage(750))).total_tokens == 1000


def test_an_old_resumed_stream_adds_up_to_its_last_total(tmp_path):
    for name in ("stream-1.jsonl", "stream-2.jsonl"):
        records = read_lines(RECORDINGS / "claude/f_resumed" / name)
        del records[-1]["model_usage_since_last_result"]
        write_lines(tmp_path / name, records)
    runs = measure([tmp_path / "stream-2.jsonl", tmp_path / "stream-1.jsonl"])
    assert [run.cost_usd for run in runs] == pytest.approx([0.0148095, 0.0648885])


def test_streams_joined_in_one_file_are_separate_runs(tmp_path):
    runs = measure(write_lines(tmp_path / "both.jsonl", read_lines(LOOPING) + json.loads(NORMAL.read_bytes())))
    assert [run.cost_usd for run in runs] == [0.161445, 0.100302]


@pytest.mark.parametrize("prices", ["", "prices: {claude-sonnet-4-6: {input: 3, output: 15, cache_write: 3.75}}"])
def test_one_hour_cache_writes_cost_twice_the_input(measured, prices):
    used = usage(write=10**6, cache_creation={"ephemeral_1h_input_tokens": 10**6})
    assert measured(reply("m", used), thresholds=thresholds(prices)).cost_usd == 6


def test_long_context_tiers_apply_per_request(measured):
    [path] = RECORDINGS.glob("claude/c_long_context/projects/*/*.jsonl")
    run = measured(*(record for record in read_lines(path) if record["type"] != "cost-state"))
    assert (run.cost_usd, run.cost_source) == (pytest.approx(0.0486595), "list")


def test_prices_are_those_of_the_runs_date():
    path = RECORDINGS / "gemini/simple_json/stdout.log"
    assert measure(path, date="2027-01-02")[0].cost_usd == pytest.approx(
        2 * measure(path, date="2026-12-25")[0].cost_usd
    )


def test_own_prices_come_before_the_agents_figure_model_by_model():
    own = thresholds('prices: {"claude-haiku-*": {input: 1, output: 1}}')
    [run] = measure(RECORDINGS / "claude/b_subagent/stream.jsonl", thresholds=own)
    assert (run.cost_usd, run.cost_source) == (pytest.approx(0.14094 + (17 + 409 + 16720 + 8780) / 1e6), "agent+prices")


@pytest.mark.parametrize(
    "model",
    [
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-sonnet-4-6",
        "claude-sonnet-4-5@20250929",
        "claude-sonnet-4-6[1m]",
        "anthropic/claude-sonnet-4-6",
    ],
)
def test_other_names_for_a_model(measured, model):
    assert measured(reply("m", usage(1000), model=model)).cost_usd == pytest.approx(0.003)


@pytest.mark.parametrize(
    "records",
    [
        [reply("m", usage(1000), model="acme-1")],
        [reply("m", usage(500), model="acme-1"), reply("n", usage(500))],
        [final(0, 1000)],
        [{"tokens_in": 1000, "cost_usd": 0}],
    ],
)
def test_no_price_is_unknown_and_the_rest_is_still_judged(records, cli, tmp_path):
    write_lines(tmp_path / "history.jsonl", [{"id": str(index), "total_tokens": 1000} for index in range(10)])
    report = cli("check", write_lines(tmp_path / "S.jsonl", records), "--baseline", "history.jsonl", "--json").json
    [judged] = report["runs"]
    assert judged["run"]["cost_usd"] is None
    assert judged["metrics"]["total_tokens"]["status"] == "pass"
    assert report["verdict"].startswith("Cost unknown")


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


def test_gemini_tokens_and_a_top_level_error(measured):
    used = {"api": {"totalErrors": 0}, "tokens": {"prompt": 1000, "cached": 800, "candidates": 50, "thoughts": 30}}
    run = measured({"session_id": "G", "stats": {"models": {"gemini-3.8-flash": used}}, "error": {"type": "Error"}})
    assert (run.input_tokens, run.output_tokens, run.total_tokens, run.outcome) == (200, 80, 1080, "error")
    assert run.cost_usd > 0


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({"is_error": True}, "error"),
        ({"subtype": "error_max_turns", "is_error": False}, "max_turns"),
        ({"subtype": "error_max_budget_usd"}, "error"),
    ],
)
def test_outcome_of_a_result(measured, fields, outcome):
    assert measured(final(0, 0, **fields)).outcome == outcome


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


def test_one_model_at_no_cost_leaves_the_agents_total(measured):
    record = final(50)
    record["modelUsage"]["local"] = {"inputTokens": 11, "costUSD": 0}
    run = measured(record)
    assert (run.cost_usd, run.notes) == (50, ["zero_cost"])


def test_own_prices_without_a_cache_rate_are_pointed_out():
    [run] = measure(LOOPING, thresholds=thresholds("prices: {claude-sonnet-4-6: {input: 3, output: 15}}"))
    assert run.notes == ["no_cache_price"]


@pytest.mark.parametrize(
    ("used", "cost"),
    [
        (usage(input=10**6), 2),
        (usage(output=10**6), 30),
        (usage(read=10**6), 0.5),
        (usage(write=10**6), 7),
        (usage(write=10**6, cache_creation={"ephemeral_1h_input_tokens": 10**6}), 11),
        (usage(input=10**6, server_tool_use={"web_search_requests": 4}), 2 + 4 * 0.25),
    ],
)
def test_each_of_the_own_prices_applies_to_its_own_kind(measured, used, cost):
    rates = "{input: 2, output: 30, cache_read: 0.5, cache_write: 7, cache_write_1h: 11, web_search: 0.25}"
    assert measured(reply("m", used, model="own"), thresholds=thresholds(f"prices: {{own: {rates}}}")).cost_usd == cost
