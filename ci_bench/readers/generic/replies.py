"""The replies of Anthropic's and OpenAI's APIs, as a program logs them."""

from collections.abc import Iterator

from ci_bench.model.session import Spend, ToolCall
from ci_bench.readers import values
from ci_bench.readers.api_usage import anthropic_requests, completed_by, openai_usage
from ci_bench.readers.generic.step_marks import is_marked_as_a_reply
from ci_bench.readers.values import Record

# Every other figure in `usage` is a part of one of these, or their sum.
USAGE_FIELDS = frozenset((
    "input_tokens", "output_tokens", "prompt_tokens", "completion_tokens", "total_tokens", "reasoning_tokens",
    "input_tokens_details", "output_tokens_details", "prompt_tokens_details", "completion_tokens_details",
    "cache_read_input_tokens", "cache_creation_input_tokens", "cache_creation", "server_tool_use", "iterations",
    "prompt_cache_hit_tokens", "prompt_cache_miss_tokens", "cost", "cost_details",
))  # fmt: skip


class Replies:
    """A streamed reply takes several records, and a log can have a reply twice. Each counts once."""

    def __init__(self) -> None:
        self.calls: dict[object, ToolCall] = {}
        self.shows_calls = False
        self._requests: dict[tuple[str, int], list[Spend]] = {}  # by id and size of the prompt
        self._without_usage: set[str] = set()
        self._last: Record = {}

    @property
    def count_without_usage(self) -> int:
        return len(self._without_usage - {id for id, _ in self._requests})

    def add(self, reply: Record, model: str | None, line: int) -> list[Spend]:
        """Returns the requests that are new. Those that were returned before are brought up to date."""
        if reply.get("type") == "message_delta":
            reply = completed_by(self._last, reply)
        self._last = reply
        id = (values.key(reply.get("id")) if is_marked_as_a_reply(reply) else None) or f"line {line}"
        requests = _requests_of(reply, values.name(reply.get("model")) or model)
        if not requests and not reply.get("error"):
            self._without_usage.add(id)
        prompt = requests[0].usage.prompt if requests else 0
        self._add_calls(reply, (id, prompt))
        if not requests:
            return []
        known = self._requests.setdefault((id, prompt), [])
        for earlier, request in zip(known, requests, strict=False):
            if request.usage.total >= earlier.usage.total:
                earlier.usage, earlier.cost = request.usage, request.cost
        new = requests[len(known) :]
        known += new
        return new

    def _add_calls(self, reply: Record, key: tuple[str, int]) -> None:
        if not is_marked_as_a_reply(reply):
            return
        items = list(_items_of(reply))
        self.shows_calls |= bool(items)  # a stream's chunks have only pieces of them
        for index, item in enumerate(items):
            kind = values.name(item.get("type")) or ""
            if kind in ("tool_use", "function") or kind.endswith("_call"):
                call = values.record(item.get("function")) or item
                checksum, _ = values.checksum_and_length(call.get("input") or call.get("arguments"))
                self.calls[key, index] = ToolCall(values.name(call.get("name")) or kind.removesuffix("_call"), checksum)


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
