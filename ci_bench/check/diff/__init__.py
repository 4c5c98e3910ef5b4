"""Finds what a pull request changes in a job's setup. Its files are only parsed, and never run."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field


class JobProfile(NamedTuple):
    """What reading a diff needs to know about a job."""

    series: str
    agent: str | None
    models: Sequence[str]  # the most used first
    extra_globs: Sequence[str]  # `setup.paths` of the thresholds
    is_running: bool = True  # False if the running step only prices it, beside or instead of its own job
    other_series: Sequence[str] = ()  # the names of the jobs that are priced with it


class ModelSwitch(NamedTuple):
    """The models' names, as the files spell them. None means that the agent picks its default."""

    before: str | None
    after: str | None
    file: str  # empty for `estimate --model`, which replaces whatever model a run used


class SetupDiff(Struct, kw_only=True):
    """What a pull request changes in one job's setup. It holds only changed paths, so a report may name them all."""

    setup_paths: list[str] = field(default_factory=list)
    added_tokens: int = 0  # to the instructions that every run loads; negative if they shrink
    instruction_files: list[str] = field(default_factory=list)
    model: ModelSwitch | None = None
    may_switch_model: bool = False  # the model is picked while the workflow runs, and what picks it changed
    new_servers: list[str] = field(default_factory=list)
    runs_ratio: float = 1  # what a new schedule does to the number of runs
    changed_triggers: list[str] = field(default_factory=list)  # events whose effect on that number is unknown
    unreadable: list[str] = field(default_factory=list)  # too large, or not valid YAML, JSON or TOML
    unpriced_paths: list[str] = field(default_factory=list)  # setup files whose effect on cost cannot be estimated
    agent_is_known: bool = True  # if not, any agent's instruction files were counted
    # The setup before the change.
    models_in_base: list[str] = field(default_factory=list)
    tokens_in_base: int = 0

    @property
    def has_changes(self) -> bool:
        is_priced = self.added_tokens or self.model or self.runs_ratio != 1
        return bool(is_priced or self.new_servers or self.changed_triggers or self.unreadable or self.unpriced_paths)


Diffs = Mapping[str | None, SetupDiff]  # by job


def matches_model(written: str, model: str | None) -> bool:
    """Whether a name in a file can mean a run's model. It may be an alias, have a provider, or lack the date."""
    name, model = _base_name(written), _base_name(model or "")
    return bool(name) and (name == model or (name.isalpha() and name in model))


def _base_name(model: str) -> str:
    name = model.lower().rpartition("/")[2].rpartition("anthropic.")[2]
    return re.sub(r"(-\d{4}-?\d\d-?\d\d|-latest|-v\d+:\d+|[@\[]).*", "", name).replace(".", "-")
