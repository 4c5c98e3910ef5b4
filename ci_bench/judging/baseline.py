"""Chooses the runs that a run is compared with."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import islice

from ci_bench.config.thresholds import BaselineRule
from ci_bench.model.place import USUAL_DEFAULT_BRANCHES
from ci_bench.model.run import Run, oldest_first
from ci_bench.model.series import DEFAULT_SERIES

_MOST_DAYS = 400_000  # a larger `max_age_days` would reach before the year 1


def may_join(run: Run, rule: BaselineRule) -> bool:
    """Whether a stored run can be in any baseline."""
    if run.broke_off or run.is_running:
        return False
    if rule.include == "default-branch":
        return _is_on_default_branch(run)
    # A failed run on no pull request stays in, so that a lasting change stops failing.
    return not run.was_rejected


def _is_on_default_branch(run: Run) -> bool:
    if run.pull_request:
        return False
    if run.on_default_branch is not None:
        return run.on_default_branch
    return run.branch is None or run.branch in USUAL_DEFAULT_BRANCHES


def candidates(history: Iterable[Run], judged: Sequence[Run], example: Run, rule: BaselineRule) -> list[Run]:
    """The stored runs of the example's series and repository that may join a baseline, oldest first.

    The judged runs are left out. If the example has no series and the history has exactly one, that one is used.
    """
    history = oldest_first(history)
    series = example.series or _only_series(history) or DEFAULT_SERIES
    judged_ids = {run.id for run in judged}  # a quick test before the slow one
    judged_identities = {(run.id, run.figures()) for run in judged}
    return [
        run
        for run in history
        if run.series in (None, series)
        and (not example.scope or run.scope in ("", example.scope))
        and may_join(run, rule)
        and not (run.id in judged_ids and (run.id, run.figures()) in judged_identities)
    ]


def _only_series(runs: list[Run]) -> str | None:
    names = {run.series for run in runs} - {None}
    return names.pop() if len(names) == 1 else None


def latest_others(run: Run, candidates: Sequence[Run], count: int) -> list[Run]:
    """The latest candidates that share neither the run's pull request nor its CI run, so trying again never helps."""
    if not (run.pull_request or run.run_url):
        return list(candidates[-count:])
    pull_request, run_url = run.pull_request or -1, run.run_url or ""  # values that no candidate has
    others = (
        other for other in reversed(candidates) if other.pull_request != pull_request and other.run_url != run_url
    )
    return list(islice(others, count))[::-1]


def baseline_of(run: Run, candidates: Sequence[Run], rule: BaselineRule, now: datetime) -> list[Run]:
    """The latest other runs, less those that are too old. An undated or future run counts as made `now`."""
    latest = latest_others(run, candidates, rule.last)
    if rule.since:
        latest = [other for other in latest if other.date and other.date >= rule.since]
    if rule.max_age_days is None:
        return latest
    oldest = min(run.date or now, now) - timedelta(days=min(rule.max_age_days, _MOST_DAYS))
    # `other.date`, written out: a backtest spends much of its time on this line. An undated run never ages.
    return [other for other in latest if (other.started_at or other.recorded_at or oldest) >= oldest]
