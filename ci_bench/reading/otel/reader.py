"""The Readers of telemetry. They differ only in their container.

Keeps the facts of each span, event and point, sorted by the agent and the session that they belong to.

Finds the files that belong to one run.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from msgspec import structs

from ci_bench.core import size_limits
from ci_bench.core.errors import UnreadSpend
from ci_bench.core.session import Session
from ci_bench.parsing.archives import without_packing_suffix
from ci_bench.parsing.grouping import Groups, groups_sharing_a_key
from ci_bench.parsing.reader import Damage, Part, Source
from ci_bench.parsing.unread import format_field_names
from ci_bench.parsing.values import Record
from ci_bench.reading.otel import COPILOT_SCOPE, FromProtobuf
from ci_bench.reading.otel.attributes import figures, name_in, unknown_figures
from ci_bench.reading.otel.containers import (
    Event,
    Point,
    Signal,
    Span,
    console_signals,
    copilot_signals,
    digest,
    otlp_signals,
)
from ci_bench.reading.otel.conventions import (
    claude_work_in,
    has_failed,
    is_known,
    kind_of,
    needs_an_agent,
    request_in,
    role_of,
    samples_in,
    span_work_in,
    wrote,
)
from ci_bench.reading.otel.facts import CLAUDE_CODE, COPILOT, Call, Node, Request, Telemetry, Wrapper
from ci_bench.reading.otel.summary import session_of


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
        if wrote(signal):
            agent, session = CLAUDE_CODE, name_in(signal.attributes, "session.id") or name_in(resource, "session.id")
        elif signal.origin.scope == COPILOT_SCOPE or resource.get("service.name") == "github-copilot":
            agent = COPILOT
        if (agent, session) not in self.by_session:
            version = name_in(resource, "service.version") if agent else None
            self.by_session[agent, session] = Telemetry(agent, session, version)
        return self.by_session[agent, session]


def _add_point(telemetry: Telemetry, point: Point) -> None:
    telemetry.samples.update(samples_in(point))
    if not is_known(point):
        _note_unread(telemetry, figures({point.name: point.value}))


def _add_span(telemetry: Telemetry, span: Span) -> None:
    work = span_work_in(span)
    node = _node_of_span(span, work)
    node.needs_an_agent = isinstance(work, Call) or needs_an_agent(span)
    if telemetry.agent == COPILOT:
        node.conversation = name_in(span.attributes, "gen_ai.conversation.id")
    telemetry.nodes[node.key] = node
    if isinstance(work, Request | Wrapper):
        _note_unread(telemetry, unknown_figures(span.attributes))
    else:
        _note_unread(telemetry, figures(span.attributes))


def _add_event(telemetry: Telemetry, event: Event) -> None:
    """The conventions let a library tell of a request in an event, beside its span or instead of it."""
    if role_of(event.attributes) in ("request", "embedding"):
        request = request_in(event.attributes, event.origin.scope)
        if request.usage:
            node = _node_of_event(event, request)
            telemetry.nodes[node.key] = node
            _note_unread(telemetry, unknown_figures(event.attributes))
            return
    _note_unread(telemetry, figures(event.attributes))


def _add_claude_codes(telemetry: Telemetry, signal: Span | Event) -> None:
    work = claude_work_in(signal)
    if isinstance(signal, Span):
        node = _node_of_span(signal, work)
        node.needs_an_agent = True
        node.is_its_parents_outcome = kind_of(signal) == "tool.execution"
    elif work:
        node = _node_of_event(signal, work)
    else:
        return
    node.failed |= has_failed(signal)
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


_RECORDING_DELAY = 10**8  # in nanoseconds: a series starts only once its first request has ended


class TelemetryPart(Part):
    telemetry: Telemetry
    folder: str | None  # only a request body has one
    damage: Damage

    @classmethod
    def join(cls, parts: list["TelemetryPart"]) -> Iterator[Session]:
        for group in _with_their_metrics(groups_sharing_a_key(parts, _links)):
            yield from _sessions_of(group)


def parts_of(telemetry: Telemetry, folder: str | None, damage: Damage) -> list[TelemetryPart]:
    return [
        TelemetryPart(damage.noted_in(session_of(each)), each, folder, damage) for each in _by_conversation(telemetry)
    ]


def _by_conversation(telemetry: Telemetry) -> list[Telemetry]:
    """Copilot names its session only on some spans of each trace, and never on its metrics."""
    sessions_by_trace: dict[str, str] = {}
    for node in sorted(telemetry.nodes.values(), key=lambda node: node.start):
        if node.conversation:
            sessions_by_trace.setdefault(node.trace, node.conversation)
    sessions = list(dict.fromkeys(sessions_by_trace.values()))
    if len(sessions) <= 1:
        return [structs.replace(telemetry, session=sessions[0])] if sessions else [telemetry]
    shares = {each: structs.replace(telemetry, session=each, nodes={}, samples=set()) for each in sessions}
    for key, node in telemetry.nodes.items():
        shares[sessions_by_trace.get(node.trace, sessions[0])].nodes[key] = node
    return list(shares.values())


def _links(part: TelemetryPart) -> Iterator[Hashable]:
    """Parts that have any of these in common are one run."""
    telemetry = part.telemetry
    agent, session = telemetry.agent, telemetry.session
    if session and agent != COPILOT:  # each invocation of Copilot is a run of its own
        yield agent, session
        return
    if part.folder:
        yield agent, session, part.folder
    yield from {(agent, node.trace or node.key) for node in telemetry.nodes.values()}
    yield from {(sample.series.id, sample.start or sample.time) for sample in telemetry.samples}


def _with_their_metrics(linked: list[list[TelemetryPart]]) -> list[list[TelemetryPart]]:
    """Metrics have no trace. Where they lie apart, they belong to what the same process did at the same time."""
    wholes = [_merged(group) for group in linked]
    periods = [whole.period() for whole in wholes]
    by_process: dict[Hashable, list[int]] = defaultdict(list)
    for index, whole in enumerate(wholes):
        if whole.nodes:
            for process in whole.processes:
                by_process[whole.agent, process].append(index)

    groups = Groups(len(linked))
    for index, whole in enumerate(wholes):
        if whole.nodes or whole.session:
            continue
        start, end = periods[index]
        for process in whole.processes:
            for other in by_process[whole.agent, process]:
                if periods[other][0] <= end and start <= periods[other][1] + _RECORDING_DELAY:
                    groups.unite(index, other)
    return [[part for index in group for part in linked[index]] for group in groups.all()]


def _merged(group: list[TelemetryPart]) -> Telemetry:
    if len(group) == 1:
        return group[0].telemetry
    whole = Telemetry(group[0].telemetry.agent)
    for part in sorted(group, key=lambda part: len(part.telemetry.nodes)):  # the fullest form's spans stay
        whole.absorb(part.telemetry)
    return whole


def _sessions_of(group: list[TelemetryPart]) -> Iterable[Session]:
    whole = _merged(group)
    if not whole.has_spend:
        return []
    if len(group) == 1:
        return [group[0].session]
    session = session_of(whole)
    for part in group:
        session = part.damage.noted_in(session)
        session.unread_fields |= part.session.unread_fields
    return [session]


class _Reader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._collector = Collector()

    def add(self, record: Record, line: int) -> None:
        for signal in self._signals_in(record):
            self._collector.add(signal)

    def contents(self, damage: Damage) -> list[TelemetryPart]:
        found, folder = list(self._collector.by_session.values()), self._folder_of_bodies()
        if not any(telemetry.has_spend for telemetry in found):
            unread = {field for telemetry in found for field in telemetry.unread_fields}
            if unread:
                names = format_field_names(unread)
                problem = f"the telemetry has no model request in a known convention, though it has {names}"
                raise UnreadSpend(f"{self._source.name}: no session: {problem}")
            if folder is None:  # a body may hold only the tool calls of a run, or its root
                return []
        return [part for telemetry in found for part in parts_of(telemetry, folder, damage)]

    def _signals_in(self, record: Record) -> Iterator[Signal]:
        raise NotImplementedError

    def _folder_of_bodies(self) -> str | None:
        """The file's folder, if the file is the body of a single export request."""
        return None


class OtlpReader(_Reader):
    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._is_a_body: bool | None = None
        self._is_cut = False

    def add(self, record: Record, line: int) -> None:
        if isinstance(record, FromProtobuf):
            self._is_a_body, self._is_cut = not record.has_a_prefix, record.is_truncated
        else:
            self._is_a_body = self._is_a_body is None  # only while there is one record
        super().add(record, line)

    def contents(self, damage: Damage) -> list[TelemetryPart]:
        return super().contents(structs.replace(damage, is_truncated=damage.is_truncated or self._is_cut))

    def _signals_in(self, record: Record) -> Iterator[Signal]:
        return otlp_signals(record)

    def _folder_of_bodies(self) -> str | None:
        path = self._source.path
        if path is None or not self._is_a_body or without_packing_suffix(path).suffix in (".jsonl", ".ndjson"):
            return None
        return str(path.absolute().parent)


class ConsoleReader(_Reader):
    def _signals_in(self, record: Record) -> Iterator[Signal]:
        return console_signals(record)


class CopilotReader(_Reader):
    def _signals_in(self, record: Record) -> Iterator[Signal]:
        return copilot_signals(record)
