"""What is kept of telemetry: numbers, checksums, ids, and the names of models and tools.

Where each span stands among the others. Children come before their parents in a file, and some never get one.
"""

from typing import Literal

from msgspec import Struct, field, structs

from ci_bench.core.session import ToolCall, Usage

CLAUDE_CODE, COPILOT = "claude-code", "copilot-cli"
Quantity = Literal["prompt", "input", "output", "cache_read", "cache_write", "cost", "requests"]


class Request(Struct, kw_only=True, gc=False):
    """One reporter's account of a request to a model."""

    model: str | None
    usage: Usage | None
    cost: float | None = None
    response_id: str | None = None
    provider: str | None = None
    tiers: tuple[str, ...] = ()
    tells_of_cache: bool = True  # no cached tokens in `usage` means that there were none
    purpose: Literal["turn", "subagent", "aside"] = "turn"  # an aside, such as an embedding, is not the agent's turn
    loaded_tools: frozenset[str] | None = None
    asked_for: tuple[ToolCall, ...] | None = None  # None if the reply was not recorded


class Call(Struct, gc=False):
    """One reporter's account of a tool call."""

    call: ToolCall
    id: str | None


class Wrapper(Struct, kw_only=True, gc=False):
    """A span around several requests, which may repeat their totals."""

    is_an_agent: bool  # as opposed to one step of it
    model: str | None = None
    usage: Usage | None = None
    cost: float | None = None
    may_include_earlier: bool = False  # its totals may go on from those of an earlier agent


class Node(Struct, kw_only=True, gc=False):
    """A span or an event. Those that did no `work` still show how the others are nested."""

    key: str
    trace: str
    parent: str = ""  # a key
    start: int
    end: int
    failed: bool = False
    reporter: str  # a digest that tells the instrumented libraries apart
    is_an_event: bool = False
    needs_an_agent: bool = False  # its framework writes a span around the whole run
    is_its_parents_outcome: bool = False
    conversation: str | None = None
    work: Request | Call | Wrapper | None = None


class Series(Struct, frozen=True, gc=False):
    id: str
    reporter: str
    model: str | None
    quantity: Quantity
    is_delta: bool
    has_one_writer: bool  # else parallel processes may share it
    is_a_subagents: bool = False
    tiers: tuple[str, ...] = ()


class Sample(Struct, frozen=True, gc=False):
    series: Series
    start: int
    time: int
    value: float


class Telemetry(Struct):
    """The facts of one run, or a file's share of them. What was delivered twice is held once."""

    agent: str | None = None
    session: str | None = None  # the agent's own id
    version: str | None = None
    nodes: dict[str, Node] = field(default_factory=dict)
    samples: set[Sample] = field(default_factory=set)
    processes: set[str] = field(default_factory=set)
    unread_fields: set[str] = field(default_factory=set)

    @property
    def has_requests(self) -> bool:
        return any(isinstance(node.work, Request) for node in self.nodes.values())

    @property
    def has_spend(self) -> bool:
        has_totals = (isinstance(node.work, Wrapper) and node.work.usage for node in self.nodes.values())
        return self.has_requests or any(sample.value for sample in self.samples) or any(has_totals)

    def period(self) -> tuple[int, int]:
        """The first and the last time; zeros if there is none. Metrics can outlast a run, so they come second."""
        times = [time for node in self.nodes.values() if node.work for time in (node.start, node.end) if time]
        times = times or [time for sample in self.samples for time in (sample.start, sample.time) if time]
        return min(times, default=0), max(times, default=0)

    def absorb(self, other: "Telemetry") -> None:
        self.session = min(filter(None, (self.session, other.session)), default=None)
        self.version = self.version or other.version
        self.nodes |= other.nodes
        self.samples |= other.samples
        self.processes |= other.processes
        self.unread_fields |= other.unread_fields


class Place(Struct, frozen=True, gc=False):
    """What is around a span."""

    lane: str = ""  # the nearest tool call. Requests within one are a subagent's
    depth: int = 0  # the number of tool calls
    within: str = ""  # the nearest request or tool call, unless an agent began since
    level: int = 0  # the number of requests
    has_an_agent: bool = False
    has_totals: bool = False
    lacks_its_root: bool = False


def places_of(nodes: dict[str, Node]) -> dict[str, Place]:
    places: dict[str, Place] = {}
    for key in nodes:
        unplaced: dict[str, Node] = {}  # from the span upwards
        while key in nodes and key not in places and key not in unplaced:  # parents may form a circle
            unplaced[key] = nodes[key]
            key = nodes[key].parent
        for node in reversed(unplaced.values()):
            if node.parent in places:
                places[node.key] = _inside(nodes[node.parent], places[node.parent])
            else:
                places[node.key] = Place(lacks_its_root=bool(node.parent))
    return places


def _inside(parent: Node, place: Place) -> Place:
    work = parent.work
    if isinstance(work, Request):
        return structs.replace(place, within=parent.key, level=place.level + 1)
    if isinstance(work, Call):
        return structs.replace(place, within=parent.key, lane=parent.key, depth=place.depth + 1)
    if isinstance(work, Wrapper) and work.usage:
        place = structs.replace(place, has_totals=True)
    if isinstance(work, Wrapper) and work.is_an_agent:
        place = structs.replace(place, within="", has_an_agent=True)
    return place
