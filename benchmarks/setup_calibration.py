"""The setup check's part of the calibration. Each change is applied to a real run's own tokens."""

import random
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean, median

from msgspec import structs

from benchmarks.common import Targets
from benchmarks.populations import TOTALS, Populations, load
from ci_bench.check.judge import judge
from ci_bench.check.report import RunReport
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.run import TOKEN_KINDS, Run

BASELINE_RUNS = 30
WITHOUT_THE_CHECK = Thresholds(setup=None)
WRITE_OVER_READ_USD = (3.75 - 0.3) / 1e6  # per token, for THOL's model, claude-sonnet-4-6
Draw = tuple[Run, list[Run]]


def draw_samples(pools: Populations, count: int) -> Iterator[Draw]:
    rng, large = random.Random(1), [pool for pool in pools.values() if len(pool) > BASELINE_RUNS]
    for _ in range(count):
        run, *baseline = rng.sample(rng.choice(large), BASELINE_RUNS + 1)
        yield run, baseline


def unnamed(run: Run) -> Run:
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


def calibrate_changes(mixed: Populations, count: int, targets: Targets) -> None:
    samples = list(draw_samples(mixed, count))
    print("| Change | Fails without the set-up check | Fails with it |")
    rates = {}
    for name, change in (
        ("None", unnamed),
        ("Sonnet to Opus, 1.67×", switch_to_opus),
        ("Half the cache reads become writes", with_reads_as_writes(0.5)),
        ("All of them do", with_reads_as_writes(1)),
    ):
        rates[name] = [
            percent([judge([unnamed(change(run))], baseline, settings).status == "fail" for run, baseline in samples])
            for settings in (WITHOUT_THE_CHECK, None)
        ]
        print(f"| {name} | {rates[name][0]:.1f}% | {rates[name][1]:.1f}% |", flush=True)
    unchanged, model, half, whole = rates.values()
    targets.at_most("set-up: more false alarms, points", unchanged[1] - unchanged[0], 0.5)
    targets.at_least("set-up: model changes that fail, %", model[1], 90)
    targets.at_least("set-up: half-broken caches that fail, %", half[1], 80)
    targets.at_least("set-up: broken caches that fail, %", whole[1], 95)


def calibrate_unchanged_runs(name: str, pools: Populations, count: int, targets: Targets) -> None:
    """A step counts in either direction."""
    reports = [judge([unnamed(run)], baseline).runs[0] for run, baseline in draw_samples(pools, count)]
    warned = {
        kind: percent([bool(set(finding_statuses(report, kind)) - {"pass"}) for report in reports])
        for kind in ("price", "cache", "opening")
    }
    print(f"unchanged, {name}: warned of or failed by", ", ".join(f"{k} {rate:.2f}%" for k, rate in warned.items()))
    steps = percent([bool(finding_statuses(report, "step")) for report in reports])
    targets.at_most(f"unchanged, {name}: runs with a step, %", steps, 0.5)


def calibrate_steps(count: int, targets: Targets) -> None:
    """Made-up series with 2% noise. The earlier episode is 45% up, has any length, and ends 3 or more runs before."""
    rng, reported = random.Random(1), []
    for _ in range(count):
        calm, length = rng.randint(3, 20), rng.randint(0, 20)
        levels = [1.0] * BASELINE_RUNS + [1.45] * length + [1.0] * calm + [1.3] * 3
        runs = [Run(id=str(n), cost_usd=level * rng.lognormvariate(0, 0.02)) for n, level in enumerate(levels)]
        reported.append(finding_statuses(judge(runs[-1:], runs[-BASELINE_RUNS - 1 : -1]).runs[0], "step") == ["warn"])
    targets.at_least("30% steps said by their third run, %", percent(reported), 99)


def with_a_heavy_task(pool: list[Run]) -> list[Run]:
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
    pools = {key: with_a_heavy_task(pool) for key, pool in mixed.items()}
    rng = random.Random(1)
    print("| Heavy runs | Baseline | Over the plain limit | Fail |")
    for name, size, rename in (("named", 30, None), ("unnamed", 30, unnamed), ("unnamed", 100, unnamed)):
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


def calibrate_setup(folder: Path, draws: int, targets: Targets) -> None:
    mixed = load(folder, "thol", with_details=True, by_task=False)
    calibrate_changes(mixed, draws // 2, targets)
    for name, pools in (
        ("THOL, mixed tasks", mixed),
        ("THOL, one task", load(folder, "thol", with_details=True)),
        ("OpenHands", load(folder, "openhands", by_task=False)),
        ("Aeon", load(folder, "aeon", with_details=True, by_task=False)),
        ("Entire", load(folder, "entire", with_details=True)),
    ):
        calibrate_unchanged_runs(
            name, {key: list(map(unnamed, pool)) for key, pool in pools.items()}, draws // 2, targets
        )
    calibrate_steps(draws // 2, targets)
    calibrate_heavy_tasks(mixed, draws // 2, targets)
