"""The export's table, which the terminal and the HTML page share."""

from collections.abc import Iterator

from ci_bench import units
from ci_bench.escape import clean
from ci_bench.snapshot import Snapshot

COLUMNS = ("Model", "Role", "Runs", "Median", "p90", "p90 ÷ median", "Streak", "Total", "Input", "Output", "Duration")


def rows(snapshot: Snapshot) -> Iterator[list[str]]:
    for model, entry in snapshot.models.items():
        for name, role in entry.roles.items():
            if role is None:
                yield [clean(model), clean(name), "thin", *["—"] * (len(COLUMNS) - 3)]
                continue
            yield [
                clean(model),
                clean(name),
                f"{role.runs:,}",
                units.figure("cost_usd", role.cost_usd.median),
                units.figure("cost_usd", role.cost_usd.p90),
                "—" if role.p90_to_median is None else f"{role.p90_to_median:.1f}×",
                units.figure("runs", role.longest_streak_above_p90),
                units.figure("cost_usd", role.total_cost_usd),
                units.figure("input_tokens", role.input_tokens.median),
                units.figure("output_tokens", role.output_tokens.median),
                units.figure("duration_ms", role.duration_ms.median),
            ]


def legend(snapshot: Snapshot) -> str:
    return (
        "Median and p90 are the cost of one run; a high ratio of the two is a long tail. Streak is the most runs in a "
        "row above p90. Input (uncached), output and duration are medians. "
        f'"thin" is fewer than {units.counted(snapshot.min_pair_runs, "run")} in the window.'
    )
