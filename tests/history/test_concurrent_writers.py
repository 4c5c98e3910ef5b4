"""More writers at once than the store contract starts. They are real processes, so these are system tests."""

import subprocess
import sys

import pytest
from msgspec import structs

from tests.support.data import ordinary, run, write_lines
from tests.support.github import git
from tests.support.store_contract import add, read

pytestmark = pytest.mark.system


@pytest.fixture(params=["file", "git"])
def location(request, tmp_path):
    if request.param == "file":
        return str(tmp_path / "history.jsonl")
    git("init", "--quiet", "--bare", tmp_path / "remote.git")
    return f"git+{(tmp_path / 'remote.git').as_uri()}#data"


def record_at_once(location, batches, folder):
    files = [write_lines(folder / f"{index}.jsonl", batch) for index, batch in enumerate(batches)]
    command = [sys.executable, "-m", "ci_bench", "record", "--baseline", location]
    writers = [subprocess.Popen([*command, file]) for file in files]
    assert [writer.wait(300) for writer in writers] == [0] * len(files)


def test_six_racing_writers_lose_and_duplicate_nothing(location, tmp_path):
    runs = ordinary(6, series="a")
    record_at_once(location, [[each, run(series="a")] for each in runs], tmp_path)
    assert [each.id for each in read(location)] == [*(each.id for each in runs), "judged"]
    assert add(location, runs) == 0


def test_writers_that_append_and_writers_that_update_lose_nothing(location, tmp_path):
    """A file takes one new run by an append, and an update by being replaced."""
    runs = ordinary(6, series="a")
    add(location, runs[:3])
    merged = [structs.replace(each, merged=True) for each in runs[:3]]
    record_at_once(location, [[each] for each in merged + runs[3:]], tmp_path)
    assert [(each.id, each.merged) for each in read(location)] == [(each.id, each.merged) for each in merged + runs[3:]]
