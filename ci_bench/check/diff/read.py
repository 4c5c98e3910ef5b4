"""Works out how a pull request's diff changes each job's setup: its instructions, model and MCP servers."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from ci_bench.agents.agent import SetupFiles
from ci_bench.agents.registry import AGENTS
from ci_bench.check.context import Diffs
from ci_bench.check.diff import SetupDiff
from ci_bench.check.diff.instructions import (
    AgentSettings,
    changed_workflows,
    find_setup_paths,
    load_instructions,
    match_globs,
    read_settings,
)
from ci_bench.check.setup.comparison import USUAL_RUNS
from ci_bench.check.setup.repricing import used_models
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.change import Change
from ci_bench.core.errors import GitHubError
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.run import Run

_BYTES_PER_TOKEN = 4
_SETUP_FILES = {agent.name: agent.setup_files for agent in AGENTS if agent.setup_files}

OpenChange = Callable[[], Change]  # it is called several times, so it must cache its result


class JobProfile(NamedTuple):
    """What reading a diff needs to know about a job."""

    name: str
    agent: str | None
    models: Sequence[str]  # the most used first
    extra_globs: Sequence[str]  # `setup.paths` of the thresholds


class RunsWithDiffs(NamedTuple):
    runs: list[Run]
    diffs: Diffs
    error: GitHubError | None = None  # why the files could not be read


def attach_diffs(
    runs: list[Run], earlier: list[Run], open_change: OpenChange | None, thresholds: Thresholds
) -> RunsWithDiffs:
    """Reads each job's diff and sets the runs' `changes_setup`. If GitHub fails, the runs are returned unchanged."""
    if open_change is None:
        return RunsWithDiffs(runs, {})
    names = dict.fromkeys(run.series for run in runs)
    runs_by_job = {name: [run for run in earlier + runs if run.series in (None, name)] for name in names}
    try:
        diffs = read_diffs(open_change, runs_by_job, thresholds)
    except GitHubError as error:
        return RunsWithDiffs(runs, {}, error)

    def mark(run: Run) -> Run:
        return structs.replace(run, changes_setup=bool(diffs[run.series].setup_paths)) if run.series in diffs else run

    return RunsWithDiffs(list(map(mark, runs)), diffs)


def may_change_setup(open_change: OpenChange | None) -> bool:
    """Whether a built-in setup path has changed. If GitHub fails, it is assumed that one has."""
    if open_change is None:
        return False
    try:
        change = open_change()
    except GitHubError:
        return True
    return bool(find_setup_paths(change, ()))


def read_diffs(
    open_change: OpenChange,
    by_series: Mapping[str | None, list[Run]],
    thresholds: Thresholds,
    *,
    even_if_off: bool = False,
) -> Diffs:
    """Reads the diff for each job whose setup check is on. Its runs, oldest first, show its agent and models."""
    wanted = [name for name in by_series if even_if_off or thresholds.rules(name).setup.is_on]
    if not wanted:
        return {}
    change, diffs = open_change(), {}
    for name in wanted:
        recent = by_series[name][-USUAL_RUNS:]
        agent = next((run.agent for run in reversed(recent) if run.agent), None)
        series = JobProfile(name or DEFAULT_SERIES, agent, used_models(recent), thresholds.rules(name).setup.paths)
        diffs[name] = read_diff(change, series)
    return diffs


def read_diff(change: Change, series: JobProfile) -> SetupDiff:
    """If the job's agent is unknown, this uses the agent that the change affects most."""
    if series.agent in _SETUP_FILES:
        return _diff_setup(_SETUP_FILES[series.agent], change, series)
    diffs = [_diff_setup(files, change, series) for files in _SETUP_FILES.values()]
    diff = max(diffs, key=lambda each: (each.model is not None, abs(each.added_tokens), len(each.new_servers)))
    diff.agent_is_known = False
    return diff


def _diff_setup(files: SetupFiles, change: Change, series: JobProfile) -> SetupDiff:
    from ci_bench.check.diff.workflow import JobChanges, NamedModels, find_job_changes  # it loads yaml

    diff = SetupDiff(setup_paths=sorted(find_setup_paths(change, series.extra_globs)))
    changed_settings = [path for path in files.settings if path in change.paths]
    before = after = AgentSettings()
    if diff.setup_paths or files.instructions_key:
        after = read_settings(change.after, files)
        before = read_settings(change.before, files) if changed_settings else after
    _diff_instructions(diff, files, change, before, after)

    settings_models = NamedModels([], [], "")
    if not (before.unreadable or after.unreadable):
        file = (changed_settings or files.settings)[-1]
        settings_models = NamedModels(list(filter(None, [before.model])), list(filter(None, [after.model])), file)
        diff.new_servers = sorted(after.servers - before.servers)

    job = JobChanges()
    # Most pull requests skip this, which matters because each file read is a request to GitHub.
    if diff.setup_paths or diff.instruction_files or changed_workflows(change):
        job = find_job_changes(change, series.name, series.models, settings_models)
    diff.model, diff.models_in_base = job.switch, job.models_in_base
    diff.added_tokens += round(job.added_prompt_bytes / _BYTES_PER_TOKEN)
    diff.unreadable = sorted(change.paths & {*diff.unreadable, *before.unreadable, *after.unreadable, *job.unreadable})

    agent_paths = match_globs(change.paths, [*series.extra_globs, *filter(None, [files.own_folder])])
    accounted_for = {*diff.instruction_files, *diff.unreadable, *files.settings}
    diff.unpriced_paths = sorted((agent_paths - accounted_for).union(job.other_changed_files))
    job_paths = [*job.prompt_files, *job.other_changed_files, *([job.switch.file] if job.switch else [])]
    diff.setup_paths = sorted({*diff.setup_paths, *diff.instruction_files, *diff.unreadable, *job_paths})
    return diff


def _diff_instructions(
    diff: SetupDiff, files: SetupFiles, change: Change, before: AgentSettings, after: AgentSettings
) -> None:
    """Adds the change in the size of the instructions to `diff`."""
    new = load_instructions(change.after, files, after, change.paths)
    diff.tokens_in_base = new.total_bytes(files) // _BYTES_PER_TOKEN
    # CLAUDE.md is often a link to another Markdown file, and then only that one is among the changed paths.
    may_be_linked = bool(new.sizes) and any(path.endswith(".md") for path in change.paths)
    if not (diff.setup_paths or may_be_linked or change.paths & new.requested):
        return
    old = load_instructions(change.before, files, before, change.paths)
    diff.tokens_in_base = old.total_bytes(files) // _BYTES_PER_TOKEN
    diff.instruction_files = sorted(change.paths & {*old.sizes, *new.sizes})
    diff.added_tokens = round((new.total_bytes(files) - old.total_bytes(files)) / _BYTES_PER_TOKEN)
    if old.unreadable or new.unreadable:
        diff.added_tokens = max(0, diff.added_tokens)  # a file that could not be read has not shrunk
        diff.unreadable = old.unreadable + new.unreadable
    if set(new.unreadable) - set(old.unreadable) - change.paths:  # a report may name only changed files
        diff.unreadable += diff.instruction_files
