"""Files on one branch of a remote, through a scratch repository. No checkout is ever opened."""

import io
import re
import subprocess
import tempfile
from collections.abc import Iterable, Mapping

from ci_bench.errors import HistoryError
from ci_bench.history.git.environment import GitToken, git_environment
from ci_bench.text.escape import clean, without_secrets

_TIMEOUT_SECONDS = 120
_TIP, _DRAFT = "refs/ci-bench/tip", "refs/ci-bench/draft"
_NO_SUCH_BRANCH = 2
_REFUSED = re.compile(r"(?i)\b40[13]\b|denied|declined|authentication|could not read Username|not granted|protected")


class PushFailed(HistoryError):
    """A push that is worth trying again: another writer may have come first."""


class Branch:
    def __init__(self, url: str, branch: str, environ: Mapping[str, str], token: GitToken | None) -> None:
        self.name = f"git+{without_secrets(url)}#{branch}"
        self.tip: str | None = None
        self.files: dict[str, str] = {}  # blob ids by path
        self._ref = f"refs/heads/{branch}"
        self._blobs: dict[str, bytes] = {}
        self._scratch = tempfile.TemporaryDirectory(prefix="ci-bench-", ignore_cleanup_errors=True)
        self._environ, self._secrets = git_environment(url, environ, token)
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
        """The content of each path that exists. Those that are not yet here are fetched in one request."""
        ids = {path: self.files[path] for path in paths if path in self.files}
        missing = sorted(set(ids.values()) - self._blobs.keys())
        if missing:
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
        script.append(data(message.encode()))
        if self.tip:
            script.append(f"from {self.tip}\n".encode())
        for path, content in files.items():
            if content is None:
                script.append(f"D {path}\n".encode())
            else:
                script.append(f"M 100644 inline {path}\n".encode() + data(content))
        self._git("fast-import", "--quiet", "--force", "--date-format=now", input=b"".join(script))
        pushed = self._run(
            "push", "--quiet", "--no-verify", "--no-thin", "--no-signed", "origin", f"{_DRAFT}:{self._ref}"
        )
        if pushed.returncode:
            complaint = self._complaint(pushed)
            if _REFUSED.search(re.sub(r"\S*[/\\]\S*", "", complaint)):  # a URL or a branch can hold any word
                raise HistoryError(f"{self.name}: the push was refused; writing needs `contents: write` ({complaint})")
            raise PushFailed(f"{self.name}: the push failed; writing needs `contents: write` ({complaint})")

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
            f"`contents: read` ({self._complaint(done)})"
        )

    def _complaint(self, done: subprocess.CompletedProcess[bytes]) -> str:
        """What git wrote to standard error, as one line without secrets."""
        lines = [line for line in done.stderr.decode(errors="replace").splitlines() if not line.startswith("hint:")]
        text = " ".join(map(without_secrets, lines))
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return clean(text, 400)
