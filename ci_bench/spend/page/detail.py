"""The lower part of the page: spend by repository and by job, a card for each job, and runs by model.

Figures always cover every run. Only what is drawn or listed is limited.
"""

from typing import NamedTuple

import numpy as np

from ci_bench.check.scores import SampleStats
from ci_bench.core.figures import format_cost, format_usd
from ci_bench.core.run import Run
from ci_bench.core.text import capitalize, clean_name, code, counted, listed
from ci_bench.spend.change_wording import describe_cost_change, describe_size
from ci_bench.spend.export import select_models, summarize_jobs
from ci_bench.spend.page import charts
from ci_bench.spend.page.content import PageContent, Timeline
from ci_bench.spend.page.outliers import JudgedRun
from ci_bench.spend.page.tables import (
    RoundedAmounts,
    job_anchor,
    merge_table,
    model_table,
    spend_table,
)
from ci_bench.spend.wording import (
    format_day,
    format_spent,
)

# These keep the whole page under 8 MB.
_MAX_CHARTS = 750
_MAX_LISTED_OUTLIERS = 6000
_MAX_DOTS, _MAX_DOTS_PER_CHART = 120_000, 6000
_MAX_LINKS, _MAX_LINKS_PER_CHART = 2400, 300

_OPEN_CARDS = 3


class ListedRun(NamedTuple):
    day: str
    cost: str
    text: str
    id: str
    url: str | None


def list_run(run: Run, text: str) -> ListedRun:
    cost = format_cost(run.known_part("cost_usd"), "unknown")
    if run.is_unpriced and run.known_part("cost_usd"):
        cost = f"≥{cost}"
    return ListedRun(charts.format_run_day(run), cost, text, clean_name(run.id), run.web_url)


def build_detail(content: PageContent, amounts: RoundedAmounts) -> dict[str, object]:
    window, spend = content.loaded.window, content.spend
    has_repositories = any(row.job.repository for row in content.by_repository)
    jobs_with_cards = {timeline.job for timeline in content.timelines}
    models = select_models(content.by_model, window)
    model_rows = summarize_jobs(models, window)
    model_legend = (
        f"These figures cover all {counted(window.days, 'day')}. A run is listed under its most expensive model. "
        "Input (uncached), output and duration are medians."
    )
    if left_out := [code(name) for name in content.by_model if name not in models]:
        model_legend += (
            f" Models with fewer than {counted(window.min_model_runs, 'run')} are left out: {listed(left_out)}. "
            "To see them, lower `--min-model-runs`."
        )
    order = "the most expensive first" if content.window_total.nanos else "in alphabetical order"
    return {
        "repositories": spend_table("Repository", content.by_repository, spend, amounts) if has_repositories else None,
        "jobs": spend_table("Job", content.by_job, spend, amounts, jobs_with_cards)
        if len(content.by_job) > 1
        else None,
        "title": f"The {counted(window.days, 'day')} to {format_day(window.as_of)}",
        "sentence": _describe_window(content),
        "merges": merge_table(content),
        "merge_notes": content.loaded.merge_notes,
        "daily_chart": charts.daily_chart(content.by_day, window.period),
        "order": order,
        "cards": _build_cards(content.timelines, amounts),
        "models": model_table(model_rows, window.min_pair_runs) if model_rows else None,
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
        "run that today's check would fail, for going over a cap or the limit learned from the job's earlier runs."
    )
    if undated:
        verb = "is" if undated == 1 else "are"
        text += f" These figures include {counted(undated, 'undated run')}, which {verb} in no month."
    return text


def _build_cards(timelines: list[Timeline], amounts: RoundedAmounts) -> list[dict[str, object]]:
    """Returns the values for the `card` macro in parts.html, for each job."""
    charted = _choose_charts(timelines)
    chart_count = sum(map(len, charted)) or 1
    max_dots = min(_MAX_DOTS // chart_count, _MAX_DOTS_PER_CHART)
    max_links = min(_MAX_LINKS // chart_count, _MAX_LINKS_PER_CHART)
    max_listed = _fair_share([len(timeline.outliers) for timeline in timelines], _MAX_LISTED_OUTLIERS)
    return [
        _build_card(timeline, metrics, max_dots, max_links, max_listed)
        | {"facts": _list_facts(timeline, amounts), "is_open": rank < _OPEN_CARDS}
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
        notes.append(f"This job has {counted(undated, 'undated run')}. Each is drawn beside the run before it.")
    if len(metrics) < len(_known_metrics(timeline)):
        notes.append("The page has no space for all of this job's charts. For those, build it with `--repository`.")
    return {
        "job": clean_name(timeline.job.series),
        "repository": clean_name(timeline.job.repository),
        "anchor": job_anchor(timeline.job),
        "latest_change": f"{describe_size(latest.size)} since {latest.date.day} {latest.date:%B}" if latest else "",
        "is_increase": latest is not None and latest.size.ratio > 1,
        "changes": list(map(describe_cost_change, timeline.changes)),
        "cost_chart": drawn.pop("cost_usd", None),
        "other_charts": list(drawn.values()),
        "notes": notes,
        "outliers": [_list_outlier(timeline, each) for each in outliers[:max_listed]],
        "unlisted": f"The list leaves out {counted(unlisted, 'cheaper outlier')}." if unlisted else "",
    }


def _list_facts(timeline: Timeline, amounts: RoundedAmounts) -> list[str]:
    runs = counted(len(timeline.runs), "run")
    total = ("at least " if timeline.total.unpriced_runs else "") + amounts.format(timeline.job, timeline.total.usd)
    facts = [f"{total} in {runs}" if timeline.total.usd else f"{runs} of unknown cost"]
    costs = timeline.values["cost_usd"]
    known_costs = costs[~np.isnan(costs)].tolist()
    if timeline.changes:  # the window's median would mix the costs before and after
        facts.append(f"mean run now {format_usd(timeline.changes[-1].size.after)}")
    elif known_costs:
        sample = SampleStats(known_costs)
        facts += [f"usual run {format_cost(sample.median)}", f"9 in 10 up to {format_cost(sample.p90)}"]
    if (successes := timeline.successes) and successes.usd_each:
        facts.append(f"{successes.rate:.0%} passed, at {format_cost(successes.usd_each)} a success")
    return [*facts, counted(len(timeline.outliers), "outlier")]


def _list_outlier(timeline: Timeline, outlier: JudgedRun) -> ListedRun:
    reasons = charts.describe_outlier(outlier)
    return list_run(timeline.runs[outlier.position], capitalize(reasons))
