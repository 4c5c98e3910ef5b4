"""A Change in, a SetupDiff out."""

from collections.abc import Sequence
from typing import NamedTuple

from ci_bench.diffs.agents import AGENTS, AgentFiles
from ci_bench.diffs.change import Change
from ci_bench.diffs.instructions import load_instructions
from ci_bench.diffs.paths import changed_workflows, matching, setup_paths
from ci_bench.diffs.settings import Settings, read_settings
from ci_bench.diffs.workflow_changes import JobChanges, NamedModels, job_changes
from ci_bench.model.diff import SetupDiff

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
