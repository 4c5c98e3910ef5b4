"""Finds the days on which a history, a repository or a job has no records, although at its own pace it should have.

Spend on those days is unknown. docs/spend.md states the rule, under "Days without records".
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from datetime import date, datetime, timedelta
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from ci_bench.history.sums import JobKey, Period

GapKind = Literal["before_first_run", "between_runs", "since_last_run"]

_DAY = timedelta(days=1)
_MIN_LOOKBACK = timedelta(days=28)
_MIN_ACTIVE_DAYS = 4  # fewer show no pace
_MAX_SILENT_HISTORY = timedelta(days=35)  # whatever its pace; a monthly job stays below this
# A silence is a gap if its chance is below these. A job has one silence at its end, but many that could be unlucky.
_MAX_CHANCE_AT_END, _MAX_CHANCE_ELSEWHERE = 0.005, 0.00001


class Gap(Struct, frozen=True, kw_only=True):
    repository: str | None = None  # with no series either, the gap is in the whole history
    series: str | None = None  # None for all of the repository's jobs
    kind: GapKind
    days: Period

    @property
    def is_in_whole_history(self) -> bool:
        return self.repository is None and self.series is None

    def covers(self, job: JobKey) -> bool:
        if self.series is None:
            return self.repository in (None, job.repository)
        return job == (self.repository or "", self.series)

    def affects(self, period: Period) -> bool:
        """A gap since the last run has not ended."""
        has_ended_before = self.kind != "since_last_run" and self.days.last_day < period.first_day
        return self.days.first_day <= period.last_day and not has_ended_before


def with_lookback(period: Period) -> Period:
    """Returns the days from which a job's pace is judged: the period, and at least the period before it."""
    return Period(min(period.previous().first_day, period.first_day - _MIN_LOOKBACK), period.last_day)


def finished_days(period: Period, now: datetime) -> Period:
    """Returns the days of the period that are over. A day's last microsecond stands for its end."""
    return Period(period.first_day, min(period.last_day, (now + timedelta.resolution).date() - _DAY))


def count_days(days: Period) -> int:
    return max(0, (days.last_day - days.first_day).days + 1)


def find_gaps(jobs: Mapping[JobKey, Collection[date]], days: Period, last_seen: date | None = None) -> list[Gap]:
    """`jobs` has the days on which each spent. If none did, `last_seen` is the day of the history's latest run.

    A job's or a repository's gap is left out if it only repeats a wider one.
    """
    repositories: dict[str, set[date]] = defaultdict(set)
    for job, active in jobs.items():
        repositories[job.repository].update(active)
    all_days = set().union(*repositories.values())
    gaps = [Gap(kind=kind, days=silence) for kind, silence in unusual_silences(all_days, days)]
    last_seen = max(all_days, default=last_seen)
    if last_seen and days.last_day - last_seen > _MAX_SILENT_HISTORY:
        stop = Gap(kind="since_last_run", days=Period(last_seen + _DAY, days.last_day))
        gaps = list(dict.fromkeys([*gaps, stop]))

    named = {JobKey(name, ""): active for name, active in repositories.items() if name}
    for level in (named, jobs):
        wider = list(gaps)
        for job in sorted(level):
            for kind, silence in unusual_silences(level[job], days):
                is_told = any(gap.covers(job) and _is_mostly_within(silence, gap.days) for gap in wider)
                if kind != "before_first_run" and not is_told:  # a new job is real spend
                    gaps.append(
                        Gap(repository=job.repository or None, series=job.series or None, kind=kind, days=silence)
                    )
    return gaps


def _is_mostly_within(inner: Period, outer: Period) -> bool:
    shared = Period(max(inner.first_day, outer.first_day), min(inner.last_day, outer.last_day))
    return 2 * count_days(shared) > count_days(inner)


def unusual_silences(active_days: Collection[date], days: Period) -> list[tuple[GapKind, Period]]:
    """Judges each weekday apart, so that weekends and a weekly job's other days are expected to be silent."""
    active = sorted(active_days)
    if len(active) < _MIN_ACTIVE_DAYS:
        return []
    between = [Period(one + _DAY, other - _DAY) for one, other in pairwise(active) if other - one > _DAY]
    silences: list[tuple[GapKind, Period]] = [
        ("before_first_run", Period(days.first_day, active[0] - _DAY)),
        *(("between_runs", silence) for silence in between),
        ("since_last_run", Period(active[-1] + _DAY, days.last_day)),
    ]
    active_by_weekday = Counter(day.weekday() for day in active)
    seen_by_weekday = _count_weekdays(Period(active[0], active[-1]))

    def is_unusual(kind: GapKind, silence: Period) -> bool:
        is_between, length = kind == "between_runs", count_days(silence)
        max_chance = _MAX_CHANCE_AT_END if kind == "since_last_run" else _MAX_CHANCE_ELSEWHERE
        chance = math.prod(
            (1 - active_by_weekday[weekday] / (seen_by_weekday[weekday] - count * is_between + 0.5)) ** count
            for weekday, count in enumerate(_count_weekdays(silence))
        )
        if chance >= max_chance:
            return False
        others = [count_days(each) for each in between if each != silence]
        if is_between:
            others.append(count_days(silences[-1][1]))
        is_mostly_silent = sum(others) > len(active)
        if is_mostly_silent and max(others) - min(others) > 1:
            # With no schedule to go by, this is the chance for random days at a rate that is only roughly known.
            return bool((1 + length / (sum(others) + len(active))) ** (1 - len(active)) < max_chance)
        return not is_mostly_silent or length > 2 * max(others)

    return [(kind, silence) for kind, silence in silences if is_unusual(kind, silence)]


def _count_weekdays(days: Period) -> list[int]:
    """Returns how many of the days are Mondays, Tuesdays and so on."""
    weeks, rest = divmod(count_days(days), 7)
    return [weeks + ((weekday - days.first_day.weekday()) % 7 < rest) for weekday in range(7)]
