"""What it means that a file in a folder gave no session."""

import re
from collections.abc import Set
from pathlib import Path
from typing import Literal

from ci_bench import size_limits
from ci_bench.errors import CutOff, NotASession
from ci_bench.text.files import open_bytes

Skip = Literal["routine", "no session", "may hold spend"]
_PACKED = re.compile(rb"\x1f\x8b|PK\x03\x04|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d|SQLite format")
_A_FIGURE = re.compile(rb"""(?i)(tokens?|token_?count|cost|usd)\\?["']\s*:\s*[\d{]""")


def kind_of_skip(path: Path, error: NotASession, session_files: Set[Path]) -> Skip:
    """Claude Code keeps notes and tool outputs beside a session, in a folder of the same name."""
    is_beside_a_session = any(Path(f"{folder}.jsonl") in session_files for folder in path.parents)
    if is_beside_a_session and path.suffix != ".jsonl":
        return "routine"
    if isinstance(error, CutOff):
        return "may hold spend"
    with open_bytes(path) as file:
        start = file.read(size_limits.MIB)
    as_if_ascii = start.replace(b"\0", b"")  # it may be UTF-16
    return "may hold spend" if _PACKED.match(start) or _A_FIGURE.search(as_if_ascii) else "no session"
