"""Collects what an agent did, in the order in which its file tells it, and makes a Session of that."""

from collections import defaultdict, deque

from ci_bench.core import parse
from ci_bench.core.run import Outcome
from ci_bench.core.session import (
    Message,
    Note,
    Role,
    Session,
    Spend,
    ToolCall,
    first_prompt_of,
    price_tier_of,
    requests_in,
)
from ci_bench.parsing import values

MAIN = ""  # the main agent's lane; each subagent has another


class SessionBuilder:
    def __init__(self, agent: str) -> None:
        self.outcome: Outcome = "incomplete"
        self.agent_version: str | None = None
        self.model: str | None = None  # for requests that name none
        self.notes: set[Note] = set()
        self.requests: dict[str, Spend] = {}
        self.calls: dict[str, ToolCall] = {}
        self._agent = agent
        self._calls_by_id: dict[str, ToolCall] = {}
        self._unanswered: deque[ToolCall] = deque()  # of the latest reply
        self._conversations: dict[str, list[Message]] = defaultdict(list)
        self._depths: dict[str, int] = {}  # of the subagents, by lane
        self._first_time: object = None
        self._last_time: object = None

    @property
    def has_messages(self) -> bool:
        return bool(self._conversations)

    def add_time(self, time: object) -> None:
        self._first_time = self._first_time or time
        self._last_time = time or self._last_time

    def add_request(self, request: Spend, key: str | None = None) -> None:
        """A request that comes again under the same key counts once."""
        self.requests[key or str(len(self.requests))] = request
        if not request.usage.total:
            self.notes.add("missing_usage")

    def add_subagent(self, lane: str, parent: str = MAIN) -> None:
        self._depths.setdefault(lane, self._depths.get(parent, 0) + 1)

    def add_message(self, role: Role, content: object, lane: str = MAIN) -> None:
        self._conversations[lane].append(Message(role, values.length(content)))
        if role == "assistant":
            self._unanswered.clear()

    def add_call(self, id: object, name: object, arguments: object, lane: str = MAIN) -> ToolCall:
        call, length = tool_call(name, arguments, lane)
        # Some models use an id again, so an id only leads to its latest call.
        self._calls_by_id[values.key(id) or ""] = call
        key = f"{values.key(id)}/{call.arguments}"
        if key in self.calls:
            key += f"/{len(self.calls)}"
        self.calls[key] = call
        self._unanswered.append(call)

        conversation = self._conversations[lane]
        if not conversation or conversation[-1].role != "assistant":
            conversation.append(Message("assistant", 0))
        conversation[-1].length += length
        return call

    def call_with_id(self, id: object) -> ToolCall | None:
        return self._calls_by_id.get(values.key(id) or "")

    def add_result(self, id: object, content: object, *, failed: bool) -> None:
        """Results without an id answer the latest reply's calls in their order."""
        call = None
        if id:
            call = self.call_with_id(id)
        elif self._unanswered:
            call = self._unanswered.popleft()
        if call:
            call.failed, call.result = failed, values.result_checksum(content)
            self._conversations[call.lane].append(Message("tool", values.length(content), call.name))

    def session(self, id: str) -> Session:
        requests = list(self.requests.values())
        return Session(
            id=id,
            agent=self._agent,
            agent_version=self.agent_version,
            model=self.model,
            started_at=parse.time_or_none(self._first_time),
            duration_ms=parse.elapsed_ms(self._first_time, self._last_time),
            outcome=self.outcome,
            spend=requests,
            model_calls=requests_in(requests),
            tools=list(self.calls.values()),
            subagents=len(self._depths),
            depth=max(self._depths.values(), default=0),
            conversations=list(self._conversations.values()),
            notes=set(self.notes),
            first_prompt_tokens=_first_prompt(requests),
            price_tier=price_tier_of(requests),
        )


def tool_call(name: object, arguments: object, lane: str = MAIN) -> tuple[ToolCall, int]:
    """The call, and the length of its arguments."""
    tool = values.name(name) or "unknown"
    checksum, length = values.checksum_and_length(arguments)
    return ToolCall(tool, checksum, lane=lane, waits=values.waits(tool, arguments)), length


def share_of(lane: str) -> float:
    """The `subagent_share` of a request in this lane."""
    return float(lane != MAIN)


def _first_prompt(requests: list[Spend]) -> int | None:
    """Unknown if the first figure is the sum of several requests."""
    if requests and requests[0].requests != 1:
        return None
    return first_prompt_of(requests)
