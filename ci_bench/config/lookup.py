"""Looks up the thresholds that apply to a job, in the repository and in the checkout.

A pull request or a branch gets the thresholds of its base, so that it cannot loosen its own gate. Its own copy must
still load. If the thresholds that apply cannot be read, no run passes under a substitute.
"""

import logging
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from ci_bench.config.files import CommittedFiles, ExtendsChain, ThresholdsFile, ThresholdsSource, has_same_text
from ci_bench.config.thresholds import DEFAULT_FILE, Thresholds
from ci_bench.core.errors import BrokenThresholds, ThresholdsError, ThresholdsUnreachable
from ci_bench.core.text import code

log = logging.getLogger(__name__)

_DEFAULT_NAMES = (DEFAULT_FILE, "thresholds.yml")
_HEAD = "the branch's head"  # takes the place of a ref in messages
_UNTIL_MERGED = "Until the merge, this branch's copy applies only where it is stricter than the built-in values."
_NEVER_LEARNS = "`baseline.min_runs` is above `baseline.last`, so the gate will never finish learning. Lower it."


class FoundThresholds(Struct):
    thresholds: Thresholds
    notes: list[str] = field(default_factory=list)
    error: ThresholdsError | None = None  # a run can fail under these thresholds, but it cannot pass
    is_untrusted: bool = False  # the pull request may have written them, so they may only tighten the built-in values

    @property
    def is_incomplete(self) -> bool:
        """Whether a file that applies could not be loaded, so that only the known caps can judge."""
        return self.error is not None and not isinstance(self.error, BrokenThresholds)


def find_thresholds(source: ThresholdsSource, *, checks_own_copy: bool = True) -> FoundThresholds:
    """Returns the repository's thresholds, else the checkout's, else the built-in values.

    An error that `on-error` may tolerate is returned with whatever did load, since a known cap still fails a run.
    """
    found = _ThresholdsLookup(source, checks_own_copy).find()
    baselines = (found.thresholds.rules(series).baseline for series in (None, *found.thresholds.series))
    if any(baseline.min_runs > baseline.last for baseline in baselines):
        found.notes.append(_NEVER_LEARNS)
        log.warning("%s", found.notes[-1])
    return found


def resolve_thresholds(source: ThresholdsSource) -> FoundThresholds:
    """For commands that give no verdict. Raises any error."""
    found = find_thresholds(source, checks_own_copy=False)
    if found.error:
        raise found.error
    return found


class _ThresholdsLookup:
    def __init__(self, source: ThresholdsSource, checks_own_copy: bool) -> None:
        self._source, self._checks_own_copy, self._name = source, checks_own_copy, source.named or DEFAULT_FILE
        self._has_base = bool(source.repository and source.repository.bases)
        name, self._names = os.path.normpath(self._name), [self._name]
        # A workflow may name the default file before it exists.
        self._is_required = bool(source.named) and not (source.repository and name == DEFAULT_FILE)
        # A pull request can rename the file and change the input too, so there a named default stands for both.
        if name in _DEFAULT_NAMES and (source.repository or not source.named):
            self._names += [other for other in _DEFAULT_NAMES if other != name]
        self._checkout = _find_checkout(source, self._name)
        on_disk = {file: source.read(file) for file in map(ThresholdsFile, self._names)}
        self._local = {file: content for file, content in on_disk.items() if content is not None}

    def find(self) -> FoundThresholds:
        candidates = self._repository_files()
        if not candidates:
            return self._from_checkout()
        try:
            return next(filter(None, map(self._from_repository, candidates)), None) or self._from_branch(candidates[0])
        except BrokenThresholds:
            raise
        except ThresholdsError as error:
            known = self._from_checkout().thresholds if self._local else Thresholds()
            return FoundThresholds(known, error=error, is_untrusted=True)

    def _repository_files(self) -> list[list[ThresholdsFile]]:
        """Returns the file's possible names at each ref. The default branch asks only if its checkout has none."""
        repository, paths = self._source.repository, list(map(self._source.normalized_path, self._names))
        if repository is None or not paths[0].parent.is_relative_to(repository.root):
            return []
        refs = repository.bases
        if not refs and repository.commit and not self._local:
            refs = (repository.commit,)
        root = self._checkout or repository.root
        return [[ThresholdsFile(path.relative_to(root).as_posix(), ref) for path in paths] for ref in refs]

    def _from_repository(self, files: list[ThresholdsFile]) -> FoundThresholds | None:
        """Returns None if none of the files exists. A pull request that fixes a broken one must be able to pass."""
        try:
            existing = _read_either(files, self._source.read, self._source.named)
        except BrokenThresholds:
            if fixed := self._from_fix(files):
                return fixed
            raise
        if existing is None:
            return None

        file, content = existing
        chain = ExtendsChain(file, content, self._source.read)
        try:
            found = FoundThresholds(chain.load())
        except ThresholdsError as error:
            fixed = self._from_fix(files, chain.last_file)
            # Dropping a shared policy is not a fix.
            can_be_fixed = chain.last_file.is_in_own_repository and not isinstance(error, ThresholdsUnreachable)
            return fixed if fixed and can_be_fixed else FoundThresholds(chain.loaded, error=error)

        is_same = any(has_same_text(own, content) for own in self._local.values())
        if self._has_base and (self._local or self._checkout) and not is_same:
            used = f"The checkout differs from {code(str(file), 200)}, which was used."
            found.notes.append(f"{used} Changes to that file take effect once they are merged.")
        try:
            self._load_after_merge(files)
        except BrokenThresholds as error:
            found.error = error
        return found

    def _from_fix(self, files: list[ThresholdsFile], broken: ThresholdsFile | None = None) -> FoundThresholds | None:
        edited = self._load_after_merge(files, broken)
        note = f"The thresholds file at {code(str(files[0].ref))} cannot be loaded. {_UNTIL_MERGED}"
        return FoundThresholds(edited, [note], is_untrusted=True) if edited else None

    def _from_branch(self, missing: list[ThresholdsFile]) -> FoundThresholds:
        """Returns the job's own copy, since the repository has no such files."""
        self._source.check_access(missing[0])
        added = self._load_after_merge(missing)
        found = FoundThresholds(added) if added else self._from_checkout()
        if added or self._local:
            found.notes.append(f"There is no {code(str(missing[0]), 200)}. {_UNTIL_MERGED}")
            found.is_untrusted = True
        return found

    def _from_checkout(self) -> FoundThresholds:
        existing = _read_either(list(self._local), self._local.get, self._source.named)
        if existing is None and self._is_required:
            raise BrokenThresholds(
                f"{self._name}: no such thresholds file; check the path in `--thresholds`, or in the input `thresholds`"
            )
        if existing is None:
            return FoundThresholds(Thresholds())
        chain = ExtendsChain(*existing, self._source.read)
        try:
            return FoundThresholds(chain.load())
        except ThresholdsError as error:
            return FoundThresholds(chain.loaded, error=error)

    def _load_after_merge(self, files: list[ThresholdsFile], broken: ThresholdsFile | None = None) -> Thresholds | None:
        repository, base = self._source.repository, files[0].ref
        if not (repository and base and self._has_base and self._checks_own_copy):
            return None
        merged = _MergedThresholds(self._source, repository, self._checkout or repository.root, base)
        with suppress(ThresholdsUnreachable):
            return merged.load([file._replace(ref=_HEAD) for file in files], self._is_required, broken)
        return None


def _read_either(
    files: list[ThresholdsFile], read: Callable[[ThresholdsFile], bytes | None], named: str | None
) -> tuple[ThresholdsFile, bytes] | None:
    """Reads whichever of the file's possible names exists. If the user named one, it comes first and wins."""
    existing = ((file, content) for file in files if (content := read(file)) is not None)
    first = next(existing, None)
    if first and not named and (second := next(existing, None)):
        raise BrokenThresholds(
            f"{first[0]} and {second[0]} both exist, so it is unclear which applies; "
            "keep one, or name one with `--thresholds` or the input `thresholds`"
        )
    return first


class _MergedThresholds:
    """The thresholds as they will be once the pull request is merged."""

    def __init__(self, source: ThresholdsSource, repository: CommittedFiles, folder: Path, base: str) -> None:
        self._source, self._repository, self._folder, self._base = source, repository, folder, base
        self._contents: dict[str, bytes | None] = {}  # this repository's files that were read so far, by path

    def load(
        self, files: list[ThresholdsFile], is_required: bool, broken_in_base: ThresholdsFile | None
    ) -> Thresholds | None:
        """Returns None if the pull request leaves the thresholds alone. Raises BrokenThresholds if it breaks them."""
        # If the branch has the file under one name, the base's other name must not be taken for a second file.
        own = self._on_branch(files)
        self._contents = {file.path: None for file in files if own and file not in own}
        chain = ExtendsChain(files[0], b"", self._read)
        try:
            existing = _read_either(own or files, self._read, self._source.named)
            if existing:
                chain = ExtendsChain(*existing, self._read)
            elif is_required:
                raise ThresholdsError(f"{files[0].path} is deleted; restore it, or remove the input `thresholds`")
            thresholds = chain.load()
        except ThresholdsUnreachable:
            raise
        except ThresholdsError as error:
            if not self._is_edited() or chain.last_file == broken_in_base:
                return None
            problem = self._safe_message(error, chain.last_file)
            raise BrokenThresholds(f"this {self._repository.subject} breaks the thresholds file: {problem}") from None
        return thresholds if self._is_edited() else None

    def _safe_message(self, error: ThresholdsError, file: ThresholdsFile) -> str:
        """A stranger can name or link to any file that our token or the runner can read, and the error may quote it."""
        if not file.is_in_own_repository:
            return f"it extends {file}, which is not valid or cannot be read; correct that file, or `extends`"
        if not Path(os.path.realpath(self._folder / file.path)).is_relative_to(os.path.realpath(self._folder)):
            return f"{file.path} is a link to a file that is not valid; replace the link with a file"
        return str(error)

    def _read(self, file: ThresholdsFile) -> bytes | None:
        if not file.is_in_own_repository:
            return self._source.read(file)
        self._contents[file.path] = self._merged_content(file.path)
        return self._contents[file.path]

    def _merged_content(self, path: str) -> bytes | None:
        """The checkout is not enough: it can be the base's, as on `pull_request_target`, or lack the file."""
        in_base = self._source.read(ThresholdsFile(path, self._base))
        checked_out = self._checked_out(path)
        if checked_out is not None and not has_same_text(checked_out, in_base):
            return checked_out
        if self._repository.commit and self._repository.edits(path):
            return self._source.read(ThresholdsFile(path, self._repository.commit))
        return in_base

    def _on_branch(self, files: list[ThresholdsFile]) -> list[ThresholdsFile]:
        """Returns those that the checkout has, or the head of a branch that edits any of them."""
        head = self._repository.commit if any(self._repository.edits(file.path) for file in files) else None
        return [
            file
            for file in files
            if self._checked_out(file.path) is not None
            or (head and self._source.read(file._replace(ref=head)) is not None)
        ]

    def _checked_out(self, path: str) -> bytes | None:
        return self._source.read(ThresholdsFile(str(self._folder / path)))

    def _is_edited(self) -> bool:
        """A branch that is only behind its base has edited nothing."""
        return self._differs_from([self._base]) and self._differs_from(self._repository.starts())

    def _differs_from(self, refs: list[str]) -> bool:
        """Whether any file read so far matches none of its versions at these refs."""
        return any(
            not any(has_same_text(content, self._source.read(ThresholdsFile(path, ref))) for ref in refs)
            for path, content in self._contents.items()
        )


def _find_checkout(source: ThresholdsSource, name: str) -> Path | None:
    """Returns the outermost git checkout within the repository's root that contains the file's path."""
    if source.repository is None:
        return None
    for folder in reversed(source.normalized_path(name).parents):
        if folder.is_relative_to(source.repository.root) and (folder / ".git").exists():
            return folder
    return None
