"""What Claude Code's streams and transcripts have in common: API messages."""

import sys
from collections import Counter, defaultdict
from collections.abc import Collection
from typing import TypeVar

from msgspec import Struct, field, structs

from ci_bench.agents.claude import SUBAGENT_TOOLS
from ci_bench.core.parse import time_or_none
from ci_bench.core.session import (
    Message,
    Session,
    Spend,
    ToolCall,
    Usage,
    find_first_prompt,
    find_price_tier,
)
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, build_tool_call, record_result
from ci_bench.parsing.grouping import path_to_root
from ci_bench.parsing.usage import anthropic_requests
from ci_bench.parsing.values import Record

T = TypeVar("T")

_SYNTHETIC_MODEL = "<synthetic>"  # marks a message that Claude Code wrote itself
_FINAL_ANSWER_TOOL = "StructuredOutput"


class _ClaudeReply(Struct):
    """A lane's latest reply. Each of its blocks takes a line, and tool results can come between those lines."""

    id: str
    key: str
    request_id: object
    is_copy: bool  # of a reply that was read earlier
    usage: object = None  # as in its last line
    is_answered: bool = False  # a prompt or a tool result has come since
    call_keys: dict[str, str] = field(default_factory=dict)  # by call id
    repeats: int = 0  # the number of earlier replies with the same id
    prompt_tokens: int = 0
    output_tokens: int = 0

    def is_continued_by(self, usage: Usage, request_id: object) -> bool:
        """Some gateways give every reply the same id. A new request then differs in its request id or its tokens."""
        if not self.is_answered or not usage.total:
            return True
        if request_id and self.request_id and request_id != self.id:
            return request_id == self.request_id
        prompt_differs = usage.prompt != self.prompt_tokens and self.prompt_tokens > 0
        output_differs = usage.output < self.output_tokens or (self.repeats > 0 and usage.output > self.output_tokens)
        return not (prompt_differs or output_differs)


class ClaudeMessages(Struct):
    """A session's requests, calls and messages.

    Forks and side conversations repeat lines, so unlike in SessionBuilder, each has a key that is the same in any file.
    """

    requests: dict[str, Spend] = field(default_factory=dict)
    calls: dict[str, ToolCall] = field(default_factory=dict)
    # Context windows, by lane and number of compactions.
    windows: dict[tuple[str, int], dict[str, Message]] = field(default_factory=lambda: defaultdict(dict))
    compactions: Counter[str] = field(default_factory=Counter)  # by lane
    parents: dict[str, str] = field(default_factory=dict)  # the lane that started a lane, or made a spawning call
    spawning_calls: dict[str, str] = field(default_factory=dict)  # by lane
    latest_replies: dict[str, _ClaudeReply] = field(default_factory=dict)  # by lane
    has_reused_ids: bool = False

    def add_reply(self, id: str, message: Record, lane: str, time: object, request_id: object = None) -> bool:
        """Adds one line of a reply. Returns whether it calls a tool whose result the model still has to see."""
        reply = self.latest_replies.get(lane)
        # Most lines only repeat the previous line's usage.
        if reply is None or (reply.id, reply.request_id, reply.usage) != (id, request_id, message.get("usage")):
            reply = self._add_usage(id, message, lane, time, request_id)
        elif reply.usage:
            reply.is_answered = False

        length, awaits_result = 0, False
        for block in _get_blocks(message):
            if block.get("type") == "tool_use":
                length += self._add_call(block, reply, lane)
                awaits_result |= block.get("name") != _FINAL_ANSWER_TOOL
            else:
                length += values.length(block)
        window = self._current_window(lane)
        if reply.key in window:
            window[reply.key].length += length
        else:
            window[reply.key] = Message("assistant", length)
        return awaits_result

    def _add_usage(self, id: str, message: Record, lane: str, time: object, request_id: object) -> _ClaudeReply:
        usage, model = message.get("usage"), message.get("model")
        requests = []
        if usage and model != _SYNTHETIC_MODEL:
            requests = anthropic_requests(values.record(usage), model_name(model))
        reply = self._find_or_start_reply(id, requests[0].usage if requests else Usage(), lane, request_id)
        reply.usage = usage
        for index, request in enumerate(requests):
            request.subagent_share, request.time = lane != MAIN_LANE, time_or_none(time)
            self._keep_larger_request(f"{reply.key}\n{index}" if index else reply.key, request)
        return reply

    def _find_or_start_reply(self, id: str, usage: Usage, lane: str, request_id: object) -> _ClaudeReply:
        reply, prompt = self.latest_replies.get(lane), usage.prompt
        if reply is None or reply.id != id or not reply.is_continued_by(usage, request_id):
            key, repeats = f"{id}/{prompt}", 0
            if reply and reply.id == id:
                repeats, self.has_reused_ids = reply.repeats + 1, True
                key += f"/{repeats}"
            reply = _ClaudeReply(id, key, request_id, is_copy=key in self.requests, repeats=repeats)
            self.latest_replies[lane] = reply
        if prompt or usage.output:
            reply.prompt_tokens, reply.output_tokens, reply.is_answered = prompt, usage.output, False
        return reply

    def _keep_larger_request(self, key: str, request: Spend) -> None:
        """A reply's first lines hold placeholder usage. A request stays with the lane that had it first."""
        known = self.requests.setdefault(key, request)
        if known is not request and known.usage != request.usage and request.usage.total > known.usage.total:
            self.requests[key] = structs.replace(request, subagent_share=known.subagent_share)

    def _add_call(self, block: Record, reply: _ClaudeReply, lane: str) -> int:
        """Returns the length that the call adds to its reply."""
        id = key = values.key(block.get("id")) or f"{reply.key}/{len(self.calls)}"
        if id in reply.call_keys or (reply.is_copy and id in self.calls):
            return 0
        if id in self.calls:  # some gateways restart the numbering of calls in each reply
            key = f"{reply.key}/{id}"
        reply.call_keys[id] = key
        call, length = build_tool_call(block.get("name"), block.get("input"), lane)
        call.is_final_answer = call.name == _FINAL_ANSWER_TOOL
        self.calls[key] = call
        if call.name in SUBAGENT_TOOLS:
            self.parents[key] = lane
        return length

    def add_prompt(self, key: str, message: Record, lane: str) -> None:
        """Adds a user message, which can hold text and tool results."""
        window, length, reply = self._current_window(lane), 0, self.latest_replies.get(lane)
        if reply:
            reply.is_answered = True
        for block in _get_blocks(message):
            if block.get("type") != "tool_result":
                length += values.length(block)
                continue
            call_key, content = values.key(block.get("tool_use_id")) or key, block.get("content")
            if reply:
                call_key = reply.call_keys.get(call_key, call_key)
            window[call_key] = record_result(self.calls.get(call_key), content, failed=block.get("is_error") is True)
        if length:
            window[key] = Message("user", length)

    def _current_window(self, lane: str) -> dict[str, Message]:
        return self.windows[lane, self.compactions.get(lane, 0)]

    def merge(self, other: "ClaudeMessages") -> None:
        """Adds another file's messages. Anything that is in both counts once."""
        for key, request in other.requests.items():
            self._keep_larger_request(key, request)
        _add_missing(self.calls, other.calls)
        _add_missing(self.parents, other.parents)
        _add_missing(self.spawning_calls, other.spawning_calls)
        for lane, window in other.windows.items():
            _add_missing(self.windows[lane], window)

    def add_details(self, session: Session, seen_lanes: Collection[str] = ()) -> Session:
        """Returns the session with the messages' details. `seen_lanes` are subagents whose messages were read."""
        spawning_calls = [call for call in self.parents if call in self.calls and not self.calls[call].failed]
        return structs.replace(
            session,
            tools=list(self.calls.values()),
            model_calls=len(self.requests),
            first_prompt_tokens=find_first_prompt(self.requests.values()),
            price_tier=find_price_tier(self.requests.values()),
            subagents=max(len(spawning_calls), len(seen_lanes)),
            depth=max((len(path_to_root(id, self._find_parent)) for id in (*spawning_calls, *seen_lanes)), default=0),
            conversations=[list(window.values()) for window in self.windows.values() if window],
        )

    def _find_parent(self, lane: str) -> str | None:
        return self.parents.get(self.spawning_calls.get(lane, lane))

    def add_subagent_shares(self, totals: list[Spend]) -> list[Spend]:
        """Totals do not say how much subagents spent, so their share of the requests is used."""
        if not totals:
            return []
        tokens, subagent_tokens = Counter[str | None](), Counter[str | None]()
        for request in self.requests.values():
            tokens[request.model] += request.usage.total
            if request.subagent_share:
                subagent_tokens[request.model] += request.usage.total
        return [
            structs.replace(item, subagent_share=subagent_tokens[item.model] / (tokens[item.model] or 1))
            for item in totals
        ]


def get_reply_key(request_key: str) -> str:
    """Returns the key of the reply that a request belongs to."""
    return request_key.partition("\n")[0]


def _get_blocks(message: Record) -> list[Record]:
    content = message.get("content")
    if isinstance(content, str):
        return [{"text": content}]
    return values.records(content)


def _add_missing(target: dict[str, T], source: dict[str, T]) -> None:
    for key, value in source.items():
        target.setdefault(key, value)


def model_name(model: object) -> str | None:
    """Returns the model's name without the `[1m]` suffix, which only totals have."""
    if not isinstance(model, str) or model in ("", _SYNTHETIC_MODEL):
        return None
    return sys.intern(model.partition("[")[0])  # saves memory, since every request holds it
