"""Which records are of one session. A history holds a session again if it grew, or was priced or placed anew."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from datetime import datetime, timedelta

from msgspec import structs

from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.run import CONTINUED, LONG_AGO, RANDOM_ID, TOKEN_KINDS, Run, oldest_first

_MOST_RECORDS = 200  # of one session. With more, the id is one that a job uses every time
_WHILE_IT_RUNS = timedelta(hours=6)  # the longest job on GitHub's runners. For saves with a typed id and no start


def fullest_records(runs: Iterable[Run]) -> list[Run]:
    """Each session once, in its dearest record, at the date of its earliest. Oldest first."""
    runs = list(runs)
    by_id: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        by_id[run.id].append(run)
    once = [run for run in runs if len(by_id[run.id]) == 1]
    repeated = [records for records in by_id.values() if len(records) > 1]
    return oldest_first(once + [run for records in repeated for part in _parts(records) for run in _fullest(part)])


def overlapping(run: Run, earlier: Sequence[Run]) -> list[int]:
    """Which of the earlier records with the run's id hold some of the same spend."""
    found = [index for index, other in enumerate(earlier) if _overlap(other, run)]
    whole = next((earlier[index] for index in found if not _is_continued(earlier[index])), None)
    if whole:  # a whole session includes its later parts
        found += [index for index, other in enumerate(earlier) if _is_continued(other) and _may_be_one(whole, other)]
    return found


def saved_at(run: Run) -> datetime:
    return run.recorded_at or run.started_at or LONG_AGO


def _parts(records: list[Run]) -> Iterable[list[Run]]:
    """Comparing each record with every other would take too long for an id that is used again and again."""
    if len(records) <= _MOST_RECORDS:
        return [records]
    by_occasion: dict[Hashable, list[Run]] = defaultdict(list)
    for run in records:
        by_occasion[run.started_at or run.run_url or saved_at(run).date()].append(run)
    return by_occasion.values()


def _fullest(records: list[Run]) -> list[Run]:
    kept: list[Run] = []
    # Stores return records of equal date in different orders, which must not change the result.
    for run in sorted(records, key=lambda run: (saved_at(run), _size([run]), run.series or "", run.scope)):
        same = overlapping(run, kept)
        if not same:
            kept.append(run)
        elif _size([run]) > _size([kept[index] for index in same]):
            merged = _standing_for(run, kept[same[0]])
            kept = [other for index, other in enumerate(kept) if index not in same] + [merged]
        else:
            for index in same:
                kept[index] = _standing_for(kept[index], run)
    return kept


def _size(runs: list[Run]) -> tuple[float, float]:
    usd = sum(run.known_part("cost_usd") or 0 for run in runs)
    return round(usd, 9), sum(run.total_tokens or 0 for run in runs)


def _standing_for(run: Run, other: Run) -> Run:
    """Takes from the other record what the run does not say of its place, and its date if that is earlier."""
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


def _may_be_one(one: Run, other: Run) -> bool:
    """An id that someone typed, such as `nightly` or `17`, means nothing in another repository."""
    return not _differ(one.scope or None, other.scope or None) or _is_random(one.id)


def _is_random(id: str) -> bool:
    return re.search(RANDOM_ID, id) is not None


def _overlap(one: Run, other: Run) -> bool:
    """Whether one of two records with the same id includes the other."""
    if not _may_be_one(one, other):
        return False
    if _is_continued(one) or _is_continued(other):  # such a record holds only what was new
        return _is_continued(one) and _is_continued(other) and one.started_at == other.started_at
    if not _ran_at_the_same_time(one, other):
        return (one.series, one.scope, one.figures()) == (other.series, other.scope, other.figures())  # as for a store
    # Within one invocation, no kind of token ever falls.
    counts = [(getattr(one, kind), getattr(other, kind)) for kind in TOKEN_KINDS]
    return len({ours < theirs for ours, theirs in counts if _differ(ours, theirs)}) < 2


def _ran_at_the_same_time(one: Run, other: Run) -> bool:
    """If not, the id was used again: by each invocation of a resumed session, or by a log that always has the same."""
    in_two_ci_runs = _differ(one.run_url, other.run_url)
    if one.started_at is None or other.started_at is None:
        were_saved_apart = one.date and other.date and abs(one.date - other.date) > _WHILE_IT_RUNS
        is_the_same_work = one.total_tokens and one.total_tokens == other.total_tokens
        return _is_random(one.id) or not (in_two_ci_runs or (were_saved_apart and not is_the_same_work))
    if one.started_at == other.started_at:
        return True
    first = one if one.started_at < other.started_at else other
    gap_ms = abs(one.started_at - other.started_at).total_seconds() * 1000
    return not in_two_ci_runs and gap_ms <= (first.duration_ms or 0)


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other
