"""Finds token counts and costs that no reader has taken, so that they can be named rather than lost."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

from ci_bench.text import parse
from ci_bench.text.escape import code
from ci_bench.text.phrases import listed

_FIGURE_IN_TEXT = re.compile(r"""(?i)(tokens?|token_?count|cost|usd)\\?["']\s*:\s*[\d{]""")
_FIGURE = re.compile(r"(^|_)(tokens?|toks?|usage|cached?|costs?|usd|dollars|cents|credits|spend|spent|price)(_|$)")
# Settings, rates and ids that have such a word in their name.
_NO_FIGURE = re.compile(
    r"(^|_)(max|min|limits?|budget|remaining|window|per|rate|ratio|percent|pct|ttl|ms|seconds|time|at|id|index"
    r"|cpu|memory|disk|hits?|misses|arguments|args|parameters|params)(_|$)"
)
_FIELD_NAME = re.compile(r"[A-Za-z_][\w.-]{0,60}")
_DEEPEST = 5
_MOST_NAMED = 8


def shows_a_figure(text: str) -> bool:
    """Whether text that is no valid JSON looks as if it had been a record with usage."""
    return ":" in text and _FIGURE_IN_TEXT.search(text) is not None


def figure_fields(value: object, path: str = "", depth: int = 0) -> Iterator[str]:
    """The dotted paths of the fields that hold an amount of tokens or money."""
    if isinstance(value, dict) and depth < _DEEPEST:
        for name, item in value.items():
            if _FIELD_NAME.fullmatch(name):
                yield from figure_fields(item, f"{path}.{name}" if path else name, depth + 1)
    elif isinstance(value, list) and depth < _DEEPEST:
        for item in value:
            if isinstance(item, dict):
                yield from figure_fields(item, path, depth + 1)
    elif names_a_figure(path) and _is_an_amount(value):
        yield path


@lru_cache(maxsize=1024)
def names_a_figure(name: str) -> bool:
    words = parse.snake_case(name)
    return bool(_FIGURE.search(words)) and not _NO_FIGURE.search(words)


def named(fields: Iterable[str]) -> str:
    return listed([code(field) for field in sorted(fields)[:_MOST_NAMED]])


def advice_on_unread(format: str) -> str:
    if format == "steps":
        return "To count a field, map it under `fields` in thresholds.yaml, as in `fields: {tokens_in: usage.prompt}`"
    return "If that is spend of its own, write it to another file as a step log, and map it under `fields`"


def _is_an_amount(value: object) -> bool:
    try:
        return parse.number(value) > 0
    except ValueError:
        return False
