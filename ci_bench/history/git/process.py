"""Runs git within a time limit, and leaves none of its helpers behind."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress

TIMEOUT_SECONDS = 120


def run(command: list[str], input: bytes, environ: Mapping[str, str]) -> subprocess.CompletedProcess[bytes]:
    """Raises TimeoutExpired, or OSError if git cannot be started."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environ, start_new_session=True) as git:
        try:
            output, errors = git.communicate(input, TIMEOUT_SECONDS)
        except BaseException:  # Ctrl-C too, which does not reach another session
            _kill_with_helpers(git.pid)
            raise
    return subprocess.CompletedProcess(command, git.returncode, output, errors)


def _kill_with_helpers(pid: int) -> None:
    """The connection belongs to a child of git, such as git-remote-http or ssh."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group that has ended
            os.killpg(pid, signal.SIGKILL)
