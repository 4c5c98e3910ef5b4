"""The API messages that streams and transcripts both hold. A lane is the main agent or one subagent."""

from collections import Counter
from collections.abc import Collection
from typing import TypeVar

from msgspec import Struct, field, structs

from ci_bench.model.session import Message, Session, Spend, ToolCall, first_prompt_of
from ci_bench.readers import values
from ci_bench.readers.agents.claude.usage import SYNTHETIC, api_usage, model_name, price_tier
from ci_bench.readers.values import Record

T = TypeVar("T")
MAIN_LANE = ""
_SUBAGENT_TOOLS = ("Agent", "Task")
_ANSWERING_TOOL = "StructuredOutput"


class Messages(Struct):
    """Everything is keyed by its id, since one API message takes several lines and forks repeat lines."""

    requests: dict[str, Spend] = field(default_factory=dict)
    tools: dict[str, ToolCall] = field(default_factory=dict)
    windows: dict[tuple[str, int], dict[str, Message]] = field(default_factory=dict)  # by lane and compaction
    compactions: Counter[str] = field(default_factory=Counter)
    parents: dict[str, str] = field(default_factory=dict)  # the lane that started a lane, or made a spawning call
    spawning_calls: dict[str, str] = field(default_factory=dict)  # by lane
    price_tier: str | None = None

    def add_reply(self, key: str, message: Record, lane: str) -> bool:
        """Returns whether the line calls a tool whose result the model must still see."""
        usage, model = message.get("usage"), message.get("model")
        if usage and model != SYNTHETIC:
            self._add_request(key, values.record(usage), model, lane)

        length, awaits_result = 0, False
        for block in _blocks(message):
            if block.get("type") == "tool_use":
                length += self._add_call(block, key, lane)
                awaits_result |= block.get("name") != _ANSWERING_TOOL
            else:
                length += values.length(block)
        window = self._window(lane)
        if key in window:
            window[key].length += length
        else:
            window[key] = Message("assistant", length)
        return awaits_result

    def _add_request(self, key: str, usage: Record, model: object, lane: str) -> None:
        known = self.requests.get(key)
        if known is None:
            self.requests[key] = Spend(model_name(model), api_usage(usage), subagent_share=lane != MAIN_LANE)
            self.price_tier = self.price_tier or price_tier(usage)
        elif values.count(usage.get("output_tokens")) > known.usage.output:  # a reply's first lines hold a placeholder
            known.usage = api_usage(usage)

    def _add_call(self, block: Record, reply_key: str, lane: str) -> int:
        """Returns the length that the call adds to its reply."""
        call_id = values.key(block.get("id")) or f"{reply_key}/{len(self.tools)}"
        if call_id in self.tools:
            return 0
        tool = values.name(block.get("name")) or "unknown"
        checksum, length = values.checksum_and_length(block.get("input"))
        waits = values.waits(tool, block.get("input"))
        self.tools[call_id] = ToolCall(tool, checksum, lane=lane, waits=waits, is_the_answer=tool == _ANSWERING_TOOL)
        if tool in _SUBAGENT_TOOLS:
            self.parents[call_id] = lane
        return length

    def add_prompt(self, key: str, message: Record, lane: str) -> None:
        window, length = self._window(lane), 0
        for block in _blocks(message):
            if block.get("type") != "tool_result":
                length += values.length(block)
                continue
            call_id = values.key(block.get("tool_use_id")) or key
            call = self.tools.get(call_id)
            if call:
                call.failed = block.get("is_error") is True
                call.result = values.result_checksum(block.get("content"))
            window[call_id] = Message("tool", values.length(block.get("content")), call.name if call else None)
        if length:
            window[key] = Message("user", length)

    def _window(self, lane: str) -> dict[str, Message]:
        return self.windows.setdefault((lane, self.compactions.get(lane, 0)), {})

    def absorb(self, other: "Messages") -> None:
        """Add another file's messages. Where both have an id, ours stays."""
        _add_missing(self.requests, other.requests)
        _add_missing(self.tools, other.tools)
        _add_missing(self.parents, other.parents)
        self.price_tier = self.price_tier or other.price_tier
        for lane, window in other.windows.items():
            _add_missing(self.windows.setdefault(lane, {}), window)

    def described_in(self, session: Session, known_lanes: Collection[str] = ()) -> Session:
        """The session with what the messages tell. `known_lanes` are subagents whose own messages were seen."""
        spawning_calls = [call for call in self.parents if call in self.tools and not self.tools[call].failed]
        return structs.replace(
            session,
            tools=list(self.tools.values()),
            model_calls=len(self.requests),
            first_prompt_tokens=first_prompt_of(self.requests.values()),
            price_tier=self.price_tier,
            subagents=max(len(spawning_calls), len(known_lanes)),
            depth=max(map(self._depth, [*spawning_calls, *known_lanes]), default=0),
            conversations=[list(window.values()) for window in self.windows.values() if window],
        )

    def _depth(self, lane: str) -> int:
        chain = set()
        while lane != MAIN_LANE and lane not in chain:
            chain.add(lane)
            lane = self.parents.get(self.spawning_calls.get(lane, lane), MAIN_LANE)
        return len(chain)

    def with_subagent_shares(self, totals: list[Spend]) -> list[Spend]:
        """Totals do not say how much of them subagents spent. The messages' own proportion stands in."""
        if not totals:
            return []
        tokens, by_subagents = Counter[str | None](), Counter[str | None]()
        for request in self.requests.values():
            tokens[request.model] += request.usage.total
            if request.subagent_share:
                by_subagents[request.model] += request.usage.total
        return [
            structs.replace(item, subagent_share=by_subagents[item.model] / (tokens[item.model] or 1))
            for item in totals
        ]


def _blocks(message: Record) -> list[Record]:
    content = message.get("content")
    if isinstance(content, str):
        return [{"text": content}]
    return values.records(content)


def _add_missing(ours: dict[str, T], theirs: dict[str, T]) -> None:
    for key, value in theirs.items():
        ours.setdefault(key, value)
