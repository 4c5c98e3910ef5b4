"""Counts a request once when several libraries report it, such as a framework and the client that it calls.

Accounts are twins if they have one response id. Without ids they must agree, and either be parent and child, or come
from different libraries with one lying within the time of the other. Equal counts alone prove nothing.
"""

import re
from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Callable, Hashable
from itertools import islice
from operator import attrgetter

from msgspec import structs

from ci_bench.core.session import Usage, total_usage
from ci_bench.reading.otel.facts import Node, Place, Request

_CLOCK_SLACK = 5_000_000  # in nanoseconds; JavaScript starts its spans on whole milliseconds
_MOST_TRIED = 16  # of the reporters, and of each one's requests, so that matching stays linear
_RELEASE_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")
_END = attrgetter("end")


class Twins:
    """The accounts of one request."""

    __slots__ = ("depth", "end", "key", "reporters", "request", "start", "usage_took")

    def __init__(self, node: Node, request: Request, place: Place) -> None:
        self.key, self.request, self.depth = node.key, request, place.depth
        self.reporters = frozenset([node.reporter])
        self.start, self.end = node.start, node.end
        self.usage_took = node.end - node.start  # how long the account lasted whose usage counts

    @property
    def is_a_subagents(self) -> bool:
        return self.request.purpose == "subagent" or (self.request.purpose == "turn" and self.depth > 0)

    def absorb(self, other: "Twins") -> None:
        better, worse = sorted((self, other), key=_trust, reverse=True)
        self.request, self.usage_took = _filled_in(better.request, worse.request), better.usage_took
        self.start, self.end = min(self.start, other.start), max(self.end, other.end)
        self.depth = max(self.depth, other.depth)  # a client's span may be in a trace of its own
        if len(self.reporters) < _MOST_TRIED:
            self.reporters |= other.reporters


def distinct_requests(accounts: list[Twins], places: dict[str, Place]) -> list[Twins]:
    """Takes one account in each, and returns the requests in the order in which they began."""
    requests = _joined_with_children(sorted(accounts, key=_outermost_first), places)
    requests = _joined(requests, lambda request: request.response_id, _join_by_id)
    if len({each.reporters for each in requests}) > 1:
        # The surest matches come first.
        requests = _joined(requests, _counts, _join_nested)
        requests = _joined(requests, lambda request: request.usage and request.usage.prompt, _join_nested)
        if any(each.request.usage is None for each in requests):
            requests = _join_nested(requests)
    return sorted(requests, key=_outermost_first)


def model_family(model: str | None) -> str:
    """The same for the name that was asked for and the one that answered."""
    return _RELEASE_DATE.sub("", (model or "").lower().rpartition("/")[2]).replace(".", "-")


def _outermost_first(twins: Twins) -> tuple[int, int, str]:
    return twins.start, -twins.end, twins.key


def _counts(request: Request) -> tuple[int, int] | None:
    return (request.usage.prompt, request.usage.output) if request.usage else None


def _trust(twins: Twins) -> tuple[bool, bool, int, int, int, int]:
    """The account that knows most of the cache and the prompt comes first. Then the innermost, nearest to the API."""
    usage = twins.request.usage or Usage()
    cached = usage.cache_read + usage.cache_write
    return usage.prompt > 0, usage.output > 0, cached, usage.prompt, -twins.usage_took, -usage.output


def _filled_in(request: Request, other: Request) -> Request:
    usage = request.usage
    if usage and other.usage:
        usage = structs.replace(
            usage,
            cache_write_1h=max(usage.cache_write_1h, other.usage.cache_write_1h),
            web_searches=max(usage.web_searches, other.usage.web_searches),
        )
    return structs.replace(
        request,
        usage=usage,
        model=request.model or other.model,
        cost=request.cost or other.cost,
        response_id=request.response_id or other.response_id,
        tiers=request.tiers or other.tiers,
        tells_of_cache=request.tells_of_cache or other.tells_of_cache,
        loaded_tools=request.loaded_tools or other.loaded_tools,
        asked_for=other.asked_for if request.asked_for is None else request.asked_for,
    )


def _may_be_one(request: Request, other: Request) -> bool:
    if request.response_id and other.response_id:
        return request.response_id == other.response_id
    if request.usage and other.usage:  # libraries spell a model's name in many ways, so the counts decide
        return _counts_agree(request.usage, other.usage)
    family, other_family = model_family(request.model), model_family(other.model)
    return family.endswith(other_family) or other_family.endswith(family)


def _counts_agree(usage: Usage, other: Usage) -> bool:
    """OpenLLMetry counts one token too many in a stream, and a library may leave the cached tokens out."""
    has_the_same_prompt = usage.prompt in (other.prompt, other.input) or other.prompt == usage.input
    return has_the_same_prompt and abs(usage.output - other.output) <= 1


def _joined_with_children(accounts: list[Twins], places: dict[str, Place]) -> list[Twins]:
    """A request's span may have other requests beneath it too, such as a subagent's."""
    children_of: dict[str, list[Twins]] = defaultdict(list)
    for each in accounts:
        children_of[places[each.key].within].append(each)
    gone: set[Twins] = set()
    for parent in sorted(accounts, key=lambda each: places[each.key].level, reverse=True):
        children = [child for child in children_of.get(parent.key, ()) if child not in gone]
        twin = next((child for child in children if _may_be_one(parent.request, child.request)), None)
        if len(children) > 1 and _is_their_sum(parent, children):
            gone.add(parent)
        elif twin:
            parent.absorb(twin)
            gone.add(twin)
    return [each for each in accounts if each not in gone]


def _is_their_sum(parent: Twins, children: list[Twins]) -> bool:
    usages = [child.request.usage for child in children if child.request.usage]
    in_all = total_usage(usages)
    return len(usages) > 1 and _counts(parent.request) == (in_all.prompt, in_all.output)


def _joined(
    requests: list[Twins], key: Callable[[Request], Hashable], join: Callable[[list[Twins]], list[Twins]]
) -> list[Twins]:
    """Applies `join` to each set of requests with one key. Those with no key stay as they are."""
    by_key: dict[Hashable, list[Twins]] = defaultdict(list)
    for each in requests:
        by_key[key(each.request)].append(each)
    joined = by_key.pop(None, [])
    for alike in by_key.values():
        joined += join(alike) if len(alike) > 1 else alike
    return joined


def _join_by_id(requests: list[Twins]) -> list[Twins]:
    """Some servers reuse their ids. A reporter then has one id twice, and counts and times tell them apart."""
    reporters = [reporter for each in requests for reporter in each.reporters]
    if len(set(reporters)) < len(reporters):
        return _joined(requests, _counts, _join_those_that_overlap)
    return _join_all(requests)


def _join_those_that_overlap(requests: list[Twins]) -> list[Twins]:
    distinct: list[Twins] = []
    for each in sorted(requests, key=_outermost_first):
        last = distinct[-1] if distinct else None
        if last and (each.start < last.end or last.reporters.isdisjoint(each.reporters)):
            last.absorb(each)
        else:
            distinct.append(each)
    return distinct


def _join_all(requests: list[Twins]) -> list[Twins]:
    for other in requests[1:]:
        requests[0].absorb(other)
    return requests[:1]


def _join_nested(requests: list[Twins]) -> list[Twins]:
    """Joins each request to one of other reporters that began before it and ended after it."""
    distinct = []
    begun: dict[frozenset[str], list[Twins]] = {}  # by their reporters, and then in the order of their ends
    for each in sorted(requests, key=_outermost_first):
        outer = _take_outer(each, begun)
        if outer:
            outer.absorb(each)
        else:
            distinct.append(each)
        waiting = outer or each
        insort(begun.setdefault(waiting.reporters, []), waiting, key=_END)
    return distinct


def _take_outer(inner: Twins, begun: dict[frozenset[str], list[Twins]]) -> Twins | None:
    """Takes the one that ends soonest, which leaves the longer ones for parallel requests."""
    for reporters, candidates in islice(reversed(begun.items()), _MOST_TRIED):
        if not reporters.isdisjoint(inner.reporters):
            continue
        for earliest_end in (inner.end, max(inner.end - _CLOCK_SLACK, inner.start + 1)):
            first = bisect_left(candidates, earliest_end, key=_END)
            for index in range(first, min(first + _MOST_TRIED, len(candidates))):
                if inner.start and _may_be_one(candidates[index].request, inner.request):
                    return candidates.pop(index)
    return None
