"""Reads the git repository in the working directory, for `--diff` and `--thresholds-ref`."""

import os
import re
import subprocess
from functools import cache, partial
from pathlib import Path

from ci_bench.config.files import CommittedFiles
from ci_bench.core import size_limits
from ci_bench.core.change import WORKFLOW_FOLDER, Change, UnreadableFile
from ci_bench.core.errors import InputError, ThresholdsError
from ci_bench.core.text import clean, code


def local_change(commits: str, workflow: str | None = None) -> Change:
    """Returns the change in BASE..HEAD, or since BASE. As in a pull request, it starts where the two diverged."""
    base_name, _, head_name = commits.strip().replace("...", "..").partition("..")
    if not base_name:
        raise InputError("--diff has no BASE; write BASE..HEAD, such as origin/main..HEAD")
    base, head = _resolve_commit(base_name), _resolve_commit(head_name or "HEAD")
    start = _merge_base(base, head)
    return Change(
        paths=frozenset(_list_paths("diff-tree", "-r", "--no-renames", start, head)),
        before=cache(partial(_file_at, start)),
        after=cache(partial(_file_at, head)),
        list_workflows=cache(partial(_list_paths, "ls-tree", "--full-tree", head, f"{WORKFLOW_FOLDER}/")),
        workflow=workflow,
    )


def local_committed_files(ref: str) -> CommittedFiles:
    """Returns the repository's files, with the working tree as the pull request and `ref` as its base."""
    base = _resolve_commit(ref, "--thresholds-ref")
    root = Path(os.fsdecode(run_git("rev-parse", "--show-toplevel").rstrip(b"\n")))

    @cache
    def file_at(path: str, commit: str) -> bytes | None:
        try:
            return _file_at(base if commit == ref else commit, path)
        except UnreadableFile:
            raise ThresholdsError(
                f"{path} at {ref}: larger than the size limit; check that it is the right file"
            ) from None

    return CommittedFiles(root=root, file_at=file_at, bases=(ref,), starts=lambda: [_merge_base(base, "HEAD")])


def _resolve_commit(name: str, option: str = "--diff") -> str:
    run_git("rev-parse", "--git-dir")
    found = run_git("rev-parse", "--verify", "--quiet", "--end-of-options", f"{name}^{{commit}}", check=False)
    if not re.fullmatch(rb"[0-9a-f]+\n", found):
        raise InputError(f"{option}: git knows no commit {code(name)}; in a shallow clone, fetch it first")
    return found.decode().strip()


def _merge_base(base: str, head: str) -> str:
    """Falls back to `base`, since a shallow clone may not show where the two diverged."""
    return run_git("merge-base", base, head, check=False).decode().strip() or base


def _list_paths(command: str, *arguments: str) -> list[str]:
    return run_git(command, "-z", "--name-only", *arguments).decode(errors="replace").split("\0")[:-1]


def _file_at(commit: str, path: str) -> bytes | None:
    header = run_git("cat-file", "--batch-check", "--follow-symlinks", input=f"{commit}:{path}\n".encode())
    blob = re.fullmatch(rb"([0-9a-f]+) blob (\d+)\n", header)
    if blob is None:
        return None
    if int(blob[2]) > size_limits.SETUP_FILE_BYTES:
        raise UnreadableFile(path)
    return run_git("cat-file", "blob", blob[1].decode())


def run_git(
    *arguments: str, input: bytes = b"", check: bool = True, problem: str = "the repository cannot be read"
) -> bytes:
    """A diff is read with plumbing commands only, which run no filter or program that a repository configures."""
    try:
        process = subprocess.run(["git", *arguments], input=input, capture_output=True)
    except (OSError, ValueError) as error:
        raise InputError(f"git cannot be run ({type(error).__name__}); install git 2.31 or later") from None
    if process.returncode and check:
        said = clean(process.stderr.decode(errors="replace"), 300)
        raise InputError(f"{problem} ({said}); run this in a git checkout that has those commits")
    return process.stdout
