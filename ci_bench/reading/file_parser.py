"""Parses one file as its bytes arrive, and hands each JSON record to the Reader of its format.

A file can hold the output of several agents, mixed with other logs. A CSV file is buffered and parsed at its end.
"""

from collections import deque
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import structs

from ci_bench.agents import AGENTS
from ci_bench.core import parse, size_limits
from ci_bench.core.errors import EmptyFile, InputError, NotASession, TruncatedFile, UnreadSpend
from ci_bench.core.files import decode_text, document_too_large
from ci_bench.core.session import Session
from ci_bench.parsing.reader import FileDamage, Format, ParsedItem, SessionPart, Source
from ci_bench.parsing.records import NumberedRecord, RecordSplitter
from ci_bench.parsing.values import BadLayout, BadValue, Record, format_field_names, spend_field_paths
from ci_bench.reading import otel
from ci_bench.reading.own_logs import is_csv, is_message, is_run_line, is_step, read_csv

_MAX_BUFFERED_RECORDS = 200  # kept for a format that only a later record reveals
_SNIFF_BYTES = 64 * 1024  # enough to tell whether a file is CSV


def _any_record(record: Record, source: Source) -> bool:
    return True


# The formats, in the order in which they are tried. Run lines are recognised only by a file's first record.
RUNS = Format("runs", "reading.own_logs.RunLinesReader", is_run_line, _any_record)
AGENT_FORMATS = (*(format for agent in AGENTS for format in agent.formats), *otel.FORMATS)
# Many unrelated records could pass for these, so they apply only to a file in which none of the above is found.
_MESSAGES = Format("messages", "reading.own_logs.MessageListReader", is_message)
_FALLBACK_FORMATS = (_MESSAGES, Format("steps", "reading.log_runs.OwnLogReader", is_step))
_CSV = "csv"  # it has no JSON records, and so no Reader


def get_format(name: str, source: Source) -> Format:
    formats = {each.name: each for each in (*AGENT_FORMATS, RUNS, *_FALLBACK_FORMATS)}
    if not source.options.plain_messages:
        del formats[_MESSAGES.name]
    if name not in formats:
        raise InputError(f"unknown format {name!r}; choose from {', '.join([*formats, _CSV])}")
    return formats[name]


def _recognise_format(formats: tuple[Format, ...], record: Record, source: Source) -> Format | None:
    return next((format for format in formats if format.recognises(record, source)), None)


class FileContent(NamedTuple):
    source: Source
    by_format: dict[str, Sequence[ParsedItem]]
    skipped_lines: Sequence[int] = ()  # only in a file of Run lines, where each may be a lost run
    has_lost_runs: bool = False  # a skipped line began as JSON

    @property
    def format(self) -> str:
        return ", ".join(self.by_format)

    @property
    def contents(self) -> list[ParsedItem]:
        return [content for contents in self.by_format.values() for content in contents]


class CheckedReader:
    """Wraps a format's Reader, so that a bad value becomes an error that names the file and the line."""

    def __init__(self, format: Format, source: Source) -> None:
        self.format, self._source = format, source
        self.accepts = format.accepts or format.recognises
        self._reader = format.reader(source)
        self._line = 0

    def add(self, line: int, record: Record) -> None:
        self._line = line
        try:
            self._reader.add(record, line)
        except (BadValue, RecursionError) as error:
            raise self._input_error(error) from error

    def contents(self, damage: FileDamage) -> Sequence[ParsedItem]:
        try:
            return self._reader.contents(damage)
        except BadValue as error:
            raise self._input_error(error) from error

    def _input_error(self, error: Exception) -> InputError:
        problem = parse.with_advice(error, "correct or remove that record")
        if isinstance(error, BadLayout):
            problem = f"this record does not fit the format {self.format.name}; give the file as the agent wrote it"
        elif isinstance(error, RecursionError):
            problem = "the JSON is nested deeper than the limit; check that it is the right file"
        return InputError(f"{self._source.name}, line {self._line}: {problem}")


class _Fallback:
    """Reads the records of no agent's format as a step log or message list, in case the file has nothing else."""

    def __init__(self, source: Source) -> None:
        self.count = 0
        self.spend_fields: set[str] = set()  # of the records that have left the parser's buffer
        self._source = source
        self._pending: deque[NumberedRecord] = deque(maxlen=_MAX_BUFFERED_RECORDS)
        self._reader: CheckedReader | None = None
        self._error: InputError | None = None

    def add(self, line: int, record: Record) -> None:
        self.count += 1
        self._pending.append((line, record))
        if self._reader is None and (format := _recognise_format(_FALLBACK_FORMATS, record, self._source)):
            self._reader = CheckedReader(format, self._source)
        try:
            while self._reader and self._pending and not self._error:
                self._reader.add(*self._pending.popleft())
        except InputError as error:
            self._error = error  # raised later, since the records may be mere noise around an agent's output

    def reader(self) -> CheckedReader | None:
        if self._error:
            raise self._error
        return self._reader


class FileParser:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._splitter = RecordSplitter(source.name)
        self._scanner = self._splitter.scanner
        self._is_json = False  # a record has started a line, or has revealed its format
        self._force_csv = source.options.format == _CSV
        self._csv_buffer: bytearray | None = bytearray()  # None once the file cannot be CSV
        self._readers: list[CheckedReader] = []  # in the order in which their formats appeared
        self._current: CheckedReader | None = None
        self._fallback = _Fallback(source)
        self._prefixed_fallback = _Fallback(source)  # for records that follow other text on their line
        self._unclaimed: deque[tuple[int, Record, _Fallback]] = deque()  # the latest records that no Reader accepted
        if source.options.format and not self._force_csv:
            self._start_reader(get_format(source.options.format, source)._replace(accepts=_any_record))

    def add(self, data: bytes) -> None:
        """Takes the file's next bytes. A half-written last line waits for the rest."""
        if not self._force_csv:
            self.add_records(self._splitter.add(data))
            self._splitter.ignored_prefixes = self._current.format.ignored_prefixes if self._current else ()
        if self._csv_buffer is not None:
            self._buffer_csv(self._csv_buffer, data)

    def add_records(self, records: Iterable[NumberedRecord]) -> None:
        source = self._source
        for line, record in records:
            reader = self._current
            if reader is None or not reader.accepts(record, source):
                reader = self._find_reader(line, record)
                if reader is None:
                    continue
                self._current = reader
            reader.add(line, record)

    def so_far(self) -> FileContent | None:
        """Returns the content of the complete lines, or None if they hold no session yet."""
        content = self._build_content()
        return content if content.contents else None

    def finish(self) -> FileContent:
        """Returns the content of the whole file. Raises NotASession if it holds none."""
        self.add_records(self._splitter.add(b"", is_last=True))
        if self._csv_buffer is not None and self._looks_like_csv(self._csv_buffer):
            return FileContent(self._source, {_CSV: read_csv(_decode(self._csv_buffer), self._source)})
        content = self.so_far()
        if content is None:
            raise self._no_session_error()
        return content

    def _buffer_csv(self, buffer: bytearray, data: bytes) -> None:
        is_time_to_sniff = len(buffer) < _SNIFF_BYTES <= len(buffer) + len(data)
        buffer += data
        if self._is_json or (is_time_to_sniff and not self._looks_like_csv(buffer)):
            self._csv_buffer = None
        elif len(buffer) > size_limits.DOCUMENT_CHARS:
            raise document_too_large(self._source.name)

    def _looks_like_csv(self, buffer: bytearray) -> bool:
        return not self._is_json and is_csv(_decode(buffer[:_SNIFF_BYTES]), self._source)

    def _find_reader(self, line: int, record: Record) -> CheckedReader | None:
        """Returns the Reader for a record, starting one if its format is new. Without one, sets the record aside."""
        is_first, follows_text = not self._is_json, self._scanner.follows_text
        self._is_json |= not follows_text
        for reader in self._readers:
            if reader.accepts(record, self._source):
                return reader

        # Source code in a folder can quote a record, but not at the start of a line.
        if not follows_text or self._source.is_explicit or self._readers:
            formats = (RUNS, *AGENT_FORMATS) if is_first and not follows_text else AGENT_FORMATS
            source = structs.replace(self._source, is_array=self._scanner.in_array)
            if format := _recognise_format(formats, record, source):
                return self._start_reader(format)
        self._set_aside(line, record, self._prefixed_fallback if follows_text else self._fallback)
        return None

    def _start_reader(self, format: Format) -> CheckedReader:
        """Starts a Reader and replays the unclaimed records to it: a format's first records need not identify it."""
        # With `--format csv` only protobuf gets here, and is read as if it had no path or options.
        reader = self._current = CheckedReader(format, Source(None) if self._force_csv else self._source)
        self._readers.append(reader)
        self._is_json = True
        earlier, self._unclaimed = self._unclaimed, deque()
        for line, record, fallback in earlier:
            if format is not RUNS and reader.accepts(record, self._source):
                reader.add(line, record)
            else:
                self._unclaimed.append((line, record, fallback))
        return reader

    def _set_aside(self, line: int, record: Record, fallback: _Fallback) -> None:
        if not self._readers:
            fallback.add(line, record)
        self._unclaimed.append((line, record, fallback))
        if len(self._unclaimed) > _MAX_BUFFERED_RECORDS:
            _, oldest, owner = self._unclaimed.popleft()
            if len(owner.spend_fields) < size_limits.BREAKDOWN_ENTRIES:
                owner.spend_fields.update(spend_field_paths(oldest))

    def _build_content(self) -> FileContent:
        readers, damage = self._chosen_readers(), self._scanner.damage
        by_format = {
            reader.format.name: reader.contents(damage if reader is readers[-1] else damage.without_truncation())
            for reader in readers
        }
        if RUNS.name in by_format:
            return FileContent(self._source, by_format, damage.skipped_lines, bool(damage.broken_lines))
        unread = self._unread_fields(readers)
        by_format = {name: [_add_unread(each, unread) for each in found] for name, found in by_format.items() if found}
        return FileContent(self._source, by_format)

    def _chosen_readers(self) -> list[CheckedReader]:
        """Returns the Readers whose results count, the current one last. A fallback counts only if it is alone."""
        if self._readers:
            return sorted(self._readers, key=lambda reader: reader is self._current)
        reader = self._fallback.reader()
        # A logger may prefix every record with text. Text that only quotes a few records is not a log.
        is_mostly_records = self._prefixed_fallback.count >= len(self._scanner.damage.text_lines)
        if reader is None and self._source.is_explicit and is_mostly_records:
            reader = self._prefixed_fallback.reader()
        return [reader] if reader else []

    def _unread_fields(self, chosen: list[CheckedReader]) -> set[str]:
        """Returns the token and cost fields of the records that none of the chosen Readers got."""
        fields: set[str] = set()
        for fallback in (self._fallback, self._prefixed_fallback):
            if self._readers or not chosen or fallback.reader() is not chosen[0]:
                fields |= fallback.spend_fields
                fields.update(*(spend_field_paths(record) for _, record, owner in self._unclaimed if owner is fallback))
        return fields

    def _no_session_error(self) -> NotASession:
        readers, damage = self._chosen_readers(), self._scanner.damage
        unread = self._unread_fields(readers)
        kind = UnreadSpend if unread or damage.broken_lines else NotASession
        if readers:
            problem = f"it holds no {readers[0].format.name} messages or totals; check that the agent ran"
        elif damage.broken_lines and not self._is_json:
            kind, line = TruncatedFile, damage.broken_lines[0]
            problem = f"the JSON at line {line} is cut off or damaged; check whether the agent was killed"
        elif self._is_json and self._source.options.plain_messages:
            problem = "it is in no recognised format; give an agent's session file, or a list of {role, content}"
        elif self._is_json:
            has = f", though it has {format_field_names(unread)}" if unread else ""
            problem = (
                f"the JSON is in no recognised format{has}; "
                "give an agent's session file, or map your own log's field names under `fields` in thresholds.yaml"
            )
        elif damage.text_lines or self._force_csv or unread:
            problem = (
                "it is in no recognised format; give an agent's JSON session file, or a CSV file with a column such "
                "as `cost_usd` (map other column names under `fields` in thresholds.yaml)"
            )
        else:
            kind, problem = EmptyFile, "the file is empty; read the agent's log, since it probably failed to start"
        return kind(f"{self._source.name}: no session: {problem}")


def _add_unread(content: ParsedItem, fields: set[str]) -> ParsedItem:
    if fields and isinstance(content, SessionPart):
        return structs.replace(content, session=_add_unread(content.session, fields))
    if fields and isinstance(content, Session):
        return structs.replace(content, unread_fields=content.unread_fields | fields)
    return content


def _decode(data: bytearray) -> str:
    return decode_text(bytes(data)).replace("\r\n", "\n").replace("\r", "\n")
