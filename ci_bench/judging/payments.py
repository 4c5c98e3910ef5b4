"""What was paid, where a history holds some sessions more than once."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from ci_bench.model.run import CONTINUED, TOKEN_KINDS, Run


class Payment(NamedTuple):
    run: Run
    usd: float  # what this record adds to the earlier ones of its session


class Total(NamedTuple):
    usd: float
    runs: int
    is_lower_bound: bool


def payments_of(runs: Iterable[Run]) -> list[Payment]:
    """`runs` are oldest first. A record that adds nothing to its session is left out."""
    by_id: dict[tuple[str, str], list[Payment]] = defaultdict(list)
    for run in runs:
        earlier, usd = by_id[run.scope, run.id], run.known_part("cost_usd") or 0
        overlapping = [each for each in earlier if _overlap(each.run, run)]
        if any(not _is_continued(each.run) for each in overlapping):  # a whole session includes its later parts
            overlapping += [each for each in earlier if _is_continued(each.run)]
        added = usd - sum(each.usd for each in overlapping)
        if not overlapping or added > 0:
            earlier.append(Payment(run, added))
    return [payment for payments in by_id.values() for payment in payments]


def total_of(payments: list[Payment]) -> Total:
    is_lower_bound = any(run.is_lower_bound or run.value("cost_usd") is None for run, _ in payments)
    first_records = sum(usd == (run.known_part("cost_usd") or 0) for run, usd in payments)
    return Total(round(sum(usd for _, usd in payments), 9), first_records, is_lower_bound)


def _is_continued(run: Run) -> bool:
    return CONTINUED in (run.notes or ())


def _overlap(one: Run, other: Run) -> bool:
    """Whether one of two records with the same id includes the other."""
    if _is_continued(one) or _is_continued(other):  # such a record holds only what was new
        return _is_continued(one) and _is_continued(other) and one.started_at == other.started_at
    if _differ(one.started_at, other.started_at) and _differ(one.run_url, other.run_url):
        return False  # the id is used again, as by a step log that always has the same
    # Each invocation of a resumed session can have a file of its own. Within one, no kind of token ever falls.
    counts = [(getattr(one, kind), getattr(other, kind)) for kind in TOKEN_KINDS]
    return len({ours < theirs for ours, theirs in counts if _differ(ours, theirs)}) < 2


def _differ(one: object, other: object) -> bool:
    return one is not None and other is not None and one != other
