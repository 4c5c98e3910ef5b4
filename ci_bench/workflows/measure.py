"""`measure`: the runs' figures, without judging."""

from dataclasses import dataclass

from msgspec import structs

from ci_bench.config.finding import ThresholdsSource
from ci_bench.model.place import Place
from ci_bench.run import Run
from ci_bench.workflows.distrust import without_own_claims
from ci_bench.workflows.run_sources import RunText, SessionFiles
from ci_bench.workflows.thresholds import thresholds_from


@dataclass(frozen=True, kw_only=True)
class MeasureRequest:
    source: SessionFiles | RunText
    thresholds: ThresholdsSource
    series: str | None = None
    task: str | None = None
    only_figures: bool = False  # drop what a Run line says of its own place and verdict


def measure_runs(request: MeasureRequest) -> list[Run]:
    runs = request.source.read(thresholds_from(request.thresholds).thresholds)
    if request.only_figures:
        runs = [without_own_claims(run, keep_place=False) for run in runs]
    names = Place(series=request.series, task=request.task).run_fields()
    return [structs.replace(run, **names) for run in runs]
