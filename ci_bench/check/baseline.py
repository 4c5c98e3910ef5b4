"""What a run is judged against: its job's rules and prices, and a baseline chosen from the job's earlier runs."""

import hashlib
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import islice, takewhile

from msgspec import Struct, field, structs

from ci_bench.check.diff import SetupDiff
from ci_bench.check.label import Acceptance
from ci_bench.check.prices import PriceList
from ci_bench.config.thresholds import BaselineRule, Method, Rules, Thresholds
from ci_bench.core.place import COMMON_DEFAULT_BRANCHES, DEFAULT_SERIES
from ci_bench.core.run import METRICS, Run, oldest_first
from ci_bench.history.ledger import rename_series, unique_runs, without_records_of

_KNOWN_MARGIN = 1.25  # a finding that has grown by more than this is new again
_MAX_AGE_DAYS = 400_000  # a larger `max_age_days` would reach before the year 1


class JudgingContext(Struct, frozen=True):
    """Everything but the history that judging one job's runs depends on."""

    series: str | None
    rules: Rules
    prices: PriceList
    now: datetime
    diff: SetupDiff | None
    acceptance: Acceptance | None
    in_suite: bool


def build_context(
    thresholds: Thresholds,
    series: str | None,
    *,
    method: Method | None = None,
    now: datetime | None = None,
    diff: SetupDiff | None = None,
    acceptance: Acceptance | None = None,
    in_suite: bool = False,
) -> JudgingContext:
    now = now or datetime.now(UTC)
    rules, prices = thresholds.rules(series, method), PriceList(thresholds.prices, now)
    return JudgingContext(series, rules, prices, now, diff, acceptance, in_suite)


class EarlierRuns(Struct):
    """What one run is compared with. Each list is oldest first."""

    baseline: list[Run]
    with_rejected: list[Run]  # rejected runs show whether other pull requests have had the same problem
    stored: Sequence[Run]  # every run of the job, for totals of spend
    comparable: Sequence[Run]  # every push, rejected or not, to find the very latest runs
    with_accepted_diffs: Sequence[Run]

    def have_warned(self, run: Run, kind: str, ratio: float, since: datetime | None) -> bool:
        """Whether the run is on a pull request, and a run elsewhere has warned of this job-wide finding.

        A step or a drift is the effect of any other finding, so a warning of any kind covers it.
        """
        if not (run.pull_request and since):
            return False
        later = takewhile(lambda other: other.date is not None and other.date >= since, reversed(self.stored))
        return any(
            ratio <= warned * _KNOWN_MARGIN
            for other in later
            if other.warned_ratios and other.pull_request != run.pull_request
            for its_kind, warned in other.warned_ratios.items()
            if kind in (its_kind, "step", "drift")
        )


class BaselinePool(Struct):
    """A job's stored runs, oldest first, from which each judged run's baseline is chosen."""

    rules: Rules
    stored: list[Run] = field(default_factory=list)
    comparable: list[Run] = field(default_factory=list)  # those that finished and that the rules include
    eligible: list[Run] = field(default_factory=list)  # the comparable ones that were not rejected
    with_accepted_diffs: list[Run] = field(default_factory=list)

    def add(self, run: Run) -> None:
        self.stored.append(run)
        if run.accepted_diffs:
            self.with_accepted_diffs.append(run)
        if not run.ended_early and _is_included(run, self.rules.baseline):
            self.comparable.append(run)
            # A failed run outside a pull request is not rejected, so that a lasting change stops failing.
            if not run.was_rejected:
                self.eligible.append(run)

    @property
    def one_per_pull_request(self) -> bool:
        return self.rules.method == "log"

    def baseline_ignoring_age(self, run: Run) -> list[Run]:
        count = self.rules.baseline.last
        return latest_other_runs(run, self.eligible, count, one_per_pull_request=self.one_per_pull_request)

    def baseline_for(self, run: Run, now: datetime) -> list[Run]:
        rule = self.rules.baseline
        return select_baseline(run, self.eligible, rule, now, one_per_pull_request=self.one_per_pull_request)

    def attempts_for(self, run: Run, now: datetime) -> list[Run]:
        """Returns the baseline as it would be with the runs that ended early, which a success rate must count."""
        rule = self.rules.baseline
        attempts = [
            other
            for other in self.stored
            if _is_included(other, rule) and not other.was_rejected and other.stopped_by != "cancelled"
        ]
        return select_baseline(run, attempts, rule, now, one_per_pull_request=self.one_per_pull_request)

    def earlier_runs(self, run: Run, now: datetime) -> EarlierRuns:
        baseline = with_rejected = self.baseline_for(run, now)
        if not self.one_per_pull_request or len(self.comparable) > len(self.eligible):
            with_rejected = select_baseline(run, self.comparable, self.rules.baseline, now, one_per_pull_request=True)
        return EarlierRuns(baseline, with_rejected, self.stored, self.comparable, self.with_accepted_diffs)


def build_pool(stored: list[Run], rules: Rules) -> BaselinePool:
    pool = BaselinePool(rules)
    for run in stored:
        pool.add(run)
    return pool


def select_job_runs(history: Iterable[Run], judged: Sequence[Run], example: Run, rule: BaselineRule) -> list[Run]:
    """Returns the stored runs of the example's job and repository, oldest first, without the judged runs.

    If the example names no job and the history has exactly one, that one is used.
    """
    history = oldest_first(unique_runs(history))
    series = example.series
    if not series:
        names = {run.series for run in history if run.series}
        series = names.pop() if len(names) == 1 else DEFAULT_SERIES
    others = without_records_of(judged, rename_series(history, series, rule.also))
    return [
        run
        for run in others
        if run.series in (None, series) and (not example.scope or run.scope in ("", example.scope))
    ]


def _is_included(run: Run, rule: BaselineRule) -> bool:
    if run.is_running or run.id in rule.exclude:
        return False
    if all(run.value(metric) is None for metric in METRICS):  # `import` saw it, but could not measure it
        return False
    if rule.include == "all":
        return True
    if run.pull_request:
        return False
    if run.on_default_branch is not None:
        return run.on_default_branch
    return run.branch is None or run.branch in COMMON_DEFAULT_BRANCHES


def select_baseline(
    run: Run, candidates: Sequence[Run], rule: BaselineRule, now: datetime, *, one_per_pull_request: bool
) -> list[Run]:
    """Returns the latest other runs that are recent enough. For an undated or future run, age counts from now."""
    latest = latest_other_runs(run, candidates, rule.last, one_per_pull_request=one_per_pull_request)
    if rule.since:
        latest = [other for other in latest if other.date and other.date >= rule.since]
    oldest = cutoff_date(min(run.date or now, now), rule)
    if oldest is None:
        return latest
    # `other.date` is inlined because a backtest spends much of its time on this line. An undated run never ages.
    return [other for other in latest if (other.started_at or other.recorded_at or oldest) >= oldest]


def scale_run(run: Run, factors: dict[str, float]) -> Run:
    figures = {}
    for metric, factor in factors.items():
        value = run.value(metric)
        if value is not None and METRICS[metric].grows_with_work:
            figures[metric] = value * factor
    return structs.replace(run, **figures)


def cutoff_date(date: datetime, rule: BaselineRule) -> datetime | None:
    """Returns the date of the oldest run that can be in a baseline at `date`."""
    if rule.max_age_days is None:
        return None
    return date - timedelta(days=min(rule.max_age_days, _MAX_AGE_DAYS))


def latest_other_runs(run: Run, candidates: Sequence[Run], count: int, *, one_per_pull_request: bool) -> list[Run]:
    """Returns the latest candidates from other pull requests and CI runs, so that a retry cannot raise its limit.

    With `one_per_pull_request`, a pull request contributes one run of each task.
    """
    others: Iterable[Run] = reversed(candidates)
    if run.pull_request or run.run_url:
        pull_request, run_url = run.pull_request or -1, run.run_url or ""  # values that no candidate has
        others = (other for other in others if other.pull_request != pull_request and other.run_url != run_url)
    if one_per_pull_request:
        return _pick_one_per_pull_request(others, count)[::-1]
    return list(islice(others, count))[::-1]


def _pick_one_per_pull_request(newest_first: Iterable[Run], count: int) -> list[Run]:
    """Always taking the last run would favour cheap follow-up pushes, and the slowest job of a matrix."""
    chosen: dict[object, Run] = {}
    for run in newest_first:
        key = (run.pull_request, run.task) if run.pull_request else len(chosen)
        current = chosen.get(key)
        if current is None:
            chosen[key] = run
        elif _tie_break_key(run) > _tie_break_key(current):
            del chosen[key]  # so that the dict stays in date order
            chosen[key] = run
        if len(chosen) == count:
            break
    return list(chosen.values())


def _tie_break_key(run: Run) -> tuple[bool, bytes]:
    """An accepted run wins. Otherwise a hash decides, which is arbitrary but repeatable."""
    return bool(run.accepted), _hash(run.id, run.cost_usd)


@lru_cache(maxsize=8192, typed=True)  # a replay needs the hash again for each baseline that a run is in
def _hash(id: str, cost_usd: float | None) -> bytes:
    return hashlib.sha256(ascii((id, cost_usd)).encode()).digest()
