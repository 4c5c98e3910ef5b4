"""Decides which records describe the same session, so that each dollar counts once.

A history stores a session again when it has grown, been repriced, or been recorded for another job or repository.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from datetime import datetime, timedelta

from msgspec import structs

from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.run import CONTINUED, RANDOM_ID, TOKEN_KINDS, UNIX_EPOCH, Run, oldest_first

_MAX_RECORDS_PER_ID = 200  # with more, the id must be one that a job reuses for every run
_MAX_RUN_TIME = timedelta(hours=6)  # on GitHub's runners; used for a user-chosen id with no start time


def deduplicate_runs(runs: Iterable[Run]) -> list[Run]:
    """Returns each session once, oldest first: its most expensive record, with the date of its earliest."""
    runs = list(runs)
    by_id: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        by_id[run.id].append(run)
    once = [run for run in runs if len(by_id[run.id]) == 1]
    repeated = [records for records in by_id.values() if len(records) > 1]
    merged = [run for records in repeated for part in _split_reused_id(records) for run in _merge_records(part)]
    return oldest_first(once + merged)


def find_overlapping(run: Run, earlier: Sequence[Run]) -> list[int]:
    """Returns the indexes of the `earlier` records, all with the run's id, that include some of the run's spend."""
    found = [index for index, other in enumerate(earlier) if _records_overlap(other, run)]
    whole = next((earlier[index] for index in found if not _is_continued(earlier[index])), None)
    if whole:  # a whole session includes its later parts
        found += [
            index for index, other in enumerate(earlier) if _is_continued(other) and _share_id_namespace(whole, other)
        ]
    return found


def saved_at(run: Run) -> datetime:
    return run.recorded_at or run.started_at or UNIX_EPOCH


def _split_reused_id(records: list[Run]) -> Iterable[list[Run]]:
    """Splits the records of an often reused id by invocation, because comparing all pairs would take too long."""
    if len(records) <= _MAX_RECORDS_PER_ID:
        return [records]
    by_invocation: dict[Hashable, list[Run]] = defaultdict(list)
    for run in records:
        by_invocation[run.started_at or run.run_url or saved_at(run).date()].append(run)
    return by_invocation.values()


def _merge_records(records: list[Run]) -> list[Run]:
    kept: list[Run] = []
    # Stores return records of equal date in different orders, which must not change the result.
    for run in sorted(records, key=lambda run: (saved_at(run), _cost_and_tokens([run]), run.series or "", run.scope)):
        same = find_overlapping(run, kept)
        if not same:
            kept.append(run)
        elif _cost_and_tokens([run]) > _cost_and_tokens([kept[index] for index in same]):
            merged = _fill_gaps(run, kept[same[0]])
            kept = [other for index, other in enumerate(kept) if index not in same] + [merged]
        else:
            for index in same:
                kept[index] = _fill_gaps(kept[index], run)
    return kept


def _cost_and_tokens(runs: list[Run]) -> tuple[float, float]:
    usd = sum(run.known_part("cost_usd") or 0 for run in runs)
    return round(usd, 9), sum(run.total_tokens or 0 for run in runs)


def _fill_gaps(run: Run, other: Run) -> Run:
    """Fills in the run's missing job, repository and CI details from the other record. The earlier date wins."""
    if other.date and (run.date is None or other.date < run.date) and not _is_continued(run):
        run = structs.replace(run, started_at=other.started_at, recorded_at=other.recorded_at)
    has_series = run.series not in (None, DEFAULT_SERIES)
    return structs.replace(
        run,
        series=run.series if has_series else other.series or run.series,
        repository=run.repository or other.repository,
        pull_request=run.pull_request or other.pull_request,
        merged=run.merged or other.merged,
        run_url=run.run_url or other.run_url,
    )


def _is_continued(run: Run) -> bool:
    return CONTINUED in (run.notes or ())


def _share_id_namespace(one: Run, other: Run) -> bool:
    """A random id is global. A user-chosen id, such as `nightly` or `17`, applies only within its repository."""
    return not _known_and_different(one.scope or None, other.scope or None) or _is_random_id(one.id)


def _is_random_id(id: str) -> bool:
    return re.search(RANDOM_ID, id) is not None


def _records_overlap(one: Run, other: Run) -> bool:
    """Whether one of two records with the same id includes the other."""
    if not _share_id_namespace(one, other):
        return False
    if _is_continued(one) or _is_continued(other):  # a resumed session's record holds only its new spend
        return _is_continued(one) and _is_continued(other) and one.started_at == other.started_at
    if not _ran_concurrently(one, other):
        # Only an exact copy matches, which is also how the stores detect duplicates.
        return (one.series, one.scope, one.figures()) == (other.series, other.scope, other.figures())
    # Token counts only grow during an invocation, so all that differ must differ in the same direction.
    counts = [(getattr(one, kind), getattr(other, kind)) for kind in TOKEN_KINDS]
    return len({ours < theirs for ours, theirs in counts if _known_and_different(ours, theirs)}) < 2


def _ran_concurrently(one: Run, other: Run) -> bool:
    """False means that the id was reused: by another invocation of a resumed session, or by a log with a fixed id."""
    in_two_ci_runs = _known_and_different(one.run_url, other.run_url)
    if one.started_at is None or other.started_at is None:
        were_saved_apart = one.date and other.date and abs(one.date - other.date) > _MAX_RUN_TIME
        has_same_tokens = one.total_tokens and one.total_tokens == other.total_tokens
        return _is_random_id(one.id) or not (in_two_ci_runs or (were_saved_apart and not has_same_tokens))
    if one.started_at == other.started_at:
        return True
    first = one if one.started_at < other.started_at else other
    gap_ms = abs(one.started_at - other.started_at).total_seconds() * 1000
    return not in_two_ci_runs and gap_ms <= (first.duration_ms or 0)


def _known_and_different(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other
