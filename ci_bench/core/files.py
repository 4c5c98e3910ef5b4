"""Reads the user's files within the size limits, and writes files so that a failure leaves the old content."""

import errno
import io
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TextIO

import msgspec

from ci_bench.core import size_limits
from ci_bench.core.errors import CiBenchError, InputError
from ci_bench.core.text import json_for_log

ENCODING = "utf-8-sig"  # UTF-8, with or without a byte order mark
# From a read-only folder, a file that is mounted by itself or, on Windows, one that a reader has open.
_CANNOT_REPLACE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)
WRITE_ADVICE = "check the path, its permissions and the free disk space"


class CannotReplace(OSError):
    """The file cannot be replaced by renaming another. It may still be possible to write into it."""


def display_name(path: Path | None) -> str:
    return str(path or "standard input")


@contextmanager
def open_bytes(path: Path | None) -> Iterator[io.BufferedReader]:
    """None opens standard input. An OSError, on opening or while reading, becomes an InputError."""
    try:
        if path and path.stat().st_size > size_limits.FILE_BYTES:
            raise _too_large(str(path), size_limits.FILE_BYTES)
        with open(path or sys.stdin.fileno(), "rb", closefd=path is not None) as file:
            yield file
    except OSError as error:
        message = f"{display_name(path)}: cannot be read: {error.strerror}; check the path and its permissions"
        raise InputError(message) from error


@contextmanager
def open_text(path: Path | None, errors: str = "replace") -> Iterator[TextIO]:
    try:
        with open_bytes(path) as file, io.TextIOWrapper(file, ENCODING, errors) as text:
            yield text
    except UnicodeDecodeError:
        raise InputError(f'{display_name(path)}: not UTF-8; save it as UTF-8 (in a spreadsheet, "CSV UTF-8")') from None


def decode_text(data: bytes) -> str:
    """Decodes UTF-8, replacing invalid bytes and dropping a byte order mark."""
    return strip_bom(data.decode(errors="replace"))


def strip_bom(text: str) -> str:
    return text.lstrip("\ufeff")


def iter_lines(file: TextIO, name: str) -> Iterator[str]:
    for number, line in enumerate(iter(partial(file.readline, size_limits.LINE_CHARS + 1), ""), 1):
        if len(line) > size_limits.LINE_CHARS:
            raise line_too_long(name, number)
        yield line


def read_whole_text(file: TextIO, name: str) -> str:
    pieces: list[str] = []
    while piece := file.read(size_limits.MIB):
        pieces.append(piece)
        if len(pieces) * size_limits.MIB > size_limits.DOCUMENT_CHARS:
            raise document_too_large(name)
    return "".join(pieces)


def line_too_long(name: str, number: int) -> InputError:
    return InputError(
        f"{name}, line {number}: longer than the limit of {size_limits.LINE_CHARS // size_limits.MIB} MiB; "
        "check that it is the right file, and that each record has a line of its own"
    )


def document_too_large(name: str) -> InputError:
    return _too_large(name, size_limits.DOCUMENT_CHARS)


def _too_large(name: str, limit: int) -> InputError:
    return InputError(f"{name}: larger than the limit of {limit // size_limits.MIB:,} MiB; split it into smaller files")


def as_json(value: object, *, indent: int = 2) -> str:
    """An indent of -1 gives one line."""
    return json_for_log(msgspec.json.format(msgspec.json.encode(value), indent=indent).decode())


def write_output(path: Path, content: str | bytes, *, append: bool = False) -> None:
    """Writes a command's output. An existing file is replaced whole or not at all."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if append or _is_stream(path):
            with path.open("ab" if append else "wb") as file:
                file.write(data)
        else:
            _overwrite(path, data)
    except OSError as error:
        raise CiBenchError(f"{path}: cannot be written: {error.strerror}; {WRITE_ADVICE}") from error


def _is_stream(path: Path) -> bool:
    """Such as /dev/stdout. Even if that leads to a file, whoever has it open would not see a replacement."""
    if not path.is_file():
        return path.exists()
    for ours, stream in ((path, 1), (path, 2), (path.parent, "/dev/fd")):
        with suppress(OSError):
            if os.path.samestat(ours.stat(), os.stat(stream)):  # noqa: PTH116 - it takes a descriptor too
                return True
    return False


def _overwrite(path: Path, data: bytes) -> None:
    try:
        write_atomically(path, [data])
    except CannotReplace:
        old_size = path.stat().st_size if path.exists() else 0
        append_or_undo(path, [data[old_size:]])  # a full disk fails here, before the old text is touched
        with path.open("r+b") as file:
            file.write(data[:old_size])
            file.truncate(len(data))


def write_atomically(path: Path, pieces: Iterable[bytes], draft_name: str | None = None) -> None:
    """Writes a draft beside the file and renames it. Raises OSError.

    A link stays a link, and the file keeps its mode. Its owner and group are kept as far as we may set them.
    """
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise CannotReplace(errno.EACCES, os.strerror(errno.EACCES))
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    draft = target.with_name(draft_name or f".ci-bench-{os.urandom(6).hex()}.draft")
    with _raising_cannot_replace():
        file = draft.open("xb")
    try:
        with file:
            if target.exists():
                _copy_permissions(target, draft)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        with _raising_cannot_replace():
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)  # half a draft would keep a full disk full


def _copy_permissions(old: Path, draft: Path) -> None:
    status = old.stat()
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(draft, -1, status.st_gid)
            os.chown(draft, status.st_uid, -1)  # only root may
    with suppress(PermissionError):  # some file systems have no modes
        shutil.copystat(old, draft)  # this includes an access list
        os.utime(draft)


@contextmanager
def _raising_cannot_replace() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _CANNOT_REPLACE:
            raise CannotReplace(error.errno, error.strerror) from error
        raise


def append_or_undo(path: Path, pieces: Iterable[bytes]) -> None:
    """If the disk is full or the user interrupts, the file is cut back to its old size."""
    with path.open("ab", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        try:
            for piece in pieces:
                unwritten = memoryview(piece)
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
            os.fsync(file.fileno())
        except BaseException:
            file.truncate(size)
            raise
