"""The export as text."""

import textwrap
from collections import defaultdict
from collections.abc import Iterator, Sequence

from rich.console import RenderableType

from ci_bench.render import figures, spend_words
from ci_bench.render.console import table
from ci_bench.summaries.snapshot import Gaps, JobRow, Role, Snapshot
from ci_bench.text.escape import clean_name
from ci_bench.text.phrases import counted

_FIGURES = ("Runs", "Median", "p90", "p90 ÷ median", "Streak", "Total", "Input", "Output", "Duration")
_SEE_SPEND = "These rows need not add up to the total. For sums that do, run `ci-bench spend`."


def snapshot_parts(snapshot: Snapshot) -> Iterator[RenderableType]:
    total = amount(snapshot.total_cost_usd, "no recorded cost")
    yield f"{snapshot.window_days} days to {snapshot.as_of}: {counted(snapshot.runs_in_window, 'run')}, {total}."
    merged = snapshot.cost_per_merged_pr
    if merged.median is not None:
        yield f"Median cost of a merged pull request: {amount(merged.median)}, over {merged.n:,}."
    if snapshot.models:
        yield from ("", _table(snapshot), "")
        yield textwrap.fill(_legend(snapshot), 110)
    yield from snapshot.notes
    if snapshot.runs_in_window:
        yield _SEE_SPEND


def amount(usd: float | None, unknown: str = "—") -> str:
    """In cents, unless it is less than ten of them."""
    if usd is None or 0 < usd < 0.1:
        return figures.figure("cost_usd", usd, unknown)
    return spend_words.money(usd)


def _table(snapshot: Snapshot) -> RenderableType:
    if len({row.repository for row in snapshot.jobs}) > 1:
        return table(("Model", "Job", "Repository", *_FIGURES), _rows_by_repository(snapshot), left=(0, 1, 2))
    rows = (
        [clean_name(model), clean_name(series), *_cells(role)]
        for model, entry in snapshot.models.items()
        for series, role in entry.roles.items()
    )
    return table(("Model", "Job", *_FIGURES), rows, left=(0, 1))


def _rows_by_repository(snapshot: Snapshot) -> Iterator[list[str]]:
    """Jobs of one name have a row together too, since each alone may be thin."""
    jobs: dict[tuple[str, str], list[JobRow]] = defaultdict(list)
    for row in snapshot.jobs:
        jobs[row.model, row.series].append(row)
    for model, entry in snapshot.models.items():
        for series, role in entry.roles.items():
            names = [clean_name(model), clean_name(series)]
            if len(jobs[model, series]) != 1:
                yield [*names, "(all)", *_cells(role)]
            for row in jobs[model, series]:
                yield [*names, clean_name(row.repository or "(none)"), *_cells(row.figures)]


def _cells(role: Role | None) -> list[str]:
    if role is None:
        return ["thin", *["—"] * (len(_FIGURES) - 1)]
    return [
        f"{role.runs:,}",
        amount(role.cost_usd.median),
        amount(role.cost_usd.p90),
        "—" if role.p90_to_median is None else f"{role.p90_to_median:.1f}×",
        "—" if role.longest_streak_above_p90 is None else f"{role.longest_streak_above_p90:,}",
        amount(role.total_cost_usd),
        figures.figure("input_tokens", role.input_tokens.median),
        figures.figure("output_tokens", role.output_tokens.median),
        figures.figure("duration_ms", role.duration_ms.median),
    ]


def _legend(snapshot: Snapshot) -> str:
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
    if gaps.unpriced_merges:
        notes.append(f"The cost of {counted(gaps.unpriced_merges, 'merged pull request')} is unknown.")
    return notes


def empty_history_notes(names: Sequence[str]) -> list[str]:
    return spend_words.scope_notes(spend_words.Gaps(empty_histories=names))
