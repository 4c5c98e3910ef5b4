"""Files on one branch of a remote, through a scratch repository. No checkout is ever opened.

A scratch repository: runs git in it, and asks the remote again when that can help.

Runs git within a time limit, and leaves none of its helpers behind.

Git's settings. They go through its environment, so that no URL or token shows among a process's arguments.
"""

import base64
import io
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ci_bench.core.errors import HistoryError
from ci_bench.core.retry import retry
from ci_bench.core.text import clean, without_secrets
from ci_bench.history.git.errors import (
    BAD_CREDENTIALS,
    BRANCH_MOVED,
    INCOMPLETE,
    NO_SUCH_BRANCH,
    NOT_FOUND,
    NOT_GIT,
    OTHER_HASH,
    SCRATCH_FULL,
    TIMED_OUT,
    UNKNOWN,
    Fault,
    Headers,
    fault_in,
    headers_in,
)
from ci_bench.history.store import describe_os_error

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


_NOT_FOR_GIT = re.compile(
    r"CI_BENCH_.*|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|SHALLOW_FILE|.*OBJECT.*|TRACE.*|CURL_VERBOSE|"
    r"DEFAULT_HASH|DEFAULT_REF_FORMAT)"
)
STALL_SETTINGS = (("http.lowspeedlimit", "1"), ("http.lowspeedtime", "30"))  # bytes a second, and seconds


class GitToken(NamedTuple):
    """A token that is sent to URLs under `server`, and to no others."""

    server: str
    token: str
    fallback: str | None = None  # tried if the server refuses the first

    def __repr__(self) -> str:
        return f"GitToken({self.server!r})"


class _Login(NamedTuple):
    url: str  # it is sent to this URL and those below it
    user_and_password: str


def git_environments(
    url: str, environ: Mapping[str, str], token: GitToken | None
) -> tuple[list[dict[str, str]], list[str]]:
    """The variables to run git with, for each login in turn, and the secrets that must be kept out of messages."""
    url, logins = _split_logins(url, token)
    settings = [
        ("remote.origin.url", url),
        ("gc.auto", "0"),
        ("maintenance.auto", "false"),
        ("push.followTags", "false"),
        ("push.negotiate", "false"),
        ("init.defaultRefFormat", "files"),
        ("protocol.version", "2"),  # older ones cannot ask for a single file
    ]
    is_local = url.startswith("file://") or ":" not in url[2:]
    if is_local:  # a local remote filters only when told to
        settings.append(("remote.origin.uploadpack", "git -c uploadpack.allowFilter=true upload-pack"))
    variables = {name: value for name, value in environ.items() if not _NOT_FOR_GIT.fullmatch(name)}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
    variables = with_settings(variables, settings)

    environments, secrets = [], []
    for login in logins:
        encoded = base64.b64encode(login.user_and_password.encode()).decode()
        secrets += [encoded, login.user_and_password.partition(":")[2]]
        login_settings = [
            (f"http.{login.url}.extraheader", ""),  # drops any header that the user's settings hold
            (f"http.{login.url}.extraheader", f"Authorization: Basic {encoded}"),
            (f"credential.{login.url.rstrip('/')}.helper", ""),  # a helper could wait for a dialog
        ]
        environments.append(with_settings(variables, login_settings))
    longest_first = sorted(filter(None, secrets), key=len, reverse=True)  # one secret can hold another
    return environments or [variables], longest_first


def with_settings(variables: dict[str, str], settings: Sequence[tuple[str, str]]) -> dict[str, str]:
    inherited = int(variables.get("GIT_CONFIG_COUNT") or 0)
    added = {"GIT_CONFIG_COUNT": str(inherited + len(settings))}
    for index, (key, value) in enumerate(settings, inherited):
        added |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables | added


def _split_logins(url: str, token: GitToken | None) -> tuple[str, list[_Login]]:
    """A password is taken out of the URL, because git hands the URL to its helper as an argument."""
    with_user = re.match(r"(https?://)([^/]+)@(.*)", url)
    if with_user:
        scheme, user, address = with_user.groups()
        if ":" not in user:
            return url, []
        return scheme + address, [_Login(scheme + address, unquote(user))]
    if not token:
        return url, []
    tokens = [token.token]
    if token.fallback and token.fallback != token.token:
        tokens.append(token.fallback)
    return url, [_Login(f"{token.server.rstrip('/')}/", f"x-access-token:{each}") for each in tokens]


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
            cause = (
                "the disk is full or read-only" if isinstance(error, FileNotFoundError) else describe_os_error(error)
            )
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
        raise min(refusals, key=lambda error: error.fault in (NOT_FOUND, BAD_CREDENTIALS))

    def _with_retries(self, arguments: tuple[str, ...], input: bytes, environ: dict[str, str]) -> bytes:
        deadline = time.monotonic() + _PATIENCE_SECONDS

        def pause_after(error: GitFailed, tries: int) -> float | None:
            if tries >= error.fault.tries or time.monotonic() > deadline:
                return None
            return min(max(2.0 ** (tries - 1), error.retry_after or 0), _LONGEST_PAUSE_SECONDS)

        return retry(lambda: self._ask(arguments, input, environ), GitFailed, pause_after)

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
            raise self.failure(NOT_GIT)
        return done.stdout

    def _run(
        self, arguments: tuple[str, ...], input: bytes, environ: dict[str, str]
    ) -> subprocess.CompletedProcess[bytes]:
        self._is_writing = arguments[0] in ("fast-import", "push")
        try:
            return run(["git", f"--git-dir={self._git_dir}", *arguments], input, environ)
        except subprocess.TimeoutExpired:
            for lock in list(self._git_dir.rglob("*.lock")):  # the killed git's locks would stop the next try
                lock.unlink(missing_ok=True)
            raise self.failure(TIMED_OUT, f"no answer in {TIMEOUT_SECONDS} seconds") from None
        except OSError as error:
            message = f"{self._name}: git cannot be run ({error.strerror}); install git 2.31 or later"
            raise HistoryError(message, "git cannot be run") from None

    def _failure_of(self, done: subprocess.CompletedProcess[bytes], headers: Headers) -> GitFailed:
        lines = [line for line in done.stderr.decode(errors="replace").splitlines() if not line.startswith("hint:")]
        permission = "contents: write" if self._is_writing else "contents: read"
        fault = fault_in("\n".join(lines), headers, permission, self._paths)
        if fault == UNKNOWN and shutil.disk_usage(self._folder.name).free < _NEARLY_FULL_BYTES:
            fault = SCRATCH_FULL  # git does not always say why a write failed
        complaint = " ".join(map(without_secrets, lines))
        for secret in self._secrets:
            complaint = complaint.replace(secret, "***")
        return self.failure(fault, clean(complaint, 400), headers.retry_after)

    def failure(self, fault: Fault, detail: str = "", retry_after: int | None = None) -> GitFailed:
        doing = "written" if self._is_writing else "read"
        message = f"{self._name}: the history cannot be {doing}: {fault.cause}; {fault.advice}"
        return GitFailed(f"{message} ({detail})" if detail else message, fault, retry_after)


_TIP, _DRAFT = "refs/ci-bench/tip", "refs/ci-bench/draft"
_AUTHOR = "ci-bench <ci-bench@ci-bench.invalid>"  # no account can own this address


class PushFailed(HistoryError):
    """A push that is worth planning again: another writer may have come first."""


class Branch:
    def __init__(self, url: str, branch: str, environ: Mapping[str, str], token: GitToken | None) -> None:
        self.name = f"git+{without_secrets(url)}#{branch}"
        self.tip: str | None = None
        self.files: dict[str, str] = {}  # blob ids by path
        self._ref = f"refs/heads/{branch}"
        self._blobs: dict[str, bytes] = {}
        self._git = Scratch(self.name, url, environ, token)
        try:
            self._git.local("check-ref-format", self._ref)
        except GitFailed:
            self.close()
            message = f"{clean(self.name, 300)}: not a valid branch name; write git+URL#BRANCH"
            raise HistoryError(message, "the history branch's name is not valid") from None

    def close(self) -> None:
        self._git.close()

    def refresh(self) -> None:
        """Learn the tip and its file names, without their content."""
        try:
            self._fetch_tip()
        except GitFailed as error:
            if error.fault != NO_SUCH_BRANCH:
                raise
            if not self._is_listed():
                self.tip, self.files = None, {}
                return
            self._fetch_tip()  # another writer has just made it
        self.tip = self._git.local("rev-parse", _TIP).decode().strip()
        entries = self._git.local("ls-tree", "-r", "-z", _TIP).decode(errors="replace").split("\0")[:-1]
        self.files = {path: about.split()[2] for about, _, path in (entry.partition("\t") for entry in entries)}

    def _fetch_tip(self) -> None:
        fetch = ("fetch", "--quiet", "--no-tags", "--depth=1", "--filter=blob:none", "origin", f"+{self._ref}:{_TIP}")
        try:
            self._git.remote(*fetch)
        except GitFailed as error:
            if not self._switch_hash_after(error):
                raise
            self._git.remote(*fetch)

    def _is_listed(self) -> bool:
        """A missing branch makes an empty history, so it takes a second and faultless answer."""
        listing = self._git.remote("ls-remote", "origin", self._ref)
        return self._ref in listing.decode(errors="replace").split()

    def _switch_hash_after(self, error: GitFailed) -> bool:
        """Nearly every remote uses SHA-1, so asking first would waste a request."""
        if error.fault != OTHER_HASH or self._git.hash_algorithm != "sha1":
            return False
        self._git.start("sha256")
        return True

    def contents(self, paths: Iterable[str]) -> dict[str, bytes]:
        """The content of each path that exists. Those that are not yet here are fetched in one request."""
        ids = {path: self.files[path] for path in paths if path in self.files}
        missing = sorted(set(ids.values()) - self._blobs.keys())
        if missing:
            wanted = "".join(f"{blob}\n" for blob in missing).encode()
            self._git.remote(
                *("-c", "fetch.negotiationAlgorithm=noop", "fetch", "--quiet", "--no-tags", "--no-write-fetch-head"),
                *("--filter=blob:none", "--stdin", "origin"),
                input=wanted,
            )
            output = io.BytesIO(self._git.local("cat-file", "--batch", input=wanted))
            for blob in missing:
                size = output.readline().split()[-1]
                if not size.isdigit():
                    raise self._git.failure(INCOMPLETE, blob)
                self._blobs[blob] = output.read(int(size) + 1)[:-1]
        return {path: self._blobs[blob] for path, blob in ids.items()}

    def push(self, message: str, files: Mapping[str, bytes | None]) -> None:
        """One commit on the known tip; None deletes a file. The push is never forced, so it is safe to repeat."""
        self._check_that_nothing_is_replaced(files)
        self._git.local("fast-import", "--quiet", "--force", "--date-format=now", input=self._commit(message, files))
        try:
            self._git.remote(
                "push", "--quiet", "--no-verify", "--no-thin", "--no-signed", "origin", f"{_DRAFT}:{self._ref}"
            )
        except GitFailed as error:
            # A remote without branches shows its hash algorithm only now.
            if error.fault == BRANCH_MOVED or self._switch_hash_after(error):
                raise PushFailed(str(error), error.cause) from None
            raise

    def _check_that_nothing_is_replaced(self, paths: Iterable[str]) -> None:
        """Without a word, git would put a file in place of a folder, or a folder in place of a file."""
        files = {*self.files, *paths}
        folders = {path.rpartition("/")[0] for path in files}
        for folder in folders:
            while folder:
                if folder in files:
                    message = f"{self.name}: {clean(folder, 300)} is in the way of the history's files; move it"
                    raise HistoryError(message, "a stray file or folder is in the way on the history branch")
                folder = folder.rpartition("/")[0]

    def _commit(self, message: str, files: Mapping[str, bytes | None]) -> bytes:
        """A script for `git fast-import`."""

        def data(content: bytes) -> bytes:
            return b"data %d\n%s\n" % (len(content), content)

        script = [f"commit {_DRAFT}\ncommitter {_AUTHOR} now\n".encode(), data(message.encode())]
        if self.tip:
            script.append(f"from {self.tip}\n".encode())
        for path, content in files.items():
            if content is None:
                script.append(f"D {path}\n".encode())
            else:
                script.append(f"M 100644 inline {path}\n".encode() + data(content))
        return b"".join(script)
