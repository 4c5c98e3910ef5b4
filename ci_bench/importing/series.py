"""Works out which `series` the Action would have given to a past CI job's runs.

The API has only the job's display name, so its key and its matrix values are found in the workflow's file.
"""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from ci_bench.core.parse import lookup
from ci_bench.core.place import default_series
from ci_bench.github.workflow_file import (
    EXPRESSION,
    YamlMap,
    as_list,
    as_map,
    evaluate,
    expand_matrix,
    get_inputs,
    get_jobs,
    get_steps,
    interpolate,
    is_ci_bench_step,
    mentions_no_agent,
    parse_workflow,
    runs_known_agent,
)
from ci_bench.importing.actions_api import ActionsApi, CiJob, CiRun

CALL_SEPARATOR = " / "  # between the name of a job that calls a workflow and the name of a job in that workflow
_MAX_NAME_CHARS = 100  # GitHub cuts a longer display name
_MAX_CALL_DEPTH = 10
_REMOTE_WORKFLOW = re.compile(r"(\w[\w-]*/[\w.-]+)/(\.github/workflows/[^/@]+)@(.+)")


class _JobDefinition(NamedTuple):
    """One matrix leg of a job in a workflow's file."""

    workflow: YamlMap  # may be a called workflow; empty if the file could not be read
    key: str
    matrix: YamlMap | None  # None if it is not known
    contexts: YamlMap  # for expressions, without `matrix` and `env`
    callers: tuple[str, ...]  # the keys of the jobs that call its workflow

    @property
    def job(self) -> YamlMap:
        return get_jobs(self.workflow).get(self.key, {})

    def step_contexts(self, step: YamlMap) -> YamlMap:
        variables = as_map(self.workflow.get("env")) | as_map(self.job.get("env")) | as_map(step.get("env"))
        github = self.contexts["github"] | {"job": self.key}
        contexts = self.contexts | {"matrix": self.matrix, "github": github}
        return contexts | {"env": {name: interpolate(str(text), contexts) for name, text in variables.items()}}


class _Revision(NamedTuple):
    ref: str
    repository: str | None = None  # None for the one that is imported


_Gate = tuple[_JobDefinition, YamlMap]  # a ci-bench step in check mode, after its job


class CiRunWorkflow:
    """Answers questions about one CI run's jobs from its workflow's file."""

    def __init__(self, api: ActionsApi, run: CiRun) -> None:
        self._api, self._run, self._commit = api, run, _Revision(run.head_sha or "HEAD")
        self._definitions_by_name: dict[str, list[_JobDefinition]] = {}

    def series(self, job: CiJob, agent: str | None, position: int = 0, count: int = 1) -> str | None:
        """Returns the `series` of the run at `position` among the CI job's `count` runs of this agent, if known."""
        return only_value({_job_series(each, agent, position, count) for each in self._definitions(job)})

    def mentions_no_agent(self) -> bool:
        return mentions_no_agent(self._workflow)

    def job_mentions_no_agent(self, job: CiJob) -> bool:
        definitions = self._definitions(job)
        return bool(definitions) and all(mentions_no_agent(each.job) for each in definitions)

    def job_has_name(self, job: CiJob, name: str) -> bool:
        """Whether `name` is the job's key, or its display name with or without its matrix values and its caller."""
        names = {job.name, *job.name.split(CALL_SEPARATOR)}
        names |= {each.partition(" (")[0] for each in names} | {re.sub(r" \(.*?\)", "", job.name)}
        if name.casefold() in map(str.casefold, names):
            return True
        return any(name.casefold() in map(str.casefold, (each.key, *each.callers)) for each in self._definitions(job))

    @cached_property
    def _workflow(self) -> YamlMap:
        """The file as it was when it ran."""
        return self._load(self._run.file, self._commit) if self._run.file else {}

    @cached_property
    def _contexts(self) -> YamlMap:
        repository = self._api.repository.full_name
        return {"github": {"workflow": self._workflow_name(), "event_name": self._run.event, "repository": repository}}

    def _workflow_name(self) -> str | None:
        if name := self._api.workflow_name(self._run):
            return name
        return str(self._workflow.get("name") or self._run.file) if self._workflow else None

    def _load(self, path: str, at: _Revision) -> YamlMap:
        """Returns an empty mapping if the file is missing or invalid."""
        return parse_workflow(self._api.file(path, at.ref, at.repository) or b"", normalize=True) or {}

    def _definitions(self, job: CiJob) -> list[_JobDefinition]:
        if job.name not in self._definitions_by_name:
            self._definitions_by_name[job.name] = self._find_definitions(job.name)
        return self._definitions_by_name[job.name]

    def _find_definitions(self, name: str) -> list[_JobDefinition]:
        """If the job had no gate then and has one today, today's file counts: that gate will look for these runs."""
        then = self._search(name, self._workflow, self._commit, self._contexts)
        if any(map(_find_gates, then)):
            return then
        at = _Revision(self._api.repository.default_branch or self._run.repository.default_branch or "HEAD")
        today = self._search(name, self._load(self._run.file, at) if self._run.file else {}, at, self._contexts)
        may_have_gate = any(_find_gates(each) or not each.workflow for each in today)
        return today if may_have_gate else then or today

    def _search(
        self, name: str, workflow: YamlMap, at: _Revision, contexts: YamlMap, callers: tuple[str, ...] = ()
    ) -> list[_JobDefinition]:
        """Returns every leg that GitHub would show under this name. Exact matches win over names with unknown parts."""
        exact: list[_JobDefinition] = []
        possible: list[_JobDefinition] = []
        for key, job in get_jobs(workflow).items():
            for own_name, called_name in _split_call(name) if "uses" in job else [(name, "")]:
                for leg in expand_matrix(job, matrix_values_in_name(own_name)):
                    definition = _JobDefinition(workflow, key, leg.values, contexts, callers)
                    parts = _display_name_parts(definition, leg.name_values)
                    if _name_matches(own_name, parts):
                        found = self._search_called(called_name, definition, at) if called_name else [definition]
                        (exact if len(parts) == 1 else possible).extend(found)
        return exact or possible

    def _search_called(self, name: str, caller: _JobDefinition, at: _Revision) -> list[_JobDefinition]:
        """Searches the reusable workflow that a job calls."""
        callers = (*caller.callers, caller.key)
        path = str(caller.job["uses"]).removeprefix("./")
        if remote := _REMOTE_WORKFLOW.fullmatch(path):
            path, at = remote[2], _Revision(remote[3], repository=remote[1])
        workflow = self._load(path, at) if len(callers) < _MAX_CALL_DEPTH else {}
        if not workflow:
            return [_JobDefinition({}, "", None, caller.contexts, callers)]
        declared = as_map(lookup(workflow, "on.workflow_call.inputs"))
        given = {key: as_map(each).get("default") for key, each in declared.items()} | get_inputs(caller.job)
        inputs = {key: interpolate(str(text or ""), caller.step_contexts({})) for key, text in given.items()}
        return self._search(name, workflow, at, caller.contexts | {"inputs": inputs}, callers)


def only_value(names: set[str | None]) -> str | None:
    """Returns the set's one member, or None if it has several or none."""
    return next(iter(names)) if len(names) == 1 else None


def matrix_values_in_name(name: str) -> list[str]:
    _, _, values = name.partition(" (")
    return values[:-1].split(", ") if values.endswith(")") else []


def _split_call(name: str) -> Iterator[tuple[str, str]]:
    """Yields each way to split a display name into the caller's and the called job's."""
    for found in re.finditer(CALL_SEPARATOR, name):
        yield name[: found.start()], name[found.end() :]


def _display_name_parts(definition: _JobDefinition, name_values: list[str]) -> list[str]:
    """Returns the job's display name, split at each expression that cannot be evaluated."""
    template = str(definition.job.get("name") or definition.key)
    if not EXPRESSION.search(template):
        return [f"{template} ({', '.join(name_values)})" if name_values else template]
    contexts, (first, *rest) = definition.step_contexts({}), EXPRESSION.split(template)
    parts = [first]
    for expression, text in zip(rest[::2], rest[1::2], strict=True):
        value = evaluate(expression, contexts)
        if value is None:
            parts.append(text)
        else:
            parts[-1] += value + text
    return parts


def _name_matches(name: str, parts: list[str]) -> bool:
    if len(parts) > 1:
        return name.startswith(parts[0]) and name.endswith(parts[-1]) and all(part in name for part in parts)
    whole = parts[0].strip()
    is_cut = len(whole) > _MAX_NAME_CHARS <= len(name)
    return name == whole or (is_cut and whole.startswith(name.removesuffix("...")))


def _job_series(definition: _JobDefinition, agent: str | None, position: int, count: int) -> str | None:
    if not definition.workflow:
        return None
    gates = _find_gates(definition)
    if not gates:
        is_judged_elsewhere = any(_mode(step) == "measure" for step in get_steps(definition.job))
        return None if is_judged_elsewhere else _step_series(definition, {})
    if len({_step_series(*gate) for gate in gates}) > 1:
        gates = _gates_after_agent(definition, agent)
        if len(gates) == count:
            gates = gates[position : position + 1]
    return only_value({_step_series(*gate) for gate in gates})


def _mode(step: YamlMap) -> str | None:
    """Returns the input `mode`, if this is a ci-bench step."""
    return str(get_inputs(step).get("mode") or "check").lower() if is_ci_bench_step(step) else None


def _own_gates(definition: _JobDefinition, first_step: int = 0) -> list[_Gate]:
    return [(definition, step) for step in get_steps(definition.job)[first_step:] if _mode(step) == "check"]


def _find_gates(definition: _JobDefinition) -> list[_Gate]:
    """Returns the job's own gates, else those in dependent jobs that take its output, else a downloaded file."""
    if own := _own_gates(definition):
        return own
    later = [gate for each in _dependent_jobs(definition) for gate in _own_gates(each)]
    taking_output = [(job, step) for job, step in later if f"needs.{definition.key}.outputs" in json.dumps(step)]
    return taking_output or [gate for gate in later if _judges_downloaded_file(*gate)]


def _judges_downloaded_file(definition: _JobDefinition, step: YamlMap) -> bool:
    steps = get_steps(definition.job)
    downloads = any("download" in f"{each.get('uses')} {each.get('run')}" for each in steps)
    takes_output = re.search(r"needs\.[\w-]+\.outputs", json.dumps(step))
    return downloads and not takes_output and not any(map(runs_known_agent, steps))


def _dependent_jobs(definition: _JobDefinition) -> Iterator[_JobDefinition]:
    """Yields the jobs that need this one. If both have a matrix, a leg goes with the leg that has the same values."""
    for key, job in get_jobs(definition.workflow).items():
        if definition.key in as_list(job.get("needs")):
            matrices = [leg.values for leg in expand_matrix(job, [])]
            for matrix in [definition.matrix] if definition.matrix in matrices else matrices:
                yield definition._replace(key=key, matrix=matrix)


def _gates_after_agent(definition: _JobDefinition, agent: str | None) -> list[_Gate]:
    """Returns the next gate after each step that runs this agent."""
    command, gates = (agent or "").partition("-")[0], []
    for index, step in enumerate(get_steps(definition.job)):
        if runs_known_agent(step) and command in f"{step.get('uses')} {step.get('run')}".lower():
            gates += _own_gates(definition, index + 1)[:1]
    return gates


def _step_series(definition: _JobDefinition, step: YamlMap) -> str | None:
    """The step's `series` input, else the default name. None if it depends on an unknown value."""
    inputs, contexts = get_inputs(step), definition.step_contexts(step)
    named = interpolate(str(inputs.get("series") or ""), contexts)
    if named is None or named.strip():
        return named
    matrix = interpolate(str(inputs.get("matrix", "${{ toJSON(matrix) }}") or ""), contexts)
    workflow = contexts["github"]["workflow"]
    if matrix is None or workflow is None:
        return None
    return default_series(workflow, definition.key, matrix.strip())
