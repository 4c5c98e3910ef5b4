"""Timing, made-up data and targets for the benchmarks."""

import random
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from datetime import UTC, datetime, timedelta
from pathlib import Path
from statistics import median

from ci_bench.core.run import Run
from ci_bench.history.run_lines import encode

ROOT = Path(__file__).resolve().parent.parent
CI_BENCH = (sys.executable, "-m", "ci_bench")
_PEAK = """import resource, subprocess, sys
done = subprocess.run(sys.argv[1:], capture_output=True)
if done.returncode and not done.stdout.startswith(b"FAIL"): sys.exit(done.stderr.decode())
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


class Targets:
    """Prints each figure beside its target, and exits with 1 if any was missed."""

    missed = False

    def at_most(self, name: str, figure: float, target: float) -> None:
        self._say(name, figure, f"at most {target:g}", figure <= target)

    def at_least(self, name: str, figure: float, target: float) -> None:
        self._say(name, figure, f"at least {target:g}", figure >= target)

    def _say(self, name: str, figure: float, target: str, met: bool) -> None:
        self.missed |= not met
        print(f"{name}: {figure:.2f} ({target}: {'met' if met else 'MISSED'})", flush=True)

    def exit(self) -> None:
        sys.exit(self.missed)


def command(*arguments: str | Path) -> Callable[[], object]:
    def run() -> None:
        done = subprocess.run(arguments, capture_output=True)
        if done.returncode and not done.stdout.startswith(b"FAIL"):  # an outlier is a result too
            sys.exit(done.stderr.decode())

    return run


def peak_mib(*arguments: str | Path) -> float:
    """The command's largest resident memory. A small process starts it, since a child begins with its parent's."""
    peak = int(subprocess.check_output([sys.executable, "-c", _PEAK, *arguments]))
    return peak / (2**20 if sys.platform == "darwin" else 2**10)


def seconds(actions: Sequence[Callable[[], object]], repeats: int = 5) -> list[float]:
    """The median time of each action. They take turns, so a busy moment hits them alike."""
    times: list[list[float]] = [[] for _ in actions]
    for _ in range(repeats):
        for action, taken in zip(actions, times, strict=True):
            start = time.perf_counter()
            action()
            taken.append(time.perf_counter() - start)
    medians = list(map(median, times))
    print("  seconds:", ", ".join(f"{each:.3f}" for each in medians), flush=True)
    return medians


def made_up_runs(count: int, first: int = 0) -> list[Run]:
    chance, start = random.Random(first), datetime(2026, 12, 1, tzinfo=UTC)
    return [
        Run(
            id=f"{chance.getrandbits(128):032x}",
            series="review",
            model="claude-sonnet-4-6",
            started_at=start + timedelta(seconds=index),
            outcome="ok",
            cost_usd=round(chance.lognormvariate(0, 0.4), 6),
            total_tokens=int(chance.lognormvariate(13, 0.4)),
            tool_calls=chance.randint(10, 40),
            complexity=chance.uniform(6, 14),
        )
        for index in range(first, first + count)
    ]


def write_history(path: Path, count: int) -> Path:
    path.write_text("".join(f"{encode(run)}\n" for run in made_up_runs(count)), encoding="utf-8")
    return path
