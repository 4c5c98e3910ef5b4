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
from ci_bench.core.figures import format_effect, format_more_or_less
from ci_bench.core.run import DiffEffect
from ci_bench.core.text import capitalize, code, counted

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
        what_changed=priced.what_changes(series),
        what_it_costs=priced.what_it_costs(month),
        advice=priced.how_to_measure() if status == "pass" else priced.advice(),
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
    what_changed, advice = _describe_change(change)
    what_it_costs, how_to_measure = _describe_effect(change, monthly_usd), _how_to_measure(change)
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
        text=f"{what_changed} {what_it_costs} {how_to_measure}".strip(),
        what_changed=what_changed,
        what_it_costs=what_it_costs,
        advice=how_to_measure if status == "pass" else f"{advice} {how_to_measure}".strip(),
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
    ratios = _likely_range(change)
    effect = format_effect(ratios, [monthly_usd * (end - 1) / (change.ratio - 1) for end in ratios if monthly_usd])
    if _is_model_switch(change):
        extent = "" if change.is_lasting else ", so far in this run only"
        return f"A token costs {format_more_or_less(change.ratio)}{extent}. {describe_likely_bill(effect)}"
    if change.is_lasting:
        return f"The job's bill changes by {effect}."
    return f"The same work cost {format_more_or_less(change.ratio)}, so far in this run only."


def _how_to_measure(change: SetupChange) -> str:
    if not _is_model_switch(change):
        return ""
    # An accepted run was made on its pull request, before the job switched.
    dates = [run.date for run in change.split.since if run.date and not run.accepted]
    how = f"`ci-bench compare --split-at {dates[0]:%Y-%m-%d}`" if len(dates) >= _MIN_RUNS_TO_COMPARE else HOW_TO_MEASURE
    return f"Measure cost and success with {how}."


def _describe_change(change: SetupChange) -> tuple[str, str]:
    """Returns what changed, and the advice."""
    since, differences, accepted_by = change.split.since, change.differences, change.accepted_by
    if change.kind == "price":
        text, advice, differences = _describe_price_change(change)
    elif change.kind == "cache":
        text = describe_cache_change(change.before, change.after)
        advice = "Check that prompt caching is on, and that the start of the prompt is the same in every call."
    elif change.kind == "opening":
        size = describe_size_change(change.before, change.after)
        text = f"the agent's starting prompt, which is sent again with every call, {size}"
        advice = "Load fewer tools, or shorten the instructions and the prompt."
    else:
        text = f"each of the last {len(since) + 1} runs cost {'more' if change.ratio > 1 else 'less'} than was usual"
        advice = "Look at what was merged or upgraded just before those runs."
    has_likelier_cause = change.kind == "price" or (change.kind == "opening" and differences.servers)
    if differences.version and not has_likelier_cause:
        advice = f"Pin the agent to version {code(differences.version[0])}, and see whether the cost goes back."

    if since and accepted_by is None and change.kind != "step":
        text += f", {counted(len(since), 'run')} ago"
        if since[0].date:
            text += f" ({since[0].date:%Y-%m-%d})"
    text += f".{describe_differences(differences)}"
    if accepted_by and accepted_by.pull_request:
        text += f" It was accepted on pull request {accepted_by.pull_request}."
    elif accepted_by:
        text += " It was accepted."
    return capitalize(text), advice


def _describe_price_change(change: SetupChange) -> tuple[str, str, Differences]:
    """Returns the main clause, the advice, and the other differences that are worth mentioning."""
    found = change.differences
    if found.model:
        advice = f"To go back, name {code(found.model[0])} in the workflow."
        return describe_switch("model", *found.model), advice, Differences(version=found.version, tier=found.tier)
    if found.tier:
        return describe_switch("price tier", *found.tier), "Check that the job needs this price tier.", Differences()
    text = f"the same tokens on the same model became {'more expensive' if change.ratio > 1 else 'cheaper'}"
    return text, "Check the model's price and tier, and whether the run paid for more than tokens.", found
