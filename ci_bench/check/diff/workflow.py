"""Finds the workflow that runs a job's agent, and what a change does to its model, prompt, inputs and triggers."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from ci_bench.check.diff import JobProfile, ModelSwitch, SetupDiff, matches_model
from ci_bench.check.diff.instructions import (
    BYTES_PER_TOKEN,
    WORKFLOW_GLOBS,
    AgentSettings,
    changed_actions,
    changed_workflows,
    match_globs,
)
from ci_bench.check.diff.jobs import Job, Workflow, get_strings
from ci_bench.check.diff.models import describe_launch, find_models, trace_model
from ci_bench.check.diff.triggers import compare_triggers
from ci_bench.core.change import Change
from ci_bench.github.workflow_file import get_inputs, is_ci_bench_step, runs_known_agent

# How sure it is that a workflow's job is the one that the runs came from. Only the surest matches count.
_NO_MATCH, _GUESSED, _LIKELY, _NAMED = range(4)
_SERIES_OPTION = re.compile(r"""\bci-bench (?:check|record)\b.{0,500}?--series[= ]+["']?([\w./-]+)""", re.DOTALL)


class _Agents:
    """The jobs that run one series' agent, on one side of the change."""

    def __init__(self, workflow: Workflow, keys: list[str]) -> None:
        self.workflow, self.keys = workflow, keys
        self.jobs = [workflow.jobs[key] for key in keys]
        self.steps = [step for job in self.jobs for step in job.agent_steps]

    def models(self, settings: AgentSettings) -> list[str]:
        return list(dict.fromkeys(model for job in self.jobs for model in find_models(self.workflow, job, settings)))

    def prompt_bytes(self) -> int:
        prompts = (get_strings(get_inputs(step.node)).get("prompt", "") for step in self.steps)
        return sum(len(prompt.encode(errors="replace")) for prompt in prompts)

    def setup(self, settings: AgentSettings) -> list[object]:
        return [self.models(settings), [job.matrix for job in self.jobs], *map(describe_launch, self.steps)]

    def conditions(self) -> str:
        needed = [self.workflow.jobs[key] for job in self.jobs for key in self.workflow.needed_by(job)]
        return " ".join([*(step.conditions for step in self.steps), *(job.conditions for job in needed)])

    def trace(self) -> tuple[list[str], set[str]]:
        """Returns the text that picks the model while the workflow runs, and the files that the agent depends on."""
        texts, files = [], {path for step in self.steps for path in step.files}
        for job in self.jobs:
            for step in job.agent_steps:
                found, pickers = trace_model(self.workflow, job, step)
                texts += found
                files.update(path for picker in pickers for path in picker.files)
        return texts, files


class _Match(NamedTuple):
    certainty: int
    before: _Agents
    after: _Agents


def add_workflow_changes(
    diff: SetupDiff, change: Change, job: JobProfile, old: AgentSettings, new: AgentSettings, settings_file: str
) -> None:
    """Adds the job's model, prompt, other inputs and triggers to `diff`. `old` and `new` are the agent's settings."""
    matches = _find_matches(change, job, settings_changed=old.model != new.model)
    best = max((match.certainty for match in matches), default=_NO_MATCH)
    chosen = [match for match in matches if match.certainty == best != _NO_MATCH]
    is_certain, added_bytes = best > _GUESSED, 0
    for match in matches:
        path = match.after.workflow.path
        if match in chosen or change.workflow is None or (job.is_running and path == change.workflow):
            diff.unreadable += match.before.workflow.unreadable | match.after.workflow.unreadable

    for _, before, after in chosen:
        path = after.workflow.path
        diff.models_in_base += before.models(old)
        if change.paths & (before.workflow.unreadable | after.workflow.unreadable):
            continue
        (old_picks, old_files), (new_picks, new_files) = before.trace(), after.trace()
        files = sorted(change.paths & (old_files | new_files))
        file = files[0] if before.models(new) != after.models(new) and files else settings_file
        switch = _find_switch(before.models(old), after.models(new), file, job.models, is_certain=is_certain)
        diff.model = diff.model or switch

        added = after.prompt_bytes() - before.prompt_bytes() if is_certain else 0
        added_bytes = max(added_bytes, added, key=abs)  # a run is started by one workflow only
        is_repicked = switch is None and old_picks != new_picks
        is_ours = is_certain or path == change.workflow
        if is_repicked or (is_ours and switch is None and before.setup(new) != after.setup(new)):
            diff.may_switch_model |= is_repicked
            diff.unpriced_paths += files
        if is_certain or switch or is_repicked:
            diff.setup_paths += files

        if before.jobs:
            conditions = before.conditions() + after.conditions()
            is_sole = is_certain and len(chosen) == 1
            diff.runs_ratio, events = compare_triggers(
                before.workflow.events, after.workflow.events, conditions, is_sole=is_sole
            )
            diff.changed_triggers = sorted({*diff.changed_triggers, *events})

    diff.added_tokens += round(added_bytes / BYTES_PER_TOKEN)
    diff.models_in_base = diff.models_in_base or list(filter(None, [old.model]))
    if not (diff.model or is_certain) and old.model != new.model:
        diff.model = ModelSwitch(old.model, new.model, settings_file)
    if diff.model:
        diff.setup_paths.append(diff.model.file)


def _find_matches(change: Change, job: JobProfile, *, settings_changed: bool) -> list[_Match]:
    """Reads the running and the changed workflows. Each other one is a request, so those are read only if needed."""
    paths = changed_workflows(change).union(filter(None, [change.workflow]))
    matches = [_match(path, change, job) for path in sorted(paths)]
    is_named = any(match.certainty == _NAMED for match in matches)
    changed = [match for match in matches if match.after.workflow.path in change.paths]
    if (
        changed_actions(change)
        or any("workflow_call" in match.before.workflow.events for match in changed)
        or any(match.certainty and match.before.workflow.events != match.after.workflow.events for match in changed)
        or (not is_named and (settings_changed or any(match.certainty for match in changed)))
    ):
        others = match_globs(change.list_workflows(), WORKFLOW_GLOBS) - paths
        matches += [_match(path, change, job) for path in sorted(others)]
    # A reusable workflow gets its inputs and its triggers from its callers, which have its jobs already.
    called = {path for match in matches for path in match.before.workflow.files - {match.before.workflow.path}}
    return [
        match
        for match in matches
        if match.before.workflow.path not in called
        or match.before.workflow.events.keys() - {"workflow_call", "workflow_dispatch"}
    ]


def _match(path: str, change: Change, job: JobProfile) -> _Match:
    """Finds the workflow's jobs that run this series' agent. If none is left, new agent jobs count as renamed ones."""
    before = Workflow(lambda path: (change.before if path in change.paths else change.after)(path), path)
    after = Workflow(change.after, path)
    is_running = job.is_running and path == change.workflow
    scores = {key: _score(before, key, job.series, change.job if is_running else None) for key in before.jobs}
    certainty = max(scores.values(), default=_NO_MATCH)
    keys = _agent_jobs(before, [key for key, score in scores.items() if score == certainty != _NO_MATCH])
    if not keys:
        has_gate = any(map(_recorded_names, before.jobs.values()))
        may_guess = is_running or (change.workflow is None and not has_gate and change.paths & before.files)
        is_foreign = "/" in job.series and not job.series.startswith(f"{before.name}/")  # another's default name
        keys = _agent_jobs(before, list(before.jobs)) if may_guess and not is_foreign else []
        certainty = _GUESSED if keys else _NO_MATCH
    kept = [key for key in keys if key in after.jobs]
    if keys and not kept and (renamed := _agent_jobs(after, [key for key in after.jobs if key not in before.jobs])):
        return _Match(certainty, _Agents(before, keys), _Agents(after, renamed))
    return _Match(certainty, _Agents(before, kept), _Agents(after, kept))


def _score(workflow: Workflow, key: str, series: str, running_key: str | None) -> int:
    names, ids = _recorded_names(workflow.jobs[key]), key.split("/")
    is_default = any(f"{series}/".startswith(f"{workflow.name}/{each}/") for each in ids)
    is_running = ids[-1] == running_key
    if series in names or (is_default and not any(names)) or (is_running and names and len(ids) == 1):
        return _NAMED
    globs = (re.sub(r"\$\{\{.*?\}\}", "*", name[:300]) for name in names)
    is_like = any(fnmatchcase(series, glob) for glob in globs if glob.strip("*"))
    return _LIKELY if is_like or is_default or is_running or (series in ids and not names) else _NO_MATCH


def _recorded_names(job: Job) -> list[str]:
    """Returns the series under which the job's ci-bench steps judge or record runs. The default name is empty."""
    steps = [get_strings(get_inputs(step.node)) for step in job.steps if is_ci_bench_step(step.node)]
    names = [inputs.get("series", "") for inputs in steps if inputs.get("mode") != "estimate"]
    return names + [name for step in job.steps for name in _SERIES_OPTION.findall(str(step.node.get("run")))]


def _agent_jobs(workflow: Workflow, keys: list[str]) -> list[str]:
    """Returns those of the jobs that run an agent, or else those among the jobs that they need."""

    def runs_agent(key: str) -> bool:
        job = workflow.jobs[key]
        is_known = any(runs_known_agent(step.node) for step in job.agent_steps)
        return is_known or bool(find_models(workflow, job, AgentSettings()))

    needed = [need for key in keys for need in workflow.needed_by(workflow.jobs[key])]
    return list(filter(runs_agent, keys)) or list(filter(runs_agent, needed))


def _find_switch(
    before: list[str], after: list[str], file: str, used_models: Sequence[str], *, is_certain: bool
) -> ModelSwitch | None:
    """If the file names several models, or may be another job's, only a model that this job uses counts."""
    if not before:
        return ModelSwitch(None, after[0], file) if after else None
    pairs = _pair_models(before, after)
    if used_models and (len(before) > 1 or not is_certain):
        pairs = [(old, new) for model in used_models for old, new in pairs if matches_model(old, model)]
    return ModelSwitch(*pairs[0], file) if pairs else None


def _pair_models(before: list[str], after: list[str]) -> list[tuple[str, str | None]]:
    """Lists of equal length are paired in order. Otherwise each removed model is paired with the first added one."""
    if sorted(before) == sorted(after):
        return []
    if len(before) == len(after):
        return [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    added = [model for model in after if model not in before] or after
    return [(old, added[0] if added else None) for old in before if old not in after]
