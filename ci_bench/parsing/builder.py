"""What the agents' readers are built on: the session builder, and base classes for the two common file layouts.

A lane is one agent within a session: the main agent, or a subagent.
"""

import sys
from collections import defaultdict, deque
from collections.abc import Sequence
from typing import Generic, TypeVar

from ci_bench.core import parse
from ci_bench.core.loops import is_waiting_call
from ci_bench.core.run import Outcome, StoppedBy
from ci_bench.core.session import (
    Message,
    Note,
    Role,
    Session,
    Spend,
    ToolCall,
    count_requests,
    find_first_prompt,
    find_price_tier,
)
from ci_bench.parsing import values
from ci_bench.parsing.reader import FileDamage, ParsedItem, Source
from ci_bench.parsing.values import Record

MAIN_LANE = ""


class SessionBuilder:
    """Builds a Session from requests, messages and tool calls, given in the order of the agent's file.

    A reader sets the public attributes as it learns them, and can call `build` at any point.
    """

    def __init__(self, id: str, agent: str) -> None:
        self.id = id
        self.outcome: Outcome = "incomplete"
        self.stopped_by: StoppedBy | None = None
        self.agent_version: str | None = None
        self.model: str | None = None  # the default for requests without a model
        self.host: str | None = None  # the provider, in a file that names it once for all requests
        self.loaded_tools: frozenset[str] | None = None
        self.mcp_servers: frozenset[str] = frozenset()
        self.first_time: object = None  # as the file has it, since few of its times need to be parsed
        self.last_time: object = None
        self.duration_ms = 0  # if the agent states it; otherwise it comes from the times
        self.notes: set[Note] = set()
        self.requests: dict[str, Spend] = {}
        self.calls: dict[str, ToolCall] = {}
        self.conversations: dict[str, list[Message]] = defaultdict(list)  # by lane
        self._agent = agent
        self._compacted: list[list[Message]] = []
        self._calls_by_id: dict[str, ToolCall] = {}
        self._unanswered: deque[ToolCall] = deque()  # the calls of the latest reply
        self._depths: dict[str, int] = {}  # of the subagents, by lane

    def add_time(self, time: object) -> None:
        self.first_time = self.first_time or time
        self.last_time = time or self.last_time

    def add_request(self, request: Spend, key: str | None = None) -> None:
        """Dates the request by the latest time. It replaces one with the same key. Without tokens, it adds a note."""
        request.time = request.time or parse.time_or_none(self.last_time)
        self.requests[key or str(len(self.requests))] = request
        if not request.usage.total:
            self.notes.add("missing_usage")

    def add_subagent(self, lane: str, parent: str = MAIN_LANE) -> None:
        self._depths.setdefault(lane, self._depths.get(parent, 0) + 1)

    def add_message(self, role: Role, content: object, lane: str = MAIN_LANE) -> None:
        self.conversations[lane].append(Message(role, values.length(content)))
        if role == "assistant":
            self._unanswered.clear()

    def extend_reply(self, length: int, lane: str = MAIN_LANE) -> None:
        """Lengthens the reply that ends the conversation, or starts one."""
        conversation = self.conversations[lane]
        if not conversation or conversation[-1].role != "assistant":
            conversation.append(Message("assistant", 0))
        conversation[-1].length += length

    def compact(self) -> None:
        """Starts a new context window for the main agent."""
        self._compacted.append(self.conversations.pop(MAIN_LANE, []))

    def add_call(self, id: object, name: object, arguments: object, lane: str = MAIN_LANE) -> ToolCall:
        """Adds a call even if its id is known, since some models reuse ids. An id refers to its latest call."""
        call, length = build_tool_call(name, arguments, lane)
        self._calls_by_id[values.key(id) or ""] = call
        key = f"{values.key(id)}/{call.arguments}"
        if key in self.calls:
            key += f"/{len(self.calls)}"
        self.calls[key] = call
        self._unanswered.append(call)
        self.extend_reply(length, lane)
        return call

    def put_call(self, id: object, call: ToolCall) -> None:
        """Adds a call, or replaces the one with this id. For formats that write a call again as it progresses."""
        self.calls[values.key(id) or str(len(self.calls))] = call

    def find_call(self, id: object) -> ToolCall | None:
        return self._calls_by_id.get(values.key(id) or "")

    def add_result(self, id: object, content: object, *, failed: bool) -> None:
        """Results without an id answer the latest reply's calls in order."""
        call = None
        if id:
            call = self.find_call(id)
        elif self._unanswered:
            call = self._unanswered.popleft()
        if call:
            self.conversations[call.lane].append(record_result(call, content, failed=failed))

    def build(self) -> Session:
        requests = list(self.requests.values())
        starts_with_a_total = bool(requests) and requests[0].requests != 1
        return Session(
            id=self.id,
            agent=self._agent,
            agent_version=self.agent_version,
            model=self.model,
            started_at=parse.time_or_none(self.first_time),
            ended_at=parse.time_or_none(self.last_time),
            duration_ms=self.duration_ms or parse.elapsed_ms(self.first_time, self.last_time),
            outcome=self.outcome,
            stopped_by=self.stopped_by,
            spend=requests,
            model_calls=count_requests(requests),
            tools=list(self.calls.values()),
            subagents=len(self._depths),
            depth=max(self._depths.values(), default=0),
            conversations=[*self._compacted, *self.conversations.values()],
            notes=set(self.notes),
            first_prompt_tokens=None if starts_with_a_total else find_first_prompt(requests),
            price_tier=find_price_tier(requests),
            loaded_tools=self.loaded_tools,
            mcp_servers=self.mcp_servers,
        )


def build_tool_call(
    name: object, arguments: object, lane: str = MAIN_LANE, *, has_arguments: bool = True
) -> tuple[ToolCall, int]:
    """Returns the call and the length of its arguments.

    `has_arguments` is False if the file omits or hides them. Such a call never counts as a repeat.
    """
    tool = sys.intern(values.name(name) or "unknown")  # saves memory in a long session
    checksum, length = values.checksum_and_length(arguments) if has_arguments else (None, 0)
    return ToolCall(tool, checksum, lane=lane, waits=is_waiting_call(tool, arguments)), length


def record_result(call: ToolCall | None, content: object, *, failed: bool) -> Message:
    """Stores a tool's result in its call, if that is known, and returns the result as a message."""
    if call is None:
        return Message("tool", values.length(content))
    call.failed, call.result = failed, values.result_checksum(content)
    return Message("tool", values.length(content), call.name)


def subagent_share(lane: str) -> float:
    """Returns the `Spend.subagent_share` of a request in this lane."""
    return float(lane != MAIN_LANE)


class SessionParser(SessionBuilder):
    """A builder that is fed the records of one session."""

    def add(self, record: Record, line: int) -> None:
        raise NotImplementedError

    def is_empty(self) -> bool:
        """Whether the records so far are too few to count as a session."""
        return False

    def wrap(self, session: Session) -> ParsedItem:
        """Returns the session itself. A format whose files must be joined returns its SessionPart instead."""
        return session


Parser = TypeVar("Parser", bound=SessionParser)


class SequenceReader(Generic[Parser]):
    """The base for formats in which sessions follow one another. Only the last session can have been cut off."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self.parsers: list[Parser] = []

    def start_session(self, record: Record) -> Parser | None:
        """Returns a new parser if the record begins a session. The record is then passed to that parser."""
        raise NotImplementedError

    def add(self, record: Record, line: int) -> None:
        parser = self.start_session(record)
        if parser:
            self.parsers.append(parser)
        if self.parsers:
            self.parsers[-1].add(record, line)

    def contents(self, damage: FileDamage) -> Sequence[ParsedItem]:
        parsers = [parser for parser in self.parsers if not parser.is_empty()]
        sessions = damage.apply_to_last([parser.build() for parser in parsers])
        return [parser.wrap(session) for parser, session in zip(parsers, sessions, strict=True)]


class DocumentReader:
    """The base for formats in which each record is complete in itself, such as a whole trajectory."""

    def __init__(self, source: Source) -> None:
        self.source = source
        self._contents: list[ParsedItem] = []

    def parse_document(self, record: Record, line: int) -> ParsedItem | None:
        raise NotImplementedError

    def add(self, record: Record, line: int) -> None:
        item = self.parse_document(record, line)
        if item:
            self._contents.append(item)

    def contents(self, damage: FileDamage) -> Sequence[ParsedItem]:
        return list(self._contents)
