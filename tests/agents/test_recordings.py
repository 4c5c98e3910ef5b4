"""Files that the real agents wrote."""

import json
import subprocess
import sys

import pytest

from ci_bench.core.run import TOKEN_KINDS
from ci_bench.reading.measure import measure
from tests.support.data import HISTORY, LOOPING, NORMAL, RECORDINGS, read_file

EXPECTED = json.loads((RECORDINGS / "expected.json").read_bytes())
FIGURES = (*TOKEN_KINDS, "total_tokens", "tool_calls", "subagents", "cost_usd")


@pytest.mark.parametrize("entry", EXPECTED, ids=lambda entry: entry["path"][:45])
def test_each_recording_comes_out_exactly(entry, cli):
    path = RECORDINGS / entry["path"]
    if entry["format"] == "empty":
        assert "empty" in cli("measure", path, status=2).err
        return
    [run] = cli("measure", path, "--json", "--date", "2026-12-25").lines
    assert {name: run[name] for name in FIGURES} == pytest.approx({name: entry[name] for name in FIGURES}, abs=1e-9)
    assert entry["session_id"] in (None, run["id"])
    if path.is_file():
        assert read_file(path).format == entry["format"]
    cut_off = ("killed" in entry["path"] or "sigterm" in entry["path"]) and "stream-1" not in entry["path"]
    outcome = "error" if "auth_error" in entry["path"] else "max_turns" if "max_turns" in entry["path"] else "ok"
    assert run["stopped_by"] == entry.get("stopped_by")
    if run["stopped_by"]:
        assert run["outcome"] in ("error", "incomplete")  # so that every release keeps it out of baselines
    else:
        assert run["outcome"] == ("incomplete" if cut_off else outcome)


@pytest.mark.parametrize(
    ("folder", "cost"),
    [
        ("claude/a_simple", 0.100302),
        ("claude/e_killed", 0.073932),
        ("claude/f_forked", 0.079698),
        ("claude/f_resumed", 0.079698),
        ("claude/f_resumed_killed", 0.0724875),
        ("claude/old_subagent", 0.153762),
        ("codex/resumed", 0.082604),
        ("codex/subagent", 0.0368436),
        ("gemini/resumed", 0.01114875),
        ("gemini/router_subagent_json", 0.0327875),
        ("opencode/subagent", 0.056766),
    ],
)
def test_several_forms_of_one_session_count_once_as_the_fullest(folder, cost):
    assert sum(run.cost_usd for run in measure(RECORDINGS / folder, date="2026-12-25")) == pytest.approx(cost)


@pytest.mark.parametrize(
    ("name", "model", "cost"), [("simple", "gpt-5.5", 0.105414), ("code_mode", "gpt-6.2-sol", 0.037115)]
)
def test_model_option_prices_a_file_that_names_none(name, model, cost):
    [run] = measure(RECORDINGS / "codex" / name / "exec.jsonl", model=model, date="2026-12-25")
    assert (run.cost_usd, run.model, run.cost_source) == (pytest.approx(cost), model, "list")


def test_model_and_date_options_do_not_replace_the_files_own():
    assert measure(NORMAL, model="gpt-5.5", date="2020-01-01") == measure(NORMAL)


def test_a_codex_parent_brings_its_subagent():
    [run] = measure(next(RECORDINGS.glob("codex/subagent/sessions/*/*/*/*759f*")))
    assert (run.total_tokens, run.subagents, run.depth) == (65781, 1, 1)


def test_two_codex_invocations_are_two_runs():
    runs = measure(RECORDINGS / "codex/resumed/exec-*.jsonl")
    assert [run.total_tokens for run in runs] == [18084, 19444]


def test_processes_give_the_same_runs(monkeypatch):
    monkeypatch.setattr("ci_bench.reading.files._MIN_PARALLEL_BYTES", 0)
    assert measure(RECORDINGS, workers=2, date="2026-12-25") == measure(RECORDINGS, date="2026-12-25")


@pytest.mark.parametrize("path", [NORMAL, LOOPING, HISTORY], ids=lambda path: path.name)
def test_standard_input(path, cli):
    command = [sys.executable, "-m", "ci_bench", "measure", "-", "--json"]
    printed = subprocess.run(command, input=path.read_bytes(), capture_output=True, check=True).stdout
    assert list(map(json.loads, printed.splitlines())) == cli("measure", path, "--json").lines


@pytest.mark.parametrize(
    "path",
    ["claude/a_simple", "codex/simple/sessions", "gemini/simple_json/stdout.log", "opencode/subagent/export.json"],
)
def test_each_agent_is_judged_end_to_end(path, cli, tmp_path):
    [run] = cli("measure", RECORDINGS / path, "--json").lines
    for share, status in ((1, 0), (0.1, 1)):
        rows = "".join(f"{run['cost_usd'] * share * (1 + index / 100):.6f}\n" for index in range(12))
        (tmp_path / "past.csv").write_text(f"cost_usd\n{rows}", encoding="utf-8")
        said = cli("check", RECORDINGS / path, "--baseline", "past.csv", status=status).out
        assert ("Outlier — driven by cost" if status else "Normal session") in said
