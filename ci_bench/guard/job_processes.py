"""Finds the processes of a job, and ends them."""

import signal
import time
from collections.abc import Callable, Iterable

from ci_bench.core.processes import Process, all_pids, current_process, find_descendants, find_process

_EXEC_SECONDS = 5  # until a process runs its own program, it has its parent's environment
_GRACE_SECONDS = 4  # between one signal and the next
_IN_FLIGHT_SECONDS = 0.4  # a reply that is written this soon after a signal was already on its way
_STEP_VARIABLES = ("GITHUB_ACTION", "GITHUB_OUTPUT")  # the runner gives each step its own


class JobProcesses:
    """The processes that began after the guard, and descend from it or from a process with the job's markers.

    The markers are environment variables, with their values.
    """

    def __init__(self, markers: dict[str, str]) -> None:
        self._markers, self._guard = markers, current_process()
        self._members: dict[int, Process] = {}
        self._ancestors: dict[Process, set[Process]] = {}  # of each member, when it was found
        self._unrelated_pids = {self._guard.pid}

    def find(self) -> list[Process]:
        """Returns them oldest first. Once found, a process stays in the job even if it loses its parent."""
        pids = all_pids()
        self._unrelated_pids &= pids
        self._members = {pid: process for pid, process in self._members.items() if process.is_alive}
        self._ancestors = {process: self._ancestors[process] for process in self._members.values()}
        for process in filter(None, map(find_process, pids - self._unrelated_pids - self._members.keys())):
            if process.start < self._guard.start:
                self._unrelated_pids.add(process.pid)
            elif any(map(self._is_marked, process.self_and_ancestors())):
                self._members[process.pid], self._ancestors[process] = process, set(process.self_and_ancestors())
            elif time.time() - process.started_at > _EXEC_SECONDS:
                self._unrelated_pids.add(process.pid)
        return sorted(self._members.values(), key=lambda process: (process.start, process.pid))

    def seen_below(self, ancestor: Process) -> set[Process]:
        """Returns the members that descended from it when they were found. This needs no readable environment."""
        return {process for process, ancestors in self._ancestors.items() if ancestor in ancestors}

    def find_orphans_since(self, agent: Process) -> set[Process]:
        """Returns the later processes of its step that no longer descended from the step when they were found."""
        step, outside_job = agent.read_environ(*_STEP_VARIABLES), set(self._guard.self_and_ancestors())
        return {
            process
            for process in self.find()
            if all(each.start > agent.start for each in self._ancestors[process] - outside_job)
            and process.read_environ(*_STEP_VARIABLES) == step
        }

    def _is_marked(self, process: Process) -> bool:
        if process in (self._guard, self._members.get(process.pid)):
            return True
        return bool(self._markers) and process.read_environ(*self._markers) == self._markers


class Termination:
    """Ends processes with ever stronger signals, and then whatever they have started."""

    def __init__(
        self, processes: Iterable[Process], *, is_agent: bool, find_detached: Callable[[], set[Process]] = set
    ) -> None:
        self._find_detached = find_detached
        self._targets: set[Process] = set()
        self._descendants: set[Process] = set()
        self._begin(processes, is_agent)

    @property
    def is_done(self) -> bool:
        return not (self._targets or self._descendants)

    def advance(self, *, has_spent_more: bool = False) -> None:
        """Sends the next signal if it is due. It never waits, so that other sessions are watched meanwhile."""
        self._targets = {each for each in self._targets if each.is_alive}
        if not self._targets:
            orphans = self._descendants | self._find_detached()
            self._descendants, self._find_detached = set(), set
            self._begin([each for each in orphans if each.is_alive], is_agent=False)
        elif time.monotonic() - self._sent_at > (_IN_FLIGHT_SECONDS if has_spent_more else _GRACE_SECONDS):
            self._send_next_signal()

    def wait(self, poll_seconds: float) -> None:
        while not self.is_done:
            time.sleep(poll_seconds)
            self.advance()

    def _begin(self, processes: Iterable[Process], is_agent: bool) -> None:
        """On SIGINT an agent writes its totals and ends its tools. On SIGTERM, Claude Code writes no totals."""
        self._targets = set(processes)
        self._signals = [signal.SIGINT] if is_agent else []
        self._signals += [signal.SIGTERM, signal.SIGKILL]
        self._send_next_signal()

    def _send_next_signal(self) -> None:
        self._sent_at = time.monotonic()
        if self._targets and self._signals:
            self._descendants |= find_descendants(self._targets)
            number = self._signals.pop(0)
            self._targets = {each for each in self._targets if each.send_signal(number)}
        else:  # a process that survives SIGKILL is stuck in the kernel, and spends nothing
            self._targets = set()
