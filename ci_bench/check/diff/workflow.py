"""Finds what a change does to one job's agent in the workflow files: its model, its prompt and its other inputs."""

import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ci_bench.check.diff import JobProfile, ModelSwitch, SetupDiff, matches_model
from ci_bench.check.diff.instructions import BYTES_PER_TOKEN, changed_workflows
from ci_bench.core.change import Change, FileAt, UnreadableFile, text_at
from ci_bench.core.parse import lookup
from ci_bench.github.workflow_file import (
    YamlMap,
    as_list,
    as_map,
    get_inputs,
    get_matrix,
    get_steps,
    is_ci_bench_step,
    parse_workflow,
    runs_known_agent,
)

_MODEL_KEY = re.compile(r"(?i)((anthropic|claude|codex|openai|gemini|opencode)_)?model")
_VALUE = r"""["']?(\$\{\{[^}]{0,200}\}\}|\$\{[^}]{1,200}\}|\$\w+|\w[\w./:@\[\]-]*)"""
_MODEL_ARGUMENTS = (
    re.compile(rf"(?<![\w-])--model[= \t]+{_VALUE}"),
    re.compile(rf"\b(?:codex|gemini|opencode)\b[^\n]{{0,300}}?\s-m[= \t]+{_VALUE}"),
    re.compile(
        rf"""(?<![\w-])(?:model|ANTHROPIC_MODEL|GEMINI_MODEL)"?(?:=|(?<=")\s*:\s*(?:\{{\s*"name"\s*:\s*)?){_VALUE}"""
    ),
)
_ARGUMENT_INPUTS = ("claude_args", "codex-args", "settings", "claude_env", "args")  # these can hold a model's name
_VARIABLE = re.compile(r"\$\{\{\s*env\.(?P<env>\w+)\s*\}\}|\$\{?(?P<shell>\w+)(?::-(?P<default>[^}]+))?\}?")
_ASSIGNMENT = re.compile(rf"(?<![\w-])([A-Z_]+)={_VALUE}")
_INPUT = re.compile(r"\$\{\{\s*(?:github\.event\.)?inputs\.([\w-]+)\s*\}\}")
_MATRIX_VALUE = re.compile(r"\$\{\{\s*matrix\.([\w-]+)\s*\}\}")
_FALLBACK = re.compile(r"\$\{\{.*\|\|\s*'([^']+)'\s*\}\}")


class NamedModels(NamedTuple):
    """The models that one file names, before and after the change."""

    before: list[str]
    after: list[str]
    file: str


def add_workflow_changes(diff: SetupDiff, change: Change, job: JobProfile, in_settings: NamedModels) -> None:
    """Adds the job's model, prompt and other inputs to `diff`. A workflow's model overrides that of the settings."""
    added_bytes, is_pinned = 0, False
    for path in sorted(changed_workflows(change).union(filter(None, [change.workflow]))):
        try:
            before, after = _WorkflowFile(change.before, path), _WorkflowFile(change.after, path)
        except UnreadableFile:
            if change.workflow in (None, path):
                diff.unreadable.append(path)
            continue
        old_keys, is_certain = _find_agent_jobs(before, job.series, change)
        old_keys, new_keys = _match_jobs(old_keys, before, after)

        old_models, new_models = before.models(old_keys), after.models(new_keys)
        is_pinned |= is_certain and bool(new_models)
        diff.models_in_base += old_models
        switch = None
        if old_models != new_models:
            named = NamedModels(old_models or in_settings.before, new_models or in_settings.after, path)
            switch = _find_switch(named, job.models, is_certain=is_certain)
        diff.model = diff.model or switch

        if is_certain and (added := after.prompt_bytes(new_keys) - before.prompt_bytes(old_keys)):
            added_bytes += added
            diff.setup_paths.append(path)
        is_ours = is_certain or path == change.workflow
        if is_ours and switch is None and before.agent_setup(old_keys) != after.agent_setup(new_keys):
            diff.unpriced_paths.append(path)
            diff.setup_paths.append(path)

    diff.added_tokens += round(added_bytes / BYTES_PER_TOKEN)
    diff.models_in_base = diff.models_in_base or in_settings.before
    if not (diff.model or is_pinned):
        diff.model = _find_switch(in_settings, job.models, is_certain=True)
    if diff.model:
        diff.setup_paths.append(diff.model.file)


def _find_agent_jobs(workflow: "_WorkflowFile", series: str, change: Change) -> tuple[list[str], bool]:
    """Returns the keys of the workflow's jobs that run this series' agent, and whether that is certain."""
    is_running = workflow.path == change.workflow
    keys = workflow.jobs_for_series(series)
    if not keys and is_running and change.job:
        keys = [change.job]
    if found := workflow.agent_jobs(keys):
        return found, True
    if is_running or (change.workflow is None and not workflow.has_gate):
        return workflow.agent_jobs(list(workflow.jobs)), False
    return [], False


def _match_jobs(keys: list[str], before: "_WorkflowFile", after: "_WorkflowFile") -> tuple[list[str], list[str]]:
    """Returns the keys before and after the change. If none is left, new agent jobs count as renamed ones."""
    kept = [key for key in keys if key in after.jobs]
    if keys and not kept and (renamed := after.agent_jobs([key for key in after.jobs if key not in before.jobs])):
        return keys, renamed
    return kept, kept


def _find_switch(named: NamedModels, used_models: Sequence[str], *, is_certain: bool) -> ModelSwitch | None:
    """If the file names several models, or may be another job's, only a model that this job uses counts."""
    if not named.before:
        return ModelSwitch(None, named.after[0], named.file) if named.after else None
    pairs = _pair_models(named.before, named.after)
    if used_models and (len(named.before) > 1 or not is_certain):
        pairs = [(old, new) for model in used_models for old, new in pairs if matches_model(old, model)]
    return ModelSwitch(*pairs[0], named.file) if pairs else None


def _pair_models(before: list[str], after: list[str]) -> list[tuple[str, str | None]]:
    """Lists of equal length are paired in order. Otherwise each removed model is paired with the first added one."""
    if sorted(before) == sorted(after):
        return []
    if len(before) == len(after):
        return [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    added = [model for model in after if model not in before] or after
    return [(old, added[0] if added else None) for old in before if old not in after]


class _WorkflowFile:
    """A workflow on one side of the change. A file that does not exist has no jobs."""

    def __init__(self, file_at: FileAt, path: str) -> None:
        root = parse_workflow((text_at(file_at, path) or "").encode())
        if root is None:
            raise UnreadableFile(path)
        self.path, self._root = path, root
        jobs = as_map(root.get("jobs")) or root  # GitLab's jobs are at the top level
        self.jobs: dict[str, YamlMap] = {key: job for key, job in jobs.items() if isinstance(job, dict)}

    @property
    def has_gate(self) -> bool:
        """Whether a ci-bench step does more than estimate."""
        return any(inputs.get("mode") != "estimate" for job in self.jobs.values() for inputs in _ci_bench_inputs(job))

    def jobs_for_series(self, series: str) -> list[str]:
        """Returns the jobs whose ci-bench step names the series, or that have it as their default name."""
        workflow_name, keys = self._root.get("name") or self.path, []
        for key, job in self.jobs.items():
            names = [str(inputs.get("series") or "") for inputs in _ci_bench_inputs(job)]
            globs = (re.sub(r"\$\{\{.*?\}\}", "*", name[:300]) for name in names)
            is_named = series in names or any(fnmatchcase(series, glob) for glob in globs if glob.strip("*"))
            if is_named or series == key or f"{series}/".startswith(f"{workflow_name}/{key}/"):
                keys.append(key)
        return keys

    def agent_jobs(self, keys: list[str]) -> list[str]:
        """Returns those of the jobs that run an agent, or else those among the jobs that they need."""
        needed = [need for key in keys for need in as_list(self.jobs.get(key, {}).get("needs"))]
        return list(filter(self._runs_agent, keys)) or list(filter(self._runs_agent, needed))

    def models(self, keys: list[str]) -> list[str]:
        return list(dict.fromkeys(model for key in keys for model in self._job_models(self.jobs[key])))

    def prompt_bytes(self, keys: list[str]) -> int:
        prompts = (get_inputs(step).get("prompt") for key in keys for step in _agent_steps(self.jobs[key]))
        return sum(len(prompt.encode(errors="replace")) for prompt in prompts if isinstance(prompt, str))

    def agent_setup(self, keys: list[str]) -> list[object]:
        """Returns what the agents are started with, for comparing. Prompts are left out, since they are priced."""
        parts: list[object] = []
        for job in (self.jobs[key] for key in keys):
            parts += [_variables(self._root) | _variables(job), job.get("strategy")]
            for step in _agent_steps(job):
                parts += [step.get("uses"), step.get("run"), step.get("env"), get_inputs(step) | {"prompt": ""}]
        return parts

    def _runs_agent(self, key: object) -> bool:
        if not isinstance(key, str) or key not in self.jobs:
            return False
        return any(map(runs_known_agent, _agent_steps(self.jobs[key]))) or bool(self.models([key]))

    def _job_models(self, job: YamlMap) -> list[str]:
        """A model in a step's arguments overrides those in variables."""
        shared = _variables(self._root) | _variables(job)
        in_arguments, in_variables = [], []
        for step in _agent_steps(job):
            variables = shared | _variables(step) | dict(_ASSIGNMENT.findall(str(step.get("run", ""))))
            in_arguments += [model for name in _model_arguments(step) for model in self._resolve(name, variables, job)]
            names = (name for key, name in variables.items() if _MODEL_KEY.fullmatch(key))
            in_variables += [model for name in names for model in self._resolve(name, variables, job)]
        return in_arguments or in_variables

    def _resolve(self, name: str, variables: dict[str, str], job: YamlMap) -> list[str]:
        """Returns the values that this file gives to a variable or an expression, or else the name unchanged."""
        name = name.strip()
        if variable := _VARIABLE.fullmatch(name):
            name = variables.get(variable["env"] or variable["shell"], variable["default"] or name).strip()
        values: list[object] = []
        if found := _MATRIX_VALUE.fullmatch(name):
            matrix = as_map(get_matrix(job))
            included = [as_map(leg).get(found[1]) for leg in as_list(matrix.get("include"))]
            values = as_list(matrix.get(found[1])) + included
        elif found := _INPUT.fullmatch(name):
            events = as_map(self._root.get("on")).values()
            values = [lookup(as_map(event), f"inputs.{found[1]}.default") for event in events]
        elif found := _FALLBACK.fullmatch(name[:300]):
            values = [found[1]]
        return [value for value in values if value and isinstance(value, str)] or list(filter(None, [name]))


def _ci_bench_inputs(job: YamlMap) -> list[YamlMap]:
    return [get_inputs(step) for step in get_steps(job) if is_ci_bench_step(step)]


def _agent_steps(job: YamlMap) -> list[YamlMap]:
    """If no step runs a known agent, any step but ci-bench's may run the team's own."""
    steps = [step for step in get_steps(job) if not is_ci_bench_step(step)]
    return list(filter(runs_known_agent, steps)) or steps


def _variables(node: YamlMap) -> dict[str, str]:
    variables = as_map(node.get("env")) | as_map(node.get("variables"))
    return {key: value for key, value in variables.items() if isinstance(value, str)}


def _model_arguments(step: YamlMap) -> Iterator[str]:
    inputs = {key: value for key, value in get_inputs(step).items() if isinstance(value, str)}
    yield from (value for key, value in inputs.items() if _MODEL_KEY.fullmatch(key))
    for text in (step.get("run"), *map(inputs.get, _ARGUMENT_INPUTS)):
        lines = text.replace("\\\n", " ").split("\n") if isinstance(text, str) else []
        command = "\n".join(line for line in lines if not re.match(r"\s*(#|ci-bench\s)", line))
        for pattern in _MODEL_ARGUMENTS:
            yield from pattern.findall(command)
