"""A home-made agent's step log: one JSON object for each thing that it did."""

import logging
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, get_args

from ci_bench import spelling
from ci_bench.errors import InputError
from ci_bench.escape import code
from ci_bench.readers import values
from ci_bench.readers.format import Format, mark_damage
from ci_bench.readers.source import Digest, Record, Source
from ci_bench.session import Session, Spend, ToolCall, Usage
from ci_bench.thresholds import StepField

log = logging.getLogger(__name__)
_NAMES = {name: name for name in get_args(StepField)} | {
    "input_tokens": "tokens_in",
    "output_tokens": "tokens_out",
    "tool_name": "tool",
    "args": "arguments",
    "ts": "timestamp",
}
_TOKENS = ("tokens_in", "tokens_out", "cache_read_tokens", "cache_write_tokens")
_FIGURES = ("cost_usd", "duration_ms", *_TOKENS)
_CALL_KINDS = ("tool", "tool_call", "tool_use", "tool_start")
_RESULT_KINDS = ("tool_result", "tool_output", "tool_response", "tool_end", "tool_error")
_key = lru_cache(maxsize=1024)(spelling.key)


def step_format(mapping: Mapping[StepField, str], needs_spend: bool = False) -> Format:
    """`mapping` says where a log keeps the fields that it names otherwise.

    With `needs_spend`, a duration alone does not make a step log, since test reports and the like have one too.
    """

    def step_of(record: Record) -> Record:
        step = {name: value for written, value in record.items() if (name := _NAMES.get(_key(written)))}
        step |= {name: spelling.lookup(record, path) for name, path in mapping.items()}
        return {name: value for name, value in step.items() if value is not None and value != ""}

    def recognises(record: Record, _: Source) -> bool:
        step = step_of(record)
        has_spend = any(name in step for name in ("cost_usd", *_TOKENS))
        return has_spend or {"kind", "tool"} <= step.keys() or ("duration_ms" in step and not needs_spend)

    def read(source: Source) -> Iterator[Session]:
        logs: dict[str | None, _Log] = {}
        name = None
        for record in source:
            step = step_of(record)
            for field in step:
                try:
                    step[field] = _parsed(field, step[field])
                except ValueError as error:
                    where = code(mapping.get(field, field))  # type: ignore[call-overload]
                    raise InputError(f"{source.name}, line {source.line}: {where} {error}") from None
            if not logs and "id" in record and step.keys() <= {"cost_usd", "duration_ms", "model"}:
                log.info('%s: read as the steps of one run; if each line is a run, add "schema": 1 to it', source.name)
            if "session_id" in step:
                name = str(step["session_id"])
                logs = {name: logs[None]} if None in logs else logs  # steps before the first id belong to it
            (logs.get(name) or logs.setdefault(name, _Log())).add(step, record)
        source.refuse_typos()
        return (mark_damage(each.session(name), source) for name, each in logs.items())

    return Format("steps", recognises, read)


def _parsed(field: str, value: object) -> object:
    if field in _FIGURES:
        return spelling.number(value, whole=field in _TOKENS)
    if field == "timestamp" and isinstance(value, str):  # a number may be a clock that starts with the run
        return spelling.moment(value)
    return value.strip() if isinstance(value, str) else value


class _Log:
    def __init__(self) -> None:
        self.digest = Digest()
        self.first: dict[str, Any] = {}  # the first value of each field
        self.spend: list[Spend] = []
        self.calls: list[ToolCall] = []
        self.results: list[ToolCall] = []
        self.lanes: dict[str, None] = {}
        self.duration_ms = 0.0

    def add(self, step: Record, record: Record) -> None:
        self.digest.add(record)
        self.first = step | self.first
        self.duration_ms += step.get("duration_ms", 0)
        if "lane" in step:
            self.lanes[str(step["lane"])] = None
        usage = Usage(*(round(step.get(name, 0)) for name in _TOKENS))
        kind, tool = _key(str(step.get("kind", ""))), values.name(step.get("tool"))
        is_tool = bool(tool) or kind in _CALL_KINDS
        if usage.total or step.get("cost_usd"):
            by_subagent = "lane" in step and step["lane"] != self.first["lane"]
            requests = int(bool(usage.total) or not is_tool)
            self.spend.append(Spend(values.name(step.get("model")), usage, requests, step.get("cost_usd"), by_subagent))
        if is_tool:
            checksum = values.arguments(step["arguments"])[0] if "arguments" in step else None
            call = ToolCall(tool or "unknown", checksum, bool(step.get("error")))
            (self.results if kind in _RESULT_KINDS else self.calls).append(call)

    def session(self, name: str | None) -> Session:
        session = Session(id=name or str(self.digest), agent=None, id_is_digest=not name, spend=self.spend or None)
        session.model, session.started_at = (
            values.name(self.first.get("model")),
            values.time(self.first.get("timestamp")),
        )
        session.duration_ms = round(self.duration_ms) or None
        session.model_calls = sum(spend.requests or 0 for spend in self.spend) or None
        if "tool" in self.first or "kind" in self.first:
            session.tools = self.calls or self.results  # a log with both has each call twice
        session.subagents = max(0, len(self.lanes) - 1)
        session.depth = min(session.subagents, 1)
        return session
