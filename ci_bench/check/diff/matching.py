"""Finds the workflows and steps that run a job's agent, before and after a change."""

import re
from enum import IntEnum
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from msgspec import Struct

from ci_bench.check.diff import JobProfile
from ci_bench.check.diff.instructions import (
    WORKFLOW_GLOBS,
    AgentSettings,
    changed_actions,
    changed_workflows,
    match_globs,
)
from ci_bench.check.diff.jobs import MANUAL_EVENTS, Job, Step, Workflow, get_strings
from ci_bench.check.diff.models import find_models, names_model
from ci_bench.core.change import Change
from ci_bench.github.workflow_file import get_inputs, is_ci_bench_step, runs_known_agent

_SERIES_OPTION = re.compile(r"""\bci-bench (?:check|record|guard)\b.{0,500}?--series[= ]+["']?([\w./-]+)""", re.DOTALL)


class Certainty(IntEnum):
    """How sure it is that a workflow's job is the one that the runs came from."""

    NONE = 0
    GUESSED = 1
    LIKELY = 2
    NAMED = 3


class Side(Struct):
    """The workflow's jobs that run the agent, on one side of the change, each with the steps that do."""

    workflow: Workflow
    jobs: list[tuple[Job, list[Step]]]

    @property
    def steps(self) -> list[Step]:
        return [step for _, steps in self.jobs for step in steps]


class Match(Struct):
    certainty: Certainty
    before: Side
    after: Side
    is_running: bool  # the running step is in this workflow, and belongs to this job

    @property
    def unreadable(self) -> set[str]:
        return self.before.workflow.unreadable | self.after.workflow.unreadable


def find_matches(change: Change, profile: JobProfile, *, settings_changed: bool) -> list[Match]:
    """Reads the running and the changed workflows. Each other one is a request, so those are read only if needed."""
    paths = changed_workflows(change).union(filter(None, [change.workflow]))
    matches = [_match(path, change, profile) for path in sorted(paths)]
    changed = [match for match in matches if match.before.workflow.path in change.paths]
    ours = [match for match in changed if match.certainty]
    is_named = any(match.certainty == Certainty.NAMED for match in matches)
    may_have_callers = changed_actions(change) or any(
        "workflow_call" in each.before.workflow.events for each in changed
    )
    changes_triggers = any(each.before.workflow.events != each.after.workflow.events for each in ours)
    if may_have_callers or changes_triggers or (not is_named and (settings_changed or ours)):
        others = match_globs(change.list_workflows(), WORKFLOW_GLOBS) - paths
        matches += [_match(path, change, profile) for path in sorted(others)]

    # A reusable workflow gets its inputs and its triggers from its callers, which have its jobs already.
    workflows = [match.before.workflow for match in matches]
    called = {path for workflow in workflows for path in workflow.files - {workflow.path}}
    only_called = [each for each in workflows if each.path in called and each.events.keys() <= MANUAL_EVENTS]
    return [match for match in matches if match.before.workflow not in only_called]


def _match(path: str, change: Change, profile: JobProfile) -> Match:
    before, after = _read_before(change, path), Workflow(change.after, path)
    certainty, keys = _find_jobs(before, change, profile)
    new_keys = [key for key in keys if key in after.jobs]
    if new_keys:
        keys = new_keys
    elif keys:
        after, new_keys = _follow_move(before, after, keys, change)
    is_running = profile.is_running and after.path == change.workflow
    return Match(certainty, _side(before, keys, profile.series), _side(after, new_keys, profile.series), is_running)


def _read_before(change: Change, path: str) -> Workflow:
    """A file that did not change is requested only once."""
    return Workflow(lambda file: change.before(file) if file in change.paths else change.after(file), path)


def _follow_move(before: Workflow, after: Workflow, keys: list[str], change: Change) -> tuple[Workflow, list[str]]:
    """Finds jobs that are gone: under the same key in another changed workflow, or under a new key in their own."""
    for path in sorted(changed_workflows(change)):
        other = Workflow(change.after, path)
        if other.jobs.keys() - _read_before(change, path).jobs.keys() >= set(keys):
            return other, keys
    removed = [key for key in before.jobs if key not in after.jobs and _runs_agent(before.jobs[key])]
    added = [key for key in after.jobs if key not in before.jobs and _runs_agent(after.jobs[key])]
    return after, [added[removed.index(key)] for key in keys] if len(added) == len(removed) else []


def _find_jobs(workflow: Workflow, change: Change, profile: JobProfile) -> tuple[Certainty, list[str]]:
    """Returns the keys of the workflow's jobs that run this job's agent."""
    is_running = profile.is_running and workflow.path == change.workflow
    scores = {key: _score(workflow, key, profile.series, change.job if is_running else None) for key in workflow.jobs}
    best = max(scores.values(), default=Certainty.NONE)
    if best and (keys := _agent_jobs(workflow, [key for key in scores if scores[key] == best])):
        return best, keys

    # No job is known by this name. Any job may be it, if it has the right agent and is not known by another name.
    keys = [
        key
        for key in _agent_jobs(workflow, list(workflow.jobs))
        if _may_run(workflow.jobs[key], profile.agent)
        and not any(_score(workflow, key, series, None) for series in profile.other_series)
    ]
    has_gate = any(_recorded_names(job.steps) for job in workflow.jobs.values())
    runs_elsewhere = profile.is_running and change.workflow is not None and not is_running
    is_foreign = "/" in profile.series and not profile.series.startswith(f"{workflow.name}/")  # a default name
    if not keys or is_foreign or runs_elsewhere or (has_gate and not is_running):
        return Certainty.NONE, []
    if len(keys) == 1 and profile.series.lower() in (workflow.name.lower(), PurePosixPath(workflow.path).stem):
        return Certainty.LIKELY, keys
    may_guess = is_running or (change.workflow is None and change.paths & workflow.files)
    return (Certainty.GUESSED, keys) if may_guess else (Certainty.NONE, [])


def _score(workflow: Workflow, key: str, series: str, running_key: str | None) -> Certainty:
    names, ids = _recorded_names(workflow.jobs[key].steps), key.split("/")
    is_default = any(f"{series}/".startswith(f"{workflow.name}/{each}/") for each in ids)
    is_running = ids[-1] == running_key
    if series in names or (is_default and not any(names)) or (is_running and names and len(ids) == 1):
        return Certainty.NAMED
    globs = (re.sub(r"\$\{\{.*?\}\}", "*", name[:300]) for name in names)
    is_like = any(fnmatchcase(series, glob) for glob in globs if glob.strip("*"))
    return Certainty.LIKELY if is_like or is_default or is_running or (series in ids and not names) else Certainty.NONE


def _recorded_names(steps: list[Step]) -> list[str]:
    """Returns the job names under which these steps judge or record runs. The default name is empty."""
    gates = [get_strings(get_inputs(step.node)) for step in steps if is_ci_bench_step(step.node)]
    names = [inputs.get("series", "") for inputs in gates if inputs.get("mode") != "estimate"]
    return names + [name for step in steps for name in _SERIES_OPTION.findall(str(step.node.get("run")))]


def _agent_jobs(workflow: Workflow, keys: list[str]) -> list[str]:
    """Returns those of the jobs that run an agent, or else those among the jobs that they need."""
    needed = dict.fromkeys(need for key in keys for need in workflow.needed_by(workflow.jobs[key]))
    own = [key for key in keys if _runs_agent(workflow.jobs[key])]
    return own or [key for key in needed if _runs_agent(workflow.jobs[key])]


def _runs_agent(job: Job) -> bool:
    steps = _agent_steps(job.steps)
    # Steps such as a checkout inherit the workflow's `env` too, so a model there shows an agent only in a script.
    own = [step for step in steps if "run" in step.node or names_model(step)]
    return any(runs_known_agent(step.node) for step in steps) or any(find_models(own, AgentSettings()))


def _agent_steps(steps: list[Step]) -> list[Step]:
    """If no step runs a known agent, any step but ci-bench's may run the team's own."""
    steps = [step for step in steps if not is_ci_bench_step(step.node)]
    return [step for step in steps if runs_known_agent(step.node)] or steps


def _may_run(job: Job, agent: str | None) -> bool:
    """Whether the job runs this agent, or one that is not known. The command of claude-code is its first word."""
    known = [f"{step.node.get('uses')} {step.node.get('run')}" for step in job.steps if runs_known_agent(step.node)]
    return not known or agent is None or agent.partition("-")[0] in str(known).lower()


def _side(workflow: Workflow, keys: list[str], series: str) -> Side:
    return Side(workflow, [(workflow.jobs[key], _own_steps(workflow.jobs[key], series)) for key in keys])


def _own_steps(job: Job, series: str) -> list[Step]:
    """A workflow job can hold several ci-bench steps. Each judges the agent's steps since the one before it."""
    steps, own, since_last_gate = _agent_steps(job.steps), [], []
    for step in job.steps:
        if step in steps:
            since_last_gate.append(step)
        if names := _recorded_names([step]):
            own += since_last_gate if series in names else []
            since_last_gate = []
    return own if own and len(set(_recorded_names(job.steps))) > 1 else steps
