"""Files whose records are concatenated, or mixed with other output."""

import json
from pathlib import Path

import pytest

from ci_bench.core import size_limits
from ci_bench.reading.measure import measure
from tests.parsing.test_paths import FAMILY, TRANSCRIPT, runs_in
from tests.support.data import DAY, LOOPING, NORMAL, RECORDINGS, reply, usage, write_lines

SUMMARY = RECORDINGS / "gemini/simple_json/stdout.log"
[ROLLOUT] = RECORDINGS.glob("codex/simple/sessions/*/*/*/*")
FILES = pytest.mark.parametrize(
    "path", [NORMAL, LOOPING, SUMMARY, TRANSCRIPT, ROLLOUT], ids=lambda path: path.name[:12]
)


def before_each_line(prefix):
    return lambda data: b"".join(prefix + line for line in data.splitlines(keepends=True))


NODE_DEBUG = (
    b"[log_1] response {\n  headers: {\n    'x-id': 1,\n  },\n  body: [\n    {\n      max_tokens: 9\n    }\n  ]\n}\n"
)


@FILES
@pytest.mark.parametrize(
    "mix",
    [
        lambda data: b"\xef\xbb\xbf" + before_each_line(b"2026-12-25T12:00:00.1234567Z ")(b"##[group]Run\n" + data),
        before_each_line(b"review\tRun the agent\t2026-12-25T12:00:00.1234567Z "),
        lambda data: b'{"level": "info", "duration_ms": 12}\n' + data + b'\n{"level": "info", "duration_ms": "?"}\n',
        lambda data: b'{"level": "info", "duration_ms": 12}\n' * 300 + data,
        lambda data: b"Installing, please wait\n" * 5000 + data,
        lambda data: NODE_DEBUG + data + b"\n" + NODE_DEBUG,
        lambda data: b"\x1b[33mwarning: slow\x1b[0m" + data,
        lambda data: data.replace(b"\n", b"\r"),
    ],
    ids=["job log", "gh run view", "JSON log", "long JSON log", "long log", "debug", "stderr", "CR"],
)
def test_amid_other_output(path, mix):
    assert runs_in(mix(path.read_bytes())) == measure(path, date=DAY)


@pytest.mark.parametrize("path", [LOOPING, TRANSCRIPT, ROLLOUT], ids=lambda path: path.name[:12])
@pytest.mark.parametrize("mix", [before_each_line(b"agent-1  | "), lambda data: data.replace(b"\n", b"")])
def test_records_after_text_or_after_one_another_on_a_line(path, mix):
    assert runs_in(mix(path.read_bytes())) == measure(path, date=DAY)


@pytest.mark.parametrize(
    ("damage", "tokens"),
    [(lambda line: line[1:], 101), (lambda line: f"x {line} y", 101), (lambda line: line[:70] + line, 111)],
    ids=["lost start", "text around it", "after a torn one"],
)
def test_a_line_that_cannot_be_read_whole_is_said(damage, tokens):
    first, second, third = (json.dumps(reply(str(count), usage(count))) for count in (1, 10, 100))
    [run] = runs_in(f"{first}\n{damage(second)}\n{third}\n".encode())
    assert (run.total_tokens, run.outcome) == (tokens, "ok") and "damaged_lines" in run.notes


def test_the_parts_of_a_cut_document_are_no_records(cli):
    Path("file").write_text(json.dumps({"steps": [{"cost_usd": 1}, {"cost_usd": 2}]}, indent=2)[:-9], encoding="utf-8")
    assert "cut off" in cli("measure", "file", status=2).err


def test_source_code_in_a_folder_is_no_session(tmp_path):
    write_lines(tmp_path / "folder/real.jsonl", [reply("m", usage(1))])
    (tmp_path / "folder/test.py").write_text('x = {"type": "result", "total_cost_usd": 1}\n', encoding="utf-8")
    assert [run.id for run in measure(tmp_path / "folder")] == ["S"]


@pytest.mark.parametrize("folder", [FAMILY, RECORDINGS / "codex/subagent/sessions"], ids=["claude", "codex"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_session_joined_with_its_subagents_files(folder, order):
    [run] = runs_in(b"".join(path.read_bytes() for path in sorted(folder.rglob("*.jsonl"))[::order]))
    [apart] = measure(folder, date=DAY)
    assert (run.cost_usd, run.tool_calls, run.subagents, run.notes) == (apart.cost_usd, apart.tool_calls, 1, None)


def test_a_transcript_that_goes_on_under_a_new_id_is_one_run(measured):
    run = measured(reply("a", usage(1), uuid="u"), reply("b", usage(2), sessionId="later", parentUuid="u"))
    assert (run.id, run.total_tokens) == ("later", 3)


def test_two_agents_that_write_at_once():
    codex = RECORDINGS / "codex/simple/exec.jsonl"
    lines = [path.read_bytes().splitlines(keepends=True) for path in (LOOPING, codex)]
    mixed = b"".join(b"".join(each[index : index + 1]) for index in range(100) for each in lines)
    assert sorted(runs_in(mixed), key=lambda run: run.agent) == measure([LOOPING, codex], date=DAY)


def test_an_array_on_one_line_may_be_as_long_as_a_document(monkeypatch):
    monkeypatch.setattr(size_limits, "LINE_CHARS", 1000)
    assert runs_in(json.dumps(json.loads(NORMAL.read_bytes())).encode()) == measure(NORMAL)


def test_a_reply_that_goes_on_in_a_torn_line_of_no_interest():
    first, second = (json.dumps(reply(str(count), usage(count))) for count in (1, 10))
    ballast = json.dumps({"type": "api-request-blob", "sessionId": "S", "text": "x" * 1000}, separators=(",", ":"))
    [run] = runs_in("\n".join([first, *[ballast] * 600, ballast[:99] + second, ballast, ""]).encode())
    assert (run.total_tokens, run.outcome) == (11, "ok") and "damaged_lines" in run.notes
