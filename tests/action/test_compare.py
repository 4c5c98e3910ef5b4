"""`mode: compare` against the stand-in for GitHub."""

import json
from pathlib import Path

import pytest

from ci_bench.history.run_lines import encode
from tests.support.data import NORMAL, ordinary, run
from tests.support.github import BASE_SHA, REPOSITORY, pull
from tests.support.store_contract import add

pytestmark = pytest.mark.usefixtures("history_in_a_file")

LOOSE = "setup: {warn_ratio: 50, fail_ratio: 100}"


def side(name, cost, tasks=range(8), **fields):
    runs = [run(cost and cost * (1 + task), f"{name}-{task}", task=f"task-{task}", **fields) for task in tasks]
    Path(f"{name}.jsonl").write_text("\n".join(map(encode, runs)), encoding="utf-8")
    return f"{name}.jsonl"


@pytest.fixture
def compare(action):
    def invoke(ratio, *arguments, **inputs):
        sides = {"before": side("before", 1), "after": side("after", ratio)}
        return action(*arguments, mode="compare", **sides | inputs)

    return invoke


def report(job):
    return json.loads(Path(job.outputs["report-path"]).read_bytes())


def bodies(github):
    return [comment["body"] for comment in github.comments.get(7, [])]


@pytest.mark.parametrize(("ratio", "status", "exit"), [(0.5, "pass", 0), (1.3, "warn", 0), (3, "fail", 1)])
def test_it_gives_the_commands_verdict_and_saves_nothing(compare, cli, github, ratio, status, exit):
    job = compare(ratio, exit=exit)
    assert report(job) == cli("compare", "before.jsonl", "after.jsonl", "--json", status=exit).json
    assert job.outputs.keys() == {"status", "verdict", "junit-path", "report-path"} and job.outputs["status"] == status
    [comment] = bodies(github)
    assert job.outputs["verdict"] in job.summary and all(
        line in comment for line in job.summary.splitlines() if line.startswith("|")
    )
    assert job.outputs["verdict"] in comment
    assert (b"<failure" in Path(job.outputs["junit-path"]).read_bytes()) == (status == "fail")
    assert (f"title=ci-bench::{job.outputs['verdict'][:9]}" in job.log) == (status != "pass")
    assert github.stored() == []


def test_a_side_can_have_several_lines(compare):
    job = compare(1, after=f"{side('one', 1, range(3))}\n\n  {side('two', 1, range(3, 8))}\n")
    assert report(job)["runs"] == {"before": 8, "after": 8}


def test_its_comment_is_its_own_and_is_edited_in_place(compare, action, github):
    action(session=NORMAL)
    action(mode="estimate")
    others = bodies(github)
    compare(3, exit=1)
    compare(0.5)
    assert bodies(github)[:2] == others and ["Cost fell" in body for body in bodies(github)] == [False, False, True]


def test_an_older_commits_verdict_does_not_replace_a_newer_ones(compare, github):
    newer = github.pulls[7] = pull()
    newer["head"]["sha"] = "d" * 40
    compare(3, "pull_request", {"pull_request": newer}, exit=1)
    compare(0.5)
    assert "Cost rose" in bodies(github)[0]


def test_on_problem_waits_for_one_and_never_stays_silent(compare, github):
    compare(3, comment="never", exit=1)
    compare(0.5, comment="on-problem")
    assert bodies(github) == []
    compare(1.3, comment="on-problem")
    compare(0.5, comment="on-problem")
    assert ["Cost fell" in body for body in bodies(github)] == [True]


def test_the_label_accepts_a_failure(compare, github):
    assert "add the label `costly`" in compare(3, accept_label="costly", exit=1).summary
    github.add_label(7, "costly")
    assert compare(3, accept_label="costly").outputs["status"] == "warn" and "Change accepted" in bodies(github)[0]


def test_a_label_that_cannot_be_read_accepts_nothing(compare, github):
    github.add_label(7)
    github.faults["GET .*/labels"] = 403, {"message": "no"}
    assert "could not be looked up" in compare(3, exit=1).summary


def test_a_forks_label_covers_only_what_was_pushed_before_it(compare, github):
    github.add_label(7)
    payload = {"action": "synchronize", "pull_request": pull(head="fork/shop", updated_at=github.now())}
    assert "remove the label" in compare(3, "pull_request", payload, exit=1).summary.partition("|")[0]


def test_without_fail_on_outlier_a_failure_only_warns(compare):
    job = compare(3, fail_on_outlier="false")
    assert job.outputs["status"] == "fail" and "::warning title=ci-bench::Cost rose" in job.log


@pytest.mark.parametrize(
    ("base", "own", "exit"),
    [(LOOSE, LOOSE, 0), ("strict: false", LOOSE, 1), (None, LOOSE, 1), (LOOSE, "setup: {typo: 1}", 2)],
    ids=["the base's", "loosened", "added", "broken"],
)
def test_the_bases_thresholds_apply(compare, github, tmp_path, base, own, exit):
    github.files[BASE_SHA, "thresholds.yaml"] = base
    (tmp_path / "workspace/thresholds.yaml").write_text(own, encoding="utf-8")
    assert compare(3, exit=None).exit == exit


def test_a_pull_request_cannot_price_its_own_model_down(compare, tmp_path):
    prices = "prices: {claude-opus-4-6: {input: 0.1, output: 0.1}}"
    (tmp_path / "workspace/thresholds.yaml").write_text(prices, encoding="utf-8")
    tokens = {"input_tokens": 1000, "output_tokens": 1000}
    before, after = (
        side("a", None, model="claude-haiku-4-5", **tokens),
        side("b", None, model="claude-opus-4-6", **tokens),
    )
    assert report(compare(1, before=before, after=after, exit=1))["cost"]["ratio"] == pytest.approx(5)


def test_the_named_series_gives_the_dollars_a_month(compare, github):
    add(github.history, ordinary(200, series="fix", repository=REPOSITORY))
    assert report(compare(0.5))["monthly_usd"] < 0  # the history's only job
    add(github.history, ordinary(200, cost=10, seed=2, series="review", repository=REPOSITORY))
    fix, review = (report(compare(0.5, series=name))["monthly_usd"] for name in ("fix", "review"))
    assert review == pytest.approx(10 * fix, rel=0.1) and "Name one with `series`" in compare(0.5).summary


def test_an_unreadable_history_only_loses_that_figure(compare):
    Path("history.jsonl").write_text("not a history\n", encoding="utf-8")
    job = compare(3, baseline="history.jsonl", exit=1)
    assert report(job)["monthly_usd"] is None and "The monthly cost is not shown" in job.summary


@pytest.mark.parametrize(
    ("after", "on_error", "exit"), [("gone.jsonl", "fail", 2), ("gone.jsonl", "warn", 0), ("", "warn", 2)]
)
def test_an_error_withdraws_the_verdict(compare, github, after, on_error, exit):
    compare(0.5)
    job = compare(0.5, after=after, on_error=on_error, exit=exit)
    assert job.outputs["status"] == "error" and "after" in job.summary
    assert ["could not judge" in body for body in bodies(github)] == [True]


def test_a_tolerated_error_does_not_hide_a_failure(compare):
    assert compare(3, junit="before.jsonl/junit.xml", on_error="warn", exit=2).outputs["status"] == "error"


@pytest.mark.parametrize(
    "inputs",
    [{"session": "auto"}, {"run": "{}"}, {"task": "a"}, {"suite": "true"}, {"alerts": "issue"}, {"passed": "true"}],
    ids=str,
)
def test_an_input_that_does_not_fit_is_refused(compare, inputs):
    assert f"the input `{next(iter(inputs))}`" in compare(1, on_error="warn", exit=2, **inputs).log


def test_the_sides_need_the_mode(action):
    assert "`before` needs `mode: compare`" in action(session=NORMAL, before="a", after="b", exit=2).log


def test_a_cancelled_job_gives_no_verdict(compare, github):
    job = compare(3, job_status="cancelled")
    assert ("status" in job.outputs, job.summary, bodies(github), github.stored()) == (False, "", [], [])
