"""A scratch repository: runs git in it, and asks the remote again when that can help."""

import shutil
import subprocess
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import unquote

from ci_bench.errors import HistoryError
from ci_bench.history import disk
from ci_bench.history.git import faults, process
from ci_bench.history.git.complaints import Headers, fault_in, headers_in
from ci_bench.history.git.environment import STALL_SETTINGS, GitToken, git_environments, with_settings
from ci_bench.history.git.faults import Fault
from ci_bench.text.escape import clean, without_secrets

_PATIENCE_SECONDS = 150  # no further try starts after this
_LONGEST_PAUSE_SECONDS = 10
_NEARLY_FULL_BYTES = 256 * 1024


class GitFailed(HistoryError):
    def __init__(self, message: str, fault: Fault, retry_after: int | None = None) -> None:
        super().__init__(message, fault.cause)
        self.fault, self.retry_after = fault, retry_after


class Scratch:
    def __init__(self, name: str, url: str, environ: Mapping[str, str], token: GitToken | None) -> None:
        self._name = name
        self._is_writing = False  # whether the latest command was part of a save
        self._environs, self._secrets = git_environments(url, environ, token)
        try:
            self._folder = tempfile.TemporaryDirectory(prefix="ci-bench-", ignore_cleanup_errors=True)
        except OSError as error:
            # Python reports a missing file when it could write in none of the temporary folders.
            cause = "the disk is full or read-only" if isinstance(error, FileNotFoundError) else disk.cause_of(error)
            message = f"{name}: no scratch folder can be made: {cause}; free some space, or set TMPDIR"
            raise HistoryError(message, cause) from None
        self._git_dir = Path(self._folder.name).absolute() / "git"
        self._paths = [self._folder.name, url.removeprefix("file://"), unquote(url).removeprefix("file://")]
        try:
            self.start("sha1")
            self._notice_stalls()
        except HistoryError:
            self.close()
            raise

    def close(self) -> None:
        self._folder.cleanup()

    def start(self, hash_algorithm: str) -> None:
        """An empty repository. It can only talk to a remote that has the same algorithm."""
        shutil.rmtree(self._git_dir, ignore_errors=True)
        self.local("init", "--bare", "--quiet", "--template=", f"--object-format={hash_algorithm}")
        self.hash_algorithm = hash_algorithm

    def _notice_stalls(self) -> None:
        set_by_the_user = self.local("config", "--list", "--name-only").decode(errors="replace").splitlines()
        defaults = [(key, value) for key, value in STALL_SETTINGS if key not in set_by_the_user]
        self._environs = [with_settings(environ, defaults) for environ in self._environs]

    def local(self, *arguments: str, input: bytes = b"") -> bytes:
        """Git would fetch a missing object by itself, with no retry. With no protocol allowed, it cannot."""
        done = self._run(arguments, input, self._environs[0] | {"GIT_ALLOW_PROTOCOL": ""})
        if done.returncode:
            raise self._failure_of(done, Headers())
        return done.stdout

    def remote(self, *arguments: str, input: bytes = b"") -> bytes:
        """Runs a command that is safe to repeat. A token that is accepted comes first from then on."""
        refusals = []
        for index, environ in enumerate(self._environs):
            try:
                output = self._with_retries(arguments, input, environ)
            except GitFailed as error:
                if not error.fault.refuses_token:
                    raise
                refusals.append(error)
            else:
                self._environs.insert(0, self._environs.pop(index))
                return output
        # A token that at least sees the repository has the more useful refusal.
        raise min(refusals, key=lambda error: error.fault in (faults.NOT_FOUND, faults.BAD_CREDENTIALS))

    def _with_retries(self, arguments: tuple[str, ...], input: bytes, environ: dict[str, str]) -> bytes:
        deadline, tries = time.monotonic() + _PATIENCE_SECONDS, 0
        while True:
            try:
                return self._ask(arguments, input, environ)
            except GitFailed as error:
                tries += 1
                if tries >= error.fault.tries or time.monotonic() > deadline:
                    raise
                time.sleep(min(max(2 ** (tries - 1), error.retry_after or 0), _LONGEST_PAUSE_SECONDS))

    def _ask(self, arguments: tuple[str, ...], input: bytes, environ: dict[str, str]) -> bytes:
        """Only curl's trace shows the headers that tell a rate limit from a refusal. Git redacts the token in it."""
        trace = self._git_dir / "curl-trace"
        try:
            done = self._run(arguments, input, environ | {"GIT_TRACE_CURL": str(trace), "GIT_TRACE_CURL_NO_DATA": "1"})
            headers = headers_in(trace.read_text("utf-8", "replace")) if trace.exists() else Headers()
        finally:
            trace.unlink(missing_ok=True)
        if done.returncode:
            raise self._failure_of(done, headers)
        if headers.is_foreign:  # git takes a proxy's blank page for a repository without branches
            raise self.failure(faults.NOT_GIT)
        return done.stdout

    def _run(
        self, arguments: tuple[str, ...], input: bytes, environ: dict[str, str]
    ) -> subprocess.CompletedProcess[bytes]:
        self._is_writing = arguments[0] in ("fast-import", "push")
        try:
            return process.run(["git", f"--git-dir={self._git_dir}", *arguments], input, environ)
        except subprocess.TimeoutExpired:
            for lock in list(self._git_dir.rglob("*.lock")):  # the killed git's locks would stop the next try
                lock.unlink(missing_ok=True)
            raise self.failure(faults.TIMED_OUT, f"no answer in {process.TIMEOUT_SECONDS} seconds") from None
        except OSError as error:
            message = f"{self._name}: git cannot be run ({error.strerror}); install git 2.31 or later"
            raise HistoryError(message, "git cannot be run") from None

    def _failure_of(self, done: subprocess.CompletedProcess[bytes], headers: Headers) -> GitFailed:
        lines = [line for line in done.stderr.decode(errors="replace").splitlines() if not line.startswith("hint:")]
        permission = "contents: write" if self._is_writing else "contents: read"
        fault = fault_in("\n".join(lines), headers, permission, self._paths)
        if fault == faults.UNKNOWN and shutil.disk_usage(self._folder.name).free < _NEARLY_FULL_BYTES:
            fault = faults.SCRATCH_FULL  # git does not always say why a write failed
        complaint = " ".join(map(without_secrets, lines))
        for secret in self._secrets:
            complaint = complaint.replace(secret, "***")
        return self.failure(fault, clean(complaint, 400), headers.retry_after)

    def failure(self, fault: Fault, detail: str = "", retry_after: int | None = None) -> GitFailed:
        doing = "written" if self._is_writing else "read"
        message = f"{self._name}: the history cannot be {doing}: {fault.cause}; {fault.advice}"
        return GitFailed(f"{message} ({detail})" if detail else message, fault, retry_after)
