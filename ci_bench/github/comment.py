"""The one comment that a series keeps on a pull request."""

import hashlib
import re
from contextlib import suppress
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import msgspec

from ci_bench.errors import GitHubError
from ci_bench.github.client import GitHub, expecting_the_api
from ci_bench.run import Amount

_JOB_TOKEN_AUTHOR = "github-actions[bot]"
_Figures = dict[Annotated[str, msgspec.Meta(pattern=r"^[a-z_]{1,40}$")], Amount]


class Memory(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a comment carries, hidden, from one job to the next."""

    flagged: bool = False  # it has shown a problem
    covered: _Figures | None = None  # the figures that the label accepts
    exceeded: _Figures | None = None  # figures that failed although the label was on
    exceeded_at: Annotated[str, msgspec.Meta(pattern=r"^[0-9TZ:-]{0,30}$")] = ""  # unless that was the last update


class Posted(NamedTuple):
    id: int
    memory: Memory
    updated_at: str


class StickyComment:
    def __init__(self, github: GitHub, repository: str, pull_request: int, series: str, is_job_token: bool) -> None:
        self._github, self._issues, self._number = github, f"/repos/{repository}/issues", pull_request
        self._marker = f"<!-- ci-bench:{hashlib.sha256(series.encode()).hexdigest()[:16]} -->"
        self._is_job_token = is_job_token

    @cached_property
    def posted(self) -> Posted | None:
        """A comment is ours if it starts with the marker and we wrote it; anyone can copy the marker."""
        with expecting_the_api():
            for comment in self._github.pages(f"{self._issues}/{self._number}/comments"):
                body = comment.get("body") or ""
                if body.startswith(self._marker) and self._is_us(comment.get("user") or {}):
                    return Posted(int(comment["id"]), _memory(body), comment.get("updated_at") or "")
        return None

    def post(self, text: str, memory: Memory) -> None:
        hidden = f"{self._marker}\n<!-- {msgspec.json.encode(memory).decode()} -->"
        body = {"body": f"{hidden}\n\n{text}"}
        if self.posted:
            try:
                self._github.request("PATCH", f"{self._issues}/comments/{self.posted.id}", body)
                return
            except GitHubError as error:
                if error.status != 404:  # which means that it has just been deleted
                    raise
        self._github.request("POST", f"{self._issues}/{self._number}/comments", body)

    def _is_us(self, author: dict[str, Any]) -> bool:
        return bool(author.get("login") == self._login if self._login else author.get("type") == "Bot")

    @cached_property
    def _login(self) -> str | None:
        """None for the token of some other app, which GitHub does not tell its name."""
        try:
            return str(self._github.request("GET", "/user")["login"])
        except GitHubError as error:
            if error.status not in (401, 403, 404):
                raise
            return _JOB_TOKEN_AUTHOR if self._is_job_token else None


def _memory(body: str) -> Memory:
    with suppress(msgspec.DecodeError, UnicodeError):
        if found := re.match(r".*\n<!-- (\{.*\}) -->", body):
            return msgspec.json.decode(found[1], type=Memory)
    return Memory(flagged=True)
