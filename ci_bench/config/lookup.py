"""Looks up the thresholds that apply to a job, in the repository and in the checkout.

A pull request gets its base's thresholds, so that it cannot loosen its own gate. Its own copy must still load.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct, field

from ci_bench.config.files import CommittedFiles, ExtendsChain, ThresholdsFile, ThresholdsSource, has_same_text
from ci_bench.config.thresholds import DEFAULT_FILE, Thresholds
from ci_bench.core.errors import BrokenThresholds, ThresholdsError, ThresholdsUnreachable
from ci_bench.core.text import code

log = logging.getLogger(__name__)

Purpose = Literal["measure", "judge", "judge, tolerating errors"]

_MISSPELT_FILE = "thresholds.yml"
_HEAD = "the pull request's head"  # takes the place of a ref in messages
_UNTIL_MERGED = "Until the merge, this pull request's copy applies only where it is stricter than the built-in values."


class FoundThresholds(Struct):
    thresholds: Thresholds
    notes: list[str] = field(default_factory=list)
    error: ThresholdsError | None = None  # a run can fail under these thresholds, but it cannot pass
    is_from_pull_request: bool = False  # so they may only tighten the built-in values
    is_fallback: bool = False  # the repository's copy could not be read
    is_incomplete: bool = False  # a parent is missing, which could loosen anything but a cap

    @property
    def is_untrusted(self) -> bool:
        """Whether the pull request may have written them, so that their `prices` could hide its spend."""
        return self.is_from_pull_request or self.is_fallback

    def warn(self, note: str) -> None:
        """Adds a note, and logs it."""
        log.warning("%s", note)
        self.notes.append(note)


def resolve_thresholds(source: ThresholdsSource, purpose: Purpose = "measure") -> FoundThresholds:
    """Returns the repository's thresholds, else the checkout's, else the built-in values."""
    return _ThresholdsLookup(source, purpose).find()


class _ThresholdsLookup:
    def __init__(self, source: ThresholdsSource, purpose: Purpose) -> None:
        self._source, self._purpose, self._name = source, purpose, source.named or DEFAULT_FILE
        self._has_default_name = os.path.normpath(self._name) == DEFAULT_FILE
        # A workflow may name the default file before it exists.
        self._is_required = bool(source.named) and not (source.repository and self._has_default_name)
        self._checkout = _find_checkout(source, self._name)
        self._local = source.read(ThresholdsFile(self._name))

    def find(self) -> FoundThresholds:
        candidates = self._repository_files()
        has_yml_file = (self._source.folder / _MISSPELT_FILE).exists()
        try:
            committed = self._read_first(candidates)
        except ThresholdsError as error:
            found = self._fall_back(error)
        else:
            if committed:
                found = self._from_repository(*committed)
            else:
                found = self._from_checkout(candidates[0] if candidates else None)
                has_yml_file = has_yml_file or self._repository_has_yml_file(candidates)

        if self._has_default_name and has_yml_file:
            found.warn(
                f"{_MISSPELT_FILE} is not read; rename it {DEFAULT_FILE}, "
                "or name it with `--thresholds` or the input `thresholds`."
            )
        baselines = (found.thresholds.rules(series).baseline for series in (None, *found.thresholds.series))
        if any(baseline.min_runs > baseline.last for baseline in baselines):
            found.warn("`baseline.min_runs` is above `baseline.last`, so the gate will never finish learning.")
        return found

    def _repository_files(self) -> list[ThresholdsFile]:
        """A pull request asks for its base's file. Any other job asks only if it has no checkout to read it from."""
        repository, path = self._source.repository, self._source.normalized_path(self._name)
        if repository is None or not path.parent.is_relative_to(repository.root):
            return []
        refs = repository.bases
        if not refs and repository.commit and self._local is None and not self._checkout:
            refs = (repository.commit,)
        return [ThresholdsFile(path.relative_to(self._checkout or repository.root).as_posix(), ref) for ref in refs]

    def _read_first(self, files: list[ThresholdsFile]) -> tuple[ThresholdsFile, bytes] | None:
        for file in files:
            content = self._source.read(file)
            if content is not None:
                return file, content
        return None

    def _repository_has_yml_file(self, candidates: list[ThresholdsFile]) -> bool:
        with suppress(ThresholdsError):
            if self._has_default_name:
                return self._read_first([ThresholdsFile(_MISSPELT_FILE, file.ref) for file in candidates]) is not None
        return False

    def _from_repository(self, file: ThresholdsFile, content: bytes) -> FoundThresholds:
        chain = ExtendsChain(file, content, self._source.read)
        try:
            found = FoundThresholds(chain.load())
        except ThresholdsError as error:
            return self._with_broken_base(file, chain, error)
        is_checked_out = self._local is not None or self._checkout is not None
        if is_checked_out and not has_same_text(self._local, content):
            found.notes.append(
                f"The checkout's {code(self._name)} differs from the base's, whose thresholds apply until the merge."
            )
        try:
            self._load_after_merge(file)
        except BrokenThresholds as error:
            found.error = error
        return found

    def _with_broken_base(self, file: ThresholdsFile, chain: ExtendsChain, error: ThresholdsError) -> FoundThresholds:
        """A pull request that fixes the file must be able to pass. Dropping a shared policy is not a fix."""
        edited = self._load_after_merge(file, broken_in_base=chain.last_file)
        is_in_this_repository = chain.last_file.is_in_own_repository and not isinstance(error, ThresholdsUnreachable)
        if edited is None or not is_in_this_repository:
            return self._incomplete(chain, error)
        found = FoundThresholds(edited, is_from_pull_request=True)
        found.warn(f"The base's {code(self._name)} cannot be loaded. {_UNTIL_MERGED}")
        return found

    def _from_checkout(self, missing_file: ThresholdsFile | None) -> FoundThresholds:
        """`missing_file` is what the repository was asked for, if it was asked."""
        self._check_required_file()
        thresholds = self._load_after_merge(missing_file) if missing_file else None
        if thresholds is None:
            if self._local is None:
                return FoundThresholds(Thresholds())
            chain = ExtendsChain(ThresholdsFile(self._name), self._local, self._source.read)
            try:
                thresholds = chain.load()
            except ThresholdsError as error:
                return self._incomplete(chain, error)
        if missing_file is None:
            return FoundThresholds(thresholds)
        note = f"The base commit has no {code(self._name)}. {_UNTIL_MERGED}"
        return FoundThresholds(thresholds, [note], is_from_pull_request=True)

    def _fall_back(self, error: ThresholdsError) -> FoundThresholds:
        """Returns a substitute for the repository's copy, which cannot be read, or raises `error`.

        | Purpose                  | The checkout has the file | It is only named | Neither                          |
        |--------------------------|---------------------------|------------------|----------------------------------|
        | measure                  | The checkout's            | Built-in         | Built-in                         |
        | judge                    | Error                     | Error            | Built-in                         |
        | judge, tolerating errors | The checkout's            | Error            | Built-in, but error in an outage |

        In the last case, the built-in values could fail a run that the team's own thresholds allow.
        """
        is_outage = isinstance(error, ThresholdsUnreachable)
        if self._local is None:
            if self._source.named and self._purpose != "measure":
                raise error
            if is_outage and self._purpose == "judge, tolerating errors":
                raise error
            self._check_required_file()
            # A job that lacks the permission, and shows no sign of a file, can pass under the built-in values.
            found = FoundThresholds(Thresholds(), error=error if is_outage else None, is_fallback=True)
            found.warn(f"{error}. The built-in thresholds apply instead.")
            return found

        if self._purpose == "judge":
            raise error
        chain = ExtendsChain(ThresholdsFile(self._name), self._local, self._source.read)
        try:
            found = FoundThresholds(chain.load(), error=error, is_fallback=True)
        except ThresholdsError:  # without the base's copy, we cannot tell whether the pull request broke it
            return self._incomplete(chain, error)
        found.warn(f"{error}. The checked-out thresholds apply instead.")
        return found

    def _incomplete(self, chain: ExtendsChain, error: ThresholdsError) -> FoundThresholds:
        """Raises `error`, unless errors are tolerated. Then the files that did load are kept, for their caps."""
        if self._purpose != "judge, tolerating errors":
            raise error
        return FoundThresholds(chain.loaded, error=error, is_incomplete=True)

    def _check_required_file(self) -> None:
        if self._is_required and self._local is None:
            raise BrokenThresholds(
                f"{self._name}: no such thresholds file; check `--thresholds`, or the input `thresholds`"
            )

    def _load_after_merge(
        self, base_file: ThresholdsFile, broken_in_base: ThresholdsFile | None = None
    ) -> Thresholds | None:
        repository = self._source.repository
        if not (repository and repository.bases and base_file.ref) or self._purpose == "measure":
            return None
        merged = _MergedThresholds(self._source, repository, self._checkout or repository.root, base_file.ref)
        with suppress(ThresholdsUnreachable):
            return merged.load(ThresholdsFile(base_file.path, _HEAD), self._is_required, broken_in_base)
        return None


class _MergedThresholds:
    """The thresholds as they will be once the pull request is merged."""

    def __init__(self, source: ThresholdsSource, repository: CommittedFiles, folder: Path, base: str) -> None:
        self._source, self._repository, self._folder, self._base = source, repository, folder, base
        self._contents: dict[str, bytes | None] = {}  # this repository's files that were read so far, by path

    def load(self, file: ThresholdsFile, is_required: bool, broken_in_base: ThresholdsFile | None) -> Thresholds | None:
        """Returns None if the pull request leaves the thresholds alone. Raises BrokenThresholds if it breaks them."""
        chain = ExtendsChain(file, b"", self._read)
        try:
            content = self._read(file)
            if content is None and is_required:
                raise ThresholdsError(f"{file.path} is deleted, but the workflow still names it")
            chain = ExtendsChain(file, content or b"", self._read)
            thresholds = chain.load()
        except ThresholdsUnreachable:
            raise
        except ThresholdsError as error:
            is_edited = self._differs_from([self._base]) and self._differs_from(self._repository.starts())
            if not is_edited or chain.last_file == broken_in_base:
                return None
            problem = self._safe_message(error, chain.last_file)
            raise BrokenThresholds(f"this pull request breaks the thresholds: {problem}") from None
        return thresholds if self._differs_from([self._base]) else None

    def _safe_message(self, error: ThresholdsError, file: ThresholdsFile) -> str:
        """A stranger can name or link to any file that our token or the runner can read, and the error may quote it."""
        if not file.is_in_own_repository:
            return f"it extends {file}, which is not valid or cannot be read"
        if not Path(os.path.realpath(self._folder / file.path)).is_relative_to(os.path.realpath(self._folder)):
            return f"{file.path} is a link to a file that is not valid"
        return str(error)

    def _read(self, file: ThresholdsFile) -> bytes | None:
        if not file.is_in_own_repository:
            return self._source.read(file)
        self._contents[file.path] = self._merged_content(file.path)
        return self._contents[file.path]

    def _merged_content(self, path: str) -> bytes | None:
        """The checkout is not enough: it can be the base's, as on `pull_request_target`, or lack the file."""
        in_base = self._source.read(ThresholdsFile(path, self._base))
        checked_out = self._source.read(ThresholdsFile(str(self._folder / path)))
        if checked_out is not None and not has_same_text(checked_out, in_base):
            return checked_out
        if self._repository.commit and self._repository.edits(path):
            return self._source.read(ThresholdsFile(path, self._repository.commit))
        return in_base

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
