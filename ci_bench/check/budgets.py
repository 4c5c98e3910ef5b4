"""Adds up the spend under each budget, and words it. The check and the guard each decide what follows from it."""

from datetime import UTC, datetime, timedelta
from functools import cache
from typing import Literal

from msgspec import structs

from ci_bench.check.forecast import NO_FORECAST, days_by_job, forecast_month
from ci_bench.check.gaps import with_lookback
from ci_bench.check.output.verdict import append_clause
from ci_bench.check.pace import sum_pull_request, sum_spend
from ci_bench.check.report import BudgetFinding, BudgetUse, Report, SpendTotal
from ci_bench.config.thresholds import Budget, BudgetKind, Thresholds
from ci_bench.core import figures
from ci_bench.core.errors import HistoryError
from ci_bench.core.figures import format_usd
from ci_bench.core.place import Place, placeholder_run
from ci_bench.core.run import Run
from ci_bench.core.text import capitalize, counted
from ci_bench.history.ledger import unique_runs
from ci_bench.history.names import runs_to_count
from ci_bench.history.store import History, Query
from ci_bench.history.sums import Period, SumsQuery, job_key, month_containing, sum_runs
from ci_bench.reading.pricing import highest_cost

NOT_STARTED = "Agent not started"

_DAY = timedelta(days=1)
_MAX_PULL_REQUEST_AGE = timedelta(days=90)  # assumed where we are not told when it was opened
_OWNERS = {"pull_request": "this pull request's", "daily": "today's", "monthly": "this month's"}
_PERIODS = {"pull_request": "on this pull request", "daily": "today", "monthly": "this month"}


def read_budget_uses(history: History, runs: list[Run], thresholds: Thresholds, place: Place) -> list[BudgetUse]:
    """Returns the spend under each budget that applies to `runs`, including theirs.

    With no runs, it takes the budgets that would apply to the next run at `place`, and makes no forecast, since that
    needs the month before as well.
    """
    now = datetime.now(UTC)
    examples = {(run.series, run.scope, run.pull_request): run for run in runs or [placeholder_run(place)]}
    wanted = [
        (budget, example)
        for example in examples.values()
        for budget in thresholds.rules(example.series).budgets
        if example.pull_request or budget.kind != "pull_request"
    ]
    if not wanted:
        return []
    if not history.has_places:
        cause = "Agent Monitor does not record a run's job or pull request; remove `budget` from `thresholds.yaml`"
        raise HistoryError(f"budgets cannot be kept with {history.name}: {cause}", cause)

    since = min(_earliest_relevant_date(budget, place, now) for budget, _ in wanted)
    if runs and any(budget.kind == "monthly" for budget, _ in wanted):
        since = min(since, with_lookback(month_containing(now.date())).start)

    @cache
    def read(query: Query) -> tuple[list[Run], list[Run]]:
        stored = history.read(query._replace(since=since, aliases=thresholds.earlier_names(query.series)))
        found = unique_runs(stored + query.answer(runs))
        found = [run for run in found if query.series in (None, job_key(run).series)]
        return runs_to_count(history, found, query.repository, thresholds.earlier_names)

    uses = []
    for budget, example in wanted:
        query = Query(None if budget.is_shared else example.series, example.repository)
        counted_runs, unnamed = read(query)
        use = budget_use(budget, example, counted_runs, now, with_forecast=bool(runs))
        use = structs.replace(use, unnamed_runs=_sum_under(budget, example, unnamed, now).runs)
        # Only a judged run's unknown cost raises the question, so that another job's cannot fail this one.
        if use.spent_usd <= budget.usd and _unknown_usd(budget, example, query.answer(runs), thresholds, now):
            highest = use.spent_usd + _unknown_usd(budget, example, counted_runs, thresholds, now)
            use = structs.replace(use, may_be_exceeded=highest > budget.usd)
        uses.append(use)
    return list(dict.fromkeys(uses))


def _earliest_relevant_date(budget: Budget, place: Place, now: datetime) -> datetime:
    if budget.kind != "pull_request":
        return budget_period(budget.kind, now).start
    if place.opened_at is None:
        return now - _MAX_PULL_REQUEST_AGE
    return place.opened_at - _DAY  # a run that was recorded with only its day starts at midnight


def _sum_under(budget: Budget, example: Run, runs: list[Run], now: datetime) -> SpendTotal:
    if budget.kind == "pull_request":
        return sum_pull_request(example.pull_request, runs)
    return sum_spend(runs, budget_period(budget.kind, now))


def _unknown_usd(budget: Budget, example: Run, runs: list[Run], thresholds: Thresholds, now: datetime) -> float:
    """Returns the most that the runs under the budget can have cost beyond what is known."""
    extras = ((run, highest_cost(run, thresholds.prices) - (run.known_part("cost_usd") or 0)) for run in runs)
    return sum(usd for run, usd in extras if usd and _sum_under(budget, example, [run], now).runs)


def budget_use(
    budget: Budget, example: Run, runs: list[Run], now: datetime, *, with_forecast: bool = True
) -> BudgetUse:
    """`example` gives the job and the pull request. `runs` may include some from before the budget's period."""
    total, forecast = _sum_under(budget, example, runs, now), NO_FORECAST
    if budget.kind == "monthly" and with_forecast:
        sums = sum_runs(runs, SumsQuery(days=with_lookback(month_containing(now.date()))))
        forecast = forecast_month(days_by_job(sums), now)
    return BudgetUse(
        kind=budget.kind,
        series=None if budget.is_shared else example.series,
        budget_usd=budget.usd,
        spent_usd=total.usd,
        is_lower_bound=total.is_lower_bound or forecast.is_lower_bound,
        resets_at=None if budget.kind == "pull_request" else budget_period(budget.kind, now).end,
        forecast_usd=forecast.usd(budget.usd),
    )


def budget_period(kind: BudgetKind, now: datetime) -> Period:
    """Returns the day or month that contains `now`, a time in UTC."""
    today = now.date()
    return Period(today, today) if kind == "daily" else month_containing(today)


def make_finding(use: BudgetUse, status: Literal["pass", "warn", "fail"], *, accepted: bool = False) -> BudgetFinding:
    spender = f"{figures.job_name(use.series)} has" if use.series else "the repository's agents have"
    at_least = "at least " if use.is_lower_bound else ""
    spent = f"{at_least}{format_usd(use.spent_usd)}"
    text = f"{spender} spent {spent} {_PERIODS[use.kind]}, of a budget of {format_usd(use.budget_usd)}"
    if accepted:
        text += ", which is lifted"
    if use.is_spent and use.resets_at:
        text += f". It resets on {use.resets_at:%Y-%m-%d at %H:%M} UTC"
    if use.forecast_usd is not None:
        text += f". The month's forecast is {at_least}{format_usd(use.forecast_usd)}"
    if use.unnamed_runs:
        text += f". That leaves out {counted(use.unnamed_runs, 'run')} with no repository"
    return BudgetFinding(**structs.asdict(use), status=status, accepted=accepted, text=f"{capitalize(text)}.")


def verdict_with_budgets(report: Report, *, was_refused: bool) -> str:
    """Returns the verdict, naming the first budget with a problem. The status must not include the budgets yet."""
    has_failed = report.status == "fail"
    if was_refused and not (has_failed or any(each.accepted for each in report.setup)):
        return refusal_verdict([each for each in report.budgets if each.is_spent and not each.accepted])
    problems = [each for each in report.budgets if each.status != "pass"]
    if not problems:
        return report.verdict
    if problems[0].status == "fail" and not has_failed:
        return f"Over budget — {_clause(problems[0])}"
    return append_clause(report.verdict, _clause(problems[0]))


def refusal_verdict(spent: list[BudgetFinding]) -> str:
    """Returns the verdict for an agent that the guard did not start."""
    return f"{NOT_STARTED} — {_clause(spent[0]) if spent else 'the guard found a budget spent'}"


def describe_unapplied(use: BudgetUse) -> str:
    return f"{_name(use)} cannot be applied"


def _name(use: BudgetUse) -> str:
    return f"{_OWNERS[use.kind]} budget of {format_usd(use.budget_usd)}"


def _clause(finding: BudgetFinding) -> str:
    budget = _name(finding)
    if finding.accepted:
        return f"{budget} is lifted"
    if finding.is_spent:
        return f"{budget} is spent"
    if finding.may_be_exceeded:
        return describe_unapplied(finding)
    return f"the forecast is over {budget}"
