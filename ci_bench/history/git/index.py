"""An index says which segment holds a run, so that finding a repeat does not take reading them all."""

import re
from collections import defaultdict
from collections.abc import Iterable

_INDEXES = 64  # more would lengthen the list of files, which every job fetches
_WELL_FORMED = re.compile(rb"(?:[0-9a-f]{8} [0-9]{1,9}\n)+")


def path_of(folder: str, key: str) -> str:
    return f"{folder}/index/{int(key[:2], 16) % _INDEXES:02}"


def keys_by_path(folder: str, keys: Iterable[str]) -> dict[str, set[str]]:
    by_path: dict[str, set[str]] = defaultdict(set)
    for key in keys:
        by_path[path_of(folder, key)].add(key)
    return by_path


def entry(key: str, number: int) -> bytes:
    return f"{key[2:10]} {number}\n".encode()


def is_well_formed(index: bytes) -> bool:
    return bool(_WELL_FORMED.fullmatch(index))


def segment_numbers(index: bytes, keys: set[str]) -> set[int]:
    """The segments that may hold these keys, by a well-formed index. It has only a part of each key."""
    wanted = {key[2:10].encode() for key in keys}
    return {int(line[9:]) for line in index.splitlines() if line[:8] in wanted}
