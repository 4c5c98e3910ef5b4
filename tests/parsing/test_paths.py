"""Folders, archives and compressed files."""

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

FAMILY = RECORDINGS / "claude/b_subagent/projects"
[TRANSCRIPT] = RECORDINGS.glob("claude/a_simple/projects/*/*.jsonl")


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


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_tar_members_long_name(format):
    name = "é" if format == tarfile.USTAR_FORMAT else "é" * 60
    with tarfile.open("a.tar", "w", format=format, encoding="utf-8", pax_headers={"comment": "c"}) as archive:
        link = tarfile.TarInfo(f"{name}.link")
        link.type, link.linkname = tarfile.SYMTYPE, name
        archive.addfile(link)
        archive.add(NORMAL, f"{'folder/' * 20}{name}.json")
        archive.add(LOOPING, "short.jsonl")
    assert sorted(run.task for run in measure("a.tar", task_from_file=True)) == ["short", name]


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
        ("FILE_BYTES", gzip.compress(b"\n" * 10**4)),
        ("UNPACKED_WEIGHT", gzip.compress(b"\n" * 10**5)),
        ("RECORD_WEIGHT", gzip.compress(b'{"a": [\n' + b"{}," * 10**5)),
        ("FILE_BYTES", zipped({str(index): b"\n" * 4000 for index in range(5)})),
        ("LINE_CHARS", gzip.compress(b"{" + b" " * 10**6)),
        ("DOCUMENT_CHARS", gzip.compress(b'{"a": [\n' + b"1,\n" * 10**4)),
        ("ARCHIVED_FILES", zipped({str(index): b"" for index in range(5001)})),
        ("NUMBER", packed_again(b"{}", 6)),
    ],
    ids=["file", "ratio", "record", "files together", "line", "document", "count", "depth"],
)
def test_the_limits_apply_once_unpacked(cli, monkeypatch, limit, data):
    monkeypatch.setattr(size_limits, limit, 5000)
    Path("file").write_bytes(data)
    assert len(data) < 5000 or limit == "ARCHIVED_FILES"
    assert "the limit" in cli("measure", "file", status=2).err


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
