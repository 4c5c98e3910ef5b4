"""The sentences about spend that the terminal, Markdown and the report page share. Names are Markdown code spans."""

from collections.abc import Sequence
from datetime import date, timedelta
from typing import NamedTuple

from ci_bench.check.gaps import Gap
from ci_bench.core.figures import format_change, format_total, format_usd, round_to_cents
from ci_bench.core.size_limits import NAME_CHARS
from ci_bench.core.text import capitalize, code, counted, listed
from ci_bench.history.sums import JobKey, Period
from ci_bench.spend.comparison import ComparedSpend, Fall, JobIncrease, NotComparable
from ci_bench.spend.totals import MonthlyBudget, PeriodTotal, SpendReport

NOT_INCLUDED = (
    "Costs are the agents' own figures or list prices, not an invoice. "
    "Runs that were never saved, such as those from forks, are missing."
)
_MAX_NAMED, _MAX_NAMED_JOBS = 5, 3
_DAY = timedelta(days=1)
_LATE_START = timedelta(days=7)
_MARKS: dict[NotComparable, str] = {"gap": "n/a: missing days", "unpriced_runs": "n/a: unpriced"}
_REASONS: dict[NotComparable, str] = {"gap": "days are missing", "unpriced_runs": "some costs are unknown"}


class Omissions(NamedTuple):
    """What is missing from a total."""

    empty_histories: Sequence[str]
    only_repository: str | None  # from `--repository`
    unnamed_runs: int  # name no repository, and so are not counted for that one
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
    return f"{format_day(first).removesuffix(f' {last.year}')} to {format_day(last)}"


def during(period: Period) -> str:
    """Returns `in November 2026`, `on 5 November 2026` or `from 1 to 5 November 2026`."""
    word = "in" if period.is_month else "from"
    return f"{'on' if period.first_day == period.last_day else word} {format_period(period)}"


def format_percent_change(now: float | None, before: float | None, not_comparable: NotComparable | None = None) -> str:
    if not_comparable:
        return _MARKS[not_comparable]
    if now is None or before is None:
        return "—"
    return format_change(now / before).replace("-0%", "+0%").replace("-", "−") if before else "new"


def format_total_change(spend: SpendReport) -> str:
    return format_percent_change(
        spend.total_usd if spend.change else None, spend.compared.total_usd, spend.not_comparable
    )


def format_spent(usd: float | None, is_lower_bound: int) -> str:
    return f"{'at least ' if is_lower_bound and usd is not None else ''}{format_total(usd)}"


def format_runs(runs: int) -> str:
    """Names the runs behind some spend, which may all have begun before the period."""
    return counted(runs, "run") if runs else "runs that began earlier"


def with_so_far(period_name: str, spend: SpendReport) -> str:
    """Adds "so far" to the name of a month that is under way."""
    return f"{period_name} so far" if spend.is_month_under_way else period_name


def describe_total(spend: SpendReport) -> str:
    when = f"so far {during(spend.period)}" if spend.is_month_under_way else during(spend.period)
    if not spend.has_spend:
        return f"No runs are recorded {when}."
    return f"{capitalize(when)}, agents spent {format_amount(spend)}."


def format_amount(total: SpendReport | PeriodTotal) -> str:
    usd = "an unknown amount" if total.total_usd is None else format_spent(total.total_usd, total.unpriced_runs)
    return f"{usd} on {format_runs(total.runs)}"


def describe_gaps(gaps: Sequence[Gap]) -> list[str]:
    """Returns a sentence for each of the first gaps, and one for the rest."""
    sentences = list(map(_describe_gap, gaps[:_MAX_NAMED]))
    if rest := gaps[_MAX_NAMED:]:
        sentences.append(f"The records have {counted(len(rest), 'more gap')}; `ci-bench spend --json` lists them all.")
    if any(gap.is_open for gap in gaps):
        sentences[-1] += " Check that runs are still being saved."
    return sentences


def _describe_gap(gap: Gap) -> str:
    owner = format_job(gap.repository, gap.series)
    runs = f"runs of {owner}" if owner else "runs"
    if not gap.is_open:
        return f"No {runs} are recorded for {format_period(gap.days)}, so the spend of those days is unknown."
    last_run, as_of = format_day(gap.days.first_day - _DAY), format_day(gap.days.last_day)
    return f"No {runs} are recorded since {last_run} (as of {as_of}), so later spend is unknown."


def describe_comparison(spend: SpendReport) -> str:
    compared, previous, rest = spend.compared, spend.previous, spend.comparable
    if not spend.days_elapsed and not spend.has_spend:
        return "That period has not begun."
    if not previous.has_spend:
        return f"There are no runs {during(previous.period)} to compare with."
    if not compared.has_spend:
        text = f"There are no runs {during(compared.period)} to compare with."
    elif spend.change and rest:
        then = f"{during(compared.period)}, when they spent {format_amount(compared)}"
        text = f"That is {_describe_change(rest, then)}"
    else:
        opening = f"Because {_REASONS[spend.not_comparable]}, there" if spend.not_comparable else "There"
        text = f"{opening} is no comparison with {format_period(compared.period)} ({format_amount(compared)})."
        if rest:
            change = _describe_change(rest, f"their earlier {format_total(rest.previous_cost_usd)}")
            text += f" The jobs that can be compared cost {format_total(rest.cost_usd)}, which is {change}"
    if rest and (first := compared.first_run_day) and first - compared.period.first_day >= _LATE_START:
        text += f" The earlier period has no runs before {format_day(first)}."
    if rest and compared.has_spend and spend.days_elapsed % 1:
        text += " Today's figures are incomplete."
    if compared.period != previous.period and previous.total_usd is not None:
        text += (
            f" All of {format_period(previous.period)} cost {format_spent(previous.total_usd, previous.unpriced_runs)}."
        )
    return text


def _describe_change(change: ComparedSpend, then: str) -> str:
    now, before = change.cost_usd, change.previous_cost_usd
    cents = _difference_in_cents(now, before)
    percent = f" ({format_percent_change(now, before)})" if before else ""
    size = f"{_format_difference(cents)}{percent} than" if cents else "the same as"
    parts = _describe_parts(change, cents)
    return f"{size} {then}." + (f" The difference comes from {parts}." if parts else "")


def describe_increase(increase: JobIncrease, cents: int | None = None) -> str:
    """`cents` is its size, if a table has rounded the two amounts already."""
    if cents is None:
        cents = _difference_in_cents(increase.cost_usd, increase.previous_cost_usd)
    text = f"{format_job(increase.repository, increase.series)} cost {_format_difference(cents)}"
    if increase.not_comparable:
        text += ", as far as is known"
    elif not (increase.previous_runs or increase.previous_cost_usd):
        text += ", and had no runs in the earlier period"
    elif parts := _describe_parts(increase, cents):
        text += f". The difference comes from {parts}"
    return " ".join([f"{text}.", *(cause.text for cause in increase.causes)])


def describe_fall(fall: Fall) -> str:
    return f"{format_job(fall.repository, fall.series)}: {fall.text}"


def describe_runaways(spend: SpendReport) -> list[str]:
    """Returns a sentence for each of the most expensive runaways, and one for the rest."""
    once = " The forecast assumes that it will not happen again." if spend.forecast_usd is not None else ""
    sentences = [
        f"A runaway run of {format_job(each.repository, each.series)} cost {format_total(each.cost_usd)} "
        f"on {format_day(each.date)}, far more than usual.{once}"
        for each in spend.runaways[:_MAX_NAMED]
    ]
    if rest := spend.runaways[_MAX_NAMED:]:
        sentences.append(
            f"{counted(len(rest), 'more runaway')} cost {format_total(sum(each.cost_usd for each in rest))}."
        )
    return sentences


def describe_forecast(spend: SpendReport) -> list[str]:
    """Follows the sentences on gaps."""
    if spend.forecast_usd is not None:
        amount = format_spent(spend.forecast_usd, spend.forecast_is_lower_bound)
        return [f"At this pace, the forecast for the month is {amount}."]
    if spend.is_month_under_way and spend.has_gap:
        return ["Without those days, there is no forecast for the month."]
    return []


def _difference_in_cents(now: float | None, before: float | None) -> int:
    """Subtracts the rounded amounts, so that the result agrees with the figures shown."""
    return round_to_cents([now])[0] - round_to_cents([before])[0]


def _describe_parts(change: ComparedSpend, cents: int) -> str:
    """Lists the parts that are not zero. They add up to `cents`."""
    from_runaways, from_unpriced = round(change.runaways_usd * 100), round(change.unpriced_usd * 100)
    from_run_count = round((change.more_runs_usd - change.unpriced_usd) * 100)
    from_run_cost = round((change.dearer_runs_usd - change.runaways_usd) * 100)
    rounding = cents - from_runaways - from_unpriced - from_run_count - from_run_cost
    if from_run_count and not from_run_cost:
        from_run_count += rounding
    else:
        from_run_cost += rounding
    parts = [
        (from_run_count, _name_change_in_runs(change, from_run_count)),
        (from_run_cost, "cheaper runs" if from_run_cost < 0 else "more expensive runs"),
        (from_runaways, "runaways in the earlier period" if from_runaways < 0 else "the extra cost of runaways"),
        (from_unpriced, "a change in unpriced runs"),
    ]
    parts = [(part, cause) for part, cause in parts if part]
    named = [f"{cause} ({format_usd(part / 100, signed=True)})" for part, cause in parts]
    return parts[0][1] if len(parts) == 1 else listed(named)


def _name_change_in_runs(change: ComparedSpend, cents: int) -> str:
    """The amount is added up job by job, so its sign need not be that of the change in the number of runs."""
    if cents * (change.runs - change.previous_runs) > 0:
        return "fewer runs" if cents < 0 else "more runs"
    if not (change.runs and change.previous_runs):
        return format_runs(0)
    return f"a shift of runs to {'cheaper' if cents < 0 else 'more expensive'} jobs"


def _format_difference(cents: int) -> str:
    return f"{format_usd(abs(cents) / 100)} {'more' if cents > 0 else 'less'}" if cents else "the same"


def format_job(repository: str | None, series: str | None) -> str:
    return " in ".join(code(name, NAME_CHARS) for name in (series, repository) if name)


def format_jobs(jobs: Sequence[JobKey]) -> str:
    """Names the first few, and counts the rest."""
    names = [format_job(*job) for job in jobs[:_MAX_NAMED_JOBS]]
    if rest := jobs[_MAX_NAMED_JOBS:]:
        names.append(counted(len(rest), "more job"))
    return listed(names)


def describe_budgets(spend: SpendReport) -> list[str]:
    """Returns a sentence for each of the most used budgets, and one for the rest."""
    sentences = list(map(_describe_budget, spend.budgets[:_MAX_NAMED]))
    rest = spend.budgets[_MAX_NAMED:]
    if rest:
        over = sum(each.is_over_or_heading_over for each in rest)
        verb = "are" if over > 1 else "is"
        state = "exceeded or at risk" if spend.is_month_under_way else "exceeded"
        if any(each.is_lower_bound for each in rest):
            state += ", as far as is known"
        sentences.append(f"Of {counted(len(rest), 'more budget')}, {over or 'none'} {verb} {state}.")
    return sentences


def _describe_budget(budget: MonthlyBudget) -> str:
    owner = format_job(budget.repository, budget.series)
    spent = "an unknown part" if budget.spent_usd is None else format_spent(budget.spent_usd, budget.is_lower_bound)
    kind = "overall budget" if budget.is_overall else "budget"
    name = f"{format_total(budget.budget_usd)} {kind}{' of ' if owner else ''}{owner}"
    if budget.over_usd:
        return f"The {name} is exceeded by {format_total(budget.over_usd)}: {spent} is spent."
    if budget.is_over_or_heading_over:
        forecast = format_spent(budget.forecast_usd, budget.is_lower_bound)
        return f"The {name} is at risk: {spent} is spent, and the month is heading for {forecast}."
    if budget.has_gap:
        return f"Whether the {name} holds is unknown: {spent} is spent."
    return f"Of the {name}, {spent} is spent."


def scope_notes(omissions: Omissions) -> list[str]:
    """Returns notes on why the total may be far below the whole bill."""
    notes = empty_history_notes(omissions)
    if omissions.only_repository:
        name = code(omissions.only_repository, NAME_CHARS)
        notes.append(f"Only {name} is counted.")
    return notes + unnamed_run_notes(omissions.unnamed_runs)


def unnamed_run_notes(count: int) -> list[str]:
    if not count:
        return []
    return [f"This leaves out {counted(count, 'run')} with no repository, since the history has other repositories."]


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
        notes.append(f"The cost of {unknown} is partly or wholly unknown, so the total may be too low.")
    if spend.compared.unpriced_runs:
        unknown = counted(spend.compared.unpriced_runs, "run")
        notes.append(f"The earlier period has {unknown} of unknown cost.")
    if spend.partial_runs:
        notes.append(f"{counted(spend.partial_runs, 'run')} may have cost more than the agent could report.")
    if any(budget.repository for budget in spend.budgets) and spend.unnamed_runs:
        notes.append(f"No repository's budget counts the {counted(spend.unnamed_runs, 'run')} with no repository.")
    if spend.by and any(0 < row.runs_with_result < row.runs for row in spend.rows):
        notes.append("The success rate and the cost per success count only the runs whose result is known.")
    notes += left_out_notes(omissions)
    if "model" in spend.by and sum(row.runs for row in spend.rows) > spend.runs:
        notes.append("A run that used several models is counted in each of their rows, with its cost split.")
    return notes


def left_out_notes(omissions: Omissions) -> list[str]:
    counts = {
        "undated run": omissions.undated_runs,
        "damaged record": omissions.damaged_lines,
        "misplaced history file": omissions.stray_files,
    }
    parts = [counted(count, thing) for thing, count in counts.items() if count]
    return [f"This leaves out {listed(parts)}."] if parts else []
