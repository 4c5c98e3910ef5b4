"""A job-wide finding warns one pull request. For the others it is known."""

from pathlib import Path

import pytest
from msgspec import structs

from ci_bench.analysis.backtest import replay
from ci_bench.check.baseline import build_context
from ci_bench.check.judge import judge
from ci_bench.check.label import runs_to_store
from ci_bench.check.output import markdown
from ci_bench.check.report import job_wide_kinds
from ci_bench.config.thresholds import Thresholds
from tests.support.data import read_lines, write_lines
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
        assert statuses(history, *pull_requests(1, **change), work(**change)) == ["warn", "warn"]

    def test_once_known_it_is_still_named_and_keeps_the_alert_open(self, history, change):
        first, second = pull_requests(1, 2, **change)
        report = judge([second], then(history, *runs_to_store(judge([first], history))))
        line = markdown.comment(report).partition("\n")[0]
        assert line.startswith("✅") and "as reported before" in line and "Normal session" not in line
        assert report.verdict.startswith("Normal session") and job_wide_kinds(report)

    def test_a_warning_from_before_it_began_does_not_count(self, history, change):
        earlier = [structs.replace(history[0], warned_ratios={"cache": 9, "drift": 9}), *history[1:]]
        assert statuses(earlier, *pull_requests(1, **change)) == ["warn"]


@pytest.mark.parametrize(
    ("warned", "status"),
    [({"cache": 5}, "pass"), ({"cache": 4}, "warn"), ({"opening": 9, "drift": 9}, "warn")],
    ids=str,
)
def test_a_finding_is_new_if_it_has_grown_or_is_of_another_kind(warned, status):
    history = then(NO_CACHE, work(lost=1, warned_ratios=warned))  # the cache's ratio is 5.4
    assert statuses(history, *pull_requests(1, lost=1)) == [status]


def test_a_run_cannot_claim_to_have_warned(cli):
    cli("check", write_lines(Path("run.jsonl"), [work(warned_ratios={"cache": 9})]), "--save")
    assert "warned_ratios" not in read_lines(Path(".ci-bench/history.jsonl"))[0]


def test_a_known_finding_does_not_hide_an_outlier():
    runs = [*pull_requests(1, lost=1), *pull_requests(2, lost=1, calls=80)]
    assert statuses(NO_CACHE, *runs) == ["warn", "fail"]


def test_a_backtest_counts_the_warning_once_too():
    runs = then(series(), *pull_requests(*range(1, 8), lost=1))
    replayed = [each.status for each in replay(runs, build_context(Thresholds(), "review"))]
    assert replayed[-7:] == statuses(series(), *runs[-7:]) and replayed[-3:] == ["pass"] * 3
