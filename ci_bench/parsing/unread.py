"""Finds token counts and costs that no reader has taken, so that they can be named rather than lost."""

import re
from collections.abc import Container, Iterable, Iterator

from ci_bench.core import parse
from ci_bench.core.parse import names_a_figure
from ci_bench.core.text import code, listed

_FIGURE_IN_TEXT = re.compile(r"""(?i)(tokens?|token_?count|cost|usd)\\?["']\s*:\s*[\d{]""")
_FIELD_NAME = re.compile(r"[A-Za-z_][\w.-]{0,60}")
# The keys within these are the words of a model or a tool, and must stay out of the log.
_CONTENTS = ("content", "input", "output", "choices", "messages", "tool_input", "tool_output", "observation")
_DEEPEST = 5
_MOST_NAMED = 8


def shows_a_figure(text: str) -> bool:
    """Whether text that is no valid JSON looks as if it had been a record with usage."""
    return ":" in text and _FIGURE_IN_TEXT.search(text) is not None


def figure_fields(record: object) -> set[str]:
    return {path for path, _ in figures_in(record)}


def figures_in(value: object, path: str = "", without: Container[str] = ()) -> Iterator[tuple[str, float]]:
    """The amounts of tokens or money in a record, each with its dotted path."""
    if path in without or path.count(".") > _DEEPEST:
        return
    if isinstance(value, dict):
        for name, item in value.items():
            holds_text = name in _CONTENTS and isinstance(item, dict | list) and not names_a_figure(path)
            if _FIELD_NAME.fullmatch(name) and not holds_text:
                yield from figures_in(item, f"{path}.{name}" if path else name, without)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, dict):
                yield from figures_in(item, f"{path}.{index}", without)
    elif names_a_figure(path) and is_an_amount(value):
        yield path, parse.number(value)


def named(fields: Iterable[str]) -> str:
    return listed([code(field) for field in sorted(fields)[:_MOST_NAMED]])


def is_an_amount(value: object) -> bool:
    try:
        return parse.number(value) > 0
    except ValueError:
        return False
