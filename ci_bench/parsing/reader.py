"""What a format provides: a way to recognise its files, and a Reader for them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol, Self, TypeVar

from msgspec import Struct, field, structs

from ci_bench.config.thresholds import StepField
from ci_bench.core.errors import InputError
from ci_bench.core.files import name_of
from ci_bench.core.run import Run
from ci_bench.core.session import Activity, Session
from ci_bench.parsing.values import Record

T = TypeVar("T")


class ReadOptions(Struct, frozen=True):
    format: str | None = None  # the user's choice, instead of recognising it
    step_fields: Mapping[StepField, str] = field(default_factory=dict)
    plain_messages: bool = False  # also take lists of messages, which hold no figures
    lengths: Mapping[Path | None, int] = field(default_factory=dict)  # of these files, only so many bytes are read


class Source(Struct, frozen=True):
    """The file that is being read."""

    path: Path | None  # None is standard input
    options: ReadOptions = ReadOptions()
    is_named: bool = True  # as opposed to found in a folder
    is_array: bool = False  # its records are the items of one JSON array
    is_in_an_archive: bool = False  # the path then leads through that archive, and cannot be opened

    @property
    def name(self) -> str:
        return name_of(self.path)

    @property
    def is_meant(self) -> bool:
        """A file that only lay in a folder must show more clearly than others that it holds a session."""
        return self.is_named or self.options.format is not None


class Damage(Struct):
    """The lines of a file that gave no record."""

    broken_lines: list[int] = field(default_factory=list)  # they began as JSON or hold a figure, and did not parse
    text_lines: list[int] = field(default_factory=list)  # the others that are not blank
    is_cut: bool = False  # the last record is a broken one
    first_typo: str | None = None  # the place of the first broken line that no crash could have left

    def noted_in(self, session: Session) -> Session:
        if self.is_cut and session.outcome == "ok":
            session = structs.replace(session, outcome="incomplete")
        if len(self.broken_lines) > self.is_cut:
            session = structs.replace(session, notes=session.notes | {"damaged_lines"})
        return session

    def without_the_cut(self) -> "Damage":
        """For a session that another one follows in the file."""
        if not self.is_cut:
            return self
        return structs.replace(self, is_cut=False, broken_lines=self.broken_lines[:-1])

    def noted_in_last(self, sessions: list[Session]) -> list[Session]:
        """For a file whose sessions follow one another."""
        return sessions[:-1] + [self.noted_in(last) for last in sessions[-1:]]

    def refuse_typos(self, source: Source) -> None:
        """For files that people write, where a skipped line would be a mistake of theirs gone unnoticed."""
        if self.first_typo:
            raise InputError(f"{source.name}, {self.first_typo}: not valid JSON")


class Part(Struct):
    """One file's share of a session that can span several files. Each such format has its own subclass."""

    session: Session

    def subagent_files(self, path: Path) -> Iterable[Path]:
        """The files of the subagents of the file at `path`, which are read even if the user did not name them."""
        return ()

    @classmethod
    def related_files(cls, parts: Mapping[Path, Self], is_read: Callable[[Path], bool]) -> Iterable[Path]:
        """The same for many files at once. A format overrides this where looking for each by itself is slow."""
        return (related for path, part in parts.items() for related in part.subagent_files(path))

    @classmethod
    def join(cls, parts: list[Self]) -> Iterable[Session]:
        """The sessions that the parts make up. The parts are left unchanged, so they can be joined again."""
        raise NotImplementedError


Content = Session | Part | Run


class Reader(Protocol):
    def add(self, record: Record, line: int) -> None:
        """Take the file's next record. Raises BadValue if the record is wrong."""

    def contents(self, damage: Damage) -> Sequence[Content]:
        """What the records so far amount to. Asking changes nothing, and more records may follow.

        The answer can share objects with the reader, so measure it before adding those.
        """


class LiveReader(Protocol):
    """A Reader of the files that the guard follows."""

    def add(self, record: Record, line: int) -> None: ...

    def latest(self, count: int) -> Activity:
        """At most so many requests and calls. This must take no longer as the session grows."""


def last_of(items: dict[str, T], count: int) -> dict[str, T]:
    return dict(reversed(list(islice(reversed(items.items()), count))))


Mark = Callable[[Record, Source], bool]


class Format(NamedTuple):
    name: str
    reader_name: str  # its module within `readers`, and its class
    recognises: Mark  # the record proves that this format's agent wrote it
    keeps: Mark  # once that is proven: the record is one of this format's, and not of another in the same file
    ballast: tuple[bytes, ...] = ()  # how lines start that its Reader has no use for, and that need not be parsed

    def reader(self, source: Source) -> Reader:
        """Only now is its module loaded, so that more formats do not slow the start."""
        module, _, name = self.reader_name.rpartition(".")
        reader: Reader = getattr(import_module(f"ci_bench.{module}"), name)(source)
        return reader
