"""The watcher's entry point. Its argument is the file with its orders."""

import sys
import time
from pathlib import Path

import msgspec

from ci_bench.guard.launch import Orders
from ci_bench.guard.processes import Job
from ci_bench.guard.watch import SECONDS_A_TURN, Watch


def main(path: Path) -> None:
    orders = msgspec.json.decode(path.read_bytes(), type=Orders)
    watch = Watch(orders.plan, Job(orders.marks), path.with_suffix(".json"))
    while path.exists() and (orders.runner is None or orders.runner.is_alive):
        watch.turn()
        time.sleep(SECONDS_A_TURN)
    if path.with_suffix(".json").exists():  # else the job's folder is being removed, and must not come back
        watch.end()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
