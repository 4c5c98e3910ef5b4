"""Joins the forms of a Copilot session. Only the saved events always name it."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal

from msgspec import structs

from ci_bench.model.session import Session
from ci_bench.readers.format import Part
from ci_bench.readers.reconciling import is_clearly_more

Form = Literal["events", "stdout", "usage"]
AGENT = "copilot-cli"
_SAME_MOMENT = timedelta(milliseconds=5)  # the output's start is worked out from two readings of the clock


class CopilotFile(Part):
    form: Form
    began_at: datetime | None  # the session, which a resume does not change
    prompt_ids: frozenset[str] = frozenset()  # of the events, which the output shares with the saved ones

    @classmethod
    def join(cls, parts: list["CopilotFile"]) -> Iterator[Session]:
        # Of a session's copies, and of its running totals, the one that got furthest stays.
        by_size = sorted(parts, key=lambda part: (part.session.usage.total, len(part.session.tools or ())))
        saved = {part.session.id: part for part in by_size if part.form == "events"}
        totals = {part.session.id: part for part in by_size if part.form == "usage"}
        saved_prompts = {id for part in saved.values() for id in part.prompt_ids}
        outputs = [part for part in parts if part.form == "stdout"]
        unsaved = [part for part in outputs if part.session.id not in saved and not part.prompt_ids & saved_prompts]

        invocations: dict[str, list[CopilotFile]] = {}
        for part in (*saved.values(), *unsaved):
            if part not in invocations.setdefault(part.session.id, []):
                invocations[part.session.id].append(part)
        for files in invocations.values():
            total = next((each for each in totals.values() if any(_is_of(each, file) for file in files)), None)
            sessions = [file.session for file in files]
            if total:
                del totals[total.session.id]
                sessions = _with_usage_file(sessions, total.session)
            yield from map(_with_the_note_on_cost, sessions)
        yield from (_with_the_note_on_cost(total.session) for total in totals.values())


def _is_of(usage: CopilotFile, other: CopilotFile) -> bool:
    if usage.began_at is None or other.began_at is None:
        return False
    return abs(usage.began_at - other.began_at) <= _SAME_MOMENT


def _with_usage_file(sessions: list[Session], usage: Session) -> list[Session]:
    """The usage file covers all invocations so far, so where it has more tokens, they make one run."""
    if not is_clearly_more(usage.usage.total, sum(session.usage.total for session in sessions)):
        return sessions
    notes = {note for session in sessions for note in session.notes}
    if not notes & {"no_usage", "only_output"}:
        notes.add("totals_differ")
    united = structs.replace(
        sessions[-1],
        started_at=sessions[0].started_at,
        duration_ms=sum(session.duration_ms or 0 for session in sessions) or None,
        spend=usage.spend,
        model_calls=usage.model_calls,
        tools=[call for session in sessions for call in session.tools or ()],
        subagents=sum(session.subagents or 0 for session in sessions),
        depth=max(session.depth or 0 for session in sessions),
        conversations=[conversation for session in sessions for conversation in session.conversations],
        notes=notes - {"no_usage", "only_output", "no_totals"},
    )
    return [united]


def _with_the_note_on_cost(session: Session) -> Session:
    if not session.usage.total:
        return session
    return structs.replace(session, notes=session.notes | {"copilot_cost"})
