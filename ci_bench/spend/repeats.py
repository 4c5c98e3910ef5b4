"""Finds the runs that repeat a job on the same pull request, and those that a newer run overtook."""

from collections.abc import Iterator

from ci_bench.core.run import Run


def find_repeats(runs: list[Run]) -> Iterator[Run]:
    """Yields each pull request's second and later runs. `runs` are one job's, oldest first."""
    for first, *later in _group_by_work(runs):
        yield from (run for run in later if not _is_same_ci_run(first, run))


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
