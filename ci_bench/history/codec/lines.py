"""Run lines: one JSON object a line."""

import json
import logging
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import msgspec

from ci_bench.errors import HistoryError
from ci_bench.history.codec.fields import BadField, NewerSchema, to_run
from ci_bench.history.codec.later_fields import RunWithLaterFields, with_later_fields
from ci_bench.model.run import Run

log = logging.getLogger(__name__)
_DECODER = msgspec.json.Decoder(Run)
_MOST_WARNINGS = 3
_LONGEST_RUN_LINE = 10_000
_LINES_TO_TELL = 1000
_NOT_A_RECORD = "torn, or not a JSON object"
FROM_A_NEWER_RELEASE = "the history was written by a newer ci-bench"


def encode(run: Run) -> str:
    """The stored form, without its nulls and its line break."""
    present = {name: value for name, value in msgspec.structs.asdict(run).items() if value is not None}
    if isinstance(run, RunWithLaterFields):
        del present["later_fields"]
        return _compact(msgspec.to_builtins(present) | run.later_fields)
    return msgspec.json.encode(present).decode()


def updated(line: str | bytes, run: Run) -> str:
    """A stored line with what `Run.updated_by` can change. Fields that this release does not know are kept."""
    fields = {"status": run.status, "accepted": run.accepted, "merged": run.merged}
    return _compact(json.loads(_trimmed(line)) | {name: value for name, value in fields.items() if value is not None})


def _compact(record: Mapping[str, Any]) -> str:
    """Unlike msgspec, the standard library can write any text that it has read, half an emoji included."""
    return json.dumps(record, separators=(",", ":"))


def decode(line: str | bytes) -> Run:
    """Raises ValueError, which is a BadField where the line is valid JSON."""
    try:
        return _DECODER.decode(line)
    except (msgspec.DecodeError, UnicodeError, RecursionError):
        pass  # not as we write it: typed by hand, from a later release, or torn
    try:
        record = json.loads(_trimmed(line))
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    return to_run(record)


def _trimmed(line: str | bytes) -> str:
    """Files that were joined by hand can have a byte order mark on any line."""
    text = line.decode(errors="replace") if isinstance(line, bytes) else line
    return text.lstrip("\ufeff").strip()


class Decoded(NamedTuple):
    """Both are by line index."""

    runs: dict[int, Run]
    problems: dict[int, str]  # what is wrong with each damaged line


def decode_history(lines: Iterable[str], name: str, *, keep_later_fields: bool = False) -> Decoded:
    decoder, runs = LineDecoder(name), {}
    for index, line in enumerate(lines):
        run = decoder.run_in(line, index)
        if run is not None:
            runs[index] = with_later_fields(run, json.loads(_trimmed(line))) if keep_later_fields else run
    return Decoded(runs, decoder.problems)


class LineDecoder:
    """Takes a history's lines in order. A damaged line costs that line only."""

    def __init__(self, name: str, *, may_be_foreign: bool = False) -> None:
        """A file that `may_be_foreign` is no history if it has no run at all."""
        self.problems: dict[int, str] = {}  # by line index
        self._name, self._may_be_foreign = name, may_be_foreign
        self._looks_foreign = False  # some line is more than a Run line that a crash cut short

    def run_in(self, line: str | bytes, index: int) -> Run | None:
        try:
            run = decode(line)
        except NewerSchema as error:
            raise HistoryError(f"{self._name}, line {index + 1}: {error}", FROM_A_NEWER_RELEASE) from None
        except ValueError as error:
            self._note(_trimmed(line), index, error)
            return None
        self._may_be_foreign = False
        return run

    def _note(self, line: str, index: int, error: ValueError) -> None:
        if not line:
            return
        self.problems[index] = str(error) if isinstance(error, BadField) else _NOT_A_RECORD
        may_be_torn = '{"'.startswith(line[:2]) and len(line) < _LONGEST_RUN_LINE
        self._looks_foreign |= isinstance(error, BadField) or not may_be_torn
        if len(self.problems) > _LINES_TO_TELL:
            self._looks_foreign = True
            self.refuse_a_foreign_file()

    def refuse_a_foreign_file(self) -> None:
        if self._may_be_foreign and self._looks_foreign:
            first = min(self.problems)
            raise HistoryError(
                f"{self._name}, line {first + 1}: {self.problems[first]}; "
                "no line is a Run, so this is not a history (UTF-8, one JSON object a line)",
                "the file is not a history",
            )


def not_a_record(name: str, line_number: int) -> str:
    return f"{name}, line {line_number}: {_NOT_A_RECORD}"


def warn_of_skipped_lines(name: str, problems: list[str]) -> None:
    for problem in problems[:_MOST_WARNINGS]:
        log.warning("%s; the line is skipped", problem)
    if len(problems) > _MOST_WARNINGS:
        log.warning("%s: %d more lines are skipped", name, len(problems) - _MOST_WARNINGS)
