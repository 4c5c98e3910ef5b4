"""Collects each job's avoidable spend into one list, largest first, and renders it."""

import textwrap
from collections.abc import Iterator
from datetime import date, datetime, timedelta

from msgspec import Struct

from ci_bench.check.gaps import find_gaps, last_finished_day
from ci_bench.check.pace import MONTH, total_on
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.figures import format_total
from ci_bench.core.progress import Progress
from ci_bench.core.run import UNIX_EPOCH, Run
from ci_bench.core.text import counted
from ci_bench.history.names import runs_to_count
from ci_bench.history.store import CombinedHistory, Query
from ci_bench.history.sums import Period, total_of
from ci_bench.spend.jobs import ExaminedJob, examine_jobs
from ci_bench.spend.savings.kinds import KINDS, JobMonth, Kind, Waste
from ci_bench.spend.savings.notes import describe_heavy_tasks, describe_unknowns, suggest_trials
from ci_bench.spend.wording import (
    Omissions,
    describe_gaps,
    format_day,
    format_job,
    format_spent,
    left_out_notes,
    scope_notes,
)

_MIN_USD = 1
# Every job has a few failures, so an item must also be a share of its job's spend.
_MIN_SHARE, _MIN_RUNS = 0.1, 3
_MIN_SHARE_IF_LARGE, _LARGE_USD = 0.05, 100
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
            f"The latest run was on {format_day(latest)}. To see the 30 days up to then, add `--as-of {latest.date()}`."
        )
    return savings


def find_savings(jobs: list[ExaminedJob], days: Period, runs: list[Run]) -> Savings:
    """The total comes from `runs`, since a run that began before those days can have spent on them."""
    start = days.start
    total = total_on(days, [run for run in runs if (run.last_date or UNIX_EPOCH) >= start])
    months = [month for job in jobs if (month := JobMonth(job, days)).runs]
    months.sort(key=lambda month: -month.usd)
    items: list[Item] = []
    folded: list[Item] = []
    for month in months:
        for kind, (_, find, _) in KINDS.items():
            if waste := find(month):
                group = items if _is_worth_listing(kind, waste, month) else folded
                group.append(_to_item(kind, waste, month))
                month.take(waste)
    items.sort(key=lambda item: -item.monthly_usd)
    return Savings(
        period=days,
        usd_per_month=total.usd if total.runs or total.nanos else None,
        unpriced_runs=total.unpriced_runs,
        avoidable_usd=round(sum(item.monthly_usd for item in items), 2),
        items=items,
        notes=[
            *_describe_folded(folded),
            *describe_heavy_tasks(months),
            *suggest_trials(months),
            *describe_unknowns(months, days, total),
        ],
    )


def _is_worth_listing(kind: Kind, waste: Waste, month: JobMonth) -> bool:
    if waste.monthly_usd < _MIN_USD:
        return False
    share = waste.monthly_usd / sum(map(month.left, month.runs))
    is_habit = share >= _MIN_SHARE and len(waste.claims) >= _MIN_RUNS
    is_large = share >= _MIN_SHARE_IF_LARGE and waste.monthly_usd >= _LARGE_USD
    return is_habit or is_large or kind == "runaways"


def _describe_folded(folded: list[Item]) -> Iterator[str]:
    if usd := sum(item.monthly_usd for item in folded):
        text = f"The saving leaves out {counted(len(folded), 'minor item')}, worth up to {format_total(usd)} a month."
        largest = max(folded, key=lambda item: item.monthly_usd)
        if largest.monthly_usd >= _LARGE_USD:
            job = format_job(largest.repository, largest.series)
            text += f" The largest is {KINDS[largest.kind].title} in {job}."
        yield text


def _to_item(kind: Kind, waste: Waste, month: JobMonth) -> Item:
    usd = round(waste.monthly_usd, 2)
    text = f"{'Up to' if KINDS[kind].may_be_wanted else 'About'} {format_total(usd)} a month. {waste.evidence}"
    latest = max(claim.run.date or UNIX_EPOCH for claim in waste.claims)
    if month.days.end - latest > _RECENT:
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


# Wording


def describe_total(savings: Savings) -> str:
    days = f"the 30 days to {format_day(savings.period.last_day)}"
    if savings.usd_per_month is None:
        reason = "no cost is known for" if savings.unpriced_runs else "there are no runs in"
        return f"Where to save is unknown, because {reason} {days}."
    spent = f"In {days}, agents spent {format_spent(savings.usd_per_month, savings.unpriced_runs)}."
    if not savings.items:
        return f"{spent} No saving was found that is large enough to list."
    return f"{spent} At today's pace, you could save up to {format_total(savings.avoidable_usd)} a month."


def describe_title(item: Item) -> str:
    return f"{KINDS[item.kind].title.capitalize()} in {format_job(item.repository, item.series)}"


def describe_rest(rest: list[Item]) -> Iterator[str]:
    if rest:
        amount = format_total(sum(item.monthly_usd for item in rest))
        items = counted(len(rest), "smaller item")
        yield f"The saving includes {items}, worth up to {amount} a month. `ci-bench savings --json` lists them all."


def render_terminal(savings: Savings, top: int) -> Iterator[str]:
    yield describe_total(savings)
    for number, item in enumerate(savings.items[:top], 1):
        yield from ("", f"{number}. {describe_title(item)}: {item.amount.lower()}")
        yield from (f"   {item.evidence}", f"   To do: {item.advice}")
        if item.lines:
            yield from ("", textwrap.indent(item.lines, " " * 7))
    if notes := [*describe_rest(savings.items[top:]), *(f"Note: {note}" for note in savings.notes)]:
        yield from ("", *notes)


def render_markdown(savings: Savings, top: int) -> str:
    blocks = ["## Where to save", describe_total(savings)]
    for number, item in enumerate(savings.items[:top], 1):
        blocks.append(f"### {number}. {describe_title(item)}: {item.amount.lower()}")
        blocks += [item.evidence, f"**To do:** {item.advice}"]
        if item.lines:
            blocks.append(f"```yaml\n{item.lines}\n```")
    blocks += describe_rest(savings.items[top:])
    if savings.notes:
        blocks += ["### Notes", "\n".join(f"- {note}" for note in savings.notes)]
    return "\n\n".join(blocks)
