"""Files on one branch of a remote, through a scratch repository. No checkout is ever opened."""

import io
from collections.abc import Iterable, Mapping

from ci_bench.errors import HistoryError
from ci_bench.history.git import faults
from ci_bench.history.git.environment import GitToken
from ci_bench.history.git.scratch import GitFailed, Scratch
from ci_bench.text.escape import clean, without_secrets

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
            if error.fault != faults.NO_SUCH_BRANCH:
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
        if error.fault != faults.OTHER_HASH or self._git.hash_algorithm != "sha1":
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
                    raise self._git.failure(faults.INCOMPLETE, blob)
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
            if error.fault == faults.BRANCH_MOVED or self._switch_hash_after(error):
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
