"""Which processes are this job's. A runner can serve several jobs at once, as one user and with one home.

Ends a process, as gently as it allows, and then whatever it has started.
"""

import signal
import time
from collections.abc import Iterable

from ci_bench.core.processes import Process, all_pids, descendants_of, process_with, this_process

_SECONDS_TO_EXEC = 5  # until it runs its own program, a process has its parent's environment


class Job:
    """The processes that began after the guard, and that descend from it or from one with the job's marks."""

    def __init__(self, marks: dict[str, str]) -> None:
        self._marks, self._guard = marks, this_process()
        self._members: dict[int, Process] = {}
        self._strangers = {self._guard.pid}

    def processes(self) -> list[Process]:
        """The oldest first. One that has been found stays the job's, even if it loses its parent."""
        pids = all_pids()
        self._strangers &= pids
        self._members = {pid: process for pid, process in self._members.items() if process.is_alive}
        for process in filter(None, map(process_with, pids - self._strangers - self._members.keys())):
            if process.start < self._guard.start:
                self._strangers.add(process.pid)
            elif any(map(self._is_marked, process.lineage())):
                self._members[process.pid] = process
            elif time.time() - process.started_at > _SECONDS_TO_EXEC:
                self._strangers.add(process.pid)
        return sorted(self._members.values(), key=lambda process: (process.start, process.pid))

    def _is_marked(self, process: Process) -> bool:
        if process in (self._guard, self._members.get(process.pid)):
            return True
        return bool(self._marks) and process.variables(*self._marks) == self._marks


_SECONDS_TO_COMPLY = 4
_SECONDS_IN_FLIGHT = 0.4  # a reply that is written this soon after a signal was already on its way


class Stopping:
    """Each call of `go_on` returns at once, so that other sessions are watched meanwhile."""

    def __init__(self, processes: Iterable[Process], *, is_an_agent: bool) -> None:
        self._targets: set[Process] = set()
        self._descendants: set[Process] = set()
        self._begin(processes, is_an_agent)

    @property
    def is_done(self) -> bool:
        return not (self._targets or self._descendants)

    def go_on(self, *, has_paid_again: bool = False) -> None:
        self._targets = {each for each in self._targets if each.is_alive}
        if not self._targets:
            orphans, self._descendants = self._descendants, set()
            self._begin([each for each in orphans if each.is_alive], is_an_agent=False)
        elif time.monotonic() - self._sent_at > (_SECONDS_IN_FLIGHT if has_paid_again else _SECONDS_TO_COMPLY):
            self._send_the_next()

    def _begin(self, processes: Iterable[Process], is_an_agent: bool) -> None:
        """On SIGINT an agent writes its totals and ends its tools. On SIGTERM, Claude Code writes none."""
        self._targets = set(processes)
        self._signals = [signal.SIGINT] if is_an_agent else []
        self._signals += [signal.SIGTERM, signal.SIGKILL]
        self._send_the_next()

    def _send_the_next(self) -> None:
        self._sent_at = time.monotonic()
        if self._targets and self._signals:
            self._descendants |= descendants_of(self._targets)
            number = self._signals.pop(0)
            self._targets = {each for each in self._targets if each.send(number)}
        else:  # what outlives SIGKILL is stuck in the kernel, and spends nothing
            self._targets = set()
