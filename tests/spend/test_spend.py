"""`spend`: what counts, that it adds up, why it changed, and each of its outputs."""

import csv
import io
import re
from datetime import UTC, date, datetime, timedelta

import cmarkgfm
import pytest

from ci_bench.config.thresholds import Thresholds
from ci_bench.core.run import ModelUse
from ci_bench.core.text import clean_name
from ci_bench.history.sums import Period, SumsQuery, month_containing, sum_runs
from ci_bench.spend.totals import summarize_spend
from ci_bench.spend.wording import describe_budgets, describe_comparison
from tests.support.data import HOSTILE, LOOPING, run, thresholds, write_lines
from tests.support.spend_contract import SpendContract

UUID = "3f2b8c1e-5d4a-4f6b-9a7c-0e1d2c3b4a59"


def at(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def on(day, cost=1.0, id=None, **fields):
    return run(cost, id or f"{day} {cost} {fields}"[:300], started_at=at(day), **fields)


def daily(month, days, cost, **fields):
    return [on(f"2026-{month:02}-{day:02}T12:00", cost, **fields) for day in days]


@pytest.fixture
def november(cli, tmp_path):
    def spend(runs, *options):
        history = write_lines(tmp_path / "history.jsonl", runs)
        return cli("spend", "--month", "2026-11", "--baseline", history, *options)

    return spend


class TestInAFile(SpendContract):
    @pytest.fixture
    def location(self, tmp_path):
        return str(tmp_path / "runs.jsonl")


class TestInGit(SpendContract):
    @pytest.fixture
    def location(self, github):
        return github.history


def test_a_month_is_in_utc_and_failed_and_stopped_runs_count(november):
    edges = [on("2026-10-31T23:59:59", 100), on("2026-11-01", 1), on("2026-11-30T23:59:59", 2), on("2026-12-01", 100)]
    in_tokyo = {"id": "t", "cost_usd": 4, "started_at": "2026-12-01T08:00+09:00"}
    broken = [on("2026-11-05", 8, status="fail", outcome="incomplete"), on("2026-11-05", 16, stopped_by="guard")]
    spent = november([*edges, in_tokyo, *broken], "--json").json
    assert (spent["total_usd"], spent["runs"], spent["partial_runs"], spent["previous"]["total_usd"]) == (31, 5, 1, 100)


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"models": {"a": ModelUse(1, 3), "b": ModelUse(99, 1)}}, {"a": 3, "b": 1}),
        ({"models": {"a": ModelUse(1, 6), "b": ModelUse(1, 2)}}, {"a": 3, "b": 1}),
        ({"models": {"a": ModelUse(1, 1), "b": ModelUse(1)}}, {"a": 1, "b": 3}),
        ({"models": {"a": ModelUse(30), "b": ModelUse(10)}}, {"a": 3, "b": 1}),
        ({"model": "a"}, {"a": 4}),
        ({}, {"(unknown)": 4}),
        ({"cost_usd": None, "models": {"a": ModelUse(1, 3), "b": ModelUse(1)}}, {"a": 3, "b": None}),
    ],
)
def test_a_runs_cost_is_split_by_its_models(november, fields, expected):
    spent = november([on("2026-11-05", 4, "r", **fields)], "--by", "model", "--json").json
    assert {row["model"]: row["cost_usd"] for row in spent["rows"]} == expected
    assert (spent["total_usd"], spent["runs"]) == (sum(filter(None, expected.values())), 1)


def test_an_unknown_cost_is_never_zero(november):
    unpriced = [on("2026-11-05", None, series="own"), on("2026-11-06", None, series="own", outcome="error")]
    runs = [*unpriced, on("2026-11-05", 2, series="a"), on("2026-11-05", 0, series="a", outcome="error")]
    spent = november(runs, "--json").json
    assert (spent["total_usd"], spent["runs"], spent["unpriced_runs"]) == (2, 4, 2)
    assert [(row["cost_usd"], row["unpriced_runs"]) for row in spent["rows"]] == [(2, 0), (None, 2)]
    assert "at least $2.00" in november(runs).out and re.search(r"own +2 +2 +unknown", november(runs).out)
    assert november(runs, "--csv").out.endswith(",own,2,2,\n")
    assert november(unpriced, "--json").json["total_usd"] is None and "$0" not in november(unpriced).out


def test_a_session_that_is_recorded_again_counts_once(cli, tmp_path):
    [whole] = cli("measure", LOOPING, "--json").lines
    start = tmp_path / "start.jsonl"
    start.write_bytes(b"".join(LOOPING.read_bytes().splitlines(keepends=True)[:5]))
    (tmp_path / "cheap.yaml").write_text("prices: {claude-sonnet-4-6: {input: 0.1, output: 0.1}}", encoding="utf-8")
    assert cli("record", start, "--json").json["added"] == 1
    for options in (["--thresholds", "cheap.yaml"], ["--repository", "a/b"], ["--series", "review"]):
        assert cli("record", LOOPING, *options, "--json").json == {"read": 1, "added": 0, "replaced": 1}
    [row] = cli("spend", "--from", "2020-01-01", "--json").json["rows"]
    assert (row["repository"], row["series"], row["runs"]) == ("a/b", "review", 1)
    assert row["cost_usd"] == pytest.approx(whole["cost_usd"])


def test_several_histories_add_up_and_an_empty_one_is_named(cli, tmp_path, monkeypatch):
    one = write_lines(tmp_path / "my runs.jsonl", [on("2026-11-05", 1, repository="a/a")])
    other = write_lines(tmp_path / "b.jsonl", [on("2026-11-05", 2, repository="b/b")])
    monkeypatch.setenv("CI_BENCH_BASELINE", f"{one}\n {other}\n\ntypo.jsonl\n")
    spent = cli("spend", "--month", "2026-11", "--json").json
    assert spent["total_usd"] == 3 and "no runs at all in `typo.jsonl`" in spent["notes"][0]
    other.write_text("not a history\n", encoding="utf-8")
    assert not cli("spend", status=2).out


def test_it_says_what_it_cannot_include(november):
    runs = [on("2026-11-05", repository="a/a"), on("2026-11-05", repository="b/b"), {"id": "x", "cost_usd": "much"}]
    said = november(runs, "--repository", "A/a", "--markdown").out
    assert all(each in said for each in ("$1.00 on 1 run", "Only `A/a`", "1 damaged record", "forks"))


def test_the_change_is_split_job_by_job(november):
    cheap = daily(10, range(1, 11), 1, series="cheap") + daily(11, range(1, 6), 1, series="cheap")
    expensive = daily(10, range(1, 5), 10, series="expensive") + daily(11, range(1, 7), 12, series="expensive")
    runs = [*cheap, *expensive, on("2026-11-05", 7, series="new")]
    spent = november(runs, "--json").json
    assert spent["change"] == {"usd": 34, "more_runs_usd": -5 + 20 + 7, "dearer_runs_usd": 12}
    assert [(rise["series"], rise["usd"]) for rise in spent["rises"]] == [("expensive", 32), ("new", 7)]
    said = november(runs).out
    assert "$34.00 more (+68%) than in October 2026, when they spent $50.00 on 14 runs" in said
    assert "from a shift of runs to more expensive jobs (+$22.00)" in said


def test_the_setup_change_behind_a_rise_is_named(november):
    before = daily(10, range(1, 32), 1, model="claude-sonnet-4-6") + daily(
        11, range(1, 10), 1, model="claude-sonnet-4-6"
    )
    said = november(before + daily(11, range(10, 31), 2.2, model="claude-opus-4-6")).out
    assert (
        "On 10 November 2026, the mean run became 2.2 times as expensive" in said
        and "from `claude-sonnet-4-6` to `claude-opus-4-6`" in said
    )


def test_only_a_sample_of_a_busy_jobs_runs_is_searched(november, monkeypatch):
    searched = []
    monkeypatch.setattr("ci_bench.spend.search._SAMPLE_RUNS", 300)
    monkeypatch.setattr("ci_bench.spend.search.find_cost_changes", lambda runs, *_: searched.extend(runs) or [])
    dates = [at("2026-12-01") - timedelta(hours=2 * number) for number in range(1, 12 * 200)]
    november([run(2 if date.month == 11 else 1, str(date), started_at=date) for date in dates])
    assert len(searched) == pytest.approx(300, rel=0.2)


def test_a_sampled_rise_has_the_dollars_of_all_runs(november, monkeypatch):
    monkeypatch.setattr("ci_bench.spend.search._SAMPLE_RUNS", 1000)
    dates = [at("2026-12-01") - timedelta(hours=number) for number in range(1, 24 * 100)]
    runs = [run((2 if date.month == 11 else 1) + date.hour / 1000, str(date), started_at=date) for date in dates]
    assert float(re.search(r"about \$([\d.]+) a month more", november(runs).out)[1]) == pytest.approx(720, rel=0.2)


def test_a_renamed_job_is_not_a_new_one(november, tmp_path):
    (tmp_path / "thresholds.yaml").write_text("series: {new: {baseline: {also: [old]}}}", encoding="utf-8")
    runs = [on("2026-10-05", 2, series="old"), on("2026-11-01", 1, series="old"), on("2026-11-05", 2, series="new")]
    [row] = november(runs, "--json").json["rows"]
    assert (row["series"], row["cost_usd"], row["previous_cost_usd"]) == ("new", 3, 2)


def _so_far(runs, now, settings=Thresholds()):  # noqa: B008
    month = month_containing(at(now).date())
    both_months = SumsQuery(days=Period(month.previous().first_day, month.last_day))
    return summarize_spend(sum_runs(runs, both_months), month, ["series"], settings, at(now))


def test_a_month_under_way_is_compared_with_as_many_days():
    spent = _so_far(daily(10, range(1, 32), 1) + daily(11, range(1, 11), 2), "2026-11-10T23:59:59")
    assert (spent.compared.total_usd, spent.previous.total_usd, spent.change.usd) == (10, 31, 10)
    assert spent.forecast_usd == pytest.approx(60, rel=1e-5)
    assert _so_far(daily(2, range(1, 29), 1), "2026-03-31").compared.period == month_containing(date(2026, 2, 1))


def test_days_without_runs_are_nothing_to_compare_with():
    said = describe_comparison(_so_far(daily(10, [30], 1) + daily(11, [1], 2), "2026-11-10"))
    assert said == "There are no runs from 1 to 10 October 2026 to compare with. All of October 2026 cost $1.00."


def test_each_repository_has_the_budget():
    settings = thresholds("{budget: {monthly_usd: 50, daily_usd: 1}, series: {b: {budget: {monthly_usd: 5}}}}")
    runs = daily(11, range(1, 11), 2, repository="a/a") + daily(11, [1], 6, repository="b/b", series="b")
    assert describe_budgets(_so_far(runs, "2026-11-11", settings)) == [
        "The $5.00 budget of `b` in `b/b` is exceeded by $1.00: $6.00 is spent.",
        "The $50.00 budget of `a/a` is at risk: $20.00 is spent, and the month is heading for $60.00.",
        "Of the $50.00 budget of `b/b`, $6.00 is spent.",
    ]


def test_a_budget_with_unpriced_runs_is_not_said_to_be_unspent():
    runs = (
        daily(11, [1], None, repository="a/a")
        + daily(11, [1], None, repository="b/b")
        + daily(11, [2], 1, repository="b/b")
    )
    spent = _so_far(runs, "2026-11-11", thresholds("budget: {monthly_usd: 50}"))
    assert describe_budgets(spent) == [
        "Of the $50.00 budget of `b/b`, at least $1.00 is spent.",
        "Of the $50.00 budget of `a/a`, an unknown part is spent.",
    ]
    assert (spent.budgets[1].spent_usd, spent.budgets[1].forecast_usd) == (None, None)


def test_a_job_whose_cost_was_unknown_has_not_risen(november):
    runs = daily(10, [1], None, series="a") + daily(11, [1], 9, series="a") + daily(10, [1], 1) + daily(11, [1], 1)
    assert november(runs, "--json").json["rises"] == []


def test_days_that_are_not_over_are_not_taken_for_a_fall(cli, tmp_path):
    runs = daily(10, range(1, 32), 1) + daily(11, range(1, 10), 1)
    assert "Today's figures are incomplete" in describe_comparison(_so_far(runs, "2026-11-10T09:00"))
    assert "Today" not in describe_comparison(_so_far(runs, "2026-11-09T23:59:59"))
    history = write_lines(tmp_path / "h.jsonl", [on("2099-10-05")])
    said = cli("spend", "--month", "2099-11", "--baseline", history).out
    assert "has not begun" in said and "fewer runs" not in said


def test_this_month_is_the_default_and_only_it_has_a_forecast(cli, tmp_path):
    (tmp_path / "thresholds.yaml").write_text("budget: {monthly_usd: 123}", encoding="utf-8")
    now = datetime.now(UTC)
    last_month = now.replace(day=1) - timedelta(days=1)
    write_lines(tmp_path / ".ci-bench/history.jsonl", [run(3, started_at=now), run(4, "b", started_at=last_month)])
    assert all(each in cli("spend").out for each in ("So far in", "spent $3.00", "forecast", "$123.00 budget"))
    last = cli("spend", "--month", "last", "--json").json
    assert (last["total_usd"], last["forecast_usd"]) == (4, None)


@pytest.mark.parametrize(
    ("days", "before"),
    [
        ("2026-03-01 2026-03-31", "2026-02-01 2026-02-28"),
        ("2026-01-01 2026-03-31", "2025-10-01 2025-12-31"),
        ("2026-03-01 2026-03-07", "2026-02-22 2026-02-28"),
    ],
)
def test_the_period_before(days, before):
    assert Period(*map(date.fromisoformat, days.split())).previous() == Period(*map(date.fromisoformat, before.split()))


@pytest.mark.parametrize("month", ["2026-11", "2026/11", "11/2026", "11.2026", "202611", "Nov 2026", " NOVEMBER, 2026"])
def test_a_month_as_people_type_it(cli, month):
    assert cli("spend", "--month", month, "--json").json["period"]["last_day"] == "2026-11-30"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        *((["--month", month], "not a month") for month in ("2026-13", "11", "26-11", "2026-11-05", "", "0001-01")),
        (["--month", "2026-11", "--to", "2026-11-05"], "--to has no effect"),
        (["--month", "2026-11", "--month", "2026-10"], "more than once"),
        (["--from", "2026-11-05", "--to", "2026-11-04"], "is after"),
        (["--by", "team"], "not a way to group"),
        (["--csv", "--json"], "choose one"),
    ],
)
def test_wrong_options(cli, options, cause):
    assert cause in cli("spend", *options, status=2).err


def test_pull_requests_of_two_repositories_stay_apart(november):
    runs = [on("2026-11-05", cost, repository=name, pull_request=7) for cost, name in ((1, "a/a"), (2, "b/b"))]
    rows = november([*runs, on("2026-11-06", 0.5, repository="a/a")], "--by", "pull-request", "--csv").out
    assert rows.splitlines() == [
        "repository,pull_request,runs,unpriced_runs,cost_usd",
        *("b/b,7,1,0,2", "a/a,7,1,0,1", "a/a,,1,0,0.5"),
    ]


@pytest.mark.parametrize(("output", "jobs"), [([], 9), (["--markdown"], 9), (["--markdown"], 900)])
def test_the_rows_that_are_shown_add_up(november, output, jobs):
    said = november([on("2026-11-05", 1.004, series=f"{job:0200}") for job in range(jobs)], *output).out
    *rows, total = (int(usd.replace(".", "")) for usd in re.findall(r"(?m) \$([\d.]+)(?: \|)?$", said))
    assert sum(rows) == total == round(jobs * 100.4) and (not output or len(said) < 65_536)


@pytest.mark.parametrize("name", ["=SUM(A1)", "+1", "-1", "@x", "a;=1", '";"=1', "007", "1e5", "2026-11", "TRUE"])
def test_a_name_stays_text_in_a_spreadsheet(november, name):
    said = november([on("2026-11-05", series=name, model=name)], "--by", "series,model", "--csv").out
    [_, [series, model, *_]] = csv.reader(io.StringIO(said))
    assert series == model and series.replace("'", "") == name != series
    assert not any(
        cell.startswith(tuple("=+-@")) for line in csv.reader(io.StringIO(said), delimiter=";") for cell in line
    )


def test_a_name_stays_text_in_markdown_and_in_a_log(november):
    names = dict.fromkeys(("series", "repository", "model"), clean_name(HOSTILE))
    runs = [on("2026-10-05", 1, "a", **names), on("2026-11-05", 2, "b", **names)]
    for output in ([], ["--markdown"], ["--csv"], ["--json"]):
        assert "##[" not in november(runs, "--by", "series,model", *output).out
    html = cmarkgfm.github_flavored_markdown_to_html(november(runs, "--by", "series,model", "--markdown").out)
    assert "octocat" not in re.sub(r"<code>.*?</code>", "", html) and html.count("<td") == 2 * 5


def test_by_task_and_by_outcome(november):
    runs = [
        on("2026-11-02", 1, task="a", outcome="ok"),
        on("2026-11-03", 2, task="a", outcome="ok", passed=False),
        on("2026-11-04", 4, task="b", outcome="max_turns", passed=False),
        on("2026-11-05", 8, outcome="error"),
        on("2026-11-06", 16),
    ]

    def costs(by):
        return {row[by]: row["cost_usd"] for row in november(runs, "--by", by, "--json").json["rows"]}

    assert costs("task") == {"a": 3, "b": 4, None: 24}
    assert costs("outcome") == {"ok": 1, "not_passed": 2, "max_turns": 4, "error": 8, None: 16}


def test_the_cost_per_success_counts_the_runs_whose_result_is_known(november):
    results = [{"passed": True}, {"passed": False}, {"outcome": "error"}, {"passed": True, "outcome": "max_turns"}]
    tested = [on("2026-11-02", 3, series="tested", **result) for result in results]
    others = [on("2026-11-01", 50, series="tested", outcome="ok"), on("2026-11-02", 7, series="other", outcome="error")]
    never = [on("2026-11-02", 1, series="never", passed=False)]
    rows = november(tested + others + never, "--json").json["rows"]
    figures = {row["series"]: (row["success_rate"], row["cost_per_success_usd"]) for row in rows}
    assert figures == {"tested": (0.5, 6), "other": (None, None), "never": (0, None)}
    assert november(tested + others, "--by", "month", "--csv").out.splitlines()[1].endswith(",69,0.5,6")
    assert re.search(r"Passed +Cost per success\n.*\n.* 50% +\$6\.00\n", november(tested).out)
    assert "success" not in november(others, "--csv").out + november(others).out


def test_one_budget_covers_everything_shown(november, cli):
    runs = [on("2026-11-02", 700, repository="o/a"), on("2026-11-03", 400, repository="o/b"), on("2026-11-04", 1)]
    assert (
        "The $1,000.00 overall budget is exceeded by $101.00: $1,101.00 is spent."
        in november(runs, "--budget", "$1000").out
    )
    [budget] = november(runs, "--budget", 500, "--repository", "o/b", "--json").json["budgets"]
    assert (budget["is_overall"], budget["spent_usd"]) == (True, 400)
    refused = cli("spend", "--from", "2026-11-02", "--to", "2026-11-09", "--budget", 5, status=2)
    assert "unless the period is one calendar month" in refused.err
