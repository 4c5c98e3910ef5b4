"""Gives stored jobs their current names, so that every command counts a run under the same job and repository."""

from collections.abc import Collection

from msgspec import structs

from ci_bench.core.place import stored_series_name
from ci_bench.core.run import Run
from ci_bench.history.store import EarlierNames, History
from ci_bench.history.sums import JobKey, job_key


def owner_of_unnamed_runs(history: History, found: set[str], repository: str | None) -> str:
    """Returns the repository that the runs without one belong to, or "". `found` has the runs' repositories."""
    named = [repository.lower()] if repository else list(found - {""})
    return named[0] if "" in found and len(named) == 1 and history.owns_unnamed_runs(named[0]) else ""


def current_names(stored: Collection[JobKey], earlier_names: EarlierNames, owner: str = "") -> dict[JobKey, JobKey]:
    """Maps each stored job to the one that it counts as. `owner` takes the jobs that name no repository."""
    placed = {job: JobKey(job.repository or owner, job.series) for job in stored}
    jobs = set(placed.values())
    cut_forms = {job: job._replace(series=stored_series_name(job.series)) for job in jobs}
    successors = {job: cut for job, cut in cut_forms.items() if cut != job and cut in jobs}

    def latest(job: JobKey) -> JobKey:
        while job in successors:
            job = successors[job]
        return job

    for job in sorted(jobs):
        for name in earlier_names(job.series):
            for repository in (job.repository, ""):
                earlier, later = JobKey(repository, name), JobKey(repository, job.series)
                if latest(later) != earlier:  # two jobs can name each other
                    successors.setdefault(earlier, later)
    return {job: latest(placed[job]) for job in stored}


def rename_runs(runs: list[Run], earlier_names: EarlierNames, owner: str = "") -> list[Run]:
    """Applies `current_names` to the runs' jobs."""
    names = current_names(set(map(job_key, runs)), earlier_names, owner)
    changed = {stored: job for stored, job in names.items() if stored != job}
    if not changed:
        return runs
    return [
        structs.replace(run, series=job.series, repository=run.repository or job.repository or None)
        if (job := changed.get(job_key(run)))
        else run
        for run in runs
    ]


def runs_to_count(
    history: History, runs: list[Run], repository: str | None, earlier_names: EarlierNames
) -> tuple[list[Run], list[Run]]:
    """Renames runs that were read for `repository`. Returns those that count, and those that may be another's."""
    owner = owner_of_unnamed_runs(history, {run.scope for run in runs}, repository)
    runs = rename_runs(runs, earlier_names, owner)
    if not repository:
        return runs, []
    return [run for run in runs if run.repository], [run for run in runs if not run.repository]
