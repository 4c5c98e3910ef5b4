"""What a reader provides."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from ci_bench.readers.source import Record, Source
from ci_bench.session import Session


class Format(NamedTuple):
    """`read` gives Sessions, unless a session can span files: then it gives parts, and `join` makes the Sessions."""

    name: str
    recognises: Callable[[Record, Source], bool]
    read: Callable[[Source], Iterable[Any]]
    join: Callable[[list[Any]], Iterable[Session]] | None = None
    companions: Callable[[Path, Any], Iterable[Path]] | None = None  # a part's subagent files


def mark_damage(session: Session, source: Source) -> Session:
    if source.cut and session.outcome == "ok":
        session.outcome = "incomplete"
    if len(source.damaged) > source.cut:
        session.notes.add("damaged_lines")
    return session
