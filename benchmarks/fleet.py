"""A made-up history of many repositories, with runs as the Action saves them."""

import random
import uuid
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ci_bench.core.run import ModelUse, Run
from ci_bench.history.run_lines import encode


class Job(NamedTuple):
    series: str
    models: tuple[str, ...]  # the main one first
    usual_usd: float
    is_on_pull_requests: bool


JOBS = (
    Job("review", ("claude-sonnet-4-6", "claude-haiku-4-5"), 0.4, is_on_pull_requests=True),
    Job("fix-tests", ("claude-opus-4-6", "claude-haiku-4-5"), 1.5, is_on_pull_requests=True),
    Job("triage", ("claude-haiku-4-5",), 0.05, is_on_pull_requests=False),
    Job("nightly", ("claude-sonnet-4-6",), 2.0, is_on_pull_requests=False),
)
_TOKENS_A_DOLLAR = 900_000
_RUNS_A_PULL_REQUEST = 8


def repository_name(number: int) -> str:
    return f"acme/service-{number:02}"


def fleet_runs(
    count: int, last_day: date, *, repositories: int = 50, jobs: int = len(JOBS), days: int = 90, seed: int = 1
) -> Iterator[Run]:
    """Oldest first, spread evenly over the days. About one run in 200 has no price, and one in 50 has failed."""
    chance = random.Random(seed)
    start = datetime.combine(last_day, time(), UTC) - timedelta(days=days - 1)
    for index in range(count):
        job, repository = chance.choice(JOBS[:jobs]), repository_name(chance.randrange(repositories))
        started_at = start + timedelta(seconds=index * days * 86_400 // count)
        run = structs.replace(
            _work(job, chance),
            started_at=started_at,
            recorded_at=started_at + timedelta(minutes=5),
            repository=repository,
            commit=f"{chance.getrandbits(160):040x}",
            branch="main",
            run_url=f"https://github.com/{repository}/actions/runs/{10**9 + index}",
        )
        if job.is_on_pull_requests and chance.random() < 0.8:
            number = index // (repositories * _RUNS_A_PULL_REQUEST) + chance.randint(1, 3)
            run = structs.replace(run, pull_request=number, branch=f"change-{number}")
        yield run


def _work(job: Job, chance: random.Random) -> Run:
    usd = job.usual_usd * chance.lognormvariate(0, 0.4)
    tokens, is_priced = int(usd * _TOKENS_A_DOLLAR), chance.random() > 0.005
    shares = (0.9, 0.1) if len(job.models) > 1 else (1.0,)
    models = {
        model: ModelUse(int(tokens * share), round(usd * share, 6) if is_priced else None)
        for model, share in zip(job.models, shares, strict=True)
    }
    tools = {tool: chance.randint(1, 12) for tool in ("Read", "Bash", "Grep")}
    return Run(
        id=str(uuid.UUID(int=chance.getrandbits(128), version=4)),
        series=job.series,
        agent="claude-code",
        model=job.models[0],
        outcome="error" if chance.random() < 0.02 else "ok",
        status="pass",
        cost_usd=round(sum(use.cost_usd or 0 for use in models.values()), 6) or None,
        input_tokens=tokens // 50,
        output_tokens=tokens // 50,
        cache_read_tokens=tokens * 43 // 50,
        cache_write_tokens=tokens // 10,
        duration_ms=chance.randint(30_000, 280_000),
        tool_calls=sum(tools.values()),
        models=models,
        tools=tools,
    )


def write_fleet(path: Path, count: int, last_day: date, **shape: int) -> Path:
    """`shape` goes to `fleet_runs`."""
    with path.open("w", encoding="utf-8") as file:
        file.writelines(f"{encode(run)}\n" for run in fleet_runs(count, last_day, **shape))
    return path
