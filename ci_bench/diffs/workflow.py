"""A CI workflow's file: which of its jobs belong to a series, and which models they name."""

import re
from collections.abc import Iterator
from typing import Any

import yaml

from ci_bench.config.loading import Mistake, check_size
from ci_bench.diffs.change import FileAt, Unreadable, text_at

Node = dict[str, Any]
_MODEL_KEY = re.compile(r"(?i)((anthropic|claude|codex|openai|gemini|opencode)_)?model")
_VALUE = r"""["']?(\$\{\{[^}]{0,200}\}\}|\$\{?\w+\}?|\w[\w./:@\[\]-]*)"""
_IN_TEXT = (
    re.compile(rf"(?<![\w-])--model[= \t]+{_VALUE}"),
    re.compile(rf"\b(?:codex|gemini|opencode)\b[^\n]{{0,300}}?\s-m[= \t]+{_VALUE}"),
    re.compile(
        rf"""(?<![\w-])(?:model|ANTHROPIC_MODEL|GEMINI_MODEL)"?(?:=|(?<=")\s*:\s*(?:\{{\s*"name"\s*:\s*)?){_VALUE}"""
    ),
)
_ARGUMENTS = ("claude_args", "codex-args", "settings", "claude_env", "args")  # inputs that can hold a model's name
_VARIABLE = re.compile(r"\$\{\{\s*env\.(\w+)\s*\}\}|\$\{?(\w+)\}?")
_MATRIX_VALUE = re.compile(r"\$\{\{\s*matrix\.([\w-]+)\s*\}\}")
_FALLBACK = re.compile(r"\$\{\{.*\|\|\s*'([^']+)'\s*\}\}")
_AN_AGENT = re.compile(r"(?i)claude|codex|gemini|opencode")


class Workflow:
    """A file that does not exist has no jobs. GitLab's jobs stand at the top level, and have a `script`."""

    def __init__(self, file_at: FileAt, path: str) -> None:
        text = text_at(file_at, path) or ""
        try:
            check_size(text.encode())
            self._root = _node(yaml.load(text, yaml.BaseLoader))  # this loader builds only text, lists and dicts
        except (yaml.YAMLError, Mistake, ValueError, OverflowError):
            raise Unreadable(path) from None
        self._name = self._root.get("name") or path
        jobs = _node(self._root.get("jobs")) or self._root
        self.jobs: dict[str, Node] = {id: job for id, job in jobs.items() if isinstance(job, dict)}

    def jobs_of(self, series: str) -> list[str]:
        """The jobs whose gate names the series, or that have it as their default name."""

        def belongs(id: str, job: Node) -> bool:
            names = [str(_node(step.get("with")).get("series") or "") for step in _gates(job)]
            return series in names or series == id or f"{series}/".startswith(f"{self._name}/{id}/")

        return [id for id, job in self.jobs.items() if belongs(id, job)]

    @property
    def has_a_gate(self) -> bool:
        return any(
            _node(step.get("with")).get("mode") != "estimate" for job in self.jobs.values() for step in _gates(job)
        )

    def agent_jobs(self, ids: list[str]) -> list[str]:
        """Those of the jobs that run an agent. If none does, the agent ran in a job that they need."""
        needed = [need for id in ids for need in _items(self.jobs.get(id, {}).get("needs")) if isinstance(need, str)]
        for candidates in (ids, needed):
            found = [id for id in candidates if id in self.jobs and self._runs_an_agent(self.jobs[id])]
            if found:
                return found
        return []

    def models(self, ids: list[str]) -> list[str]:
        return list(dict.fromkeys(model for id in ids for model in self._models(self.jobs.get(id, {}))))

    def _runs_an_agent(self, job: Node) -> bool:
        commands = (f"{step.get('uses', '')} {step.get('run', '')}" for step in _agent_steps(job))
        return any(map(_AN_AGENT.search, commands)) or bool(self._models(job))

    def _models(self, job: Node) -> list[str]:
        """A step's own arguments override the variables."""
        shared = _variables(self._root) | _variables(job)
        in_arguments, in_variables = [], []
        for step in _agent_steps(job):
            variables = shared | _variables(step)
            in_arguments += [model for name in _named_by(step) for model in _resolved(name, variables, job)]
            names = (name for key, name in variables.items() if _MODEL_KEY.fullmatch(key))
            in_variables += [model for name in names for model in _resolved(name, variables, job)]
        return in_arguments or in_variables


def _node(value: object) -> Node:
    return value if isinstance(value, dict) else {}


def _items(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _steps(job: Node) -> list[Node]:
    """A job that calls a reusable workflow is one step, and so is each line of a GitLab script."""
    if "script" in job:
        return [{"run": line} for line in _items(job["script"])]
    if "uses" in job:
        return [job]
    return [step for step in _items(job.get("steps")) if isinstance(step, dict)]


def _is_a_gate(step: Node) -> bool:
    return bool(re.search(r"(^|/)ci-bench(@|/?$)", str(step.get("uses", ""))))


def _gates(job: Node) -> list[Node]:
    return list(filter(_is_a_gate, _steps(job)))


def _agent_steps(job: Node) -> list[Node]:
    """Our own input `model` only says how to price a session."""
    return [step for step in _steps(job) if not _is_a_gate(step)]


def _variables(node: Node) -> dict[str, str]:
    variables = _node(node.get("env")) | _node(node.get("variables"))
    return {key: value for key, value in variables.items() if isinstance(value, str)}


def _named_by(step: Node) -> Iterator[str]:
    inputs = {key: value for key, value in _node(step.get("with")).items() if isinstance(value, str)}
    yield from (value for key, value in inputs.items() if _MODEL_KEY.fullmatch(key))
    for text in (step.get("run"), *map(inputs.get, _ARGUMENTS)):
        lines = text.replace("\\\n", " ").split("\n") if isinstance(text, str) else []
        command = "\n".join(line for line in lines if not re.match(r"\s*(#|ci-bench\s)", line))
        for pattern in _IN_TEXT:
            yield from pattern.findall(command)


def _resolved(name: str, variables: dict[str, str], job: Node) -> list[str]:
    """What the file itself says that a name stands for. Any other expression stays as it is, and has no price."""
    name = name.strip()
    variable = _VARIABLE.fullmatch(name)
    if variable:
        name = variables.get(variable[1] or variable[2], name).strip()
    in_matrix, fallback = _MATRIX_VALUE.fullmatch(name), _FALLBACK.fullmatch(name[:300])
    if in_matrix:
        matrix = _node(_node(job.get("strategy")).get("matrix"))
        values = _items(matrix.get(in_matrix[1])) + [
            _node(leg).get(in_matrix[1]) for leg in _items(matrix.get("include"))
        ]
        return [value for value in values if isinstance(value, str)] or [name]
    if fallback:
        return [fallback[1]]
    return [name] if name else []
