"""Reads a workflow's jobs, with its local actions and reusable workflows written out where they are called."""

import posixpath
import re
from collections.abc import Iterator
from typing import Any

from msgspec import Struct, structs

from ci_bench.core import size_limits
from ci_bench.core.change import FileAt, UnreadableFile, text_at
from ci_bench.github.workflow_file import (
    EXPRESSION,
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

MANUAL_EVENTS = {"workflow_call", "workflow_dispatch"}


class Scope(Struct, frozen=True, kw_only=True):
    """What a step has from its workflow, its job, its callers and itself."""

    files: tuple[str, ...]  # from the workflow to the file that holds the step
    inputs: dict[str, str]  # of that file
    env: dict[str, str] = {}
    ids: tuple[str, ...] = ()
    conditions: tuple[str, ...] = ()  # each `if`
    needs: tuple[str, ...] = ()
    matrix: object = None


class Step(Struct, frozen=True, eq=False):
    node: YamlMap  # with inputs and `env` filled in
    scope: Scope


class Job(Struct, frozen=True, kw_only=True):
    steps: list[Step]
    scope: Scope
    outputs: YamlMap


class Workflow:
    """A workflow on one side of the change. A file that does not exist or cannot be read has no jobs."""

    def __init__(self, file_at: FileAt, path: str) -> None:
        self.path, self._file_at = path, file_at
        self.files: set[str] = set()  # all that were looked up
        self.unreadable: set[str] = set()
        self._calls = self._filled_chars = 0
        root = self._parse(path)
        self.name, on = str(root.get("name") or path), root.get("on")
        self.events: YamlMap = on if isinstance(on, dict) else {str(event): {} for event in as_list(on) if event}
        self.defaults = {
            name: text for event in self.events.values() for name, text in _defaults(event).items() if text
        }
        # Any other event starts the workflow with no inputs, so the defaults may not apply.
        inputs = self.defaults if self.events.keys() <= MANUAL_EVENTS else {}
        # A reusable workflow's jobs have the key CALLER/JOB.
        self.jobs = dict(self._read_jobs(root, Scope(files=(path,), inputs=inputs), prefix=""))

    def needed_by(self, job: Job) -> list[str]:
        return [key for need in job.scope.needs for key in self.jobs if f"{key}/".startswith(f"{need}/")]

    def _read_jobs(self, root: YamlMap, caller: Scope, prefix: str) -> Iterator[tuple[str, Job]]:
        top = self._enter({"env": root.get("env"), "variables": root.get("variables")}, caller).scope
        for key, node in (as_map(root.get("jobs")) or root).items():  # GitLab's jobs are at the top level
            if not isinstance(node, dict):
                continue
            needs = [f"{prefix}{need}" for need in as_list(node.get("needs")) if need]
            job = self._enter(node, structs.replace(top, needs=(*top.needs, *needs)))
            called, inside = self._call(job, [""])
            if called:  # a reusable workflow does not get its caller's `env`
                yield from self._read_jobs(called, structs.replace(inside, env={}), f"{prefix}{key}/")
            else:
                steps = [job] if "uses" in node else list(self._read_steps(node, job.scope))
                yield prefix + key, Job(steps=steps, scope=job.scope, outputs=as_map(job.node.get("outputs")))

    def _read_steps(self, holder: YamlMap, caller: Scope) -> Iterator[Step]:
        for node in get_steps(holder):
            step = self._enter(node, caller)
            action, inside = self._call(step, ["action.yml", "action.yaml"])
            steps = list(self._read_steps(as_map(action.get("runs")), inside))
            yield from steps
            if not action:
                yield step
            elif not any(runs_known_agent(each.node) for each in steps):  # its name or inputs may still show an agent
                yield Step(step.node | {"with": inside.inputs}, inside)

    def _call(self, caller: Step, names: list[str]) -> tuple[YamlMap, Scope]:
        """Returns the local file that a step or job uses, if any, and the scope inside it."""
        uses, scope = str(caller.node.get("uses")), caller.scope
        folder = posixpath.normpath(uses)
        is_local = uses.startswith("./") and uses.isprintable() and not folder.startswith("..")
        if not is_local or is_ci_bench_step(caller.node):
            return {}, scope
        self._calls += 1
        if len(scope.files) > size_limits.CALL_DEPTH or self._calls > size_limits.WORKFLOW_CALLS:
            self.unreadable.update(scope.files)
            return {}, scope
        for name in names:
            path = posixpath.normpath(f"{folder}/{name}")
            if called := self._parse(path):
                defaults = _defaults(as_map(called.get("on")).get("workflow_call") or called)
                inputs = defaults | get_strings(get_inputs(caller.node))
                return called, structs.replace(scope, inputs=inputs, files=(*scope.files, path))
        return {}, scope

    def _enter(self, node: YamlMap, outer: Scope) -> Step:
        """Adds what a workflow, a job or a step sets to the scope, and fills in its expressions."""
        own_env = self._fill(get_strings(node.get("env")) | get_strings(node.get("variables")), outer)
        scope = structs.replace(outer, env=outer.env | own_env)
        node = {key: self._fill(value, scope) for key, value in node.items() if key != "steps"}
        if "id" in node:
            scope = structs.replace(scope, ids=(*scope.ids, str(node["id"])))
        if "if" in node:
            condition = re.sub(r"\s|\$\{\{|\}\}", "", str(node["if"]))  # the braces are optional
            scope = structs.replace(scope, conditions=(*scope.conditions, condition))
        return Step(node, structs.replace(scope, matrix=get_matrix(node) or scope.matrix))

    def _fill(self, value: object, scope: Scope) -> Any:
        def replace(found: re.Match[str]) -> str:
            text = _evaluate(found[1], scope)
            self._filled_chars += len(text)
            if self._filled_chars > size_limits.FILLED_INPUT_CHARS:
                self.unreadable.update(self.files)
                return ""
            return text

        if isinstance(value, dict):
            return {key: self._fill(each, scope) for key, each in value.items()}
        return EXPRESSION.sub(replace, value) if isinstance(value, str) else value

    def _parse(self, path: str) -> YamlMap:
        self.files.add(path)
        try:
            root = parse_workflow((text_at(self._file_at, path) or "").encode())
        except UnreadableFile:
            root = None
        if root is None:
            self.unreadable.add(path)
        return root or {}


def _evaluate(expression: str, scope: Scope) -> str:
    """Evaluates inputs, `env` and quoted text, with `||` between them. From the first other term, it stays as it is."""
    terms = [term.strip() for term in expression.split("||")]
    for index, term in enumerate(terms):
        context, _, name = term.removeprefix("github.event.").partition(".")
        value = {"inputs": scope.inputs, "env": scope.env}.get(context, {}).get(name)
        if re.fullmatch(r"'[^']*'", term):
            value = term[1:-1]
        if value is None or EXPRESSION.fullmatch(value):
            first = value[3:-2].strip() if value else term
            return "${{ " + " || ".join([first, *terms[index + 1 :]]) + " }}"
        if value:
            return value
    return ""


def get_strings(node: object) -> dict[str, str]:
    return {key: value for key, value in as_map(node).items() if isinstance(value, str)}


def _defaults(action_or_event: object) -> dict[str, str]:
    inputs = as_map(as_map(action_or_event).get("inputs"))
    return get_strings({name: as_map(each).get("default", "") for name, each in inputs.items()})
