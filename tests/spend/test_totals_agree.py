"""`spend`, `export`, `estimate`, the page and budgets add up the same runs."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from ci_bench.check.budgets import read_budget_uses
from ci_bench.check.judge import judge
from ci_bench.core.place import Place
from ci_bench.history import open_history
from ci_bench.history.names import current_names
from ci_bench.history.sums import JobKey
from tests.support.data import run, thresholds, write_lines
from tests.support.page import part, text_of

RENAMED = "series: {new: {baseline: {also: [old]}}}"


def at(month, day):
    return datetime(2026, month, day, 12, tzinfo=UTC)


@pytest.fixture
def totals(cli, tmp_path):
    def november(runs, *options):
        write_lines(tmp_path / ".ci-bench/history.jsonl", runs)
        window = ("--as-of", "2026-11-30", "--window-days", 30, *options)
        cli("report", *window, "-o", "r.html")
        page = text_of(part((tmp_path / "r.html").read_text(encoding="utf-8"), "jobs"))
        documents = [
            cli("spend", "--month", "2026-11", "--json", *options).json,
            cli("export", *window, "--json", "--min-model-runs", 1, "--min-pair-runs", 1).json,
            cli("estimate", "--add-tokens", 0, "--as-of", "2026-11-30", "--json", *options).json,
        ]
        names = ("total_usd", "total_cost_usd", "usd_per_month")
        usd = [document[name] for document, name in zip(documents, names, strict=True)]
        return [*usd, float(re.search(r"\$([\d.]+),", page)[1])], documents

    return november


def spanning(start, end):
    return run(11, str(start), started_at=start, ended_at=end, cost_by_day={start.date(): 1, end.date(): 10})


def test_known_parts_and_each_days_own_spend(totals):
    runs = [spanning(at(9, 5), at(11, 2)), spanning(at(11, 29), at(12, 1))]
    usd, (_, export, _) = totals([*runs, run(None, known_cost_usd=100, started_at=at(11, 5))])
    assert usd == [111] * 4 and export["jobs"][0]["figures"]["total_cost_usd"] == 111


def test_a_renamed_job_is_one_job(totals, tmp_path):
    (tmp_path / "thresholds.yaml").write_text(RENAMED, encoding="utf-8")
    runs = [run(1, str(day), series=name, started_at=day) for name, day in [("old", at(10, 9)), ("old", at(11, 1))]]
    usd, (spend, export, estimate) = totals([*runs, run(2, series="new", started_at=at(11, 20))])
    assert usd == [3] * 4
    assert [job["series"] for job in spend["rows"] + export["jobs"] + estimate["series"]] == ["new"] * 3


@pytest.mark.parametrize("also", [{"b": ["a"], "c": ["b"]}, {"a": ["b", "c"], "b": ["a", "c"], "c": ["a"]}])
def test_a_chain_or_a_circle_of_names_is_one_job(also):
    names = current_names([JobKey("", name) for name in "abc"], lambda series: also.get(series, ()))
    assert len(set(names.values())) == 1


@pytest.mark.parametrize(("other", "expected"), [("o/a", 11), ("o/b", 1)])
def test_a_run_with_no_repository_belongs_only_to_a_sole_one(totals, tmp_path, other, expected):
    runs = [run(5, "old", repository=other, started_at=at(1, 1)), run(5, repository="o/a", started_at=at(10, 9))]
    own = [run(1, "own", repository="o/a", started_at=at(11, 5)), run(10, "unnamed", started_at=at(11, 6))]
    usd, documents = totals(runs + own, "--repository", "o/a")
    assert usd == [expected] * 4
    assert all(("1 run with no repository" in str(each["notes"])) == (expected == 1) for each in documents)

    for each in own:
        each.started_at = datetime.now(UTC)
    history = open_history(str(write_lines(tmp_path / "now.jsonl", runs + own)), {})
    [use] = read_budget_uses(history, [], thresholds("budget: {daily_usd: 5}"), Place(repository="o/a"))
    assert (use.spent_usd, use.unnamed_runs) == (expected, expected == 1)


@pytest.mark.parametrize(("counts_unnamed_runs", "usd"), [(True, 11), (False, 1)])
def test_the_check_can_leave_unnamed_runs_out_of_a_pull_requests_total(counts_unnamed_runs, usd):
    judged, stored = run(1, repository="o/a", pull_request=7), run(10, "unnamed", pull_request=7)
    assert judge([judged], [stored], counts_unnamed_runs=counts_unnamed_runs).runs[0].pull_request.usd == usd


def test_a_run_with_no_repository_is_in_none_of_several_budgets(totals, tmp_path):
    (tmp_path / "thresholds.yaml").write_text("budget: {monthly_usd: 5}", encoding="utf-8")
    runs = [run(1, str(name), repository=name, started_at=at(11, 5)) for name in ("o/a", "o/b", None)]
    usd, (spend, *_) = totals(runs)
    assert usd == [3] * 4 and [each["spent_usd"] for each in spend["budgets"]] == [1, 1]
    assert "No repository's budget counts the 1 run with no repository." in spend["notes"]


def test_estimate_does_not_scale_up_a_runaway_and_names_a_job_that_stopped(totals):
    runs = [run(63 if day == 3 else 1, str(day), started_at=at(11, 30) - timedelta(day)) for day in range(10)]
    assert totals(runs)[0][2] == pytest.approx(30 + 62)
    stopped = [run(1, str(day), started_at=at(11, 20) - timedelta(day)) for day in range(50)]
    assert "No runs are recorded since 20 November 2026" in str(totals(stopped)[1][2]["notes"])
