"""JSON, and writing any output to a file."""

from pathlib import Path

import msgspec

from ci_bench.errors import CiBenchError
from ci_bench.text.escape import json_for_log


def as_json(value: object, *, indent: int = 2) -> str:
    """An indent of -1 gives one line."""
    return json_for_log(msgspec.json.format(msgspec.json.encode(value), indent=indent).decode())


def write(path: Path, content: str | bytes, *, append: bool = False) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("ab" if append else "wb") as file:
            file.write(content.encode(errors="replace") if isinstance(content, str) else content)
    except OSError as error:
        raise CiBenchError(f"{path}: cannot be written: {error.strerror}") from error
