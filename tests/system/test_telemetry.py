"""Real SDKs, exporters and Claude Code against a scripted API. The figures must be those that the API served."""

import json
import operator
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest

from benchmarks.runaway import dialects
from benchmarks.runaway.agents import USD_A_CALL, build_launch
from benchmarks.runaway.api import TOKENS_IN, TOKENS_OUT, scripted_api
from ci_bench.reading.measure import measure
from tests.support.data import ROOT, SOURCES, read_file, usage
from tests.support.http import serve
from tests.support.runner import Runner

pytestmark = pytest.mark.system

RECIPE = ROOT / "examples/telemetry.py"
REPLIES = [usage(12, 80, write=3000), usage(7, 45, read=3000, write=200), usage(5, 130, read=3200, write=150)]
# The recipe's agent with a tool, and with every other exporter beside the recipe's own.
MORE_EXPORTERS = """
from opentelemetry import metrics
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ConsoleMetricExporter, PeriodicExportingMetricReader
from opentelemetry.sdk.trace.export import ConsoleSpanExporter

provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter()))
readers = [PeriodicExportingMetricReader(each) for each in (OTLPMetricExporter(), ConsoleMetricExporter())]
metrics.set_meter_provider(MeterProvider(readers))

def look(path: str) -> str:
    return "nothing"

print(Agent("anthropic:claude-sonnet-4-6", tools=[look]).run_sync("Look twice.").output)
"""


def run_alone(command, tmp_path, **environ):
    """With a scratch home and an empty environment. .ci/run leaves these tests no network but loopback."""
    (tmp_path / "home").mkdir(exist_ok=True)
    environ = {"HOME": str(tmp_path / "home"), "PATH": os.defpath, "LANG": "C.UTF-8", **environ}
    done = subprocess.run(command, env=environ, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done.stdout


def anthropic(replies):
    """Each reply but the last calls a tool."""
    left = list(replies)

    def answer(request):
        used, asked = left.pop(0), json.loads(request.body)
        reply = dialects.Reply(asked["model"], 0, 0, tool="look" if left else None, arguments={"path": "a"})
        events = list(dialects.anthropic_events(reply))
        events[0]["message"]["usage"], events[-2]["usage"] = used | {"output_tokens": 1}, used
        assert asked["stream"]
        text = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)
        return 200, text.encode(), {"Content-Type": "text/event-stream"}

    return serve(answer)


def receiver(folder):
    """Saves each body as it came."""
    folder.mkdir()
    numbers = count(1)

    def answer(request):
        (folder / f"{next(numbers):03}-{request.path.rpartition('/')[2]}").write_bytes(request.body)
        return 200, b""

    return serve(answer)


def assert_served(run, replies):
    served = [sum(reply[kind] for reply in replies) for kind in usage()]
    assert [run.input_tokens, run.output_tokens, run.cache_read_tokens, run.cache_write_tokens] == served
    usd_a_million = (3, 15, 0.3, 3.75)
    assert run.cost_usd == pytest.approx(sum(map(operator.mul, served, usd_a_million)) / 1e6)
    assert (run.model_calls, run.tool_calls) == (len(replies), len(replies) - 1)
    assert (run.model, run.outcome, run.notes) == ("claude-sonnet-4-6", "ok", None)


def test_the_recipe(cache_folder, tmp_path):
    with anthropic(REPLIES[1:2]) as api:
        run_alone([cache_folder / "sdk/bin/python", RECIPE], tmp_path, ANTHROPIC_BASE_URL=api, ANTHROPIC_API_KEY="none")
    [run] = measure("telemetry.jsonl")
    assert_served(run, REPLIES[1:2])
    assert "anthropic.messages.create" in Path("telemetry.jsonl").read_text(encoding="utf-8")  # the client's twin


@pytest.mark.parametrize("compression", ["none", "gzip"])
def test_every_exporter_gives_the_same_run(cache_folder, tmp_path, compression):
    script = RECIPE.read_text(encoding="utf-8").rpartition("print(")[0] + MORE_EXPORTERS
    with anthropic(REPLIES) as api, receiver(tmp_path / "bodies") as endpoint:
        printed = run_alone(
            [cache_folder / "sdk/bin/python", "-c", script],
            tmp_path,
            ANTHROPIC_BASE_URL=api,
            ANTHROPIC_API_KEY="none",
            OTEL_EXPORTER_OTLP_ENDPOINT=endpoint,
            OTEL_EXPORTER_OTLP_COMPRESSION=compression,
        )
    (tmp_path / "console.txt").write_text(printed, encoding="utf-8")
    assert {read_file(body).format for body in (tmp_path / "bodies").iterdir()} == {"otlp-protobuf"}
    runs = [run for path in ("telemetry.jsonl", "bodies", "console.txt", ".") for run in measure(path)]
    assert len(runs) == 4 and len({run.id for run in runs}) == 1
    for run in runs:
        assert_served(run, REPLIES)
        assert (run.first_prompt_tokens, run.loaded_tools) == (3012, ["look"])

    [metrics] = (tmp_path / "bodies").glob("*-metrics")
    [from_metrics] = measure(metrics)
    assert (from_metrics.total_tokens, from_metrics.model_calls) == (runs[0].total_tokens, 3)


@pytest.mark.parametrize("protocol", ["http/json", "http/protobuf"])
def test_claude_code(cache_folder, tmp_path, protocol):
    with scripted_api(seconds=0, finish_at=3) as api, receiver(tmp_path / "bodies") as endpoint:
        launch = build_launch("claude", "RUNAWAY", api.url, tmp_path / "home")
        stream = run_alone(
            [cache_folder / "agents/node_modules/.bin/claude", *launch.command[1:]],
            tmp_path,
            **launch.environ,
            **{f"OTEL_{signal}_EXPORTER": "otlp" for signal in ("LOGS", "METRICS", "TRACES")},
            CLAUDE_CODE_ENABLE_TELEMETRY="1",
            CLAUDE_CODE_ENHANCED_TELEMETRY_BETA="1",
            OTEL_EXPORTER_OTLP_PROTOCOL=protocol,
            OTEL_EXPORTER_OTLP_ENDPOINT=endpoint,
        )
    (tmp_path / "stream.jsonl").write_text(stream, encoding="utf-8")
    [own] = measure("stream.jsonl")
    assert len(api.calls) == 3
    for signal in ("logs", "metrics", "traces", "*"):
        [run] = measure(f"bodies/*-{signal}")
        assert (run.id, run.agent, run.notes, run.price_tier) == (own.id, "claude-code", None, None)
        assert (run.input_tokens, run.output_tokens) == (3 * TOKENS_IN, 3 * TOKENS_OUT)
        assert run.cost_usd == pytest.approx(3 * USD_A_CALL["claude"])
        assert (run.model_calls, run.tool_calls) == ((None, None) if signal == "metrics" else (3, 2))
    assert len(measure(["bodies", "stream.jsonl"])) == 1


def test_the_action_reads_protobuf(cache_folder, tmp_path):
    done = Runner(tmp_path).step(
        "gate",
        CI_BENCH_PYTHON=sys.executable,
        CI_BENCH_MODE="measure",
        CI_BENCH_SESSION=SOURCES / "otel-claude-code/b_cumulative/bodies",
        PIP_FIND_LINKS=cache_folder / "wheels",
    )
    assert (done.exit, done.annotations) == (0, []), done.log
    assert float(done.outputs["cost-usd"]) == pytest.approx(0.05122395, abs=1e-4)
