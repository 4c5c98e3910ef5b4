"""Splits a file into JSON records as its bytes arrive.

A line that holds exactly one record goes to a fast parser. Everything else goes to the RecordScanner, which finds
records that are indented, in arrays, several on a line, or amid a program's other output.
"""

import io
import json
import re
from collections.abc import Iterator

import msgspec

from ci_bench.core import size_limits
from ci_bench.core.errors import InputError, NotASession, UnreadSpend
from ci_bench.core.files import document_too_large, line_too_long
from ci_bench.parsing.reader import FileDamage
from ci_bench.parsing.values import Record

NumberedRecord = tuple[int, Record]  # a record, after the line on which it starts

_parse_record = msgspec.json.Decoder(dict).decode
_JSON = json.JSONDecoder()
# Files that were concatenated or logged can have a byte-order mark in the middle, where no codec would remove it. One
# inside a JSON string is data, so it is skipped only between records.
_BOM = "\ufeff"
# GitHub's logs start each line with the time. `gh run view --log` puts the job and the step before that.
_LOG_PREFIX = re.compile(rf"(?m)^(?:[^\t\n]*+\t[^\t\n]*+\t)?{_BOM}?\d{{4}}-\d\d-\d\dT[\d:.]+Z ")
_NOT_A_SEPARATOR = re.compile(rf"[^\s,\[\]{_BOM}\0]")  # a crash can leave zeros
_RECORD_START = re.compile(r'\{\s*(["}]|\Z)')
# The lookbehinds rule out a bracket that opens a nested value of a larger record.
_RECORD_AFTER_TEXT = re.compile(r'(?<!":)(?<!": )(?<![,\[])(?<!\}, )\[?(\{)[ \t]*("|$)')
_NO_TEXT_FOLLOWS = re.compile(r"[ \t\]]*(\n|\Z|,? ?\{)")
_SPEND_IN_TEXT = re.compile(r"""(?i)(tokens?|token_?count|cost|usd)\\?["']\s*:\s*[\d{]""")
_ALWAYS_RETRY_CHARS = 64 * 1024
_SHORT_TEXT_CHARS = 256 * 1024


class _PartialRecord(Exception):
    """The text so far ends within a record."""


class RecordSplitter:
    def __init__(self, name: str) -> None:
        self.scanner = RecordScanner(name)
        self.ignored_prefixes: tuple[bytes, ...] = ()  # see Format
        self._name = name
        self._partial_line = bytearray()
        self._may_be_json = False

    def add(self, data: bytes, *, is_last: bool = False) -> Iterator[NumberedRecord]:
        """Yields the records that these bytes complete. A line is parsed once its line break has arrived."""
        scanner, lines = self.scanner, io.BytesIO(self._take_complete_lines(data, is_last))
        rest = b""
        if not scanner.has_partial_record:
            scanner.follows_text = False
            for line in lines:
                if line.startswith(self.ignored_prefixes) and _is_safe_to_skip(line):
                    scanner.damage.is_truncated = False
                    scanner.line += 1
                    continue
                try:
                    record = _parse_record(line)
                except (ValueError, RecursionError):  # also for the half emoji that Node writes when it cuts a string
                    rest = line
                    break
                scanner.damage.is_truncated = False
                yield scanner.line, record
                scanner.line += 1
        rest += lines.read()
        if rest or is_last:
            yield from scanner.add(rest.decode(errors="replace"), is_last=is_last)

    def _take_complete_lines(self, data: bytes, is_last: bool) -> bytes:
        end = len(data) if is_last else data.rfind(b"\n") + 1
        self._may_be_json = self._may_be_json or b"{" in data
        first_line_end = data.find(b"\n") + 1 or len(data)
        self._check_length(self._partial_line[:80] + data[:80], len(self._partial_line) + first_line_end)
        if not end and not is_last:
            self._partial_line += data
            return b""
        lines = b"".join((self._partial_line, memoryview(data)[:end]))
        self._partial_line = bytearray(data[end:])
        return lines

    def _check_length(self, start: bytearray, length: int) -> None:
        """Applies the limit for a line, or the one for a document if the line is an array."""
        if start.lstrip(f"{_BOM} \t".encode()).startswith(b"["):
            if length > size_limits.DOCUMENT_CHARS:
                raise document_too_large(self._name)
        elif length > size_limits.LINE_CHARS:
            if not self._may_be_json:
                raise NotASession(
                    f"{self._name}: no session: it is neither JSON nor CSV; give the agent's session file"
                )
            raise line_too_long(self._name, self.scanner.line)


def _is_safe_to_skip(line: bytes) -> bool:
    """After a crash, a line may be cut off, or the next record may continue on it."""
    return line.endswith(b"}\n") and b'"usage"' not in line and b'"modelUsage"' not in line


class RecordScanner:
    def __init__(self, name: str) -> None:
        self.damage = FileDamage()
        self.line = 1  # the one that is being read
        self.in_array = False
        self.follows_text = False  # the last record had other text before it on its line
        self._name = name
        self._pending: list[str] = []  # from the start of an unfinished record
        self._pending_length = 0
        self._retry_at_length = 0
        self._repairs = 0  # in the text that is being scanned

    @property
    def has_partial_record(self) -> bool:
        return bool(self._pending)

    def add(self, lines: str, *, is_last: bool) -> Iterator[NumberedRecord]:
        """Takes whole lines. A long partial record is parsed again only when its length has doubled."""
        lines = lines.replace("\r\n", "\n").replace("\r", "\n")
        self._pending.append(_LOG_PREFIX.sub("", lines) if "Z " in lines else lines)
        self._pending_length += len(self._pending[-1])
        if self._pending_length > size_limits.DOCUMENT_CHARS:
            raise document_too_large(self._name)
        if _ALWAYS_RETRY_CHARS < self._pending_length < self._retry_at_length and not is_last:
            return
        text, self._pending = "".join(self._pending), []
        self._pending_length = self._retry_at_length = 0
        yield from self._scan(text, is_last)

    def _scan(self, text: str, is_last: bool) -> Iterator[NumberedRecord]:
        position = counted_up_to = self._repairs = 0
        while found := _NOT_A_SEPARATOR.search(text, position):
            start = found.start()
            between = text[position:start]
            self._track_array(between)
            if "\n" in between or not position:
                self.follows_text = False
            self.line += text.count("\n", counted_up_to, start)
            counted_up_to = start
            try:
                record, position = self._read_at(text, start, is_last)
            except _PartialRecord:
                self._pending = [" " * _indent_at(text, start) + text[start:]]
                self._pending_length = len(self._pending[0])
                self._retry_at_length = 2 * self._pending_length
                return
            if record is not None:
                self.damage.is_truncated = False
                yield self.line, record
        self._track_array(text[position:])
        self.line += text.count("\n", counted_up_to)

    def _track_array(self, between: str) -> None:
        if "[" in between or "]" in between:
            self.in_array = between.rfind("[") > between.rfind("]")

    def _read_at(self, text: str, start: int, is_last: bool) -> tuple[Record | None, int]:
        """Returns the record at `start`, if there is one, and the position from which to continue."""
        if not _RECORD_START.match(text, start):
            return self._read_text_line(text, start, is_last)
        try:
            return self._parse(text, start, is_last)
        except ValueError as error:
            next_record = self._record_after_text(text, start, is_last)
            self._add_broken_record(text, start, error)
            return next_record or (None, _end_of_block(text, start))

    def _parse(self, text: str, start: int, is_last: bool) -> tuple[Record, int]:
        """No string spans lines, so a record that is only incomplete fails at the very end of the text."""
        try:
            return _JSON.raw_decode(text, start)
        except RecursionError:
            problem = "the JSON is nested deeper than the limit; check that it is the right file"
            raise InputError(f"{self._name}, line {self.line}: {problem}") from None
        except json.JSONDecodeError as error:
            if error.pos == len(text) and not is_last:
                raise _PartialRecord from None
            self._count_repair(text)
            raise

    def _count_repair(self, text: str) -> None:
        """Each can take a pass over the whole text, so many of them in a long text would take quadratic time."""
        self._repairs += 1
        if self._repairs > size_limits.DAMAGED_RECORDS and len(text) > _SHORT_TEXT_CHARS:
            raise UnreadSpend(
                f"{self._name}, line {self.line}: no session: more than the limit of {size_limits.DAMAGED_RECORDS} "
                "damaged records in one place; save the agent's output apart from other text"
            )

    def _read_text_line(self, text: str, start: int, is_last: bool) -> tuple[Record | None, int]:
        self.in_array = False
        end = _end_of_line(text, start)
        found = self._record_after_text(text, start, is_last)
        line = text[start:end]
        if found:
            return found
        if line.startswith("{"):
            self._add_typo(f"line {self.line}, column {start - _start_of_line(text, start) + 2}")
        if mentions_spend(line):
            self.damage.broken_lines.append(self.line)
        else:
            self.damage.text_lines.append(self.line)
        return None, end

    def _record_after_text(self, text: str, start: int, is_last: bool) -> tuple[Record, int] | None:
        """Finds a record later on this line. Stderr or a killed writer can leave a line without its line break."""
        end_of_line = _end_of_line(text, start)
        first_brace = text.find("{", start + 1, end_of_line)
        found = _RECORD_AFTER_TEXT.search(text, first_brace - 1, end_of_line) if first_brace > 0 else None
        if found is None or found.start(1) == start or not _RECORD_START.match(text, found.start(1)):
            return None
        try:
            record, end = self._parse(text, found.start(1), is_last)
        except ValueError:
            return None
        self.follows_text = True
        if text.find("{", end, end_of_line) > 0:
            self._count_repair(text)
        return (record, end) if _NO_TEXT_FOLLOWS.match(text, end) else None

    def _add_broken_record(self, text: str, start: int, error: ValueError) -> None:
        self.damage.broken_lines.append(self.line)
        self.damage.is_truncated = True
        if isinstance(error, json.JSONDecodeError) and not _is_cut_off(text, start, error):
            line = self.line + text.count("\n", start, error.pos)
            self._add_typo(f"line {line}, column {error.colno}")

    def _add_typo(self, position: str) -> None:
        self.damage.first_typo = self.damage.first_typo or position


def mentions_spend(text: str) -> bool:
    """Whether text that is not valid JSON looks like the remains of a record with usage."""
    return ":" in text and _SPEND_IN_TEXT.search(text) is not None


def _start_of_line(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def _end_of_line(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def _indent_at(text: str, position: int) -> int:
    before = text[_start_of_line(text, position) : position]
    return len(before) - len(before.lstrip())


def _end_of_block(text: str, start: int) -> int:
    """Returns the end of a broken record. Lines that are indented further belong to it."""
    next_block = re.compile(rf"\n[ \t]{{0,{_indent_at(text, start)}}}[^\s}}]").search(text, start)
    return next_block.start() if next_block else len(text)


def _is_cut_off(text: str, start: int, error: json.JSONDecodeError) -> bool:
    """Whether a crash could have left this: the start of a valid record, with no error in it."""
    block = text[start : _end_of_block(text, start)].rstrip()
    ends_in_string = error.msg.startswith("Unterminated") or text[error.pos : error.pos + 1] == "\n"
    return ends_in_string or not block.endswith("}") or error.pos >= start + len(block)
