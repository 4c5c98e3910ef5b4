"""Estimates what a diff will cost, by repricing real runs with another model or a longer prompt."""

import math
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct

from ci_bench.check.diff import ModelSwitch, SetupDiff, matches_model
from ci_bench.check.prices import TYPICAL_TOKENS, PriceList, Rates, read_tokens, sum_tokens
from ci_bench.check.setup.comparison import describe_servers, list_names
from ci_bench.core import figures
from ci_bench.core.figures import format_usd
from ci_bench.core.run import Run
from ci_bench.core.text import code, listed

_MIN_RATIO = 0.05  # text that a diff removes may never have been loaded, so the cost must not fall to zero

# Real bills over what list prices predicted, in 27 switches between two models of one maker (the OpenHands Index).
# A more expensive model tends to need fewer tokens.
_SPREAD_AT_SAME_PRICE, _SPREAD_AT_HIGHER_PRICE = (1 / 1.8, 1.8), (0.35, 1.35)
_CLEARLY_HIGHER_PRICE = 1.6


class PricedDiff(Struct):
    diff: SetupDiff
    ratio: float | None  # the new cost over the old; None if no part of the diff can be priced
    tokens_are_priced: bool
    priced_model: str | None  # the model that the switch was priced with, if it could be
    missing_rates: Sequence[str] = ()  # those that the user's `prices` lack for the new model

    @property
    def has_unpriced_model(self) -> bool:
        return self.diff.model is not None and self.priced_model is None

    def describe(self, series: str | None, monthly_usd: float | None) -> str:
        diff, job = self.diff, figures.job_name(series)
        actions, sentences = [], []
        if diff.added_tokens > 0:
            actions.append(f"adds about {figures.format_estimate(diff.added_tokens)} tokens to every run of {job}")
        elif diff.added_tokens:
            actions.append(f"takes about {figures.format_estimate(-diff.added_tokens)} tokens off every run of {job}")
        if diff.model:
            actions.append(f"switches {job} {self._describe_models(diff.model)}")
        if actions:
            sentences.append(f"This {listed(actions)}{describe_effect(self.ratio, monthly_usd)}.")
        if self.ratio is not None:
            basis = "the diff and the job's recent runs" if diff.setup_paths else "the job's recent runs"
            sentences.append(f"That is an estimate from {basis}.")
        if diff.added_tokens and not diff.agent_is_known:
            sentences.append("It holds only if the job's agent loads those files.")
        if unpriced := self._unpriced_parts():
            lead = "Not priced" if actions else f"This changes the set-up of {job} in a way that the diff cannot price"
            sentences.append(f"{lead}: {'; '.join(unpriced)}.")
        return " ".join(sentences)

    def advice(self) -> str:
        sentences = []
        if self.diff.added_tokens > 0:
            sentences.append("Move what few runs need into a file that the agent reads on demand.")
        if self.diff.model:
            sentences.append("Keep the earlier model, unless the new one is worth its price.")
        if self.diff.new_servers:
            sentences.append("A server's tools can be sent with every call, so watch the first runs after the merge.")
        return " ".join(sentences)

    def _describe_models(self, switch: ModelSwitch) -> str:
        before = code(switch.before) if switch.before else "the agent's default model"
        after = code(switch.after) if switch.after else "the agent's default model"
        if self.priced_model and self.priced_model != switch.after:
            after += f" (taken as {code(self.priced_model)})"
        return f"from {before} to {after}" if switch.file else f"to {after}"

    def _unpriced_parts(self) -> list[str]:
        diff, parts = self.diff, []
        if diff.added_tokens and not self.tokens_are_priced:
            parts.append("those tokens, for lack of earlier runs that count their calls")
        if self.missing_rates:
            parts.append(f"the switch, since your `prices` lack {listed(list(map(code, self.missing_rates)))}")
        elif self.has_unpriced_model:
            parts.append("the switch, for lack of a price or of earlier runs")
        if servers := diff.new_servers:
            parts.append(f"{describe_servers(servers)}, which {'is' if len(servers) == 1 else 'are'} new")
        if diff.unreadable:
            parts.append(f"{list_names(diff.unreadable)}, which could not be read in full")
        if diff.unpriced_paths:
            parts.append(f"the changes to {list_names(diff.unpriced_paths)}")
        return parts


def describe_effect(ratio: float | None, monthly_usd: float | None) -> str:
    """Returns the end of a sentence, such as `: +11%, about +$38 a month`."""
    if ratio is None:
        return ""
    effect = f": {figures.format_change(ratio).replace('-', '−')}"
    if monthly_usd is not None:
        effect += f", about {format_usd(monthly_usd, 'rough', signed=True)} a month"
    return effect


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
    new_model = model_ratio = None
    missing_rates = []
    if diff.model and diff.model.after is not None:
        old_model, new_model = prices.resolve_switch(diff.model.before, diff.model.after, used_models(runs))
        missing_rates = prices.missing_rates(new_model, sum_tokens(runs) or TYPICAL_TOKENS)
        if not missing_rates and (new_rates := prices.rates(new_model)):
            model_ratio = _ratio_with_model(runs, new_rates, old_model, prices)
    ratios = [ratio for ratio in (tokens_ratio, model_ratio) if ratio is not None]
    return PricedDiff(
        diff=diff,
        ratio=math.prod(ratios) if ratios else None,
        tokens_are_priced=tokens_ratio is not None,
        priced_model=None if model_ratio is None else new_model,
        missing_rates=missing_rates,
    )


def used_models(runs: Sequence[Run]) -> list[str]:
    """Returns the runs' models, the most common first."""
    return [model for model, _ in Counter(run.model for run in runs if run.model).most_common()]


def ratio_with_added_tokens(runs: Sequence[Run], added: float, prices: PriceList) -> float | None:
    """Returns the new cost over the old. An added token is cached once, and then read by each later call."""

    def reprice(run: Run) -> float | None:
        calls, tokens = _count_model_calls(run), read_tokens(run)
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

    return _mean_ratio(runs, reprice)


def _count_model_calls(run: Run) -> float | None:
    """Assumes that each tool call needed a model call, if the run does not record those."""
    if calls := run.value("model_calls"):
        return max(1, calls)
    tool_calls = run.value("tool_calls")
    return None if tool_calls is None else tool_calls + 1


def _ratio_with_model(runs: Sequence[Run], new: Rates, old_model: str | None, prices: PriceList) -> float | None:
    """Returns the new cost over the old, with each run's main model replaced and its side models kept.

    If `old_model` is given, only its runs change. If no run has it, the history predates the base branch's move to
    that model, so its rates are used for every run.
    """
    is_in_use = old_model is not None and any(matches_model(old_model, run.model) for run in runs)
    old = None if is_in_use else prices.rates(old_model, sum_tokens(runs))
    if not runs and old and old.cost(TYPICAL_TOKENS):
        return new.cost(TYPICAL_TOKENS) / old.cost(TYPICAL_TOKENS)

    def reprice(run: Run) -> float | None:
        if old_model and is_in_use and not matches_model(old_model, run.model):
            return 1
        tokens, cost = read_tokens(run), run.value("cost_usd")
        before = old or prices.rates(run.model, tokens)
        if before is None:
            return new.cost(tokens) / cost if tokens and cost else None
        work = tokens or TYPICAL_TOKENS
        if not before.cost(work):
            return None
        use = (run.models or {}).get(run.model or "")
        main_share = min(1, use.cost_usd / cost) if use and use.cost_usd and cost else 1
        return 1 + main_share * (new.cost(work) / before.cost(work) - 1)

    return _mean_ratio(runs, reprice)


def _mean_ratio(runs: Sequence[Run], reprice: Callable[[Run], float | None]) -> float | None:
    """Weights the runs' ratios by cost, or equally if none has a cost. A run that cannot be repriced is left out."""
    weighted = [(run.value("cost_usd") or 0, ratio) for run in runs if (ratio := reprice(run)) is not None]
    if not weighted:
        return None
    if not any(cost for cost, _ in weighted):
        return sum(ratio for _, ratio in weighted) / len(weighted)
    return sum(cost * ratio for cost, ratio in weighted) / sum(cost for cost, _ in weighted)
