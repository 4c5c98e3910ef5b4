"""Counts the Anthropic and OpenAI API replies in a step log."""

from collections.abc import Iterator

from ci_bench.core import parse
from ci_bench.core.session import Spend, ToolCall, Usage, sum_usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import build_tool_call
from ci_bench.parsing.usage import anthropic_requests, apply_message_delta, openai_usage
from ci_bench.parsing.values import Record
from ci_bench.reading.own_logs import declares_reply_type


class ApiReplies:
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
                name = values.name(function.get("name")) or kind.removesuffix("_call") or "other"
                arguments = function.get("input", function.get("arguments", function.get("action")))
                self.calls.append(build_tool_call(name, arguments, has_arguments=arguments is not None)[0])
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
