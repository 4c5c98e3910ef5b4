"""Splits a job's log into its steps' lines."""

import re
from collections.abc import Iterator
from functools import partial
from typing import BinaryIO, NamedTuple

from msgspec import Struct

from ci_bench import size_limits
from ci_bench.text.escape import without_colour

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
