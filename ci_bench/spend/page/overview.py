"""The top of the page: what was spent, what needs attention, where to save, and what changed."""

from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from ci_bench.core.figures import format_total, format_usd, round_to_cents
from ci_bench.core.run import Run
from ci_bench.core.text import counted, list_first_names
from ci_bench.history.sums import UNKNOWN_MODEL, JobKey, job_key, total_of
from ci_bench.spend.change_wording import describe_cost_change, describe_ratio
from ci_bench.spend.page import charts
from ci_bench.spend.page.content import PageContent
from ci_bench.spend.page.detail import ListedRun, list_run
from ci_bench.spend.page.tables import (
    RoundedAmounts,
    budget_status,
    budget_table,
)
from ci_bench.spend.savings import command as savings
from ci_bench.spend.totals import MonthlyBudget, PeriodTotal, SpendReport
from ci_bench.spend.wording import (
    NOT_INCLUDED,
    accuracy_notes,
    describe_budgets,
    describe_comparison,
    describe_gaps,
    describe_increase,
    describe_total,
    format_day,
    format_job,
    format_jobs,
    format_period,
    format_runs,
    format_spent,
    scope_notes,
    with_so_far,
)

_MAX_LISTED_RUNAWAYS, _MAX_LISTED_SAVINGS = 200, 200
_MAX_UNPRICED_SHARE = 0.25


class _Tile(NamedTuple):
    title: str
    figure: str
    remark: str
    is_alarming: bool = False


class _ListedChange(NamedTuple):
    job: JobKey
    size: str
    style: str  # a CSS class
    text: str


def build_month(content: PageContent) -> dict[str, object]:
    spend, omissions = content.spend, content.loaded.omissions
    has_costs = spend.total_usd or spend.previous.total_usd
    return {
        "name": format_period(spend.period),
        "as_of": format_day(content.loaded.window.as_of),
        "warnings": scope_notes(omissions)
        + ([] if content.timelines or content.window_total.nanos else [_explain_no_runs(content)]),
        "has_runs": bool(spend.has_spend or spend.previous.has_spend or content.timelines),
        "tiles": _build_tiles(spend),
        "sentence": f"{describe_total(spend)} {describe_comparison(spend)}",
        "chart": charts.month_chart(content, _overall_budget(spend)) if has_costs else None,
        "notes": accuracy_notes(spend, omissions),
        "not_included": NOT_INCLUDED,
    }


def _window_name(content: PageContent) -> str:
    window = content.loaded.window
    return f"the {counted(window.days, 'day')} to {format_day(window.as_of)}"


def _explain_no_runs(content: PageContent) -> str:
    latest = content.runs[-1].date if content.runs else None
    if latest:
        return (
            f"There are no runs in {_window_name(content)}. "
            f"The latest was on {format_day(latest)}. Choose other days with `--as-of` or `--window-days`."
        )
    if content.loaded.has_later_runs:
        return f"Every run is later than {format_day(content.loaded.window.as_of)}. Choose a later day with `--as-of`."
    if content.loaded.omissions.only_repository:
        return "There are no runs of that repository. If there should be, check the spelling of `--repository`."
    return "No runs yet. The Action saves them, and so do `ci-bench record` and `ci-bench import`."


def _build_tiles(spend: SpendReport) -> list[_Tile]:
    previous_title = f"All of {format_period(spend.previous.period)}"
    tiles = [
        _total_tile(with_so_far(format_period(spend.period), spend), spend, spend.has_gap),
        _total_tile(previous_title, spend.previous, any(gap.affects(spend.previous.period) for gap in spend.gaps)),
    ]
    forecast_title = f"Forecast for {spend.period.start:%B}"
    if spend.forecast_usd is not None:
        remark = "or more, at this pace" if spend.forecast_is_lower_bound else "at this pace"
        tiles.append(_Tile(forecast_title, format_total(spend.forecast_usd), remark))
    elif spend.is_month_under_way and spend.has_gap:
        tiles.append(_Tile(forecast_title, "—", "some days have no records"))
    return [*tiles, _budget_tile(spend)]


def _total_tile(title: str, period: SpendReport | PeriodTotal, has_gap: bool) -> _Tile:
    if not period.has_spend:
        return _Tile(title, "—", "no runs")
    remark = format_runs(period.runs)
    if (period.unpriced_runs or has_gap) and period.total_usd is not None:
        remark = f"or more, in {remark}"
    return _Tile(title, format_total(period.total_usd), remark)


def _budget_tile(spend: SpendReport) -> _Tile:
    if not spend.budgets:
        return _Tile("Budget", "—", "no monthly budget is set")
    if budget := _overall_budget(spend):
        return _Tile(
            "Budget", format_total(budget.budget_usd), _describe_budget_use(budget), budget.is_over_or_heading_over
        )
    over = sum(each.is_over_or_heading_over for each in spend.budgets)
    remark = "over, or heading over" if spend.is_month_under_way else "over"
    if unknown := sum(budget_status(each) == "unknown" for each in spend.budgets):
        remark += f"; {unknown:,} unknown"
    return _Tile("Budgets", f"{over:,} of {len(spend.budgets):,}", remark, over > 0)


def _overall_budget(spend: SpendReport) -> MonthlyBudget | None:
    """Returns the budget from `--budget`, or the only budget if all of the month's spend counts against it."""
    for budget in spend.budgets:
        if budget.is_overall or (len(spend.budgets) == 1 and budget.spent_usd == spend.total_usd):
            return budget
    return None


def _describe_budget_use(budget: MonthlyBudget) -> str:
    if budget.spent_usd is None:
        return "the spend is unknown"
    if budget.has_gap and not budget.is_over_or_heading_over:
        return "some days have no records"
    use = "nothing may be spent"
    if budget.budget_usd:
        use = f"{'at least ' if budget.is_lower_bound else ''}{budget.spent_usd / budget.budget_usd:.0%} spent"
    return f"{use}; {budget_status(budget)}" if budget.is_over_or_heading_over else use


def build_attention(content: PageContent, amounts: RoundedAmounts) -> dict[str, object]:
    spend, runaways = content.spend, content.runaways
    has_budget_table = len(spend.budgets) > 1
    at_risk = sum(budget_status(budget) != "within" for budget in spend.budgets)
    sentences = describe_budgets(spend) if at_risk and not has_budget_table else []
    sentences += [*describe_gaps(spend.gaps), *_explain_unknown_costs(content)]
    total = total_of(runaways)
    cents = sum(round_to_cents([run.known_part("cost_usd")])[0] for run in runaways)  # as the list shows them
    since = min(content.loaded.window.period.first_day, spend.period.first_day)
    return {
        "is_needed": bool(sentences or runaways or at_risk),
        "sentences": sentences,
        "unjudged": format_jobs(content.jobs_with_few_runs),
        "budgets": budget_table(content, amounts) if has_budget_table else None,
        "runaways_title": (
            f"{counted(total.runs, 'runaway')} since {format_day(since)} "
            f"cost {format_spent(cents / 100, total.unpriced_runs)}"
        ),
        "runaways": list(map(_list_runaway, runaways[:_MAX_LISTED_RUNAWAYS])),
        "counts_runaways_once": bool(spend.runaways) and spend.forecast_usd is not None,
        "unlisted_runaways": len(runaways[_MAX_LISTED_RUNAWAYS:]),
    }


def _list_runaway(run: Run) -> ListedRun:
    stopped = ", stopped by the guard" if run.was_stopped_by_guard else ""
    return list_run(run, f"{format_job(*job_key(run))}{stopped}")


def _explain_unknown_costs(content: PageContent) -> Iterator[str]:
    unpriced = [run for timeline in content.timelines for run in timeline.runs if run.is_unpriced]
    with_model = [run for run in unpriced if run.model and run.known_part("total_tokens")]
    models = Counter(name for run in with_model for name in _unpriced_models(run))
    if models:
        yield (
            f"The cost of {counted(len(with_model), 'run')} is unknown, because no price was found for "
            f"{list_first_names(models)}. Add it under `prices` in `thresholds.yaml`, and record those runs again."
        )
    if others := len(unpriced) - len(with_model):
        yield (
            f"The cost of {counted(others, 'run')} is unknown, because the records have neither a cost nor a model "
            "and tokens. Give ci-bench the agent's session, or add `cost_usd` to your own records."
        )


def _unpriced_models(run: Run) -> list[str]:
    return [name for name, use in (run.models or {}).items() if use.cost_usd is None] or [run.model or UNKNOWN_MODEL]


def build_savings(content: PageContent) -> dict[str, object]:
    found = content.savings
    return {
        "summary": savings.describe_total(found),
        "entries": [(item, savings.describe_title(item)) for item in found.items[:_MAX_LISTED_SAVINGS]],
        "notes": [*savings.describe_rest(found.items[_MAX_LISTED_SAVINGS:]), *found.notes],
    }


def build_changes(content: PageContent, amounts: RoundedAmounts) -> dict[str, object]:
    spend, changes, days = content.spend, _list_falls(content) + _list_changes(content), _window_name(content)
    summary = f"No job shows a lasting change in what a run costs, in {days}."
    if changes:
        summary = f"The jobs had {counted(len(changes), 'change')} in cost or setup in {days}."
    elif not content.window_total.nanos:
        summary = "Whether costs changed is unknown, because no run has a known cost."
    unpriced = [
        each.job for each in content.timelines if each.total.unpriced_runs > _MAX_UNPRICED_SHARE * each.total.runs
    ]
    if unpriced and content.window_total.nanos:
        summary += f" A change can be missed in {format_jobs(unpriced)}, where the cost of many runs is unknown."
    increases = []
    if len(content.by_job) > 1 and spend.compared.has_spend:  # one job's would only repeat the months' comparison
        for each in spend.largest_increases:
            cents = amounts.cents(each.job, each.cost_usd) - amounts.cents(each.job, each.previous_cost_usd)
            increases.append(describe_increase(each, cents))
    return {
        "entries": changes,
        "summary": summary,
        "increases_title": f"The largest rises against {format_period(spend.compared.period)}",
        "increases": increases,
    }


def _list_falls(content: PageContent) -> list[_ListedChange]:
    entries = []
    for fall in content.falls:
        size, style = f"saves {format_usd(fall.monthly_usd)} a month", "down"
        if fall.success.fell:
            size, style = "cheaper, but success fell", "up"
        entries.append(_ListedChange(fall.job, size, style, fall.text))
    return entries


def _list_changes(content: PageContent) -> list[_ListedChange]:
    """Changes still in effect come first, then clear ones, then increases before decreases, then the newest first."""
    falls = {(fall.job, fall.date) for fall in content.falls}
    changes = [
        (change, timeline.job)
        for timeline in content.timelines
        for index, change in enumerate(timeline.changes)
        if not (change.is_reversal and index)  # the change that it undoes is listed, with its end date
        and (timeline.job, change.date.date()) not in falls
    ]
    changes.sort(
        key=lambda pair: (not pair[0].ended_at, pair[0].is_clear, pair[0].size.ratio > 1, pair[0].date), reverse=True
    )
    entries = []
    for change, job in changes:
        size, style = describe_ratio(change.size.ratio), "up" if change.size.ratio > 1 else "down"
        if not change.is_clear:
            size, style = "not clear", "unclear"
        if change.ended_at:
            size, style = f"was {size}", "ended"
        entries.append(_ListedChange(job, size, style, describe_cost_change(change)))
    return entries
