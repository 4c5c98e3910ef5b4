"""Tells transcripts apart that were joined into one file."""

from ci_bench.readers import values
from ci_bench.readers.agents.claude.families import Transcript
from ci_bench.readers.agents.claude.transcript import TranscriptReader
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.values import Record

_WITH_FIGURES = ("user", "assistant", "attachment", "progress", "cost-state")


class TranscriptsReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._readers: dict[tuple[str | None, str | None], TranscriptReader] = {}  # by session and subagent
        self._current = TranscriptReader(source)
        self._owner: tuple[object, object] | None = None

    def add(self, record: Record, line: int) -> None:
        owner = (record.get("sessionId"), record.get("agentId"))
        if owner != self._owner and record.get("type") in _WITH_FIGURES:
            self._owner = owner
            self._current = self._reader_for(record)
        self._current.add(record, line)

    def _reader_for(self, record: Record) -> TranscriptReader:
        session = values.name(record.get("sessionId"))
        subagent = values.key(record.get("agentId")) if record.get("isSidechain") else None
        # Old versions go on under a new id after a resume, in a file that starts with the earlier messages.
        goes_on = not subagent and (record.get("parentUuid") or not session)
        is_new = (session, subagent) not in self._readers
        if is_new and (not self._readers or (goes_on and self._current.has_main_lane)):
            self._readers[session, subagent] = self._current
        elif is_new:
            self._readers[session, subagent] = TranscriptReader(self._source)
        return self._readers[session, subagent]

    def contents(self, damage: Damage) -> list[Transcript]:
        parts = []
        for reader in dict.fromkeys(self._readers.values()):
            parts += reader.contents(damage if reader is self._current else Damage())
        return parts
