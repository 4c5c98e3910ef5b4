"""The one rule for how a series' name is stored, and the name that a job on GitHub gets by default."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress

from ci_bench import size_limits
from ci_bench.text.escape import clean

DEFAULT_SERIES = "default"
_LONGEST = 200
_DIGEST_CHARS = 8


def series_name(typed: str) -> str:
    """The name as it is stored and shown. A long name is cut, and ends in a digest that keeps it distinct."""
    typed = typed.strip()
    if len(typed) <= _LONGEST:
        return clean(typed, _LONGEST)
    digest = hashlib.sha256(typed.encode(errors="replace")).hexdigest()
    return clean(typed, _LONGEST - _DIGEST_CHARS) + digest[:_DIGEST_CHARS]


def series_name_of_stored(name: str) -> str:
    """Like `series_name`, for a name that was read from a Run line.

    A name that was already cut when it was stored is left as it is, since its digest would need the whole text.
    """
    if len(name) <= _LONGEST or (len(name) == size_limits.NAME_CHARS and name.endswith("…")):
        return name
    return series_name(name)


def looks_cut(name: str) -> bool:
    return len(name) == _LONGEST and name[-_DIGEST_CHARS - 1] == "…"


def default_series(workflow: str | None, job: str | None, matrix: str) -> str:
    """The legs of a matrix share a job id, so their values tell them apart."""
    with suppress(ValueError):  # anything but JSON is taken as it is
        matrix = ",".join(_values_in(json.loads(matrix) or {}))
    return "/".join(filter(None, (workflow, job, matrix))) or DEFAULT_SERIES


def _values_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _values_in(value[key])
    elif isinstance(value, list):
        for item in value:
            yield from _values_in(item)
    elif isinstance(value, str):
        yield value
    else:
        yield json.dumps(value)
