"""The part of a record that can update another record of its run, in a form of which a million fit in memory."""

from functools import cache

from ci_bench.model.run import Run, Status


def marks_of(run: Run) -> Run:
    """It stands for the run on either side of `Run.updated_by`. Runs with equal marks share one object."""
    return _marks(run.status, run.accepted, run.merged)


def merged_marks(first: Run, again: Run) -> Run:
    return marks_of(first.updated_by(again))


@cache
def _marks(status: Status | None, accepted: bool | None, merged: bool | None) -> Run:
    return Run(id="marks", status=status, accepted=accepted, merged=merged)
