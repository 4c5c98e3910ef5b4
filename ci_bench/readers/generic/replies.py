"""The replies of Anthropic's and OpenAI's APIs, as a program logs them."""

from collections.abc import Iterator

from ci_bench.model.session import Spend, ToolCall, Usage, usage_in
from ci_bench.readers import values
from ci_bench.readers.api_usage import anthropic_requests, completed_by, openai_usage
from ci_bench.readers.generic.step_marks import is_marked_as_a_reply
from ci_bench.readers.values import Record
from ci_bench.text import parse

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
