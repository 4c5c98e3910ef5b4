"""Divides the lines of a user's own JSON log into runs.

Steps with the same id and job are one run, until a pause that no CI job could contain. A line that describes a whole
run is read like a row of a CSV file.
"""

import logging
from collections import Counter
from datetime import datetime, timedelta
from typing import NamedTuple, get_args

from msgspec import Struct, structs

from ci_bench.core import parse
from ci_bench.core.errors import InputError
from ci_bench.core.run import METRICS, TOKEN_KINDS, Outcome, Run
from ci_bench.core.session import Session
from ci_bench.core.text import code, tool_name
from ci_bench.history import rows
from ci_bench.history.run_lines import BadField
from ci_bench.parsing.reader import FileDamage, Source
from ci_bench.parsing.values import BadValue, Record, iter_spend_fields
from ci_bench.reading.own_logs import (
    STEP_ONLY_FIELDS,
    Fields,
    declares_reply_type,
    find_reply,
    find_row_fields,
    find_step_fields,
    is_row,
    is_unix_time,
    normalize_name,
)
from ci_bench.reading.step_log import NUMERIC_FIELDS, Steps

log = logging.getLogger(__name__)

_MAX_PAUSE = timedelta(hours=6)  # GitHub ends a job after that long
_MAX_SAMPLES = 100
# Any other key of a JSON row that is named like a Run field, such as `status` or `notes`, may mean anything.
_ROW_FIELDS = (
    *("id", "series", "model", "started_at", "repository", "commit", "branch", "pull_request", "run_url"),
    *METRICS,
)


class _Line(NamedTuple):
    number: int
    record: Record
    fields: Fields


class _Group(Struct):
    """The lines of one run. A row stays as it is, unless a second line with its id shows that both are steps."""

    id: str | None
    series: str | None
    row: _Line | None = None
    steps: Steps | None = None
    is_total: bool = False  # its one line has the usage of all its requests


class OwnLogReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._mapped = rows.by_field(source.options.step_fields)
        self._groups: list[_Group] = []
        self._latest: dict[tuple[str | None, str | None], _Group] = {}  # by id and job
        self._series_by_id: dict[str | None, str | None] = {}
        self._id: str | None = None
        self._has_steps = False  # a line had a field that only steps have
        self._samples: list[Record] = []  # the short texts of the first lines, one of which may be the job

    def add(self, record: Record, line: int) -> None:
        if len(self._samples) < _MAX_SAMPLES:
            self._samples.append({key: isinstance(value, str) and value[:100] for key, value in record.items()})
        fields, reply = find_step_fields(record, self._mapped), find_reply(record)
        is_step = any(name in fields.values for name in STEP_ONLY_FIELDS) or (reply and declares_reply_type(reply[1]))
        if is_step and not self._has_steps:
            self._read_rows_as_steps()
        row = None if self._has_steps else find_row_fields(record, self._mapped)
        if row and is_row(row, has_usage=reply is not None):
            self._add_row(_Line(line, record, row))
        else:
            self._add_step(_Line(line, record, fields))

    def contents(self, damage: FileDamage) -> list[Session | Run]:
        damage.raise_on_typo(self._source)
        sessions = self._build_sessions()
        sessions = [*map(damage.without_truncation().apply_to, sessions[:-1]), *map(damage.apply_to, sessions[-1:])]
        runs = self._build_rows()
        if runs and damage.broken_lines:
            lines = ", ".join(map(str, damage.broken_lines[:10]))
            log.warning("%s: not valid JSON, so a run may be missing: line %s", self._source.name, lines)
        if not any(group.series for group in self._groups):
            self._explain_missing_job()
        return [*sessions, *runs]

    def _add_row(self, row: _Line) -> None:
        id, series = _text(row.fields, "id"), _text(row.fields, "series")
        has_run_id = id is not None and normalize_name(row.fields.paths["id"]) != "id"
        if has_run_id:
            self._id, series = id, self._series_of(id, row)
        if has_run_id and (id, series) in self._latest:
            self._add_step(self._as_step(row))
            return
        group = _Group(id, series, row, is_total=True)
        self._groups.append(group)
        if has_run_id:
            self._latest[id, series] = group
        if find_reply(row.record):  # an API's `usage` has more kinds of tokens than a row
            self._turn_into_steps(group)

    def _add_step(self, step: _Line) -> None:
        """A step without an id or a job has those of the step before it."""
        id = self._id = _text(step.fields, "id") or self._id
        series = self._series_of(id, step)
        group = self._latest.get((id, series))
        for earlier in ((id, None), (None, series), (None, None)):  # so do the steps before the first id or job
            group = group or self._latest.pop(earlier, None)
        if group and group.row:
            self._turn_into_steps(group)
        time = _find_time(step)
        if group is None or group.steps is None or _is_long_pause(group.steps, time):
            group = _Group(id, series)
            self._groups.append(group)
        group.id, group.series, group.is_total = id, series or group.series, False
        self._latest[id, series] = group
        self._add_to(group, step, time)

    def _series_of(self, id: str | None, line: _Line) -> str | None:
        self._series_by_id[id] = _text(line.fields, "series") or self._series_by_id.get(id)
        return self._series_by_id[id]

    def _read_rows_as_steps(self) -> None:
        """A log that has any step has no rows."""
        earlier = [group.row for group in self._groups if group.row]
        self._has_steps, self._groups = True, [group for group in self._groups if not group.row]
        self._latest = {key: group for key, group in self._latest.items() if not group.row}
        for row in earlier:
            self._add_step(self._as_step(row))

    def _as_step(self, row: _Line) -> _Line:
        return row._replace(fields=find_step_fields(row.record, self._mapped))

    def _turn_into_steps(self, group: _Group) -> None:
        assert group.row
        step = self._as_step(group.row)
        group.row = None
        self._add_to(group, step, _find_time(step))

    def _add_to(self, group: _Group, step: _Line, time: datetime | None) -> None:
        parsed = {field: _parse(step.fields, field) for field in step.fields.values}
        group.steps = group.steps or Steps(has_mapped_cost="cost_usd" in self._mapped)
        group.steps.add(Fields(parsed, step.fields.paths), step.record, step.number, time)

    def _build_sessions(self) -> list[Session]:
        sessions, seen = [], Counter[str]()
        for group in self._groups:
            if group.steps:
                session = group.steps.build(group.id, group.series)
                seen[session.id] += 1
                if session.id_is_digest and seen[session.id] > 1:  # equal lines are separate runs
                    session.id += f"-{seen[session.id]}"
                if group.is_total:
                    session.spend = [structs.replace(item, requests=None) for item in session.spend or ()] or None
                    session.model_calls = None
                sessions.append(session)
        return sessions

    def _build_rows(self) -> list[Run]:
        numbered = [(group.row.number, self._to_row(group.row)) for group in self._groups if group.row]
        day_first, runs = rows.find_day_order(row for _, row in numbered), []
        for line, row in numbered:
            try:
                runs.append(rows.row_to_run(row, day_first=day_first))
            except BadField as error:
                title = code(row.titles[error.field])
                raise InputError(f"{self._source.name}, line {line}: {title} {error.problem}") from None
        rows.warn_of_unread_figures(self._source.name, {name: None for _, row in numbered for name in row.unread})
        return rows.with_ids(runs)

    def _to_row(self, line: _Line) -> rows.Row:
        values, paths = line.fields
        cells = {
            field: value for field, value in values.items() if field in self._mapped or _is_run_field(field, value)
        }
        unread = iter_spend_fields(line.record, without={paths[field] for field in cells})
        return rows.Row(cells, paths, dict(unread))

    def _explain_missing_job(self) -> None:
        name = self._source.name
        if "series" in self._mapped:
            keys = {key: None for sample in self._samples for key in sample}
            rows.warn_of_missing_columns(name, {"series": self._mapped["series"]}, keys)
        elif len(self._groups) > 1:
            rows.suggest_job_column(name, self._samples)
        elif len(self._samples) > 1 and not self._has_steps and all("id" in sample for sample in self._samples):
            log.info('%s: read as the steps of one run; if each line is a run, add "schema": 1 to it', name)


def _is_run_field(field: str, value: object) -> bool:
    if field == "outcome":
        return value in get_args(Outcome)
    if field == "task":  # it can be the prompt itself
        return isinstance(value, str) and tool_name(value) == value
    if field == "pull_request":
        return rows.is_amount(value)
    return field in _ROW_FIELDS and not isinstance(value, dict | list | bool)


def _text(fields: Fields, field: str) -> str | None:
    return str(fields.values.get(field, "")).strip() or None


def _parse(fields: Fields, field: str) -> object:
    value = fields.values[field]
    try:
        if field in NUMERIC_FIELDS:
            return parse.number(value, whole=field in TOKEN_KINDS)
        if field == "started_at" and isinstance(value, str):
            return parse.time(value)
    except ValueError as error:
        raise BadValue(f"{code(fields.paths[field])} {error}") from None
    return value.strip() if isinstance(value, str) else value


def _find_time(step: _Line) -> datetime | None:
    """Returns the step's own time, or else its reply's."""
    value = _parse(step.fields, "started_at") if "started_at" in step.fields.values else None
    if isinstance(value, datetime):
        return value
    _, reply = find_reply(step.record) or ("", {})
    return parse.time_or_none(value if is_unix_time(value) else reply.get("created") or reply.get("created_at"))


def _is_long_pause(steps: Steps, time: datetime | None) -> bool:
    if not (time and steps.started_at and steps.ended_at):
        return False
    return max(time - steps.ended_at, steps.started_at - time) > _MAX_PAUSE
