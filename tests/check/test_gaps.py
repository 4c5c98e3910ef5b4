"""Days without records are told from a job's ordinary silences, and a runaway from its ordinary runs."""

import random
from datetime import UTC, date, datetime, timedelta

import pytest

from ci_bench.check.forecast import days_by_job, find_runaways
from ci_bench.check.gaps import find_gaps
from ci_bench.history.sums import JobKey, Period, SumsQuery, sum_runs
from tests.support.data import run

FIRST = date(2026, 11, 1)
JOB = JobKey("o/a", "job")


def days(first, last, keep=lambda day: True):
    """Days are numbered from 1 December; 0 is 30 November."""
    return [day for number in range(first, last + 1) if keep(day := date(2026, 11, 30) + timedelta(number))]


def gaps(jobs, through):
    found = find_gaps(jobs, date(2026, 12, through))
    return [(gap.repository, gap.series, gap.is_open, gap.days.first_day.day) for gap in found]


def is_workday(day):
    return day.weekday() < 5


def is_monday(day):
    return day.weekday() == 0


@pytest.mark.parametrize("keep", [is_workday, is_monday, lambda day: day.day in (1, 15), lambda day: day.day == 1])
def test_a_job_that_keeps_its_schedule_has_no_gap_on_any_day(keep):
    assert not [through for through in range(1, 32) if gaps({JOB: days(-29, through, keep)}, through)]


@pytest.mark.parametrize(
    ("active", "through", "first_missing"),
    [
        (days(-29, 22), 25, 23),
        (days(-29, 22)[::2], 30, 22),
        (days(-29, 22, is_workday), 25, 23),
        (days(-29, 7, is_monday), 28, 8),
        (days(-29, -15) + days(-12, 22), 30, 23),
        (days(-29, -28), 30, 3),
    ],
)
def test_a_history_that_stops(active, through, first_missing):
    assert gaps({JOB: active}, through) == [(None, None, True, first_missing)]


def test_an_earlier_outage_does_not_hide_a_stop():
    assert gaps({JOB: days(-29, 1) + days(9, 22)}, 30) == [(None, None, False, 2), (None, None, True, 23)]


@pytest.mark.parametrize(
    "active",
    [
        days(-29, -2) + days(1, 28),
        days(-29, -20) + days(1, 10),
        days(26, 30),
        days(3, 5),
        days(-29, -29) + days(26, 30),
    ],
)
def test_a_short_or_sparse_history_has_no_gap(active):
    assert not gaps({JOB: active}, 30)


def test_only_the_widest_gap_is_named_and_a_new_job_has_none():
    jobs = {JobKey("o/b", name): days(-29, 10) for name in "xy"} | {JobKey("o/a", "stopped"): days(-29, 20)}
    jobs |= {
        JOB: days(-29, 30),
        JobKey("o/a", "paused"): days(-29, 4) + days(15, 30),
        JobKey("o/c", "new"): days(9, 30),
    }
    assert gaps(jobs, 30) == [
        ("o/a", "paused", False, 5),
        ("o/a", "stopped", True, 21),
        ("o/b", None, True, 11),
    ]


@pytest.mark.parametrize("share", [0.05, 0.15, 0.4, 0.8])
def test_a_job_that_runs_now_and_then_seldom_has_a_gap(share):
    chance = random.Random(1)
    found = []
    for through in [*range(1, 31)] * 10:
        active = days(-29, through, lambda day: is_workday(day) and chance.random() < share)
        found.append(any(gap[1] for gap in gaps({JOB: active, JobKey("o/a", "daily"): days(-29, through)}, through)))
    assert sum(found) <= 0.04 * len(found)


def costing(*costs_by_day):
    """Returns a job that ran from 1 December on. Each argument is a day's cost, or its runs' costs."""
    runs = [
        run(cost, f"{day} {index}", started_at=datetime(2026, 12, day, tzinfo=UTC))
        for day, costs in enumerate(costs_by_day, 1)
        for index, cost in enumerate(costs if isinstance(costs, list) else [costs])
    ]
    return days_by_job(sum_runs(runs, SumsQuery(days=Period(FIRST, date(2026, 12, 31)))))


@pytest.mark.parametrize(
    ("costs", "runaway_days"),
    [
        ([1, 63, 1, 1], [2]),
        ([1, 1, 1, 63], [4]),
        ([[1, 1, 63, 1]], [1]),
        ([1, 63, 1, 40, 1], [2, 4]),
        ([1, 63], []),
        ([2, 0.1, 2, 2], []),
        ([1, 1, 3, 1], []),
        ([1, 1, 1, 20, 20], []),
        ([[1] * 99, [20] * 3], []),
        ([20, 1, 1, 1, 1, 1, 1] * 4, []),
    ],
)
def test_runaways(costs, runaway_days):
    [job] = costing(*costs).values()
    assert sorted(day.day for day in find_runaways(job)) == runaway_days
