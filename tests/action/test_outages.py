"""A 502, a time-out and a rate limit at each request of a job in turn, to the API and to git alike."""

import copy
import shutil
import threading
import time

import pytest

from tests.support.data import costing
from tests.support.github import git

PATIENCE = 1  # seconds, in place of the real time-outs. Git takes no less
FAULTS = ("502", "time-out", "time-out after the work", "rate limit")
THRESHOLDS = "metrics: {cost_usd: {max: 1.1}}"
NORMAL, DEAR = 1, 1.15  # only the base's cap tells them apart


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


@pytest.fixture
def jobs_with_a_fault(action, github, learnt, no_pauses, monkeypatch, tmp_path):
    github.files["main", "thresholds.yaml"] = THRESHOLDS

    def each(fault, cost, *, lasts=False, has_comment=True, **inputs):
        """Before each job, the pull request's comment shows the opposite verdict on an earlier commit."""
        if fault.startswith("time-out"):
            monkeypatch.setattr("ci_bench.github.client._TIMEOUT_SECONDS", PATIENCE)
            git("config", "--global", "http.lowSpeedLimit", 1)
            git("config", "--global", "http.lowSpeedTime", PATIENCE)
        if has_comment:
            action(payload={"pull_request": github.open_pull(7, {}, {})}, run=costing(NORMAL + DEAR - cost), exit=None)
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
        for nth, kind in enumerate(calm.kinds, 1):
            is_a_write = kind[0] != "GET" and "upload-pack" not in kind[1]
            if (lasts and kind in calm.kinds[: nth - 1]) or (fault == "time-out after the work" and not is_a_write):
                continue
            job = job_with(outage := Outage(github, fault, nth, lasts=lasts))
            assert outage.hit
            yield job, outage.hit

    return each


def check_the_verdict(job, cost, on_error, hit):
    status = job.outputs["status"]
    if cost == DEAR:
        assert (status, job.exit) in (("fail", 1), ("error", 0 if on_error == "warn" else 2)), hit
    elif on_error == "warn":
        assert job.exit == 0, hit
    assert not any(permission in job.log + job.summary for permission in ("`contents:", "`pull-requests:")), hit


def check_the_comment(job, github, hit):
    [comment] = github.comments[7]
    shown = "could not judge" if job.outputs["status"] == "error" else job.outputs["verdict"]
    assert f"For commit {'e' * 40}" in comment["body"] and shown in comment["body"], hit


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("cost", "has_comment"), [(NORMAL, False), (DEAR, True)])
def test_one_fault(jobs_with_a_fault, github, fault, cost, has_comment):
    for job, hit in jobs_with_a_fault(fault, cost, has_comment=has_comment, on_error="warn"):
        check_the_verdict(job, cost, "warn", hit)
        check_the_comment(job, github, hit)
        if fault != "rate limit":  # which lasts for an hour here, so the API is not asked again
            assert job.outputs["status"] == ("pass" if cost == NORMAL else "fail"), hit
        saved = [each for each in github.stored() if each["id"] == f"cost-{cost}"]
        assert len(saved) == (job.outputs["status"] != "error"), hit


@pytest.mark.parametrize("fault", ["502", "rate limit"])
@pytest.mark.parametrize(("cost", "on_error"), [(NORMAL, "warn"), (DEAR, "warn"), (DEAR, "fail")])
def test_a_fault_that_lasts(jobs_with_a_fault, github, fault, cost, on_error):
    for job, hit in jobs_with_a_fault(fault, cost, lasts=True, on_error=on_error):
        check_the_verdict(job, cost, on_error, hit)
        if "comments" in hit[1] or hit[1].endswith("/user"):  # no job can reach the comment then, so it says so
            assert "The comment was not posted" in job.log and len(github.comments[7]) == 1, hit
        else:
            check_the_comment(job, github, hit)
