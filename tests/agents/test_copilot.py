"""Copilot CLI's three forms, changed in the ways that real runs differ."""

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
