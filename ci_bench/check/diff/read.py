"""A Change in, a SetupDiff out.

Reads a pull request's diff for each series that is judged.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from msgspec import structs

from ci_bench.agents.instruction_files import AGENTS, AgentFiles
from ci_bench.check.context import Diffs
from ci_bench.check.diff import SetupDiff
from ci_bench.check.diff.instructions import (
    Settings,
    changed_workflows,
    load_instructions,
    matching,
    read_settings,
    setup_paths,
)
from ci_bench.check.diff.workflow import JobChanges, NamedModels, job_changes
from ci_bench.check.setup.repricing import used_models
from ci_bench.check.setup.splits import USUAL_RUNS
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.change import Change
from ci_bench.core.errors import GitHubError
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.run import Run

_BYTES_A_TOKEN = 4


class Series(NamedTuple):
    name: str
    agent: str | None
    models: Sequence[str]  # the commonest first
    more_paths: Sequence[str]  # `setup.paths` of the thresholds


def read_diff(change: Change, series: Series) -> SetupDiff:
    """If the series' agent is not one that we know, the one that the change affects most stands in."""
    if series.agent in AGENTS:
        return _diff_for(AGENTS[series.agent], change, series)
    diffs = [_diff_for(agent, change, series) for agent in AGENTS.values()]
    diff = max(diffs, key=lambda each: (each.model is not None, abs(each.added_tokens), len(each.new_servers)))
    diff.agent_is_known = False
    return diff


def _diff_for(agent: AgentFiles, change: Change, series: Series) -> SetupDiff:
    diff = SetupDiff(setup_paths=sorted(setup_paths(change, series.more_paths)))
    changed_settings = [path for path in agent.settings if path in change.paths]
    before = after = Settings()
    if diff.setup_paths or agent.more_instructions_key:
        after = read_settings(change.after, agent)
        before = read_settings(change.before, agent) if changed_settings else after
    _add_instructions(diff, agent, change, before, after)

    unreadable = [*diff.unreadable, *before.unreadable, *after.unreadable]
    is_parsed = not (before.unreadable or after.unreadable)
    in_settings = NamedModels([], [], "")
    if is_parsed:
        file = (changed_settings or agent.settings)[-1]
        in_settings = NamedModels(list(filter(None, [before.model])), list(filter(None, [after.model])), file)
        diff.new_servers = sorted(after.servers - before.servers)
    job = (
        job_changes(change, series.name, series.models, in_settings) if _may_touch_a_job(diff, change) else JobChanges()
    )
    diff.model, diff.models_in_base = job.switch, job.models_in_base
    diff.added_tokens += round(job.added_prompt_bytes / _BYTES_A_TOKEN)
    diff.unreadable = sorted(change.paths.intersection(unreadable + job.unreadable))

    of_this_agent = matching(change.paths, [*series.more_paths, *filter(None, [agent.own_folder])])
    priced = {*diff.instruction_files, *diff.unreadable, *agent.settings}
    diff.unpriced_paths = sorted((of_this_agent - priced).union(job.otherwise_altered))
    of_the_job = [*job.prompt_files, *job.otherwise_altered, *([job.switch.file] if job.switch else [])]
    diff.setup_paths = sorted({*diff.setup_paths, *diff.instruction_files, *diff.unreadable, *of_the_job})
    return diff


def _may_touch_a_job(diff: SetupDiff, change: Change) -> bool:
    """Most pull requests do not, and each file that is read is a request to GitHub."""
    return bool(diff.setup_paths or diff.instruction_files or changed_workflows(change))


def _add_instructions(diff: SetupDiff, agent: AgentFiles, change: Change, before: Settings, after: Settings) -> None:
    new = load_instructions(change.after, agent, after, change.paths)
    diff.tokens_in_base = new.total_bytes(agent) // _BYTES_A_TOKEN
    # CLAUDE.md is often a link to another Markdown file, and then only that one is among the changed paths.
    may_be_linked = bool(new.sizes) and any(path.endswith(".md") for path in change.paths)
    if not (diff.setup_paths or may_be_linked or change.paths & new.asked_for):
        return
    old = load_instructions(change.before, agent, before, change.paths)
    diff.tokens_in_base = old.total_bytes(agent) // _BYTES_A_TOKEN
    diff.instruction_files = sorted(change.paths & {*old.sizes, *new.sizes})
    diff.added_tokens = round((new.total_bytes(agent) - old.total_bytes(agent)) / _BYTES_A_TOKEN)
    if old.unreadable or new.unreadable:
        diff.added_tokens = max(0, diff.added_tokens)  # a file that could not be read has not shrunk
        diff.unreadable = old.unreadable + new.unreadable
    if set(new.unreadable) - set(old.unreadable) - change.paths:  # only a changed file may be named
        diff.unreadable += diff.instruction_files


OpenChange = Callable[[], "Change"]  # it is called several times, so its maker caches it


class WithDiffs(NamedTuple):
    runs: list[Run]
    diffs: Diffs
    error: GitHubError | None = None  # why the files could not be read


def with_their_diffs(
    runs: list[Run], earlier: list[Run], open_change: OpenChange | None, thresholds: Thresholds
) -> WithDiffs:
    """Each run learns whether its pull request changes the set-up. If GitHub refuses, the runs are judged without."""
    if open_change is None:
        return WithDiffs(runs, {})
    names = dict.fromkeys(run.series for run in runs)
    by_series = {name: [run for run in earlier + runs if run.series in (None, name)] for name in names}
    try:
        diffs = read_diffs(open_change, by_series, thresholds)
    except GitHubError as error:
        return WithDiffs(runs, {}, error)

    def marked(run: Run) -> Run:
        return structs.replace(run, changes_setup=bool(diffs[run.series].setup_paths)) if run.series in diffs else run

    return WithDiffs(list(map(marked, runs)), diffs)


def changes_the_setup(open_change: OpenChange | None) -> bool:
    """Whether a built-in set-up path has changed, or may have."""
    from ci_bench.check.diff.instructions import setup_paths

    if open_change is None:
        return False
    try:
        change = open_change()
    except GitHubError:
        return True
    return bool(setup_paths(change, ()))


def read_diffs(
    open_change: OpenChange,
    by_series: Mapping[str | None, list[Run]],
    thresholds: Thresholds,
    *,
    even_if_off: bool = False,
) -> Diffs:
    """A series' runs, oldest first, say which agent and model it uses."""
    # which loads yaml

    wanted = [name for name in by_series if even_if_off or thresholds.rules(name).setup.is_on]
    if not wanted:
        return {}
    change, diffs = open_change(), {}
    for name in wanted:
        recent = by_series[name][-USUAL_RUNS:]
        agent = next((run.agent for run in reversed(recent) if run.agent), None)
        series = Series(name or DEFAULT_SERIES, agent, used_models(recent), thresholds.rules(name).setup.paths)
        diffs[name] = read_diff(change, series)
    return diffs
