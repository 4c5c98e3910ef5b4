"""An artifact belongs to a CI run. Which job's agent it is about must be worked out."""

import re
from collections.abc import Callable
from datetime import datetime

from ci_bench.github.past.actions import Artifact, Job
from ci_bench.github.past.definitions import CALLS, values_shown_in
from ci_bench.model.run import LONG_AGO

Clue = Callable[[Job], bool]


def attempts_at(time: datetime | None, jobs: list[Job]) -> list[Job]:
    """Of each job, the latest attempt that had begun by then, else the first. Without a time, all of them."""
    if time is None:
        return jobs

    def is_the_one(job: Job) -> bool:
        starts = [other.started_at or LONG_AGO for other in jobs if other.name == job.name]
        return (job.started_at or LONG_AGO) == max((each for each in starts if each <= time), default=min(starts))

    return list(filter(is_the_one, jobs))


def jobs_behind(artifact: Artifact, jobs: list[Job], key: str | None, more_clues: list[Clue]) -> list[Job]:
    """Each clue narrows the choice, unless it would leave nothing. `key` is the job's, where the format shows it."""
    time = artifact.created_at
    clues: list[Clue] = [
        lambda job: job.name.rpartition(CALLS)[2] == key,
        lambda job: time is not None and job.was_running_at(time),
        lambda job: _has_its_matrix_values(artifact, job),
        *more_clues,
    ]
    candidates = attempts_at(time, jobs)
    for clue in clues:
        if len(candidates) > 1:
            candidates = list(filter(clue, candidates)) or candidates
    return candidates


def _has_its_matrix_values(artifact: Artifact, job: Job) -> bool:
    """Two legs cannot upload under one name, so the name usually holds what tells them apart."""
    patterns = [rf"(?i)(?<![^\W_]){re.escape(value)}(?![^\W_])" for value in values_shown_in(job.name)]
    return bool(patterns) and all(re.search(pattern, artifact.name) for pattern in patterns)
