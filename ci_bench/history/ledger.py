"""The one rule for which records are the same run. docs/history.md sums it up, under "What counts as one run".

Only records with the same id can be one run. `_resolve_chosen_id` finds them if a user chose the id, and
`_resolve_session` if an agent did. `_merge` then decides which of two records stays.

A store applies the rule when it writes, so that everything else only adds up. It applies it again when it reads,
because files can be joined by hand, histories can be combined, and version 1 stored every record.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from functools import reduce
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct, structs

from ci_bench.core.place import DEFAULT_SERIES, stored_series_name
from ci_bench.core.run import METRICS, UNIX_EPOCH, Run
from ci_bench.history import version_1

_PLACE_FIELDS = ("repository", "task", "pull_request", "commit", "branch", "on_default_branch", "run_url", "merged")
_VERDICT_FIELDS = ("status", "over_limit", "accepted", "setup_ratios", "warned_ratios")
_get_figures = attrgetter("known_cost_usd", *METRICS)
_NEVER = datetime.max.replace(tzinfo=UTC)


class _Record(Struct, eq=False):
    run: Run
    index: int
    saved: tuple[datetime, bool]  # when, and whether it is being added now. The rows of one input share it
    times: tuple[datetime, datetime] | None  # from when to when it ran
    tokens: tuple[float, float] | None = None  # from where to where it reaches in its session's running total


_age = attrgetter("saved", "index")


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
    named = stored
    if renamed:
        named = [structs.replace(run, series=renamed.get(run.series or "", run.series)) for run in stored]
    before, after = _resolve(named), _resolve(named, incoming)
    if after == before:
        return Changes({}, [])
    added = [run for index, run in after.items() if index >= len(stored)]
    new_runs = max(0, len(after) - len(before))
    removed = {_content(run) for index, run in before.items() if index not in after}
    unchanged = sum(_content(run) in removed for run in added) if removed else 0
    edits = _edits(named, after)
    for index, run in edits.items():
        if run and run.series == named[index].series:  # a stored record keeps the name that it has
            edits[index] = structs.replace(run, series=stored[index].series)
    return Changes(edits, added, new_runs, len(added) - unchanged - new_runs)


def without_records_of(runs: Sequence[Run], stored: Sequence[Run]) -> list[Run]:
    """Returns the stored runs that are other runs than these, so that a run is never compared with itself."""

    def key(run: Run) -> Hashable:
        return run.id, None if run.is_agent_session else run.started_at

    def is_record_of(run: Run, other: Run) -> bool:
        is_copy = _usage(run) == _usage(other) and not (run.run_url and other.run_url)
        return is_copy or len(_resolve([other], [run])) == 1

    ours: dict[Hashable, list[Run]] = defaultdict(list)
    for run in runs:
        ours[key(run)].append(run)
    return [other for other in stored if not any(is_record_of(run, other) for run in ours.get(key(other), ()))]


def rename_series(runs: list[Run], series: str, earlier_names: Collection[str]) -> list[Run]:
    """Gives the runs of earlier names the current name. A run that is stored under two of the names counts once."""
    if not earlier_names:
        return runs
    return unique_runs(structs.replace(run, series=series) if run.series in earlier_names else run for run in runs)


def stated_cost(run: Run) -> float | None:
    """Returns the cost if the run's own file gave it. A cost from prices can change while the run stays the same."""
    return round(run.cost_usd, 9) if run.cost_usd and run.cost_source in (None, "agent") else None


def _edits(stored: Sequence[Run], kept: dict[int, Run]) -> dict[int, Run | None]:
    return {index: kept.get(index) for index, run in enumerate(stored) if kept.get(index) != run}


def _resolve(stored: Sequence[Run], incoming: Sequence[Run] = ()) -> dict[int, Run]:
    """Returns the records of one id that count, by their index among the stored and then the incoming ones."""
    runs = [*stored, *incoming]
    if len(runs) < 2:
        return dict(enumerate(runs))
    records = [
        _Record(run, index, _saved(run, index, index >= len(stored)), run.time_span) for index, run in enumerate(runs)
    ]
    records.sort(key=_age)
    is_session = any(run.is_agent_session for run in runs) or version_1.is_agent_session(runs)
    kept = _resolve_session(records) if is_session else _resolve_chosen_id(records)
    return {record.index: record.run for record in sorted(kept, key=attrgetter("index"))}


def _saved(run: Run, index: int, is_incoming: bool) -> tuple[datetime, bool]:
    saved_at = run.revised_at or run.recorded_at
    if is_incoming:
        return saved_at or _NEVER, True
    if saved_at is None and run.has_agent_id is None and run.has_time_of_day:
        return UNIX_EPOCH + timedelta(microseconds=index), False  # in a file made by hand, a later line is newer
    return saved_at or UNIX_EPOCH, False


def _grouped(records: Iterable[_Record], key: Callable[[_Record], Hashable]) -> Iterable[list[_Record]]:
    groups: dict[Hashable, list[_Record]] = defaultdict(list)
    for record in records:
        groups[key(record)].append(record)
    return groups.values()


# Ids that users chose.


def _resolve_chosen_id(records: list[_Record]) -> list[_Record]:
    """A run is known by its start, or else its work, and by its place. Its rows replace those of earlier inputs."""
    kept: list[_Record] = []
    for same_start in _grouped(records, lambda record: record.run.started_at or _usage(record.run)):
        if len(same_start) == 1:  # the usual case
            kept += same_start
            continue
        for same_place in _grouped(same_start, _places(same_start).get):
            inputs = map(_distinct_rows, _grouped(same_place, attrgetter("saved")))
            kept += reduce(_replace_rows, inputs)
    return kept


def _places(records: list[_Record]) -> dict[_Record, Hashable]:
    """Returns what tells apart the runs of one start. A copy of an earlier record gets that record's place."""
    places: dict[_Record, Hashable] = {}
    first: dict[Hashable, _Record] = {}
    for record in records:
        run = record.run
        job = _job_name(run), run.scope, run.task
        # If two CI runs report the same work from the same second on, one has read the other's log.
        in_this_job = first.setdefault((_usage(run), job, None if run.has_time_of_day else run.run_url), record)
        in_any_job = first.setdefault(_usage(run), record)
        if version_1.are_dated_by_hand(in_this_job.run, run):
            places[record] = job, run.recorded_at
        elif _is_copy(in_this_job, record):
            places[record] = places[in_this_job]
        elif _is_copy(in_any_job, record) and _may_have_moved(in_any_job.run, run):
            places[record] = places[in_any_job]
        else:
            places[record] = job, run.run_url, run.started_at or run.value("cost_usd")
    return places


def _is_copy(original: _Record, later: _Record) -> bool:
    """Takes records of the same work. Their costs may differ if one is missing or comes from prices."""
    are_costs_stated = stated_cost(original.run) and stated_cost(later.run)
    return original.saved < later.saved and (original.run.cost_usd == later.run.cost_usd or not are_costs_stated)


def _may_have_moved(original: Run, copy: Run) -> bool:
    gains_repository = not original.scope and (original.series, original.recorded_at) == (copy.series, copy.recorded_at)
    return (gains_repository and original.recorded_at is not None) or version_1.is_copy(original, copy)


def _distinct_rows(rows: list[_Record]) -> list[_Record]:
    if len(rows) == 1:
        return rows
    return [reduce(_merge, equal) for equal in _grouped(rows, lambda record: _row(record.run))]


def _replace_rows(older: list[_Record], newer: list[_Record]) -> list[_Record]:
    if len(older) == len(newer) == 1:
        return [_merge(older[0], newer[0])]
    by_content = {_row(record.run): record for record in older}
    repeated = [(by_content[content], each) for each in newer if (content := _row(each.run)) in by_content]
    for earlier, later in repeated:
        earlier.run = earlier.run.updated_by(later.run)
    if len(repeated) == len(newer):
        return older
    for earlier, later in repeated:
        later.run = _inherit(later.run, earlier.run)

    older_usage, newer_usage = ({_usage(record.run) for record in rows} for rows in (older, newer))
    if not (newer_usage < older_usage or version_1.holds_only_new_rows(newer[0].run)):
        return newer
    # It does not speak for the other rows. They join its input, so that they do not look replaced.
    others = [record for record in older if _usage(record.run) not in newer_usage]
    for record in others:
        record.run = structs.replace(record.run, revised_at=newer[0].run.revised_at or newer[0].run.recorded_at)
    return others + newer


# Sessions that an agent wrote.


def _resolve_session(records: list[_Record]) -> list[_Record]:
    """A session does one thing at a time, so records that overlap in time or in its running total share spend."""
    for record in records:
        record.tokens = _token_span(record.run, record.run.earlier_tokens)
    records = [kept for equal in _grouped(records, lambda record: _usage(record.run)) for kept in _merge_repeats(equal)]
    records = _merge_overlaps(_complete_version_1(records), attrgetter("times"))

    # Forms differ a little in their tokens, so the running total is used only where times do not show enough.
    if any(record.tokens and (record.run.earlier_tokens == 0 or not record.times) for record in records):
        first = records[0]
        if first.times and not first.run.is_continued:
            first.tokens = _token_span(first.run, 0)
        records = _merge_overlaps(records, attrgetter("tokens"))
    return _merge_into_largest(records)


def _token_span(run: Run, start: int | None) -> tuple[float, float] | None:
    return None if start is None else (start, start + (run.total_tokens or 0))


def _merge_repeats(equal: list[_Record]) -> list[_Record]:
    """Records with equal tokens are one run, unless their starts show that they are two invocations."""
    kept: list[_Record] = []
    for same_start in _grouped(equal, lambda record: record.run.started_at or record.tokens):
        record = reduce(_merge, same_start)
        kept.append(_merge(kept.pop(), record) if kept and not _have_starts(kept[-1], record) else record)
    return kept


def _have_starts(one: _Record, other: _Record) -> bool:
    return bool((one.times and other.times) or (one.tokens and other.tokens))


def _complete_version_1(records: list[_Record]) -> list[_Record]:
    runs = [record.run for record in records]
    for index in version_1.find_running_totals(runs):
        records[index].tokens = _token_span(runs[index], 0)
    whole = version_1.find_whole_session(runs)
    if whole and whole.is_redundant:
        del records[whole.record]
    elif whole:
        records[whole.record].times = whole.times
    return records


def _merge_overlaps(records: list[_Record], span_of: Callable[[_Record], Any]) -> list[_Record]:
    """Returns the records in the order of their spans, and then those that have none."""
    kept: list[_Record] = []
    for record in sorted(filter(span_of, records), key=lambda record: (span_of(record)[0], _age(record))):
        if kept and _overlap(span_of(kept[-1]), span_of(record)) and not _are_invocations(kept[-1], record):
            record = _merge(kept.pop(), record)
        kept.append(record)
    return kept + [record for record in records if not span_of(record)]


def _overlap(first: tuple[Any, Any], second: tuple[Any, Any]) -> bool:
    """One may start where the other ends. A span without a length overlaps those that it touches."""
    (first_start, first_end), (start, end) = first, second
    return bool(start == first_start or start < first_end or end <= first_end)


def _are_invocations(first: _Record, second: _Record) -> bool:
    """Whether ci-bench has already told the two apart: in one input, or by taking the first off the second."""
    if first.saved == second.saved and first.run.has_agent_id and second.run.has_agent_id:
        return True
    if second.run.earlier_tokens:
        return second.run.earlier_tokens == (first.run.earlier_tokens or 0) + (first.run.total_tokens or 0)
    return first.saved < second.saved and version_1.is_next_step(first.run, second.run)


def _merge_into_largest(records: list[_Record]) -> list[_Record]:
    """Merges the records that do not say where they start with one that covers the session, such as its transcript."""
    candidates = sorted((record for record in records if not record.run.is_continued), key=_age)
    if not candidates:
        return records
    largest = max(reversed(candidates), key=lambda record: record.run.total_tokens or 0)
    parts = [record for record in candidates if record is not largest and _is_part_of(record, largest)]
    return [reduce(_merge, parts, largest), *set(records) - {largest, *parts}]


def _is_part_of(part: _Record, whole: _Record) -> bool:
    if _have_starts(part, whole) or _are_invocations(part, whole):
        return False
    older, newer = sorted((part, whole), key=_age)
    if newer is whole and (whole.times or whole.run.earlier_tokens == 0):
        return True
    if older.run.run_url and newer.run.run_url not in (None, older.run.run_url):
        return False  # a later CI run has resumed the session
    return bool(part.times or whole.times) or version_1.is_read_anew(older.run, newer.run)


# Two records of one run.


def _merge(one: _Record, other: _Record) -> _Record:
    """Returns the newer record, unless it says nothing new or holds only a part of the older one."""
    older, newer = sorted((one, other), key=_age)
    if structs.replace(newer.run, recorded_at=older.run.recorded_at) == older.run:  # the usual case
        return older
    corrected = _inherit(newer.run, older.run)
    if _content(corrected) == _content(older.run) or _holds_more(older, newer):
        older.run = structs.replace(_fill_place(older.run.updated_by(newer.run), newer.run), passed=corrected.passed)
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
    run = _fill_place(newer, older).with_accepted_diffs(older.accepted_diffs)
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
    fields = {name: getattr(other, name) for name in (*_PLACE_FIELDS, "passed") if getattr(run, name) is None}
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
    return tuple([round(value, 9) if value else None for value in _get_figures(run)])


def _content(run: Run) -> Hashable:
    """Returns what a correction can change. Equal for a record and the same input recorded again."""
    place = _job_name(run), run.scope, run.task, run.pull_request
    return _figures(run), place, run.started_at, run.model, run.outcome, run.passed, tuple(run.cost_by_day or ())


def _row(run: Run) -> Hashable:
    """Returns what tells the rows of one input apart."""
    return _content(run), run.commit, run.branch, run.equal_row
