"""The folder in which guards leave their records. An agent's exit status and files do not show that it was stopped."""

import logging
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from ci_bench.core.processes import Process
from ci_bench.reading.guard_records import GuardRecord

log = logging.getLogger(__name__)
_JOB = ("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB")
_OWN_FOLDER = Path(".ci-bench/guard")
STARTING = "starting.json"  # action/start.sh leaves it empty, in case that Python never gets to write a record
_KEPT_THERE = timedelta(days=1)


def records_folder(environ: Mapping[str, str]) -> Path:
    """A runner empties its temporary folder after each job. action/start.sh spells this name too."""
    if environ.get("RUNNER_TEMP"):
        return Path(environ["RUNNER_TEMP"], "-".join(["ci-bench-guard", *(environ.get(name, "") for name in _JOB)]))
    return _OWN_FOLDER.absolute()


def new_record_path(folder: Path) -> Path:
    return folder / f"{time.time_ns()}-{os.getpid()}.json"


def write_record(path: Path, record: GuardRecord) -> None:
    """Writes it atomically. A failure only warns, since the agent can be stopped without a record."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (path.parent / ".gitignore").write_text("*\n", encoding="utf-8")  # an agent may commit all that it finds
        draft = path.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode(record))
        draft.replace(path)
    except OSError as error:
        log.warning(
            "The guard's record cannot be written in %s (%s), so a check will not know", path.parent, error.strerror
        )


def read_records(folder: Path) -> dict[Path, GuardRecord]:
    """The oldest first. A file that holds no record stands for a guard that died."""
    records = {}
    for path in folder.glob("*.json"):
        with suppress(OSError):
            written_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
            if folder.name == _OWN_FOLDER.name and datetime.now(UTC) - written_at > _KEPT_THERE:
                path.unlink()
                continue
            records[path] = GuardRecord(began_at=written_at)
            with suppress(msgspec.DecodeError):
                records[path] = msgspec.json.decode(path.read_bytes(), type=GuardRecord)
    return dict(sorted(records.items(), key=lambda pair: pair[1].began_at))


def drop_if_alone(path: Path) -> None:
    """Deletes a healthy run's record. Beside other records it stays, or a check would apply one of those instead."""
    if list(read_records(path.parent)) != [path]:
        return
    with suppress(OSError):
        for file in (path, path.parent / ".gitignore"):
            file.unlink()
        path.parent.rmdir()
        if path.parent.parent.name == _OWN_FOLDER.parent.name:
            path.parent.parent.rmdir()


def records_so_far(folder: Path) -> list[GuardRecord]:
    """For a reader that leaves the guards at work. One that still watches has not died, and counts as ending now."""
    records = list(read_records(folder).values())
    for record in records:
        if record.ended_at is None and record.watcher and Process(*record.watcher).is_alive:
            record.ended_at = datetime.now(UTC)
    return records
