"""A canary is put into each text field of each format in turn, and must not reach the Run."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from msgspec import structs

from ci_bench.core.errors import InputError
from ci_bench.reading.measure import measure
from tests.support.data import DAY, ONE_OF_EACH_FORMAT, records_in, reply, usage

CANARY = " --password hunter2"
KEYED_BY_NAME = ("modelUsage", "models", "byName", "modelMetrics")


def with_canary(value, target, fields, field=""):
    """Also collects in `fields` the names that can be a target. An OTLP attribute goes by its key."""
    if isinstance(value, list):
        return [with_canary(item, target, fields, field) for item in value]
    if not isinstance(value, dict):
        fields.add(field)
        return value + CANARY if isinstance(value, str) and field == target else value
    suffix = CANARY if field == target and field in KEYED_BY_NAME else ""
    names = {"value": str(value.get("key", "value")), "stringValue": field}
    return {key + suffix: with_canary(item, target, fields, names.get(key, key)) for key, item in value.items()}


@pytest.mark.system
@pytest.mark.parametrize("format", ONE_OF_EACH_FORMAT)
def test_no_free_text_reaches_a_run(format):
    path, fields, runs = ONE_OF_EACH_FORMAT[format], set(KEYED_BY_NAME), []
    records, is_array = records_in(path), path.read_bytes().startswith(b"[")
    with_canary(records, None, fields)
    for target in sorted(fields):
        marked = with_canary(records, target, set())
        Path("file").write_text("\n".join(map(json.dumps, [marked] if is_array else marked)), encoding="utf-8")
        with suppress(InputError):
            runs += measure("file", date=DAY)
    # The id is kept as it is, since it must match the records that are already stored.
    assert runs and not [run for run in runs if "hunter2" in str(structs.replace(run, id="")).lower()]


def test_different_commands_as_tool_names_are_no_loop(measured):
    calls = [{"type": "tool_use", "id": str(index), "name": f"psql -W hunter{index}"} for index in range(9)]
    record = reply("m", usage(1))
    record["message"]["content"] = calls
    run = measured(record)
    assert (run.tools, run.distinct_tools, run.repeated_call) == ({"other": 9}, 9, None)


def test_a_server_that_is_named_by_its_command_line(measured):
    servers = [{"name": "claude.ai Gmail"}, {"name": f"npx server{CANARY}"}, {"name": "no.tools"}]
    init = {"type": "system", "subtype": "init", "session_id": "s", "tools": ["mcp__claude_ai_Gmail__send"]}
    run = measured(init | {"mcp_servers": servers}, {"type": "result", "session_id": "s", "total_cost_usd": 1})
    assert run.mcp_servers == {"claude_ai_Gmail": 1, "no_tools": 0, "other": 0}
