"""Which series a workflow's ci-bench steps give to the agent runs of a job."""

import json
import re
from collections.abc import Iterator

from ci_bench.diffs.workflow import Node, as_list, as_node, is_a_gate, is_a_known_agent, steps_of
from ci_bench.github.past.definitions import Definition, jobs_in
from ci_bench.github.past.matrix import filled_in, legs_of
from ci_bench.model.series import default_series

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
