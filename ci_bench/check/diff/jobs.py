"""Reads a workflow's jobs, with its local actions and reusable workflows written out where they are called."""

import json
import posixpath
import re
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

from ci_bench.core import size_limits
from ci_bench.core.change import FileAt, UnreadableFile, text_at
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

_INPUT = re.compile(r"\$\{\{\s*inputs\.([\w-]+)\s*(?:\|\|([^}]{1,300}))?\}\}")


class Step(NamedTuple):
    """A step, with all that it inherits. A workflow, a job or a call has the same form while it is being entered."""

    node: YamlMap  # the caller's inputs are filled in
    env: dict[str, str]
    inputs: dict[str, str]  # of the local action or reusable workflow that holds it
    files: tuple[str, ...]  # from the workflow to the one that holds it
    ids: tuple[object, ...] = ()  # its own and its callers'
    conditions: str = ""  # its own `if` and its callers'


class Job(NamedTuple):
    steps: list[Step]
    needs: list[str]
    matrix: object
    outputs: YamlMap
    conditions: str

    @property
    def agent_steps(self) -> list[Step]:
        """If no step runs a known agent, any step but ci-bench's may run the team's own."""
        steps = [step for step in self.steps if not is_ci_bench_step(step.node)]
        return [step for step in steps if runs_known_agent(step.node)] or steps


class Workflow:
    """A workflow on one side of the change. A file that does not exist or cannot be read has no jobs."""

    def __init__(self, file_at: FileAt, path: str) -> None:
        self.path, self._file_at = path, file_at
        self.files: set[str] = set()  # all that were looked up
        self.unreadable: set[str] = set()
        self._calls = self._filled_chars = 0
        root = self._parse(path)
        self.name, on = root.get("name") or path, root.get("on")
        self.events: YamlMap = on if isinstance(on, dict) else {str(event): {} for event in as_list(on) if event}
        # A reusable workflow's jobs have the key CALLER/JOB.
        self.jobs = dict(self._read_jobs(root, Step({}, {}, {}, (path,)), "", [], None))

    def needed_by(self, job: Job) -> list[str]:
        return [key for need in job.needs for key in self.jobs if f"{key}/".startswith(f"{need}/")]

    def _read_jobs(
        self, root: YamlMap, caller: Step, prefix: str, inherited_needs: list[str], inherited_matrix: object
    ) -> Iterator[tuple[str, Job]]:
        top = self._enter(caller, {"env": root.get("env"), "variables": root.get("variables")})
        for key, node in (as_map(root.get("jobs")) or root).items():  # GitLab's jobs are at the top level
            if not isinstance(node, dict):
                continue
            job = self._enter(top, node)
            needs = inherited_needs + [f"{prefix}{need}" for need in as_list(node.get("needs")) if need]
            matrix = get_matrix(job.node) or inherited_matrix
            called, inside = self._call(job, [""])
            if called:
                yield from self._read_jobs(called, inside._replace(env={}), f"{prefix}{key}/", needs, matrix)
            else:
                steps = [job] if "uses" in node else list(self._read_steps(node, job))
                yield prefix + key, Job(steps, needs, matrix, as_map(job.node.get("outputs")), job.conditions)

    def _read_steps(self, holder: YamlMap, caller: Step) -> Iterator[Step]:
        for step in map(partial(self._enter, caller), get_steps(holder)):
            action, inside = self._call(step, ["action.yml", "action.yaml"])
            steps = list(self._read_steps(as_map(action.get("runs")), inside))
            yield from steps
            if not any(runs_known_agent(each.node) for each in steps):  # its name or inputs may still show an agent
                call = {"with": inside.inputs, "outputs": action.get("outputs")} if action else {}
                yield step._replace(node=step.node | call, files=inside.files)

    def _call(self, caller: Step, names: list[str]) -> tuple[YamlMap, Step]:
        """Returns the local file that a step or job uses, if any, and what the steps in that file inherit."""
        uses = str(caller.node.get("uses"))
        folder = posixpath.normpath(uses)
        is_local = uses.startswith("./") and uses.isprintable() and not folder.startswith("..")
        if not is_local or is_ci_bench_step(caller.node):
            return {}, caller
        self._calls += 1
        if len(caller.files) > size_limits.CALL_DEPTH or self._calls > size_limits.WORKFLOW_CALLS:
            self.unreadable.update(caller.files)
            return {}, caller
        for path in (posixpath.normpath(f"{folder}/{name}") for name in names):
            if called := self._parse(path):
                defaults = get_defaults(as_map(called.get("on")).get("workflow_call") or called)
                inputs = defaults | get_strings(get_inputs(caller.node))
                return called, caller._replace(inputs=inputs, files=(*caller.files, path))
        return {}, caller

    def _enter(self, outer: Step, node: YamlMap) -> Step:
        node = {key: self._fill(value, outer.inputs) for key, value in node.items() if key != "steps"}
        own = get_strings(node.get("env")) | get_strings(node.get("variables"))
        env = outer.env | {key: text for key, text in own.items() if text.replace(" ", "") != f"${{{{env.{key}}}}}"}
        conditions = f"{outer.conditions} {json.dumps(node.get('if'))}"
        return outer._replace(node=node, env=env, ids=(*outer.ids, node.get("id")), conditions=conditions)

    def _fill(self, value: object, inputs: dict[str, str]) -> Any:
        """Replaces `${{ inputs.NAME }}`, also with `||` and a fallback. Other expressions stay."""

        def replace(found: re.Match[str]) -> str:
            text = inputs.get(found[1], found[0]) or self._fill(f"${{{{{found[2]}}}}}" if found[2] else "", inputs)
            self._filled_chars += len(text)
            if self._filled_chars > size_limits.FILLED_INPUT_CHARS:
                self.unreadable.update(self.files)
                return ""
            return text

        if isinstance(value, dict):
            return {key: self._fill(each, inputs) for key, each in value.items()}
        return _INPUT.sub(replace, value) if isinstance(value, str) else value

    def _parse(self, path: str) -> YamlMap:
        self.files.add(path)
        try:
            root = parse_workflow((text_at(self._file_at, path) or "").encode())
        except UnreadableFile:
            root = None
        if root is None:
            self.unreadable.add(path)
        return root or {}


def get_strings(node: object) -> dict[str, str]:
    return {key: value for key, value in as_map(node).items() if isinstance(value, str)}


def get_defaults(node: object) -> dict[str, str]:
    """Returns the defaults of an action's or an event's inputs."""
    inputs = as_map(as_map(node).get("inputs"))
    return get_strings({name: as_map(each).get("default", "") for name, each in inputs.items()})
