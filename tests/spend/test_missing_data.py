"""Missing data is never good news, in `spend` and on the page alike."""

import re
from datetime import UTC, datetime, timedelta

import pytest

from ci_bench.check.budgets import budget_use
from ci_bench.config.thresholds import Budget
from ci_bench.history import open_history
from ci_bench.history.store import CombinedHistory
from ci_bench.history.sums import month_containing
from ci_bench.spend.command import render_markdown, report_spend
from tests.support.data import run, thresholds, write_lines
from tests.support.page import text_of

BUDGET = "budget: {monthly_usd: 280}"


def daily(first, last, cost=10, count=1, **fields):
    """Days are numbered from 1 November; 0 is 31 October."""
    dates = [datetime(2026, 10, 31, 12, tzinfo=UTC) + timedelta(day) for day in range(first, last + 1)]
    return [run(cost, f"{day} {n} {cost} {fields}", started_at=day, **fields) for day in dates for n in range(count)]


@pytest.fixture
def november(cli, tmp_path):
    """Returns the report at the end of a day, and the texts of the Markdown and of the page."""

    def show(runs, day=30):
        (tmp_path / "thresholds.yaml").write_text(BUDGET, encoding="utf-8")
        path, now = write_lines(tmp_path / "h.jsonl", runs), datetime(2026, 11, day, tzinfo=UTC)
        history, month = CombinedHistory([open_history(str(path), {})]), month_containing(now.date())
        spend = report_spend(history, month, ["series"], None, thresholds(BUDGET), now + timedelta(1, 0, -(day < 30)))
        cli("report", "--baseline", path, "--as-of", now.date(), "-o", "r.html")
        page = text_of((tmp_path / "r.html").read_text(encoding="utf-8"))
        return spend, [render_markdown(spend).replace("`", ""), page]

    return show


@pytest.mark.parametrize("day", [29, 30])
def test_a_history_that_ends_claims_no_saving(november, day):
    spend, texts = november(daily(-30, 22), day)
    assert (spend.change, spend.comparable, spend.forecast_usd, spend.budgets[0].forecast_usd) == (None,) * 4
    for text in texts:
        assert "runs are recorded since 22 November 2026" in text and "budget holds is unknown" in text
        assert "fewer runs" not in text and "−" not in text


def test_a_history_that_ended_long_ago_has_no_unspent_budget(november):
    _, (text, page) = november(daily(-90, -70), 10)
    assert "recorded since 22 August" in page and "0% spent" not in page
    assert "No runs are recorded since 22 August 2026" in text and "budget holds is unknown" in text


def test_one_job_that_stops_is_named_and_the_rest_is_compared(november):
    spend, texts = november(daily(-30, 15, series="a") + daily(-30, 0, 1, series="b") + daily(1, 25, 2, series="b"), 25)
    assert (spend.change, spend.forecast_usd, spend.comparable.usd) == (None, None, 25)
    assert [row.not_comparable for row in spend.rows] == ["gap", None]
    for text in texts:
        assert "No runs of a are recorded since 15 November 2026" in text and "n/a: missing days" in text
        assert "$25.00 more (+100%) than their earlier $25.00" in text and "fewer runs" not in text


def test_a_budget_that_is_heading_over_stays_so_when_records_stop(november):
    spend, texts = november(daily(-30, 15, 18), 20)
    assert spend.forecast_usd is None and all("is heading for at least $405.00" in text for text in texts)


def test_a_small_job_that_stops_only_makes_the_forecast_a_lower_bound(november):
    spend, _ = november(daily(-30, 20) + daily(-30, 10, 0.01, series="small"), 20)
    assert spend.forecast_usd == pytest.approx(300.15) and spend.forecast_is_lower_bound


def test_a_new_history_is_compared_and_forecast(november):
    spend, _ = november(daily(-28, 6), 6)
    assert (spend.gaps, spend.change.usd, spend.forecast_usd) == ([], 20, pytest.approx(300))


def test_a_small_steady_share_of_unpriced_runs_is_compared(november):
    unpriced = daily(-5, -5, None) + daily(5, 5, None)
    spend, texts = november(daily(-30, 0, 10) + daily(1, 30, 5) + unpriced)
    assert spend.change.usd == -160 and not spend.rows[0].not_comparable
    assert all("$160.00 less (−52%)" in text and "n/a" not in text for text in texts)


@pytest.mark.parametrize(("priced", "unpriced"), [(99, 1), (90, 10)])
def test_runs_that_lost_their_price_are_no_saving(november, priced, unpriced):
    spend, texts = november(daily(0, 0, 1, 100) + daily(1, 1, 1, priced) + daily(1, 1, None, unpriced))
    assert (spend.change, spend.rows[0].not_comparable) == (None, "unpriced_runs")
    assert all("−$" not in text and "less (" not in text for text in texts)


def test_a_few_more_unpriced_runs_are_not_called_fewer_runs(november):
    _, (text, _) = november(daily(0, 0, 1, 100) + daily(1, 1, 2, 99) + daily(1, 1, None))
    assert "from more expensive runs (+$99.00) and a change in unpriced runs (−$1.00)." in text


@pytest.mark.parametrize(("cost", "is_compared"), [(1, True), (100, False)])
def test_unpriced_runs_weigh_by_what_their_job_costs(november, cost, is_compared):
    rare = daily(0, 1, cost, series="rare") + daily(0, 1, None, series="rare")
    spend, _ = november(daily(0, 1, 1, 100) + rare)
    assert bool(spend.change) == is_compared
    assert {row.keys["series"] for row in spend.rows if row.not_comparable} == {"rare"}


@pytest.mark.parametrize("option", ["--csv", "--json"])
def test_every_format_names_a_gap(cli, tmp_path, option):
    done = cli("spend", "--month", "2026-11", option, "--baseline", write_lines(tmp_path / "h.jsonl", daily(-30, 22)))
    assert "No runs are recorded since 22 November 2026" in done.out + done.err


def test_a_move_to_an_unpriced_model_is_no_saving(november):
    spend, texts = november(daily(-30, 4, series="a") + daily(5, 30, None, series="a") + daily(-30, 30, 1, series="b"))
    assert spend.change is None and [row.not_comparable for row in spend.rows] == ["unpriced_runs", None]
    for text in texts:
        assert "Because some costs are unknown" in text and "n/a: unpriced" in text and "−8" not in text


def test_a_known_rise_is_shown_for_a_job_that_cannot_be_compared(november):
    spend, texts = november(daily(-30, 0, 1) + daily(1, 20, 3) + daily(21, 30, None))
    assert [each.usd for each in spend.rises] == [29] and "$29.00 more, as far as is known" in texts[0]


def test_more_runs_are_not_called_fewer(november):
    cheap = daily(-30, 0, 1, series="cheap") + daily(1, 30, 1, 3, series="cheap")
    _, texts = november(cheap + daily(-30, 0, 10, 2) + daily(1, 30, 10))
    assert all("$261.00 less" in text for text in texts)
    assert all("from a shift of runs to cheaper jobs" in text and "fewer runs" not in text for text in texts)


def test_a_runaway_is_named_and_forecast_once(november):
    runs = daily(-30, 1, 5) + daily(2, 2, 63)
    spend, texts = november(runs, 2)
    use = budget_use(Budget("monthly", 280, True), runs[0], runs, datetime(2026, 11, 3, tzinfo=UTC))
    assert [spend.forecast_usd, spend.budgets[0].forecast_usd, use.forecast_usd] == pytest.approx([29 * 5 + 63] * 3)
    for text in texts:
        assert re.search(r"\$63\.00 (on )?2 November 2026", text) and "$208.00" in text
        assert (
            "$58.00 more" in text
            and "comes from the extra cost of runaways" in text
            and "more expensive runs" not in text
        )


def test_a_month_with_spend_but_no_run_of_its_own(november):
    start, end = datetime(2026, 10, 31, 23, tzinfo=UTC), datetime(2026, 11, 1, 1, tzinfo=UTC)
    _, texts = november([run(3.3, started_at=start, ended_at=end, cost_by_day={start.date(): 0.3, end.date(): 3})])
    assert all("November 2026, agents spent $3.00 on runs that began earlier" in text for text in texts)
