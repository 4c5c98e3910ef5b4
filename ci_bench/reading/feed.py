"""Reads one file in pieces of any size, whatever its format.

Hands each record of a file to the Reader of its format. One file can hold the output of several agents.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import structs

from ci_bench.core import size_limits
from ci_bench.core.errors import CutOff, EmptyFile, InputError, NotASession, UnreadSpend
from ci_bench.core.files import ENCODING, document_too_large
from ci_bench.core.session import Session
from ci_bench.parsing.reader import Content, Damage, Format, Part, Source
from ci_bench.parsing.records import Numbered, Scanner, Splitter
from ci_bench.parsing.unread import figure_fields, named
from ci_bench.parsing.values import BadLayout, BadValue, Record
from ci_bench.reading.formats import AGENT_FORMATS, CSV, LOOSE_FORMATS, RUNS, any_record, first_match, format_named
from ci_bench.reading.own_logs import is_table, read

_RECORDS_KEPT = 200  # of those that come before the format is known


class Reading:
    """A Reader at work on a file. A wrong value in the file becomes a message that names its line."""

    def __init__(self, format: Format, source: Source) -> None:
        self.format, self._source = format, source
        self._reader = format.reader(source)
        self._line = 0

    def add(self, line: int, record: Record) -> None:
        self._line = line
        try:
            self._reader.add(record, line)
        except (BadValue, RecursionError) as error:
            raise self._wrong_record(error) from error

    def contents(self, damage: Damage) -> Sequence[Content]:
        try:
            return self._reader.contents(damage)
        except BadValue as error:
            raise self._wrong_record(error) from error

    def _wrong_record(self, error: Exception) -> InputError:
        problem = str(error)
        if isinstance(error, BadLayout):
            problem = f"not laid out as in a {self.format.name} file"
        elif isinstance(error, RecursionError):
            problem = "JSON nested beyond the limit"
        return InputError(f"{self._source.name}, line {self._line}: {problem}")


class _Strays:
    """Records with no agent's marks. They may be a log in a loose format, or noise around an agent's output."""

    def __init__(self, source: Source) -> None:
        self.figure_fields: set[str] = set()
        self.count = 0
        self._source = source
        self._before: deque[Numbered] = deque(maxlen=_RECORDS_KEPT)
        self._reading: Reading | None = None
        self._error: InputError | None = None  # it counts only if the records turn out to be no noise

    def note(self, record: Record) -> None:
        if len(self.figure_fields) < size_limits.BREAKDOWN_ENTRIES:
            self.figure_fields.update(figure_fields(record))

    def add(self, line: int, record: Record) -> None:
        self.count += 1
        self._before.append((line, record))
        if self._reading is None:
            format = first_match(LOOSE_FORMATS, record, self._source)
            self._reading = Reading(format, self._source) if format else None
        try:
            while self._reading and self._before and not self._error:
                self._reading.add(*self._before.popleft())
        except InputError as error:
            self._error = error

    def as_a_log(self) -> Reading | None:
        if self._error:
            raise self._error
        return self._reading


class Router:
    def __init__(self, source: Source, scanner: Scanner) -> None:
        self._source, self._scanner = source, scanner
        self._readings: list[Reading] = []  # in the order in which they began
        self._current: Reading | None = None
        self._latest_strays: deque[tuple[int, Record, _Strays]] = deque()
        self._strays, self._strays_after_text = _Strays(source), _Strays(source)
        self.is_json = False  # a record has begun a line, or has shown its format
        if source.options.format:
            format = format_named(source.options.format, source)
            self._start(format._replace(keeps=any_record))

    def add(self, records: Iterable[Numbered]) -> None:
        source = self._source
        for line, record in records:
            reading = self._current
            if reading is None or not reading.format.keeps(record, source):
                reading = self._reading_for(line, record)
                if reading is None:
                    continue
                self._current = reading
            reading.add(line, record)

    @property
    def ballast(self) -> tuple[bytes, ...]:
        return self._current.format.ballast if self._current else ()

    def readings(self) -> list[Reading]:
        """The readings that count, ending with the current one. A loose log counts only if no agent's output shows."""
        if self._readings:
            return sorted(self._readings, key=lambda reading: reading is self._current)
        log = self._strays.as_a_log()
        # A logger may put its own words before every record. Text that only quotes some is no log.
        is_mostly_records = self._strays_after_text.count >= len(self._scanner.damage.text_lines)
        if log is None and self._source.is_meant and is_mostly_records:
            log = self._strays_after_text.as_a_log()
        return [log] if log else []

    def unread_fields(self) -> set[str]:
        """The token and cost fields of the records that were left out."""
        readings, fields = self.readings(), set()
        for strays in (self._strays, self._strays_after_text):
            if self._readings or not readings or strays.as_a_log() is not readings[0]:
                fields |= strays.figure_fields
                fields.update(*(figure_fields(each) for _, each, owner in self._latest_strays if owner is strays))
        return fields

    def _reading_for(self, line: int, record: Record) -> Reading | None:
        is_first, follows_text = not self.is_json, self._scanner.follows_text
        self.is_json |= not follows_text
        for reading in self._readings:
            if reading.format.keeps(record, self._source):
                return reading

        # Source code that lies in a folder can quote a record, but not at the start of a line.
        if not follows_text or self._source.is_meant or self._readings:
            formats: tuple[Format, ...] = AGENT_FORMATS
            if is_first and not follows_text:
                formats = (RUNS, *formats)
            source = structs.replace(self._source, is_array=self._scanner.is_in_an_array)
            format = first_match(formats, record, source)
            if format:
                return self._start(format)
        self._add_stray(line, record, self._strays_after_text if follows_text else self._strays)
        return None

    def _add_stray(self, line: int, record: Record, strays: _Strays) -> None:
        if not self._readings:
            strays.add(line, record)
        self._latest_strays.append((line, record, strays))
        if len(self._latest_strays) > _RECORDS_KEPT:
            _, oldest, its_strays = self._latest_strays.popleft()
            its_strays.note(oldest)

    def _start(self, format: Format) -> Reading:
        """A format's first records need not bear its marks."""
        reading = self._current = Reading(format, self._source)
        self._readings.append(reading)
        self.is_json = True
        earlier, self._latest_strays = self._latest_strays, deque()
        for line, record, strays in earlier:
            if format is not RUNS and format.keeps(record, self._source):
                reading.add(line, record)
            else:
                self._latest_strays.append((line, record, strays))
        return reading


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
        self._is_a_table = source.options.format == CSV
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
            return FileContent(self._source, {CSV: read(_decoded(self._text), self._source)})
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
        return is_table(_decoded(text[:_START_BYTES]), self._source)

    def _content(self) -> FileContent:
        readings, damage = self._router.readings(), self._damage
        by_format = {
            reading.format.name: reading.contents(damage if reading is readings[-1] else damage.without_the_cut())
            for reading in readings
        }
        if RUNS.name in by_format:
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
