"""The keys and series of one past CI run's jobs."""

import json
import re
from functools import cached_property

from ci_bench.diffs.workflow import Node
from ci_bench.github.past import gates
from ci_bench.github.past.actions import Actions, CiRun, Job
from ci_bench.github.past.definitions import CALLS, Definition, definitions_of, guessed_from, parsed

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
        names = {gates.series_of(each, agent, position, count) for each in self._of(job)}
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
        if any(map(gates.has_a_gate, then)):
            return then
        ref = self._actions.repository.default_branch or self._run.repository.default_branch or "HEAD"
        todays_workflow = parsed(self._actions.file(self._run.file, ref)) if self._run.file else {}
        today = self._find_in(todays_workflow, ref, name)
        if any(map(gates.has_a_gate, today)):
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
