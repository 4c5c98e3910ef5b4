"""The one comment that a series keeps on a pull request."""

import re
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

import msgspec

from ci_bench.errors import GitHubError
from ci_bench.github.client import GitHub, expecting_the_api
from ci_bench.github.identity import Identity, marker_of
from ci_bench.model.label import Memory


class Posted(NamedTuple):
    id: int
    body: str
    updated_at: str


class StickyComment:
    def __init__(self, github: GitHub, identity: Identity, repository: str, pull_request: int, subject: str) -> None:
        self._github, self._issues, self._number = github, f"/repos/{repository}/issues", pull_request
        self._identity, self._marker = identity, marker_of(subject)

    @cached_property
    def posted(self) -> Posted | None:
        with expecting_the_api():
            for comment in self._github.pages(f"{self._issues}/{self._number}/comments"):
                if self._identity.wrote(comment, self._marker):
                    return Posted(int(comment["id"]), comment["body"], comment.get("updated_at") or "")
        return None

    @property
    def memory(self) -> Memory:
        if self.posted is None:
            return Memory()
        memory = _memory_in(self.posted.body)
        if memory.exceeded and not memory.exceeded_at:  # only GitHub's own clock can be compared with the label's time
            return msgspec.structs.replace(memory, exceeded_at=self.posted.updated_at)
        return memory

    def post(self, text: str, memory: Memory) -> None:
        hidden = f"{self._marker}\n<!-- {msgspec.json.encode(memory).decode()} -->"
        body = {"body": f"{hidden}\n\n{text}"}
        if self.posted:
            try:
                self._github.request("PATCH", f"{self._issues}/comments/{self.posted.id}", body)
                return
            except GitHubError as error:
                if error.status != 404:  # a 404 means that the comment has just been deleted
                    raise
        self._github.request("POST", f"{self._issues}/{self._number}/comments", body)


def _memory_in(body: str) -> Memory:
    hidden = re.match(r".*\n<!-- (\{.*\}) -->", body)
    if hidden:
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(hidden[1], type=Memory)
    return Memory(flagged=True)
