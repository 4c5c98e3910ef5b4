"""Follows `extends`: a thresholds file on top of its parent, which may have a parent of its own."""

import os
import posixpath
import re
from collections.abc import Callable
from functools import reduce

from ci_bench import size_limits
from ci_bench.config.files import File
from ci_bench.config.thresholds import Thresholds, on_top_of
from ci_bench.errors import ThresholdsError
from ci_bench.text.escape import code, without_secrets

Read = Callable[[File], bytes | None]
_IN_ANOTHER_REPOSITORY = re.compile(r"([\w-]+/(?!\.+/)[\w.-]+)/(.+?)@(\S+)")


class Chain:
    """A file and its parents. If loading fails, it tells how far it got."""

    def __init__(self, file: File, content: bytes, read: Read) -> None:
        self.last_file = file
        self._content, self._read = content, read
        self._loaded: dict[File, Thresholds] = {}

    def load(self) -> Thresholds:
        from ci_bench.config.loading import parse_thresholds  # which loads yaml

        content: bytes | None = self._content
        while True:
            file = self.last_file
            if content is None:
                raise ThresholdsError(_not_found(list(self._loaded)[-1], file))
            self._loaded[file] = parse_thresholds(content, str(file))
            extends = (self._loaded[file].extends or "").strip()
            if not extends:
                return self.loaded
            parent = _parent_of(file, extends)
            _refuse_an_endless_chain([*self._loaded, parent])
            self.last_file = parent
            content = self._read(parent)

    @property
    def loaded(self) -> Thresholds:
        """What the files that did load say."""
        return reduce(on_top_of, reversed(self._loaded.values())) if self._loaded else Thresholds()


def _parent_of(file: File, extends: str) -> File:
    """A path starts at the folder of the file that names it, and stays in that file's repository and commit."""
    if "://" in extends or not extends.isprintable() or len(extends) > size_limits.NAME_CHARS:
        problem = f"`extends` takes OWNER/REPO/PATH@REF or a path, not {code(without_secrets(extends))}"
        raise ThresholdsError(f"{file}: {problem}")
    remote = _IN_ANOTHER_REPOSITORY.fullmatch(extends)
    if remote:
        parent = File(posixpath.normpath(remote[2]), ref=remote[3], repository=remote[1])
    elif os.path.isabs(extends) and not file.repository:  # noqa: PTH117
        parent = File(extends)
    else:
        path = posixpath.join(file.path.replace("\\", "/"), "..", extends.replace("\\", "/"))
        parent = file._replace(path=posixpath.normpath(path))
    if parent.ref and parent.path.split("/")[0] in ("", ".."):
        raise ThresholdsError(f"{file}: `extends` names {code(extends, 200)}, which lies outside the repository")
    return parent


def _refuse_an_endless_chain(files: list[File]) -> None:
    names = " → ".join(code(str(file), 200) for file in files)
    if files[-1] in files[:-1]:
        raise ThresholdsError(f"`extends` forms a cycle: {names}")
    if len(files) > size_limits.THRESHOLDS_FILES:
        raise ThresholdsError(f"`extends` forms a cycle, or a chain of over {len(files) - 1} files: {names}")


def _not_found(file: File, parent: File) -> str:
    problem = f"{file} extends {code(str(parent), 200)}, which cannot be found"
    if parent.repository:
        return (
            f"{problem}; check the name, and that the input `baseline-token` (on the command line, GITHUB_TOKEN) "
            "has `contents: read` there"
        )
    return f"{problem}; a path starts at that file's folder, and another repository's file is OWNER/REPO/PATH@REF"
