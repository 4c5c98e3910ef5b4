"""Watches a job: finds its agents' processes, tracks their sessions, stops a runaway and keeps the record.

A runner can serve several jobs at once, as one user and with one home directory. So an agent is signalled only if it
belongs to this job (`JobProcesses`) and no other process could have written the session (`agents.process_match`).
"""

import logging
import signal
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePath

import msgspec
from msgspec import structs

from ci_bench.agents import AGENTS
from ci_bench.agents.live_sessions import SESSION_FILE_SUFFIXES, Pairing, ProcessMatch
from ci_bench.core.processes import Process, all_pids, current_process, find_descendants, find_process
from ci_bench.core.run import GuardStop, Outcome
from ci_bench.guard.tracking import GuardPlan, SessionTracker
from ci_bench.reading.guard_records import GuardRecord
from ci_bench.reading.measure import measure
from ci_bench.reading.price_list import find_listed_model

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
# Searches through the job's processes are spaced so that they take this share of a core.
_SEARCH_CPU_SHARE = 0.006
_MIN_SEARCH_PAUSE, _MAX_SEARCH_PAUSE = 0.2, 1.5
_EXEC_SECONDS = 5  # until a process runs its own program, it has its parent's environment
_GRACE_SECONDS = 4  # between one signal and the next
_IN_FLIGHT_SECONDS = 0.4  # a reply that is written this soon after a signal was already on its way
_EXIT_SECONDS = 10  # for an agent that has given its final answer to write its output and exit
_COMMANDS = {agent.command for agent in AGENTS if agent.guard}
_TOOL_VARIABLES = {agent.name: agent.guard.tool_variable for agent in AGENTS if agent.guard}


class Watch:
    def __init__(self, plan: GuardPlan, job: "JobProcesses", record_path: Path) -> None:
        self.record = plan.new_record()
        self.record.watcher = current_process()
        self._plan, self._job, self._record_path = plan, job, record_path
        self._matchers = [
            (agent.guard.match_process, Pairing(*agent.guard.resume_options)) for agent in AGENTS if agent.guard
        ]
        self._sessions: dict[str, SessionTracker] = {}
        self._terminations: dict[Process, Termination] = {}
        self._next_search = 0.0
        find_listed_model("claude")  # loads the price table now, since an agent could make several calls meanwhile
        write_record(record_path, self.record)

    def running_sessions(self) -> set[str]:
        return {id for id, each in self._sessions.items() if each.match.process and each.match.process.is_alive}

    def poll(self) -> None:
        if time.monotonic() >= self._next_search:
            self._find_sessions()
        for id, session in self._sessions.items():
            if session.match.process and "guard_died" not in session.gaps:
                try:
                    self._check_session(session, session.match.process)
                except Exception:  # a file that we cannot follow must not end the watch over the others
                    session.gaps.add("guard_died")
            if self.record.sessions.get(id) != session.gaps:
                self.record.sessions[id] = set(session.gaps)
                write_record(self._record_path, self.record)
        for termination in self._terminations.values():
            termination.advance()

    def wait_for_stops(self) -> None:
        while not all(each.is_done for each in self._terminations.values()):
            time.sleep(POLL_SECONDS)
            self.poll()

    def end(self) -> None:
        """Stops the agents that are still at work, since nothing would limit them or count their spend afterwards."""
        self._stop_remaining_agents()
        self.wait_for_stops()
        for id in self.running_sessions():
            self._sessions[id].gaps.add("guard_no_signal")
        self.poll()
        for id in self._sessions.keys() - self.record.stopped.keys():
            self._record_if_unfinished(self._sessions[id])
        self.record.ended_at = datetime.now(UTC)
        write_record(self._record_path, self.record)

    def _stop_remaining_agents(self) -> None:
        deadline, self._next_search = time.monotonic() + _EXIT_SECONDS, 0
        while True:
            self.poll()
            is_late = time.monotonic() > deadline
            for match in (self._sessions[id].match for id in self.running_sessions()):
                if match.process not in self._terminations and (is_late or self._read_outcome(match) == "incomplete"):
                    self._stop(match)
            if is_late or not (self.running_sessions() or any(map(_may_be_agent, self._job.find()))):
                return
            time.sleep(POLL_SECONDS)

    def _read_outcome(self, match: ProcessMatch) -> Outcome | None:
        """It is `incomplete` until the agent has given its final answer, and its subagents have too."""
        with suppress(Exception):  # a file that we cannot read must not keep the watch from ending
            if match.files[0].suffix == ".db":  # only opencode's follower reads its database
                activities = match.new_follower(self._plan.began_at).read(match.files)
                return "incomplete" if any(each.expects_request for each in activities) else "ok"
            run = measure(match.files)[0]
            return "incomplete" if "background_subagent" in (run.notes or ()) else run.outcome
        return None

    def _record_if_unfinished(self, session: SessionTracker) -> None:
        """Keeps the count of an agent that was cut off, by us or by anything else, since its output may be empty."""
        process, outcome = session.match.process, self._read_outcome(session.match)
        if process and not process.is_alive and (process in self._terminations or outcome == "incomplete"):
            stopped_by = "left_running" if process in self._terminations and outcome != "ok" else None
            run = structs.replace(session.to_run(None), stopped_by=stopped_by)
            self.record.unfinished[run.id] = run

    def _find_sessions(self) -> None:
        began = time.process_time()
        matches: dict[str, ProcessMatch] = {}
        for process in self._job.find():
            open_files = process.files_open_for_writing(*SESSION_FILE_SUFFIXES)
            for match_process, pairing in self._matchers:
                for match in match_process(process, open_files, pairing):
                    matches.setdefault(match.session_id, match)  # a child holds its parent's files for a moment
        for id, match in matches.items():
            if id not in self._sessions:
                self._sessions[id] = SessionTracker(match, self._plan)
            session = self._sessions[id]
            session.match = match._replace(files=list(dict.fromkeys(session.match.files + match.files)))
            if match.process is None:
                session.gaps.add("guard_no_signal")
        pause = (time.process_time() - began) / _SEARCH_CPU_SHARE
        self._next_search = time.monotonic() + min(max(pause, _MIN_SEARCH_PAUSE), _MAX_SEARCH_PAUSE)

    def _check_session(self, session: SessionTracker, process: Process) -> None:
        update, stop = session.read()
        stopped = self.record.stopped.get(session.match.session_id)
        if process in self._terminations:
            if update.requests:
                self._terminations[process].advance(has_spent_more=True)
            if update.requests and stopped:
                self._record_stop(session, stopped.guard_stop, stopped.recorded_at)
        elif stop and process.send_signal(0):
            self._record_stop(session, stop)  # first, so that no step can end before the record is there
            self._stop(session.match)
        elif stop and process.is_alive:
            session.gaps.add("guard_no_signal")

    def _stop(self, match: ProcessMatch) -> None:
        """What a tool has detached with `nohup` or `setsid` still has the variable in which its agent names itself."""
        agent, variable = match.process, _TOOL_VARIABLES[match.agent]
        assert agent
        names = {str(agent.pid), match.session_id}
        if all(each.match.process == agent for each in self._sessions.values() if each.match.agent == match.agent):
            names.add("1")  # Gemini CLI gives no name, so it must be the job's only one
        names -= set(agent.read_environ(variable).values())  # then the whole step may have it

        def find_detached() -> set[Process]:
            later = (each for each in self._job.find() if each.start > agent.start)
            named = {each for each in later if each.read_environ(variable).get(variable) in names}
            return named | self._job.seen_below(agent)

        self._terminations[agent] = Termination([agent], is_agent=True, find_detached=find_detached)

    def _record_stop(self, session: SessionTracker, stop: GuardStop | None, stopped_at: datetime | None = None) -> None:
        self.record.stopped[session.match.session_id] = session.to_run(stop, stopped_at)
        write_record(self._record_path, self.record)


def _may_be_agent(process: Process) -> bool:
    """An agent that has just started has no session yet. Its name is a reason to wait, never to signal."""
    return any(PurePath(argument).stem in _COMMANDS for argument in process.arguments[:2])


def write_record(path: Path, record: GuardRecord) -> None:
    """Replaces the record in one step. A failure only warns, since the agent can be stopped without a record.

    It does not use `write_atomically`, which waits for the disk and so would delay a stop. That function also follows
    a link and refuses a read-only file, whereas the record must replace whatever the agent has left at this path.
    """
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (path.parent / ".gitignore").write_text("*\n", encoding="utf-8")  # an agent may commit everything it finds
        draft = path.with_suffix(".draft")
        draft.write_bytes(msgspec.json.encode(record))
        draft.replace(path)
    except OSError as error:
        log.warning(
            "The guard's record cannot be written in %s (%s), so a check will not know", path.parent, error.strerror
        )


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
