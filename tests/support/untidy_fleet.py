"""Fifty repositories' history with all that makes a sum hard, and what its November really cost."""

import random
from datetime import date, timedelta
from decimal import Decimal

from msgspec import structs

from benchmarks.fleet import fleet_runs
from ci_bench.core.run import ModelUse

LAST_DAY = date(2026, 12, 25)


def untidy_fleet(count=1500, seed=1):
    """Returns the sessions as they were paid for, and the records that a history has of them."""
    chance = random.Random(seed)
    sessions, records = [], []
    for run in fleet_runs(count, LAST_DAY, seed=seed):
        run = chance.choice(_ODDITIES)(run) if chance.random() < 0.2 else run
        sessions.append(run)
        again = chance.choice(_OTHER_RECORDS)(run) if chance.random() < 0.2 else []
        records += [run, *again]
    return sessions, records


def november_usd(sessions):
    costs = [run.known_part("cost_usd") or 0 for run in sessions if run.date.month == 11]
    return float(sum(map(Decimal, costs)))


def _changed(**fields):
    return lambda run: structs.replace(run, **fields)


def _part_of(run, share):
    tokens = {kind: int(getattr(run, kind) * share) for kind in ("input_tokens", "output_tokens", "total_tokens")}
    cost = run.cost_usd and run.cost_usd * share
    return structs.replace(run, cost_usd=cost, known_cost_usd=None, models=None, **tokens)


_ODDITIES = [
    _changed(models=None),
    _changed(models=None, model=None),
    _changed(started_at=None),
    _changed(task="a", passed=True),
    _changed(task="", passed=False),
    _changed(outcome="error", status="fail", stopped_by="guard"),
    _changed(notes=["subagents_missing"]),
    _changed(series="=1+1 | 'é' 🙂"),
    _changed(cost_usd=None, known_cost_usd=0.3, models={"a": ModelUse(5, 0.25), "own": ModelUse(9)}),
    _changed(cost_usd=1 / 3, models={"a": ModelUse(1, 0.1), "b": ModelUse(1, 0.1), "É": ModelUse(1, 0.1)}),
    _changed(cost_usd=2.0, models={"a": ModelUse(1), "b": ModelUse(3)}),
    lambda run: structs.replace(run, repository=run.repository.upper()),
]
_OTHER_RECORDS = [
    lambda run: [structs.replace(run, repository=None)],
    lambda run: [structs.replace(run, series="default", recorded_at=run.recorded_at + timedelta(days=40))],
    lambda run: [_part_of(run, 0.3), _part_of(run, 0.6)],
]
