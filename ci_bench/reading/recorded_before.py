"""Finds the stored runs that an earlier state of a user's own table or log gave.

The ledger knows a run by its id and its CI run. But a made-up id changes with any cell, and a file that grows is
recorded by many CI runs. docs/own-agent.md states the rules, under "Recording a file again".
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable
from datetime import date, timedelta
from functools import partial
from itertools import filterfalse, product

from msgspec import structs

from ci_bench.core.errors import InputError
from ci_bench.core.place import DEFAULT_SERIES, Place
from ci_bench.core.run import DIGEST_ID_PREFIX, UNIX_EPOCH, Run
from ci_bench.core.text import code, counted
from ci_bench.history.ledger import stated_cost, unique_runs
from ci_bench.history.rows import ROW_ID_PREFIX
from ci_bench.history.store import History, Query

log = logging.getLogger(__name__)

_CI_FIELDS = ("run_url", "commit", "branch", "on_default_branch", "pull_request", "changed_lines")
_DAY = timedelta(days=1)
_LogIds = Callable[[], Collection[str]]


def reconcile(
    runs: list[Run],
    history: History,
    place: Place,
    *,
    replace: bool | None = False,
    copies: Collection[int] = (),
    log_ids: _LogIds | None = None,
) -> tuple[list[Run], list[Run]]:
    """Takes one input's placed runs. Returns the runs to add, and the stored runs that they replace.

    `replace` says whether rows that look like corrections are; None refuses them. `copies` are the positions of runs
    that come from a history. `log_ids` returns the ids that the input's logs had when they were read earlier.
    """
    own = {index: run for index, run in enumerate(runs) if not run.is_agent_session and index not in copies}
    table = list(own.values())
    if not any(log_ids or run.started_at or _is_row(run) for run in table):
        return runs, []
    pairs, lacking = _pair(own, _read_candidates(table, history), place)
    result = [_in_place_of(run, pairs[index]) if index in pairs else run for index, run in enumerate(runs)]
    replaced = [stored for index, stored in pairs.items() if _would_both_count(stored, result[index])]
    if log_ids:
        undivided, lacking = _split_off_earlier_logs(table, lacking, log_ids)
        replaced += undivided
    if replace is not False:
        new = [run for index, run in own.items() if index not in pairs]
        replaced += _find_corrected_rows(table, new, lacking, may_replace=bool(replace))
    return result, replaced


def _read_candidates(runs: list[Run], history: History) -> list[Run]:
    """Reads as little of the history as will do."""
    is_table = len(runs) > 1 and any(map(_is_row, runs))
    if all(run.started_at for run in runs):
        margin = 366 * _DAY if is_table else _DAY  # a row's year can be corrected
        queries = [Query(since=min(run.started_at or UNIX_EPOCH for run in runs) - margin)]
    elif is_table:
        queries = [Query()]
    else:
        queries = [Query(job) for job in {DEFAULT_SERIES, *(run.series for run in runs)}]
    scopes = {run.scope for run in runs}
    stored = (run for query in queries for run in history.read(query) if not run.is_agent_session)
    return [run for run in stored if run.scope in scopes or not run.scope or "" in scopes]


def _pair(runs: dict[int, Run], stored: list[Run], place: Place) -> tuple[dict[int, Run], list[Run]]:
    """Returns the stored record of each run that has one, and the stored runs that are left.

    It pairs the unchanged runs first, then the changed ones, and then those that version 1 read differently.
    """
    has_several_days = len(set(map(_day, runs.values()))) > 1
    fits = partial(_fits, given_url=place.run_fields().get("run_url"), is_one_of_many=len(runs) > 1)

    def unchanged(run: Run) -> list[Hashable]:
        return [(run.id, start, run.total_tokens, stated_cost(run)) for start in (run.started_at, None)]

    def changed(run: Run) -> list[Hashable]:
        is_unique = has_several_days or run.has_time_of_day or run.id.startswith(DIGEST_ID_PREFIX)
        return [(run.id, run.started_at)] if is_unique else []

    pairs: dict[int, Run] = {}
    left = dict(enumerate(stored))
    for stored_keys, keys in ((unchanged, unchanged), (changed, changed), (_version_1_key, _version_1_readings)):
        index: dict[Hashable, dict[int, Run]] = defaultdict(dict)
        for position, other in left.items():
            for key in stored_keys(other)[:1]:  # a stored run has one key; a new one may have had several
                index[key][position] = other
        if not index:
            continue
        for number in sorted(runs.keys() - pairs.keys()):
            candidates = ((key, position) for key in keys(runs[number]) for position in index.get(key, ()))
            for key, position in candidates:
                if fits(runs[number], left[position]):
                    pairs[number] = left.pop(position)
                    del index[key][position]
                    break
    return pairs, list(left.values())


def _fits(run: Run, stored: Run, *, given_url: object, is_one_of_many: bool) -> bool:
    """Whether the two agree in time, job and place."""
    start, end = run.started_at or UNIX_EPOCH, run.ended_at or run.started_at or UNIX_EPOCH
    then = stored.date or start
    is_in_time = start <= then <= end if stored.has_time_of_day else start < then + _DAY
    is_in_job = run.series == stored.series or DEFAULT_SERIES in (run.series, stored.series)

    # The CI run that records a file of many runs, or a run that has gone on, is not the one in which they ran.
    has_gone_on = run.has_time_of_day and end > (stored.ended_at or then)
    is_kept_file = has_gone_on or (is_one_of_many and bool(run.started_at or _is_row(run)))
    is_in_ci_run = run.run_url == stored.run_url or (is_kept_file and run.run_url == given_url)
    return is_in_time and is_in_job and is_in_ci_run and not _differ(run, stored, "scope", "task")


def _version_1_key(run: Run) -> list[Hashable]:
    is_made_up = _is_row(run) or (run.id.startswith(DIGEST_ID_PREFIX) and run.has_time_of_day)
    figures = stated_cost(run), run.input_tokens, run.output_tokens or run.total_tokens
    return [(None if is_made_up else run.id, _day(run), *figures)] if run.has_agent_id is None else []


def _version_1_readings(run: Run) -> list[Hashable]:
    """Version 1 knew fewer names, so it may have missed the id, the date, a figure or the cached part of the input."""
    prompt = sum(tokens or 0 for tokens in (run.input_tokens, run.cache_read_tokens, run.cache_write_tokens))
    figures = (stated_cost(run), None), (run.input_tokens, prompt, None), (run.output_tokens, run.total_tokens, None)
    return list(product((run.id, None), (_day(run), date.min), *figures))


def _in_place_of(run: Run, stored: Run) -> Run:
    """Returns the run with the job, the CI run, the verdict and the month that it was first recorded with."""
    names = [name for name in ("task", "passed", "repository", "status", "over_limit") if getattr(run, name) is None]
    names += ["series"] if run.series == DEFAULT_SERIES else []
    names += _CI_FIELDS if run.run_url != stored.run_url else ()
    run = structs.replace(run, **{name: getattr(stored, name) for name in names}).updated_by(stored)
    if not run.started_at and _would_both_count(stored, run):
        return structs.replace(run, recorded_at=stored.recorded_at, revised_at=run.recorded_at)
    return run


def _would_both_count(stored: Run, run: Run) -> bool:
    return structs.replace(run, recorded_at=stored.recorded_at) != stored and len(unique_runs([stored, run])) > 1


def _split_off_earlier_logs(runs: list[Run], stored: list[Run], log_ids: _LogIds) -> tuple[list[Run], list[Run]]:
    """Returns the stored runs that were read from the same lines, by their digest or as an id's sum, and the rest."""
    starts = {run.started_at for run in runs if run.started_at}
    totals = Counter[str]()
    sums_of_several = set()
    for run in runs:
        if run.id in totals:
            sums_of_several.add((run.id, totals[run.id] + _size(run)))
        totals[run.id] += _size(run)

    def has_same_lines(run: Run) -> bool:
        if run.id in totals:  # version 1 made one run of all the steps with an id
            return run.has_agent_id is None and (run.id, _size(run)) in sums_of_several
        may_be_digest = run.id.startswith(DIGEST_ID_PREFIX) or run.started_at in starts
        return may_be_digest and not run.agent and run.id in log_ids()

    return list(filter(has_same_lines, stored)), list(filterfalse(has_same_lines, stored))


def _find_corrected_rows(table: list[Run], new: list[Run], lacking: list[Run], *, may_replace: bool) -> list[Run]:
    """Returns the stored rows without ids that the table replaces, or raises InputError if it seems to and may not.

    `new` are the table's rows that are not stored, and `lacking` the stored runs that are not in the table.
    """
    jobs, first_day, last_day = {run.series for run in table}, min(map(_day, table)), max(map(_day, table))
    rows = list(filter(_is_row, lacking))
    if len(table) == 1:
        rows = [row for row in rows if _is_from_same_place(row, table[0])]
    alike = _find_alike(rows, new, table)
    corrected = _find_edited(rows, new, table) if len(table) > 1 else alike
    in_period = [row for row in rows if row.series in jobs and first_day <= _day(row) <= last_day]

    if may_replace and len(table) == 1:
        return corrected or in_period
    if may_replace:
        return list({id(row): row for row in corrected + in_period}.values())

    was_recorded = len(new) < len(table) or len(set(map(_figures, alike))) > len(table) / 2
    if was_recorded and corrected:
        when = f" on {_day(corrected[0])}" if corrected[0].started_at else ""
        raise InputError(
            f"this input seems to correct {counted(len(corrected), 'stored row')}, such as one of "
            f"{code(corrected[0].series or DEFAULT_SERIES)}{when}, so nothing was stored; add --replace to correct "
            "them. If these are different runs, add --no-replace, or record each CI run's file with its --run-url"
        )
    if in_period and not was_recorded:
        log.info("The history already has runs of this job on these days. To replace them, add --replace")
    return []


def _is_from_same_place(stored: Run, row: Run) -> bool:
    is_from_ci_run = (stored.run_url, stored.commit) == (row.run_url, row.commit)
    return is_from_ci_run and stored.series in (row.series, DEFAULT_SERIES) and not _differ(stored, row, "task")


def _find_alike(stored: list[Run], new: list[Run], table: list[Run]) -> list[Run]:
    """Returns the stored rows that share a figure with a new row of their day, or where only one of them has a date."""
    jobs = {run.series for run in table}

    def values(row: Run) -> list[object]:
        if len(table) == 1:  # one equal cost may be chance
            other: object = row.started_at if row.has_time_of_day else None
        else:
            other = stated_cost(row) if row.series in jobs or DEFAULT_SERIES in (row.series, *jobs) else None
        return [value for value in (row.total_tokens, other) if value]

    on_day = {(_day(row), value) for row in new for value in values(row)}
    by_has_date = {(bool(row.started_at), value) for row in new for value in values(row)}
    return [
        row
        for row in stored
        if any((_day(row), value) in on_day or (not row.started_at, value) in by_has_date for value in values(row))
    ]


def _find_edited(stored: list[Run], new: list[Run], table: list[Run]) -> list[Run]:
    """Returns the stored rows from which a new row differs in only its figures, its day or its job."""

    def traits(row: Run) -> set[Hashable]:
        return {(row.series, _day(row)), (row.series, _figures(row)), (_day(row), _figures(row))}

    # An export of the latest weeks loses its oldest rows, and one of them may well cost the same as a new one.
    days = sorted(map(_day, table))
    has_moved = 0 < len(new) < len(table) and min(map(_day, new)) >= days[-len(new) - 1]
    within_reach = (row for row in stored if _day(row) >= days[0] or (row.total_tokens and not has_moved))
    new_traits = {trait for row in new for trait in traits(row)}
    return [row for row in within_reach if traits(row) & new_traits]


def _differ(one: Run, other: Run, *names: str) -> bool:
    pairs = ((getattr(one, name), getattr(other, name)) for name in names)
    return any(ours and theirs and ours != theirs for ours, theirs in pairs)


def _figures(run: Run) -> Hashable:
    return stated_cost(run), run.total_tokens


def _size(run: Run) -> int:
    return round(run.total_tokens or (run.cost_usd or 0) * 1e9)


def _is_row(run: Run) -> bool:
    """Whether it is a row without an id. One with an API's `usage` has a digest, like a log, but no count of calls."""
    is_total = bool(run.total_tokens) and not (run.model_calls or run.agent)
    return run.id.startswith(ROW_ID_PREFIX) or (is_total and run.id.startswith(DIGEST_ID_PREFIX))


def _day(run: Run) -> date:
    return run.started_at.date() if run.started_at else date.min
