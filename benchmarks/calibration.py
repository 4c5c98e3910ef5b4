"""False alarms and detection on real runs: python -m benchmarks.calibration FOLDER

The folder holds CSV files with the columns group, task, cost_usd, total_tokens and tool_calls: `openhands_*` (every
run another task), `thol_*` (repeats of tasks) and `aeon_*` (scheduled jobs in time order). The setup check also
needs model, the four kinds of tokens and model_calls, and `entire_*` (interactive sessions) for first_prompt_tokens.
"""

import random
from collections import Counter
from collections.abc import Iterable
from itertools import permutations
from pathlib import Path
from statistics import mean

import click
from msgspec import structs

from benchmarks.common import Targets
from benchmarks.populations import Populations, load
from benchmarks.setup_calibration import calibrate_setup
from ci_bench.analysis.backtest import replay, summarize_replay
from ci_bench.check.context import contexts_by_series
from ci_bench.check.judge import judge
from ci_bench.check.label import ACCEPTED_METRIC_MARGIN
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.run import Run

METHODS = {"log": Thresholds(method="log"), "classic": Thresholds(method="classic")}


def scale_run(run: Run, factor: float) -> Run:
    return structs.replace(run, cost_usd=(run.cost_usd or 0) * factor, total_tokens=(run.total_tokens or 0) * factor)


def single_run_failure_rates(
    pools: Populations, n: int, factors: Iterable[float], draws: int
) -> dict[str, dict[float, float]]:
    rng, large = random.Random(n), [pool for pool in pools.values() if len(pool) > n]
    samples = [rng.sample(rng.choice(large), n + 1) for _ in range(draws)]
    return {
        method: {
            factor: mean(
                judge([scale_run(run, factor)], baseline, thresholds).status == "fail" for run, *baseline in samples
            )
            for factor in factors
        }
        for method, thresholds in METHODS.items()
    }


def suite_failure_rate(pools: Populations, factor: float, draws: int) -> float:
    """A suite is ten tasks of one file, each with five baseline runs."""
    rng, failed = random.Random(1), 0
    files = [file for file, tasks in Counter(file for file, _ in pools).items() if tasks >= 10]
    for _ in range(draws):
        file = rng.choice(files)
        tasks = [
            rng.sample(pool, 6) for pool in rng.sample([pool for key, pool in pools.items() if key[0] == file], 10)
        ]
        runs, baseline = [scale_run(task[0], factor) for task in tasks], [run for task in tasks for run in task[1:]]
        failed += judge(runs, baseline, suite=True).status == "fail"
    return failed / draws


def drift_rate(pools: Populations, factor: float, draws: int) -> float:
    """How often drift is reported when the last 20 runs have been multiplied by `factor`."""
    rng, large, found = random.Random(1), [pool for pool in pools.values() if len(pool) > 60], 0
    for _ in range(draws):
        pool = rng.choice(large)
        run, *baseline = rng.sample(pool, min(201, len(pool)))
        baseline[-20:] = [scale_run(each, factor) for each in baseline[-20:]]
        found += any(drift.ratio > 1 for drift in judge([run], baseline).runs[0].drift)
    return found / draws


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--draws", default=10_000)
def main(folder: Path, draws: int) -> None:
    same, mixed, logs = load(folder, "thol"), load(folder, "openhands", by_task=False), load(folder, "aeon")
    targets, factors = Targets(), (1, 1.5, 2, 3, 5, 10)
    print(
        "| Tasks | Baseline | Method | False alarms | "
        + " | ".join(f"Caught {factor:g}×" for factor in factors[1:])
        + " |"
    )
    rates = {}
    for name, pools, n in (
        ("same", same, 10),
        ("same", same, 30),
        ("mixed", mixed, 10),
        ("mixed", mixed, 30),
        ("mixed", mixed, 200),
    ):
        for method, by_factor in single_run_failure_rates(pools, n, factors, draws).items():
            rates[name, n, method] = by_factor
            print(
                f"| {name} | {n} | `{method}` | " + " | ".join(f"{rate:.1%}" for rate in by_factor.values()) + " |",
                flush=True,
            )

    for file in sorted({file for file, _ in logs}):
        for method, thresholds in METHODS.items():
            results = [
                summarize_replay(list(replay(pool, contexts_by_series(thresholds)(None))))
                for key, pool in logs.items()
                if key[0] == file
            ]
            failed, judged = sum(len(result.failed) for result in results), sum(result.judged for result in results)
            print(f"{file} in order, {method}: {failed} of {judged} judged runs fail ({failed / judged:.1%})")
    for name, pools in (("same", same), ("mixed", mixed)):
        unchanged, stepped = drift_rate(pools, 1, draws), drift_rate(pools, 1.5, draws)
        print(f"drift, {name}: unchanged {unchanged:.1%}, 1.5× step {stepped:.1%}")
    pairs = [
        a.cost_usd / b.cost_usd for pool in same.values() for a, b in permutations(pool, 2) if a.cost_usd and b.cost_usd
    ]
    share = mean(ratio > ACCEPTED_METRIC_MARGIN for ratio in pairs)
    print(f"a repeat of a task costs more than {ACCEPTED_METRIC_MARGIN}× another: {share:.1%}")

    targets.at_most("log, 30 runs, same task: false alarms, %", 100 * rates["same", 30, "log"][1], 1.5)
    targets.at_most("log, 30 runs, mixed tasks: false alarms, %", 100 * rates["mixed", 30, "log"][1], 1.5)
    targets.at_least("log, 30 runs, same task: doublings caught, %", 100 * rates["same", 30, "log"][2], 65)
    targets.at_most("ten paired tasks: false alarms, %", 100 * suite_failure_rate(same, 1, draws // 2), 2.5)
    targets.at_least("ten paired tasks: 1.5× rises caught, %", 100 * suite_failure_rate(same, 1.5, draws // 2), 90)
    calibrate_setup(folder, draws, targets)
    targets.exit()


if __name__ == "__main__":
    main()
