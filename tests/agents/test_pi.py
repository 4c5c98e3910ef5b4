"""pi's output and session files."""

import pytest

from tests.support.sources import measure_files, records_of, the_run

PI_EVENTS, PI_SESSION = "pi/a_anthropic/events.jsonl", "pi/a_anthropic/session.jsonl"


def test_pis_two_forms_in_one_file(tmp_path):
    assert the_run(tmp_path, records_of(PI_SESSION) + records_of(PI_EVENTS)).total_tokens == 29497


def test_a_fork_of_pis_adds_only_its_own_requests(tmp_path):
    parent = records_of(PI_SESSION)
    reply = parent[-1] | {"message": parent[-1]["message"] | {"timestamp": 1798270599000}}
    [run] = measure_files(tmp_path, {"a.jsonl": parent, "b.jsonl": [parent[0] | {"id": "fork"}, *parent[1:7], reply]})
    assert (run.id, run.total_tokens, run.tool_calls) == (parent[0]["id"], 29497 + 10162, 3)


def test_pi_without_a_price_and_with_a_compaction(tmp_path):
    entries = records_of(PI_SESSION)
    for entry in entries:
        entry.get("message", {}).get("usage", {})["cost"] = {"total": 0}
    run = the_run(tmp_path, [*entries, {"type": "compaction", "parentId": "x", "tokensBefore": 50_000}])
    assert (run.cost_usd, run.cost_source, run.notes) == (pytest.approx(0.05682795), "list", ["missing_usage"])
