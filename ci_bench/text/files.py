"""Opens the user's files within the size limits. A failure to read one becomes a message."""

import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TextIO

from ci_bench import size_limits
from ci_bench.errors import InputError

ENCODING = "utf-8-sig"


def name_of(path: Path | None) -> str:
    return str(path or "standard input")


@contextmanager
def open_bytes(path: Path | None) -> Iterator[io.BufferedReader]:
    """None opens standard input."""
    try:
        if path and path.stat().st_size > size_limits.FILE_BYTES:
            raise InputError(f"{path}: larger than the limit of {size_limits.FILE_BYTES // size_limits.MIB:,} MiB")
        with open(path or sys.stdin.fileno(), "rb", closefd=path is not None) as file:
            yield file
    except OSError as error:
        raise InputError(f"{name_of(path)}: cannot be read: {error.strerror}") from error


@contextmanager
def open_text(path: Path | None, errors: str = "replace") -> Iterator[TextIO]:
    try:
        with open_bytes(path) as file, io.TextIOWrapper(file, ENCODING, errors) as text:
            yield text
    except UnicodeDecodeError:
        raise InputError(f'{name_of(path)}: not UTF-8; save it as UTF-8 (in a spreadsheet, "CSV UTF-8")') from None


def lines_of(file: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, size_limits.LINE_CHARS + 1), ""), 1):
        if len(line) > size_limits.LINE_CHARS:
            raise line_too_long(name, number)
        yield line


def whole_text(file: TextIO, name: str) -> str:
    pieces: list[str] = []
    while piece := file.read(size_limits.MIB):
        pieces.append(piece)
        if len(pieces) * size_limits.MIB > size_limits.DOCUMENT_CHARS:
            raise document_too_large(name)
    return "".join(pieces)


def line_too_long(name: str, number: int) -> InputError:
    return InputError(
        f"{name}, line {number}: longer than the limit of {size_limits.LINE_CHARS // size_limits.MIB} MiB"
    )


def document_too_large(name: str) -> InputError:
    return InputError(f"{name}: larger than the limit of {size_limits.DOCUMENT_CHARS // size_limits.MIB} MiB")
