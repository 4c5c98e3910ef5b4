"""The setup check through the Action: a pull request's files, the label, and alerts."""

import json
from datetime import timedelta
from itertools import count
from pathlib import Path

import pytest
from junitparser import JUnitXml
from msgspec import structs

from ci_bench.history.run_lines import encode
from tests.support.github import READ_TOKEN, REPOSITORY, pull
from tests.support.store_contract import add
from tests.support.work import NOW, OPUS, SONNET, series, then, work

pytestmark = pytest.mark.usefixtures("history_in_a_file")

WORKFLOW = ".github/workflows/review.yml"
RUNNING = {"GITHUB_WORKFLOW_REF": f"{REPOSITORY}/{WORKFLOW}@refs/pull/7/merge"}
PLACE = {"series": "Review/agent", "repository": REPOSITORY}
_ids = count()


def tree(model=SONNET, tokens=100, **more):
    steps = f"[{{uses: anthropics/claude-code-action@v1, with: {{claude_args: --model {model}}}}}]"
    return {WORKFLOW: f"name: Review\njobs: {{agent: {{steps: {steps}}}}}", "CLAUDE.md": "abc\n" * tokens, **more}


def session(**change):
    return encode(work(f"session-{next(_ids)}", **change))


@pytest.fixture
def job(action, github):
    add(github.history, series(**PLACE))

    def on_pull_request(number, after, before=None, *, more=None, **inputs):
        request = github.open_pull(number, before or tree(), after, **more or {})
        return action(payload={"pull_request": request}, environ=RUNNING, **inputs)

    return on_pull_request


def comment(github, number):
    [only] = github.comments[number]
    return only["body"]


def test_a_grown_claude_md_is_priced_although_the_run_does_not_show_it(job, github):
    done = job(1, tree(tokens=6300), run=session())
    assert done.outputs["status"] == "pass" and done.outputs["verdict"].startswith("Normal session — this change")
    assert "about 6,200 tokens to every run of `Review/agent`" in comment(github, 1)
    assert "+12%, about +$1.76 a month" in comment(github, 1).partition("<details>")[0]
    assert github.stored()[-1]["changes_setup"] is True


@pytest.mark.parametrize("comments", ["always", "never"])
def test_the_label_accepts_the_shown_change_and_no_larger_one(job, github, comments):
    job(1, tree(OPUS), run=session(), comment=comments, exit=1)
    github.add_label(1)
    assert (
        job(1, tree(OPUS), run=session(model=OPUS), comment=comments).outputs["verdict"].startswith("Increase accepted")
    )
    assert "not this one" in job(1, tree(OPUS, 30_000), run=session(), comment=comments, exit=1).summary


def test_a_label_for_an_outlier_does_not_accept_a_later_switch(job, github):
    job(1, tree(), run=session(calls=90), exit=1)
    github.add_label(1)
    job(1, tree(OPUS), run=session(), exit=1)


def test_a_changed_workflow_keeps_the_agent_from_running_and_is_judged_by_its_diff(job, github):
    assert job(1, tree(OPUS), exit=1).outputs["status"] == "fail" and "ci-bench-accept" in comment(github, 1)
    github.add_label(1)
    outputs = job(1, tree(OPUS)).outputs
    assert (outputs["status"], outputs["cost-usd"], outputs["run"], len(github.stored())) == ("warn", "", "", 40)
    assert job(2, tree(OPUS, **{"a.py": "x"}), tree(OPUS), run=session(model=OPUS)).outputs["status"] == "pass"


def test_any_other_missing_session_is_an_error_that_still_shows_the_estimate(job, github):
    assert "6,200 tokens" in job(1, tree(tokens=6300), exit=2).summary
    assert "could not judge" in comment(github, 1) and "6,200 tokens" in comment(github, 1)
    job(2, tree() | {WORKFLOW: tree()[WORKFLOW] + "\n# a remark"}, exit=2)
    job(3, tree(OPUS), session="gone.json", exit=2)
    job(4, tree(OPUS), tree(**{"thresholds.yaml": "strict: true"}), exit=2)


@pytest.mark.needs_git
def test_mode_estimate_prices_every_series_unless_one_is_named(job, github, action):
    add(
        github.history,
        series(seed=2, series="docs", repository=REPOSITORY) + series(seed=3, series="x", repository="o/x"),
    )
    request = github.open_pull(1, tree(), tree(tokens=40_000))
    done = action(payload={"pull_request": request}, mode="estimate", environ=RUNNING | {"GITHUB_JOB": "price"}, exit=1)
    assert all(name in comment(github, 1) for name in ("`Review/agent`", "`docs`")) and "`x`" not in comment(github, 1)
    assert JUnitXml.fromfile(done.outputs["junit-path"]).failures == 2
    named = job(2, tree(tokens=6300), mode="estimate", series="docs")
    assert len(json.loads(Path(named.outputs["report-path"]).read_bytes())["setup"]) == 1
    assert len(github.stored()) == 120


def test_an_estimate_never_replaces_the_comment_on_a_run(job, github):
    job(1, tree(), run=session(calls=90), exit=1)
    job(1, tree(), mode="estimate")
    assert ["Outlier" in each["body"] for each in github.comments[1]] == [True, False]


def test_mode_estimate_without_a_diff_to_read(job, github, action):
    assert action("push", {"ref": "x"}, mode="estimate").outputs["status"] == "pass"
    assert "reads no session" in job(1, tree(), mode="estimate", run=session(), exit=2).log
    github.faults["pulls/1/files"] = 403, {"message": "no"}
    job(1, tree(OPUS), mode="estimate", exit=2)


def test_files_that_cannot_be_read_are_said_and_loosen_nothing(job, github):
    github.faults["pulls/1/files"] = 403, {"message": "no"}
    job(1, tree(OPUS), run=session(model=OPUS), exit=1)
    assert "diff was not priced" in comment(github, 1) and "changes_setup" not in github.stored()[-1]


def test_what_the_base_gained_since_is_not_this_pull_requests(job, github):
    github.merge_bases["1".rjust(40, "a")] = "start"
    github.files |= {("start", path): text for path, text in tree(OPUS).items()}
    assert job(1, tree(OPUS, 101), tree(SONNET), run=session()).outputs["status"] == "pass"


def test_the_setup_paths_are_the_bases(job, github):
    paths = {"thresholds.yaml": "setup: {paths: prompts}"}
    job(1, tree(**{"prompts/a.txt": "x"}), tree(**paths), run=session(lost=1), exit=1)
    assert "edits `prompts/a.txt`" in comment(github, 1)
    job(2, tree(**{".github/workflows/other.yml": "a: b"}), run=session(lost=1))


def test_an_unrelated_pull_request_costs_few_requests(job, github):
    job(1, tree(**{"a.py": "x"}), run=session(), more={"additions": 1, "deletions": 0})
    assert len([each for each in github.requests if "/contents/" in each.path or "/compare/" in each.path]) <= 8


def test_the_size_is_recorded_from_the_event_or_looked_up(job, action, github):
    job(1, tree(), run=session(changed_lines=9), more={"additions": 30, "deletions": 4})
    github.pulls[7] = pull(additions=500, deletions=1)
    action(run=session())
    assert [each["changed_lines"] for each in github.stored()[-2:]] == [34, 501]


def test_the_total_reaches_back_to_the_first_push(job, github):
    first = work("first", cost_usd=5, pull_request=1, started_at=NOW - timedelta(days=200), **PLACE)
    add(github.history, [first, *then(series(1), *[work(**PLACE)] * 800)[1:]])
    job(1, tree(), run=session(cost_usd=0.5), more={"created_at": f"{NOW - timedelta(days=201):%Y-%m-%dT%H:%M:%SZ}"})
    assert "$5.50 in all, over 2 runs" in comment(github, 1)


def test_a_gate_that_only_observes_does_not_ask_for_the_label(job, github):
    done = job(1, tree(OPUS), run=session(calls=90), fail_on_outlier="false")
    github.add_label(1)
    again = job(1, tree(OPUS), run=session(calls=900), fail_on_outlier="false")
    assert again.outputs["status"] == "fail"
    assert "label" not in comment(github, 1) + done.summary + again.log.replace("Label", "")


def test_a_job_wide_finding_starts_no_on_problem_comment(job, github):
    assert job(1, tree(), run=session(lost=1), comment="on-problem").outputs["status"] == "warn"
    assert not github.comments and not github.issues


def test_nor_does_drift(action, github):
    add(github.history, then(series(**PLACE), *(structs.replace(work(**PLACE), cost_usd=0.56) for _ in range(25))))
    assert "drifted up" in action(run=session(cost_usd=0.56), comment="on-problem", alerts="issue").summary
    assert not github.comments and "drift up" in github.issues[0]["body"]


def test_one_issue_is_opened_updated_closed_and_used_again(job, github):
    broken = {"lost": 1, "agent_version": "2.2.0"}
    for number in (1, 2, 3):
        job(number, tree(), run=session(**broken), alerts="issue")
    [issue] = github.issues
    assert issue["state"] == "open" and "`2.2.0`" in issue["body"] and "runs/3>" in issue["body"]
    job(4, tree(), run=session(outcome="error"), alerts="issue")
    job(5, tree(tokens=101), run=session(), alerts="issue")  # this mend is not merged yet
    assert issue["state"] == "open"
    job(6, tree(), run=session(), alerts="issue")
    assert issue["state"] == "closed"
    job(7, tree(), run=session(model=OPUS), alerts="issue")
    assert (github.issues, issue["state"]) == ([issue], "open")


def test_an_issue_that_someone_closed_stays_closed_until_there_is_more(job, github):
    job(1, tree(), run=session(model=OPUS), alerts="issue")
    github.issues[0]["state"] = "closed"
    job(2, tree(), run=session(model=OPUS), alerts="issue")
    assert [each["state"] for each in github.issues] == ["closed"]
    job(3, tree(), run=session(model=OPUS, lost=1), alerts="issue")
    assert [each["state"] for each in github.issues] == ["open"]


def test_twins_are_closed_and_copies_left_alone(job, github):
    job(1, tree(), run=session(model=OPUS), alerts="issue")
    github.issues += [github.issues[0] | {"number": 101}, github.issues[0] | {"number": 102, "user": {"login": "x"}}]
    job(2, tree(), run=session(model=OPUS), alerts="issue")
    assert [each["state"] for each in github.issues] == ["open", "closed", "open"]


@pytest.mark.needs_git
def test_a_fork_an_own_finding_and_a_read_only_token_open_no_issue(job, github):
    job(1, tree(), run=session(model=OPUS), alerts="issue", more={"head": "stranger/shop"})
    job(2, tree(OPUS), run=session(model=OPUS), alerts="issue", exit=1)
    assert "issues: write" in job(3, tree(), run=session(model=OPUS), alerts="issue", github_token=READ_TOKEN).log
    assert not github.issues


def test_what_the_base_already_has_is_not_blamed_on_an_edit_to_claude_md(job, github):
    job(1, tree(OPUS, 101), tree(OPUS), run=session(model=OPUS), save="false")
    job(2, tree(tokens=39_000), tree(tokens=40_000), run=session(opening=60_000), save="false")
    assert all("This pull request is not the cause" in comment(github, number) for number in (1, 2))
    job(3, tree(tokens=101), run=session(model=OPUS), save="false", exit=1)
    job(4, tree(tokens=101), run=session(opening=60_000), save="false", exit=1)


def test_a_trivial_edit_is_no_finding_and_explains_no_missing_session(job, github):
    assert job(1, tree(tokens=110), run=session()).outputs["verdict"] == "Normal session"
    assert "tokens to every run" not in comment(github, 1)
    job(2, tree(tokens=600) | {WORKFLOW: tree()[WORKFLOW] + "\n# a remark"}, exit=2)


def test_one_runs_oddity_neither_opens_nor_closes_an_issue(job, github):
    job(1, tree(), run=session(markup=1.3), alerts="issue", save="false")
    job(1, tree(), run=session(lost=1), alerts="issue", save="false")
    assert not github.issues
    job(2, tree(), run=session(model=OPUS), alerts="issue")
    job(3, tree(), run=session(markup=1.3), alerts="issue")
    assert github.issues[0]["state"] == "open"


def test_tolerating_a_missing_session_does_not_pass_the_diff(job):
    assert job(1, tree(tokens=60_000), session="missing", on_error="warn", exit=1).outputs["status"] == "fail"
    assert job(2, tree(tokens=200), session="missing", on_error="warn").outputs["status"] == "error"


def test_a_model_in_a_local_action_of_another_workflow_is_priced(action, github):
    add(github.history, series(series="Nightly/agent", repository=REPOSITORY))
    nightly = {".github/workflows/nightly.yml": "name: Nightly\njobs: {agent: {steps: [{uses: ./ask}]}}"}
    before, after = (
        tree() | nightly | {"ask/action.yml": f"runs: {{steps: [{{run: claude -p hi --model {model}}}]}}"}
        for model in (SONNET, OPUS)
    )
    action(payload={"pull_request": github.open_pull(1, before, after)}, environ=RUNNING, mode="estimate", exit=1)
    assert "`Nightly/agent`" in comment(github, 1) and OPUS in comment(github, 1)
