"""The API messages that streams and transcripts both hold. A lane is the main agent or one subagent.

Claude Code's totals by model.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import TypeVar

from msgspec import Struct, field, structs

from ci_bench.agents.claude import CLAUDE_SUBAGENT_TOOLS
from ci_bench.core.session import Message, Note, Session, Spend, ToolCall, Usage, first_prompt_of, price_tier_of
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, build_tool_call, record_result
from ci_bench.parsing.grouping import path_to_root
from ci_bench.parsing.usage import anthropic_requests, is_clearly_more, tokens_of
from ci_bench.parsing.values import Record, count

SYNTHETIC = "<synthetic>"  # the model of a message that Claude Code wrote itself


def model_name(model: object) -> str | None:
    """Without the `[1m]` that only totals carry."""
    if not isinstance(model, str) or model in ("", SYNTHETIC):
        return None
    return sys.intern(model.partition("[")[0])  # every request keeps it


def model_totals(model_usage: object) -> list[Spend]:
    totals = []
    for model, entry in values.record(model_usage).items():
        used = values.required_record(entry)
        usage = Usage(
            input=count(used.get("inputTokens")),
            output=count(used.get("outputTokens")),
            cache_read=count(used.get("cacheReadInputTokens")),
            cache_write=count(used.get("cacheCreationInputTokens")),
            cache_write_1h=count(used.get("cacheCreationEphemeral1hInputTokens")),
            web_searches=count(used.get("webSearchRequests")),
        )
        totals.append(Spend(model_name(model), usage, requests=None, cost=values.amount(used.get("costUSD"))))
    return totals


def has_a_guessed_price(model_usage: object) -> bool:
    entries = values.record(model_usage).values()
    return any(values.required_record(entry).get("costBasis") == "unknown" for entry in entries)


def is_zeroed(totals: list[Spend]) -> bool:
    """A crash can write totals of nothing. The earlier ones then stand."""
    return not any(item.usage.total or item.cost for item in totals)


def gap_in(totals: list[Spend], requests: list[Spend]) -> set[Note]:
    """Totals also cover side requests, so only totals below the requests are a gap."""
    return {"totals_too_low"} if is_clearly_more(tokens_of(requests), tokens_of(totals)) else set()


T = TypeVar("T")
_ANSWERING_TOOL = "StructuredOutput"


class _Reply(Struct):
    """The latest reply of a lane. It takes a line for each of its blocks, and results can come between those."""

    id: str
    key: str
    request_id: object
    is_a_copy: bool  # of one that was read before
    usage: object = None  # as its last line has it
    is_answered: bool = False  # a prompt or a tool's result has come since
    call_keys: dict[str, str] = field(default_factory=dict)  # by id
    repeats: int = 0  # so many replies before it had the same id
    prompt: int = 0  # in tokens, as is the output
    output: int = 0

    def goes_on_in(self, used: Usage, request_id: object) -> bool:
        """Some gateways give every reply the same id. A new request then shows in its other id, or in its figures."""
        if not self.is_answered or not used.total:
            return True
        if request_id and self.request_id and request_id != self.id:
            return request_id == self.request_id
        has_another_prompt = used.prompt != self.prompt and self.prompt > 0
        has_another_output = used.output < self.output or (self.repeats > 0 and used.output > self.output)
        return not (has_another_prompt or has_another_output)


class Messages(Struct):
    """Everything has a key that is the same in any file, since forks and side conversations repeat lines."""

    requests: dict[str, Spend] = field(default_factory=dict)
    tools: dict[str, ToolCall] = field(default_factory=dict)
    # By lane and compaction.
    windows: dict[tuple[str, int], dict[str, Message]] = field(default_factory=lambda: defaultdict(dict))
    compactions: Counter[str] = field(default_factory=Counter)
    parents: dict[str, str] = field(default_factory=dict)  # the lane that started a lane, or made a spawning call
    spawning_calls: dict[str, str] = field(default_factory=dict)  # by lane
    latest_replies: dict[str, _Reply] = field(default_factory=dict)  # by lane
    has_reused_ids: bool = False

    def add_reply(self, id: str, message: Record, lane: str, request_id: object = None) -> bool:
        """Returns whether the line calls a tool whose result the model must still see."""
        reply = self.latest_replies.get(lane)
        # Most lines only repeat the usage of the one before.
        if reply is None or (reply.id, reply.request_id, reply.usage) != (id, request_id, message.get("usage")):
            reply = self._add_usage(id, message, lane, request_id)
        elif reply.usage:
            reply.is_answered = False

        length, awaits_result = 0, False
        for block in _blocks(message):
            if block.get("type") == "tool_use":
                length += self._add_call(block, reply, lane)
                awaits_result |= block.get("name") != _ANSWERING_TOOL
            else:
                length += values.length(block)
        window = self._window(lane)
        if reply.key in window:
            window[reply.key].length += length
        else:
            window[reply.key] = Message("assistant", length)
        return awaits_result

    def _add_usage(self, id: str, message: Record, lane: str, request_id: object) -> _Reply:
        usage, model = message.get("usage"), message.get("model")
        requests = []
        if usage and model != SYNTHETIC:
            requests = anthropic_requests(values.record(usage), model_name(model))
        reply = self._reply_to_add_to(id, requests[0].usage if requests else Usage(), lane, request_id)
        reply.usage = usage
        for index, request in enumerate(requests):
            request.subagent_share = lane != MAIN_LANE
            _keep_the_fuller(self.requests, f"{reply.key}\n{index}" if index else reply.key, request)
        return reply

    def _reply_to_add_to(self, id: str, used: Usage, lane: str, request_id: object) -> _Reply:
        reply = self.latest_replies.get(lane)
        if reply is None or reply.id != id:
            reply = self._start_reply(id, f"{id}/{used.prompt}", lane, request_id)
        elif not reply.goes_on_in(used, request_id):
            repeats, self.has_reused_ids = reply.repeats + 1, True
            reply = self._start_reply(id, f"{id}/{used.prompt}/{repeats}", lane, request_id)
            reply.repeats = repeats
        if used.total:
            reply.prompt, reply.output, reply.is_answered = used.prompt, used.output, False
        return reply

    def _start_reply(self, id: str, key: str, lane: str, request_id: object) -> _Reply:
        reply = self.latest_replies[lane] = _Reply(id, key, request_id, is_a_copy=key in self.requests)
        return reply

    def _add_call(self, block: Record, reply: _Reply, lane: str) -> int:
        """Returns the length that the call adds to its reply."""
        id = key = values.key(block.get("id")) or f"{reply.key}/{len(self.tools)}"
        if id in reply.call_keys or (reply.is_a_copy and id in self.tools):
            return 0
        if id in self.tools:  # some gateways number the calls anew in each reply
            key = f"{reply.key}/{id}"
        reply.call_keys[id] = key
        call, length = build_tool_call(block.get("name"), block.get("input"), lane)
        call.is_the_answer = call.name == _ANSWERING_TOOL
        self.tools[key] = call
        if call.name in CLAUDE_SUBAGENT_TOOLS:
            self.parents[key] = lane
        return length

    def add_prompt(self, key: str, message: Record, lane: str) -> None:
        window, length, reply = self._window(lane), 0, self.latest_replies.get(lane)
        if reply:
            reply.is_answered = True
        for block in _blocks(message):
            if block.get("type") != "tool_result":
                length += values.length(block)
                continue
            call_key, content = values.key(block.get("tool_use_id")) or key, block.get("content")
            if reply:
                call_key = reply.call_keys.get(call_key, call_key)
            window[call_key] = record_result(self.tools.get(call_key), content, failed=block.get("is_error") is True)
        if length:
            window[key] = Message("user", length)

    def _window(self, lane: str) -> dict[str, Message]:
        return self.windows[lane, self.compactions.get(lane, 0)]

    def absorb(self, other: "Messages") -> None:
        """Add another file's messages. What both have counts once."""
        for key, request in other.requests.items():
            _keep_the_fuller(self.requests, key, request)
        _add_missing(self.tools, other.tools)
        _add_missing(self.parents, other.parents)
        _add_missing(self.spawning_calls, other.spawning_calls)
        for lane, window in other.windows.items():
            _add_missing(self.windows[lane], window)

    def described_in(self, session: Session, known_lanes: Collection[str] = ()) -> Session:
        """The session with what the messages tell. `known_lanes` are subagents whose own messages were seen."""
        spawning_calls = [call for call in self.parents if call in self.tools and not self.tools[call].failed]
        return structs.replace(
            session,
            tools=list(self.tools.values()),
            model_calls=len(self.requests),
            first_prompt_tokens=first_prompt_of(self.requests.values()),
            price_tier=price_tier_of(self.requests.values()),
            subagents=max(len(spawning_calls), len(known_lanes)),
            depth=max(map(self._depth, [*spawning_calls, *known_lanes]), default=0),
            conversations=[list(window.values()) for window in self.windows.values() if window],
        )

    def _depth(self, lane: str) -> int:
        return len(path_to_root(lane, lambda each: self.parents.get(self.spawning_calls.get(each, each))))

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


def reply_of(request_key: str) -> str:
    """The key of the reply that a request was made for."""
    return request_key.partition("\n")[0]


def _blocks(message: Record) -> list[Record]:
    content = message.get("content")
    if isinstance(content, str):
        return [{"text": content}]
    return values.records(content)


def _keep_the_fuller(requests: dict[str, Spend], key: str, request: Spend) -> None:
    """A reply's first lines hold placeholders. The lane that had the request first keeps it."""
    known = requests.setdefault(key, request)
    if known is not request and known.usage != request.usage and request.usage.total > known.usage.total:
        requests[key] = structs.replace(request, subagent_share=known.subagent_share)


def _add_missing(ours: dict[str, T], theirs: dict[str, T]) -> None:
    for key, value in theirs.items():
        ours.setdefault(key, value)
