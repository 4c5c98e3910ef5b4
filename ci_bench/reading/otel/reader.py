"""The Readers of telemetry. They sort a file's signals by agent and session, and join the files of one run."""

from collections import defaultdict
from collections.abc import Hashable, Iterator

from msgspec import structs

from ci_bench.core import size_limits
from ci_bench.core.errors import UnreadSpend
from ci_bench.core.session import Session
from ci_bench.parsing.grouping import group_by_shared_keys
from ci_bench.parsing.paths import strip_compression_suffix
from ci_bench.parsing.reader import FileDamage, SessionPart, Source
from ci_bench.parsing.values import Record, format_field_names
from ci_bench.reading.otel import ProtobufRecord, dialects
from ci_bench.reading.otel.conventions import first_string, may_change_price, parse_operation, unread_attributes
from ci_bench.reading.otel.metrics import is_known_metric, parse_samples
from ci_bench.reading.otel.operations import ModelRequest
from ci_bench.reading.otel.signals import DataPoint, Signal, Span, console_signals, copilot_signals, otlp_signals
from ci_bench.reading.otel.summary import Telemetry, build_session

_METRIC_DELAY = 10**8  # in nanoseconds: a metric stream starts only once its first request has ended


class TelemetryPart(SessionPart):
    telemetry: Telemetry
    folder: str | None  # only for a file that is a single export request. A folder of those is one run
    damage: FileDamage

    @classmethod
    def join(cls, parts: list["TelemetryPart"]) -> Iterator[Session]:
        for group in _attach_metrics(group_by_shared_keys(parts, _run_keys)):
            whole = _merge(group)
            if not whole.has_spend:
                continue
            if len(group) == 1:
                yield group[0].session
                continue
            session = build_session(whole)
            for part in group:
                session = part.damage.apply_to(session)
                session.unread_fields |= part.session.unread_fields
            yield session


class _TelemetryReader:
    """Its subclasses differ in how they decode a record."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._by_session: dict[tuple[str | None, str | None], Telemetry] = {}  # by agent and session id
        self._is_single_export: bool | None = None
        self._is_truncated = False

    def contents(self, damage: FileDamage) -> list[TelemetryPart]:
        found, folder = list(self._by_session.values()), self._export_folder()
        if not any(telemetry.has_spend for telemetry in found):
            if unread := {field for telemetry in found for field in telemetry.unread_fields}:
                names = format_field_names(unread)
                problem = f"the telemetry has {names}, but no model request that ci-bench recognises"
                raise UnreadSpend(f"{self._source.name}: no session: {problem}; see docs/telemetry.md")
            if folder is None:  # a single export may hold only the tool calls of a run, or its root span
                return []
        damage = structs.replace(damage, is_truncated=damage.is_truncated or self._is_truncated)
        shares = [share for telemetry in found for share in _split_by_conversation(telemetry)]
        return [TelemetryPart(damage.apply_to(build_session(share)), share, folder, damage) for share in shares]

    def _add_signals(self, signals: Iterator[Signal]) -> None:
        for signal in signals:
            telemetry = self._find_telemetry(signal)
            telemetry.resource_ids.add(signal.scope.resource_id)
            if isinstance(signal, DataPoint):
                _add_data_point(telemetry, signal)
            else:
                _add_span(telemetry, signal)

    def _find_telemetry(self, signal: Signal) -> Telemetry:
        agent, session_id = dialects.identify_session(signal)
        if (agent, session_id) not in self._by_session:
            version = first_string(signal.scope.resource, "service.version") if agent else None
            self._by_session[agent, session_id] = Telemetry(agent, session_id, version)
        return self._by_session[agent, session_id]

    def _export_folder(self) -> str | None:
        path = self._source.path
        if path and self._is_single_export and strip_compression_suffix(path).suffix not in (".jsonl", ".ndjson"):
            return str(path.absolute().parent)
        return None


class OtlpReader(_TelemetryReader):
    def add(self, record: Record, line: int) -> None:
        if isinstance(record, ProtobufRecord):
            self._is_single_export, self._is_truncated = not record.is_length_prefixed, record.is_truncated
        else:
            self._is_single_export = self._is_single_export is None  # only while there is one record
        self._add_signals(otlp_signals(record))


class ConsoleReader(_TelemetryReader):
    def add(self, record: Record, line: int) -> None:
        self._add_signals(console_signals(record))


class CopilotExportReader(_TelemetryReader):
    def add(self, record: Record, line: int) -> None:
        self._add_signals(copilot_signals(record))


def _add_data_point(telemetry: Telemetry, point: DataPoint) -> None:
    telemetry.samples.update(parse_samples(point))
    if not is_known_metric(point):
        _add_unread(telemetry, unread_attributes({point.name: point.value}))


def _add_span(telemetry: Telemetry, span: Span) -> None:
    if telemetry.agent == dialects.CLAUDE_CODE:
        operation = dialects.parse_claude_operation(span)
    else:
        operation = parse_operation(span)
        unread = unread_attributes(span.attributes, operation)
        _add_unread(telemetry, unread)
        telemetry.has_unread_tokens |= isinstance(operation, ModelRequest) and any(map(may_change_price, unread))
    if operation:
        telemetry.operations[operation.key] = operation
        operation.conversation_id = dialects.find_conversation_id(telemetry.agent, span)


def _add_unread(telemetry: Telemetry, fields: set[str]) -> None:
    if len(telemetry.unread_fields) < size_limits.BREAKDOWN_ENTRIES:
        telemetry.unread_fields |= fields


def _split_by_conversation(telemetry: Telemetry) -> list[Telemetry]:
    """Gives each trace to the session that its spans name. Metrics name none, so they count only if there is one."""
    ids_by_trace: dict[str, str] = {}
    for operation in sorted(telemetry.operations.values(), key=lambda each: each.start):
        if operation.conversation_id:
            ids_by_trace.setdefault(operation.trace_id, operation.conversation_id)
    ids = list(dict.fromkeys(ids_by_trace.values()))
    if not ids:
        return [telemetry]
    if len(ids) == 1:
        return [structs.replace(telemetry, session_id=ids[0])]
    shares = {id: structs.replace(telemetry, session_id=id, operations={}, samples=set()) for id in ids}
    for key, operation in telemetry.operations.items():
        shares[ids_by_trace.get(operation.trace_id, ids[0])].operations[key] = operation
    return list(shares.values())


def _run_keys(part: TelemetryPart) -> Iterator[Hashable]:
    """Parts that share any of these keys are one run."""
    telemetry = part.telemetry
    agent, session_id = telemetry.agent, telemetry.session_id
    if session_id and agent != dialects.COPILOT:  # each invocation of Copilot is a run of its own
        yield agent, session_id
        return
    if part.folder:
        yield agent, session_id, part.folder
    yield from {(agent, each.trace_id or each.key) for each in telemetry.operations.values()}
    yield from {(sample.stream.id, sample.start or sample.time) for sample in telemetry.samples}


def _attach_metrics(runs: list[list[TelemetryPart]]) -> list[list[TelemetryPart]]:
    """Metrics have no trace id. Those in separate files belong to what the same resource did at the same time."""
    wholes = [_merge(run) for run in runs]
    periods = [whole.period() for whole in wholes]
    by_resource: dict[Hashable, list[int]] = defaultdict(list)
    for index, whole in enumerate(wholes):
        if whole.operations:
            for resource_id in whole.resource_ids:
                by_resource[whole.agent, resource_id].append(index)

    def find_related(index: int) -> Iterator[int]:
        yield index
        whole, (start, end) = wholes[index], periods[index]
        if whole.operations or whole.session_id:
            return
        for resource_id in whole.resource_ids:
            for other in by_resource[whole.agent, resource_id]:
                if periods[other][0] <= end and start <= periods[other][1] + _METRIC_DELAY:
                    yield other

    groups = group_by_shared_keys(range(len(runs)), find_related)
    return [[part for index in group for part in runs[index]] for group in groups]


def _merge(parts: list[TelemetryPart]) -> Telemetry:
    if len(parts) == 1:
        return parts[0].telemetry
    whole = Telemetry(parts[0].telemetry.agent)
    for part in sorted(parts, key=lambda part: len(part.telemetry.operations)):  # the largest file's spans win
        whole.update(part.telemetry)
    return whole
