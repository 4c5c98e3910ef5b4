"""Adds runs up into Sums. `history/postgres/sums.sql` does the same in SQL."""

import math
import sys
from collections.abc import Callable, Iterable, Iterator
from datetime import date

import numpy as np

from ci_bench.core.run import ModelUse, Run
from ci_bench.history.ledger import fullest_records
from ci_bench.history.sums import NANOS, UNKNOWN_MODEL, Breakdown, Cell, Job, Sums, Tally, job_of

_MOST_RECORDS_HELD = 60_000


def each_session_once(scan: Callable[[], Iterable[Run]]) -> Iterator[Run]:
    """Like `fullest_records`, in little memory. A first pass finds the ids that repeat, and only those are held."""
    hashes, counts = np.unique(np.fromiter((hash(run.id) for run in scan()), np.int64), return_counts=True)
    repeated = set(hashes[counts > 1].tolist())
    passes = max(1, math.ceil(counts[counts > 1].sum() / _MOST_RECORDS_HELD))
    for this_pass in range(passes):
        held = []
        for run in scan():
            if hash(run.id) not in repeated:
                if this_pass == 0:
                    yield run
            elif hash(run.id) % passes == this_pass:
                held.append(run)
        yield from fullest_records(held)


def add_up(sessions: Iterable[Run], breakdown: Breakdown, sums: Sums | None = None) -> Sums:
    """Each session must come once."""
    sums, wanted = sums or Sums(), (breakdown.repository or "").lower()
    start, end = breakdown.days.start, breakdown.days.end
    shared: dict[tuple[date, Job], tuple[date, Job]] = {}  # so that cells do not each hold copies
    for run in sessions:
        if wanted and run.scope not in ("", wanted):
            continue
        when = run.date
        if when is None:
            sums.undated_runs += 1
        elif start <= when < end:
            day_and_job = when.date(), job_of(run)
            day, job = shared.setdefault(day_and_job, day_and_job)
            pull_request = (run.pull_request or None) if breakdown.by_pull_request else None
            for model, tally in _tallies(run, breakdown.by_model):
                sums.cells.setdefault(Cell(day, job, pull_request, model), Tally()).add(tally)
    return sums


def _tallies(run: Run, by_model: bool) -> Iterator[tuple[str | None, Tally]]:
    nanos, is_unpriced = _nanos(run.known_part("cost_usd")), run.is_unpriced
    yield None, Tally(1, nanos, is_unpriced, not is_unpriced and run.is_lower_bound)
    if by_model:
        uses = run.models or {run.model or UNKNOWN_MODEL: ModelUse()}
        for model, share in shares(nanos, _weights(uses, nanos)).items():
            yield sys.intern(model), Tally(1, share, is_unpriced and not uses[model].cost_usd)


def _weights(uses: dict[str, ModelUse], nanos: int) -> dict[str, int]:
    """A model weighs what it cost. What that leaves of the run's cost goes to those without one, by their tokens."""
    costs = {model: _nanos(use.cost_usd) for model, use in uses.items()}
    tokens = {model: use.total_tokens or 1 for model, use in uses.items() if not costs[model]}
    return costs | shares(max(0, nanos - sum(costs.values())), tokens)


def shares(total: int, weights: dict[str, int]) -> dict[str, int]:
    """Whole numbers in proportion to the weights. Each ends where the next begins, so they add up to the total."""
    result, weight_so_far, given, all_weights = {}, 0, 0, sum(weights.values()) or 1
    for name in sorted(weights):
        weight_so_far += weights[name]
        result[name] = total * weight_so_far // all_weights - given
        given += result[name]
    return result


def _nanos(usd: float | None) -> int:
    return round((usd or 0) * NANOS)
