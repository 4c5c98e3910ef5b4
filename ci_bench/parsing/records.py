"""Finds the JSON records in untidy text: indented, in arrays, several on a line, or amid a program's other output.

Splits a file into JSON records while its bytes arrive.

A line that holds one record and nothing else goes to a fast parser. All that it refuses goes to the Scanner.
"""

import io
import json
import re
from collections.abc import Iterator

import msgspec

from ci_bench.core import size_limits
from ci_bench.core.errors import InputError, NotASession
from ci_bench.core.files import document_too_large, line_too_long
from ci_bench.parsing.reader import Damage
from ci_bench.parsing.unread import shows_a_figure
from ci_bench.parsing.values import Record

Numbered = tuple[int, Record]  # with the line on which it starts

_JSON = json.JSONDecoder()
# Files that were concatenated or logged can have a byte-order mark in the middle, where no codec would remove it. One
# inside a JSON string is data, so it is skipped only between records.
_BOM = "\ufeff"
# GitHub's logs start each line with the time. `gh run view --log` puts the job and the step before that.
_LOG_PREFIX = re.compile(rf"(?m)^(?:[^\t\n]*+\t[^\t\n]*+\t)?{_BOM}?\d{{4}}-\d\d-\d\dT[\d:.]+Z ")
_BETWEEN_RECORDS = re.compile(rf"[^\s,\[\]{_BOM}\0]")  # a crash can leave zeros
_RECORD_START = re.compile(r'\{\s*(["}]|\Z)')
# What stands before the bracket shows that it does not open a part of a larger record.
_RECORD_AFTER_TEXT = re.compile(r'(?<!":)(?<!": )(?<![,\[])(?<!\}, )\[?(\{)[ \t]*("|$)')
_NO_TEXT_FOLLOWS = re.compile(r"[ \t\]]*(\n|\Z|,? ?\{)")
_SMALL = 64 * 1024


class _Unfinished(Exception):
    """The text so far ends within a record."""


class Scanner:
    def __init__(self, name: str) -> None:
        self.damage = Damage()
        self.line = 1  # the one that is being read
        self.is_in_an_array = False
        self.follows_text = False  # the last record had other text before it on its line
        self._name = name
        self._waiting: list[str] = []  # from the start of an unfinished record
        self._waiting_length = 0
        self._worth_a_try_at = 0

    @property
    def is_within_a_record(self) -> bool:
        return bool(self._waiting)

    def add(self, lines: str, *, is_last: bool) -> Iterator[Numbered]:
        """Takes whole lines. A long record is tried again only once twice as much of it has come."""
        lines = lines.replace("\r\n", "\n").replace("\r", "\n")
        self._waiting.append(_LOG_PREFIX.sub("", lines) if "Z " in lines else lines)
        self._waiting_length += len(self._waiting[-1])
        if self._waiting_length > size_limits.DOCUMENT_CHARS:
            raise document_too_large(self._name)
        if _SMALL < self._waiting_length < self._worth_a_try_at and not is_last:
            return
        text, self._waiting = "".join(self._waiting), []
        self._waiting_length = self._worth_a_try_at = 0
        yield from self._scan(text, is_last)

    def _scan(self, text: str, is_last: bool) -> Iterator[Numbered]:
        position = counted_up_to = 0
        while found := _BETWEEN_RECORDS.search(text, position):
            start = found.start()
            between = text[position:start]
            self._note_brackets(between)
            if "\n" in between or not position:
                self.follows_text = False
            self.line += text.count("\n", counted_up_to, start)
            counted_up_to = start
            try:
                record, position = self._read_at(text, start, is_last)
            except _Unfinished:
                self._waiting = [" " * _indent_at(text, start) + text[start:]]
                self._waiting_length = len(self._waiting[0])
                self._worth_a_try_at = 2 * self._waiting_length
                return
            if record is not None:
                self.damage.is_cut = False
                yield self.line, record
        self._note_brackets(text[position:])
        self.line += text.count("\n", counted_up_to)

    def _note_brackets(self, between: str) -> None:
        if "[" in between or "]" in between:
            self.is_in_an_array = between.rfind("[") > between.rfind("]")

    def _read_at(self, text: str, start: int, is_last: bool) -> tuple[Record | None, int]:
        """Returns a record if there is one, and the position from which to go on."""
        if not _RECORD_START.match(text, start):
            return self._read_text_line(text, start, is_last)
        try:
            return self._parse(text, start, is_last)
        except ValueError as error:
            after_a_crash = self._record_after_text(text, start, is_last)
            self._note_broken_record(text, start, error)
            return after_a_crash or (None, _end_of_block(text, start))

    def _parse(self, text: str, start: int, is_last: bool) -> tuple[Record, int]:
        """No string spans lines, so a record that merely goes on fails at the very end of the text."""
        try:
            return _JSON.raw_decode(text, start)
        except RecursionError:
            raise InputError(f"{self._name}, line {self.line}: JSON nested beyond the limit") from None
        except json.JSONDecodeError as error:
            if error.pos == len(text) and not is_last:
                raise _Unfinished from None
            raise

    def _read_text_line(self, text: str, start: int, is_last: bool) -> tuple[Record | None, int]:
        self.is_in_an_array = False
        end = _end_of_line(text, start)
        found = self._record_after_text(text, start, is_last)
        line = text[start:end]
        if found:
            return found
        if line.startswith("{"):
            self._note_typo(f"line {self.line}, column {start - _start_of_line(text, start) + 2}")
        if shows_a_figure(line):
            self.damage.broken_lines.append(self.line)
        else:
            self.damage.text_lines.append(self.line)
        return None, end

    def _record_after_text(self, text: str, start: int, is_last: bool) -> tuple[Record, int] | None:
        """Stderr, or a writer that was killed, can leave a line unfinished, and the next record then goes on in it."""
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
        return (record, end) if _NO_TEXT_FOLLOWS.match(text, end) else None

    def _note_broken_record(self, text: str, start: int, error: ValueError) -> None:
        self.damage.broken_lines.append(self.line)
        self.damage.is_cut = True
        if isinstance(error, json.JSONDecodeError) and not _is_torn(text, start, error):
            line = self.line + text.count("\n", start, error.pos)
            self._note_typo(f"line {line}, column {error.colno}")

    def _note_typo(self, place: str) -> None:
        self.damage.first_typo = self.damage.first_typo or place


def _start_of_line(text: str, position: int) -> int:
    return text.rfind("\n", 0, position) + 1


def _end_of_line(text: str, position: int) -> int:
    end = text.find("\n", position)
    return len(text) if end < 0 else end


def _indent_at(text: str, position: int) -> int:
    before = text[_start_of_line(text, position) : position]
    return len(before) - len(before.lstrip())


def _end_of_block(text: str, start: int) -> int:
    """The lines that are indented further are parts of the broken record, and no records of their own."""
    next_block = re.compile(rf"\n[ \t]{{0,{_indent_at(text, start)}}}[^\s}}]").search(text, start)
    return next_block.start() if next_block else len(text)


def _is_torn(text: str, start: int, error: json.JSONDecodeError) -> bool:
    """Whether a crash could have left this: a valid record's start, with nothing wrong in it."""
    block = text[start : _end_of_block(text, start)].rstrip()
    is_within_a_string = error.msg.startswith("Unterminated") or text[error.pos : error.pos + 1] == "\n"
    return is_within_a_string or not block.endswith("}") or error.pos >= start + len(block)


_parse_record = msgspec.json.Decoder(dict).decode


class Splitter:
    def __init__(self, name: str) -> None:
        self.scanner = Scanner(name)
        self.ballast: tuple[bytes, ...] = ()  # see Format
        self._name = name
        self._unfinished_line = bytearray()
        self._may_be_json = False

    def add(self, data: bytes, *, is_last: bool = False) -> Iterator[Numbered]:
        """A line is parsed once its line break has come."""
        scanner, lines = self.scanner, io.BytesIO(self._finished_lines(data, is_last))
        untidy = b""
        if not scanner.is_within_a_record:
            scanner.follows_text = False
            for line in lines:
                if line.startswith(self.ballast) and _is_only_ballast(line):
                    scanner.damage.is_cut = False
                    scanner.line += 1
                    continue
                try:
                    record = _parse_record(line)
                except (ValueError, RecursionError):  # as for the half emoji that Node writes when it cuts a string
                    untidy = line
                    break
                scanner.damage.is_cut = False
                yield scanner.line, record
                scanner.line += 1
        untidy += lines.read()
        if untidy or is_last:
            yield from scanner.add(untidy.decode(errors="replace"), is_last=is_last)

    def _finished_lines(self, data: bytes, is_last: bool) -> bytes:
        end = len(data) if is_last else data.rfind(b"\n") + 1
        self._may_be_json = self._may_be_json or b"{" in data
        first_line_end = data.find(b"\n") + 1 or len(data)
        self._check_length(self._unfinished_line[:80] + data[:80], len(self._unfinished_line) + first_line_end)
        if not end and not is_last:
            self._unfinished_line += data
            return b""
        lines = b"".join((self._unfinished_line, memoryview(data)[:end]))
        self._unfinished_line = bytearray(data[end:])
        return lines

    def _check_length(self, start: bytearray, length: int) -> None:
        """An array on one line is a whole document."""
        if start.lstrip(f"{_BOM} \t".encode()).startswith(b"["):
            if length > size_limits.DOCUMENT_CHARS:
                raise document_too_large(self._name)
        elif length > size_limits.LINE_CHARS:
            if not self._may_be_json:
                raise NotASession(f"{self._name}: no session: it is neither JSON nor a table")
            raise line_too_long(self._name, self.scanner.line)


def _is_only_ballast(line: bytes) -> bool:
    """After a crash, the line may be cut off, or the next record may go on in it."""
    return line.endswith(b"}\n") and b'"usage"' not in line and b'"modelUsage"' not in line
