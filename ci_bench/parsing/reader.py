"""The interface of a file format: how to recognise its records, and the Reader that turns them into Sessions."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import NamedTuple, Protocol, Self, TypeVar

from msgspec import Struct, field, structs

from ci_bench.config.thresholds import FieldName
from ci_bench.core.errors import InputError
from ci_bench.core.files import display_name
from ci_bench.core.run import Run
from ci_bench.core.session import Session
from ci_bench.parsing.values import Record

T = TypeVar("T")


class ReadOptions(Struct, frozen=True):
    format: str | None = None  # the user's choice; None detects it
    step_fields: Mapping[FieldName, str] = field(default_factory=dict)
    plain_messages: bool = False  # also accept message lists, which have no token counts
    lengths: Mapping[Path | None, int] = field(default_factory=dict)  # read only this many bytes of these files


class Source(Struct, frozen=True):
    """The file that is being read."""

    path: Path | None  # None is standard input
    options: ReadOptions = ReadOptions()
    is_named: bool = True  # as opposed to found in a folder
    is_array: bool = False  # its records are the items of one JSON array
    is_in_archive: bool = False  # the path then includes the archive's, and cannot be opened

    @property
    def name(self) -> str:
        return display_name(self.path)

    @property
    def is_explicit(self) -> bool:
        """Whether the user named the file or its format. A file found in a folder needs stronger evidence."""
        return self.is_named or self.options.format is not None


class FileDamage(Struct):
    """The lines of a file that could not be parsed."""

    broken_lines: list[int] = field(default_factory=list)  # invalid JSON, or text that mentions spend
    text_lines: list[int] = field(default_factory=list)  # any other line that is not blank
    is_truncated: bool = False  # the last record is broken
    first_typo: str | None = None  # the position of the first syntax error that a crash cannot explain

    @property
    def skipped_lines(self) -> list[int]:
        return sorted(self.broken_lines + self.text_lines)

    def apply_to(self, session: Session) -> Session:
        """Returns the session marked as incomplete if the file is truncated, and with a note of other broken lines."""
        if self.is_truncated and session.outcome == "ok":
            session = structs.replace(session, outcome="incomplete")
        if len(self.broken_lines) > self.is_truncated:
            session = structs.replace(session, notes=session.notes | {"damaged_lines"})
        return session

    def without_truncation(self) -> "FileDamage":
        """Returns the damage for a session that is not the file's last, and so was not cut off."""
        if not self.is_truncated:
            return self
        return structs.replace(self, is_truncated=False, broken_lines=self.broken_lines[:-1])

    def apply_to_last(self, sessions: list[Session]) -> list[Session]:
        """Marks only the last session, for a file whose sessions follow one another."""
        return sessions[:-1] + [self.apply_to(last) for last in sessions[-1:]]

    def raise_on_typo(self, source: Source) -> None:
        """Raises InputError for a syntax error. In a file that people write, skipping it would hide their mistake."""
        if self.first_typo:
            raise InputError(f"{source.name}, {self.first_typo}: not valid JSON; correct the syntax there")


class SessionPart(Struct):
    """One file's share of a session that can span several files. Each such format has its own subclass."""

    session: Session

    def related_files(self, path: Path) -> Iterable[Path]:
        """Returns the files that belong with this one, such as its subagents'. They are read even if not named."""
        return ()

    @classmethod
    def find_all_related_files(cls, parts: Mapping[Path, Self], is_read: Callable[[Path], bool]) -> Iterable[Path]:
        """Returns the `related_files` of many files. A format overrides this if searching file by file is slow."""
        return (related for path, part in parts.items() for related in part.related_files(path))

    @classmethod
    def join(cls, parts: list[Self]) -> Iterable[Session]:
        """Merges the parts into sessions. The parts are left unchanged, so they can be joined again."""
        raise NotImplementedError


ParsedItem = Session | SessionPart | Run


class Reader(Protocol):
    def add(self, record: Record, line: int) -> None:
        """Takes the file's next record. Raises BadValue if the record is wrong."""

    def contents(self, damage: FileDamage) -> Sequence[ParsedItem]:
        """Returns the result so far. This changes nothing, and more records may follow.

        The result can share objects with the Reader, so use it before adding more records.
        """


def last_items(items: dict[str, T], count: int) -> dict[str, T]:
    """Returns the last `count` items, in time that does not grow with the dict."""
    return dict(reversed(list(islice(reversed(items.items()), count))))


RecordTest = Callable[[Record, Source], bool]


class Format(NamedTuple):
    """A file can mix the output of several programs, so each record is tested."""

    name: str
    reader_name: str  # its module within ci_bench, and its class
    recognises: RecordTest  # the record proves that the file has this format
    accepts: RecordTest | None = None  # a looser test for the file's other records; by default, `recognises`
    ignored_prefixes: tuple[bytes, ...] = ()  # the Reader has no use for such lines, so they are not parsed

    def reader(self, source: Source) -> Reader:
        """Returns a new Reader. Its module is imported only now, so that more formats do not slow the start."""
        module, _, name = self.reader_name.rpartition(".")
        reader: Reader = getattr(import_module(f"ci_bench.{module}"), name)(source)
        return reader
