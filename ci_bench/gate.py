"""The steps between measuring and judging that the command line and the Action share."""

import re
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import PurePath

from msgspec import structs

from ci_bench import units
from ci_bench.errors import InputError
from ci_bench.escape import clean_name, code, without_secrets
from ci_bench.history.protocol import History, Query
from ci_bench.judging.baseline import candidates, latest_others
from ci_bench.readers import paths
from ci_bench.run import DEFAULT_SERIES, Run, by_series
from ci_bench.thresholds import Thresholds

_FILE_SUFFIXES = (".json", ".jsonl", ".log", ".csv", ".txt")


def stamped(runs: Iterable[Run], **fields: str | int | None) -> list[Run]:
    """With the fields that are given, a series and the time of recording."""
    given = {
        name: clean_name(value) if isinstance(value, str) else value
        for name, value in fields.items()
        if value is not None and value != ""
    }
    now = datetime.now(UTC)
    return [
        structs.replace(run, **{"series": run.series or DEFAULT_SERIES, "recorded_at": run.recorded_at or now, **given})
        for run in runs
    ]


def stored_query(arguments: Sequence[str]) -> Query | None:
    """What `check` is asked to look up, or None where its arguments are paths."""
    if not arguments:
        return Query(last=1)
    first = arguments[0]
    if first == paths.STANDARD_INPUT or not first.strip() or paths.matches(first):
        return None
    if latest := re.fullmatch(r"(?i)latest(?:\s+(\S+))?", " ".join(arguments)):
        count = latest[1] or "1"
        if not re.fullmatch(r"[1-9]\d{0,8}", count):
            raise InputError(f"`latest` takes a number of runs from 1 up, not {code(count)}")
        return Query(last=int(count))
    looks_like_a_path = PurePath(first).suffix.lower() in _FILE_SUFFIXES or re.search(r"[*?\\]|^[./~]|://", first)
    return None if looks_like_a_path or len(arguments) > 1 else Query(id=clean_name(first), last=1)


def find_stored(history: History, query: Query) -> list[Run]:
    runs = history.read(query)
    if not runs:
        within = f"{history.name}" + (f" (series {code(query.series)})" if query.series else "")
        raise InputError(
            f"{without_secrets(query.id)}: no session: no such file, and no run with that id in {within}; "
            "ids must be given in full"
            if query.id
            else f"no session: {within} holds no runs yet; name a session file, or `record` some runs first"
        )
    return [
        structs.replace(run, series=run.series or query.series, repository=run.repository or query.repository)
        for run in runs
    ]


def load_baseline(history: History, runs: list[Run], thresholds: Thresholds) -> list[Run]:
    """As much of the history as it takes to fill each run's baseline."""
    loaded: dict[object, Run] = {}
    for (series, scope), group in by_series(runs).items():
        rule = thresholds.rules(series).baseline
        count = rule.last + rule.last // 4 + len(group)
        tries = {(run.pull_request, run.run_url): run for run in group}.values()
        while len(stored := history.read(Query(series, scope or None, last=count))) >= count:
            pool = candidates(stored, runs, group[0], rule)
            if all(len(latest_others(run, pool, rule.last)) == rule.last for run in tries):
                break
            count *= 3
        if len(repositories := sorted({run.scope for run in stored} - {""})) > 1:
            raise InputError(
                f"{history.name} holds this series for {units.listed([code(name) for name in repositories[:3]])}; "
                "say which to compare with, with --repository"
            )
        loaded |= {run.key(): run for run in stored}
    return list(loaded.values())
