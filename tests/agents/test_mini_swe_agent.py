"""mini-swe-agent's trajectories."""

import pytest

from tests.support.sources import document_of, the_run, tokens

MINI = "mini-swe-agent/a_anthropic/run.traj.json"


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
