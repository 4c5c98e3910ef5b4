"""A Change in, a SetupDiff out."""

from collections.abc import Sequence
from typing import NamedTuple

from ci_bench.diffs.agents import AGENTS, AgentFiles
from ci_bench.diffs.change import Change
from ci_bench.diffs.instructions import load_instructions
from ci_bench.diffs.models import NamedModels, find_switch
from ci_bench.diffs.paths import matching, setup_paths
from ci_bench.diffs.settings import Settings, read_settings
from ci_bench.model.diff import SetupDiff

_BYTES_A_TOKEN = 4


class Series(NamedTuple):
    name: str
    agent: str | None
    usual_model: str | None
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
    if not change.paths:
        return diff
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
    diff.model, unreadable_workflows = find_switch(change, series.name, series.usual_model, in_settings)
    diff.unreadable = sorted(change.paths.intersection(unreadable + unreadable_workflows))

    of_this_agent = matching(change.paths, [*series.more_paths, *filter(None, [agent.own_folder])])
    diff.unpriced_paths = sorted(of_this_agent - {*diff.instruction_files, *diff.unreadable, *agent.settings})
    switch_file = [diff.model.file] if diff.model else []
    diff.setup_paths = sorted({*diff.setup_paths, *diff.instruction_files, *diff.unreadable, *switch_file})
    return diff


def _add_instructions(diff: SetupDiff, agent: AgentFiles, change: Change, before: Settings, after: Settings) -> None:
    new = load_instructions(change.after, agent, after, change.paths)
    # CLAUDE.md is often a link to another Markdown file, and then only that one is among the changed paths.
    may_be_linked = bool(new.sizes) and any(path.endswith(".md") for path in change.paths)
    if not (diff.setup_paths or may_be_linked or change.paths & new.asked_for):
        return
    old = load_instructions(change.before, agent, before, change.paths)
    diff.instruction_files = sorted(change.paths & {*old.sizes, *new.sizes})
    diff.added_tokens = round((new.total_bytes(agent) - old.total_bytes(agent)) / _BYTES_A_TOKEN)
    if old.unreadable or new.unreadable:
        diff.added_tokens = max(0, diff.added_tokens)  # a file that could not be read has not shrunk
        diff.unreadable = old.unreadable + new.unreadable
    if set(new.unreadable) - set(old.unreadable) - change.paths:  # only a changed file may be named
        diff.unreadable += diff.instruction_files
