"""Renders the report as one HTML page that needs no network. Jinja escapes every name, and charts hold only numbers.

Figures always cover every run. Only what is drawn or listed is limited.
"""

import re
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from ci_bench.check.scores import SampleStats
from ci_bench.core.figures import format_cost, format_total, format_usd
from ci_bench.core.text import clean_name, counted
from ci_bench.spend.changes import describe_cost_change, describe_ratio, describe_size
from ci_bench.spend.export import cost_per_merge, select_models, summarize_jobs
from ci_bench.spend.page import charts
from ci_bench.spend.page.content import PageContent, Timeline
from ci_bench.spend.page.outliers import JudgedRun
from ci_bench.spend.page.tables import budget_status, budget_table, job_anchor, model_table, spend_table
from ci_bench.spend.totals import MonthlyBudget, PeriodTotal, SpendReport
from ci_bench.spend.wording import (
    NOT_INCLUDED,
    accuracy_notes,
    describe_budgets,
    describe_comparison,
    describe_gaps,
    describe_increase,
    describe_runaways,
    describe_total,
    format_day,
    format_period,
    format_runs,
    format_spent,
    scope_notes,
    with_so_far,
)

# These keep the whole page under 8 MB.
_MAX_CHARTS = 750
_MAX_LISTED_OUTLIERS = 6000
_MAX_DOTS, _MAX_DOTS_PER_CHART = 120_000, 6000
_MAX_LINKS, _MAX_LINKS_PER_CHART = 2400, 300

_OPEN_CARDS = 3

_CODE_SPAN = re.compile(r"(?<!`)(`+)(?!`)(.+?)(?<!`)\1(?!`)")
_SIGNED_AMOUNT = re.compile(r"[+−]\$[\d,]{1,20}\.\d\d")


class _Tile(NamedTuple):
    title: str
    figure: str
    remark: str
    is_alarming: bool = False


class _ListedChange(NamedTuple):
    job: str
    repository: str
    anchor: str
    size: str
    style: str  # a CSS class
    text: str


class _ListedOutlier(NamedTuple):
    day: str
    cost: str
    reasons: str
    id: str
    url: str | None


def render_page(content: PageContent) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["prose"] = _sentence_to_html
    html = environment.get_template("page.html").render(
        month=_build_overview(content),
        detail=_build_detail(content),
        style=_read_asset("page.css"),
        script=_read_asset("page.js"),
    )
    return re.sub(r"\n +", "\n", html)


def _read_asset(name: str) -> Markup:
    return Markup(files(__package__).joinpath(name).read_text(encoding="utf-8"))


def _sentence_to_html(sentence: str) -> Markup:
    """Escapes a sentence, turns its Markdown code spans into tags, and keeps each amount on one line with its sign."""
    html = _CODE_SPAN.sub(lambda span: f"<code>{span[2].strip()}</code>", str(escape(sentence)))
    return Markup(_SIGNED_AMOUNT.sub(r'<span class="amount">\g<0></span>', html))


def _build_overview(content: PageContent) -> dict[str, object]:
    """Returns the top of the page, `month` in page.html: totals, budgets, repositories and what changed."""
    spend, window, omissions = content.spend, content.loaded.window, content.loaded.omissions
    has_budget_table = len(spend.budgets) > 1
    sentences = [f"{describe_total(spend)}. {describe_comparison(spend)}", *describe_runaways(spend)]
    if not has_budget_table:
        sentences += describe_budgets(spend)
    has_costs = spend.total_usd or spend.previous.total_usd
    has_repositories = any(row.job.repository for row in content.by_repository)
    # With one job, its increase would only repeat the comparison of the months.
    increases = spend.largest_increases if len(content.by_job) > 1 and spend.compared.has_spend else []

    changes, days = _list_changes(content), f"the {counted(window.days, 'day')} to {format_day(window.as_of)}"
    if changes:
        changes_summary = f"{counted(len(changes), 'change')} in a job's cost or setup, in {days}."
    else:
        changes_summary = f"No job shows a lasting change in what a run costs, in {days}."
    return {
        "name": format_period(spend.period),
        "as_of": format_day(window.as_of),
        "warnings": scope_notes(omissions)
        + describe_gaps(spend.gaps)
        + ([] if content.timelines or content.window_total.nanos else [_explain_no_runs(content, days)]),
        "has_runs": bool(spend.has_spend or spend.previous.has_spend or content.timelines),
        "tiles": _build_tiles(spend),
        "sentences": sentences,
        "chart": charts.month_chart(content, _overall_budget(spend)) if has_costs else None,
        "budgets": budget_table(content) if has_budget_table else None,
        "notes": accuracy_notes(spend, omissions),
        "not_included": NOT_INCLUDED,
        "repositories": spend_table("Repository", content.by_repository, spend) if has_repositories else None,
        "changes": changes,
        "changes_summary": changes_summary,
        "increases_title": f"The largest rises against {format_period(spend.compared.period)}",
        "increases": list(map(describe_increase, increases)),
    }


def _explain_no_runs(content: PageContent, days: str) -> str:
    latest = content.runs[-1].date if content.runs else None
    if latest:
        return (
            f"Every run lies before the window, which is {days}. The latest was on {format_day(latest)}. "
            "Choose other days with `--as-of` or `--window-days`."
        )
    if content.loaded.has_later_runs:
        return f"Every run lies after {format_day(content.loaded.window.as_of)}. Choose a later day with `--as-of`."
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
    """Returns the budget, if there is just one and all of the month's spend counts against it."""
    if len(spend.budgets) == 1 and spend.budgets[0].spent_usd == spend.total_usd:
        return spend.budgets[0]
    return None


def _describe_budget_use(budget: MonthlyBudget) -> str:
    if budget.spent_usd is None:
        return "what is spent is unknown"
    if budget.has_gap and not budget.is_over_or_heading_over:
        return "some days have no records"
    use = "nothing may be spent"
    if budget.budget_usd:
        use = f"{'at least ' if budget.is_lower_bound else ''}{budget.spent_usd / budget.budget_usd:.0%} spent"
    return f"{use}; {budget_status(budget)}" if budget.is_over_or_heading_over else use


def _list_changes(content: PageContent) -> list[_ListedChange]:
    """Changes still in effect come first, then clear ones, then increases before decreases, then the newest first."""
    changes = [
        (change, timeline.job)
        for timeline in content.timelines
        for index, change in enumerate(timeline.changes)
        if not (change.is_reversal and index)  # the change that it undoes is listed, with its end date
    ]
    changes.sort(
        key=lambda pair: (not pair[0].ended_at, pair[0].is_clear, pair[0].size.ratio > 1, pair[0].date), reverse=True
    )
    listed = []
    for change, job in changes:
        size, style = describe_ratio(change.size.ratio), "up" if change.size.ratio > 1 else "down"
        if not change.is_clear:
            size, style = "not clear", "unclear"
        if change.ended_at:
            size, style = f"was {size}", "ended"
        series, repository = clean_name(job.series), clean_name(job.repository)
        listed.append(_ListedChange(series, repository, job_anchor(job), size, style, describe_cost_change(change)))
    return listed


def _build_detail(content: PageContent) -> dict[str, object]:
    """Returns the lower part, `detail` in page.html: the month by job, a card for each job, and runs by model."""
    window = content.loaded.window
    jobs_with_cards = {timeline.job for timeline in content.timelines}
    models = select_models(content.by_model, window)
    model_rows, models_left_out = summarize_jobs(models, window), len(content.by_model) - len(models)
    model_legend = (
        "These cover all of those days, before and after any change. A run is listed under its costliest model. "
        "Input (uncached), output and duration are medians. "
        f"A row with fewer than {counted(window.min_pair_runs, 'run')} has no figures."
    )
    if models_left_out:
        too_few = f"fewer than {counted(window.min_model_runs, 'run')}"
        model_legend += f" Left out: {counted(models_left_out, 'model')} with {too_few}."
    return {
        "jobs": spend_table("Job", content.by_job, content.spend, jobs_with_cards) if len(content.by_job) > 1 else None,
        "title": f"The {counted(window.days, 'day')} to {format_day(window.as_of)}",
        "sentences": [_describe_window(content), _describe_merges(content), *content.loaded.merge_notes],
        "daily_chart": charts.daily_chart(content.by_day, window.period),
        "cards": _build_cards(content.timelines),
        "models": model_table(model_rows) if model_rows else None,
        "model_legend": model_legend,
    }


def _describe_window(content: PageContent) -> str:
    timelines, undated = content.timelines, content.loaded.omissions.undated_runs
    total = content.window_total
    runs = counted(total.runs, "run")
    outliers = sum(len(timeline.outliers) for timeline in timelines)
    cost = format_spent(total.usd, total.unpriced_runs) if total.usd else "an unknown amount"
    text = (
        f"{runs} of {counted(len(timelines), 'job')} cost {cost}, with {counted(outliers, 'outlier')}. An outlier is a "
        "run beyond the limit that today's thresholds would have set from the job's earlier runs."
    )
    if undated:
        verb = "is" if undated == 1 else "are"
        text += f" These figures include {counted(undated, 'undated run')}, which {verb} in no month."
    return text


def _describe_merges(content: PageContent) -> str:
    priced, unpriced = cost_per_merge(content.runs, content.loaded.window, content.loaded.merged)
    sentences = []
    if priced.n:
        among = counted(priced.n, "merged pull request")
        sentences.append(f"Among {among}, the usual one cost {format_cost(priced.median)} over all of its runs.")
    if unpriced:
        sentences.append(f"The cost of {counted(unpriced, 'merged pull request')} is unknown.")
    return " ".join(sentences) or "No pull request is known to have been merged, so there is no cost per merge."


def _build_cards(timelines: list[Timeline]) -> list[dict[str, object]]:
    """Returns the values for the `card` macro in parts.html, for each job."""
    charted = _choose_charts(timelines)
    chart_count = sum(map(len, charted)) or 1
    max_dots = min(_MAX_DOTS // chart_count, _MAX_DOTS_PER_CHART)
    max_links = min(_MAX_LINKS // chart_count, _MAX_LINKS_PER_CHART)
    max_listed = _fair_share([len(timeline.outliers) for timeline in timelines], _MAX_LISTED_OUTLIERS)
    return [
        _build_card(timeline, metrics, max_dots, max_links, max_listed) | {"is_open": rank < _OPEN_CARDS}
        for rank, (timeline, metrics) in enumerate(zip(timelines, charted, strict=True))
    ]


def _choose_charts(timelines: list[Timeline]) -> list[list[str]]:
    """Returns each job's metrics to chart. Cost charts have priority, then jobs that changed, then expensive jobs."""
    wanted = [
        (metric != "cost_usd", not timeline.changes, rank, metric)
        for rank, timeline in enumerate(timelines)
        for metric in _known_metrics(timeline)
    ]
    charted: list[list[str]] = [[] for _ in timelines]
    for *_, rank, metric in sorted(wanted, key=lambda each: each[:3])[:_MAX_CHARTS]:
        charted[rank].append(metric)
    return charted


def _known_metrics(timeline: Timeline) -> list[str]:
    return [metric for metric, values in timeline.values.items() if not np.isnan(values).all()]


def _fair_share(counts: list[int], total: int) -> int:
    """Returns the highest cap on each count that keeps their sum within `total`, but never cuts a count to 0."""
    for served, count in enumerate(sorted(counts)):
        if count > total // (len(counts) - served):
            return max(1, total // (len(counts) - served))
        total -= count
    return max(counts, default=0)


def _build_card(
    timeline: Timeline, metrics: list[str], max_dots: int, max_links: int, max_listed: int
) -> dict[str, object]:
    def cost_then_position(outlier: JudgedRun) -> tuple[float, int]:
        return timeline.runs[outlier.position].known_part("cost_usd") or 0, outlier.position

    outliers, layout = (
        sorted(timeline.outliers, key=cost_then_position, reverse=True),
        charts.lay_out_runs(timeline.runs),
    )
    drawn = {metric: charts.run_chart(timeline, metric, layout, outliers, max_dots, max_links) for metric in metrics}
    in_effect = [
        change for change in timeline.changes if change.is_clear and not (change.ended_at or change.is_reversal)
    ]
    latest = in_effect[-1] if in_effect else None
    unlisted = len(outliers[max_listed:])

    notes = []
    undated = sum(run.date is None for run in timeline.runs)
    if undated and layout.is_dated:
        notes.append(f"Without a date: {counted(undated, 'run')}, drawn beside the run recorded before.")
    if len(metrics) < len(_known_metrics(timeline)):
        notes.append("The page has no space for all of this job's charts. For those, build it with `--repository`.")
    return {
        "job": clean_name(timeline.job.series),
        "repository": clean_name(timeline.job.repository),
        "anchor": job_anchor(timeline.job),
        "facts": _list_facts(timeline),
        "latest_change": f"{describe_size(latest.size)} since {latest.date.day} {latest.date:%B}" if latest else "",
        "is_increase": latest is not None and latest.size.ratio > 1,
        "changes": list(map(describe_cost_change, timeline.changes)),
        "cost_chart": drawn.pop("cost_usd", None),
        "other_charts": list(drawn.values()),
        "notes": notes,
        "outliers": [_list_outlier(timeline, each) for each in outliers[:max_listed]],
        "unlisted": f"{counted(unlisted, 'cheaper outlier')} not listed." if unlisted else "",
    }


def _list_facts(timeline: Timeline) -> list[str]:
    runs = counted(len(timeline.runs), "run")
    total = format_spent(timeline.total.usd, timeline.total.unpriced_runs)
    facts = [f"{total} in {runs}" if timeline.total.usd else f"{runs} of unknown cost"]
    costs = timeline.values["cost_usd"]
    known_costs = costs[~np.isnan(costs)].tolist()
    if timeline.changes:  # the window's median would mix the costs before and after
        facts.append(f"mean run now {format_usd(timeline.changes[-1].size.after, 'auto')}")
    elif known_costs:
        sample = SampleStats(known_costs)
        facts += [f"usual run {format_cost(sample.median)}", f"9 in 10 up to {format_cost(sample.p90)}"]
    return [*facts, counted(len(timeline.outliers), "outlier")]


def _list_outlier(timeline: Timeline, outlier: JudgedRun) -> _ListedOutlier:
    run = timeline.runs[outlier.position]
    cost = format_cost(run.known_part("cost_usd"), "unknown")
    if run.is_unpriced and run.known_part("cost_usd"):
        cost = f"≥{cost}"
    reasons = charts.describe_outlier(outlier)
    reasons = reasons[0].upper() + reasons[1:]
    return _ListedOutlier(charts.format_run_day(run), cost, reasons, clean_name(run.id), charts.safe_run_url(run))
