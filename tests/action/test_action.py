"""The Action's entry point against the stand-in for GitHub."""

import json
import re
from datetime import UTC, datetime
from pathlib import Path

import pytest
from junitparser import JUnitXml

from ci_bench.history.run_lines import encode
from tests.support.data import HISTORY, LOOPING, NORMAL, costing, ordinary
from tests.support.github import BASE_SHA, BOT, READ_TOKEN, REPOSITORY, WRITE_TOKEN, pull
from tests.support.store_contract import add

pytestmark = pytest.mark.usefixtures("history_in_a_file")

CAP = "metrics: {cost_usd: {max: 0.05}}\n"


@pytest.mark.needs_git
def test_one_step_needs_no_setup(action, github, tmp_path):
    job = action(session=NORMAL)
    assert (job.outputs["status"], job.outputs["cost-usd"], job.outputs["total-tokens"]) == (
        "learning",
        "0.100302",
        "77261",
    )
    [stored] = github.stored()
    place = {
        "series": "Review/agent",
        "repository": REPOSITORY,
        "pull_request": 7,
        "commit": "a" * 40,
        "status": "learning",
    }
    assert stored | place == stored and stored["run_url"] == f"{github.url}/{REPOSITORY}/actions/runs/1"
    assert "Learning — 0 of 10 runs" in github.comments[7][0]["body"]
    assert not list((tmp_path / "workspace").iterdir()) and "s3cret" not in str(job)


@pytest.mark.parametrize(("enforce", "exit", "level"), [("true", 1, "error"), ("False", 0, "warning")])
def test_everything_is_written_before_the_step_fails(action, learnt, enforce, exit, level):
    job = action(run=costing(9), fail_on_outlier=enforce, exit=exit)
    assert job.outputs["status"] == "fail" and job.summary.startswith("### ❌ Outlier")
    assert f"::{level} title=ci-bench::Outlier" in job.log
    assert b"<failure" in Path(job.outputs["junit-path"]).read_bytes()
    assert json.loads(Path(job.outputs["report-path"]).read_bytes())["verdict"] == job.outputs["verdict"]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({}, "no session"),
        ({"session": NORMAL, "run": "{}"}, "both set"),
        ({"session": NORMAL, "comment": "sometimes"}, "`comment`"),
        ({"session": NORMAL, "thresholds": "typo.yaml"}, "typo.yaml"),
        ({"session": NORMAL, "github_token": "revoked"}, "history cannot be read"),
        ({"run": "[]"}, "not a JSON object"),
        ({"run": '{"id": "a", "cost_usd": -1}'}, "cost_usd"),
        ({"run": '{"id": "a", "cost_usd": NaN}'}, "cost_usd"),
        ({"run": "x" * 2**21}, "limit"),
    ],
    ids=lambda value: str(value)[:30],
)
@pytest.mark.needs_git
def test_what_cannot_be_judged_fails_even_when_outliers_do_not(action, inputs, message):
    job = action(**inputs, fail_on_outlier="false", exit=2)
    assert job.outputs["status"] == "error" and message in job.log and "could not judge" in job.summary


@pytest.mark.needs_git
def test_measuring_in_one_job_and_judging_in_another(action, github, cli):
    cli("record", HISTORY, "--baseline", github.history)
    measured = action(mode="measure", session=LOOPING, github_token=READ_TOKEN)
    assert len(github.stored()) == 60 and not github.comments and "::warning" not in measured.log
    action(run=measured.outputs["run"], series="review", exit=1)
    assert "repeated 6 times" in github.comments[7][0]["body"]


def test_only_figures_are_believed_of_the_input_run(action, github):
    add(github.history, ordinary(series="Review/agent", repository=REPOSITORY, started_at=datetime.now(UTC)))
    claims = {
        "series": "fresh",
        "repository": "o/x",
        "pull_request": 1,
        "accepted": True,
        "started_at": "2999-01-01",
        "notes": ["@all"],
    }
    action(run=json.dumps({"id": "a", "cost_usd": 9, **claims}), exit=1)
    stored = github.stored()[-1]
    assert (stored["series"], stored["repository"], stored["pull_request"]) == ("Review/agent", REPOSITORY, 7)
    assert "accepted" not in stored and list(github.comments) == [7] and "@all" not in github.comments[7][0]["body"]


def workflow_run(head=REPOSITORY, listed=True, **more):
    pulls = [{"number": 7, "head": {"sha": "a" * 40}, "base": {"sha": BASE_SHA}}] if listed else []
    about = {
        "event": "pull_request",
        "head_sha": "a" * 40,
        "head_branch": "change-7",
        "head_repository": {"full_name": head},
    }
    return {"workflow_run": {**about, "pull_requests": pulls, **more}}


QUEUE = {
    "merge_group": {
        "head_ref": "refs/heads/gh-readonly-queue/main/pr-7-abc1",
        "head_sha": "d" * 40,
        "base_sha": BASE_SHA,
    }
}
ON_A_PULL_REQUEST = {
    "pull_request": lambda head: {"pull_request": pull(head=head)},
    "pull_request_target": lambda head: {"pull_request": pull(head=head)},
    "pull_request_review": lambda head: {"pull_request": pull(head=head)},
    "pull_request_review_comment": lambda head: {"pull_request": pull(head=head)},
    "issue_comment": lambda head: {"issue": {"number": 7, "pull_request": {}}},
    "workflow_run": lambda head: workflow_run(head, listed=head == REPOSITORY),
    "merge_group": lambda head: QUEUE,
}


@pytest.mark.parametrize("head", [REPOSITORY, "stranger/shop"])
@pytest.mark.parametrize("name", ON_A_PULL_REQUEST)
def test_events_on_a_pull_request(action, github, name, head):
    github.pulls[7], github.files[BASE_SHA, "thresholds.yaml"] = pull(head=head), CAP
    action(name, ON_A_PULL_REQUEST[name](head), session=NORMAL, exit=1)
    assert "Over the cap" in github.comments[7][0]["body"]
    assert [(each["pull_request"], each["on_default_branch"]) for each in github.stored()] == [(7, False)] * (
        head == REPOSITORY
    )


@pytest.mark.parametrize(
    ("name", "payload"),
    [
        ("push", {"ref": "refs/heads/main"}),
        ("schedule", {"repository": None}),
        ("workflow_dispatch", {"inputs": {}}),
        ("issue_comment", {"issue": {"number": 7}}),
        ("workflow_run", workflow_run(event="push", head_branch="main")),
    ],
)
def test_events_on_the_default_branch(action, github, name, payload):
    github.files["c" * 40, "thresholds.yaml"] = CAP
    action(name, payload, session=NORMAL, exit=1)
    [stored] = github.stored()
    assert stored["on_default_branch"] and "pull_request" not in stored and not github.comments


def test_a_push_finds_its_pull_request(action, github):
    github.pulls[7] = pull()
    action("push", {"ref": "x"}, session=NORMAL, environ={"GITHUB_REF": "refs/heads/change-7", "GITHUB_SHA": "a" * 40})
    assert github.stored()[0]["pull_request"] == 7 and len(github.comments[7]) == 1


def test_a_pull_request_that_cannot_be_looked_up_is_not_saved(action, github):
    job = action("issue_comment", {"issue": {"number": 7, "pull_request": {}}}, session=NORMAL)
    assert "pull-requests: read" in job.log and github.stored() == []


@pytest.mark.needs_git
def test_pull_requests_alone_build_a_baseline_and_a_deleted_one_is_learning(action, github, tmp_path):
    (tmp_path / "workspace/thresholds.yaml").write_text(
        "baseline: {min_runs: 2}\nmetrics: {cost_usd: {max: 5}}", encoding="utf-8"
    )
    statuses = [
        action(payload={"pull_request": pull(n)}, run=costing(1 + n / 100)).outputs["status"] for n in (1, 2, 3)
    ]
    assert statuses == ["learning", "learning", "pass"]
    (github.remote / "refs/heads/ci-bench-data").unlink()
    assert action(run=costing(4)).outputs["status"] == "learning"
    action(run=costing(6), exit=1)


def test_trying_again_never_helps_and_widens_no_other_baseline(action, learnt):
    def limit(job):
        return json.loads(Path(job.outputs["report-path"]).read_bytes())["runs"][0]["metrics"]["cost_usd"]["limit"]

    before = limit(action(run=costing(1), save="false"))
    for attempt in range(10):
        action(run=costing(3 + attempt / 100), exit=1)
    assert limit(action(payload={"pull_request": pull(8)}, run=costing(1))) == before


@pytest.mark.needs_git
def test_a_read_only_token_changes_no_verdict(action, github, learnt):
    job = action(run=costing(9), github_token=READ_TOKEN, exit=1)
    warnings = re.findall("::warning.*", job.log)
    assert len(warnings) == 2 and "contents: write" in warnings[0] and "pull-requests: write" in warnings[1]
    assert job.outputs["status"] == "fail" and len(github.stored()) == 30
    action(run=costing(1), github_token=READ_TOKEN)


def test_the_bases_thresholds_apply(action, github, tmp_path):
    local = tmp_path / "workspace/thresholds.yaml"
    local.write_text(CAP, encoding="utf-8")
    assert "There is no `thresholds.yaml at main`" in action(session=NORMAL, exit=1).summary
    github.files[BASE_SHA, "thresholds.yaml"] = CAP
    assert "differs" not in action(session=NORMAL, exit=1).summary
    local.write_text("not even: [yaml", encoding="utf-8")
    assert "checkout differs from" in action(session=NORMAL, exit=1).summary
    github.faults["contents"] = 403, {"message": "no"}
    assert "contents: read" in action(session=NORMAL, exit=2).log


def test_matrix_legs_keep_their_own_comments(action, github):
    for model in ("a", "b", "a"):
        action(run=costing(1), matrix=json.dumps({"os": "linux", "model": model}))
    assert len(github.comments[7]) == 2
    assert sorted(each["series"] for each in github.stored()) == ["Review/agent/a,linux", "Review/agent/b,linux"]


@pytest.mark.parametrize(
    "author", [BOT, {"login": "our-app[bot]", "type": "Bot"}, {"login": "ci-user", "type": "User"}]
)
def test_our_comment_is_found_on_a_later_page_and_copies_are_left_alone(action, github, author):
    github.author = author
    token = {"github_token": WRITE_TOKEN, "job_token": WRITE_TOKEN if author is BOT else "another"}
    action(run=costing(1), **token)
    [ours] = github.comments.pop(7)
    github.add_comment(7, ours["body"], {"login": "someone", "type": "User"})
    github.add_comment(7, f"> {ours['body']}", {"login": "other[bot]", "type": "Bot"})
    github.add_comment(7, ours["body"], {"login": "other[bot]", "type": "Bot"} if author is BOT else None)
    for _ in range(127):
        github.add_comment(7, None, None)
    others = json.dumps(github.comments[7])
    github.comments[7].append(ours)
    action(run=costing(2), **token)
    assert "$2.0000" in ours["body"] and json.dumps(github.comments[7][:-1]) == others


def test_on_problem_and_never(action, github, learnt):
    action(run=costing(9), comment="never", exit=1)
    action(run=costing(1), comment="on-problem")
    assert not github.comments
    action(run=costing(9), comment="on-problem", exit=1)
    assert "Outlier" in github.comments[7][0]["body"]
    action(run=costing(1), comment="on-problem")
    [comment] = github.comments[7]
    assert "**Normal session (resolved).**" in comment["body"]


@pytest.mark.parametrize("comment", ["always", "never"])
def test_the_label_accepts_what_was_shown_and_no_more(action, github, learnt, comment):
    action(run=costing(4), comment=comment, exit=1)
    github.add_label(7)
    job = action(run=costing(4), comment=comment)
    assert (job.outputs["status"], job.outputs["verdict"]) == ("warn", "Increase accepted — driven by cost")
    assert [each.get("accepted") for each in github.stored()[30:]] == [True]
    action(run=costing(6), comment=comment)
    for _ in range(2):  # neither by small steps, nor by running the job again
        assert "not this one" in action(run=costing(9), comment=comment, exit=1).summary


def test_adding_the_label_again_accepts_the_new_figures(action, github, learnt):
    github.add_label(7)
    action(run=costing(4))
    action(run=costing(20), exit=1)
    github.add_label(7)
    action(run=costing(20))
    action(run=costing(21))
    github.labels.clear()
    action(run=costing(20), exit=1)


def test_the_label_neither_lifts_a_cap_nor_counts_from_the_event(action, github, learnt):
    action(payload={"pull_request": pull(labels=[{"name": "ci-bench-accept"}])}, run=costing(4), exit=1)
    github.add_label(7)
    github.files[BASE_SHA, "thresholds.yaml"] = "metrics: {cost_usd: {max: 3}}"
    action(run=costing(4), exit=1)


def test_a_failed_look_at_the_labels_does_not_widen_what_they_cover(action, github, learnt):
    action(run=costing(4), exit=1)
    github.add_label(7)
    github.faults["labels"] = 404, {"message": "Not Found"}
    action(run=costing(400), exit=1)
    github.faults.clear()
    action(run=costing(400), exit=1)
    action(run=costing(4))


def test_a_cheap_run_between_does_not_undo_adding_the_label_again(action, github, learnt):
    github.add_label(7)
    action(run=costing(4))
    action(run=costing(40), exit=1)
    github.add_label(7)
    action(run=costing(1))
    action(run=costing(40))


def test_on_a_fork_the_label_covers_only_earlier_pushes(action, github, learnt):
    def pushed():
        return {"action": "synchronize", "pull_request": pull(head="stranger/shop", updated_at=github.now())}

    first = pushed()
    github.add_label(7)
    action(payload=first, run=costing(4), github_token=READ_TOKEN)
    action(payload=pushed(), run=costing(400), github_token=READ_TOKEN, exit=1)


def test_a_checkout_in_a_subfolder_cannot_loosen_its_gate(action, github, tmp_path):
    (tmp_path / "workspace/src/.git").mkdir(parents=True)
    (tmp_path / "workspace/src/thresholds.yaml").write_text("", encoding="utf-8")
    github.files[BASE_SHA, "thresholds.yaml"] = CAP
    action(session=NORMAL, thresholds="src/thresholds.yaml", exit=1)


def test_a_job_that_cannot_judge_withdraws_the_last_verdict(action, github):
    action(session=NORMAL)
    action(session="missing.json", exit=2)
    [comment] = github.comments[7]
    assert "could not judge" in comment["body"] and "Learning" not in comment["body"]


def test_an_api_that_is_down_cannot_judge_and_says_what_was_missed(action, github, learnt, no_pauses):
    github.faults["/api/"] = 502, b""
    job = action(run=costing(9), exit=2)
    assert "`thresholds.yaml at main` cannot be read" in job.log and "comment was not posted" in job.log


def test_the_label_covers_a_suites_rise_only_up_to_what_was_shown(action, github, learnt):
    def suite(cost):
        return "\n".join(map(encode, ordinary(6, cost, seed=int(cost))))

    action(run=suite(2), suite="true", exit=1)
    github.add_label(7)
    assert action(run=suite(2), suite="true").outputs["verdict"].startswith("Suite rise accepted")
    assert action(run=suite(20), suite="true", exit=1).outputs["verdict"].startswith("Suite rose")


def test_save_false_stores_nothing(action, github):
    action(session=NORMAL, save="false")
    assert github.stored() == []


@pytest.mark.parametrize(("cost", "exit", "saved"), [(1, 0, 1), (9, 1, 0)])
def test_a_failed_run_is_not_saved_when_its_pull_request_is_unknown(action, github, learnt, cost, exit, saved):
    github.faults["commits/.*/pulls"] = 403, {"message": "no"}
    action("push", {"ref": "x"}, run=costing(cost), environ={"GITHUB_REF": "refs/heads/change-7"}, exit=exit)
    assert len(github.stored()) == 30 + saved


def test_outputs_add_up_and_are_empty_where_a_run_lacks_the_figure(action):
    runs = [costing(1, tool_calls=3, complexity=4, total_tokens=10), costing(2, tool_calls=5, complexity=6)]
    for mode in ("measure", "check"):
        outputs = action(run="\n".join(runs), mode=mode).outputs
        assert [outputs[name] for name in ("cost-usd", "tool-calls", "complexity", "total-tokens")] == [
            "3",
            "8",
            "6",
            "",
        ]


def test_unknown_fields_of_the_input_run_are_not_stored(action, github):
    action(run=json.dumps({"schema": 1, "id": "a", "cost_usd": 1, "prompt": "private"}))
    assert "prompt" not in github.stored()[0]


def test_an_error_writes_a_junit_file_only_if_one_was_named(action):
    job = action.start_job()
    assert "junit-path" not in action(within=job, session="missing.json", exit=2).outputs
    assert not list(job.temp.rglob("junit.xml"))
    assert JUnitXml.fromfile(action(session="missing.json", junit="j.xml", exit=2).outputs["junit-path"]).errors == 1
