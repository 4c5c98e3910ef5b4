"""Words a setup finding, and says what it means for the bill."""

from collections.abc import Sequence

from ci_bench.check.diff import matches_model
from ci_bench.check.pace import RecentMonth
from ci_bench.check.report import Blame, SetupFinding, SetupStatus
from ci_bench.check.setup.accepted import effect_on_run
from ci_bench.check.setup.comparison import (
    MAX_NAMES,
    Differences,
    SetupChange,
    describe_cache_change,
    describe_differences,
    describe_size_change,
    describe_switch,
)
from ci_bench.check.setup.repricing import HOW_TO_MEASURE, PricedDiff, bill_range, describe_likely_bill
from ci_bench.core.figures import format_effect, format_more_or_less, format_usd
from ci_bench.core.run import DiffEffect
from ci_bench.core.text import code, counted

_MIN_RUNS_TO_COMPARE = 3  # since a switch; with fewer, a trial answers sooner


def describe_diff(
    priced: PricedDiff, series: str | None, month: RecentMonth, *, status: SetupStatus, accepted: bool
) -> SetupFinding:
    low, high = priced.bill_range or (None, None)
    return SetupFinding(
        kind="diff",
        series=series,
        ratio=priced.ratio,
        ratio_low=low,
        ratio_high=high,
        price_ratio=priced.price_ratio,
        runs_ratio=priced.diff.runs_ratio,
        usd_per_month=month.usd,
        monthly_usd=month.extra_usd(priced.ratio),
        status=status,
        text=priced.describe(series, month),
        advice="" if status == "pass" else priced.advice(),
        blame="this change",
        files=priced.diff.setup_paths[:MAX_NAMES],
        accepted=accepted,
        per_run=effect_on_run(priced),
    )


def describe_change(
    change: SetupChange,
    month: RecentMonth,
    *,
    status: SetupStatus,
    blame: Blame,
    accepted: bool,
    files: Sequence[str],
    overlaps: bool,
) -> SetupFinding:
    low, high = _likely_range(change)
    monthly_usd = month.extra_usd(change.ratio, change.split.since) if change.is_confirmed else None
    text, advice = _describe_change(change, monthly_usd)
    new_model = change.differences.model[1] if change.differences.model and _is_model_switch(change) else None
    return SetupFinding(
        kind=change.kind,
        ratio=change.ratio,
        ratio_low=low,
        ratio_high=high,
        price_ratio=change.ratio if new_model else None,
        usd_per_month=month.usd,
        monthly_usd=monthly_usd,
        status=status,
        text=text,
        advice="" if status == "pass" else advice,
        blame=blame,
        files=list(files[:MAX_NAMES]),
        accepted=accepted,
        overlaps=overlaps,
        is_lasting=change.is_lasting,
        per_run=DiffEffect(ratio=change.ratio, low=low, high=high, model=new_model) if new_model else None,
    )


def _is_model_switch(change: SetupChange) -> bool:
    models = change.differences.model
    return change.kind == "price" and models is not None and not matches_model(*models)


def _likely_range(change: SetupChange) -> tuple[float, float]:
    return bill_range(change.ratio) if _is_model_switch(change) else (change.ratio, change.ratio)


def _describe_effect(change: SetupChange, monthly_usd: float | None) -> str:
    """Returns the end of the finding's first sentence, and for a new model what follows from it."""
    ratios, since = _likely_range(change), change.split.since
    effect = format_effect(ratios, [monthly_usd * (end - 1) / (change.ratio - 1) for end in ratios if monthly_usd])
    extent = "" if change.is_lasting else ", so far in this run only"
    if not _is_model_switch(change):
        return f": {effect}." if change.is_lasting else f": {effect} for the same work{extent}."
    # An accepted run was made on its pull request, before the job switched.
    dates = [run.date for run in since if run.date and not run.accepted]
    how = f"`ci-bench compare --split-at {dates[0]:%Y-%m-%d}`" if len(dates) >= _MIN_RUNS_TO_COMPARE else HOW_TO_MEASURE
    return f": a token costs {format_more_or_less(change.ratio)}{extent}. {describe_likely_bill(effect, how)}"


def _describe_change(change: SetupChange, monthly_usd: float | None) -> tuple[str, str]:
    """Returns the finding's text and its advice."""
    since, differences, accepted_by = change.split.since, change.differences, change.accepted_by
    if change.kind == "price":
        text, advice, differences = _describe_price_change(change)
    elif change.kind == "cache":
        text = describe_cache_change(change.before, change.after)
        advice = "Look for a switch that turns caching off, or a prompt whose start varies."
    elif change.kind == "opening":
        size = describe_size_change(change.before, change.after)
        text = f"the first request, which every later call sends again, {size}"
        advice = "Load fewer tools, or shorten the instructions and the prompt."
    else:
        costs = f"about {format_usd(change.after)} each, against {format_usd(change.before)} before"
        text = f"the last {len(since) + 1} runs cost {costs}"
        advice = "Look at what was merged or upgraded just before them."
    has_likelier_cause = change.kind == "price" or (change.kind == "opening" and differences.servers)
    if differences.version and not has_likelier_cause:
        advice = f"Pin the agent to {code(differences.version[0])} to compare."

    if since and accepted_by is None and change.kind != "step":
        text += f", {counted(len(since), 'run')} ago"
        if since[0].date:
            text += f" ({since[0].date:%Y-%m-%d})"
    text += _describe_effect(change, monthly_usd) + describe_differences(differences)
    if accepted_by and accepted_by.pull_request:
        text += f" It was accepted on pull request {accepted_by.pull_request}."
    elif accepted_by:
        text += " It was accepted."
    return text[0].upper() + text[1:], advice


def _describe_price_change(change: SetupChange) -> tuple[str, str, Differences]:
    """Returns the main clause, the advice, and the other differences that are worth mentioning."""
    found = change.differences
    if found.model:
        advice = f"If that was not meant, name {code(found.model[0])} in the workflow."
        return describe_switch("model", *found.model), advice, Differences(version=found.version, tier=found.tier)
    if found.tier:
        return describe_switch("price tier", *found.tier), "If that was not meant, switch it back.", Differences()
    text = f"the same tokens on the same model became {'more expensive' if change.ratio > 1 else 'cheaper'}"
    return text, "Check the model's price and tier, and whether the run paid for more than tokens.", found
