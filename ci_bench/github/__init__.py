"""GitHub: its events, its REST API and its workflow files.

This module lets thresholds extend a file on GitHub. Every command imports it, so it loads httpx only on first use.
"""

import os
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ci_bench.config.files import ExtendsChain, RemoteFileAt, ThresholdsFile, ThresholdsSource, read_thresholds
from ci_bench.config.thresholds import Thresholds


def load_thresholds(
    path: str | os.PathLike[str], *, github_token: str | None = None, github_api_url: str | None = None
) -> Thresholds:
    """Loads a thresholds file. The token and the URL are used if it `extends` a file in another repository."""
    source = ThresholdsSource(remote_file_at=files_on_github(github_api_url, [github_token]))
    return ExtendsChain(ThresholdsFile(os.fspath(path)), read_thresholds(Path(path)), source.read).load()


def files_on_github(api_url: str | None, tokens: Sequence[str | None]) -> RemoteFileAt:
    """Returns a caching function that reads a file from any repository, with the first token that can."""

    @cache
    def file_at(repository: str, path: str, ref: str) -> bytes | None:
        from ci_bench.github.repository import read_with_any_token

        return read_with_any_token(api_url, tokens, repository, path, ref)

    return file_at
