"""Reads one file in pieces of any size, whatever its format."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import structs

from ci_bench import size_limits
from ci_bench.errors import CutOff, EmptyFile, NotASession, UnreadSpend
from ci_bench.model.session import Session
from ci_bench.readers import registry
from ci_bench.readers.format import Content, Part, Source
from ci_bench.readers.generic import table
from ci_bench.readers.routing import Router
from ci_bench.readers.splitter import Splitter
from ci_bench.readers.unread import named
from ci_bench.readers.values import Record
from ci_bench.text.files import ENCODING, document_too_large

_START_BYTES = 64 * 1024  # so much shows what kind of file it is


class FileContent(NamedTuple):
    source: Source
    by_format: dict[str, Sequence[Content]]
    skipped_lines: Sequence[int] = ()  # of Run lines, where each one may be a lost run
    has_lost_runs: bool = False  # one of those began as JSON

    @property
    def format(self) -> str:
        return ", ".join(self.by_format)

    @property
    def contents(self) -> list[Content]:
        return [content for contents in self.by_format.values() for content in contents]

    @property
    def sessions(self) -> list[Session]:
        sessions = (each.session if isinstance(each, Part) else each for each in self.contents)
        return [each for each in sessions if isinstance(each, Session)]


class Feed:
    """JSON is read as it comes; a table is held until the file ends."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._splitter = Splitter(source.name)
        self._damage = self._splitter.scanner.damage
        self._is_a_table = source.options.format == registry.CSV
        self._router = Router(Source(None) if self._is_a_table else source, self._splitter.scanner)
        self._text: bytearray | None = bytearray()  # None once it cannot be a table

    def add(self, data: bytes) -> None:
        """Take the file's next bytes. A half-written last line waits for its rest."""
        if not self._is_a_table:
            self._router.add(self._splitter.add(data))
            self._splitter.ballast = self._router.ballast
        if self._text is not None:
            self._hold(self._text, data)

    def add_records(self, records: Iterable[Record]) -> None:
        """For a file that is no text."""
        self._router.add(enumerate(records, 1))

    def so_far(self) -> FileContent | None:
        """What the finished lines amount to. None until they show a session."""
        content = self._content()
        return content if content.contents else None

    def finish(self) -> FileContent:
        """The file has ended. Raises NotASession if it held none."""
        self._router.add(self._splitter.add(b"", is_last=True))
        if self._text is not None and self._may_be_a_table(self._text):
            return FileContent(self._source, {registry.CSV: table.read(_decoded(self._text), self._source)})
        content = self._content()
        if not content.contents:
            raise self._no_session()
        return content

    def _hold(self, text: bytearray, data: bytes) -> None:
        was_short = len(text) < _START_BYTES
        text += data
        if self._router.is_json or (was_short and len(text) >= _START_BYTES and not self._may_be_a_table(text)):
            self._text = None
        elif len(text) > size_limits.DOCUMENT_CHARS:
            raise document_too_large(self._source.name)

    def _may_be_a_table(self, text: bytearray) -> bool:
        if self._router.is_json:
            return False
        return table.recognises(_decoded(text[:_START_BYTES]), self._source)

    def _content(self) -> FileContent:
        readings, damage = self._router.readings(), self._damage
        by_format = {
            reading.format.name: reading.contents(damage if reading is readings[-1] else damage.without_the_cut())
            for reading in readings
        }
        if registry.RUNS.name in by_format:
            skipped_lines = sorted(damage.broken_lines + damage.text_lines)
            return FileContent(self._source, by_format, skipped_lines, bool(damage.broken_lines))
        unread = frozenset(self._router.unread_fields())
        with_unread = {name: [_with(unread, each) for each in contents] for name, contents in by_format.items()}
        return FileContent(self._source, {name: contents for name, contents in with_unread.items() if contents})

    def _no_session(self) -> NotASession:
        readings, unread, broken_lines = (
            self._router.readings(),
            self._router.unread_fields(),
            self._damage.broken_lines,
        )
        kind = UnreadSpend if unread or broken_lines else NotASession
        if readings:
            problem = f"it holds no {readings[0].format.name} messages or totals"
        elif broken_lines and not self._router.is_json:
            kind = CutOff
            problem = f"the JSON at line {broken_lines[0]} is cut off or damaged; the agent may have been killed"
        elif self._router.is_json and self._source.options.plain_messages:
            problem = "neither an agent's file nor a list of {role, content}"
        elif self._router.is_json:
            has = f", though it has {named(unread)}" if unread else ""
            problem = (
                f"the JSON is in no recognised format{has}; "
                "for a step log with other field names, map them under `fields` in thresholds.yaml"
            )
        elif self._damage.text_lines or self._is_a_table or unread:
            problem = "it is in no recognised format: not JSON, nor CSV with a column such as cost_usd"
        else:
            kind, problem = EmptyFile, "the file is empty; the agent probably failed before it began, so read its log"
        return kind(f"{self._source.name}: no session: {problem}")


def _with(unread_fields: frozenset[str], content: Content) -> Content:
    if isinstance(content, Part) and unread_fields:
        return structs.replace(content, session=_with(unread_fields, content.session))
    if isinstance(content, Session) and unread_fields:
        return structs.replace(content, unread_fields=content.unread_fields | unread_fields)
    return content


def _decoded(data: bytearray) -> str:
    return data.decode(ENCODING, "replace").replace("\r\n", "\n").replace("\r", "\n")
