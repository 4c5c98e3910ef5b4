"""The label that accepts an increase, and what a pull request's comment remembers about it.

Times are text in GitHub's spelling, 2026-12-25T12:00:00Z, which sorts in time order. An empty one is unknown.
"""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from ci_bench.model.run import Amount

Figures = dict[Annotated[str, Meta(pattern=r"^[a-z_]{1,40}$")], Amount]  # by metric
FIRST_ATTEMPT = "1"


class Label(Struct, frozen=True):
    """A pull request's label, or the command line's `--accept`, which stands in for it."""

    state: Literal["on", "off", "unknown"]
    name: str | None = None  # None for `--accept`
    added_at: str = ""


NO_LABEL = Label("off")


class Writer(Struct, frozen=True, kw_only=True):
    """The step whose verdict a comment shows."""

    commit: str
    run_id: int
    attempt: str
    sessions: str = ""  # a digest of the ids of the runs that it judged
    status: str = ""

    def is_beside(self, other: "Writer") -> bool:
        """Whether the two judged different runs in one attempt of one CI run, so that neither replaces the other."""
        is_one_attempt = (self.commit, self.run_id, self.attempt) == (other.commit, other.run_id, other.attempt)
        return is_one_attempt and self.run_id > 0 and self.sessions != other.sessions


class Memory(Struct, frozen=True, omit_defaults=True):
    """What a pull request's comment carries, hidden, from one job to the next. Every release reads these fields."""

    flagged: bool = False  # the comment has shown a problem
    covered: Figures | None = None  # the figures that the label accepts
    exceeded: Figures | None = None  # figures that failed although the label was on
    exceeded_at: Annotated[str, Meta(pattern=r"^[0-9TZ:-]{0,30}$")] = ""  # empty if that was the last update
    writer: Writer | None = None


def timestamp(time: datetime) -> str:
    return f"{time:%Y-%m-%dT%H:%M:%SZ}"
