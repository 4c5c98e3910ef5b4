"""What a run may not say about itself. Its file can come from a job that ran a stranger's code."""

from datetime import UTC, datetime, timedelta

from msgspec import structs

from ci_bench.model.run import Run

_VERDICT_FIELDS = ("status", "over_limit", "accepted", "setup_ratios")
_PLACE_FIELDS = (
    *("series", "repository", "commit", "branch", "on_default_branch", "pull_request", "run_url"),
    *("merged", "recorded_at", "changed_lines", "changes_setup"),
)


def without_own_claims(run: Run, *, keep_place: bool) -> Run:
    """Drop the run's verdict and any date in the future.

    Its place is kept only for a caller that does not know the whole place itself. That is how the command line
    reproduces a verdict from the Action's output `run`.
    """
    dropped = _VERDICT_FIELDS if keep_place else _VERDICT_FIELDS + _PLACE_FIELDS
    return _without_future_dates(structs.replace(run, **dict.fromkeys(dropped)))


def _without_future_dates(run: Run) -> Run:
    """Once saved, a run from the future would stay the latest one, and would never age out of a baseline."""
    tomorrow = datetime.now(UTC) + timedelta(days=1)  # clocks differ
    if run.started_at and run.started_at >= tomorrow:
        run = structs.replace(run, started_at=None)
    if run.recorded_at and run.recorded_at >= tomorrow:
        run = structs.replace(run, recorded_at=None)
    return run
