"""The Token Waste Index: how much of what an agent sends is the same transcript again."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from msgspec import Struct, structs

from ci_bench.core.session import Message, Usage

DEFAULT_KEEP = 5  # the latest tool results that stay whole
DEFAULT_BUDGET = 8000  # the tokens that one turn may send
_MAX_UNSTUBBED_CHARS = 200  # an old tool result that is longer is replaced by a stub
_STUB_CHARS = 41  # without the tool's name and the result's size


class Waste(Struct, frozen=True):
    """Estimated tokens, summed over all turns."""

    turns: int = 0
    naive: int = 0  # each turn sends the whole transcript
    necessary: int = 0  # each message is sent once
    optimized: int = 0  # see `_optimized_tokens`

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


def compute_waste(conversations: list[list[Message]], keep: int = DEFAULT_KEEP, budget: int = DEFAULT_BUDGET) -> Waste:
    return total_waste(
        structs.replace(_unoptimized_waste(messages), optimized=_optimized_tokens(messages, keep, budget))
        for messages in conversations
    )


def replay_overhead(conversations: list[list[Message]]) -> float | None:
    waste = total_waste(map(_unoptimized_waste, conversations))
    return waste.replay_overhead if waste.naive else None


def total_waste(wastes: Iterable[Waste]) -> Waste:
    return Waste(*map(sum, zip(*map(structs.astuple, wastes), strict=True)))


def cached_share_of_replay(waste: Waste, usage: Usage) -> float | None:
    """Returns the percentage of the replayed prompt tokens that were read from the cache.

    The API does not say which tokens were replays, so the transcript's own proportion is used. Every cache read is a
    replay, so the estimate of the replays is never below the cache reads.
    """
    if not usage.prompt or waste.turns < 2:
        return None
    replayed = max(usage.cache_read, round(usage.prompt * (waste.naive - waste.necessary) / waste.naive))
    return _percent(usage.cache_read, replayed)


def _unoptimized_waste(messages: list[Message]) -> Waste:
    sums = [0, *accumulate(_estimate_tokens(message.length) for message in messages)]
    ends = _turn_ends(messages)
    return Waste(len(ends), sum(sums[end] for end in ends), sums[-1])


def _optimized_tokens(messages: list[Message], keep: int, budget: int) -> int:
    """Returns the tokens that all turns send, with old tool results stubbed and the oldest messages dropped to fit.

    A turn's context is a stubbed stretch and then a whole one, so running totals give its size without a pass over it.
    """
    system, whole, stubbed = [0], [0], [0]  # at index n, the tokens of the first n messages
    for message in messages:
        tokens = _estimate_tokens(message.length)
        if message.role == "system":
            system.append(system[-1] + tokens)
            whole.append(whole[-1])
            stubbed.append(stubbed[-1])
        else:
            system.append(system[-1])
            whole.append(whole[-1] + tokens)
            stubbed.append(stubbed[-1] + _estimate_tokens(_stubbed_length(message)))
    tool_results = [index for index, message in enumerate(messages) if message.role == "tool"]

    sent = 0
    for end in _turn_ends(messages):
        stubbed_results = bisect_left(tool_results, end) - keep
        whole_from = tool_results[stubbed_results - 1] + 1 if stubbed_results > 0 else 0
        available, recent = budget - system[end], whole[end] - whole[whole_from]
        if whole_from == end:
            kept = _fit_latest(stubbed, end, available, at_least=1)
        elif recent <= available:
            kept = recent + _fit_latest(stubbed, whole_from, available - recent, at_least=0)
        else:
            kept = _fit_latest(whole, end, available, at_least=1)
        sent += min(system[end] + kept, budget)
    return sent


def _fit_latest(totals: list[int], end: int, available: int, at_least: int) -> int:
    """Returns the tokens of the latest messages before `end` that fit. The last `at_least` always count."""
    first = bisect_left(totals, totals[end] - available, 0, end - at_least)
    return totals[end] - totals[first]


def _turn_ends(messages: list[Message]) -> list[int]:
    """Returns, for each turn, the number of messages up to its end."""
    ends = [index + 1 for index, message in enumerate(messages) if message.role == "assistant"]
    if messages and messages[-1].role != "assistant":
        ends.append(len(messages))
    return ends


def _stubbed_length(message: Message) -> int:
    if message.role == "tool" and message.length > _MAX_UNSTUBBED_CHARS:
        return _STUB_CHARS + len(message.tool or "tool") + len(str(message.length))
    return message.length


def _estimate_tokens(length: int) -> int:
    return (length + 3) // 4 + 4


def _percent(part: int, whole: int) -> float:
    """Rounds to one decimal, halves up. Integer arithmetic keeps that exact."""
    return (2000 * part + whole) // (2 * whole) / 10 if whole else 0.0
