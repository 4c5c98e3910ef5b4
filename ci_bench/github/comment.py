"""The one comment that a series keeps on a pull request."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from ci_bench.errors import GitHubError
from ci_bench.github.client import GitHub, expecting_the_api
from ci_bench.github.identity import Identity, marker_of
from ci_bench.model.label import Memory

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

    def update(self, revise: Revise) -> None:
        """GitHub has no conditional write, so each write is followed by a look at what came of it.

        That finds a comment that was posted although its answer was lost, one that another job posted at the same
        moment, and an edit that overwrote ours.
        """
        written, outages = None, 0
        for _ in range(_MOST_WRITES):
            try:
                copies = self._copies()
                kept = copies[0] if copies else None
                is_ours = kept is not None and kept.body.strip() == written
                wanted = None if is_ours else revise(kept.content if kept else None)
                if wanted:
                    written = self._body(wanted)
                    self._write(written, kept)
                self._delete(copies[1:])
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
