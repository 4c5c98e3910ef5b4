"""Runs a command under a watch, and passes its input, output, signals and exit status through.

The watcher of `mode: guard`: a process that outlives its step, and watches for as long as its orders are on disk.
"""

import secrets
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from ci_bench.core.processes import Process, this_process
from ci_bench.guard.plan import Plan
from ci_bench.guard.processes import Job, Stopping
from ci_bench.guard.records import read_records
from ci_bench.guard.watch import SECONDS_A_TURN, Watch
from ci_bench.reading.guard_records import GuardRecord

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


# The runner gives these to every step of a job, and no two jobs have them all in common.
_MARKS = (
    *("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB", "GITHUB_WORKSPACE", "RUNNER_TEMP", "RUNNER_TRACKING_ID"),
)
# No token is among them. By the tracking id, the runner ends what is left of a job.
_PASSED_ON = ("HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "RUNNER_TRACKING_ID")
_RUNNERS = ("Runner.Worker", "act")
_SECONDS_TO_START, _SECONDS_TO_END = 60, 25


class Orders(Struct, frozen=True):
    plan: Plan
    marks: dict[str, str]
    runner: Process | None  # the watch ends with it


def start_watcher(plan: Plan, record_path: Path, environ: Mapping[str, str]) -> bool:
    """Returns once it watches, or False if it does not."""
    marks = {name: environ[name] for name in _MARKS if environ.get(name)}
    runner = next((each for each in this_process().lineage() if each.name in _RUNNERS), None)
    orders = record_path.with_suffix(".orders")
    orders.write_bytes(msgspec.json.encode(Orders(plan, marks, runner)))
    watcher = subprocess.Popen(
        [sys.executable, "-I", "-X", "utf8", "-m", "ci_bench.guard", orders],
        env={name: environ[name] for name in _PASSED_ON if name in environ},
        cwd="/",
        start_new_session=True,
        # The runner waits for whatever holds a step's output open.
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )

    def is_watching() -> bool:
        record = read_records(record_path.parent).get(record_path)
        return record is not None and record.watcher is not None

    _wait_until(lambda: is_watching() or watcher.poll() is not None, _SECONDS_TO_START)
    if watcher.poll() is None and is_watching():
        return True
    watcher.kill()
    return False


def end_watchers(folder: Path) -> None:
    """Waits until their records are complete. A watcher that has died or hangs leaves `ended_at` empty."""
    for path, record in read_records(folder).items():
        orders = path.with_suffix(".orders")
        if not orders.exists():
            continue
        with suppress(OSError):
            orders.unlink()
        if record.watcher:
            _await_the_end(Process(*record.watcher), orders)


def _await_the_end(watcher: Process, orders: Path) -> None:
    _wait_until(lambda: not watcher.is_alive, _SECONDS_TO_END)
    if str(orders) in watcher.arguments:  # whatever a record says, no other process is signalled
        watcher.send(signal.SIGKILL)


def _wait_until(is_done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.02)
