"""Splits a job's log into its steps' lines.

Finds the JSON objects that a step printed, also where the runner has masked parts of them.

Only an object that starts at the left edge counts. Whatever an agent says or reads is inside one, and so is indented.
"""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from msgspec import Struct

from ci_bench.core import size_limits
from ci_bench.core.text import without_colour
from ci_bench.parsing.values import Record

_STAMPED = re.compile(r"\ufeff*(\d{4}-\d\d-\d\dT[\d:.]{8,20}Z) \ufeff?(.*)")
_STEP_BEGINS = "##[group]Run "
_SCRIPT_ENDS = ("shell:", "with:", "env:")
_SCRIPT_CHARS = 20_000


class Step(Struct, eq=False):
    """A step of the job, or of a composite action. The log does not tell the two apart."""

    script: str = ""  # or the name of its action


class Line(NamedTuple):
    step: Step
    stamp: str
    text: str


def lines_in(log: BinaryIO) -> Iterator[Line]:
    """A step begins with an empty line. Its heading, which repeats its script and its inputs, is left out."""
    step, heading = Step(), None
    for stamp, text in _messages(log):
        if text.startswith(_STEP_BEGINS):
            step, heading = Step(text.removeprefix(_STEP_BEGINS)[:_SCRIPT_CHARS]), "script"
            yield Line(step, stamp, "")
        elif heading is None:
            yield Line(step, stamp, text)
        elif text.startswith("##[endgroup]"):
            heading = None
        elif text.startswith(_SCRIPT_ENDS):
            heading = "inputs"
        elif heading == "script":
            step.script = f"{step.script}\n{text}"[:_SCRIPT_CHARS]


def _messages(log: BinaryIO) -> Iterator[tuple[str, str]]:
    """A line without a stamp goes on with the message before it, as a prompt of several lines does. It is skipped."""
    starts_a_line = True
    for piece in iter(partial(log.readline, size_limits.LOGGED_RECORD_CHARS), b""):
        found = _STAMPED.match(piece.decode(errors="replace")) if starts_a_line else None
        starts_a_line = piece.endswith(b"\n")
        if found:
            yield found[1], without_colour(found[2]).rstrip()


_MASK = "***"  # a secret that is JSON of several lines makes one of every brace, and may of every bracket
_KEY = re.compile(r'"(?:[^"\\]|\\.)*+": ?')
_INSIDE_AN_OBJECT = re.compile(r' +(["\[\]{}*]|(-?\d[\d.e+*-]*|true|false|null),?$)')
_ON_ONE_LINE = ('{"', f'{_MASK}"')
_FIELD_OF_A_SUMMARY = re.compile(
    r'(?<!\\)"(type|subtype|is_error|duration_ms|total_cost_usd|session_id|model)": ?'
    r'("[^"\\]{0,200}"|true|false|\d[\d.e-]{0,30}(?=,|\*\*\*$))'
)


class Printed(NamedTuple):
    stamp: str
    record: Record
    is_whole: bool  # else some of its token counts or of its parts could not be read


def with_objects_parsed(lines: Iterable[Line]) -> Iterator[Printed | Line]:
    """The lines of an object become one item. Stderr can come between them."""
    opening: Line | None = None
    body: list[str] = []
    length = 0
    for line in lines:
        text = line.text
        if opening and _INSIDE_AN_OBJECT.match(text):
            length += len(text)
            if length <= size_limits.LOGGED_RECORD_CHARS:
                body.append(text)
        elif text in ("{", _MASK) or text.startswith("}"):
            if opening and body:
                is_closed = text != "{" and length <= size_limits.LOGGED_RECORD_CHARS
                yield _from_lines(opening.stamp, body) if is_closed else Printed(opening.stamp, {}, is_whole=False)
            opening = line if text in ("{", _MASK) else None  # a mask may have closed one object, or open the next
            body, length = [], 0
        elif text.startswith(_ON_ONE_LINE):
            yield _from_one_line(line)
        else:
            if opening and opening.text == _MASK and not body:
                opening = None
            yield line


def _from_lines(stamp: str, body: list[str]) -> Printed:
    lines = ["{", *body, "}"]
    with suppress(ValueError, RecursionError):
        return Printed(stamp, json.loads("\n".join(lines)), is_whole=True)
    try:
        text, masked_keys = _unmasked(lines)
        return Printed(stamp, json.loads(text), is_whole=not any("tokens" in key.lower() for key in masked_keys))
    except (ValueError, RecursionError, IndexError):
        return Printed(stamp, {}, is_whole=False)


def _unmasked(lines: list[str]) -> tuple[str, list[str]]:
    """The indentation shows where the brackets and commas were. A masked value becomes null, and its key is listed."""
    indents = [len(line) - len(line.lstrip()) for line in lines]
    parts, closers, masked_keys = [], [], []
    for index, line in enumerate(lines[:-1]):
        found = _KEY.match(line.lstrip())
        key = found[0] if found else ""
        value = line.strip().removeprefix(key).removesuffix(",")
        if indents[index + 1] > indents[index]:
            is_an_object = _KEY.match(lines[index + 1].lstrip())
            value = "{" if is_an_object else "["
            closers.append("}" if is_an_object else "]")
        elif indents[index - 1] > indents[index]:
            value = closers.pop()
        elif _MASK in value and not (value.startswith('"') and value.endswith('"')):
            value = "null"
            masked_keys.append(key)
        parts.append(key + value + ("," if indents[index + 1] == indents[index] else ""))
    return "".join(parts) + "}", masked_keys


def _from_one_line(line: Line) -> Printed:
    """Masks that touch become one, so here the nesting is lost with the braces. A few fields can still be told."""
    with suppress(ValueError, RecursionError):
        return Printed(line.stamp, json.loads(line.text), is_whole=True)
    record: Record = {}
    for key, value in _FIELD_OF_A_SUMMARY.findall(line.text):
        with suppress(ValueError):
            record.setdefault(key, json.loads(value))
    return Printed(line.stamp, record, is_whole=False)
