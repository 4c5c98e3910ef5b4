"""JSON records from a file, whether it holds JSON lines or one document."""

import hashlib
import json
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from ci_bench import limits
from ci_bench.errors import InputError, NotASession

Record = dict[str, Any]

_DECODER = json.JSONDecoder()
_DOCUMENT_START = re.compile(r'\[\s*(\{|\]|$)|\{\s*$|\{\s*".*[,{\[]\s*$')
_NEXT_OBJECT = re.compile(r"(?:[\s,\[\]]++|[^{].*+)*+")  # past punctuation, and lines of plain text
_LINES_BEFORE_JSON = 1000


@contextmanager
def open_text(path: Path | None, errors: str = "replace") -> Iterator[TextIO]:
    """A file, or standard input for None. Failures to read it become messages."""
    name = path or "standard input"
    try:
        if path and path.stat().st_size > limits.FILE_BYTES:
            raise InputError(f"{name}: larger than the limit of {limits.FILE_BYTES // limits.MIB:,} MiB")
        target = path or sys.stdin.fileno()
        with open(target, encoding="utf-8-sig", errors=errors, closefd=bool(path)) as file:
            yield file
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}") from error
    except UnicodeDecodeError:
        raise InputError(f'{name}: not UTF-8; save it as UTF-8 (in a spreadsheet, "CSV UTF-8")') from None


def lines_of(file: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, limits.LINE_CHARS + 1), ""), 1):
        if len(line) > limits.LINE_CHARS:
            raise InputError(f"{name}, line {number}: longer than the limit of {limits.LINE_CHARS // limits.MIB} MiB")
        yield line


def rest_of(file: TextIO, name: str) -> str:
    chunks: list[str] = []
    while chunk := file.read(limits.MIB):
        chunks.append(chunk)
        if len(chunks) * limits.MIB > limits.DOCUMENT_CHARS:
            raise InputError(f"{name}: larger than the limit of {limits.DOCUMENT_CHARS // limits.MIB} MiB")
    return "".join(chunks)


class Source:
    """Iterates once over a file's JSON objects, and notes on the way what it had to pass over."""

    def __init__(self, file: TextIO, name: str, path: Path | None = None) -> None:
        self.name, self.path = name, path
        self.line = 0
        self.keep_later_fields = False
        self.is_array = False
        self.damaged: list[int] = []  # lines that began as JSON and did not parse
        self.cut = False  # the last record is one of them
        self._typo: str | None = None  # the first of them that no crash could have left
        self.preamble: list[str] = []  # text before the first record
        self._file = file
        self._records = self._read()
        self._peeked: list[tuple[int, Record]] = []

    def peek(self) -> Iterator[Record]:
        """Records from the start, which `iter` will give again."""
        yield from [record for _, record in self._peeked]
        for line, record in self._records:
            self._peeked.append((line, record))
            yield record

    def __iter__(self) -> Iterator[Record]:
        for records in (self._peeked, self._records):
            for self.line, record in records:
                yield record

    def refuse_typos(self) -> None:
        """For files that people write, where a skipped line would be a mistake of theirs gone unnoticed."""
        if self._typo:
            raise InputError(f"{self.name}, {self._typo}: not valid JSON")

    def all_text(self) -> str:
        """The content of a file in which no record was found."""
        return "".join(self.preamble) + rest_of(self._file, self.name)

    def _read(self) -> Iterator[tuple[int, Record]]:
        started, number = False, 0
        try:
            for number, line in enumerate(lines_of(self._file, self.name), 1):
                if not started:
                    if "\0" in line:
                        raise NotASession(f"{self.name}: no session: the file is binary or UTF-16, not UTF-8 text")
                    if _DOCUMENT_START.match(line.strip()):
                        self.is_array = line.lstrip().startswith("[")
                        yield from self._document(line + rest_of(self._file, self.name), number)
                        return
                if not line.startswith("{") and not (line := line.lstrip("\ufeff\0 ")).lstrip().startswith("{"):
                    if not started:
                        self.preamble.append(line)
                        if number >= _LINES_BEFORE_JSON:
                            return
                    continue
                started = True
                try:
                    record = _DECODER.decode(line)
                except ValueError as error:
                    if isinstance(error, json.JSONDecodeError) and not _is_torn(line.strip(), error):
                        self._typo = self._typo or f"line {number}, column {error.colno}"
                    self.damaged.append(number)
                    self.cut = True
                else:
                    self.cut = False
                    yield number, record
        except RecursionError:
            raise InputError(f"{self.name}, line {number}: JSON nested beyond the limit") from None

    def _document(self, text: str, line: int) -> Iterator[tuple[int, Record]]:
        """Objects one by one, so that an array which was cut off still gives those before the cut."""
        end = counted = 0
        while (start := _NEXT_OBJECT.match(text, end).end()) < len(text):  # type: ignore[union-attr]
            line, counted = line + text.count("\n", counted, start), start
            try:
                record, end = _DECODER.raw_decode(text, start)
            except ValueError:
                self.damaged.append(line)
                self.cut = True
                return
            yield line, record


def _is_torn(line: str, error: json.JSONDecodeError) -> bool:
    stops_early = not line.endswith("}") or error.pos >= len(line) or error.msg.startswith("Unterminated")
    return stops_early and '{"'.startswith(line[:2])


class Digest:
    """An id for a session whose file gives none. It depends on the records, not on how they were saved."""

    def __init__(self) -> None:
        self._hash = hashlib.sha256()

    def add(self, record: Record) -> "Digest":
        self._hash.update(json.dumps(record, sort_keys=True).encode())
        return self

    def __str__(self) -> str:
        return f"sha256-{self._hash.hexdigest()[:16]}"
