"""What was paid, where a history holds some sessions more than once."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from ci_bench.model.run import CONTINUED, LONG_AGO, TOKEN_KINDS, Run


class Payment(NamedTuple):
    run: Run
    usd: float  # what this record adds to the earlier ones of its session
    date: datetime  # the run's or, for what a session has grown by, when that was saved


class Total(NamedTuple):
    usd: float
    runs: int
    is_lower_bound: bool


def payments_of(runs: Iterable[Run]) -> list[Payment]:
    """A record that adds nothing to its session is left out."""
    by_id: dict[tuple[str, str], list[Payment]] = defaultdict(list)
    for run in sorted(runs, key=_saved_at):
        earlier, usd = by_id[run.scope, run.id], run.known_part("cost_usd") or 0
        overlapping = [each for each in earlier if _overlap(each.run, run)]
        if any(not _is_continued(each.run) for each in overlapping):  # a whole session includes its later parts
            overlapping += [each for each in earlier if _is_continued(each.run)]
        added = usd - sum(each.usd for each in overlapping)
        if not overlapping or added > 0:
            earlier.append(Payment(run, added, _saved_at(run) if overlapping else run.date or LONG_AGO))
    return [payment for payments in by_id.values() for payment in payments]


def total_of(payments: list[Payment]) -> Total:
    is_lower_bound = any(run.is_lower_bound or run.value("cost_usd") is None for run, *_ in payments)
    first_records = sum(usd == (run.known_part("cost_usd") or 0) for run, usd, _ in payments)
    return Total(round(sum(each.usd for each in payments), 9), first_records, is_lower_bound)


def total_of_pull_request(number: int | None, runs: Iterable[Run]) -> Total:
    return total_of(payments_of(run for run in runs if run.pull_request == number))


def _saved_at(run: Run) -> datetime:
    return run.recorded_at or run.started_at or LONG_AGO


def _is_continued(run: Run) -> bool:
    return CONTINUED in (run.notes or ())


def _overlap(one: Run, other: Run) -> bool:
    """Whether one of two records with the same id includes the other."""
    if _is_continued(one) or _is_continued(other):  # such a record holds only what was new
        return _is_continued(one) and _is_continued(other) and one.started_at == other.started_at
    if _differ(one.started_at, other.started_at) and _differ(one.run_url, other.run_url):
        return False  # the id is used again, as by a dated step log that always has the same
    if _ended_before(one, other) or _ended_before(other, one):
        return False  # each invocation of a resumed session can have a file of its own
    # Within one invocation, no kind of token ever falls.
    counts = [(getattr(one, kind), getattr(other, kind)) for kind in TOKEN_KINDS]
    return len({ours < theirs for ours, theirs in counts if _differ(ours, theirs)}) < 2


def _ended_before(one: Run, other: Run) -> bool:
    if not (one.started_at and other.started_at and one.duration_ms):
        return False
    return (other.started_at - one.started_at).total_seconds() * 1000 > one.duration_ms


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other
