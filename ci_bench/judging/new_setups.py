"""Where in a job's runs a new set-up begins."""

from collections.abc import Callable, Iterator
from itertools import groupby

import numpy as np

from ci_bench.judging.setup.check import setup_changes
from ci_bench.judging.setup.splits import USUAL_RUNS
from ci_bench.judging.setup.step import FEWEST_RUNS
from ci_bench.judging.steps import steps_in
from ci_bench.judging.terms import Terms
from ci_bench.model.run import Run
from ci_bench.model.setup import SetupChange

_RUNS_BEFORE = 100  # that the set-up check is shown
_NEARBY = 5  # changes that begin within this many runs are one
_RARE = 0.2  # a model with no more of the earlier runs is new


def new_setups(runs: list[Run], terms: Terms) -> dict[int, list[SetupChange]]:
    """By the index of its first run, what the set-up check finds once a few runs share a new set-up."""
    min_runs = terms.rules.baseline.min_runs
    suspects = {*_switches(runs), *_steps_of(_opening, runs, min_runs), *_steps_of(_cache_misses, runs, min_runs)}
    found: dict[int, list[SetupChange]] = {}
    previous = 0
    for start in sorted(suspects):
        if found and start - previous <= _NEARBY:
            continue
        first = max(0, start - _RUNS_BEFORE, min(previous, start - min_runs))
        judged = start + FEWEST_RUNS - 1
        changes = setup_changes(runs[judged], runs[first:judged], terms, min(min_runs, max(_NEARBY, start)))
        news = [each for each in changes if 0 < len(each.split.since) <= FEWEST_RUNS + _NEARBY]
        if news:
            found[start], previous = news, start
    return found


def pricing_of(run: Run) -> tuple[str | None, str | None]:
    return run.model, run.price_tier


def _switches(runs: list[Run]) -> Iterator[int]:
    """Where several runs in a row have a model or a price tier that was rare before."""
    prices, start = list(map(pricing_of, runs)), 0
    for price, spell in groupby(prices):
        length = len(list(spell))
        if length >= FEWEST_RUNS and start:
            before = prices[max(0, start - USUAL_RUNS) : start]
            if before.count(price) <= _RARE * len(before):
                yield start
        start += length


def _steps_of(figure: Callable[[Run], float | None], runs: list[Run], min_runs: int) -> list[int]:
    values = np.array(list(map(figure, runs)), dtype=float)
    [known] = np.nonzero(values > 0)
    return [int(known[step]) for step in steps_in(np.log(values[known]), min_runs)]


def _opening(run: Run) -> float | None:
    return run.first_prompt_tokens


def _cache_misses(run: Run) -> float | None:
    if run.cache_read_tokens is None or not run.total_tokens:
        return None
    return 1 - run.cache_read_tokens / run.total_tokens
