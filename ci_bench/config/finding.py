"""Finds the thresholds file in the checkout and in the repository, and loads the copy that applies.

Which copy of the thresholds file applies. A pull request gets its base's, so it cannot loosen its own gate.

The thresholds as they will be once a pull request is merged. They do not judge it, but they must load.

The thresholds for a workflow, with a warning for whatever makes them other than the user expects.
"""

import logging
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal, NamedTuple

from msgspec import Struct, field

from ci_bench.config.files import Chain, File, Repository, ThresholdsSource, same_text
from ci_bench.config.thresholds import DEFAULT_FILE, Thresholds
from ci_bench.core.errors import BrokenThresholds, ThresholdsError, ThresholdsUnreachable
from ci_bench.core.text import code

log = logging.getLogger(__name__)

# What came of asking the repository for the file: at a pull request's base, else at the job's own commit.
RepositoryCopy = Literal["found", "missing", "refused", "unreachable", "not asked"]
Choice = Literal["repository", "checkout", "built-in", "error: unreadable", "error: missing"]
Purpose = Literal["measure", "judge", "judge, excusing errors"]


def choose_thresholds(
    repository_copy: RepositoryCopy, purpose: Purpose, *, in_checkout: bool, is_named: bool, is_required: bool
) -> Choice:
    """The first case that fits decides.

    | The repository's copy  | And                                               | Choice            |
    |------------------------|---------------------------------------------------|-------------------|
    | found                  |                                                   | repository        |
    | refused or unreachable | errors are excused, and the checkout has the file | checkout          |
    | refused or unreachable | we judge, and a file is named or checked out      | error: unreadable |
    | unreachable            | errors are excused                                | error: unreadable |
    | any other              | the checkout has the file                         | checkout          |
    | any other              | the file is required                              | error: missing    |
    | any other              |                                                   | built-in          |

    A stand-in for an unreachable copy can fail a run, but never pass one. Where errors are excused, the built-in values
    do not stand in, since they could fail a run that the team's own allow.
    """
    is_unreadable, excuses_errors = repository_copy in ("refused", "unreachable"), purpose == "judge, excusing errors"
    if repository_copy == "found":
        return "repository"
    if is_unreadable and excuses_errors and in_checkout:
        return "checkout"
    if is_unreadable and purpose != "measure" and (is_named or in_checkout):
        return "error: unreadable"
    if repository_copy == "unreachable" and excuses_errors:
        return "error: unreadable"
    if in_checkout:
        return "checkout"
    if is_required:
        return "error: missing"
    return "built-in"


_PROPOSED = "the pull request's head"


class Proposal:
    def __init__(self, source: ThresholdsSource, repository: Repository, checkout: Path | None, base: str) -> None:
        self._source, self._repository, self._base = source, repository, base
        self._folder = checkout or repository.root
        self._own_files: dict[str, bytes | None] = {}  # those read so far, by path

    def load(self, path: str, *, is_required: bool, fails_at_the_base: File | None = None) -> Thresholds | None:
        """None if the pull request leaves the thresholds alone, or if what it does to them cannot be told.

        Raises BrokenThresholds if it breaks them.
        """
        try:
            return self._load_if_edited(File(path, _PROPOSED), is_required, fails_at_the_base)
        except ThresholdsUnreachable:
            return None

    def _load_if_edited(self, file: File, is_required: bool, fails_at_the_base: File | None) -> Thresholds | None:
        chain = Chain(file, b"", self._read)
        try:
            content = self._read(file)
            if content is None and is_required:
                raise ThresholdsError(f"{file.path} is deleted, but the workflow still names it")
            chain = Chain(file, content or b"", self._read)
            thresholds = chain.load()
        except ThresholdsUnreachable:
            raise
        except ThresholdsError as error:
            is_inherited = not (self._differs_from([self._base]) and self._differs_from(self._repository.starts()))
            if is_inherited or chain.last_file == fails_at_the_base:
                return None
            problem = self._without_a_quotation(error, chain.last_file)
            raise BrokenThresholds(f"this pull request breaks the thresholds: {problem}") from None
        return thresholds if self._differs_from([self._base]) else None

    def _without_a_quotation(self, error: ThresholdsError, file: File) -> str:
        """A stranger can name or link to any file that our token or the runner can read, and the error may quote it."""
        if file.is_committed_here:
            is_ours = Path(os.path.realpath(self._folder / file.path)).is_relative_to(os.path.realpath(self._folder))
            return str(error) if is_ours else f"{file.path} is a link to a file that is not valid"
        return f"it extends {file}, which is not valid or cannot be read"

    def _read(self, file: File) -> bytes | None:
        if not file.is_committed_here:
            return self._source.read(file)
        self._own_files[file.path] = self._after_the_merge(file.path)
        return self._own_files[file.path]

    def _after_the_merge(self, path: str) -> bytes | None:
        """A checkout can be the base's, as on `pull_request_target`, or lack the file."""
        in_the_base = self._source.read(File(path, self._base))
        checked_out = self._source.read(File(str(self._folder / path)))
        if checked_out is not None and not same_text(checked_out, in_the_base):
            return checked_out
        head = self._repository.commit
        return self._source.read(File(path, head)) if head and self._repository.edits(path) else in_the_base

    def _differs_from(self, refs: list[str]) -> bool:
        """Whether any file read so far has a content that it has at none of these refs."""
        return any(
            not any(same_text(content, self._source.read(File(path, ref))) for ref in refs)
            for path, content in self._own_files.items()
        )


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


_UNTIL_THE_MERGE = (
    "Until the merge, this pull request's copy applies only where it is stricter than the built-in values."
)


def about_thresholds(note: ThresholdsNote) -> str:
    match note.kind:
        case "checkout differs":
            return f"The checkout's {code(note.file)} differs from the base's, whose thresholds apply until the merge."
        case "not in base":
            return f"The base commit has no {code(note.file)}. {_UNTIL_THE_MERGE}"
        case "base is broken":
            return f"The base's {code(note.file)} cannot be loaded. {_UNTIL_THE_MERGE}"
        case "endless learning":
            return "`baseline.min_runs` is above `baseline.last`, so the gate will never finish learning."
        case "fell back to checkout":
            return f"{note.problem}. The checked-out thresholds apply instead."
        case "fell back to built-in":
            return f"{note.problem}. The built-in thresholds apply instead."
        case "yml ignored":
            return (
                f"thresholds.yml is not read; rename it {note.file}, "
                "or name it with `--thresholds` or the input `thresholds`."
            )


def resolve_thresholds(source: ThresholdsSource, purpose: Purpose = "measure") -> FoundThresholds:
    found = find_thresholds(source, purpose)
    for note in found.notes:
        is_routine = note.kind in ("checkout differs", "not in base")  # on a pull request
        if not is_routine:
            log.warning("%s", about_thresholds(note))
    return found
