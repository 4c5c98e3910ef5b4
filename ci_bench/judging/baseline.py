"""Chooses the runs that a run is compared with."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta
from itertools import islice

from ci_bench.model.series import DEFAULT_SERIES
from ci_bench.run import Run, oldest_first
from ci_bench.thresholds import BaselineRule


def may_join(run: Run, rule: BaselineRule) -> bool:
    """Whether a stored run can be in any baseline. Other failed runs stay in, so a lasting change stops failing."""
    if run.broke_off or run.is_running:
        return False
    if run.pull_request:
        # A run that failed only under `strict` stays in, or a strict series would never finish learning.
        return rule.include == "all" and (run.status != "fail" or bool(run.accepted) or run.over_limit is False)
    if rule.include == "all" or run.on_default_branch is not None:
        return rule.include == "all" or bool(run.on_default_branch)
    return run.branch in (None, "main", "master")


def candidates(history: Iterable[Run], judged: Sequence[Run], like: Run, rule: BaselineRule) -> list[Run]:
    """The series of `like`, oldest first, without the judged runs. A run with none takes the history's only one."""
    history = oldest_first(history)
    named = {run.series for run in history} - {None}
    series = like.series or (named.pop() if len(named) == 1 else DEFAULT_SERIES)
    ids = {run.id for run in judged}
    identities = {(run.id, run.figures()) for run in judged}
    return [
        run
        for run in history
        if run.series in (None, series)
        and (not like.scope or run.scope in ("", like.scope))
        and may_join(run, rule)
        and not (run.id in ids and (run.id, run.figures()) in identities)
    ]


def latest_others(run: Run, candidates: Sequence[Run], count: int) -> list[Run]:
    """Without other tries at the same change, so that trying again never helps."""
    if not (run.pull_request or run.run_url):
        return list(candidates[-count:])
    pull_request, run_url = run.pull_request or -1, run.run_url or ""
    others = (
        other for other in reversed(candidates) if other.pull_request != pull_request and other.run_url != run_url
    )
    return list(islice(others, count))[::-1]


def select(run: Run, candidates: Sequence[Run], rule: BaselineRule, now: datetime) -> list[Run]:
    latest = latest_others(run, candidates, rule.last)
    if since := rule.since:
        latest = [other for other in latest if (date := other.date) and date >= since]
    if rule.max_age_days is None:
        return latest
    oldest = (run.date or now) - timedelta(days=min(rule.max_age_days, 400_000))
    return [other for other in latest if (other.started_at or other.recorded_at or oldest) >= oldest]
