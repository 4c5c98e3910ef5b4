import json
import os
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from ci_bench import size_limits
from ci_bench.guarding.processes import Process
from ci_bench.readers.following import Follower
from ci_bench.readers.homes import Home
from ci_bench.readers.values import Record


class Tie(NamedTuple):
    session: str
    agent: str
    process: Process | None  # None if more than one could have written the session
    files: list[Path]  # subagents' too
    new_follower: Callable[[datetime], Follower]


def sessions_folder(process: Process, home: Home) -> Path:
    """A step can give its agent another home than the guard has."""
    variables = process.variables(home.variable, "HOME")
    root = variables.get(home.variable) or Path(variables.get("HOME") or os.path.expanduser("~"), home.default)  # noqa: PTH111
    return process.folder / root / home.sessions


def first_record(path: Path) -> Record:
    """Empty if there is none yet."""
    with suppress(OSError, ValueError, RecursionError), path.open("rb") as file:
        record = json.loads(file.readline(size_limits.MIB))
        return record if isinstance(record, dict) else {}
    return {}
