import time
from contextlib import closing, suppress

import pytest

from ci_bench.core.errors import GitHubError
from ci_bench.github.client import GitHub
from tests.support.http import serve

FORBIDDEN = {"message": "Forbidden"}


@pytest.mark.parametrize(
    ("method", "answers", "waits", "succeeds"),
    [
        ("POST", [(403, FORBIDDEN, {"retry-after": 7})], [7], True),
        ("POST", [(429, FORBIDDEN)], [60], True),
        ("GET", [(429, FORBIDDEN)] * 2, [60], False),
        ("GET", [(403, {"message": "You have exceeded a secondary rate limit"})], [60], True),
        ("GET", [(403, FORBIDDEN, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 1030})], [31], True),
        ("GET", [(403, FORBIDDEN, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 4000})], [], False),
        ("GET", [(403, FORBIDDEN, {"x-ratelimit-remaining": 12})], [], False),
        ("GET", [(301, {}, {"Location": "/moved"})], [], True),
        ("PATCH", [(502, b"<html>")] * 2, [0.5, 1], True),
        ("PATCH", [(502, b"<html>")] * 3, [0.5, 1], False),
        ("POST", [(502, b"<html>")], [], False),
        ("GET", [(200, b"<html>")], [], False),
    ],
)
def test_waiting_and_retrying(monkeypatch, method, answers, waits, succeeds):
    monkeypatch.setattr(time, "time", lambda: 1000)
    queue, slept, answer = iter(answers), [], None
    monkeypatch.setattr(time, "sleep", slept.append)
    with (
        serve(lambda request: next(queue, (200, "done"))) as url,
        closing(GitHub(url, "t")) as github,
        suppress(GitHubError),
    ):
        answer = github.request(method, "/x")
    assert (slept, answer) == (waits, "done" if succeeds else None)
