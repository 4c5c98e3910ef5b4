"""Finds the days on which a history, a repository or a job has no records, although at its own pace it should have.

Spend on those days is unknown. docs/spend.md sums up the rule, under "Days without records".
"""

from collections import defaultdict
from collections.abc import Collection, Mapping
from datetime import date, datetime, timedelta
from itertools import pairwise

from msgspec import Struct

from ci_bench.history.sums import JobKey, Period

_DAY = timedelta(days=1)
_MIN_LOOKBACK = timedelta(days=28)
_MIN_ACTIVE_DAYS = 4  # before a gap. Fewer show no pace
_MIN_MISSED_DAYS = 3
_TIMES_LONGEST, _TIMES_MEAN = 5, 20  # of a job's other silences, so that one that runs on random days seldom has a gap
_MAX_SILENT_HISTORY = timedelta(days=35)  # whatever its pace; a monthly job stays below this


class Gap(Struct, frozen=True, kw_only=True):
    repository: str | None = None  # with no job either, the gap is in the whole history
    series: str | None = None  # None for all of the repository's jobs
    days: Period
    is_open: bool  # no run follows it

    def covers(self, job: JobKey) -> bool:
        if self.series is None:
            return self.repository in (None, job.repository)
        return job == (self.repository or "", self.series)

    def affects(self, period: Period) -> bool:
        return self.days.first_day <= period.last_day and (self.is_open or self.days.last_day >= period.first_day)


def with_lookback(period: Period) -> Period:
    """Returns the days from which a job's pace is judged: the period, and at least the period before it."""
    return Period(min(period.previous().first_day, period.first_day - _MIN_LOOKBACK), period.last_day)


def last_finished_day(now: datetime) -> date:
    """A day's last microsecond stands for its end."""
    return (now + timedelta.resolution).date() - _DAY


def find_gaps(jobs: Mapping[JobKey, Collection[date]], last_day: date, last_seen: date | None = None) -> list[Gap]:
    """`jobs` has the days on which each spent. If none did, `last_seen` is the day of the history's latest run.

    A job's or a repository's gap is left out if its middle lies in a wider one.
    """
    owners: dict[JobKey, set[date]] = defaultdict(set)  # an empty name stands for all
    for job, active in jobs.items():
        for owner in (JobKey("", ""), JobKey(job.repository, ""), job):
            owners[owner].update(active)
    gaps = []
    last_seen = max(owners[JobKey("", "")], default=last_seen)
    if last_seen and last_day - last_seen > _MAX_SILENT_HISTORY:
        gaps.append(Gap(days=Period(last_seen + _DAY, last_day), is_open=True))
    for owner, active in sorted(owners.items()):
        for days in _unusual_silences(sorted(active), last_day):
            middle = days.first_day + (days.last_day - days.first_day) / 2
            if not any(gap.covers(owner) and middle in gap.days for gap in gaps):
                repository, series = owner.repository or None, owner.series or None
                gaps.append(Gap(repository=repository, series=series, days=days, is_open=days.first_day > max(active)))
    return gaps


def _unusual_silences(active: list[date], last_day: date) -> list[Period]:
    """A job misses only weekdays on which it has ever run, so weekends and a weekly job's other days do not count."""
    if len(active) < _MIN_ACTIVE_DAYS:
        return []
    weekdays = {day.weekday() for day in active}
    silences = [_days_between(*pair) for pair in pairwise([*active, last_day + _DAY])]
    missed = [sum(day.weekday() in weekdays for day in days) for days in silences]
    all_missed, (second, longest) = sum(missed), sorted(missed)[-2:]

    def is_unusual(count: int) -> bool:
        # The mean keeps one earlier outage from hiding the next.
        other_longest, other_mean = second if count == longest else longest, (all_missed - count) / len(active)
        return count >= _MIN_MISSED_DAYS + min(_TIMES_LONGEST * other_longest, _TIMES_MEAN * other_mean)

    judged = list(zip(silences, missed, strict=True))[_MIN_ACTIVE_DAYS - 1 :]
    return [Period(days[0], days[-1]) for days, count in judged if is_unusual(count)]


def _days_between(one: date, other: date) -> list[date]:
    return [one + number * _DAY for number in range(1, (other - one).days)]
