"""Reads what has been spent of the budgets, and holds a check's case against them."""

import logging
from datetime import UTC, datetime, timedelta

from msgspec import structs

from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import HistoryError
from ci_bench.history.protocol import History, Query, in_parts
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
    by_query: dict[Query, list[int]] = {}
    for index, (budget, example) in enumerate(wanted):
        by_query.setdefault(Query(None if budget.is_shared else example.series, example.repository), []).append(index)
    shares: list[list[BudgetUse]] = [[] for _ in wanted]
    for query, indexes in by_query.items():
        for part in in_parts(history, query):  # a session lies within one part, so it still counts once
            spent = history.read(part._replace(since=since)) + part.answer(runs)
            for index in indexes:
                shares[index].append(use_of(*wanted[index], spent, now))
    return list(dict.fromkeys(map(_added_up, shares)))


def _added_up(shares: list[BudgetUse]) -> BudgetUse:
    forecasts = [share.forecast_usd for share in shares if share.forecast_usd is not None]
    return structs.replace(
        shares[0],
        spent_usd=round(sum(share.spent_usd for share in shares), 9),
        is_lower_bound=any(share.is_lower_bound for share in shares),
        forecast_usd=sum(forecasts) if forecasts else None,
    )


def _start_of(budget: Budget, place: Place, now: datetime) -> datetime:
    if budget.kind != "pull_request":
        return period_of(budget.kind, now)[0] - _LIFE_OF_A_SESSION
    if place.opened_at is None:
        return now - _LIFE_OF_A_PULL_REQUEST
    return place.opened_at - _LIFE_OF_A_SESSION
