"""A pull request as the check uses it: a label to read, and a comment to keep up to date.

GitHub may refuse any request. That is a warning here, not an error. A label that cannot be read accepts nothing.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from ci_bench.errors import GitHubError
from ci_bench.github.client import GitHub
from ci_bench.github.comment import StickyComment
from ci_bench.github.identity import Identity
from ci_bench.github.repository import has_label, last_labelled
from ci_bench.judging.acceptance import Acceptance, memory_after
from ci_bench.model.label import Label, Memory
from ci_bench.model.report import Report, needs_its_author
from ci_bench.render import markdown

log = logging.getLogger(__name__)
WhenToComment = Literal["always", "on-problem", "never"]


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    github: GitHub
    identity: Identity
    repository: str
    number: int
    series: str
    accept_label: str
    when_to_comment: WhenToComment
    is_an_estimate: bool = False  # it has a comment of its own, so that it never replaces a verdict on a run

    @cached_property
    def _comment(self) -> StickyComment:
        subject = f"{self.series}\nestimate" if self.is_an_estimate else self.series
        return StickyComment(self.github, self.identity, self.repository, self.number, subject)

    def read_label(self) -> tuple[Label, Memory]:
        """The label, and what the comment remembers of the figures that it covers."""
        try:
            if not has_label(self.github, self.repository, self.number, self.accept_label):
                return Label("off", self.accept_label), Memory()
            return Label("on", self.accept_label, self._label_added_at()), self._comment.memory
        except GitHubError as error:
            log.warning("The label cannot be looked up (%s); that needs `pull-requests: read`", error)
            return Label("unknown", self.accept_label), Memory()

    def _label_added_at(self) -> str:
        with suppress(GitHubError):
            return last_labelled(self.github, self.repository, self.number, self.accept_label)
        return ""

    def comment(self, report: Report, label: Label, acceptance: Acceptance | None, how_to_accept: str | None) -> None:
        if self.when_to_comment == "never":
            return
        with _warning_if_refused():
            if self._comment.posted or needs_its_author(report) or self.when_to_comment == "always":
                memory = self._comment.memory
                text = markdown.comment(report, how_to_accept, resolved=memory.flagged)
                self._comment.post(text, memory_after(report, memory, label, acceptance))

    def withdraw_verdict(self, estimates: Sequence[str]) -> None:
        """For a job that could not judge: the comment must not go on showing an earlier push's verdict."""
        if self.when_to_comment == "never":
            return
        with _warning_if_refused():
            if self._comment.posted or estimates:
                self._comment.post(markdown.withdrawn(self.series, estimates), self._comment.memory)


@contextmanager
def _warning_if_refused() -> Iterator[None]:
    try:
        yield
    except GitHubError as error:
        log.warning(
            "The comment was not posted (%s). It needs `pull-requests: write`, which runs from forks and "
            "Dependabot lack. The verdict stands",
            error,
        )
