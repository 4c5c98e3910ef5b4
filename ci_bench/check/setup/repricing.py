"""Estimates what a diff will cost, by repricing real runs with another model or a longer prompt."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

from ci_bench.check.diff import ModelSwitch, SetupDiff, matches_model
from ci_bench.check.pace import RecentMonth
from ci_bench.check.prices import TYPICAL_TOKENS, PriceList, Rates, read_tokens, sum_tokens
from ci_bench.check.setup.comparison import describe_servers, list_names
from ci_bench.core import figures
from ci_bench.core.run import Run
from ci_bench.core.text import code, listed

_MIN_RATIO = 0.05  # text that a diff removes may never have been loaded, so the cost must not fall to zero

# Real bills over what list prices predicted, in 27 switches between two models of one maker (the OpenHands Index).
# A more expensive model tends to need fewer tokens.
_SPREAD_AT_SAME_PRICE, _SPREAD_AT_HIGHER_PRICE = (1 / 1.8, 1.8), (0.35, 1.35)
_CLEARLY_HIGHER_PRICE = 1.6

HOW_TO_MEASURE = "`ci-bench trial` or `ci-bench compare`"


class _PricedSwitch(NamedTuple):
    ratio: float  # for the same tokens
    low: float
    high: float
    price_ratio: float | None  # for the share of the cost that moves to the new model; None if none does


class PricedDiff(Struct, kw_only=True):
    """A ratio is the new cost over the old, and None if no part of the diff can be priced."""

    diff: SetupDiff
    run_ratio: float | None  # of one run, if a new model needs the same tokens
    ratio: float | None  # the same for the job's bill, which a new schedule changes too
    bill_range: tuple[float, float] | None = None
    tokens_ratio: float | None
    priced_model: str | None  # the model that the switch was priced with, if it could be
    price_ratio: float | None  # per token; None unless that model is new to the job
    missing_rates: Sequence[str]  # those that the user's `prices` lack for the new model

    @property
    def has_unpriced_model(self) -> bool:
        return self.diff.may_switch_model or (self.diff.model is not None and self.priced_model is None)

    def describe(self, series: str | None, month: RecentMonth) -> str:
        parts = self.what_changes(series), self.what_it_costs(month), self.how_to_measure()
        return " ".join(filter(None, parts))

    def what_changes(self, series: str | None) -> str:
        job = figures.job_name(series)
        actions = listed(self._actions(job))
        return f"This change {actions}." if actions else f"This change alters the setup of {job}."

    def what_it_costs(self, month: RecentMonth) -> str:
        sentences = []
        if (ratios := self.bill_range) and ratios != (1, 1):
            effect = figures.format_effect(ratios, list(map(month.extra_usd, ratios)))
            is_switch = self.price_ratio is not None
            sentences.append(
                describe_likely_bill(effect) if is_switch else f"The job's bill will change by an estimated {effect}."
            )
        if self.diff.added_tokens and not self.diff.agent_is_known:
            sentences.append("The tokens count only if the job's agent loads those files.")
        if unpriced := self._unpriced_parts():
            sentences.append(f"ci-bench cannot price {'; nor '.join(unpriced)}.")
        return " ".join(sentences)

    def how_to_measure(self) -> str:
        has_new_model = self.price_ratio is not None or (self.diff.model and self.bill_range is None)
        return f"Measure cost and success with {HOW_TO_MEASURE}." if has_new_model else ""

    def advice(self) -> str:
        sentences = []
        if self.how_to_measure():
            sentences.append("Before you merge, try both models on about 20 real tasks with `ci-bench trial`.")
        if self.diff.runs_ratio > 1:
            sentences.append("Check that the job needs to run that often.")
        if self.diff.added_tokens > 0:
            sentences.append("Move rarely needed instructions to a file that the agent opens only when it needs them.")
        if self.diff.new_servers:
            sentences.append(
                "Watch the first runs after the merge, since a server's tools can be sent with every call."
            )
        return " ".join(sentences)

    def _actions(self, job: str) -> list[str]:
        diff, actions = self.diff, []
        if diff.runs_ratio != 1:
            actions.append(f"runs {job} {figures.format_how_often(diff.runs_ratio)}")
        if diff.added_tokens:
            tokens = f"about {figures.format_estimate(abs(diff.added_tokens))} tokens"
            if self.tokens_ratio and (diff.model or diff.may_switch_model or actions):
                tokens += f" ({figures.format_change(self.tokens_ratio)} in cost)"
            change = f"adds {tokens} to" if diff.added_tokens > 0 else f"takes {tokens} off"
            actions.append(f"{change} every run of {job}")
        if diff.model:
            actions.append(f"switches {'it' if actions else job} {self._describe_models(diff.model)}")
        return actions

    def _describe_models(self, names: ModelSwitch) -> str:
        before = code(names.before) if names.before else "the agent's default model"
        after = code(names.after) if names.after else "the agent's default model"
        if self.priced_model and self.priced_model != names.after:
            after += f" (taken as {code(self.priced_model)})"
        if self.price_ratio is not None:
            after += f", which costs {figures.format_more_or_less(self.price_ratio)} per token"
        elif self.priced_model:
            after += ", the model that it uses already"
        return f"from {before} to {after}" if names.file else f"to {after}"

    def _unpriced_parts(self) -> list[str]:
        diff, parts = self.diff, []
        if diff.added_tokens and self.tokens_ratio is None:
            parts.append("those tokens, since no earlier run records its calls")
        if self.missing_rates:
            parts.append(f"the switch, since your `prices` lack {listed(list(map(code, self.missing_rates)))}")
        elif diff.model and self.priced_model is None:
            parts.append("the switch, for lack of a price or of earlier runs")
        if servers := diff.new_servers:
            parts.append(f"{describe_servers(servers)}, which {'is' if len(servers) == 1 else 'are'} new")
        if diff.changed_triggers:
            parts.append(f"how often it runs, after the change to {list_names(diff.changed_triggers)}")
        if diff.unreadable:
            parts.append(f"{list_names(diff.unreadable)}, which could not be read in full")
        if diff.unpriced_paths:
            effect = ", which may switch the model" if diff.may_switch_model else ""
            parts.append(f"the changes to {list_names(diff.unpriced_paths)}{effect}")
        return parts


def describe_likely_bill(effect: str) -> str:
    return f"The job's bill is likely to change by {effect}. The range is wide because token use varies by model."


def bill_range(price_ratio: float) -> tuple[float, float]:
    """Returns the likely range of the new bill over the old, for a model at `price_ratio` times the old price."""
    if price_ratio == 0:
        return 0, 0
    if price_ratio < 1:
        low, high = bill_range(1 / price_ratio)
        return 1 / high, 1 / low
    weight = min(1, math.log(price_ratio, _CLEARLY_HIGHER_PRICE))
    low, high = (
        price_ratio * same ** (1 - weight) * higher**weight
        for same, higher in zip(_SPREAD_AT_SAME_PRICE, _SPREAD_AT_HIGHER_PRICE, strict=True)
    )
    return low, high


def price_diff(diff: SetupDiff, runs: Sequence[Run], prices: PriceList) -> PricedDiff:
    """Prices the diff on `runs`, which are the job's recent work."""
    tokens_ratio = ratio_with_added_tokens(runs, diff.added_tokens, prices) if diff.added_tokens else None
    new_model = switch = None
    missing_rates = []
    if diff.model and diff.model.after is not None:
        old_model, new_model = prices.resolve_switch(diff.model.before, diff.model.after, used_models(runs))
        missing_rates = prices.missing_rates(new_model, sum_tokens(runs) or TYPICAL_TOKENS)
        if not missing_rates and (new_rates := prices.rates(new_model)):
            switch = _price_switch(runs, old_model, new_model, new_rates, prices)
    run_ratio = switch.ratio * (tokens_ratio or 1) if switch else tokens_ratio
    without_switch = (tokens_ratio or 1) * diff.runs_ratio
    is_priced = run_ratio is not None or diff.runs_ratio != 1
    ratio, low, high, price_ratio = switch or (1, 1, 1, None)
    priced = PricedDiff(
        diff=diff,
        run_ratio=run_ratio,
        ratio=ratio * without_switch if is_priced else None,
        tokens_ratio=tokens_ratio,
        priced_model=new_model if switch else None,
        price_ratio=price_ratio,
        missing_rates=missing_rates,
    )
    if is_priced and not priced.has_unpriced_model:
        priced.bill_range = low * without_switch, high * without_switch
    return priced


def used_models(runs: Sequence[Run]) -> list[str]:
    """Returns the runs' models, the most common first."""
    return [model for model, _ in Counter(run.model for run in runs if run.model).most_common()]


def ratio_with_added_tokens(runs: Sequence[Run], added: float, prices: PriceList) -> float | None:
    """Returns the new cost over the old. An added token is cached once, and then read by each later call."""

    def reprice(run: Run) -> float | None:
        calls, tokens = count_model_calls(run), read_tokens(run)
        if calls is None:
            return None
        if tokens is None:
            rates, cost = prices.rates(run.model, TYPICAL_TOKENS), run.value("cost_usd")
            if rates is None:
                return None
            first, later = rates.cache_write, rates.cache_read
        else:
            rates = prices.rates_or_typical(run.model, tokens)
            cost = rates.cost(tokens)
            first = rates.cache_write if tokens.cache_write else rates.input
            later = rates.cache_read if tokens.cache_read else first
        extra = added * (first + (calls - 1) * later) / 1e6
        return max(_MIN_RATIO, 1 + extra / cost) if cost else None

    ratios = [(run, ratio) for run in runs if (ratio := reprice(run)) is not None]
    return _mean_by_cost(ratios) if ratios else None


def count_model_calls(run: Run) -> float | None:
    """Assumes that each tool call needed a model call, if the run does not record those."""
    if calls := run.value("model_calls"):
        return max(1, calls)
    tool_calls = run.value("tool_calls")
    return None if tool_calls is None else tool_calls + 1


def _price_switch(
    runs: Sequence[Run], old_model: str | None, new_model: str, new: Rates, prices: PriceList
) -> _PricedSwitch | None:
    """Replaces each run's main model, and keeps its side models. A run that cannot be repriced is left out.

    If `old_model` is given, only its runs change. If no run has it, the history predates the base branch's move to
    that model, so its rates are used for every run.
    """
    is_in_use = old_model is not None and any(matches_model(old_model, run.model) for run in runs)
    old = None if is_in_use else prices.rates(old_model, sum_tokens(runs))

    def reprice(run: Run) -> tuple[float, float] | None:
        """Returns the share of the run's cost that gets the new price, and that price over the old."""
        if old_model and is_in_use and not matches_model(old_model, run.model):
            return 0, 1
        tokens, cost = read_tokens(run), run.value("cost_usd")
        before = old or prices.rates(run.model, tokens)
        if before is None:
            return (1, new.cost(tokens) / cost) if tokens and cost else None
        work = tokens or TYPICAL_TOKENS
        if not before.cost(work):
            return None
        use = (run.models or {}).get(run.model or "")
        main_share = min(1, use.cost_usd / cost) if use and use.cost_usd and cost else 1
        return main_share, new.cost(work) / before.cost(work)

    repriced = [(run, *found) for run in runs or [Run(id="typical")] if (found := reprice(run))]
    if not repriced:
        return None
    ratio = _mean_by_cost([(run, 1 + share * (price - 1)) for run, share, price in repriced])
    # Another name for the same model may have another price, but needs the same tokens.
    moved = [
        (run, 0 if matches_model(new_model, old_model if old else run.model) else share, price)
        for run, share, price in repriced
    ]
    moved_share = _mean_by_cost([(run, share) for run, share, _ in moved])
    if not moved_share:
        return _PricedSwitch(ratio, ratio, ratio, None)
    price_ratio = _mean_by_cost([(run, share * price) for run, share, price in moved]) / moved_share
    low, high = (ratio + moved_share * (end - price_ratio) for end in bill_range(price_ratio))
    return _PricedSwitch(ratio, low, high, price_ratio)


def _mean_by_cost(values: list[tuple[Run, float]]) -> float:
    """Weights each value by its run's cost, or all equally if no run has a cost."""
    weighted = [(run.value("cost_usd") or 0, value) for run, value in values]
    if not any(cost for cost, _ in weighted):
        return sum(value for _, value in weighted) / len(weighted)
    return sum(cost * value for cost, value in weighted) / sum(cost for cost, _ in weighted)
