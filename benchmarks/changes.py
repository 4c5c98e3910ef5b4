"""How well real changes are measured and estimated: python -m benchmarks.changes FOLDER

FOLDER/changes holds `switches.csv` (file, list_price_ratio), each of those files under `switches/` (before_usd,
before_passed, after_usd, after_passed; a row for each task), `tools.csv` (setup, task, cost_usd, passed), and
`prflow.csv`, a history that `record` reads.
"""

import csv
import random
from collections.abc import Callable, Iterable
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

import click
from msgspec import structs

from benchmarks.common import Targets
from ci_bench.analysis.backtest import replay, summarize_replay
from ci_bench.check.baseline import build_context
from ci_bench.check.setup.repricing import bill_range
from ci_bench.compare.comparison import Comparison, compare
from ci_bench.config.thresholds import SetupRule, Thresholds
from ci_bench.core.progress import no_progress
from ci_bench.core.run import Run, by_series, oldest_first
from ci_bench.reading.sources import SessionFiles
from ci_bench.spend.falls import find_falls
from ci_bench.spend.jobs import examine_jobs
from ci_bench.spend.savings.command import find_savings, last_30_days

TASK_COUNTS, TARGET_TASKS = (10, 20, 40), 20
DRAWS = 500  # from each switch
TOOL_ANSWERS = {("cli", "mcp-no-toolsearch"): 2.75, ("mcp-no-toolsearch", "mcp-with-toolsearch"): 0.99}

Pair = tuple[Run, Run]  # one task, before and after


class Switch(NamedTuple):
    pairs: list[Pair]
    price_ratio: float
    bill_ratio: float  # over all of its tasks


def read_rows(path: Path) -> list[dict[str, str]]:
    if not path.is_file():
        raise click.UsageError(f"{path} is missing")
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def load_switches(folder: Path) -> list[Switch]:
    def to_run(row: dict[str, str], side: str) -> Run:
        return Run(id=side, cost_usd=float(row[f"{side}_usd"]), passed=row[f"{side}_passed"] == "1")

    switches = []
    for listed in read_rows(folder / "switches.csv"):
        pairs = [
            (to_run(row, "before"), to_run(row, "after")) for row in read_rows(folder / "switches" / listed["file"])
        ]
        before, after = (sum(run.cost_usd or 0 for run in side) for side in zip(*pairs, strict=True))
        switches.append(Switch(pairs, float(listed["list_price_ratio"]), after / before))
    return switches


def reverse(pairs: list[Pair]) -> list[Pair]:
    return [(after, before) for before, after in pairs]


def run_trials(pairs: list[Pair], tasks: int, draws: int) -> list[Comparison]:
    """Tasks are drawn with replacement. Otherwise 40 of a switch's 101 would be too close to the whole of it."""
    rng, comparisons = random.Random(f"{tasks} {pairs[0][0].cost_usd}"), []
    for _ in range(draws):
        before, after = (
            [structs.replace(run, task=str(number)) for number, run in enumerate(side)]
            for side in zip(*rng.choices(pairs, k=tasks), strict=True)
        )
        comparisons.append(compare(before, after, SetupRule()))
    return comparisons


def percent(comparisons: Iterable[list[Comparison]], applies: Callable[[Comparison], bool]) -> float:
    return 100 * mean(applies(each) for of_switch in comparisons for each in of_switch)


def fails(comparison: Comparison) -> bool:
    return comparison.status == "fail"


def error_factor(estimate: float, real: float) -> float:
    return max(estimate / real, real / estimate)


def calibrate_trials(switches: list[Switch], tasks: int, draws: int) -> dict[str, float]:
    """Returns one column of the table."""
    trials = [(each.bill_ratio, run_trials(each.pairs, tasks, draws)) for each in switches]
    costs = [(real, each.cost) for real, comparisons in trials for each in comparisons]
    intervals = [(real, cost.low or 0, cost.high or 0) for real, cost in costs]
    cheaper = [comparisons for real, comparisons in trials if real <= 1]
    doublings = [comparisons for real, comparisons in trials if real >= 2]
    undone = [run_trials(reverse(each.pairs), tasks, draws) for each in switches if each.bill_ratio > 1]
    # A task is as likely to be drawn either way round, so neither cost nor success really changes.
    unchanged = [run_trials(each.pairs + reverse(each.pairs), tasks, draws) for each in switches]
    return {
        "interval covers the real ratio, %": 100 * mean(low <= real <= high for real, low, high in intervals),
        "median error, ×": median(error_factor(cost.ratio or 0, real) for real, cost in costs),
        "median half-width, ×": median((high / low) ** 0.5 for _, low, high in intervals),
        "doublings fail, %": percent(doublings, fails),
        "switches that cut the bill fail, %": percent(cheaper, fails),
        "reversed rises fail on cost, %": percent(undone, lambda each: each.cost.result == "over the limit"),
        "reversed rises fail on success, which may really fall, %": percent(undone, success_fell),
        "sides swapped at random fail, %": percent(unchanged, fails),
        "sides swapped at random, success is called fallen, %": percent(unchanged, success_fell),
    }


def success_fell(comparison: Comparison) -> bool:
    return comparison.success.result == "fell"


def calibrate_switches(switches: list[Switch], draws: int, targets: Targets) -> None:
    columns = {tasks: calibrate_trials(switches, tasks, draws) for tasks in TASK_COUNTS}
    figures = columns[TARGET_TASKS]
    print(f"| {len(switches)} real switches | {' | '.join(f'{tasks} tasks' for tasks in columns)} |")
    for name in figures:
        print(f"| {name} | {' | '.join(f'{column[name]:.2f}' for column in columns.values())} |")
    for check, name, target in (
        (targets.at_least, "interval covers the real ratio, %", 85),
        (targets.at_most, "median error, ×", 1.2),
        (targets.at_least, "doublings fail, %", 90),
        (targets.at_most, "switches that cut the bill fail, %", 3),
        (targets.at_most, "reversed rises fail on cost, %", 3),
    ):
        check(f"{TARGET_TASKS} tasks: {name}", figures[name], target)


def calibrate_estimates(switches: list[Switch], targets: Targets) -> None:
    error = median(error_factor(each.price_ratio, each.bill_ratio) for each in switches)
    print(f"list price alone: median error, ×: {error:.2f}")
    ranges = [(each.bill_ratio, *bill_range(each.price_ratio)) for each in switches]
    held = sum(low <= real <= high for real, low, high in ranges)
    targets.at_least(f"estimate: real bills in its range, of {len(switches)}", held, 0.75 * len(switches))
    targets.at_most("estimate: the range's top ÷ its bottom", max(high / low for _, low, high in ranges), 4)


def calibrate_tools(path: Path, targets: Targets) -> None:
    setups: dict[str, list[Run]] = {}
    for index, row in enumerate(read_rows(path)):
        run = Run(id=str(index), task=row["task"], cost_usd=float(row["cost_usd"]), passed=row["passed"] == "true")
        setups.setdefault(row["setup"], []).append(run)
    for (before, after), answer in TOOL_ANSWERS.items():
        comparison = compare(setups[before], setups[after], SetupRule())
        ratio = comparison.cost.ratio or 0
        print(f"{before} to {after}: {ratio:.2f}×. {comparison.verdict}")
        targets.at_most(f"{before} to {after}: distance from {answer}×", abs(ratio - answer), 0.01)


def calibrate_history(path: Path, targets: Targets) -> None:
    thresholds = Thresholds()
    jobs = by_series(oldest_first(SessionFiles(paths=[str(path)]).read(thresholds)), path.stem)
    results = [summarize_replay(list(replay(runs, build_context(thresholds, job)))) for (job, _), runs in jobs.items()]
    judged = sum(each.judged for each in results)
    failed, warned = sum(len(each.failed) for each in results), sum(len(each.warned) for each in results)
    print(f"{path.name} in order: of {judged:,} judged runs, {failed:,} fail and {warned:,} warn")
    targets.at_most(f"{path.name}: runs that fail, %", 100 * failed / judged, 0.5)


def calibrate_savings(path: Path, targets: Targets) -> None:
    """The history's repeat reviews and its rise of 11 August are known from reading it. No job's spend fell."""
    thresholds = Thresholds()
    runs = oldest_first(SessionFiles(paths=[str(path)]).read(thresholds))
    false_falls = 0
    for day in sorted({run.date.date() for run in runs if run.date}):
        days = last_30_days(day)
        jobs = examine_jobs(runs, days, thresholds, no_progress)
        false_falls += any(any(find_falls(job.key, job.runs, job.changes, days)) for job in jobs)
    items = find_savings(jobs, days, runs).items
    for item in items:
        print(f"{item.series}, {item.kind}: {item.text}")
    has_repeats = any((item.series, item.kind) == ("review", "repeat_runs") for item in items)
    has_rise = any(item.kind == "lasting_rise" and "11 August" in item.text for item in items)
    targets.at_least(f"{path.name}: known savings that are found", has_repeats + has_rise, 2)
    targets.at_most(f"{path.name}: days on which a saving is claimed", false_falls, 0)


def calibrate_real_changes(folder: Path, draws: int, targets: Targets) -> None:
    switches = load_switches(folder)
    calibrate_switches(switches, draws, targets)
    calibrate_estimates(switches, targets)
    calibrate_tools(folder / "tools.csv", targets)
    calibrate_history(folder / "prflow.csv", targets)
    calibrate_savings(folder / "prflow.csv", targets)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--draws", default=DRAWS, help="From each switch.")
def main(folder: Path, draws: int) -> None:
    targets = Targets()
    calibrate_real_changes(folder / "changes", draws, targets)
    targets.exit()


if __name__ == "__main__":
    main()
