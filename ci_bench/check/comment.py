"""A pull request as the check uses it: a label to read, and a comment to keep up to date.

GitHub may refuse any request. That is a warning here, not an error. A label that cannot be read accepts nothing.

The one comment that a series keeps on a pull request.

Whose verdict a pull request's comment shows, when several jobs want it.
"""

import hashlib
import logging
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
from msgspec import structs

from ci_bench.check.label import FIRST_ATTEMPT, Acceptance, Label, Memory, Writer, memory_after, memory_of_both
from ci_bench.check.notes import shared_series
from ci_bench.check.output import markdown
from ci_bench.check.report import Report, needs_its_author
from ci_bench.core.errors import GitHubError, estimates_in
from ci_bench.github.client import GitHub, expecting_the_api
from ci_bench.github.repository import Identity, has_label, head_of, last_labelled, marker_of

log = logging.getLogger(__name__)

_MOST_WRITES = 4
_MOST_OUTAGES = 2
_HIDDEN = re.compile(r".*\n<!-- (\{.*\}) -->\s*")


class Content(NamedTuple):
    text: str
    memory: Memory


class Posted(NamedTuple):
    id: int
    body: str
    updated_at: str

    @property
    def content(self) -> Content:
        hidden = _HIDDEN.match(self.body)
        if not hidden:
            return Content(self.body.partition("\n")[2], Memory(flagged=True))
        memory = Memory(flagged=True)
        with suppress(msgspec.DecodeError, UnicodeError):
            memory = msgspec.json.decode(hidden[1], type=Memory)
        if memory.exceeded and not memory.exceeded_at:  # only GitHub's own clock can be compared with the label's time
            memory = msgspec.structs.replace(memory, exceeded_at=self.updated_at)
        return Content(self.body[hidden.end() :], memory)


Revise = Callable[[Content | None], Content | None]  # from what is there to what should be; None leaves it


class StickyComment:
    def __init__(self, github: GitHub, identity: Identity, repository: str, pull_request: int, subject: str) -> None:
        self._github, self._issues, self._number = github, f"/repos/{repository}/issues", pull_request
        self._identity, self._marker = identity, marker_of(subject)

    def read(self) -> Content | None:
        copies = self._copies()
        return copies[0].content if copies else None

    def update(self, revise: Revise, outranks_ours: Callable[[Content], bool]) -> None:
        """GitHub has no conditional write, so each write is followed by a look at what came of it.

        That finds a comment that was posted although its answer was lost, one that another job posted at the same
        moment, and an edit that overwrote ours.
        """
        written, outages = None, 0
        for _ in range(_MOST_WRITES):
            try:
                copies = self._copies()
                kept, twins = copies[0] if copies else None, copies[1:]
                better = next(filter(outranks_ours, (twin.content for twin in twins)), None)
                if better:
                    wanted: Content | None = revise(better) or better
                elif kept and kept.body.strip() == written:
                    wanted = None
                else:
                    wanted = revise(kept.content if kept else None)
                if wanted:
                    written = self._body(wanted)
                    self._write(written, kept)
                self._delete(twins)
                if not wanted:
                    return
            except GitHubError as error:
                outages += 1
                if not error.is_outage or outages > _MOST_OUTAGES:
                    raise

    def _copies(self) -> list[Posted]:
        """Oldest first. There are several only after a race."""
        with expecting_the_api():
            comments = self._github.pages(f"{self._issues}/{self._number}/comments")
            ours = (each for each in comments if self._identity.wrote(each, self._marker))
            return [Posted(int(each["id"]), each["body"], each.get("updated_at") or "") for each in ours]

    def _body(self, content: Content) -> str:
        return f"{self._marker}\n<!-- {msgspec.json.encode(content.memory).decode()} -->\n\n{content.text}".strip()

    def _write(self, body: str, over: Posted | None) -> None:
        if over is None:
            self._github.request("POST", f"{self._issues}/{self._number}/comments", {"body": body})
            return
        try:
            self._github.request("PATCH", f"{self._issues}/comments/{over.id}", {"body": body})
        except GitHubError as error:
            if error.status != 404:  # which means that it has just been deleted
                raise

    def _delete(self, twins: list[Posted]) -> None:
        for twin in twins:
            with suppress(GitHubError):  # the other job may have been first, and the next one tries again
                self._github.delete(f"{self._issues}/comments/{twin.id}")


Precedence = Literal["ours", "theirs", "theirs, beside ours"]


def precedence(ours: Writer, theirs: Writer | None, head: Callable[[], str | None]) -> Precedence:
    """`head` asks for the pull request's commit now. The first case that fits decides.

    | The comment shows                                             | It then shows       |
    |---------------------------------------------------------------|---------------------|
    | Nothing, or what an earlier release wrote                     | Ours                |
    | Another commit, and one of the two is the head                | The head's          |
    | Another commit                                                | The later CI run's  |
    | A run of this commit, and here no agent ran                   | Theirs              |
    | A run of a later CI run, unless ours was started again        | Theirs              |
    | A graver verdict, of another step or job of this very attempt | Theirs, beside ours |
    | Anything else                                                 | Ours                |
    """
    if theirs is None:
        return "ours"
    if ours.commit != theirs.commit:
        return _of_two_commits(ours, theirs, head())
    if not theirs.sessions:
        return "ours"
    if not ours.sessions and ours.status == "warn":
        return "theirs"
    if ours.run_id < theirs.run_id and ours.attempt == FIRST_ATTEMPT:
        return "theirs"
    if ours.is_beside(theirs) and _gravity(theirs) > _gravity(ours):
        return "theirs, beside ours"
    return "ours"


def _of_two_commits(ours: Writer, theirs: Writer, head: str | None) -> Precedence:
    if head in (ours.commit, theirs.commit):
        return "ours" if head == ours.commit else "theirs"
    return "ours" if ours.run_id >= theirs.run_id else "theirs"


def _gravity(writer: Writer) -> int:
    return {"fail": 3, "error": 2, "warn": 1}.get(writer.status, 0)


COMMENT_LEFT = "The comment is left as it is: it shows a later commit, or a run of this one."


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
        return [shared_series(self.series)] if is_shared else []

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
                log.info("%s", COMMENT_LEFT)
                return None
            is_shared |= winner == "theirs, beside ours" or _has_failed_beside(ours, before)
            if shown is None or winner == "ours":
                text, memory = content(before)
                text, memory = markdown.with_commit(text, ours.commit), structs.replace(memory, writer=ours)
            else:
                text, memory = shown
            wanted = Content(markdown.with_note(text, shared_series(self.series)) if is_shared else text, memory)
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
