"""Works out how a pull request's diff changes each job's setup: its instructions, model and MCP servers."""

from collections.abc import Callable, Collection, Mapping

from msgspec import structs

from ci_bench.agents import AGENTS
from ci_bench.agents.agent import SetupFiles
from ci_bench.check.diff import Diffs, JobProfile, SetupDiff
from ci_bench.check.diff.instructions import (
    BYTES_PER_TOKEN,
    AgentSettings,
    changed_actions,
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

_SETUP_FILES = {agent.name: agent.setup_files for agent in AGENTS if agent.setup_files}

OpenChange = Callable[[], Change]  # it is called several times, so it must cache its result


def attach_diffs(
    runs: list[Run], earlier: list[Run], open_change: OpenChange | None, thresholds: Thresholds
) -> tuple[list[Run], Diffs, GitHubError | None]:
    """Returns the runs with `changes_setup` set, each job's diff, and any error that kept it from being read."""
    if open_change is None:
        return runs, {}, None
    names = dict.fromkeys(run.series for run in runs)
    runs_by_job = {name: [run for run in earlier + runs if run.series in (None, name)] for name in names}
    try:
        diffs = read_diffs(open_change, runs_by_job, thresholds)
    except GitHubError as error:
        return runs, {}, error

    def mark(run: Run) -> Run:
        return structs.replace(run, changes_setup=bool(diffs[run.series].setup_paths)) if run.series in diffs else run

    return list(map(mark, runs)), diffs, None


def may_change_setup(open_change: OpenChange | None, *, of_any_job: bool = False) -> bool:
    """Whether a built-in setup path has changed or, with `of_any_job`, any workflow or local action.

    If GitHub fails, it is assumed that one has.
    """
    if open_change is None:
        return False
    try:
        change = open_change()
    except GitHubError:
        return True
    return bool(find_setup_paths(change, ()) or (of_any_job and (changed_workflows(change) or changed_actions(change))))


def read_diffs(
    open_change: OpenChange,
    by_series: Mapping[str | None, list[Run]],
    thresholds: Thresholds,
    *,
    even_if_off: bool = False,
    others: Collection[str | None] = (),
) -> Diffs:
    """Reads the diff for each job whose setup check is on. Its runs, oldest first, show its agent and models.

    `others` are the jobs that are not the running step's own.
    """
    wanted = [name for name in by_series if even_if_off or thresholds.rules(name).setup.is_on]
    if not wanted:
        return {}
    change, diffs = open_change(), {}
    for name in wanted:
        recent = by_series[name][-USUAL_RUNS:]
        agent = next((run.agent for run in reversed(recent) if run.agent), None)
        globs = thresholds.rules(name).setup.paths
        rest = [other for other in by_series if other and other != name]
        job = JobProfile(name or DEFAULT_SERIES, agent, used_models(recent), globs, name not in others, rest)
        diffs[name] = read_diff(change, job)
    return diffs


def read_diff(change: Change, job: JobProfile) -> SetupDiff:
    """Reads the diff for one job. If its agent is unknown, the agent that the change affects most stands in."""
    if job.agent in _SETUP_FILES:
        return _read_for_agent(_SETUP_FILES[job.agent], change, job)
    diffs = [_read_for_agent(files, change, job) for files in _SETUP_FILES.values()]
    diff = max(diffs, key=lambda each: (each.model is not None, abs(each.added_tokens), len(each.new_servers)))
    diff.agent_is_known = False
    return diff


def _read_for_agent(files: SetupFiles, change: Change, job: JobProfile) -> SetupDiff:
    from ci_bench.check.diff.workflow import add_workflow_changes  # it loads yaml

    paths = find_setup_paths(change, job.extra_globs)
    diff = SetupDiff(setup_paths=sorted(paths if job.is_running else paths - {change.workflow}))
    changes_yaml = changed_workflows(change) or changed_actions(change)
    changed_settings = [path for path in files.settings if path in change.paths]
    before = after = AgentSettings()
    if diff.setup_paths or changes_yaml or files.instructions_key:
        after = read_settings(change.after, files)
        before = read_settings(change.before, files) if changed_settings else after
    _add_instruction_changes(diff, files, change, before, after)

    old, new = (AgentSettings(), AgentSettings()) if before.unreadable or after.unreadable else (before, after)
    diff.new_servers = sorted(new.servers - old.servers)
    # Most pull requests skip this, which matters because each file read is a request to GitHub.
    if diff.setup_paths or diff.instruction_files or changes_yaml:
        add_workflow_changes(diff, change, job, old, new, (changed_settings or files.settings)[-1])

    diff.unreadable = sorted(change.paths & {*diff.unreadable, *before.unreadable, *after.unreadable})
    agent_paths = match_globs(change.paths, [*job.extra_globs, *filter(None, [files.own_folder])])
    accounted_for = {*diff.instruction_files, *diff.unreadable, *files.settings}
    diff.unpriced_paths = sorted((agent_paths - accounted_for).union(diff.unpriced_paths))
    diff.setup_paths = sorted({*diff.setup_paths, *diff.instruction_files, *diff.unreadable})
    return diff


def _add_instruction_changes(
    diff: SetupDiff, files: SetupFiles, change: Change, before: AgentSettings, after: AgentSettings
) -> None:
    """Adds the instruction files that changed, and the tokens that they gained, to `diff`."""
    new = load_instructions(change.after, files, after, change.paths)
    diff.tokens_in_base = new.total_bytes(files) // BYTES_PER_TOKEN
    # CLAUDE.md is often a link to another Markdown file, and then only that one is among the changed paths.
    may_be_linked = bool(new.sizes) and any(path.endswith(".md") for path in change.paths)
    if not (diff.setup_paths or may_be_linked or change.paths & new.requested):
        return
    old = load_instructions(change.before, files, before, change.paths)
    diff.tokens_in_base = old.total_bytes(files) // BYTES_PER_TOKEN
    diff.instruction_files = sorted(change.paths & {*old.sizes, *new.sizes})
    diff.added_tokens = round((new.total_bytes(files) - old.total_bytes(files)) / BYTES_PER_TOKEN)
    if old.unreadable or new.unreadable:
        diff.added_tokens = max(0, diff.added_tokens)  # a file that could not be read has not shrunk
        diff.unreadable = old.unreadable + new.unreadable
    if set(new.unreadable) - set(old.unreadable) - change.paths:  # a report may name only changed files
        diff.unreadable += diff.instruction_files
