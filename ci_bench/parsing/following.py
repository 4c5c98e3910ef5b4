"""Follows the files of a session while its agent writes them. Each byte is read once."""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Protocol

from ci_bench.core.parse import time_or_none
from ci_bench.core.session import Activity
from ci_bench.parsing.reader import LiveReader, Source
from ci_bench.parsing.records import RecordSplitter
from ci_bench.parsing.values import BadValue, Record

RECHECKED_ITEMS = 30  # a new record can still update this many of the requests and calls before it
_CHUNK_BYTES = 256 * 1024
_FORK_COPY_SECONDS = 2  # how long a fork may take to copy its parent's messages into a new file


class Follower(Protocol):
    @property
    def is_resumed(self) -> bool:
        """Whether the session had spent something before the guard began."""

    def read(self, paths: Iterable[Path]) -> Iterator[Activity]:
        """Yields what has happened since the last call."""


class FileFollower:
    def __init__(self, new_reader: Callable[[Source], LiveReader], since: datetime) -> None:
        self._new_reader, self._since = new_reader, since
        self._files: dict[Path, _FollowedFile] = {}

    @property
    def is_resumed(self) -> bool:
        return any(file.earlier_ids for file in self._files.values())

    def read(self, paths: Iterable[Path]) -> Iterator[Activity]:
        for path in paths:
            with suppress(FileNotFoundError):
                size, file = path.stat().st_size, self._files.get(path)
                if file is None or size < file.position:  # it is new, or was rewritten
                    file = self._files[path] = _FollowedFile(path, self._new_reader(Source(path)), self._since)
                if size > file.position:
                    yield from file.read(size)


class _FollowedFile:
    def __init__(self, path: Path, reader: LiveReader, since: datetime) -> None:
        self.position = 0
        self.earlier_ids: set[str] = set()  # of the requests and calls that are older than `since`
        self._path, self._reader, self._since, self._splitter = path, reader, since, RecordSplitter(path.name)
        self._copy_deadline = time.monotonic() + _FORK_COPY_SECONDS

    def read(self, size: int) -> Iterator[Activity]:
        may_hold_earlier_records = time.monotonic() < self._copy_deadline
        with self._path.open("rb") as file:
            file.seek(self.position)
            while self.position < size and (chunk := file.read(_CHUNK_BYTES)):
                self.position += len(chunk)
                count = 0
                for line, record in self._splitter.add(chunk):
                    count += 1
                    with suppress(BadValue):
                        self._reader.add(record, line)
                    if may_hold_earlier_records and self._is_earlier(record):
                        last = self._reader.latest(1)
                        self.earlier_ids.update(last.requests, last.calls)
                yield self._drop_earlier(self._reader.latest(count + RECHECKED_ITEMS))

    def _is_earlier(self, record: Record) -> bool:
        return (time_or_none(record.get("timestamp")) or self._since) < self._since

    def _drop_earlier(self, activity: Activity) -> Activity:
        requests = {id: each for id, each in activity.requests.items() if id not in self.earlier_ids}
        calls = {id: each for id, each in activity.calls.items() if id not in self.earlier_ids}
        return Activity(requests, calls, lane=self._path.name)
