"""Watches a job: finds its agents' processes, tracks their sessions, stops a runaway and keeps the record.

A runner can serve several jobs at once, as one user and with one home directory. So an agent is signalled only if it
belongs to this job (`JobProcesses`) and no other process could have written the session (`agents.process_match`).
"""

import logging
import time
from collections.abc import Iterator, Set
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from msgspec import structs

from ci_bench.agents import AGENTS
from ci_bench.agents.live_sessions import SESSION_FILE_SUFFIXES, Pairing, ProcessMatch
from ci_bench.core.processes import Process, current_process
from ci_bench.core.run import GuardStop, Outcome, Run
from ci_bench.guard.job_processes import JobProcesses, Termination
from ci_bench.guard.tracking import GuardPlan, SessionTracker
from ci_bench.reading.guard_records import GuardRecord
from ci_bench.reading.measure import measure
from ci_bench.reading.price_list import find_listed_model

log = logging.getLogger(__name__)

POLL_SECONDS = 0.1
# Searches through the job's processes are spaced so that they take this share of a core.
_SEARCH_CPU_SHARE = 0.006
_MIN_SEARCH_PAUSE, _MAX_SEARCH_PAUSE = 0.2, 1.5
_EXIT_SECONDS = 10  # for an agent that has given its final answer to write its output and exit
_SERVER_COMMANDS = {"serve", "web", "acp", "--acp", "mcp-server", "app-server"}
_TOOL_VARIABLES = {agent.name: agent.guard.tool_variable for agent in AGENTS if agent.guard}


class Watch:
    def __init__(self, plan: GuardPlan, job: JobProcesses, record_path: Path) -> None:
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

    def estimates(self) -> dict[str, float | None]:
        return {id: session.estimated_usd for id, session in self._sessions.items()}

    def count_sessions_outside(self, files: Set[Path]) -> list[Run]:
        """Returns our own count of each session that has none of these files."""
        return [
            structs.replace(session.to_run(None), stopped_by=None, outcome=self._read_outcome(session.match))
            for session in self._sessions.values()
            if files.isdisjoint(path.resolve() for path in session.match.files)
        ]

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

    def stop_job(self) -> None:
        """Ends all of the job's processes. Scripts get their signal first, so that none starts another agent."""
        signalled: set[Process] = set()
        terminations: list[Termination] = []
        self._next_search = 0
        while True:
            spent = self.estimates()
            self.poll()
            new = set(self._job.find()) - signalled - self._terminations.keys()
            agents = new & {session.match.process for session in self._sessions.values()}
            for termination in terminations:
                termination.advance(has_spent_more=self.estimates() != spent)
            terminations += [Termination(new - agents, is_agent=False), Termination(agents, is_agent=True)]
            signalled |= new
            if all(each.is_done for each in (*terminations, *self._terminations.values())):
                return
            time.sleep(POLL_SECONDS)

    def end(self) -> None:
        """Stops the agents that are still at work, since nothing would limit them or count their spend afterwards."""
        self._stop_remaining_agents()
        self.wait_for_stops()
        for session in self._find_remaining():
            session.gaps.add("guard_no_signal")
        self.poll()
        for id in self._sessions.keys() - self.record.stopped.keys():
            self._record_if_unfinished(self._sessions[id])
        self.record.ended_at = datetime.now(UTC)
        write_record(self._record_path, self.record)

    def _stop_remaining_agents(self) -> None:
        deadline, self._next_search = time.monotonic() + _EXIT_SECONDS, 0
        self.poll()
        while left := [each.match for each in self._find_remaining() if each.match.process not in self._terminations]:
            for match in left:
                if time.monotonic() > deadline or self._read_outcome(match) == "incomplete":
                    self._stop(match)
            time.sleep(POLL_SECONDS)
            self.poll()

    def _find_remaining(self) -> Iterator[SessionTracker]:
        """Yields the sessions whose agent has yet to exit. A server that has answered is meant to stay."""
        for session in (self._sessions[id] for id in self.running_sessions()):
            is_server = session.match.process and _SERVER_COMMANDS.intersection(session.match.process.arguments)
            if not is_server or self._read_outcome(session.match) == "incomplete":
                yield session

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
        process = session.match.process
        if process is None or process.is_alive:
            return
        outcome = self._read_outcome(session.match)
        if process in self._terminations or outcome == "incomplete":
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
        """Ends the agent, and then the processes that it has detached.

        Those carry the variable that the agent sets for its tools. If none does, they are the orphans of its step.
        """
        agent, variable = match.process, _TOOL_VARIABLES[match.agent]
        assert agent
        others = {each.match.agent for each in self._sessions.values() if each.match.process != agent}
        names = {str(agent.pid), match.session_id}
        if match.agent not in others:
            names.add("1")  # Gemini CLI gives no name, so it must be the job's only one
        names -= set(agent.read_environ(variable).values())  # then the whole step may have it
        orphans = set() if others else self._job.find_orphans_since(agent)

        def find_detached() -> set[Process]:
            later = (each for each in self._job.find() if each.start > agent.start)
            named = {each for each in later if each.read_environ(variable).get(variable) in names}
            return (named or orphans) | self._job.seen_below(agent)

        self._terminations[agent] = Termination([agent], is_agent=True, find_detached=find_detached)

    def _record_stop(self, session: SessionTracker, stop: GuardStop | None, stopped_at: datetime | None = None) -> None:
        self.record.stopped[session.match.session_id] = session.to_run(stop, stopped_at)
        write_record(self._record_path, self.record)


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
        log.warning("The guard cannot save its record for `check` (%s); make %s writable", error.strerror, path.parent)
