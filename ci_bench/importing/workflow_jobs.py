"""Finds a past job in its workflow's file. The API has only its display name, and neither its key nor its matrix.

A job's matrix and its expressions, worked out as GitHub does, as far as the workflow's file allows.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import islice, product
from typing import Any, NamedTuple

import yaml

from ci_bench.config.loading import Mistake, check_size
from ci_bench.core.parse import lookup
from ci_bench.github.workflow_file import Node, as_list, as_node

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


CalledFile = Callable[[str], bytes | None]  # by the `uses` that names it
CALLS = " / "  # between the names of a job that calls a workflow and of a job in that workflow
_LONGEST_NAME = 100
_DEEPEST_CALL = 10
_DECIMAL = re.compile(r"[-+]?(\d{1,15}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?")
_WORDS = {"true": "true", "false": "false", "null": None, "~": None, "": None}


class Definition(NamedTuple):
    """One leg of a job."""

    workflow: Node  # the file that holds it, which may be a called one. Empty if that could not be read
    key: str
    matrix: Node | None  # None if it is not known
    contexts: Node  # for expressions, without `matrix` and `env`
    callers: tuple[str, ...] = ()  # their keys

    @property
    def job(self) -> Node:
        return jobs_in(self.workflow).get(self.key, {})

    def contexts_in(self, step: Node) -> Node:
        variables = as_node(self.workflow.get("env")) | as_node(self.job.get("env")) | as_node(step.get("env"))
        github = self.contexts["github"] | {"job": self.key}
        contexts = self.contexts | {"matrix": self.matrix, "github": github}
        return contexts | {"env": {name: filled_in(str(text), contexts) for name, text in variables.items()}}


class _Loader(yaml.BaseLoader):
    """Builds text, but as GitHub writes a value that is not quoted: 3.10 is 3.1, and True is true."""

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str | None:  # type: ignore[override]
        text = str(node.value)
        if not isinstance(node, yaml.ScalarNode) or node.style:
            return text
        if _DECIMAL.fullmatch(text):
            return f"{float(text):.15g}"
        return _WORDS.get(text.lower(), text)


@lru_cache(maxsize=64)
def parsed(content: bytes | None) -> Node:
    """Empty if there is no such file, or if it is no workflow."""
    try:
        check_size(content or b"")
        return as_node(yaml.load(content or b"", _Loader))
    except (yaml.YAMLError, Mistake, ValueError):
        return {}


def jobs_in(workflow: Node) -> dict[str, Node]:
    return {key: job for key, job in as_node(workflow.get("jobs")).items() if isinstance(job, dict)}


def definitions_of(
    name: str, workflow: Node, contexts: Node, called_file: CalledFile, callers: tuple[str, ...] = ()
) -> list[Definition]:
    """Every leg that GitHub would show under this name. A name that is spelled out beats one that merely may fit."""
    certain: list[Definition] = []
    possible: list[Definition] = []
    for key, job in jobs_in(workflow).items():
        for own_name, rest in _splits(name) if "uses" in job else [(name, "")]:
            for leg in legs_of(job, values_shown_in(own_name)):
                definition = Definition(workflow, key, leg.values, contexts, callers)
                parts = _name_of(definition, leg)
                if _fits(own_name, parts):
                    found = _called(rest, definition, called_file) if rest else [definition]
                    (certain if len(parts) == 1 else possible).extend(found)
    return certain or possible


def guessed_from(name: str, contexts: Node, callers: tuple[str, ...] = ()) -> list[Definition]:
    """Without the file, only a name that looks like a key can be taken for one. Several values have no known order."""
    found = re.fullmatch(r"([a-z_][A-Za-z0-9_-]*)(?: \((.*)\))?", name.rpartition(CALLS)[2])
    if not found:
        return []
    values = values_shown_in(found[0])
    matrix = {"": values[0]} if values else {}
    return [Definition({}, found[1], matrix if len(values) < 2 else None, contexts, callers)]


def values_shown_in(name: str) -> list[str]:
    _, _, values = name.partition(" (")
    return values[:-1].split(", ") if values.endswith(")") else []


def _splits(name: str) -> Iterator[tuple[str, str]]:
    for found in re.finditer(CALLS, name):
        yield name[: found.start()], name[found.end() :]


def _name_of(definition: Definition, leg: Leg) -> list[str]:
    """The display name, in pieces. Between two of them stands an expression that cannot be worked out."""
    template = str(definition.job.get("name") or definition.key)
    if not EXPRESSION.search(template):
        return [f"{template} ({', '.join(leg.shown)})" if leg.shown else template]
    contexts, (first, *rest) = definition.contexts_in({}), EXPRESSION.split(template)
    parts = [first]
    for expression, text in zip(rest[::2], rest[1::2], strict=True):
        value = value_of(expression, contexts)
        if value is None:
            parts.append(text)
        else:
            parts[-1] += value + text
    return parts


def _fits(name: str, parts: list[str]) -> bool:
    if len(parts) > 1:
        return name.startswith(parts[0]) and name.endswith(parts[-1]) and all(part in name for part in parts)
    whole = parts[0].strip()
    is_cut = len(whole) > _LONGEST_NAME <= len(name)
    return name == whole or (is_cut and whole.startswith(name.removesuffix("...")))


def _called(name: str, caller: Definition, called_file: CalledFile) -> list[Definition]:
    callers = (*caller.callers, caller.key)
    workflow = parsed(called_file(str(caller.job["uses"]))) if len(callers) < _DEEPEST_CALL else {}
    if not workflow:
        return guessed_from(name, caller.contexts, callers)
    declared = as_node(lookup(workflow, "on.workflow_call.inputs"))
    given = {key: as_node(each).get("default") for key, each in declared.items()} | as_node(caller.job.get("with"))
    inputs = {key: filled_in(str(text or ""), caller.contexts_in({})) for key, text in given.items()}
    return definitions_of(name, workflow, caller.contexts | {"inputs": inputs}, called_file, callers)
