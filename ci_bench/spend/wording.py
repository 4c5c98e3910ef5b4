"""The sentences about spend that the terminal, Markdown and the report page share. Names are Markdown code spans."""

from collections.abc import Sequence
from datetime import date
from decimal import Decimal
from typing import NamedTuple

from ci_bench.core.figures import format_change, format_total, format_usd, round_to_cents
from ci_bench.core.size_limits import NAME_CHARS
from ci_bench.core.text import code, counted, listed
from ci_bench.history.sums import Period
from ci_bench.spend.totals import JobIncrease, MonthlyBudget, SpendChange, SpendReport

NOT_INCLUDED = (
    "Costs are the agents' own figures or list prices, not an invoice. Runs that no history holds are not included: "
    "those from forks, and those that were neither saved nor imported."
)
_MAX_BUDGETS_NAMED = 5


class Omissions(NamedTuple):
    """What is missing from a total."""

    empty_histories: Sequence[str]
    only_repository: str | None  # from `--repository`
    undated_runs: int
    damaged_lines: int
    stray_files: int


def format_day(when: date) -> str:
    return f"{when.day} {when:%B %Y}"


def format_period(period: Period) -> str:
    first, last = period.first_day, period.last_day
    if period.is_month:
        return f"{first:%B %Y}"
    if first == last:
        return format_day(first)
    if (first.year, first.month) == (last.year, last.month):
        return f"{first.day} to {format_day(last)}"
    return f"{format_day(first)} to {format_day(last)}"


def format_percent_change(now: float | None, before: float | None) -> str:
    if now is None or before is None:
        return "—"
    return format_change(now / before).replace("-0%", "+0%").replace("-", "−") if before else "new"


def format_spent(usd: float | None, unpriced_runs: int) -> str:
    return f"{'at least ' if unpriced_runs else ''}{format_total(usd)}"


def with_so_far(period_name: str, spend: SpendReport) -> str:
    """Adds "so far" to the name of a month that is under way."""
    return period_name if spend.forecast_usd is None else f"{period_name} so far"


def describe_total(spend: SpendReport) -> str:
    name = with_so_far(format_period(spend.period), spend)
    if not spend.runs:
        return f"{name}: no runs"
    if spend.total_usd is None:
        return f"{name}: {counted(spend.runs, 'run')} of unknown cost"
    return f"{name}: {format_spent(spend.total_usd, spend.unpriced_runs)} in {counted(spend.runs, 'run')}"


def describe_comparison(spend: SpendReport) -> str:
    compared, previous = spend.compared, spend.previous
    if not spend.days_elapsed and not spend.runs:
        return "That period has not begun."
    if not previous.runs:
        return f"There are no runs of {format_period(previous.period)} to compare with."
    then = f"{format_period(compared.period)} ({format_total(compared.total_usd)} in {counted(compared.runs, 'run')})"
    if not compared.runs:
        text = f"There are no runs of {format_period(compared.period)} to compare with."
    elif spend.change is None:
        text = f"That cannot be compared with {then}."
    else:
        percent = f" ({format_percent_change(spend.total_usd, compared.total_usd)})" if compared.total_usd else ""
        cents = _difference_in_cents(spend.total_usd, compared.total_usd)
        text = f"That is {_format_signed(cents)}{percent} against {then}: {_describe_parts(spend.change, cents)}."
        if spend.days_elapsed % 1:
            text += " Today is not over, and is held against a whole day."
    if compared.period != previous.period:
        text += f" All of {format_period(previous.period)} cost {format_total(previous.total_usd)}."
    return text


def describe_increase(increase: JobIncrease) -> str:
    cents = _difference_in_cents(increase.cost_usd, increase.previous_cost_usd)
    opening = f"{_format_job(increase.repository, increase.series)}: {_format_signed(cents)}"
    if not increase.previous_runs:
        return f"{opening}, from {counted(increase.runs, 'run')} where there were none."
    return " ".join([f"{opening} ({_describe_parts(increase, cents)}).", *(cause.text for cause in increase.causes)])


def _difference_in_cents(now: float | None, before: float | None) -> int:
    """Subtracts the rounded amounts, so that the result agrees with the figures shown."""
    return round_to_cents([now])[0] - round_to_cents([before])[0]


def _describe_parts(change: SpendChange, cents: int) -> str:
    from_run_cost = round(change.dearer_runs_usd * 100) if change.more_runs_usd else cents
    from_run_count = cents - from_run_cost
    return (
        f"{_format_signed(from_run_count)} from {'fewer' if from_run_count < 0 else 'more'} runs, "
        f"and {_format_signed(from_run_cost)} from {'cheaper' if from_run_cost < 0 else 'dearer'} runs"
    )


def _format_signed(cents: int) -> str:
    return format_usd(Decimal(cents) / 100, "cents", signed=cents != 0)


def _format_job(repository: str | None, series: str | None) -> str:
    return " in ".join(code(name, NAME_CHARS) for name in (series, repository) if name)


def describe_budgets(spend: SpendReport) -> list[str]:
    """Returns a sentence for each of the most used budgets, and one for the rest."""
    sentences = list(map(_describe_budget, spend.budgets[:_MAX_BUDGETS_NAMED]))
    rest = spend.budgets[_MAX_BUDGETS_NAMED:]
    if rest:
        over = sum(each.is_over_or_heading_over for each in rest)
        verb = "are" if over > 1 else "is"
        state = "exceeded" if spend.forecast_usd is None else "exceeded or heading there"
        sentences.append(f"Of {counted(len(rest), 'more budget')}, {over or 'none'} {verb} {state}.")
    return sentences


def _describe_budget(budget: MonthlyBudget) -> str:
    owner = _format_job(budget.repository, budget.series)
    spent = "an unknown part" if budget.spent_usd is None else format_spent(budget.spent_usd, budget.unpriced_runs)
    text = f"Budget{' of ' if owner else ''}{owner}: {spent} of {format_total(budget.budget_usd)} spent"
    if budget.over_usd:
        return f"{text}, which is {format_total(budget.over_usd)} over."
    if budget.is_over_or_heading_over:
        return f"{text}; its forecast of {format_total(budget.forecast_usd)} is over."
    return f"{text}."


def scope_notes(omissions: Omissions) -> list[str]:
    """Returns notes on why the total may be far below the whole bill."""
    notes = empty_history_notes(omissions)
    if omissions.only_repository:
        name = code(omissions.only_repository, NAME_CHARS)
        notes.append(f"Only {name} is counted, and any runs that name no repository.")
    return notes


def empty_history_notes(omissions: Omissions) -> list[str]:
    if not omissions.empty_histories:
        return []
    names = listed([code(name, NAME_CHARS) for name in omissions.empty_histories])
    return [f"There are no runs at all in {names}. If there should be, check the spelling of `--baseline`."]


def accuracy_notes(spend: SpendReport, omissions: Omissions) -> list[str]:
    """Returns notes on costs that are unknown, records that were left out, and runs that are in several rows."""
    notes = []
    if spend.unpriced_runs:
        unknown = counted(spend.unpriced_runs, "run")
        notes.append(f"The cost of {unknown} is unknown, wholly or in part, so the total is a lower bound.")
    if spend.compared.unpriced_runs:
        unknown = counted(spend.compared.unpriced_runs, "run")
        notes.append(f"In {format_period(spend.compared.period)}, the cost of {unknown} is unknown.")
    if spend.partial_runs:
        notes.append(f"{counted(spend.partial_runs, 'run')} may have cost more than the agent could report.")
    left_out = {
        "undated run": omissions.undated_runs,
        "damaged record": omissions.damaged_lines,
        "misplaced history file": omissions.stray_files,
    }
    if any(left_out.values()):
        notes.append(f"Left out: {listed([counted(count, thing) for thing, count in left_out.items() if count])}.")
    if "model" in spend.by and sum(row.runs for row in spend.rows) > spend.runs:
        notes.append("A run's cost is split by its models, so a run with several counts in each of their rows.")
    return notes
