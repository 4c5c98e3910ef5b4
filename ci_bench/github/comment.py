"""The one comment that a series keeps on a pull request."""

import hashlib
import re
from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from ci_bench.errors import GitHubError
from ci_bench.github.client import GitHub, expecting_the_api
from ci_bench.model.label import Memory

_JOB_TOKEN_AUTHOR = "github-actions[bot]"


class Posted(NamedTuple):
    id: int
    body: str
    updated_at: str


class StickyComment:
    def __init__(self, github: GitHub, repository: str, pull_request: int, series: str, uses_job_token: bool) -> None:
        self._github, self._issues, self._number = github, f"/repos/{repository}/issues", pull_request
        self._marker = f"<!-- ci-bench:{hashlib.sha256(series.encode()).hexdigest()[:16]} -->"
        self._uses_job_token = uses_job_token

    @cached_property
    def posted(self) -> Posted | None:
        """A comment is ours if it starts with the marker and we wrote it; anyone can copy the marker."""
        with expecting_the_api():
            for comment in self._github.pages(f"{self._issues}/{self._number}/comments"):
                body = comment.get("body") or ""
                if body.startswith(self._marker) and self._is_us(comment.get("user") or {}):
                    return Posted(int(comment["id"]), body, comment.get("updated_at") or "")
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

    def _is_us(self, author: dict[str, Any]) -> bool:
        if self._login:
            return bool(author.get("login") == self._login)
        return bool(author.get("type") == "Bot")

    @cached_property
    def _login(self) -> str | None:
        """The token's user. None for a GitHub App's token, since GitHub does not tell an app its own login."""
        try:
            return str(self._github.request("GET", "/user")["login"])
        except GitHubError as error:
            if error.status not in (401, 403, 404):
                raise
            return _JOB_TOKEN_AUTHOR if self._uses_job_token else None


def _memory_in(body: str) -> Memory:
    hidden = re.match(r".*\n<!-- (\{.*\}) -->", body)
    if hidden:
        with suppress(msgspec.DecodeError, UnicodeError):
            return msgspec.json.decode(hidden[1], type=Memory)
    return Memory(flagged=True)
