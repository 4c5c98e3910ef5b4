"""What a check reads from the history: the runs that an id or `latest` names, and the baseline."""

from collections.abc import Iterator
from datetime import UTC, datetime

from msgspec import Struct, structs

from ci_bench.check.baseline import build_pool, cutoff_date, select_job_runs
from ci_bench.check.pace import MONTH
from ci_bench.config.thresholds import Rules, Thresholds
from ci_bench.core.errors import InputError
from ci_bench.core.place import Place, mark_default_branch, series_name, stored_series_name
from ci_bench.core.run import Run, by_series
from ci_bench.core.text import code, listed, without_secrets
from ci_bench.history.ledger import unique_runs
from ci_bench.history.store import History, Query
from ci_bench.reading.sources import StoredRuns

_FIRST_READ_RUNS = 250
_MAX_RUNS_FOR_SPEND = 5000  # a busier job's month is scaled up from these
_PLACE_FILTERS = ("task", "pull_request", "branch", "commit", "run_url")


def find_stored_runs(history: History, wanted: StoredRuns, place: Place) -> list[Run]:
    """Returns the latest runs that happened at the place, and that have the id if one is given."""
    query = Query(series_name(place.series or "") or None, place.repository, wanted.id, wanted.last)
    if history.has_places:
        fields = [(name, value) for name, value in place.run_fields().items() if name in _PLACE_FILTERS]
        query = query._replace(fields=tuple(fields))
    found = history.read(query)
    if not found:
        raise InputError(_not_found_message(history, query))
    return found


def _not_found_message(history: History, query: Query) -> str:
    searched = history.name
    if query.series:
        searched += f" (job {code(query.series)})"
    if query.fields:
        wanted = [("id", without_secrets(query.id)), *query.fields] if query.id else query.fields
        conditions = listed([f"{name} {code(str(value))}" for name, value in wanted])
        return f"no session: no run in {searched} has {conditions}; check those options"
    if query.id:
        return (
            f"{without_secrets(query.id)}: no session: no such file, and no run with that id in {searched}; "
            "check the path, or give the id in full"
        )
    return f"no session: {searched} holds no runs yet; name a session file, or `record` some runs first"


def with_requested_job(run: Run, place: Place) -> Run:
    """Gives a stored run the job and the repository that were asked for, where it names none."""
    series = stored_series_name(run.series or "") or series_name(place.series or "") or None
    return structs.replace(run, series=series, repository=run.repository or place.repository)


class BaselineLoader(Struct, frozen=True):
    """Reads as much of the history as judging the runs needs. A stored run is not compared with later ones."""

    history: History
    runs: list[Run]
    thresholds: Thresholds
    place: Place
    runs_are_stored: bool = False

    @property
    def verdict_needs_month(self) -> bool:
        """If we do not know when a pull request was opened, its runs are looked for in the last month."""
        return self.place.opened_at is None and any(run.pull_request for run in self.runs)

    def load_for_verdict(self) -> list[Run]:
        """Returns each run's baseline, and all of its pull request's runs."""
        if self.verdict_needs_month:
            return self.load_with_last_month()
        return self._load(back_to=self.place.opened_at)

    def load_with_last_month(self) -> list[Run]:
        month_ago = self._oldest_date() - MONTH
        return self._load(back_to=min(month_ago, self.place.opened_at or month_ago))

    def _oldest_date(self) -> datetime:
        now = datetime.now(UTC)
        return min(now, *(run.date or now for run in self.runs))

    def _load(self, back_to: datetime | None) -> list[Run]:
        loaded: list[Run] = []
        for (series, repository), group in by_series(self.runs).items():
            rules = self.thresholds.rules(series)
            first_try = rules.baseline.last * 5 // 4 + len(group)  # some runs cannot join a baseline
            stored: list[Run] = []
            query = Query(series, repository or None, last=first_try, aliases=self.thresholds.earlier_names(series))
            for latest in _growing_reads(self.history, query):
                stored = mark_default_branch(latest, self.place.default_branch)
                if self.runs_are_stored:
                    stored = _without_later_runs(group, stored)
                if self._is_enough_for_baseline(stored, group, rules) and self._is_enough_for_spend(stored, back_to):
                    break
            _require_one_repository(self.history, stored)
            loaded += stored
        return unique_runs(loaded)  # a run without a job is loaded for each job

    def _is_enough_for_baseline(self, stored: list[Run], group: list[Run], rules: Rules) -> bool:
        rule = rules.baseline
        if _starts_before(stored, cutoff_date(self._oldest_date(), rule)):
            return True
        pools = build_pool(select_job_runs(stored, group, group[0], rule), rules)
        one_per_change = {(run.pull_request, run.run_url): run for run in group}.values()
        return all(len(pools.baseline_ignoring_age(run)) == rule.last for run in one_per_change)

    def _is_enough_for_spend(self, stored: list[Run], back_to: datetime | None) -> bool:
        if back_to is None or not self.history.has_places:  # Agent Monitor takes several requests for each run
            return True
        return _starts_before(stored, back_to) or len(stored) >= _MAX_RUNS_FOR_SPEND


def load_since(
    history: History, series: str | None, repository: str | None, since: datetime, aliases: tuple[str, ...] = ()
) -> list[Run]:
    """Returns every run from that time on, and some before it."""
    runs: list[Run] = []
    for runs in _growing_reads(history, Query(series, repository, last=_FIRST_READ_RUNS, aliases=aliases)):
        if _starts_before(runs, since):
            break
    return runs


def load_pull_request_runs(
    history: History, runs: list[Run], thresholds: Thresholds, *, runs_are_stored: bool
) -> list[Run]:
    """Returns the stored runs of the same pull request, at least as far back as one that failed or was accepted."""
    own_runs: list[Run] = []
    for (series, repository), group in by_series(runs).items():
        numbers = {run.pull_request for run in group if run.pull_request}
        if not numbers or not history.has_places:
            continue
        found: list[Run] = []
        query = Query(series, repository or None, last=_FIRST_READ_RUNS, aliases=thresholds.earlier_names(series))
        for latest in _growing_reads(history, query):
            stored = _without_later_runs(group, latest) if runs_are_stored else latest
            found = [run for run in stored if run.pull_request in numbers]
            if any(run.accepted or (run.over_limit and run.accepted is None) for run in found):
                break
        own_runs += found
    return own_runs


def _growing_reads(history: History, query: Query) -> Iterator[list[Run]]:
    """Yields the latest `query.last` runs, then three times as many, and so on until the history has no more."""
    count = query.last or 1
    while True:
        runs = history.read(query._replace(last=count))
        yield runs
        if len(runs) < count:
            return
        count *= 3


def _starts_before(sorted_runs: list[Run], date: datetime | None) -> bool:
    first = sorted_runs[0].date if sorted_runs else None
    return first is not None and date is not None and first < date


def _without_later_runs(judged: list[Run], stored: list[Run]) -> list[Run]:
    """Returns the stored runs before the first judged one, then the judged ones; or none, if `stored` lacks one."""
    identities = set(map(_position_in_job, judged))
    positions = [index for index, run in enumerate(stored) if _position_in_job(run) in identities]
    if len(positions) < len(identities):
        return []
    return stored[: positions[0]] + [stored[index] for index in positions]


def _position_in_job(run: Run) -> tuple[object, ...]:
    """Tells a stored run from the others of its job, whatever place fields a check has filled in."""
    return run.id, run.date, run.run_url, run.task, run.equal_row, run.cost_usd, run.total_tokens


def _require_one_repository(history: History, stored: list[Run]) -> None:
    repositories = sorted({run.scope for run in stored} - {""})
    if len(repositories) > 1:
        names = listed([code(name) for name in repositories[:3]])
        raise InputError(f"{history.name} holds this job for {names}; choose one with --repository")
