"""The guard's overshoot, its own cost and its false stops: python -m benchmarks.guard FOLDER

The folder holds the runs that benchmarks.calibration describes. This takes root, and the agents that .ci/run installs.
"""

import json
import random
import re
import tempfile
from pathlib import Path

import click
from msgspec import structs

from benchmarks.common import Targets, write_history
from benchmarks.populations import Populations, load
from benchmarks.runaway import trial
from benchmarks.runaway.agents import ACTIONS, USD_A_CALL
from benchmarks.runaway.trial import Result, Trial
from benchmarks.speed import MB, write_transcript
from ci_bench.check.baseline import build_pool
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.run import UNIX_EPOCH, Run
from ci_bench.guard.prepare import learned_limits

_CROSSING_CALL = 6
_AN_HOUR = 3600


def run_once(scenario: Trial) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        return trial.run(scenario, Path(folder), Path(folder, "home"))


def overshoot(targets: Targets, repeats: int, seconds: float) -> None:
    cases = [(agent, prompt, 1) for agent in USD_A_CALL for prompt in ("RUNAWAY", "DELEGATE")]
    for agent, prompt, running in [*cases, ("claude", "BACKGROUND", 2)]:
        script = f'ci-bench guard --limit {(_CROSSING_CALL - 0.5) * USD_A_CALL[agent]} -- "$@"'
        scenario = Trial(agent, script, prompt, seconds=seconds, as_action=agent in ACTIONS)
        results = [run_once(scenario) for _ in range(repeats)]
        if any(each.calls < _CROSSING_CALL for each in results):
            raise click.ClickException(f"{agent} ended before it had reached the limit")
        most = max(each.calls for each in results) - _CROSSING_CALL
        targets.at_most(f"{agent}, {prompt.lower()}: most calls after the crossing one, an agent", most / running, 2)


def following(targets: Targets, folder: Path) -> None:
    history = write_history(folder / "history.jsonl", 200)  # with one, the wrapper has loaded all that it can
    (folder / "rules.yaml").write_text("guard: {repeats: null}\nbaseline: {max_age_days: null}", encoding="utf-8")
    options = f"--limit 1000000 --series review --baseline {history} --thresholds {folder}/rules.yaml"
    for name, recording, only_messages in (("a looping run", "g_loop", False), ("short messages", "a_simple", True)):
        lines = write_transcript(folder / "large.jsonl", recording, 100 * MB, only_messages=only_messages)
        lines.write_bytes(re.sub(rb'"timestamp":"\d{4}', b'"timestamp":"2999', lines.read_bytes()))  # all of it is new
        script = f"ci-bench guard {options} -- python -m benchmarks.runaway.writer {lines}"
        cost = json.loads(trial.run(Trial("claude", script), folder, folder / recording).stdout)
        in_an_hour = cost["share"] + cost["seconds_to_read"] / _AN_HOUR
        targets.at_most(f"100 MB of {name}: % of a core, at its end", 100 * cost["share"], 2)
        targets.at_most(f"100 MB of {name}: % of a core, if it is written in an hour", 100 * in_an_hour, 2)
        targets.at_most(f"100 MB of {name}: peak MiB", cost["mib"], 100)


def is_stopped(run: Run, earlier: list[Run]) -> bool:
    rules, to_come = Thresholds().rules(), Run(id="to come")
    pools = build_pool([structs.replace(each, task=None) for each in earlier], rules)  # the guard is told no task
    limits = learned_limits(to_come, pools.earlier_runs(to_come, UNIX_EPOCH), rules)
    limit, value = (limits.usd, run.cost_usd) if run.cost_usd else (limits.tokens, run.total_tokens)
    return limit is not None and (value or 0) >= limit.value


def drawn(pools: Populations, size: int, draws: int) -> list[bool]:
    chance, large = random.Random(size), [pool for pool in pools.values() if len(pool) > size]
    samples = (chance.sample(chance.choice(large), size + 1) for _ in range(draws))
    return [is_stopped(run, earlier) for run, *earlier in samples]


def in_order(pools: Populations) -> list[bool]:
    """Only runs that had a limit count."""
    first = Thresholds().rules().baseline.min_runs
    return [is_stopped(pool[index], pool[:index]) for pool in pools.values() for index in range(first, len(pool))]


def false_stops(targets: Targets, folder: Path, draws: int) -> None:
    same, mixed = load(folder, "thol"), load(folder, "openhands", by_task=False)
    cases = {f"same task, {size} runs": drawn(same, size, draws) for size in (10, 30)}
    cases |= {f"mixed tasks, {size} runs": drawn(mixed, size, draws) for size in (10, 30, 200)}
    cases["scheduled jobs in order"] = in_order(load(folder, "aeon"))
    for name, stops in cases.items():
        targets.at_most(f"{name}: % of {len(stops):,} stopped", 100 * sum(stops) / len(stops), 0.2)


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--only", type=click.Choice(["overshoot", "following", "stops"]))
@click.option("--repeats", default=5)
@click.option("--seconds", default=0.5, help="How long the scripted model takes for a reply.")
@click.option("--draws", default=20_000)
def main(folder: Path, only: str | None, repeats: int, seconds: float, draws: int) -> None:
    targets = Targets()
    if only in (None, "overshoot"):
        overshoot(targets, repeats, seconds)
    if only in (None, "following"):
        with tempfile.TemporaryDirectory() as scratch:
            following(targets, Path(scratch))
    if only in (None, "stops"):
        false_stops(targets, folder, draws)
    targets.exit()


if __name__ == "__main__":
    main()
