"""A 502, a time-out and a rate limit at each request of a job in turn, to the API and to git alike.

The full sweeps take minutes, so they are system tests. The default suite runs a sample.
"""

import copy
import re
import shutil
import threading
import time

import pytest

from ci_bench.check.output.verdict import title_of
from tests.support.data import costing
from tests.support.github import git

PATIENCE = 1  # seconds, in place of the real time-outs. Git takes no less
FAULTS = ("502", "time-out", "time-out after the work", "rate limit")
THRESHOLDS = "metrics: {cost_usd: {max: 1.1}}"
NORMAL, EXPENSIVE = 1, 1.15  # only the base's cap tells them apart


class Outage:
    """Answers the nth request with a fault. If it lasts, every later request of the same kind gets it too."""

    def __init__(self, github, fault, nth, *, lasts):
        self.github, self.fault, self.nth, self.lasts = github, fault, nth, lasts
        self.kinds, self.hit, self.ended = [], None, threading.Event()

    def __call__(self, request):
        kind = request.method, request.path, request.query.get("service")
        self.kinds.append(kind)
        if len(self.kinds) == self.nth:
            self.hit = kind
        elif not (self.lasts and kind == self.hit):
            return None
        if self.fault == "502":
            return 502, b"<html>Bad Gateway</html>"
        if self.fault == "rate limit":
            headers = {"x-ratelimit-remaining": 0, "x-ratelimit-reset": int(time.time()) + 3600}
            status = 403 if request.path.startswith("/api/") else 429
            return status, {"message": "API rate limit exceeded"}, headers
        if self.fault == "time-out after the work":
            self.github.answer(request)
        self.ended.wait(30)
        return 504, b""


def first_match(pattern, requests):
    return next((nth, kind) for nth, kind in requests if re.search(pattern, f"{kind[0]} {kind[1]}"))


@pytest.fixture
def jobs_with_a_fault(action, github, learnt, no_pauses, monkeypatch, tmp_path):
    github.files["main", "thresholds.yaml"] = THRESHOLDS

    def each(fault, cost, *, lasts=False, has_comment=True, only=None, **inputs):
        """Before each job, the pull request's comment shows the opposite verdict on an earlier commit.

        With `only`, a fault hits just the first request whose method and path match each of those patterns.
        """
        if fault.startswith("time-out"):
            monkeypatch.setattr("ci_bench.github.client._TIMEOUT_SECONDS", PATIENCE)
            git("config", "--global", "http.lowSpeedLimit", 1)
            git("config", "--global", "http.lowSpeedTime", PATIENCE)
        if has_comment:
            action(
                payload={"pull_request": github.open_pull(7, {}, {})}, run=costing(NORMAL + EXPENSIVE - cost), exit=None
            )
        request = github.open_pull(7, {}, {"a.py": "1"})
        request["head"]["sha"] = "e" * 40
        comments = copy.deepcopy(github.comments)
        shutil.copytree(github.remote, tmp_path / "before.git")

        def job_with(outage):
            github.comments, github.interfere = copy.deepcopy(comments), outage
            shutil.copytree(tmp_path / "before.git", github.remote, dirs_exist_ok=True)
            job = action(payload={"pull_request": request}, run=costing(cost), exit=None, **inputs)
            outage.ended.set()
            return job

        job_with(calm := Outage(github, fault, 0, lasts=False))
        assert len(calm.kinds) > 15
        requests = list(enumerate(calm.kinds, 1))
        if only:
            requests = [first_match(pattern, requests) for pattern in only]
        for nth, kind in requests:
            is_a_write = kind[0] != "GET" and "upload-pack" not in kind[1]
            if (lasts and kind in calm.kinds[: nth - 1]) or (fault == "time-out after the work" and not is_a_write):
                continue
            job = job_with(outage := Outage(github, fault, nth, lasts=lasts))
            assert outage.hit
            yield job, outage.hit

    return each


def check_the_verdict(job, cost, on_error, hit):
    status = job.outputs["status"]
    if cost == EXPENSIVE:
        assert (status, job.exit) in (("fail", 1), ("error", 0 if on_error == "warn" else 2)), hit
    elif on_error == "warn":
        assert job.exit == 0, hit
    assert not any(permission in job.log + job.summary for permission in ("`contents:", "`pull-requests:")), hit


def check_the_comment(job, github, hit):
    [comment] = github.comments[7]
    shown = "could not judge" if job.outputs["status"] == "error" else title_of(job.outputs["verdict"])
    assert f"For commit {'e' * 40}" in comment["body"] and shown in comment["body"], hit


def check_one_fault(jobs, github, fault, cost):
    for job, hit in jobs:
        check_the_verdict(job, cost, "warn", hit)
        check_the_comment(job, github, hit)
        if fault != "rate limit":  # which lasts for an hour here, so the API is not asked again
            assert job.outputs["status"] == ("pass" if cost == NORMAL else "fail"), hit
        saved = [each for each in github.stored() if each["id"] == f"cost-{cost}"]
        assert len(saved) == (job.outputs["status"] != "error"), hit


def check_a_lasting_fault(jobs, github, cost, on_error):
    for job, hit in jobs:
        check_the_verdict(job, cost, on_error, hit)
        if "comments" in hit[1] or hit[1].endswith("/user"):  # no job can reach the comment then, so it says so
            assert "The comment was not posted" in job.log and len(github.comments[7]) == 1, hit
        else:
            check_the_comment(job, github, hit)


@pytest.mark.system
@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("cost", "has_comment"), [(NORMAL, False), (EXPENSIVE, True)])
def test_one_fault(jobs_with_a_fault, github, fault, cost, has_comment):
    check_one_fault(jobs_with_a_fault(fault, cost, has_comment=has_comment, on_error="warn"), github, fault, cost)


@pytest.mark.system
@pytest.mark.parametrize("fault", ["502", "rate limit"])
@pytest.mark.parametrize(("cost", "on_error"), [(NORMAL, "warn"), (EXPENSIVE, "warn"), (EXPENSIVE, "fail")])
def test_a_fault_that_lasts(jobs_with_a_fault, github, fault, cost, on_error):
    check_a_lasting_fault(jobs_with_a_fault(fault, cost, lasts=True, on_error=on_error), github, cost, on_error)


def test_a_sample_of_single_faults(jobs_with_a_fault, github):
    requests = ["contents/thresholds", "POST .*upload-pack", "POST .*receive-pack", "POST .*comments"]
    jobs = jobs_with_a_fault("502", NORMAL, has_comment=False, only=requests, on_error="warn")
    check_one_fault(jobs, github, "502", NORMAL)


def test_a_sample_of_faults_that_last(jobs_with_a_fault, github):
    requests = ["contents/thresholds", "info/refs", "pulls/7/files", "PATCH .*comments"]
    jobs = jobs_with_a_fault("rate limit", EXPENSIVE, lasts=True, only=requests, on_error="warn")
    check_a_lasting_fault(jobs, github, EXPENSIVE, "warn")
