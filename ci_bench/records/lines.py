"""Run lines: one JSON object a line."""

import json
import logging
from collections.abc import Iterable, Mapping
from typing import Any

import msgspec

from ci_bench.errors import HistoryError
from ci_bench.records.fields import BadField, NewerSchema, field_name, to_run
from ci_bench.run import Run

log = logging.getLogger(__name__)
_DECODER = msgspec.json.Decoder(Run)
_WARNINGS = 3
_LINES_TO_TELL = 1000


def is_run(record: Mapping[str, Any]) -> bool:
    names = set(map(field_name, record))
    return "id" in names and ("schema" in names or None not in names)


def encode(run: Run) -> str:
    """The stored form, without its nulls and its line break."""
    present = {name: value for name, value in msgspec.structs.asdict(run).items() if value is not None}
    return msgspec.json.encode(present).decode()


def updated(line: str, run: Run) -> str:
    """A stored line with what `Run.updated_by` can change. Fields that this release does not know are kept."""
    fields = {name: value for name in ("status", "accepted", "merged") if (value := getattr(run, name)) is not None}
    return json.dumps(json.loads(line) | fields, separators=(",", ":"))


def decode(line: str) -> Run:
    """Raises ValueError, which is a BadField where the line is sound JSON."""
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


def decode_history(lines: Iterable[str], name: str) -> dict[int, Run]:
    """Runs by line index. A damaged line costs that line only; a file with no run at all is not a history."""
    runs, problems, foreign = {}, [], False
    for index, line in enumerate(lines):
        if not (line := line.lstrip("\ufeff").strip()):
            continue
        try:
            runs[index] = decode(line)
        except NewerSchema as error:
            raise HistoryError(f"{name}, line {index + 1}: {error}") from None
        except ValueError as error:
            sound = isinstance(error, BadField)
            problems.append(f"{name}, line {index + 1}: {error if sound else 'torn, or not a JSON object'}")
            foreign |= sound or not ('{"'.startswith(line[:2]) and len(line) < 10_000)
            if not runs and len(problems) > _LINES_TO_TELL:
                foreign = True
                break
    if foreign and not runs:
        raise HistoryError(f"{problems[0]}; no line is a Run, so this is not a history (UTF-8, one JSON object a line)")
    for problem in problems[:_WARNINGS]:
        log.warning("%s; the line is skipped", problem)
    if len(problems) > _WARNINGS:
        log.warning("%s: %d more lines are skipped", name, len(problems) - _WARNINGS)
    return runs
