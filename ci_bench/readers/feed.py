"""Reads one file in pieces of any size: recognises its format, and feeds its records to that format's Reader."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from msgspec import structs

from ci_bench.errors import CutOff, EmptyFile, InputError, NotASession
from ci_bench.readers import registry
from ci_bench.readers.format import Content, Format, Reader, Source
from ci_bench.readers.generic import table
from ci_bench.readers.splitter import Numbered, Splitter
from ci_bench.readers.values import BadLayout, BadValue

_RECORDS_TO_TELL = 200  # how far into a file an agent's marks are looked for


class FileContent(NamedTuple):
    source: Source
    format: str
    contents: Sequence[Content]
    skipped_lines: Sequence[int] = ()  # of Run lines, where each one may be a lost run
    has_lost_runs: bool = False  # one of those began as JSON


class Feed:
    def __init__(self, source: Source) -> None:
        self._source = source
        chosen = source.options.format
        self._splitter = Splitter(source.name, "plain text" if chosen == registry.CSV else "unknown")
        self._reading: _Reading | None = None
        self._unrecognised: list[Numbered] = []
        if chosen and chosen != registry.CSV:
            self._reading = _Reading(registry.format_named(chosen, source), source)

    def add(self, data: bytes) -> None:
        """Take the file's next bytes. A half-written last line waits for its rest."""
        was_plain_text = self._splitter.layout == "plain text"
        self._add_records(self._splitter.add(data))
        if self._splitter.layout == "plain text" and not was_plain_text:
            self._stop_unless_a_table()

    def so_far(self) -> FileContent | None:
        """What the finished lines amount to. None until they show a session."""
        reading = self._reading or self._loose_reading()
        if reading is None:
            return None
        content = reading.content(self._splitter)
        return content if content.contents else None

    def finish(self) -> FileContent:
        """The file has ended. Raises NotASession if it held none."""
        self._add_records(self._splitter.add(b"", is_last=True))
        if self._reading is None and not self._unrecognised:
            return self._as_table()
        reading = self._reading or self._loose_reading()
        if reading is None:
            raise self._in_no_format()
        content = reading.content(self._splitter)
        if not content.contents:
            raise self._holds_no_messages(reading.format)
        return content

    def _add_records(self, records: Iterable[Numbered]) -> None:
        records = iter(records)
        if self._reading is None:
            self._reading = self._recognise(records)
        if self._reading:
            self._reading.add(records)

    def _recognise(self, records: Iterable[Numbered]) -> "_Reading | None":
        """Takes records until the format is certain."""
        for line, record in records:
            source = structs.replace(self._source, is_array=self._splitter.is_array)
            formats = registry.AGENT_FORMATS if self._unrecognised else (registry.RUNS, *registry.AGENT_FORMATS)
            self._unrecognised.append((line, record))
            format = registry.first_match(formats, [record], source)
            if format:
                return self._start_reading(format)
            if len(self._unrecognised) == _RECORDS_TO_TELL:
                reading = self._loose_reading()
                if reading is None:
                    raise self._in_no_format()
                return reading
        return None

    def _loose_reading(self) -> "_Reading | None":
        records = [record for _, record in self._unrecognised]
        format = registry.first_match(registry.LOOSE_FORMATS, records, self._source)
        return self._start_reading(format) if format else None

    def _start_reading(self, format: Format) -> "_Reading":
        reading = _Reading(format, self._source)
        reading.add(self._unrecognised)
        return reading

    def _stop_unless_a_table(self) -> None:
        """A long text with no JSON is not read to its end, unless it starts as a table."""
        if self._reading:
            raise self._holds_no_messages(self._reading.format)
        if not table.recognises(self._splitter.plain_text(), self._source):
            raise self._holds_no_records()

    def _as_table(self) -> FileContent:
        text = self._splitter.plain_text()
        if not table.recognises(text, self._source):
            raise self._holds_no_records()
        return FileContent(self._source, registry.CSV, table.read(text, self._source))

    def _holds_no_records(self) -> NotASession:
        broken_lines = self._splitter.damage.broken_lines
        if broken_lines:
            problem = f"the JSON at line {broken_lines[0]} is cut off or damaged; the agent may have been killed"
            return CutOff(f"{self._source.name}: no session: {problem}")
        if self._splitter.plain_text().strip():
            return self._no_session("it is in no recognised format: not JSON, nor CSV with a column such as cost_usd")
        problem = "the file is empty; the agent probably failed before it began, so read its log"
        return EmptyFile(f"{self._source.name}: no session: {problem}")

    def _holds_no_messages(self, format: Format) -> NotASession:
        return self._no_session(f"it holds no {format.name} messages or totals")

    def _in_no_format(self) -> NotASession:
        if self._source.options.plain_messages:
            return self._no_session("neither an agent's file nor a list of {role, content}")
        return self._no_session(
            "the JSON is in no recognised format; "
            "for a step log with other field names, map them under `fields` in thresholds.yaml"
        )

    def _no_session(self, problem: str) -> NotASession:
        return NotASession(f"{self._source.name}: no session: {problem}")


class _Reading:
    """A Reader at work on a file. A wrong value in the file becomes a message that names its line."""

    def __init__(self, format: Format, source: Source) -> None:
        self.format, self._source = format, source
        self._reader: Reader = format.reader(source)
        self._line = 0

    def add(self, records: Iterable[Numbered]) -> None:
        add_record = self._reader.add
        try:
            for self._line, record in records:
                add_record(record, self._line)
        except (BadValue, RecursionError) as error:
            raise self._wrong_record(error) from error

    def content(self, splitter: Splitter) -> FileContent:
        damage = splitter.damage
        try:
            contents = self._reader.contents(damage)
        except BadValue as error:
            raise self._wrong_record(error) from error
        if self.format is not registry.RUNS:
            return FileContent(self._source, self.format.name, contents)
        skipped_lines = sorted(damage.broken_lines + damage.text_lines)
        return FileContent(self._source, self.format.name, contents, skipped_lines, bool(damage.broken_lines))

    def _wrong_record(self, error: Exception) -> InputError:
        problem = str(error)
        if isinstance(error, BadLayout):
            problem = f"not laid out as in a {self.format.name} file"
        elif isinstance(error, RecursionError):
            problem = "JSON nested beyond the limit"
        return InputError(f"{self._source.name}, line {self._line}: {problem}")
