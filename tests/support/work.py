"""Made-up runs whose cost follows from their tokens, as a real run's does."""

import random
from datetime import UTC, datetime, timedelta

from msgspec import structs

from ci_bench.check.judge import judge
from ci_bench.check.label import runs_to_store
from ci_bench.core.run import Run

SONNET, OPUS, HAIKU = "claude-sonnet-4-6", "claude-opus-4-6", "claude-haiku-4-5"
INPUT_USD = {SONNET: 3, OPUS: 5, HAIKU: 1}  # per million; output costs 5 times that, a read 0.1 and a write 1.25
NOW = datetime.now(UTC)


def work(id="judged", *, calls=20, opening=20_000, model=SONNET, lost=0.0, markup=1.0, **fields):
    """Each call adds 1,500 tokens to the context. `lost` is the share of the cache's reads that become writes."""
    write = opening + 1500 * (calls - 1)
    read = sum(opening + 1500 * call for call in range(calls - 1))
    tokens = {
        "input_tokens": 5 * calls,
        "output_tokens": 400 * calls,
        "cache_read_tokens": round(read * (1 - lost)),
        "cache_write_tokens": round(write + read * lost),
    }
    weighted = sum(weight * count for weight, count in zip((1, 5, 0.1, 1.25), tokens.values(), strict=True))
    usual = {
        "series": "review",
        "agent": "claude-code",
        "agent_version": "2.1.1",
        "started_at": NOW,
        "cost_usd": markup * weighted * INPUT_USD.get(model, 3) / 1e6,
        "cost_source": "agent",
        "first_prompt_tokens": opening,
        "loaded_tools": ["Bash", "Read"],
    }
    return Run(id=id, model=model, model_calls=calls, tool_calls=calls - 1, **tokens, **usual | fields)


def series(count=40, *, spread=0.0, seed=1, **fields):
    """One run a day, up to yesterday noon. `spread` is that of the number of calls, as a logarithm."""
    chance = random.Random(seed)
    return [
        work(
            f"{seed}-{index}",
            **{
                "calls": max(3, round(20 * chance.lognormvariate(0, spread))),
                "started_at": NOW - timedelta(days=count - index - 0.5),
                **fields,
            },
        )
        for index in range(count)
    ]


def then(history, *runs):
    """The history with runs of the last hour added."""
    start = max(history[-1].started_at, NOW - timedelta(hours=1))
    later = (
        structs.replace(run, id=f"then-{len(history) + n}", started_at=start + timedelta(seconds=n + 1))
        for n, run in enumerate(runs)
    )
    return [*history, *later]


def in_turn(history, *runs, settings=None):
    """Judges each run, and stores it as the gate would. Returns the reports."""
    reports = []
    for run in runs:
        *history, dated = then(history, run)
        report = judge([dated], history, settings)
        history += runs_to_store(report)
        reports.append(report.runs[0])
    return reports


def findings(run, history, settings=None):
    return {finding.kind: finding for finding in judge([run], history, settings).runs[0].setup}
