"""Splits a file into JSON records while its bytes arrive.

A line that holds one record and nothing else goes to a fast parser. All that it refuses goes to the Scanner.
"""

import io
from collections.abc import Iterator

import msgspec

from ci_bench import size_limits
from ci_bench.errors import NotASession
from ci_bench.readers.scanner import Numbered, Scanner
from ci_bench.text.files import document_too_large, line_too_long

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
        if start.lstrip(b"\xef\xbb\xbf \t").startswith(b"["):
            if length > size_limits.DOCUMENT_CHARS:
                raise document_too_large(self._name)
        elif length > size_limits.LINE_CHARS:
            if not self._may_be_json:
                raise NotASession(f"{self._name}: no session: it is neither JSON nor a table")
            raise line_too_long(self._name, self.scanner.line)


def _is_only_ballast(line: bytes) -> bool:
    """After a crash, the line may be cut off, or the next record may go on in it."""
    return line.endswith(b"}\n") and b'"usage"' not in line and b'"modelUsage"' not in line
