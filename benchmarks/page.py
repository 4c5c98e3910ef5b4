"""`report` against `export` at 100,000 runs, and the size of its page: python -m benchmarks.page"""

import compileall
import random
import tempfile
from collections.abc import Iterable, Iterator
from datetime import date
from pathlib import Path

from msgspec import structs

from benchmarks.common import CI_BENCH, ROOT, Targets, command, made_up_runs, seconds
from benchmarks.fleet import fleet_runs, repository_name
from ci_bench.core.run import TOKEN_KINDS, Run
from ci_bench.history.run_lines import encode

RUNS, LAST_DAY = 100_000, date(2026, 12, 25)


def in_150_jobs(runs: list[Run]) -> Iterator[Run]:
    for index, run in enumerate(runs):
        yield structs.replace(run, series=f"job-{index % 3}", repository=repository_name(index // 3 % 50))


def with_runaways(runs: Iterable[Run]) -> Iterator[Run]:
    """One run in a hundred does ten times the work. Each outlier costs a setup check."""
    chance = random.Random(1)
    for run in runs:
        if run.cost_usd and chance.random() < 0.01:
            figures = {name: 10 * getattr(run, name) for name in ("cost_usd", "total_tokens", *TOKEN_KINDS)}
            run = structs.replace(run, **figures)
        yield run


def histories() -> Iterator[tuple[str, Iterable[Run]]]:
    """All of their runs lie inside the window."""
    yield "one job, bare runs", made_up_runs(RUNS)
    yield "150 jobs, bare runs", in_150_jobs(made_up_runs(RUNS))
    yield "one job, on pull requests", fleet_runs(RUNS, LAST_DAY, repositories=1, jobs=1)
    yield "150 jobs, on pull requests", fleet_runs(RUNS, LAST_DAY, jobs=3)
    yield "150 jobs, 1% runaways", with_runaways(fleet_runs(RUNS, LAST_DAY, jobs=3))


def main() -> None:
    targets = Targets()
    compileall.compile_dir(ROOT / "ci_bench", quiet=1)  # as pip does on installing
    with tempfile.TemporaryDirectory() as scratch:
        history, page = Path(scratch, "history.jsonl"), Path(scratch, "page.html")
        options = ("--baseline", str(history), "--as-of", str(LAST_DAY))
        for name, runs in histories():
            history.write_text("".join(f"{encode(run)}\n" for run in runs), encoding="utf-8")
            commands = [command(*CI_BENCH, "report", *options, "-o", page), command(*CI_BENCH, "export", *options)]
            report, export = seconds(commands, 3)
            targets.at_most(f"{name}: report ÷ export", report / export, 3)
            targets.at_most(f"{name}: page, MB", page.stat().st_size / 10**6, 8)
    targets.exit()


if __name__ == "__main__":
    main()
