"""The likely causes of a change: what the runs since have that the runs before had not."""

from collections import Counter
from collections.abc import Callable

from ci_bench.judging.setup.splits import USUAL_RUNS
from ci_bench.model.run import Run
from ci_bench.model.setup import Differences, Split

_LAST_RUNS = 5  # versions change often, so only the runs just before the change count


def differences(run: Run, split: Split) -> Differences:
    usual, first = split.before[-USUAL_RUNS:], (*split.since[:1], run)
    return Differences(
        model=_replaced(usual[-_LAST_RUNS:], (run,), lambda each: each.model),
        version=_replaced(usual[-1:], first, lambda each: each.agent_version),
        tier=_replaced(usual[-_LAST_RUNS:], (run,), lambda each: each.price_tier or "standard"),
        tools=_new_tools(run, usual),
        servers=_new_servers(run, usual),
    )


def _replaced(
    before: list[Run], after: tuple[Run, ...], name_of: Callable[[Run], str | None]
) -> tuple[str, str] | None:
    old = Counter(filter(None, map(name_of, before)))
    new = next((name for name in map(name_of, after) if name and name not in old), None)
    if not old or new is None:
        return None
    return old.most_common(1)[0][0], new


def _new_tools(run: Run, before: list[Run]) -> list[str]:
    known = [other.loaded_tools for other in before if other.loaded_tools is not None]
    if not known:
        return []
    return sorted(set(run.loaded_tools or ()).difference(*known))


def _new_servers(run: Run, before: list[Run]) -> list[str]:
    """A server that has more tools than it ever had counts as new too."""
    known = [other.mcp_servers or {} for other in before if other.loaded_tools is not None]
    if not known:
        return []
    servers = (run.mcp_servers or {}).items()
    return [name for name, tools in servers if all(tools > other.get(name, -1) for other in known)]
