"""The tool calls of a run, each counted once."""

from collections import Counter, defaultdict

from msgspec import structs

from ci_bench.model.session import ToolCall
from ci_bench.readers.telemetry.facts import Call, Node
from ci_bench.readers.telemetry.tree import Place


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
