"""Budgets: what counts as spent, what the guard refuses, and what the check says."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path
from xml.etree import ElementTree

import pytest

from ci_bench.check.budgets import budget_period, budget_use, read_budget_uses
from ci_bench.config.thresholds import Budget
from ci_bench.core.place import Place
from ci_bench.history import open_history
from ci_bench.history.git.store import GitHistory
from tests.support.data import costing, ordinary, run, thresholds, write_lines
from tests.support.github import BASE_SHA, REPOSITORY, pull
from tests.support.store_contract import add

pytestmark = pytest.mark.usefixtures("history_in_a_file")

MONTHLY = Budget("monthly", 100, is_shared=True)


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def just_now(cost, id="earlier", **fields):
    place = {"series": "Review/agent", "repository": REPOSITORY, "started_at": datetime.now(UTC)}
    return run(cost, id, **place | fields)


def new(cost):
    return costing(cost, started_at=None)


@pytest.fixture
def budget(github):
    def put(text, *runs):
        github.files[BASE_SHA, "thresholds.yaml"] = text
        add(github.history, list(runs))

    return put


def budgets_in(done):
    return json.loads(Path(done.outputs["report-path"]).read_bytes())["budgets"]


@pytest.mark.parametrize(
    ("kind", "now", "start", "end"),
    [
        ("daily", "2026-12-31T23:59:59", "2026-12-31", "2027-01-01"),
        ("monthly", "2026-12-31T23:59:59", "2026-12-01", "2027-01-01"),
        ("monthly", "2028-02-01T00:00:00", "2028-02-01", "2028-03-01"),
    ],
)
def test_periods(kind, now, start, end):
    period = budget_period(kind, at(now))
    assert (period.start, period.end) == (at(start), at(end))


@pytest.mark.parametrize(("now", "forecast"), [("2026-11-11", 30), ("2026-11-01T01:00", 300), ("2026-11-30", 300 / 29)])
def test_the_forecast_carries_the_months_pace_on(now, forecast):
    runs = [run(99, "october", started_at=at("2026-10-31T23:59")), run(10, started_at=at("2026-11-01"))]
    use = budget_use(MONTHLY, runs[0], runs, at(now))
    assert (use.spent_usd, use.forecast_usd) == (10, pytest.approx(forecast))


def test_the_forecast_knows_a_runaway_from_the_month_before(tmp_path):
    now = datetime.now(UTC)
    first = budget_period("monthly", now).start
    usual = [just_now(1, str(day), started_at=first - timedelta(day)) for day in range(1, 28)]
    history, limits = (
        open_history(str(write_lines(tmp_path / "h.jsonl", usual)), {}),
        thresholds("budget: {monthly_usd: 9}"),
    )
    [use] = read_budget_uses(history, [just_now(63, "runaway")], limits, Place())
    times = (budget_period("monthly", now).end - first) / max(now - first, timedelta(1))
    assert (use.spent_usd, use.forecast_usd) == (63, pytest.approx(62 + times, rel=1e-4))


def test_failed_and_stopped_runs_count_and_a_stored_run_that_is_judged_again_counts_once():
    runs = [run(1, "a"), run(1, "b", status="fail"), run(1, "c", stopped_by="guard"), run(1, "a")]
    assert budget_use(MONTHLY, runs[0], runs, at("2026-12-27")).spent_usd == 3


def test_each_days_spend_counts_on_that_day():
    start, end = at("2026-12-25T23:50"), at("2026-12-26T02:00")
    runs = [run(41, started_at=start, ended_at=end, cost_by_day={start.date(): 1, end.date(): 40})]
    assert [budget_use(Budget("daily", 5, True), runs[0], runs, now).spent_usd for now in (start, end)] == [1, 40]


def test_an_unknown_cost_makes_the_spend_a_lower_bound():
    use = budget_use(MONTHLY, run(), [run(2), run(None, "unpriced")], at("2026-12-27"))
    assert (use.spent_usd, use.is_lower_bound) == (2, True)


@pytest.mark.parametrize("kind", ["daily", "monthly"])
def test_a_spent_period_keeps_the_agent_from_starting_whatever_the_label(guard, action, github, budget, kind):
    budget(f"budget: {{{kind}_usd: 5}}", just_now(3), just_now(2, "other", series="nightly"))
    github.add_label(7)
    job, resets_at = action.start_job(), budget_period(kind, datetime.now(UTC)).end
    refused = guard(within=job, exit=1)
    assert refused.plan is None and refused.outputs["status"] == "fail"
    assert all(f"resets on {resets_at:%Y-%m-%d} at 00:00 UTC" in text for text in (refused.log, refused.summary))

    checked = action(within=job, session="")
    assert checked.outputs["status"] == "warn" and checked.outputs["verdict"].startswith("Agent not started")
    assert "$5.00" in github.comments[7][0]["body"] and "session: auto" not in checked.summary


def test_other_days_series_and_repositories_do_not_count(guard, budget):
    yesterday = just_now(9, "a", started_at=datetime.now(UTC) - timedelta(days=1))
    others = [just_now(9, "b", series="nightly"), just_now(9, "c", repository="acme/other")]
    budget("series: {'Review/*': {budget: {daily_usd: 5}}}", yesterday, *others, just_now(4.99))
    assert "has spent $4.99 today" in guard().log


def test_null_frees_a_series_from_the_shared_budget(guard, budget):
    budget("budget: {daily_usd: 5}\nseries: {release: {budget: null}}", just_now(9))
    guard(exit=1)
    assert guard(series="release").plan


def test_a_pull_request_over_its_budget_fails_until_it_is_labelled(guard, action, github, budget):
    budget("budget: {pull_request_usd: 5}", just_now(4, pull_request=7), just_now(9, "other", pull_request=8))
    guard()
    assert budgets_in(action(run=new(1)))[0]["status"] == "pass"  # it is spent, but not exceeded
    assert "re-run all jobs" in guard(exit=1).log
    over = action(run=new(0.5), exit=1)
    assert over.outputs["verdict"] == "Over budget — this pull request's budget of $5.00 is spent"
    assert "$5.50" in over.summary and "ci-bench-accept" in over.summary

    github.add_label(7)
    assert guard().plan
    [lifted] = budgets_in(action(run=new(0.5)))
    assert (lifted["status"], lifted["accepted"], lifted["spent_usd"]) == ("warn", True, 6)


def test_a_refusal_travels_to_the_gates_job(guard, action, budget):
    budget("budget: {pull_request_usd: 5}", just_now(5, pull_request=7))
    job = action.start_job()
    guard(within=job, exit=1)
    measured = action(within=job, mode="measure", session="")
    gate = action(run=measured.outputs["packed-run"], exit=1)
    assert gate.outputs["verdict"] == "Agent not started — this pull request's budget of $5.00 is spent"


def test_an_old_pull_requests_budget_reaches_back_to_its_opening(guard, budget):
    opened = datetime.now(UTC) - timedelta(days=200)
    budget("budget: {pull_request_usd: 5}", just_now(6, pull_request=7, started_at=opened + timedelta(hours=1)))
    guard(payload={"pull_request": pull(created_at=f"{opened:%Y-%m-%dT%H:%M:%SZ}")}, exit=1)


def test_a_guard_that_only_observes_lets_the_agent_start(guard, budget):
    budget("budget: {daily_usd: 5}", just_now(6))
    done = guard(fail_on_outlier="false")
    assert done.plan and "starts all the same" in done.log


def test_the_check_shows_the_spend_and_warns_of_the_forecast(action, budget):
    budget("budget: {monthly_usd: 1000, daily_usd: 50}", just_now(9))
    calm = action(run=new(1))
    assert calm.outputs["status"] == "learning" and "$10.00 today" in calm.summary and "forecast" in calm.summary

    budget("budget: {monthly_usd: 11.000001}")
    [month] = budgets_in(done := action(run=new(1)))
    assert (done.outputs["status"], month["spent_usd"]) == ("warn", 11) and "forecast is over" in done.outputs[
        "verdict"
    ]


@pytest.mark.needs_git
def test_a_month_is_read_without_the_older_files(guard, budget, monkeypatch):
    long_ago = datetime.now(UTC) - timedelta(days=200)
    budget("budget: {monthly_usd: 5}", *ordinary(1000, series="old", repository=REPOSITORY, started_at=long_ago))
    budget("budget: {monthly_usd: 5}", just_now(6, series="old"))
    opened, decode = [], GitHistory._decode
    monkeypatch.setattr(GitHistory, "_decode", lambda *arguments: opened.append(arguments) or decode(*arguments))
    guard(exit=1)
    assert len(opened) == 1  # of 11


def test_the_wrapper_refuses_and_the_check_beside_it_says_so(cli, tmp_path):
    write_lines(tmp_path / ".ci-bench/history.jsonl", [just_now(6)])
    (tmp_path / "thresholds.yaml").write_text("budget: {daily_usd: 5}", encoding="utf-8")
    refused = cli("guard", "--", "touch", "started", status=1)
    assert "resets on" in refused.err and refused.out == "" and not (tmp_path / "started").exists()
    (tmp_path / "out.json").touch()
    assert cli("check", "out.json", "--json").json["verdict"].startswith("Agent not started")


def test_a_session_that_began_long_ago_counts_with_what_it_spent_today(guard, budget):
    now = datetime.now(UTC)
    began = now - timedelta(days=50)
    budget(
        "budget: {daily_usd: 5}",
        just_now(7, started_at=began, ended_at=now, cost_by_day={began.date(): 1, now.date(): 6}),
    )
    assert "spent $6.00 today" in guard(exit=1).log


@pytest.mark.parametrize(("pushed_at", "status"), [("2026-12-24T00:00:00Z", 0), ("2026-12-26T00:00:00Z", 1)])
def test_on_a_fork_the_label_lifts_nothing_that_was_pushed_after_it(guard, github, budget, pushed_at, status):
    budget("budget: {pull_request_usd: 5}", just_now(6, pull_request=7))
    github.add_label(7)
    guard(payload={"action": "synchronize", "pull_request": pull(head="fork/shop", updated_at=pushed_at)}, exit=status)


def test_junit_has_a_case_for_each_budget(action, budget):
    budget("budget: {pull_request_usd: 5, daily_usd: 50}")
    cases = ElementTree.parse(action(run=new(6), exit=1).outputs["junit-path"]).iter("testcase")
    failed = {case.get("name"): case.find("failure") is not None for case in cases if "budget" in case.get("name")}
    assert failed == {"budget pull_request": True, "budget daily": False}


def test_a_spent_day_opens_an_alert_that_a_higher_budget_closes(action, github, budget):
    budget("budget: {daily_usd: 5}", just_now(6))
    action(run=new(1), alerts="issue")
    [issue] = github.issues
    assert "running out of budget" in issue["title"] and "$7.00 today" in issue["body"]
    budget("budget: {daily_usd: 50}")
    action(run=new(2), alerts="issue")
    assert issue["state"] == "closed"


@pytest.mark.parametrize(("others", "usd"), [([], 5), ([run(9, "theirs", repository="acme/other")], 1)])
def test_a_run_without_a_repository_is_on_a_pull_request_only_if_no_other_repository_is_stored(cli, others, usd):
    write_lines(Path(".ci-bench/history.jsonl"), [run(4, "unnamed", pull_request=7), *others])
    place = ("--repository", REPOSITORY, "--pull-request", 7)
    [judged] = cli("check", write_lines(Path("new.jsonl"), [run(1)]), *place, "--json").json["runs"]
    assert judged["pull_request"]["usd"] == usd
