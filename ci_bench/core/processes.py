"""Processes, as Linux shows them in /proc. One that has ended, or that is another user's, shows nothing."""

import os
import signal
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_STATE, _PARENT, _START = 0, 1, 19  # among the fields that follow the name in /proc/PID/stat


class Process(NamedTuple):
    """An id is used again sooner or later, but not with the same start."""

    pid: int
    start: int  # in clock ticks since the boot

    @property
    def is_alive(self) -> bool:
        return process_with(self.pid) == self

    @property
    def started_at(self) -> float:
        return time.time() - time.clock_gettime(time.CLOCK_BOOTTIME) + self.start / os.sysconf("SC_CLK_TCK")

    @property
    def name(self) -> str:
        return _read(self.pid, "comm").strip()

    @property
    def arguments(self) -> list[str]:
        return _read(self.pid, "cmdline").split("\0")[:-1]

    @property
    def folder(self) -> Path:
        return Path(_link(f"/proc/{self.pid}/cwd"))

    @property
    def parent(self) -> "Process | None":
        fields = _stat(self.pid)
        return process_with(int(fields[_PARENT])) if fields else None

    def lineage(self) -> Iterator["Process"]:
        """Itself, its parent, and so on."""
        process: Process | None = self
        while process:
            yield process
            process = process.parent

    def variables(self, *names: str) -> dict[str, str]:
        """Of the environment that it began with. The rest, which may hold its API key, is not kept."""
        starts = tuple(f"{name}=" for name in names)
        entries = (each for each in _read(self.pid, "environ").split("\0") if each.startswith(starts))
        return dict(entry.split("=", 1) for entry in entries)

    def files_being_written(self, *suffixes: str) -> list[Path]:
        files = []
        with suppress(OSError), os.scandir(f"/proc/{self.pid}/fd") as descriptors:
            for descriptor in descriptors:
                target = _link(descriptor.path)
                if target.endswith(suffixes) and descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                    files.append(Path(target))
        return files

    def send(self, number: int) -> bool:
        """Returns whether it was sent. Through a descriptor, it cannot reach a later process with the same id."""
        with suppress(OSError):
            descriptor = os.open(f"/proc/{self.pid}", os.O_DIRECTORY)
            try:
                if self.is_alive:
                    signal.pidfd_send_signal(descriptor, number)
                    return True
            finally:
                os.close(descriptor)
        return False


def can_signal() -> bool:
    """It takes Linux 5.1, and a /proc that shows our own process ids."""
    own = process_with(os.getpid())
    return (
        own is not None and _link("/proc/self") == str(own.pid) and hasattr(signal, "pidfd_send_signal") and own.send(0)
    )


def this_process() -> Process:
    return Process(os.getpid(), int(_stat(os.getpid())[_START]))


def all_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()}  # noqa: PTH208 - it is asked often


def all_processes() -> list[Process]:
    return list(filter(None, map(process_with, all_pids())))


def process_with(pid: int) -> Process | None:
    fields = _stat(pid)
    return Process(pid, int(fields[_START])) if fields and fields[_STATE] not in "ZX" else None


def descendants_of(roots: set[Process]) -> set[Process]:
    children: dict[Process | None, list[Process]] = defaultdict(list)
    for process in all_processes():
        children[process.parent].append(process)
    found = [child for root in roots for child in children[root]]
    for process in found:
        found += children.pop(process, [])
    return set(found)


def _stat(pid: int) -> list[str]:
    return _read(pid, "stat").rpartition(")")[2].split()


def _read(pid: int, name: str) -> str:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
        return os.fsdecode(file.read())
    return ""


def _link(path: str) -> str:
    with suppress(OSError):
        return os.readlink(path)  # noqa: PTH115
    return ""
