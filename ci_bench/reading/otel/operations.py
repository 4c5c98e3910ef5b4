"""What is kept of each span, how the spans nest, and which of them describe the same request or tool call.

Several libraries can report one request, such as a framework and the client that it calls. Two spans are duplicates
if they have the same response id. Without ids their figures must agree, and they must either be parent and child, or
come from different libraries with one lying within the time of the other. Equal token counts alone prove nothing.
"""

import re
from bisect import bisect_left, insort
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from itertools import islice
from operator import attrgetter
from typing import Literal

from msgspec import Struct, structs

from ci_bench.core.session import ToolCall, Usage, add_usages

_CLOCK_SLACK = 5_000_000  # in nanoseconds; JavaScript starts its spans on whole milliseconds
_MAX_CANDIDATES = 16  # of the libraries, and of each one's requests, so that matching takes linear time
_RELEASE_DATE = re.compile(r"-\d{4}-?\d\d-?\d\d$")
_END = attrgetter("end")


class Operation(Struct, kw_only=True, gc=False):
    """A span or log record, reduced to numbers, checksums, ids, and the names of models and tools.

    A span of no known kind is a plain Operation, which only shows how the others are nested.
    """

    key: str = ""
    parent_key: str = ""
    trace_id: str = ""
    start: int = 0
    end: int = 0
    failed: bool = False
    library: str = ""  # a digest that tells the instrumentation libraries apart
    is_log: bool = False
    expects_agent_span: bool = False  # its framework writes a span around the whole run
    sets_parent_status: bool = False  # if it failed, so did its parent
    conversation_id: str | None = None

    @property
    def is_known(self) -> bool:
        return type(self) is not Operation


class ModelRequest(Operation, kw_only=True):
    model: str | None
    usage: Usage | None
    cost: float | None = None
    response_id: str | None = None
    provider: str | None = None
    tiers: tuple[str, ...] = ()
    reports_cache: bool = True  # if `usage` has no cached tokens, there were none
    purpose: Literal["turn", "subagent", "auxiliary"] = "turn"  # an embedding, for one, is auxiliary
    loaded_tools: frozenset[str] | None = None
    requested_calls: tuple[ToolCall, ...] | None = None  # None if the reply was not recorded

    # Set by `distinct_requests`, which merges the duplicates into one.
    libraries: frozenset[str] = frozenset()
    depth: int = 0  # see Ancestry
    usage_duration: int = 0  # of the span whose usage counts

    @property
    def is_subagent(self) -> bool:
        return self.purpose == "subagent" or (self.purpose == "turn" and self.depth > 0)


class ToolExecution(Operation, kw_only=True):
    call: ToolCall
    call_id: str | None


class AgentSpan(Operation, kw_only=True):
    """A span around several requests, which may state their totals."""

    is_invocation: bool  # a whole run of the agent, as opposed to one step of it
    model: str | None = None
    usage: Usage | None = None
    cost: float | None = None
    may_be_cumulative: bool = False  # its totals may include those of an earlier agent


class Ancestry(Struct, frozen=True, gc=False):
    """What encloses a span."""

    lane: str = ""  # the key of the nearest tool execution. Requests within one are a subagent's
    depth: int = 0  # the number of tool executions
    enclosing_key: str = ""  # of the nearest request or tool execution, unless an agent began since
    request_depth: int = 0  # the number of requests
    has_agent: bool = False
    has_totals: bool = False
    is_orphan: bool = False  # the root of its trace is missing


def find_ancestries(operations: dict[str, Operation]) -> dict[str, Ancestry]:
    """In a file, children come before their parents, and some parents never come."""
    ancestries: dict[str, Ancestry] = {}
    for key in operations:
        chain: dict[str, Operation] = {}  # from the span upwards
        while key in operations and key not in ancestries and key not in chain:  # parents may form a cycle
            chain[key] = operations[key]
            key = operations[key].parent_key
        for each in reversed(chain.values()):
            if each.parent_key in ancestries:
                ancestries[each.key] = _extend_ancestry(operations[each.parent_key], ancestries[each.parent_key])
            else:
                ancestries[each.key] = Ancestry(is_orphan=bool(each.parent_key))
    return ancestries


def _extend_ancestry(parent: Operation, ancestry: Ancestry) -> Ancestry:
    if isinstance(parent, ModelRequest):
        return structs.replace(ancestry, enclosing_key=parent.key, request_depth=ancestry.request_depth + 1)
    if isinstance(parent, ToolExecution):
        return structs.replace(ancestry, enclosing_key=parent.key, lane=parent.key, depth=ancestry.depth + 1)
    if isinstance(parent, AgentSpan) and parent.usage:
        ancestry = structs.replace(ancestry, has_totals=True)
    if isinstance(parent, AgentSpan) and parent.is_invocation:
        ancestry = structs.replace(ancestry, enclosing_key="", has_agent=True)
    return ancestry


def drop_nested_tool_duplicates(operations: dict[str, Operation]) -> dict[str, Operation]:
    """Where two libraries wrap one call, the inner span stays only as a link between its parent and its children."""
    links = {}
    for key, inner in operations.items():
        outer = operations.get(inner.parent_key)
        if isinstance(inner, ToolExecution) and isinstance(outer, ToolExecution):
            ids_differ = inner.call_id and outer.call_id and inner.call_id != outer.call_id
            if inner.call.name == outer.call.name and not ids_differ:
                links[key] = Operation(key=key, parent_key=inner.parent_key)
    return operations | links


def distinct_tool_calls(operations: list[Operation], ancestries: dict[str, Ancestry]) -> list[ToolCall]:
    """Takes the operations in order of time. Some servers reuse ids, so an id counts as often as one library has it."""
    failed_keys = {each.parent_key for each in operations if each.sets_parent_status and each.failed}
    times_seen: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    calls = []
    for execution in operations:
        if not isinstance(execution, ToolExecution):
            continue
        call = execution.call
        if execution.call_id:
            by_library = times_seen[execution.call_id, call.name]
            is_new = by_library[execution.library] == max(by_library.values(), default=0)
            by_library[execution.library] += 1
            if not is_new:
                continue
        failed = call.failed or execution.key in failed_keys
        calls.append(structs.replace(call, lane=call.lane or ancestries[execution.key].lane, failed=failed))
    return calls


def distinct_requests(reported: list[ModelRequest], ancestries: dict[str, Ancestry]) -> list[ModelRequest]:
    """Returns copies of the requests with their duplicates merged in, in the order in which they began."""
    requests = [structs.replace(each) for each in sorted(reported, key=_outermost_first)]
    for each in requests:
        each.libraries = frozenset([each.library])
        each.depth = ancestries[each.key].depth
        each.usage_duration = each.end - each.start

    requests = _merge_with_children(requests, ancestries)
    requests = _merge_groups(requests, lambda request: request.response_id, _merge_same_id)
    if len({each.libraries for each in requests}) > 1:
        # The surest matches come first.
        requests = _merge_groups(requests, _token_counts, _merge_nested_in_time)
        requests = _merge_groups(requests, lambda each: each.usage and each.usage.prompt, _merge_nested_in_time)
        if any(each.usage is None for each in requests):
            requests = _merge_nested_in_time(requests)
    return sorted(requests, key=_outermost_first)


def model_family(model: str | None) -> str:
    """Returns a name that is the same for the requested model and the one that answered."""
    return _RELEASE_DATE.sub("", (model or "").lower().rpartition("/")[2]).replace(".", "-")


def _merge_with_children(requests: list[ModelRequest], ancestries: dict[str, Ancestry]) -> list[ModelRequest]:
    """A request's span may have other requests beneath it too, such as a subagent's."""
    children_by_key: dict[str, list[ModelRequest]] = defaultdict(list)
    for each in requests:
        children_by_key[ancestries[each.key].enclosing_key].append(each)
    dropped: set[str] = set()
    for parent in sorted(requests, key=lambda each: ancestries[each.key].request_depth, reverse=True):
        children = [child for child in children_by_key.get(parent.key, ()) if child.key not in dropped]
        duplicate = next((child for child in children if _may_be_duplicates(parent, child)), None)
        if len(children) > 1 and _equals_sum(parent, children):
            dropped.add(parent.key)
        elif duplicate:
            _merge_into(parent, duplicate)
            dropped.add(duplicate.key)
    return [each for each in requests if each.key not in dropped]


def _equals_sum(parent: ModelRequest, children: list[ModelRequest]) -> bool:
    usages = [child.usage for child in children if child.usage]
    total = add_usages(usages)
    return len(usages) > 1 and _token_counts(parent) == (total.prompt, total.output)


def _merge_groups(
    requests: list[ModelRequest],
    key: Callable[[ModelRequest], Hashable],
    merge: Callable[[list[ModelRequest]], list[ModelRequest]],
) -> list[ModelRequest]:
    """Applies `merge` to each group of requests with the same key. Those whose key is None stay as they are."""
    groups: dict[Hashable, list[ModelRequest]] = defaultdict(list)
    for each in requests:
        groups[key(each)].append(each)
    merged = groups.pop(None, [])
    for group in groups.values():
        merged += merge(group) if len(group) > 1 else group
    return merged


def _merge_same_id(requests: list[ModelRequest]) -> list[ModelRequest]:
    """Some servers reuse their ids. One library then has an id twice, and counts and times tell the requests apart."""
    libraries = [library for each in requests for library in each.libraries]
    if len(set(libraries)) < len(libraries):
        return _merge_groups(requests, _token_counts, _merge_overlapping)
    for other in requests[1:]:
        _merge_into(requests[0], other)
    return requests[:1]


def _merge_overlapping(requests: list[ModelRequest]) -> list[ModelRequest]:
    distinct: list[ModelRequest] = []
    for each in sorted(requests, key=_outermost_first):
        if distinct and (each.start < distinct[-1].end or distinct[-1].libraries.isdisjoint(each.libraries)):
            _merge_into(distinct[-1], each)
        else:
            distinct.append(each)
    return distinct


def _merge_nested_in_time(requests: list[ModelRequest]) -> list[ModelRequest]:
    """Merges each request into one from other libraries that began before it and ended after it."""
    distinct = []
    started: dict[frozenset[str], list[ModelRequest]] = {}  # by their libraries, and then sorted by their ends
    for each in sorted(requests, key=_outermost_first):
        outer = _pop_enclosing(each, started)
        if outer:
            _merge_into(outer, each)
        else:
            distinct.append(each)
        kept = outer or each
        insort(started.setdefault(kept.libraries, []), kept, key=_END)
    return distinct


def _pop_enclosing(inner: ModelRequest, started: dict[frozenset[str], list[ModelRequest]]) -> ModelRequest | None:
    """Takes the match that ends soonest, which leaves the longer ones for parallel requests."""
    for libraries, candidates in islice(reversed(started.items()), _MAX_CANDIDATES):
        if not libraries.isdisjoint(inner.libraries):
            continue
        for earliest_end in (inner.end, max(inner.end - _CLOCK_SLACK, inner.start + 1)):
            first = bisect_left(candidates, earliest_end, key=_END)
            for index in range(first, min(first + _MAX_CANDIDATES, len(candidates))):
                if inner.start and _may_be_duplicates(candidates[index], inner):
                    return candidates.pop(index)
    return None


def _may_be_duplicates(one: ModelRequest, other: ModelRequest) -> bool:
    if one.response_id and other.response_id:
        return one.response_id == other.response_id
    if one.usage and other.usage:  # libraries spell a model's name in many ways, so the counts decide
        return _counts_agree(one.usage, other.usage)
    family, other_family = model_family(one.model), model_family(other.model)
    return family.endswith(other_family) or other_family.endswith(family)


def _counts_agree(one: Usage, other: Usage) -> bool:
    """OpenLLMetry counts one token too many in a stream, and a library may leave the cached tokens out."""
    has_same_prompt = one.prompt in (other.prompt, other.input) or other.prompt == one.input
    return has_same_prompt and abs(one.output - other.output) <= 1


def _merge_into(kept: ModelRequest, duplicate: ModelRequest) -> None:
    """Takes each figure from the more reliable of the two, and fills its gaps from the other."""
    better, worse = sorted((kept, duplicate), key=_reliability, reverse=True)
    usage = better.usage
    if usage and worse.usage:
        usage = structs.replace(
            usage,
            cache_write_1h=max(usage.cache_write_1h, worse.usage.cache_write_1h),
            web_searches=max(usage.web_searches, worse.usage.web_searches),
        )
    kept.usage, kept.usage_duration = usage, better.usage_duration
    kept.provider, kept.purpose = better.provider, better.purpose
    kept.model = better.model or worse.model
    kept.cost = better.cost or worse.cost
    kept.response_id = better.response_id or worse.response_id
    kept.tiers = better.tiers or worse.tiers
    kept.reports_cache = better.reports_cache or worse.reports_cache
    kept.loaded_tools = better.loaded_tools or worse.loaded_tools
    kept.requested_calls = worse.requested_calls if better.requested_calls is None else better.requested_calls

    kept.start, kept.end = min(kept.start, duplicate.start), max(kept.end, duplicate.end)
    kept.depth = max(kept.depth, duplicate.depth)  # a client's span may be in a trace of its own
    if len(kept.libraries) < _MAX_CANDIDATES:
        kept.libraries |= duplicate.libraries


def _reliability(request: ModelRequest) -> tuple[bool, bool, int, int, int, int]:
    """Prefers the span that knows most about the cache and the prompt, and then the innermost, nearest to the API."""
    usage = request.usage or Usage()
    cached = usage.cache_read + usage.cache_write
    return usage.prompt > 0, usage.output > 0, cached, usage.prompt, -request.usage_duration, -usage.output


def _outermost_first(request: ModelRequest) -> tuple[int, int, str]:
    return request.start, -request.end, request.key


def _token_counts(request: ModelRequest) -> tuple[int, int] | None:
    return (request.usage.prompt, request.usage.output) if request.usage else None
