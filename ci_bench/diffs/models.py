"""Finds a change of model for one series, in its workflow and in its agent's settings."""

from typing import NamedTuple

from ci_bench.diffs.change import Change, Unreadable
from ci_bench.diffs.paths import changed_workflows
from ci_bench.diffs.workflow import Workflow
from ci_bench.model.diff import ModelSwitch


class NamedModels(NamedTuple):
    before: list[str]
    after: list[str]
    file: str
    is_certain: bool = True  # the file is known to be this series'


def find_switch(
    change: Change, series: str, usual_model: str | None, in_settings: NamedModels
) -> tuple[ModelSwitch | None, list[str]]:
    """The switch, and the workflows that could not be read. A model in the workflow overrides the settings."""
    paths = sorted(changed_workflows(change))
    if change.workflow and change.workflow not in paths and in_settings.before != in_settings.after:
        paths.append(change.workflow)

    is_pinned, unreadable = False, []
    for path in paths:
        try:
            named = _named_in_workflow(change, path, series)
        except Unreadable:
            unreadable += [path] if change.workflow in (None, path) else []
            continue
        is_pinned |= named.is_certain and bool(named.after)
        if named.before != named.after:
            both = named._replace(before=named.before or in_settings.before, after=named.after or in_settings.after)
            switch = _switch(both, usual_model)
            if switch:
                return switch, unreadable
    return None if is_pinned else _switch(in_settings, usual_model), unreadable


def _named_in_workflow(change: Change, path: str, series: str) -> NamedModels:
    before, after = Workflow(change.before, path), Workflow(change.after, path)
    jobs = before.jobs_of(series)
    if not jobs and path == change.workflow and change.job:
        jobs = [change.job]
    is_certain = bool(before.agent_jobs(jobs))
    may_be_ours = path == change.workflow or (change.workflow is None and not before.has_a_gate)
    if not is_certain and may_be_ours:
        jobs = list(before.jobs)
    jobs = [job for job in before.agent_jobs(jobs) if job in after.jobs]
    return NamedModels(before.models(jobs), after.models(jobs), path, is_certain)


def _switch(named: NamedModels, usual_model: str | None) -> ModelSwitch | None:
    """Where the file names several models, or may be another series', only the one that this series uses counts."""
    removed = [model for model in named.before if model not in named.after]
    added = [model for model in named.after if model not in named.before]
    if not named.before:
        return ModelSwitch(None, added[0], named.file) if added else None
    must_match = usual_model is not None and (len(named.before) > 1 or not named.is_certain)
    for index, old in enumerate(removed):
        if must_match and not _may_name(old, usual_model or ""):
            continue
        replacements = added[index:] or added or named.after
        return ModelSwitch(old, replacements[0] if replacements else None, named.file)
    return None


def _may_name(written: str, model: str) -> bool:
    """As `sonnet` or `anthropic/claude-sonnet-4-6` may name claude-sonnet-4-6."""
    name = written.lower().rpartition("/")[2].partition("[")[0]
    return name in model.lower() or model.lower() in name
