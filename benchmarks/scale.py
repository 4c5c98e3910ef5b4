"""Each command's peak memory on a large history file: python -m benchmarks.scale [--runs N] [SHAPE]..."""

import json
import os
import subprocess
import tempfile
import time
from datetime import UTC, datetime, timedelta
from itertools import islice
from pathlib import Path

import click

from benchmarks.common import CI_BENCH, ROOT, Targets, command, peak_mib, seconds
from benchmarks.fleet import repository_name, write_fleet
from ci_bench.history import open_history

MAX_MIB = 400
SHAPES = ("one-series", "fleet")
# A job that is too large for these belongs in PostgreSQL.
HOLD_THE_WHOLE_JOB = ("check, with budgets", "check, where no run can join the baseline", "check the oldest run")

Commands = dict[str, tuple[str | Path, ...]]


def write_shape(path: Path, shape: str, runs: int) -> Path:
    """`one-series` has all of its runs in the month that a budget counts."""
    yesterday = datetime.now(UTC).date() - timedelta(days=1)
    if shape == "fleet":
        return write_fleet(path, runs, yesterday)
    return write_fleet(path, runs, yesterday, repositories=1, jobs=1, days=yesterday.day)


def commands(history: Path) -> Commands:
    budgets, no_baseline = history.with_name("budgets.yaml"), history.with_name("no-baseline.yaml")
    budgets.write_text("budget: {pull_request_usd: 50, daily_usd: 1000, monthly_usd: 20000}", encoding="utf-8")
    no_baseline.write_text("baseline: {include: default-branch}", encoding="utf-8")
    with history.open(encoding="utf-8") as file:
        oldest = json.loads(file.readline())

    baseline = ("--baseline", history)
    place = (*baseline, "--series", "review", "--repository", repository_name(0))
    check = ("check", ROOT / "examples/normal.json", *place)
    copy = ("record", history, "--baseline", history.with_name(f"copy-of-{history.name}"))
    spend = ("spend", *baseline, "--from", oldest["started_at"][:10])
    return {
        "check": check,
        "check --save, on a pull request": (*check, "--pull-request", "7", "--save"),
        "check, with budgets": (*check, "--pull-request", "7", "--thresholds", budgets),
        "check, where no run can join the baseline": (*check, "--thresholds", no_baseline, "--default-branch", "trunk"),
        "check latest": ("check", "latest", *baseline),
        "check the oldest run": ("check", oldest["id"], *baseline),
        "record one session": ("record", ROOT / "examples/looping.jsonl", *place),
        "record the history into a new file": copy,
        "record the history there again": copy,
        "spend": (*spend, "--by", "repository,series,model"),
        "spend, by pull request": (*spend, "--by", "pull-request"),
    }


def time_savings(history: Path, targets: Targets) -> None:
    savings, spend = ((*CI_BENCH, name, "--baseline", history) for name in ("savings", "spend"))
    savings_time, spend_time = seconds([command(*savings), command(*spend)], repeats=3)
    targets.at_most(f"savings ({savings_time:.0f} s) ÷ spend", savings_time / spend_time, 2)
    print(f"savings, peak MiB: {peak_mib(*savings):,.0f} (no target)", flush=True)


def spend_in_other_stores(history: Path, postgres_url: str | None, targets: Targets) -> None:
    """Copies the history to git, and to the database if there is one, in batches that fit in memory."""
    remote = history.with_name("remote.git")
    subprocess.run(["git", "init", "--quiet", "--bare", remote], check=True)
    for store, location in (("git", f"git+{remote.as_uri()}"), ("PostgreSQL", postgres_url)):
        if location is None:
            continue
        records = open_history(str(history), os.environ).records()
        while batch := list(islice(records, 100_000)):
            with open_history(location, os.environ) as copy:
                copy.add(batch)
        start = time.perf_counter()
        peak = peak_mib(*CI_BENCH, *(location if each == history else each for each in commands(history)["spend"]))
        targets.at_most(f"spend, from {store} ({time.perf_counter() - start:.0f} s), peak MiB", peak, MAX_MIB)


@click.command(help=__doc__)
@click.option("--runs", default=1_000_000)
@click.option("--postgres", "postgres_url", metavar="URL", help="An empty database, which is left filled.")
@click.argument("shapes", nargs=-1, type=click.Choice(SHAPES))
def main(runs: int, postgres_url: str | None, shapes: tuple[str, ...]) -> None:
    targets = Targets()
    for shape in shapes or SHAPES:
        with tempfile.TemporaryDirectory() as scratch:
            history = write_shape(Path(scratch, "history.jsonl"), shape, runs)
            print(f"{shape}: {runs:,} runs, {history.stat().st_size / 10**6:,.0f} MB", flush=True)
            for name, arguments in commands(history).items():
                start = time.perf_counter()
                peak = peak_mib(*CI_BENCH, *arguments)
                label = f"{name} ({time.perf_counter() - start:.0f} s), peak MiB"
                if shape == "one-series" and name in HOLD_THE_WHOLE_JOB:
                    print(f"{label}: {peak:,.0f} (no target)", flush=True)
                else:
                    targets.at_most(label, peak, MAX_MIB)
            if shape == "fleet":
                time_savings(history, targets)
                spend_in_other_stores(history, postgres_url, targets)
    targets.exit()


if __name__ == "__main__":
    main()
