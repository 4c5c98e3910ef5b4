"""Makes a Session of a run's telemetry.

The tool calls of a run, each counted once.

The totals that metrics and agents' spans state. They stand in for requests that the file lacks.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from itertools import pairwise

from msgspec import structs

from ci_bench.agents.claude import CLAUDE_SUBAGENT_TOOLS
from ci_bench.core.run import Outcome
from ci_bench.core.session import Session, Spend, ToolCall, Usage, price_tier_of, usage_in
from ci_bench.parsing.usage import is_clearly_more, tokens_of, with_cache_taken_out
from ci_bench.reading.otel.containers import digest
from ci_bench.reading.otel.duplicates import Twins, distinct_requests, model_family
from ci_bench.reading.otel.facts import (
    CLAUDE_CODE,
    COPILOT,
    Call,
    Node,
    Place,
    Quantity,
    Request,
    Sample,
    Series,
    Telemetry,
    Wrapper,
    places_of,
)


def without_repeats(nodes: dict[str, Node]) -> dict[str, Node]:
    """Where two libraries wrap one call, the inner span stays only as a link between its parent and its children."""
    repeats = {}
    for key, node in nodes.items():
        parent = nodes.get(node.parent)
        if parent and isinstance(node.work, Call) and isinstance(parent.work, Call):
            inner, outer = node.work, parent.work
            if inner.call.name == outer.call.name and (inner.id == outer.id or not (inner.id and outer.id)):
                repeats[key] = structs.replace(node, work=None)
    return nodes | repeats


def calls_that_ran(nodes: list[Node], places: dict[str, Place]) -> list[ToolCall]:
    """Takes the nodes in order of time. Some servers reuse ids, so an id counts as often as one reporter has it."""
    # Claude Code tells of a failure in a span within the call's own.
    with_a_failed_part = {node.parent for node in nodes if node.is_its_parents_outcome and node.failed}
    times_seen: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    calls = []
    for node in nodes:
        if not isinstance(node.work, Call):
            continue
        call = node.work.call
        if node.work.id:
            by_reporter = times_seen[node.work.id, call.name]
            is_new = by_reporter[node.reporter] == max(by_reporter.values(), default=0)
            by_reporter[node.reporter] += 1
            if not is_new:
                continue
        failed = call.failed or node.key in with_a_failed_part
        calls.append(structs.replace(call, lane=call.lane or places[node.key].lane, failed=failed))
    return calls


def of_metrics(samples: Iterable[Sample]) -> list[Spend]:
    """Where several libraries measure one model, the one that saw most counts."""
    by_series: dict[Series, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_series[sample.series].append(sample)
    sums: dict[tuple[str, str | None, bool, tuple[str, ...]], dict[Quantity, float]] = defaultdict(dict)
    for series in sorted(by_series, key=lambda series: series.id):
        figures = sums[series.reporter, series.model, series.is_a_subagents, series.tiers]
        figures[series.quantity] = figures.get(series.quantity, 0) + _sum_of(series, by_series[series])

    by_model: dict[str, dict[str, list[Spend]]] = defaultdict(lambda: defaultdict(list))
    for (reporter, model, is_a_subagents, tiers), figures in sums.items():
        requests = round(figures.get("requests", 0)) or None
        spend = Spend(model, _usage(figures), requests, figures.get("cost"), float(is_a_subagents), tiers)
        by_model[model_family(model)][reporter].append(spend)
    return [spend for by_reporter in by_model.values() for spend in max(by_reporter.values(), key=_fullness)]


def _sum_of(series: Series, samples: list[Sample]) -> float:
    samples = sorted(samples, key=lambda sample: (sample.start, sample.time, sample.value))
    if series.is_delta:
        return sum(sample.value for sample in samples)
    # A cumulative series begins again from zero where it gets a new start time, or falls.
    finals = [each for each, later in pairwise(samples) if later.start != each.start or later.value < each.value]
    counted: list[Sample] = []
    for final in [*finals, samples[-1]]:
        # Each exporter of a process keeps its own copy of a series, with a start time of its own.
        is_a_copy = series.has_one_writer and counted and counted[-1].start < final.start < counted[-1].time
        if is_a_copy:
            counted[-1] = max(counted[-1], final, key=lambda sample: sample.value)
        else:
            counted.append(final)
    return sum(sample.value for sample in counted)


def _usage(figures: dict[Quantity, float]) -> Usage:
    counts = Counter({quantity: round(value) for quantity, value in figures.items()})
    if "prompt" in counts:
        return with_cache_taken_out(counts["prompt"], counts["output"], counts["cache_read"], counts["cache_write"])
    return Usage(counts["input"], counts["output"], counts["cache_read"], counts["cache_write"])


def _fullness(spend: list[Spend]) -> tuple[int, int, bool]:
    return tokens_of(spend), sum(item.usage.cache_read for item in spend), any(item.cost for item in spend)


def of_agents(nodes: Iterable[Node], places: dict[str, Place]) -> list[Spend]:
    """A lower bound: some agents' totals include their subagents', so only the outermost count."""
    accounts: dict[str, list[Spend]] = defaultdict(list)  # each may cover the same requests as another
    for node in nodes:
        work = node.work
        if isinstance(work, Wrapper) and work.usage and not places[node.key].has_totals:
            account = node.key if work.may_include_earlier else node.reporter
            accounts[account].append(Spend(work.model, work.usage, requests=None, cost=work.cost))
    return max(accounts.values(), key=tokens_of, default=[])


def shortfall(requests: list[Spend], totals: list[Spend]) -> Spend:
    """What the totals have beyond the requests. The requests stay, since totals often lack the cache figures."""
    counted, stated = usage_in(requests), usage_in(totals)
    more, prompt = stated - counted, max(0, stated.prompt - counted.prompt)
    read = min(more.cache_read, prompt)
    usage = with_cache_taken_out(prompt, more.output, read, min(more.cache_write, prompt - read))

    lacking = Counter[str]()
    for sign, spend in ((1, totals), (-1, requests)):
        for item in spend:
            lacking[model_family(item.model)] += sign * item.usage.total
    model = max(totals, key=lambda item: lacking[model_family(item.model)]).model
    return Spend(model, usage, requests=None)


_MILLISECOND = 10**6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def session_of(telemetry: Telemetry) -> Session:
    by_key = without_repeats(telemetry.nodes)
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
    _add_totals(session, max(of_metrics(telemetry.samples), of_agents(nodes, places), key=tokens_of))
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
        return calls_that_ran(nodes, places)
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
        session.spend = [*requests, shortfall(requests, stated)]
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
