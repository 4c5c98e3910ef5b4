"""The API messages that streams and transcripts both hold."""

from collections import Counter
from collections.abc import Iterable
from typing import Any

from msgspec import Struct, field, structs

from ci_bench.readers import values
from ci_bench.readers.source import Record
from ci_bench.session import Message, Session, Spend, ToolCall, Usage

MAIN = ""  # a lane is the main agent or one subagent
_SUBAGENT_TOOLS = ("Agent", "Task")


def model_name(model: object) -> str | None:
    """Without the `[1m]` that only totals carry."""
    return model.partition("[")[0] if isinstance(model, str) and model not in ("", "<synthetic>") else None


def api_usage(usage: Record) -> Usage:
    count = values.count
    writes, server = usage.get("cache_creation") or {}, usage.get("server_tool_use") or {}
    long_writes = count(writes.get("ephemeral_1h_input_tokens"))
    return Usage(
        count(usage.get("input_tokens")),
        count(usage.get("output_tokens")),
        count(usage.get("cache_read_input_tokens")),
        count(usage.get("cache_creation_input_tokens")) or long_writes + count(writes.get("ephemeral_5m_input_tokens")),
        long_writes,
        count(server.get("web_search_requests")),
    )


def model_totals(model_usage: Record) -> list[Spend]:
    keys = ["inputTokens", "outputTokens", "cacheReadInputTokens", "cacheCreationInputTokens"]
    keys += ["cacheCreationEphemeral1hInputTokens", "webSearchRequests"]
    return [
        Spend(
            model_name(model),
            Usage(*(values.count(used.get(key)) for key in keys)),
            None,
            values.amount(used.get("costUSD")),
        )
        for model, used in model_usage.items()
    ]


def with_total_cost(spend: list[Spend], total: float | None) -> list[Spend]:
    """The agent's total is the authority; the models share it by their own costs, else by their tokens."""
    if total is None:
        return spend
    weights = [item.cost or 0 for item in spend]
    if not any(weights) or any(item.cost is None for item in spend):
        weights = [item.usage.total for item in spend]
    if not any(weights):
        return [Spend(None, Usage(), None, total)] if total else []
    return [
        structs.replace(item, cost=total * weight / sum(weights)) for item, weight in zip(spend, weights, strict=True)
    ]


class Messages(Struct):
    """Everything is keyed by its id, since one API message takes several lines and forks repeat lines."""

    requests: dict[str, Spend] = field(default_factory=dict)
    tools: dict[str, ToolCall] = field(default_factory=dict)
    windows: dict[tuple[str, int], dict[str, Message]] = field(default_factory=dict)  # by lane and compaction
    compactions: Counter[str] = field(default_factory=Counter)
    parents: dict[str, str] = field(default_factory=dict)  # the lane that started a lane, or made a spawning call
    spawning_calls: dict[str, str] = field(default_factory=dict)  # by lane

    def add_reply(self, key: str, message: Record, lane: str) -> bool:
        """Returns whether the line calls a tool whose result the model must still see."""
        usage = message.get("usage")
        if usage and message.get("model") != "<synthetic>":
            known = self.requests.get(key)
            if known is None:
                self.requests[key] = Spend(model_name(message.get("model")), api_usage(usage), 1, None, lane != MAIN)
            elif values.count(usage.get("output_tokens")) > known.usage.output:  # the first lines hold a placeholder
                known.usage = api_usage(usage)
        size, waits = 0, False
        for block in _blocks(message):
            if block.get("type") != "tool_use":
                size += values.length(block)
                continue
            tool, call = values.name(block.get("name")) or "unknown", block.get("id") or f"{key}/{len(self.tools)}"
            waits |= tool != "StructuredOutput"  # which ends a run
            if call not in self.tools:
                checksum, length = values.arguments(block.get("input"))
                self.tools[call] = ToolCall(tool, checksum)
                size += length
                if tool in _SUBAGENT_TOOLS:
                    self.parents[call] = lane
        window = self._window(lane)
        if key in window:
            window[key].length += size
        else:
            window[key] = Message("assistant", size)
        return waits

    def add_prompt(self, key: str, message: Record, lane: str) -> None:
        window, size = self._window(lane), 0
        for block in _blocks(message):
            if block.get("type") != "tool_result":
                size += values.length(block)
                continue
            call_id = block.get("tool_use_id") or key
            if call := self.tools.get(call_id):
                call.failed = block.get("is_error") is True
            window[call_id] = Message("tool", values.length(block.get("content")), call.name if call else None)
        if size:
            window[key] = Message("user", size)

    def _window(self, lane: str) -> dict[str, Message]:
        return self.windows.setdefault((lane, self.compactions.get(lane, 0)), {})

    def absorb(self, other: "Messages") -> None:
        """What is already here wins."""
        pairs: list[tuple[dict[Any, Any], dict[Any, Any]]] = [
            (self.requests, other.requests),
            (self.tools, other.tools),
        ]
        pairs += [(self.parents, other.parents), (self.spawning_calls, other.spawning_calls)]
        pairs += [(self.windows.setdefault(lane, {}), window) for lane, window in other.windows.items()]
        for ours, theirs in pairs:
            ours.update({key: value for key, value in theirs.items() if key not in ours})

    def describe(self, session: Session, lanes: Iterable[str] = ()) -> Session:
        """Fill in what the messages tell. `lanes` are subagents that are known to have run."""
        spawned = [call for call in self.parents if call in self.tools and not self.tools[call].failed]
        lanes = list(lanes)
        session.tools = list(self.tools.values())
        session.model_calls = len(self.requests)
        session.subagents = max(len(spawned), len(lanes))
        session.depth = max(map(self._depth, [*spawned, *lanes]), default=0)
        session.conversations = [list(window.values()) for window in self.windows.values() if window]
        return session

    def _depth(self, lane: str) -> int:
        chain = set()
        while lane != MAIN and lane not in chain:
            chain.add(lane)
            lane = self.parents.get(self.spawning_calls.get(lane, lane), MAIN)
        return len(chain)

    def with_subagent_shares(self, totals: list[Spend]) -> list[Spend]:
        """Totals do not say who spent them; the messages do."""
        seen, by_subagents = Counter[str | None](), Counter[str | None]()
        for request in self.requests.values() if totals else ():
            seen[request.model] += request.usage.total
            by_subagents[request.model] += request.usage.total if request.subagent_share else 0
        return [
            structs.replace(item, subagent_share=by_subagents[item.model] / (seen[item.model] or 1)) for item in totals
        ]


def _blocks(message: Record) -> list[Record]:
    content = message.get("content") or []
    return [{"text": content}] if isinstance(content, str) else content
