"""Token counts and today's rates, for working out what the same work would cost under another setup."""

import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from ci_bench.config.thresholds import Price
from ci_bench.core.run import Run
from ci_bench.reading.price_list import find_listed_model, to_price
from ci_bench.reading.pricing import find_own_price

# Claude Code's aliases for the newest model of a family. `opusplan` uses Opus only for planning.
_FAMILY_BY_ALIAS = {
    "opus": "opus",
    "sonnet": "sonnet",
    "haiku": "haiku",
    "fable": "fable",
    "opusplan": "sonnet",
    "default": "opus",
    "best": "fable",
}
_ALIASES_FOR_ANY_FAMILY = ("default", "best")  # their family depends on the account and on the agent's version


class Tokens(NamedTuple):
    input: float
    output: float
    cache_read: float
    cache_write: float

    @property
    def uncached(self) -> float:
        return self.input + self.cache_write

    @property
    def prompt(self) -> float:
        return self.uncached + self.cache_read


class Rates(NamedTuple):
    """USD per million tokens."""

    input: float
    output: float
    cache_read: float
    cache_write: float

    def cost(self, tokens: Tokens) -> float:
        per_million = (
            self.input * tokens.input
            + self.output * tokens.output
            + self.cache_read * tokens.cache_read
            + self.cache_write * tokens.cache_write
        )
        return per_million / 1e6


# The proportions that most vendors charge. Used for a model without a price, where only ratios are needed.
TYPICAL_RATES = Rates(input=1, output=5, cache_read=0.1, cache_write=1.25)
# Roughly the proportions that a coding agent uses. Used for a history that records only costs.
TYPICAL_TOKENS = Tokens(input=1, output=15, cache_read=910, cache_write=74)


class PriceList:
    """Rates by model: the user's own, or else the public list's. That list is slow, so it loads on first use."""

    def __init__(self, user_prices: Mapping[str, Price], now: datetime) -> None:
        self.user_prices = user_prices
        self._now = now
        self._cache: dict[str, Rates | None] = {}

    def rates(self, model: str | None, work: Tokens | None = None) -> Rates | None:
        """Returns None if the model has no price, or lacks a rate that `work` needs."""
        if not model or (work and self.missing_rates(model, work)):
            return None
        if model not in self._cache:
            price = find_own_price(model, self.user_prices) or _find_list_price(model, self._now)
            self._cache[model] = _to_rates(price) if price else None
        return self._cache[model]

    def rates_or_typical(self, model: str | None, work: Tokens | None) -> Rates:
        return self.rates(model, work) or TYPICAL_RATES

    def missing_rates(self, model: str, work: Tokens) -> list[str]:
        """Returns the keys that the user's price for the model would need to price `work`."""
        price = find_own_price(model, self.user_prices)
        if price is None or price.is_free:
            return []
        return [kind for kind in ("cache_read", "cache_write") if getattr(work, kind) and getattr(price, kind) is None]

    def resolve_alias(self, name: str) -> str:
        """Returns the newest model of an alias such as `opus`, as the agent picks it. Other names stay unchanged."""
        family = self._find_family(name)
        return max(_listed_models(family), key=_parse_version, default=name) if family else name

    def resolve_switch(self, before: str | None, after: str, used_models: Sequence[str]) -> tuple[str | None, str]:
        """Resolves the aliases in a switch of models. The job's runs show what the earlier one has stood for."""
        family = self._find_family(before) if before else None
        if before is None or family is None:
            return before, self.resolve_alias(after)
        fits = (model for model in used_models if family in model.lower() or before in _ALIASES_FOR_ANY_FAMILY)
        old = next(fits, None) or self.resolve_alias(before)
        is_same_model = family == self._find_family(after) and family in old.lower()
        return old, old if is_same_model else self.resolve_alias(after)

    def _find_family(self, name: str) -> str | None:
        family = _FAMILY_BY_ALIAS.get(name.lower().partition("[")[0])
        return None if family is None or find_own_price(name, self.user_prices) else family


def read_tokens(run: Run) -> Tokens | None:
    """Returns the run's tokens by kind, or None if it does not record its prompt that way."""
    if run.input_tokens is None:
        return None
    tokens = Tokens(run.input_tokens, run.output_tokens or 0, run.cache_read_tokens or 0, run.cache_write_tokens or 0)
    return tokens if tokens.prompt >= 1 and sum(tokens) < 1e16 else None


def sum_tokens(runs: Iterable[Run]) -> Tokens | None:
    known = list(filter(None, map(read_tokens, runs)))
    return Tokens(*map(sum, zip(*known, strict=True))) if known else None


def cache_hit_rate(run: Run) -> float | None:
    """Returns the share of the prompt tokens that were read from the cache, or None if that is not recorded."""
    tokens = read_tokens(run)
    if tokens is None or run.cache_read_tokens is None:
        return None
    return tokens.cache_read / tokens.prompt


def _find_list_price(model: str, now: datetime) -> Price | None:
    """Returns the rates for a short prompt, or None unless the list has exactly this model."""
    found = find_listed_model(model)
    if found is None or found.tiers:
        return None
    price = to_price(found.model.get_prices(now))
    return price if price.input and price.output else None


def _to_rates(price: Price) -> Rates:
    """A missing rate is not used, since `PriceList.rates` refuses work that needs it."""
    cache_rates = (price.input if rate is None else rate for rate in (price.cache_read, price.cache_write))
    return Rates(price.input, price.output, *cache_rates)


def _listed_models(family: str) -> list[str]:
    from genai_prices.data_snapshot import get_snapshot

    anthropic = (provider for provider in get_snapshot().providers if provider.id == "anthropic")
    return [model.id for provider in anthropic for model in provider.models if model.id.startswith(f"claude-{family}-")]


def _parse_version(model: str) -> list[int]:
    """Returns [4, 6] for claude-sonnet-4-6."""
    return [int(number) for number in re.findall(r"\d+", model)[:2]]
