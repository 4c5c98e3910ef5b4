"""OpenTelemetry in its encodings and conventions: each request counts once, and no more."""

import base64
import gzip
import json
import pickle
import random
import re
import sys
from itertools import count

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from ci_bench.core.errors import Bug, CiBenchError, NoSession, UnreadSpend
from ci_bench.core.parse import snake_case
from ci_bench.parsing.reader import FileDamage, Source
from ci_bench.parsing.values import BadValue
from ci_bench.reading.file_parser import get_format
from ci_bench.reading.measure import measure
from ci_bench.reading.otel import is_protobuf
from tests.reading.test_bad_input import mutated, sweep, with_each_value_replaced
from tests.support.data import NORMAL, ROOT, SOURCES, final, read_file, read_lines, write_lines

EPOCH, SECOND = 1_798_270_000 * 10**9, 10**9
SONNET = "claude-sonnet-4-6"
NESTED = SOURCES / "otel-pydantic-ai/a_nested/otlp.jsonl"
CLAUDE = SOURCES / "otel-claude-code/a_subagent/all-signals.jsonl"
BODIES = SOURCES / "otel-claude-code/b_cumulative/bodies"
COPILOT = SOURCES / "copilot"
_ids = count(1)


def pairs(attributes):
    kinds = {bool: "boolValue", int: "intValue", float: "doubleValue", str: "stringValue"}
    return [
        {"key": key, "value": {kinds[type(value)]: value}} for key, value in attributes.items() if value is not None
    ]


def at(seconds):
    return str(EPOCH + round(seconds * SECOND))


def span(attributes, start=0, end=1, parent=None, **more):
    number = next(_ids)
    return {
        "traceId": parent["traceId"] if parent else f"{number:032x}",
        "spanId": f"{number:016x}",
        "parentSpanId": parent["spanId"] if parent else "",
        "name": "a span",
        "startTimeUnixNano": at(start),
        "endTimeUnixNano": at(end),
        "attributes": pairs(attributes),
        **more,
    }


def chat(prompt=1000, output=100, start=0, end=1, parent=None, id=None, also=None, **more):
    attributes = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": SONNET,
        "gen_ai.response.id": id,
        "gen_ai.usage.input_tokens": prompt,
        "gen_ai.usage.output_tokens": output,
        "gen_ai.usage.cache_read.input_tokens": 0 if prompt else None,
    }
    return span(attributes | (also or {}), start, end, parent, **more)


def tool(name="look", start=0, end=1, parent=None, also=None, **more):
    attributes = {"gen_ai.operation.name": "execute_tool", "gen_ai.tool.name": name}
    return span(attributes | (also or {}), start, end, parent, **more)


def agent(prompt=None, output=None, also=None):
    return chat(prompt, output, end=9, also={"gen_ai.operation.name": "invoke_agent", **(also or {})})


def traces(*spans, scope="library"):
    return {"resourceSpans": [{"scopeSpans": [{"scope": {"name": scope}, "spans": list(spans)}]}]}


def token_metric(*points, delta=False, scope="library", process=None, also=None):
    """A point is its start, its time, its input tokens and its number of requests."""
    attributes = pairs({"gen_ai.token.type": "input", "gen_ai.request.model": SONNET} | (also or {}))
    data = [
        {"attributes": attributes, "startTimeUnixNano": at(start), "timeUnixNano": at(end), "sum": sum, "count": count}
        for start, end, sum, count in points
    ]
    histogram = {"dataPoints": data, "aggregationTemporality": 1 if delta else 2}
    scopes = [{"scope": {"name": scope}, "metrics": [{"name": "gen_ai.client.token.usage", "histogram": histogram}]}]
    resource = {"attributes": pairs({"service.instance.id": process})}
    return {"resourceMetrics": [{"resource": resource, "scopeMetrics": scopes}]}


def logs(*events, scope="com.anthropic.claude_code.events"):
    records = [{"timeUnixNano": at(index), "attributes": pairs(each)} for index, each in enumerate(events)]
    return {"resourceLogs": [{"scopeLogs": [{"scope": {"name": scope}, "logRecords": records}]}]}


def api_request(session="S", **more):
    figures = {"input_tokens": "1000", "output_tokens": "100", "cost_usd": "0.5"}
    return {"event.name": "api_request", "session.id": session, "model": SONNET, **figures, **more}


@pytest.fixture
def run_of(tmp_path):
    def measured(*records):
        [run] = measure(write_lines(tmp_path / "otlp.jsonl", records))
        return run

    return measured


def figures(run):
    return run.model_calls, run.total_tokens


def rewritten(value, change):
    """A copy of a JSON value, in which `change` has mapped each key and its value."""
    if isinstance(value, list):
        return [rewritten(each, change) for each in value]
    if isinstance(value, dict):
        return dict(change(key, rewritten(each, change)) for key, each in value.items())
    return value


def ids_in_base64(key, value):
    is_an_id = key in ("traceId", "spanId", "parentSpanId")
    return key, base64.b64encode(bytes.fromhex(value)).decode() if is_an_id else value


def as_protobuf(record):
    return ParseDict(rewritten(record, ids_in_base64), TracesData()).SerializeToString()


def with_prefixes(bodies):
    return b"".join(len(body).to_bytes(4) + body for body in bodies)


# Encodings


@pytest.mark.parametrize("path", [NESTED, CLAUDE], ids=lambda path: path.parent.name)
@pytest.mark.parametrize(
    "change",
    [
        ids_in_base64,
        lambda key, value: (snake_case(key), value),
        lambda key, value: (key, int(value) if key == "intValue" else value),
        lambda key, value: (key, str(value) if key == "intValue" else value),
        lambda key, value: ("stringValue", str(value)) if key == "intValue" else (key, value),
        lambda key, value: ("doubleValue", float(value)) if key == "intValue" else (key, value),
        lambda key, value: (key, value[::-1] if key in ("spans", "logRecords", "dataPoints") else value),
        lambda key, value: (key, value * 2 if key in ("spans", "logRecords", "dataPoints") else value),
    ],
)
def test_written_another_way(run_of, path, change):
    assert [run_of(*rewritten(read_lines(path), change)[::-1])] == measure(path)


@pytest.mark.parametrize("pack", [b"".join, with_prefixes, lambda bodies: gzip.compress(b"".join(bodies))])
def test_protobuf_in_one_file(tmp_path, pack):
    (tmp_path / "all").write_bytes(pack([path.read_bytes() for path in sorted(BODIES.iterdir())]))
    assert measure("all") == measure(BODIES)
    assert read_file(tmp_path / "all").format == "otlp-protobuf"


def test_protobuf_that_is_cut_off(tmp_path):
    bodies = [as_protobuf(traces(chat())) for _ in range(3)]
    (tmp_path / "cut").write_bytes(with_prefixes(bodies)[:-5])
    assert [(*figures(run), run.outcome) for run in measure("cut")] == [(2, 2200, "incomplete")]
    (tmp_path / "cut").write_bytes(bodies[0][:-5])
    with pytest.raises(UnreadSpend, match="cut off"):
        measure("cut")


@pytest.mark.parametrize(
    ("read", "written"),
    [
        ("gen_ai.usage.cached_input_tokens", "gen_ai.usage.cache_creation_tokens"),
        ("gen_ai.usage.input_cache_read_tokens", "gen_ai.usage.input_cache_write_tokens"),
        ("gen_ai.usage.input_tokens.cached", "gen_ai.usage.input_tokens.cache_write"),
        ("llm.token_count.prompt_details.cache_input", "llm.usage.cacheCreationInputTokens"),
    ],
)
def test_cached_tokens_in_any_spelling(run_of, read, written):
    others = {"ai.usage.inputTokenDetails.noCacheTokens": 100, "gen_ai.usage.details.cache_audio_read_tokens": 5}
    run = run_of(traces(chat(also=others | {"gen_ai.usage.cache_hit": True, read: 700, written: 200})))
    assert (run.input_tokens, run.cache_read_tokens, run.cache_write_tokens, run.notes) == (100, 700, 200, None)


def test_claude_codes_cost_for_another_makers_model_is_not_used(run_of):
    assert run_of(logs(api_request(model="gpt-4.1"))).cost_usd == 0.0028


def test_only_protobuf_is_taken_for_it():
    chance = random.Random(1)
    others = [b"", b"\n", b"\n" * 99, b"\n\n\n\n\n\nabc", b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"\0\0\0\x18ftypmp42"]
    others += [start + chance.randbytes(60) for start in (b"", b"\n", b"\n\x40\n") for _ in range(5000)]
    others += [start + path.read_bytes() for path in (*ROOT.glob("docs/*.md"), NORMAL) for start in (b"\n", b"\n\n\n")]
    assert not any(map(is_protobuf, others))
    assert all(is_protobuf(path.read_bytes()) for path in SOURCES.rglob("*.pb"))


def test_protobuf_without_the_extra(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "opentelemetry.proto.trace.v1.trace_pb2", None)
    assert "ci-bench[otlp]" in cli("measure", BODIES / "02-logs.pb", status=2).err
    said = cli("measure", "--json", NORMAL, BODIES)
    assert re.search(r"warning: .*02-logs.pb.*ci-bench\[otlp\]", said.err)
    assert said.lines[0]["notes"] == ["unread_files"]


# Conventions


@pytest.mark.parametrize("operation", ["text_completion", "generate_content", "embeddings", None])
def test_other_operations_are_requests_too(run_of, operation):
    assert figures(run_of(traces(chat(also={"gen_ai.operation.name": operation})))) == (1, 1100)


def test_an_embedding_is_neither_the_opening_nor_a_subagent(run_of):
    search, embedding = tool(start=3, end=5), {"gen_ai.operation.name": "embeddings"}
    embeddings = [chat(9, 0, also=embedding), chat(9, 0, 3, 4, search, also=embedding)]
    run = run_of(traces(*embeddings, chat(start=2, end=3), search))
    assert (run.model_calls, run.first_prompt_tokens, run.subagents) == (3, 1000, 0)


def test_input_that_cannot_include_the_cache(run_of):
    run = run_of(traces(chat(10, also={"gen_ai.usage.cache_read.input_tokens": 5000})))
    assert (run.input_tokens, run.cache_read_tokens) == (10, 5000)


def test_the_ai_sdks_anthropic_input_may_exceed_its_cache(run_of):
    metadata = {"anthropic": {"usage": {"input_tokens": 1000, "cache_read_input_tokens": 300}}}
    attributes = {"ai.operationId": "ai.streamText.doStream", "ai.response.providerMetadata": json.dumps(metadata)}
    old, new = (run_of(traces(span(attributes | {"ai.usage.inputTokens": stated}))) for stated in (1000, 1300))
    assert (old.input_tokens, old.cache_read_tokens) == (new.input_tokens, new.cache_read_tokens) == (1000, 300)


def test_a_retry_is_no_call_and_a_stream_without_usage_is_said(run_of):
    retried = run_of(traces(chat(None, None, status={"code": 2}), chat(start=2, end=3)))
    assert (*figures(retried), retried.notes, retried.outcome) == (1, 1100, None, "ok")
    streamed = run_of(traces(chat(None, None)))
    assert (*figures(streamed), streamed.cost_usd, streamed.notes) == (1, None, None, ["missing_usage"])


def test_the_setup(run_of):
    tools = json.dumps([{"name": "look"}, {"function": {"name": "mcp__db__ask"}}, {"name": "Some words"}])
    first = chat(700, also={"gen_ai.tool.definitions": tools, "openai.response.service_tier": "priority"})
    run = run_of(traces(chat(start=2, end=3), first))
    assert (run.first_prompt_tokens, run.loaded_tools, run.mcp_servers) == (700, ["look"], {"db": 1})
    assert run.price_tier == "priority"


def test_tool_calls_show_a_loop(run_of):
    same = {"gen_ai.tool.call.arguments": '{"path": "a"}', "gen_ai.tool.call.result": "no", "gen_ai.tool.call.id": "0"}
    run = run_of(traces(chat(), *(tool(also=same, status={"code": "STATUS_CODE_ERROR"}) for _ in range(4))))
    assert run.tool_calls == 4 and run.repeated_call == run.same_result == run.failing_tool is not None


def test_a_tool_call_that_two_libraries_report(run_of):
    outer, named = tool(), {"gen_ai.tool.call.id": "call-1"}
    run = run_of(traces(chat(), outer, tool(also=named)), traces(tool(parent=outer), tool(also=named), scope="other"))
    assert run.tool_calls == 2


def test_outcomes(run_of):
    root = agent()
    children = [chat(parent=root), tool(parent=root)]
    assert run_of(traces(*children, root)).outcome == "ok"
    assert run_of(traces(*children, root | {"status": {"code": 2}})).outcome == "error"
    killed = run_of(traces(*children))
    assert (*figures(killed), killed.outcome) == (1, 1100, "incomplete")
    assert run_of(traces(*(each | {"flags": 0x300} for each in children))).outcome == "ok"  # a remote parent


def test_telemetry_without_requests_is_no_session(tmp_path):
    for name in ("lines.jsonl", "body.json"):
        with pytest.raises(NoSession, match="no session") as raised:
            measure(write_lines(tmp_path / name, [traces(span({"process.memory.usage": 9}), tool())]))
        assert not isinstance(raised.value, UnreadSpend)


def test_unknown_figures_are_named(cli, tmp_path):
    write_lines(tmp_path / "alone.jsonl", [traces(span({"my.llm.tokens_in": 9}))])
    assert "my.llm.tokens_in" in cli("measure", "alone.jsonl", status=2).err
    write_lines(tmp_path / "beside.jsonl", [traces(chat(also={"anthropic.usage.compaction.input_tokens": 9}))])
    said = cli("measure", "--json", "beside.jsonl")
    assert "anthropic.usage.compaction.input_tokens" in said.err and "unread_fields" in said.lines[0]["notes"]


@pytest.mark.parametrize(
    ("attribute", "cost"),
    [
        ("gen_ai.usage.reused_tokens", None),
        ("app.cached_tokens", None),
        ("anthropic.usage.cache_read_tokens", 0.00207),
        ("gen_ai.usage.prompt_cache_miss_tokens", 0.0045),
        ("app.token_budget", 0.0045),
    ],
)
def test_tokens_are_not_priced_beside_an_unread_count_that_could_change_the_price(run_of, attribute, cost):
    assert run_of(traces(chat(also={attribute: 900}))).cost_usd == pytest.approx(cost)


# Duplicates


def test_three_reporters_of_one_request(run_of):
    outer = chat(1000, 100, 0, 9, id="a", also={"operation.cost": 0.25, "gen_ai.usage.cache_read.input_tokens": 600})
    apart, inner = chat(1000, 101, 1, 8), chat(1000, 100, 2, 7, parent=outer, id="a")
    run = run_of(traces(inner, scope="client"), traces(apart, scope="patch"), traces(outer))
    assert (*figures(run), run.cache_read_tokens, run.cost_usd) == (1, 1100, 600, 0.25)


@pytest.mark.parametrize("times", [[(0, 1), (2, 3)], [(0, 3), (1, 2)], [(0, 1), (0, 1)]])
def test_equal_counts_do_not_make_twins(run_of, times):
    assert figures(run_of(traces(*(chat(start=start, end=end) for start, end in times)))) == (2, 2200)
    by_two = [traces(chat(start=start, end=end, id=id), scope=id) for id, (start, end) in zip("ab", times, strict=True)]
    assert figures(run_of(*by_two)) == (2, 2200)


def test_two_libraries_one_after_the_other(run_of):
    assert figures(run_of(traces(chat(end=1)), traces(chat(start=1, end=1.001), scope="other"))) == (2, 2200)


def test_parallel_requests_that_two_libraries_report_without_ids(run_of):
    outer, inner = [chat(start=0, end=9), chat(start=1, end=5)], [chat(start=2, end=4), chat(start=3, end=8)]
    assert figures(run_of(traces(*outer), traces(*inner, scope="client"))) == (2, 2200)


def test_a_server_that_reuses_its_ids(run_of):
    def reported(scope):
        return traces(chat(1000, id="1"), chat(2000, start=2, end=3, id="1"), scope=scope)

    assert figures(run_of(reported("framework"), reported("client"))) == (2, 3200)


def test_a_twin_supplies_the_usage_that_the_other_lacks(run_of):
    run = run_of(traces(chat(None, None, 0, 3)), traces(chat(start=1, end=2), scope="client"))
    assert (*figures(run), run.notes) == (1, 1100, None)


def test_a_subagents_requests_beneath_its_parents_request(run_of):
    parent = chat(end=9)
    call = tool(start=1, end=8, parent=parent)
    run = run_of(traces(parent, call, chat(start=2, end=3, parent=call), chat(500, start=4, end=5, parent=parent)))
    assert (*figures(run), run.subagents, run.depth) == (3, 2800, 1, 1)


def test_a_request_span_that_only_sums_its_children(run_of):
    parent = chat(3000, 200, 0, 9)
    assert figures(run_of(traces(parent, chat(parent=parent), chat(2000, 100, 2, 3, parent)))) == (2, 3200)


def test_a_request_told_in_an_event(run_of):
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.usage.input_tokens": 1000, "gen_ai.usage.output_tokens": 100}
    event = logs(attributes, scope="library")
    assert figures(run_of(event)) == figures(run_of(event, traces(chat(start=-1, end=1)))) == (1, 1100)


@pytest.mark.parametrize("shape", ["parallel", "chain"])
def test_thousands_of_equal_spans(run_of, shape):
    spans = [chat()]
    for _ in range(1999):
        spans.append(chat(parent=spans[-1] if shape == "chain" else None))
    run = run_of(traces(*spans[::2]), traces(*spans[1::2], scope="client"))
    assert run.model_calls == (1 if shape == "chain" else 1000)


@pytest.mark.parametrize(
    "client",
    [
        {"gen_ai.request.model": "us.anthropic.claude-sonnet-4-6-v1:0"},
        {"gen_ai.usage.input_tokens": 600, "gen_ai.usage.cache_read.input_tokens": 400},
    ],
    ids=["another name", "the cache left out"],
)
def test_a_child_that_tells_the_same_request_its_own_way(run_of, client):
    parent = chat(end=3, also={"gen_ai.usage.cache_read.input_tokens": 400})
    child = chat(start=1, end=2, parent=parent, also={"gen_ai.usage.cache_read.input_tokens": 400} | client)
    run = run_of(traces(parent), traces(child, scope="client"))
    assert (run.model_calls, run.total_tokens) == (1, 1100)


def test_equal_requests_under_one_id_are_told_apart_by_their_times(run_of):
    assert run_of(traces(*(chat(start=at, end=at + 1, id="relay") for at in (0, 2, 4)))).model_calls == 3


@pytest.mark.parametrize(
    ("also", "cost"),
    [
        ({"gen_ai.usage.total_cost": 2.5}, 2.5),
        ({"llm.cost.prompt": 1.0, "llm.cost.completion": 0.5}, 1.5),
        ({"operation.cost": 0.0}, 0.0045),
        ({"gen_ai.usage.total_tokens": 2100}, 0.0195),
        ({"gen_ai.usage.cache_read.input_tokens": None, "gen_ai.usage.details.cached_tokens": 1000}, 0.0018),
        ({"gen_ai.request.model": "gpt-5.4", "openai.request.service_tier": "priority"}, 0.008),
    ],
)
def test_further_attributes_that_change_the_cost(run_of, also, cost):
    assert run_of(traces(chat(also=also))).cost_usd == pytest.approx(cost)


# Totals


@pytest.mark.parametrize(
    ("metrics", "requests", "tokens"),
    [
        ([token_metric((0, 1, 100, 1), (1, 2, 100, 1), (1, 2, 100, 1), delta=True)], 2, 200),
        ([token_metric((0, 2, 300, 2), (0, 1, 100, 1))], 2, 300),
        ([token_metric((0, 1, 100, 1), (0, 2, 300, 2), (3, 4, 500, 1), process="a")], 3, 800),  # it restarts
        ([token_metric((0, 1, 300, 2), (0, 2, 50, 1))], 3, 350),  # it falls
        ([token_metric((0, 2, 300, 2), (0.001, 2, 300, 2), process="a")], 2, 300),  # two exporters
        ([token_metric((0, 2, 300, 2), (0.001, 2, 300, 2))], 4, 600),  # two processes
        ([token_metric((0, 1, 300, 2)), token_metric((0, 1, 300, 2), scope="client")], 2, 300),
    ],
)
def test_metrics_alone(run_of, metrics, requests, tokens):
    run = run_of(*metrics)
    assert (*figures(run), run.tool_calls, run.notes) == (requests, tokens, None, ["no_cache_figures"])


def test_metrics_alone_give_the_price_tier(run_of):
    point = (0, 1, 3000, 2)
    assert run_of(token_metric(point)).price_tier is None
    assert run_of(token_metric(point, also={"openai.response.service_tier": "flex"})).price_tier == "flex"


def test_totals_make_up_for_lost_requests(run_of):
    root, cached = agent(3000, 200), {"gen_ai.usage.cache_read.input_tokens": 600}
    run = run_of(traces(root, chat(parent=root, also=cached)))
    assert (run.total_tokens, run.cache_read_tokens) == (3200, 600) and "totals_differ" in run.notes
    run = run_of(traces(chat()), token_metric((0, 1, 3000, 2)))
    assert run.total_tokens == 3100 and "totals_differ" in run.notes
    assert figures(run_of(traces(root))) == (None, 3200)


def test_agents_that_share_a_counter_raise_no_alarm(run_of):
    first, second = (agent(n * 1000, n * 100, also={"agent_name": "a"}) for n in (1, 2))
    run = run_of(traces(first, second, chat(parent=first), chat(parent=second)))
    assert (*figures(run), run.notes) == (2, 2200, None)


# Claude Code and Copilot


def test_claude_codes_signals_in_files_of_their_own(tmp_path):
    for signal in ("resourceSpans", "resourceLogs", "resourceMetrics"):
        write_lines(tmp_path / f"{signal}/otlp.jsonl", [each for each in read_lines(CLAUDE) if signal in each])
        assert [run.total_tokens for run in measure(signal)] == [47253]
    assert measure(tmp_path) == measure(CLAUDE)


@pytest.mark.parametrize(("kept", "notes"), [("resourceSpans", None), ("resourceMetrics", ["totals_differ"])])
def test_claude_codes_fullest_signal_counts(run_of, kept, notes):
    records = read_lines(CLAUDE)
    run = run_of(next(each for each in records if "resourceLogs" in each), *(each for each in records if kept in each))
    assert (run.total_tokens, run.cost_usd, run.notes) == (47253, 0.04443679, notes)


def test_claude_codes_sessions_are_runs_that_count_once_beside_its_stream(tmp_path):
    write_lines(tmp_path / "otlp.jsonl", [logs(api_request("A"), api_request("B", speed="fast"), api_request("A"))])
    write_lines(tmp_path / "stream.jsonl", [final(0.4, session="A")])
    runs = sorted((run.id, run.cost_usd, run.price_tier) for run in measure(tmp_path))
    assert runs == [("A", 1, None), ("B", 0.5, "fast")]


def test_claude_codes_failed_and_refused_calls(run_of):
    call = {"session.id": "S", "tool_name": "Bash"}
    failed = [call | {"event.name": "tool_result", "success": "false", "tool_use_id": id} for id in "ab"]
    refused = call | {"event.name": "tool_decision", "decision": "reject", "tool_use_id": "c"}
    run = run_of(logs(api_request(), *failed, refused, {"event.name": "api_error", "session.id": "S"}))
    assert (run.model_calls, run.tool_calls, run.outcome) == (1, 3, "error") and run.failing_tool


def test_each_file_and_each_session_of_copilot_is_a_run(tmp_path):
    resumed = measure([COPILOT / "b_resumed/otel-1.jsonl", COPILOT / "b_resumed/otel-2.jsonl"])
    assert [(run.id[:8], run.total_tokens) for run in resumed] == [("e5fee4bf", 30442), ("e5fee4bf", 12590)]
    paths = [COPILOT / "a_subagent/otel.jsonl", COPILOT / "c_killed/otel.jsonl"]
    appended = measure(write_lines(tmp_path / "otel.jsonl", [each for path in paths for each in read_lines(path)]))
    assert appended == measure(paths)
    assert {(run.agent, run.cost_source, *run.notes) for run in appended} == {("copilot-cli", "list", "copilot_cost")}
    assert len(measure(COPILOT / "old_subagent/otel.jsonl")) == 1  # its metrics name no scope


# Joining


@pytest.mark.parametrize("folder", sorted(SOURCES.glob("otel-*/*")), ids=lambda path: f"{path.parent.name}/{path.name}")
def test_the_forms_of_a_recording_are_one_run_with_no_false_alarm(folder):
    [whole] = measure(folder)
    forms = {(run.id, run.total_tokens) for form in folder.iterdir() for run in measure(form)}
    assert forms == {(whole.id, whole.total_tokens)}
    assert not {"totals_differ", "unread_fields", "skipped_files"} & set(whole.notes or ())


def test_bodies_in_a_folder_are_one_run_and_files_of_lines_are_not(tmp_path):
    root = agent()
    for index, each in enumerate((chat(parent=root), chat(), tool(parent=root), root)):
        write_lines(tmp_path / f"bodies/{index}.json", [traces(each)])
        write_lines(tmp_path / f"lines/{index}.jsonl", [traces(chat())])
    (tmp_path / "bodies/4.pb.gz").write_bytes(gzip.compress(as_protobuf(traces(chat()))))
    for given in ("bodies", sorted((tmp_path / "bodies").iterdir())):
        assert [(*figures(run), run.tool_calls, run.notes) for run in measure(given)] == [(3, 3300, 1, None)]
    assert len({run.id for run in measure("lines")}) == 4


def test_metrics_in_a_file_of_their_own_join_the_spans_of_their_time(tmp_path):
    write_lines(tmp_path / "traces.jsonl", [traces(chat())])
    write_lines(tmp_path / "metrics.jsonl", [token_metric((1.001, 2, 1000, 1))])
    write_lines(tmp_path / "next-day.jsonl", [token_metric((86400, 86401, 7, 1))])
    assert sorted(map(figures, measure(tmp_path))) == [(1, 7), (1, 1100)]


# Privacy and bad input

SAMPLES = [
    NESTED,
    CLAUDE,
    COPILOT / "old_subagent/otel.jsonl",
    SOURCES / "otel-openai/a_chat_metrics/otlp.jsonl",
    SOURCES / "otel-openinference/c_langgraph_double/otlp.jsonl",
    SOURCES / "otel-vercel-ai/old_v5/otlp.jsonl",
    SOURCES / "otel-openllmetry/old_cache/console.txt",
    SOURCES / "otel-openllmetry/a_cache/bodies/01-traces.pb",
]
samples = pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parts[-3]}/{path.name}")


@samples
def test_no_text_is_held(sample):
    held = pickle.dumps(read_file(sample).contents)
    assert not re.search(rb"failing test|calc\.py|Be brief|demo-agent|fixer|anthropic\.chat", held)


@samples
@sweep("rounds", 6, 30)
def test_damaged_bytes_are_never_taken_for_our_bug(tmp_path, sample, rounds):
    chance, results = random.Random(7), 0
    for _ in range(rounds):
        (tmp_path / "fuzzed").write_bytes(mutated(sample.read_bytes(), chance))
        try:
            results += len(measure("fuzzed"))
        except CiBenchError as error:
            assert not isinstance(error, Bug), error.traceback
    assert results


@pytest.mark.parametrize("wrong", [None, "x", -1.5, True, [1], {"a": 1}, pytest.param("[" * 5000, id="deep")])
def test_a_value_of_the_wrong_type_is_never_taken_for_our_bug(wrong):
    console = (SOURCES / "otel-openllmetry/old_cache/console.txt").read_text(encoding="utf-8")
    one_of_each = {
        "otlp-json": [traces(chat(), tool(), agent(1, 1)), token_metric((0, 1, 1, 1)), logs(api_request())],
        "otel-python-console": [json.JSONDecoder().raw_decode(console, console.index("{"))[0]],
        "copilot-otel-file": read_lines(COPILOT / "old_subagent/otel.jsonl")[:10],
    }
    read = 0
    for format, records in one_of_each.items():
        for changed in (each for record in records for each in with_each_value_replaced(record, wrong)):
            reader = get_format(format, Source(None)).reader(Source(None))
            try:
                reader.add(changed, 1)
                read += len(reader.contents(FileDamage()))
            except (BadValue, UnreadSpend):
                continue
    assert read


def test_the_manual_shows_the_recipe():
    recipe, page = (ROOT / name for name in ("examples/telemetry.py", "docs/telemetry.md"))
    assert recipe.read_text(encoding="utf-8") in page.read_text(encoding="utf-8")
