"""Finds the files that belong to one run."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator

from msgspec import structs

from ci_bench.model.session import Session
from ci_bench.readers.format import Damage, Part
from ci_bench.readers.grouping import Groups, groups_sharing_a_key
from ci_bench.readers.telemetry.facts import COPILOT, Telemetry
from ci_bench.readers.telemetry.summary import session_of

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
