"""A git history behind a server that fails: what is tried again, and what the error says."""

import base64
import os
import re
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import tempfile
import threading
import time
from contextlib import suppress

import pytest

from ci_bench.core.errors import HistoryError
from ci_bench.history import open_history
from ci_bench.history.git.branch import GitToken
from ci_bench.history.git.errors import NO_ACCESS, REJECTED, UNAVAILABLE
from ci_bench.history.store import Query
from tests.support.data import ordinary, run
from tests.support.git_faults import (
    TEXT,
    Faulty,
    always,
    answer,
    cut_off,
    cut_short,
    dropped,
    posts,
    pushes,
    reply_lost,
    stalled,
    sweep,
)
from tests.support.github import READ_TOKEN, REPOSITORY, WRITE_TOKEN, git
from tests.support.http import serve
from tests.support.store_contract import add, read

SECONDARY_LIMIT = b"You have exceeded a secondary rate limit."
TRANSIENT = {
    "502": answer(502, b"<html>Bad gateway</html>"),
    "429": answer(429, b"", {"Retry-After": 3600}),
    "rate limit": answer(403, SECONDARY_LIMIT, TEXT),
    "dropped": dropped,
    "reply lost": reply_lost,
    "cut off": cut_off,
    "cut short": cut_short,
    "blank page": answer(200, b""),
}


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    """The pauses between tries. subprocess takes far shorter ones of its own."""
    taken, sleep = [], time.sleep
    monkeypatch.setattr(time, "sleep", lambda seconds: taken.append(seconds) if seconds > 0.05 else sleep(seconds))
    return taken


@pytest.fixture
def server(github, monkeypatch):
    monkeypatch.setattr(socketserver.BaseServer, "handle_error", lambda *arguments: None)
    faulty = Faulty(github, threading.Event())
    with serve(faulty.answer) as faulty.url:
        yield faulty
        faulty.released.set()


def job(url, *tokens, id="judged", repository=REPOSITORY, branch="ci-bench-data"):
    """Reads, then adds a run. Returns how many runs it read and how many it added."""
    token = GitToken(url, *tokens or [WRITE_TOKEN])
    with open_history(f"git+{url}/{repository}.git#{branch}", os.environ, token) as history:
        return len(history.read(Query(series="a"))), history.add([run(id=id, series="a")]).new


def failure(*arguments, **more):
    with pytest.raises(HistoryError) as raised:
        job(*arguments, **more)
    error = raised.value
    assert error.cause in str(error) and "s3cret" not in str(error)
    assert re.fullmatch(r"[a-z][^/]+[^.]", error.cause) and "127.0.0.1" not in error.cause
    return error


def hook(github, says):
    path = github.remote / "hooks/pre-receive"
    path.write_bytes(f"#!/bin/sh\necho '{says}'\nexit 1\n".encode())
    path.chmod(0o755)


@pytest.mark.parametrize("fault", sweep(TRANSIENT, quick=["blank page"]))
def test_one_fault_at_any_request_costs_nothing(server, github, fault, pauses, monkeypatch):
    if fault == "cut short":  # git waits for ever for the rest of such a reply to its push
        monkeypatch.setattr("ci_bench.history.git.branch.TIMEOUT_SECONDS", 5)
    add(github.history, ordinary(3, series="a"))
    job(server.url, id="first")
    requests = server.requests
    for at in range(requests):
        server.set(TRANSIENT[fault], lambda number, request, at=at: number == at)
        assert job(server.url, id=str(at)) == (4 + at, 1) and server.hits == 1, at
    assert len(github.stored()) == 4 + requests and max(pauses) <= 10


@pytest.mark.parametrize("fault", sweep(["502", "reply lost"], quick=["reply lost"]))
def test_one_fault_while_the_branch_is_made_costs_nothing(server, github, fault):
    job(server.url, branch="first")
    for at in range(server.requests):
        server.set(TRANSIENT[fault], lambda number, request, at=at: number == at)
        assert job(server.url, branch=f"new-{at}") == (0, 1) and server.hits == 1, at
        assert len(github.stored(f"new-{at}")) == 1


def test_a_lost_reply_with_a_rival_on_top_stores_the_run_once(server, github):
    def overtaken(server, request):
        server(request)
        add(github.history, [run(id="rival", series="a")])
        return 502, b""

    server.set(overtaken, lambda number, request: request.path.endswith("receive-pack") and not server.hits)
    assert job(server.url) == (0, 1)
    assert [each["id"] for each in github.stored()] == ["judged", "rival"]


@pytest.mark.parametrize("when", sweep([always, posts, pushes], quick=[always]))
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (answer(503, b"Permission denied", TEXT), "server error (HTTP 503)"),
        (answer(429, b""), "rate limit"),
        (answer(403, {"message": "Slow down"}, {"X-RateLimit-Remaining": 0}), "rate limit"),
        (answer(403, b"", {"Retry-After": 2}), "rate limit"),
        (answer(403, b"Slow down", TEXT | {"Retry-After": 2}), "rate limit"),
        (answer(408, b""), "timed out"),
        (dropped, "failed"),
        (answer(200, b"<html>Sign in</html>\n"), "failed"),
    ],
)
def test_a_lasting_fault_is_tried_four_times_and_named(server, github, fault, cause, when, pauses):
    add(github.history, ordinary(3, series="a"))
    server.set(fault, when)
    error = failure(server.url)
    assert cause in error.cause and "contents:" not in str(error)
    assert len(pauses) == 3 and sum(pauses) <= 10


@pytest.mark.parametrize(("seconds", "expected"), [(3, [3, 3, 4]), (3600, [10, 10, 10])])
def test_retry_after_lengthens_the_pauses_up_to_ten_seconds(server, pauses, seconds, expected):
    server.set(answer(429, b"", {"Retry-After": seconds}))
    failure(server.url)
    assert pauses == expected


def test_a_blank_page_is_not_an_empty_history(server):
    server.set(answer(200, b""))
    with pytest.raises(HistoryError, match="did not answer as a git server"):
        read(f"git+{server.url}/{REPOSITORY}.git")


def test_a_blank_page_is_not_an_empty_history_when_git_rewrites_the_url(server):
    git("config", "--global", f"url.{server.url}/.insteadOf", "forge:")
    server.set(answer(200, b""))
    with pytest.raises(HistoryError, match="did not answer as a git server"):
        read(f"git+forge:{REPOSITORY}.git")


def test_no_http_trace_stays_in_the_scratch_folder(github, tmp_path, monkeypatch):
    """Git redacts the token in its trace, but not a header that the user has configured."""
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    url = github.url.replace("://", f"://x-access-token:{WRITE_TOKEN}@")
    with open_history(f"git+{url}/{REPOSITORY}.git", os.environ) as history:
        history.read(Query())
        files = [path.read_bytes() for path in scratch.rglob("*") if path.is_file()]
    assert files and not any(b"Send header" in content for content in files)


def test_an_empty_repository_is_an_empty_history_under_the_old_protocol_too(server):
    def without_version_2(server, request):
        del request.headers["Git-Protocol"]
        return server(request)

    server.set(without_version_2)
    assert job(server.url) == (0, 1)


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        ((401, b""), "access to it was refused"),
        ((403, b"Write access to repository not granted.", TEXT), "lacks `contents: read`"),
        ((403, b"This repository was archived so it is read-only.", TEXT), "restriction"),
        ((403, b"The repository owner has an IP allow list enabled.", TEXT), "access to it was refused"),
        ((404, b"Repository not found.", TEXT), "not found"),
        ((407, b""), "proxy"),
        ((413, b""), "restriction"),
        ((507, b""), "disk is full"),
    ],
)
def test_a_refusal_is_not_tried_again(server, response, cause):
    server.set(answer(*response))
    error = failure(server.url)
    assert cause in error.cause and ("contents:" in str(error)) == ("contents:" in cause) and server.hits == 1
    assert response[1].decode() in str(error)


def test_a_refusal_without_a_reason_is_tried_once_more(server):
    server.set(answer(403, b""), pushes)
    assert "or the token lacks `contents: write`" in failure(server.url).cause and server.hits == 2


@pytest.mark.parametrize(
    ("says", "cause", "advice"),
    [
        ("error: GH006: Protected branch update failed for refs/heads/data.", "ruleset", "exempt the branch"),
        ("error: GH013: Repository rule violations found for refs/heads/data.", "ruleset", "exempt the branch"),
        ("permission denied: 403", "ruleset", "exempt the branch"),
        ("fatal: write error: No space left on device", "disk is full", "free some space"),
    ],
)
def test_a_declined_push(github, pauses, says, cause, advice):
    hook(github, says)
    error = failure(github.url)
    assert cause in error.cause and advice in str(error) and "contents:" not in str(error) and not pauses


@pytest.mark.parametrize("name", sweep(["403", "denied", "GH013", "it's-protected", "(failure)"], quick=["GH013"]))
def test_a_name_does_not_sway_the_cause(server, github, name):
    github.remote = shutil.copytree(github.remote, github.folder / f"{name}.git")
    names = {"repository": name, "branch": name}
    assert failure(server.url, READ_TOKEN, **names).cause == "the token lacks `contents: write`"

    def race(server, request):
        add(f"git+{github.remote.as_uri()}#{name}", [run(id="rival", series="a")])
        return server(request)

    server.set(race, lambda number, request: pushes(number, request) and not server.hits)
    assert job(server.url, **names) == (0, 1)
    server.set(dropped)
    assert failure(server.url, **names).cause == UNAVAILABLE.cause


def test_a_path_with_spaces_does_not_sway_the_cause(tmp_path):
    missing = tmp_path / "a rate limit's hook declined it" / "r.git"
    for url in (missing, missing.as_uri()):
        with pytest.raises(HistoryError) as raised:
            read(f"git+{url}")
        assert raised.value.cause == NO_ACCESS.cause


def test_a_branch_below_the_historys_name(github):
    job(github.url, branch="data/old")
    error = failure(github.url, branch="data")
    assert error.cause == REJECTED.cause and "exists; cannot create" in str(error)


def test_a_refused_connection(pauses):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert failure(f"http://127.0.0.1:{closed.getsockname()[1]}").cause == UNAVAILABLE.cause
    assert len(pauses) == 3


def test_a_proxy_that_opens_no_tunnel(server, monkeypatch):
    monkeypatch.setenv("https_proxy", server.url)
    assert "any proxy" in str(failure(server.url.replace("http:", "https:")))


def test_an_unknown_certificate(tmp_path, pauses):
    pem = tmp_path / "server.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key.pem"]
    request = ["req", "-x509", *key, "-subj", "/CN=a", "-out", pem]
    subprocess.run(["openssl", *request], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pem, tmp_path / "key.pem")

    def shake_hands():
        with suppress(OSError), context.wrap_socket(listener.accept()[0], server_side=True) as connection:
            connection.recv(1)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=shake_hands, daemon=True).start()
        assert "certificate" in failure(f"https://127.0.0.1:{listener.getsockname()[1]}").cause and not pauses


def test_no_scratch_folder(github, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "file"))
    assert "no scratch folder" in str(failure(github.url))


@pytest.mark.system  # git waits for at least a second
def test_a_stall_is_tried_again_after_the_users_own_time(server, github):
    git("config", "--global", "http.lowSpeedTime", "1")
    server.set(stalled, lambda number, request: number == 0)
    assert job(server.url) == (0, 1) and server.hits == 1


@pytest.mark.parametrize(("users", "expected"), [({}, ["1", "30"]), ({"lowSpeedTime": "99"}, ["1", "99"])])
def test_the_stall_settings_that_git_gets(github, tmp_path, users, expected):
    """The credential helper runs with git's settings, so it can tell them."""
    for key, value in users.items():
        git("config", "--global", f"http.{key}", value)
    tell = f"(git config http.lowSpeedLimit; git config http.lowSpeedTime) > '{tmp_path.as_posix()}/told'"
    git("config", "--global", "credential.helper", f"!f() {{ {tell}; }}; f")
    with pytest.raises(HistoryError, match="credentials"):
        read(f"git+{github.url}/{REPOSITORY}.git")
    assert (tmp_path / "told").read_text(encoding="utf-8").split() == expected


def time_out_when(monkeypatch, is_stalled):
    """A git command's time limit passes as soon as `is_stalled()`, so that no test waits for it."""
    communicate = subprocess.Popen.communicate

    def impatient(process, input=None, timeout=None):
        if input or timeout is None:
            return communicate(process, input, timeout)
        while True:
            try:
                return communicate(process, timeout=0.02)
            except subprocess.TimeoutExpired:
                if is_stalled():
                    raise

    monkeypatch.setattr(subprocess.Popen, "communicate", impatient)


def test_a_git_that_is_killed_in_mid_fetch_is_tried_again(server, github, monkeypatch, pauses):
    add(github.history, ordinary(3, series="a"))
    time_out_when(monkeypatch, lambda: server.hits and not pauses)
    server.set(stalled, lambda number, request: b"command=fetch" in request.body and not server.hits)
    assert job(server.url) == (3, 1) and server.hits == 1


def test_a_time_out_ends_the_wait_and_every_child(monkeypatch):
    monkeypatch.setattr("ci_bench.history.git.branch._RETRY_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        time_out_when(monkeypatch, lambda: select.select([silent], [], [], 0)[0])
        error = failure(f"http://127.0.0.1:{silent.getsockname()[1]}")
        assert "timed out" in error.cause and "no answer in" in str(error)
        with silent.accept()[0] as connection, suppress(ConnectionResetError):
            connection.settimeout(10)
            while connection.recv(4096):  # a helper that lived on would hold the connection open
                pass
        assert select.select([silent], [], [], 0)[0] == []


@pytest.mark.parametrize("status", [401, 403, 404])
def test_the_fallback_takes_over_from_a_token_that_cannot_read(server, github, status):
    add(github.history, ordinary(3, series="a"))
    first = f"Basic {base64.b64encode(b'x-access-token:policy').decode()}"
    server.set(answer(status, b"No.", TEXT), lambda number, request: request.headers["Authorization"] == first)
    assert job(server.url, "policy", WRITE_TOKEN) == (3, 1) and server.hits == 1


def test_the_fallback_takes_over_the_push_and_is_in_no_argument(github, monkeypatch):
    commands, real = [], subprocess.Popen
    monkeypatch.setattr(subprocess, "Popen", lambda command, **more: commands.append(command) or real(command, **more))
    assert job(github.url, READ_TOKEN, WRITE_TOKEN) == (0, 1)
    assert "push" in str(commands) and "s3cret" not in str(commands)


@pytest.mark.parametrize("tokens", [(READ_TOKEN, "wrong_s3cret"), ("wrong_s3cret", READ_TOKEN)])
def test_of_two_refusals_the_missing_permission_is_named(github, tokens):
    assert failure(github.url, *tokens).cause == "the token lacks `contents: write`"


def test_a_server_that_repeats_the_tokens(server):
    server.set(answer(403, b"Neither one_s3cret nor two_s3cret", TEXT))
    assert "Neither *** nor ***" in str(failure(server.url, "one_s3cret", "two_s3cret"))


@pytest.mark.parametrize("over_http", sweep([False, True], quick=[False]))
@pytest.mark.parametrize(("users", "remotes"), [("sha256", "sha1"), ("sha1", "sha256"), ("sha256", "sha256")])
def test_either_hash_algorithm(github, monkeypatch, users, remotes, over_http):
    git("init", "--quiet", "--bare", f"--object-format={remotes}", github.folder / "r.git")
    git("-C", github.folder / "r.git", "config", "uploadpack.allowFilter", "true")
    for key, value in {"init.defaultObjectFormat": users, "protocol.version": "0"}.items():
        git("config", "--global", key, value)
    monkeypatch.setenv("GIT_DEFAULT_HASH", users)
    monkeypatch.setenv("GIT_DEFAULT_REF_FORMAT", "reftable")
    url = github.url if over_http else github.folder.as_uri()
    assert [job(url, id=id, repository="r") for id in "aab"] == [(0, 1), (1, 0), (1, 1)]
    assert job(url, repository="r", branch="second") == (0, 1)


def test_a_save_starts_no_workflow_and_is_nobodys(github):
    job(github.url)
    subject, *addresses = git("-C", github.remote, "log", "--format=%s%n%ae%n%ce", "ci-bench-data").splitlines()
    assert "[skip ci]" in subject and [each.rpartition(".")[2] for each in addresses] == ["invalid"] * 2
