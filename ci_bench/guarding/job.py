"""Which processes are this job's. A runner can serve several jobs at once, as one user and with one home."""

import time

from ci_bench.guarding.processes import Process, all_pids, process_with, this_process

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
