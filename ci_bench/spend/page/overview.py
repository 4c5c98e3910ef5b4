"""The top of the page: the month against the last and the budget, its totals by repository, and what changed."""

from typing import NamedTuple

from msgspec import Struct

from ci_bench.core.text import clean_name, counted
from ci_bench.history.sums import Job
from ci_bench.spend.page.charts import month_chart
from ci_bench.spend.page.content import Content
from ci_bench.spend.page.svg import Chart
from ci_bench.spend.page.tables import Table, anchor_of, budget_status, budget_table, spend_table
from ci_bench.spend.totals import CostChange, MonthlyBudget, Previous, Spend
from ci_bench.spend.wording import (
    NOT_INCLUDED,
    budgets,
    comparison,
    format_day,
    headline,
    in_words,
    money,
    notes_on_the_figures,
    period_name,
    rise,
    scope_notes,
    size,
    so_far,
)


class Tile(NamedTuple):
    title: str
    figure: str
    remark: str
    is_alarming: bool = False


class Change(NamedTuple):
    job: str
    repository: str
    anchor: str
    size: str
    style: str
    text: str


class Overview(Struct, kw_only=True):
    name: str
    as_of: str
    warnings: list[str]
    has_runs: bool
    tiles: list[Tile]
    sentences: list[str]
    chart: Chart | None
    budgets: Table | None
    notes: list[str]
    not_included: str
    repositories: Table | None
    changes: list[Change]
    changes_summary: str
    rises_title: str
    rises: list[str]


def of_the_month(content: Content) -> Overview:
    month, spend = content.month, content.month.spend
    found = _changes(content)
    has_spend = bool(spend.runs or spend.previous.runs)
    names_a_repository = any(line.job.repository for line in month.by_repository)
    against_the_last = f"{headline(spend)}. {comparison(spend)}"
    has_many_budgets = len(spend.budgets) > 1
    return Overview(
        name=period_name(spend.period),
        as_of=format_day(content.window.as_of),
        warnings=scope_notes(content.gaps) + _why_it_is_empty(content),
        has_runs=has_spend or bool(content.timelines),
        tiles=list(filter(None, [_this_month(spend), _last_month(spend), _forecast(spend), _budget(content)])),
        sentences=[against_the_last, *([] if has_many_budgets else budgets(spend))],
        chart=month_chart(month, content.window.as_of, _only_budget(content)) if _has_money(spend) else None,
        budgets=budget_table(month) if has_many_budgets else None,
        notes=notes_on_the_figures(spend, content.gaps),
        not_included=NOT_INCLUDED,
        repositories=spend_table("Repository", month.by_repository, spend) if names_a_repository else None,
        changes=found,
        changes_summary=_changes_summary(found, content),
        rises_title=f"The largest rises against {period_name(spend.compared.period)}",
        rises=_rises(content),
    )


def _has_money(spend: Spend) -> bool:
    return bool(spend.total_usd or spend.previous.total_usd)


def _why_it_is_empty(content: Content) -> list[str]:
    window = content.window
    if content.timelines:
        return []
    if content.latest_run:
        return [
            f"Every run lies before the window, which is the {counted(window.days, 'day')} to "
            f"{format_day(window.as_of)}. The latest was on {format_day(content.latest_run)}. "
            "Choose other days with `--as-of` or `--window-days`."
        ]
    if content.has_later_runs:
        return [f"Every run lies after {format_day(window.as_of)}. Choose a later day with `--as-of`."]
    if content.gaps.repository:
        return ["There are no runs of that repository. If there should be, check the spelling of `--repository`."]
    return ["No runs yet. The Action saves them, and so do `ci-bench record` and `ci-bench import`."]


def _this_month(spend: Spend) -> Tile:
    return _total(so_far(period_name(spend.period), spend), spend)


def _last_month(spend: Spend) -> Tile:
    previous = spend.previous
    title = f"All of {period_name(previous.period)}"
    if not previous.runs:
        return Tile(title, "—", "no runs")
    return _total(title, previous)


def _total(title: str, period: Spend | Previous) -> Tile:
    remark = counted(period.runs, "run")
    if period.unpriced_runs and period.total_usd is not None:
        remark = f"or more, in {remark}"
    return Tile(title, money(period.total_usd), remark)


def _forecast(spend: Spend) -> Tile | None:
    if spend.forecast_usd is None or not spend.runs:
        return None
    return Tile(f"Forecast for {spend.period.start:%B}", money(spend.forecast_usd), "at this pace")


def _only_budget(content: Content) -> MonthlyBudget | None:
    """The budget, if there is just one and all of the month's spend counts against it."""
    budgets = content.month.spend.budgets
    if len(budgets) == 1 and budgets[0].spent_usd == content.month.spend.total_usd:
        return budgets[0]
    return None


def _budget(content: Content) -> Tile:
    spend, budget = content.month.spend, _only_budget(content)
    if not spend.budgets:
        return Tile("Budget", "—", "no monthly budget is set")
    if budget:
        return Tile("Budget", money(budget.budget_usd), _use_of(budget), budget.is_exceeded)
    exceeded = sum(each.is_exceeded for each in spend.budgets)
    remark = "over" if spend.forecast_usd is None else "over, or heading over"
    return Tile("Budgets", f"{exceeded:,} of {len(spend.budgets):,}", remark, exceeded > 0)


def _use_of(budget: MonthlyBudget) -> str:
    if budget.spent_usd is None:
        return "what is spent is unknown"
    use = "nothing may be spent"
    if budget.budget_usd:
        use = f"{'at least ' if budget.unpriced_runs else ''}{budget.spent_usd / budget.budget_usd:.0%} spent"
    return f"{use}; {budget_status(budget)}" if budget.is_exceeded else use


def _changes(content: Content) -> list[Change]:
    """Those that still hold come first. Among them the rises do, and of those the latest."""
    found = [
        (change, timeline.job)
        for timeline in content.timelines
        for index, change in enumerate(timeline.changes)
        if not (change.is_a_return and index)  # the change before it says when it ended
    ]
    found.sort(key=lambda pair: (_style(pair[0]) != "ended", pair[0].ratio > 1, pair[0].date), reverse=True)
    return [_change(change, job) for change, job in found]


def _change(change: CostChange, job: Job) -> Change:
    return Change(
        job=clean_name(job.series),
        repository=clean_name(job.repository),
        anchor=anchor_of(job),
        size=("was " if change.ended_at else "") + size(change.ratio),
        style=_style(change),
        text=in_words(change),
    )


def _style(change: CostChange) -> str:
    if change.ended_at:
        return "ended"
    return "up" if change.ratio > 1 else "down"


def _changes_summary(found: list[Change], content: Content) -> str:
    days = f"the {counted(content.window.days, 'day')} to {format_day(content.window.as_of)}"
    if not found:
        return f"No job shows a lasting change in what a run costs, in {days}."
    return f"{counted(len(found), 'change')} in what a job's run costs, in {days}."


def _rises(content: Content) -> list[str]:
    """With one job, the comparison of the months has said it all."""
    spend = content.month.spend
    if len(content.month.by_job) < 2 or not spend.compared.runs:
        return []
    return list(map(rise, spend.largest_rises))
