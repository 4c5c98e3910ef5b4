"""A data branch that someone has edited by hand."""

import os
import shutil
from contextlib import contextmanager

import pytest
from msgspec import structs

from ci_bench.core.errors import HistoryError
from ci_bench.history import open_history
from ci_bench.history.git.branch import Branch
from ci_bench.history.run_lines import encode
from ci_bench.history.store import Query, SkippedCounts
from tests.support.data import ordinary, run, write_lines
from tests.support.git_faults import sweep
from tests.support.github import commit_all, git
from tests.support.store_contract import add, read


@pytest.fixture
def remote(tmp_path):
    git("init", "--quiet", "--bare", tmp_path / "remote.git")
    return tmp_path / "remote.git"


@pytest.fixture
def location(remote):
    return f"git+{remote.as_uri()}#data"


@pytest.fixture
def editing(remote, tmp_path):
    """A checkout of the branch, and its files of runs. What is changed there is pushed."""

    @contextmanager
    def edit():
        checkout = tmp_path / f"checkout-{len(list(tmp_path.iterdir()))}"
        git("clone", "--quiet", "--branch=data", "--config=core.autocrlf=false", remote, checkout)
        yield checkout, sorted(checkout.rglob("*.jsonl"))
        commit_all(checkout)
        git("-C", checkout, "push", "--quiet")

    return edit


def paths(remote):
    return git("-C", remote, "ls-tree", "-r", "--name-only", "data").splitlines()


def stored_lines(remote):
    return git("-C", remote, "grep", "-h", "", "data", "--", "*.jsonl").splitlines()


def read_add_read(location, new):
    with open_history(location, os.environ) as history:
        history.read(Query(series="a"))
        assert history.add([new]).new == 1
        return history.read(Query(series="a")), history.skipped()


@pytest.mark.parametrize(
    "damaged",
    ['"id":"x"}', '{"id":"x","cost_usd":"high"}', "<<<<<<< HEAD\n[]", "\n".join(["x"] * 1100)],
    ids=len,
)
def test_a_file_with_only_damaged_lines(location, remote, editing, caplog, damaged):
    add(location, ordinary(1, series="a"))
    with editing() as (_, [file]):
        file.write_bytes(damaged.encode())
    new = run(series="a")
    assert read_add_read(location, new) == ([new], SkippedCounts(lines=len(damaged.splitlines())))
    assert caplog.text.count("line 1:") == 1
    assert stored_lines(remote) == [*damaged.splitlines(), encode(new)]


INDEX_DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: path.write_bytes(b""),
    "garbled": lambda path: path.write_bytes(b"\xff<<<"),
    "torn": lambda path: path.write_bytes(path.read_bytes()[:-3]),
    "lines lost": lambda path: path.write_bytes(path.read_bytes().splitlines(keepends=True)[-1]),
    "wrong numbers": lambda path: path.write_bytes(path.read_bytes().replace(b"\n", b"0\n")),
}


@pytest.mark.parametrize("step", sweep([1, 2], quick=[2]), ids=["all", "half"])
@pytest.mark.parametrize("damage", sweep(INDEX_DAMAGE, quick=["deleted", "torn", "lines lost"]))
def test_a_run_is_stored_once_without_its_index(location, remote, editing, damage, step):
    runs = ordinary(650, series="a")
    add(location, runs)
    with editing() as (checkout, _):
        for path in sorted(checkout.rglob("index/*"))[::step]:
            INDEX_DAMAGE[damage](path)
    assert [add(location, [each]) for each in runs[::130]] == [0] * 5
    assert add(location, [structs.replace(runs[1], merged=True), run(series="a")]) == 1
    assert add(location, runs) == 0 and len(stored_lines(remote)) == 651 and read(location)[1].merged


def test_a_lost_index_is_made_anew(location, remote, editing):
    runs = ordinary(250, series="a", started_at=None)
    add(location, runs)
    with editing() as (checkout, _):
        shutil.rmtree(checkout / "index")
    assert add(location, [runs[0], run(series="a")]) == 1
    assert "index/00" in git("-C", remote, "ls-tree", "-r", "--name-only", "data")
    assert add(location, runs) == 0 and len(stored_lines(remote)) == 251


def test_a_usual_append_fetches_one_index_and_one_file(location, monkeypatch):
    add(location, ordinary(1050, series="a"))
    asked, contents = set(), Branch.contents

    def noting(branch, paths):
        found = contents(branch, paths)
        asked.update(found)
        return found

    monkeypatch.setattr(Branch, "contents", noting)
    assert add(location, [run(series="a")]) == 1 and len(asked) == 2


def test_a_run_that_is_there_twice_is_read_once_with_its_marks(location, editing):
    runs = ordinary(3, series="a", status="fail")
    accepted = structs.replace(runs[0], accepted=True, status="warn")
    add(location, runs)
    with editing() as (_, [file]):
        write_lines(file, [*runs, accepted, structs.replace(runs[0], merged=True), runs[2]])
    expected = [structs.replace(accepted, merged=True), *runs[1:]]
    with open_history(location, os.environ) as history:
        assert history.read(Query(last=3)) == history.read(Query()) == expected


@pytest.mark.parametrize(
    "new_path",
    [
        "old.jsonl",
        "{folder}/0000/renamed.jsonl",
        "{folder}/0000/{name}.bak",
        "{folder}/0000/old.txt",
        "{folder}/0007/{name}",
        "{folder}/0000/0{name}",
        "runs/renamed/_/0000/{name}",
    ],
)
@pytest.mark.parametrize("count", sweep([1, 101], quick=[1]))
def test_a_renamed_file_is_said_and_left_alone(location, remote, editing, caplog, new_path, count):
    runs, new = ordinary(count, series="a"), run(series="a")
    add(location, runs)
    with editing() as (checkout, files):
        new_path = new_path.format(folder=files[-1].parents[1].relative_to(checkout).as_posix(), name=files[-1].name)
        os.renames(files[-1], checkout / new_path)
    assert read_add_read(location, new) == ([*runs[:-1], new], SkippedCounts(files=1))
    assert caplog.text.count(new_path) == 1
    assert git("-C", remote, "show", f"data:{new_path}") == f"{encode(runs[-1])}\n"


def test_the_readme_tells_our_branch_from_another(location, editing):
    add(location, [run(series="a")])
    with editing() as (checkout, [file]):
        file.rename(checkout / "old.jsonl")
        shutil.rmtree(checkout / "runs")
    assert read(location) == []
    with editing() as (checkout, _):
        (checkout / "README.md").write_bytes(b"# Our shop\n")
    with pytest.raises(HistoryError, match="no ci-bench history"):
        read(location)


def test_a_file_in_another_jobs_folder_is_said(location, editing, caplog):
    add(location, [*ordinary(1, series="a"), run(series="b")])
    with editing() as (_, [first, second]):
        second.rename(first.with_name(second.name))
    assert read_add_read(location, run(id="new", series="a"))[1] == SkippedCounts(files=1)
    assert "another job" in caplog.text


def test_an_append_does_not_take_the_name_of_a_file_with_the_same_number(location, remote, editing):
    runs = ordinary(3, series="a")
    add(location, runs[:1])
    with editing() as (_, [file]):
        write_lines(file.with_name("000001-20261225T120000Z.jsonl"), runs[1:])
    assert add(location, [structs.replace(runs[0], merged=True), run(series="a")]) == 1
    assert read(location) == [structs.replace(runs[0], merged=True), *runs[1:], run(series="a")]


def test_a_file_where_a_folder_belongs_is_not_replaced(location, remote, editing):
    add(location, ordinary(1, series="a"))
    with editing() as (checkout, _):
        folder = checkout / "index"
        shutil.rmtree(folder)
        folder.write_bytes(b"notes")
    before = paths(remote)
    with pytest.raises(HistoryError, match="index is in the way"):
        add(location, [run(series="a")])
    assert paths(remote) == before
