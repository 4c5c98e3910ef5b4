"""The page's tables: spend by repository and by job, the budgets, and runs by model."""

import hashlib
import re
from collections.abc import Collection
from typing import NamedTuple

from ci_bench.core.figures import format_cost, format_total, round_to_cents
from ci_bench.core.text import clean_name
from ci_bench.history.sums import CostTotals, JobKey
from ci_bench.spend.export import JobSummary, median_cells
from ci_bench.spend.page.content import MonthTotals, PageContent
from ci_bench.spend.totals import MonthlyBudget, SpendReport
from ci_bench.spend.wording import format_percent_change, format_period, format_total_change, with_so_far


class PageRow(NamedTuple):
    name: str
    figures: list[str]
    aside: str = ""  # shown in grey beside the name
    anchor: str | None = None
    share: float | None = None  # the length of the row's bar, from 0 to 1
    is_alarming: bool = False


class PageTable(NamedTuple):
    columns: list[str]  # the first is the title of the names
    rows: list[PageRow]
    total: PageRow | None = None


def job_anchor(job: JobKey) -> str:
    """Depends only on the job's name, so that links still work when the page is rebuilt."""
    readable = "-".join(re.findall("[a-z0-9]+", f"{job.repository} {job.series}".lower()))[:40]
    return f"job-{readable}-{hashlib.sha256(ascii(tuple(job)).encode()).hexdigest()[:8]}"


def spend_table(
    title: str, totals: list[MonthTotals], spend: SpendReport, linked: Collection[JobKey] = ()
) -> PageTable:
    """Each column adds up to its total, to the cent. The `linked` jobs get a link to their card."""
    month = _cost_column([each.month for each in totals], spend.total_usd)
    compared = _cost_column([each.compared for each in totals], spend.compared.total_usd)
    previous = _cost_column([each.previous for each in totals], spend.previous.total_usd)
    changes = [
        format_percent_change(each.month.usd, each.compared.usd, each.not_comparable)
        if each.not_comparable or (spend.has_spend and (each.month.nanos or each.compared.nanos))
        else "—"
        for each in totals
    ]
    changes.append(format_total_change(spend))

    this_month, last_month = spend.period.first_day, spend.previous.period.first_day
    is_under_way = spend.compared.period != spend.previous.period
    columns = {with_so_far(f"{this_month:%B}", spend): month}
    if spend.previous.has_spend and is_under_way:
        days = format_period(spend.compared.period).removesuffix(f" {last_month.year}")
        columns |= {days: compared, "Change": changes, f"All of {last_month:%B}": previous}
    elif spend.previous.has_spend:
        columns |= {f"{last_month:%B}": previous, "Change": changes}

    *cells_by_row, total_cells = (list(row) for row in zip(*columns.values(), strict=True))
    highest = max((each.month.nanos for each in totals), default=0)
    rows = [
        PageRow(
            name=clean_name(each.job.series or each.job.repository or "No repository named"),
            figures=cells,
            aside=clean_name(each.job.repository) if each.job.series else "",
            anchor=job_anchor(each.job) if each.job in linked else None,
            share=each.month.nanos / highest if highest and len(totals) > 1 else None,
        )
        for each, cells in zip(totals, cells_by_row, strict=True)
    ]
    return PageTable([title, *columns], rows, PageRow("Total", total_cells) if len(rows) > 1 else None)


def _cost_column(rows: list[CostTotals], total_usd: float | None) -> list[str]:
    amounts = [row.usd for row in rows]
    return [*map(format_total, amounts, round_to_cents(amounts)), format_total(total_usd)]


def budget_table(content: PageContent) -> PageTable:
    has_forecast = content.spend.is_month_under_way
    # An amount that is also in a spend table is rounded as it is there.
    rounded = {
        (each.job, each.month.usd): cents
        for totals in (content.by_repository, content.by_job)
        for each, cents in zip(totals, round_to_cents([each.month.usd for each in totals]), strict=True)
    }
    rows = []
    for budget in content.spend.budgets:
        job = JobKey(budget.repository or "", budget.series or "")
        spent = format_total(budget.spent_usd, rounded.get((job, budget.spent_usd)))
        at_least = "≥" if budget.is_lower_bound and budget.forecast_usd else ""
        forecast = [f"{at_least}{format_total(budget.forecast_usd)}"] if has_forecast else []
        row = PageRow(
            name=clean_name(job.series or job.repository or "All jobs"),
            figures=[format_total(budget.budget_usd), spent, *forecast, budget_status(budget)],
            aside=clean_name(job.repository) if job.series else "",
            share=min(1, (budget.spent_usd or 0) / budget.budget_usd) if budget.budget_usd else 1,
            is_alarming=budget.is_over_or_heading_over,
        )
        rows.append(row)
    return PageTable(["Budget of", "Budget", "Spent", *(["Forecast"] if has_forecast else []), "Status"], rows)


def budget_status(budget: MonthlyBudget) -> str:
    if budget.is_over_or_heading_over:
        return "over" if budget.over_usd else "heading over"
    return "unknown" if budget.is_lower_bound else "within"


def model_table(jobs: list[JobSummary]) -> PageTable:
    columns = ["Model", "Runs", "Median run", "9 in 10 up to", "Input tokens", "Output tokens", "Duration"]
    rows = []
    for job in jobs:
        cells = ["—"] * (len(columns) - 2)
        if stats := job.figures:
            cells = [format_cost(stats.cost_usd.median), format_cost(stats.cost_usd.p90), *median_cells(stats)]
        owner = " in ".join(clean_name(name) for name in (job.series, job.repository) if name)
        rows.append(PageRow(clean_name(job.model), [f"{job.runs:,}", *cells], aside=owner))
    return PageTable(columns, rows)
