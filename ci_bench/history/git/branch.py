"""Files on one branch of a remote, through a scratch repository. No checkout is ever opened."""

import base64
import io
import re
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from typing import NamedTuple
from urllib.parse import unquote

from ci_bench.errors import HistoryError
from ci_bench.text.escape import clean, without_secrets

_TIMEOUT_SECONDS = 120
_TIP, _DRAFT = "refs/ci-bench/tip", "refs/ci-bench/draft"
_NO_SUCH_BRANCH = 2
_NOT_FOR_GIT = re.compile(
    r"CI_BENCH_.*|GIT_(DIR|WORK_TREE|INDEX_FILE|COMMON_DIR|NAMESPACE|SHALLOW_FILE|.*OBJECT.*|TRACE.*)"
)
_REFUSED = re.compile(r"(?i)\b40[13]\b|denied|declined|authentication|could not read Username|not granted|protected")


class GitToken(NamedTuple):
    """Sent to URLs under `server`, and to no others."""

    server: str
    token: str

    def __repr__(self) -> str:
        return f"GitToken({self.server!r})"


class PushFailed(HistoryError):
    """Perhaps only because another writer came first."""


class Branch:
    def __init__(self, url: str, branch: str, environ: Mapping[str, str], token: GitToken | None) -> None:
        self.name = f"git+{without_secrets(url)}#{branch}"
        self.tip: str | None = None
        self.files: dict[str, str] = {}  # blob ids by path
        self._ref = f"refs/heads/{branch}"
        self._blobs: dict[str, bytes] = {}
        self._scratch = tempfile.TemporaryDirectory(prefix="ci-bench-", ignore_cleanup_errors=True)
        self._environ, self._secrets = _environment(url, environ, token)
        self._git("init", "--bare", "--quiet", "--template=")
        if not branch or self._run("check-ref-format", self._ref).returncode:
            raise HistoryError(f"{clean(self.name, 300)}: not a valid branch name; write git+URL#BRANCH")

    def close(self) -> None:
        self._scratch.cleanup()

    def refresh(self) -> None:
        """Learn the tip and its file names, without their content."""
        fetch = ("fetch", "--quiet", "--no-tags", "--depth=1", "--filter=blob:none", "origin", f"+{self._ref}:{_TIP}")
        if self._run(*fetch).returncode:
            listing = self._run("ls-remote", "--exit-code", "origin", self._ref)
            if listing.returncode == _NO_SUCH_BRANCH:
                self.tip, self.files = None, {}
                return
            if listing.returncode:
                raise self._unreadable(listing)
            self._git(*fetch)  # another writer has just made it
        self.tip = self._git("rev-parse", _TIP).decode().strip()
        entries = self._git("ls-tree", "-r", "-z", _TIP).decode(errors="replace").split("\0")[:-1]
        self.files = {path: about.split()[2] for about, _, path in (entry.partition("\t") for entry in entries)}

    def contents(self, paths: Iterable[str]) -> dict[str, bytes]:
        """Of those paths that exist, fetched in one request."""
        ids = {path: self.files[path] for path in paths if path in self.files}
        if missing := sorted(set(ids.values()) - self._blobs.keys()):
            wanted = "".join(f"{blob}\n" for blob in missing).encode()
            self._git(
                *("-c", "fetch.negotiationAlgorithm=noop", "fetch", "--quiet", "--no-tags", "--no-write-fetch-head"),
                *("--filter=blob:none", "--stdin", "origin"),
                input=wanted,
            )
            output = io.BytesIO(self._git("cat-file", "--batch", input=wanted))
            for blob in missing:
                size = output.readline().split()[-1]
                if not size.isdigit():
                    raise HistoryError(f"{self.name}: the history cannot be read: the server did not send {blob}")
                self._blobs[blob] = output.read(int(size) + 1)[:-1]
        return {path: self._blobs[blob] for path, blob in ids.items()}

    def push(self, message: str, files: Mapping[str, bytes | None]) -> None:
        """One commit on the known tip; None deletes a file. The push is never forced."""

        def data(content: bytes) -> bytes:
            return b"data %d\n%s\n" % (len(content), content)

        script = [f"commit {_DRAFT}\ncommitter ci-bench <ci-bench@users.noreply.github.com> now\n".encode()]
        script += [data(message.encode()), f"from {self.tip}\n".encode() if self.tip else b""]
        for path, content in files.items():
            script += [
                f"D {path}\n".encode() if content is None else f"M 100644 inline {path}\n".encode() + data(content)
            ]
        self._git("fast-import", "--quiet", "--force", "--date-format=now", input=b"".join(script))
        pushed = self._run(
            "push", "--quiet", "--no-verify", "--no-thin", "--no-signed", "origin", f"{_DRAFT}:{self._ref}"
        )
        if pushed.returncode:
            said = self._said(pushed)
            if _REFUSED.search(re.sub(r"\S*[/\\]\S*", "", said)):  # a URL or a branch can hold any word
                raise HistoryError(f"{self.name}: the push was refused; writing needs `contents: write` ({said})")
            raise PushFailed(f"{self.name}: the push failed; writing needs `contents: write` ({said})")

    def _git(self, *arguments: str, input: bytes = b"") -> bytes:
        done = self._run(*arguments, input=input)
        if done.returncode:
            raise self._unreadable(done)
        return done.stdout

    def _run(self, *arguments: str, input: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        command = ["git", f"--git-dir={self._scratch.name}", *arguments]
        try:
            return subprocess.run(
                command, input=input, capture_output=True, env=self._environ, timeout=_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            raise HistoryError(f"{self.name}: git gave no answer in {_TIMEOUT_SECONDS} seconds; try again") from None
        except OSError as error:
            raise HistoryError(
                f"{self.name}: git cannot be run ({error.strerror}); install git 2.31 or later"
            ) from None

    def _unreadable(self, done: subprocess.CompletedProcess[bytes]) -> HistoryError:
        return HistoryError(
            f"{self.name}: the history cannot be read; check the URL, and that the credentials have "
            f"`contents: read` ({self._said(done)})"
        )

    def _said(self, done: subprocess.CompletedProcess[bytes]) -> str:
        lines = [line for line in done.stderr.decode(errors="replace").splitlines() if not line.startswith("hint:")]
        text = " ".join(map(without_secrets, lines))
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return clean(text, 400)


def _environment(url: str, environ: Mapping[str, str], token: GitToken | None) -> tuple[dict[str, str], list[str]]:
    """Settings go through the environment, so no URL or token shows among a process's arguments."""
    settings = [
        ("remote.origin.url", url),
        ("gc.auto", "0"),
        ("maintenance.auto", "false"),
        ("push.followTags", "false"),
    ]
    secrets = []
    if url.startswith("file://") or ":" not in url[2:]:  # a local remote filters only when told to
        settings.append(("remote.origin.uploadpack", "git -c uploadpack.allowFilter=true upload-pack"))
    if found := re.match(r"(https?://)([^/]+)@(.*)", url):  # git would hand such a URL to its helper as an argument
        settings[0] = ("remote.origin.url", found[1] + found[3] if ":" in found[2] else url)
        login = (found[1] + found[3], unquote(found[2])) if ":" in found[2] else None
    else:
        login = (f"{token.server.rstrip('/')}/", f"x-access-token:{token.token}") if token else None
    if login:
        encoded = base64.b64encode(login[1].encode()).decode()
        secrets = [secret for secret in (encoded, login[1].partition(":")[2]) if secret]
        # The empty value drops any header that the user's settings already hold.
        settings += [(f"http.{login[0]}.extraheader", value) for value in ("", f"Authorization: Basic {encoded}")]
        settings.append((f"credential.{login[0].rstrip('/')}.helper", ""))  # which could wait for a dialog

    variables = {name: value for name, value in environ.items() if not _NOT_FOR_GIT.fullmatch(name)}
    inherited = int(variables.get("GIT_CONFIG_COUNT") or 0)
    for index, (key, value) in enumerate(settings, inherited):
        variables |= {f"GIT_CONFIG_KEY_{index}": key, f"GIT_CONFIG_VALUE_{index}": value}
    variables |= {"GIT_CONFIG_COUNT": str(inherited + len(settings)), "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    return variables, secrets
