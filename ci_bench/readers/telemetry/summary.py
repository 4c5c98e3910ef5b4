"""Makes a Session of a run's telemetry."""

from datetime import UTC, datetime, timedelta

from ci_bench.model.run import Outcome
from ci_bench.model.session import Session, Spend, ToolCall, Usage, price_tier_of
from ci_bench.readers.agents.marks import CLAUDE_SUBAGENT_TOOLS
from ci_bench.readers.reconciling import is_clearly_more, tokens_of
from ci_bench.readers.telemetry import calls, totals
from ci_bench.readers.telemetry.containers.plain import digest
from ci_bench.readers.telemetry.facts import CLAUDE_CODE, COPILOT, Call, Node, Request, Telemetry, Wrapper
from ci_bench.readers.telemetry.tree import Place, places_of
from ci_bench.readers.telemetry.twins import Twins, distinct_requests

_MILLISECOND = 10**6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def session_of(telemetry: Telemetry) -> Session:
    by_key = calls.without_repeats(telemetry.nodes)
    places = places_of(by_key)
    nodes = sorted(by_key.values(), key=lambda node: (node.start, node.key))
    requests = distinct_requests(_answered_requests(nodes, places, telemetry.agent), places)

    start, end = telemetry.period()
    session = Session(
        id=telemetry.session or _made_up_id(telemetry),
        id_is_digest=not telemetry.session,
        agent=telemetry.agent,
        agent_version=telemetry.version,
        started_at=_EPOCH + timedelta(milliseconds=start // _MILLISECOND) if start else None,
        outcome=_outcome(nodes, places),
        unread_fields=frozenset(telemetry.unread_fields),
    )
    if nodes:  # metrics do not show when the work ended
        session.duration_ms = round((end - start) / _MILLISECOND) or None
    if telemetry.agent == COPILOT:
        session.notes.add("copilot_cost")
    if telemetry.has_requests:
        _add_requests(session, requests)
        session.tools = _tool_calls(nodes, requests, places, telemetry.agent)
        _add_subagents(session, nodes, places)
    _add_totals(session, max(totals.of_metrics(telemetry.samples), totals.of_agents(nodes, places), key=tokens_of))
    return session


def _made_up_id(telemetry: Telemetry) -> str:
    """From the first request's span id, which is the same in every container and while the file grows."""
    nodes = list(telemetry.nodes.values())
    requests = [node for node in nodes if isinstance(node.work, Request)]
    firsts = [(node.is_an_event, node.start // _MILLISECOND, node.key) for node in requests or nodes]
    if firsts:
        return f"otel-{digest(min(firsts)[-1])}"
    samples = ((sample.start or sample.time, sample.series.id) for sample in telemetry.samples)
    return f"otel-{digest(min(samples, default=None))}"


def _answered_requests(nodes: list[Node], places: dict[str, Place], agent: str | None) -> list[Twins]:
    """A failed request without usage was not paid for. Claude Code's events and its spans each hold the whole run."""
    events: list[Twins] = []
    spans: list[Twins] = []
    for node in nodes:
        if isinstance(node.work, Request) and (node.work.usage or not node.failed):
            (events if node.is_an_event else spans).append(Twins(node, node.work, places[node.key]))
    if agent != CLAUDE_CODE:
        return events + spans
    return max(events, spans, key=lambda signal: sum((each.request.usage or Usage()).total for each in signal))


def _add_requests(session: Session, requests: list[Twins]) -> None:
    session.model_calls, session.spend = len(requests), []
    for twins in requests:
        request, share = twins.request, float(twins.is_a_subagents)
        session.spend.append(Spend(request.model, request.usage or Usage(), 1, request.cost, share, request.tiers))
        if request.usage is None:
            session.notes.add("missing_usage")
    if _lacks_cache_figures(requests):
        session.notes.add("no_cache_figures")

    turns = [each.request for each in requests if each.request.purpose == "turn" and not each.is_a_subagents]
    if turns:
        session.first_prompt_tokens = (turns[0].usage or Usage()).prompt or None
        session.loaded_tools = turns[0].loaded_tools
    session.price_tier = price_tier_of(session.spend)


def _lacks_cache_figures(requests: list[Twins]) -> bool:
    """A library that has them for one request of a provider leaves them out only where they are zero."""
    telling = {(each.reporters, each.request.provider) for each in requests if each.request.tells_of_cache}
    to_be_priced = (each for each in requests if each.request.usage and each.request.cost is None)
    return any((each.reporters, each.request.provider) not in telling for each in to_be_priced)


def _tool_calls(
    nodes: list[Node], requests: list[Twins], places: dict[str, Place], agent: str | None
) -> list[ToolCall] | None:
    """A client has no spans for tools, but may record the replies that ask for them."""
    if agent or any(isinstance(node.work, Call) for node in nodes):
        return calls.calls_that_ran(nodes, places)
    if not requests or any(each.request.asked_for is None for each in requests):
        return None
    return [call for each in requests for call in each.request.asked_for or ()]


def _add_subagents(session: Session, nodes: list[Node], places: dict[str, Place]) -> None:
    """A subagent is a tool call with requests beneath it. A client's spans alone do not show any."""
    if not (session.agent or any(isinstance(node.work, Call | Wrapper) for node in nodes)):
        return
    requests = [(node.work, places[node.key]) for node in nodes if isinstance(node.work, Request)]
    turns = [place for request, place in requests if request.purpose != "aside"]
    lanes: set[str] = set()
    for place in turns:
        while place.lane and place.lane not in lanes:
            lanes.add(place.lane)
            place = places[place.lane]
    session.subagents, session.depth = len(lanes), max((place.depth for place in turns), default=0)

    if session.agent == CLAUDE_CODE and not lanes:  # its events are not nested
        starts = [call for call in session.tools or () if call.name in CLAUDE_SUBAGENT_TOOLS and not call.failed]
        has_one = any(request.purpose == "subagent" for request, _ in requests)
        session.subagents = max(len(starts), int(has_one))
        session.depth = None if any(call.lane for call in starts) else min(session.subagents, 1)


def _add_totals(session: Session, stated: list[Spend]) -> None:
    """Lower totals are no fault: metrics lag, and an agent's totals may leave its subagents out."""
    requests = session.spend or []
    has_a_gap = bool(requests) and is_clearly_more(tokens_of(stated), tokens_of(requests))
    if has_a_gap:
        session.notes.add("totals_differ")

    if stated and not requests:
        session.spend = stated
        counts = [item.requests for item in stated]
        session.model_calls = sum(filter(None, counts)) if all(counts) else None
        session.price_tier = price_tier_of(stated)
    elif session.agent == CLAUDE_CODE and tokens_of(stated) > tokens_of(requests):
        session.spend = stated  # its metrics have the cache and the cost too
    elif has_a_gap:
        session.spend = [*requests, totals.shortfall(requests, stated)]
    else:
        return
    if not any(item.usage.cache_read or item.usage.cache_write or item.cost for item in stated):
        session.notes.add("no_cache_figures")


def _outcome(nodes: list[Node], places: dict[str, Place]) -> Outcome:
    """A span is written when it ends, so a killed agent leaves children whose parents never came."""
    agents = []
    for node in nodes:
        place = places[node.key]
        if place.has_an_agent:
            continue
        if isinstance(node.work, Wrapper) and node.work.is_an_agent and not place.depth:
            agents.append(node)
        elif node.work and node.needs_an_agent and place.lacks_its_root:
            return "incomplete"
    requests = [node for node in nodes if isinstance(node.work, Request)]
    for deciding in (agents, requests):
        if deciding and max(deciding, key=lambda node: node.end).failed:
            return "error"
    return "ok"
