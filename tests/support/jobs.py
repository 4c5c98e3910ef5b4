"""Three months of a made-up job, in which tests plant waste and changes."""

import random
from datetime import timedelta

from tests.support.data import DAY
from tests.support.work import work

AS_OF = DAY.date()


def days_ago(run):
    return (AS_OF - run.started_at.date()).days


def job(series, *, days=90, a_day=4, pushes=lambda ago: 1, setup=lambda ago: {}, seed=1, **fields):
    """Each day has `a_day` new pull requests. `pushes` and `setup` take the number of days before AS_OF.

    One run in fifty fails, and the runs' lengths vary by about a quarter.
    """
    chance, runs = random.Random(f"{series} {seed}"), []
    for number in range(days * a_day):
        started_at = DAY.replace(hour=0) - timedelta(days=days - 1 - (number + chance.random()) / a_day)
        for push in range(pushes((AS_OF - started_at.date()).days)):
            if started_at.date() > AS_OF:
                break
            usual = {
                "series": series,
                "repository": "acme/shop",
                "pull_request": number + 1,
                "started_at": started_at,
                "duration_ms": 60_000,
                "calls": round(30 * chance.lognormvariate(0, 0.25)),
                "outcome": "error" if chance.random() < 0.02 else "ok",
            }
            runs.append(work(f"{series}-{number}-{push}", **usual | setup((AS_OF - started_at.date()).days) | fields))
            started_at += timedelta(hours=chance.uniform(0.5, 12))
    return sorted(runs, key=lambda run: run.started_at)


def last_30(runs):
    return [run for run in runs if days_ago(run) < 30]


def usd(runs):
    return sum(run.cost_usd for run in runs)
