"""An increase that the team has accepted."""

from msgspec import Struct

from ci_bench.report import Report

ROOM_FOR_NOISE = 1.75
Figures = dict[str, float]


class Acceptance(Struct, frozen=True):
    figures: Figures | None = None  # None: accepted before anything failed, so whatever comes first

    def covers(self, name: str, value: float | None) -> bool:
        return self.figures is None or (value or 0) <= self.figures.get(name, 0) * ROOM_FOR_NOISE


def shown_figures(report: Report) -> Figures:
    """The highest value of each metric."""
    values = [(name, result.value) for run in report.runs for name, result in run.metrics.items()]
    return dict(sorted((name, value) for name, value in values if value is not None))


def has_rise(report: Report) -> bool:
    """Whether a z-score failed, which is all that acceptance can mend."""
    results = [result for run in report.runs for result in run.metrics.values()]
    outliers = any(result.status == "fail" and result.reason == "outlier" for result in results)
    return outliers or any(result.rose and result.status == "fail" for result in report.suite)
