"""The user's checkout, which a trial only reads, and the copies of it in which the agents work."""

import os
import shutil
import subprocess
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ci_bench.check.diff.local import run_git
from ci_bench.compare.trial_file import SHELL
from ci_bench.core.errors import InputError
from ci_bench.core.text import code

MARKER = "CI_BENCH_TRIAL"  # holds a run's scratch folder, and so identifies its processes
_PREFIX = "ci-bench-trial-"
_WORKSPACE_VARIABLES = ("GITHUB_WORKSPACE", "CI_PROJECT_DIR", "CLAUDE_PROJECT_DIR")
# A fetch shares no file with its source, brings no later commit, and with these options leaves no path to it.
# A partial clone lacks the files of older commits, so only the last one can be fetched from it.
_COPY_SCRIPT = """
set -e
fetch() {
    git -c protocol.version=2 -c protocol.file.allow=always -c core.logAllRefUpdates=false fetch --quiet \
        --no-write-fetch-head --no-auto-gc --update-shallow --update-head-ok "$@"
}
copy() {
    git init --quiet --initial-branch=main --object-format="$(git -C "$1" rev-parse --show-object-format)"
    fetch "$1" "$2:refs/heads/main" || fetch --depth=1 "$1" "$2:refs/heads/main"
    GIT_LFS_SKIP_SMUDGE=1 git reset --quiet --hard
    git -c core.quotePath=false ls-files --stage | grep ^160000 | while read -r mode commit stage submodule; do
        if [ -e "$1/$submodule/.git" ]; then (cd "./$submodule"; copy "$1/$submodule" "$commit"); fi
    done
}
copy "$@"
"""


class Checkout:
    def __init__(self, refs: Mapping[str, str]) -> None:
        """`refs` are by side."""
        self.root = Path(_git("rev-parse", "--show-toplevel"))
        self.commits = {side: _find_object(f"{ref}^{{commit}}") for side, ref in refs.items()}
        for side, commit in self.commits.items():
            if not commit.isalnum():
                raise InputError(f"`{side}.ref`: git knows no commit {code(refs[side])}; commit or fetch it first")
        prefix = _git("rev-parse", "--show-prefix")
        self.subfolder = prefix if all(_find_object(f"{commit}:{prefix}") for commit in self.commits.values()) else ""
        self._git_variables = set(_git("rev-parse", "--local-env-vars").split()) - {"GIT_CONFIG_COUNT"}
        if Path(tempfile.gettempdir()).resolve().is_relative_to(self.root):
            raise InputError("the temporary folder lies inside the checkout; set TMPDIR to a folder outside it")

    def list_uncommitted(self) -> list[Path]:
        status = _git("--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
        return [self.root / entry[3:] for entry in status.split("\0") if entry]

    def make_copy(self, side: str, scratch: Path, environ: Mapping[str, str], log: Path) -> bool:
        """Returns whether it worked. Git's messages go to the log."""
        command = [*SHELL, _COPY_SCRIPT, "sh", str(self.root), self.commits[side]]
        self.copy_in(scratch).mkdir(parents=True)
        with log.open("wb") as file:
            return subprocess.call(command, cwd=self.copy_in(scratch), env=environ, stdout=file, stderr=file) == 0

    def copy_in(self, scratch: Path) -> Path:
        return scratch / "work" / self.root.name

    def environ_for(self, scratch: Path, environ: Mapping[str, str]) -> dict[str, str]:
        """Returns the environment without the variables that lead back to the checkout, or to the history."""
        dropped = {*self._git_variables, "PWD", "OLDPWD", "INIT_CWD", "CI_BENCH_BASELINE_TOKEN"}
        moved = {name: str(self.copy_in(scratch)) for name in _WORKSPACE_VARIABLES if name in environ}
        return {name: value for name, value in environ.items() if name not in dropped} | moved | {MARKER: str(scratch)}


def _git(*arguments: str, check: bool = True) -> str:
    return os.fsdecode(run_git(*arguments, check=check, problem="start the trial in a git checkout")).removesuffix("\n")


def _find_object(name: str) -> str:
    return _git("rev-parse", "--verify", "--quiet", "--end-of-options", name, check=False)


def make_scratch() -> Path:
    return Path(tempfile.mkdtemp(prefix=_PREFIX)).resolve()


def remove_scratch(scratch: Path) -> None:
    """Makes each folder writable first, since tools such as Go leave read-only ones."""
    if scratch.name.startswith(_PREFIX):  # the path may come from a file
        for parent, names, _ in os.walk(scratch):
            for folder in (Path(parent, name) for name in names):
                with suppress(OSError):
                    if not folder.is_symlink():
                        folder.chmod(0o700)
        shutil.rmtree(scratch, ignore_errors=True)
