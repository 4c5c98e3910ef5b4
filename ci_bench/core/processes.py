"""Linux processes, read from /proc. A process that has ended gives empty values."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

_STATE, _PARENT, _START = 0, 1, 19  # among the fields that follow the name in /proc/PID/stat


class Process(NamedTuple):
    """Process ids get reused, so a process is identified by its id and its start time."""

    pid: int
    start: int  # in clock ticks since boot

    @property
    def is_alive(self) -> bool:
        return find_process(self.pid) == self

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
    def is_hidden(self) -> bool:
        """Linux hides the folder, environment and open files of a process with another user, group or privilege."""
        return not _read_link(f"/proc/{self.pid}/cwd")

    @property
    def cwd(self) -> Path:
        return Path(_read_link(f"/proc/{self._nearest_visible().pid}/cwd"))

    @property
    def parent(self) -> "Process | None":
        fields = _read_stat(self.pid)
        return find_process(int(fields[_PARENT])) if fields else None

    def self_and_ancestors(self) -> Iterator["Process"]:
        process: Process | None = self
        while process:
            yield process
            process = process.parent

    def read_environ(self, *names: str) -> dict[str, str]:
        """Returns these variables of its initial environment. The rest may hold an API key, and is not kept."""
        starts = tuple(f"{name}=" for name in names)
        entries = _read(self._nearest_visible().pid, "environ").split("\0")
        return dict(entry.split("=", 1) for entry in entries if entry.startswith(starts))

    def files_open_for_writing(self, *suffixes: str) -> list[Path]:
        files = []
        with suppress(OSError), os.scandir(f"/proc/{self.pid}/fd") as descriptors:
            for descriptor in descriptors:
                target = _read_link(descriptor.path)
                if target.endswith(suffixes) and descriptor.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                    files.append(Path(target))
        return files

    def send_signal(self, number: int) -> bool:
        """Returns whether it was sent. Linux gives out ids in turn, so ours is not reused right after the check."""
        with suppress(OSError):
            if self.is_alive:
                os.kill(self.pid, number)
                return True
        return False

    def _nearest_visible(self) -> "Process":
        """A hidden process is taken to have the folder and the environment that this ancestor passed down."""
        return next((each for each in self.self_and_ancestors() if not each.is_hidden), self)


def can_signal() -> bool:
    """Whether `send_signal` works here. It needs Linux, and a /proc of our own PID namespace."""
    return _read_link("/proc/self") == str(os.getpid()) and find_process(os.getpid()) is not None


def current_process() -> Process:
    return Process(os.getpid(), int(_read_stat(os.getpid())[_START]))


def all_pids() -> set[int]:
    return {int(name) for name in os.listdir("/proc") if name.isdecimal()}  # noqa: PTH208 - faster, and called often


def all_processes() -> list[Process]:
    return list(filter(None, map(find_process, all_pids())))


def find_process(pid: int) -> Process | None:
    fields = _read_stat(pid)
    return Process(pid, int(fields[_START])) if fields and fields[_STATE] not in "ZX" else None


def find_descendants(roots: set[Process]) -> set[Process]:
    children: dict[Process | None, list[Process]] = defaultdict(list)
    for process in all_processes():
        children[process.parent].append(process)
    found = [child for root in roots for child in children[root]]
    for process in found:
        found += children.pop(process, [])
    return set(found)


def _read_stat(pid: int) -> list[str]:
    return _read(pid, "stat").rpartition(")")[2].split()


def _read(pid: int, name: str) -> str:
    with suppress(OSError), open(f"/proc/{pid}/{name}", "rb", buffering=0) as file:  # noqa: PTH123
        return os.fsdecode(file.read())
    return ""


def _read_link(path: str) -> str:
    with suppress(OSError):
        return os.readlink(path)  # noqa: PTH115
    return ""
