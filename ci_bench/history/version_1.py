"""Works out what the records of version 1 do not say, so that the ledger can be applied to them.

Version 1 did not store who chose an id, when a session ended, or whether its figures were a running total. Its records
are those without `has_agent_id`. Each function takes records of one id, and refers to them by index.
"""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from ci_bench.core.run import TOKEN_KINDS, Run


class WholeSession(NamedTuple):
    """A record of a whole session that is stored beside records of its parts."""

    record: int
    times: tuple[datetime, datetime]  # it covers at least these
    is_redundant: bool  # the parts add up to it. Version 1 then counted them, each in its own job


def is_agent_session(runs: Sequence[Run]) -> bool:
    return all(run.has_agent_id is None and run.agent and run.has_time_of_day for run in runs)


def is_copy(original: Run, copy: Run) -> bool:
    """Version 1 counted equal records once, whatever their jobs. That was wrong only for the legs of one CI run."""
    in_two_repositories = original.scope and copy.scope and original.scope != copy.scope
    was_recorded = original.has_agent_id is None and original.recorded_at is not None
    return was_recorded and not in_two_repositories and not (original.run_url and copy.run_url)


def are_dated_by_hand(one: Run, other: Run) -> bool:
    """Version 1 never stored equal figures twice in a job, so equal lines that differ in their date are two runs."""
    are_typed = all(run.has_agent_id is None and not (run.started_at or run.cost_source) for run in (one, other))
    return are_typed and one.cost_usd == other.cost_usd and one.recorded_at != other.recorded_at


def holds_only_new_rows(row: Run) -> bool:
    """Of a table that was recorded again, version 1 stored only the rows that it did not have."""
    return row.has_agent_id is None and row.recorded_at is not None


def is_read_anew(older: Run, newer: Run) -> bool:
    """Today's reader may find other figures in the same file."""
    return older.has_agent_id is None and newer.has_agent_id is not None


def is_next_step(earlier: Run, later: Run) -> bool:
    """A continued run did not say what was taken off it. Within one CI run, that is what the step before it saved."""
    return later.is_continued and later.run_url is not None and later.run_url == earlier.run_url


def find_running_totals(runs: Sequence[Run]) -> list[int]:
    """Returns the undated records that may count from the session's start: the largest, and those that fit in it."""
    undated = [index for index, run in enumerate(runs) if run.has_agent_id is None and not run.started_at]
    if not undated:
        return []
    largest = max((runs[index] for index in undated), key=lambda run: run.total_tokens or 0)
    return [index for index in undated if _may_precede(runs[index], largest)]


def _may_precede(run: Run, total: Run) -> bool:
    """A running total cannot fall, so what a later CI run reported is an invocation of its own."""
    in_two_ci_runs = run.run_url and total.run_url not in (None, run.run_url)
    is_later = run.recorded_at and total.recorded_at and run.recorded_at > total.recorded_at
    if in_two_ci_runs and is_later and run.agent != "codex":  # Codex reports totals, in whatever order they are saved
        return False
    return all((run.value(kind) or 0) <= (total.value(kind) or 0) for kind in TOKEN_KINDS)


def find_whole_session(runs: Sequence[Run]) -> WholeSession | None:
    """A duration omits the pauses between invocations. So a whole session takes parts until they add up to it."""
    spans = {index: span for index, run in enumerate(runs) if (span := run.time_span)}
    metric = "total_tokens" if all(runs[index].total_tokens for index in spans) else "cost_usd"
    sizes = {index: runs[index].known_part(metric) or 0 for index in spans}
    whole = max(sizes, key=sizes.__getitem__, default=None)
    if whole is None or runs[whole].ended_at or runs[whole].is_continued:
        return None

    smaller = sorted((index for index in sizes if sizes[index] < sizes[whole]), key=spans.__getitem__)
    if not smaller or spans[smaller[0]][0] > spans[whole][1] or spans[smaller[0]][1] < spans[whole][0]:
        return None  # without its first part, it could be one invocation among others
    parts, taken = smaller[:1], sizes[smaller[0]]
    for index in smaller[1:]:
        start = spans[index][0]
        fits = taken + sizes[index] / 2 < sizes[whole]  # the forms of a session differ a little
        if fits and spans[parts[-1]][1] < start <= (runs[whole].recorded_at or start):
            parts.append(index)
            taken += sizes[index]

    adds_up = math.isclose(sum(runs[index].cost_usd or 0 for index in parts), runs[whole].cost_usd or -1)
    is_redundant = adds_up and len(parts) > 1 and runs[whole].has_agent_id is None
    return WholeSession(whole, (spans[whole][0], max(spans[whole][1], spans[parts[-1]][1])), is_redundant)
