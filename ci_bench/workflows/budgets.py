"""Reads what has been spent of the budgets, and holds a check's case against them."""

import logging
from datetime import UTC, datetime, timedelta

from msgspec import structs

from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import HistoryError
from ci_bench.history.protocol import History, Query
from ci_bench.judging.acceptance import Acceptance
from ci_bench.judging.budgets import after_a_run, period_of, use_of
from ci_bench.model.budget import Budget, BudgetUse
from ci_bench.model.place import Place, run_to_come
from ci_bench.model.report import Report
from ci_bench.model.run import Run
from ci_bench.render import budgets
from ci_bench.workflows.case import Case

log = logging.getLogger(__name__)
_LIFE_OF_A_SESSION = timedelta(days=7)  # one that began before a period may have grown in it
_LIFE_OF_A_PULL_REQUEST = timedelta(days=90)  # where we are not told when it was opened


def held_against_the_budgets(case: Case, thresholds: Thresholds, place: Place, *, was_refused: bool) -> Case:
    runs = [each.run for each in case.report.runs]
    if not (runs or was_refused):
        return case
    uses: list[BudgetUse] = []
    doubts = []
    try:
        uses = read_uses(case.history, runs, thresholds, place)
    except HistoryError as error:
        log.warning("%s", error)
        doubts = [budgets.not_checked(error.cause)]

    def with_budgets(report: Report, has_label: bool) -> Report:
        findings = [after_a_run(use, has_label=has_label, was_refused=was_refused) for use in uses]
        return budgets.with_budgets(report, findings, was_refused=was_refused)

    def judge_again(acceptance: Acceptance) -> Report:
        return with_budgets(case.judge_again(acceptance), acceptance.lifts_limits)

    report = with_budgets(case.report, has_label=False)
    return structs.replace(case, report=report, judge_again=judge_again, doubts=case.doubts + doubts)


def read_uses(history: History, runs: list[Run], thresholds: Thresholds, place: Place) -> list[BudgetUse]:
    """The spend under each budget that applies to `runs`, which count too. With no runs, to the next one at `place`."""
    now = datetime.now(UTC)
    examples = {(run.series, run.scope, run.pull_request): run for run in runs or [run_to_come(place)]}
    wanted = [
        (budget, example)
        for example in examples.values()
        for budget in thresholds.rules(example.series).budgets
        if example.pull_request or budget.kind != "pull_request"
    ]
    if not wanted:
        return []
    if not history.keeps_places:
        raise HistoryError(f"budgets cannot be kept with {history.name}", "Agent Monitor does not know whose a run is")

    since = min(_start_of(budget, place, now) for budget, _ in wanted)
    spent: dict[Query, list[Run]] = {}
    uses = []
    for budget, example in wanted:
        query = Query(None if budget.is_shared else example.series, example.repository)
        if query not in spent:
            spent[query] = history.read(query._replace(since=since)) + query.answer(runs)
        uses.append(use_of(budget, example, spent[query], now))
    return list(dict.fromkeys(uses))


def _start_of(budget: Budget, place: Place, now: datetime) -> datetime:
    if budget.kind != "pull_request":
        return period_of(budget.kind, now)[0] - _LIFE_OF_A_SESSION
    if place.opened_at is None:
        return now - _LIFE_OF_A_PULL_REQUEST
    return place.opened_at - _LIFE_OF_A_SESSION
