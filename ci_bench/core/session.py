"""The Session: what a reader found in an agent's files. It holds names and sizes, never text."""

from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter
from typing import Literal

from msgspec import Struct, field, structs

from ci_bench.core.run import Outcome, StoppedBy

Role = Literal["system", "user", "assistant", "tool"]
# A copy, such as a conversion, and a proxy's log tell of a session under another id than its agent does.
Teller = Literal["agent", "copy", "proxy"]
# Stored in a Run as codes, so that a record from an untrusted job can put no words of its own in a report.
Note = Literal[
    "no_totals",
    "background_subagent",
    "damaged_lines",
    "subagents_missing",
    "guessed_price",
    "no_price",
    "zero_cost",
    "no_cache_price",
    "similar_price",
    "unknown_tier",
    "tier_at_own_price",
    "missing_usage",
    "no_usage",
    "no_cache_figures",
    "only_output",
    "totals_differ",
    "totals_too_low",
    "unclear_total",
    "may_repeat",
    "regional_price",
    "unread_fields",
    "copilot_cost",
]


class Usage(Struct, frozen=True, gc=False):
    input: int = 0  # uncached
    output: int = 0  # reasoning included
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # a part of cache_write
    web_searches: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return total_usage([self, other])

    def __sub__(self, other: "Usage") -> "Usage":
        """Kind by kind, and never below zero."""
        return Usage(*(max(0, a - b) for a, b in zip(structs.astuple(self), structs.astuple(other), strict=True)))

    def covers(self, other: "Usage") -> bool:
        """Whether it has at least as many tokens of every kind."""
        return (other - self).total == 0


def total_usage(usages: list[Usage]) -> Usage:
    return Usage(*(sum(map(attrgetter(kind), usages)) for kind in Usage.__struct_fields__))


class Spend(Struct, gc=False):
    """One request to a model, or the total of several."""

    model: str | None
    usage: Usage
    requests: int | None = 1
    cost: float | None = None  # the agent's own figure
    subagent_share: float = 0
    tiers: tuple[str, ...] = ()  # whatever changes the standard price, such as `fast` or `us`


def usage_in(spend: Iterable[Spend]) -> Usage:
    return total_usage([item.usage for item in spend])


def requests_in(spend: Iterable[Spend]) -> int:
    return sum(item.requests or 0 for item in spend)


def price_tier_of(requests: Iterable[Spend]) -> str | None:
    """The first tier that is not the standard one."""
    return next((each.tiers[0] for each in requests if each.tiers), None)


def first_prompt_of(requests: Iterable[Spend]) -> int | None:
    """The size of the main agent's first request."""
    return next((each.usage.prompt for each in requests if each.usage.prompt and not each.subagent_share), None)


class ToolCall(Struct, gc=False):
    name: str
    arguments: int | None = None  # a checksum, to tell a repeated call
    failed: bool = False
    result: int | None = None  # a checksum too
    lane: str = ""  # tells the main agent's calls from each subagent's
    waits: bool = False  # its purpose is to let time pass
    is_the_answer: bool = False  # it hands in the run's result, so no request need follow


class Activity(Struct):
    """The latest requests and tool calls of a running agent, by id and oldest first. Some may have been told before."""

    requests: dict[str, Spend]
    calls: dict[str, ToolCall]
    goes_on: bool = False  # the agent has said that another request follows
    lane: str = ""  # tells the files of a session apart


class Message(Struct, gc=False):
    role: Role
    length: int  # in UTF-16 units
    tool: str | None = None


class Session(Struct, kw_only=True):
    """A field is None where the agent's files do not reveal it."""

    id: str
    agent: str | None
    agent_version: str | None = None
    model: str | None = None  # for spend that names none
    started_at: datetime | None = None
    duration_ms: int | None = None
    outcome: Outcome = "ok"
    stopped_by: StoppedBy | None = None  # `outcome` is then `error` or `incomplete`, which every release understands
    spend: list[Spend] | None = None
    model_calls: int | None = None
    tools: list[ToolCall] | None = None
    unlisted_tool_calls: int = 0  # counted by the agent, but not among `tools`
    subagents: int | None = None
    depth: int | None = None
    conversations: list[list[Message]] = field(default_factory=list)  # one for each context window
    notes: set[Note] = field(default_factory=set)
    unread_fields: frozenset[str] = frozenset()  # the names of figures that the file has, and that did not count

    # The set-up that it started with.
    first_prompt_tokens: int | None = None  # of the main agent
    price_tier: str | None = None  # only if it is not the standard one
    loaded_tools: frozenset[str] | None = None  # an MCP server's are named mcp__SERVER__TOOL
    mcp_servers: frozenset[str] = frozenset()  # those that the file names apart from their tools

    # What it takes to count a session once when several files describe it.
    id_is_digest: bool = False
    told_by: Teller = "agent"
    earlier_ids: frozenset[str] = frozenset()  # sessions that this one was forked from, and includes
    cumulative: bool = False  # the spend may include earlier invocations of the session
    own_usage: Usage = Usage()  # at least so much of it is this invocation's

    @property
    def usage(self) -> Usage:
        return usage_in(self.spend or ())

    @property
    def has_only_output(self) -> bool:
        """The file tells how many tokens the model wrote, but not how many it read."""
        return "only_output" in self.notes

    @property
    def zero_is_real(self) -> bool:
        """Only an agent that failed can really have spent nothing. In any other session, zero means "not recorded"."""
        return self.spend is not None and self.outcome == "error"
