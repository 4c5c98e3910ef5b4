"""Finds the files behind what the user typed: expands folders and globs, and unpacks archives and compressed files.

Nothing is unpacked to disk, and the size limits apply to the unpacked bytes.
"""

import glob
import io
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct, field, structs

from ci_bench.core import size_limits
from ci_bench.core.errors import ArchiveTooLarge, InputError, NoSession, TruncatedFile
from ci_bench.core.files import document_too_large, open_bytes
from ci_bench.core.text import without_secrets
from ci_bench.parsing.archives import PIECE_BYTES, Allowance, Read, pieces_of, tar_members, zip_members
from ci_bench.parsing.reader import Source

STANDARD_INPUT = "-"
_IGNORED_FOLDERS = {".git", ".ci-bench", ".venv", "node_modules", "__MACOSX"}
_ZIP_MAGIC = re.compile(rb"PK(\x03\x04|\x05\x06)")
_TAR_MAGIC = re.compile(rb"(?s).{257}ustar(\x0000|  \x00)")
_COMPRESSIONS = {
    re.compile(rb"\x1f\x8b"): "gzip",
    re.compile(rb"\x28\xb5\x2f\xfd"): "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
    re.compile(rb"\xfd7zXZ"): "lzma",
    re.compile(rb"BZh\d1AY&SY"): "bz2",
}
_COMPRESSION_SUFFIXES = (".gz", ".zst", ".xz", ".bz2")


class FileListing(Struct):
    files: dict[Path | None, bool] = field(default_factory=dict)  # whether each was named. None is standard input
    unreadable: list[str] = field(default_factory=list)  # folders that cannot be listed, and broken links


class UnpackedFile(NamedTuple):
    source: Source
    pieces: Iterator[bytes]  # consume them before asking for the next file
    max_record_weight: int | None = None  # if it was packed


def expand(arguments: Iterable[str]) -> FileListing:
    """Lists each file once, however many arguments or links lead to it."""
    by_real_path: dict[str, tuple[Path | None, bool]] = {}
    unreadable: list[str] = []
    for argument in arguments:
        if argument == STANDARD_INPUT:
            by_real_path[argument] = (None, True)
            continue
        for file, is_named in _expand_argument(argument, unreadable):
            real_path = os.path.realpath(file)
            if is_named or real_path not in by_real_path:
                by_real_path[real_path] = (file, is_named)
    return FileListing(dict(by_real_path.values()), list(dict.fromkeys(unreadable)))


def is_absent(argument: str) -> bool:
    """Whether the argument matches nothing, or only empty files."""
    return all(path.is_file() and not path.stat().st_size for path in find_matches(argument))


def find_matches(argument: str) -> list[Path]:
    """Returns the files and folders that a path or a glob matches."""
    expanded = _expand_home(argument)
    if os.path.lexists(expanded):
        return [Path(expanded)]
    return sorted(map(Path, _glob(expanded)))


def walk_files(folder: Path, unreadable: list[str]) -> Iterator[Path]:
    """Yields the files in a tree, following links and entering each folder once. Appends to `unreadable`."""
    entered: set[str] = set()
    walk = os.walk(folder, onerror=lambda error: unreadable.append(str(error.filename)), followlinks=True)
    for parent, folders, names in walk:
        if os.path.realpath(parent) in entered:
            folders.clear()
            continue
        if len(Path(parent).parts) - len(folder.parts) > size_limits.FOLDER_DEPTH:
            raise _too_deep_error(folder)
        entered.add(os.path.realpath(parent))
        folders[:] = sorted(set(folders) - _IGNORED_FOLDERS)
        yield from (path for path in map(Path(parent).joinpath, sorted(names)) if _check_file(path, unreadable))


def _expand_argument(argument: str, unreadable: list[str]) -> Iterator[tuple[Path, bool]]:
    """Yields each file, and whether the argument named it directly."""
    if not argument.strip():
        raise NoSession("no session: the path is empty; check whether the agent's step failed or was skipped")
    is_glob = not os.path.lexists(_expand_home(argument))
    found = find_matches(argument)
    blocked = _unreadable_folders(_expand_home(argument)) if is_glob else []
    if blocked and not found:
        raise InputError(f"{blocked[0]}: no session: this folder cannot be read; check its permissions")
    if not found:
        raise NoSession(
            f"{without_secrets(argument)}: no session: no such file or folder; "
            "check the path, and that the agent was not skipped or killed before it wrote the file"
        )
    unreadable += blocked
    for path in found:
        if os.path.isdir(path):  # noqa: PTH112 - pathlib's raises in a folder that cannot be entered
            yield from ((file, False) for file in walk_files(path, unreadable))
        elif not is_glob:
            yield path, True
        elif _check_file(path, unreadable):
            yield path, False


def _unreadable_folders(pattern: str) -> list[str]:
    """Returns the folders that a glob skips silently because they cannot be read."""
    parts, blocked = Path(pattern).parts, []
    for length in range(1, len(parts)):
        needed = os.R_OK | os.X_OK if glob.has_magic(parts[length]) else os.X_OK
        folders = _glob(f"{Path(*parts[:length])}{os.sep}")
        blocked += [str(Path(folder)) for folder in folders if not os.access(folder, needed)]
    return blocked


def _check_file(path: Path, unreadable: list[str]) -> bool:
    """Whether the path is a regular file. A broken link is appended to `unreadable`."""
    if not os.path.exists(path):  # noqa: PTH110
        unreadable.append(str(path))
    return os.path.isfile(path)  # noqa: PTH113


def _glob(pattern: str) -> list[str]:
    try:
        return glob.glob(pattern, recursive=True, include_hidden=True)  # noqa: PTH207
    except RecursionError:
        raise _too_deep_error(pattern) from None


def _expand_home(argument: str) -> str:
    return os.path.expanduser(argument)  # noqa: PTH111 - pathlib's raises on an unknown user


def _too_deep_error(folder: Path | str) -> InputError:
    limit = size_limits.FOLDER_DEPTH
    return InputError(f"{folder}: folders are nested deeper than the limit of {limit}; name the session's own folder")


def strip_compression_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in _COMPRESSION_SUFFIXES else path


def unpack(source: Source, file: io.BufferedReader) -> Iterator[UnpackedFile]:
    """Yields the file itself, its decompressed content, or each member of the archive that it is.

    A packed file is first unpacked only to be weighed, so that one beyond the limits is refused before any parsing.
    """
    if not _is_packed(file.peek(PIECE_BYTES)):
        yield UnpackedFile(source, pieces_of(file.read))
        return
    file = _seekable(file, source.name)
    start = file.tell()
    size = file.seek(0, os.SEEK_END) - start
    file.seek(start)
    allowance = Allowance(source.name, size)
    with suppress(TruncatedFile):  # the second pass yields what comes before the damage
        for each in _unpack(source, file, allowance):
            allowance.count_content(each.pieces)
    file.seek(start)
    yield from _unpack(source, file, Allowance(source.name, size))


def read_first_line(path: Path) -> bytes:
    """Returns the first line, up to 64 KiB of it. Empty if the file cannot be read."""
    with suppress(InputError), open_bytes(path) as file:
        for each in _unpack(Source(path), file, Allowance(str(path), path.stat().st_size)):
            return next(each.pieces, b"").partition(b"\n")[0]
    return b""


def read_all(pieces: Iterator[bytes], name: str) -> bytes:
    """Joins the pieces of a file that must be held in memory, up to the size limit for that."""
    data = io.BytesIO()
    for piece in pieces:
        data.write(piece)
        if data.tell() > size_limits.DOCUMENT_CHARS:
            raise document_too_large(name)
    return data.getvalue()


def _is_packed(start: bytes) -> bool:
    return any(magic.match(start) for magic in (*_COMPRESSIONS, _ZIP_MAGIC, _TAR_MAGIC))


def _seekable(file: io.BufferedReader, name: str) -> io.BufferedReader:
    return file if file.seekable() else io.BufferedReader(io.BytesIO(read_all(pieces_of(file.read), name)))


def _unpack(source: Source, file: io.BufferedReader, allowance: Allowance, depth: int = 0) -> Iterator[UnpackedFile]:
    if depth > size_limits.PACKING_DEPTH:
        problem = f"archives are nested deeper than the limit of {size_limits.PACKING_DEPTH}"
        raise ArchiveTooLarge(f"{source.name}: {problem}; unpack it first")
    if not _is_packed(file.peek(PIECE_BYTES)):
        yield UnpackedFile(source, pieces_of(file.read), allowance.max_record_weight)
        return
    for inner, read in _parts(source, file, allowance):
        yield from _unpack(inner, _counted(read, allowance.count_unpacked, inner.name), allowance, depth + 1)


def _parts(source: Source, file: io.BufferedReader, allowance: Allowance) -> Iterator[tuple[Source, Read]]:
    """Takes off one layer of packing. An archive's members are treated like the files in a folder."""
    start = file.peek(PIECE_BYTES)
    with _wrap_unpack_errors(source.name):
        for magic, module in _COMPRESSIONS.items():
            if magic.match(start):
                compressed = _counted(file.read, allowance.count_compressed, source.name)
                yield source, import_module(module).open(compressed).read
                return
        is_zip = _ZIP_MAGIC.match(start)
        members = zip_members(_seekable(file, source.name), source.name) if is_zip else tar_members(file, source.name)
        for name, read in members:
            allowance.count_entry(name)
            parts = [part for part in name.split("/") if part.strip(".")]
            if read and _IGNORED_FOLDERS.isdisjoint(parts):
                path = Path(source.name, "/".join(parts))
                yield structs.replace(source, path=path, is_named=False, is_in_archive=True), read


def _counted(read: Read, count: Callable[[int], None], name: str) -> io.BufferedReader:
    return io.BufferedReader(_CountingStream(read, count, name), PIECE_BYTES)


class _CountingStream(io.RawIOBase):
    def __init__(self, read: Read, count: Callable[[int], None], name: str) -> None:
        self._read, self._count, self._name = read, count, name

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        with _wrap_unpack_errors(self._name):
            data = self._read(len(buffer))
        self._count(len(data))
        buffer[: len(data)] = data
        return len(data)


@contextmanager
def _wrap_unpack_errors(name: str) -> Iterator[None]:
    """Each library has its own exceptions for a file that it cannot unpack."""
    try:
        yield
    except InputError:
        raise
    except MemoryError:  # an xz file can ask for a dictionary of 4 GiB
        raise ArchiveTooLarge(
            f"{name}: unpacking it exceeds this machine's memory limit; unpack it elsewhere"
        ) from None
    except Exception as error:
        raise TruncatedFile(
            f"{name}: no session: it cannot be unpacked, since it is cut off, damaged or encrypted; get a new copy"
        ) from error
