"""`measure`: the runs' figures, without judging."""

import logging
import os
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct, structs

from ci_bench.config.files import ThresholdsSource
from ci_bench.config.finding import FoundThresholds
from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import ThresholdsError
from ci_bench.model.place import Place
from ci_bench.model.run import PRICES_UNREAD, Run
from ci_bench.progress import Progress, silent
from ci_bench.render import notes
from ci_bench.text import parse
from ci_bench.workflows.distrust import without_own_claims
from ci_bench.workflows.guarded_runs import NO_GUARDS, Guards
from ci_bench.workflows.reading import Readable, read_runs
from ci_bench.workflows.run_sources import NoAgent, SessionFiles
from ci_bench.workflows.thresholds import thresholds_from

log = logging.getLogger(__name__)
PathArgument = str | os.PathLike[str]


class MeasureRequest(Struct, frozen=True, kw_only=True):
    source: Readable
    thresholds: ThresholdsSource
    guards: Guards = NO_GUARDS
    series: str | None = None
    task: str | None = None
    for_a_later_check: bool = False  # keep only the figures, and go on if the thresholds cannot be read


def measure(
    paths: PathArgument | Iterable[PathArgument],
    *,
    thresholds: Thresholds | None = None,
    format: str | None = None,
    model: str | None = None,
    date: datetime | str | None = None,
    task_from_file: bool = False,
    workers: int = 1,
    progress: Progress = silent,
) -> list[Run]:
    """The runs in files, folders and globs. `model` and `date` stand in where a file has none."""
    if isinstance(paths, str | os.PathLike):
        paths = [paths]
    files = SessionFiles(
        paths=[os.fspath(path) for path in paths],
        format=format,
        model=model,
        date=None if date is None else parse.time(date),
        task_from_file=task_from_file,
        workers=workers,
        progress=progress,
    )
    return files.read(thresholds or Thresholds())


def measure_runs(request: MeasureRequest) -> list[Run]:
    if request.for_a_later_check:
        runs = [without_own_claims(run, keep_place=False) for run in _whatever_the_thresholds(request)]
    else:
        runs = read_runs(request.source, thresholds_from(request.thresholds), request.guards)
    names = Place(series=request.series, task=request.task).run_fields()
    return [structs.replace(run, **names) for run in runs]


def _whatever_the_thresholds(request: MeasureRequest) -> list[Run]:
    """The agent's job may lack the token for a policy in another repository, and its spend must not be lost."""
    built_in = FoundThresholds(Thresholds())
    try:
        found = built_in if isinstance(request.source, NoAgent) else thresholds_from(request.thresholds)
    except ThresholdsError as error:
        if not error.is_excusable:
            raise
        log.warning("%s", notes.measured_without_thresholds(error))
        return [run.with_note(PRICES_UNREAD) for run in read_runs(request.source, built_in, request.guards)]
    runs = read_runs(request.source, found, request.guards)
    return [run.with_note(PRICES_UNREAD) for run in runs] if found.are_a_fallback else runs
