"""`waste`: the Token Waste Index of sessions that include their messages, as JSON and for the terminal."""

import logging
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from ci_bench.core.console import table
from ci_bench.core.errors import InputError
from ci_bench.core.progress import Progress
from ci_bench.core.session import Session
from ci_bench.core.text import clean, clean_name, counted
from ci_bench.parsing.reader import ReadOptions
from ci_bench.reading.files import read_files
from ci_bench.reading.waste_index import SessionWaste, Waste, cached_share_of_replay, compute_waste, total_waste

log = logging.getLogger(__name__)
_COLUMNS = ("Run", "Turns", "Naive", "Necessary", "Optimized", "Reduction", "Replay overhead", "Replay cached")


def measure_waste(
    paths: Sequence[str], format: str | None, keep: int, budget: int, workers: int, progress: Progress
) -> list[SessionWaste]:
    items = read_files(paths, ReadOptions(format, plain_messages=True), workers, progress).items
    results = []
    for session, file_stem in items:
        if not isinstance(session, Session) or not any(session.conversations):
            continue
        name = file_stem if file_stem and session.id_is_digest else session.id
        waste = compute_waste(session.conversations, keep, budget)
        results.append(SessionWaste(clean_name(name), waste, cached_share_of_replay(waste, session.usage)))
    if not results:
        names = ", ".join(paths[:3])
        raise InputError(f"there are no messages in {names}, only totals; pass the agent's full transcript or stream")
    if len(results) < len(items):
        log.info(
            "Skipped %s with only totals, since `waste` needs the messages", counted(len(items) - len(results), "run")
        )
    return results


def waste_document(sessions: list[SessionWaste], keep: int, budget: int) -> dict[str, object]:
    runs = [{"id": each.name, **_json_fields(each.waste), "replay_cached": each.replay_cached} for each in sessions]
    aggregate = _json_fields(total_waste(each.waste for each in sessions))
    return {"schema": 1, "keep": keep, "budget": budget, "runs": runs, "aggregate": aggregate}


def _json_fields(waste: Waste) -> dict[str, float]:
    names = ("turns", "naive", "necessary", "optimized", "reduction", "replay_overhead")
    return {name: getattr(waste, name) for name in names}


def render_waste(sessions: list[SessionWaste]) -> Iterator[RenderableType]:
    total = total_waste(each.waste for each in sessions)
    runs, replay = counted(len(sessions), "run"), _percent(total.replay_overhead)
    yield f"Of about {total.naive:,} tokens sent in {runs}, {replay} were replay: earlier messages, sent again."
    yield f"Trimming the transcript on each turn would send {_percent(total.reduction)} fewer tokens."
    rows = [*sessions, SessionWaste("Aggregate", total, None)] if len(sessions) > 1 else sessions
    yield from ("", table(_COLUMNS, map(_table_row, rows)), "")
    yield "These are estimated tokens. Naive sends the whole transcript each turn. Necessary sends each message once."
    yield "Optimized shortens old tool results (see --keep), and drops the oldest messages to fit (see --budget)."
    if any(each.replay_cached is not None for each in sessions):
        yield "Replay cached is the share of the replay that came from the prompt cache, often at a tenth of the price."


def _table_row(session: SessionWaste) -> list[str]:
    waste = session.waste
    counts = (waste.turns, waste.naive, waste.necessary, waste.optimized)
    shares = (waste.reduction, waste.replay_overhead, session.replay_cached)
    return [clean(session.name, 40), *(f"{count:,}" for count in counts), *map(_percent, shares)]


def _percent(share: float | None) -> str:
    return "—" if share is None else f"{share:.1f}%"
