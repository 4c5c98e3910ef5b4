"""Today's rates by model, for asking what the same tokens would cost on another one."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime

from ci_bench.config.thresholds import Price
from ci_bench.core.rates import Rates
from ci_bench.reading.price_table import listed
from ci_bench.reading.pricing import own_price, rate_or

# Claude Code's names for the current model of a family. `opusplan` only plans with Opus.
_FAMILIES = {"opus": "opus", "sonnet": "sonnet", "haiku": "haiku", "fable": "fable", "opusplan": "sonnet"}


class TodaysPrices:
    def __init__(self, own: Mapping[str, Price], now: datetime) -> None:
        self._own, self._now = own, now
        self._rates: dict[str, Rates | None] = {}

    def rates(self, model: str | None) -> Rates | None:
        if not model:
            return None
        if model not in self._rates:
            price = own_price(model, self._own)
            self._rates[model] = _own_rates(price) if price else _list_rates(model, self._now)
        return self._rates[model]

    def model_for(self, alias: str, used_models: Sequence[str]) -> str:
        """An alias depends on the agent's version. The models that the series uses are the best sign of that."""
        family = _FAMILIES.get(alias.lower().partition("[")[0])
        if family is None or own_price(alias, self._own):
            return alias
        for model in used_models:
            if family in model.lower():
                return model
        models = _models_of(family)
        generation = _version(used_models[0])[:1] if used_models else []
        same_generation = [model for model in models if _version(model)[:1] == generation]
        return max(same_generation or models, key=_version, default=alias)


def _own_rates(price: Price) -> Rates:
    cache_read, cache_write = rate_or(price.cache_read, price.input), rate_or(price.cache_write, price.input)
    return Rates(price.input, price.output, cache_read, cache_write)


def _list_rates(model: str, now: datetime) -> Rates | None:
    """The rates for a short prompt. None unless the list has this very model."""
    found = listed(model)
    if found is None or found.is_only_similar or found.tiers:
        return None
    prices = found.model.get_prices(now)

    def rate(name: str) -> float | None:
        value = getattr(prices, name, None)
        return None if value is None else float(getattr(value, "base", value))

    input, output = rate("input_mtok"), rate("output_mtok")
    if not input or output is None:
        return None
    return Rates(input, output, rate_or(rate("cache_read_mtok"), input), rate_or(rate("cache_write_mtok"), input))


def _models_of(family: str) -> list[str]:
    from genai_prices.data_snapshot import get_snapshot

    anthropic = (provider for provider in get_snapshot().providers if provider.id == "anthropic")
    return [model.id for provider in anthropic for model in provider.models if model.id.startswith(f"claude-{family}-")]


def _version(model: str) -> list[int]:
    """[4, 6] for claude-sonnet-4-6."""
    return [int(number) for number in re.findall(r"\d+", model)[:2]]
