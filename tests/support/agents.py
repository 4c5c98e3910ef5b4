"""Recorded sessions, written again as their agent would write them now, in another working directory."""

import hashlib
import json
import re
from datetime import UTC, datetime

from tests.support.data import RECORDINGS

_RECORDED_IN = "/home/runner/work/demo/demo"
_FOLDERS = {"claude": "projects", "codex": "sessions", "gemini": "chats"}


def as_written_now(text, cwd, date=None):
    now = (date or datetime.now(UTC)).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    text = re.sub(r"2026-12-2\dT\d\d:\d\d:\d\d\.\d+Z", now, text).replace(_RECORDED_IN, json.dumps(str(cwd))[1:-1])
    return re.sub(r'(?<="projectHash":")\w+', hashlib.sha256(str(cwd).encode()).hexdigest(), text)


def plant(recording, home, cwd, date=None):
    """`recording` is such as "claude/a_simple", and `home` such as ~/.claude. Returns the files."""
    agent = recording.partition("/")[0]
    source = RECORDINGS / recording / _FOLDERS[agent]
    target = home / "tmp/project/chats" if agent == "gemini" else home / _FOLDERS[agent]
    files = []
    for path in sorted(filter(lambda each: each.is_file(), source.rglob("*"))):
        files.append(target / path.relative_to(source))
        files[-1].parent.mkdir(parents=True, exist_ok=True)
        files[-1].write_bytes(as_written_now(path.read_text(encoding="utf-8"), cwd, date).encode())
    return files
