"""Reads what a pull request changes in an agent's set-up. Its files are data: they are parsed, and never run.

What a pull request's own files say about the set-up of one series.
"""

import re
from typing import NamedTuple

from msgspec import Struct, field


class ModelSwitch(NamedTuple):
    """The names as the files spell them. None means that the agent picks its default."""

    before: str | None
    after: str | None
    file: str  # empty if the user asked for the switch, whatever the model was


class SetupDiff(Struct, kw_only=True):
    """Every path here is one that the pull request changes, so a report may name it."""

    setup_paths: list[str] = field(default_factory=list)
    added_tokens: int = 0  # to the instructions that every run loads; negative if they shrink
    instruction_files: list[str] = field(default_factory=list)
    model: ModelSwitch | None = None
    new_servers: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)  # too large, or not valid YAML, JSON or TOML
    unpriced_paths: list[str] = field(default_factory=list)  # set-up whose effect its text does not tell
    agent_is_known: bool = True  # if not, any agent's instruction files were counted
    # What the base has already.
    models_in_base: list[str] = field(default_factory=list)
    tokens_in_base: int = 0

    @property
    def has_news(self) -> bool:
        return bool(self.added_tokens or self.model or self.new_servers or self.unreadable or self.unpriced_paths)


def may_name(written: str, model: str | None) -> bool:
    """As `sonnet`, `anthropic/claude-sonnet-4-6` or a name without its date may stand for a run's model."""
    name, model = _bare(written), _bare(model or "")
    return bool(name) and (name == model or (name.isalpha() and name in model))


def _bare(model: str) -> str:
    name = model.lower().rpartition("/")[2].rpartition("anthropic.")[2]
    return re.sub(r"(-\d{8}|-v\d+:\d+|[@\[]).*", "", name)
