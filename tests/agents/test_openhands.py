"""OpenHands' state and events."""

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import SOURCES
from tests.support.sources import document_of, measure_files, the_run

OPENHANDS = "openhands/a_anthropic/conversations/*/base_state.json"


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
