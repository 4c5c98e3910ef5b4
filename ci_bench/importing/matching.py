"""Decides which records describe the same session. One can appear in a job log, in an artifact and in the history."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime

from msgspec import Struct, structs

from ci_bench.agents import gh_aw
from ci_bench.core.place import series_name
from ci_bench.core.run import UNIX_EPOCH, Run, known_parts
from ci_bench.importing.actions_api import Artifact, CiJob, CiRun
from ci_bench.importing.series import CiRunWorkflow

_SOURCE_NOTE = "imported:"
_LOG_NOTE, _ARTIFACT_NOTE = f"{_SOURCE_NOTE}job/", f"{_SOURCE_NOTE}artifact/"
_UUID = re.compile(r"(?i)[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_CI_RUN_URL = re.compile(r"/actions/runs/(\d{1,19})")


class FoundSession(Struct, eq=False):
    """One session of a CI run."""

    runs: list[Run]  # a resumed session has one for each invocation
    has_own_id: bool  # the agent's id, which every record of the session would share
    sources: set[str]  # see `source_note`
    jobs: list[CiJob]  # it ran in one of these
    job_is_known: bool  # if not, `jobs` are only the candidates
    position: int = 0  # among the `count` sessions of its agent in the job
    count: int = 1

    @property
    def first(self) -> Run:
        return self.runs[0]


def source_note(source: CiJob | Artifact) -> str:
    """Returns the note that marks a run as imported from this source, so that the source is not downloaded again."""
    return f"{_LOG_NOTE if isinstance(source, CiJob) else _ARTIFACT_NOTE}{source.id}"


def source_notes(runs: Iterable[Run]) -> set[str]:
    return {note for run in runs for note in run.notes or () if note.startswith(_SOURCE_NOTE)}


def attempts_at(time: datetime | None, jobs: list[CiJob]) -> list[CiJob]:
    """Returns each job's latest attempt that had started by then, or else its first. Without a time, all attempts."""
    if time is None:
        return jobs

    def is_current(job: CiJob) -> bool:
        starts = [other.started_at or UNIX_EPOCH for other in jobs if other.name == job.name]
        return (job.started_at or UNIX_EPOCH) == max((each for each in starts if each <= time), default=min(starts))

    return list(filter(is_current, jobs))


def merge_sessions(earlier: list[FoundSession], later: list[FoundSession]) -> list[FoundSession]:
    """Joins two lists. A session that is in both is kept once."""
    matches = _match(later, earlier)
    combined = {old: _combine(old, new) for new, old in matches.items()}
    return [combined.get(old, old) for old in earlier] + [new for new in later if new not in matches]


def _combine(earlier: FoundSession, later: FoundSession) -> FoundSession:
    """Takes the more complete figures. The earlier record's job wins if it is known, as it is for a log."""

    def completeness(session: FoundSession) -> tuple[bool, float, float, int]:
        runs = session.runs
        has_whole_cost = all(run.cost_usd is not None and not run.is_lower_bound for run in runs)
        known_fields = sum(value is not None for value in structs.astuple(session.first))
        return has_whole_cost, _total(runs, "total_tokens"), round(_total(runs, "cost_usd"), 6), known_fields

    id_source = later if later.has_own_id and not earlier.has_own_id else earlier
    return structs.replace(
        earlier if earlier.job_is_known else later,
        runs=[structs.replace(run, id=id_source.first.id) for run in max(earlier, later, key=completeness).runs],
        has_own_id=id_source.has_own_id,
        sources=earlier.sources | later.sources,
    )


def _match(sessions: list[FoundSession], others: list[FoundSession]) -> dict[FoundSession, FoundSession]:
    """Pairs each session with its record among `others`, if any: by id, then by ever weaker evidence."""
    tests: list[Callable[[FoundSession, FoundSession], bool]] = [
        lambda one, other: _share_job(one, other) and _same_figures(one.runs, other.runs),
        lambda one, other: _same_figures(one.runs, other.runs),
        lambda one, other: _share_job(one, other) and one.job_is_known and other.job_is_known,
        lambda one, other: _share_job(one, other) and not _has_exact_costs(one.runs + other.runs),
    ]
    by_id = {other.first.id: other for other in others}
    matches = {session: by_id[session.first.id] for session in sessions if session.first.id in by_id}
    for test in tests:
        for session in (each for each in sessions if each not in matches):
            for other in others:
                if other not in matches.values() and _can_match(session, other) and test(session, other):
                    matches[session] = other
                    break
    return matches


def _can_match(one: FoundSession, other: FoundSession) -> bool:
    agents = {one.first.agent, other.first.agent} - {None}
    if gh_aw.AGENT.name in agents:  # its proxy's log describes another agent's session, under an id of its own
        return _share_job(one, other) and one.sources.isdisjoint(other.sources)
    if len(agents) > 1 or (one.has_own_id and other.has_own_id):
        return False
    return not any(_has_source(one, kind) and _has_source(other, kind) for kind in (_LOG_NOTE, _ARTIFACT_NOTE))


def _has_source(session: FoundSession, kind: str) -> bool:
    return any(source.startswith(kind) for source in session.sources)


def _share_job(one: FoundSession, other: FoundSession) -> bool:
    return not set(one.jobs).isdisjoint(other.jobs) or not (one.jobs or other.jobs)


def _same_figures(runs: list[Run], others: list[Run]) -> bool:
    pairs = ((_total(runs, metric), _total(others, metric)) for metric in ("cost_usd", "total_tokens"))
    return any(ours and math.isclose(ours, theirs, abs_tol=1e-9) for ours, theirs in pairs)


def _has_exact_costs(runs: list[Run]) -> bool:
    """A partial cost, or one from a price list, can differ from the agent's own total for the same session."""
    return all(run.cost_source == "agent" and not run.is_lower_bound for run in runs)


def _total(runs: list[Run], metric: str) -> float:
    return sum(known_parts(runs, metric))


class StoredRunIndex:
    """The repository's runs that the history already has, from the Action or from an earlier import."""

    def __init__(self, runs: Iterable[Run]) -> None:
        self.count = 0
        self.oldest_imported: datetime | None = None
        self._by_id: dict[str, list[Run]] = defaultdict(list)
        self._by_ci_run: dict[int, list[Run]] = defaultdict(list)
        self._by_cost: dict[float, list[Run]] = defaultdict(list)  # without imported runs
        self.add(runs)

    def add(self, runs: Iterable[Run]) -> None:
        for run in runs:
            self.count += 1
            self._by_id[run.id].append(run)
            if ci_run_url := _CI_RUN_URL.search(run.run_url or ""):
                self._by_ci_run[int(ci_run_url[1])].append(run)
            if run.date and source_notes([run]):
                self.oldest_imported = min(run.date, self.oldest_imported or run.date)
            elif run.cost_usd:
                self._by_cost[round(run.cost_usd, 9)].append(run)

    def imported_from(self, ci_run: CiRun) -> list[Run]:
        return [run for run in self._by_ci_run.get(ci_run.id, ()) if source_notes([run])]

    def filter_new(
        self, sessions: list[FoundSession], ci_run: CiRun, jobs: list[CiJob], workflow: CiRunWorkflow
    ) -> list[FoundSession]:
        """Returns those of a CI run's sessions that are not stored yet."""
        by_id: dict[str, list[Run]] = defaultdict(list)
        for run in self._by_ci_run.get(ci_run.id, ()):
            by_id[run.id].append(run)
        matches = _match(sessions, [_stored_session(runs, jobs, workflow) for runs in by_id.values()])
        return [each for each in sessions if each not in matches and not self._is_stored_elsewhere(each, ci_run)]

    def _is_stored_elsewhere(self, session: FoundSession, ci_run: CiRun) -> bool:
        """Whether it is stored under another CI run, or under none."""
        for run in self._by_id.get(session.first.id, ()):
            # An equal id alone proves nothing, since a step log can have the same one each time.
            if _same_figures(session.runs, [run]) or _UUID.fullmatch(run.id) or not run.run_url:
                return True
        # On `workflow_run`, the Action stores the URL of the CI run that triggered it.
        return not session.has_own_id and any(
            run.date and job.was_running_at(run.date) and (ci_run.event == "workflow_run" or not run.run_url)
            for run in self._by_cost.get(round(_total(session.runs, "cost_usd"), 9), ())
            for job in session.jobs
        )


def _stored_session(runs: list[Run], jobs: list[CiJob], workflow: CiRunWorkflow) -> FoundSession:
    """The Action stores no job and no attempt, so these are inferred from the series and the date."""
    run, sources = runs[0], source_notes(runs)
    candidates = attempts_at(run.date, jobs)
    own = [job for job in jobs if source_note(job) in sources]
    own = own or [job for job in candidates if series_name(workflow.series(job, run.agent) or "") == run.series]
    return FoundSession(
        runs=runs,
        has_own_id=bool(_UUID.fullmatch(run.id)),
        sources=sources,
        jobs=own or candidates,
        job_is_known=bool(own) or len(candidates) == 1,
    )
