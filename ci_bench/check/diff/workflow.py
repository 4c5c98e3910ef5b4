"""Works out what a change does to the model, prompt, inputs and triggers that a job has from its workflow."""

from collections import Counter
from collections.abc import Sequence

from ci_bench.check.diff import JobProfile, ModelSwitch, SetupDiff, matches_model
from ci_bench.check.diff.instructions import BYTES_PER_TOKEN, AgentSettings
from ci_bench.check.diff.jobs import get_strings
from ci_bench.check.diff.matching import Certainty, Match, Side, find_matches
from ci_bench.check.diff.models import describe_launch, find_models, find_pickers
from ci_bench.check.diff.triggers import compare_triggers
from ci_bench.core.change import Change
from ci_bench.github.workflow_file import get_inputs

Models = list[str | None]  # None is the agent's default


def add_workflow_changes(
    diff: SetupDiff, change: Change, job: JobProfile, old: AgentSettings, new: AgentSettings, settings_file: str
) -> None:
    """Adds the job's model, prompt, other inputs and triggers to `diff`. `old` and `new` are the agent's settings."""
    matches = find_matches(change, job, settings_changed=old.model != new.model)
    best = max((match.certainty for match in matches), default=Certainty.NONE)
    chosen = [match for match in matches if match.certainty == best != Certainty.NONE]
    is_certain = best > Certainty.GUESSED
    for match in matches:
        if match in chosen or match.is_running or change.workflow is None:
            diff.unreadable += match.unreadable

    added_bytes = 0
    for match in chosen:
        before, after = match.before, match.after
        diff.models_in_base += filter(None, _models(before, old))
        if change.paths & match.unreadable:
            continue
        _add_model_changes(diff, change, job, match, old, new, settings_file)
        if not after.jobs:
            continue
        if is_certain:  # a run is started by one workflow only, so several do not add up
            added_bytes = max(added_bytes, _prompt_bytes(after) - _prompt_bytes(before), key=abs)
        conditions, is_sole = str(_conditions(before) + _conditions(after)), is_certain and len(chosen) == 1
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


def _add_model_changes(
    diff: SetupDiff,
    change: Change,
    job: JobProfile,
    match: Match,
    old: AgentSettings,
    new: AgentSettings,
    settings_file: str,
) -> None:
    """Adds a switch of models, or else names the files that may switch it or that change the agent's other inputs."""
    before, after, is_certain = match.before, match.after, match.certainty > Certainty.GUESSED
    old_models, new_models = _models(before, old), _models(after, new)
    (old_picks, old_files), (new_picks, new_files) = _picks(before), _picks(after)
    files = sorted(change.paths & (old_files | new_files))
    file = files[0] if files and _models(before, new) != new_models else settings_file

    # If the files name several models, hold a mere fallback or may be another job's, the runs show which one counts.
    is_ambiguous = len(set(old_models)) > 1 or "||" in old_picks or not is_certain
    ours = _models_in_use(old_models, job.models) if is_ambiguous and job.models else old_models
    pairs = _pair_models(old_models, new_models)
    switches = [ModelSwitch(name, model, file) for name in ours for was, model in pairs if was == name != model]
    kept = [was for was, model in pairs if was == model]

    if switches and switches[0].before not in kept:  # otherwise only an unknown share of the bill moves
        diff.model = diff.model or switches[0]
    elif switches or (after.jobs and old_picks != new_picks):
        diff.may_switch_model = True
        diff.unpriced_paths += files or [settings_file]
    elif (is_certain or match.is_running) and _setup(before, new) != _setup(after, new):
        diff.unpriced_paths += files
    if is_certain or switches or old_picks != new_picks:
        diff.setup_paths += files


def _models(side: Side, settings: AgentSettings) -> Models:
    return [model for _, steps in side.jobs for model in find_models(steps, settings)]


def _picks(side: Side) -> tuple[str, set[str]]:
    """Returns the text that picks the model while the workflow runs, and the files that the agent depends on."""
    picks, sources = "", side.steps
    for job, steps in side.jobs:
        for step in steps:
            text, pickers = find_pickers(side.workflow, job, step)
            picks += text
            sources += pickers
    return picks, {path for step in sources for path in step.scope.files}


def _prompt_bytes(side: Side) -> int:
    prompts = (get_strings(get_inputs(step.node)).get("prompt", "") for step in side.steps)
    return sum(len(prompt.encode(errors="replace")) for prompt in prompts)


def _conditions(side: Side) -> list[str]:
    """Returns each `if` on the way to the agent."""
    needed = [side.workflow.jobs[key] for job, _ in side.jobs for key in side.workflow.needed_by(job)]
    scopes = [step.scope for step in side.steps] + [job.scope for job in needed]
    return [condition for scope in scopes for condition in scope.conditions]


def _setup(side: Side, settings: AgentSettings) -> list[object]:
    return [_models(side, settings), _conditions(side), *map(describe_launch, side.steps)]


def _models_in_use(names: Models, used_models: Sequence[str]) -> Models:
    """Returns the names that the runs have, the most used first, or else those that may stand for any model."""
    in_use: Models = [name for model in used_models for name in names if name and matches_model(name, model)]
    return in_use or [name for name in names if name is None or "$" in name]


def _pair_models(before: Models, after: Models) -> list[tuple[str | None, str | None]]:
    """Lists of equal length are paired in order. Otherwise each removed model is paired with the first added one."""
    if len(before) == len(after) and Counter(before) != Counter(after):
        return list(zip(before, after, strict=True))
    added = [model for model in after if model not in before]
    return [(old, added[0]) for old in before if added and old not in after]
