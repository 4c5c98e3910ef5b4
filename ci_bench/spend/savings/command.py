"""Collects each job's avoidable spend into one list, largest first, and renders it."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator
from datetime import date, datetime, timedelta

from msgspec import Struct

from ci_bench.check.gaps import find_gaps, last_finished_day
from ci_bench.check.pace import MONTH, total_on
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.figures import format_total, format_usd
from ci_bench.core.progress import Progress
from ci_bench.core.run import UNIX_EPOCH, Run
from ci_bench.core.text import counted, listed
from ci_bench.history.names import runs_to_count
from ci_bench.history.store import CombinedHistory, Query
from ci_bench.history.sums import CostTotals, JobKey, Period, total_of
from ci_bench.spend.jobs import ExaminedJob, examine_jobs
from ci_bench.spend.savings.kinds import KINDS, JobMonth, Kind, Waste, list_unknowns
from ci_bench.spend.wording import (
    Omissions,
    describe_gaps,
    format_day,
    format_job,
    format_spent,
    left_out_notes,
    scope_notes,
)

_MIN_USD, _MIN_RUNS = 1, 3
# Every job has a few failures, so an item must be this share of its job's spend, or half of that if it is large.
_MIN_SHARE_OF_JOB, _LARGE_USD = 0.1, 100
_MAX_NAMED_JOBS = 3
_MIN_TRIAL_USD = 20  # a month; a trial of a cheaper job costs more than it can save
_RECENT = timedelta(days=7)


class Item(Struct, kw_only=True):
    kind: Kind
    repository: str | None
    series: str
    runs: int
    monthly_usd: float
    text: str  # the amount in a sentence, and then the evidence
    action: str  # after an empty line, it may have lines to paste

    @property
    def amount(self) -> str:
        return self.text.partition(". ")[0]

    @property
    def evidence(self) -> str:
        return self.text.partition(". ")[2]

    @property
    def advice(self) -> str:
        return self.action.partition("\n\n")[0]

    @property
    def lines(self) -> str:
        return self.action.partition("\n\n")[2]


class Savings(Struct, kw_only=True):
    """`savings --json` is this struct, field for field."""

    schema: int = 1
    period: Period
    usd_per_month: float | None  # what was spent on those days
    unpriced_runs: int
    avoidable_usd: float  # the sum of the items
    items: list[Item]
    notes: list[str]


def last_30_days(as_of: date) -> Period:
    return Period(as_of - MONTH + timedelta(days=1), as_of)


def report_savings(
    history: CombinedHistory,
    as_of: date,
    repository: str | None,
    thresholds: Thresholds,
    now: datetime,
    progress: Progress,
) -> Savings:
    days = last_30_days(as_of)
    stored, end = history.read(Query(repository=repository)), days.end
    so_far = [run for run in stored if (run.date or end) < end]
    runs, unnamed = runs_to_count(history, so_far, repository, thresholds.earlier_names)
    jobs = examine_jobs(runs, days, thresholds, progress)
    savings = find_savings(jobs, days, runs)

    undated_runs = sum(run.date is None for run in stored)
    omissions = Omissions(
        history.empty_history_names(), repository, total_of(unnamed, days).runs, undated_runs, *history.skipped()
    )
    active_days = {job.key: {run.date.date() for run in job.runs if run.date} for job in jobs}
    gaps = [gap for gap in find_gaps(active_days, min(as_of, last_finished_day(now))) if gap.affects(days)]
    savings.notes += [*describe_gaps(gaps), *scope_notes(omissions), *left_out_notes(omissions)]
    if not jobs and (latest := next((run.date for run in reversed(stored) if run.date), None)):
        savings.notes.append(
            f"The latest run was on {format_day(latest)}. For that day, add `--as-of {latest.date()}`."
        )
    return savings


def find_savings(jobs: list[ExaminedJob], days: Period, runs: list[Run]) -> Savings:
    """`runs` are all that count up to the last day. They give the total."""
    start = days.start
    total = total_on(days, [run for run in runs if (run.last_date or UNIX_EPOCH) >= start])
    months = [month for job in jobs if (month := JobMonth(job, days)).runs]
    months.sort(key=lambda month: -month.usd)
    items, folded_usd = [], []
    for month in months:
        for kind, (_, find, _) in KINDS.items():
            if waste := find(month):
                if _is_worth_listing(kind, waste, month):
                    items.append(_to_item(kind, waste, month, days))
                else:
                    folded_usd.append(waste.monthly_usd)
                month.take(waste)
    items.sort(key=lambda item: -item.monthly_usd)

    notes = []
    if sum(folded_usd) >= 0.01:
        amount = format_total(sum(folded_usd))
        notes.append(f"Too small to list: {counted(len(folded_usd), 'item')}, worth {amount} a month in all.")
    return Savings(
        period=days,
        usd_per_month=total.usd if total.runs or total.nanos else None,
        unpriced_runs=total.unpriced_runs,
        avoidable_usd=round(sum(item.monthly_usd for item in items), 2),
        items=items,
        notes=[*notes, *_suggest_trials(months), *_describe_unknowns(months, days, total)],
    )


def _is_worth_listing(kind: Kind, waste: Waste, month: JobMonth) -> bool:
    if waste.monthly_usd < _MIN_USD:
        return False
    min_share = _MIN_SHARE_OF_JOB / 2 if waste.monthly_usd >= _LARGE_USD else _MIN_SHARE_OF_JOB
    is_habit = len(waste.claims) >= _MIN_RUNS and waste.monthly_usd >= min_share * sum(map(month.left, month.runs))
    return is_habit or kind == "runaways"


def _to_item(kind: Kind, waste: Waste, month: JobMonth, days: Period) -> Item:
    usd = round(waste.monthly_usd, 2)
    text = f"{'Up to' if KINDS[kind].may_be_wanted else 'About'} {format_total(usd)} a month. {waste.evidence}"
    latest = max(claim.run.date or UNIX_EPOCH for claim in waste.claims)
    if days.end - latest > _RECENT:
        text += f" There has been no such run since {format_day(latest)}."
    return Item(
        kind=kind,
        repository=month.job.key.repository or None,
        series=month.job.key.series,
        runs=len(waste.claims),
        monthly_usd=usd,
        text=text,
        action=waste.action,
    )


def _suggest_trials(months: list[JobMonth]) -> Iterator[str]:
    """A list price does not predict a bill, so another model is never an item."""
    costliest = [
        f"{format_job(*month.job.key)} ({format_usd(month.usd, 'rough')})"
        for month in months[:_MAX_NAMED_JOBS]
        if month.usd >= _MIN_TRIAL_USD
    ]
    if costliest:
        yield (
            "A cheaper model may or may not cost less, so it is not counted. "
            f"Measure one with `ci-bench trial` where most is spent: {listed(costliest)}."
        )


def _describe_unknowns(months: list[JobMonth], days: Period, total: CostTotals) -> Iterator[str]:
    jobs_by_sentence: dict[str, list[JobKey]] = defaultdict(list)
    for month in months:
        for sentence in list_unknowns(month):
            jobs_by_sentence[sentence].append(month.job.key)
    for sentence, jobs in jobs_by_sentence.items():
        names = [format_job(*job) for job in jobs[:_MAX_NAMED_JOBS]]
        if rest := jobs[_MAX_NAMED_JOBS:]:
            names.append(counted(len(rest), "more job"))
        yield sentence.format("any job" if len(jobs) == len(months) > 1 else listed(names))
    if total.unpriced_runs and total.nanos:
        yield f"The cost of {counted(total.unpriced_runs, 'run')} is unknown, so these amounts may be too low."
    first = min((month.job.runs[0].date or days.start for month in months), default=days.start)
    if first - days.start > _RECENT:
        yield f"The runs begin on {format_day(first)}, so a whole month would come to more."


# Wording


def describe_total(savings: Savings) -> str:
    days = f"the 30 days to {format_day(savings.period.last_day)}"
    if savings.usd_per_month is None:
        reason = "no cost is known for" if savings.unpriced_runs else "there are no runs in"
        return f"Where to save is unknown, because {reason} {days}."
    spent = f"In {days}, agents cost {format_spent(savings.usd_per_month, savings.unpriced_runs)}."
    if not savings.items:
        return f"No avoidable spend was found that is large enough to list. {spent}"
    return f"You could save up to {format_total(savings.avoidable_usd)} a month. {spent}"


def describe_title(item: Item) -> str:
    return f"{KINDS[item.kind].title.capitalize()} in {format_job(item.repository, item.series)}"


def describe_rest(rest: list[Item]) -> Iterator[str]:
    if rest:
        amount = format_total(sum(item.monthly_usd for item in rest))
        items = counted(len(rest), "smaller item")
        yield f"Not shown: {items}, worth up to {amount} a month. `ci-bench savings --json` has all."


def render_terminal(savings: Savings, top: int) -> Iterator[str]:
    yield describe_total(savings)
    for number, item in enumerate(savings.items[:top], 1):
        yield from ("", f"{number}. {describe_title(item)}", f"   {item.text}", f"   To do: {item.advice}")
        if item.lines:
            yield from ("", textwrap.indent(item.lines, " " * 7))
    if notes := [*describe_rest(savings.items[top:]), *(f"Note: {note}" for note in savings.notes)]:
        yield from ("", *notes)


def render_markdown(savings: Savings, top: int) -> str:
    blocks = ["## Where to save", describe_total(savings)]
    for number, item in enumerate(savings.items[:top], 1):
        blocks += [f"### {number}. {describe_title(item)}", item.text, f"**To do:** {item.advice}"]
        if item.lines:
            blocks.append(f"```yaml\n{item.lines}\n```")
    blocks += [*describe_rest(savings.items[top:]), "\n".join(f"- {note}" for note in savings.notes)]
    return "\n\n".join(filter(None, blocks))
