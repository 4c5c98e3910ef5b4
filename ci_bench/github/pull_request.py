"""A pull request as the check uses it: a label to read, and a comment to keep up to date.

GitHub may refuse any request. That is a warning here, not an error. A label that cannot be read accepts nothing.
"""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from msgspec import structs

from ci_bench.errors import GitHubError, estimates_in
from ci_bench.github.client import GitHub
from ci_bench.github.comment import Content, StickyComment
from ci_bench.github.identity import Identity
from ci_bench.github.repository import has_label, head_of, last_labelled
from ci_bench.judging.acceptance import Acceptance, memory_after, memory_of_both
from ci_bench.judging.precedence import precedence
from ci_bench.model.label import Label, Memory, Writer
from ci_bench.model.report import Report, needs_its_author
from ci_bench.render import markdown, notes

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
    writer: Writer  # this step, before it has a verdict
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
            label, content = Label("on", self.accept_label, self._label_added_at()), self._comment.read()
            return label, content.memory if content else Memory()
        except GitHubError as error:
            log.warning("The label cannot be looked up (%s); %s", error, error.advice("`pull-requests: read`"))
            return Label("unknown", self.accept_label), Memory()

    def _label_added_at(self) -> str:
        """An outage must not hide the time, which bounds what the label covers."""
        try:
            return last_labelled(self.github, self.repository, self.number, self.accept_label)
        except GitHubError as error:
            if error.is_outage:
                raise
            return ""

    def comment(
        self, report: Report, label: Label, acceptance: Acceptance | None, how_to_accept: str | None
    ) -> list[str]:
        """Returns notes for the report."""
        ours = structs.replace(self.writer, sessions=_digest_of(report), status=report.status)
        has_judged = bool(report.runs) or self.is_an_estimate

        def content(before: Memory) -> Content:
            memory = memory_after(report, before, label, acceptance)
            if _has_failed_beside(ours, before):
                memory = memory_of_both(before, memory)
            is_resolved = before.flagged and has_judged
            return Content(markdown.comment(report, how_to_accept, resolved=is_resolved), memory)

        is_shared = self._show(ours, content, starts_one=needs_its_author(report) or self.when_to_comment == "always")
        return [notes.shared_series(self.series)] if is_shared else []

    def withdraw_verdict(self, error: Exception, *, is_excused: bool) -> None:
        """For a job that could not judge: the comment must not go on showing an earlier push's verdict.

        An excused error leaves the check green, so only a comment would tell the pull request of it.
        """
        text = markdown.withdrawn(self.series, error, is_excused=is_excused)
        starts_one = bool(estimates_in(error)) or (is_excused and self.when_to_comment == "always")
        ours = structs.replace(self.writer, status="error")
        self._show(ours, lambda before: Content(text, before), starts_one=starts_one)

    def _show(self, ours: Writer, content: Callable[[Memory], Content], *, starts_one: bool) -> bool:
        """Returns whether another step of this CI run has had the comment, with a verdict that must not be lost."""
        is_shared = False

        def revise(shown: Content | None) -> Content | None:
            nonlocal is_shared
            if shown is None and not starts_one:
                return None
            before = shown.memory if shown else Memory()
            winner = precedence(ours, before.writer, self._head)
            if winner == "theirs":
                log.info("%s", notes.COMMENT_LEFT)
                return None
            is_shared |= winner == "theirs, beside ours" or _has_failed_beside(ours, before)
            if shown is None or winner == "ours":
                text, memory = content(before)
                text, memory = markdown.with_commit(text, ours.commit), structs.replace(memory, writer=ours)
            else:
                text, memory = shown
            wanted = Content(markdown.with_note(text, notes.shared_series(self.series)) if is_shared else text, memory)
            return None if wanted == shown else wanted

        if self.when_to_comment == "never":
            return False
        try:
            self._comment.update(revise, lambda shown: precedence(ours, shown.memory.writer, self._head) != "ours")
        except GitHubError as error:
            advice = error.advice("`pull-requests: write`, which a run from a fork lacks")
            log.warning("The comment was not posted (%s); %s. The verdict stands", error, advice)
        return is_shared

    def _head(self) -> str | None:
        with suppress(GitHubError):
            return head_of(self.github, self.repository, self.number)
        return None


def _has_failed_beside(ours: Writer, shown: Memory) -> bool:
    return shown.writer is not None and shown.writer.status == "fail" and ours.is_beside(shown.writer)


def _digest_of(report: Report) -> str:
    ids = sorted(each.run.id for each in report.runs)
    return hashlib.sha256(ascii(ids).encode()).hexdigest()[:12] if ids else ""
