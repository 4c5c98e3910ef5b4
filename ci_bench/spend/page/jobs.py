"""The page's detail: the month by job, and a card for each job. Figures cover every run; only drawing is thinned."""

import math
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from ci_bench.core import figures
from ci_bench.core.text import clean_name, counted
from ci_bench.spend.export import amount
from ci_bench.spend.page.charts import Allowance, daily_chart, day_of, link_of, place, reasons, run_chart
from ci_bench.spend.page.content import Content, Timeline
from ci_bench.spend.page.outliers import Judged
from ci_bench.spend.page.svg import Chart
from ci_bench.spend.page.tables import Table, anchor_of, model_legend, model_table, spend_table
from ci_bench.spend.wording import at_least, format_day, in_words, size

# For the whole page, which these keep under 8 MB.
_MOST_CHARTS, _MOST_DOTS, _MOST_LINKS, _MOST_LISTED = 750, 120_000, 2400, 6000
_MOST_DOTS_A_CHART, _MOST_LINKS_A_CHART = 6000, 300
_OPEN_CARDS = 3


class Outlier(NamedTuple):
    day: str
    cost: str
    reasons: str
    id: str
    url: str | None


class Card(Struct, kw_only=True):
    job: str
    repository: str
    anchor: str
    is_open: bool
    facts: list[str]
    latest_change: str
    is_rise: bool
    changes: list[str]
    cost_chart: Chart | None
    other_charts: list[Chart]
    notes: list[str]
    outliers: list[Outlier]  # the dearest first
    unlisted: str


class Detail(Struct, kw_only=True):
    jobs: Table | None
    title: str
    sentences: list[str]
    daily_chart: Chart | None
    cards: list[Card]
    models: Table | None
    model_legend: str


def detail(content: Content) -> Detail:
    month, by_model, window = content.month, content.by_model, content.window
    with_cards = {timeline.job for timeline in content.timelines}
    return Detail(
        jobs=spend_table("Job", month.by_job, month.spend, with_cards) if len(month.by_job) > 1 else None,
        title=f"The {counted(window.days, 'day')} to {format_day(window.as_of)}",
        sentences=[_window_total(content.timelines) + _undated(content), _merges(content), *content.merge_notes],
        daily_chart=daily_chart(month, window.period),
        cards=_cards(content.timelines),
        models=model_table(by_model.jobs) if by_model.jobs else None,
        model_legend=model_legend(window.min_pair_runs, window.min_model_runs, by_model.models_left_out),
    )


def _window_total(timelines: list[Timeline]) -> str:
    usd = math.fsum(timeline.total_usd or 0 for timeline in timelines)
    runs = counted(sum(len(timeline.runs) for timeline in timelines), "run")
    outliers = sum(len(timeline.outliers) for timeline in timelines)
    unpriced = sum(timeline.unpriced_runs for timeline in timelines)
    cost = at_least(usd, unpriced) if usd else "an unknown amount"
    return (
        f"{runs} of {counted(len(timelines), 'job')} cost {cost}, with {counted(outliers, 'outlier')}. An outlier is a "
        "run beyond the limit that today's thresholds would have set from the job's earlier runs."
    )


def _undated(content: Content) -> str:
    count = content.gaps.undated_runs
    if not count:
        return ""
    verb = "is" if count == 1 else "are"
    return f" These figures include {counted(count, 'undated run')}, which {verb} in no month."


def _merges(content: Content) -> str:
    priced, unpriced = content.merge_costs
    sentences = []
    if priced.n:
        among = counted(priced.n, "merged pull request")
        sentences.append(f"Among {among}, the usual one cost {amount(priced.median)} over all of its runs.")
    if unpriced:
        sentences.append(f"The cost of {counted(unpriced, 'merged pull request')} is unknown.")
    return " ".join(sentences) or "No pull request is known to have been merged, so there is no cost per merge."


def _cards(timelines: list[Timeline]) -> list[Card]:
    charted = _charted_metrics(timelines)
    charts = sum(map(len, charted)) or 1
    allowance = Allowance(
        min(_MOST_DOTS // charts, _MOST_DOTS_A_CHART), min(_MOST_LINKS // charts, _MOST_LINKS_A_CHART)
    )
    listed = _fair_share([len(timeline.outliers) for timeline in timelines], _MOST_LISTED)
    return [
        _card(timeline, metrics, allowance, listed, is_open=rank < _OPEN_CARDS)
        for rank, (timeline, metrics) in enumerate(zip(timelines, charted, strict=True))
    ]


def _charted_metrics(timelines: list[Timeline]) -> list[list[str]]:
    """Costs come before other figures, a job that changed before one that did not, and a dear one before a cheap."""
    wanted = [
        (metric != "cost_usd", not timeline.changes, rank, metric)
        for rank, timeline in enumerate(timelines)
        for metric in _known_metrics(timeline)
    ]
    charted: list[list[str]] = [[] for _ in timelines]
    for *_, rank, metric in sorted(wanted, key=lambda each: each[:3])[:_MOST_CHARTS]:
        charted[rank].append(metric)
    return charted


def _known_metrics(timeline: Timeline) -> list[str]:
    return [metric for metric, values in timeline.values.items() if not np.isnan(values).all()]


def _fair_share(counts: list[int], total: int) -> int:
    """The most that one may have, if all that want less get what they want."""
    for served, count in enumerate(sorted(counts)):
        if count > total // (len(counts) - served):
            return max(1, total // (len(counts) - served))
        total -= count
    return max(counts, default=0)


def _card(timeline: Timeline, metrics: list[str], allowance: Allowance, listed: int, *, is_open: bool) -> Card:
    def cost_of(outlier: Judged) -> tuple[float, int]:
        return timeline.runs[outlier.position].known_part("cost_usd") or 0, outlier.position

    outliers, placed = sorted(timeline.outliers, key=cost_of, reverse=True), place(timeline.runs)
    charts = {metric: run_chart(timeline, metric, placed, outliers, allowance) for metric in metrics}
    latest = next(
        (change for change in reversed(timeline.changes) if not (change.ended_at or change.is_a_return)), None
    )
    unlisted = len(outliers[listed:])

    notes = []
    undated = sum(run.date is None for run in timeline.runs)
    if undated and placed.is_dated:
        notes.append(f"Without a date: {counted(undated, 'run')}, drawn beside the run recorded before.")
    if len(metrics) < len(_known_metrics(timeline)):
        notes.append("The page has no room for all of this job's charts. For those, build it with `--repository`.")
    return Card(
        job=clean_name(timeline.job.series),
        repository=clean_name(timeline.job.repository),
        anchor=anchor_of(timeline.job),
        is_open=is_open,
        facts=_facts(timeline),
        latest_change=f"{size(latest.ratio)} since {latest.date.day} {latest.date:%B}" if latest else "",
        is_rise=latest is not None and latest.ratio > 1,
        changes=list(map(in_words, timeline.changes)),
        cost_chart=charts.pop("cost_usd", None),
        other_charts=list(charts.values()),
        notes=notes,
        outliers=[_outlier(timeline, each) for each in outliers[:listed]],
        unlisted=f"{counted(unlisted, 'cheaper outlier')} not listed." if unlisted else "",
    )


def _facts(timeline: Timeline) -> list[str]:
    runs = counted(len(timeline.runs), "run")
    total = at_least(timeline.total_usd, timeline.unpriced_runs)
    facts = [f"{total} in {runs}" if timeline.total_usd else f"{runs} of unknown cost"]
    if timeline.changes:  # the window's median would mix two levels, and be true of neither
        facts.append(f"usual run now {figures.cents(timeline.changes[-1].usd)}")
    elif timeline.median_usd:
        facts += [f"usual run {amount(timeline.median_usd)}", f"9 in 10 up to {amount(timeline.p90_usd)}"]
    return [*facts, counted(len(timeline.outliers), "outlier")]


def _outlier(timeline: Timeline, outlier: Judged) -> Outlier:
    run = timeline.runs[outlier.position]
    cost = amount(run.known_part("cost_usd"), "unknown")
    if run.is_unpriced and run.known_part("cost_usd"):
        cost = f"≥{cost}"
    text = reasons(outlier)
    return Outlier(day_of(run), cost, text[0].upper() + text[1:], clean_name(run.id), link_of(run))
