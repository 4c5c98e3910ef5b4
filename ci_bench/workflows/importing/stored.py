"""The repository's runs that the history has already, from the Action or from an earlier import."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime

from ci_bench.github.past.actions import CiRun, Job
from ci_bench.model.run import Run
from ci_bench.model.series import series_name
from ci_bench.workflows.importing.finds import Find, have_the_same_figures, paired, source_note, sources_of
from ci_bench.workflows.importing.uploaders import attempts_at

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
