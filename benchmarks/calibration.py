"""False alarms and detection on real runs: python -m benchmarks.calibration FOLDER

The folder holds CSV files with the columns group, task, cost_usd, total_tokens and tool_calls: `openhands_*` (every
run another task), `thol_*` (repeats of tasks) and `aeon_*` (scheduled jobs in time order). The setup check also
needs model, the four kinds of tokens and model_calls, and `entire_*` (interactive sessions) for first_prompt_tokens.
Its subfolder `changes` is for benchmarks/changes.py. A simulated change is applied to a real run's own figures.
"""

import random
from collections import Counter
from collections.abc import Callable
from itertools import permutations
from pathlib import Path
from statistics import mean, median

import click
from msgspec import structs

from benchmarks.changes import DRAWS, calibrate_real_changes
from benchmarks.common import Targets
from benchmarks.populations import TOTALS, Populations, load
from ci_bench.analysis.backtest import replay, summarize_replay
from ci_bench.check.baseline import build_context
from ci_bench.check.judge import judge
from ci_bench.check.label import ACCEPTED_METRIC_MARGIN
from ci_bench.check.report import RunReport
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.run import TOKEN_KINDS, Run

METHODS = {"log": Thresholds(method="log"), "classic": Thresholds(method="classic")}
WITHOUT_SETUP_CHECK = Thresholds(setup=None)
SETUP_BASELINE_RUNS = 30
WRITE_OVER_READ_USD = (3.75 - 0.3) / 1e6  # per token, for THOL's model, claude-sonnet-4-6


def draw_samples(pools: Populations, count: int, size: int, seed: int = 1) -> list[tuple[Run, list[Run]]]:
    """Draws runs to judge, each with a baseline of `size` other runs of its pool."""
    rng, large = random.Random(seed), [pool for pool in pools.values() if len(pool) > size]
    samples = (rng.sample(rng.choice(large), size + 1) for _ in range(count))
    return [(run, baseline) for run, *baseline in samples]


# The z-scores, suites and drift


def scale_run(run: Run, factor: float) -> Run:
    return structs.replace(run, cost_usd=(run.cost_usd or 0) * factor, total_tokens=(run.total_tokens or 0) * factor)


def failure_rate(samples: list[tuple[Run, list[Run]]], factor: float, thresholds: Thresholds) -> float:
    return mean(judge([scale_run(run, factor)], baseline, thresholds).status == "fail" for run, baseline in samples)


def suite_failure_rate(pools: Populations, factor: float, draws: int) -> float:
    """Returns how often a suite fails. It is ten tasks of one file, each with five baseline runs."""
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
    """Returns how often drift is reported when the last 20 runs have been multiplied by `factor`."""
    rng, large, found = random.Random(1), [pool for pool in pools.values() if len(pool) > 60], 0
    for _ in range(draws):
        pool = rng.choice(large)
        run, *baseline = rng.sample(pool, min(201, len(pool)))
        baseline[-20:] = [scale_run(each, factor) for each in baseline[-20:]]
        found += any(drift.ratio > 1 for drift in judge([run], baseline).runs[0].drift)
    return found / draws


def calibrate_scores(folder: Path, draws: int, targets: Targets) -> None:
    same, mixed, logs = load(folder, "thol"), load(folder, "openhands", by_task=False), load(folder, "aeon")
    factors = (1, 1.5, 2, 3, 5, 10)
    caught = " | ".join(f"Caught {factor:g}×, simulated" for factor in factors[1:])
    print(f"| Tasks | Baseline | Method | False alarms | {caught} |")
    rates = {}
    for name, pools, n in (
        ("same", same, 10),
        ("same", same, 30),
        ("mixed", mixed, 10),
        ("mixed", mixed, 30),
        ("mixed", mixed, 200),
    ):
        samples = draw_samples(pools, draws, n, seed=n)
        for method, thresholds in METHODS.items():
            by_factor = rates[name, n, method] = {
                factor: failure_rate(samples, factor, thresholds) for factor in factors
            }
            cells = " | ".join(f"{rate:.1%}" for rate in by_factor.values())
            print(f"| {name} | {n} | `{method}` | {cells} |", flush=True)

    for file in sorted({file for file, _ in logs}):
        for method, thresholds in METHODS.items():
            results = [
                summarize_replay(list(replay(pool, build_context(thresholds, None))))
                for key, pool in logs.items()
                if key[0] == file
            ]
            failed, judged = sum(len(result.failed) for result in results), sum(result.judged for result in results)
            print(f"{file} in order, {method}: {failed} of {judged} judged runs fail ({failed / judged:.1%})")
    for name, pools in (("same", same), ("mixed", mixed)):
        unchanged, stepped = drift_rate(pools, 1, draws), drift_rate(pools, 1.5, draws)
        print(f"drift, {name}: unchanged {unchanged:.1%}, simulated 1.5× step {stepped:.1%}")
    pairs = [
        a.cost_usd / b.cost_usd for pool in same.values() for a, b in permutations(pool, 2) if a.cost_usd and b.cost_usd
    ]
    share = mean(ratio > ACCEPTED_METRIC_MARGIN for ratio in pairs)
    print(f"a repeat of a task costs more than {ACCEPTED_METRIC_MARGIN}× another: {share:.1%}")

    targets.at_most("log, 30 runs, same task: false alarms, %", 100 * rates["same", 30, "log"][1], 1.5)
    targets.at_most("log, 30 runs, mixed tasks: false alarms, %", 100 * rates["mixed", 30, "log"][1], 1.5)
    targets.at_least("log, 30 runs, same task: simulated doublings caught, %", 100 * rates["same", 30, "log"][2], 65)
    targets.at_most("ten paired tasks: false alarms, %", 100 * suite_failure_rate(same, 1, draws // 2), 2.5)
    targets.at_least(
        "ten paired tasks: simulated 1.5× rises caught, %", 100 * suite_failure_rate(same, 1.5, draws // 2), 90
    )


# The setup check. Each change is applied to a real run's own tokens.


def without_task(run: Run) -> Run:
    return structs.replace(run, task=None)


def switch_to_opus(run: Run) -> Run:
    return structs.replace(run, model="claude-opus-4-6", cost_usd=(run.cost_usd or 0) * 5 / 3)


def with_reads_as_writes(share: float) -> Callable[[Run], Run]:
    def change(run: Run) -> Run:
        lost = share * (run.cache_read_tokens or 0)
        return structs.replace(
            run,
            cost_usd=(run.cost_usd or 0) + lost * WRITE_OVER_READ_USD,
            cache_read_tokens=(run.cache_read_tokens or 0) - lost,
            cache_write_tokens=(run.cache_write_tokens or 0) + lost,
        )

    return change


def percent(flags: list[bool]) -> float:
    return 100 * mean(flags)


def finding_statuses(report: RunReport, kind: str) -> list[str]:
    return [finding.status for finding in report.setup if finding.kind == kind]


def calibrate_simulated_changes(mixed: Populations, count: int, targets: Targets) -> None:
    samples = draw_samples(mixed, count, SETUP_BASELINE_RUNS)
    print("| Simulated change, on a run's own tokens | Fails without the setup check | Fails with it |")
    rates = {}
    for name, change in (
        ("None", without_task),
        ("Sonnet to Opus, 1.67×", switch_to_opus),
        ("Half the cache reads become writes", with_reads_as_writes(0.5)),
        ("All of them do", with_reads_as_writes(1)),
    ):
        rates[name] = [
            percent(
                [judge([without_task(change(run))], baseline, settings).status == "fail" for run, baseline in samples]
            )
            for settings in (WITHOUT_SETUP_CHECK, None)
        ]
        print(f"| {name} | {rates[name][0]:.1f}% | {rates[name][1]:.1f}% |", flush=True)
    unchanged, model, half, whole = rates.values()
    targets.at_most("setup: more false alarms, points", unchanged[1] - unchanged[0], 0.5)
    targets.at_least("setup: simulated model changes that fail, %", model[1], 90)
    targets.at_least("setup: simulated half-broken caches that fail, %", half[1], 80)
    targets.at_least("setup: simulated broken caches that fail, %", whole[1], 95)


def calibrate_unchanged_runs(name: str, pools: Populations, count: int, targets: Targets) -> None:
    """Measures the setup check's false alarms. A step counts in either direction."""
    reports = [
        judge([without_task(run)], baseline).runs[0]
        for run, baseline in draw_samples(pools, count, SETUP_BASELINE_RUNS)
    ]
    warned = {
        kind: percent([bool(set(finding_statuses(report, kind)) - {"pass"}) for report in reports])
        for kind in ("price", "cache", "opening")
    }
    print(f"unchanged, {name}: warned of or failed by", ", ".join(f"{k} {rate:.2f}%" for k, rate in warned.items()))
    steps = percent([bool(finding_statuses(report, "step")) for report in reports])
    targets.at_most(f"unchanged, {name}: runs with a step, %", steps, 0.5)


def calibrate_steps(count: int, targets: Targets) -> None:
    """Uses made-up jobs with 2% noise, and an earlier rise of 45% that ended at least three runs before the step."""
    rng, reported = random.Random(1), []
    for _ in range(count):
        calm, length = rng.randint(3, 20), rng.randint(0, 20)
        levels = [1.0] * SETUP_BASELINE_RUNS + [1.45] * length + [1.0] * calm + [1.3] * 3
        runs = [Run(id=str(n), cost_usd=level * rng.lognormvariate(0, 0.02)) for n, level in enumerate(levels)]
        reported.append(
            finding_statuses(judge(runs[-1:], runs[-SETUP_BASELINE_RUNS - 1 : -1]).runs[0], "step") == ["warn"]
        )
    targets.at_least("simulated 30% steps reported by their third run, %", percent(reported), 99)


def add_heavy_task(pool: list[Run]) -> list[Run]:
    """Adds a kind of task that is 6% of the runs and costs 15 times the median: the costliest real one, scaled up."""

    def usual_cost(runs: list[Run]) -> float:
        return median(run.cost_usd or 0 for run in runs)

    costliest = max(([run for run in pool if run.task == task] for task in {run.task for run in pool}), key=usual_cost)
    factor = 15 * usual_cost(pool) / usual_cost(costliest)
    heavy = []
    for index, run in enumerate(costliest[: round(len(pool) * 0.06 / 0.94)]):
        figures = {name: (getattr(run, name) or 0) * factor for name in (*TOTALS, *TOKEN_KINDS, "model_calls")}
        heavy.append(structs.replace(run, id=f"heavy-{index}", task="heavy", **figures))
    return pool + heavy


def calibrate_heavy_tasks(mixed: Populations, count: int, targets: Targets) -> None:
    pools = {key: add_heavy_task(pool) for key, pool in mixed.items()}
    rng = random.Random(1)
    print("| Simulated heavy runs | Baseline | Over the plain limit | Fail |")
    for name, size, rename in (("named", 30, None), ("unnamed", 30, without_task), ("unnamed", 100, without_task)):
        over, failed = [], []
        for _ in range(count):
            pool = rng.choice(list(pools.values()))
            run = rng.choice([each for each in pool if each.task == "heavy"])
            runs = [run, *rng.sample([each for each in pool if each is not run], size)]
            run, *baseline = map(rename, runs) if rename else runs
            report = judge([run], baseline).runs[0]
            failed.append(report.status == "fail")
            over.append(failed[-1] or any(result.room == "recurring" for result in report.metrics.values()))
        print(f"| {name} | {size} | {percent(over):.1f}% | {percent(failed):.1f}% |", flush=True)
        if (name, size) != ("unnamed", 30):  # nearly half of those baselines have fewer than two heavy runs
            targets.at_most(f"heavy task, {name}, {size} runs: false alarms left, %", 100 * sum(failed) / sum(over), 50)


def calibrate_setup(folder: Path, count: int, targets: Targets) -> None:
    mixed = load(folder, "thol", with_details=True, by_task=False)
    calibrate_simulated_changes(mixed, count, targets)
    for name, pools in (
        ("THOL, mixed tasks", mixed),
        ("THOL, one task", load(folder, "thol", with_details=True)),
        ("OpenHands", load(folder, "openhands", by_task=False)),
        ("Aeon", load(folder, "aeon", with_details=True, by_task=False)),
        ("Entire", load(folder, "entire", with_details=True)),
    ):
        calibrate_unchanged_runs(
            name, {key: list(map(without_task, pool)) for key, pool in pools.items()}, count, targets
        )
    calibrate_steps(count, targets)
    calibrate_heavy_tasks(mixed, count, targets)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--draws", default=10_000)
def main(folder: Path, draws: int) -> None:
    targets = Targets()
    calibrate_scores(folder, draws, targets)
    calibrate_setup(folder, draws // 2, targets)
    calibrate_real_changes(folder / "changes", DRAWS, targets)
    targets.exit()


if __name__ == "__main__":
    main()
