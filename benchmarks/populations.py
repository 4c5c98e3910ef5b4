"""Reads the public figures of real runs that the calibration draws from."""

import csv
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import click

from ci_bench.core.run import TOKEN_KINDS, Run

# THOL's setups that are close enough to pool as repeats of one task.
ALIKE_SETUPS = (
    *("control", "caveman", "claude-token-efficient", "code-review-graph"),
    *("codegraph", "graphify", "ponytail"),
)
TOTALS = ("cost_usd", "total_tokens", "tool_calls")
DETAILS = (*TOTALS, *TOKEN_KINDS, "model_calls", "first_prompt_tokens")
Populations = dict[tuple[str, str], list[Run]]  # by file and task


def load(folder: Path, prefix: str, *, with_details: bool = False, by_task: bool = True) -> Populations:
    """Reads the files with that prefix. Without details a run has only its totals, so they can be scaled freely."""
    pools: Populations = defaultdict(list)
    for path in sorted(folder.glob(f"{prefix}_*.csv")):
        for run in _read_runs(path, with_details):
            pools[path.name, (run.task or "") if by_task else ""].append(run)
    if not pools:
        raise click.UsageError(f"{folder} holds no {prefix}_*.csv")
    return pools


def _read_runs(path: Path, with_details: bool) -> Iterator[Run]:
    with path.open(encoding="utf-8", newline="") as file:
        for index, row in enumerate(csv.DictReader(file)):
            if path.name.startswith("thol") and row["group"].rpartition("/")[2] not in ALIKE_SETUPS:
                continue
            run = Run(id=str(index), task=row.get("task"), model=(row["model"] or None) if with_details else None)
            for name in DETAILS if with_details else TOTALS:
                setattr(run, name, float(row[name]) if row.get(name) else None)
            if run.cost_usd or run.total_tokens or run.cache_read_tokens:
                yield run
