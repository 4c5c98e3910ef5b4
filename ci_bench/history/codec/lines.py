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


def updated(line: str, run: Run) -> str:
    """A stored line with what `Run.updated_by` can change. Fields that this release does not know are kept."""
    fields = {"status": run.status, "accepted": run.accepted, "merged": run.merged}
    return _compact(json.loads(line) | {name: value for name, value in fields.items() if value is not None})


def _compact(record: Mapping[str, Any]) -> str:
    """Unlike msgspec, the standard library can write any text that it has read, half an emoji included."""
    return json.dumps(record, separators=(",", ":"))


def decode(line: str) -> Run:
    """Raises ValueError, which is a BadField where the line is valid JSON."""
    try:
        return _DECODER.decode(line)
    except (msgspec.DecodeError, RecursionError):
        pass  # not as we write it: typed by hand, from a later release, or torn
    try:
        record = json.loads(line)
    except RecursionError:
        raise ValueError("nested too deeply") from None
    if not isinstance(record, dict):
        raise ValueError("not a JSON object")
    return to_run(record)


class Decoded(NamedTuple):
    """Both are by line index."""

    runs: dict[int, Run]
    problems: dict[int, str]  # what is wrong with each damaged line


def decode_history(
    lines: Iterable[str], name: str, *, keep_later_fields: bool = False, may_be_foreign: bool = False
) -> Decoded:
    """A damaged line costs that line only. A file that `may_be_foreign` is no history if it has no run at all."""
    runs: dict[int, Run] = {}
    problems: dict[int, str] = {}
    looks_foreign = False  # some line is more than a Run line that a crash cut short
    for index, raw_line in enumerate(lines):
        line = raw_line.lstrip("\ufeff").strip()
        if not line:
            continue
        try:
            run = decode(line)
            runs[index] = with_later_fields(run, json.loads(line)) if keep_later_fields else run
        except NewerSchema as error:
            raise HistoryError(f"{name}, line {index + 1}: {error}", FROM_A_NEWER_RELEASE) from None
        except BadField as error:
            problems[index] = str(error)
            looks_foreign = True
        except ValueError:
            problems[index] = _NOT_A_RECORD
            looks_foreign |= not ('{"'.startswith(line[:2]) and len(line) < _LONGEST_RUN_LINE)
        if may_be_foreign and not runs and len(problems) > _LINES_TO_TELL:
            looks_foreign = True
            break
    if may_be_foreign and looks_foreign and not runs:
        first = min(problems)
        raise HistoryError(
            f"{name}, line {first + 1}: {problems[first]}; "
            "no line is a Run, so this is not a history (UTF-8, one JSON object a line)",
            "the file is not a history",
        )
    return Decoded(runs, problems)


def not_a_record(name: str, line_number: int) -> str:
    return f"{name}, line {line_number}: {_NOT_A_RECORD}"


def warn_of_skipped_lines(name: str, problems: list[str]) -> None:
    for problem in problems[:_MOST_WARNINGS]:
        log.warning("%s; the line is skipped", problem)
    if len(problems) > _MOST_WARNINGS:
        log.warning("%s: %d more lines are skipped", name, len(problems) - _MOST_WARNINGS)
