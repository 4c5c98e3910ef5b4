"""Reads a pull request's label, and keeps one comment on it up to date for each job.

GitHub may refuse any request. Here that is a warning, not an error. A label that cannot be read accepts nothing.
"""

import hashlib
import logging
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import msgspec
from msgspec import structs

from ci_bench.check.label import (
    FIRST_ATTEMPT,
    Acceptance,
    CommentState,
    CommentWriter,
    Label,
    merge_states,
    next_state,
)
from ci_bench.check.notes import public_cause, shared_series
from ci_bench.check.output import markdown
from ci_bench.check.report import Report, needs_author_attention
from ci_bench.core.errors import CiBenchError, GitHubError, UnappliedLimit
from ci_bench.core.run import Run
from ci_bench.github.client import GitHub, expect_api_format
from ci_bench.github.repository import TokenIdentity, comment_marker, has_label, head_commit, last_labelled_at

log = logging.getLogger(__name__)

WhenToComment = Literal["always", "on-problem", "never"]

_MAX_ROUNDS = 4  # of reading the comment and writing it
_MAX_OUTAGES = 2
_HIDDEN_STATE = re.compile(r".*\n<!-- (\{.*\}) -->\s*")
_SEVERITY = {"fail": 3, "error": 2, "warn": 1}


class _CommentContent(NamedTuple):
    text: str
    state: CommentState


@dataclass(frozen=True, kw_only=True)
class PullRequest:
    github: GitHub
    identity: TokenIdentity
    repository: str
    number: int
    series: str
    accept_label: str
    when_to_comment: WhenToComment
    writer: CommentWriter  # this step, before it has a verdict
    mode: str = "check"  # each mode has its own comment, so that an estimate never replaces a verdict on a run

    @cached_property
    def _comment(self) -> "_StickyComment":
        subject = self.series if self.mode == "check" else f"{self.series}\n{self.mode}"
        return _StickyComment(self.github, self.identity, self.repository, self.number, subject)

    def read_label(self) -> tuple[Label, CommentState]:
        """Returns the label, and the comment's record of the figures that it covers."""
        try:
            if not has_label(self.github, self.repository, self.number, self.accept_label):
                return Label("off", self.accept_label), CommentState()
            label, copies = Label("on", self.accept_label, self._label_added_at()), self._comment.find_copies()
            return label, copies[0].content.state if copies else CommentState()
        except GitHubError as error:
            log.warning("The label cannot be looked up (%s); %s", error, error.advice("`pull-requests: read`"))
            return Label("unknown", self.accept_label), CommentState()

    def _label_added_at(self) -> str:
        """An outage is raised, because the time limits what the label covers."""
        try:
            return last_labelled_at(self.github, self.repository, self.number, self.accept_label)
        except GitHubError as error:
            if error.is_outage:
                raise
            return ""

    def comment(
        self, report: Report, label: Label, acceptance: Acceptance | None, how_to_accept: str | None
    ) -> list[str]:
        """Posts the verdict. Returns notes for the report."""
        ours = structs.replace(
            self.writer, sessions=_hash_run_ids([each.run for each in report.runs]), status=report.status
        )
        has_judged = bool(report.runs) or self.mode == "estimate"

        def render(before: CommentState) -> _CommentContent:
            state = next_state(report, before, label, acceptance)
            if _sibling_has_failed(ours, before):
                state = merge_states(before, state)
            text = markdown.comment(report, how_to_accept, resolved=before.flagged and has_judged)
            return _CommentContent(text, state)

        is_shared = self._post(
            ours, render, may_create=needs_author_attention(report) or self.when_to_comment == "always"
        )
        return [shared_series(self.series)] if is_shared else []

    def comment_with_text(self, text: str, status: str, runs: Sequence[Run]) -> None:
        """Posts a verdict on these runs that is already rendered."""
        ours = structs.replace(self.writer, sessions=_hash_run_ids(runs), status=status)
        may_create = status != "pass" or self.when_to_comment == "always"
        self._post(ours, lambda before: _CommentContent(text, before), may_create=may_create)

    def withdraw_verdict(self, error: CiBenchError, estimates: Sequence[str], *, is_tolerated: bool) -> None:
        """Says that this job could not judge, so that the comment stops showing an earlier push's verdict."""
        is_public = isinstance(error, UnappliedLimit)  # any other error may name a path or a server
        if is_public:
            text = markdown.error(error, estimates, is_tolerated=is_tolerated)
        else:
            problem = f"{public_cause(error)}, so the run's cost is unchecked."
            text = markdown.error(problem, estimates, is_tolerated=is_tolerated, log=self.series)
        # A tolerated error leaves the check green, so only a comment would tell the author of it.
        may_create = is_public or bool(estimates) or (is_tolerated and self.when_to_comment == "always")
        ours = structs.replace(self.writer, status="error")
        self._post(ours, lambda before: _CommentContent(text, before), may_create=may_create)

    def _post(
        self, ours: CommentWriter, render: Callable[[CommentState], _CommentContent], *, may_create: bool
    ) -> bool:
        """Returns whether another step of this CI run has posted a verdict that must not be lost."""
        if self.when_to_comment == "never":
            return False
        is_shared = False

        def revise(shown: _CommentContent | None) -> _CommentContent | None:
            nonlocal is_shared
            if shown is None and not may_create:
                return None
            before = shown.state if shown else CommentState()
            winner = self._winner(ours, before.writer)
            if winner == "theirs":
                log.info("The comment is left as it is: it shows a later commit, or a run of this one.")
                return None
            is_shared |= winner == "theirs, with a note" or _sibling_has_failed(ours, before)
            if shown is None or winner == "ours":
                text, state = render(before)
                text, state = markdown.with_commit(text, ours.commit), structs.replace(state, writer=ours)
            else:
                text, state = shown
            if is_shared:
                text = markdown.with_note(text, shared_series(self.series))
            wanted = _CommentContent(text, state)
            return None if wanted == shown else wanted

        try:
            self._comment.update(revise, lambda shown: self._winner(ours, shown.state.writer) != "ours")
        except GitHubError as error:
            advice = error.advice("`pull-requests: write`, which a run from a fork lacks")
            log.warning("The comment was not posted (%s); %s. The verdict stands", error, advice)
        return is_shared

    def _winner(
        self, ours: CommentWriter, theirs: CommentWriter | None
    ) -> Literal["ours", "theirs", "theirs, with a note"]:
        """Returns whose verdict the comment should show. The first row that fits decides.

        | The comment shows                                             | It then shows       |
        |---------------------------------------------------------------|---------------------|
        | Nothing, or what an earlier release wrote                     | Ours                |
        | Another commit, and one of the two is the head                | The head's          |
        | Another commit                                                | The later CI run's  |
        | A run of this commit, and here no agent ran                   | Theirs              |
        | A run of a later CI run, unless ours was started again        | Theirs              |
        | A more severe verdict of another step or job of this attempt  | Theirs, with a note |
        | Anything else                                                 | Ours                |
        """
        if theirs is None:
            return "ours"
        if ours.commit != theirs.commit:
            head = self._head()
            if head in (ours.commit, theirs.commit):
                return "ours" if head == ours.commit else "theirs"
            return "ours" if ours.run_id >= theirs.run_id else "theirs"
        if not theirs.sessions:
            return "ours"
        if not ours.sessions and ours.status == "warn":
            return "theirs"
        if ours.run_id < theirs.run_id and ours.attempt == FIRST_ATTEMPT:
            return "theirs"
        if ours.is_sibling_of(theirs) and _SEVERITY.get(theirs.status, 0) > _SEVERITY.get(ours.status, 0):
            return "theirs, with a note"
        return "ours"

    def _head(self) -> str | None:
        with suppress(GitHubError):
            return head_commit(self.github, self.repository, self.number)
        return None


def _sibling_has_failed(ours: CommentWriter, shown: CommentState) -> bool:
    return shown.writer is not None and shown.writer.status == "fail" and ours.is_sibling_of(shown.writer)


def _hash_run_ids(runs: Sequence[Run]) -> str:
    ids = sorted(run.id for run in runs)
    return hashlib.sha256(ascii(ids).encode()).hexdigest()[:12] if ids else ""


class _PostedComment(NamedTuple):
    id: int
    body: str
    updated_at: str

    @property
    def content(self) -> _CommentContent:
        state, hidden = CommentState(flagged=True), _HIDDEN_STATE.match(self.body)
        if not hidden:
            return _CommentContent(self.body.partition("\n")[2], state)
        with suppress(msgspec.DecodeError, UnicodeError):
            state = msgspec.json.decode(hidden[1], type=CommentState)
        if state.exceeded and not state.exceeded_at:  # only GitHub's own clock can be compared with the label's time
            state = structs.replace(state, exceeded_at=self.updated_at)
        return _CommentContent(self.body[hidden.end() :], state)


class _StickyComment:
    """A comment that is found by a hidden marker, and edited in place."""

    def __init__(
        self, github: GitHub, identity: TokenIdentity, repository: str, pull_request: int, subject: str
    ) -> None:
        self._github, self._issues, self._number = github, f"/repos/{repository}/issues", pull_request
        self._identity, self._marker = identity, comment_marker(subject)

    def find_copies(self) -> list[_PostedComment]:
        """Returns them oldest first. There are several only after a race."""
        with expect_api_format():
            comments = self._github.pages(f"{self._issues}/{self._number}/comments")
            ours = (each for each in comments if self._identity.wrote(each, self._marker))
            return [_PostedComment(int(each["id"]), each["body"], each.get("updated_at") or "") for each in ours]

    def update(
        self,
        revise: Callable[[_CommentContent | None], _CommentContent | None],
        outranks_ours: Callable[[_CommentContent], bool],
    ) -> None:
        """`revise` takes the present content, and returns the new one, or None to leave it.

        GitHub has no conditional write, so the comments are read again after each write. That finds a comment that was
        posted although its answer was lost, one that another job posted at the same moment, and an edit that overwrote
        ours.
        """
        written, outages = None, 0
        for _ in range(_MAX_ROUNDS):
            try:
                copies = self.find_copies()
                kept, duplicates = copies[0] if copies else None, copies[1:]
                better = next(filter(outranks_ours, (each.content for each in duplicates)), None)
                if better:
                    wanted: _CommentContent | None = revise(better) or better
                elif kept and kept.body.strip() == written:
                    wanted = None
                else:
                    wanted = revise(kept.content if kept else None)
                if wanted:
                    written = self._body(wanted)
                    self._write(written, kept)
                for duplicate in duplicates:
                    with suppress(GitHubError):  # the other job may have been first; if not, the next job tries again
                        self._github.delete(f"{self._issues}/comments/{duplicate.id}")
                if not wanted:
                    return
            except GitHubError as error:
                outages += 1
                if not error.is_outage or outages > _MAX_OUTAGES:
                    raise

    def _body(self, content: _CommentContent) -> str:
        return f"{self._marker}\n<!-- {msgspec.json.encode(content.state).decode()} -->\n\n{content.text}".strip()

    def _write(self, body: str, existing: _PostedComment | None) -> None:
        if existing is None:
            self._github.request("POST", f"{self._issues}/{self._number}/comments", {"body": body})
            return
        try:
            self._github.request("PATCH", f"{self._issues}/comments/{existing.id}", {"body": body})
        except GitHubError as error:
            if error.status != 404:  # 404 means that it has just been deleted
                raise
