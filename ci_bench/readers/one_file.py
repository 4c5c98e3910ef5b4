"""Reads one file from disk. That may be an archive of several."""

import sys
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ci_bench import size_limits
from ci_bench.errors import CutOff, NotASession, TooMuchPacked, bugs_as_errors
from ci_bench.readers.feed import Feed, FileContent
from ci_bench.readers.format import Source
from ci_bench.readers.telemetry.marks import is_protobuf
from ci_bench.readers.unpacking import Unpacked, unpack
from ci_bench.readers.unread import shows_a_figure
from ci_bench.text.files import document_too_large, open_bytes

_DATABASE = b"SQLite format 3\0"


class Declined(NamedTuple):
    source: Source
    error: NotASession
    may_hold_spend: bool


def read_or_decline(source: Source) -> list[FileContent | Declined]:
    results: list[FileContent | Declined] = []
    with bugs_as_errors(), open_bytes(source.path) as file:  # here, where a worker process still has the traceback
        try:
            for each in unpack(source, file):
                results.append(read_unpacked(each))
        except CutOff as error:
            results.append(Declined(source, error, may_hold_spend=True))
        except TooMuchPacked as error:
            return [Declined(source, error, may_hold_spend=True)]
    return results


def read_unpacked(file: Unpacked) -> FileContent | Declined:
    start = next(file.pieces, b"")
    try:
        return _read(file.source, start, chain([start], file.pieces))
    except TooMuchPacked:
        raise
    except NotASession as error:
        as_if_ascii = start.replace(b"\0", b"").decode("latin-1")  # it may be UTF-16
        may_hold_spend = error.may_hold_spend or start.startswith(_DATABASE) or shows_a_figure(as_if_ascii)
        return Declined(file.source, error, may_hold_spend)


def _read(source: Source, start: bytes, pieces: Iterator[bytes]) -> FileContent:
    feed = Feed(source)
    if is_protobuf(start):
        from ci_bench.readers.telemetry import protobuf

        feed.add_records(protobuf.records_of(_whole(pieces, source.name), source.name))
        return feed.finish()

    _refuse_binary(start, source.name)
    left = source.options.lengths.get(source.path, sys.maxsize)
    for piece in pieces:
        feed.add(piece[:left])
        left -= len(piece)
        if left <= 0:
            break
    return feed.finish()


def _refuse_binary(start: bytes, name: str) -> None:
    """A crash can leave zeros in a log too, but not before its first record."""
    if start.startswith(_DATABASE):
        advice = "for opencode's, save the session with `opencode export SESSION > session.json` and give that"
        raise NotASession(f"{name}: no session: it is an SQLite database; {advice}")
    before_any_record = start.partition(b'{"')[0]
    if b"\0" in before_any_record:
        raise NotASession(f"{name}: no session: the file is binary or UTF-16, not UTF-8 text")


def _whole(pieces: Iterator[bytes], name: str) -> bytes:
    data = bytearray()
    for piece in pieces:
        data += piece
        if len(data) > size_limits.DOCUMENT_CHARS:
            raise document_too_large(name)
    return bytes(data)
