"""Tells our own comments and issues from copies. Anyone can copy a marker, but not its author."""

import hashlib
from functools import cached_property
from typing import Any

from ci_bench.errors import GitHubError
from ci_bench.github.client import GitHub

_JOB_TOKEN_AUTHOR = "github-actions[bot]"


def marker_of(subject: str) -> str:
    return f"<!-- ci-bench:{hashlib.sha256(subject.encode()).hexdigest()[:16]} -->"


class Identity:
    def __init__(self, github: GitHub, uses_job_token: bool) -> None:
        self._github, self._uses_job_token = github, uses_job_token

    def wrote(self, post: dict[str, Any], marker: str) -> bool:
        if not (post.get("body") or "").startswith(marker):
            return False
        author = post.get("user") or {}
        if self.login:
            return bool(author.get("login") == self.login)
        return bool(author.get("type") == "Bot")

    @cached_property
    def login(self) -> str | None:
        """The token's user. None for a GitHub App's token, since GitHub does not tell an app its own login."""
        try:
            return str(self._github.request("GET", "/user")["login"])
        except GitHubError as error:
            if error.status not in (401, 403, 404):
                raise
            return _JOB_TOKEN_AUTHOR if self._uses_job_token else None
