"""A job's matrix and its expressions, worked out as GitHub does, as far as the workflow's file allows."""

import json
import re
from collections.abc import Iterator
from itertools import islice, product
from typing import Any, NamedTuple

from ci_bench.diffs.workflow import Node, as_list, as_node
from ci_bench.text.parse import lookup

EXPRESSION = re.compile(r"\$\{\{\s*+((?:(?!\}\}).){0,300})\}\}")
_MOST_COMBINATIONS = 10_000
_PROPERTY = re.compile(r"[\w-]+(\.[\w-]+)+")


class Leg(NamedTuple):
    values: Node | None  # None if they are made while the workflow runs
    shown: list[str]  # in the job's default name


def legs_of(job: Node, shown_in_the_name: list[str]) -> list[Leg]:
    """A job without a matrix has one leg, with no values."""
    matrix = as_node(job.get("strategy")).get("matrix")
    if not matrix:
        return [Leg({}, [])]
    if "${{" in json.dumps(matrix):
        return [Leg(_values_from_the_name(matrix, shown_in_the_name), shown_in_the_name)]

    axes = {key: as_list(values) for key, values in as_node(matrix).items() if key not in ("include", "exclude")}
    combinations = islice(product(*axes.values()), _MOST_COMBINATIONS) if axes else ()
    originals = [dict(zip(axes, values, strict=True)) for values in combinations]
    for excluded in filter(None, map(as_node, as_list(as_node(matrix).get("exclude")))):
        originals = [values for values in originals if not _agrees(values, excluded)]
    extended, added = [dict(values) for values in originals], []
    for included in filter(None, map(as_node, as_list(as_node(matrix).get("include")))):
        on_the_axes = {key: value for key, value in included.items() if key in axes}
        fitting = [values for values in extended if _agrees(values, on_the_axes)]
        for values in fitting:
            values.update({key: value for key, value in included.items() if key not in axes})
        if not fitting:
            added.append(included)
    pairs = zip(extended + added, originals + added, strict=True)
    return [Leg(values, list(_texts_in(original))) for values, original in pairs]


def _values_from_the_name(matrix: object, shown: list[str]) -> Node | None:
    """The name has one value for each axis, unless a value is an object or holds a comma."""
    if not isinstance(matrix, dict):
        return {"": shown[0]} if len(shown) == 1 else None
    axes = [key for key in matrix if key != "exclude"]
    if "include" in axes or len(axes) != len(shown):
        return None
    return dict(zip(axes, shown, strict=True))


def _agrees(value: object, part: object) -> bool:
    if isinstance(value, dict) and isinstance(part, dict):
        return all(_agrees(value.get(key), each) for key, each in part.items())
    return value == part


def _texts_in(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts_in(item)
    elif value:
        yield str(value)


def filled_in(text: str, contexts: Node) -> str | None:
    """The text with its expressions worked out. None if one of them cannot be."""
    parts: list[Any] = EXPRESSION.split(text)
    parts[1::2] = [value_of(expression, contexts) for expression in parts[1::2]]
    return None if None in parts else "".join(parts)


def value_of(expression: str, contexts: Node) -> str | None:
    """Understands properties such as `matrix.model`, quoted text, `||` between those, and `toJSON(matrix)`."""
    if re.fullmatch(r"(?i)toJSON\(\s*matrix\s*\)\s*", expression):
        return None if contexts["matrix"] is None else json.dumps(contexts["matrix"])
    value = None
    for term in map(str.strip, expression.split("||")):
        value = _value_of_term(term, contexts)
        if value not in ("", "false", "0"):
            break
    return value


def _value_of_term(term: str, contexts: Node) -> str | None:
    if re.fullmatch(r"'[^']*'", term):
        return term[1:-1]
    if not _PROPERTY.fullmatch(term):
        return None
    value, matrix = lookup(contexts, term), contexts["matrix"]
    if value is None and term.startswith("matrix.") and matrix is not None and "" not in matrix:
        return ""  # this leg does not set it
    return value if isinstance(value, str) and "${{" not in value else None
