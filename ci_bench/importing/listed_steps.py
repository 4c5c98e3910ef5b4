"""Checks a log's step headings, which any quoted text can imitate, against the steps that GitHub's API lists."""

import re
from collections.abc import Mapping, Sequence
from datetime import timedelta

from ci_bench.core.errors import InputError
from ci_bench.core.session import Session
from ci_bench.importing.actions_api import SECOND, CiStep
from ci_bench.importing.job_log import Heading

_ACTION = re.compile(r"[\w.-]+/\S+@\S+|[.$]/\S*")  # it may be a composite one, whose steps the API does not list
_WITHOUT_HEADING = re.compile(r"Set up job|Complete job")
_MAX_BURST = timedelta(seconds=5)  # quoted text is printed at once, while an agent takes its time


class AmbiguousLog(InputError):
    def __init__(self) -> None:
        super().__init__(
            "text in it imitates the runner or an agent's action, so its figures cannot be trusted; "
            "if an artifact holds the session, name it with --artifact"
        )


def check_against_listed_steps(
    headings: Sequence[Heading], sessions: Mapping[int, Session], listed: Sequence[CiStep]
) -> None:
    """Raises AmbiguousLog if figures were printed at once, unless GitHub lists a step that can be theirs alone.

    `sessions` has the last one under each heading, by its index. The heading must begin a listed step, or lie within
    a listed action.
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
    taken: dict[int, bool] = {}  # the listed steps with an agent, and whether its figures came at once
    for index, heading in enumerate(headings):
        if heading.time is None:
            continue
        running = [number for number, (start, end) in enumerate(steps) if start <= heading.time < end]
        own = next((number for number in running if number not in begun), None)
        if own is not None:
            begun.add(own)
            if _ACTION.fullmatch(heading.script):
                actions.update(running)  # within one second, it may have begun any of them
        if session := sessions.get(index):
            has_spend = any(item.cost or item.usage.total for item in session.spend or ())
            is_burst = has_spend and (session.ended_at or heading.time) - heading.time <= _MAX_BURST
            free = [number for number in running if number not in taken or not (is_burst or taken[number])]
            is_possible = own is not None or not actions.isdisjoint(running)
            if (running and not free) or (is_burst and not is_possible):
                raise AmbiguousLog
            taken.update(dict.fromkeys(free[:1], is_burst))
