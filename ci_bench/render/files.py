"""JSON, and writing any output to a file."""

import os
from contextlib import suppress
from pathlib import Path

import msgspec

from ci_bench.errors import CiBenchError
from ci_bench.text.drafts import CannotReplace, append_whole, replace_whole
from ci_bench.text.escape import json_for_log


def as_json(value: object, *, indent: int = 2) -> str:
    """An indent of -1 gives one line."""
    return json_for_log(msgspec.json.format(msgspec.json.encode(value), indent=indent).decode())


def write(path: Path, content: str | bytes, *, append: bool = False) -> None:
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
