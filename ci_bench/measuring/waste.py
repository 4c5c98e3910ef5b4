"""The Token Waste Index: how much of what an agent sends is the same transcript again."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import accumulate

from msgspec import Struct, structs

from ci_bench.model.session import Message, Usage

KEEP = 5
BUDGET = 8000
_STUB_ABOVE = 200
_STUB_WORDING = 41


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
    """To one decimal, halves up."""
    return (2000 * part + whole) // (2 * whole) / 10 if whole else 0.0


def _tokens(length: int) -> int:
    return (length + 3) // 4 + 4


def _turn_ends(messages: list[Message]) -> list[int]:
    ends = [index + 1 for index, message in enumerate(messages) if message.role == "assistant"]
    return [*ends, len(messages)] if messages and messages[-1].role != "assistant" else ends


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
    """A turn's context is a stubbed stretch and then a whole one, so running sums give its size without a pass."""
    is_system = [message.role == "system" for message in messages]

    def sums(lengths: Iterable[int], of_system: bool) -> list[int]:
        return [0, *accumulate(_tokens(n) * (flag == of_system) for n, flag in zip(lengths, is_system, strict=True))]

    lengths = [message.length for message in messages]
    system, whole, stubbed = sums(lengths, True), sums(lengths, False), sums(map(_stubbed_length, messages), False)
    results = [index for index, message in enumerate(messages) if message.role == "tool"]
    sent = seen = 0
    for end in _turn_ends(messages):
        while seen < len(results) and results[seen] < end:
            seen += 1
        split = results[seen - keep - 1] + 1 if seen > keep else 0
        room, recent = budget - system[end], whole[end] - whole[split]
        # Drop the oldest messages until the rest fits. No more than `budget` messages can, which bounds the search.
        if recent <= room and split < end:
            first = bisect_left(stubbed, stubbed[split] - (room - recent), max(0, split - budget), split)
            kept = recent + stubbed[split] - stubbed[first]
        else:
            tail = stubbed if split == end else whole
            kept = tail[end] - tail[bisect_left(tail, tail[end] - room, max(0, end - budget), end - 1)]
        sent += min(system[end] + kept, budget)
    return sent


def cached_share_of_replay(waste: Waste, usage: Usage) -> float | None:
    """Of the prompt tokens that the API really counted beyond their first sending, the percentage read from the cache.

    The API does not say which tokens were replays. The transcript's own proportion stands in, and since a cache
    read is always a replay, it is never taken to be less than those.
    """
    if not usage.prompt or waste.turns < 2:
        return None
    replayed = max(usage.cache_read, round(usage.prompt * (waste.naive - waste.necessary) / waste.naive))
    return _percent(usage.cache_read, replayed)
