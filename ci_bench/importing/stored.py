"""Compares what an import finds with what the history has, and works out what to write."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from msgspec import Struct, field, structs

from ci_bench.core.place import series_name
from ci_bench.core.run import Run, known_parts
from ci_bench.history.ledger import plan_changes, unique_runs
from ci_bench.importing.actions_api import CiJob, CiRun
from ci_bench.importing.matching import (
    MADE_UP_ID_PREFIX,
    FoundSession,
    attempts_at,
    combine,
    match_sessions,
    same_figures,
    source_note,
    source_notes,
)
from ci_bench.importing.running_totals import split_totals
from ci_bench.importing.series import CiRunWorkflow

_CI_RUN_URL = re.compile(r"/actions/runs/(\d{1,19})")
_MAX_JOB_MS = 5 * 24 * 3600 * 1000


class Update(Struct):
    """One write to the history."""

    new: list[Run] = field(default_factory=list)
    revised: list[Run] = field(default_factory=list)  # stored runs, less the spend that the new ones now hold
    removed: list[Run] = field(default_factory=list)  # the stored records of those, and runs that had no figures
    added_usd: float = 0


class StoredRunIndex:
    """The repository's runs that the history has, from the Action or from an import.

    It takes the records as they are stored, since only those show each CI run that has saved a resumed session.
    """

    def __init__(self, records: list[Run]) -> None:
        self.count = len(records)
        self.oldest_imported = min((run.date for run in records if run.date and source_notes([run])), default=None)
        self._by_id: dict[str, list[Run]] = defaultdict(list)
        self._by_ci_run: dict[int | None, list[Run]] = defaultdict(list)  # as at the start: each CI run is read once
        self._not_imported = [run for run in records if not source_notes([run])]
        for run in records:
            self._by_id[run.id].append(run)
            self._by_ci_run[_ci_run_id(run)].append(run)

    def imported_from(self, ci_run: CiRun) -> list[Run]:
        return [run for run in self._runs_of(ci_run) if source_notes([run])]

    def filter_new(
        self, sessions: list[FoundSession], ci_run: CiRun, jobs: list[CiJob], workflow: CiRunWorkflow
    ) -> list[FoundSession]:
        """Returns what is not stored yet of a CI run's sessions, or was imported without figures."""
        groups: dict[object, list[Run]] = defaultdict(list)
        for run in self._runs_of(ci_run):
            groups[run.id, run.series, run.recorded_at].append(run)
        matches = match_sessions(sessions, [_stored_session(runs, jobs, workflow) for runs in groups.values()])
        new = []
        for session in sessions:
            stored = matches.get(session)
            if stored is None:
                runs = [run for run in session.runs if not self._is_stored_elsewhere(run, session, ci_run)]
                new += [structs.replace(session, runs=runs)] if runs else []
            elif stored.sources and not stored.has_figures and session.has_figures:
                new.append(structs.replace(combine(stored, session), replaces=stored.runs))
        return new

    def add(self, sessions: Iterable[FoundSession]) -> Update:
        """Takes in the new sessions of one CI run, and returns the write that does the same to the history."""
        update = Update()
        by_id: dict[str, list[Run]] = defaultdict(list)
        for session in sessions:
            by_id[session.first.id] += session.runs
            for run in session.replaces:
                update.removed += [record for record in self._by_id[run.id] if record == run]
                self._set(run.id, [record for record in self._by_id[run.id] if record != run])
        for id, found in by_id.items():
            records = kept = self._by_id[id]
            if found[0].is_agent_session:
                stored = _each_ci_runs_own(records)
                revised, found = split_totals(_with_dates(stored), found)
                if revised != stored:
                    kept = [structs.replace(run, has_agent_id=True) for run in revised]
            if not plan_changes(kept, found).added:
                continue
            update.new += found
            if kept is not records:
                update.revised += kept
                update.removed += records
            after = unique_runs([*kept, *found])
            update.added_usd += _known_usd(after) - _known_usd(unique_runs(records))
            self._set(id, after)
        return update

    def _set(self, id: str, records: list[Run]) -> None:
        self.count += len(records) - len(self._by_id[id])
        self._by_id[id] = records

    def _runs_of(self, ci_run: CiRun) -> list[Run]:
        return unique_runs(self._by_ci_run.get(ci_run.id, ()))

    def _is_stored_elsewhere(self, run: Run, session: FoundSession, ci_run: CiRun) -> bool:
        """Whether it is stored under another CI run, or under none. The ledger alone would replace that record."""

        def ran_in_its_job(stored: Run) -> bool:
            # On `workflow_run`, the Action stores the URL of the CI run that triggered it.
            if stored.run_url and (ci_run.event != "workflow_run" or source_notes([stored])):
                return False
            times = filter(None, (stored.started_at, stored.recorded_at))
            return any(job.was_running_at(time) for time in times for job in session.jobs)

        for stored in self._by_id.get(run.id, ()):
            if ran_in_its_job(stored) or (not stored.run_url and same_figures(session.runs, [stored])):
                return True
            if run.is_agent_session and _includes(stored, run):
                return True
        if session.has_own_id:
            return False
        return any(
            same_figures(session.runs, [stored]) if session.has_figures else stored.agent == run.agent
            for stored in filter(ran_in_its_job, self._not_imported)
        )


def _each_ci_runs_own(records: list[Run]) -> list[Run]:
    """Returns each run of a session once. The ledger could not tell apart the undated ones of two CI runs."""
    groups: dict[str | None, list[Run]] = defaultdict(list)
    for record in records:
        groups[None if record.started_at else record.run_url].append(record)
    return [run for group in groups.values() for run in unique_runs(group)]


def _with_dates(runs: list[Run]) -> list[Run]:
    """Dates the runs that a CI run saved without a time, which the ledger would take for forms of the dated ones."""
    dated, seen = [], set()
    for run in runs:
        figures = (run.earlier_tokens, run.total_tokens or run.cost_usd)
        saved_at = run.revised_at or run.recorded_at
        if run.started_at is None and saved_at and run.run_url and figures not in seen:
            duration = timedelta(milliseconds=min(run.duration_ms or 0, _MAX_JOB_MS))
            run = structs.replace(run, started_at=saved_at - duration, ended_at=saved_at)
        dated.append(run)
        seen.add(figures)
    return dated


def _known_usd(runs: list[Run]) -> float:
    return sum(known_parts(runs, "cost_usd"))


def _includes(stored: Run, run: Run) -> bool:
    """Whether a stored run of the same session is the same invocation, or a transcript that holds it."""
    if run.total_tokens and _tokens_at_end(run) == _tokens_at_end(stored):
        return True
    stored_end = stored.ended_at or (stored.recorded_at if stored.run_url else None)
    if not (stored.started_at and stored_end and run.started_at):
        return False
    return stored.started_at <= run.started_at and (run.ended_at or run.started_at) <= stored_end


def _tokens_at_end(run: Run) -> float:
    return (run.earlier_tokens or 0) + (run.total_tokens or 0)


def _ci_run_id(run: Run) -> int | None:
    found = _CI_RUN_URL.search(run.run_url or "")
    return int(found[1]) if found else None


def _stored_session(runs: list[Run], jobs: list[CiJob], workflow: CiRunWorkflow) -> FoundSession:
    """The Action stores no CI job and no attempt, so these are inferred from `series` and the date."""
    run, sources = runs[0], source_notes(runs)
    candidates = attempts_at(run.ended_at or run.date, jobs)
    own = [job for job in jobs if source_note(job) in sources]
    own = own or [job for job in candidates if series_name(workflow.series(job, run.agent) or "") == run.series]
    return FoundSession(
        runs=runs,
        has_own_id=run.is_agent_session and not run.id.startswith(MADE_UP_ID_PREFIX),  # version 1 did not mark those
        sources=sources,
        jobs=own or candidates,
        job_is_known=bool(own) or len(candidates) == 1,
    )
