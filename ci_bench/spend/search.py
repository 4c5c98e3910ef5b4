"""Chooses the jobs in which `spend` looks for lasting changes, reads their runs, and adds what it finds.

The sums show which jobs may have changed. Only those jobs' runs are read, so that memory stays small.
"""

from collections import defaultdict
from datetime import datetime

from ci_bench.check.baseline import build_context
from ci_bench.check.forecast import DailyTotals, DaysByJob, total_in
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.run import Run, oldest_first
from ci_bench.history.store import History
from ci_bench.history.sums import JobKey, Period, SampleQuery, job_key, sum_totals
from ci_bench.spend.change_wording import describe_cost_change
from ci_bench.spend.changes import CostChange, find_cost_changes, search_start
from ci_bench.spend.comparison import IncreaseCause, JobIncrease
from ci_bench.spend.falls import MIN_LEVEL_TIME, find_falls
from ci_bench.spend.totals import SpendReport

_MIN_RATIO_SEARCHED = 1.05
_MAX_RISES_SEARCHED = 10
_SAMPLE_RUNS = 30_000  # for all of those jobs together
_MAX_WHOLE_RUNS = 60_000  # of the jobs that may have fallen. A sample would not show the runs of one pull request


def add_lasting_changes(
    spend: SpendReport,
    history: History,
    jobs: DaysByJob,
    names: dict[JobKey, JobKey],
    thresholds: Thresholds,
    now: datetime,
) -> None:
    """Sets `falls`, and the `causes` of the rises. `names` gives each stored job's current name."""
    last_day = now.date() if now.date() in spend.period else spend.period.last_day
    both_periods = Period(spend.previous.period.first_day, last_day)
    since = search_start(both_periods)
    # Only the two periods' runs have been counted, so this assumes that each job was as busy before them.
    scale = (both_periods.end - since) / (both_periods.end - both_periods.start)
    expected_runs = {job: scale * total_in(days, both_periods).runs for job, days in jobs.items()}

    rises, may_have_fallen = _choose_rises(spend), _choose_falls(jobs, spend.period, expected_runs)
    shares = {job: min(1, _SAMPLE_RUNS / len(rises) / expected_runs[job]) for job in rises}
    shares |= dict.fromkeys(may_have_fallen, 1)
    if not shares:
        return
    stored_shares = {stored: shares[job] for stored, job in names.items() if job in shares}
    runs_by_job: dict[JobKey, list[Run]] = defaultdict(list)
    for run in oldest_first(history.sample(SampleQuery(stored_shares, since, spend.period.end))):
        runs_by_job[names.get(job_key(run), job_key(run))].append(run)

    for job, runs in runs_by_job.items():
        changes = find_cost_changes(runs, build_context(thresholds, job.series), shares[job])
        if job in rises:
            rises[job].causes = [_to_cause(change) for change in changes if change.date >= both_periods.start]
        if job in may_have_fallen:
            spend.falls += find_falls(job, runs, changes, both_periods)
    spend.falls.sort(key=lambda fall: -fall.monthly_usd)


def _choose_rises(spend: SpendReport) -> dict[JobKey, JobIncrease]:
    candidates = [increase for increase in spend.rises if (increase.run_ratio or 0) >= _MIN_RATIO_SEARCHED]
    candidates.sort(key=lambda increase: -increase.dearer_runs_usd)
    return {each.job: each for each in candidates[:_MAX_RISES_SEARCHED]}


def _choose_falls(jobs: DaysByJob, period: Period, expected_runs: dict[JobKey, float]) -> set[JobKey]:
    """Takes the jobs with the largest recent drop first, as long as their runs fit."""
    drops = {job: _recent_drop(days) for job, days in jobs.items() if max(days) >= period.first_day}
    chosen, runs_left = set(), float(_MAX_WHOLE_RUNS)
    for job in sorted(drops, key=lambda job: (-drops[job], job)):
        if drops[job] and expected_runs[job] <= runs_left:
            chosen.add(job)
            runs_left -= expected_runs[job]
    return chosen


def _recent_drop(days: DailyTotals) -> float:
    """Returns by how many nanos the latest week lies below the most expensive earlier one.

    A week with fewer runs is scaled up to the latest week's, so that growth does not hide cheaper runs.
    """
    last_day, by_week = max(days), defaultdict(list)
    for day, totals in days.items():
        by_week[(last_day - day) // MIN_LEVEL_TIME].append(totals)
    latest = sum_totals(by_week.pop(0))
    earlier = [week for week in map(sum_totals, by_week.values()) if week.priced_runs]
    highest = max((week.nanos * max(1, latest.priced_runs / week.priced_runs) for week in earlier), default=0)
    return highest - latest.nanos if highest >= _MIN_RATIO_SEARCHED * latest.nanos else 0


def _to_cause(change: CostChange) -> IncreaseCause:
    return IncreaseCause(
        date=change.date.date(),
        started_at=change.date,
        ratio=change.size.ratio,
        ratio_low=change.size.low,
        ratio_high=change.size.high,
        text=describe_cost_change(change),
    )
