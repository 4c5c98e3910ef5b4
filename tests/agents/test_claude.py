"""Claude Code: subagents, totals that restart or are zeroed, and ids that are reused."""

import json
import shutil

import pytest

from ci_bench.check.output.run_notes import notes_on_run
from ci_bench.reading.measure import measure
from tests.support.data import (
    CASES,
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


def init(version):
    return {"type": "system", "subtype": "init", "session_id": "S", "claude_code_version": version}


def event(id, used):
    return {"type": "assistant", "session_id": "S", "message": reply(id, used)["message"]}


def closing(cost, tokens):
    return {
        "type": "cost-state",
        "sessionId": "S",
        "totalCostUSD": cost,
        "modelUsage": final(cost, tokens)["modelUsage"],
    }


@pytest.mark.parametrize("second", [100, 1000, 5000], ids=["lower", "equal", "higher"])
@pytest.mark.parametrize("side_requests", [0, 30])
def test_a_stream_whose_totals_start_again(measured, second, side_requests):
    def attempt(id, tokens):
        return (
            init("2.1.221"),
            event(id, usage(tokens)),
            final(tokens / 1000, tokens + side_requests, usage=usage(tokens)),
        )

    run = measured(*attempt("a", 1000), *attempt("b", second))
    assert (run.cost_usd, run.total_tokens) == (pytest.approx(1 + second / 1000), 1000 + second + 2 * side_requests)


def test_totals_that_run_on_after_a_restart(measured):
    results = [final(5, 5000, usage=usage(5000)), final(1, 1000, usage=usage(1000)), final(3, 3000, usage=usage(2000))]
    assert measured(*results).cost_usd == 8


def test_results_that_were_held_back_for_a_subagent_have_one_total(measured):
    assert measured(final(5, 5000, usage=usage(1000)), final(5, 5000, usage=usage(700))).cost_usd == 5


def test_the_same_output_twice_counts_once(measured):
    stream = [init("2.1.221"), event("a", usage(1000)), final(1, 1000, usage=usage(1000), duration_ms=7)]
    run = measured(*stream, *stream)
    assert (run.cost_usd, run.duration_ms) == (1, 7)


@pytest.mark.parametrize(("version", "own", "total"), [("2.1.221", 100, 4), ("2.1.303", 100, 3), ("2.1.303", 3000, 4)])
def test_only_a_resumed_stream_that_counts_on_has_the_earlier_one_taken_off(tmp_path, version, own, total):
    write_lines(tmp_path / "logs/1.jsonl", [init(version), final(1, 1000, usage=usage(1000))])
    write_lines(tmp_path / "logs/2.jsonl", [init(version), final(3, 3000, usage=usage(own))])
    assert sum(run.cost_usd for run in measure(tmp_path / "logs")) == total


@pytest.mark.parametrize("zeroed", [final(0, 0), final(0, 0, modelUsage={})])
def test_a_zeroed_result_leaves_the_totals_and_the_requests_since(measured, zeroed):
    crash = zeroed | {"subtype": "error_during_execution"}
    run = measured(event("a", usage(1000)), final(1, 1000), event("b", usage(10**6)), crash)
    assert (run.cost_usd, run.outcome) == (4, "error")
    assert measured(event("b", usage(10**6)), crash).cost_usd == 3


@pytest.mark.parametrize(
    ("second", "cost"), [(closing(0, 0), 1.006), (closing(2, 2000), 3), (closing(3, 3000), 3)], ids=["0", "anew", "on"]
)
def test_a_transcripts_closing_totals_after_a_resume(measured, second, cost):
    run = measured(reply("a", usage(1000)), closing(1, 1000), reply("b", usage(2000)), second)
    assert (run.cost_usd, run.total_tokens) == (pytest.approx(cost), 3000)


@pytest.mark.parametrize(
    "records", [[event("a", usage(9000)), final(1, 1000)], [reply("a", usage(9000)), closing(1, 1000)]]
)
def test_totals_below_the_requests_give_way_to_them(measured, records):
    run = measured(*records)
    assert (run.total_tokens, run.cost_usd, run.notes) == (9000, pytest.approx(0.027), ["totals_differ"])


def test_totals_without_the_cache_are_found_beside_a_larger_subagent(measured):
    record = final(0.315, usage=usage(output=1000, read=100_000))
    record["modelUsage"] = {
        "claude-sonnet-4-6": {"outputTokens": 1000, "costUSD": 0.015},
        "claude-haiku-4-5": {"inputTokens": 300_000, "costUSD": 0.3},
    }
    assert measured(record).cost_usd == pytest.approx(0.345)


@pytest.mark.parametrize(("total", "by_model", "cost"), [(1, 3, 3), (3, 9, 3), (7, 9, None), (9, 3, 3)])
def test_a_total_cost_that_differs_from_that_of_its_models(measured, total, by_model, cost):
    assert measured(final(by_model, 10**6, total_cost_usd=total)).cost_usd == cost
    assert measured(reply("m", usage(10**6)), closing(by_model, 10**6) | {"totalCostUSD": total}).cost_usd == cost


def result_of(model, cost=5, **entry):
    return final(cost, modelUsage={model: {"inputTokens": 10**6, "costUSD": cost, **entry}})


@pytest.mark.parametrize(
    ("records", "cost"),
    [
        ([result_of("claude-sonnet-4-6", costBasis="unknown")], 3),
        ([result_of("claude-next", costBasis="unknown")], 5),
        ([result_of("anthropic/gpt-4.1")], 2),
        ([result_of("in-house")], None),
        ([result_of("in-house", costBasis="list")], 5),
        ([reply("a", usage(10**6)), closing(5, 10**6) | {"hasUnknownModelCost": True}], 3),
        ([reply("a", usage(10**6), model="gpt-4.1"), closing(3, 10**6)], 2),
        ([init("2.1.1") | {"model": "gpt-4.1"}, final(5, modelUsage={}, is_error=True)], None),
    ],
    ids=["listed", "unlisted", "other maker", "alias", "known price", "transcript", "rerouted", "no tokens"],
)
def test_a_cost_that_claude_code_guessed_is_used_only_for_a_claude_that_is_not_listed(measured, records, cost):
    assert measured(*records).cost_usd == cost


def test_claude_codes_estimate_for_a_new_model_is_named_and_gives_way_to_own_prices(measured):
    estimated = measured(result_of("claude-opus-99", costBasis="unknown"))
    assert "Claude Code's estimate" in " ".join(notes_on_run(estimated)) and estimated.cost_source == "agent"
    own = thresholds("prices: {claude-opus-99: {input: 7, output: 7}}")
    assert measured(result_of("claude-opus-99", costBasis="unknown"), thresholds=own).cost_usd == 7
    assert not measured(result_of("claude-opus-99", costBasis="list")).notes


def test_totals_keep_the_days_of_their_requests(measured):
    days = ("2026-10-31T23:00:00Z", "2026-11-01T01:00:00Z")
    replies = [
        reply(id, usage(tokens), timestamp=day) for id, tokens, day in zip("ab", (1000, 3000), days, strict=True)
    ]
    run = measured(*replies, closing(4, 4000))
    assert (list(run.cost_by_day.values()), run.ended_at.day) == ([1, 3], 1)


def without_own_usage(name):
    records = read_lines(RECORDINGS / "claude/f_forked" / name)
    del records[-1]["model_usage_since_last_result"]
    return records


def test_a_forks_stream_without_its_own_usage(measured, tmp_path):
    parent, fork = without_own_usage("stream-1.jsonl"), without_own_usage("stream-2.jsonl")
    for start in (0, -1):  # whole streams, and their results alone
        alone = measured(*fork[start:])
        assert (alone.cost_usd, alone.notes) == (pytest.approx(0.0148095), ["unclear_total"])
        runs = measure(write_lines(tmp_path / "both", [*fork[start:], *parent[start:]]))
        assert [(run.cost_usd, run.notes) for run in runs] == [(pytest.approx(0.0148095), None), (0.0648885, None)]


@pytest.mark.parametrize(("own", "earlier_tokens"), [(1000, 0), (3000, None)])
def test_a_lone_result_counts_on_only_if_it_has_more_than_its_own_usage(measured, own, earlier_tokens):
    run = measured(final(3, 3000, usage=usage(own)))
    assert (run.cost_usd, run.earlier_tokens) == (3, earlier_tokens)


def test_side_requests_are_not_taken_for_a_parents_spend(measured):
    compaction = {"type": "system", "subtype": "compact_boundary", "session_id": "S"}
    run = measured(init("2.1.303"), event("a", usage(1000)), compaction, final(3, 3000, usage=usage(1000)))
    assert (run.cost_usd, run.earlier_tokens) == (3, 0)


def test_a_lone_results_compaction_is_not_taken_for_a_parents_spend(measured):
    record = read_lines(RECORDINGS / "claude/i_compaction/stream.jsonl")[-1]
    del record["model_usage_since_last_result"]
    assert measured(record).cost_usd == pytest.approx(record["total_cost_usd"])


def through_a_gateway(session, prompts):
    for prompt in prompts:
        yield reply("relay", usage(0, 1), sessionId=session)  # the stream's first line has no counts yet
        yield reply("relay", usage(prompt, 50), call("call_0", command="ls"), sessionId=session)
        yield result("call_0", failed=True, sessionId=session)


def test_a_gateway_that_reuses_the_ids_of_replies_and_calls(measured):
    run = measured(*through_a_gateway("S", [100, 200, 300]))
    assert (run.model_calls, run.total_tokens, run.tool_calls, run.failing_tool.failures) == (3, 750, 3, 3)


def test_two_sessions_through_such_a_gateway_are_no_forks(tmp_path):
    for session in "AB":
        write_lines(tmp_path / f"logs/{session}.jsonl", through_a_gateway(session, [100, 200]))
    assert [run.total_tokens for run in measure(tmp_path / "logs")] == [400, 400]


def test_a_result_between_the_lines_of_one_reply_starts_no_request(measured):
    lines = reply("m", usage(100, 2), call("a"), requestId="r"), reply("m", usage(150, 40), call("b"), requestId="r")
    run = measured(lines[0], result("a"), lines[1])
    assert (run.model_calls, run.total_tokens, run.tool_calls) == (1, 190, 2)


def test_an_advisor_counts_once_over_the_lines_of_its_reply_and_within_the_totals(measured):
    prompt, line = read_lines(CASES / "advisor.jsonl")
    assert measured(prompt, line, line).cost_usd == pytest.approx(0.77556)
    run = measured(prompt, line, closing(2, 186520) | {"sessionId": "s1"})
    assert (run.cost_usd, run.notes) == (2, None)


def test_progress_lines_and_the_subagents_own_file_count_once(tmp_path):
    records = read_lines(CASES / "progress-subagent.jsonl")
    own = [each["data"]["message"] | {"sessionId": "s1", "isSidechain": True, "agentId": "a1"} for each in records[2:4]]
    own = json.loads(json.dumps(own).replace('"output_tokens": 100', '"output_tokens": 600'))
    write_lines(tmp_path / "s1/subagents/agent-a1.jsonl", own)
    [run] = measure(write_lines(tmp_path / "s1.jsonl", records))
    assert (run.total_tokens, run.tool_calls, run.subagents, run.depth) == (114400, 3, 1, 1)


def test_a_closing_event_with_only_the_output_completes_a_partial_message(measured):
    records = read_lines(CASES / "killed-partial.jsonl")
    records[3]["event"]["usage"] = {"output_tokens": 9000}
    del records[2]  # killed before the whole message was printed
    assert measured(*records).total_tokens == 10000


def test_a_compaction_is_no_subagent_and_counts_without_closing_totals(tmp_path):
    shutil.copytree(RECORDINGS / "claude/i_compaction/projects", tmp_path / "projects")
    [path] = tmp_path.glob("projects/*/*.jsonl")
    [whole] = measure(path)
    assert whole.subagents == 0 and measure(tmp_path / "projects") == [whole]
    write_lines(path, [each for each in read_lines(path) if each["type"] != "cost-state"])
    assert measure(path)[0].total_tokens == whole.total_tokens


SDK_REPLY = {
    "content": [{"id": "t", "name": "Bash", "input": {}}],
    "model": "claude-sonnet-4-6",
    "parent_tool_use_id": None,
}
SDK_RESULT = {"subtype": "success", "num_turns": 1, "session_id": "A", "total_cost_usd": 2, "usage": usage(70)}


@pytest.mark.parametrize(
    "names",
    [
        ({}, {}),
        ({"_type": "AssistantMessage"}, {"_type": "ResultMessage"}),
        ({"type": "assistant"}, {"type": "result"}),
    ],
)
def test_python_sdk_messages_however_their_class_is_saved(tmp_path, names):
    query = [SDK_REPLY | names[0], SDK_RESULT | names[1]]
    killed = SDK_REPLY | names[0] | {"usage": usage(10**6)}
    runs = measure(write_lines(tmp_path / "log", [*query, query[0], query[1] | {"session_id": "B"}, killed]))
    assert [(run.cost_usd, run.tool_calls, run.outcome) for run in runs] == [
        (2, 1, "ok"),
        (2, 1, "ok"),
        (3, 1, "incomplete"),
    ]
    assert [run.id for run in runs[:2]] == ["A", "B"]


def turn(id, own, running, **more):
    return event(id, usage(own)), final(running / 1000, running, usage=usage(own)) | more


@pytest.mark.parametrize(
    ("records", "cost"),
    [
        ([*turn("a", 1000, 1000), turn("a", 1000, 1000, subtype="error_during_execution")[1]], 1),
        ([*turn("a", 1000, 1000), *turn("c", 3000, 6000), turn("b", 2000, 3000)[1]], 6),
        ([*turn("a", 1000, 1000), init("2.1.221"), *turn("b", 2000, 3000, usage=usage(3000))], 3),
        ([*turn("a", 1000, 1000), init("2.1.221"), *turn("b", 2000, 3000)], 3),
        ([*turn("a", 1000, 1000), init("2.1.221"), *turn("b", 2000, 9000)], 10),
        ([*turn("a", 1000, 1000, modelUsage={}), init("2.1.221"), *turn("b", 2000, 2000, modelUsage={})], 3),
        ([*turn("a", 5000, 5000), init("2.1.221"), *turn("b", 1000, 1000), init("2.1.221")] * 2, 6),
    ],
    ids=["repeated", "out of order", "usage runs on", "second prompt", "costlier retry", "only costs", "twice"],
)
def test_only_a_new_process_starts_the_totals_again(measured, records, cost):
    assert measured(init("2.1.221"), *records).cost_usd == cost


@pytest.mark.parametrize("prompt", [0, 100])
@pytest.mark.parametrize("outputs", [(50, 40, 60), (50, 50, 50)])
def test_a_reused_id_with_prompts_of_one_size(measured, prompt, outputs):
    request_ids = [{"requestId": name} if len(set(outputs)) == 1 else {} for name in "abc"]
    replies = (reply("relay", usage(prompt, output), **id) for output, id in zip(outputs, request_ids, strict=True))
    run = measured(*(line for each in replies for line in (each, result("t"))))
    assert (run.model_calls, run.output_tokens) == (3, 150)


@pytest.mark.parametrize(
    "pattern", ["claude/f_resumed_killed/projects/*/*.jsonl", "codex/old_resumed/sessions/*/*/*/*"]
)
def test_a_file_that_holds_its_lines_twice(measured, pattern):
    [path] = RECORDINGS.glob(pattern)
    assert measured(*read_lines(path) * 2).cost_usd == measure(path)[0].cost_usd


def test_python_sdk_blocks_without_ids_and_below_their_class_name(measured):
    block = {"type": "AssistantMessage", "data": SDK_REPLY | {"usage": usage(70)}}
    run = measured(block, block, {"type": "ResultMessage", "data": SDK_RESULT})
    assert (run.cost_usd, run.total_tokens, run.model_calls, run.notes) == (2, 70, 1, None)


def test_results_alone_whose_second_cannot_include_the_first(measured):
    assert measured(final(1, 1000, usage=usage(1000)), final(3, 3000, usage=usage(3000))).cost_usd == 4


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
