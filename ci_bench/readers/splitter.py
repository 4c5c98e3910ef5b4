"""Splits a file into JSON records while its bytes arrive, whether it holds JSON lines or one document."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Literal

from ci_bench import size_limits
from ci_bench.errors import InputError, NotASession
from ci_bench.readers.format import Damage
from ci_bench.readers.values import Record
from ci_bench.text.files import ENCODING, document_too_large, line_too_long

Layout = Literal["unknown", "lines", "document", "plain text"]
Numbered = tuple[int, Record]  # with the line on which it starts

_JSON = json.JSONDecoder()
_DOCUMENT_START = re.compile(r'\[\s*(\{|\]|$)|\{\s*$|\{\s*".*[,{\[]\s*$')
_NEXT_OBJECT = re.compile(r"(?:[\s,\[\]]++|[^{].*+)*+\{")  # skips punctuation, and lines of plain text
_MOST_LINES_BEFORE_JSON = 1000


class Splitter:
    """A line is parsed once its line break has come. A document is parsed at the end of the file."""

    def __init__(self, name: str, layout: Layout = "unknown") -> None:
        self.layout = layout
        self.is_array = False
        self.damage = Damage()
        self._name = name
        self._decoder = io.IncrementalNewlineDecoder(codecs.getincrementaldecoder(ENCODING)("replace"), translate=True)
        self._line_number = 0
        self._preamble: list[str] = []  # the lines before any JSON
        self._waiting = io.StringIO()  # an unfinished line, or all of a document or of plain text

    def add(self, data: bytes, *, is_last: bool = False) -> Iterator[Numbered]:
        text = self._decoder.decode(data, is_last)
        if self.layout in ("unknown", "lines"):
            yield from self._add_lines(self._finished_lines(text, is_last))
        else:
            self._waiting.write(text)

        if self.layout in ("unknown", "lines") and self._waiting.tell() > size_limits.LINE_CHARS:
            raise line_too_long(self._name, self._line_number + 1)
        if self.layout in ("document", "plain text") and self._waiting.tell() > size_limits.DOCUMENT_CHARS:
            raise document_too_large(self._name)
        if self.layout == "document" and is_last:
            yield from self._document(self._take_waiting())

    def plain_text(self) -> str:
        """What the file has held so far, if that was no JSON."""
        rest = self._waiting.getvalue() if self.layout == "plain text" else ""
        return "".join(f"{line}\n" for line in self._preamble) + rest

    def _take_waiting(self) -> str:
        text, self._waiting = self._waiting.getvalue(), io.StringIO()
        return text

    def _finished_lines(self, text: str, is_last: bool) -> list[str]:
        lines, start = [], 0
        while (end := text.find("\n", start)) >= 0:  # several times as fast as str.split on long lines
            lines.append(text[start:end])
            start = end + 1
        unfinished = text[start:]
        if is_last:
            lines.append(unfinished)
            unfinished = ""
        if lines:
            lines[0] = self._take_waiting() + lines[0]
        self._waiting.write(unfinished)
        return lines

    def _add_lines(self, lines: list[str]) -> Iterator[Numbered]:
        for index, line in enumerate(lines):
            self._line_number += 1
            if len(line) > size_limits.LINE_CHARS:
                raise line_too_long(self._name, self._line_number)
            if self.layout == "unknown":
                self.layout = self._layout_shown_by(line)
                if self.layout in ("document", "plain text"):
                    unfinished = self._take_waiting()
                    self._waiting.write("\n".join([*lines[index:], unfinished]))
                    return
            record = self._parse_line(line)
            if record is not None:
                yield self._line_number, record

    def _layout_shown_by(self, line: str) -> Layout:
        if "\0" in line:
            raise NotASession(f"{self._name}: no session: the file is binary or UTF-16, not UTF-8 text")
        if _DOCUMENT_START.match(line.strip()):
            self.is_array = line.lstrip().startswith("[")
            return "document"
        if _without_padding(line).startswith("{"):
            return "lines"
        if self._line_number >= _MOST_LINES_BEFORE_JSON:
            return "plain text"
        self._preamble.append(line)
        return "unknown"

    def _parse_line(self, line: str) -> Record | None:
        damage = self.damage
        if not line.startswith("{"):
            line = _without_padding(line)
            if not line.startswith("{"):
                if line:
                    damage.text_lines.append(self._line_number)
                return None
        try:
            record = _whole_record(line)
        except RecursionError:
            raise self._nested_too_deeply(self._line_number) from None
        except ValueError as error:
            if isinstance(error, json.JSONDecodeError) and not _is_torn(line.rstrip(), error):
                damage.first_typo = damage.first_typo or f"line {self._line_number}, column {error.colno}"
            damage.broken_lines.append(self._line_number)
            damage.is_cut = True
            return None
        damage.is_cut = False
        return record

    def _document(self, text: str) -> Iterator[Numbered]:
        """Objects one by one, so that an array which was cut off still gives those before the cut."""
        line, counted_up_to, end = self._line_number, 0, 0
        while found := _NEXT_OBJECT.match(text, end):
            start = found.end() - 1
            line += text.count("\n", counted_up_to, start)
            counted_up_to = start
            try:
                record, end = _JSON.raw_decode(text, start)
            except RecursionError:
                raise self._nested_too_deeply(line) from None
            except ValueError:
                self.damage.broken_lines.append(line)
                self.damage.is_cut = True
                return
            yield line, record

    def _nested_too_deeply(self, line: int) -> InputError:
        return InputError(f"{self._name}, line {line}: JSON nested beyond the limit")


def _whole_record(line: str) -> Record:
    """What `json.loads` would give for a line that starts with `{`, without its two searches for white space."""
    parsed: tuple[Record, int] = _JSON.raw_decode(line)
    record, end = parsed
    if line[end:].strip():
        raise json.JSONDecodeError("Extra data", line, end)
    return record


def _without_padding(line: str) -> str:
    """Files that were joined can have a byte order mark in the middle, and a crash can leave zeros."""
    return line.lstrip("\ufeff\0 ").lstrip()


def _is_torn(line: str, error: json.JSONDecodeError) -> bool:
    """Whether the line could be the start of a valid one."""
    stops_early = not line.endswith("}") or error.pos >= len(line) or error.msg.startswith("Unterminated")
    return stops_early and '{"'.startswith(line[:2])
