"""Runs a command under a watch, and passes its input, output, signals and exit status through."""

import secrets
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from ci_bench.guarding.job import Job
from ci_bench.guarding.plan import Plan
from ci_bench.guarding.stopping import Stopping
from ci_bench.guarding.watch import SECONDS_A_TURN, Watch
from ci_bench.model.guard import GuardRecord

_MARK = "CI_BENCH_GUARD"  # it finds the processes that have lost their parent
_SENT_BY_THE_KERNEL = 0x80  # as on Ctrl-C, which the command gets from the terminal too
_SECONDS_TO_WIND_UP = 3


def run_watched(
    command: Sequence[str], environ: Mapping[str, str], plan: Plan, record_path: Path
) -> tuple[int, GuardRecord]:
    """Returns the status as `subprocess` gives it. Raises OSError if the command cannot be started."""
    marks = {_MARK: secrets.token_hex(8)}
    job = Job(marks)
    watch = Watch(plan, job, record_path)
    with _Child(command, {**environ, **marks}) as child:
        try:
            _watch_over(child, watch, job)
            watch.end()
        except Exception:  # the agent goes on, and the record says that the watch never ended
            while child.is_running():
                pass
    return child.status or 0, watch.record


def run_unwatched(command: Sequence[str]) -> int:
    """For a system on which no agent can be watched."""
    with subprocess.Popen(command, close_fds=False) as process:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the command too
        signal.signal(signal.SIGTERM, lambda number, frame: process.terminate())
        return process.wait()


def _watch_over(child: "_Child", watch: Watch, job: Job) -> None:
    while child.is_running() and not watch.record.stopped:
        watch.turn()
    if not watch.record.stopped:
        return

    # Healthy agents may finish, and a script may wind up. It may not start another agent, or leave anything running.
    earlier, deadline = watch.running_sessions(), time.monotonic() + _SECONDS_TO_WIND_UP
    while child.is_running() and time.monotonic() < deadline:
        watch.turn()
        running = watch.running_sessions()
        if running & earlier:
            deadline = time.monotonic() + _SECONDS_TO_WIND_UP
        elif running:
            break
        earlier &= running
    watch.finish_the_stops()
    rest = Stopping(job.processes(), is_an_agent=False)
    while not rest.is_done:
        time.sleep(SECONDS_A_TURN)
        rest.go_on()


class _Child:
    """It stays in our process group, so that it keeps the terminal, and ends with the job."""

    def __init__(self, command: Sequence[str], environ: Mapping[str, str]) -> None:
        self.status: int | None = None
        self._passed_on = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*self._passed_on, signal.SIGCHLD})
        try:
            self._process = subprocess.Popen(command, env=environ, close_fds=False, preexec_fn=self._unblock)
        except OSError:
            self._unblock()
            raise

    def __enter__(self) -> "_Child":
        return self

    def __exit__(self, *exception: object) -> None:
        self.status = self._process.poll()
        while signal.sigtimedwait(self._passed_on, 0):
            pass
        self._unblock()

    def is_running(self) -> bool:
        """Waits for up to a turn."""
        received = signal.sigtimedwait({*self._passed_on, signal.SIGCHLD}, SECONDS_A_TURN)
        if received and received.si_signo in self._passed_on and received.si_code != _SENT_BY_THE_KERNEL:
            self._process.send_signal(received.si_signo)
        return self._process.poll() is None

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)
