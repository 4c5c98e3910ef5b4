"""What the database does for `spend` and for dashboards: its sums, a sample of runs, and the views."""

import logging
from importlib.resources import files
from typing import Any

import psycopg

from ci_bench.model.run import MISSING_SPEND, RANDOM_ID
from ci_bench.model.series import DEFAULT_SERIES
from ci_bench.model.sums import UNKNOWN_MODEL, Breakdown, Cell, Job, Sample, Tally, highest_hash
from ci_bench.text.escape import clean

log = logging.getLogger(__name__)
Connection = psycopg.Connection[tuple[Any, ...]]
_SAMPLE = """
    SELECT key, run::text FROM ci_bench_runs
    WHERE repository = %s AND series = ANY(%s) AND date >= %s AND date < %s
        AND substr(sha256(convert_to(id, 'UTF8')), 1, 4) <= %s
    ORDER BY date, position
"""
_LACKS_VIEWS = "SELECT to_regclass('ci_bench_spend') IS NULL AND has_schema_privilege(current_schema(), 'CREATE')"


def sums_and_other_rows(database: Connection, breakdown: Breakdown) -> tuple[dict[Cell, Tally], dict[str, str]]:
    """The second holds the JSON, by key, of the rows that are not in the sums."""
    parameters = {
        "start": breakdown.days.start,
        "end": breakdown.days.end,
        "repository": (breakdown.repository or "").lower(),
        "by_model": breakdown.by_model,
        "by_pull_request": breakdown.by_pull_request,
        "missing_spend": sorted(MISSING_SPEND),
        "unknown_model": UNKNOWN_MODEL,
    }
    cells: dict[Cell, Tally] = {}
    other_rows = {}
    for day, repository, series, pull_request, model, *tally, key, run in database.execute(_sql("sums"), parameters):
        if key is None:
            cell = Cell(day, Job(repository, series or DEFAULT_SERIES), pull_request, model)
            cells.setdefault(cell, Tally()).add(Tally(*map(int, tally)))
        else:
            other_rows[key] = run
    return cells, other_rows


def sampled_rows(database: Connection, wanted: Sample) -> dict[str, str]:
    rows: dict[str, str] = {}
    for (repository, series), share in wanted.shares.items():
        names = [series, ""] if series == DEFAULT_SERIES else [series]
        rows.update(database.execute(_SAMPLE, [repository, names, wanted.since, wanted.until, highest_hash(share)]))
    return rows


def create_missing_views(database: Connection) -> None:
    """A writer that cannot make them still stores its runs."""
    [(lacks_views,)] = database.execute(_LACKS_VIEWS)
    if not lacks_views:
        return
    try:
        with database.transaction():
            database.execute(_sql("views").replace(b"{RANDOM_ID}", RANDOM_ID.encode()))
    except (psycopg.ProgrammingError, psycopg.NotSupportedError) as error:
        log.warning("The views for dashboards were not made: %s", clean(str(error), 200))


def _sql(name: str) -> bytes:
    return files(__package__).joinpath(f"{name}.sql").read_bytes()
