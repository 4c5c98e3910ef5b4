"""Adds to runs what the guards before them have recorded: a stop, or that they fell short."""

import os
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct, field, structs

from ci_bench.core.place import DEFAULT_SERIES, series_name
from ci_bench.core.run import CUT_CALL, GuardGap, GuardStop, Run


class Limit(Struct, frozen=True):
    value: float
    reason: Literal["limit", "cap", "given"]  # as in GuardStop


class GuardRecord(Struct, kw_only=True):
    began_at: datetime
    ended_at: datetime | None = None  # None while it watches, and for good if it has died
    series: str | None = None
    limit: Limit | None = None  # in USD
    output: str | None = None  # the file that the wrapper's standard output went to
    watcher: tuple[int, int] | None = None  # the process's id and start
    has_refused: bool = False
    gaps: set[GuardGap] = field(default_factory=set)
    sessions: dict[str, set[GuardGap]] = field(default_factory=dict)  # those that it followed, each with its own gaps
    stopped: dict[str, Run] = field(default_factory=dict)  # as the guard counted them; `recorded_at` is the stop's time


_ROUNDING_USD = 0.0001  # of the output `limit-usd`


class Guards(Struct, frozen=True):
    records: Sequence[GuardRecord] = ()  # the oldest first. Each applies to the sessions that it names
    ours: Sequence[GuardRecord] = ()  # those that also apply if a session is missing, or they never saw it
    taken: Collection[str] = ()  # the sessions that earlier steps of the job have dealt with
    series: str | None = None  # of the Action's step, which answers for every stop in its series

    @property
    def have_refused(self) -> bool:
        return bool(self.ours) and self.ours[-1].has_refused

    @property
    def have_stopped(self) -> bool:
        return bool(self.stopped_beside([]))

    def stopped_beside(self, runs: list[Run], *, only_of_the_series: bool = False) -> list[Run]:
        """The stopped sessions that are not among the runs. A stopped agent may have left its output empty."""
        known = {*self.taken, *(run.id for run in runs)}
        return [
            self._marked(run, record)
            for record in self.ours
            for run in record.stopped.values()
            if run.id not in known and self._that_followed(run) is record
            if not only_of_the_series or (self.series and record.series == self.series)
        ]

    def applied_to(self, runs: list[Run]) -> list[Run]:
        ids = {run.id for run in runs}
        last_parts = {run.id: run for run in runs}  # a resumed session can be several runs
        marked = []
        for run in runs:
            record = self._that_followed(run)
            if run.guard_series or run.was_stopped_by_the_guard:  # an earlier step has marked it
                marked.append(run)
            elif record:
                marked.append(self._marked(run, record, is_the_last_part=run is last_parts[run.id]))
            else:
                marked.append(self._as_not_followed(run, ids))
        return marked

    def with_stops_alone(self) -> "Guards":
        return Guards([record for record in self.records if record.stopped])

    def _that_followed(self, run: Run) -> GuardRecord | None:
        records = (each for each in reversed(self.records) if run.id in each.sessions or run.id in each.stopped)
        return next((record for record in records if _began_by(run, record.ended_at)), None)

    def _marked(self, run: Run, record: GuardRecord, *, is_the_last_part: bool = True) -> Run:
        counted = record.stopped.get(run.id)
        if counted and is_the_last_part and _began_by(run, counted.recorded_at):
            run = _as_stopped(run, counted)
        return _under(record, run, record.sessions.get(run.id, set()))

    def _as_not_followed(self, run: Run, ids: set[str]) -> Run:
        if not self.ours or self.have_refused or not _began_by(run, self.ours[-1].ended_at):
            return run
        record = self.ours[-1]
        if record.sessions and not self.series:  # on the command line, the file may be any other work's
            return run
        may_have_another_id = not record.sessions.keys() <= {*ids, *self.taken}  # as in a step log
        could_not_look = record.ended_at is None or "guard_unsupported" in record.gaps
        return _under(record, run, set() if may_have_another_id or could_not_look else {"guard_no_session"})


NO_GUARDS = Guards()


def guards_in_a_folder(records: Sequence[GuardRecord], paths: Sequence[str], series: str | None) -> Guards:
    """The records may be of unrelated commands. Ours are those whose output is in `paths`, else the series' latest."""
    files, name = set(map(os.path.realpath, paths)), series_name(series or "")
    by_file = {record.output: record for record in records if record.output in files}
    of_the_series = [record for record in records if not name or record.series in (name, DEFAULT_SERIES)]
    return Guards(records, ours=list(by_file.values()) or of_the_series[-1:])


def _began_by(run: Run, time: datetime | None) -> bool:
    return run.started_at is None or time is None or run.started_at <= time


def _as_stopped(run: Run, counted: Run) -> Run:
    """`counted` is the guard's own reading, which includes subagents that the agent's output may lack."""
    is_fuller = (counted.known_part("total_tokens") or 0) > (run.known_part("total_tokens") or 0)
    if is_fuller or run is counted:
        return structs.replace(counted, task=run.task).with_note(CUT_CALL)
    has_totals = run.agent == "claude-code" and "no_totals" not in (run.notes or ())
    run = structs.replace(run, outcome="incomplete", stopped_by="guard", guard_stop=counted.guard_stop)
    return run if has_totals else run.with_note(CUT_CALL)


def _under(record: GuardRecord, run: Run, own_gaps: set[GuardGap]) -> Run:
    limit, usd = record.limit, run.cost_usd or 0
    if run.stopped_by == "budget" and limit and usd >= limit.value - _ROUNDING_USD:  # `limit-usd` was the quicker
        stop = GuardStop(limit.reason, "cost_usd", usd, limit.value)
        run = structs.replace(run, stopped_by="guard", guard_stop=stop)
    has_died = record.ended_at is None and not run.was_stopped_by_the_guard
    for gap in record.gaps | own_gaps | ({"guard_died"} if has_died else set()):
        run = run.with_note(gap)
    needs_no_history = limit is not None and limit.reason == "given"
    return structs.replace(run, guard_series=None if needs_no_history else record.series)
