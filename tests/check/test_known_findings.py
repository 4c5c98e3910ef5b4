"""A job-wide finding warns one pull request. For the others it is known."""

import pytest

from ci_bench.analysis.backtest import replay
from ci_bench.check.baseline import build_context
from ci_bench.check.judge import judge
from ci_bench.check.label import JOB_WIDE_WARNING
from ci_bench.check.output import markdown
from ci_bench.check.report import job_wide_kinds
from ci_bench.config.thresholds import Thresholds
from tests.support.work import in_turn, series, then, work

DRIFTED = then(series(60, spread=0.3), *series(25, spread=0.3, seed=2, markup=1.6, cost_source=None))
NO_CACHE = then(series(), *[work(lost=1)] * 3)


def pull_requests(*numbers, **fields):
    return [work(pull_request=number, changes_setup=False, **fields) for number in numbers]


def statuses(history, *runs):
    return [report.status for report in in_turn(history, *runs)]


@pytest.mark.parametrize(
    ("history", "change"), [(DRIFTED, {"calls": 24}), (NO_CACHE, {"lost": 1})], ids=["drift", "cache"]
)
class TestAJobWideFinding:
    def test_it_warns_only_the_first_pull_request_and_its_later_pushes(self, history, change):
        assert statuses(history, *pull_requests(1, 2, 1, 3, 4, **change)) == ["warn", "pass", "warn", "pass", "pass"]

    def test_it_keeps_warning_outside_pull_requests(self, history, change):
        assert statuses(history, *[work(**change)] * 3, *pull_requests(1, **change)) == ["warn"] * 3 + ["pass"]

    def test_once_known_it_is_still_named_and_keeps_the_alert_open(self, history, change):
        first, second = pull_requests(1, 2, **change)
        report = judge([second], then(history, first.with_note(JOB_WIDE_WARNING)))
        line = markdown.comment(report).partition("\n")[0]
        assert line.startswith("✅") and "as reported before" in line and "Normal session" not in line
        assert report.verdict.startswith("Normal session") and job_wide_kinds(report)

    def test_a_warning_from_before_it_began_does_not_count(self, history, change):
        earlier = [history[0].with_note(JOB_WIDE_WARNING), *history[1:]]
        assert statuses(earlier, *pull_requests(1, **change)) == ["warn"]


def test_a_known_finding_does_not_hide_an_outlier():
    runs = [*pull_requests(1, lost=1), *pull_requests(2, lost=1, calls=80)]
    assert statuses(NO_CACHE, *runs) == ["warn", "fail"]


def test_a_backtest_counts_the_warning_once_too():
    runs = then(series(), *pull_requests(*range(1, 8), lost=1))
    replayed = [each.status for each in replay(runs, build_context(Thresholds(), "review"))]
    assert replayed[-7:] == statuses(series(), *runs[-7:]) and replayed[-3:] == ["pass"] * 3
