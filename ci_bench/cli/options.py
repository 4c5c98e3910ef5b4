"""Options that several commands take, and what they open."""

import os
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, TypeVar

import click

from ci_bench import spelling
from ci_bench.history import open_history, open_monitor
from ci_bench.history.protocol import History
from ci_bench.measuring import measure
from ci_bench.run import Run
from ci_bench.thresholds import DEFAULT_FILE, Thresholds

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
FILE = click.Path(dir_okay=False, path_type=Path)
COUNT = click.IntRange(0, 10**9)
_PLACE = ("series", "task", "repository", "pull_request", "branch", "commit", "run_url")


def together(*options: Callable[[F], F]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def _date(context: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
    try:
        return spelling.moment(text) if text else None
    except ValueError as error:
        raise click.BadParameter(f"{text!r} {error}") from None


def _thresholds(context: click.Context, parameter: click.Parameter, path: Path | None) -> Thresholds:
    if path is None and not Path(DEFAULT_FILE).exists():
        if Path(DEFAULT_FILE).with_suffix(".yml").exists():
            click.echo(f"warning: thresholds.yml is not read; rename it {DEFAULT_FILE}, or pass --thresholds", err=True)
        return Thresholds()
    from ci_bench.thresholds_file import load_thresholds

    return load_thresholds(path or DEFAULT_FILE)


as_json = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
thresholds = click.option(
    "--thresholds", type=FILE, callback=_thresholds, help=f"[default: {DEFAULT_FILE} if there is one, else built in]"
)
baseline = click.option(
    "--baseline",
    metavar="HISTORY",
    default=".ci-bench/history.jsonl",
    envvar="CI_BENCH_BASELINE",
    show_envvar=True,
    help="A .jsonl file, a .csv file, git+URL#BRANCH or postgresql://...",
)
format = click.option("--format", metavar="NAME", help="Read every file as this format, instead of recognising it.")
reading = together(
    thresholds,
    format,
    click.option("--model", metavar="NAME", help="The model, where a file names none."),
    click.option("--date", metavar="DATE", callback=_date, help="The run's date, where a file has none."),
)
series = click.option("--series", metavar="NAME", help="The job whose runs are compared with each other.")
repository = click.option("--repository", metavar="OWNER/NAME", help="Keeps series apart in a shared history.")
place = together(
    series,
    click.option("--task", metavar="NAME", help="What the agent was asked; a suite pairs runs by it."),
    repository,
    click.option("--pull-request", metavar="NUMBER", type=COUNT, help="Its other runs stay out of its baseline."),
    click.option("--branch", metavar="NAME", help="The branch that the agent ran on."),
    click.option("--commit", metavar="SHA", help="The commit that the agent ran on."),
    click.option("--run-url", metavar="URL", help="The CI run; its other attempts stay out of the baseline."),
)
monitor = together(
    click.option("--monitor", metavar="URL", help="An Agent Monitor server; its token is CI_BENCH_MONITOR_TOKEN."),
    click.option("--monitor-cwd", "--cwd", metavar="PATH", help="Only its sessions in this working directory."),
    click.option(
        "--monitor-timeout", metavar="SECONDS", type=click.FloatRange(0.01, 3600), default=10, help="For a request."
    ),
)
window = together(
    click.option("--as-of", metavar="DATE", callback=_date, help="The window's last day, in UTC.  [default: today]"),
    click.option("--window-days", type=click.IntRange(1, 100_000), default=90, help="The window's length."),
    click.option("--min-pair-runs", type=COUNT, default=30, help="A model and role with fewer in the window is thin."),
    click.option("--min-model-runs", type=COUNT, default=100, help="A model with fewer runs in all is left out."),
    click.option("--github", is_flag=True, help="Ask GitHub which pull requests were merged; reads GITHUB_TOKEN."),
)


def progress(items: Iterable[T], total: int, doing: str, /) -> Iterable[T]:
    if total < 20 or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, doing, total, console=Console(stderr=True), transient=True)


def workers() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def measured(paths: Sequence[str], options: dict[str, Any]) -> list[Run]:
    reading = {name: options[name] for name in ("thresholds", "format", "model", "date")}
    return measure(paths, **reading, task_from_file=options.get("suite", False), workers=workers(), progress=progress)


def place_of(options: dict[str, Any]) -> dict[str, Any]:
    return {name: options[name] for name in _PLACE}


def history_at(location: str) -> History:
    return open_history(location, os.environ)


def monitor_of(options: dict[str, Any]) -> History:
    token = os.environ.get("CI_BENCH_MONITOR_TOKEN") or os.environ.get("DASHBOARD_TOKEN")
    return open_monitor(options["monitor"], token, options["monitor_cwd"], options["monitor_timeout"], progress)
