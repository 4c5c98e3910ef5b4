"""The one rule for which records are the same run. docs/history.md states it, under "What counts as one run".

A store applies it when it writes, so that everything else only adds up. It applies it again when it reads, because
files can be joined by hand, histories can be combined, and version 1 stored every record.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

from msgspec import Struct, structs

from ci_bench.core.place import DEFAULT_SERIES, stored_series_name
from ci_bench.core.run import METRICS, UNIX_EPOCH, Run
from ci_bench.history import version_1

_PLACE_FIELDS = ("repository", "task", "pull_request", "commit", "branch", "on_default_branch", "run_url", "merged")
_VERDICT_FIELDS = ("status", "over_limit", "accepted", "setup_ratios")
_NEVER = datetime.max.replace(tzinfo=UTC)


class _Record(Struct, eq=False):
    run: Run
    index: int
    saved: tuple[datetime, bool]  # when, and whether it is being added now. The rows of one input share it
    times: tuple[datetime, datetime] | None  # from when to when it ran
    earlier_tokens: int | None  # where it starts in its session's running total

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
        if not (saved_at or is_incoming) and run.has_agent_id is None and run.has_time_of_day:
            saved_at = UNIX_EPOCH + timedelta(microseconds=index)  # in a file made by hand, a later line is newer
        saved = saved_at or (_NEVER if is_incoming else UNIX_EPOCH), is_incoming
        records.append(_Record(run, index, saved, run.time_span, run.earlier_tokens))

    runs = [record.run for record in records]
    if any(run.is_agent_session for run in runs) or version_1.is_agent_session(runs):
        kept = _resolve_session(records)
    else:
        kept = _resolve_chosen_id(records)
    return {record.index: record.run for record in sorted(kept, key=lambda record: record.index)}


def _oldest_first(records: Iterable[_Record]) -> list[_Record]:
    return sorted(records, key=lambda record: record.age)


# Ids that users chose.


def _resolve_chosen_id(records: list[_Record]) -> list[_Record]:
    """The rows that an input has for one identity replace those of earlier inputs."""
    originals = _Originals()
    kept: dict[Hashable, list[_Record]] = {}
    for _, of_one_input in groupby(_oldest_first(records), key=lambda record: record.saved):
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
        in_this_job = (work, job, None if run.has_time_of_day else run.run_url)
        for key in (in_this_job, work):
            original, its_identity = self._first.get(key, (record, identity))
            is_candidate = key is in_this_job or version_1.is_copy(original.run, run)
            if original.saved < record.saved and is_candidate and _costs_agree(original.run, run):
                identity = its_identity
                break
        for key in (in_this_job, work):
            self._first.setdefault(key, (record, identity))
        return identity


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
    records = _complete_version_1(_merge_repeats(_oldest_first(records)))
    undated = [record for record in records if not record.times]
    dated = _merge_overlaps({record: record.times for record in records if record.times})
    records = dated + undated

    if any(each.earlier_tokens == 0 for each in dated) or any(each.earlier_tokens is not None for each in undated):
        opening = [record for record in dated[:1] if not record.run.is_continued]
        spans = {each: _token_span(each) for each in records if each.earlier_tokens is not None or each in opening}
        records = _merge_overlaps(spans) + [record for record in records if record not in spans]
    return _merge_into_largest(records) if undated else records


def _merge_repeats(records: list[_Record]) -> list[_Record]:
    """Merges the records with equal tokens, unless their starts show that they are two invocations."""
    by_start: dict[Hashable, _Record] = {}
    for record in records:
        key = _usage(record.run), record.run.started_at or record.earlier_tokens
        by_start[key] = _merge(by_start[key], record) if key in by_start else record
    by_usage: dict[Hashable, list[_Record]] = defaultdict(list)
    for record in by_start.values():
        equal = by_usage[_usage(record.run)]
        equal.append(_merge(equal.pop(), record) if equal and not _have_starts(equal[-1], record) else record)
    return [record for equal in by_usage.values() for record in equal]


def _have_starts(one: _Record, other: _Record) -> bool:
    """Whether both say where they start, in time or in the running total."""
    return bool(one.times and other.times) or None not in (one.earlier_tokens, other.earlier_tokens)


def _complete_version_1(records: list[_Record]) -> list[_Record]:
    runs = [record.run for record in records]
    for index in version_1.find_running_totals(runs):
        records[index].earlier_tokens = 0
    whole = version_1.find_whole_session(runs)
    if whole and whole.is_redundant:
        del records[whole.record]
    elif whole and (times := records[whole.record].times):
        records[whole.record].times = times[0], whole.end
    return records


def _token_span(record: _Record) -> tuple[float, float]:
    start = record.earlier_tokens or 0
    return start, start + (record.run.total_tokens or 0)


def _merge_overlaps(spans: Mapping[_Record, tuple[Any, Any]]) -> list[_Record]:
    kept: list[_Record] = []
    for record in sorted(spans, key=lambda record: (spans[record][0], record.age)):
        if kept and not _are_invocations(kept[-1], record):
            (last_start, last_end), (start, end) = spans[kept[-1]], spans[record]
            if start == last_start or start < last_end or end <= last_end:
                record = _merge(kept.pop(), record)
        kept.append(record)
    return kept


def _are_invocations(first: _Record, second: _Record) -> bool:
    """Whether ci-bench has already told the two apart: in one input, or in two steps of one CI run."""
    if first.saved == second.saved:
        return bool(first.run.has_agent_id and second.run.has_agent_id)
    in_one_ci_run = first.run.run_url is not None and first.run.run_url == second.run.run_url
    follows_transcript = second.run.is_continued and first.earlier_tokens is None and first.saved < second.saved
    return in_one_ci_run and follows_transcript


def _merge_into_largest(records: list[_Record]) -> list[_Record]:
    """Merges the records that do not say where they start with one that covers the session, such as its transcript."""
    candidates = [record for record in records if not record.run.is_continued]
    if not candidates:
        return records
    largest = max(candidates, key=lambda record: (record.run.total_tokens or 0, record.age))
    parts = {record for record in candidates if record is not largest and _is_part_of(record, largest)}
    rest = [record for record in records if record is not largest and record not in parts]
    return [*rest, reduce(_merge, _oldest_first(parts), largest)]


def _is_part_of(part: _Record, whole: _Record) -> bool:
    if _have_starts(part, whole) or _are_invocations(part, whole):
        return False
    older, newer = _oldest_first((part, whole))
    if newer is whole and (newer.times or newer.run.earlier_tokens == 0):
        return True
    # A record from a later CI run is a later invocation. Otherwise it is another form of a stored one.
    is_from_later_ci_run = older.run.run_url is not None and newer.run.run_url not in (None, older.run.run_url)
    is_read_anew = older.run.has_agent_id is None and newer.run.has_agent_id is not None
    return bool(older.times or newer.times or is_read_anew) and not is_from_later_ci_run


# Two records of one run.


def _merge(one: _Record, other: _Record) -> _Record:
    """Returns the newer record, unless it says nothing new or holds only a part of the older one."""
    older, newer = _oldest_first((one, other))
    corrected = _inherit(newer.run, older.run)
    if _content(corrected) == _content(older.run) or _holds_more(older, newer):
        older.run = _fill_place(older.run.updated_by(newer.run), newer.run)
        return older
    newer.run, newer.times = corrected, newer.times or older.times
    return newer


def _holds_more(older: _Record, newer: _Record) -> bool:
    """A later input that covers the same time is a correction, even if its figures are lower, unless it knows less."""
    metric = "total_tokens" if older.run.total_tokens and newer.run.total_tokens else "cost_usd"
    older_size, newer_size = (record.run.known_part(metric) or 0 for record in (older, newer))
    if any(older.run.value(name) and not newer.run.value(name) for name in ("cost_usd", "total_tokens", "model_calls")):
        return older_size >= newer_size
    covers = older.times and newer.times and newer.times[0] <= older.times[0] and older.times[1] <= newer.times[1]
    return older_size > newer_size and not (covers and older.saved < newer.saved)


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
