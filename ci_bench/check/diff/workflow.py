"""What a change does to one series' job: its model, its prompt, and anything else about its agent."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct, field

from ci_bench.check.diff import ModelSwitch, may_name
from ci_bench.check.diff.instructions import changed_workflows
from ci_bench.core.change import Change, Unreadable
from ci_bench.github.workflow_file import Workflow


class NamedModels(NamedTuple):
    before: list[str]
    after: list[str]
    file: str


class JobChanges(Struct):
    switch: ModelSwitch | None = None
    models_in_base: list[str] = field(default_factory=list)
    added_prompt_bytes: int = 0
    prompt_files: list[str] = field(default_factory=list)
    otherwise_altered: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)


class _Job(NamedTuple):
    """The series' agent jobs in one workflow file, on both sides of the change."""

    before: Workflow
    after: Workflow
    ids_before: list[str]
    ids_after: list[str]
    is_certain: bool  # otherwise they may be another series'


def job_changes(change: Change, series: str, used_models: Sequence[str], in_settings: NamedModels) -> JobChanges:
    """`used_models` are the series' own, the commonest first. A model in the workflow overrides the settings."""
    found, is_pinned = JobChanges(), False
    for path in sorted(changed_workflows(change).union(filter(None, [change.workflow]))):
        try:
            job = _job_in(change, path, series)
        except Unreadable:
            found.unreadable += [path] if change.workflow in (None, path) else []
            continue
        before, after = job.before.models(job.ids_before), job.after.models(job.ids_after)
        is_pinned |= job.is_certain and bool(after)
        found.models_in_base += before
        switch = None
        if before != after:
            named = NamedModels(before or in_settings.before, after or in_settings.after, path)
            switch = _switch(named, used_models, is_certain=job.is_certain)
        found.switch = found.switch or switch
        if job.is_certain or path == change.workflow:
            _add_the_rest(found, job, path, has_switch=switch is not None)

    found.models_in_base = found.models_in_base or in_settings.before
    if not (found.switch or is_pinned):
        found.switch = _switch(in_settings, used_models, is_certain=True)
    return found


def _job_in(change: Change, path: str, series: str) -> _Job:
    before, after = Workflow(change.before, path), Workflow(change.after, path)
    ids = before.jobs_of(series)
    if not ids and path == change.workflow and change.job:
        ids = [change.job]
    is_certain = bool(before.agent_jobs(ids))
    may_be_ours = path == change.workflow or (change.workflow is None and not before.has_a_gate)
    if not is_certain and may_be_ours:
        ids = list(before.jobs)
    ids = before.agent_jobs(ids)

    kept = [id for id in ids if id in after.jobs]
    renamed = after.agent_jobs([id for id in after.jobs if id not in before.jobs]) if ids and not kept else []
    return _Job(before, after, ids if renamed else kept, renamed or kept, is_certain)


def _add_the_rest(found: JobChanges, job: _Job, path: str, *, has_switch: bool) -> None:
    added = job.after.prompt_bytes(job.ids_after) - job.before.prompt_bytes(job.ids_before)
    if added and job.is_certain:
        found.added_prompt_bytes += added
        found.prompt_files.append(path)
    if not has_switch and job.before.agent_setup(job.ids_before) != job.after.agent_setup(job.ids_after):
        found.otherwise_altered.append(path)


def _switch(named: NamedModels, used_models: Sequence[str], *, is_certain: bool) -> ModelSwitch | None:
    """Where the file names several models, or may be another series', only one that this series uses counts."""
    if not named.before:
        return ModelSwitch(None, named.after[0], named.file) if named.after else None
    pairs = _replacements(named.before, named.after)
    if used_models and (len(named.before) > 1 or not is_certain):
        pairs = [(old, new) for model in used_models for old, new in pairs if may_name(old, model)]
    return ModelSwitch(*pairs[0], named.file) if pairs else None


def _replacements(before: list[str], after: list[str]) -> list[tuple[str, str | None]]:
    """Two lists of one length are paired in order. Otherwise, what has gone is paired with what is new."""
    if sorted(before) == sorted(after):
        return []
    if len(before) == len(after):
        return [(old, new) for old, new in zip(before, after, strict=True) if old != new]
    new_ones = [model for model in after if model not in before] or after
    return [(old, new_ones[0] if new_ones else None) for old in before if old not in after]
