"""The page's charts: each job's runs over time, the month's running total, and spend per day."""

import math
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from ci_bench.check.report import MetricResult
from ci_bench.check.scores import FloatArray
from ci_bench.core.figures import format_cost, format_total, format_value, noun, title
from ci_bench.core.run import METRICS, Run
from ci_bench.history.sums import NANOS_PER_USD, CostTotals, Period
from ci_bench.spend.change_wording import describe_size
from ci_bench.spend.page.content import PageContent, Timeline
from ci_bench.spend.page.outliers import JudgedRun
from ci_bench.spend.page.svg import (
    Axis,
    Bar,
    ChangeFlag,
    Chart,
    OutlierMark,
    Tick,
    count_axis,
    time_axis,
    value_axis,
    value_label,
)
from ci_bench.spend.totals import MonthlyBudget
from ci_bench.spend.wording import format_day, format_period, format_runs

_MIN_TIME_AXIS_SECONDS = 120  # an import of undated runs records them all at about the same time
# The y axis ends at this multiple of the 97th percentile, or a runaway or an early limit would flatten the rest.
_MAX_AXIS_MULTIPLE = 2
_MAX_MEDIAN_POINTS, _MIN_RUNS_PER_MEDIAN = 60, 7
_MAX_BARS = 200


class RunLayout(NamedTuple):
    """The x axis that a job's charts share, and each run's position on it."""

    axis: Axis
    xs: FloatArray
    is_dated: bool


def lay_out_runs(runs: list[Run]) -> RunLayout:
    """An undated run is drawn at the position of the run before it."""
    seconds = np.array([(date := run.date) and date.timestamp() for run in runs], dtype=float)
    dated = seconds[~np.isnan(seconds)]
    if not len(dated) or dated[-1] - dated[0] < _MIN_TIME_AXIS_SECONDS:
        return RunLayout(count_axis(len(runs)), np.arange(1.0, len(runs) + 1), is_dated=False)
    margin = (dated[-1] - dated[0]) / 100
    xs = np.fmax.accumulate(np.fmax(seconds, dated[0]))
    return RunLayout(time_axis(dated[0] - margin, dated[-1] + margin), xs, is_dated=True)


def run_chart(
    timeline: Timeline, metric: str, layout: RunLayout, worst_first: list[JudgedRun], max_dots: int, max_links: int
) -> Chart:
    """The cost chart marks every outlier and lasting change. Other charts mark only their own metric's outliers."""
    values, is_cost = timeline.values[metric], metric == "cost_usd"
    is_known = ~np.isnan(values)
    xs, ys = layout.xs[is_known], values[is_known]
    results = [(each.position, each.metrics[metric]) for each in timeline.judged if metric in each.metrics]
    # Raised limits are left out: they apply to one run, and would be spikes in the line.
    limits = np.array([(layout.xs[at], each.limit) for at, each in results if each.limit is not None and not each.room])
    limits = limits.reshape(-1, 2)
    outliers = [each for each in worst_first if is_cost or (metric in each.metrics and each.metrics[metric].over_limit)]
    heights = np.array([timeline.runs[each.position].known_part(metric) or 0 for each in outliers])

    y = _y_axis(np.concatenate([ys, heights[heights > ys.max()]]), limits[:, 1], metric)
    chart = Chart(title="Cost of each run" if is_cost else title(metric), x=layout.axis, y=y)
    unlinked = [each.position for each in outliers[max_links:]]
    has_dot = is_known.copy()
    has_dot[[each.position for each in outliers if values[each.position] > y.end]] = False  # it is marked higher up
    chart.paths = {
        "run": chart.dots_path(layout.xs[has_dot], values[has_dot], max_dots),
        "usual": chart.line_path(*_running_median(xs, ys)),
        "limit": chart.line_path(limits[:, 0], limits[:, 1]),
        "outlier": chart.dots_path(layout.xs[unlinked], heights[max_links:], max_dots),
    }
    chart.spread = chart.histogram_path(ys)
    for outlier, height in zip(outliers[:max_links], heights.tolist(), strict=False):
        run, x = timeline.runs[outlier.position], layout.axis.share(layout.xs[outlier.position])
        text = f"{format_run_day(run)}: {describe_outlier(outlier)}"
        above = math.log(height / y.end) / math.log(heights.max() / y.end) if height > y.end else 0
        chart.marks.insert(0, OutlierMark(x, y.share(height), above, text, run.web_url))  # the worst is drawn last
    if any(mark.above for mark in chart.marks):
        chart.peak = value_label(float(heights.max()), METRICS[metric].unit)
    if is_cost:
        chart.flags = _change_flags(timeline, layout)
        labels = {"run": "Run", "usual": "Usual run", "limit": "Limit"}
        chart.legend = {name: label for name, label in labels.items() if chart.paths[name]}
        if outliers:
            chart.legend["outlier"] = "Outlier"
    return chart


def _y_axis(values: FloatArray, limits: FloatArray, metric: str) -> Axis:
    ordered = np.sort(values)
    highest, p97 = float(ordered[-1]), float(ordered[int(0.97 * (len(ordered) - 1))])
    top = max(highest, float(limits[-1]) if len(limits) else 0)
    if p97:
        top = min(top, _MAX_AXIS_MULTIPLE * p97)
    axis = value_axis(top, METRICS[metric].unit)
    return value_axis(top, METRICS[metric].unit, is_clipped=limits.max(initial=highest) > axis.end)


def _running_median(xs: FloatArray, ys: FloatArray) -> tuple[FloatArray, FloatArray]:
    size = max(_MIN_RUNS_PER_MEDIAN, len(ys) // _MAX_MEDIAN_POINTS) | 1  # odd, so that there is a middle
    first = len(ys) % size
    medians = np.sort(ys[first:].reshape(-1, size))[:, size // 2]
    return xs[first + size // 2 :: size], medians


def _change_flags(timeline: Timeline, layout: RunLayout) -> list[ChangeFlag]:
    flags = []
    for change in (each for each in timeline.changes if each.is_clear):
        position = next(at for at, run in enumerate(timeline.runs) if run.date and run.date >= change.date)
        text = f"{change.date.day} {change.date:%b}: {describe_size(change.size)}"
        flags.append(ChangeFlag(layout.axis.share(layout.xs[position]), text, change.size.ratio > 1))
    return flags


def format_run_day(run: Run) -> str:
    return format_day(run.date) if run.date else "No date"


def describe_outlier(outlier: JudgedRun) -> str:
    return "; ".join(_describe_metric(name, result) for name, result in outlier.metrics.items() if result.over_limit)


def _describe_metric(metric: str, result: MetricResult) -> str:
    def figure(value: float | None) -> str:
        return format_cost(value) if METRICS[metric].unit == "usd" else format_value(metric, value)

    text = f"{noun(metric)} {'at least ' if result.is_partial else ''}{figure(result.value)}"
    if result.reason != "cap" and (result.z or 0) < 0:
        return f"{text}, far below the usual {figure(result.median)}"
    name, bound = ("cap", figure(result.max)) if result.reason == "cap" else ("limit", figure(result.limit))
    return f"{text}, just over the {name}" if bound == figure(result.value) else f"{text}, over the {name} of {bound}"


def month_chart(content: PageContent, budget: MonthlyBudget | None) -> Chart:
    """Charts the running totals of this month and the last, by the day of the month."""
    spend, as_of = content.spend, content.loaded.window.as_of
    previous, days = spend.previous.period, spend.period.last_day.day
    so_far = _running_total(content.by_day, Period(spend.period.first_day, as_of))
    lines = {}  # by CSS class: the label, the days and the amounts
    if budget:
        lines["budget"] = "Budget", [0, max(days, previous.last_day.day)], [budget.budget_usd] * 2
    if spend.previous.has_spend:
        totals = _running_total(content.by_day, previous)
        lines["previous"] = f"{previous.first_day:%B}", list(range(len(totals))), totals
    if spend.forecast_usd is not None:
        lines["forecast"] = "Forecast", [as_of.day, days], [so_far[-1], spend.forecast_usd]
    if any(gap.is_open and not (gap.repository or gap.series) for gap in spend.gaps):
        so_far = so_far[: so_far.index(so_far[-1]) + 1]  # a flat line would say that nothing was spent
    lines["month"] = f"{as_of:%B}", list(range(len(so_far))), so_far

    last_day = max(as_of.day, *(xs[-1] for _, xs, _ in lines.values()))
    ticks = [Tick(day / last_day, f"day {day}") for day in (1, 8, 15, 22, 29) if day <= last_day]
    highest = max(ys[-1] for _, _, ys in lines.values())
    chart = Chart(title="Spend since the first of the month", x=Axis(0, last_day, ticks), y=value_axis(highest, "usd"))
    chart.paths = {name: chart.line_path(np.array(xs), np.array(ys)) for name, (_, xs, ys) in lines.items()}
    chart.legend = {name: label for name, (label, _, _) in reversed(lines.items())}
    return chart


def _running_total(by_day: dict[date, CostTotals], period: Period) -> list[float]:
    totals = [0.0]
    for day in range(period.last_day.day):
        totals.append(totals[-1] + by_day.get(period.first_day + timedelta(day), CostTotals()).nanos / NANOS_PER_USD)
    return totals


def daily_chart(by_day: dict[date, CostTotals], window: Period) -> Chart | None:
    """In a long window, each bar covers several days."""
    days = sorted(day for day, totals in by_day.items() if day in window and totals.nanos)
    if len(days) < 2:
        return None
    shown = Period(days[0], window.last_day)
    days_per_bar = math.ceil(((shown.last_day - shown.first_day).days + 1) / _MAX_BARS)
    bars: dict[Period, CostTotals] = {}
    for day in days:
        first = day - timedelta((day - shown.first_day).days % days_per_bar)
        last = min(first + timedelta(days_per_bar - 1), shown.last_day)
        bars.setdefault(Period(first, last), CostTotals()).add(by_day[day])

    chart = Chart(
        title="Spend per day" if days_per_bar == 1 else f"Spend per {days_per_bar} days",
        x=time_axis(shown.start.timestamp(), shown.end.timestamp()),
        y=value_axis(max(totals.nanos for totals in bars.values()) / NANOS_PER_USD, "usd"),
    )
    for period, totals in bars.items():
        text = f"{format_period(period)}: {format_total(totals.usd)} in {format_runs(totals.runs)}"
        path = chart.bar_path(period.start.timestamp(), period.end.timestamp(), totals.nanos / NANOS_PER_USD)
        chart.bars.append(Bar(path, text))
    return chart
