from collections.abc import Iterator, Sequence
from pathlib import Path

import click
import numpy as np

from ci_bench import trace_stats
from ci_bench.escape import clean, for_log
from ci_bench.render import files
from ci_bench.trace_stats import Columns, FieldStats, Method, summarise

_BINS, _BAR = 10, 30
_LINES = (("n", "total"), ("mean", "stddev"), ("min", "p50", "p90", "p95", "p99", "max"))
_ATTRIBUTES = {"n": "count", "min": "minimum", "max": "maximum"}


@click.command("stats")
@click.argument("file")
@click.argument("fields", nargs=-1, required=True, metavar="FIELD...")
@click.option("--method", type=click.Choice(["nearest", "linear"], False), default="nearest", help="For percentiles.")
@click.option("--kind", help="Only events of this kind.")
@click.option("--lane", help="Only events in this lane.")
@click.option("--where", multiple=True, metavar="KEY=VALUE", help="Only events with this value; may be repeated.")
@click.option("--by", metavar="FIELD", help="Compare the groups of this field side by side.")
@click.option("--histogram", is_flag=True, help="Draw each distribution.")
@click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
def command(
    file: str,
    fields: tuple[str, ...],
    method: Method,
    kind: str | None,
    lane: str | None,
    where: tuple[str, ...],
    by: str | None,
    histogram: bool,
    as_json: bool,
) -> None:
    """Show the distribution of numeric fields in a JSONL trace or history.

    FILE may be - for standard input, and a FIELD may be a dotted path.
    """
    if not all("=" in condition for condition in where):
        raise click.BadParameter("write it as KEY=VALUE", param_hint="--where")
    conditions = [(key, value) for key, _, value in (condition.partition("=") for condition in where)]
    conditions += [(key, value) for key, value in (("kind", kind), ("lane", lane)) if value is not None]
    events = trace_stats.matching(trace_stats.stream_jsonl(None if file == "-" else Path(file)), conditions)
    groups = trace_stats.collect(events, fields, by)
    groups = {"": groups[""]} if by is None else {clean(name, 200): groups[name] for name in sorted(groups)}
    figures = {
        name: {field: _figures(summarise(field, values, method)) for field, values in columns.items()}
        for name, columns in groups.items()
    }
    if as_json:
        click.echo(files.as_json(figures[""] if by is None else figures))
        return
    for field in dict.fromkeys(fields):
        if not any(columns[field] for columns in groups.values()):
            click.echo(for_log(f"{field}: no values found"))
            continue
        click.echo(for_log(f"{field}:"))
        if by is None:
            for names in _LINES:
                click.echo("  " + " ".join(f"{name}={_plain(figures[''][field][name])}" for name in names))
        else:
            _side_by_side(by, {name: each[field] for name, each in figures.items()})
        if histogram:
            click.echo(for_log("\n".join(_histograms(groups, field))))


def _figures(stats: FieldStats) -> dict[str, float | None]:
    """With no values, a figure is unknown and not 0."""
    names = (name for line in _LINES for name in line)
    return {name: getattr(stats, _ATTRIBUTES.get(name, name)) if stats.count or name == "n" else None for name in names}


def _plain(value: float | None) -> str:
    """Six decimals, or more where that would leave under four digits; never an exponent."""
    if value is None or isinstance(value, int):
        return "—" if value is None else str(value)
    small = 0 < abs(value) < 0.0001
    return np.format_float_positional(value + 0.0, precision=4 if small else 6, fractional=not small, trim="0")


def _side_by_side(by: str, groups: dict[str, dict[str, float | None]]) -> None:
    from ci_bench.render.console import show, table

    rows = [[f"  {clean(name, 40)}", *map(_plain, figures.values())] for name, figures in groups.items()]
    show([table([f"  {clean(by)}", *(name for line in _LINES for name in line)], rows)])


def _histograms(groups: dict[str, Columns], field: str) -> Iterator[str]:
    """The groups share their bins, so that they can be compared."""
    filled: dict[str, Sequence[float]] = {name: columns[field] for name, columns in groups.items() if columns[field]}
    low, high = min(map(min, filled.values())), max(map(max, filled.values()))
    edges = np.unique(np.linspace(low, high, _BINS + 1)).tolist() if high > low else [low, high]
    labels = [_plain(float(f"{edge:.6g}")) for edge in edges]
    width = max(map(len, labels))
    for name, values in filled.items():
        counts = np.histogram(values, edges)[0].tolist()
        yield from [f"  {name}:"] if name else []
        for start, end, count in zip(labels, labels[1:], counts, strict=False):
            yield f"  {start:>{width}} to {end:>{width}} | {'█' * -(-count * _BAR // max(counts)):<{_BAR}} {count}"
