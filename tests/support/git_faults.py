"""Faults to put between git and the stand-in for GitHub. Each takes the real server and a request."""

import pytest

TEXT = {"Content-Type": "text/plain"}


def sweep(cases, quick):
    """Parameters of which only the `quick` ones run by default. The rest are system tests."""
    return [pytest.param(case, marks=() if case in quick else pytest.mark.system) for case in cases]


def answer(*response):
    return lambda server, request: response


def dropped(server, request):
    raise ConnectionResetError  # the test server then closes the connection without an answer


def reply_lost(server, request):
    server(request)
    return 502, b""


def cut_off(server, request):
    status, body, headers = server(request)
    return status, body[: len(body) // 2], headers | {"Content-Length": len(body)}


def cut_short(server, request):
    """HTTP sees a whole answer, so only git can notice."""
    status, body, headers = server(request)
    return status, body[: len(body) * 3 // 4], headers


def stalled(server, request):
    server.released.wait(60)
    return 504, b""


def always(number, request):
    return True


class Faulty:
    """Applies `fault` to the requests for which `when(number, request)` holds."""

    def __init__(self, github, released):
        self.github, self.released = github, released
        self.set(None, lambda number, request: False)

    def set(self, fault, when=always):
        self.fault, self.when, self.requests, self.hits = fault, when, 0, 0

    def answer(self, request):
        number, self.requests = self.requests, self.requests + 1
        if not self.when(number, request):
            return self(request)
        self.hits += 1
        return self.fault(self, request)

    def __call__(self, request):
        return self.github(request)


def pushes(number, request):
    return "receive-pack" in request.path + request.raw_query


def posts(number, request):
    return request.method == "POST"
