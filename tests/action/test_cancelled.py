"""A cancelled job saves its spend, gives no verdict, and writes nothing to GitHub."""

from copy import deepcopy
from functools import partial

import pytest

from tests.support.agents import plant
from tests.support.data import NORMAL, RECORDINGS, costing, final, write_lines
from tests.support.github import BASE_SHA, pull

pytestmark = pytest.mark.usefixtures("history_in_a_file")


@pytest.fixture
def cancelled(action):
    return partial(action, job_status="cancelled")


@pytest.fixture
def earlier_verdict(action, github):
    """An earlier job has left a comment, which must be the same afterwards."""
    action(run=costing(1), save="false")
    comments = deepcopy(github.comments)
    github.requests.clear()
    yield
    assert github.comments == comments and {request.method for request in github.requests} <= {"GET"}


def test_a_run_is_saved_without_a_verdict_even_over_a_cap(cancelled, github, earlier_verdict):
    github.files[BASE_SHA, "thresholds.yaml"] = "metrics: {cost_usd: {max: 0.05}}"
    done = cancelled(session=NORMAL, alerts="issue")
    [stored] = github.stored()
    expected = {"stopped_by": "cancelled", "cost_usd": 0.100302, "series": "Review/agent", "pull_request": 7}
    assert stored | expected == stored and "status" not in stored
    assert done.outputs["cost-usd"] == "0.100302" and not {"status", "verdict"} & done.outputs.keys()
    assert done.summary == "" and "::" not in done.log


def test_it_counts_in_a_budget_and_joins_no_baseline(action, cancelled, github, guard):
    github.files[BASE_SHA, "thresholds.yaml"] = "budget: {pull_request_usd: 5}"
    cancelled(run=costing(6))
    assert guard(exit=1).outputs["status"] == "fail"
    assert "0 runs, so only caps apply" in action(session=NORMAL, exit=1).summary


@pytest.mark.parametrize("output", ["run", "packed-run"])
def test_the_gate_in_another_job_saves_it(action, cancelled, github, earlier_verdict, output):
    measured = cancelled(mode="measure", session=NORMAL)
    assert github.stored() == []
    gate = action(run=measured.outputs[output], series="review")
    assert [(run["series"], run["stopped_by"]) for run in github.stored()] == [("review", "cancelled")]
    assert "status" not in gate.outputs


@pytest.mark.parametrize("output", ["run", "packed-run"])
@pytest.mark.parametrize("session", ["auto", "", "missing.json"])
def test_nothing_changes_if_no_agent_ran(action, cancelled, github, earlier_verdict, output, session):
    cancelled(session=session)
    measured = cancelled(mode="measure", session=session)
    assert "status" not in action(run=measured.outputs[output]).outputs and github.stored() == []


def test_an_estimate_is_not_posted(cancelled, earlier_verdict):
    assert "status" not in cancelled(mode="estimate").outputs


@pytest.mark.parametrize("wrong", [{"baseline": "git+file:///gone"}, {"comment": "sometimes"}])
def test_an_error_only_warns(action, cancelled, earlier_verdict, no_pauses, wrong):
    measured = cancelled(mode="measure", session=NORMAL)
    for done in (cancelled(session=NORMAL, **wrong), action(run=measured.outputs["run"], **wrong)):
        assert "::warning title=ci-bench::The cancelled job's spend was not saved" in done.log
        assert "status" not in done.outputs and done.summary == ""


def test_a_fork_and_save_false_save_nothing(cancelled, github):
    cancelled(session=NORMAL, save="false")
    cancelled(payload={"pull_request": pull(head="fork/shop")}, session=NORMAL)
    assert github.stored() == []


@pytest.mark.parametrize("content", [None, "", '{"session_id": "S", "resp'], ids=["missing", "empty", "cut off"])
def test_the_transcript_stands_in_for_a_named_output(action, cancelled, github, tmp_path, content):
    job, home = action.start_job(), tmp_path / "claude-home"
    plant("claude/e_sigterm", home, tmp_path / "workspace")
    if content is not None:
        (tmp_path / "out.json").write_text(content, encoding="utf-8")
    cancelled(within=job, session=tmp_path / "out.json", environ={"CLAUDE_CONFIG_DIR": home})
    assert [run["cost_usd"] for run in github.stored()] == [pytest.approx(0.0739, abs=1e-4)]


def test_the_rollout_stands_in_for_events_without_usage_and_is_a_lower_bound(action, cancelled, github, tmp_path):
    job, home = action.start_job(), tmp_path / "codex-home"
    plant("codex/killed", home, tmp_path / "workspace")
    cancelled(within=job, session=RECORDINGS / "codex/killed/exec.jsonl", environ={"CODEX_HOME": home})
    [stored] = github.stored()
    assert stored["total_tokens"] > 0 and "cut_call" in stored["notes"]


def test_a_resumed_session_counts_once(action, cancelled, github):
    first, second = (RECORDINGS / f"codex/resumed/exec-{number}.jsonl" for number in (1, 2))
    action(session=first)
    whole = int(cancelled(session=second).outputs["total-tokens"])
    assert len(github.stored()) == 2 and sum(run["total_tokens"] for run in github.stored()) == whole


def test_a_file_cannot_skip_the_check_by_claiming_a_cancellation(action, github, tmp_path):
    github.files[BASE_SHA, "thresholds.yaml"] = "metrics: {cost_usd: {max: 5}}"
    claim = costing(9, stopped_by="cancelled")
    (tmp_path / "out.jsonl").write_text(claim, encoding="utf-8")
    assert action(session=tmp_path / "out.jsonl", exit=1).outputs["status"] == "fail"
    measured = action(mode="measure", session=tmp_path / "out.jsonl")
    assert action(run=measured.outputs["packed-run"], exit=1).outputs["status"] == "fail"


def test_running_the_jobs_again_counts_each_session_once(action, cancelled, github):
    measured = cancelled(mode="measure", session=NORMAL)
    for _ in range(2):
        action(run=measured.outputs["packed-run"])
    assert action(run=costing(1)).outputs["status"] == "learning"
    assert [run.get("stopped_by") for run in github.stored()].count("cancelled") == 1 < len(github.stored())


def test_runs_from_a_cancelled_job_and_from_another_are_judged(action, cancelled, tmp_path):
    one = cancelled(mode="measure", session=NORMAL).outputs["run"]
    other = action(mode="measure", session=write_lines(tmp_path / "out.json", [final(1)])).outputs["run"]
    assert "its job was cancelled" in action(run=f"{one}\n{other}").summary
