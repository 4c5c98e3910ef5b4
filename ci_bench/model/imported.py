"""What an import came to."""

from datetime import datetime

from msgspec import Struct, field


class Counts(Struct):
    """Of the whole import, which may take several passes."""

    ci_runs: int = 0
    added: int = 0
    added_usd: float = 0
    unpriced: int = 0  # among the added
    already_stored: int = 0
    guessed_series: int = 0  # among the added: the workflow's file could not be read

    # What was left out.
    needs_series: int = 0
    without_figures: int = 0
    forks: int = 0  # CI runs
    still_running: int = 0  # CI runs
    expired: int = 0  # logs and artifacts
    unreadable: int = 0  # logs and artifacts
    too_large: int = 0  # artifacts that only their name suggests

    def add(self, other: "Counts") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, round(getattr(self, name) + getattr(other, name), 9))


class Tally(Struct):
    counts: Counts = field(default_factory=Counts)
    series: dict[str, int] = field(default_factory=dict)  # how many runs each has gained
    jobs_without_series: list[tuple[str, str]] = field(default_factory=list)  # each with its workflow's file
    passed_over: list[str] = field(default_factory=list)  # workflows and jobs that seem to run no agent


class Imported(Struct, kw_only=True):
    tally: Tally
    added_now: int = 0  # by this pass
    failed: int = 0  # CI runs that GitHub did not hand over in full, and that another pass will try again
    reached: datetime | None = None  # the date of the last CI run that was read
    resume_at: datetime | None = None  # if it stopped for the rate limit
    is_at_the_end: bool = False

    @property
    def is_complete(self) -> bool:
        return self.is_at_the_end and not self.failed and not self.tally.counts.needs_series
