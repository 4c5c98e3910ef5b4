"""Cline's output."""

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import SOURCES
from tests.support.sources import measure_files, records_of, the_run

CLINE = "cline/a_openai/events.jsonl"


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
