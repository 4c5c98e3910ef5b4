"""Histories on a small file system of their own, which really fills up."""

import shlex
import subprocess
import sys

import pytest

from tests.support.data import ordinary, write_lines
from tests.support.github import git

pytestmark = pytest.mark.system


def record(tmp_path, kib, baseline, set_up="true"):
    """What `record` says when the folder `small` has this size. The mount ends with the command."""
    (tmp_path / "small").mkdir()
    runs = write_lines(tmp_path / "runs.jsonl", ordinary(9000, series="a"))
    command = shlex.join([sys.executable, "-m", "ci_bench", "record", str(runs), "--baseline", baseline])
    script = f"mount -t tmpfs -o size={kib}k none small && {set_up} && {command}"
    done = subprocess.run(["unshare", "--mount", "sh", "-c", script], capture_output=True, encoding="utf-8")
    assert done.returncode == 2 and "contents:" not in done.stderr, done.stderr
    return done.stderr


@pytest.mark.parametrize("kib", [4, 64])
def test_the_scratch_folder(tmp_path, kib):
    git("init", "--quiet", "--bare", "remote.git")
    assert "the disk is full" in record(tmp_path, kib, "git+remote.git", "export TMPDIR=$PWD/small")


def test_the_remote(tmp_path):
    said = record(tmp_path, 64, "git+small/r.git", "git init --quiet --bare --template= small/r.git")
    assert "the disk of the history's host is full" in said


def test_a_file(tmp_path):
    assert "No space left" in record(tmp_path, 64, "small/history.jsonl")
