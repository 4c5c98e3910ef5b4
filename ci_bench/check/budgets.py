"""How much of a budget is spent, and what follows from that.

Reads what has been spent of the budgets, and holds a check's case against them.

What is said of a budget.
"""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Literal

from msgspec import structs

from ci_bench.check.output.verdict import NO_AGENT, with_clause
from ci_bench.check.pace import payments_of, total_of, total_of_pull_request
from ci_bench.check.report import MOST_SEVERE_FIRST, BudgetFinding, BudgetUse, Report, worst
from ci_bench.config.thresholds import Budget, BudgetKind, Thresholds
from ci_bench.core import figures
from ci_bench.core.errors import HistoryError
from ci_bench.core.place import Place, run_to_come
from ci_bench.core.run import Run
from ci_bench.history.store import History, Query

_DAY = timedelta(days=1)


def period_of(kind: BudgetKind, now: datetime) -> tuple[datetime, datetime]:
    """The day or the month that `now`, a time in UTC, lies in."""
    midnight = now.replace(hour=0, minute=0, second=0, microsecond=0)
    if kind == "daily":
        return midnight, midnight + _DAY
    first = midnight.replace(day=1)
    return first, (first + 32 * _DAY).replace(day=1)


def forecast_of_the_month(usd_so_far: float, now: datetime) -> float:
    start, end = period_of("monthly", now)
    elapsed = max(now - start, _DAY)  # a busy hour is no pace
    return usd_so_far * ((end - start) / elapsed)


def use_of(budget: Budget, example: Run, runs: list[Run], now: datetime) -> BudgetUse:
    """`example` gives the series and the pull request. `runs` may include some from before the budget's period."""
    resets_at, forecast_usd = None, None
    if budget.kind == "pull_request":
        total = total_of_pull_request(example.pull_request, runs)
    else:
        start, resets_at = period_of(budget.kind, now)
        total = total_of([each for each in payments_of(runs) if start <= each.date < resets_at])
        if budget.kind == "monthly":
            forecast_usd = forecast_of_the_month(total.usd, now)
    return BudgetUse(
        kind=budget.kind,
        series=None if budget.is_shared else example.series,
        budget_usd=budget.usd,
        spent_usd=total.usd,
        is_lower_bound=total.is_lower_bound,
        resets_at=resets_at,
        forecast_usd=forecast_usd,
    )


def before_a_run(use: BudgetUse, *, has_label: bool) -> BudgetFinding:
    """For the guard, which starts no agent under a budget that fails."""
    if use.is_spent and use.kind == "pull_request" and has_label:
        return _finding(use, "warn", accepted=True)
    return _finding(use, "fail" if use.is_spent else "pass")


def after_a_run(use: BudgetUse, *, has_label: bool, was_refused: bool) -> BudgetFinding:
    """For the check. A day's or a month's budget is no one pull request's doing, so it only warns."""
    if use.kind != "pull_request":
        is_heading_over = (use.forecast_usd or 0) > use.budget_usd
        return _finding(use, "warn" if use.is_spent or is_heading_over else "pass")
    if use.spent_usd > use.budget_usd or was_refused:
        return before_a_run(use, has_label=has_label)
    return _finding(use, "pass")


def _finding(use: BudgetUse, status: Literal["pass", "warn", "fail"], *, accepted: bool = False) -> BudgetFinding:
    return BudgetFinding(**structs.asdict(use), status=status, accepted=accepted)


NOT_STARTED = "Agent not started"
_OWNERS = {"pull_request": "this pull request's", "daily": "today's", "monthly": "this month's"}
_PERIODS = {"pull_request": "on this pull request", "daily": "today", "monthly": "this month"}


def in_words(finding: BudgetFinding) -> BudgetFinding:
    spender = figures.job_name(finding.series) if finding.series else "the repository's agents"
    verb = "has" if finding.series else "have"
    spent = (
        f"at least {figures.cents(finding.spent_usd)}" if finding.is_lower_bound else figures.cents(finding.spent_usd)
    )
    text = (
        f"{spender} {verb} spent {spent} {_PERIODS[finding.kind]}, of a budget of {figures.cents(finding.budget_usd)}"
    )
    if finding.accepted:
        text += ", which is lifted"
    if finding.is_spent and finding.resets_at:
        text += f". It resets on {finding.resets_at:%Y-%m-%d at %H:%M} UTC"
    if finding.forecast_usd is not None:
        text += f". The month's forecast is {figures.cents(finding.forecast_usd)}"
    return structs.replace(finding, text=f"{text[0].upper()}{text[1:]}.")


def with_budgets(report: Report, findings: list[BudgetFinding], *, was_refused: bool) -> Report:
    findings = sorted(map(in_words, findings), key=lambda each: MOST_SEVERE_FIRST.index(each.status))
    problems = [each for each in findings if each.status != "pass"]
    status, verdict = worst([report.status, *(each.status for each in problems)]), report.verdict
    if was_refused and verdict.startswith(NO_AGENT):
        verdict = refusal([each for each in findings if each.is_spent and not each.accepted])
    elif problems and status == "fail" and report.status != "fail":
        verdict = f"Over budget — {_clause(problems[0])}"
    elif problems:
        verdict = with_clause(verdict, _clause(problems[0]))
    return structs.replace(report, status=status, verdict=verdict, budgets=findings)


def refusal(spent: list[BudgetFinding]) -> str:
    return f"{NOT_STARTED} — {_clause(spent[0]) if spent else 'the guard found a budget spent'}"


def _clause(finding: BudgetFinding) -> str:
    budget = f"{_OWNERS[finding.kind]} budget of {figures.cents(finding.budget_usd)}"
    if finding.accepted:
        return f"{budget} is lifted"
    if finding.is_spent:
        return f"{budget} is spent"
    return f"the forecast is over {budget}"


def not_checked(cause: str) -> str:
    return f"The budgets were not checked: {cause or 'the history could not be read'}."


_LIFE_OF_A_SESSION = timedelta(days=7)  # one that began before a period may have grown in it
_LIFE_OF_A_PULL_REQUEST = timedelta(days=90)  # where we are not told when it was opened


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
    read = cache(history.read)
    uses = []
    for budget, example in wanted:
        query = Query(None if budget.is_shared else example.series, example.repository)
        uses.append(use_of(budget, example, read(query._replace(since=since)) + query.answer(runs), now))
    return list(dict.fromkeys(uses))


def _start_of(budget: Budget, place: Place, now: datetime) -> datetime:
    if budget.kind != "pull_request":
        return period_of(budget.kind, now)[0] - _LIFE_OF_A_SESSION
    if place.opened_at is None:
        return now - _LIFE_OF_A_PULL_REQUEST
    return place.opened_at - _LIFE_OF_A_SESSION
