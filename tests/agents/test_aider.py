"""Aider's analytics log."""

import pytest

from tests.support.sources import measure_files, records_of, the_run

AIDER = "aider/a_anthropic/analytics.jsonl"


def test_each_launch_of_aider_is_a_run(tmp_path):
    whole = records_of(AIDER)
    asks_nothing, killed, refused = [whole[0], whole[-1]], whole[:6], [*whole[:4], whole[-1]]
    runs = measure_files(tmp_path, {"log.jsonl": whole + asks_nothing + killed + refused})
    assert [(run.output_tokens, run.outcome) for run in runs] == [(517, "ok"), (228, "incomplete"), (0, "error")]
    assert {(run.model, run.input_tokens) for run in runs} == {(None, None)}


def test_aider_without_a_price_gives_a_lower_bound(tmp_path):
    changes = {"main_model": "claude-sonnet-4-6", "cost": 0, "total_cost": 0}
    run = the_run(tmp_path, [each | {"properties": each["properties"] | changes} for each in records_of(AIDER)])
    assert (run.cost_usd, run.known_cost_usd) == (None, pytest.approx(517 * 15e-6))
