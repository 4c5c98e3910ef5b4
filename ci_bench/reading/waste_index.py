"""The Token Waste Index: how much of what an agent sends is the same transcript again."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from msgspec import Struct, structs

from ci_bench.core.session import Message, Usage

KEEP = 5
BUDGET = 8000
_STUB_ABOVE = 200  # an old tool result that is longer is replaced by a stub
_STUB_WORDING = 41  # the stub's length, without the tool's name and the result's size


class Waste(Struct, frozen=True):
    turns: int = 0
    naive: int = 0
    necessary: int = 0
    optimized: int = 0

    @property
    def reduction(self) -> float:
        return _percent(self.naive - self.optimized, self.naive)

    @property
    def replay_overhead(self) -> float:
        return _percent(self.naive - self.necessary, self.naive)


class SessionWaste(Struct, frozen=True):
    name: str
    waste: Waste
    replay_cached: float | None  # see `cached_share_of_replay`


def _percent(part: int, whole: int) -> float:
    """Rounded to one decimal, halves up. Integers keep that exact."""
    return (2000 * part + whole) // (2 * whole) / 10 if whole else 0.0


def _tokens(length: int) -> int:
    return (length + 3) // 4 + 4


def _turn_ends(messages: list[Message]) -> list[int]:
    """For each turn, how many messages there are up to its end."""
    ends = [index + 1 for index, message in enumerate(messages) if message.role == "assistant"]
    if messages and messages[-1].role != "assistant":
        ends.append(len(messages))
    return ends


def total_waste(wastes: Iterable[Waste]) -> Waste:
    return Waste(*map(sum, zip(*map(structs.astuple, wastes), strict=True)))


def _unreduced(messages: list[Message]) -> Waste:
    sums = [0, *accumulate(_tokens(message.length) for message in messages)]
    ends = _turn_ends(messages)
    return Waste(len(ends), sum(sums[end] for end in ends), sums[-1])


def replay_overhead(conversations: list[list[Message]]) -> float | None:
    waste = total_waste(map(_unreduced, conversations))
    return waste.replay_overhead if waste.naive else None


def waste_of(conversations: list[list[Message]], keep: int = KEEP, budget: int = BUDGET) -> Waste:
    return total_waste(
        structs.replace(_unreduced(messages), optimized=_optimized(messages, keep, budget))
        for messages in conversations
    )


def _stubbed_length(message: Message) -> int:
    if message.role == "tool" and message.length > _STUB_ABOVE:
        return _STUB_WORDING + len(message.tool or "tool") + len(str(message.length))
    return message.length


def _optimized(messages: list[Message], keep: int, budget: int) -> int:
    """The tokens that all turns send, with old tool results stubbed and the oldest messages dropped to fit.

    A turn's context is a stubbed stretch and then a whole one, so running totals give its size without a pass over it.
    """
    system, whole, stubbed = [0], [0], [0]  # at index n, the tokens of the first n messages
    for message in messages:
        tokens = _tokens(message.length)
        if message.role == "system":
            system.append(system[-1] + tokens)
            whole.append(whole[-1])
            stubbed.append(stubbed[-1])
        else:
            system.append(system[-1])
            whole.append(whole[-1] + tokens)
            stubbed.append(stubbed[-1] + _tokens(_stubbed_length(message)))
    tool_results = [index for index, message in enumerate(messages) if message.role == "tool"]

    sent = 0
    for end in _turn_ends(messages):
        stubbed_results = bisect_left(tool_results, end) - keep
        whole_from = tool_results[stubbed_results - 1] + 1 if stubbed_results > 0 else 0
        room, recent = budget - system[end], whole[end] - whole[whole_from]
        if whole_from == end:
            kept = _latest_that_fit(stubbed, end, room, at_least=1)
        elif recent <= room:
            kept = recent + _latest_that_fit(stubbed, whole_from, room - recent, at_least=0)
        else:
            kept = _latest_that_fit(whole, end, room, at_least=1)
        sent += min(system[end] + kept, budget)
    return sent


def _latest_that_fit(totals: list[int], end: int, room: int, at_least: int) -> int:
    """The tokens of the latest messages before `end` that fit in `room`. The last `at_least` always count."""
    first = bisect_left(totals, totals[end] - room, 0, end - at_least)
    return totals[end] - totals[first]


def cached_share_of_replay(waste: Waste, usage: Usage) -> float | None:
    """The percentage of the replayed prompt tokens that were read from the cache.

    The API does not say which tokens were replays, so the transcript's own proportion stands in. Every cache read is
    a replay, so the estimate is never below the cache reads.
    """
    if not usage.prompt or waste.turns < 2:
        return None
    replayed = max(usage.cache_read, round(usage.prompt * (waste.naive - waste.necessary) / waste.naive))
    return _percent(usage.cache_read, replayed)
