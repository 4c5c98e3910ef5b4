"""Builds a Session from the telemetry of one run.

Requests count first. The totals in metrics and agent spans stand in for requests that the files lack.
"""

from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta

from msgspec import Struct, field

from ci_bench.agents.claude.model_totals import drop_guessed_costs
from ci_bench.core.run import Outcome
from ci_bench.core.session import Session, Spend, ToolCall, Usage, count_tokens, find_price_tier, sum_usage
from ci_bench.parsing.totals import is_clearly_more, itemize_totals
from ci_bench.parsing.usage import split_prompt
from ci_bench.reading.otel import dialects
from ci_bench.reading.otel.metrics import MetricSample, metric_totals
from ci_bench.reading.otel.operations import (
    AgentSpan,
    Ancestry,
    ModelRequest,
    Operation,
    ToolExecution,
    distinct_requests,
    distinct_tool_calls,
    drop_nested_tool_duplicates,
    find_ancestries,
    model_family,
)
from ci_bench.reading.otel.signals import digest

_MILLISECOND = 10**6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Telemetry(Struct):
    """What is kept of one run, or of one file's share of it. Whatever was exported twice is held once."""

    agent: str | None = None
    session_id: str | None = None  # the agent's own
    version: str | None = None
    operations: dict[str, Operation] = field(default_factory=dict)
    samples: set[MetricSample] = field(default_factory=set)
    resource_ids: set[str] = field(default_factory=set)
    unread_fields: set[str] = field(default_factory=set)
    has_unread_tokens: bool = False  # on a request, so that its other tokens cannot be priced

    @property
    def has_spend(self) -> bool:
        for each in self.operations.values():
            if isinstance(each, ModelRequest) or (isinstance(each, AgentSpan) and each.usage):
                return True
        return any(sample.value for sample in self.samples)

    def period(self) -> tuple[int, int]:
        """Returns the first and the last time, or zeros. Metrics can outlast a run, so they are only a fallback."""
        times = [time for each in self.operations.values() if each.is_known for time in (each.start, each.end) if time]
        times = times or [time for sample in self.samples for time in (sample.start, sample.time) if time]
        return min(times, default=0), max(times, default=0)

    def update(self, other: "Telemetry") -> None:
        self.session_id = min(filter(None, (self.session_id, other.session_id)), default=None)
        self.version = self.version or other.version
        self.operations |= other.operations
        self.samples |= other.samples
        self.resource_ids |= other.resource_ids
        self.unread_fields |= other.unread_fields
        self.has_unread_tokens |= other.has_unread_tokens


def build_session(telemetry: Telemetry) -> Session:
    by_key = drop_nested_tool_duplicates(telemetry.operations)
    ancestries = find_ancestries(by_key)
    operations = sorted(by_key.values(), key=lambda each: (each.start, each.key))
    reported = [each for each in operations if isinstance(each, ModelRequest)]

    start, end = telemetry.period()
    session = Session(
        id=telemetry.session_id or _derive_id(telemetry),
        id_is_digest=not telemetry.session_id,
        agent=telemetry.agent,
        agent_version=telemetry.version,
        started_at=_to_datetime(start),
        ended_at=_to_datetime(end),
        outcome=_infer_outcome(operations, ancestries),
        notes=set(dialects.NOTES_BY_AGENT.get(telemetry.agent, ())),
        unread_fields=frozenset(telemetry.unread_fields),
    )
    if operations:  # metrics do not show when the work ended
        session.duration_ms = round((end - start) / _MILLISECOND) or None
    if reported:
        billed = [each for each in reported if each.usage or not each.failed]  # a failure without usage is free
        if telemetry.agent == dialects.CLAUDE_CODE:
            billed = dialects.choose_claude_requests(billed)
        requests = distinct_requests(billed, ancestries)
        _add_requests(session, requests)
        if telemetry.agent or any(isinstance(each, ToolExecution) for each in operations):
            session.tools = distinct_tool_calls(operations, ancestries)
        else:
            session.tools = _collect_requested_calls(requests)
        # A client's spans alone cannot show whether there were subagents.
        if telemetry.agent or any(isinstance(each, ToolExecution | AgentSpan) for each in operations):
            _add_subagents(session, reported, ancestries)
    _add_totals(session, max(metric_totals(telemetry.samples), _agent_totals(operations, ancestries), key=count_tokens))
    if telemetry.has_unread_tokens and any(item.cost is None for item in session.spend or ()):
        session.notes.add("unread_tokens")
    if telemetry.agent == dialects.CLAUDE_CODE and session.spend:
        session.spend = drop_guessed_costs(session.spend, {})
    return session


def _to_datetime(nanoseconds: int) -> datetime | None:
    return _EPOCH + timedelta(milliseconds=nanoseconds // _MILLISECOND) if nanoseconds else None


def _derive_id(telemetry: Telemetry) -> str:
    """Uses the first request's span id, which is the same in every encoding and while the file grows."""
    operations = list(telemetry.operations.values())
    if operations:
        requests = [each for each in operations if isinstance(each, ModelRequest)]
        first = min(requests or operations, key=lambda each: (each.is_log, each.start // _MILLISECOND, each.key))
        return f"otel-{digest(first.key)}"
    samples = ((sample.start or sample.time, sample.stream.id) for sample in telemetry.samples)
    return f"otel-{digest(min(samples, default=None))}"


def _infer_outcome(operations: list[Operation], ancestries: dict[str, Ancestry]) -> Outcome:
    """A span is exported when it ends, so a killed agent leaves children without their parents."""
    invocations = []
    for each in operations:
        ancestry = ancestries[each.key]
        if ancestry.has_agent:
            continue
        if isinstance(each, AgentSpan) and each.is_invocation and not ancestry.depth:
            invocations.append(each)
        elif each.is_known and each.expects_agent_span and ancestry.is_orphan:
            return "incomplete"
    requests = [each for each in operations if isinstance(each, ModelRequest)]
    for candidates in (invocations, requests):
        if candidates and max(candidates, key=lambda each: each.end).failed:
            return "error"
    return "ok"


def _add_requests(session: Session, requests: list[ModelRequest]) -> None:
    session.model_calls = len(requests)
    session.spend = list(map(_to_spend, requests))
    session.price_tier = find_price_tier(session.spend)
    if any(each.usage is None for each in requests):
        session.notes.add("missing_usage")
    if _lacks_cache_counts(requests):
        session.notes.add("no_cache_figures")

    first_turn = next((each for each in requests if each.purpose == "turn" and not each.is_subagent), None)
    if first_turn:
        session.first_prompt_tokens = (first_turn.usage or Usage()).prompt or None
        session.loaded_tools = first_turn.loaded_tools


def _to_spend(request: ModelRequest) -> Spend:
    usage, time = request.usage or Usage(), _to_datetime(request.start)
    return Spend(
        request.model, usage, 1, request.cost, float(request.is_subagent), request.tiers, time, request.provider
    )


def _lacks_cache_counts(requests: list[ModelRequest]) -> bool:
    """A library that reports the cache for one request to a provider omits it only where it is zero."""
    reporting = {(each.libraries, each.provider) for each in requests if each.reports_cache}
    unpriced = (each for each in requests if each.usage and each.cost is None)
    return any((each.libraries, each.provider) not in reporting for each in unpriced)


def _collect_requested_calls(requests: list[ModelRequest]) -> list[ToolCall] | None:
    """A client has no spans for tools, but may record the replies that call them."""
    if not requests or any(each.requested_calls is None for each in requests):
        return None
    return [call for each in requests for call in each.requested_calls or ()]


def _add_subagents(session: Session, requests: list[ModelRequest], ancestries: dict[str, Ancestry]) -> None:
    """A subagent is a tool execution with requests beneath it."""
    turns = [ancestries[each.key] for each in requests if each.purpose != "auxiliary"]
    lanes: set[str] = set()
    for ancestry in turns:
        while ancestry.lane and ancestry.lane not in lanes:
            lanes.add(ancestry.lane)
            ancestry = ancestries[ancestry.lane]
    session.subagents, session.depth = len(lanes), max((ancestry.depth for ancestry in turns), default=0)
    if session.agent == dialects.CLAUDE_CODE and not lanes:
        dialects.count_claude_subagents(session, requests)


def _agent_totals(operations: list[Operation], ancestries: dict[str, Ancestry]) -> list[Spend]:
    """Returns a lower bound: some agents' totals include their subagents', so only the outermost count."""
    candidates: dict[str, list[Spend]] = defaultdict(list)  # each may cover the same requests as another
    for each in operations:
        if isinstance(each, AgentSpan) and each.usage and not ancestries[each.key].has_totals:
            group = each.key if each.may_be_cumulative else each.library
            candidates[group].append(Spend(each.model, each.usage, requests=None, cost=each.cost))
    return max(candidates.values(), key=count_tokens, default=[])


def _add_totals(session: Session, totals: list[Spend]) -> None:
    """Lower totals are normal: metrics lag, and an agent's totals may leave its subagents out."""
    requests = session.spend or []
    has_gap = bool(requests) and is_clearly_more(count_tokens(totals), count_tokens(requests))
    if has_gap:
        session.notes.add("totals_differ")

    if totals and not requests:
        session.spend = totals
        counts = [item.requests for item in totals]
        session.model_calls = sum(filter(None, counts)) if all(counts) else None
        session.price_tier = find_price_tier(totals)
    elif session.agent == dialects.CLAUDE_CODE and count_tokens(totals) > count_tokens(requests):
        session.spend = itemize_totals(totals, requests)  # its metrics have the cache and the cost too
    elif has_gap:
        session.spend = [*requests, _missing_spend(requests, totals)]
    else:
        return
    if not any(item.usage.cache_read or item.usage.cache_write or item.cost for item in totals):
        session.notes.add("no_cache_figures")


def _missing_spend(requests: list[Spend], totals: list[Spend]) -> Spend:
    """Returns what the totals have beyond the requests. The requests stay, since totals often omit the cache."""
    counted, stated = sum_usage(requests), sum_usage(totals)
    extra, prompt = stated - counted, max(0, stated.prompt - counted.prompt)
    read = min(extra.cache_read, prompt)
    usage = split_prompt(prompt, extra.output, read, min(extra.cache_write, prompt - read))

    missing_tokens = Counter[str]()
    for sign, spend in ((1, totals), (-1, requests)):
        for item in spend:
            missing_tokens[model_family(item.model)] += sign * item.usage.total
    model = max(totals, key=lambda item: missing_tokens[model_family(item.model)]).model
    return Spend(model, usage, requests=None)
