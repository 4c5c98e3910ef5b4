"""Finds a past job in its workflow's file. The API has only its display name, and neither its key nor its matrix."""

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import NamedTuple

import yaml

from ci_bench.config.loading import Mistake, check_size
from ci_bench.diffs.workflow import Node, as_node
from ci_bench.github.past.matrix import EXPRESSION, Leg, filled_in, legs_of, value_of
from ci_bench.text.parse import lookup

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
