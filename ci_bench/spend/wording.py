"""What is said of a period's spend, in the terminal, in Markdown and on the page. Names are Markdown code spans.

A lasting change in a job's cost, in words. Names are Markdown code spans.
"""

from collections.abc import Sequence
from datetime import date
from typing import NamedTuple

from msgspec import structs

from ci_bench.check.report import CacheChanged, OpeningChanged, PriceChanged, SetupChange
from ci_bench.check.setup.wording import with_it
from ci_bench.core import figures
from ci_bench.core.period import Period
from ci_bench.core.size_limits import NAME_CHARS
from ci_bench.core.text import code, counted, listed
from ci_bench.spend.totals import Change, CostChange, MonthlyBudget, Rise, Spend


def format_day(when: date) -> str:
    return f"{when.day} {when:%B %Y}"


def size(ratio: float) -> str:
    """As in `2.2 times dearer`, `30% dearer` or `40% cheaper`."""
    if ratio >= 1.95:
        return f"{ratio:,.1f} times dearer"
    return f"{abs(ratio - 1):.0%} {'dearer' if ratio > 1 else 'cheaper'}"


def what_happened(change: CostChange) -> str:
    if change.usual_usd is None:
        return f"The same work became {size(change.ratio)} on {format_day(change.date)}."
    costs = f"from {figures.cents(change.usual_usd)} to {figures.cents(change.usd)}"
    return f"A usual run became {size(change.ratio)} on {format_day(change.date)}, {costs}."


def why(change: CostChange) -> str:
    causes, evidence = change.differences, []
    for finding in change.findings:
        found = finding.differences
        causes = structs.replace(causes, model=found.model or causes.model, tier=found.tier or causes.tier)
        evidence.append(_evidence(finding))
    if change.failures:
        when = "From" if change.failures == "began" else "Until"
        evidence.append(f" {when} then, most of its runs failed or were stopped.")
    return ("".join(evidence) + with_it(causes)).strip() or "The history shows no change in its set-up."


def in_words(change: CostChange) -> str:
    end = f" That ended on {format_day(change.ended_at)}." if change.ended_at else ""
    return f"{what_happened(change)} {why(change)}{end}"


def _evidence(finding: SetupChange) -> str:
    match finding.evidence:
        case CacheChanged(usual_share, share):
            return f" Cache hits {'fell' if share < usual_share else 'rose'} from {usual_share:.0%} to {share:.0%}."
        case OpeningChanged(usual_tokens, tokens):
            sizes = f"from {figures.about(usual_tokens)} to {figures.about(tokens)} tokens"
            moved = "grew" if tokens > usual_tokens else "shrank"
            return f" The instructions and tools sent with every call {moved} {sizes}."
        case PriceChanged() if not (finding.differences.model or finding.differences.tier):
            return " The price of the same tokens changed."
    return ""


_MOST_BUDGETS = 5
NOT_INCLUDED = (
    "Costs are the agents' own figures or list prices, not an invoice. Runs that no history holds are not included: "
    "those from forks, and those that were neither saved nor imported."
)


class HasGaps(NamedTuple):
    """What a total does not show."""

    empty_histories: Sequence[str] = ()
    repository: str | None = None  # the only one that was asked for
    undated_runs: int = 0
    damaged_lines: int = 0
    stray_files: int = 0


def in_cents(amounts: Sequence[float | None]) -> list[int | None]:
    """Rounds so that the cents add up to the rounded total: the odd ones go to the amounts that come nearest."""
    parts = [divmod(round((usd or 0) * 10**9), 10**7) for usd in amounts]
    odd_cents = (sum(rest for _, rest in parts) + 10**7 // 2) // 10**7
    rounded_up = set(sorted(range(len(parts)), key=lambda index: -parts[index][1])[:odd_cents])
    return [None if usd is None else parts[index][0] + (index in rounded_up) for index, usd in enumerate(amounts)]


def of_cents(cents: int | None) -> str:
    if cents is None:
        return "unknown"
    return f"{'−' if cents < 0 else ''}${abs(cents) // 100:,}.{abs(cents) % 100:02}"


def money(usd: float | None) -> str:
    return of_a_row(in_cents([usd])[0], usd)


def of_a_row(cents: int | None, usd: float | None) -> str:
    """`cents` is `usd` as `in_cents` has rounded it."""
    return "<$0.01" if cents == 0 and usd else of_cents(cents)


def at_least(usd: float | None, unpriced_runs: int) -> str:
    return f"{'at least ' if unpriced_runs else ''}{money(usd)}"


def so_far(name: str, spend: Spend) -> str:
    return name if spend.forecast_usd is None else f"{name} so far"


def signed(cents: int | None) -> str:
    return f"{'+' if (cents or 0) > 0 else ''}{of_cents(cents)}"


def percent(now: float | None, before: float | None) -> str:
    if now is None or before is None:
        return "—"
    return figures.change(now / before).replace("-0%", "+0%").replace("-", "−") if before else "new"


def period_name(period: Period) -> str:
    first, last = period.first_day, period.last_day
    if period.is_a_month:
        return f"{first:%B %Y}"
    if first == last:
        return format_day(first)
    if (first.year, first.month) == (last.year, last.month):
        return f"{first.day} to {format_day(last)}"
    return f"{format_day(first)} to {format_day(last)}"


def headline(spend: Spend) -> str:
    name = so_far(period_name(spend.period), spend)
    if not spend.runs:
        return f"{name}: no runs"
    if spend.total_usd is None:
        return f"{name}: {counted(spend.runs, 'run')} of unknown cost"
    return f"{name}: {at_least(spend.total_usd, spend.unpriced_runs)} in {counted(spend.runs, 'run')}"


def comparison(spend: Spend) -> str:
    compared, previous = spend.compared, spend.previous
    if not spend.days_elapsed and not spend.runs:
        return "That period has not begun."
    if not previous.runs:
        return f"There are no runs of {period_name(previous.period)} to compare with."
    then = f"{period_name(compared.period)} ({money(compared.total_usd)} in {counted(compared.runs, 'run')})"
    if not compared.runs:
        text = f"There are no runs of {period_name(compared.period)} to compare with."
    elif spend.change is None:
        text = f"That cannot be compared with {then}."
    else:
        share = f" ({percent(spend.total_usd, compared.total_usd)})" if compared.total_usd else ""
        cents = _difference(spend.total_usd, compared.total_usd)
        text = f"That is {signed(cents)}{share} against {then}: {_parts(spend.change, cents)}."
        if spend.days_elapsed % 1:
            text += " Today is not over, and is held against a whole day."
    if compared.period != previous.period:
        text += f" All of {period_name(previous.period)} cost {money(previous.total_usd)}."
    return text


def _difference(now: float | None, before: float | None) -> int:
    """Of the amounts as they are shown, so that a reader's own subtraction agrees."""
    return (in_cents([now])[0] or 0) - (in_cents([before])[0] or 0)


def _parts(change: Change, cents: int) -> str:
    dearer = round(change.dearer_runs_usd * 100) if change.more_runs_usd else cents
    more = cents - dearer
    return (
        f"{signed(more)} from {'fewer' if more < 0 else 'more'} runs, "
        f"and {signed(dearer)} from {'cheaper' if dearer < 0 else 'dearer'} runs"
    )


def forecast(spend: Spend) -> str | None:
    if spend.forecast_usd is None or not spend.runs:
        return None
    return f"At this pace, the forecast for the month is {money(spend.forecast_usd)}."


def budgets(spend: Spend) -> list[str]:
    """Of many budgets, those nearest to their end are named."""
    sentences = list(map(_budget, spend.budgets[:_MOST_BUDGETS]))
    rest = spend.budgets[_MOST_BUDGETS:]
    if rest:
        exceeded = sum(each.is_exceeded for each in rest)
        verb = "exceeded" if spend.forecast_usd is None else "exceeded or heading there"
        sentences.append(
            f"Of {counted(len(rest), 'more budget')}, {exceeded or 'none'} {'are' if exceeded > 1 else 'is'} {verb}."
        )
    return sentences


def _budget(budget: MonthlyBudget) -> str:
    owner = job_name(budget.repository, budget.series)
    spent = "an unknown part" if budget.spent_usd is None else at_least(budget.spent_usd, budget.unpriced_runs)
    text = f"Budget{' of ' if owner else ''}{owner}: {spent} of {money(budget.budget_usd)} spent"
    if budget.over_usd:
        return f"{text}, which is {money(budget.over_usd)} over."
    if budget.is_exceeded:
        return f"{text}; its forecast of {money(budget.forecast_usd)} is over."
    return f"{text}."


def job_name(repository: str | None, series: str | None) -> str:
    return " in ".join(code(name, NAME_CHARS) for name in (series, repository) if name)


def rise(rise: Rise) -> str:
    cents, name = _difference(rise.cost_usd, rise.previous_cost_usd), job_name(rise.repository, rise.series)
    if not rise.previous_runs:
        return f"{name}: {signed(cents)}, from {counted(rise.runs, 'run')} where there were none."
    figures = f"{name}: {signed(cents)} ({_parts(rise, cents)})."
    return " ".join([figures, *(cause.text for cause in rise.causes)])


def scope_notes(gaps: HasGaps) -> list[str]:
    """Why the total may be far from the whole bill."""
    found = []
    if gaps.empty_histories:
        names = listed([code(name, NAME_CHARS) for name in gaps.empty_histories])
        found.append(f"There are no runs at all in {names}. If there should be, check the spelling of `--baseline`.")
    if gaps.repository:
        found.append(f"Only {code(gaps.repository, NAME_CHARS)} is counted, and any runs that name no repository.")
    return found


def notes(spend: Spend, gaps: HasGaps) -> list[str]:
    return [*scope_notes(gaps), *notes_on_the_figures(spend, gaps), NOT_INCLUDED]


def notes_on_the_figures(spend: Spend, gaps: HasGaps) -> list[str]:
    found = []
    if spend.unpriced_runs:
        found.append(
            f"The cost of {counted(spend.unpriced_runs, 'run')} is unknown, wholly or in part, "
            "so the total is a lower bound."
        )
    if spend.compared.unpriced_runs:
        unknown = counted(spend.compared.unpriced_runs, "run")
        found.append(f"In {period_name(spend.compared.period)}, the cost of {unknown} is unknown.")
    if spend.partial_runs:
        found.append(f"{counted(spend.partial_runs, 'run')} may have cost more than the agent could report.")
    left_out = {
        "undated run": gaps.undated_runs,
        "damaged record": gaps.damaged_lines,
        "misplaced history file": gaps.stray_files,
    }
    if any(left_out.values()):
        found.append(f"Left out: {listed([counted(count, thing) for thing, count in left_out.items() if count])}.")
    if "model" in spend.by and sum(row.runs for row in spend.rows) > spend.runs:
        found.append("A run's cost is split by its models, so a run with several counts in each of their rows.")
    return found
