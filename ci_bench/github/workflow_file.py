"""A CI workflow's file: which of its jobs belong to a series, and which models they name."""

import re
from collections.abc import Iterator
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import yaml

from ci_bench.config.loading import Mistake, check_size
from ci_bench.core.change import FileAt, Unreadable, text_at
from ci_bench.core.parse import lookup

Node = dict[str, Any]
_MODEL_KEY = re.compile(r"(?i)((anthropic|claude|codex|openai|gemini|opencode)_)?model")
_VALUE = r"""["']?(\$\{\{[^}]{0,200}\}\}|\$\{[^}]{1,200}\}|\$\w+|\w[\w./:@\[\]-]*)"""
_IN_TEXT = (
    re.compile(rf"(?<![\w-])--model[= \t]+{_VALUE}"),
    re.compile(rf"\b(?:codex|gemini|opencode)\b[^\n]{{0,300}}?\s-m[= \t]+{_VALUE}"),
    re.compile(
        rf"""(?<![\w-])(?:model|ANTHROPIC_MODEL|GEMINI_MODEL)"?(?:=|(?<=")\s*:\s*(?:\{{\s*"name"\s*:\s*)?){_VALUE}"""
    ),
)
_ARGUMENTS = ("claude_args", "codex-args", "settings", "claude_env", "args")  # inputs that can hold a model's name
_VARIABLE = re.compile(r"\$\{\{\s*env\.(?P<env>\w+)\s*\}\}|\$\{?(?P<shell>\w+)(?::-(?P<default>[^}]+))?\}?")
_ASSIGNMENT = re.compile(rf"(?<![\w-])([A-Z_]+)={_VALUE}")
_INPUT = re.compile(r"\$\{\{\s*(?:github\.event\.)?inputs\.([\w-]+)\s*\}\}")
_MATRIX_VALUE = re.compile(r"\$\{\{\s*matrix\.([\w-]+)\s*\}\}")
_FALLBACK = re.compile(r"\$\{\{.*\|\|\s*'([^']+)'\s*\}\}")
_AN_AGENTS_ACTION = re.compile(r"(?i)claude|codex|gemini|opencode")
_AN_AGENTS_COMMAND = re.compile(r"(?<![\w.-])(claude(-code)?|codex|gemini(-cli)?|opencode(-ai)?)(?![\w./-])")


class Workflow:
    """A file that does not exist has no jobs. GitLab's jobs stand at the top level, and have a `script`."""

    def __init__(self, file_at: FileAt, path: str) -> None:
        text = text_at(file_at, path) or ""
        try:
            self._root = _parsed(text)
        except (yaml.YAMLError, Mistake, ValueError, OverflowError):
            raise Unreadable(path) from None
        self._name = self._root.get("name") or path
        jobs = as_node(self._root.get("jobs")) or self._root
        self.jobs: dict[str, Node] = {id: job for id, job in jobs.items() if isinstance(job, dict)}

    def jobs_of(self, series: str) -> list[str]:
        """The jobs whose gate names the series, or that have it as their default name."""

        def belongs(id: str, job: Node) -> bool:
            names = [str(as_node(step.get("with")).get("series") or "") for step in _gates(job)]
            globs = (re.sub(r"\$\{\{.*?\}\}", "*", name[:300]) for name in names)
            is_named = series in names or any(fnmatchcase(series, glob) for glob in globs if glob.strip("*"))
            return is_named or series == id or f"{series}/".startswith(f"{self._name}/{id}/")

        return [id for id, job in self.jobs.items() if belongs(id, job)]

    @property
    def has_a_gate(self) -> bool:
        return any(
            as_node(step.get("with")).get("mode") != "estimate" for job in self.jobs.values() for step in _gates(job)
        )

    def agent_jobs(self, ids: list[str]) -> list[str]:
        """Those of the jobs that run an agent. If none does, the agent ran in a job that they need."""
        needed = [need for id in ids for need in as_list(self.jobs.get(id, {}).get("needs")) if isinstance(need, str)]
        for candidates in (ids, needed):
            found = [id for id in candidates if id in self.jobs and self._runs_an_agent(self.jobs[id])]
            if found:
                return found
        return []

    def models(self, ids: list[str]) -> list[str]:
        return list(dict.fromkeys(model for id in ids for model in self._models(self.jobs[id])))

    def prompt_bytes(self, ids: list[str]) -> int:
        prompts = (as_node(step.get("with")).get("prompt") for id in ids for step in _agent_steps(self.jobs[id]))
        return sum(len(prompt.encode(errors="replace")) for prompt in prompts if isinstance(prompt, str))

    def agent_setup(self, ids: list[str]) -> list[object]:
        """For comparing: all that the agents are started with, but for their prompts, which have a price."""
        parts: list[object] = []
        for job in (self.jobs[id] for id in ids):
            parts += [_variables(self._root) | _variables(job), job.get("strategy")]
            for step in _agent_steps(job):
                parts += [
                    step.get("uses"),
                    step.get("run"),
                    step.get("env"),
                    as_node(step.get("with")) | {"prompt": ""},
                ]
        return parts

    def _runs_an_agent(self, job: Node) -> bool:
        return any(map(is_a_known_agent, _agent_steps(job))) or bool(self._models(job))

    def _models(self, job: Node) -> list[str]:
        """A step's own arguments override the variables."""
        shared = _variables(self._root) | _variables(job)
        in_arguments, in_variables = [], []
        for step in _agent_steps(job):
            variables = shared | _variables(step) | dict(_ASSIGNMENT.findall(str(step.get("run", ""))))
            in_arguments += [model for name in _named_by(step) for model in self._resolved(name, variables, job)]
            names = (name for key, name in variables.items() if _MODEL_KEY.fullmatch(key))
            in_variables += [model for name in names for model in self._resolved(name, variables, job)]
        return in_arguments or in_variables

    def _resolved(self, name: str, variables: dict[str, str], job: Node) -> list[str]:
        """What the file itself says that a name stands for. Any other expression stays as it is, and has no price."""
        name = name.strip()
        variable = _VARIABLE.fullmatch(name)
        if variable:
            name = variables.get(variable["env"] or variable["shell"], variable["default"] or name).strip()
        values: list[object] = []
        if found := _MATRIX_VALUE.fullmatch(name):
            matrix = as_node(as_node(job.get("strategy")).get("matrix"))
            values = as_list(matrix.get(found[1])) + [
                as_node(leg).get(found[1]) for leg in as_list(matrix.get("include"))
            ]
        elif found := _INPUT.fullmatch(name):
            values = [
                lookup(as_node(event), f"inputs.{found[1]}.default") for event in as_node(self._root.get("on")).values()
            ]
        elif found := _FALLBACK.fullmatch(name[:300]):
            values = [found[1]]
        return [value for value in values if value and isinstance(value, str)] or list(filter(None, [name]))


@lru_cache(maxsize=32)
def _parsed(text: str) -> Node:
    """One file is asked for by each series and agent, and often on both sides of a change."""
    check_size(text.encode())
    return as_node(yaml.load(text, yaml.BaseLoader))  # this loader builds only text, lists and dicts


def as_node(value: object) -> Node:
    return value if isinstance(value, dict) else {}


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def steps_of(job: Node) -> list[Node]:
    """A job that calls a reusable workflow is one step, and so is each line of a GitLab script."""
    if "script" in job:
        return [{"run": line} for line in as_list(job["script"])]
    if "uses" in job:
        return [job]
    return [step for step in as_list(job.get("steps")) if isinstance(step, dict)]


def is_a_gate(step: Node) -> bool:
    return bool(re.search(r"(^|/)ci-bench(@|/?$)", str(step.get("uses", ""))))


def _gates(job: Node) -> list[Node]:
    return list(filter(is_a_gate, steps_of(job)))


def is_a_known_agent(step: Node) -> bool:
    return bool(
        _AN_AGENTS_ACTION.search(str(step.get("uses", ""))) or _AN_AGENTS_COMMAND.search(str(step.get("run", "")))
    )


def _agent_steps(job: Node) -> list[Node]:
    """If no step runs an agent that we know, any step may run the team's own. Our gate never does."""
    steps = [step for step in steps_of(job) if not is_a_gate(step)]
    return list(filter(is_a_known_agent, steps)) or steps


def _variables(node: Node) -> dict[str, str]:
    variables = as_node(node.get("env")) | as_node(node.get("variables"))
    return {key: value for key, value in variables.items() if isinstance(value, str)}


def _named_by(step: Node) -> Iterator[str]:
    inputs = {key: value for key, value in as_node(step.get("with")).items() if isinstance(value, str)}
    yield from (value for key, value in inputs.items() if _MODEL_KEY.fullmatch(key))
    for text in (step.get("run"), *map(inputs.get, _ARGUMENTS)):
        lines = text.replace("\\\n", " ").split("\n") if isinstance(text, str) else []
        command = "\n".join(line for line in lines if not re.match(r"\s*(#|ci-bench\s)", line))
        for pattern in _IN_TEXT:
            yield from pattern.findall(command)
