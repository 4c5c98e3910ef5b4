"""The Case: what a check judges, and what it could not read."""

from collections.abc import Callable

from msgspec import Struct, field

from ci_bench.errors import CiBenchError, GitHubError
from ci_bench.history.protocol import History
from ci_bench.judging.acceptance import Acceptance
from ci_bench.model.report import Report
from ci_bench.model.run import Run
from ci_bench.render import notes


class Case(Struct):
    """What is to be judged. It is judged again if the label turns out to be on."""

    report: Report
    judge_again: Callable[[Acceptance], Report]
    history: History
    notes: list[str] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)  # notes with which the status is at least `warn`
    error: CiBenchError | None = None  # the case can fail, but it cannot pass
    originals: list[Run] = field(default_factory=list)  # the runs as they are stored, if they come from the history

    def note_the_unread_diff(self, error: GitHubError, *, could_have_failed: bool) -> None:
        """A job that lacks the permission has chosen to do without the diff."""
        note = notes.diff_not_read(error)
        if error.status in (403, 404):
            self.notes.append(note)
            return
        self.doubts.append(note)
        if could_have_failed:
            self.error = type(error)(note, error.status)
