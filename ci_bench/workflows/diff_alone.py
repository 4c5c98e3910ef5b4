"""Judges a pull request's diff in a job that has no run."""

from datetime import UTC, datetime

from msgspec import Struct

from ci_bench.config.thresholds import Thresholds
from ci_bench.history.earlier_names import merge_earlier_names
from ci_bench.history.protocol import History
from ci_bench.judging.acceptance import Acceptance
from ci_bench.judging.pace import MONTH
from ci_bench.judging.past import pools_of
from ci_bench.judging.setup.check import check_diff
from ci_bench.model.place import Place, place_runs, run_to_come
from ci_bench.model.report import Report
from ci_bench.model.run import Run, by_series
from ci_bench.render import notes
from ci_bench.render.report import report_of_a_diff
from ci_bench.workflows.diffs import OpenChange, read_diffs
from ci_bench.workflows.stored_runs import Earlier, load_since
from ci_bench.workflows.terms import Diffs, terms_by_series

_MOST_SERIES = 50


class DiffAlone(Struct, kw_only=True):
    here: Run  # stands for the run that this job would have made
    stored: dict[str | None, list[Run]]  # by series
    diffs: Diffs
    thresholds: Thresholds
    notes: list[str]
    changes_the_workflow: bool = False
    no_agent_ran: bool = False  # although one was meant to

    def judge(self, acceptance: Acceptance | None = None) -> Report:
        terms_of, findings = terms_by_series(self.thresholds, diffs=self.diffs, acceptance=acceptance), {}
        for series, runs in self.stored.items():
            terms = terms_of(series)
            baseline = pools_of(runs, terms.rules).baseline_of(self.here, terms.now)
            findings[series] = check_diff(runs, baseline, terms)
        return report_of_a_diff(findings, no_agent_ran=self.no_agent_ran)


def read_diff_alone(
    open_change: OpenChange | None,
    history: History,
    place: Place,
    thresholds: Thresholds,
    *,
    any_series: bool = False,
    no_agent_ran: bool = False,
) -> DiffAlone:
    """With `any_series`, a series that has no runs gives way to all that have run in the last month."""
    here = run_to_come(place)
    if open_change is None:
        remarks = [notes.NO_PULL_REQUEST]
        return DiffAlone(
            here=here, stored={}, diffs={}, thresholds=thresholds, notes=remarks, no_agent_ran=no_agent_ran
        )

    def runs_of(series: str | None) -> list[Run]:
        example = place_runs([here], Place(series=series))
        return Earlier(history, example, thresholds, place).with_the_last_month()

    stored, remarks = {here.series: runs_of(here.series)}, []
    if any_series and not stored[here.series]:
        names = _recent_series(history, place, thresholds)
        stored = {series: runs_of(series) for series in names[:_MOST_SERIES]} or stored
        remarks = [notes.more_series(len(names) - _MOST_SERIES)] if len(names) > _MOST_SERIES else []

    diffs = read_diffs(open_change, stored, thresholds)
    return DiffAlone(
        here=here,
        stored=stored,
        diffs=diffs,
        thresholds=thresholds,
        notes=remarks,
        changes_the_workflow=bool(diffs) and open_change().changes_the_workflow,
        no_agent_ran=no_agent_ran,
    )


def _recent_series(history: History, place: Place, thresholds: Thresholds) -> list[str]:
    """The dearest first."""
    since = datetime.now(UTC) - MONTH
    stored = merge_earlier_names(load_since(history, None, place.repository, since), thresholds.earlier_names)
    recent = [run for run in stored if run.date and run.date > since]
    spend = {
        series: sum(run.cost_usd or 0 for run in runs) for (series, _), runs in by_series(recent).items() if series
    }
    return sorted(spend, key=lambda series: -spend[series])
