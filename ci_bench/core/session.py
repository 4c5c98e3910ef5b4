"""The Session: what a reader found in an agent's files. It holds names and sizes, never text."""

from collections.abc import Iterable
from datetime import datetime
from operator import attrgetter
from typing import Literal

from msgspec import Struct, field, structs

from ci_bench.core.run import Outcome, StoppedBy

Role = Literal["system", "user", "assistant", "tool"]
# Who wrote the file. A copy (such as a conversion) and a proxy's log give a session a different id from its agent's.
Reporter = Literal["agent", "copy", "proxy"]
# A Run stores these as codes, so that a record from an untrusted job cannot put its own text in a report.
Note = Literal[
    "no_totals",
    "background_subagent",
    "damaged_lines",
    "subagents_missing",
    "no_price",
    "zero_cost",
    "no_cache_read_rate",
    "no_cache_write_rate",
    "no_input_audio_rate",
    "no_output_audio_rate",
    "no_cache_read_audio_rate",
    "no_tier_rate",
    "base_rate",
    "unlisted_rate",
    "tier_at_own_price",
    "missing_usage",
    "no_usage",
    "no_cache_figures",
    "only_output",
    "totals_differ",
    "costs_differ",
    "untrusted_cost",
    "estimated_cost",
    "unclear_total",
    "may_repeat",
    "unread_fields",
    "unread_tokens",
    "copilot_cost",
    "detection_job",
    "evals_job",
]


class Usage(Struct, frozen=True, gc=False):
    """Tokens by kind, and web searches."""

    input: int = 0  # uncached
    output: int = 0  # includes reasoning
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0  # included in cache_write
    web_searches: int = 0
    input_audio: int = 0  # included in input
    output_audio: int = 0  # included in output
    cache_read_audio: int = 0  # included in cache_read

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output

    def __add__(self, other: "Usage") -> "Usage":
        return add_usages([self, other])

    def __sub__(self, other: "Usage") -> "Usage":
        """Subtracts each kind separately, stopping at zero."""
        return Usage(*(max(0, a - b) for a, b in zip(structs.astuple(self), structs.astuple(other), strict=True)))

    def covers(self, other: "Usage") -> bool:
        """Whether this has at least as many tokens of every kind as `other`."""
        return (other - self).total == 0


class Spend(Struct, gc=False):
    """One request to a model, or the total of several."""

    model: str | None
    usage: Usage
    requests: int | None = 1
    cost: float | None = None  # as the agent states it
    subagent_share: float = 0
    tiers: tuple[str, ...] = ()  # settings that change the standard price, such as `fast` or `us`
    time: datetime | None = None  # of the request. A total has one only if its requests fall on one day
    host: str | None = None  # the provider that served it, if the file names one apart from the model
    other_cost: float | None = None  # a second figure from the file, if `cost` may be wrong
    may_charge_cache_twice: bool = False  # for a total that can include other models than `model`


class ToolCall(Struct, gc=False):
    name: str
    arguments: int | None = None  # a checksum, to detect repeated calls
    failed: bool = False
    result: int | None = None  # also a checksum
    lane: str = ""  # separates the main agent's calls from each subagent's
    waits: bool = False  # the call lets time pass, or looks at work in the background
    is_final_answer: bool = False  # the call submits the run's result, so no request has to follow


class Message(Struct, gc=False):
    role: Role
    length: int  # in UTF-16 units
    tool: str | None = None


class Activity(Struct):
    """A running agent's latest requests and tool calls, by id and oldest first. Some may have been reported before."""

    requests: dict[str, Spend]
    calls: dict[str, ToolCall]
    expects_request: bool = False  # the agent has said that another request follows
    lane: str = ""  # separates the files of one session


class Session(Struct, kw_only=True):
    """A field is None if the agent's files do not show it."""

    id: str
    agent: str | None
    series: str | None = None  # only a log that users write names its job
    agent_version: str | None = None
    model: str | None = None  # the default for spend without a model
    started_at: datetime | None = None
    ended_at: datetime | None = None  # the time of its last record
    duration_ms: int | None = None
    outcome: Outcome = "ok"
    passed: bool | None = None  # only a team's own log can say
    stopped_by: StoppedBy | None = None  # if set, `outcome` is `error` or `incomplete`
    spend: list[Spend] | None = None
    model_calls: int | None = None
    tools: list[ToolCall] | None = None
    unlisted_tool_calls: int = 0  # counted by the agent, but not in `tools`
    subagents: int | None = None
    depth: int | None = None
    conversations: list[list[Message]] = field(default_factory=list)  # one for each context window
    notes: set[Note] = field(default_factory=set)
    unread_fields: frozenset[str] = frozenset()  # token and cost fields in the file that were not counted

    # The setup that the session started with.
    first_prompt_tokens: int | None = None  # of the main agent
    price_tier: str | None = None  # None for the standard tier
    loaded_tools: frozenset[str] | None = None  # an MCP server's tools are named mcp__SERVER__TOOL
    mcp_servers: frozenset[str] = frozenset()  # servers that the file lists separately from their tools

    # Used to count a session once when several files describe it.
    id_is_digest: bool = False
    reported_by: Reporter = "agent"
    included_ids: frozenset[str] = frozenset()  # other sessions counted in this one: its forks and subagents
    cumulative: bool = False  # the spend may include earlier invocations of the session
    earlier_tokens: int | None = None  # see the Run's field
    min_own_usage: Usage = Usage()  # at least this much of the spend is from this invocation
    own_spend: list[Spend] | None = None  # replaces a cumulative `spend` if no earlier invocation can be subtracted

    @property
    def usage(self) -> Usage:
        return sum_usage(self.spend or ())

    @property
    def has_only_output(self) -> bool:
        """Whether the file gives output tokens but no input tokens."""
        return "only_output" in self.notes

    @property
    def zero_is_real(self) -> bool:
        """Whether a figure of zero is real. Only a failed agent can spend nothing; otherwise it means unrecorded."""
        return self.spend is not None and self.outcome == "error"


def add_usages(usages: list[Usage]) -> Usage:
    if len(usages) == 1:  # as for each row of a large table
        return usages[0]
    return Usage(*(sum(map(attrgetter(kind), usages)) for kind in Usage.__struct_fields__))


def sum_usage(spend: Iterable[Spend]) -> Usage:
    return add_usages([item.usage for item in spend])


def count_tokens(spend: Iterable[Spend]) -> int:
    return sum_usage(spend).total


def sum_cost(spend: Iterable[Spend]) -> float:
    return sum(item.cost or 0 for item in spend)


def count_requests(spend: Iterable[Spend]) -> int:
    return sum(item.requests or 0 for item in spend)


def find_price_tier(requests: Iterable[Spend]) -> str | None:
    """Returns the first tier other than the standard one."""
    return next((request.tiers[0] for request in requests if request.tiers), None)


def find_first_prompt(requests: Iterable[Spend]) -> int | None:
    """Returns the prompt tokens of the main agent's first request."""
    return next((each.usage.prompt for each in requests if each.usage.prompt and not each.subagent_share), None)
