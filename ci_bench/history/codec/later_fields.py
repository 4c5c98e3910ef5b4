"""Carries the fields of a later release from one history to another. A fleet runs several releases at once."""

import json
from collections.abc import Mapping

import msgspec

from ci_bench.history.codec.fields import BREAKDOWNS, field_name
from ci_bench.model.run import Run


class RunWithLaterFields(Run, kw_only=True):
    """Only `record` makes these. Nothing shows or judges the later fields."""

    later_fields: dict[str, object]


def with_later_fields(run: Run, record: Mapping[str, object]) -> Run:
    """Add what `record`, the line that `run` was read from, holds beyond this release's fields."""
    later = {}
    for name, value in record.items():
        if field_name(name) is None and value is not None:
            later[name] = value
        elif name in BREAKDOWNS and isinstance(value, dict | list) and value != msgspec.to_builtins(getattr(run, name)):
            later[name] = value  # a breakdown with more entries or more fields than we know
    if not later:
        return run
    valid_json = json.loads(json.dumps(later), parse_constant=lambda constant: None)  # PostgreSQL refuses NaN
    return RunWithLaterFields(**msgspec.structs.asdict(run), later_fields=valid_json)
