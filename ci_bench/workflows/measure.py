"""`measure`: the runs' figures, without judging."""

import os
from collections.abc import Iterable
from datetime import datetime

from msgspec import Struct, structs

from ci_bench.config.finding import ThresholdsSource
from ci_bench.config.thresholds import Thresholds
from ci_bench.model.place import Place
from ci_bench.model.run import Run
from ci_bench.progress import Progress, silent
from ci_bench.text import parse
from ci_bench.workflows.distrust import without_own_claims
from ci_bench.workflows.run_sources import RunText, SessionFiles
from ci_bench.workflows.thresholds import thresholds_from

PathArgument = str | os.PathLike[str]


class MeasureRequest(Struct, frozen=True, kw_only=True):
    source: SessionFiles | RunText
    thresholds: ThresholdsSource
    series: str | None = None
    task: str | None = None
    only_figures: bool = False  # drop what a Run line says of its own place and verdict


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
    runs = request.source.read(thresholds_from(request.thresholds).thresholds)
    if request.only_figures:
        runs = [without_own_claims(run, keep_place=False) for run in runs]
    names = Place(series=request.series, task=request.task).run_fields()
    return [structs.replace(run, **names) for run in runs]
