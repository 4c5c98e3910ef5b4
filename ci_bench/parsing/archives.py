"""Lists the members of zip and tar archives, and limits what a packed file may cost to read."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import IO, NamedTuple

from ci_bench.core import size_limits
from ci_bench.core.errors import ArchiveTooLarge, TruncatedFile

PIECE_BYTES = 64 * 1024
Read = Callable[[int], bytes]

# Each of these starts a value or a line in JSON or CSV. The control characters are also protobuf's tags and lengths.
_VALUE_STARTS = b",{[" + bytes(range(1, 32)).replace(b"\t", b"")
_COPIES = 3  # of a text, while it is parsed
_ZIP_ENTRY = b"PK\x01\x02"
_TAR_BLOCK_BYTES = 512
_TAR_EXTENSIONS = (b"L", b"K", b"x", b"X", b"g")  # the types of the headers that describe the next entry
_PAX_PATH = re.compile(rb"(?m)^\d{1,9} path=(.*)")


class Member(NamedTuple):
    name: str
    read: Read | None  # None for a folder or a link


class Allowance:
    """What one packed file may still unpack.

    A ratio alone cannot tell an attack from a looping agent's session, which packs as well. So any file may take a
    fixed amount, and only more than that must be in proportion to its size.
    """

    def __init__(self, name: str, packed_bytes: int) -> None:
        self.max_record_weight = max(size_limits.RECORD_WEIGHT, packed_bytes * size_limits.RECORD_RATIO)
        self._name = name
        self._weight_left = max(size_limits.UNPACKED_WEIGHT, packed_bytes * size_limits.UNPACKED_RATIO)
        self._bytes_left = size_limits.FILE_BYTES
        self._entries_left = size_limits.ARCHIVED_FILES

    def count_entry(self, name: str) -> None:
        self._entries_left -= 1
        if self._entries_left < 0:
            raise _too_many_entries(self._name)
        if len(name) > size_limits.MEMBER_NAME_CHARS:
            raise _too_large(
                self._name, f"a name in it is over the limit of {size_limits.MEMBER_NAME_CHARS:,} characters"
            )

    def count_unpacked(self, length: int) -> None:
        self._bytes_left -= length
        if self._bytes_left < 0:
            limit = size_limits.FILE_BYTES // size_limits.MIB
            raise _too_large(self._name, f"larger than the limit of {limit:,} MiB once unpacked")
        self._spend(length)

    def count_compressed(self, length: int) -> None:
        """A decompressor can take as long over a byte of headers or padding as a parser takes over a value."""
        self._spend(length * size_limits.VALUE_BYTES)

    def count_content(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            self._spend(_weight_of_values(piece) + piece.count(b"\n") * size_limits.LINE_WEIGHT)

    def _spend(self, weight: int) -> None:
        self._weight_left -= weight
        if self._weight_left < 0:
            raise _too_large(self._name, "it unpacks to more than the limit for a packed file of its size")


def limit_weight(
    pieces: Iterable[bytes],
    limit: int,
    name: str,
    records_read: Callable[[], int],
    may_be_table: Callable[[], bool] = lambda: False,
) -> Iterator[bytes]:
    """Passes the pieces on, until those since the last complete record would take more memory than the limit."""
    weight = records = 0
    for piece in pieces:
        if records_read() > records:
            weight, records = 0, records_read()
        rows = piece.count(b"\n") if may_be_table() else 0
        weight += len(piece) * _COPIES + _weight_of_values(piece) + rows * size_limits.LINE_WEIGHT
        if weight > limit:
            raise _too_large(name, "a line, document or table in it is over the limit for a packed file of its size")
        yield piece


def _weight_of_values(piece: bytes) -> int:
    return (len(piece) - len(piece.translate(None, _VALUE_STARTS))) * size_limits.VALUE_BYTES


def _too_large(name: str, problem: str) -> ArchiveTooLarge:
    return ArchiveTooLarge(f"{name}: {problem}; if you trust it, unpack it and give the session's own files")


def _too_many_entries(name: str) -> ArchiveTooLarge:
    return _too_large(name, f"more than the limit of {size_limits.ARCHIVED_FILES:,} files and folders")


def pieces_of(read: Read) -> Iterator[bytes]:
    return iter(partial(read, PIECE_BYTES), b"")


def zip_members(file: IO[bytes], name: str) -> Iterator[Member]:
    import zipfile

    # zipfile loads its whole directory before it tells how long that is.
    if sum(piece.count(_ZIP_ENTRY) for piece in pieces_of(file.read)) > size_limits.ARCHIVED_FILES:
        raise _too_many_entries(name)
    archive = zipfile.ZipFile(file)
    for entry in sorted(archive.infolist(), key=lambda entry: entry.filename):
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile cannot limit their output
            raise TruncatedFile(f"{name}: no session: the zip file is not compressed with Deflate; unpack it first")
        yield Member(entry.filename, None if entry.is_dir() else archive.open(entry).read)


def tar_members(file: io.BufferedReader, name: str) -> Iterator[Member]:
    """Uses tarfile only to decode a header. Its own reader trusts every size, and takes quadratic time on pax headers.

    A sparse file is read without its holes.
    """
    from tarfile import GNUTYPE_SPARSE, SUPPORTED_TYPES, TarInfo

    long_name, extensions = b"", 0
    while (block := file.read(_TAR_BLOCK_BYTES)).strip(b"\0"):
        header = TarInfo.frombuf(block, "utf-8", "replace")
        is_file = header.isfile() or header.type not in (*SUPPORTED_TYPES, *_TAR_EXTENSIONS)
        size = header.size if is_file or header.type in _TAR_EXTENSIONS else 0
        content = _TarContent(file, size)
        if header.type in _TAR_EXTENSIONS:
            extensions += 1
            if size > size_limits.MIB or extensions > len(_TAR_EXTENSIONS):
                raise _too_large(name, "an entry's headers are over the limit of 1 MiB each, or of five in a row")
            long_name = _extended_name(header.type, content.read(size)) or long_name
        else:
            has_longer_map = header.type == GNUTYPE_SPARSE and block[482]
            while has_longer_map:
                has_longer_map = file.read(_TAR_BLOCK_BYTES)[504]
            yield Member(long_name.decode(errors="replace") or header.name, content.read if is_file else None)
            long_name, extensions = b"", 0
        content.skip_rest()


def _extended_name(type: bytes, extension: bytes) -> bytes:
    if type == b"L":
        return extension.partition(b"\0")[0]
    found = _PAX_PATH.search(extension) if type in b"xX" else None
    return found[1] if found else b""


class _TarContent:
    """The bytes that follow one header."""

    def __init__(self, file: io.BufferedReader, size: int) -> None:
        if size < 0:
            raise ValueError("a negative size")
        self._file, self._left, self._padding = file, size, -size % _TAR_BLOCK_BYTES

    def read(self, length: int) -> bytes:
        length = min(length, self._left)
        data = self._file.read(length)
        if len(data) < length:
            raise EOFError
        self._left -= length
        return data

    def skip_rest(self) -> None:
        self._left += self._padding
        while self._left:
            self.read(PIECE_BYTES)
