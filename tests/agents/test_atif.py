"""ATIF trajectories, in the shapes that its schema allows."""

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import write_lines
from tests.support.sources import document_of, measure_files, the_run, tokens


def step(prompt=1000, cost=0.1, **more):
    metrics = {"prompt_tokens": prompt, "completion_tokens": 10, "cached_tokens": 0, "cost_usd": cost}
    return {"source": "agent", "metrics": metrics, **more}


def delegating(**reference):
    return step(observation={"results": [{"subagent_trajectory_ref": [reference]}]})


def totals(prompt, completion, cost):
    counts = {"total_prompt_tokens": prompt, "total_completion_tokens": completion, "total_cached_tokens": 0}
    return counts | {"total_cost_usd": cost}


def trajectory(*steps, **more):
    agent = {"name": "a secret project", "model_name": "claude-sonnet-4-6"}
    return {"schema_version": "ATIF-v1.7", "session_id": "S", "agent": agent, "steps": list(steps), **more}


@pytest.mark.parametrize("final", [None, totals(1000, 10, 0.1), totals(1000, 10, 0.6), totals(6000, 30, 0.6)])
def test_embedded_subagents_count_once_whatever_the_totals_cover(tmp_path, final):
    child = trajectory(step(2000, 0.2), trajectory_id="child", subagent_trajectories=[trajectory(step(3000, 0.3))])
    root = trajectory(delegating(trajectory_id="child"), subagent_trajectories=[child], final_metrics=final)
    run = the_run(tmp_path, [root])
    assert (run.agent, run.total_tokens, run.model_calls, run.notes) == ("atif", 6030, 3, None)
    assert (run.cost_usd, run.subagent_cost_usd, run.subagents, run.depth) == pytest.approx((0.6, 0.5, 2, 2))


@pytest.mark.parametrize("final", [totals(2000, 10, 0.2), totals(3000, 20, 0.3)])
@pytest.mark.parametrize("given", ["first.json", "."])
def test_a_sequel_joins_without_its_copied_steps(tmp_path, final, given):
    sequel = trajectory(step(is_copied_context=True), step(2000, 0.2), session_id="S-cont-1", final_metrics=final)
    write_lines(tmp_path / "cont.json", [sequel])
    write_lines(tmp_path / "first.json", [trajectory(step(), continued_trajectory_ref="cont.json")])
    [run] = measure(tmp_path / given)
    assert (run.id, run.total_tokens, run.cost_usd, run.notes) == ("S", 3020, pytest.approx(0.3), None)


def test_a_missing_sequel_leaves_a_lower_bound(tmp_path):
    run = the_run(tmp_path, [trajectory(step(), continued_trajectory_ref="gone.json")])
    assert (run.outcome, run.notes) == ("incomplete", ["missing_usage"])


def test_files_that_refer_to_each_other_count_once(tmp_path):
    first, second = (trajectory(step(), continued_trajectory_ref=name) for name in ("b.json", "a.json"))
    assert [run.total_tokens for run in measure_files(tmp_path, {"a.json": [first], "b.json": [second]})] == [2020]


@pytest.mark.parametrize(
    ("reference", "total", "notes"),
    [("near.json", 3020, None), ("/logs/agent/near.json", 3020, None), ("../far.json", 1010, ["subagents_missing"])],
)
def test_a_subagents_file_is_read_only_from_the_same_folder(tmp_path, reference, total, notes):
    for name in ("run/near.json", "far.json"):
        write_lines(tmp_path / name, [trajectory(step(2000))])
    run = the_run(tmp_path / "run", [trajectory(delegating(trajectory_path=reference))])
    assert (run.total_tokens, run.subagents, run.notes) == (total, 1, notes)


def test_a_step_can_be_several_requests_or_none(tmp_path):
    run = the_run(tmp_path, [trajectory(step(llm_call_count=4), {"source": "agent", "llm_call_count": 0})])
    assert (run.model_calls, run.first_prompt_tokens, run.notes) == (4, None, None)


def test_only_totals(tmp_path):
    recorded = document_of("atif/a_claude_subagent/trajectory.json")
    for each in recorded["steps"]:
        each.pop("metrics", None)
    run = the_run(tmp_path, [recorded])
    assert (tokens(run), run.cost_usd) == ((61, 1248, 38509, 27784), pytest.approx(0.07079814))
    assert (run.model_calls, run.first_prompt_tokens, run.notes) == (5, None, None)


@pytest.mark.parametrize(
    ("document", "total", "cost", "notes"),
    [
        (trajectory(step(), final_metrics=totals(2000, 20, 0.2)), 2020, 0.2, ["totals_differ"]),
        (trajectory(step(), final_metrics=totals(1000, 10, 0.5)), 1010, None, ["untrusted_cost"]),
        (trajectory(step(), final_metrics=totals(1000, 10, 0.0032)), 1010, 0.0032, ["costs_differ"]),
        (trajectory(step(cost=0.0032), final_metrics=totals(1000, 10, 0.5)), 1010, 0.0032, ["costs_differ"]),
        (
            trajectory(step(cost=0.003), final_metrics=totals(500, 10, 0.001)),
            1010,
            0.003,
            ["costs_differ", "totals_differ"],
        ),
        (trajectory(step(cost=None), final_metrics=totals(1000, 10, 0.5)), 1010, 0.5, None),
        (trajectory(step(), {"source": "agent"}), 1010, 0.1, ["missing_usage"]),
        (trajectory({"source": "agent"}), None, None, ["no_usage"]),
        (trajectory(step(metrics={"prompt_tokens": 1000})), 1000, 0.003, ["no_cache_figures"]),
    ],
)
def test_gaps_are_said(tmp_path, document, total, cost, notes):
    run = the_run(tmp_path, [document])
    assert (run.total_tokens, run.cost_usd, run.notes) == (total, pytest.approx(cost), notes)


def steps_of(*figures):
    names = ("prompt_tokens", "completion_tokens", "cached_tokens", "cost_usd")
    return [step(metrics=dict(zip(names, each, strict=True))) for each in figures]


@pytest.mark.parametrize("costs", [(0.0045, 0.012, 0.0225), (None, None, None)])
def test_steps_that_hold_running_totals_count_once(tmp_path, costs):
    steps = steps_of((1000, 100, 0, costs[0]), (3000, 200, 0, costs[1]), (6000, 300, 0, costs[2]))
    run = the_run(tmp_path, [trajectory(*steps, final_metrics=totals(6000, 300, 0.0225))])
    assert (run.total_tokens, run.cost_usd, run.model_calls, run.notes) == (6300, pytest.approx(0.0225), 3, None)


def test_a_total_of_only_the_last_step_gives_way_to_the_steps(tmp_path):
    steps = steps_of((1000, 100, 0, 0.0045), (3000, 100, 0, 0.0105))
    run = the_run(tmp_path, [trajectory(*steps, final_metrics=totals(3000, 100, 0.0105))])
    assert (run.total_tokens, run.cost_usd) == (4200, pytest.approx(0.015))


def test_the_setup(tmp_path):
    document = trajectory(step())
    document["steps"][0]["metrics"]["extra"] = {"speed": "fast", "cache_hit": False, "cache": "miss"}
    document["agent"]["tool_definitions"] = [{"type": "function", "function": {"name": "bash"}}]
    run = the_run(tmp_path, [document])
    assert (run.first_prompt_tokens, run.loaded_tools, run.price_tier) == (1000, ["bash"], "fast")
