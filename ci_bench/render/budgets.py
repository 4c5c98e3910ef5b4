"""What is said of a budget."""

from msgspec import structs

from ci_bench.model.budget import BudgetFinding
from ci_bench.model.report import Report
from ci_bench.model.result import GRAVEST_FIRST, worst
from ci_bench.render import figures
from ci_bench.render.setup_verdict import NO_AGENT
from ci_bench.render.verdict import with_clause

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
    findings = sorted(map(in_words, findings), key=lambda each: GRAVEST_FIRST.index(each.status))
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
