"""`estimate`: reprices the last 30 days under another model, a longer prompt or a diff, and prints the result."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from msgspec import Struct, structs
from rich.console import RenderableType

from ci_bench.check.diff import ModelSwitch, SetupDiff
from ci_bench.check.diff.read import OpenChange, read_diffs
from ci_bench.check.gaps import find_gaps, last_finished_day
from ci_bench.check.pace import MONTH, RecentMonth, month_before
from ci_bench.check.prices import PriceList
from ci_bench.check.setup.repricing import price_diff
from ci_bench.check.stored_runs import load_since
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.console import table
from ci_bench.core.errors import HistoryError, InputError
from ci_bench.core.figures import format_change_range, format_total, job_name, round_to_cents
from ci_bench.core.place import DEFAULT_SERIES, series_name
from ci_bench.core.run import Run
from ci_bench.core.text import clean, code, counted, listed
from ci_bench.history.names import runs_to_count
from ci_bench.history.store import History, Query
from ci_bench.history.sums import JobKey, Period
from ci_bench.spend.wording import describe_gaps, unnamed_run_notes

_COLUMNS = ("Job", "Runs a month", "Cost a month", "With the change", "Difference")
_MAX_LISTED = 10
_LOOKBACK = 3 * MONTH  # earlier runs show that a job is not new, and its usual pace

MonthsByJob = dict[JobKey, RecentMonth]


class JobEstimate(Struct, kw_only=True):
    series: str
    repository: str | None
    runs: int  # in the last 30 days
    days: float  # that those runs cover; a shorter history is scaled up to 30
    runs_per_month: float
    usd_per_month: float | None
    new_usd_per_month: float | None  # None if the change cannot be priced
    ratio: float | None  # this and the amount above hold if a new model needs the same tokens
    ratio_low: float | None  # the likely range of the bill
    ratio_high: float | None
    text: str


class Estimate(Struct, kw_only=True):
    """The JSON output, field for field."""

    schema: int = 1
    usd_per_month: float | None
    new_usd_per_month: float | None  # a job that cannot be repriced counts unchanged, and a note says so
    ratio_low: float | None
    ratio_high: float | None
    series: list[JobEstimate]
    notes: list[str]


def load_recent_months(
    history: History, thresholds: Thresholds, series: str | None, repository: str | None, end: datetime
) -> tuple[MonthsByJob, list[str]]:
    """Returns the 30 days before `end`, for each job that spent in them, and notes on what they lack."""
    asked_series = series_name(series or "") or None
    history.register_series(series)
    query = Query(asked_series, repository, since=end - _LOOKBACK, aliases=thresholds.earlier_names(asked_series))
    # Agent Monitor takes several requests for each run, and can only limit their number.
    found = history.read(query) if history.has_places else load_since(history, asked_series, repository, end - MONTH)
    stored = [run for run in found if run.date and run.date <= end]
    runs, unnamed = runs_to_count(history, stored, repository, thresholds.earlier_names)
    jobs: dict[JobKey, list[Run]] = defaultdict(list)
    for run in runs:
        jobs[JobKey(run.scope, run.series or asked_series or DEFAULT_SERIES)].append(run)
    months = {job: month_before(end, group) for job, group in jobs.items()}
    months = {job: month for job, month in months.items() if month.runs or month.usd}
    if not months:
        raise HistoryError(
            f"{history.name} has no dated run in the 30 days to {end.date()}; check --baseline, --series and --as-of"
        )
    active_days = {job: {run.date.date() for run in jobs[job] if run.date} for job in months}
    days = Period((end - MONTH).date(), end.date())
    notes = describe_gaps([gap for gap in find_gaps(active_days, last_finished_day(end)) if gap.affects(days)])
    return months, notes + unnamed_run_notes(len(month_before(end, unnamed).runs))


def estimate_change(
    months: MonthsByJob, thresholds: Thresholds, model: str | None, added_tokens: int, change: OpenChange | None
) -> Estimate:
    """The three changes add up, except that `model` overrides a switch of models in the diff."""
    recent: dict[str | None, list[Run]] = {job.series: month.runs for job, month in months.items()}
    diffs = read_diffs(change, recent, thresholds, even_if_off=True) if change else {}
    prices = PriceList(thresholds.prices, datetime.now(UTC))
    results = []
    for (repository, series), month in months.items():
        diff = diffs.get(series, SetupDiff())
        diff = structs.replace(diff, added_tokens=diff.added_tokens + added_tokens)
        if model:
            if prices.rates(prices.resolve_alias(model)) is None:
                raise InputError(f"no price is known for {code(model)}; add it under `prices` in thresholds.yaml")
            diff.model = ModelSwitch(None, model, "")
        results.append(_estimate_job(series, repository or None, month, diff, prices))
    results.sort(key=lambda each: -(each.usd_per_month or 0))

    costs = [each.usd_per_month for each in results if each.usd_per_month is not None]
    new_total = _total_after(results, lambda each: each.ratio)
    has_range = any(each.usd_per_month and each.ratio_low is not None for each in results)
    unpriced_runs = sum(run.is_unpriced for month in months.values() for run in month.runs)
    return Estimate(
        usd_per_month=sum(costs) if costs else None,
        new_usd_per_month=new_total if any(each.new_usd_per_month is not None for each in results) else None,
        ratio_low=_total_after(results, lambda each: each.ratio_low) / sum(costs) if has_range else None,
        ratio_high=_total_after(results, lambda each: each.ratio_high) / sum(costs) if has_range else None,
        series=results,
        notes=_notes(results, unpriced_runs),
    )


def _total_after(results: list[JobEstimate], ratio_of: Callable[[JobEstimate], float | None]) -> float:
    return sum((each.usd_per_month or 0) * (1 if (ratio := ratio_of(each)) is None else ratio) for each in results)


def _estimate_job(
    series: str, repository: str | None, month: RecentMonth, diff: SetupDiff, prices: PriceList
) -> JobEstimate:
    if diff.has_changes:
        priced = price_diff(diff, month.runs, prices)
        ratio, ratios, text = priced.ratio, priced.bill_range, priced.describe(series, month)
    else:
        ratio, ratios, text = 1, (1, 1), f"No change to the setup of {job_name(series)} was found."
    low, high = ratios or (None, None)
    return JobEstimate(
        series=series,
        repository=repository,
        runs=len(month.runs),
        days=month.length / timedelta(days=1),
        runs_per_month=month.runs_per_month,
        usd_per_month=month.usd,
        new_usd_per_month=month.usd * ratio if month.usd and ratio is not None else None,
        ratio=ratio,
        ratio_low=low,
        ratio_high=high,
        text=text,
    )


def _notes(results: list[JobEstimate], unpriced_runs: int) -> list[str]:
    notes = []
    scaled_up = [code(each.series) for each in results if each.days < 29]
    if scaled_up:
        notes.append(f"With less than 30 days of runs, the cost of {listed(scaled_up[:_MAX_LISTED])} is scaled up.")
    unchanged = [code(each.series) for each in results if each.usd_per_month and each.ratio_low is None]
    if unchanged and any(each.ratio_low is not None for each in results):
        notes.append(f"The total assumes no change in the cost of {listed(unchanged[:_MAX_LISTED])}.")
    if unpriced_runs:
        notes.append(f"The cost of {counted(unpriced_runs, 'run')} is unknown, so these amounts may be too low.")
    return notes


def render_estimate(estimate: Estimate) -> Iterator[RenderableType]:
    """The amounts are in whole cents, so that each column adds up."""
    has_several_repositories = len({each.repository for each in estimate.series}) > 1
    rows, lows, highs = [], [], []
    all_cents = round_to_cents([each.usd_per_month for each in estimate.series])
    for each, cents in zip(estimate.series, all_cents, strict=True):
        name = f"{each.series} in {each.repository}" if each.repository and has_several_repositories else each.series
        low, high = (round(cents * (1 if ratio is None else ratio)) for ratio in (each.ratio_low, each.ratio_high))
        rows.append([clean(name), f"{each.runs_per_month:,.0f}", *_amount_cells(each, cents, low, high)])
        lows.append(low)
        highs.append(high)
    now, after, change = _amount_cells(estimate, sum(all_cents), sum(lows), sum(highs))
    if len(rows) > 1:
        rows.append(["Total", "", now, after, change])

    spent = "an unknown amount" if estimate.usd_per_month is None else now
    effect = "cannot be priced" if estimate.ratio_low is None else f"would make that {after}"
    yield f"At the pace of the last 30 days, agents spend {spent} a month. The change {effect}."
    yield from ("", table(_COLUMNS, rows), "")
    yield from (each.text for each in estimate.series if each.text)
    yield from (f"Note: {note}" for note in estimate.notes)


def _amount_cells(row: Estimate | JobEstimate, cents: int, low_cents: int, high_cents: int) -> list[str]:
    usd, low, high = row.usd_per_month, row.ratio_low, row.ratio_high
    if low is None or high is None:
        return [format_total(usd, cents), "unknown", "—"]
    ends = [format_total(usd and usd * low, low_cents), format_total(usd and usd * high, high_cents)]
    return [format_total(usd, cents), " to ".join(dict.fromkeys(ends)), format_change_range(low, high)]
