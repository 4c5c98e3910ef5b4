"""Reads and writes the files on one branch of a remote, through a scratch repository. No checkout is ever opened."""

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
from functools import partial
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from ci_bench.core.errors import HistoryError
from ci_bench.core.retry import retry
from ci_bench.core.text import clean, without_secrets
from ci_bench.history.git import errors
from ci_bench.history.git.errors import GitFailed, GitFault, HttpHeaders
from ci_bench.history.store import describe_os_error

TIMEOUT_SECONDS = 120  # for one git command
_RETRY_SECONDS = 150  # no further try starts after this
_MAX_PAUSE_SECONDS = 10
_MIN_FREE_BYTES = 256 * 1024
_STALL_SETTINGS = (("http.lowspeedlimit", "1"), ("http.lowspeedtime", "30"))  # bytes a second, and seconds
_HIDDEN_VARIABLES = re.compile(
    r"CI_BENCH_.*|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|SHALLOW_FILE|.*OBJECT.*|TRACE.*|CURL_VERBOSE|"
    r"DEFAULT_HASH|DEFAULT_REF_FORMAT)"
)
_TIP, _DRAFT = "refs/ci-bench/tip", "refs/ci-bench/draft"
_AUTHOR = "ci-bench <ci-bench@ci-bench.invalid>"  # no account can own this address

_Environ = dict[str, str]


class GitToken(NamedTuple):
    """A token that is sent to URLs under `server`, and to no others."""

    server: str
    token: str
    fallback: str | None = None  # tried if the server refuses the first

    def __repr__(self) -> str:
        return f"GitToken({self.server!r})"


class PushFailed(HistoryError):
    """A push that is worth planning again, since another writer may have come first."""


class Branch:
    """`tip` and `files` describe the branch as it was at the last `refresh`."""

    def __init__(self, url: str, branch: str, environ: Mapping[str, str], token: GitToken | None) -> None:
        self.name = f"git+{without_secrets(url)}#{branch}"
        self.tip: str | None = None
        self.files: dict[str, str] = {}  # blob ids by path
        self._ref = f"refs/heads/{branch}"
        self._fetched: set[str] = set()
        self._blobs: dict[str, bytes] = {}
        self._git = _ScratchRepository(self.name, url, environ, token)
        try:
            self._git.local("check-ref-format", self._ref)
        except GitFailed:
            self.close()
            message = f"{clean(self.name, 300)}: not a valid branch name; write git+URL#BRANCH"
            raise HistoryError(message, "the history branch's name is not valid") from None

    def close(self) -> None:
        self._git.close()

    def refresh(self) -> None:
        """Fetches the tip and its file names, without their content."""
        try:
            self._fetch_tip()
        except GitFailed as error:
            if error.fault != errors.NO_SUCH_BRANCH:
                raise
            # A missing branch makes an empty history, so a second request must confirm it.
            listing = self._git.remote("ls-remote", "origin", self._ref)
            if self._ref not in listing.decode(errors="replace").split():
                self.tip, self.files = None, {}
                return
            self._fetch_tip()  # another writer has just made it
        self.tip = self._git.local("rev-parse", _TIP).decode().strip()
        entries = self._git.local("ls-tree", "-r", "-z", _TIP).decode(errors="replace").split("\0")[:-1]
        self.files = {path: about.split()[2] for about, _, path in (entry.partition("\t") for entry in entries)}

    def fetch(self, paths: Iterable[str]) -> None:
        """Fetches the files that are not here yet, in one request."""
        missing = {self.files[path] for path in paths} - self._fetched
        if missing:
            self._git.remote(
                *("-c", "fetch.negotiationAlgorithm=noop", "fetch", "--quiet", "--no-tags", "--no-write-fetch-head"),
                *("--filter=blob:none", "--stdin", "origin"),
                input="".join(f"{blob}\n" for blob in sorted(missing)).encode(),
            )
            self._fetched |= missing

    def contents(self, paths: Iterable[str], *, keep: bool = True) -> dict[str, bytes]:
        """Returns the content of each path that exists. `keep` holds it in memory for the next call."""
        ids = {path: self.files[path] for path in paths if path in self.files}
        self.fetch(ids)
        blobs = self._blobs if keep else {}
        if unread := sorted(set(ids.values()) - blobs.keys()):
            wanted = "".join(f"{blob}\n" for blob in unread).encode()
            output = io.BytesIO(self._git.local("cat-file", "--batch", input=wanted))
            for blob in unread:
                size = output.readline().split()[-1]
                if not size.isdigit():
                    raise self._git.failure(errors.UNAVAILABLE, f"{blob} was not sent")
                blobs[blob] = output.read(int(size) + 1)[:-1]
        return {path: blobs[blob] for path, blob in ids.items()}

    def push(self, message: str, files: Mapping[str, bytes | None]) -> None:
        """Adds one commit to the known tip; None deletes a file. The push is never forced, so it is safe to repeat."""
        self._check_path_clashes(files)
        script = self._import_script(message, files)
        self._git.local("fast-import", "--quiet", "--force", "--date-format=now", input=script)
        try:
            self._git.remote(
                "push", "--quiet", "--no-verify", "--no-thin", "--no-signed", "origin", f"{_DRAFT}:{self._ref}"
            )
        except GitFailed as error:
            # A remote without branches shows its hash algorithm only now.
            if error.fault == errors.BRANCH_MOVED or self._switch_hash_after(error):
                raise PushFailed(str(error), error.cause) from None
            raise

    def _fetch_tip(self) -> None:
        fetch = ("fetch", "--quiet", "--no-tags", "--depth=1", "--filter=blob:none", "origin", f"+{self._ref}:{_TIP}")
        try:
            self._git.remote(*fetch)
        except GitFailed as error:
            if not self._switch_hash_after(error):
                raise
            self._git.remote(*fetch)

    def _switch_hash_after(self, error: GitFailed) -> bool:
        """Switches to SHA-256 if the error calls for it. Asking first would waste a request on nearly every remote."""
        if error.fault != errors.OTHER_HASH or self._git.hash_algorithm != "sha1":
            return False
        self._git.reset("sha256")
        return True

    def _check_path_clashes(self, paths: Iterable[str]) -> None:
        """Raises HistoryError where git would silently replace a folder with a file, or the reverse."""
        files = {*self.files, *paths}
        folders = {path.rpartition("/")[0] for path in files}
        for folder in folders:
            while folder:
                if folder in files:
                    message = f"{self.name}: {clean(folder, 300)} is in the way of the history's files; move it"
                    raise HistoryError(message, "a stray file or folder is in the way on the history branch")
                folder = folder.rpartition("/")[0]

    def _import_script(self, message: str, files: Mapping[str, bytes | None]) -> bytes:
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


class _ScratchRepository:
    """Runs git in a temporary bare repository, and retries the remote when that can help."""

    def __init__(self, name: str, url: str, environ: Mapping[str, str], token: GitToken | None) -> None:
        self._name = name
        self._is_writing = False  # whether the latest command was part of a save
        self._environs, self._secrets = _environments(url, environ, token)
        try:
            self._folder = tempfile.TemporaryDirectory(prefix="ci-bench-", ignore_cleanup_errors=True)
        except OSError as error:
            cause = describe_os_error(error)
            if isinstance(error, FileNotFoundError):  # Python could write in none of the temporary folders
                cause = "the disk is full or read-only"
            message = f"{name}: no scratch folder can be made: {cause}; free some space, or set TMPDIR"
            raise HistoryError(message, cause) from None
        self._git_dir = Path(self._folder.name).absolute() / "git"
        self._paths = [self._folder.name, url.removeprefix("file://"), unquote(url).removeprefix("file://")]
        try:
            self.reset("sha1")
            users_keys = self.local("config", "--list", "--name-only").decode(errors="replace").splitlines()
        except HistoryError:
            self.close()
            raise
        defaults = [(key, value) for key, value in _STALL_SETTINGS if key not in users_keys]
        self._environs = [_with_settings(each, defaults) for each in self._environs]

    def close(self) -> None:
        self._folder.cleanup()

    def reset(self, hash_algorithm: str) -> None:
        """Starts with an empty repository. It can only talk to a remote that has the same algorithm."""
        shutil.rmtree(self._git_dir, ignore_errors=True)
        self.local("init", "--bare", "--quiet", "--template=", f"--object-format={hash_algorithm}")
        self.hash_algorithm = hash_algorithm

    def local(self, *arguments: str, input: bytes = b"") -> bytes:
        """Runs a command without network access. Git would otherwise fetch a missing object itself, with no retry."""
        done = self._run(arguments, input, self._environs[0] | {"GIT_ALLOW_PROTOCOL": ""})
        if done.returncode:
            raise self._diagnose(done.stderr, HttpHeaders(), errors.LOCAL_FAILURE)
        return done.stdout

    def remote(self, *arguments: str, input: bytes = b"") -> bytes:
        """Runs a command that is safe to repeat, with each token in turn. An accepted token comes first next time."""
        refusals = []
        for index, environ in enumerate(self._environs):
            request = partial(self._request, arguments, input, environ)
            try:
                output = retry(request, GitFailed, partial(_pause_after, deadline=time.monotonic() + _RETRY_SECONDS))
            except GitFailed as error:
                if not error.fault.refuses_token:
                    raise
                refusals.append(error)
            else:
                self._environs.insert(0, self._environs.pop(index))
                return output
        # A token that at least sees the repository has the more useful refusal.
        raise min(refusals, key=lambda error: error.fault == errors.NO_ACCESS)

    def failure(self, fault: GitFault, detail: str, retry_after: int = 0) -> GitFailed:
        action, permission = ("written", "contents: write") if self._is_writing else ("read", "contents: read")
        cause = fault.cause.format(permission=permission)
        message = f"{self._name}: the history cannot be {action}: {cause}; {fault.advice}"
        return GitFailed(f"{message} ({detail})" if detail else message, cause, fault, retry_after)

    def _request(self, arguments: tuple[str, ...], input: bytes, environ: _Environ) -> bytes:
        trace = self._git_dir / "curl-trace"
        try:
            done = self._run(arguments, input, environ | {"GIT_TRACE_CURL": str(trace), "GIT_TRACE_CURL_NO_DATA": "1"})
            headers = HttpHeaders.from_trace(trace.read_text("utf-8", "replace") if trace.exists() else "")
        finally:
            trace.unlink(missing_ok=True)  # git redacts the token in it, but not the user's own headers
        if done.returncode:
            raise self._diagnose(done.stderr, headers, errors.UNAVAILABLE)
        if headers.is_foreign:  # git takes a proxy's blank page for a repository without branches
            raise self.failure(errors.UNAVAILABLE, "the host did not answer as a git server")
        return done.stdout

    def _run(self, arguments: tuple[str, ...], input: bytes, environ: _Environ) -> subprocess.CompletedProcess[bytes]:
        self._is_writing = arguments[0] in ("fast-import", "push")
        try:
            return _run_with_timeout(["git", f"--git-dir={self._git_dir}", *arguments], input, environ)
        except subprocess.TimeoutExpired:
            for lock in list(self._git_dir.rglob("*.lock")):  # the killed git's locks would stop the next try
                lock.unlink(missing_ok=True)
            raise self.failure(errors.UNAVAILABLE, f"no answer in {TIMEOUT_SECONDS} seconds") from None
        except OSError as error:
            message = f"{self._name}: git cannot be run ({error.strerror}); install git 2.31 or later"
            raise HistoryError(message, "git cannot be run") from None

    def _diagnose(self, stderr: bytes, headers: HttpHeaders, default_fault: GitFault) -> GitFailed:
        """Returns the error for a failed command. It quotes git, without any secret."""
        lines = [line for line in stderr.decode(errors="replace").splitlines() if not line.startswith("hint:")]
        fault = errors.classify("\n".join(lines), headers, self._paths)
        if not fault and shutil.disk_usage(self._folder.name).free < _MIN_FREE_BYTES:
            fault = errors.DISK_FULL  # git does not always say why a write failed
        quoted = " ".join(map(without_secrets, lines))
        for secret in self._secrets:
            quoted = quoted.replace(secret, "***")
        return self.failure(fault or default_fault, clean(quoted, 400), headers.retry_after)


def _pause_after(error: GitFailed, tries: int, deadline: float) -> float | None:
    if tries >= error.fault.tries or time.monotonic() > deadline:
        return None
    return min(max(2.0 ** (tries - 1), error.retry_after), _MAX_PAUSE_SECONDS)


def _run_with_timeout(command: list[str], input: bytes, environ: _Environ) -> subprocess.CompletedProcess[bytes]:
    """Raises TimeoutExpired, or OSError if git cannot be started."""
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, env=environ, start_new_session=True) as git:
        try:
            stdout, stderr = git.communicate(input, TIMEOUT_SECONDS)
        except BaseException:  # Ctrl-C too, which does not reach another session
            _kill_with_children(git.pid)
            raise
    return subprocess.CompletedProcess(command, git.returncode, stdout, stderr)


def _kill_with_children(pid: int) -> None:
    """Kills git's children too, since the connection belongs to one, such as git-remote-http or ssh."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True)
    else:
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the second for a group that has ended
            os.killpg(pid, signal.SIGKILL)


def _environments(url: str, environ: Mapping[str, str], token: GitToken | None) -> tuple[list[_Environ], list[str]]:
    """Returns git's environment for each login, and the secrets that must be kept out of messages.

    Settings go through the environment, so that no URL or token shows among a process's arguments.
    """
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
    variables = {name: value for name, value in environ.items() if not _HIDDEN_VARIABLES.fullmatch(name)}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_NO_LAZY_FETCH": "1", "LC_ALL": "C"}
    variables = _with_settings(variables, settings)

    environments, secrets = [], []
    for prefix, user_and_password in logins:
        encoded = base64.b64encode(user_and_password.encode()).decode()
        secrets += [encoded, user_and_password.partition(":")[2]]
        login_settings = [
            (f"http.{prefix}.extraheader", ""),  # drops any header that the user's settings hold
            (f"http.{prefix}.extraheader", f"Authorization: Basic {encoded}"),
            (f"credential.{prefix.rstrip('/')}.helper", ""),  # a helper could wait for a dialog
        ]
        environments.append(_with_settings(variables, login_settings))
    longest_first = sorted(filter(None, secrets), key=len, reverse=True)  # one secret can hold another
    return environments or [variables], longest_first


def _with_settings(variables: _Environ, settings: Sequence[tuple[str, str]]) -> _Environ:
    inherited = int(variables.get("GIT_CONFIG_COUNT") or 0)
    added = {"GIT_CONFIG_COUNT": str(inherited + len(settings))}
    for index, (key, value) in enumerate(settings, inherited):
        added |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    return variables | added


def _split_logins(url: str, token: GitToken | None) -> tuple[str, list[tuple[str, str]]]:
    """Returns the URL without its password, and each login as the URL prefix that gets it and `user:password`.

    Git would pass a password in the URL on to its child process, as an argument.
    """
    with_user = re.match(r"(https?://)([^/]+)@(.*)", url)
    if with_user:
        scheme, user, address = with_user.groups()
        if ":" not in user:
            return url, []
        return scheme + address, [(scheme + address, unquote(user))]
    if not token:
        return url, []
    tokens = [token.token]
    if token.fallback and token.fallback != token.token:
        tokens.append(token.fallback)
    return url, [(f"{token.server.rstrip('/')}/", f"x-access-token:{each}") for each in tokens]
