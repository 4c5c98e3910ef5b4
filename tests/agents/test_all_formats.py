"""The recordings in tests/sources, and the formats side by side: none may be taken for another."""

import json
import shutil
from itertools import product
from pathlib import Path

import pytest

from ci_bench.core.run import TOKEN_KINDS
from ci_bench.parsing.reader import Source
from ci_bench.reading.file_parser import AGENT_FORMATS
from ci_bench.reading.measure import measure
from tests.support.data import (
    DAY,
    ONE_OF_EACH_FORMAT,
    RECORDINGS,
    SOURCES,
    read_file,
    read_lines,
    records_in,
    thresholds,
    write_lines,
)

EXPECTED = json.loads((SOURCES / "expected.json").read_bytes())
COUNTS = (*TOKEN_KINDS, "total_tokens", "tool_calls", "model_calls")
FALSE_ALARMS = {"totals_differ", "costs_differ", "untrusted_cost", "unread_fields", "damaged_lines", "no_tier_rate"}


@pytest.mark.parametrize("entry", EXPECTED, ids=lambda entry: entry["path"][:50])
def test_each_source_comes_out_exactly(entry, cli):
    path = SOURCES / entry["path"]
    said = cli("measure", path, "--json")
    [run] = said.lines
    assert {name: run[name] for name in COUNTS} == {name: entry[name] for name in COUNTS}
    stated_usd = entry["cost_usd"] or entry.get("ai_credits", 0) / 100
    if stated_usd:
        assert (run["cost_usd"], run["cost_source"]) == (pytest.approx(stated_usd, abs=1e-9), "agent")
    else:
        assert run["cost_source"] in (None, "list")
    assert "warning" not in said.err and not FALSE_ALARMS.intersection(run["notes"] or ())
    for file in [path] if path.is_file() else path.iterdir():
        assert read_file(file).format == entry["format"].removesuffix("-lines").removesuffix("-bodies")


def test_no_recording_raises_a_false_alarm():
    assert not FALSE_ALARMS.intersection(note for run in measure(RECORDINGS / "*/*/") for note in run.notes or ())


def test_every_dated_recording_has_an_end():
    runs = [run for run in measure([RECORDINGS / "*/*/", SOURCES / "*/*/"]) if run.started_at and run.has_agent_id]
    assert runs and [run.id for run in runs if not run.ended_at or run.ended_at < run.started_at] == []


def maker_of(format):
    return format.partition("-")[0].replace("otlp", "otel")


def test_no_record_of_one_source_bears_the_marks_of_another():
    paths = [SOURCES / each["path"] for each in EXPECTED]
    paths += [RECORDINGS / each["path"] for each in json.loads((RECORDINGS / "expected.json").read_bytes())]
    for path in (path for path in paths if path.is_file() and path.stat().st_size):
        records, source = records_in(path), Source(path, is_array=True)
        claims = {each.name for each in AGENT_FORMATS for record in records if each.recognises(record, source)}
        assert set(map(maker_of, claims)) == {maker_of(read_file(path).format)}, path


def test_there_is_a_sample_of_every_text_format():
    assert {format.name for format in AGENT_FORMATS} - ONE_OF_EACH_FORMAT.keys() == {
        "otlp-protobuf",
        "gh-aw-agent-usage",
    }


@pytest.mark.parametrize("stride", [7, pytest.param(1, marks=pytest.mark.system)], ids=["sample", "all"])
def test_any_two_files_joined_give_the_sum_of_the_two(stride):
    def figures(runs):
        return sorted((run.total_tokens or 0, run.output_tokens or 0, run.tool_calls or 0) for run in runs)

    def session_of(format):
        return ONE_OF_EACH_FORMAT[format].relative_to(RECORDINGS.parent).parts[:3]

    alone = {}
    for name, path in ONE_OF_EACH_FORMAT.items():
        Path("one").write_bytes(path.read_bytes())  # away from its subagents' files
        alone[name] = figures(measure("one", date=DAY))
    for first, second in list(product(alone, repeat=2))[::stride]:
        if session_of(first) != session_of(second):
            Path("both").write_bytes(ONE_OF_EACH_FORMAT[first].read_bytes() + ONE_OF_EACH_FORMAT[second].read_bytes())
            assert figures(measure("both", date=DAY)) == sorted(alone[first] + alone[second]), (first, second)


@pytest.mark.parametrize(
    ("paths", "tokens"),
    [
        (["copilot/a_subagent"], [43765]),
        (["copilot/a_subagent/usage.json", "copilot/a_subagent/otel.jsonl"], [43765]),
        (["copilot/b_resumed/usage-*", "copilot/b_resumed/otel-*"], [30442, 12590]),
        (["copilot/b_resumed"], [43032]),
        (["otel-openai/a_chat_metrics"], [41498]),
    ],
)
def test_forms_of_one_session_count_once_even_without_a_shared_id(paths, tokens):
    runs = measure([SOURCES / path for path in paths])
    assert [run.total_tokens for run in runs] in (tokens, [sum(tokens)])


def test_a_proxys_log_beside_the_agents_own_file():
    log = SOURCES / "gh-aw/a_anthropic/api-proxy-logs/token-usage.jsonl"
    kinds = {"tokens_in": "input", "tokens_out": "output", "cache_read": "cache_read", "cache_write": "cache_write"}
    steps = [{name: each[f"{kind}_tokens"] for name, kind in kinds.items()} for each in read_lines(log)]
    assert [run.total_tokens for run in measure([log, write_lines(Path("all"), steps)])] == [37829]
    runs = measure([log, write_lines(Path("some"), steps[1:])])
    assert ["may_repeat" in (run.notes or ()) for run in runs] == [False, True]


def test_own_prices_do_not_replace_a_cost_whose_input_tokens_are_unknown():
    own = thresholds('prices: {"*": {input: 1, output: 1}}')
    [run] = measure(SOURCES / "aider/a_anthropic/analytics.jsonl", thresholds=own, model="claude-sonnet-4-6")
    assert (run.cost_usd, run.cost_source) == (pytest.approx(0.0463782), "agent")


@pytest.mark.parametrize(
    ("folder", "figures"),
    [("qwen/a_subagent", (64880, 4, 5)), ("pi/a_anthropic", (29497, 3, 3)), ("openhands", (38902, 3, 3))],
)
def test_a_folder_or_its_archive_is_one_run(tmp_path, caplog, folder, figures):
    for path in (SOURCES / folder, shutil.make_archive(str(tmp_path / "files"), "zip", SOURCES / folder)):
        [run] = measure(path)
        assert (run.total_tokens, run.tool_calls, run.model_calls) == figures
        assert set(run.notes or ()) <= {"no_price"} and not caplog.text
