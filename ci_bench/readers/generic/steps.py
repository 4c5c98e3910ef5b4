"""A home-made agent's step log: one JSON object for each thing that it did, which may hold an API's reply."""

import logging

from ci_bench.config.thresholds import StepField
from ci_bench.model.session import Session
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.generic.step_fields import TOKENS, Found, fields_of
from ci_bench.readers.generic.step_log import StepLog
from ci_bench.readers.values import BadValue, Record
from ci_bench.text import parse
from ci_bench.text.escape import code

log = logging.getLogger(__name__)
_FIGURES = ("cost_usd", "duration_ms", *TOKENS)


class StepsReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._logs: dict[str | None, StepLog] = {}  # by session id
        self._session_id: str | None = None
        self._first_line_may_be_a_run = False

    def add(self, record: Record, line: int) -> None:
        written, paths = fields_of(record, self._source.options.step_fields)
        step = {field: self._parse(field, value) for field, value in written.items()}
        if not self._logs:
            self._first_line_may_be_a_run = "id" in record and "cost_usd" in step and "usage" not in record
            self._first_line_may_be_a_run &= step.keys() <= {"cost_usd", "duration_ms", "model"}
        if "session_id" in step:
            self._session_id = str(step["session_id"])
            if None in self._logs:  # the steps before the first id belong to it
                self._logs[self._session_id] = self._logs.pop(None)
        if self._session_id not in self._logs:
            self._logs[self._session_id] = StepLog()
        self._logs[self._session_id].add(Found(step, paths), record, line)

    def contents(self, damage: Damage) -> list[Session]:
        damage.refuse_typos(self._source)
        if self._first_line_may_be_a_run:
            advice = 'if each line is a run, add "schema": 1 to it'
            log.info("%s: read as the steps of one run; %s", self._source.name, advice)
        return [damage.noted_in(each.session(session_id)) for session_id, each in self._logs.items()]

    def _parse(self, field: StepField, value: object) -> object:
        try:
            if field in _FIGURES:
                return parse.number(value, whole=field in TOKENS)
            if field == "timestamp" and isinstance(value, str):  # a number may be a clock that starts with the run
                return parse.time(value)
        except ValueError as error:
            raise BadValue(f"{code(self._source.options.step_fields.get(field, field))} {error}") from None
        return value.strip() if isinstance(value, str) else value
