"""Tokens and their prices, kind by kind: what it takes to ask what the same work would cost under another set-up."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Protocol

from ci_bench.core.run import Run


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


class PriceList(Protocol):
    def rates(self, model: str | None) -> Rates | None:
        """Today's rates: the user's own, else the list's. The list is slow to load, so ask only when it matters."""

    def model_for(self, alias: str, used_models: Sequence[str]) -> str:
        """The model that a name such as `opus` stands for. Any other name is returned as it is."""


# How most vendors weigh the kinds. It stands in for a model without a price, where only ratios are needed.
TYPICAL_RATES = Rates(input=1, output=5, cache_read=0.1, cache_write=1.25)
# Roughly what a coding agent uses. It stands in for a history that has only costs.
TYPICAL_TOKENS = Tokens(input=1, output=15, cache_read=910, cache_write=74)


def tokens_of(run: Run) -> Tokens | None:
    """None unless the run records its prompt by kind."""
    if run.input_tokens is None:
        return None
    tokens = Tokens(run.input_tokens, run.output_tokens or 0, run.cache_read_tokens or 0, run.cache_write_tokens or 0)
    return tokens if tokens.prompt >= 1 and sum(tokens) < 1e16 else None


def total_tokens_of(runs: Iterable[Run]) -> Tokens | None:
    known = list(filter(None, map(tokens_of, runs)))
    return Tokens(*map(sum, zip(*known, strict=True))) if known else None


def rates_or_typical(prices: PriceList, model: str | None) -> Rates:
    return prices.rates(model) or TYPICAL_RATES
