"""Splits a GitHub job's log into steps, and parses the JSON objects that each step printed.

The runner replaces secrets with a mask, so an object may have to be repaired first.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from functools import partial
from itertools import groupby
from typing import BinaryIO, NamedTuple

from ci_bench.core import parse, size_limits
from ci_bench.core.errors import InputError
from ci_bench.core.run import UNIX_EPOCH
from ci_bench.core.text import without_colour
from ci_bench.parsing.values import Record

# The runner's layout.
_TIMESTAMPED_LINE = re.compile(r"\ufeff*(\d{4}-\d\d-\d\dT[\d:.]{8,20}Z) \ufeff?(.*)")
_STEP_START = "##[group]Run "
_MAX_SCRIPT_CHARS = 20_000
_MAX_DISORDER = timedelta(seconds=5)  # a runner's clock can be set back
_MASK = "***"  # a multi-line JSON secret makes the runner mask every brace, and perhaps every bracket

# Printed JSON.
_KEY = re.compile(r'"(?:[^"\\]|\\.)*+": ?')
_INDENTED_JSON = re.compile(r' +(["\[\]{}*]|(-?\d[\d.e+*-]*|true|false|null),?$)')
_RECOVERABLE_FIELD = re.compile(
    r'(?<!\\)"(type|subtype|is_error|duration_ms|total_cost_usd|session_id|model)": ?'
    r'("[^"\\]{0,200}"|true|false|\d[\d.e-]{0,30}(?=,|\*\*\*$))'
)


class LoggedObject(NamedTuple):
    timestamp: str
    record: Record
    is_complete: bool  # False if token counts or whole parts could not be read
    values: int = 0  # at most; each takes memory
    length: int = 0


class Heading(NamedTuple):
    script: str = ""  # or the name of its action; empty before the first step
    time: datetime | None = None
    is_cut: bool = False  # another heading began amid its inputs


class OutOfOrder:
    """Stands in a step's output where time goes backwards, so that a line has brought its own timestamp."""


Output = str | LoggedObject | OutOfOrder


class _LogLine(NamedTuple):
    step: int  # 0 before the first step
    timestamp: str
    text: str
    is_in_order: bool


def split_steps(log: BinaryIO) -> Iterator[tuple[Heading, Iterator[Output]]]:
    """Yields each step's heading and its output. Consume the output before the next step."""
    for count, (number, lines) in enumerate(groupby(_read_lines(log), key=lambda line: line.step), 1):
        if count > size_limits.LOGGED_STEPS:
            raise InputError(f"more than the limit of {size_limits.LOGGED_STEPS:,} steps in one log")
        yield _read_heading(lines) if number else Heading(), _parse_objects(lines)


def _read_lines(log: BinaryIO) -> Iterator[_LogLine]:
    """Skips the lines that continue a message, such as a multi-line prompt.

    They have no timestamp, or one from before the job if they quote another job's log.
    """
    step, at_line_start, is_in_order = 0, True, True
    second, time, began, latest = "", UNIX_EPOCH, None, UNIX_EPOCH
    for chunk in iter(partial(log.readline, size_limits.LOGGED_RECORD_CHARS), b""):
        found = _TIMESTAMPED_LINE.match(chunk.decode(errors="replace")) if at_line_start else None
        at_line_start = chunk.endswith(b"\n")
        if not found:
            continue
        if found[1][:19] != second:
            second = found[1][:19]
            time = parse.time_or_none(f"{second}Z") or UNIX_EPOCH
            began = began or time
        text = without_colour(found[2]).rstrip()
        if latest - time > _MAX_DISORDER:
            if began and time < began and "total_cost_usd" not in text:
                continue
            is_in_order = False
        step += text.startswith(_STEP_START)
        if step:  # GitHub's servers write the first lines, by their own clock
            latest = max(time, latest)
        yield _LogLine(step, found[1], text, is_in_order)


def _read_heading(lines: Iterator[_LogLine]) -> Heading:
    """Consumes a step's heading, which repeats its script and its inputs."""
    first, in_inputs = next(lines), False
    script = first.text.removeprefix(_STEP_START)[:_MAX_SCRIPT_CHARS]
    for line in lines:
        if line.text.startswith("##[endgroup]"):
            return Heading(script, parse.time_or_none(first.timestamp))
        in_inputs |= line.text.startswith(("shell:", "with:", "env:"))
        if not in_inputs and len(script) < _MAX_SCRIPT_CHARS:
            script = f"{script}\n{line.text}"[:_MAX_SCRIPT_CHARS]
    return Heading(script, parse.time_or_none(first.timestamp), is_cut=in_inputs)


def _parse_objects(lines: Iterable[_LogLine]) -> Iterator[Output]:
    """Yields the JSON objects, and the text of all other lines. Stderr can come between the lines of an object.

    An object must start at the left edge. Whatever an agent says or reads is inside one, and so is indented.
    """
    opening: _LogLine | None = None
    body: list[str] = []
    length = values = 0
    for line in lines:
        text = line.text
        if not line.is_in_order:
            yield OutOfOrder()
        if opening and _INDENTED_JSON.match(text):
            length, values = length + len(text), values + _count_values(text)
            if _fits(length, values):
                body.append(text)
        elif text in ("{", _MASK) or text.startswith("}"):
            if opening and body:
                if text != "{" and _fits(length, values):
                    yield _parse_multiline(opening.timestamp, ["{", *body, "}"])._replace(values=values, length=length)
                else:
                    yield LoggedObject(opening.timestamp, {}, is_complete=False)
            opening = line if text in ("{", _MASK) else None  # a mask may close one object or open the next
            body, length, values = [], 0, 0
        elif text.startswith(('{"', f'{_MASK}"')):
            yield _parse_single_line(line)
        else:
            if opening and opening.text == _MASK and not body:
                opening = None
            yield text


def _count_values(text: str) -> int:
    return max(1, text.count(",") + text.count("[") + text.count("{"))


def _fits(length: int, values: int) -> bool:
    return length + values * size_limits.VALUE_BYTES <= size_limits.LOGGED_RECORD_CHARS


def _parse_multiline(timestamp: str, lines: list[str]) -> LoggedObject:
    with suppress(ValueError, RecursionError):
        return LoggedObject(timestamp, json.loads("\n".join(lines)), is_complete=True)
    try:
        text, masked_keys = _unmask(lines)
        has_masked_tokens = any("tokens" in key.lower() for key in masked_keys)
        return LoggedObject(timestamp, json.loads(text), is_complete=not has_masked_tokens)
    except (ValueError, RecursionError, IndexError):
        return LoggedObject(timestamp, {}, is_complete=False)


def _unmask(lines: list[str]) -> tuple[str, list[str]]:
    """Restores brackets and commas from the indentation. Returns the JSON, and the keys whose values became null."""
    indents = [len(line) - len(line.lstrip()) for line in lines]
    parts, closers, masked_keys = [], [], []
    for index, line in enumerate(lines[:-1]):
        found = _KEY.match(line.lstrip())
        key = found[0] if found else ""
        value = line.strip().removeprefix(key).removesuffix(",")
        if indents[index + 1] > indents[index]:
            value, closer = ("{", "}") if _KEY.match(lines[index + 1].lstrip()) else ("[", "]")
            closers.append(closer)
        elif indents[index - 1] > indents[index]:
            value = closers.pop()
        elif _MASK in value and not (value.startswith('"') and value.endswith('"')):
            value = "null"
            masked_keys.append(key)
        parts.append(key + value + ("," if indents[index + 1] == indents[index] else ""))
    return "".join(parts) + "}", masked_keys


def _parse_single_line(line: _LogLine) -> LoggedObject:
    """Adjacent masks merge, so masking loses the nesting here. A few fields can still be recovered."""
    if _fits(len(line.text), values := _count_values(line.text)):
        with suppress(ValueError, RecursionError):
            return LoggedObject(line.timestamp, json.loads(line.text), True, values, len(line.text))
    record: Record = {}
    for found in _RECOVERABLE_FIELD.finditer(line.text):
        with suppress(ValueError):
            record.setdefault(found[1], json.loads(found[2]))
    return LoggedObject(line.timestamp, record, is_complete=False)
