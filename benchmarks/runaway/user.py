"""Runs a command as an ordinary user, as a GitHub runner does. Root can read every process, which hides faults.

The user, its way into closed folders and its stand-in for sudo exist only in the command's own mount namespace.
"""

import os
import shutil
import stat
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_ID = 61001  # of the user and its group


def as_user(command: Sequence[str | Path], scratch: Path, cache: Path) -> list[str | Path]:
    """The user can reach `scratch`, `cache`, this checkout, Python and Node, wherever they are."""
    return ["unshare", "--mount", sys.executable, "-I", __file__, scratch, cache, *command]


def give_to_user(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.run(["chown", "-R", f"{_ID}:{_ID}", folder], check=True)


def _open_paths_to(folders: set[Path]) -> None:
    """Covers each closed folder above them, such as /root, with an open one that holds only these."""
    descriptors = {folder: os.open(folder, os.O_PATH) for folder in sorted(folders) if folder.is_dir()}
    for folder, descriptor in descriptors.items():
        for parent in reversed(folder.parents):
            if parent.exists() and not parent.stat().st_mode & stat.S_IXOTH and parent.stat().st_uid != _ID:
                _mount_empty(parent)
        if not folder.exists():
            folder.mkdir(parents=True)
            _mount("--no-canonicalize", "--rbind", f"/proc/{os.getpid()}/fd/{descriptor}", folder)


def _add_user_and_sudo() -> None:
    _mount_empty(Path("/run"))
    users = Path("/etc/passwd").read_text(encoding="utf-8") + f"runner:x:{_ID}:{_ID}::{Path.home()}:/bin/bash\n"
    Path("/run/passwd").write_text(users, encoding="utf-8")
    _mount("--bind", "/run/passwd", "/etc/passwd")
    Path(shutil.copy("/usr/bin/setpriv", "/run/setpriv-as-root")).chmod(0o4755)


def _mount_empty(folder: Path) -> None:
    _mount("--types=tmpfs", "--options=mode=755", "none", folder)


def _mount(*arguments: str | Path) -> None:
    subprocess.run(["mount", "--no-mtab", *arguments], check=True)


def _main(scratch: str, cache: str, *command: str) -> None:
    if Path("/proc/self/ns/mnt").readlink() == Path(f"/proc/{os.getppid()}/ns/mnt").readlink():
        sys.exit("This needs a mount namespace of its own. Start it through `as_user`.")
    os.chown(scratch, _ID, _ID)
    node = Path(shutil.which("node") or "/usr/bin/node").resolve().parents[1]
    folders: list[str | Path] = [
        scratch,
        cache,
        Path(__file__).parents[2],
        node,
        sys.base_prefix,
        sys.prefix,
        *sys.path,
    ]
    _open_paths_to({Path(folder).resolve() for folder in folders})
    _add_user_and_sudo()
    os.chdir(Path.cwd())
    os.execvp("setpriv", ["setpriv", f"--reuid={_ID}", f"--regid={_ID}", "--clear-groups", "--", *command])


if __name__ == "__main__":
    _main(*sys.argv[1:])
