"""Opens the user's files within the size limits. A failure to read one becomes a message.

Replaces a file through a draft, so that a crash or a full disk leaves the old file whole.

JSON, and writing any output to a file.
"""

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


# A closed folder, a file that is mounted by itself or, on Windows, one that a reader has open.
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)


class CannotReplace(OSError):
    """No draft can take the file's place. It may still be possible to write into the file."""


def replace_whole(path: Path, pieces: Iterable[bytes], draft_name: str) -> None:
    """A link stays a link, and the file keeps its mode. Its owner and group are kept as far as we may set them."""
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise CannotReplace(errno.EACCES, os.strerror(errno.EACCES))
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    draft = target.with_name(draft_name)
    with _refusals_told_apart():
        file = draft.open("xb")
    try:
        with file:
            if target.exists():
                _copy_permissions(target, draft)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        with _refusals_told_apart():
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
def _refusals_told_apart() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _REFUSALS:
            raise CannotReplace(error.errno, error.strerror) from error
        raise


def append_whole(path: Path, pieces: Iterable[bytes]) -> None:
    """Where the disk is full or the user interrupts, the file is left as it was."""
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


def as_json(value: object, *, indent: int = 2) -> str:
    """An indent of -1 gives one line."""
    return json_for_log(msgspec.json.format(msgspec.json.encode(value), indent=indent).decode())


def write_output(path: Path, content: str | bytes, *, append: bool = False) -> None:
    """A file that is there already is replaced whole, or not at all."""
    data = content.encode(errors="replace") if isinstance(content, str) else content
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        if append or _is_a_stream(path):
            with path.open("ab" if append else "wb") as file:
                file.write(data)
        else:
            _replace(path, data)
    except OSError as error:
        raise CiBenchError(f"{path}: cannot be written: {error.strerror}") from error


def _is_a_stream(path: Path) -> bool:
    """Such as /dev/stdout. Where that leads to a file, whoever has the file open would not see a new one."""
    if not path.is_file():
        return path.exists()
    for ours, stream in ((path, 1), (path, 2), (path.parent, "/dev/fd")):
        with suppress(OSError):
            if os.path.samestat(ours.stat(), os.stat(stream)):  # noqa: PTH116 - it takes a descriptor too
                return True
    return False


def _replace(path: Path, data: bytes) -> None:
    try:
        replace_whole(path, [data], f".ci-bench-{os.urandom(6).hex()}.draft")
    except CannotReplace:
        old_size = path.stat().st_size if path.exists() else 0
        append_whole(path, [data[old_size:]])  # this takes all the room that is needed, before the old text is touched
        with path.open("r+b") as file:
            file.write(data[:old_size])
            file.truncate(len(data))
