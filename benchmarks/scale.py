"""Each command's peak memory on a large history file: python -m benchmarks.scale [--runs N] [SHAPE]..."""

import json
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import click

from benchmarks.common import CI_BENCH, ROOT, Targets, peak_mib
from benchmarks.fleet import repository_name, write_fleet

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


@click.command(help=__doc__)
@click.option("--runs", default=1_000_000)
@click.argument("shapes", nargs=-1, type=click.Choice(SHAPES))
def main(runs: int, shapes: tuple[str, ...]) -> None:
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
    targets.exit()


if __name__ == "__main__":
    main()
