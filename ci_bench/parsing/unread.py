"""Finds token counts and costs that no Reader counted, so that a warning can name them."""

import re
from collections.abc import Container, Iterable, Iterator

from ci_bench.core import parse
from ci_bench.core.parse import names_a_figure
from ci_bench.core.text import code, listed

_SPEND_IN_TEXT = re.compile(r"""(?i)(tokens?|token_?count|cost|usd)\\?["']\s*:\s*[\d{]""")
_FIELD_NAME = re.compile(r"[A-Za-z_][\w.-]{0,60}")
# A model or a tool wrote the keys inside these, so they must stay out of the log.
_CONTENT_KEYS = ("content", "input", "output", "choices", "messages", "tool_input", "tool_output", "observation")
_MAX_DEPTH = 5
_MAX_NAMES_SHOWN = 8


def mentions_spend(text: str) -> bool:
    """Whether text that is not valid JSON looks like the remains of a record with usage."""
    return ":" in text and _SPEND_IN_TEXT.search(text) is not None


def spend_field_paths(record: object) -> set[str]:
    return {path for path, _ in iter_spend_fields(record)}


def iter_spend_fields(value: object, path: str = "", without: Container[str] = ()) -> Iterator[tuple[str, float]]:
    """Yield the dotted path and the value of each token count or cost in a record."""
    if path in without or path.count(".") > _MAX_DEPTH:
        return
    if isinstance(value, dict):
        for name, item in value.items():
            holds_text = name in _CONTENT_KEYS and isinstance(item, dict | list) and not names_a_figure(path)
            if _FIELD_NAME.fullmatch(name) and not holds_text:
                yield from iter_spend_fields(item, f"{path}.{name}" if path else name, without)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            if isinstance(item, dict):
                yield from iter_spend_fields(item, f"{path}.{index}", without)
    elif names_a_figure(path) and is_positive_number(value):
        yield path, parse.number(value)


def format_field_names(fields: Iterable[str]) -> str:
    return listed([code(field) for field in sorted(fields)[:_MAX_NAMES_SHOWN]])


def is_positive_number(value: object) -> bool:
    try:
        return parse.number(value) > 0
    except ValueError:
        return False
