"""The watch over a job: it finds the agents' sessions, reads them, stops a runaway, and keeps the record."""

import time
from datetime import UTC, datetime
from pathlib import Path

from ci_bench.guarding.job import Job
from ci_bench.guarding.plan import Plan
from ci_bench.guarding.processes import Process, this_process
from ci_bench.guarding.records import write_record
from ci_bench.guarding.stopping import Stopping
from ci_bench.guarding.ties import Ties
from ci_bench.guarding.ties.tie import Tie
from ci_bench.guarding.watched import Watched
from ci_bench.measuring.model_names import listed
from ci_bench.model.run import GuardStop

SECONDS_A_TURN = 0.1
# The search through the job's processes pauses for as long as keeps it to a small share of a core.
_SEARCH_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.006, 0.2, 1.5


class Watch:
    def __init__(self, plan: Plan, job: Job, record_path: Path) -> None:
        self.record = plan.new_record()
        self.record.watcher = this_process()
        self._plan, self._job, self._record_path, self._ties = plan, job, record_path, Ties()
        self._sessions: dict[str, Watched] = {}
        self._stopping: dict[Process, Stopping] = {}
        self._next_search = 0.0
        listed("claude")  # loads the price table now, since an agent could make several calls meanwhile
        write_record(record_path, self.record)

    def running_sessions(self) -> set[str]:
        return {id for id, each in self._sessions.items() if each.tie.process and each.tie.process.is_alive}

    def turn(self) -> None:
        if time.monotonic() >= self._next_search:
            self._search()
        for id, watched in self._sessions.items():
            if watched.tie.process and "guard_died" not in watched.gaps:
                try:
                    self._look_at(watched, watched.tie.process)
                except Exception:  # a file that we cannot follow must not end the watch over the others
                    watched.gaps.add("guard_died")
            if self.record.sessions.get(id) != watched.gaps:
                self.record.sessions[id] = set(watched.gaps)
                write_record(self._record_path, self.record)
        for stopping in self._stopping.values():
            stopping.go_on()

    def finish_the_stops(self) -> None:
        while not all(each.is_done for each in self._stopping.values()):
            time.sleep(SECONDS_A_TURN)
            self.turn()

    def end(self) -> None:
        self.finish_the_stops()
        self.record.ended_at = datetime.now(UTC)
        write_record(self._record_path, self.record)

    def _search(self) -> None:
        began = time.process_time()
        ties: dict[str, Tie] = {}
        for process in self._job.processes():
            for tie in self._ties.of(process):
                ties.setdefault(tie.session, tie)  # a child holds its parent's files for a moment
        for id, tie in ties.items():
            if id not in self._sessions:
                self._sessions[id] = Watched(tie, self._plan)
            watched = self._sessions[id]
            watched.tie = tie._replace(files=list(dict.fromkeys(watched.tie.files + tie.files)))
            if tie.process is None:
                watched.gaps.add("guard_no_signal")
        pause = (time.process_time() - began) / _SEARCH_SHARE
        self._next_search = time.monotonic() + min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def _look_at(self, watched: Watched, process: Process) -> None:
        news, stop = watched.read()
        stopped = self.record.stopped.get(watched.tie.session)
        if process in self._stopping and stopped and stopped.guard_stop:
            if news.requests:
                self._stopping[process].go_on(has_paid_again=True)
                self._note(watched, stopped.guard_stop, stopped.recorded_at)
        elif stop and process.send(0):
            self._note(watched, stop)  # first, so that no step can end before the record is there
            self._stopping[process] = Stopping([process], is_an_agent=True)
        elif stop and process.is_alive:
            watched.gaps.add("guard_no_signal")

    def _note(self, watched: Watched, stop: GuardStop, stopped_at: datetime | None = None) -> None:
        self.record.stopped[watched.tie.session] = watched.as_a_run(stop, stopped_at)
        write_record(self._record_path, self.record)
