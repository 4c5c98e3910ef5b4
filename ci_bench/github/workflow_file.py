"""Parses a CI workflow's file, and reads its jobs, steps, matrices and expressions."""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice, product
from typing import Any, NamedTuple

import yaml

from ci_bench.config.loading import InvalidYaml, check_yaml_limits
from ci_bench.core.parse import lookup

EXPRESSION = re.compile(r"\$\{\{\s*+((?:(?!\}\}).){0,300})\}\}")
_PROPERTY = re.compile(r"[\w-]+(\.[\w-]+)+")
_DECIMAL = re.compile(r"[-+]?(\d{1,15}(\.\d*)?|\.\d+)([eE][-+]?\d{1,2})?")
_KEYWORDS = {"true": "true", "false": "false", "null": None, "~": None, "": None}
_MAX_COMBINATIONS = 10_000

# How agents appear in a workflow. A step that matches one of the first two does run an agent; a hint says it may.
_AGENT_ACTION = re.compile(r"(?i)claude|codex|gemini|opencode")
_AGENT_COMMAND = re.compile(r"(?<![\w.-])(claude(-code)?|codex|gemini(-cli)?|opencode(-ai)?)(?![\w./-])")
_AGENT_HINT = re.compile(
    r"(?i)claude|anthropic|codex|openai|gemini|copilot|opencode|qwen|aider|cline|openhands|bedrock|vertex|agent|llm"
    r"|ci-bench|\.github/workflows/"
)
SESSION_ARTIFACT_NAME = re.compile(
    r"(?i)^(usage|firewall-audit-logs)$|claude|codex|gemini|copilot|opencode|qwen|agent|session|transcript|execution"
)

YamlMap = dict[str, Any]


class MatrixLeg(NamedTuple):
    values: YamlMap | None  # None if they are only known while the workflow runs
    name_values: list[str]  # the values that GitHub shows in the job's default name


class _NormalizingLoader(yaml.BaseLoader):
    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str | None:  # type: ignore[override]
        text = str(node.value)
        if not isinstance(node, yaml.ScalarNode) or node.style:
            return text
        if _DECIMAL.fullmatch(text):
            return f"{float(text):.15g}"
        return _KEYWORDS.get(text.lower(), text)


@lru_cache(maxsize=64)
def parse_workflow(content: bytes, *, normalize: bool = False) -> YamlMap | None:
    """Builds only strings, lists and dicts. Returns None for invalid or oversized YAML.

    With `normalize`, unquoted values are spelled as GitHub prints them: 3.10 is "3.1", True is "true", null is None.
    """
    try:
        check_yaml_limits(content)
        return as_map(yaml.load(content, _NormalizingLoader if normalize else yaml.BaseLoader))
    except (yaml.YAMLError, InvalidYaml, ValueError, OverflowError):
        return None


def as_map(value: object) -> YamlMap:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def get_jobs(workflow: YamlMap) -> dict[str, YamlMap]:
    return {key: job for key, job in as_map(workflow.get("jobs")).items() if isinstance(job, dict)}


def get_steps(job: YamlMap) -> list[YamlMap]:
    """A job that calls a reusable workflow counts as one step, and so does each line of a GitLab script."""
    if "script" in job:
        return [{"run": line} for line in as_list(job["script"])]
    if "uses" in job:
        return [job]
    return [step for step in as_list(job.get("steps")) if isinstance(step, dict)]


def get_inputs(step: YamlMap) -> YamlMap:
    return as_map(step.get("with"))


def get_matrix(job: YamlMap) -> object:
    """Returns a mapping, an expression, or None."""
    return as_map(job.get("strategy")).get("matrix")


def is_ci_bench_step(step: YamlMap) -> bool:
    return bool(re.search(r"(^|/)ci-bench(@|/?$)", str(step.get("uses", ""))))


def runs_known_agent(step: YamlMap) -> bool:
    return bool(_AGENT_ACTION.search(str(step.get("uses", ""))) or _AGENT_COMMAND.search(str(step.get("run", ""))))


def mentions_no_agent(workflow_or_job: YamlMap) -> bool:
    """Returns False for a file that could not be read, since it may run anything."""
    return bool(workflow_or_job) and not _AGENT_HINT.search(json.dumps(workflow_or_job))


def expand_matrix(job: YamlMap, name_values: list[str]) -> list[MatrixLeg]:
    """Returns the job's legs. Without a matrix there is one, with no values.

    A matrix that holds an expression cannot be expanded, so its one leg is inferred from `name_values`.
    """
    matrix = get_matrix(job)
    if not matrix:
        return [MatrixLeg({}, [])]
    if "${{" in json.dumps(matrix):
        return [MatrixLeg(_infer_values(matrix, name_values), name_values)]

    matrix = as_map(matrix)
    axes = {key: as_list(values) for key, values in matrix.items() if key not in ("include", "exclude")}
    combinations = islice(product(*axes.values()), _MAX_COMBINATIONS) if axes else ()
    originals = [dict(zip(axes, values, strict=True)) for values in combinations]
    for excluded in filter(None, map(as_map, as_list(matrix.get("exclude")))):
        originals = [values for values in originals if not _contains(values, excluded)]
    extended, added = [dict(values) for values in originals], []
    for included in filter(None, map(as_map, as_list(matrix.get("include")))):
        axis_values = {key: value for key, value in included.items() if key in axes}
        matching = [values for values in extended if _contains(values, axis_values)]
        for values in matching:
            values.update({key: value for key, value in included.items() if key not in axes})
        if not matching:
            added.append(included)
    pairs = zip(extended + added, originals + added, strict=True)
    return [MatrixLeg(values, list(_flatten(original))) for values, original in pairs]


def _infer_values(matrix: object, name_values: list[str]) -> YamlMap | None:
    """A name shows one value per axis, unless a value is an object or holds a comma. An unknown axis has the key ""."""
    if not isinstance(matrix, dict):
        return {"": name_values[0]} if len(name_values) == 1 else None
    axes = [key for key in matrix if key != "exclude"]
    if "include" in axes or len(axes) != len(name_values):
        return None
    return dict(zip(axes, name_values, strict=True))


def _contains(value: object, part: object) -> bool:
    if isinstance(value, dict) and isinstance(part, dict):
        return all(_contains(value.get(key), each) for key, each in part.items())
    return value == part


def _flatten(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _flatten(item)
    elif value:
        yield str(value)


def interpolate(text: str, contexts: YamlMap) -> str | None:
    """Replaces each `${{ }}` with its value. Returns None if one of them cannot be evaluated."""
    parts: list[Any] = EXPRESSION.split(text)
    parts[1::2] = [evaluate(expression, contexts) for expression in parts[1::2]]
    return None if None in parts else "".join(parts)


def evaluate(expression: str, contexts: YamlMap) -> str | None:
    """Supports properties such as `matrix.model`, quoted text, `||` between those, and `toJSON(matrix)`."""
    if re.fullmatch(r"(?i)toJSON\(\s*matrix\s*\)\s*", expression):
        return None if contexts["matrix"] is None else json.dumps(contexts["matrix"])
    value = None
    for term in map(str.strip, expression.split("||")):
        value = _evaluate_term(term, contexts)
        if value not in ("", "false", "0"):
            break
    return value


def _evaluate_term(term: str, contexts: YamlMap) -> str | None:
    if re.fullmatch(r"'[^']*'", term):
        return term[1:-1]
    if not _PROPERTY.fullmatch(term):
        return None
    value, matrix = lookup(contexts, term), contexts["matrix"]
    if value is None and term.startswith("matrix.") and matrix is not None and "" not in matrix:
        return ""  # this leg does not set it
    return value if isinstance(value, str) and "${{" not in value else None
