"""Histories and outputs on a small file system of their own, which really fills up."""

import os
import shlex
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest

from tests.support.data import NORMAL, ordinary, read_lines, write_lines
from tests.support.github import git

pytestmark = pytest.mark.system


def record(tmp_path, kib, baseline, setup="true"):
    runs = write_lines(tmp_path / "runs.jsonl", ordinary(9000, series="a"))
    return on_a_small_disk(tmp_path, kib, ["record", str(runs), "--baseline", baseline], setup)


def on_a_small_disk(tmp_path, kib, arguments, setup):
    """What a command says when the folder `small` has this size. The mount ends with it, and `left` is a copy."""
    (tmp_path / "small").mkdir()
    command = shlex.join([sys.executable, "-m", "ci_bench", *arguments])
    script = f"mount -t tmpfs -o size={kib}k none small && {setup} && {command}; s=$?; cp -r small left; exit $s"
    done = subprocess.run(["unshare", "--mount", "sh", "-c", script], capture_output=True, encoding="utf-8")
    assert done.returncode == 2 and "contents:" not in done.stderr, done.stderr
    return done.stderr


def files_left(tmp_path):
    return {path.name: path.read_bytes() for path in (tmp_path / "left").iterdir()}


@pytest.mark.parametrize("kib", [4, 64])
def test_the_scratch_folder(tmp_path, kib):
    git("init", "--quiet", "--bare", "remote.git")
    assert "the disk is full" in record(tmp_path, kib, "git+remote.git", "export TMPDIR=$PWD/small")


def test_the_remote(tmp_path):
    said = record(tmp_path, 64, "git+small/r.git", "git init --quiet --bare --template= small/r.git")
    assert "the disk is full, here or on the history's host" in said


def test_a_file(tmp_path):
    assert "No space left" in record(tmp_path, 64, "small/history.jsonl")


@pytest.mark.parametrize("setup", ["true", "touch mounted && mount --bind small/page.html mounted"])
def test_the_old_page_outlasts_a_report(tmp_path, setup):
    """A file that is mounted by itself cannot be replaced, only written into."""
    write_lines(tmp_path / "h.jsonl", ordinary(300, started_at=None))
    output = "mounted" if "mount" in setup else "small/page.html"
    setup = f"echo old >small/page.html && {setup}"
    assert "No space left" in on_a_small_disk(
        tmp_path, 8, ["report", "--baseline", "h.jsonl", "--output", output], setup
    )
    assert files_left(tmp_path) == {"page.html": b"old\n"}


@pytest.mark.parametrize("count", [1, 9000])
def test_a_history_is_neither_updated_nor_added_to(tmp_path, count):
    old = write_lines(tmp_path / "old.jsonl", ordinary(series="a"))
    write_lines(tmp_path / "new.jsonl", [*ordinary(1, series="a", merged=True), *ordinary(count, seed=2)])
    setup = f"cp old.jsonl small/h.jsonl && head -c {0 if count > 1 else 60_000} /dev/zero >small/filler"
    assert "No space left" in on_a_small_disk(
        tmp_path, 64, ["record", "new.jsonl", "--baseline", "small/h.jsonl"], setup
    )
    left = files_left(tmp_path)
    assert left["h.jsonl"] == old.read_bytes() and set(left) <= {"h.jsonl", "h.jsonl.lock", "filler"}


def printing_to_a_full_disk(*arguments, stderr=subprocess.PIPE, **variables):
    write_lines(Path(".ci-bench/history.jsonl"), ordinary(started_at=datetime.now(UTC)))
    with Path("/dev/full").open("wb") as full:
        command = [sys.executable, "-m", *map(str, arguments)]
        return subprocess.run(command, stdout=full, stderr=stderr, encoding="utf-8", env=os.environ | variables)


@pytest.mark.parametrize(
    "arguments",
    [
        ("--help",),
        ("measure", NORMAL, "--json"),
        ("record", NORMAL),
        ("spend",),
        ("stats", ".ci-bench/history.jsonl", "cost_usd"),
    ],
    ids=lambda arguments: arguments[0],
)
def test_standard_output(arguments):
    done = printing_to_a_full_disk("ci_bench", *arguments)
    [message] = done.stderr.splitlines()
    assert done.returncode == 2 and message.startswith("error: standard output cannot be written: No space left")


def test_a_check_that_can_print_nothing_still_saves_its_run():
    arguments = ("check", NORMAL, "--save", "--junit", "junit.xml", "--on-error", "warn")
    assert printing_to_a_full_disk("ci_bench", *arguments, stderr=subprocess.STDOUT).returncode == 2
    assert len(read_lines(Path(".ci-bench/history.jsonl"))) == len(ordinary()) + 1 and Path("junit.xml").exists()


@pytest.mark.parametrize(("mode", "status"), [("measure", 2), ("guard", 0)])
def test_the_actions_log(mode, status):
    """The guard's step ends at its invalid input, so it starts no watcher."""
    inputs = {"CI_BENCH_MODE": mode, "CI_BENCH_ON_ERROR": "invalid" if mode == "guard" else "warn"}
    done = printing_to_a_full_disk("ci_bench.action", CI_BENCH_SESSION=str(NORMAL), **inputs)
    assert done.returncode == status and "No space left on device; free some space" in done.stderr, done.stderr


def test_a_closed_pipe_never_passes():
    reading_end, writing_end = os.pipe()
    os.close(reading_end)
    command = [sys.executable, "-m", "ci_bench", "check", str(NORMAL), "--json", "--on-error", "warn"]
    done = subprocess.run(command, stdout=writing_end, stderr=subprocess.PIPE)
    os.close(writing_end)
    assert (done.returncode, done.stderr) == (2, b"")
