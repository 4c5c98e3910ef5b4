"""Replaces a file through a draft, so that a crash or a full disk leaves the old file whole."""

import errno
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

# A closed folder, a file that is mounted by itself or, on Windows, one that a reader has open.
_REFUSALS = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)


class CannotReplace(OSError):
    """No draft can take the file's place. It may still be possible to write into the file."""


def replace_whole(path: Path, pieces: Iterable[bytes], draft_name: str) -> None:
    """A link stays a link, and the file keeps its mode. Its owner and group are kept as far as we may set them."""
    if path.exists() and not (path.is_file() and os.access(path, os.W_OK)):
        raise CannotReplace(errno.EACCES, os.strerror(errno.EACCES))
    target = Path(os.path.realpath(path))
    if target.is_symlink():
        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
    draft = target.with_name(draft_name)
    with _refusals_told_apart():
        file = draft.open("xb")
    try:
        with file:
            if target.exists():
                _copy_permissions(target, draft)
            file.writelines(pieces)
            file.flush()
            os.fsync(file.fileno())
        with _refusals_told_apart():
            draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)  # half a draft would keep a full disk full


def _copy_permissions(old: Path, draft: Path) -> None:
    status = old.stat()
    if sys.platform != "win32":
        with suppress(OSError):
            os.chown(draft, -1, status.st_gid)
            os.chown(draft, status.st_uid, -1)  # only root may
    with suppress(PermissionError):  # some file systems have no modes
        shutil.copystat(old, draft)  # this includes an access list
        os.utime(draft)


@contextmanager
def _refusals_told_apart() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno in _REFUSALS:
            raise CannotReplace(error.errno, error.strerror) from error
        raise


def append_whole(path: Path, pieces: Iterable[bytes]) -> None:
    """Where the disk is full or the user interrupts, the file is left as it was."""
    with path.open("ab", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        try:
            for piece in pieces:
                unwritten = memoryview(piece)
                while unwritten:
                    unwritten = unwritten[file.write(unwritten) :]
            os.fsync(file.fileno())
        except BaseException:
            file.truncate(size)
            raise
