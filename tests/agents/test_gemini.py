"""Gemini CLI's output."""

import json

from ci_bench.reading.measure import measure
from tests.support.data import RECORDINGS, write_lines


def test_gemini_tokens_and_a_top_level_error(measured):
    used = {"api": {"totalErrors": 0}, "tokens": {"prompt": 1000, "cached": 800, "candidates": 50, "thoughts": 30}}
    run = measured({"session_id": "G", "stats": {"models": {"gemini-3.8-flash": used}}, "error": {"type": "Error"}})
    assert (run.input_tokens, run.output_tokens, run.total_tokens, run.outcome) == (200, 80, 1080, "error")
    assert run.cost_usd > 0


def test_a_tool_with_an_empty_name_in_the_summary_keeps_it(measured):
    tools = {"totalCalls": 3, "byName": {"": {"count": 1}, "unknown": {"count": 2}}}
    run = measured({"stats": {"models": {"gemini-2.5-pro": {"tokens": {"prompt": 100}}}, "tools": tools}})
    assert run.tools == {"other": 1, "unknown": 2}


def test_huge_counts_of_calls_are_kept_without_listing_each(tmp_path):
    summary = json.loads((RECORDINGS / "gemini/simple_json/stdout.log").read_bytes())
    summary["stats"]["tools"]["byName"] = {"glob": {"count": 10**9}}
    runs = measure(write_lines(tmp_path / "log", [summary | {"session_id": id} for id in "AB"]))
    assert [(run.tool_calls, run.tools) for run in runs] == [(10**9, {"glob": 20_000}), (10**9, {})]
