"""Checks a log's step headings, which any quoted text can imitate, against the steps that GitHub's API lists."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from ci_bench.core.errors import InputError
from ci_bench.importing.actions_api import SECOND, CiStep
from ci_bench.importing.job_log import Heading

_ACTION = re.compile(r"[\w.-]+/\S+@\S+|[.$]/\S*")  # it may be a composite one, whose steps the API does not list
_WITHOUT_HEADING = re.compile(r"Set up job|Complete job")
_MAX_BURST = timedelta(seconds=5)  # quoted text is printed at once, while an agent takes its time


class AmbiguousLog(InputError):
    def __init__(self) -> None:
        super().__init__(
            "text in it imitates the runner or an agent's action, so its figures cannot be trusted; "
            "if an artifact holds the session, give --artifact"
        )


def check_against_listed_steps(
    headings: Sequence[Heading], measured: Mapping[int, datetime | None], listed: Sequence[CiStep]
) -> None:
    """Raises AmbiguousLog unless each heading above an agent's run can be the runner's.

    `measured` has the index of each such heading, with the time of any last figures. The heading must begin a listed
    step or lie within a listed action. Two of them may share a listed step only if both took time.
    """
    steps = [
        (step.started_at, step.completed_at + SECOND)  # the API rounds times down
        for step in listed
        if step.started_at
        and step.completed_at
        and step.conclusion != "skipped"
        and not _WITHOUT_HEADING.fullmatch(step.name)
    ]
    if not steps:  # GitHub drops the steps of old jobs
        return
    begun: set[int] = set()
    actions: set[int] = set()
    took_time: dict[int, bool] = {}  # by listed step with figures
    for index, heading in enumerate(headings):
        if heading.time is None:
            continue
        running = [number for number, (start, end) in enumerate(steps) if start <= heading.time < end]
        own = next((number for number in running if number not in begun), None)
        is_possible = own is not None or not actions.isdisjoint(running)
        if own is not None:
            begun.add(own)
            if _ACTION.fullmatch(heading.script):
                actions.update(running)  # within one second, it may have begun any of them
        if index in measured:
            last = measured[index] or heading.time
            is_slow = last - heading.time > _MAX_BURST
            holding = [number for number in running if last < steps[number][1]]
            free = [number for number in holding if number not in took_time or (is_slow and took_time[number])]
            if not (free and is_possible):
                raise AmbiguousLog
            took_time[free[0]] = is_slow
