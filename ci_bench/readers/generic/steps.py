"""A home-made agent's step log: one JSON object for each thing that it did."""

import logging
from collections.abc import Mapping
from functools import lru_cache
from typing import get_args

from ci_bench.config.thresholds import StepField
from ci_bench.model.session import Session, Spend, ToolCall, Usage, first_prompt_of
from ci_bench.readers import values
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.values import BadValue, Digest, Record
from ci_bench.text import parse
from ci_bench.text.escape import code

log = logging.getLogger(__name__)
Step = dict[StepField, object]

_FIELDS_BY_NAME: dict[str, StepField] = {name: name for name in get_args(StepField)} | {
    "input_tokens": "tokens_in",
    "output_tokens": "tokens_out",
    "tool_name": "tool",
    "args": "arguments",
    "ts": "timestamp",
}
_TOKENS: tuple[StepField, ...] = ("tokens_in", "tokens_out", "cache_read_tokens", "cache_write_tokens")
_FIGURES = ("cost_usd", "duration_ms", *_TOKENS)
_CALL_KINDS = ("tool", "tool_call", "tool_use", "tool_start")
_RESULT_KINDS = ("tool_result", "tool_output", "tool_response", "tool_end", "tool_error")
_PROSE_SUFFIXES = (".md", ".rst", ".html")
_normal_name = lru_cache(maxsize=1024)(parse.snake_case)


def recognises(record: Record, source: Source) -> bool:
    if not source.is_meant and source.path and source.path.suffix.lower() in _PROSE_SUFFIXES:
        return False
    step = _step_of(record, source.options.step_fields)
    if "cost_usd" in step or any(name in step for name in _TOKENS) or ("kind" in step and "tool" in step):
        return True
    return "duration_ms" in step and source.is_meant  # test reports and the like have a duration too


def _step_of(record: Record, mapping: Mapping[StepField, str]) -> Step:
    """`mapping` says where a log keeps the fields that it names otherwise."""
    step: Step = {}
    for written, value in record.items():
        field = _FIELDS_BY_NAME.get(_normal_name(written))
        if field:
            step[field] = value
    for field, path in mapping.items():
        step[field] = parse.lookup(record, path)
    return {field: value for field, value in step.items() if value is not None and value != ""}


class StepsReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._logs: dict[str | None, _Log] = {}  # by session id
        self._session_id: str | None = None

    def add(self, record: Record, line: int) -> None:
        written = _step_of(record, self._source.options.step_fields)
        step = {field: self._parse(field, value) for field, value in written.items()}
        if not self._logs and "id" in record and step.keys() <= {"cost_usd", "duration_ms", "model"}:
            log.info(
                '%s: read as the steps of one run; if each line is a run, add "schema": 1 to it', self._source.name
            )
        if "session_id" in step:
            self._session_id = str(step["session_id"])
            if None in self._logs:  # the steps before the first id belong to it
                self._logs[self._session_id] = self._logs.pop(None)
        if self._session_id not in self._logs:
            self._logs[self._session_id] = _Log()
        self._logs[self._session_id].add(step, record)

    def contents(self, damage: Damage) -> list[Session]:
        damage.refuse_typos(self._source)
        return [damage.noted_in(each.session(session_id)) for session_id, each in self._logs.items()]

    def _parse(self, field: StepField, value: object) -> object:
        try:
            if field in _FIGURES:
                return parse.number(value, whole=field in _TOKENS)
            if field == "timestamp" and isinstance(value, str):  # a number may be a clock that starts with the run
                return parse.time(value)
        except ValueError as error:
            raise BadValue(f"{code(self._source.options.step_fields.get(field, field))} {error}") from None
        return value.strip() if isinstance(value, str) else value


class _Log:
    """The steps of one session."""

    def __init__(self) -> None:
        self.digest = Digest()
        self.first_values: Step = {}
        self.spend: list[Spend] = []
        self.calls: list[ToolCall] = []
        self.results: list[ToolCall] = []
        self.lanes: set[str] = set()
        self.duration_ms = 0.0

    def add(self, step: Step, record: Record) -> None:
        self.digest.add(record)
        self.first_values = step | self.first_values
        self.duration_ms += values.amount(step.get("duration_ms")) or 0
        if "lane" in step:
            self.lanes.add(str(step["lane"]))

        kind, tool = _normal_name(str(step.get("kind", ""))), values.name(step.get("tool"))
        is_tool = bool(tool) or kind in _CALL_KINDS
        self._add_spend(step, is_tool)
        if is_tool:
            checksum = values.checksum_and_length(step["arguments"])[0] if "arguments" in step else None
            call = ToolCall(tool or "unknown", checksum, failed=bool(step.get("error")))
            if kind in _RESULT_KINDS:
                self.results.append(call)
            else:
                self.calls.append(call)

    def _add_spend(self, step: Step, is_tool: bool) -> None:
        usage, cost = Usage(*(values.count(step.get(name)) for name in _TOKENS)), values.amount(step.get("cost_usd"))
        if not (usage.total or cost):
            return
        is_model_call = bool(usage.total) or not is_tool  # a tool can have a cost of its own
        by_subagent = "lane" in step and step["lane"] != self.first_values["lane"]
        self.spend.append(Spend(values.name(step.get("model")), usage, int(is_model_call), cost, by_subagent))

    def session(self, session_id: str | None) -> Session:
        subagents = max(0, len(self.lanes) - 1)
        logs_tools = "tool" in self.first_values or "kind" in self.first_values
        tools = self.calls or self.results  # a log with both has each call twice
        return Session(
            id=session_id or str(self.digest),
            id_is_digest=not session_id,
            agent=None,
            model=values.name(self.first_values.get("model")),
            started_at=parse.time_or_none(self.first_values.get("timestamp")),
            duration_ms=round(self.duration_ms) or None,
            spend=self.spend or None,
            model_calls=sum(spend.requests or 0 for spend in self.spend) or None,
            first_prompt_tokens=first_prompt_of(self.spend) if len(self.spend) > 1 else None,  # one step may be a total
            tools=tools if logs_tools else None,
            subagents=subagents,
            depth=min(subagents, 1),
        )
