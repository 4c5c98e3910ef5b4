"""Finds what a change to a workflow's `on` does to the number of a job's runs."""

import re
from datetime import date, timedelta
from functools import lru_cache

from ci_bench.github.workflow_file import YamlMap, as_list, as_map

# Weekdays and leap years repeat after 28 years.
_CYCLE_START, _CYCLE_DAYS = date(2024, 1, 1), 28 * 365 + 7
_SHORTEST_MINUTES = 5  # GitHub runs a schedule no more often
_MONTHS, _WEEKDAYS = "JAN FEB MAR APR MAY JUN JUL AUG SEP OCT NOV DEC", "SUN MON TUE WED THU FRI SAT"
_PART = re.compile(r"(?:\*|(\d+)(?:-(\d+))?)(?:/(\d+))?")
_SKIPS_RUNS = re.compile(r"github\.event|\binputs\.|\.outputs\b")
_DEFAULT_TYPES = ["opened", "reopened", "synchronize"]  # of a pull request's events


def compare_triggers(before: YamlMap, after: YamlMap, conditions: str, *, is_sole: bool) -> tuple[float, list[str]]:
    """Returns the ratio of the job's runs, and the events whose effect on it is unknown.

    `conditions` are the `if`s on the way to the job's agent. With `is_sole`, only this workflow runs it.
    """
    events = before.keys() | after.keys()
    changed = {event for event in events - {"schedule"} if _filters(before, event) != _filters(after, event)}
    old_crons, new_crons = _crons(before), _crons(after)
    if old_crons == new_crons:
        return 1, sorted(changed)
    try:
        old, new = sum(map(_count_firings, old_crons)), sum(map(_count_firings, new_crons))
    except ValueError:
        return 1, sorted({*changed, "schedule"})
    is_scheduled = is_sole and events <= {"schedule", "workflow_dispatch"} and not _SKIPS_RUNS.search(conditions)
    if old and new and is_scheduled:
        return new / old, sorted(changed)
    return 1, sorted(changed if old == new else {*changed, "schedule"})


def _filters(events: YamlMap, event: str) -> dict[str, list[str]] | None:
    """Returns what decides whether the event starts the workflow, in one spelling. None if it never does."""
    if event not in events:
        return None
    filters = {"types": _DEFAULT_TYPES} if event in ("pull_request", "pull_request_target") else {}
    for key, value in as_map(events[event]).items():
        if key not in ("inputs", "outputs", "secrets"):
            values = list(map(str, as_list(value)))
            filters[key] = values if any(each.startswith("!") for each in values) else sorted(values)
    return filters


def _crons(events: YamlMap) -> set[str]:
    return {str(as_map(entry).get("cron")) for entry in as_list(events.get("schedule", []))}


@lru_cache
def _count_firings(cron: str) -> int:
    """Counts them over a whole cycle. Raises ValueError for an invalid cron."""
    minute, hour, day, month, weekday = cron.upper().split()
    slots = {each // _SHORTEST_MINUTES for each in _parse_field(minute, 0, 59)}
    days, months = _parse_field(day, 1, 31), _parse_field(month, 1, 12, _MONTHS)
    weekdays = _parse_field(weekday, 0, 6, _WEEKDAYS)
    combine = all if "*" in (day, weekday) else any  # if both kinds of day are given, either is enough
    cycle = (_CYCLE_START + timedelta(days=number) for number in range(_CYCLE_DAYS))
    dates = [each for each in cycle if each.month in months]
    firing_days = sum(combine([each.day in days, each.isoweekday() % 7 in weekdays]) for each in dates)
    return firing_days * len(_parse_field(hour, 0, 23)) * len(slots)


def _parse_field(field: str, lowest: int, highest: int, names: str = "") -> set[int]:
    values: set[int] = set()
    for number, name in enumerate(names.split(), lowest):
        field = field.replace(name, str(number))
    for part in field.split(","):
        if not (found := _PART.fullmatch(part)):
            raise ValueError(part)
        first, last, step = found.groups()
        start, end = int(first or lowest), int(last or (highest if step else first or highest))
        if not lowest <= start <= end <= highest:
            raise ValueError(part)
        values.update(range(start, end + 1, int(step or 1)))
    return values
