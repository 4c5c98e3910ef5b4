"""Finds the runs that repeat a job on the same pull request, and those that a newer run overtook."""

from collections.abc import Iterator

from ci_bench.core.run import Run


def find_needed_runs(runs: list[Run]) -> Iterator[Run]:
    """Yields the one run that each pull request needs. `runs` are one job's, oldest first."""
    return map(_needed_run, _group_by_work(runs))


def find_repeats(runs: list[Run]) -> Iterator[Run]:
    """Yields the runs that a pull request had besides the one that it needed."""
    for group in _group_by_work(runs):
        needed = _needed_run(group)
        yield from (run for run in group if run is not needed and not _is_same_ci_run(needed, run))


def _needed_run(group: list[Run]) -> Run:
    """The retry of a failed or cancelled run is no waste, so this is the first that succeeded."""
    return next((run for run in group if run.succeeded), group[0])


def find_overtaken(runs: list[Run]) -> Iterator[Run]:
    """Yields the runs that were still going when a newer one began on their pull request."""
    for group in _group_by_work([run for run in runs if run.has_time_of_day]):
        for index, run in enumerate(group):
            newer = next((other for other in group[index + 1 :] if not _is_same_ci_run(run, other)), None)
            if newer and newer.started_at and run.time_span and newer.started_at < run.time_span[1]:
                yield run


def _group_by_work(runs: list[Run]) -> list[list[Run]]:
    """Runs on different tasks do not repeat each other."""
    groups: dict[tuple[int, str | None], list[Run]] = {}
    for run in runs:
        if run.pull_request:
            groups.setdefault((run.pull_request, run.task), []).append(run)
    return list(groups.values())


def _is_same_ci_run(one: Run, other: Run) -> bool:
    """The jobs of a matrix, or several sessions of one step, answer the same push."""
    return one.run_url is not None and one.run_url == other.run_url
