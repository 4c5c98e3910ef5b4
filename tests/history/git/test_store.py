import os
import subprocess
import sys
import time
from collections import Counter

import pytest

from ci_bench.core.errors import HistoryError
from ci_bench.history import open_history
from ci_bench.history.git.branch import Branch, GitToken, PushFailed
from tests.support.data import HISTORY, NORMAL, ordinary, run, write_lines
from tests.support.github import REPOSITORY, WRITE_TOKEN, git
from tests.support.store_contract import StoreContract, add, read


@pytest.fixture
def remote(tmp_path):
    git("init", "--quiet", "--bare", tmp_path / "remote.git")
    git("-C", tmp_path / "remote.git", "config", "receive.denyNonFastForwards", "true")
    return tmp_path / "remote.git"


@pytest.fixture
def location(remote):
    return f"git+{remote.as_uri()}#data"


class TestContract(StoreContract):
    pass


def test_the_branch_is_made_with_a_readme_and_small_files(location, remote):
    add(location, ordinary(250, series="Review/agent"))
    paths = git("-C", remote, "ls-tree", "-r", "--name-only", "data").split()
    assert "ci-bench" in git("-C", remote, "show", "data:README.md")
    assert [
        len(git("-C", remote, "show", f"data:{path}").splitlines()) for path in paths if path.endswith(".jsonl")
    ] == [100, 100, 50]


def test_a_long_job_goes_on_in_a_second_folder(location, remote):
    runs = ordinary(10_050, series="a")
    assert add(location, runs[:9_850]) == 9_850
    assert add(location, [runs[0], *runs[9_800:]]) == 200
    paths = git("-C", remote, "ls-tree", "-r", "--name-only", "data").split()
    assert Counter(path.split("/")[3] for path in paths if path.endswith(".jsonl")) == {"0000": 99, "0001": 2}
    assert [each.id for each in read(location, last=200)] == [each.id for each in runs[-200:]]


def test_the_checkout_is_never_touched(location, tmp_path, monkeypatch):
    git("init", "--quiet", tmp_path / "checkout")
    git("-C", tmp_path / "checkout", "remote", "add", "origin", "http://x:revoked@127.0.0.1:1/dead.git")
    monkeypatch.chdir(tmp_path / "checkout")
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "checkout/.git"))
    before = {path: path.stat().st_mtime_ns for path in (tmp_path / "checkout").rglob("*")}
    assert add(location, [run(series="a")]) == 1
    assert {path: path.stat().st_mtime_ns for path in (tmp_path / "checkout").rglob("*")} == before


@pytest.mark.parametrize("in_url", [False, True])
def test_a_token_is_in_no_argument_and_replaces_a_stored_one(github, tmp_path, monkeypatch, in_url):
    git("config", "--global", f"http.{github.url}/.extraheader", "Authorization: Basic cmV2b2tlZA==")
    commands, real = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda command, **more: commands.append(command) or real(command, **more))
    server = github.url.replace("://", f"://x-access-token:{WRITE_TOKEN}@") if in_url else github.url
    with open_history(
        f"git+{server}/{REPOSITORY}.git", os.environ, None if in_url else GitToken(server, WRITE_TOKEN)
    ) as history:
        history.add([run(series="a")])
    assert len(github.stored()) == 1 and "s3cret" not in str([commands, history.name])


def test_a_token_goes_to_its_own_server_only(github):
    token = GitToken("http://127.0.0.1:1", WRITE_TOKEN)
    with open_history(f"git+{github.url}/{REPOSITORY}.git", os.environ, token) as history, pytest.raises(HistoryError):
        history.add([run()])
    assert github.requests and not any("Authorization" in request.headers for request in github.requests)


def test_a_laptop_uses_its_credential_helper(github, cli):
    git(
        "config",
        "--global",
        "credential.helper",
        f"!f() {{ echo username=x-access-token; echo password={WRITE_TOKEN}; }}; f",
    )
    cli("record", NORMAL, "--baseline", f"git+{github.url}/{REPOSITORY}.git")
    assert len(github.stored()) == 1


def test_a_lost_reply_stores_the_run_once(location, monkeypatch, no_pauses):
    def push_then_fail(*arguments, push=Branch.push):
        push(*arguments)
        raise PushFailed("the connection dropped")

    monkeypatch.setattr(Branch, "push", push_then_fail)
    assert add(location, [run(series="a")]) == 1
    assert len(read(location)) == 1


def test_a_push_that_fails_with_no_rival_is_tried_four_times(location, remote, monkeypatch):
    add(location, ordinary(1, series="a"))
    (remote / "refs/heads/data.lock").touch()
    pauses = []
    monkeypatch.setattr("random.uniform", lambda low, high: pauses.append(high) or 0)
    with pytest.raises(HistoryError, match="kept changing or locking"):
        add(location, [run(series="a")])
    assert pauses == [0.5, 1, 2]


@pytest.mark.system
def test_fifty_jobs_that_each_lose_a_race_store_fifty_runs(location, monkeypatch, no_pauses):
    """Half of them land between another's fetch and its push. benchmarks/stores.py races fifty real processes."""
    runs, push, rivals = ordinary(50, series="a"), Branch.push, []

    def push_late(*arguments):
        if rivals:
            add(location, [rivals.pop()])
        push(*arguments)

    monkeypatch.setattr(Branch, "push", push_late)
    for ours, theirs in zip(runs[::2], runs[1::2], strict=True):
        rivals.append(theirs)
        add(location, [ours])
    assert read(location) == runs


@pytest.mark.system
def test_a_killed_writer_leaves_the_branch_whole(location, remote, tmp_path):
    add(location, first := ordinary(5, series="a"))
    for moment in range(8):
        path = write_lines(tmp_path / "more.jsonl", ordinary(150, seed=moment + 2, series="b"))
        scratch = tmp_path / f"scratch-{moment}"
        scratch.mkdir()
        command = [sys.executable, "-m", "ci_bench", "record", path, "--baseline", location]
        with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(scratch)}) as writer:
            while writer.poll() is None and not any(scratch.iterdir()):
                time.sleep(0.002)
            time.sleep(0.015 * moment)
            writer.kill()
        assert read(location, series="a") == first and len(read(location, series="b")) % 150 == 0
    git("-C", remote, "fsck", "--strict")


@pytest.mark.parametrize("suffix", ["/missing.git#data", "#--force a", "#a:b", "#"])
def test_an_unreadable_history_is_an_error(cli, remote, suffix):
    assert "git+" in cli("check", NORMAL, "--baseline", f"git+{remote.as_uri()}{suffix}", status=2).err


def test_a_refused_push_leaves_the_verdict(cli, location, remote):
    cli("record", HISTORY, "--baseline", location)
    (remote / "hooks/pre-receive").write_bytes(b"#!/bin/sh\nexit 1\n")
    (remote / "hooks/pre-receive").chmod(0o755)
    said = cli("check", NORMAL, "--baseline", location, "--series", "review", "--save")
    assert "Normal session" in said.out and "exempt the branch" in said.err
    cli("record", NORMAL, "--baseline", location, status=2)
