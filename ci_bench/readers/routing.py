"""Hands each record of a file to the Reader of its format. One file can hold the output of several agents."""

from collections import deque
from collections.abc import Iterable, Sequence

from msgspec import structs

from ci_bench import size_limits
from ci_bench.errors import InputError
from ci_bench.readers import registry
from ci_bench.readers.format import Content, Damage, Format, Source
from ci_bench.readers.scanner import Numbered, Scanner
from ci_bench.readers.unread import figure_fields
from ci_bench.readers.values import BadLayout, BadValue, Record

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
            format = registry.first_match(registry.LOOSE_FORMATS, record, self._source)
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
            format = registry.format_named(source.options.format, source)
            self._start(format._replace(keeps=registry.any_record))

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
            formats: tuple[Format, ...] = registry.AGENT_FORMATS
            if is_first and not follows_text:
                formats = (registry.RUNS, *formats)
            source = structs.replace(self._source, is_array=self._scanner.is_in_an_array)
            format = registry.first_match(formats, record, source)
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
            if format is not registry.RUNS and format.keeps(record, self._source):
                reading.add(line, record)
            else:
                self._latest_strays.append((line, record, strays))
        return reading
