"""Keeps the facts of each span, event and point, sorted by the agent and the session that they belong to."""

from collections.abc import Iterable

from ci_bench import size_limits
from ci_bench.readers.telemetry.containers.plain import Event, Point, Signal, Span, digest
from ci_bench.readers.telemetry.conventions import claude_code, metrics, spans, tokens
from ci_bench.readers.telemetry.conventions.attributes import name_in
from ci_bench.readers.telemetry.facts import CLAUDE_CODE, COPILOT, Call, Node, Request, Telemetry, Wrapper
from ci_bench.readers.telemetry.marks import COPILOT_SCOPE


class Collector:
    def __init__(self) -> None:
        self.by_session: dict[tuple[str | None, str | None], Telemetry] = {}

    def add(self, signal: Signal) -> None:
        telemetry = self._telemetry_for(signal)
        telemetry.processes.add(signal.origin.process)
        if isinstance(signal, Point):
            _add_point(telemetry, signal)
        elif telemetry.agent == CLAUDE_CODE:
            _add_claude_codes(telemetry, signal)
        elif isinstance(signal, Span):
            _add_span(telemetry, signal)
        else:
            _add_event(telemetry, signal)

    def _telemetry_for(self, signal: Signal) -> Telemetry:
        resource, agent, session = signal.origin.resource, None, None
        if claude_code.wrote(signal):
            agent, session = CLAUDE_CODE, name_in(signal.attributes, "session.id") or name_in(resource, "session.id")
        elif signal.origin.scope == COPILOT_SCOPE or resource.get("service.name") == "github-copilot":
            agent = COPILOT
        if (agent, session) not in self.by_session:
            version = name_in(resource, "service.version") if agent else None
            self.by_session[agent, session] = Telemetry(agent, session, version)
        return self.by_session[agent, session]


def _add_point(telemetry: Telemetry, point: Point) -> None:
    telemetry.samples.update(metrics.samples_in(point))
    if not metrics.is_known(point):
        _note_unread(telemetry, tokens.figures({point.name: point.value}))


def _add_span(telemetry: Telemetry, span: Span) -> None:
    work = spans.work_in(span)
    node = _node_of_span(span, work)
    node.needs_an_agent = isinstance(work, Call) or spans.needs_an_agent(span)
    if telemetry.agent == COPILOT:
        node.conversation = name_in(span.attributes, "gen_ai.conversation.id")
    telemetry.nodes[node.key] = node
    if isinstance(work, Request | Wrapper):
        _note_unread(telemetry, tokens.unknown_figures(span.attributes))
    else:
        _note_unread(telemetry, tokens.figures(span.attributes))


def _add_event(telemetry: Telemetry, event: Event) -> None:
    """The conventions let a library tell of a request in an event, beside its span or instead of it."""
    if spans.role_of(event.attributes) in ("request", "embedding"):
        request = spans.request_in(event.attributes, event.origin.scope)
        if request.usage:
            node = _node_of_event(event, request)
            telemetry.nodes[node.key] = node
            _note_unread(telemetry, tokens.unknown_figures(event.attributes))
            return
    _note_unread(telemetry, tokens.figures(event.attributes))


def _add_claude_codes(telemetry: Telemetry, signal: Span | Event) -> None:
    work = claude_code.work_in(signal)
    if isinstance(signal, Span):
        node = _node_of_span(signal, work)
        node.needs_an_agent = True
        node.is_its_parents_outcome = claude_code.kind_of(signal) == "tool.execution"
    elif work:
        node = _node_of_event(signal, work)
    else:
        return
    node.failed |= claude_code.has_failed(signal)
    telemetry.nodes[node.key] = node


def _node_of_span(span: Span, work: Request | Call | Wrapper | None) -> Node:
    own_id = span.id or digest(span.start, span.end, span.name, span.attributes)
    return Node(
        key=f"{span.trace}/{own_id}",
        trace=span.trace,
        parent=f"{span.trace}/{span.parent}" if span.parent else "",
        start=span.start,
        end=span.end,
        failed=span.failed or bool(span.attributes.get("error.type")),
        reporter=_reporter(span) if work else "",
        work=work,
    )


def _node_of_event(event: Event, work: Request | Call | Wrapper) -> Node:
    """An event has no id. Its time and its attributes tell it from others."""
    return Node(
        key=digest(event.time, event.attributes),
        trace=event.trace,
        start=event.time,
        end=event.time,
        reporter=digest(event.origin.scope, "events"),
        is_an_event=True,
        work=work,
    )


def _reporter(span: Span) -> str:
    """Where the container leaves the scope out, a library shows in how it names its spans and attributes."""
    if span.origin.scope:
        return digest(span.origin.scope)
    return digest(span.name.partition(" ")[0], sorted({name.partition(".")[0] for name in span.attributes}))


def _note_unread(telemetry: Telemetry, fields: Iterable[str]) -> None:
    if len(telemetry.unread_fields) < size_limits.BREAKDOWN_ENTRIES:
        telemetry.unread_fields.update(fields)
