"""A home-made agent's step log: one JSON object for each thing that it did, which may hold an API's reply.

Adds up the steps of one session.

What the steps of a log have spent, and the figures in it that were not read.

The replies of Anthropic's and OpenAI's APIs, as a program logs them.
"""

import logging
import math
import re
from collections.abc import Iterator

from msgspec import structs

from ci_bench.config.thresholds import StepField
from ci_bench.core import parse, size_limits
from ci_bench.core.session import Session, Spend, ToolCall, Usage, first_prompt_of, price_tier_of, requests_in, usage_in
from ci_bench.core.text import code
from ci_bench.parsing import values
from ci_bench.parsing.reader import Damage, Source
from ci_bench.parsing.unread import figures_in
from ci_bench.parsing.usage import (
    anthropic_requests,
    completed_by,
    cost_of_all,
    openai_usage,
    with_cache_taken_out,
    with_total_cost,
)
from ci_bench.parsing.values import BadValue, Digest, Record
from ci_bench.reading.own_logs import (
    TOKENS,
    Found,
    Step,
    fields_of,
    has_openais_names,
    is_marked_as_a_reply,
    normal_name,
    reply_in,
)

log = logging.getLogger(__name__)

# Every other figure in `usage` is a part of one of these, or their sum.
USAGE_FIELDS = frozenset((
    "input_tokens", "output_tokens", "prompt_tokens", "completion_tokens", "total_tokens", "reasoning_tokens",
    "input_tokens_details", "output_tokens_details", "prompt_tokens_details", "completion_tokens_details",
    "cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation", "server_tool_use", "iterations",
    "prompt_cache_hit_tokens", "prompt_cache_miss_tokens", "cached_tokens", "cost", "cost_details",
))  # fmt: skip


class Replies:
    """A streamed reply takes several records, and a log can have a reply twice. Each counts once."""

    def __init__(self) -> None:
        self.calls: list[ToolCall] = []
        self.shows_calls = False
        self._seen: set[tuple[str, Usage]] = set()  # a gateway may give every reply the same id
        self._without_usage: set[str] = set()
        self._last_id, self._last_reply = "", Record()
        self._last_requests: list[Spend] = []

    @property
    def count_without_usage(self) -> int:
        return len(self._without_usage - {id for id, _ in self._seen})

    def add(self, reply: Record, model: str | None, line: int) -> list[Spend] | None:
        """Returns the requests that are new, or None if the reply has been counted."""
        is_a_streams_part = reply.get("type") == "message_delta" or reply.get("object") == "chat.completion.chunk"
        if reply.get("type") == "message_delta":
            reply = completed_by(self._last_reply, reply)
        id = (values.key(reply.get("id")) if is_marked_as_a_reply(reply) else None) or f"line {line}"
        requests = _requests_of(reply, values.name(reply.get("model")) or model)
        if not requests:
            self._without_usage.update([] if reply.get("error") else [id])
            return self._with_calls([], reply)
        if (id, usage_in(requests)) in self._seen:
            return None
        self._seen.add((id, usage_in(requests)))

        if is_a_streams_part and id == self._last_id and _goes_on(self._last_requests[0], requests[0], reply):
            self._last_requests[0].usage, self._last_requests[0].cost = requests[0].usage, requests[0].cost
            return requests[1:]
        self._last_id, self._last_reply, self._last_requests = id, reply, requests
        return self._with_calls(requests, reply)

    def _with_calls(self, requests: list[Spend], reply: Record) -> list[Spend]:
        items = list(_items_of(reply)) if is_marked_as_a_reply(reply) else []
        self.shows_calls |= bool(items)  # a stream's chunks have only pieces of them
        for item in items:
            kind = values.name(item.get("type")) or ""
            if kind in ("tool_use", "function") or kind.endswith("_call"):
                call = values.record(item.get("function")) or item
                checksum, _ = values.checksum_and_length(call.get("input") or call.get("arguments"))
                self.calls.append(ToolCall(values.name(call.get("name")) or kind.removesuffix("_call"), checksum))
            if kind == "web_search_call" and requests:
                requests[0].usage += Usage(web_searches=1)
        return requests


def _goes_on(earlier: Spend, later: Spend, reply: Record) -> bool:
    """Anthropic's input can grow within a stream. A chunk with another input is of another request."""
    return reply.get("object") is None or later.usage.prompt == earlier.usage.prompt


def _requests_of(reply: Record, model: str | None) -> list[Spend]:
    usage = values.record(reply.get("usage"))
    if not usage:
        return []
    in_and_out = values.count(usage.get("input_tokens")) + values.count(usage.get("output_tokens"))
    has_the_cache_in_its_input = usage.get("cache_read_input_tokens") and usage.get("total_tokens") == in_and_out
    if "prompt_tokens" in usage or "input_tokens_details" in usage or has_the_cache_in_its_input:
        requests = [Spend(model, openai_usage(usage), tiers=values.tiers(reply.get("service_tier")))]
    else:
        requests = anthropic_requests(usage, model)
    if not isinstance(usage.get("cost"), dict):  # OpenRouter adds what it charged
        requests[0].cost = values.amount(usage.get("cost"))
    if usage.get("is_byok"):  # the maker then charges too
        upstream_usd = values.amount(parse.lookup(usage, "cost_details.upstream_inference_cost"))
        requests[0].cost = upstream_usd and upstream_usd + (requests[0].cost or 0)
    return requests


def _items_of(reply: Record) -> Iterator[Record]:
    """Anthropic's blocks, the items of a Response, or the message and the calls of a Chat Completion."""
    for name in ("content", "output"):
        if isinstance(reply.get(name), list):
            yield from values.records(reply[name])
    for choice in values.records(reply.get("choices")):
        message = values.record(choice.get("message"))
        if message:
            yield message
            yield from values.records(message.get("tool_calls"))


_TOTAL_COSTS = ("total_cost", "total_cost_usd")
_SUMMARY = re.compile(r"(?i)((run|session|usage)\W?_?)?(summary|totals?)")
_LAST_STEP = re.compile(r"(?i)((run|session)\W?_?)?(result|done|final|end)")
_PARTS_OF_THE_OUTPUT = ("reasoning_tokens", "thinking_tokens")
_SAME_FIGURE = 1e-3  # as a share


class StepSpend:
    def __init__(self) -> None:
        self.replies = Replies()
        self._spend: list[Spend] = []
        self._input = self._output = 0
        self._usd = 0.0
        self._closing_costs: list[float] = []
        self._other_figures: dict[str, list[float]] = {}  # by path

    def add(self, found: Found, record: Record, line: int, *, is_tool: bool) -> list[Spend]:
        """Returns what the step adds."""
        read_paths = set(found.paths.values())
        reply = reply_in(record)
        if reply and not _has_its_own_tokens(found, f"{reply[0]}usage."):
            spend = self._spend_of_reply(reply[1], found, record, line)
            read_paths |= {f"{reply[0]}usage.{name}" for name in USAGE_FIELDS}
        else:
            spend = _spend_of_step(found, record, is_tool)
        self._note_other_figures(record, read_paths, is_tool)

        if self._is_only_a_summary(record, spend):
            self._closing_costs += filter(None, [cost_of_all(spend)])
            return []
        for item in spend:
            self._input += item.usage.input
            self._output += item.usage.output
            self._usd += item.cost or 0
        self._spend += spend
        return spend

    def in_all(self) -> list[Spend]:
        """A total on one line is the run's. On several, it could be each step's or a running one, so it is not read."""
        if len(self._closing_costs) == 1 and self._closing_costs[0] > self._usd:
            return with_total_cost(self._spend, self._closing_costs[0])
        return self._spend

    def unread_fields(self) -> frozenset[str]:
        """A field that only repeats a figure, step by step or as a total, hides nothing."""
        spend = self.in_all()
        usage = usage_in(spend)
        known = (cost_of_all(spend), usage.total, usage.prompt, usage.input + usage.output, *structs.astuple(usage))

        def hides_nothing(path: str, amounts: list[float]) -> bool:
            if normal_name(path).endswith(_PARTS_OF_THE_OUTPUT) and sum(amounts) <= usage.output:
                return True
            candidates = (sum(amounts), amounts[-1])
            return any(math.isclose(each, figure, rel_tol=_SAME_FIGURE) for each in candidates for figure in known)

        return frozenset(path for path, amounts in self._other_figures.items() if not hides_nothing(path, amounts))

    def _spend_of_reply(self, reply: Record, found: Found, record: Record, line: int) -> list[Spend]:
        spend = self.replies.add(reply, values.name(found.step.get("model")), line)
        if spend is None:
            return []
        if spend:
            spend[0].usage = _with_mapped_cache(spend[0].usage, found)
        if spend and "custom_id" in record:  # a line of a batch's output
            spend[0].tiers = tuple({*spend[0].tiers, "batch"})
        return with_total_cost(spend, values.amount(found.step.get("cost_usd")))

    def _note_other_figures(self, record: Record, read_paths: set[str], is_tool: bool) -> None:
        for path, amount in figures_in(record, without=read_paths):
            if is_tool and path.startswith(("result.", "response.", "data.")):  # what the tool returned
                continue
            if normal_name(path) in _TOTAL_COSTS and not is_tool:
                self._closing_costs.append(amount)
            if path in self._other_figures or len(self._other_figures) < size_limits.LOADED_NAMES:
                self._other_figures.setdefault(path, []).append(amount)

    def _is_only_a_summary(self, record: Record, spend: list[Spend]) -> bool:
        """Its kind says that it may be one, and its figures are those of the steps before it."""
        kinds = [str(record[name]) for name in ("kind", "type", "event") if name in record]
        is_called_one = any(map(_SUMMARY.fullmatch, kinds))
        may_be_one = is_called_one or (any(map(_LAST_STEP.fullmatch, kinds)) and len(self._spend) > 1)
        if not (spend and self._spend and may_be_one):
            return False
        usage = usage_in(spend)
        if usage.total:
            return (usage.input, usage.output) == (self._input, self._output)
        return not self._usd or math.isclose(cost_of_all(spend), self._usd, rel_tol=_SAME_FIGURE)


def _has_its_own_tokens(found: Found, usage_path: str) -> bool:
    """A mapping to a usual field of the reply is not needed, and would take cached tokens for uncached ones."""
    usual_paths = {usage_path + name for name in USAGE_FIELDS}
    return any(found.paths[name] not in usual_paths for name in ("tokens_in", "tokens_out") if name in found.step)


def _with_mapped_cache(usage: Usage, found: Found) -> Usage:
    """For cached tokens that the reply has under a name of its own. Only OpenAI's form lacks a place for them."""
    read = usage.cache_read or values.count(found.step.get("cache_read_tokens"))
    written = usage.cache_write or values.count(found.step.get("cache_write_tokens"))
    newly_known = read + written - usage.cache_read - usage.cache_write
    uncached = usage.input - newly_known if newly_known <= usage.input else usage.input
    return structs.replace(usage, input=uncached, cache_read=read, cache_write=written)


def _spend_of_step(found: Found, record: Record, is_tool: bool) -> list[Spend]:
    step = found.step
    input, output, read, written = (values.count(step.get(name)) for name in TOKENS)
    usage, cost = Usage(input, output, read, written), values.amount(step.get("cost_usd"))
    stated_total = record.get("total_tokens")
    includes_the_cache = stated_total == input + output or (has_openais_names(found) and stated_total != usage.total)
    if includes_the_cache and input >= read + written:
        usage = with_cache_taken_out(input, output, read, written)
    if not (usage.total or cost):
        return []
    is_model_call = bool(usage.total) or not is_tool  # a tool can have a cost of its own
    tiers = values.tiers(record.get("service_tier"))
    return [Spend(values.name(step.get("model")), usage, int(is_model_call), cost, tiers=tiers)]


_CALL_KINDS = ("tool", "tool_call", "tool_use", "tool_start")
_RESULT_KINDS = ("tool_result", "tool_output", "tool_response", "tool_end", "tool_error")


class StepLog:
    def __init__(self) -> None:
        self._digest = Digest()
        self._first_values: Step = {}
        self._first_reply_time: object = None
        self._spend = StepSpend()
        self._calls: list[ToolCall] = []
        self._results: list[ToolCall] = []
        self._lanes: set[str] = set()
        self._duration_ms = 0.0

    def add(self, found: Found, record: Record, line: int) -> None:
        step = found.step
        self._digest.add(record)
        self._first_values = step | self._first_values
        self._first_reply_time = self._first_reply_time or _time_of_reply(record)
        self._duration_ms += values.amount(step.get("duration_ms")) or 0
        if "lane" in step:
            self._lanes.add(str(step["lane"]))

        kind, tool = normal_name(str(step.get("kind", ""))), values.name(step.get("tool"))
        is_tool = bool(tool) or kind in _CALL_KINDS
        for item in self._spend.add(found, record, line, is_tool=is_tool):
            item.subagent_share = "lane" in step and step["lane"] != self._first_values["lane"]
        if is_tool:
            checksum = values.checksum_and_length(step["arguments"])[0] if "arguments" in step else None
            call = ToolCall(tool or "unknown", checksum, failed=bool(step.get("error")))
            (self._results if kind in _RESULT_KINDS else self._calls).append(call)

    def session(self, session_id: str | None) -> Session:
        subagents = max(0, len(self._lanes) - 1)
        spend, without_usage = self._spend.in_all(), self._spend.replies.count_without_usage
        return Session(
            id=session_id or str(self._digest),
            id_is_digest=not session_id,
            agent=None,
            model=values.name(self._first_values.get("model")),
            started_at=parse.time_or_none(self._first_values.get("timestamp") or self._first_reply_time),
            duration_ms=round(self._duration_ms) or None,
            spend=spend or None,
            model_calls=requests_in(spend) + without_usage or None,
            first_prompt_tokens=first_prompt_of(spend) if len(spend) > 1 else None,  # one step may be a total
            price_tier=price_tier_of(spend),
            tools=self._tools(),
            subagents=subagents,
            depth=min(subagents, 1),
            notes={"missing_usage"} if without_usage else set(),
            unread_fields=self._spend.unread_fields(),
        )

    def _tools(self) -> list[ToolCall] | None:
        """A log can have each call in a reply, as a step, and as a result."""
        replies = self._spend.replies
        if not ("tool" in self._first_values or "kind" in self._first_values or replies.shows_calls):
            return None
        return self._calls or self._results or replies.calls


def _time_of_reply(record: Record) -> object:
    _, reply = reply_in(record) or ("", {})
    return reply.get("created") or reply.get("created_at")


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
