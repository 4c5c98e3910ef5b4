"""The Token Waste Index, as JSON and for the terminal."""

from collections.abc import Iterator

from rich.console import RenderableType

from ci_bench.measuring.waste import SessionWaste, Waste, total_waste
from ci_bench.render.console import table
from ci_bench.text.escape import clean

_COLUMNS = ("Run", "Turns", "Naive", "Necessary", "Optimized", "Reduction", "Replay overhead", "Replay cached")


def waste_document(sessions: list[SessionWaste], keep: int, budget: int) -> dict[str, object]:
    runs = [{"id": each.name, **_figures(each.waste), "replay_cached": each.replay_cached} for each in sessions]
    aggregate = _figures(total_waste(each.waste for each in sessions))
    return {"schema": 1, "keep": keep, "budget": budget, "runs": runs, "aggregate": aggregate}


def _figures(waste: Waste) -> dict[str, float]:
    names = ("turns", "naive", "necessary", "optimized", "reduction", "replay_overhead")
    return {name: getattr(waste, name) for name in names}


def waste_parts(sessions: list[SessionWaste]) -> Iterator[RenderableType]:
    aggregate = SessionWaste("Aggregate", total_waste(each.waste for each in sessions), None)
    yield table(_COLUMNS, map(_row, [*sessions, aggregate]))
    yield "These are estimated tokens, not dollars."
    if any(each.replay_cached is not None for each in sessions):
        yield "Replay cached is the share of the replay that the prompt cache already discounted, often to a tenth."


def _row(session: SessionWaste) -> list[str]:
    waste = session.waste
    counts = (waste.turns, waste.naive, waste.necessary, waste.optimized)
    shares = (waste.reduction, waste.replay_overhead, session.replay_cached)
    return [clean(session.name, 40), *(f"{count:,}" for count in counts), *map(_percent, shares)]


def _percent(share: float | None) -> str:
    return "—" if share is None else f"{share:.1f}%"
