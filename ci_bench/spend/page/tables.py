"""The page's tables, and how a job is named and linked."""

import hashlib
import re
from collections.abc import Collection
from typing import NamedTuple

from ci_bench.core import figures
from ci_bench.core.text import clean_name, counted
from ci_bench.history.sums import Job, Tally
from ci_bench.spend.export import amount
from ci_bench.spend.page.content import Line, Month
from ci_bench.spend.snapshot import JobRow
from ci_bench.spend.totals import MonthlyBudget, Spend
from ci_bench.spend.wording import in_cents, money, of_a_row, percent, period_name, so_far

NO_REPOSITORY = "No repository named"


class Row(NamedTuple):
    name: str
    figures: list[str]
    aside: str = ""  # beside the name
    anchor: str | None = None
    share: float | None = None  # the length of its bar, from 0 to 1
    is_alarming: bool = False


class Table(NamedTuple):
    columns: list[str]  # the first is that of the names
    rows: list[Row]
    total: Row | None = None


def anchor_of(job: Job) -> str:
    """It depends on the job's name alone, so a link to it outlives a rebuild."""
    readable = "-".join(re.findall("[a-z0-9]+", f"{job.repository} {job.series}".lower()))[:40]
    return f"job-{readable}-{hashlib.sha256(ascii(tuple(job)).encode()).hexdigest()[:8]}"


def spend_table(title: str, lines: list[Line], spend: Spend, with_cards: Collection[Job] = ()) -> Table:
    """Each column adds up to its total, to the cent."""
    month, compared, previous = (
        _column([line.month for line in lines], spend.total_usd),
        _column([line.compared for line in lines], spend.compared.total_usd),
        _column([line.previous for line in lines], spend.previous.total_usd),
    )
    changes = [_change(line.month, line.compared) for line in lines]
    changes.append(percent(spend.total_usd, spend.compared.total_usd))

    first, before = spend.period.first_day, spend.previous.period.first_day
    is_under_way = spend.compared.period != spend.previous.period
    columns = {so_far(f"{first:%B}", spend): month}
    if spend.previous.runs and is_under_way:
        days = period_name(spend.compared.period).removesuffix(f" {before.year}")
        columns |= {days: compared, "Change": changes, f"All of {before:%B}": previous}
    elif spend.previous.runs:
        columns |= {f"{before:%B}": previous, "Change": changes}

    *cells, total = (list(row) for row in zip(*columns.values(), strict=True))
    dearest = max((line.month.nanos for line in lines), default=0)
    rows = [
        Row(
            name=clean_name(line.job.series or line.job.repository or NO_REPOSITORY),
            figures=own_cells,
            aside=clean_name(line.job.repository) if line.job.series else "",
            anchor=anchor_of(line.job) if line.job in with_cards else None,
            share=line.month.nanos / dearest if dearest and len(lines) > 1 else None,
        )
        for line, own_cells in zip(lines, cells, strict=True)
    ]
    return Table([title, *columns], rows, Row("Total", total) if len(rows) > 1 else None)


def _column(tallies: list[Tally], total_usd: float | None) -> list[str]:
    amounts = [tally.usd for tally in tallies]
    return [*map(of_a_row, in_cents(amounts), amounts), money(total_usd)]


def _change(now: Tally, before: Tally) -> str:
    return percent(now.usd, before.usd) if now.runs or before.runs else "—"


def budget_table(month: Month) -> Table:
    spend = month.spend
    has_forecast = spend.forecast_usd is not None
    # A sum that has a row in another table is rounded as it is there.
    rounded = {
        (line.job, line.month.usd): cents
        for lines in (month.by_repository, month.by_job)
        for line, cents in zip(lines, in_cents([line.month.usd for line in lines]), strict=True)
    }
    rows = []
    for budget in spend.budgets:
        job = Job(budget.repository or "", budget.series or "")
        cents = rounded.get((job, budget.spent_usd), in_cents([budget.spent_usd])[0])
        spent = of_a_row(cents, budget.spent_usd)
        forecast = [money(budget.forecast_usd)] if has_forecast else []
        row = Row(
            name=clean_name(budget.series or budget.repository or "All jobs"),
            figures=[money(budget.budget_usd), spent, *forecast, budget_status(budget)],
            aside=clean_name(budget.repository or "") if budget.series else "",
            share=min(1, (budget.spent_usd or 0) / budget.budget_usd) if budget.budget_usd else 1,
            is_alarming=budget.is_exceeded,
        )
        rows.append(row)
    return Table(["Budget of", "Budget", "Spent", *(["Forecast"] if has_forecast else []), "Status"], rows)


def budget_status(budget: MonthlyBudget) -> str:
    if budget.is_exceeded:
        return "over" if budget.over_usd else "heading over"
    if budget.spent_usd is None:
        return "unknown"
    return "within, as far as known" if budget.unpriced_runs else "within"


def model_table(jobs: list[JobRow]) -> Table:
    columns = ["Model", "Runs", "Median run", "9 in 10 up to", "Input tokens", "Output tokens", "Duration"]
    rows = []
    for job in jobs:
        cells = ["—"] * (len(columns) - 2)
        if job.figures:
            cost = job.figures.cost_usd
            medians = ("input_tokens", "output_tokens", "duration_ms")
            cells = [amount(cost.median), amount(cost.p90)]
            cells += [figures.figure(name, getattr(job.figures, name).median) for name in medians]
        owner = " in ".join(clean_name(name) for name in (job.series, job.repository) if name)
        rows.append(Row(clean_name(job.model), [f"{job.runs:,}", *cells], aside=owner))
    return Table(columns, rows)


def model_legend(min_runs: int, min_model_runs: int, models_left_out: int) -> str:
    text = (
        "These cover all of those days, before and after any change. A run is listed under its costliest model. "
        "Input (uncached), output and duration are medians. "
        f"A row with fewer than {counted(min_runs, 'run')} has no figures."
    )
    if models_left_out:
        text += f" Left out: {counted(models_left_out, 'model')} with fewer than {counted(min_model_runs, 'run')}."
    return text
