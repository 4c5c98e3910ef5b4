"""The firewall's log and the totals of GitHub Agentic Workflows."""

import pytest

from ci_bench.reading.measure import measure
from tests.support.sources import DETECTION_LOG, gh_aw_usage, measure_files, records_of, the_run, tokens


def log(scenario="a_anthropic", **changes):
    return [line | changes for line in records_of(f"gh-aw/{scenario}/*/token-usage.jsonl")]


TOTALS = {
    **{"input_tokens": 27, "output_tokens": 698, "cache_read_tokens": 24270, "cache_write_tokens": 12834},
    **{"ambient_context": 15, "ai_credits": 6.59595, "primary_model": "claude-sonnet-4-6"},
}
NO_CREDITS = {"ai_credits_this_response": None, "ai_credits_total": None}


def test_overlapping_copies_of_the_log_and_its_totals_count_once(tmp_path):
    lines = log()
    files = {
        "a.jsonl": lines[1:] * 2,
        "b.jsonl": lines[:2],
        "agent_usage.json": [TOTALS],
        "agent_usage.jsonl": [TOTALS],
    }
    [run] = measure_files(tmp_path, files)
    assert (run.total_tokens, run.model_calls, run.first_prompt_tokens, run.notes) == (37829, 3, 11768, None)
    assert (run.cost_usd, run.cost_source) == (pytest.approx(0.0659595), "agent")


def test_totals_go_with_their_own_log(tmp_path):
    runs = measure_files(tmp_path, {"a.jsonl": log(), "b.jsonl": log("b_openai"), "agent_usage.json": [TOTALS]})
    assert sorted((run.total_tokens, run.notes) for run in runs) == [(32724, None), (37829, None)]


def test_totals_make_up_for_a_log_that_was_cut_short(tmp_path):
    [run] = measure_files(tmp_path, {"log.jsonl": log()[:2], "agent_usage.json": [TOTALS]})
    assert (run.total_tokens, run.cost_usd, run.notes) == (37829, pytest.approx(0.0659595), ["totals_differ"])


def test_the_running_sum_shows_a_lost_line(tmp_path):
    run = the_run(tmp_path, log()[1:])
    assert (run.cost_usd, run.notes) == (pytest.approx(0.0659595), ["totals_differ"])


def test_totals_alone(tmp_path):
    assert tokens(the_run(tmp_path, [TOTALS])) == (27, 698, 24270, 12834)
    run = the_run(tmp_path, [{"ai_credits": 250, "premium_requests": 3}])
    assert (run.cost_usd, run.total_tokens, run.notes) == (2.5, None, ["no_usage"])


@pytest.mark.parametrize(
    ("lines", "uncached", "notes"),
    [
        (log(**NO_CREDITS), 27, None),  # the cache exceeds the input
        (log("b_openai"), 11517, None),
        (log("b_openai", input_tokens_include_cache=True, **NO_CREDITS), 11517, None),
        (log("b_openai", input_tokens_include_cache=False, **NO_CREDITS), 32125, None),
        (log("b_openai", **NO_CREDITS), 11517, None),
        ([*log(**NO_CREDITS), log(**NO_CREDITS)[1] | {"request_id": "x", "input_tokens": 20_000}], 20_027, None),
    ],
)
def test_copilots_lines_are_of_either_kind(tmp_path, lines, uncached, notes):
    run = the_run(tmp_path, [line | {"provider": "copilot", "path": "/chat/completions"} for line in lines])
    assert (run.input_tokens, run.notes) == (uncached, notes)


@pytest.mark.parametrize(("credits", "notes"), [(3.03, ["costs_differ"]), (2.73, None)])
def test_credits_that_charge_the_cache_twice_give_way_to_the_list_price(tmp_path, credits, notes):
    line = log(provider="copilot", path="/chat/completions", model="claude-sonnet-4.6")[0]
    line |= {"input_tokens": 10_000, "output_tokens": 0, "cache_read_tokens": 1000, "cache_write_tokens": 0}
    run = the_run(tmp_path, [line | {"ai_credits_this_response": credits, "ai_credits_total": credits}])
    assert (run.input_tokens, run.cost_usd, run.notes) == (9000, pytest.approx(0.0273), notes)


@pytest.mark.parametrize(
    ("changes", "cost", "notes"),
    [
        ({"ai_credits": 52.2}, 0.252, ["costs_differ"]),
        ({"ai_credits": 25.2}, 0.252, None),
        ({"ai_credits": 15}, 0.15, None),  # a cheaper model did part of the work
        ({"ai_credits": 45}, None, ["untrusted_cost"]),
        ({"ai_credits": 52.2, "primary_model": "in-house"}, 0.522, None),
        ({"ai_credits": 55.95, "cache_write_tokens": 10_000}, 0.5595, None),  # Anthropic's input excludes the cache
    ],
)
def test_totals_alone_do_not_charge_the_cache_twice(tmp_path, changes, cost, notes):
    counts = {"input_tokens": 150_000, "output_tokens": 3000, "cache_read_tokens": 90_000, "cache_write_tokens": 0}
    run = the_run(tmp_path, [TOTALS | counts | changes])
    assert (run.cost_usd, run.notes) == (pytest.approx(cost), notes)


def test_credits_at_a_fallback_price_are_not_used(tmp_path):
    lines = log(model="in-house", ai_credits_fallback_pricing_used=True)
    [run] = measure_files(tmp_path, {"log.jsonl": lines, "agent_usage.json": [TOTALS]})
    assert (run.cost_usd, run.notes) == (None, ["no_price"])


def write_usage(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n", encoding="utf-8")
    return folder


@pytest.mark.parametrize("in_two_jobs", [False, True])
def test_the_side_jobs_are_saved_apart_from_the_agent(tmp_path, action, github, in_two_jobs):
    inputs = {"session": write_usage(tmp_path / "evals/usage", gh_aw_usage())}
    if in_two_jobs:
        inputs = {"run": action(mode="measure", **inputs).outputs["packed-run"]}
    action(series="triage", **inputs)
    saved = sorted((run["series"], round(run["cost_usd"], 4)) for run in github.stored())
    assert saved == [("triage", 0.066), ("triage/detection", 0.001), ("triage/evals", 0.04)]


def test_the_agents_totals_do_not_go_with_a_side_jobs_log(tmp_path):
    files = {
        "agent_usage.json": '{"ai_credits": 25, "premium_requests": 1}',
        DETECTION_LOG: gh_aw_usage()[DETECTION_LOG],
    }
    runs = measure(write_usage(tmp_path / "usage", files))
    assert sorted(run.cost_usd for run in runs) == pytest.approx([0.001, 0.25])


def test_a_side_jobs_copy_of_the_agents_log_is_the_agents(tmp_path):
    path, text = "sandbox/firewall/logs/api-proxy-logs/token-usage.jsonl", gh_aw_usage()["agent/token_usage.jsonl"]
    [run] = measure(write_usage(tmp_path / "gh-aw", {path: text, f"threat-detection/{path}": text}))
    assert run.notes is None


def test_a_teams_own_log_at_the_same_path_is_no_side_job(tmp_path):
    step = '{"input_tokens": 9, "output_tokens": 1, "cache_read_tokens": 0, "cache_write_tokens": 0}'
    [run] = measure(write_usage(tmp_path, {"evals/token_usage.jsonl": step}) / "evals/token_usage.jsonl")
    assert run.agent is None and "evals_job" not in run.notes
