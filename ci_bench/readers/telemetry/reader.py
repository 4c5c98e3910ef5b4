"""The Readers of telemetry. They differ only in their container."""

from collections.abc import Iterator

from msgspec import structs

from ci_bench.errors import UnreadSpend
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.telemetry.collector import Collector
from ci_bench.readers.telemetry.containers import console, copilot, otlp
from ci_bench.readers.telemetry.containers.plain import Signal
from ci_bench.readers.telemetry.joining import TelemetryPart, parts_of
from ci_bench.readers.telemetry.marks import FromProtobuf
from ci_bench.readers.unpacking import without_packing_suffix
from ci_bench.readers.unread import named
from ci_bench.readers.values import Record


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
                problem = f"the telemetry has no model request in a known convention, though it has {named(unread)}"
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
            self._is_a_body, self._is_cut = not record.has_a_prefix, record.is_cut
        else:
            self._is_a_body = self._is_a_body is None  # only while there is one record
        super().add(record, line)

    def contents(self, damage: Damage) -> list[TelemetryPart]:
        return super().contents(structs.replace(damage, is_cut=damage.is_cut or self._is_cut))

    def _signals_in(self, record: Record) -> Iterator[Signal]:
        return otlp.signals_in(record)

    def _folder_of_bodies(self) -> str | None:
        path = self._source.path
        if path is None or not self._is_a_body or without_packing_suffix(path).suffix in (".jsonl", ".ndjson"):
            return None
        return str(path.absolute().parent)


class ConsoleReader(_Reader):
    def _signals_in(self, record: Record) -> Iterator[Signal]:
        return console.signals_in(record)


class CopilotReader(_Reader):
    def _signals_in(self, record: Record) -> Iterator[Signal]:
        return copilot.signals_in(record)
