"""One comment for a series, whichever jobs write it and in whatever order."""

import json
from pathlib import Path

import pytest

from tests.support.data import costing
from tests.support.github import BOT, READ_TOKEN, REPOSITORY, pull

pytestmark = pytest.mark.usefixtures("history_in_a_file")

OLD, NEW = "1" * 40, "2" * 40
FIRST_ATTEMPT = {"GITHUB_RUN_ID": 50, "GITHUB_RUN_ATTEMPT": 1}


def at(commit):
    request = pull()
    request["head"]["sha"] = commit
    return {"pull_request": request}


def the_comment(github):
    [comment] = github.comments[7]
    return comment["body"]


@pytest.mark.parametrize("late", [{"run": costing(1)}, {"session": "auto"}, {"session": "missing", "exit": 2}])
@pytest.mark.parametrize(("head", "late_id"), [(NEW, 1), (NEW, 99), ("3" * 40, 1), (None, 1)])
def test_an_older_commits_job_that_ends_last_leaves_the_comment(action, github, learnt, late, head, late_id):
    if head:
        github.pulls[7] = at(head)["pull_request"]
    action(payload=at(NEW), run=costing(9), environ={"GITHUB_RUN_ID": 50}, exit=1)
    action(payload=at(OLD), environ={"GITHUB_RUN_ID": late_id}, **late)
    assert "Outlier" in the_comment(github) and f"For commit {NEW}" in the_comment(github)


@pytest.mark.parametrize("head", [NEW, "3" * 40])
def test_a_later_commit_gets_the_comment_even_if_the_agent_has_pushed_since(action, github, learnt, head):
    action(payload=at(OLD), run=costing(9), exit=1)
    github.pulls[7] = at(head)["pull_request"]
    action(payload=at(NEW), run=costing(1))
    assert "(resolved)" in the_comment(github) and NEW in the_comment(github)


@pytest.mark.parametrize(("ours", "theirs", "our_id"), [(OLD, NEW, 1), (NEW, OLD, 99)])
@pytest.mark.parametrize("moment", ["before", "after"])
def test_two_jobs_that_post_at_once_leave_the_later_commits(action, github, learnt, ours, theirs, our_id, moment):
    action(payload=at(theirs), run=costing(1), environ={"GITHUB_RUN_ID": 50})
    [rival] = github.comments.pop(7)

    def race(request):
        if request.method == "POST" and "comments" in request.path:
            github.interfere = None
            answer = github.answer(request) if moment == "after" else None
            github.add_comment(7, rival["body"], BOT)
            return answer
        return None

    github.interfere = race
    action(payload=at(ours), run=costing(1.01), environ={"GITHUB_RUN_ID": our_id})
    assert f"For commit {NEW}" in the_comment(github)


def test_an_edit_that_was_overwritten_by_an_older_job_is_made_again(action, github, learnt):
    action(payload=at(OLD), run=costing(1))
    stale = the_comment(github)

    def overwrite(request):
        if request.method != "PATCH":
            return None
        github.interfere = None
        answer = github.answer(request)
        github.comments[7][0]["body"] = stale
        return answer

    github.interfere = overwrite
    action(payload=at(NEW), run=costing(9), exit=1)
    assert "Outlier" in the_comment(github)


@pytest.mark.parametrize("in_one_job", [True, False])
@pytest.mark.parametrize("costs", [(9, 1), (1, 9), (9, 1, 1.01)])
def test_a_failure_stays_visible_beside_another_step_of_its_series(action, github, learnt, in_one_job, costs):
    job = action.start_job() if in_one_job else None
    for cost in costs:
        step = action(run=costing(cost), within=job, environ=FIRST_ATTEMPT, exit=int(cost > 5))
    comment = the_comment(github)
    assert "Outlier" in comment and "resolved" not in comment
    assert comment.count("set `series`") == step.summary.count("set `series`") == 1
    assert "set `series`" in " ".join(json.loads(Path(step.outputs["report-path"]).read_bytes())["notes"])


def test_the_comment_alone_shows_a_shared_series_and_an_error_does_not_hide_the_failure(action, github, learnt):
    action(run=costing(9), environ=FIRST_ATTEMPT, save="false", exit=1)
    assert "set `series`" in action(run=costing(1), environ=FIRST_ATTEMPT).summary
    action(session="missing", environ=FIRST_ATTEMPT, exit=2)
    assert "Outlier" in the_comment(github)


def test_a_second_attempt_is_no_second_step(action, github, learnt):
    action(run=costing(9), environ=FIRST_ATTEMPT, exit=1)
    step = action(run=costing(1), environ=FIRST_ATTEMPT | {"GITHUB_RUN_ATTEMPT": 2})
    assert "(resolved)" in the_comment(github) and "`series`" not in step.summary


def test_the_label_covers_both_steps_that_failed(action, github, learnt):
    for cost in (20, 4):
        action(run=costing(cost), environ=FIRST_ATTEMPT, exit=1)
    github.add_label(7)
    for cost in (20, 4):
        action(run=costing(cost), environ=FIRST_ATTEMPT | {"GITHUB_RUN_ATTEMPT": 2})
    assert "Increase accepted" in the_comment(github)


@pytest.mark.needs_git
def test_a_run_that_was_not_saved_is_said_in_the_comment_and_the_summary(action, github):
    hook = github.remote / "hooks/pre-receive"
    hook.write_bytes(b"#!/bin/sh\necho 'error: GH013: Repository rule violations found' >&2\nexit 1\n")
    hook.chmod(0o755)
    step = action(run=costing(1))
    for text in (the_comment(github), step.summary):
        assert (
            "was not saved" in text and "ruleset" in text and "contents: write" not in text and github.url not in text
        )


@pytest.mark.needs_git
def test_a_comment_that_is_refused_for_an_outage_does_not_blame_permissions(action, github, no_pauses):
    assert "pull-requests: write" in action(run=costing(1), github_token=READ_TOKEN).log
    github.faults["comments"] = 503, b""
    log = action(run=costing(1)).log
    assert "HTTP 503" in log and "pull-requests" not in log


@pytest.mark.parametrize(("head_sha", "found"), [("a" * 40, [9]), ("f" * 40, [])])
def test_a_deleted_forks_run_finds_only_its_own_pull_request(action, github, head_sha, found):
    github.pulls = {8: pull(8), 9: pull(9)}
    github.pulls[8]["head"] |= {"ref": "change-9", "sha": "e" * 40}
    github.pulls[9]["head"]["repo"] = None
    about = {"event": "pull_request", "head_sha": head_sha, "head_branch": "change-9", "head_repository": None}
    action("workflow_run", {"workflow_run": about}, run=costing(1))
    assert list(github.comments) == found and not github.stored()


def test_a_push_does_not_take_a_forks_pull_request_from_a_branch_of_the_same_name(action, github):
    github.pulls[7] = pull(head="stranger/shop")
    action("push", {"ref": "x"}, run=costing(1), environ={"GITHUB_REF": "refs/heads/change-7", "GITHUB_SHA": "a" * 40})
    assert not github.comments and [each["repository"] for each in github.stored()] == [REPOSITORY]


def test_a_rerun_of_the_triggering_workflow_is_no_second_step(action, github, learnt):
    github.pulls[7] = pull()
    about = {"id": 50, "event": "pull_request", "head_sha": "a" * 40, "head_branch": "change-7"}
    about |= {"head_repository": {"full_name": REPOSITORY}, "html_url": "https://x/runs/50"}
    own = {"GITHUB_RUN_ATTEMPT": 1}
    action("workflow_run", {"workflow_run": about | {"run_attempt": 1}}, run=costing(9), environ=own, exit=1)
    action("workflow_run", {"workflow_run": about | {"run_attempt": 2}}, run=costing(1), environ=own)
    assert "Outlier" not in the_comment(github) and "set `series`" not in the_comment(github)


def test_an_older_ci_run_on_the_same_commit_leaves_the_verdict_unless_it_is_run_again(action, github, learnt):
    action(run=costing(9), environ=FIRST_ATTEMPT | {"GITHUB_RUN_ID": 51}, exit=1)
    action(run=costing(1), environ=FIRST_ATTEMPT)
    assert "Outlier" in the_comment(github)
    action(run=costing(1), environ=FIRST_ATTEMPT | {"GITHUB_RUN_ATTEMPT": 2})
    assert "(resolved)" in the_comment(github)


def test_two_steps_of_one_job_are_told_even_without_a_comment_or_a_history(action):
    step = {"name": "push", "payload": {"ref": "x"}, "within": action.start_job(), "save": "false"}
    assert "set `series`" not in action(run=costing(9), **step).summary
    assert "set `series`" in action(run=costing(1), **step).summary
