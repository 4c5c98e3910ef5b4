"""Where a past CI run happened. It follows `github.context`, which has the event, while here only the run is left.

The keys and series of one past CI run's jobs.

Which series a workflow's ci-bench steps give to the agent runs of a job.
"""

import json
import re
from collections.abc import Iterator
from datetime import timedelta
from functools import cached_property
from typing import Any
from urllib.parse import quote

from msgspec import structs

from ci_bench.core.parse import lookup, time_or_none
from ci_bench.core.place import USUAL_DEFAULT_BRANCHES, Place, default_series
from ci_bench.core.run import LONG_AGO
from ci_bench.github.client import expecting_the_api
from ci_bench.github.context import Payload, queued_pull_request
from ci_bench.github.workflow_file import Node, as_list, as_node, is_a_gate, is_a_known_agent, steps_of
from ci_bench.importing.actions_api import Actions, CiRun, Job
from ci_bench.importing.workflow_jobs import (
    CALLS,
    Definition,
    definitions_of,
    filled_in,
    guessed_from,
    jobs_in,
    legs_of,
    parsed,
)

# Such a run carries the default branch's commit, whichever change it was about.
_ABOUT_AN_UNKNOWN_CHANGE = ("issue_comment", "workflow_run")
_LEEWAY = timedelta(minutes=1)


class Places:
    def __init__(self, actions: Actions, server_url: str) -> None:
        self._actions, self._server_url = actions, server_url
        self._answers: dict[object, Any] = {}

    def is_a_forks(self, run: CiRun) -> bool:
        """As far as the run itself shows it. Its place may show more."""
        if run.head_repository is None:
            return True
        return bool(run.head_repository.full_name) and not self._is_ours(run.head_repository.full_name, run)

    def of(self, run: CiRun) -> Place:
        repository = self._actions.repository
        name = repository.full_name
        if run.repository.full_name.lower() == name.lower():  # as GitHub spells it
            name = run.repository.full_name
        default_branch = repository.default_branch or run.repository.default_branch
        place = Place(
            repository=name,
            run_url=run.html_url or f"{self._server_url}/{name}/actions/runs/{run.id}",
            commit=run.head_sha,
            branch=run.head_branch,
            default_branch=default_branch,
        )
        with expecting_the_api():
            return self._with_its_change(place, run)

    def _with_its_change(self, place: Place, run: CiRun) -> Place:
        if run.event in _ABOUT_AN_UNKNOWN_CHANGE:
            return structs.replace(place, on_default_branch=False)
        if run.event == "schedule":
            return structs.replace(place, on_default_branch=True)
        if run.event == "merge_group":
            number = queued_pull_request(run.head_branch or "")
            pull = self._look_up(f"/pulls/{number}") if number else None
            return self._of_pull_request(structs.replace(place, pull_request=number), pull, run)
        if run.event.startswith("pull_request"):
            return self._of_pull_request(place, self._pull_request_of(run), run)

        default_branches = (place.default_branch,) if place.default_branch else USUAL_DEFAULT_BRANCHES
        if run.head_branch in default_branches:
            return place
        pull = self._pull_request_of(run) if run.event == "push" else None
        if pull and _was_open(pull, run) and self._is_from_the_branch(pull, run):
            return self._of_pull_request(place, pull, run)
        if run.event == "release" or self._is_a_tag(run.head_branch):
            place = structs.replace(place, branch=None)
        return structs.replace(place, on_default_branch=False)

    def _of_pull_request(self, place: Place, pull: Payload | None, run: CiRun) -> Place:
        place = structs.replace(place, on_default_branch=False)
        if pull is None:
            return place
        return structs.replace(
            place,
            pull_request=int(pull["number"]),
            branch=lookup(pull, "head.ref") or place.branch,
            may_be_fork=not self._is_from_here(pull, run),
        )

    def _pull_request_of(self, run: CiRun) -> Payload | None:
        """A branch's name can serve several pull requests in turn, and the run itself lists only today's open ones."""
        owner = self._actions.repository.full_name.partition("/")[0]
        listed = self._look_up("/pulls", state="all", head=f"{owner}:{run.head_branch}", per_page=100) or []
        pulls = [pull for pull in listed if self._is_from_the_branch(pull, run) and _may_have_started(pull, run)]
        if not pulls:
            listed = self._look_up(f"/commits/{run.head_sha}/pulls") or []
            listed = [*listed, *(pull for pull in run.pull_requests or () if _is_to(pull, run))]
            pulls = [pull for pull in listed if _has_the_head_of(pull, run) and _may_have_started(pull, run)]

        def likelihood(pull: Payload) -> tuple[bool, bool, int]:
            return _was_open(pull, run), lookup(pull, "head.sha") == run.head_sha, int(pull["number"])

        return max(pulls, key=likelihood, default=None)

    def _is_a_tag(self, name: str | None) -> bool:
        return bool(name and self._look_up(f"/git/ref/tags/{quote(name)}", "contents: read"))

    def _is_from_the_branch(self, pull: Payload, run: CiRun) -> bool:
        return lookup(pull, "head.ref") == run.head_branch and self._is_from_here(pull, run)

    def _is_from_here(self, pull: Payload, run: CiRun) -> bool:
        """The pull requests that a run lists name their repositories only by id. A deleted fork is null."""
        head = pull["head"].get("repo", {})
        if head is None:
            return False
        if "full_name" in head:
            return self._is_ours(head["full_name"], run)
        return head.get("id") in (None, lookup(pull, "base.repo.id"))

    def _is_ours(self, name: str, run: CiRun) -> bool:
        return name.lower() in (self._actions.repository.full_name.lower(), run.repository.full_name.lower())

    def _look_up(self, path: str, permission: str = "pull-requests: read", **parameters: str | int) -> Any:
        key = (path, *parameters.values())
        if key not in self._answers:
            self._answers[key] = self._actions.look_up(path, permission, **parameters)
        return self._answers[key]


def _is_to(pull: Payload, run: CiRun) -> bool:
    """A run also lists pull requests from its branch to other repositories."""
    return run.repository.id is None or lookup(pull, "base.repo.id") in (None, run.repository.id)


def _has_the_head_of(pull: Payload, run: CiRun) -> bool:
    """A commit is also part of the pull requests that are stacked on its own."""
    branch = lookup(pull, "head.ref")
    return bool(branch == run.head_branch if branch else lookup(pull, "head.sha") == run.head_sha)


def _may_have_started(pull: Payload, run: CiRun) -> bool:
    return (time_or_none(pull.get("created_at")) or LONG_AGO) <= run.created_at + _LEEWAY


def _was_open(pull: Payload, run: CiRun) -> bool:
    return (time_or_none(pull.get("closed_at")) or run.created_at) >= run.created_at


Gate = tuple[Definition, Node]  # a step that judges, and its job


def has_a_gate(definition: Definition) -> bool:
    return bool(_gates_of(definition))


def series_of(definition: Definition, agent: str | None, position: int, count: int) -> str | None:
    """For the run at this position among the `count` runs of its agent in the job. None if it cannot be told."""
    gates = _gates_of(definition)
    if not gates:
        is_judged_elsewhere = any(_mode(step) == "measure" for step in steps_of(definition.job))
        return None if is_judged_elsewhere else _series_in(definition, {})
    names = {_series_in(*gate) for gate in gates}
    if len(names) > 1:
        gates = _gates_after(definition, agent)
        if len(gates) == count:
            gates = gates[position : position + 1]
        names = {_series_in(*gate) for gate in gates}
    return names.pop() if len(names) == 1 else None


def _mode(step: Node) -> str | None:
    if not is_a_gate(step):
        return None
    return str(as_node(step.get("with")).get("mode") or "check").lower()


def _gates_of(definition: Definition) -> list[Gate]:
    """The job's own. If it has none, those that take its output, or else a file, in the jobs that wait for it."""
    own = [(definition, step) for step in steps_of(definition.job) if _mode(step) == "check"]
    if own:
        return own
    later = [(each, step) for each in _later_jobs(definition) for step in steps_of(each.job) if _mode(step) == "check"]
    its_outputs = f"needs.{definition.key}.outputs"
    of_its_output = [gate for gate in later if its_outputs in json.dumps(gate[1])]
    return of_its_output or [gate for gate in later if _takes_a_file_of_another_job(*gate)]


def _takes_a_file_of_another_job(definition: Definition, step: Node) -> bool:
    steps = steps_of(definition.job)
    runs_its_own_agent = any(is_a_known_agent(each) for each in steps)
    downloads = any("download" in f"{each.get('uses')} {each.get('run')}" for each in steps)
    return downloads and not runs_its_own_agent and not re.search(r"needs\.[\w-]+\.outputs", json.dumps(step))


def _later_jobs(definition: Definition) -> Iterator[Definition]:
    """Where both have a matrix, a leg goes with the one that has the same values."""
    for key, job in jobs_in(definition.workflow).items():
        if definition.key in as_list(job.get("needs")):
            matrices = [leg.values for leg in legs_of(job, [])]
            for matrix in [definition.matrix] if definition.matrix in matrices else matrices:
                yield definition._replace(key=key, matrix=matrix)


def _gates_after(definition: Definition, agent: str | None) -> list[Gate]:
    """For each step that runs this agent, the next one that judges."""
    word, steps, gates = (agent or "").partition("-")[0], steps_of(definition.job), []
    for index, step in enumerate(steps):
        if is_a_known_agent(step) and word in f"{step.get('uses')} {step.get('run')}".lower():
            gates += [(definition, later) for later in steps[index + 1 :] if _mode(later) == "check"][:1]
    return gates


def _series_in(definition: Definition, step: Node) -> str | None:
    inputs, contexts = as_node(step.get("with")), definition.contexts_in(step)
    named = filled_in(str(inputs.get("series") or ""), contexts)
    if named is None or named.strip():
        return named
    matrix = filled_in(str(inputs.get("matrix", "${{ toJSON(matrix) }}") or ""), contexts)
    workflow = contexts["github"]["workflow"]
    if matrix is None or workflow is None:
        return None
    return default_series(workflow, definition.key, matrix.strip())


_SIGN_OF_AN_AGENT = re.compile(
    r"(?i)claude|anthropic|codex|openai|gemini|copilot|opencode|qwen|aider|cline|openhands|bedrock|vertex|agent|llm"
    r"|ci-bench|\.github/workflows/"
)


def names_no_agent(definition: Node) -> bool:
    """For a workflow or a job. One that could not be read may run anything."""
    return bool(definition) and not _SIGN_OF_AN_AGENT.search(json.dumps(definition))


class Naming:
    def __init__(self, actions: Actions, run: CiRun) -> None:
        self._actions, self._run = actions, run
        self._definitions: dict[str, list[Definition]] = {}

    @cached_property
    def workflow(self) -> Node:
        """As it was when it ran."""
        return parsed(self._actions.file(self._run.file, self._run.head_sha or "HEAD")) if self._run.file else {}

    def series(self, job: Job, agent: str | None = None, position: int = 0, count: int = 1) -> str | None:
        """None if it cannot be told. See `gates.series_of`."""
        names = {series_of(each, agent, position, count) for each in self._of(job)}
        return names.pop() if len(names) == 1 else None

    def is_guessed(self, job: Job) -> bool:
        return any(not each.workflow for each in self._of(job))

    def names_no_agent(self, job: Job) -> bool:
        found = self._of(job)
        return bool(found) and all(names_no_agent(each.job) for each in found)

    def is_called(self, job: Job, typed: str) -> bool:
        """By its display name, with or without its matrix values and its caller, or else by its key."""
        names = {job.name, *job.name.split(CALLS)}
        names |= {name.partition(" (")[0] for name in names} | {re.sub(r" \(.*?\)", "", job.name)}
        if typed.casefold() in map(str.casefold, names):
            return True
        return any(typed.casefold() in map(str.casefold, (each.key, *each.callers)) for each in self._of(job))

    def _of(self, job: Job) -> list[Definition]:
        if job.name not in self._definitions:
            self._definitions[job.name] = self._find(job.name)
        return self._definitions[job.name]

    def _find(self, name: str) -> list[Definition]:
        """If the job had no gate then and has one today, that gate is the one that will look for these runs."""
        then = self._find_in(self.workflow, self._run.head_sha or "HEAD", name)
        if any(map(has_a_gate, then)):
            return then
        ref = self._actions.repository.default_branch or self._run.repository.default_branch or "HEAD"
        todays_workflow = parsed(self._actions.file(self._run.file, ref)) if self._run.file else {}
        today = self._find_in(todays_workflow, ref, name)
        if any(map(has_a_gate, today)):
            return today
        return then or today or ([] if self.workflow else guessed_from(name, self._contexts))

    def _find_in(self, workflow: Node, ref: str, name: str) -> list[Definition]:
        def called_file(uses: str) -> bytes | None:
            if uses.startswith("./"):
                return self._actions.file(uses.removeprefix("./"), ref)
            found = re.fullmatch(r"(\w[\w-]*/[\w.-]+)/(\.github/workflows/[^/@]+)@(.+)", uses)
            return self._actions.file(found[2], found[3], found[1]) if found else None

        return definitions_of(name, workflow, self._contexts, called_file)

    @cached_property
    def _contexts(self) -> Node:
        repository = self._actions.repository.full_name
        return {"github": {"workflow": self._workflow_name(), "event_name": self._run.event, "repository": repository}}

    def _workflow_name(self) -> str | None:
        """A workflow without a name goes by its path. A run's `name` is its `run-name`, if that is also its title."""
        name = self._actions.workflow_name(self._run)
        if name:
            return name
        if self.workflow:
            return str(self.workflow.get("name") or self._run.file)
        return self._run.name if self._run.name != self._run.display_title else None
