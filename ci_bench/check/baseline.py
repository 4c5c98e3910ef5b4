"""Chooses the runs that a run is compared with.

A series' stored runs, in the three selections that judging needs.
"""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from functools import lru_cache
from itertools import islice

from msgspec import Struct, field

from ci_bench.config.thresholds import BaselineRule, Rules
from ci_bench.core.place import DEFAULT_SERIES, USUAL_DEFAULT_BRANCHES
from ci_bench.core.run import Run, oldest_first, under_one_name

_MOST_DAYS = 400_000  # a larger `max_age_days` would reach before the year 1


def is_comparable(run: Run, rule: BaselineRule) -> bool:
    if run.ended_early or run.is_running or run.id in rule.exclude:
        return False
    return rule.include == "all" or _is_on_default_branch(run)


def _is_on_default_branch(run: Run) -> bool:
    if run.pull_request:
        return False
    if run.on_default_branch is not None:
        return run.on_default_branch
    return run.branch is None or run.branch in USUAL_DEFAULT_BRANCHES


def stored_in_series(history: Iterable[Run], judged: Sequence[Run], example: Run, rule: BaselineRule) -> list[Run]:
    """The stored runs of the example's series and repository, oldest first.

    The judged runs are left out. If the example has no series and the history has exactly one, that one is used.
    """
    history = oldest_first(history)
    series = example.series or _only_series(history) or DEFAULT_SERIES
    judged_ids = {run.id for run in judged}  # a quick test before the slow one
    judged_identities = {(run.id, run.figures()) for run in judged}
    return [
        run
        for run in under_one_name(history, series, rule.also)
        if run.series in (None, series)
        and (not example.scope or run.scope in ("", example.scope))
        and not (run.id in judged_ids and (run.id, run.figures()) in judged_identities)
    ]


def _only_series(runs: list[Run]) -> str | None:
    names = {run.series for run in runs} - {None}
    return names.pop() if len(names) == 1 else None


def latest_others(run: Run, candidates: Sequence[Run], count: int, *, once_each: bool) -> list[Run]:
    """The latest candidates that share neither the run's pull request nor its CI run, so trying again never helps.

    With `once_each`, a pull request counts with one run of each task.
    """
    others: Iterable[Run] = reversed(candidates)
    if run.pull_request or run.run_url:
        pull_request, run_url = run.pull_request or -1, run.run_url or ""  # values that no candidate has
        others = (other for other in others if other.pull_request != pull_request and other.run_url != run_url)
    if once_each:
        return _one_of_each_pull_request(others, count)[::-1]
    return list(islice(others, count))[::-1]


def _one_of_each_pull_request(newest_first: Iterable[Run], count: int) -> list[Run]:
    """Always taking the last run would favour cheap follow-up pushes, and the slowest job of a matrix."""
    chosen: dict[object, Run] = {}
    for run in newest_first:
        key = (run.pull_request, run.task) if run.pull_request else len(chosen)
        rival = chosen.get(key)
        if rival is None:
            chosen[key] = run
        elif _lot(run) > _lot(rival):
            del chosen[key]  # so that it takes its own place in the order
            chosen[key] = run
        if len(chosen) == count:
            break
    return list(chosen.values())


def _lot(run: Run) -> tuple[bool, bytes]:
    """An accepted run wins. Otherwise it is a draw, which comes out the same each time."""
    return bool(run.accepted), _draw(run.id, run.cost_usd)


@lru_cache(maxsize=8192, typed=True)  # a replay draws again for each baseline that a run is in
def _draw(id: str, cost_usd: float | None) -> bytes:
    return hashlib.sha256(ascii((id, cost_usd)).encode()).digest()


def baseline_of(
    run: Run, candidates: Sequence[Run], rule: BaselineRule, now: datetime, *, once_each: bool
) -> list[Run]:
    """The latest other runs, less those that are too old. An undated or future run counts as made `now`."""
    latest = latest_others(run, candidates, rule.last, once_each=once_each)
    if rule.since:
        latest = [other for other in latest if other.date and other.date >= rule.since]
    oldest = oldest_allowed(min(run.date or now, now), rule)
    if oldest is None:
        return latest
    # `other.date`, written out: a backtest spends much of its time on this line. An undated run never ages.
    return [other for other in latest if (other.started_at or other.recorded_at or oldest) >= oldest]


def oldest_allowed(date: datetime, rule: BaselineRule) -> datetime | None:
    if rule.max_age_days is None:
        return None
    return date - timedelta(days=min(rule.max_age_days, _MOST_DAYS))


class Past(Struct):
    """Each list is oldest first."""

    baseline: list[Run]
    others: list[Run]  # the baseline with the rejected runs, which show whether other changes have met the same thing
    stored: Sequence[Run]  # every run, for what was spent


class Pools(Struct):
    """The runs from which each judged run's Past is chosen."""

    rules: Rules
    stored: list[Run] = field(default_factory=list)
    comparable: list[Run] = field(default_factory=list)
    joinable: list[Run] = field(default_factory=list)

    def add(self, run: Run) -> None:
        self.stored.append(run)
        if is_comparable(run, self.rules.baseline):
            self.comparable.append(run)
            if not run.was_rejected:  # a failed run on no pull request stays in, so that a lasting change stops failing
                self.joinable.append(run)

    @property
    def counts_a_pull_request_once(self) -> bool:
        return self.rules.method == "log"

    def baseline_of_any_age(self, run: Run) -> list[Run]:
        return latest_others(run, self.joinable, self.rules.baseline.last, once_each=self.counts_a_pull_request_once)

    def baseline_of(self, run: Run, now: datetime) -> list[Run]:
        return baseline_of(run, self.joinable, self.rules.baseline, now, once_each=self.counts_a_pull_request_once)

    def past_of(self, run: Run, now: datetime, baseline: list[Run]) -> Past:
        others = baseline
        if not self.counts_a_pull_request_once or len(self.comparable) > len(self.joinable):
            others = baseline_of(run, self.comparable, self.rules.baseline, now, once_each=True)
        return Past(baseline, others, self.stored)


def pools_of(stored: list[Run], rules: Rules) -> Pools:
    pools = Pools(rules)
    for run in stored:
        pools.add(run)
    return pools
