"""The two ways to run a watch.

`ci-bench guard` wraps a command, and passes its input, output, signals and exit status through.
The Action's `mode: guard` starts this module as a watcher process, which outlives its step. The watcher runs for as
long as its settings file exists. A later step asks a wrapper that is still running to end, by creating a file.
"""

import logging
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

from ci_bench.core.processes import Process, current_process
from ci_bench.guard.job_processes import JobProcesses, Termination
from ci_bench.guard.tracking import GuardPlan
from ci_bench.guard.watch import POLL_SECONDS, Watch
from ci_bench.reading.guard_records import GuardRecord, read_records

log = logging.getLogger(__name__)

_WRAPPER_MARKER = "CI_BENCH_GUARD"  # identifies the command's processes that have lost their parent
_SI_KERNEL = 0x80  # the signal came from the kernel, as on Ctrl-C, so the command has received it too
_CLEANUP_SECONDS = 3

# The runner sets these for every step of a job, and no two jobs have them all in common.
_JOB_MARKERS = (
    *("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB", "GITHUB_WORKSPACE", "RUNNER_TEMP", "RUNNER_TRACKING_ID"),
)
# The watcher gets no token. The runner uses the tracking id to kill whatever is left of a job.
_WATCHER_VARIABLES = ("HOME", "LANG", "LC_ALL", "LD_LIBRARY_PATH", "RUNNER_TRACKING_ID")
_RUNNER_PROGRAMS = ("Runner.Worker", "act")
_SETTINGS_SUFFIX = ".orders"
_END_SUFFIX = ".end"
_MAX_START_SECONDS, _MAX_END_SECONDS = 60, 40


def run_watched(
    command: Sequence[str], environ: Mapping[str, str], plan: GuardPlan, record_path: Path
) -> tuple[int, GuardRecord]:
    """Returns the status as `subprocess` gives it. Raises OSError if the command cannot be started."""
    markers = {_WRAPPER_MARKER: secrets.token_hex(8)}
    job = JobProcesses(markers)
    watch, end_request = Watch(plan, job, record_path), record_path.with_suffix(_END_SUFFIX)
    with _WrappedCommand(command, {**environ, **markers}) as child:
        with suppress(Exception):  # the agent continues, and the record shows that the watch never ended
            while child.is_running() and not watch.record.stopped and not end_request.exists():
                watch.poll()
            if watch.record.stopped:
                _clean_up_after_stop(child, watch, job)
            watch.end()
        while child.is_running():
            pass
    if any(run.stopped_by for run in watch.record.unfinished.values()):
        log.warning("An agent was still running after its command or step had ended, so the guard stopped it.")
    return child.status or 0, watch.record


def run_unwatched(command: Sequence[str]) -> int:
    """For a system on which no agent can be watched."""
    with subprocess.Popen(command, close_fds=False) as process:
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # the terminal sends it to the command too
        signal.signal(signal.SIGTERM, lambda number, frame: process.terminate())
        return process.wait()


def _clean_up_after_stop(child: "_WrappedCommand", watch: Watch, job: JobProcesses) -> None:
    """Healthy agents may finish, and a script may clean up. It may not start another agent or leave one running."""
    earlier, deadline = watch.running_sessions(), time.monotonic() + _CLEANUP_SECONDS
    while child.is_running() and time.monotonic() < deadline:
        watch.poll()
        running = watch.running_sessions()
        if running & earlier:
            deadline = time.monotonic() + _CLEANUP_SECONDS
        elif running:
            break
        earlier &= running
    watch.wait_for_stops()
    Termination(job.find(), is_agent=False).wait(POLL_SECONDS)


class _WrappedCommand:
    """The command stays in our process group, so that it keeps the terminal and ends with the job."""

    def __init__(self, command: Sequence[str], environ: Mapping[str, str]) -> None:
        self.status: int | None = None
        self._forwarded = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}
        self._mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*self._forwarded, signal.SIGCHLD})
        try:
            self._process = subprocess.Popen(command, env=environ, close_fds=False, preexec_fn=self._unblock)
        except OSError:
            self._unblock()
            raise

    def __enter__(self) -> "_WrappedCommand":
        return self

    def __exit__(self, *exception: object) -> None:
        self.status = self._process.poll()
        while signal.sigtimedwait(self._forwarded, 0):
            pass
        self._unblock()

    def is_running(self) -> bool:
        """First waits up to POLL_SECONDS for a signal, and forwards it."""
        received = signal.sigtimedwait({*self._forwarded, signal.SIGCHLD}, POLL_SECONDS)
        if received and received.si_signo in self._forwarded and received.si_code != _SI_KERNEL:
            self._process.send_signal(received.si_signo)
        return self._process.poll() is None

    def _unblock(self) -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


class _WatcherSettings(Struct, frozen=True):
    plan: GuardPlan
    markers: dict[str, str]
    runner: Process | None  # the watcher ends when this process does


def start_watcher(plan: GuardPlan, record_path: Path, environ: Mapping[str, str]) -> bool:
    """Returns True once the watcher is watching, or False if it does not start."""
    markers = {name: environ[name] for name in _JOB_MARKERS if environ.get(name)}
    runner = next((each for each in current_process().self_and_ancestors() if each.name in _RUNNER_PROGRAMS), None)
    settings_path = record_path.with_suffix(_SETTINGS_SUFFIX)
    settings_path.write_bytes(msgspec.json.encode(_WatcherSettings(plan, markers, runner)))
    watcher = subprocess.Popen(
        [sys.executable, "-I", "-X", "utf8", "-m", __name__, settings_path],
        env={name: environ[name] for name in _WATCHER_VARIABLES if name in environ},
        cwd="/",
        start_new_session=True,
        # The runner waits for any process that holds a step's output open.
        stdin=subprocess.DEVNULL,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )

    def is_watching() -> bool:
        record = read_records(record_path.parent).get(record_path)
        return record is not None and record.watcher is not None

    _wait_until(lambda: is_watching() or watcher.poll() is not None, _MAX_START_SECONDS)
    if watcher.poll() is None and is_watching():
        return True
    watcher.kill()
    return False


def end_watchers(folder: Path) -> None:
    """Waits until their records are complete. A watcher that has died or hangs leaves `ended_at` empty."""
    for path, record in read_records(folder).items():
        with suppress(OSError):
            path.with_suffix(_SETTINGS_SUFFIX).unlink()
        if record.watcher and not record.ended_at:
            _wait_or_kill(Process(*record.watcher), path)


def _wait_or_kill(watcher: Process, path: Path) -> None:
    def has_ended() -> bool:
        record = read_records(path.parent).get(path)
        return record is None or record.ended_at is not None or not watcher.is_alive

    with suppress(OSError):
        path.with_suffix(_END_SUFFIX).touch()
    _wait_until(has_ended, _MAX_END_SECONDS)
    if str(path.with_suffix(_SETTINGS_SUFFIX)) in watcher.arguments:  # a record could name any process
        watcher.send_signal(signal.SIGKILL)


def _wait_until(is_done: Callable[[], bool], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not is_done() and time.monotonic() < deadline:
        time.sleep(0.02)


def _run_watcher(settings_path: Path) -> None:
    settings = msgspec.json.decode(settings_path.read_bytes(), type=_WatcherSettings)
    record_path = settings_path.with_suffix(".json")
    watch = Watch(settings.plan, JobProcesses(settings.markers), record_path)
    while settings_path.exists() and (settings.runner is None or settings.runner.is_alive):
        watch.poll()
        time.sleep(POLL_SECONDS)
    time.sleep(POLL_SECONDS)  # the settings may have been the first file of the folder to go
    if record_path.exists():  # otherwise the job's folder is being removed, and must not be created again
        watch.end()


if __name__ == "__main__":
    _run_watcher(Path(sys.argv[1]))
