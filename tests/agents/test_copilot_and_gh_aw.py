"""Copilot CLI and gh-aw, on recordings that are changed in the ways that real runs differ."""

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import SOURCES
from tests.support.sources import measure_files, records_of, the_run, tokens


def events(scenario):
    return records_of(f"copilot/{scenario}/session-state/*/events.jsonl")


def without(kind, records):
    return [record for record in records if record["type"] != kind]


@pytest.mark.parametrize(
    ("scenario", "total", "tools"),
    [("a_subagent", 43765, 4), ("b_resumed", 43032, 2), ("c_killed", 21839, 2), ("old_subagent", 51087, 3)],
)
def test_all_of_copilots_forms_are_one_run(scenario, total, tools):
    [run] = measure([path for path in (SOURCES / "copilot" / scenario).rglob("*.json*") if "otel" not in path.name])
    assert (run.total_tokens, run.tool_calls, run.notes) == (total, tools, ["copilot_cost"])


def test_the_output_and_the_usage_file_complete_each_other():
    [run] = measure([SOURCES / "copilot/a_subagent" / name for name in ("stdout.jsonl", "usage.json")])
    assert (run.id[:8], run.total_tokens, run.tool_calls, run.notes) == ("c5efcd6e", 43765, 4, ["copilot_cost"])


def test_usage_files_count_once_for_each_session():
    runs = measure(sorted(SOURCES.glob("copilot/*/usage*.json")))
    assert sorted(run.total_tokens for run in runs) == [43032, 43765]


def test_premium_requests_are_no_cost(tmp_path):
    records = events("a_subagent")
    for record in records:
        if record["type"] == "session.usage_record":
            record["data"]["usage"]["cost"] = 14
    run = the_run(tmp_path, records)
    assert (run.cost_usd, run.cost_source) == (pytest.approx(0.0936624), "list")
    assert (run.first_prompt_tokens, run.subagents, run.depth) == (7595, 1, 1) and run.subagent_cost_usd


def test_a_request_that_is_recorded_twice_counts_once(tmp_path):
    records = events("c_killed")
    assert the_run(tmp_path, [*records, records[4] | {"id": "again"}]).total_tokens == 21839


def test_a_resume_that_was_killed_is_no_gap_in_the_totals(tmp_path):
    run = the_run(tmp_path, events("b_resumed")[:-1])
    assert (run.total_tokens, run.outcome, run.notes) == (43032, "incomplete", ["copilot_cost"])


def test_a_shutdown_amid_a_tool_call_is_no_finish(tmp_path):
    records = events("old_subagent")
    assert the_run(tmp_path, [*records[:8], records[-1]]).outcome == "incomplete"


def test_a_lost_usage_record_shows_against_the_totals(tmp_path):
    records = events("a_subagent")
    del records[4]
    run = the_run(tmp_path, records)
    assert run.total_tokens == 43765 and "totals_differ" in run.notes


def test_a_compaction_is_a_request(tmp_path):
    records = events("c_killed")
    data = {"compactionTokensUsed": {"inputTokens": 900, "outputTokens": 100}}
    run = the_run(tmp_path, [*records, records[-1] | {"type": "session.compaction_complete", "data": data}])
    assert (run.total_tokens, run.model_calls) == (22839, 3)


def test_without_usage_records_the_last_totals_count(tmp_path):
    assert the_run(tmp_path, without("session.usage_record", events("b_resumed"))).total_tokens == 43032


def test_totals_that_restart_on_a_resume_are_added(tmp_path):
    records = without("session.usage_record", events("b_resumed"))
    own = {"requests": {"count": 2}, "usage": {"inputTokens": 90_000, "outputTokens": 1000}}
    records[-1]["data"] = {"modelMetrics": {"gpt-5.5": own}}
    assert the_run(tmp_path, records).total_tokens == 30442 + 91_000


def test_an_old_version_that_was_killed_has_only_its_output(tmp_path):
    run = the_run(tmp_path, events("old_subagent")[:-1])
    assert (tokens(run), run.cost_usd, run.outcome) == ((None, 761, None, None), None, "incomplete")


def test_the_output_of_a_killed_run_ends_where_the_next_starts(tmp_path):
    both = records_of("copilot/c_killed/stdout.jsonl") + records_of("copilot/a_subagent/stdout.jsonl")
    runs = measure_files(tmp_path, {"log.jsonl": both})
    assert sorted((run.tool_calls, run.outcome, run.notes) for run in runs) == [
        (2, "incomplete", ["no_usage"]),
        (4, "ok", ["no_usage"]),
    ]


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
        (log("b_openai"), 11517, None),  # the credits fit only if the cache is included
        (log("b_openai", input_tokens_include_cache=True, **NO_CREDITS), 11517, None),
        (log("b_openai", input_tokens_include_cache=False, **NO_CREDITS), 32125, None),
        (log("b_openai", **NO_CREDITS), 11517, ["unclear_total"]),
        ([*log(**NO_CREDITS), log(**NO_CREDITS)[1] | {"request_id": "x", "input_tokens": 20_000}], 20_027, None),
    ],
)
def test_copilots_lines_are_of_either_kind(tmp_path, lines, uncached, notes):
    run = the_run(tmp_path, [line | {"provider": "copilot", "path": "/chat/completions"} for line in lines])
    assert (run.input_tokens, run.notes) == (uncached, notes)


@pytest.mark.parametrize(("credits", "uncached"), [(3.03, 10_000), (2.73, 9000)])
def test_the_credits_settle_the_kind_under_copilots_name_for_a_model(tmp_path, credits, uncached):
    line = log(provider="copilot", path="/chat/completions", model="claude-sonnet-4.6")[0]
    line |= {"input_tokens": 10_000, "output_tokens": 0, "cache_read_tokens": 1000, "cache_write_tokens": 0}
    run = the_run(tmp_path, [line | {"ai_credits_this_response": credits, "ai_credits_total": credits}])
    assert (run.input_tokens, run.notes) == (uncached, None)
