"""Files that are packed, joined, or mixed with other output."""

import bz2
import gzip
import io
import json
import lzma
import shutil
import sqlite3
import subprocess
import sys
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from ci_bench.core import size_limits
from ci_bench.reading.measure import measure
from tests.support.data import CASES, DAY, HISTORY, LOOPING, NORMAL, RECORDINGS, reply, usage, write_lines

SUMMARY = RECORDINGS / "gemini/simple_json/stdout.log"
FAMILY = RECORDINGS / "claude/b_subagent/projects"
[TRANSCRIPT] = RECORDINGS.glob("claude/a_simple/projects/*/*.jsonl")
[ROLLOUT] = RECORDINGS.glob("codex/simple/sessions/*/*/*/*")
FILES = pytest.mark.parametrize(
    "path", [NORMAL, LOOPING, SUMMARY, TRANSCRIPT, ROLLOUT], ids=lambda path: path.name[:12]
)


def runs_in(data):
    Path("file").write_bytes(data)
    return measure("file", date=DAY)


def zipped(files):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return packed.getvalue()


def tarred(folder):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as archive:
        archive.add(folder, ".")
    return packed.getvalue()


@pytest.mark.parametrize(
    "path", [NORMAL, TRANSCRIPT, HISTORY, CASES / "csv-cache-name.csv"], ids=lambda path: path.suffix
)
@pytest.mark.parametrize(
    "pack", [gzip.compress, bz2.compress, lzma.compress, lambda data: zipped({"a/runs.csv": gzip.compress(data)})]
)
def test_a_packed_file(path, pack):
    assert runs_in(pack(path.read_bytes())) == measure(path, date=DAY)


def test_an_archive_is_read_as_its_folder_is():
    files = {str(path.relative_to(FAMILY)): path.read_bytes() for path in FAMILY.rglob("*") if path.is_file()}
    for data in (zipped(files), tarred(FAMILY), zipped({"artifact.tar.gz": tarred(FAMILY)})):
        assert runs_in(data) == measure(FAMILY, date=DAY)


def test_an_archive_on_standard_input():
    command = [sys.executable, "-m", "ci_bench", "measure", "-", "--json"]
    printed = subprocess.check_output(command, input=zipped({"a.json": NORMAL.read_bytes()}))
    assert json.loads(printed)["cost_usd"] == 0.100302


def test_an_archives_names_lead_nowhere_and_name_the_tasks(tmp_path):
    shutil.copytree(FAMILY, tmp_path / "beside")
    [parent] = tmp_path.glob("beside/*/*.jsonl")
    Path("a.zip").write_bytes(zipped({f"../{parent.relative_to(tmp_path)}": parent.read_bytes()}))
    assert measure("a.zip")[0].tool_calls < measure(parent)[0].tool_calls
    Path("b.zip").write_bytes(
        zipped({"fix.json.gz": gzip.compress(NORMAL.read_bytes()), "lint.jsonl": LOOPING.read_bytes()})
    )
    assert [run.task for run in measure("b.zip", task_from_file=True)] == ["fix", "lint"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (gzip.compress(LOOPING.read_bytes())[:-50], "cannot be unpacked"),
        (zipped({"a": LOOPING.read_bytes()})[:-50], "cannot be unpacked"),
        (zipped({"notes.txt": "hello"}), "no file in the archive"),
        (zipped({}), "no file in the archive"),
    ],
    ids=["cut gzip", "cut zip", "other files", "empty"],
)
def test_a_packed_file_without_a_session(cli, data, cause):
    Path("file").write_bytes(data)
    assert cause in cli("measure", "file", status=2).err


def packed_again(data, times):
    return packed_again(gzip.compress(data), times - 1) if times else data


@pytest.mark.parametrize(
    ("limit", "data"),
    [
        ("FILE_BYTES", gzip.compress(b"\n" * 10**6)),
        ("FILE_BYTES", zipped({str(index): b"\n" * 4000 for index in range(5)})),
        ("LINE_CHARS", gzip.compress(b"{" + b" " * 10**6)),
        ("DOCUMENT_CHARS", gzip.compress(b'{"a": [\n' + b"1,\n" * 10**5)),
        ("ARCHIVED_FILES", zipped({str(index): b"" for index in range(5001)})),
        ("NUMBER", packed_again(b"{}", 6)),
    ],
    ids=["file", "files together", "line", "document", "count", "depth"],
)
def test_the_limits_apply_once_unpacked(cli, monkeypatch, limit, data):
    monkeypatch.setattr(size_limits, limit, 5000)
    Path("file").write_bytes(data)
    assert len(data) < 5000 or limit == "ARCHIVED_FILES"
    assert "the limit" in cli("measure", "file", status=2).err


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


@pytest.mark.parametrize("start", [b"\0", b"\xff"], ids=["zeros", "no zeros"])
def test_a_large_file_of_another_kind_in_a_folder_is_skipped(tmp_path, monkeypatch, start):
    monkeypatch.setattr(size_limits, "LINE_CHARS", 10**5)
    write_lines(tmp_path / "folder/real.jsonl", [reply("m", usage(1))])
    (tmp_path / "folder/blob").write_bytes(start * 10**6)
    assert [run.notes for run in measure(tmp_path / "folder")] == [["no_totals", "skipped_files"]]


@pytest.mark.skipif(sys.platform != "linux", reason="other systems allow no path that long")
@pytest.mark.parametrize(
    ("argument", "depth"),
    [
        ("d", size_limits.FOLDER_DEPTH + 2),
        pytest.param("d", 1100, marks=pytest.mark.system),  # beyond Python's recursion limit
        pytest.param("d/**/*.jsonl", 1100, marks=pytest.mark.system),
    ],
)
def test_folders_that_are_nested_too_deeply(cli, argument, depth):
    subprocess.run(["mkdir", "-p", "d/" * depth], check=True)
    try:
        assert "nested deeper than the limit" in cli("measure", argument, status=2).err
    finally:
        subprocess.run(["rm", "-r", "d"], check=True)


def test_opencodes_database_names_the_export(cli):
    with closing(sqlite3.connect("opencode.db")) as database:
        database.execute("CREATE TABLE session (id)")
    assert "`opencode export" in cli("measure", "opencode.db", status=2).err


def test_a_reply_that_goes_on_in_a_torn_line_of_no_interest():
    first, second = (json.dumps(reply(str(count), usage(count))) for count in (1, 10))
    ballast = json.dumps({"type": "api-request-blob", "sessionId": "S", "text": "x" * 1000}, separators=(",", ":"))
    [run] = runs_in("\n".join([first, *[ballast] * 600, ballast[:99] + second, ballast, ""]).encode())
    assert (run.total_tokens, run.outcome) == (11, "ok") and "damaged_lines" in run.notes


def test_a_file_beside_its_own_packed_copy_counts_once(tmp_path):
    path = write_lines(tmp_path / "logs/steps.jsonl", [{"cost_usd": 1}])
    path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert len(measure(tmp_path / "logs")) == 1
    path.with_suffix(".jsonl.gz").write_bytes(gzip.compress(b'{"cost_usd": 2}'))
    assert len(measure(tmp_path / "logs")) == 2


def test_a_large_archive_in_a_folder_is_skipped_with_a_warning(tmp_path, monkeypatch):
    monkeypatch.setattr(size_limits, "ARCHIVED_FILES", 2)
    write_lines(tmp_path / "folder/steps.jsonl", [{"cost_usd": 1}])
    (tmp_path / "folder/library.jar").write_bytes(zipped(dict.fromkeys("abc", b"")))
    assert [run.notes for run in measure(tmp_path / "folder")] == [["unread_files"]]
