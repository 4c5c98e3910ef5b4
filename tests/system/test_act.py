"""action.yml under act, against real git and a GitHub API that is held to its published description."""

import re
from datetime import UTC, datetime

import pytest
import yaml

from tests.support.data import LOOPING, NORMAL, call, final, reply, result, usage, write_lines
from tests.support.github import BASE_SHA, READ_TOKEN, REPOSITORY, WRITE_TOKEN, pull
from tests.support.store_contract import add, read
from tests.support.work import OPUS, SONNET, series
from tests.system.act import WORKFLOW, job, step

pytestmark = pytest.mark.system


def test_a_teams_first_weeks(act, github, tmp_path):
    def review(number, session, head=REPOSITORY, token=WRITE_TOKEN):
        return act({"agent": job(step(session=session))}, pull(number, head), token)

    def usual(number):
        return write_lines(
            tmp_path / f"usual-{number}.json", [final(0.085 + number / 2000, 70_000 + number, f"s{number}")]
        )

    github.files[BASE_SHA, "thresholds.yaml"] = "baseline: {min_runs: 3}\n"
    weeks = [review(number, usual(number)) for number in range(1, 6)]
    assert [(week.green, week.outputs["status"]) for week in weeks] == [(True, "learning")] * 3 + [(True, "pass")] * 2
    assert "<details>" in github.comments[5][0]["body"]

    runaway = review(6, LOOPING)
    [comment] = github.comments[6]
    assert not runaway.green and (runaway.outputs["status"], runaway.outputs["cost-usd"]) == ("fail", "0.161445")
    assert (
        "repeated 6 times" in comment["body"] and "ci-bench-accept" in comment["body"] and "xychart" in runaway.summary
    )

    github.add_label(6)
    assert review(6, LOOPING).green and "Increase accepted" in comment["body"]
    assert review(6, NORMAL).green and "(resolved)" in comment["body"] and github.comments[6] == [comment]

    stored = github.stored()
    assert [each["status"] for each in stored] == ["learning"] * 3 + ["pass", "pass", "warn", "pass"]
    fork = review(7, usual(7), head="stranger/shop", token=READ_TOKEN)
    assert fork.green and "pull-requests: write" in fork.log and github.stored() == stored and 7 not in github.comments
    assert {"issues/create-comment", "issues/update-comment", "repos/get-content"} <= github.description.operations


def test_two_jobs_a_matrix_and_postgresql(act, github, database):
    measuring = job(step("first", mode="measure", session=NORMAL), step(mode="measure", session=f"{NORMAL}\n{LOOPING}"))
    judging = job(
        step(run="${{ needs.agent.outputs.run }}", baseline=database),
        needs="agent",
        strategy={"matrix": {"leg": ["a"]}},
    )
    done = act({"agent": measuring | {"outputs": {"run": "${{ steps.gate.outputs.run }}"}}, "gate": judging}, pull())
    assert done.green and done.outputs["cost-usd"] == "0.261747"
    assert done.log.count("Installing ci-bench") == 2  # once a job
    assert [run.series for run in read(database)] == ["Review/gate/a"] * 2


def test_changes_to_the_setup(act, github, tmp_path):
    def tree(model=SONNET, tokens=100, **more):
        agent = {"uses": "anthropics/claude-code-action@v1", "with": {"claude_args": f"--model {model}"}}
        workflow = yaml.dump({"name": "Review", "jobs": {"agent": {"steps": [agent]}}})
        return {WORKFLOW: workflow, "CLAUDE.md": "abc\n" * tokens, **more}

    def transcript(number, model=SONNET, version="2.1.1", is_cached=True):
        """The work of `work()`, call by call."""
        records, known = [], 0
        for turn in range(20):
            context = 20_000 + 1500 * turn
            blocks = [call(f"t{turn}", command=f"step {turn}")] if turn < 19 else []
            used = usage(5, 400, known, context - known)
            records += [reply(f"m{turn}", used, *blocks, model=model), *(result(each["id"]) for each in blocks)]
            known = context if is_cached else 0
        about = {"sessionId": f"s{number}", "version": version, "timestamp": datetime.now(UTC).isoformat()}
        return write_lines(tmp_path / f"s{number}.jsonl", [record | about for record in records])

    def review(number, before, after, session):
        done = act({"agent": job(step(session=session, alerts="issue"))}, github.open_pull(number, before, after))
        [comment] = github.comments[number]
        return done, comment["body"]

    add(github.history, series(spread=0.05, series="Review/agent", repository=REPOSITORY))
    grown, comment = review(1, tree(), tree(tokens=6300), transcript(1))
    assert grown.green and re.search(
        r"about 6,200 tokens to every run of `Review/agent`\..*\+12%, about \+\$1\.\d\d", comment
    )

    # claude-code-action leaves no session when its workflow has changed.
    switched, comment = review(2, tree(), tree(OPUS), "")
    assert not switched.green and "67% more per token" in comment and "ci-bench-accept" in comment
    github.add_label(2)
    accepted, comment = review(2, tree(), tree(OPUS), transcript(2, OPUS))
    assert accepted.green and "Increase accepted" in comment

    merged = tree(OPUS)
    unrelated, comment = review(3, merged, merged | {"a.py": ""}, transcript(3, OPUS))
    assert unrelated.green and unrelated.outputs["status"] == "pass" and "accepted on pull request 2" in comment
    assert "he cause" not in comment and not github.issues

    once, comment = review(4, merged, merged | {"a.py": ""}, transcript(4, OPUS, "2.2.0", False))
    assert once.green and "this run only" in comment and not github.issues
    twice, comment = review(5, merged, merged | {"a.py": ""}, transcript(5, OPUS, "2.2.0", False))
    [issue] = github.issues
    assert twice.green and "This pull request is not the cause" in comment
    assert issue["state"] == "open" and "Cache hits fell" in issue["body"] and "`2.2.0`" in issue["body"]
    assert review(6, merged, merged | {"a.py": ""}, transcript(6, OPUS, "2.2.1"))[0].green
    assert [each["state"] for each in github.issues] == ["closed"]
    used = {
        "pulls/list-files",
        "repos/compare-commits-with-basehead",
        "issues/list-for-repo",
        "issues/create",
        "issues/update",
    }
    assert used <= github.description.operations
