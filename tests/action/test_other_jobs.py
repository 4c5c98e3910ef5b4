"""A pull request that changes a job which has no run on it: its price, the label, and the runs after the merge."""

import json
import subprocess
from itertools import count
from pathlib import Path

import pytest

from ci_bench.core.errors import HistoryError
from ci_bench.history.run_lines import encode
from tests.support.github import READ_TOKEN, REPOSITORY
from tests.support.store_contract import add, read
from tests.support.work import OPUS, SONNET, series, work

pytestmark = pytest.mark.usefixtures("history_in_a_file")

REVIEW, NIGHTLY = ".github/workflows/review.yml", ".github/workflows/nightly.yml"
RUNNING = {"GITHUB_WORKFLOW_REF": f"{REPOSITORY}/{REVIEW}@refs/pull/7/merge"}
STORED = [
    *series(series="Review/agent", repository=REPOSITORY),
    *series(seed=2, series="Nightly/agent", repository=REPOSITORY),
]
_ids = count()


def tree(model=SONNET, cron="0 3 * * *", **more):
    def jobs(name):
        step = f"{{uses: anthropics/claude-code-action@v1, with: {{claude_args: --model {name}}}}}"
        return f"jobs: {{agent: {{steps: [{step}]}}}}"

    return {
        REVIEW: f"name: Review\non: pull_request\n{jobs(SONNET)}",
        NIGHTLY: f"name: Nightly\non: {{schedule: [cron: '{cron}']}}\n{jobs(model)}",
        **more,
    }


def session(**change):
    return encode(work(f"session-{next(_ids)}", **change))


def other_jobs(done):
    return [
        (each["series"], each["status"]) for each in json.loads(Path(done.outputs["report-path"]).read_bytes())["setup"]
    ]


@pytest.fixture
def job(action, github):
    add(github.history, STORED)

    def on_pull_request(after, before=None, *, more=None, **inputs):
        request = github.open_pull(1, before or tree(), after, **more or {})
        return action(payload={"pull_request": request}, environ=RUNNING, **inputs)

    return on_pull_request


@pytest.fixture
def nightly(action):
    def scheduled(exit=0, **change):
        environ = {"GITHUB_WORKFLOW": "Nightly"}
        return action("schedule", {"schedule": "x"}, environ=environ, run=session(**change), alerts="issue", exit=exit)

    return scheduled


@pytest.mark.parametrize("step", ["a run", "no run", "estimate"])
@pytest.mark.parametrize("comment", ["always", "never"])
def test_another_jobs_switch_fails_until_the_label_and_is_green_after_the_merge(job, github, nightly, step, comment):
    def push(**more):
        inputs = {"a run": {"run": session()}, "no run": {"session": "auto"}, "estimate": {"mode": "estimate"}}[step]
        return job(tree(OPUS), comment=comment, **inputs, **more)

    failed = push(exit=1)
    assert other_jobs(failed) == [("Nightly/agent", "fail")] and failed.outputs["verdict"].startswith("Outlier")
    github.add_label(1)
    assert push().outputs["verdict"].startswith("Increase accepted")
    assert len(github.stored()) == len(STORED) + 2 * (step == "a run")
    assert "fail" not in [each.get("status") for each in github.stored()]
    assert [nightly(model=OPUS).outputs["status"] for _ in range(4)] == ["pass"] * 4 and not github.issues


@pytest.mark.parametrize("unsaved", [{"save": "false"}, {"more": {"head": "stranger/shop"}}], ids=str)
def test_an_acceptance_is_not_saved_from_a_fork_or_without_save(job, github, nightly, unsaved):
    github.add_label(1)
    job(tree(OPUS), mode="estimate", **unsaved)
    nightly(model=OPUS, exit=1)


@pytest.mark.needs_git
def test_a_read_only_token_leaves_the_step_green_and_says_what_to_grant(job, github, nightly):
    github.add_label(1)
    assert "`contents: write`" in job(tree(OPUS), mode="estimate", github_token=READ_TOKEN).summary
    job(tree(OPUS), mode="estimate")
    assert nightly(model=OPUS).outputs["status"] == "pass"


def test_an_accepted_schedule_accepts_no_more_expensive_runs(job, github, nightly):
    job(tree(cron="0 * * * *"), run=session(), exit=1)
    github.add_label(1)
    job(tree(cron="0 * * * *"), run=session())
    job(tree(OPUS), run=session(), exit=1)
    nightly(model=OPUS, exit=1)


def test_the_other_jobs_own_thresholds_apply(job):
    rules = {"thresholds.yaml": "series: {Nightly/agent: {setup: {fail_ratio: 2}}}"}
    assert other_jobs(job(tree(OPUS, **rules), tree(**rules), run=session())) == [("Nightly/agent", "warn")]


def test_other_jobs_are_read_only_for_a_setup_change_and_cannot_undo_the_verdict(job, monkeypatch):
    def fail(*arguments):
        raise HistoryError("no", "the server failed")

    monkeypatch.setattr("ci_bench.check.inputs.load_since", fail)
    assert "other jobs" not in job(tree(**{"a.py": "x"}), run=session()).summary
    done = job(tree(OPUS), run=session())
    assert done.outputs["status"] == "pass" and "not priced for the repository's other jobs" in done.summary


def test_the_command_line_does_the_same(cli):
    def commit(files):
        for path, text in files.items():
            Path(path).parent.mkdir(parents=True, exist_ok=True)
            Path(path).write_text(text, encoding="utf-8")
        for command in (["init"], ["add", ".github"], ["-c", "user.name=a", "-c", "user.email=a@b", "commit", "-m."]):
            subprocess.run(["git", *command], check=True, capture_output=True)

    def check(*arguments, status=0):
        return cli("check", "--baseline", "h.jsonl", "--json", *arguments, status=status).json

    add("h.jsonl", STORED)
    commit(tree())
    commit(tree(OPUS))
    Path("review.jsonl").write_text(session(series="Review/agent"), encoding="utf-8")
    Path("nightly.jsonl").write_text(session(series="Nightly/agent", model=OPUS), encoding="utf-8")
    assert [each["series"] for each in check("review.jsonl", "--diff", "HEAD~", status=1)["setup"]] == ["Nightly/agent"]
    check("nightly.jsonl", status=1)
    spend = cli("spend", "--baseline", "h.jsonl", "--csv", status=None).out
    check("--no-agent", "--diff", "HEAD~", "--accept", "--save")
    assert check("nightly.jsonl")["status"] == "pass" and len(read("h.jsonl")) == len(STORED)
    assert cli("spend", "--baseline", "h.jsonl", "--csv").out == spend


@pytest.mark.parametrize(("model", "exit"), [(SONNET, 0), (OPUS, 1)])
def test_a_workflow_whose_file_is_renamed_is_still_priced(job, model, exit):
    after = tree(model)
    after[".github/workflows/tidy.yml"] = after.pop(NIGHTLY)
    assert other_jobs(job(after, run=session(), exit=exit)) == [("Nightly/agent", "fail")] * exit


def test_a_switch_that_only_the_run_shows_is_accepted_with_its_range(job, github, action):
    github.add_label(1)
    job(tree(**{".claude/hooks/pick-model.sh": "x"}), run=session(model=OPUS))
    merged = [
        action("schedule", {"schedule": "x"}, run=session(model=OPUS, calls=25), alerts="issue") for _ in range(4)
    ]
    assert [each.outputs["status"] for each in merged] == ["pass"] * 4 and not github.issues
