"""What `savings` says beside its items: spend that it does not price, and what the history cannot show."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta

from ci_bench.check.estimator import has_results, records_passed
from ci_bench.check.prices import TYPICAL_TOKENS, cache_hit_rate
from ci_bench.check.setup.repricing import count_model_calls
from ci_bench.core.figures import format_total, format_usd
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
                f"In {format_job(*month.job.key)}, {counted(len(heavy), 'heavy run')} cost {cost}. Such runs are so "
                "common that the guard takes them for a kind of task. If they are not, "
                f"set {describe_cap(heavy[-1].stop_limit_usd)}."
            )
    return notes[:_MAX_NAMED_JOBS]


def suggest_trials(months: list[JobMonth]) -> Iterator[str]:
    """A list price does not predict a bill, so another model is never an item."""
    costliest = [
        f"{format_job(*month.job.key)} ({format_usd(month.usd)})"
        for month in months[:_MAX_NAMED_JOBS]
        if month.usd >= _MIN_TRIAL_USD
    ]
    if costliest:
        yield (
            "A cheaper model may or may not cost less, so it is not counted. "
            f"Measure one with `ci-bench trial` where most is spent: {listed(costliest)}."
        )


def describe_unknowns(months: list[JobMonth], days: Period, total: CostTotals) -> Iterator[str]:
    jobs_by_sentence: dict[str, list[JobKey]] = defaultdict(list)
    for month in months:
        for sentence in _list_unknowns(month):
            jobs_by_sentence[sentence].append(month.job.key)
    for sentence, jobs in jobs_by_sentence.items():
        yield sentence.format("any job" if len(jobs) == len(months) > 1 else format_jobs(jobs))
    if total.unpriced_runs and total.nanos:
        yield f"The cost of {counted(total.unpriced_runs, 'run')} is unknown, so these amounts may be too low."
    first = min((month.job.runs[0].date or days.start for month in months), default=days.start)
    if first - days.start > _MAX_DAYS_MISSING:
        yield f"The runs begin on {format_day(first)}, and only a lasting rise is scaled up to a whole month."


def _list_unknowns(month: JobMonth) -> Iterator[str]:
    """Yields what the job's records cannot show. Each sentence has a place for the names of such jobs."""
    runs, context = month.runs, month.job.context
    if not month.usd:
        yield "No cost is known for {}, so no saving can be measured."
        return
    if month.job.has_few_runs:
        yield "Runaways and a lasting rise cannot show in {}: there are too few runs."
    if not has_results(runs):
        yield "Unfinished runs cannot show in {}: no run records its `outcome` or `passed`."
    elif not records_passed(runs):
        yield "Unfinished runs that end green cannot show in {}: record `passed` from a step that checks the result."
    if not any(run.pull_request or run.branch or run.on_default_branch for run in runs):
        yield "Repeat runs cannot show in {}: no run records its pull request."
    if all(cache_hit_rate(run) is None for run in runs):
        yield "Low cache use cannot show in {}: no run records its cache tokens."
    elif all(map(misses_cache, runs)):
        if not any(map(count_model_calls, runs)):
            yield "Low cache use cannot be priced in {}: no run records its number of calls."
        elif not any(context.prices.rates(run.model, TYPICAL_TOKENS) for run in runs):
            yield "Low cache use cannot be priced in {}: add the model's cache rates under `prices`."
        elif not any(map(is_long_enough_to_cache, runs)):
            yield "Low cache use is not priced in {}: the runs miss the cache, but are too short to reach 90%."
