"""The export as text. The terminal and the HTML page share its table, legend and notes."""

import textwrap
from collections.abc import Iterator

from rich.console import RenderableType

from ci_bench.render import figures
from ci_bench.render.console import table
from ci_bench.summaries.snapshot import Gaps, Role, Snapshot
from ci_bench.text.escape import clean
from ci_bench.text.phrases import counted

COLUMNS = ("Model", "Role", "Runs", "Median", "p90", "p90 ÷ median", "Streak", "Total", "Input", "Output", "Duration")


def snapshot_parts(snapshot: Snapshot) -> Iterator[RenderableType]:
    total = figures.figure("cost_usd", snapshot.total_cost_usd, "no recorded cost")
    yield f"{snapshot.window_days} days to {snapshot.as_of}: {counted(snapshot.runs_in_window, 'run')}, {total}."
    merged = snapshot.cost_per_merged_pr
    if merged.median is not None:
        yield f"Median cost of a merged pull request: {figures.dollars(merged.median)}, over {merged.n:,}."
    if snapshot.models:
        yield from ("", table(COLUMNS, rows(snapshot), left=(0, 1)), "")
        yield textwrap.fill(legend(snapshot), 110)
    yield from snapshot.notes


def rows(snapshot: Snapshot) -> Iterator[list[str]]:
    for model, entry in snapshot.models.items():
        for name, role in entry.roles.items():
            yield [clean(model), clean(name), *_cells(role)]


def _cells(role: Role | None) -> list[str]:
    if role is None:
        return ["thin", *["—"] * (len(COLUMNS) - 3)]
    return [
        f"{role.runs:,}",
        figures.figure("cost_usd", role.cost_usd.median),
        figures.figure("cost_usd", role.cost_usd.p90),
        "—" if role.p90_to_median is None else f"{role.p90_to_median:.1f}×",
        "—" if role.longest_streak_above_p90 is None else f"{role.longest_streak_above_p90:,}",
        figures.figure("cost_usd", role.total_cost_usd),
        figures.figure("input_tokens", role.input_tokens.median),
        figures.figure("output_tokens", role.output_tokens.median),
        figures.figure("duration_ms", role.duration_ms.median),
    ]


def legend(snapshot: Snapshot) -> str:
    return (
        "Median and p90 are the cost of one run; a high ratio of the two is a long tail. Streak is the most runs in a "
        "row above p90. Input (uncached), output and duration are medians. "
        f'"thin" is fewer than {counted(snapshot.min_pair_runs, "run")} in the window.'
    )


def snapshot_notes(snapshot: Snapshot, gaps: Gaps) -> list[str]:
    notes = []
    all_models = len(snapshot.models) + gaps.models_left_out
    if not all_models:
        notes.append(f"The history holds no runs up to {snapshot.as_of}.")
    if gaps.models_left_out:
        notes.append(
            f"{gaps.models_left_out} of {all_models} models left out: fewer than {snapshot.min_model_runs} runs in all."
        )
    if gaps.unpriced_runs:
        notes.append(f"The cost of {counted(gaps.unpriced_runs, 'run')} is unknown, so sums are lower bounds.")
    return notes
