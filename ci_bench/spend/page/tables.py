"""The page's tables: spend by repository and by job, the budgets, and runs by model."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Callable, Collection
from operator import attrgetter
from typing import NamedTuple

from ci_bench.core.figures import format_cost, format_total, round_to_cents
from ci_bench.core.run import Run
from ci_bench.core.text import clean_name
from ci_bench.history.sums import JobKey
from ci_bench.spend.export import JobSummary, cost_per_merge, median_cells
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
    remark: str = ""  # in place of the figures that the row lacks


class PageTable(NamedTuple):
    columns: list[str]  # the first is the title of the names
    rows: list[PageRow]
    total: PageRow | None = None


class RoundedAmounts:
    """Rounds the spend of repositories and jobs, so that each column adds up and one amount always looks the same."""

    def __init__(self, content: PageContent) -> None:
        self._cents: dict[tuple[JobKey, float | None], int] = {}
        jobs: dict[str, list[MonthTotals]] = defaultdict(list)
        for each in content.by_job:
            jobs[each.job.repository].append(each)
        for column in map(attrgetter, ("month.usd", "compared.usd", "previous.usd")):
            repositories = {each.job: column(each) for each in content.by_repository}
            self._round(repositories, sum(round_to_cents(list(repositories.values()))))
            for key, usd in repositories.items():
                self._round({each.job: column(each) for each in jobs[key.repository]}, self._cents[key, usd])

    def _round(self, amounts: dict[JobKey, float | None], total_cents: int) -> None:
        """An amount that an earlier column has keeps its cents, and so does zero. The others make up the total."""
        self._cents |= {(job, usd): 0 for job, usd in amounts.items() if not usd}
        new = [key for key in amounts.items() if key not in self._cents]
        rest = total_cents - sum(self._cents.get(key, 0) for key in amounts.items())
        self._cents.update(zip(new, round_to_cents([usd for _, usd in new], rest), strict=True))

    def cents(self, job: JobKey, usd: float | None) -> int:
        return self._cents.get((job, usd), round_to_cents([usd])[0])

    def format(self, job: JobKey, usd: float | None) -> str:
        return format_total(usd, self.cents(job, usd))


def job_anchor(job: JobKey) -> str:
    """Depends only on the job's name, so that links still work when the page is rebuilt."""
    readable = "-".join(re.findall("[a-z0-9]+", f"{job.repository} {job.series}".lower()))[:40]
    return f"job-{readable}-{hashlib.sha256(ascii(tuple(job)).encode()).hexdigest()[:8]}"


def spend_table(
    title: str, totals: list[MonthTotals], spend: SpendReport, amounts: RoundedAmounts, linked: Collection[JobKey] = ()
) -> PageTable:
    """The `linked` jobs get a link to their card."""

    def cost_column(usd_of: Callable[[MonthTotals], float | None], total_usd: float | None) -> list[str]:
        return [*(amounts.format(each.job, usd_of(each)) for each in totals), format_total(total_usd)]

    month = cost_column(lambda each: each.month.usd, spend.total_usd)
    compared = cost_column(lambda each: each.compared.usd, spend.compared.total_usd)
    previous = cost_column(lambda each: each.previous.usd, spend.previous.total_usd)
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
    if not spend.compared.has_spend or all(each.not_comparable for each in totals):
        columns.pop("Change", None)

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


def budget_table(content: PageContent, amounts: RoundedAmounts) -> PageTable:
    has_forecast = content.spend.is_month_under_way
    rows = []
    for budget in content.spend.budgets:
        job = JobKey(budget.repository or "", budget.series or "")
        spent = amounts.format(job, budget.spent_usd)
        at_least = "≥" if budget.is_lower_bound and budget.forecast_usd else ""
        forecast = [f"{at_least}{format_total(budget.forecast_usd)}"] if has_forecast else []
        row = PageRow(
            name=clean_name(job.series or job.repository or ("Everything shown" if budget.is_overall else "All jobs")),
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


def model_table(jobs: list[JobSummary], min_runs: int) -> PageTable:
    columns = ["Model", "Runs", "Median run", "9 in 10 up to", "Input tokens", "Output tokens", "Duration"]
    rows = []
    for job in jobs:
        cells, remark = [f"{job.runs:,}"], f"Figures need at least {min_runs:,} runs"
        if stats := job.figures:
            cells += [format_cost(usd, "no price") for usd in (stats.cost_usd.median, stats.cost_usd.p90)]
            cells, remark = cells + median_cells(stats, "not recorded"), ""
        owner = " in ".join(clean_name(name) for name in (job.series, job.repository) if name)
        rows.append(PageRow(clean_name(job.model), cells, aside=owner, remark=remark))
    return PageTable(columns, rows)


def merge_table(content: PageContent) -> PageTable:
    """Pull requests differ too much between repositories for one median."""
    by_repository: dict[str, list[Run]] = defaultdict(list)
    for run in content.runs:
        by_repository[run.scope].append(run)
    rows = []
    for repository, runs in sorted(by_repository.items()):
        priced, unpriced = cost_per_merge(runs, content.loaded.window, content.loaded.merged)
        if priced.n or unpriced:
            figures = [f"{priced.n + unpriced:,}", format_cost(priced.median, "unknown")]
            aside = f"{unpriced:,} of unknown cost" if unpriced else ""
            rows.append(PageRow(clean_name(repository or "No repository named"), figures, aside))
    return PageTable(["Repository", "Merged", "Median cost"], rows)
