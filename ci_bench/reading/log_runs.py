"""Divides the lines of a user's own JSON log into runs."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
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
from ci_bench.parsing.values import BadValue, Digest, Record, iter_spend_fields
from ci_bench.reading.own_logs import (
    Fields,
    declares_reply_type,
    find_reply,
    find_row_fields,
    find_step_fields,
    has_figures,
    is_row,
    is_unix_time,
    normalize_name,
)
from ci_bench.reading.step_log import NUMERIC_FIELDS, Steps

log = logging.getLogger(__name__)

_MAX_PAUSE = timedelta(hours=6)  # GitHub ends a job after that long
_MAX_SAMPLES = 100
_STEP_ONLY_FIELDS = ("kind", "lane", "tool", "arguments")
# Any other key of a JSON row that is named like a Run field, such as `status` or `notes`, may mean anything.
_ROW_FIELDS = (
    *("id", "series", "model", "started_at", "repository", "commit", "branch", "pull_request", "run_url"),
    *METRICS,
)


class _Line(NamedTuple):
    number: int
    record: Record
    step: Fields  # what it says as a step, and as a row
    row: Fields | None
    time: datetime | None


class _Group(Struct):
    """Lines with one id and job, without a long pause between them."""

    id: str | None
    series: str | None
    times: tuple[datetime, datetime] | None = None  # the earliest and the latest
    held: list[_Line] = []  # its lines, for as long as each of them may be a run
    steps: Steps | None = None


class OwnLogReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._mapped = rows.by_field(source.options.step_fields)
        self._groups: list[_Group] = []
        self._by_id: dict[str | None, _Group] = {}  # the latest of each
        self._by_job: dict[tuple[str | None, str | None], _Group] = {}
        self._id: str | None = None
        self._has_steps = False  # a line had a field that only steps have
        self._unclear_dates: dict[object, str] = {}  # what is wrong with each
        self._samples: list[Record] = []  # the short texts of the first lines, one of which may be the job

    def add(self, record: Record, line: int) -> None:
        if len(self._samples) < _MAX_SAMPLES:
            self._samples.append({key: isinstance(value, str) and value[:100] for key, value in record.items()})
        step, reply = self._find_step(record), find_reply(record)
        if any(name in step.values for name in _STEP_ONLY_FIELDS) or (reply and declares_reply_type(reply[1])):
            self._has_steps = True
        time = self._find_time(step, reply[1] if reply else {}, line)
        group = self._find_group(step, time)
        row = None if self._has_steps or group.steps else find_row_fields(record, self._mapped)
        group.held.append(_Line(line, record, step, row, time))
        if not (row and is_row(row) and (reply or has_figures(row) or len(group.held) > 1)):
            group.steps, group.held = self._add_up(group.held, group.steps), []

    def contents(self, damage: FileDamage) -> list[Session | Run]:
        damage.raise_on_typo(self._source)
        sessions, row_lines = [], []
        for group in self._groups:
            if self._has_rows(group):
                row_lines += group.held
            else:
                steps = group.steps or self._add_up(group.held)
                sessions.append(steps.build(group.id, group.series, is_whole_log=len(self._groups) == 1))
        if sessions and len(self._unclear_dates) > 1:
            raise InputError(next(iter(self._unclear_dates.values())))
        row_lines.sort(key=lambda line: line.number)
        sessions += [self._build_total(line) for line in row_lines if find_reply(line.record)]
        runs = self._build_rows([line for line in row_lines if not find_reply(line.record)])

        seen = Counter[str]()
        for session in sessions:
            seen[session.id] += 1
            if session.id_is_digest and seen[session.id] > 1:  # equal lines are separate runs
                session.id += f"-{seen[session.id]}"
        if runs and damage.broken_lines:
            lines = ", ".join(map(str, damage.broken_lines[:10]))
            log.warning("%s, line %s: not valid JSON, so a run may be missing; correct it", self._source.name, lines)
        if not any(group.series for group in self._groups):
            self._explain_missing_job(len(sessions) + len(runs))
        return [*map(damage.without_truncation().apply_to, sessions[:-1]), *map(damage.apply_to, sessions[-1:]), *runs]

    def _find_step(self, record: Record) -> Fields:
        """On a tool's step, a `date` or a `job` may well be what the tool looked up, and `passed` its own result."""
        step = find_step_fields(record, self._mapped)
        if "passed" not in self._mapped and any(name in step.values for name in _STEP_ONLY_FIELDS):
            step.values.pop("passed", None)
        if "tool" in step.values or str(step.values.get("kind")).startswith("tool"):
            for name in ("started_at", "series"):
                if not self._is_certain(step, name):
                    step.values.pop(name, None)
        return step

    def _is_certain(self, step: Fields, name: str) -> bool:
        return name in self._mapped or normalize_name(step.paths.get(name, "")) in ("timestamp", "ts")

    def _find_time(self, step: Fields, reply: Record, line: int) -> datetime | None:
        """Returns the step's own time, or else its reply's. A run can do without one unclear date, but a log cannot."""
        value = step.values.get("started_at")
        if not isinstance(value, str):
            return parse.time_or_none(value if is_unix_time(value) else reply.get("created") or reply.get("created_at"))
        try:
            return parse.time(value)
        except ValueError as error:
            problem = f"{code(step.paths['started_at'])} {error}"
            if self._is_certain(step, "started_at") and not is_row(step):
                raise BadValue(problem) from None
            self._unclear_dates.setdefault(value, f"{self._source.name}, line {line}: {problem}")
            return None

    def _find_group(self, step: Fields, time: datetime | None) -> _Group:
        """A line without an id or a job has those of the line before it, or else those of the first that has them."""
        id = self._id = _text(step, "id") or self._id
        group = self._by_id.get(id) or self._by_id.pop(None, None)
        series = _text(step, "series") or (group.series if group else None)
        has_ci_runs_id = normalize_name(step.paths.get("id", "")) == "run_id"  # which its jobs share
        is_divided_by_job = has_ci_runs_id or ("started_at" in step.values and not (id and self._has_steps))
        if group and group.series not in (None, series) and is_divided_by_job:
            group = self._by_job.get((id, series))
        if group is None or (time and group.times and max(time - group.times[1], group.times[0] - time) > _MAX_PAUSE):
            group = _Group(id, series)
            self._groups.append(group)
        group.id, group.series = id, group.series or series
        if time:
            first, last = group.times or (time, time)
            group.times = min(first, time), max(last, time)
        self._by_id[id] = self._by_job[id, group.series] = group
        return group

    def _has_rows(self, group: _Group) -> bool:
        """Whether each of the group's lines is a run. Those of a file that could be one run are taken for its steps."""
        if self._has_steps or group.steps:
            return False
        if len(group.held) == 1 or group.id:
            return len(group.held) == 1
        is_long = group.times is not None and group.times[1] - group.times[0] > _MAX_PAUSE
        first = group.held[0]
        has_only_day = first.time is None or first.time.time() == datetime.min.time()
        is_like_csv = bool(group.series) and has_only_day and "tokens_in" not in first.record
        return len(self._groups) > 1 or len(self._unclear_dates) > 1 or is_long or is_like_csv

    def _add_up(self, lines: list[_Line], steps: Steps | None = None) -> Steps:
        steps = steps or Steps(has_mapped_cost="cost_usd" in self._mapped)
        for line in lines:
            parsed = {name: _parse(line.step, name) for name in line.step.values}
            steps.add(Fields(parsed, line.step.paths), line.record, line.number, line.time)
        return steps

    def _build_total(self, line: _Line) -> Session:
        """For a row with an API's `usage`, which has more kinds of tokens than a Run."""
        assert line.row
        session = self._add_up([line]).build(_text(line.row, "id"), _text(line.row, "series"), is_whole_log=False)
        spend = [structs.replace(item, requests=None) for item in session.spend or ()]
        return structs.replace(session, spend=spend or None, model_calls=None)

    def _build_rows(self, lines: list[_Line]) -> list[Run]:
        numbered = [(line.number, _to_row(line.record, line.row, self._mapped)) for line in lines if line.row]
        day_first, runs = rows.find_day_order(row for _, row in numbered), []
        for line, row in numbered:
            try:
                runs.append(rows.row_to_run(row, day_first=day_first))
            except BadField as error:
                title, problem = code(row.titles[error.field]), parse.with_advice(error.problem, "correct the value")
                raise InputError(f"{self._source.name}, line {line}: {title} {problem}") from None
        rows.warn_of_unread_figures(self._source.name, {name: None for _, row in numbered for name in row.unread})
        return rows.with_ids(runs)

    def _explain_missing_job(self, runs: int) -> None:
        name = self._source.name
        if "series" in self._mapped:
            keys = {key: None for sample in self._samples for key in sample}
            rows.warn_of_missing_columns(name, {"series": self._mapped["series"]}, keys)
        elif runs > 1:
            rows.suggest_job_column(name, self._samples)
        elif len(self._samples) > 1 and not self._has_steps and all("id" in sample for sample in self._samples):
            log.info('%s was read as the steps of one run; if each line is a run, add "schema": 1 to each', name)


def earlier_ids(records: Iterable[Record], source: Source) -> Iterator[str]:
    """Yields the ids that runs of this log can have had: of the whole, of its beginnings, and of single lines.

    Without a date or an id, a log that begins like another is not the same log.
    """
    whole, mapped, is_identified = Digest(), rows.by_field(source.options.step_fields), False
    for number, record in enumerate(records, 1):
        whole.add(record)
        fields = find_step_fields(record, mapped).values
        if "started_at" in fields or "id" in fields or (find_reply(record) or ("", {}))[1].get("created"):
            is_identified = True
            yield str(Digest().add(record))
        if is_identified:
            yield str(whole)
        if number == 1 and "id" not in fields and is_row(row := find_row_fields(record, mapped)):
            with suppress(BadField):  # by itself it was a row
                yield rows.with_ids([rows.row_to_run(_to_row(record, row, mapped))])[0].id
    yield str(whole)


def _to_row(record: Record, fields: Fields, mapped: Mapping[str, str]) -> rows.Row:
    cells = {name: value for name, value in fields.values.items() if name in mapped or _is_run_field(name, value)}
    unread = iter_spend_fields(record, without={fields.paths[name] for name in cells})
    return rows.Row(cells, fields.paths, dict(unread))


def _is_run_field(field: str, value: object) -> bool:
    if field == "outcome":
        return value in get_args(Outcome)
    if field == "task":  # it can be the prompt itself
        return isinstance(value, str) and tool_name(value) == value
    if field == "pull_request":
        return rows.is_amount(value)
    if field == "passed":
        return not isinstance(value, dict | list)
    return field in _ROW_FIELDS and not isinstance(value, dict | list | bool)


def _text(fields: Fields, field: str) -> str | None:
    return str(fields.values.get(field, "")).strip() or None


def _parse(fields: Fields, field: str) -> object:
    value = fields.values[field]
    try:
        if field in NUMERIC_FIELDS:
            return parse.number(value, whole=field in TOKEN_KINDS)
        if field == "passed":
            return parse.passed(value)
    except ValueError as error:
        raise BadValue(f"{code(fields.paths[field])} {error}") from None
    return value.strip() if isinstance(value, str) else value
