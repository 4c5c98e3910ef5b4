"""Reads a custom agent's step log: one JSON object per step, which may hold an Anthropic or OpenAI API reply."""

import logging
import math
import re
from collections.abc import Iterator

from msgspec import structs

from ci_bench.config.thresholds import StepField
from ci_bench.core import parse, size_limits
from ci_bench.core.session import (
    Session,
    Spend,
    ToolCall,
    Usage,
    count_requests,
    find_first_prompt,
    find_price_tier,
    sum_cost,
    sum_usage,
)
from ci_bench.core.text import code
from ci_bench.parsing import values
from ci_bench.parsing.builder import build_tool_call
from ci_bench.parsing.reader import FileDamage, Source
from ci_bench.parsing.totals import distribute_cost
from ci_bench.parsing.usage import anthropic_requests, apply_message_delta, openai_usage, split_prompt
from ci_bench.parsing.values import BadValue, Digest, Record, iter_spend_fields
from ci_bench.reading.own_logs import (
    TOKEN_FIELDS,
    StepFields,
    declares_reply_type,
    find_reply,
    find_step_fields,
    normalize_name,
)

log = logging.getLogger(__name__)

_NUMERIC_FIELDS = ("cost_usd", "duration_ms", *TOKEN_FIELDS)
_TOTAL_COST_FIELDS = ("total_cost", "total_cost_usd")
_REASONING_FIELDS = ("reasoning_tokens", "thinking_tokens")
# Every other figure in `usage` is a part of one of these, or their sum.
_USAGE_FIELDS = frozenset((
    "input_tokens", "output_tokens", "prompt_tokens", "completion_tokens", "total_tokens", "reasoning_tokens",
    "input_tokens_details", "output_tokens_details", "prompt_tokens_details", "completion_tokens_details",
    "cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation", "server_tool_use", "iterations",
    "prompt_cache_hit_tokens", "prompt_cache_miss_tokens", "cached_tokens", "cost", "cost_details",
))  # fmt: skip
_CALL_KINDS = ("tool", "tool_call", "tool_use", "tool_start")
_RESULT_KINDS = ("tool_result", "tool_output", "tool_response", "tool_end", "tool_error")
_SUMMARY_KIND = re.compile(r"(?i)((run|session|usage)\W?_?)?(summary|totals?)")
_FINAL_KIND = re.compile(r"(?i)((run|session)\W?_?)?(result|done|final|end)")
_RELATIVE_TOLERANCE = 1e-3


class StepLogReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._sessions: dict[str | None, _StepSession] = {}  # by session id
        self._session_id: str | None = None
        self._may_be_run_lines = False

    def add(self, record: Record, line: int) -> None:
        written, paths = find_step_fields(record, self._source.options.step_fields)
        step = {field: self._parse(field, value) for field, value in written.items()}
        if not self._sessions:
            self._may_be_run_lines = "id" in record and "cost_usd" in step and "usage" not in record
            self._may_be_run_lines &= step.keys() <= {"cost_usd", "duration_ms", "model"}
        if "session_id" in step:
            self._session_id = str(step["session_id"])
            if None in self._sessions:  # the steps before the first id belong to it
                self._sessions[self._session_id] = self._sessions.pop(None)
        if self._session_id not in self._sessions:
            self._sessions[self._session_id] = _StepSession()
        self._sessions[self._session_id].add(StepFields(step, paths), record, line)

    def contents(self, damage: FileDamage) -> list[Session]:
        damage.raise_on_typo(self._source)
        if self._may_be_run_lines:
            advice = 'if each line is a run, add "schema": 1 to it'
            log.info("%s: read as the steps of one run; %s", self._source.name, advice)
        return [damage.apply_to(each.build(session_id)) for session_id, each in self._sessions.items()]

    def _parse(self, field: StepField, value: object) -> object:
        try:
            if field in _NUMERIC_FIELDS:
                return parse.number(value, whole=field in TOKEN_FIELDS)
            if field == "timestamp" and isinstance(value, str):  # a number may be a clock that starts with the run
                return parse.time(value)
        except ValueError as error:
            raise BadValue(f"{code(self._source.options.step_fields.get(field, field))} {error}") from None
        return value.strip() if isinstance(value, str) else value


class _StepSession:
    """Adds up the steps of one session."""

    def __init__(self) -> None:
        self._digest = Digest()
        self._first_values: dict[StepField, object] = {}
        self._first_reply_time: object = None
        self._spend = _StepSpend()
        self._calls: list[ToolCall] = []
        self._results: list[ToolCall] = []
        self._lanes: set[str] = set()
        self._duration_ms = 0.0

    def add(self, fields: StepFields, record: Record, line: int) -> None:
        step = fields.step
        self._digest.add(record)
        self._first_values = step | self._first_values
        if not self._first_reply_time:
            _, reply = find_reply(record) or ("", {})
            self._first_reply_time = reply.get("created") or reply.get("created_at")
        self._duration_ms += values.amount(step.get("duration_ms")) or 0
        if "lane" in step:
            self._lanes.add(str(step["lane"]))

        kind, tool = normalize_name(str(step.get("kind", ""))), values.name(step.get("tool"))
        is_tool = bool(tool) or kind in _CALL_KINDS
        for item in self._spend.add(fields, record, line, is_tool=is_tool):
            item.subagent_share = "lane" in step and step["lane"] != self._first_values["lane"]
        if is_tool:
            call, _ = build_tool_call(tool, step.get("arguments"), has_arguments="arguments" in step)
            call.failed = bool(step.get("error"))
            if kind in _RESULT_KINDS:
                self._results.append(call)
            else:
                self._calls.append(call)

    def build(self, session_id: str | None) -> Session:
        subagents = max(0, len(self._lanes) - 1)
        spend, without_usage = self._spend.total(), self._spend.replies.count_without_usage
        return Session(
            id=session_id or str(self._digest),
            id_is_digest=not session_id,
            agent=None,
            model=values.name(self._first_values.get("model")),
            started_at=parse.time_or_none(self._first_values.get("timestamp") or self._first_reply_time),
            duration_ms=round(self._duration_ms) or None,
            spend=spend or None,
            model_calls=count_requests(spend) + without_usage or None,
            first_prompt_tokens=find_first_prompt(spend) if len(spend) > 1 else None,  # one step may be a total
            price_tier=find_price_tier(spend),
            tools=self._choose_calls(),
            subagents=subagents,
            depth=min(subagents, 1),
            notes={"missing_usage"} if without_usage else set(),
            unread_fields=self._spend.unread_fields(),
        )

    def _choose_calls(self) -> list[ToolCall] | None:
        """A log can have each call three times: as a step, as a result and in a reply. Only one kind counts."""
        replies = self._spend.replies
        if not ("tool" in self._first_values or "kind" in self._first_values or replies.has_tool_call_data):
            return None
        return self._calls or self._results or replies.calls


class _StepSpend:
    """Adds up the tokens and costs of the steps, and tracks the fields that were not counted."""

    def __init__(self) -> None:
        self.replies = _ApiReplies()
        self._spend: list[Spend] = []
        self._input = self._output = 0
        self._usd = 0.0
        self._stated_totals: list[float] = []  # costs that claim to cover the whole run
        self._unused_fields: dict[str, list[float]] = {}  # token and cost fields that were not counted, by path

    def add(self, fields: StepFields, record: Record, line: int, *, is_tool: bool) -> list[Spend]:
        """Returns the spend that the step adds."""
        used_paths = set(fields.paths.values())
        reply = find_reply(record)
        if reply and not _has_tokens_outside_usage(fields, f"{reply[0]}usage."):
            spend = self._add_reply(reply[1], fields, record, line)
            used_paths |= {f"{reply[0]}usage.{name}" for name in _USAGE_FIELDS}
        else:
            spend = _parse_step_spend(fields, record, is_tool)
        self._collect_unused_fields(record, used_paths, is_tool)

        if self._is_summary(record, spend):
            self._stated_totals += filter(None, [sum_cost(spend)])
            return []
        for item in spend:
            self._input += item.usage.input
            self._output += item.usage.output
            self._usd += item.cost or 0
        self._spend += spend
        return spend

    def total(self) -> list[Spend]:
        """A single stated total is the run's cost. Several could be per step or cumulative, so they are ignored."""
        if len(self._stated_totals) == 1 and self._stated_totals[0] > self._usd:
            return distribute_cost(self._spend, self._stated_totals[0])
        return self._spend

    def unread_fields(self) -> frozenset[str]:
        """Returns the unused fields, except those that only repeat a counted figure, per step or as a total."""
        spend = self.total()
        usage = sum_usage(spend)
        known = (sum_cost(spend), usage.total, usage.prompt, usage.input + usage.output, *structs.astuple(usage))

        def is_redundant(path: str, amounts: list[float]) -> bool:
            if normalize_name(path).endswith(_REASONING_FIELDS) and sum(amounts) <= usage.output:
                return True
            candidates = (sum(amounts), amounts[-1])
            return any(
                math.isclose(each, figure, rel_tol=_RELATIVE_TOLERANCE) for each in candidates for figure in known
            )

        return frozenset(path for path, amounts in self._unused_fields.items() if not is_redundant(path, amounts))

    def _add_reply(self, reply: Record, fields: StepFields, record: Record, line: int) -> list[Spend]:
        spend = self.replies.add(reply, values.name(fields.step.get("model")), line)
        if spend is None:
            return []
        if spend:
            spend[0].usage = _with_mapped_cache(spend[0].usage, fields)
            if "custom_id" in record:  # a line of a batch's output
                spend[0].tiers = tuple({*spend[0].tiers, "batch"})
        return distribute_cost(spend, values.amount(fields.step.get("cost_usd")))

    def _collect_unused_fields(self, record: Record, used_paths: set[str], is_tool: bool) -> None:
        for path, amount in iter_spend_fields(record, without=used_paths):
            if is_tool and path.startswith(("result.", "response.", "data.")):  # what the tool returned
                continue
            if normalize_name(path) in _TOTAL_COST_FIELDS and not is_tool:
                self._stated_totals.append(amount)
            if path in self._unused_fields or len(self._unused_fields) < size_limits.LOADED_NAMES:
                self._unused_fields.setdefault(path, []).append(amount)

    def _is_summary(self, record: Record, spend: list[Spend]) -> bool:
        """Whether the step's kind suggests a summary, and its figures equal the sum of the earlier steps."""
        kinds = [str(record[name]) for name in ("kind", "type", "event") if name in record]
        is_named_summary = any(map(_SUMMARY_KIND.fullmatch, kinds))
        may_be_summary = is_named_summary or (any(map(_FINAL_KIND.fullmatch, kinds)) and len(self._spend) > 1)
        if not (spend and self._spend and may_be_summary):
            return False
        usage = sum_usage(spend)
        if usage.total:
            return (usage.input, usage.output) == (self._input, self._output)
        return not self._usd or math.isclose(sum_cost(spend), self._usd, rel_tol=_RELATIVE_TOLERANCE)


def _has_tokens_outside_usage(fields: StepFields, usage_path: str) -> bool:
    """A mapping to a standard field of `usage` is ignored, since it would count cached tokens as uncached."""
    usual_paths = {usage_path + name for name in _USAGE_FIELDS}
    return any(fields.paths[name] not in usual_paths for name in ("tokens_in", "tokens_out") if name in fields.step)


def _with_mapped_cache(usage: Usage, fields: StepFields) -> Usage:
    """Adds the cached tokens that a reply has under a custom name. OpenAI's usage counts them within the input."""
    read = usage.cache_read or values.count(fields.step.get("cache_read_tokens"))
    written = usage.cache_write or values.count(fields.step.get("cache_write_tokens"))
    newly_known = read + written - usage.cache_read - usage.cache_write
    uncached = usage.input - newly_known if newly_known <= usage.input else usage.input
    return structs.replace(usage, input=uncached, cache_read=read, cache_write=written)


def _parse_step_spend(fields: StepFields, record: Record, is_tool: bool) -> list[Spend]:
    step = fields.step
    input, output, read, written = (values.count(step.get(name)) for name in TOKEN_FIELDS)
    usage, cost = Usage(input, output, read, written), values.amount(step.get("cost_usd"))
    stated_total = record.get("total_tokens")
    input_includes_cache = stated_total == input + output or (fields.uses_openai_names and stated_total != usage.total)
    if input_includes_cache and input >= read + written:
        usage = split_prompt(input, output, read, written)
    if not (usage.total or cost):
        return []
    is_model_call = bool(usage.total) or not is_tool  # a tool can have a cost of its own
    tiers = values.tiers(record.get("service_tier"))
    return [Spend(values.name(step.get("model")), usage, int(is_model_call), cost, tiers=tiers)]


class _ApiReplies:
    """Counts each API reply once, although a stream takes several records and a log can repeat a reply."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self.has_tool_call_data = False
        self._seen: set[tuple[str, Usage]] = set()  # a gateway may give every reply the same id
        self._without_usage: set[str] = set()
        self._last_id, self._last_reply = "", Record()
        self._last_requests: list[Spend] = []

    @property
    def count_without_usage(self) -> int:
        return len(self._without_usage - {id for id, _ in self._seen})

    def add(self, reply: Record, model: str | None, line: int) -> list[Spend] | None:
        """Returns the new requests, or None if the reply was already counted."""
        is_stream_event = reply.get("type") == "message_delta" or reply.get("object") == "chat.completion.chunk"
        if reply.get("type") == "message_delta":
            reply = apply_message_delta(self._last_reply, reply)
        id = (values.key(reply.get("id")) if declares_reply_type(reply) else None) or f"line {line}"
        requests = _parse_requests(reply, values.name(reply.get("model")) or model)
        if not requests:
            if not reply.get("error"):
                self._without_usage.add(id)
            self._add_tool_calls(reply, [])
            return []
        if (id, sum_usage(requests)) in self._seen:
            return None
        self._seen.add((id, sum_usage(requests)))

        if is_stream_event and id == self._last_id and _continues_stream(self._last_requests[0], requests[0], reply):
            self._last_requests[0].usage, self._last_requests[0].cost = requests[0].usage, requests[0].cost
            return requests[1:]
        self._last_id, self._last_reply, self._last_requests = id, reply, requests
        self._add_tool_calls(reply, requests)
        return requests

    def _add_tool_calls(self, reply: Record, requests: list[Spend]) -> None:
        items = list(_reply_items(reply)) if declares_reply_type(reply) else []
        self.has_tool_call_data |= bool(items)  # a stream's chunks hold only fragments of calls
        for item in items:
            kind = values.name(item.get("type")) or ""
            if kind in ("tool_use", "function") or kind.endswith("_call"):
                function = values.record(item.get("function")) or item
                name = values.name(function.get("name")) or kind.removesuffix("_call")
                checksum, _ = values.checksum_and_length(function.get("input") or function.get("arguments"))
                self.calls.append(ToolCall(name, checksum))
            if kind == "web_search_call" and requests:
                requests[0].usage += Usage(web_searches=1)


def _continues_stream(earlier: Spend, later: Spend, reply: Record) -> bool:
    """Anthropic's input count can grow within a stream. An OpenAI chunk with another count is another request."""
    return reply.get("object") is None or later.usage.prompt == earlier.usage.prompt


def _parse_requests(reply: Record, model: str | None) -> list[Spend]:
    usage = values.record(reply.get("usage"))
    if not usage:
        return []
    in_and_out = values.count(usage.get("input_tokens")) + values.count(usage.get("output_tokens"))
    input_includes_cache = usage.get("cache_read_input_tokens") and usage.get("total_tokens") == in_and_out
    if "prompt_tokens" in usage or "input_tokens_details" in usage or input_includes_cache:
        requests = [Spend(model, openai_usage(usage), tiers=values.tiers(reply.get("service_tier")))]
    else:
        requests = anthropic_requests(usage, model)
    if not isinstance(usage.get("cost"), dict):  # OpenRouter adds what it charged
        requests[0].cost = values.amount(usage.get("cost"))
    if usage.get("is_byok"):  # with the user's own key, the provider charges too
        upstream_usd = values.amount(parse.lookup(usage, "cost_details.upstream_inference_cost"))
        requests[0].cost = upstream_usd and upstream_usd + (requests[0].cost or 0)
    return requests


def _reply_items(reply: Record) -> Iterator[Record]:
    """Yields Anthropic's content blocks, a Response's items, or a Chat Completion's message and tool calls."""
    for name in ("content", "output"):
        if isinstance(reply.get(name), list):
            yield from values.records(reply[name])
    for choice in values.records(reply.get("choices")):
        message = values.record(choice.get("message"))
        if message:
            yield message
            yield from values.records(message.get("tool_calls"))
