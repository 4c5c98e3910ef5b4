"""Options that several commands share, and helpers that turn their values into objects.

A group of options reaches its command as one typed argument.
"""

import functools
import inspect
import os
import shutil
import sys
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click
from msgspec import Struct, structs

from ci_bench.cli import refuse_options
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.thresholds import DEFAULT_FILE
from ci_bench.core import parse
from ci_bench.core.place import Place
from ci_bench.github import files_on_github
from ci_bench.history import is_table, open_history, open_monitor
from ci_bench.history.store import CombinedHistory, History
from ci_bench.reading.csv_history import CsvHistory
from ci_bench.reading.guard_records import GuardRecords, load_guards, records_folder
from ci_bench.reading.sources import SessionFiles

if TYPE_CHECKING:
    from ci_bench.check.diff.read import OpenChange
    from ci_bench.check.output.files import OutputFiles

T = TypeVar("T")
Function = Callable[..., None]
Decorator = Callable[[Function], Function]

FILE = click.Path(dir_okay=False, path_type=Path)
COUNT = click.IntRange(0, 10**9)
COUNT.name = "number"  # for the error "is not a valid ..."
READING_OPTIONS = ("--format", "--model", "--date", "--passed")  # they apply only to runs that are read from files
_DEFAULT_HISTORY = ".ci-bench/history.jsonl"
_HISTORY_HELP = "The history of past runs: a .jsonl or .csv file, git+URL#BRANCH or a postgresql:// URL."
_MIN_PROGRESS_ITEMS = 20


def usable_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def terminal_is_narrower_than(columns: int) -> bool:
    return sys.stdout.isatty() and shutil.get_terminal_size().columns < columns


def progress_bar(items: Iterable[T], total: int, description: str, /) -> Iterable[T]:
    if total < _MIN_PROGRESS_ITEMS or not sys.stderr.isatty():
        return items
    from rich.console import Console
    from rich.progress import track

    return track(items, description, total, console=Console(stderr=True), transient=True)


class _LinesParamType(click.types.StringParamType):
    """Splits a variable into lines. Click would split it at spaces, which a path may contain."""

    def split_envvar_value(self, rv: str) -> list[str]:
        return [line.strip() for line in rv.splitlines() if line.strip()]


def group(argument: str, build: Callable[..., object], *options: Decorator) -> Decorator:
    """Adds the options to a command, and passes it `build(their values)` as the single `argument`."""
    names = list(inspect.signature(build).parameters)

    def decorate(command: Function) -> Function:
        @functools.wraps(command)
        def call_with_group(**values: object) -> None:
            built = build(**{name: values.pop(name) for name in names if name in values})
            command(**values, **{argument: built})

        decorated: Function = call_with_group
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


def parse_date(context: click.Context, parameter: click.Parameter, text: str | None) -> datetime | None:
    try:
        return parse.time(text) if text else None
    except ValueError as error:
        raise click.BadParameter(f"{text!r} {error}") from None


def parse_usd(context: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    try:
        usd = None if text is None else parse.number(text, mark=None)
    except ValueError as error:
        raise click.BadParameter(f"{text!r} {error}") from None
    if usd is not None and usd <= 0:
        raise click.BadParameter("give an amount above 0")
    return usd


def _parse_passed(context: click.Context, parameter: click.Parameter, text: str | None) -> bool | None:
    try:
        return parse.passed(text or "")
    except ValueError as error:
        raise click.BadParameter(f"{text!r} {error}") from None


def _thresholds_source(context: click.Context, parameter: click.Parameter, name: str | None) -> ThresholdsSource:
    if name == "":  # probably an unset variable; the built-in values must not apply unnoticed
        raise click.BadParameter("the name is empty; name a file, or leave the option out")
    return _find_thresholds(name)


def _find_thresholds(name: str | None) -> ThresholdsSource:
    # The policy's token comes last, so that it is sent only for a file that the job's own cannot read.
    tokens = [os.environ.get(variable) for variable in ("GITHUB_TOKEN", "GH_TOKEN", "CI_BENCH_BASELINE_TOKEN")]
    return ThresholdsSource(named=name, remote_file_at=files_on_github(os.environ.get("GITHUB_API_URL"), tokens))


as_json = click.option("--json", "as_json", is_flag=True, help="Print only JSON.")
thresholds = click.option(
    "--thresholds",
    metavar="FILE",
    callback=_thresholds_source,
    help=f"The file with your limits, budgets and prices.  [default: {DEFAULT_FILE} if there is one]",
)
thresholds_ref = click.option(
    "--thresholds-ref", metavar="REF", help="Read thresholds.yaml at this git ref, such as the target branch."
)
_baseline = functools.partial(
    click.option, "--baseline", metavar="HISTORY", envvar="CI_BENCH_BASELINE", show_envvar=True
)
baseline = _baseline(default=_DEFAULT_HISTORY, help=_HISTORY_HELP)
baselines = _baseline(
    "baselines", type=_LinesParamType(), multiple=True, default=[_DEFAULT_HISTORY], help=f"{_HISTORY_HELP} Repeatable."
)
format = click.option("--format", metavar="NAME", help="The format of the files, if it is not detected correctly.")
series = click.option("--series", metavar="NAME", help="The job's name. Only runs of the same job are compared.")
task = click.option("--task", metavar="NAME", help="The task's name. Comparisons pair runs of the same task.")
passed = click.option(
    "--passed", metavar="true|false", callback=_parse_passed, help="Whether the work succeeded, by your own test."
)
repository = click.option("--repository", metavar="OWNER/NAME", help="The repository, if several share a history.")
default_branch = click.option(
    "--default-branch", metavar="NAME", help="The repository's default branch.  [default: main or master]"
)
suite = click.option("--suite", is_flag=True, help="Take each run's task from the name of its file.")


def thresholds_at_ref(thresholds: ThresholdsSource, ref: str | None) -> ThresholdsSource:
    """Applies `--thresholds-ref`."""
    if ref is None:
        return thresholds
    from ci_bench.check.diff.local import local_committed_files

    return structs.replace(thresholds, folder=Path.cwd(), repository=local_committed_files(ref))


def read_guard_records(paths: Sequence[str] = (), series: str | None = None) -> GuardRecords:
    return load_guards(records_folder(os.environ), paths, series)


def history_at(location: str) -> History:
    location = location.strip("\r\n")
    if not is_table(location):
        return open_history(location, os.environ)
    given = click.get_current_context().params  # a table is mapped and priced by the command's own thresholds
    thresholds = given.get("thresholds") or _find_thresholds(None)
    return CsvHistory(location, thresholds_at_ref(thresholds, given.get("thresholds_ref")))


def histories_at(locations: Sequence[str]) -> CombinedHistory:
    return CombinedHistory([history_at(location) for location in dict.fromkeys(locations)], progress_bar)


_PLACE_OPTIONS = (
    series,
    task,
    repository,
    click.option("--pull-request", metavar="NUMBER", type=COUNT, help="The pull request that the agent ran for."),
    click.option("--changed-lines", metavar="N", type=COUNT, help="The lines that the pull request adds and deletes."),
    click.option("--branch", metavar="NAME", help="The branch that the agent ran on."),
    default_branch,
    click.option("--commit", metavar="SHA", help="The commit that the agent ran on."),
    click.option("--run-url", metavar="URL", help="The address of the CI run that the agent ran in."),
)
place = group("place", Place, *_PLACE_OPTIONS, passed)
place_before_run = group("place", Place, *_PLACE_OPTIONS)


def _make_change_opener(diff: str | None, workflow: str | None) -> "OpenChange | None":
    if diff is None:
        refuse_options("--workflow", because="without --diff")
        return None
    from ci_bench.check.diff.local import local_change

    return functools.cache(functools.partial(local_change, diff, Path(workflow).as_posix() if workflow else None))


diff = group(
    "change",
    _make_change_opener,
    click.option("--diff", metavar="BASE..HEAD", help="Price what these git commits change in the agent's setup."),
    click.option("--workflow", metavar="PATH", help="With --diff, the agent's workflow file.  [default: all of them]"),
)


def make_output_files(junit: Path | None, summary: Path | None) -> "OutputFiles":
    from ci_bench.check.output.files import OutputFiles

    is_job_summary = str(summary) == os.environ.get("GITHUB_STEP_SUMMARY")
    return OutputFiles(junit=junit, summary=summary, summary_is_shared=is_job_summary)


output_files = group(
    "output_files",
    make_output_files,
    click.option("--junit", type=FILE, help="Write the result to this file as JUnit XML."),
    click.option("--summary", type=FILE, help="Write the result to this file as Markdown."),
)


class ReadingOptions(Struct, frozen=True):
    format: str | None
    model: str | None
    date: datetime | None

    def files(self, paths: Sequence[str], *, task_from_file: bool) -> SessionFiles:
        return SessionFiles(
            paths=paths,
            format=self.format,
            model=self.model,
            date=self.date,
            task_from_file=task_from_file,
            workers=usable_cores(),
            progress=progress_bar,
        )


reading = group(
    "reading",
    ReadingOptions,
    format,
    click.option("--model", metavar="NAME", help="The model whose prices apply, if a file names none."),
    click.option("--date", metavar="DATE", callback=parse_date, help="The run's date, if its file has none."),
)


class MonitorOptions(Struct, frozen=True):
    monitor_url: str | None
    monitor_cwd: str | None
    monitor_timeout: float

    def open(self) -> History | None:
        if self.monitor_url is None:
            refuse_options("--monitor-cwd", "--monitor-timeout", because="without --monitor")
        if not self.monitor_url:  # an empty URL, such as an unset variable gives, means no server
            return None
        token = os.environ.get("CI_BENCH_MONITOR_TOKEN") or os.environ.get("DASHBOARD_TOKEN")
        return open_monitor(self.monitor_url, token, self.monitor_cwd, self.monitor_timeout, progress_bar)


monitor = group(
    "monitor",
    MonitorOptions,
    click.option(
        "--monitor",
        "monitor_url",
        metavar="URL",
        help="An Agent Monitor server to read. Token: CI_BENCH_MONITOR_TOKEN.",
    ),
    click.option("--monitor-cwd", "--cwd", metavar="PATH", help="With --monitor, only sessions run in this folder."),
    click.option(
        "--monitor-timeout",
        metavar="SECONDS",
        type=click.FloatRange(0.01, 3600),
        default=10,
        help="With --monitor, how long to wait for each answer.",
    ),
)
