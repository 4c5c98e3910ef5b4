"""`estimate`: the last 30 days, priced again under another model, a longer prompt or a diff."""

from datetime import UTC, datetime, timedelta

from msgspec import Struct, structs

from ci_bench.config.files import ThresholdsSource
from ci_bench.errors import HistoryError, InputError
from ci_bench.history.earlier_names import WithEarlierNames, merge_earlier_names
from ci_bench.history.long_names import WithLongNames
from ci_bench.history.protocol import History
from ci_bench.judging.pace import MONTH, Month, month_before
from ci_bench.judging.setup.diff import model_named, price_diff
from ci_bench.judging.terms import Terms
from ci_bench.model.diff import ModelSwitch, SetupDiff
from ci_bench.model.estimate import Estimate, SeriesEstimate
from ci_bench.model.run import by_series, recorded
from ci_bench.model.series import DEFAULT_SERIES, series_name
from ci_bench.model.setup import SetupJudgement
from ci_bench.render import notes
from ci_bench.render.setup import finding_of
from ci_bench.text.escape import code
from ci_bench.workflows.diffs import OpenChange, read_diffs
from ci_bench.workflows.stored_runs import load_since
from ci_bench.workflows.terms import terms_by_series
from ci_bench.workflows.thresholds import thresholds_from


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
    thresholds = thresholds_from(request.thresholds).thresholds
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
    terms_of = terms_by_series(thresholds)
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
        notes=notes.about_estimate(results, unpriced_runs),
    )


def _asked_for(request: EstimateRequest, diff: SetupDiff, month: Month, terms: Terms) -> SetupDiff:
    diff = structs.replace(diff, added_tokens=diff.added_tokens + request.added_tokens)
    if request.model:
        if terms.prices.rates(model_named(request.model, month.runs, terms.prices)) is None:
            raise InputError(f"no price is known for {code(request.model)}; add it under `prices` in the thresholds")
        diff.model = ModelSwitch(None, request.model, "")
    return diff


def _estimate_of(series: str, repository: str | None, month: Month, diff: SetupDiff, terms: Terms) -> SeriesEstimate:
    ratio: float | None = 1
    text = notes.nothing_to_price(series)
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
