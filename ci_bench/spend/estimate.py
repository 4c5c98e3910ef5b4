"""`estimate`: the last 30 days, priced again under another model, a longer prompt or a diff.

The Estimate: the last 30 days, priced again under a change. Its JSON form is these structs, field for field.

An estimate for the terminal.
"""

from collections.abc import Iterator
from datetime import UTC, datetime, timedelta

from msgspec import Struct, structs
from rich.console import RenderableType

from ci_bench.check.context import JudgingContext, contexts_by_series
from ci_bench.check.diff import ModelSwitch, SetupDiff
from ci_bench.check.diff.read import OpenChange, read_diffs
from ci_bench.check.pace import MONTH, Month, month_before
from ci_bench.check.report import SetupJudgement
from ci_bench.check.setup.repricing import model_named, price_diff
from ci_bench.check.setup.wording import finding_of
from ci_bench.check.stored_runs import load_since
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.finding import resolve_thresholds
from ci_bench.core import figures
from ci_bench.core.console import table
from ci_bench.core.errors import HistoryError, InputError
from ci_bench.core.place import DEFAULT_SERIES, series_name
from ci_bench.core.run import by_series, recorded
from ci_bench.core.text import clean, code, counted
from ci_bench.history.aliases import WithEarlierNames, WithLongNames, merge_earlier_names
from ci_bench.history.store import History


class SeriesEstimate(Struct, kw_only=True):
    series: str
    repository: str | None
    runs: int  # in the last 30 days
    days: float  # that those runs cover; a younger series is scaled up to 30
    runs_per_month: float
    usd_per_month: float | None
    new_usd_per_month: float | None  # None if the change cannot be priced
    ratio: float | None
    text: str


class Estimate(Struct, kw_only=True):
    schema: int = 1
    usd_per_month: float | None
    new_usd_per_month: float | None  # a series that cannot be repriced counts as it is, and a note says so
    series: list[SeriesEstimate]
    notes: list[str]


def nothing_to_price(series: str) -> str:
    return f"No change to the set-up of {figures.job_name(series)} was found."


def about_estimate(series: list[SeriesEstimate], unpriced_runs: int) -> list[str]:
    notes = []
    young = [code(each.series) for each in series if each.days < 29]
    if young:
        notes.append(f"Scaled up from less than 30 days of runs: {', '.join(young[:10])}.")
    left_as_is = [code(each.series) for each in series if each.usd_per_month and each.new_usd_per_month is None]
    if left_as_is and len(series) > 1:
        notes.append(f"The total counts these as they are now: {', '.join(left_as_is[:10])}.")
    if unpriced_runs:
        notes.append(f"Left out, for lack of a cost: {counted(unpriced_runs, 'run')}.")
    return notes


class EstimateRequest(Struct, frozen=True, kw_only=True):
    """The changes add up, and `model` overrides a switch in the diff."""

    thresholds: ThresholdsSource
    series: str | None = None
    repository: str | None = None
    as_of: datetime | None = None
    model: str | None = None
    added_tokens: int = 0
    change: OpenChange | None = None


def estimate(request: EstimateRequest, history: History) -> Estimate:
    thresholds = resolve_thresholds(request.thresholds).thresholds
    end, asked_series = request.as_of or datetime.now(UTC), series_name(request.series or "") or None
    history = WithEarlierNames(WithLongNames(history, request.series), thresholds.earlier_names)
    stored = load_since(history, asked_series, request.repository, end - MONTH)
    runs = merge_earlier_names(stored, thresholds.earlier_names)
    months = {key: month_before(end, group) for key, group in by_series(runs, asked_series or DEFAULT_SERIES).items()}
    months = {key: month for key, month in months.items() if month.runs}
    if not months:
        raise HistoryError(
            f"{history.name} holds no dated run of the last 30 days to price; check --baseline, --series and --as-of"
        )

    recent = {series: month.runs for (series, _), month in months.items()}
    diffs = read_diffs(request.change, recent, thresholds, even_if_off=True) if request.change else {}
    terms_of = contexts_by_series(thresholds)
    results = []
    for (series, repository), month in months.items():
        terms = terms_of(series)
        diff = _asked_for(request, diffs.get(series, SetupDiff()), month, terms)
        results.append(_estimate_of(series or DEFAULT_SERIES, repository or None, month, diff, terms))
    results.sort(key=lambda each: -(each.usd_per_month or 0))

    priced = [each for each in results if each.usd_per_month is not None]
    repriced = [each for each in priced if each.new_usd_per_month is not None]
    after = sum(each.new_usd_per_month or each.usd_per_month or 0 for each in priced)
    unpriced_runs = sum(len(month.runs) - len(recorded(month.runs, "cost_usd")) for month in months.values())
    return Estimate(
        usd_per_month=sum(each.usd_per_month or 0 for each in priced) if priced else None,
        new_usd_per_month=after if repriced else None,
        series=results,
        notes=about_estimate(results, unpriced_runs),
    )


def _asked_for(request: EstimateRequest, diff: SetupDiff, month: Month, terms: JudgingContext) -> SetupDiff:
    diff = structs.replace(diff, added_tokens=diff.added_tokens + request.added_tokens)
    if request.model:
        if terms.prices.rates(model_named(request.model, month.runs, terms.prices)) is None:
            raise InputError(f"no price is known for {code(request.model)}; add it under `prices` in the thresholds")
        diff.model = ModelSwitch(None, request.model, "")
    return diff


def _estimate_of(
    series: str, repository: str | None, month: Month, diff: SetupDiff, terms: JudgingContext
) -> SeriesEstimate:
    ratio: float | None = 1
    text = nothing_to_price(series)
    if diff.has_news:
        change = price_diff(diff, month.runs, terms.prices, is_learning=False)
        ratio = change.ratio
        judged = SetupJudgement(change=change, status="pass", blame="this change", monthly_usd=month.extra_usd(ratio))
        text = finding_of(judged, series).text
    return SeriesEstimate(
        series=series,
        repository=repository,
        runs=len(month.runs),
        days=month.length / timedelta(days=1),
        runs_per_month=month.runs_per_month,
        usd_per_month=month.usd,
        new_usd_per_month=month.usd * ratio if month.usd and ratio else None,
        ratio=ratio,
        text=text,
    )


_COLUMNS = ("Series", "Runs a month", "A month now", "After", "Change")


def estimate_parts(estimate: Estimate) -> Iterator[RenderableType]:
    rows = [_row(each, estimate) for each in estimate.series]
    if len(rows) > 1:
        rows.append(["Total", "", *_amounts(estimate.usd_per_month, estimate.new_usd_per_month)])
    yield table(_COLUMNS, rows)
    yield ""
    yield from (each.text for each in estimate.series if each.text)
    yield from (f"Note: {note}" for note in estimate.notes)


def _row(series: SeriesEstimate, estimate: Estimate) -> list[str]:
    name = series.series
    if series.repository and len({each.repository for each in estimate.series}) > 1:
        name += f" in {series.repository}"
    return [clean(name), f"{series.runs_per_month:,.0f}", *_amounts(series.usd_per_month, series.new_usd_per_month)]


def _amounts(now: float | None, after: float | None) -> list[str]:
    amounts = ["unknown" if usd is None else f"${usd:,.2f}" for usd in (now, after)]
    return [*amounts, figures.change(after / now) if now and after is not None else "—"]
