"""The records that guards leave on disk, and how they are applied to the runs that are measured afterwards.

An agent's exit status and files do not show that the guard stopped it, or failed to watch it. Only the record does.
"""

import logging
import os
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct, field, structs

from ci_bench.agents import AGENTS
from ci_bench.core.place import DEFAULT_SERIES, series_name
from ci_bench.core.processes import Process
from ci_bench.core.run import CUT_CALL, GuardGap, GuardStop, Run

log = logging.getLogger(__name__)

PLACEHOLDER_RECORD = "starting.json"  # action/start.sh creates it empty, in case Python never gets to write a record
_JOB_VARIABLES = ("GITHUB_RUN_ID", "GITHUB_RUN_ATTEMPT", "GITHUB_JOB")
_LOCAL_FOLDER = Path(".ci-bench/guard")  # used outside GitHub Actions
_MAX_LOCAL_AGE = timedelta(days=1)
_ROUNDING_USD = 0.0001  # the output `limit-usd` is rounded to this
_AGENTS_WITH_TOTALS = {agent.name for agent in AGENTS if agent.guard and agent.guard.reports_totals_when_stopped}


class StopLimit(Struct, frozen=True):
    """A stop limit, and where it comes from."""

    value: float
    reason: Literal["limit", "cap", "given"]  # as in GuardStop


class GuardRecord(Struct, kw_only=True):
    began_at: datetime
    ended_at: datetime | None = None  # None while it watches, and for ever if it died
    series: str | None = None
    limit: StopLimit | None = None  # in USD
    output: str | None = None  # the file that the wrapper's standard output went to
    watcher: tuple[int, int] | None = None  # the process's id and start time
    has_refused: bool = False
    gaps: set[GuardGap] = field(default_factory=set)
    sessions: dict[str, set[GuardGap]] = field(default_factory=dict)  # those that it followed, each with its own gaps
    stopped: dict[str, Run] = field(default_factory=dict)  # as the guard counted them; `recorded_at` is the stop's time
    # The same for sessions that were cut off below every limit: left running at the end, or killed by something else.
    unfinished: dict[str, Run] = field(default_factory=dict)

    @property
    def counts(self) -> dict[str, Run]:
        return self.unfinished | self.stopped


def records_folder(environ: Mapping[str, str]) -> Path:
    """A runner empties its temporary folder after each job. action/start.sh builds the same name."""
    if environ.get("RUNNER_TEMP"):
        job = (environ.get(name, "") for name in _JOB_VARIABLES)
        return Path(environ["RUNNER_TEMP"], "-".join(["ci-bench-guard", *job]))
    return _LOCAL_FOLDER.absolute()


def new_record_path(folder: Path) -> Path:
    return folder / f"{time.time_ns()}-{os.getpid()}.json"


def read_records(folder: Path) -> dict[Path, GuardRecord]:
    """Returns the records, oldest first, and deletes expired ones. An invalid file stands for a guard that died."""
    records = {}
    for path in folder.glob("*.json"):
        with suppress(OSError):
            written_at = datetime.fromtimestamp(path.stat().st_mtime, UTC)
            if folder.name == _LOCAL_FOLDER.name and datetime.now(UTC) - written_at > _MAX_LOCAL_AGE:
                path.unlink()
                continue
            records[path] = GuardRecord(began_at=written_at)
            with suppress(msgspec.DecodeError):
                records[path] = msgspec.json.decode(path.read_bytes(), type=GuardRecord)
    return dict(sorted(records.items(), key=lambda pair: pair[1].began_at))


def delete_if_only_record(path: Path) -> None:
    """Deletes a healthy run's record. If there are others it stays, or a check would apply one of those instead."""
    records = read_records(path.parent)
    if list(records) != [path] or records[path].unfinished:
        return
    with suppress(OSError):
        for file in (path, path.parent / ".gitignore"):
            file.unlink()
        path.parent.rmdir()
        if path.parent.parent.name == _LOCAL_FOLDER.parent.name:
            path.parent.parent.rmdir()


class GuardRecords(Struct, frozen=True):
    """The guard records that a command takes into account."""

    records: Sequence[GuardRecord] = ()  # oldest first; each applies to the sessions that it names
    ours: Sequence[GuardRecord] = ()  # those that also apply if a session is missing, or they never saw it
    taken: Collection[str] = ()  # the sessions that earlier steps of the job have handled
    series: str | None = None  # of the Action's step, which reports every stop in its job

    @property
    def have_refused(self) -> bool:
        return bool(self.ours) and self.ours[-1].has_refused

    @property
    def have_stopped(self) -> bool:
        return bool(self.missing_stopped_runs([]))

    @property
    def have_seen_agent(self) -> bool:
        """Whether they followed a session that no earlier step has handled."""
        return any(id not in self.taken for record in self.ours for id in record.sessions)

    def missing_stopped_runs(self, runs: list[Run], *, only_own_series: bool = False) -> list[Run]:
        """Returns the stopped sessions that are not among `runs`. A stopped agent may have left its output empty."""
        known = {*self.taken, *(run.id for run in runs)}
        return [
            _apply_record(run, record, is_last_part=True)
            for record in self.ours
            for run in record.counts.values()
            if run.id not in known and self._find_record(run) is record
            if not only_own_series or (run.stopped_by and self.series and record.series == self.series)
        ]

    def applied_to(self, runs: list[Run]) -> list[Run]:
        """Returns the runs with their stops, and with a note for each gap in the guard's watch."""
        ids = {run.id for run in runs}
        last_parts = {run.id: run for run in runs}  # a resumed session can be several runs
        marked = []
        for run in runs:
            record = self._find_record(run)
            if run.guard_series or run.was_stopped_by_guard:  # an earlier step has marked it
                marked.append(run)
            elif record:
                marked.append(_apply_record(run, record, is_last_part=run is last_parts[run.id]))
            else:
                marked.append(self._mark_unwatched(run, ids))
        return marked

    def with_only_stops(self) -> "GuardRecords":
        return GuardRecords([record for record in self.records if record.counts])

    def _find_record(self, run: Run) -> GuardRecord | None:
        """Returns the record of the latest guard that watched this run."""
        records = (each for each in reversed(self.records) if run.id in each.sessions or run.id in each.stopped)
        return next((record for record in records if _began_by(run, record.ended_at)), None)

    def _mark_unwatched(self, run: Run, ids: set[str]) -> Run:
        if not self.ours or self.have_refused or not _began_by(run, self.ours[-1].ended_at):
            return run
        record = self.ours[-1]
        if record.sessions and not self.series:  # on the command line, the file may be from unrelated work
            return run
        may_have_another_id = not record.sessions.keys() <= {*ids, *self.taken}  # as in a step log
        could_not_watch = record.ended_at is None or "guard_unsupported" in record.gaps
        return _add_notes(run, record, set() if may_have_another_id or could_not_watch else {"guard_no_session"})


NO_GUARDS = GuardRecords()


def load_guards(folder: Path, paths: Sequence[str], series: str | None) -> GuardRecords:
    """Reads the records for a command line, which leaves any running guard at work.

    They may be from unrelated commands. Ours are those whose output is among `paths`, or else the job's latest.
    """
    records = list(read_records(folder).values())
    for record in records:
        if record.ended_at is None and record.watcher and Process(*record.watcher).is_alive:
            record.ended_at = datetime.now(UTC)  # it is still watching, and has not died
    real_paths, name = set(map(os.path.realpath, paths)), series_name(series or "")
    by_output = {record.output: record for record in records if record.output in real_paths}
    in_series = [record for record in records if not name or record.series in (name, DEFAULT_SERIES)]
    return GuardRecords(records, ours=list(by_output.values()) or in_series[-1:])


def _began_by(run: Run, deadline: datetime | None) -> bool:
    return run.started_at is None or deadline is None or run.started_at <= deadline


def _apply_record(run: Run, record: GuardRecord, *, is_last_part: bool) -> Run:
    counted = record.counts.get(run.id)
    if counted and is_last_part and _began_by(run, counted.recorded_at):
        run = _mark_stopped(run, counted)
    return _add_notes(run, record, record.sessions.get(run.id, set()))


def _mark_stopped(run: Run, counted: Run) -> Run:
    """`counted` is the guard's own count, which includes subagents that the agent's output may lack."""
    guard_saw_more = (counted.known_part("total_tokens") or 0) > (run.known_part("total_tokens") or 0)
    if not counted.stopped_by and run is not counted and (not guard_saw_more or run.outcome == "ok" or run.stopped_by):
        return run  # its own output tells how it ended
    if guard_saw_more or run is counted:
        return structs.replace(counted, task=run.task).with_note(CUT_CALL)
    has_totals = run.agent in _AGENTS_WITH_TOTALS and "no_totals" not in (run.notes or ())
    run = structs.replace(run, outcome="incomplete", stopped_by=counted.stopped_by, guard_stop=counted.guard_stop)
    return run if has_totals else run.with_note(CUT_CALL)


def _add_notes(run: Run, record: GuardRecord, session_gaps: set[GuardGap]) -> Run:
    """Adds the guard's gaps and its job's name to the run."""
    limit, usd = record.limit, run.cost_usd or 0
    # An agent that was given `limit-usd` as its own budget can stop before the guard does.
    if run.stopped_by == "budget" and limit and usd >= limit.value - _ROUNDING_USD:
        stop = GuardStop(limit.reason, "cost_usd", usd, limit.value)
        run = structs.replace(run, stopped_by="guard", guard_stop=stop)
    has_died = record.ended_at is None and not run.was_stopped_by_guard
    for gap in record.gaps | session_gaps | ({"guard_died"} if has_died else set()):
        run = run.with_note(gap)
    needs_no_history = limit is not None and limit.reason == "given"
    return structs.replace(run, guard_series=None if needs_no_history else record.series)
