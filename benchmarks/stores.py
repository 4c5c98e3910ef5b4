"""The git and PostgreSQL histories as they grow: python -m benchmarks.stores [--postgres URL]

In that database it makes two schemas of its own, and drops them at the end.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from itertools import count
from pathlib import Path

import click
from msgspec import structs

from benchmarks.common import CI_BENCH, Targets, made_up_runs, seconds
from ci_bench.check.stored_runs import BaselineLoader
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.place import Place
from ci_bench.core.run import Run
from ci_bench.history import open_history
from ci_bench.history.run_lines import encode
from ci_bench.history.store import Query

WRITERS = 50
_unused = count(2_000_000)


def fill(location: str, runs: int) -> str:
    with open_history(location, os.environ) as history:
        for first in range(0, runs, 100_000):
            history.add(made_up_runs(min(100_000, runs - first), first))
    return location


def reading(location: str) -> Callable[[], None]:
    def read() -> None:
        with open_history(location, os.environ) as history:
            earlier = BaselineLoader(history, made_up_runs(1, next(_unused)), Thresholds(), Place())
            assert len(earlier.load_for_verdict()) >= 200

    return read


def appending(location: str) -> Callable[[], None]:
    def append() -> None:
        with open_history(location, os.environ) as history:
            assert history.add(made_up_runs(1, next(_unused))).new == 1

    return append


def reused_id(location: str, runs: int) -> Callable[[], None]:
    """Fills a history whose runs all have one id. Returns an action that saves one more, and reads them all."""

    def nightly(count: int, first: int) -> list[Run]:
        return [structs.replace(run, id="nightly") for run in made_up_runs(count, first)]

    with open_history(location, os.environ) as history:
        history.add(nightly(runs, 0))

    def save_and_read() -> None:
        with open_history(location, os.environ) as history:
            history.add(nightly(1, next(_unused)))
            assert len(history.read(Query())) > runs

    return save_and_read


def git(folder: Path, targets: Targets) -> None:
    def remote(name: str) -> str:
        subprocess.run(["git", "init", "--quiet", "--bare", folder / name], check=True)
        return f"git+{(folder / name).as_uri()}#data"

    small, large = fill(remote("small"), 1000), fill(remote("large"), 100_000)
    for name in ("small", "large"):
        subprocess.run(["git", "-C", folder / name, "gc", "--quiet"], check=True)  # as a host does
    for verb, action in (("read", reading), ("append", appending)):
        few, many = seconds([action(small), action(large)], 21)
        targets.at_most(f"git {verb}, 100,000 ÷ 1,000 runs", many / few, 1.5)

    for store, locations in (("git", (remote("few"), remote("many"))), ("file", (folder / "a", folder / "b"))):
        few, many = seconds([reused_id(str(locations[0]), 2000), reused_id(str(locations[1]), 20_000)])
        targets.at_most(f"{store} with one id, 20,000 ÷ 2,000 runs", many / few, 12)

    contested, runs, start = remote("contested"), made_up_runs(WRITERS), time.perf_counter()
    hook = folder / "contested/hooks/pre-receive"  # a host takes time over a push, which makes for more collisions
    hook.write_text("#!/bin/sh\nsleep 0.3\n", encoding="utf-8")
    hook.chmod(0o755)
    for run in runs:
        (folder / run.id).write_text(encode(run), encoding="utf-8")
    writers = [
        subprocess.Popen([*CI_BENCH, "record", folder / run.id, "--baseline", contested], stdout=subprocess.DEVNULL)
        for run in runs
    ]
    failed = sum(writer.wait() != 0 for writer in writers)
    print(f"  seconds until the last of {WRITERS} writers was done: {time.perf_counter() - start:.0f}")
    with open_history(contested, os.environ) as history:
        stored = [run.id for run in history.read(Query())]
    targets.at_most("writers that failed", failed, 0)
    targets.at_most("runs lost", len({run.id for run in runs} - set(stored)), 0)
    targets.at_most("runs duplicated", len(stored) - len(set(stored)), 0)


def postgres(url: str, targets: Targets) -> None:
    import psycopg

    schemas = {"ci_bench_small": 10_000, "ci_bench_large": 1_000_000}
    with psycopg.connect(url, autocommit=True) as database:
        locations = []
        for schema, runs in schemas.items():
            database.execute(f"CREATE SCHEMA {schema}")
            locations.append(fill(f"{url}{'&' if '?' in url else '?'}options=-csearch_path%3D{schema}", runs))
        database.execute("ANALYZE")
        few, many = seconds(list(map(reading, locations)), 51)
        database.execute(f"DROP SCHEMA {', '.join(schemas)} CASCADE")
    targets.at_most("PostgreSQL read, 1,000,000 ÷ 10,000 runs", many / few, 1.5)


@click.command(help=__doc__)
@click.option("--postgres", "url", metavar="URL")
def main(url: str | None) -> None:
    targets = Targets()
    with tempfile.TemporaryDirectory() as scratch:
        git(Path(scratch), targets)
    if url:
        postgres(url, targets)
    targets.exit()


if __name__ == "__main__":
    main()
