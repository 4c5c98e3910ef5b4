"""The watcher of `mode: guard`: a process that outlives its step, and watches for as long as its orders are on disk."""

import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from ci_bench.guarding.plan import Plan
from ci_bench.guarding.processes import Process, this_process
from ci_bench.guarding.records import read_records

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
        [sys.executable, "-I", "-X", "utf8", "-m", "ci_bench.guarding", orders],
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
