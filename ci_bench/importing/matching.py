"""One session can show in a log, in an artifact and in the history. This tells which records are of the same one.

The repository's runs that the history has already, from the Action or from an earlier import.

An artifact belongs to a CI run. Which job's agent it is about must be worked out.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime

from msgspec import Struct, structs

from ci_bench.core.place import series_name
from ci_bench.core.run import LONG_AGO, Run, known_parts
from ci_bench.importing.actions_api import Artifact, CiRun, Job
from ci_bench.importing.workflow_jobs import CALLS, values_shown_in

_SOURCE_NOTE = "imported:"
_FROM_A_LOG, _FROM_AN_ARTIFACT = f"{_SOURCE_NOTE}job/", f"{_SOURCE_NOTE}artifact/"
PROXY = "gh-aw"  # its log tells of another agent's session, under an id of its own


class Find(Struct, kw_only=True, eq=False):
    """One session of a CI run."""

    runs: list[Run]  # a resumed session has one for each invocation
    has_own_id: bool  # the agent's, which every record of the session would have
    sources: set[str]  # see `source_note`
    jobs: list[Job]  # it ran in one of these
    is_placed: bool = True  # else they are merely all that it could be
    position: int = 0  # among the `count` sessions of its agent in the job
    count: int = 1

    @property
    def first(self) -> Run:
        return self.runs[0]

    def total(self, metric: str) -> float:
        return sum(known_parts(self.runs, metric))


def source_note(source: Job | Artifact) -> str:
    """An imported run has these among its notes, so that nothing is downloaded for it again."""
    return f"{_FROM_A_LOG if isinstance(source, Job) else _FROM_AN_ARTIFACT}{source.id}"


def sources_of(run: Run) -> set[str]:
    return {note for note in run.notes or () if note.startswith(_SOURCE_NOTE)}


def merged(finds: list[Find], more: list[Find]) -> list[Find]:
    twins = paired(more, finds)
    fuller = {twin: _fuller(twin, find) for find, twin in twins.items()}
    return [fuller.get(find, find) for find in finds] + [find for find in more if find not in twins]


def paired(finds: list[Find], others: list[Find]) -> dict[Find, Find]:
    """For each find, the other record of its session. Each stands for one find at most, and sure signs go first."""
    signs: list[Callable[[Find, Find], bool]] = [
        lambda one, other: _share_a_job(one, other) and have_the_same_figures(one, other),
        have_the_same_figures,
        lambda one, other: _share_a_job(one, other) and one.is_placed and other.is_placed,
        lambda one, other: _share_a_job(one, other) and not _state_other_costs(one, other),
    ]
    by_id = {other.first.id: other for other in others}
    twins = {find: by_id[find.first.id] for find in finds if find.first.id in by_id}
    for sign in signs:
        for find in (find for find in finds if find not in twins):
            free = (other for other in others if other not in twins.values() and _may_be_one(find, other))
            twin = next((other for other in free if sign(find, other)), None)
            if twin:
                twins[find] = twin
    return twins


def have_the_same_figures(one: Find, other: Find) -> bool:
    figures = ((one.total(metric), other.total(metric)) for metric in ("cost_usd", "total_tokens"))
    return any(ours and math.isclose(ours, theirs, abs_tol=1e-9) for ours, theirs in figures)


def _may_be_one(one: Find, other: Find) -> bool:
    agents = {one.first.agent, other.first.agent} - {None}
    if PROXY in agents:
        return _share_a_job(one, other) and one.sources.isdisjoint(other.sources)
    if len(agents) > 1 or (one.has_own_id and other.has_own_id):
        return False
    return not any(_comes_from(kind, one) and _comes_from(kind, other) for kind in (_FROM_A_LOG, _FROM_AN_ARTIFACT))


def _comes_from(kind: str, find: Find) -> bool:
    return any(source.startswith(kind) for source in find.sources)


def _share_a_job(one: Find, other: Find) -> bool:
    return not set(one.jobs).isdisjoint(other.jobs) or not (one.jobs or other.jobs)


def _state_other_costs(one: Find, other: Find) -> bool:
    """A cost from a price list, or a part of one, can differ from the agent's own total."""
    return all(run.cost_source == "agent" and not run.is_lower_bound for run in one.runs + other.runs)


def _fuller(earlier: Find, later: Find) -> Find:
    """The earlier one keeps its place if it is sure of it: logs are read first, and they know their job."""

    def fullness(find: Find) -> tuple[bool, float, float, int]:
        has_the_whole_cost = all(run.cost_usd is not None and not run.is_lower_bound for run in find.runs)
        details = sum(value is not None for value in structs.astuple(find.first))
        return has_the_whole_cost, find.total("total_tokens"), round(find.total("cost_usd"), 6), details

    runs = max(earlier, later, key=fullness).runs
    named = later if later.has_own_id and not earlier.has_own_id else earlier
    return structs.replace(
        earlier if earlier.is_placed else later,
        runs=[structs.replace(run, id=named.first.id) for run in runs],
        has_own_id=named.has_own_id,
        sources=earlier.sources | later.sources,
    )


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


_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CI_RUN = re.compile(r"/actions/runs/(\d{1,19})")
SeriesOf = Callable[[Job, str | None], str | None]  # given the agent


class Stored:
    def __init__(self, runs: Iterable[Run]) -> None:
        self.count = 0
        self.oldest_imported: datetime | None = None
        self._by_id: dict[str, list[Run]] = defaultdict(list)
        self._by_ci_run: dict[int | None, list[Run]] = defaultdict(list)
        self._by_cost: dict[float, list[Run]] = defaultdict(list)
        self.note(runs)

    def note(self, runs: Iterable[Run]) -> None:
        for run in runs:
            self.count += 1
            self._by_id[run.id].append(run)
            self._by_ci_run[_ci_run_of(run)].append(run)
            if run.date and sources_of(run):
                self.oldest_imported = min(run.date, self.oldest_imported or run.date)
            elif run.cost_usd:
                self._by_cost[round(run.cost_usd, 9)].append(run)

    def imported_from(self, ci_run: CiRun) -> list[Run]:
        return [run for run in self._by_ci_run.get(ci_run.id, ()) if sources_of(run)]

    def new_among(self, finds: list[Find], ci_run: CiRun, jobs: list[Job], series_of: SeriesOf) -> list[Find]:
        by_id: dict[str, list[Run]] = defaultdict(list)
        for run in self._by_ci_run.get(ci_run.id, ()):
            by_id[run.id].append(run)
        twins = paired(finds, [_as_a_find(runs, jobs, series_of) for runs in by_id.values()])
        return [find for find in finds if find not in twins and not self._is_stored_elsewhere(find, ci_run)]

    def _is_stored_elsewhere(self, find: Find, ci_run: CiRun) -> bool:
        """Under another CI run, or under none. A step log can have the same id each time."""
        for run in self._by_id.get(find.first.id, ()):
            is_the_same = have_the_same_figures(find, Find(runs=[run], has_own_id=True, sources=set(), jobs=[]))
            if is_the_same or _UUID.fullmatch(run.id) or not run.run_url:
                return True
        # On `workflow_run`, the Action stores the address of the CI run that triggered it.
        return not find.has_own_id and any(
            run.date and job.was_running_at(run.date) and (ci_run.event == "workflow_run" or not run.run_url)
            for run in self._by_cost.get(round(find.total("cost_usd"), 9), ())
            for job in find.jobs
        )


def _ci_run_of(run: Run) -> int | None:
    found = _CI_RUN.search(run.run_url or "")
    return int(found[1]) if found else None


def _as_a_find(runs: list[Run], jobs: list[Job], series_of: SeriesOf) -> Find:
    """The Action stores no job and no attempt. The series and the date stand in for them."""
    run, sources = runs[0], set().union(*map(sources_of, runs))
    candidates = attempts_at(run.date, jobs)
    own = [job for job in jobs if source_note(job) in sources]
    own = own or [job for job in candidates if series_name(series_of(job, run.agent) or "") == run.series]
    return Find(
        runs=runs,
        has_own_id=bool(_UUID.fullmatch(run.id)),
        sources=sources,
        jobs=own or candidates,
        is_placed=bool(own) or len(candidates) == 1,
    )
