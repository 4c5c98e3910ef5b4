"""Opens compressed files and archives. Nothing is written to disk, and the size limits apply to what comes out."""

import io
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from pathlib import Path, PurePosixPath
from typing import IO, NamedTuple

from msgspec import structs

from ci_bench.core import size_limits
from ci_bench.core.errors import CutOff, InputError, TooMuchPacked
from ci_bench.core.files import document_too_large, open_bytes
from ci_bench.parsing.paths import IGNORED_FOLDERS
from ci_bench.parsing.reader import Source

_PIECE_BYTES = 64 * 1024
_ZIP_MAGIC = (b"PK\x03\x04", b"PK\x05\x06")
_TAR_MAGIC = re.compile(rb"(?s).{257}ustar(\x0000|  \x00)")
_COMPRESSIONS = {
    re.compile(rb"\x1f\x8b"): "gzip",
    re.compile(rb"\x28\xb5\x2f\xfd"): "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd",
    re.compile(rb"\xfd7zXZ"): "lzma",
    re.compile(rb"BZh\d1AY&SY"): "bz2",
}
_COMPRESSION_SUFFIXES = (".gz", ".zst", ".xz", ".bz2")


class UnpackedFile(NamedTuple):
    source: Source
    pieces: Iterator[bytes]  # consume them before asking for the next file


def without_packing_suffix(path: Path) -> Path:
    return path.with_suffix("") if path.suffix in _COMPRESSION_SUFFIXES else path


def unpack(source: Source, file: io.BufferedReader) -> Iterator[UnpackedFile]:
    """Yield the file itself, its decompressed content, or each member of the archive that it is."""
    return _Unpacker(source.name).unpack(source, file, depth=0)


def first_line_of(path: Path) -> bytes:
    """Return the first line, up to 64 KiB of it. Empty if the file cannot be read."""
    with suppress(InputError), open_bytes(path) as file:
        for each in unpack(Source(path), file):
            return next(each.pieces, b"").partition(b"\n")[0]
    return b""


def read_all(pieces: Iterator[bytes], name: str) -> bytes:
    """Join the pieces of a file that must be held in memory, up to the size limit for that."""
    data = bytearray()
    for piece in pieces:
        data += piece
        if len(data) > size_limits.DOCUMENT_CHARS:
            raise document_too_large(name)
    return bytes(data)


def _pieces(file: io.BufferedReader) -> Iterator[bytes]:
    return iter(lambda: file.read(_PIECE_BYTES), b"")


class _Unpacker:
    """Unpacks one file recursively, within one allowance of bytes and members."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._bytes_left = size_limits.FILE_BYTES
        self._files_left = size_limits.ARCHIVED_FILES

    def unpack(self, source: Source, file: io.BufferedReader, depth: int) -> Iterator[UnpackedFile]:
        if depth > size_limits.PACKING_DEPTH:
            raise TooMuchPacked(f"{source.name}: packed more than the limit of {size_limits.PACKING_DEPTH} times over")
        start = file.peek(_PIECE_BYTES)
        compression = next((module for magic, module in _COMPRESSIONS.items() if magic.match(start)), None)
        if compression:
            yield from self._unpack_stream(source, import_module(compression).open(file), depth)
        elif start.startswith(_ZIP_MAGIC):
            yield from self._unpack_members(source, _zip_members(file, source.name), depth)
        elif _TAR_MAGIC.match(start):
            yield from self._unpack_members(source, _tar_members(file, source.name), depth)
        else:
            yield UnpackedFile(source, _pieces(file))

    def _unpack_members(
        self, archive: Source, members: Iterator[tuple[str, IO[bytes]]], depth: int
    ) -> Iterator[UnpackedFile]:
        """Treat an archive's members like the files in a folder."""
        for name, member in members:
            self._files_left -= 1
            if self._files_left < 0:
                raise TooMuchPacked(f"{self._name}: more than the limit of {size_limits.ARCHIVED_FILES:,} files")
            parts = [part for part in PurePosixPath(name).parts if part.strip("./")]
            if IGNORED_FOLDERS.isdisjoint(parts):
                path = Path(archive.name, *parts)
                source = structs.replace(archive, path=path, is_named=False, is_in_an_archive=True)
                yield from self._unpack_stream(source, member, depth)

    def _unpack_stream(self, source: Source, packed: IO[bytes], depth: int) -> Iterator[UnpackedFile]:
        stream = _CountingStream(packed, source.name, self)
        return self.unpack(source, io.BufferedReader(stream, _PIECE_BYTES), depth + 1)

    def count(self, length: int) -> None:
        self._bytes_left -= length
        if self._bytes_left < 0:
            limit = size_limits.FILE_BYTES // size_limits.MIB
            raise TooMuchPacked(f"{self._name}: larger than the limit of {limit:,} MiB once unpacked")


class _CountingStream(io.RawIOBase):
    """Counts the unpacked bytes against the limit."""

    def __init__(self, packed: IO[bytes], name: str, unpacker: _Unpacker) -> None:
        self._packed, self._name, self._unpacker = packed, name, unpacker

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "memoryview") -> int:  # type: ignore[override]
        with _wrap_unpack_errors(self._name):
            data = self._packed.read(len(buffer))
        self._unpacker.count(len(data))
        buffer[: len(data)] = data
        return len(data)


def _zip_members(file: io.BufferedReader, name: str) -> Iterator[tuple[str, IO[bytes]]]:
    import zipfile

    with _wrap_unpack_errors(name):
        # A zip file is read from its end, which a pipe does not allow.
        archive = zipfile.ZipFile(file if file.seekable() else io.BytesIO(read_all(_pieces(file), name)))
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            if not member.is_dir():
                yield member.filename, archive.open(member)


def _tar_members(file: io.BufferedReader, name: str) -> Iterator[tuple[str, IO[bytes]]]:
    import tarfile

    with _wrap_unpack_errors(name), tarfile.open(fileobj=file, mode="r|") as archive:
        for member in archive:
            content = archive.extractfile(member) if member.isfile() else None
            if content:
                yield member.name, content


@contextmanager
def _wrap_unpack_errors(name: str) -> Iterator[None]:
    """Each library has its own exceptions for a file that it cannot unpack."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise CutOff(f"{name}: no session: it cannot be unpacked; it is cut off, damaged or encrypted") from error
