"""A job's runs over time, one chart for each metric.

The charts of money over days.
"""

import math
import re
from datetime import date, timedelta
from typing import NamedTuple

import numpy as np

from ci_bench.check.report import MetricResult
from ci_bench.check.scores import Values
from ci_bench.core import figures
from ci_bench.core.metrics import METRICS
from ci_bench.core.period import Period
from ci_bench.core.run import Run
from ci_bench.core.text import counted
from ci_bench.history.sums import NANOS, Tally
from ci_bench.spend.export import amount
from ci_bench.spend.page.content import Month, Timeline
from ci_bench.spend.page.outliers import Judged
from ci_bench.spend.page.svg import Axis, Bar, Chart, Flag, Mark, Tick, count_axis, time_axis, value_axis
from ci_bench.spend.totals import MonthlyBudget
from ci_bench.spend.wording import format_day, money, period_name, size

_SHORTEST_SECONDS = 120  # an undated import is recorded all at once
_HEADROOM = 2  # times nearly the highest run. A runaway, or a young baseline's limit, must not flatten the rest
_MOST_MEDIANS, _FEWEST_RUNS_A_MEDIAN = 60, 7


class Allowance(NamedTuple):
    """How much one chart may draw."""

    dots: int
    links: int


class Placed(NamedTuple):
    axis: Axis
    xs: Values
    is_dated: bool


def place(runs: list[Run]) -> Placed:
    """An undated run stands where the one before it does."""
    seconds = np.array([(date := run.date) and date.timestamp() for run in runs], dtype=float)
    dated = seconds[~np.isnan(seconds)]
    if not len(dated) or dated[-1] - dated[0] < _SHORTEST_SECONDS:
        return Placed(count_axis(len(runs)), np.arange(1.0, len(runs) + 1), is_dated=False)
    margin = (dated[-1] - dated[0]) / 100
    xs = np.fmax.accumulate(np.fmax(seconds, dated[0]))
    return Placed(time_axis(dated[0] - margin, dated[-1] + margin), xs, is_dated=True)


def run_chart(timeline: Timeline, metric: str, placed: Placed, worst_first: list[Judged], most: Allowance) -> Chart:
    """The cost's chart marks every outlier and every lasting change. Another marks its own outliers."""
    values, is_cost = timeline.values[metric], metric == "cost_usd"
    is_known = ~np.isnan(values)
    xs, ys = placed.xs[is_known], values[is_known]
    results = [(each.position, each.metrics[metric]) for each in timeline.judged if metric in each.metrics]
    # A limit that was raised for one run alone would be a spike in the line.
    limits = np.array([(placed.xs[at], each.limit) for at, each in results if each.limit is not None and not each.room])
    limits = limits.reshape(-1, 2)
    outliers = [each for each in worst_first if is_cost or (metric in each.metrics and each.metrics[metric].over_limit)]
    heights = np.array([timeline.runs[each.position].known_part(metric) or 0 for each in outliers])

    y = _y_axis(np.concatenate([ys, heights[heights > ys.max()]]), limits[:, 1], metric)
    chart = Chart(title="Cost of each run" if is_cost else figures.title(metric), x=placed.axis, y=y)
    unlinked = [each.position for each in outliers[most.links :]]
    chart.paths = {
        "run": chart.dots(xs, ys, most.dots),
        "usual": chart.line(*_running_median(xs, ys)),
        "limit": chart.line(limits[:, 0], limits[:, 1]),
        "outlier": chart.dots(placed.xs[unlinked], heights[most.links :], most.dots),
    }
    chart.spread = chart.histogram(ys)
    for outlier, height in zip(outliers[: most.links], heights.tolist(), strict=False):
        run, x = timeline.runs[outlier.position], placed.axis.share(placed.xs[outlier.position])
        chart.marks.insert(0, Mark(x, y.share(height), f"{day_of(run)}: {reasons(outlier)}", link_of(run)))
    if is_cost:
        chart.flags = _flags(timeline, placed)
        chart.legend = {"run": "Run", "usual": "Usual run", "limit": "Limit"}
        chart.legend = {name: label for name, label in chart.legend.items() if chart.paths[name]}
        if outliers:
            chart.legend["outlier"] = "Outlier"
    return chart


def _y_axis(values: Values, limits: Values, metric: str) -> Axis:
    ordered = np.sort(values)
    highest, nearly_highest = float(ordered[-1]), float(ordered[int(0.97 * (len(ordered) - 1))])
    top = max(highest, float(limits[-1]) if len(limits) else 0)
    if nearly_highest:
        top = min(top, _HEADROOM * nearly_highest)
    axis = value_axis(top, METRICS[metric].unit)
    return value_axis(top, METRICS[metric].unit, is_cut=limits.max(initial=highest) > axis.end)


def _running_median(xs: Values, ys: Values) -> tuple[Values, Values]:
    size = max(_FEWEST_RUNS_A_MEDIAN, len(ys) // _MOST_MEDIANS) | 1  # odd, so that there is a middle
    first = len(ys) % size
    medians = np.sort(ys[first:].reshape(-1, size))[:, size // 2]
    return xs[first + size // 2 :: size], medians


def _flags(timeline: Timeline, placed: Placed) -> list[Flag]:
    flags = []
    for change in timeline.changes:
        position = next(at for at, run in enumerate(timeline.runs) if run.date and run.date >= change.date)
        text = f"{change.date.day} {change.date:%b}: {size(change.ratio)}"
        flags.append(Flag(placed.axis.share(placed.xs[position]), text, change.ratio > 1))
    return flags


def link_of(run: Run) -> str | None:
    return run.run_url if re.match(r"(?i)https?://", run.run_url or "") else None


def day_of(run: Run) -> str:
    return format_day(run.date) if run.date else "No date"


def reasons(outlier: Judged) -> str:
    return "; ".join(_reason(name, result) for name, result in outlier.metrics.items() if result.over_limit)


def _reason(metric: str, result: MetricResult) -> str:
    def figure(value: float | None) -> str:
        return amount(value) if METRICS[metric].unit == "usd" else figures.figure(metric, value)

    text = f"{figures.noun(metric)} {'at least ' if result.is_partial else ''}{figure(result.value)}"
    if result.reason == "cap":
        return f"{text}, over the cap of {figure(result.max)}"
    if (result.z or 0) < 0:
        return f"{text}, far below the usual {figure(result.median)}"
    return f"{text}, over the limit of {figure(result.limit)}"


_MOST_BARS = 200


def month_chart(month: Month, as_of: date, budget: MonthlyBudget | None) -> Chart:
    """The running totals of this month and the last, by the day of the month."""
    spend = month.spend
    before, days = spend.previous.period, spend.period.last_day.day
    so_far = _running_total(month, Period(spend.period.first_day, as_of))
    lines = {}
    if budget:
        lines["budget"] = "Budget", [0, max(days, before.last_day.day)], [budget.budget_usd] * 2
    if spend.previous.runs:
        lines["previous"] = (
            f"{before.first_day:%B}",
            list(range(before.last_day.day + 1)),
            _running_total(month, before),
        )
    if spend.forecast_usd is not None:
        lines["forecast"] = "Forecast", [as_of.day, days], [so_far[-1], spend.forecast_usd]
    lines["month"] = f"{as_of:%B}", list(range(as_of.day + 1)), so_far

    last_day = max(xs[-1] for _, xs, _ in lines.values())
    ticks = [Tick(day / last_day, f"day {day}") for day in (1, 8, 15, 22, 29) if day <= last_day]
    highest = max(ys[-1] for _, _, ys in lines.values())
    chart = Chart(title="Spend since the first of the month", x=Axis(0, last_day, ticks), y=value_axis(highest, "usd"))
    chart.paths = {name: chart.line(np.array(xs), np.array(ys)) for name, (_, xs, ys) in lines.items()}
    chart.legend = {name: label for name, (label, _, _) in reversed(lines.items())}
    return chart


def _running_total(month: Month, period: Period) -> list[float]:
    totals = [0.0]
    for day in range(period.last_day.day):
        totals.append(totals[-1] + month.by_day.get(period.first_day + timedelta(day), Tally()).nanos / NANOS)
    return totals


def daily_chart(month: Month, window: Period) -> Chart | None:
    """A long window has several days to a bar."""
    days = sorted(day for day, tally in month.by_day.items() if day in window and tally.nanos)
    if len(days) < 2:
        return None
    shown = Period(days[0], window.last_day)
    length = math.ceil(((shown.last_day - shown.first_day).days + 1) / _MOST_BARS)
    bars: dict[Period, Tally] = {}
    for day in days:
        first = day - timedelta((day - shown.first_day).days % length)
        last = min(first + timedelta(length - 1), shown.last_day)
        bars.setdefault(Period(first, last), Tally()).add(month.by_day[day])

    chart = Chart(
        title="Spend per day" if length == 1 else f"Spend per {length} days",
        x=time_axis(shown.start.timestamp(), shown.end.timestamp()),
        y=value_axis(max(tally.nanos for tally in bars.values()) / NANOS, "usd"),
    )
    for period, tally in bars.items():
        text = f"{period_name(period)}: {money(tally.usd)} in {counted(tally.runs, 'run')}"
        chart.bars.append(Bar(chart.bar(period.start.timestamp(), period.end.timestamp(), tally.nanos / NANOS), text))
    return chart
