"""Finds the thresholds that apply to a job. A pull request gets its base's, so it cannot loosen its own gate."""

import logging
import os
from pathlib import Path

from ci_bench.action.inputs import Inputs
from ci_bench.errors import GitHubError, ThresholdsError
from ci_bench.escape import code
from ci_bench.github.client import GitHub
from ci_bench.github.context import Context
from ci_bench.github.repository import file_at
from ci_bench.thresholds import DEFAULT_FILE, Thresholds
from ci_bench.thresholds_file import parse_thresholds, read_thresholds

log = logging.getLogger(__name__)


def find_thresholds(inputs: Inputs, workspace: Path, context: Context, github: GitHub) -> tuple[Thresholds, list[str]]:
    """The thresholds, and notes for the report on where they came from."""
    given = inputs.thresholds
    # Not resolved: a pull request could turn the file into a link that leads out of the workspace.
    path, name = Path(os.path.normpath(workspace / (given or DEFAULT_FILE))), given or DEFAULT_FILE
    local = read_thresholds(path) if path.is_file() else None
    folders = [folder for folder in reversed(path.parents) if folder.is_relative_to(workspace)]
    checkout = next((folder for folder in folders if (folder / ".git").exists()), None)
    ref = context.base or (context.commit if local is None and not checkout else None)
    remote, notes = None, []
    if ref and folders:
        try:
            remote = file_at(github, context.repository, path.relative_to(checkout or workspace).as_posix(), ref)
        except GitHubError as error:
            problem = f"{code(name)} cannot be read from the {'base commit' if context.base else 'commit'} "
            problem += f"({code(str(error), 200)}); " + (
                "that needs `contents: read`" if error.status in (401, 403) else "try again"
            )
            if inputs.mode == "check" and (given or local is not None):
                raise ThresholdsError(problem) from None
            notes.append(f"{problem}. The {'built-in' if local is None else 'checked-out'} thresholds apply instead.")
            log.warning("%s", notes[-1])
        if context.base and remote is None and local is not None and not notes:
            notes.append(f"The base commit has no {code(name)}, so the checkout's applies.")

    if remote is not None:
        if _lines(local) != _lines(remote) and (local is not None or checkout):
            notes.append(
                f"The checkout's {code(name)} differs from the base commit's, whose thresholds apply until the merge."
            )
        return parse_thresholds(remote, f"{name} at {ref}"), notes
    if local is not None:
        return parse_thresholds(local, name), notes
    if given and os.path.normpath(given) != DEFAULT_FILE:
        raise ThresholdsError(
            f"{given}: no such thresholds file in the checkout or the repository; check the input `thresholds`"
        )
    return Thresholds(), notes


def _lines(content: bytes | None) -> list[bytes] | None:
    """A Windows checkout changes line endings."""
    return None if content is None else content.splitlines()
