"""The charts of money over days."""

import math
from datetime import date, timedelta

import numpy as np

from ci_bench.model.period import Period
from ci_bench.model.spend import MonthlyBudget
from ci_bench.model.sums import NANOS, Tally
from ci_bench.render import spend_words as words
from ci_bench.render.html.axes import Axis, Tick, time_axis, value_axis
from ci_bench.render.html.charts import Bar, Chart
from ci_bench.summaries.month import Month
from ci_bench.text.phrases import counted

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
        text = f"{words.period_name(period)}: {words.money(tally.usd)} in {counted(tally.runs, 'run')}"
        chart.bars.append(Bar(chart.bar(period.start.timestamp(), period.end.timestamp(), tally.nanos / NANOS), text))
    return chart
