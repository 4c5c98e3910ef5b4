"""Opens a history from its location. Each store is loaded only when it is used."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ci_bench.core.errors import HistoryError, needs_extra
from ci_bench.core.progress import Progress, no_progress
from ci_bench.history.file import JsonlHistory
from ci_bench.history.store import History

if TYPE_CHECKING:
    from ci_bench.history.git.branch import GitToken

DEFAULT_BRANCH = "ci-bench-data"
_NOT_A_PATH = re.compile(r"://|password\s*=|\n")


def is_remote(location: str) -> bool:
    return location.startswith(("git+", "postgresql://", "postgres://"))


def is_table(location: str) -> bool:
    """Whether it names a CSV file. That needs prices, so `reading.csv_history` opens it."""
    return location.lower().endswith((".csv", ".tsv")) and not (is_remote(location) or _NOT_A_PATH.search(location))


def local_path(location: str) -> Path:
    return Path(os.path.expanduser(location))  # noqa: PTH111 - pathlib's raises on an unknown user


def open_history(location: str, environ: Mapping[str, str], token: "GitToken | None" = None) -> History:
    """`environ` goes to git, which finds the user's credentials through it."""
    if "\n" in location:
        message = "you named several histories, but this command takes one; choose it with --baseline"
        raise HistoryError(message, "several histories are named")
    if location.startswith("git+"):
        from ci_bench.history.git.branch import Branch
        from ci_bench.history.git.store import GitHistory

        url, has_branch, branch = location.removeprefix("git+").partition("#")
        return GitHistory(Branch(url, branch if has_branch else DEFAULT_BRANCH, environ, token))
    if is_remote(location):
        with needs_extra("postgres", "a PostgreSQL history"):
            from ci_bench.history.postgres.store import PostgresHistory
        return PostgresHistory(location)
    if not location or _NOT_A_PATH.search(location):
        cause = "the history's location is not valid"
        raise HistoryError(f"{cause}; give a .jsonl file, a .csv file, git+URL#BRANCH or postgresql://...", cause)
    return JsonlHistory(local_path(location))


def open_monitor(
    url: str, token: str | None, cwd: str | None = None, timeout: float = 10, progress: Progress = no_progress
) -> History:
    from ci_bench.history.monitor import MonitorClient, MonitorHistory

    return MonitorHistory(MonitorClient(url, token, timeout), cwd, progress)
