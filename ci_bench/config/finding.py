"""Finds the thresholds file in the checkout and in the repository, and loads the copy that applies."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct, field

from ci_bench.config.choice import Purpose, RepositoryCopy, choose_thresholds
from ci_bench.config.extending import Chain
from ci_bench.config.files import File, ThresholdsSource, same_text
from ci_bench.config.proposal import Proposal
from ci_bench.config.thresholds import DEFAULT_FILE, Thresholds
from ci_bench.errors import BrokenThresholds, ThresholdsError, ThresholdsUnreachable


class ThresholdsNote(NamedTuple):
    """Something about the choice that the user may not expect."""

    kind: Literal[
        "checkout differs", "not in base", "base is broken", "fell back to checkout", "fell back to built-in",
        "yml ignored", "endless learning",
    ]  # fmt: skip
    file: str
    problem: str = ""  # with the repository's copy


class FoundThresholds(Struct):
    thresholds: Thresholds
    notes: list[ThresholdsNote] = field(default_factory=list)
    are_proposed: bool = False  # the pull request may have written them, so they may only tighten the built-in ones
    error: ThresholdsError | None = None  # a run can fail under them, but it cannot pass
    are_incomplete: bool = False  # a parent is lacking, which could loosen anything but a cap

    @property
    def are_a_fallback(self) -> bool:
        return any(note.kind.startswith("fell back") for note in self.notes)

    @property
    def are_untrusted(self) -> bool:
        """Whether the pull request may have written them, so that their `prices` could hide its spend."""
        return self.are_proposed or self.are_a_fallback


class _Committed(NamedTuple):
    state: RepositoryCopy
    file: File = File("")
    content: bytes = b""
    error: ThresholdsError | None = None


def find_thresholds(source: ThresholdsSource, purpose: Purpose) -> FoundThresholds:
    return _Finder(source, purpose).find()


class _Finder:
    def __init__(self, source: ThresholdsSource, purpose: Purpose) -> None:
        self._source, self._purpose, self._name = source, purpose, source.named or DEFAULT_FILE
        self._has_default_name = os.path.normpath(self._name) == DEFAULT_FILE
        # A workflow may name the default file before it exists.
        self._is_required = bool(source.named) and not (source.repository and self._has_default_name)
        self._checkout = _checkout_of(source, self._name)
        self._local = source.read(File(self._name))
        self._committed = self._read_committed()

    def find(self) -> FoundThresholds:
        choice = choose_thresholds(
            self._committed.state,
            self._purpose,
            in_checkout=self._local is not None,
            is_named=bool(self._source.named),
            is_required=self._is_required,
        )
        if choice == "error: unreadable":
            raise self._committed.error or ThresholdsError()
        if choice == "error: missing":
            raise self._missing()
        found = self._from_the_repository() if choice == "repository" else self._without_the_repository()
        if self._has_default_name and self._has_yml_file():
            found.notes.append(ThresholdsNote("yml ignored", DEFAULT_FILE))
        baselines = (found.thresholds.rules(series).baseline for series in (None, *found.thresholds.series))
        if any(baseline.min_runs > baseline.last for baseline in baselines):
            found.notes.append(ThresholdsNote("endless learning", self._name))
        return found

    def _refs(self) -> tuple[str, ...]:
        """A pull request asks for its base's file. Any other job asks only if it has no checkout to read it from."""
        repository = self._source.repository
        if repository is None:
            return ()
        if not repository.bases and repository.commit and self._local is None and not self._checkout:
            return (repository.commit,)
        return repository.bases

    def _read_committed(self) -> _Committed:
        repository, path, refs = self._source.repository, self._source.normal_path(self._name), self._refs()
        if not (repository and refs and path.parent.is_relative_to(repository.root)):
            return _Committed("not asked")
        files = [File(path.relative_to(self._checkout or repository.root).as_posix(), ref) for ref in refs]
        for file in files:
            try:
                content = self._source.read(file)
            except ThresholdsUnreachable as error:
                return _Committed("unreachable", file, error=error)
            except ThresholdsError as error:
                return _Committed("refused", file, error=error)
            if content is not None:
                return _Committed("found", file, content)
        return _Committed("missing", files[0])

    def _from_the_repository(self) -> FoundThresholds:
        committed = self._committed
        chain = Chain(committed.file, committed.content, self._source.read)
        try:
            found = FoundThresholds(chain.load())
        except ThresholdsError as error:
            return self._with_a_broken_base(chain, error)
        is_checked_out = self._local is not None or self._checkout is not None
        if is_checked_out and not same_text(self._local, committed.content):
            found.notes.append(ThresholdsNote("checkout differs", self._name))
        try:
            self._proposed()
        except BrokenThresholds as error:
            found.error = error
        return found

    def _with_a_broken_base(self, chain: Chain, error: ThresholdsError) -> FoundThresholds:
        """The pull request that mends the file must be able to pass. One that drops a policy mends nothing."""
        proposed = self._proposed(fails_at_the_base=chain.last_file)
        is_our_mistake = chain.last_file.is_committed_here and not isinstance(error, ThresholdsUnreachable)
        if proposed is not None and is_our_mistake:
            return FoundThresholds(proposed, [ThresholdsNote("base is broken", self._name)], are_proposed=True)
        return self._in_part(chain, error)

    def _in_part(self, chain: Chain, error: ThresholdsError) -> FoundThresholds:
        """Raises the error, unless it will be excused. Then the files that did load are kept, for their caps."""
        if self._purpose != "judge, excusing errors":
            raise error
        return FoundThresholds(chain.loaded, error=error, are_incomplete=True)

    def _without_the_repository(self) -> FoundThresholds:
        if self._committed.error:
            return self._fallback(self._committed.error)
        proposed = self._proposed() if self._committed.state == "missing" else None
        if proposed is not None:
            return FoundThresholds(proposed, [ThresholdsNote("not in base", self._name)], are_proposed=True)
        if self._local is None:
            return FoundThresholds(Thresholds())

        chain = Chain(File(self._name), self._local, self._source.read)
        try:
            thresholds = chain.load()
        except ThresholdsError as error:
            return self._in_part(chain, error)
        if self._committed.state == "missing":
            return FoundThresholds(thresholds, [ThresholdsNote("not in base", self._name)], are_proposed=True)
        return FoundThresholds(thresholds)

    def _fallback(self, error: ThresholdsError) -> FoundThresholds:
        if self._local is None:
            # A job that lacks the permission, and shows no sign of a file, can pass under the built-in values.
            note = ThresholdsNote("fell back to built-in", self._name, str(error))
            return FoundThresholds(Thresholds(), [note], error=None if self._committed.state == "refused" else error)
        chain = Chain(File(self._name), self._local, self._source.read)
        try:
            thresholds = chain.load()
        except ThresholdsError:  # it cannot be told whose mistake that is
            return self._in_part(chain, error)
        return FoundThresholds(
            thresholds, [ThresholdsNote("fell back to checkout", self._name, str(error))], error=error
        )

    def _proposed(self, fails_at_the_base: File | None = None) -> Thresholds | None:
        repository, file = self._source.repository, self._committed.file
        if not (repository and repository.bases and file.ref) or self._purpose == "measure":
            return None
        proposal = Proposal(self._source, repository, self._checkout, file.ref)
        return proposal.load(file.path, is_required=self._is_required, fails_at_the_base=fails_at_the_base)

    def _missing(self) -> ThresholdsError:
        """Like any wrong input, this would turn the gate off for good if it were excused."""
        return BrokenThresholds(
            f"{self._name}: no such thresholds file; check `--thresholds`, or the input `thresholds`"
        )

    def _has_yml_file(self) -> bool:
        yml = Path(DEFAULT_FILE).with_suffix(".yml").name
        if (self._source.folder / yml).exists():
            return True
        if self._committed.state == "missing":
            with suppress(ThresholdsError):
                return any(self._source.read(File(yml, ref)) is not None for ref in self._refs())
        return False


def _checkout_of(source: ThresholdsSource, name: str) -> Path | None:
    """The outermost git checkout within the repository's root that holds the file's path."""
    if source.repository is None:
        return None
    for folder in reversed(source.normal_path(name).parents):
        if folder.is_relative_to(source.repository.root) and (folder / ".git").exists():
            return folder
    return None
