"""Finds the runs of a user's own log or table that a history already has.

The ledger does that for a run whose identity is unchanged. But a row's id is a digest that changes with any cell, a
column can be mapped later, and a log that keeps growing is recorded by many CI runs.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator
from datetime import date, time, timedelta
from functools import cache

from msgspec import structs

from ci_bench.core.errors import InputError
from ci_bench.core.place import DEFAULT_SERIES, Place
from ci_bench.core.run import DIGEST_ID_PREFIX, TOKEN_KINDS, UNIX_EPOCH, Run
from ci_bench.core.text import code, counted
from ci_bench.history.rows import ROW_ID_PREFIX
from ci_bench.history.store import History, Query

_CI_FIELDS = ("run_url", "commit", "branch", "on_default_branch", "pull_request", "changed_lines")
_MAX_DATE_CORRECTION = timedelta(days=366)


def reconcile(
    runs: list[Run],
    history: History,
    place: Place,
    *,
    replace: bool | None = False,
    copies: Collection[int] = (),
    log_ids: Callable[[], Collection[str]] = frozenset,
) -> tuple[list[Run], list[Run]]:
    """Takes one input's placed runs. Returns the runs to add, and the stored runs that they replace.

    `replace` says whether rows that look like corrections are; None refuses them. `copies` are the positions of runs
    that come from a history. `log_ids` returns the ids that the input's logs had when they were read earlier.
    """
    own = {index: run for index, run in enumerate(runs) if not run.is_agent_session and index not in copies}
    if not own:
        return runs, []
    stored = [run for run in history.read(_query_for(list(own.values()))) if not run.is_agent_session]
    matcher = _Matcher(own, stored, place, cache(log_ids))

    result, replaced = list(runs), []
    for index, earlier in matcher.pairs.items():
        run = result[index] = _in_place_of(runs[index], earlier)
        if _identity(run) != _identity(earlier):
            replaced.append(earlier)
    replaced += matcher.earlier_states()
    if replace:
        replaced += {id(run): run for run in (*matcher.corrected_rows(), *matcher.rows_in_period())}.values()
    elif replace is None and matcher.was_recorded_before() and (corrected := matcher.corrected_rows()):
        raise InputError(
            f"this input was recorded before, but lacks or changes {counted(len(corrected), 'stored row')} without an "
            f"id, such as {_describe(corrected[0])}. Nothing was stored. If it corrects them, add --replace; if they "
            "came from another file, add --no-replace"
        )
    return result, replaced


def _query_for(runs: list[Run]) -> Query:
    """Reads as little of the history as will do."""
    first = runs[0]
    if len(runs) == 1 and not first.started_at and not _has_row_id(first):
        return Query(first.series, id=first.id)
    if not all(run.started_at for run in runs):
        return Query()
    margin = _MAX_DATE_CORRECTION if any(map(_has_row_id, runs)) else timedelta(days=1)
    return Query(since=min(run.started_at or UNIX_EPOCH for run in runs) - margin)


class _Matcher:
    """Pairs each run with at most one stored run."""

    def __init__(
        self, runs: dict[int, Run], stored: list[Run], place: Place, log_ids: Callable[[], Collection[str]]
    ) -> None:
        self.pairs: dict[int, Run] = {}
        self._all, self._new, self._stored = list(runs.values()), dict(runs), dict(enumerate(stored))
        self._place, self._given, self._log_ids = place, place.run_fields(), log_ids
        self._pair(lambda run: [(run.id, run.series, run.started_at, run.total_tokens)], self._is_same)
        self._pair(lambda run: [(run.id, run.series, run.started_at)], self._is_newer_state)
        self._pair(lambda run: [(run.id, run.started_at)] if run.outcome else [], self._has_gained_its_job)
        self._pair(lambda run: _figure_keys(run, run.series), self._is_same)
        self._pair(_figure_keys, self._is_same, also_undated=True)

        scopes = {run.scope for run in self._all}
        self._unpaired = [run for run in self._stored.values() if run.scope in {*scopes, ""} or "" in scopes]
        self._unpaired_rows = list(filter(_has_row_id, self._unpaired))

    def earlier_states(self) -> list[Run]:
        """Returns the stored runs that were read from the same lines of a log."""
        jobs = {DEFAULT_SERIES, *(run.series for run in self._all)}
        tokens_by_id = Counter[str]()
        for run in self._all:
            tokens_by_id[run.id] += round(run.total_tokens or 0)

        def has_same_lines(stored: Run) -> bool:
            if stored.id in tokens_by_id:  # version 1 made one run of all the steps with an id
                is_sum = stored.total_tokens == tokens_by_id[stored.id]
                return stored.has_agent_id is None and not stored.started_at and is_sum and len(self._all) > 1
            return stored.id.startswith(DIGEST_ID_PREFIX) and stored.id in self._log_ids()

        candidates = (run for run in self._unpaired if not run.agent and (run.series in jobs or not self._place.series))
        return list(filter(has_same_lines, candidates))

    def was_recorded_before(self) -> bool:
        """Some rows are stored as they are, or most are stored with another figure, job or date column."""
        stored = {key for run in self._unpaired_rows for key in _figure_keys(run, run.series, run.run_url)}
        alike = sum(not stored.isdisjoint(_figure_keys(run, run.series, run.run_url)) for run in self._new.values())

        # Two jobs can have one flat cost, but not the same varied tokens day after day.
        tokens = {(_day(run), run.total_tokens) for run in self._unpaired_rows}
        in_another_job = {run.total_tokens for run in self._new.values() if (_day(run), run.total_tokens) in tokens}

        figures = {(run.series, _stated_cost(run), run.total_tokens, not run.started_at) for run in self._unpaired_rows}
        dated_in_one_only = sum(
            (run.series, _stated_cost(run), run.total_tokens, bool(run.started_at)) in figures
            for run in self._new.values()
        )
        return bool(self.pairs) or max(alike, len(in_another_job), dated_in_one_only) > max(1, len(self._all) / 2)

    def corrected_rows(self) -> list[Run]:
        """Returns the stored rows from which a new row differs in only one of these: its figures, job and day."""
        paired_days = [_day(run) or date.min for run in self.pairs.values()]
        first_day, last_day = min(paired_days, default=date.min), max(paired_days, default=date.max)

        def has_left_window(stored: Run, run: Run) -> bool:
            """An export of the latest weeks loses its oldest rows, and gains newer ones."""
            return (_day(stored) or date.max) < first_day and (_day(run) or date.min) >= last_day

        new: dict[Hashable, Run] = {}
        for run in sorted(self._new.values(), key=lambda run: run.started_at or UNIX_EPOCH):
            for key in self._correction_keys(run):
                new.setdefault(key, run)
        return [
            stored
            for stored in self._unpaired_rows
            if any(key in new and not has_left_window(stored, new[key]) for key in self._correction_keys(stored))
        ]

    def rows_in_period(self) -> list[Run]:
        """Returns the stored rows of the input's jobs and period that it lacks."""
        jobs, days = {run.series for run in self._all}, [_day(run) or date.min for run in self._all]
        first, last = min(days), max(days)
        return [run for run in self._unpaired_rows if run.series in jobs and first <= (_day(run) or date.min) <= last]

    def _correction_keys(self, run: Run) -> Iterator[Hashable]:
        figures = (_stated_cost(run), run.total_tokens)
        yield "figures", run.series, _day(run)
        yield "day", run.series, figures
        if not self._place.series:
            yield "job", _day(run), figures

    def _pair(
        self,
        keys: Callable[[Run], Iterable[tuple[object, ...]]],
        fits: Callable[[Run, Run], bool],
        *,
        also_undated: bool = False,
    ) -> None:
        """Compares only the runs that share a key. With `also_undated`, a key starts with the day."""
        index: dict[Hashable, dict[int, Run]] = defaultdict(dict)
        for position, stored in self._stored.items() if self._new else ():
            for key in keys(stored):
                index[key][position] = stored
        for number, run in list(self._new.items()):
            wanted = list(keys(run))
            wanted += [(None, *key[1:]) for key in wanted if also_undated]
            candidates = (each for key in wanted for each in index.get(key, {}).items())
            if found := next((each for each in candidates if fits(run, each[1])), None):
                self.pairs[number] = self._stored.pop(found[0])
                del self._new[number]
                for key in keys(found[1]):
                    del index[key][found[0]]

    def _is_same(self, run: Run, stored: Run) -> bool:
        is_log_of_many = len(self._all) > 1 and bool(run.started_at or _has_row_id(run))
        return (
            _figures_agree(run, stored)
            and _dates_agree(run, stored)
            and self._jobs_agree(run, stored)
            and self._places_agree(run, stored, is_log_of_many=is_log_of_many or self._is_unique(run))
            and not any(
                _differ(run, stored, name) for name in ("model", "commit", "pull_request") if name not in self._given
            )
            and self._ids_agree(run, stored)
        )

    def _is_newer_state(self, run: Run, stored: Run) -> bool:
        """For a run with the stored one's id, job and start: it has grown, or has been corrected."""
        is_digest = run.id.startswith(DIGEST_ID_PREFIX)
        if not (run.started_at or is_digest):
            return False
        has_grown = (run.ended_at or UNIX_EPOCH) > (stored.ended_at or stored.started_at or UNIX_EPOCH)
        has_exact_start = _has_time_of_day(run) or (is_digest and run.started_at is not None)
        is_log_of_many = has_exact_start and (len(self._all) > 1 or has_grown)
        return self._places_agree(run, stored, is_log_of_many=is_log_of_many)

    def _has_gained_its_job(self, run: Run, stored: Run) -> bool:
        was_unnamed = stored.series == DEFAULT_SERIES or (stored.has_agent_id is None and len(self._all) > 1)
        return was_unnamed and not self._place.series and self._is_newer_state(run, stored)

    def _is_unique(self, run: Run) -> bool:
        """Whether no other CI run could have written the same."""
        return _has_time_of_day(run) and bool(run.total_tokens or run.id.startswith((ROW_ID_PREFIX, DIGEST_ID_PREFIX)))

    def _places_agree(self, run: Run, stored: Run, *, is_log_of_many: bool) -> bool:
        """The CI run that records a log of many runs is not the one in which they ran."""
        in_same_ci_run = run.run_url == stored.run_url or (is_log_of_many and run.run_url == self._given.get("run_url"))
        return in_same_ci_run and not _differ(run, stored, "scope") and not _differ(run, stored, "task")

    def _jobs_agree(self, run: Run, stored: Run) -> bool:
        # Version 1 read no `job` column, so its name for the job came from `--series`.
        was_named_by_option = stored.has_agent_id is None and not self._place.series
        return run.series == stored.series or DEFAULT_SERIES in (run.series, stored.series) or was_named_by_option

    def _ids_agree(self, run: Run, stored: Run) -> bool:
        if run.id == stored.id or (_has_row_id(run) and _has_row_id(stored)):
            return True
        if stored.id.startswith(DIGEST_ID_PREFIX):
            return (stored.has_agent_id is None and _has_time_of_day(stored)) or stored.id in self._log_ids()
        return (_has_row_id(run) or _has_row_id(stored)) and (len(self._all) > 1 or bool(run.total_tokens))


def _in_place_of(run: Run, stored: Run) -> Run:
    """Returns the run with the stored one's id, and with the job and the CI run that it was first recorded for."""
    names = ["id", *(name for name in ("task", "repository") if getattr(run, name) is None)]
    if run.run_url != stored.run_url:
        names += _CI_FIELDS
    if run.series == DEFAULT_SERIES:
        names.append("series")
    run = structs.replace(run, **{name: getattr(stored, name) for name in names})
    if not run.started_at and _identity(run) != _identity(stored):  # a correction must not move it to another month
        return structs.replace(run, recorded_at=stored.recorded_at, revised_at=run.recorded_at)
    return run


def _identity(run: Run) -> Hashable:
    return (
        run.series,
        run.scope,
        run.task,
        run.started_at or (_stated_cost(run), run.total_tokens, run.cache_read_tokens or 0),
    )


def _figure_keys(run: Run, *more: object) -> list[tuple[object, ...]]:
    """Two records of one run share at least one of these, even if a column was not read in one of them."""
    figures = {"cost": _stated_cost(run), "tokens": run.total_tokens, "output": run.output_tokens}
    if not any(figures.values()):
        figures = {"calls": run.tool_calls, "duration": run.duration_ms, "input": run.input_tokens}
    return [(_day(run), name, value, *more) for name, value in figures.items() if value]


def _figures_agree(one: Run, other: Run) -> bool:
    """A figure that only one of them has does not count, nor does a price, nor which input was cached."""
    costs = {_stated_cost(one), _stated_cost(other)} - {None}
    if len(costs) > 1 or any(_differ(one, other, name) for name in (*TOKEN_KINDS[1:], "tool_calls", "duration_ms")):
        return False
    if one.input_tokens and other.input_tokens:
        return one.input_tokens in (other.input_tokens, _prompt_tokens(other)) or other.input_tokens == _prompt_tokens(
            one
        )
    return not _differ(one, other, "total_tokens")


def _dates_agree(run: Run, stored: Run) -> bool:
    if stored.has_agent_id is None and not _has_time_of_day(stored):  # version 1 knew fewer names for a date
        return _day(stored) in (None, _day(run))
    return run.started_at == stored.started_at


def _differ(one: Run, other: Run, name: str) -> bool:
    ours, theirs = getattr(one, name), getattr(other, name)
    return bool(ours and theirs and ours != theirs)


def _stated_cost(run: Run) -> float | None:
    return round(run.cost_usd, 9) if run.cost_usd and run.cost_source in (None, "agent") else None


def _prompt_tokens(run: Run) -> float:
    return (run.input_tokens or 0) + (run.cache_read_tokens or 0) + (run.cache_write_tokens or 0)


def _has_row_id(run: Run) -> bool:
    return run.id.startswith(ROW_ID_PREFIX)


def _has_time_of_day(run: Run) -> bool:
    return run.started_at is not None and run.started_at.time() != time()


def _day(run: Run) -> date | None:
    return run.started_at.date() if run.started_at else None


def _describe(run: Run) -> str:
    return f"one of {code(run.series or DEFAULT_SERIES)}" + (f" on {_day(run)}" if run.started_at else "")
