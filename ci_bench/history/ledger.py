"""The one rule for which records are the same run. docs/history.md states it, under "What counts as one run".

A store applies it when it writes, so that everything else only adds up. It applies it again when it reads, because
files can be joined by hand, histories can be combined, and an earlier release stored every record.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, time, timedelta
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct, field, structs

from ci_bench.core.place import DEFAULT_SERIES, stored_series_name
from ci_bench.core.run import METRICS, TOKEN_KINDS, UNIX_EPOCH, Run

_PLACE_FIELDS = ("repository", "task", "pull_request", "commit", "branch", "on_default_branch", "run_url", "merged")
_VERDICT_FIELDS = ("status", "over_limit", "accepted", "setup_ratios")
_NEVER = datetime.max.replace(tzinfo=UTC)
_MAX_DURATION_MS = 10**12  # more could reach past the year 9999


class _Record(Struct, eq=False):
    run: Run
    index: int
    saved: tuple[datetime, bool]  # when, and whether it is being added now. The rows of one input share it
    parts: "dict[datetime | None, _Record]" = field(default_factory=dict)  # the smaller ones that it replaced, by start

    @property
    def age(self) -> tuple[tuple[datetime, bool], int]:
        return self.saved, self.index


class Changes(NamedTuple):
    """What a store must do to the records of one id."""

    edits: dict[int, Run | None]  # by index among the stored records; None removes the record
    added: list[Run]
    new_runs: int = 0
    replaced_runs: int = 0


def unique_runs(records: Iterable[Run]) -> list[Run]:
    """Returns each run once, in the order of the records."""
    runs = list(records)
    edits = tidy(runs)
    return [kept for index, run in enumerate(runs) if (kept := edits.get(index, run))] if edits else runs


def tidy(records: Sequence[Run]) -> dict[int, Run | None]:
    """Returns the edits that leave each run once, by index. None removes a record."""
    counts = Counter(run.id for run in records)
    repeated: dict[str, list[int]] = defaultdict(list)
    for position, run in enumerate(records):
        if counts[run.id] > 1:
            repeated[run.id].append(position)
    edits = {}
    for positions in repeated.values():
        stored = [records[position] for position in positions]
        edits.update({positions[index]: run for index, run in _edits(stored, _resolve(stored)).items()})
    return edits


def plan_changes(stored: Sequence[Run], incoming: Sequence[Run], renamed: Mapping[str, str] | None = None) -> Changes:
    """Returns how to add records of one id to the stored ones. `renamed` gives the current names of stored jobs."""
    if not stored and len(incoming) == 1:
        return Changes({}, list(incoming), new_runs=1)
    named = [structs.replace(run, series=(renamed or {}).get(run.series or "", run.series)) for run in stored]
    before, after = _resolve(named), _resolve(named, incoming)
    if after == before:
        return Changes({}, [])
    added = [run for index, run in after.items() if index >= len(stored)]
    for index, run in enumerate(stored):
        if index in after and after[index].series == named[index].series:
            after[index] = structs.replace(after[index], series=run.series)
    new_runs = max(0, len(after) - len(before))
    known = set(map(_content, before.values()))
    return Changes(_edits(stored, after), added, new_runs, sum(_content(run) not in known for run in added) - new_runs)


def without_records_of(runs: Sequence[Run], stored: Sequence[Run]) -> list[Run]:
    """Returns the stored runs that are other runs than these, so that a run is never compared with itself."""
    ours: dict[str, list[Run]] = defaultdict(list)
    for run in runs:
        ours[run.id].append(run)

    def is_ours(other: Run) -> bool:
        return any(_usage(run) == _usage(other) or len(_resolve([other], [run])) == 1 for run in ours[other.id])

    return [other for other in stored if other.id not in ours or not is_ours(other)]


def rename_series(runs: list[Run], series: str, earlier_names: Collection[str]) -> list[Run]:
    """Renames the runs of the earlier names to the series. A run that is stored under two of the names counts once."""
    if not earlier_names:
        return runs
    return unique_runs(structs.replace(run, series=series) if run.series in earlier_names else run for run in runs)


def _edits(stored: Sequence[Run], kept: dict[int, Run]) -> dict[int, Run | None]:
    return {index: kept.get(index) for index, run in enumerate(stored) if kept.get(index) != run}


def _resolve(stored: Sequence[Run], incoming: Sequence[Run] = ()) -> dict[int, Run]:
    """Returns the records of one id that count, by their index among the stored and then the incoming ones."""
    records = []
    for index, run in enumerate([*stored, *incoming]):
        is_incoming = index >= len(stored)
        saved_at = run.revised_at or run.recorded_at
        if not (saved_at or is_incoming) and run.has_agent_id is None and _has_time_of_day(run):
            saved_at = UNIX_EPOCH + timedelta(microseconds=index)  # in a file made by hand, a later line is newer
        records.append(_Record(run, index, (saved_at or (_NEVER if is_incoming else UNIX_EPOCH), is_incoming)))
    records.sort(key=lambda record: record.age)
    kept = _resolve_session(records) if _is_agent_session(records) else _resolve_chosen_id(records)
    return {record.index: record.run for record in sorted(kept, key=lambda record: record.index)}


def _is_agent_session(records: list[_Record]) -> bool:
    """Version 1 did not say who chose an id. Records that all name an agent and a time of day are that agent's."""
    runs = [record.run for record in records]
    if any(run.is_agent_session for run in runs):
        return True
    return all(run.has_agent_id is None and run.agent and _has_time_of_day(run) for run in runs)


# Ids that users chose.


def _resolve_chosen_id(records: list[_Record]) -> list[_Record]:
    """The rows that an input has for one identity replace those of earlier inputs. `records` are oldest first."""
    originals = _Originals()
    kept: dict[Hashable, list[_Record]] = {}
    for _, of_one_input in groupby(records, key=lambda record: record.saved):
        by_identity: dict[Hashable, dict[Hashable, _Record]] = defaultdict(dict)
        for record in of_one_input:
            rows = by_identity[originals.identity_of(record)]
            first = rows.setdefault(_row(record.run), record)
            first.run = first.run.updated_by(record.run)
        for identity, rows in by_identity.items():
            kept[identity] = _replace_rows(kept.get(identity, []), list(rows.values()))
    return [record for rows in kept.values() for record in rows]


class _Originals:
    """Gives each record its identity. A copy of an earlier record gets that record's."""

    def __init__(self) -> None:
        self._first: dict[Hashable, tuple[_Record, Hashable]] = {}

    def identity_of(self, record: _Record) -> Hashable:
        run = record.run
        job, work = (_job_name(run), run.scope, run.task), (run.started_at, _usage(run))
        identity: Hashable = (job, run.run_url, run.started_at or (work, run.value("cost_usd")))

        # If two CI runs report the same work from the same second on, one has read the other's log.
        in_this_job = (work, job, None if _has_time_of_day(run) else run.run_url)
        for key in (in_this_job, work):
            original, its_identity = self._first.get(key, (record, identity))
            is_candidate = key is in_this_job or _was_one_run_in_version_1(original.run, run)
            if original.saved < record.saved and is_candidate and _costs_agree(original.run, run):
                identity = its_identity
                break
        for key in (in_this_job, work):
            self._first.setdefault(key, (record, identity))
        return identity


def _was_one_run_in_version_1(original: Run, copy: Run) -> bool:
    """Version 1 counted a run once however many jobs it was recorded for, and its histories keep their totals."""
    in_two_repositories = original.scope and copy.scope and original.scope != copy.scope
    is_of_version_1 = original.has_agent_id is None and original.recorded_at is not None
    return is_of_version_1 and not in_two_repositories and not (original.run_url and copy.run_url)


def _costs_agree(one: Run, other: Run) -> bool:
    """A cost that comes from prices, or is missing, can change while the run stays the same."""
    is_stated = all(run.value("cost_usd") and run.cost_source in (None, "agent") for run in (one, other))
    return not is_stated or one.cost_usd == other.cost_usd


def _replace_rows(older: list[_Record], newer: list[_Record]) -> list[_Record]:
    if len(older) == len(newer) == 1:
        return [_merge(older[0], newer[0])]
    by_content = {_row(record.run): record for record in older}
    repeated = [(by_content[content], each) for each in newer if (content := _row(each.run)) in by_content]
    for earlier, later in repeated:
        earlier.run, later.run = earlier.run.updated_by(later.run), _inherit(later.run, earlier.run)
    if len(repeated) == len(newer):
        return older

    older_usage, newer_usage = ({_usage(record.run) for record in rows} for rows in (older, newer))
    if not newer_usage < older_usage:
        return newer
    # It only reprices some of the rows. The others join its input, so that they do not look replaced.
    others = [record for record in older if _usage(record.run) not in newer_usage]
    for record in others:
        record.run = structs.replace(record.run, revised_at=newer[0].run.revised_at or newer[0].run.recorded_at)
    return others + newer


# Sessions that an agent wrote.


def _resolve_session(records: list[_Record]) -> list[_Record]:
    """A session does one thing at a time, so records that overlap in time or in its running total share spend."""
    by_work: dict[Hashable, _Record] = {}
    for record in (each for each in records if each.run.started_at):
        work = record.run.started_at, _usage(record.run)
        by_work[work] = _merge(by_work[work], record) if work in by_work else record
    dated = _merge_overlaps(list(by_work.values()), _time_span)
    dated = [part for record in dated for part in _as_in_version_1(record)]
    undated = [record for record in records if not record.run.started_at]
    kept = dated + undated
    if any(each.run.earlier_tokens == 0 for each in dated) or any(map(_has_position, undated)):
        opening = [record for record in dated[:1] if not record.run.is_continued]
        placed = {record: None for record in kept if _has_position(record) or record in opening}
        kept = _merge_overlaps(list(placed), _token_span) + [record for record in kept if record not in placed]
    return _merge_into_largest(_merge_equal_usage(kept)) if undated else kept


def _as_in_version_1(whole: _Record) -> list[_Record]:
    """Version 1 counted a session's parts, in their own jobs, unless the whole cost more. Its histories keep that."""
    parts = list(whole.parts.values())
    if len(parts) < 2 or any(record.run.has_agent_id is not None for record in (whole, *parts)):
        return [whole]
    parts_usd = sum(record.run.cost_usd or 0 for record in parts)
    return parts if whole.run.cost_usd and math.isclose(whole.run.cost_usd, parts_usd) else [whole]


def _has_position(record: _Record) -> bool:
    return record.run.earlier_tokens is not None


def _time_span(run: Run) -> tuple[datetime, datetime]:
    """In version 1, a continued run's duration includes the pause before it, so it does not give the end."""
    start = run.started_at or UNIX_EPOCH
    duration_ms = 0 if run.is_continued else min(run.duration_ms or 0, _MAX_DURATION_MS)
    return start, run.ended_at or start + timedelta(milliseconds=duration_ms)


def _token_span(run: Run) -> tuple[float, float]:
    start = run.earlier_tokens or 0
    return start, start + (run.total_tokens or 0)


def _merge_overlaps(records: list[_Record], span: Callable[[Run], tuple[Any, Any]]) -> list[_Record]:
    kept: list[_Record] = []
    for record in sorted(records, key=lambda record: (span(record.run)[0], record.age)):
        if kept:
            (last_start, last_end), (start, end) = span(kept[-1].run), span(record.run)
            begins_within = (start < last_end or end <= last_end) and not _follows_in_job(kept[-1], record)
            overlaps = start == last_start or begins_within
            if (overlaps and not _were_read_together(kept[-1], record)) or _has_space_for(kept[-1], record.run):
                record = _merge(kept.pop(), record)
        kept.append(record)
    return kept


def _has_space_for(whole: _Record, part: Run) -> bool:
    """Version 1 stored no end, and a duration omits pauses. So a whole session takes parts until they add up to it."""
    began_in_time = part.started_at is not None and part.started_at < (whole.run.recorded_at or _NEVER)
    if whole.run.ended_at or not whole.parts or not began_in_time:
        return False
    metric = _size_metric(whole.run, part)
    taken = sum(each.run.known_part(metric) or 0 for each in whole.parts.values())
    return taken + (part.known_part(metric) or 0) / 2 < (whole.run.known_part(metric) or 0)  # its forms differ a little


def _were_read_together(one: _Record, other: _Record) -> bool:
    """The readers have already joined the forms of a session in one input, so what is left are its invocations."""
    return one.saved == other.saved and bool(one.run.has_agent_id and other.run.has_agent_id)


def _follows_in_job(first: _Record, second: _Record) -> bool:
    """Whether `second` is what a later step of the same CI run found to be new since `first`."""
    same_ci_run = first.run.run_url is not None and first.run.run_url == second.run.run_url
    return same_ci_run and second.run.is_continued and first.saved < second.saved and not _has_position(first)


def _merge_equal_usage(records: list[_Record]) -> list[_Record]:
    """Where neither times nor running totals tell two records apart, equal tokens show one invocation."""
    by_usage: dict[Hashable, list[_Record]] = defaultdict(list)
    for record in records:
        equal = by_usage[_usage(record.run)]
        equal.append(_merge(equal.pop(), record) if equal and not _are_told_apart(equal[-1], record) else record)
    return [record for equal in by_usage.values() for record in equal]


def _are_told_apart(one: _Record, other: _Record) -> bool:
    return bool(one.run.started_at and other.run.started_at) or (_has_position(one) and _has_position(other))


def _merge_into_largest(records: list[_Record]) -> list[_Record]:
    """Merges forms of the session that have a date, such as its transcript, with forms that have none."""
    candidates = [record for record in records if not record.run.is_continued]
    if not candidates:
        return records
    largest = max(candidates, key=lambda record: (record.run.total_tokens or 0, record.age))
    parts = {record: None for record in candidates if record is not largest and _is_part_of(record, largest)}
    rest = [record for record in records if record is not largest and record not in parts]
    for part in parts:
        largest = _merge(largest, part)
    return [*rest, largest]


def _is_part_of(part: _Record, whole: _Record) -> bool:
    if _are_told_apart(part, whole) or _were_read_together(part, whole):
        return False
    older, newer = (record.run for record in sorted((part, whole), key=lambda record: record.age))
    if older.has_agent_id is None and newer.has_agent_id is None:  # version 1 did not mark a running total
        return all((part.run.value(kind) or 0) <= (whole.run.value(kind) or 0) for kind in TOKEN_KINDS)
    if not newer.started_at and older.run_url and newer.run_url not in (None, older.run_url):
        return whole.run.earlier_tokens == 0  # otherwise it is a later invocation
    return bool(older.started_at or newer.started_at or older.has_agent_id is None or whole.run.earlier_tokens == 0)


# Two records of one run.


def _merge(one: _Record, other: _Record) -> _Record:
    """Returns the newer record, unless it says nothing new or holds only a part of the older one."""
    older, newer = sorted((one, other), key=lambda record: record.age)
    corrected = _inherit(newer.run, older.run)
    if _content(corrected) == _content(older.run) or _holds_more(older, newer):
        kept, replaced = older, newer
        older.run = _fill_place(older.run.updated_by(newer.run), newer.run)
    else:
        kept, replaced = newer, older
        newer.run = corrected
    kept.parts, replaced.parts = kept.parts or replaced.parts, {}
    if _usage(replaced.run) != _usage(kept.run):
        kept.parts[replaced.run.started_at] = replaced
    return kept


def _holds_more(older: _Record, newer: _Record) -> bool:
    """A later input that covers the same time is a correction, even if its figures are lower, unless it knows less."""
    old, new = older.run, newer.run
    metric = _size_metric(old, new)
    old_size, new_size = old.known_part(metric) or 0, new.known_part(metric) or 0
    if any(old.value(name) and not new.value(name) for name in ("cost_usd", "total_tokens", "model_calls")):
        return old_size >= new_size
    if old.started_at and new.started_at and older.saved < newer.saved:
        (old_start, old_end), (new_start, new_end) = _time_span(old), _time_span(new)
        if new_start <= old_start and old_end <= new_end:
            return False
    return old_size > new_size


def _size_metric(one: Run, other: Run) -> str:
    return "total_tokens" if one.total_tokens and other.total_tokens else "cost_usd"


def _inherit(newer: Run, older: Run) -> Run:
    """Returns the newer record with what only the older one knows: its place, its verdict and its date."""
    run = _fill_place(newer, older)
    if newer.status is None or _figures(newer) == _figures(older):
        run = structs.replace(run, **{name: getattr(older, name) for name in _VERDICT_FIELDS}).updated_by(newer)
    if newer.started_at:
        return run
    if older.started_at:
        return structs.replace(run, started_at=older.started_at, ended_at=older.ended_at, cost_by_day=older.cost_by_day)
    if older.recorded_at and older.recorded_at != newer.recorded_at:  # a correction must not move it to another month
        return structs.replace(run, recorded_at=older.recorded_at, revised_at=newer.revised_at or newer.recorded_at)
    return run


def _fill_place(run: Run, other: Run) -> Run:
    fields = {name: getattr(other, name) for name in _PLACE_FIELDS if getattr(run, name) is None}
    if _job_name(run) == DEFAULT_SERIES and other.series:
        fields["series"] = other.series
    return structs.replace(run, **fields)


def _has_time_of_day(run: Run) -> bool:
    return run.started_at is not None and run.started_at.time() != time()


def _job_name(run: Run) -> str:
    return stored_series_name(run.series or DEFAULT_SERIES)


def _usage(run: Run) -> Hashable:
    """Returns the work that a run did, which no price changes. A run without tokens has only its cost to show it."""
    if run.total_tokens:
        return run.total_tokens, run.output_tokens or 0, run.cache_read_tokens or 0
    return run.value("cost_usd"), run.tool_calls


def _figures(run: Run) -> Hashable:
    values = (run.known_cost_usd, *map(run.value, METRICS))
    return tuple(None if value is None else round(value, 9) for value in values)


def _content(run: Run) -> Hashable:
    """Returns what a correction can change. Equal for a record and the same input recorded again."""
    place = _job_name(run), run.scope, run.task, run.pull_request
    return _figures(run), place, run.started_at, run.model, run.outcome, tuple(run.cost_by_day or ())


def _row(run: Run) -> Hashable:
    """Returns what tells the rows of one input apart."""
    return _content(run), run.commit, run.branch, run.equal_row
