"""What `savings` says beside its items: spend that it does not price, and what the history cannot show."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from ci_bench.check.estimator import has_results, records_passed
from ci_bench.check.prices import TYPICAL_TOKENS, cache_hit_rate
from ci_bench.check.setup.repricing import count_model_calls
from ci_bench.core.figures import format_total
from ci_bench.core.text import counted, listed
from ci_bench.history.sums import CostTotals, JobKey, Period, total_of
from ci_bench.spend.savings.kinds import JobMonth, describe_cap, is_long_enough_to_cache, misses_cache
from ci_bench.spend.wording import format_day, format_job, format_jobs

_MAX_NAMED_JOBS = 3
_MIN_TRIAL_USD = 20  # a month; a trial of a cheaper job costs more than it can save
_MAX_DAYS_MISSING = timedelta(days=7)


def describe_heavy_tasks(months: list[JobMonth]) -> list[str]:
    """The guard would not stop these runs, so they are no item. But only the team knows whether they are wanted."""
    notes = []
    for month in months:
        if heavy := [
            each
            for each in month.job.heavy_runs
            if not each.is_runaway and each.run.date and each.run.date >= month.days.start
        ]:
            cost = format_total(total_of(each.run for each in heavy).usd)
            notes.append(
                f"In {format_job(*month.job.key)}, {counted(len(heavy), 'unusually large run')} cost {cost}. "
                "Such runs are so common that the guard allows them. If you do not want them, "
                f"set {describe_cap(heavy[-1].stop_limit_usd)}."
            )
    return notes[:_MAX_NAMED_JOBS]


def suggest_trials(months: list[JobMonth]) -> Iterator[str]:
    """A list price does not predict a bill, so another model is never an item."""
    jobs = [format_job(*month.job.key) for month in months[:_MAX_NAMED_JOBS] if month.usd >= _MIN_TRIAL_USD]
    if jobs:
        yield f"Another model might cost less. Test one with `ci-bench trial` on {listed(jobs, 'or')}."


def describe_unknowns(months: list[JobMonth], days: Period, total: CostTotals) -> Iterator[str]:
    jobs_by_unknown: dict[tuple[str, str], list[JobKey]] = defaultdict(list)
    for month in months:
        for unknown in _list_unknowns(month):
            jobs_by_unknown[unknown].append(month.job.key)
    unchecked = [
        f"{waste} ({reason})" if len(jobs) == len(months) else f"{waste} in {format_jobs(jobs)} ({reason})"
        for (waste, reason), jobs in jobs_by_unknown.items()
    ]
    if unchecked:
        yield f"ci-bench could not check for {listed(unchecked, 'or')}."
    if total.unpriced_runs and total.nanos:
        yield f"The cost of {counted(total.unpriced_runs, 'run')} is unknown, so these amounts may be too low."
    first = min((month.job.runs[0].date or days.start for month in months), default=days.start)
    if first - days.start > _MAX_DAYS_MISSING:
        yield f"The runs begin on {format_day(first)}, so a whole month may hold more to save."


def _list_unknowns(month: JobMonth) -> Iterator[tuple[str, str]]:
    """Yields each kind of waste that the job's records cannot show, with the reason."""
    runs, context = month.runs, month.job.context
    if not month.usd:
        yield "any waste", "needs the cost of the runs"
        return
    if month.job.has_few_runs:
        yield "runaways and lasting rises", "needs more runs"
    if not has_results(runs):
        yield "unfinished runs", "needs `outcome` or `passed`"
    elif not records_passed(runs):
        yield "failed work", "needs `passed`"
    if not any(run.pull_request or run.branch or run.on_default_branch for run in runs):
        yield "repeat runs", "needs pull request numbers"
    if all(cache_hit_rate(run) is None for run in runs):
        yield "low cache use", "needs cache token counts"
    elif all(map(misses_cache, runs)):
        if not any(map(count_model_calls, runs)):
            yield "low cache use", "needs the number of calls"
        elif not any(context.prices.rates(run.model, TYPICAL_TOKENS) for run in runs):
            yield "low cache use", "needs the model's cache rates under `prices` in `thresholds.yaml`"
        elif not any(map(is_long_enough_to_cache, runs)):
            yield "low cache use", "the runs miss the cache, but are too short to reach 90% hits"
