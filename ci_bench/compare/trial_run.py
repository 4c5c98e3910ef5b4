"""Runs one command of a trial under the guard, and measures the sessions that it leaves.

A forked supervisor does the work. It adopts the command's orphans, so that none can get away, and it still stops the
agent if the trial itself is killed.
"""

import ctypes
import logging
import math
import mmap
import multiprocessing
import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Literal

from msgspec import Struct, structs

from ci_bench.compare.trial_copy import MARKER, remove_scratch
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.errors import CiBenchError, InputError, as_ci_bench_error
from ci_bench.core.processes import all_processes
from ci_bench.core.run import METRICS, UNIX_EPOCH, Run
from ci_bench.guard.job_processes import JobProcesses, Termination
from ci_bench.guard.tracking import GuardPlan, StopLimits
from ci_bench.guard.watch import POLL_SECONDS, Watch
from ci_bench.reading.discovery import SearchWindow, discover
from ci_bench.reading.guard_records import GuardRecords
from ci_bench.reading.price_list import find_listed_model
from ci_bench.reading.pricing import USD_DECIMALS, highest_cost
from ci_bench.reading.sources import FoundSessions

_PR_SET_CHILD_SUBREAPER = 36
_SEARCH_SECONDS = 2  # between searches for the sessions of agents that the guard cannot follow

Cut = Literal["interrupt", "budget", "no price", "guard"]


class Interrupt:
    """Notes a signal to end, in memory that the supervisors share. It raises nothing, so no save is ever cut short."""

    def __enter__(self) -> "Interrupt":
        self._flag = mmap.mmap(-1, 1)
        numbers = [signal.SIGINT, signal.SIGTERM]
        if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as under `nohup`
            numbers.append(signal.SIGHUP)
        self._handlers = {number: signal.signal(number, self._note) for number in numbers}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)

    def __bool__(self) -> bool:
        return bool(self._flag[0])

    def _note(self, number: int, frame: object) -> None:
        self._flag[0] = 1


class Ending(Struct, frozen=True):
    status: int | None
    cut_by: Cut | None
    sessions: list[Run]
    usd: float | None  # what the budget is charged


class Supervisor(Struct, frozen=True, kw_only=True):
    """Runs the commands that belong to one copy."""

    scratch: Path
    workspace: Path
    subfolder: str
    environ: Mapping[str, str]
    log: Path
    thresholds: Thresholds
    limits: StopLimits
    interrupt: Interrupt

    def run(self, command: Sequence[str], usd_left: float) -> Ending:
        find_listed_model("claude")  # loads the price table once, rather than in every fork
        context = multiprocessing.get_context("fork")
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=self._report, args=(sender, os.getpid(), command, usd_left))
        with receiver:
            with sender:
                process.start()
            try:
                result: Ending | CiBenchError = receiver.recv()
            except EOFError:
                result = CiBenchError("the process that guarded the run was killed; start the trial again")
        process.join()
        if isinstance(result, CiBenchError):
            raise result
        return result

    def _report(self, sender: Connection, trial_pid: int, command: Sequence[str], usd_left: float) -> None:
        os.setsid()
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        logging.disable()  # a file that is still being written looks damaged
        result: Ending | CiBenchError
        try:
            result = self._supervise(trial_pid, command, usd_left)
        except OSError as error:
            result = CiBenchError(f"a command cannot start ({error.strerror}); check that `sh` and TMPDIR are usable")
        except Exception as error:
            result = as_ci_bench_error(error)
        if os.getppid() == trial_pid:
            sender.send(result)
        else:
            remove_scratch(self.scratch)

    def _supervise(self, trial_pid: int, command: Sequence[str], usd_left: float) -> Ending:
        folder = self.workspace / self.subfolder
        window = SearchWindow(environ=self.environ, workspace=self.workspace, since=time.time(), is_new_workspace=True)
        plan = GuardPlan(began_at=datetime.now(UTC), limits=self.limits, prices=self.thresholds.prices)
        watch = Watch(plan, JobProcesses({MARKER: str(self.scratch)}), self.scratch / "guard/record.json")
        with self.log.open("ab") as log:
            child = subprocess.Popen(
                command,
                cwd=folder,
                env={**self.environ, "PWD": str(folder)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        budget, cut_by = _BudgetWatch(usd_left, window, self.thresholds, watch), None
        try:
            while not cut_by and not _has_exited(child):
                watch.poll()
                cut_by = "interrupt" if self.interrupt or os.getppid() != trial_pid else budget.check()
            if self.interrupt:  # the signal may have reached the agent too
                cut_by = "interrupt"
        finally:
            watch.stop_job()
        watch.end()
        sessions, usd = measure_spend(window, self.thresholds, watch)
        return Ending(child.poll(), cut_by or ("guard" if watch.record.stopped else None), sessions, usd)


def _has_exited(child: "subprocess.Popen[bytes]") -> bool:
    """Waits a moment. It also collects the orphans that have ended, which would otherwise look alive to a script."""
    while (ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)) and ended.si_pid != child.pid:
        os.waitpid(ended.si_pid, 0)
    with suppress(subprocess.TimeoutExpired):
        child.wait(POLL_SECONDS)
    return child.returncode is not None


class _BudgetWatch:
    """Adds up all sessions of a command. The guard's running count says when it is worth reading them in full."""

    def __init__(self, usd_left: float, window: SearchWindow, thresholds: Thresholds, watch: Watch) -> None:
        self._usd_left, self._window, self._thresholds, self._watch = usd_left, window, thresholds, watch
        self._next_search = time.monotonic() + _SEARCH_SECONDS
        self._calls_when_spent = 0.0

    def check(self) -> Cut | None:
        estimates = self._watch.estimates().values()
        if self._watch.record.stopped:
            return "guard"
        if None in estimates:
            return "no price"
        looks_spent = estimates and sum(filter(None, estimates)) >= self._usd_left
        if not looks_spent and time.monotonic() < self._next_search:
            return None
        sessions, usd = measure_spend(self._window, self._thresholds, self._watch)
        self._next_search = time.monotonic() + _SEARCH_SECONDS
        if usd is None or usd < self._usd_left:
            return None
        # Stopping after a final answer would save nothing, and lose a run that is paid for.
        calls = sum(run.model_calls or 1 for run in sessions)
        self._calls_when_spent = self._calls_when_spent or calls
        goes_on = calls > self._calls_when_spent or any(run.outcome == "incomplete" for run in sessions)
        return "budget" if goes_on else None


def measure_spend(
    window: SearchWindow, thresholds: Thresholds, watch: Watch | None = None
) -> tuple[list[Run], float | None]:
    """Returns the sessions and their cost. One without a price counts at the guard's estimate or the highest rates."""
    found, sessions, estimates = discover(window), [], watch.estimates() if watch else {}
    with suppress(InputError):  # the caller reports that there is no session
        since = datetime.fromtimestamp(window.since, UTC)
        sessions = FoundSessions(found=found, since=since, taken={}).read(thresholds)
    if watch:
        sessions += watch.count_sessions_outside({file.path for file in found.files if sessions})
        sessions = GuardRecords([watch.record]).applied_to(sessions)

    def charge(run: Run) -> float:
        known, highest = run.known_part("cost_usd") or 0, highest_cost(run, thresholds.prices)
        return known if highest == known else estimates.get(run.id) or (highest if highest < math.inf else known)

    usd = round(sum(map(charge, sessions)), USD_DECIMALS)
    return sessions, usd if usd or any(not run.is_unpriced for run in sessions) else None


def end_survivors(scratch: Path) -> None:
    """Ends what is left of a run whose supervisor may have been killed."""
    survivors = [each for each in all_processes() if each.read_environ(MARKER) == {MARKER: str(scratch)}]
    Termination(survivors, is_agent=True).wait(POLL_SECONDS)


def last_to_end(sessions: Sequence[Run]) -> Run:
    return max(sessions, key=lambda run: run.ended_at or run.date or UNIX_EPOCH)


def join_sessions(sessions: Sequence[Run]) -> Run:
    """Returns one run with their sums, the model of the most expensive one, and the outcome of the last to end."""
    if len(sessions) == 1:
        return sessions[0]
    main = max(sessions, key=lambda run: run.cost_usd or 0)
    last = last_to_end(sessions)
    parts = {
        name: [getattr(run, name) for run in sessions] for name, metric in METRICS.items() if metric.grows_with_work
    }
    joined = Run(
        id=main.id,
        agent=main.agent,
        model=main.model,
        started_at=min(filter(None, (run.started_at for run in sessions)), default=None),
        outcome=last.outcome,
        stopped_by="guard" if any(run.was_stopped_by_guard for run in sessions) else last.stopped_by,
        notes=sorted({note for run in sessions for note in run.notes or ()}) or None,
    )
    sums = {name: round(sum(values), USD_DECIMALS) for name, values in parts.items() if None not in values}
    return structs.replace(joined, **sums)
