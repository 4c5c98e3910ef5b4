"""The sentences around a report's table. Names stand in code spans, which read well as plain text too."""

from typing import NamedTuple

from ci_bench.model.report import Explanation, Report, RunReport, SuiteResult
from ci_bench.model.series import DEFAULT_SERIES
from ci_bench.render import figures
from ci_bench.text.escape import code
from ci_bench.text.phrases import counted, listed

_RISEN_FACTORS = {
    "model_calls": "more model calls",
    "tokens_per_call": "larger context",
    "tokens": "more tokens",
    "price_per_token": "the mix of tokens",
}
_FALLEN_FACTORS = {
    "model_calls": "fewer model calls",
    "tokens_per_call": "smaller context",
    "tokens": "fewer tokens",
    "price_per_token": "the mix of tokens",
}
_UNCHECKED = {"price": "the model", "cache": "the cache", "opening": "the first request"}
_COST_SOURCES = {
    "agent": "as reported by the agent",
    "list": "at list price",
    "prices": "at your prices",
    "agent-monitor": "as counted by Agent Monitor",
}


class Remark(NamedTuple):
    lead: str  # shown in bold
    text: str

    def __str__(self) -> str:
        return f"{self.lead} {self.text}"


def name_of(report: RunReport) -> str:
    """Tells one of several runs from the others."""
    return code(report.run.task or report.run.id)


def headline(report: RunReport) -> str:
    run, subject = report.run, "This run"
    if run.series and run.series != DEFAULT_SERIES:
        subject = code(run.series)
    cost, tokens = run.value("cost_usd"), run.value("total_tokens")
    known_part = run.known_part("cost_usd")
    if cost is None and known_part:
        return f"{subject} cost at least {figures.figure('cost_usd', known_part)}; the rest has no price."
    if cost is None and tokens:
        return f"{subject} used {tokens:,.0f} tokens, at an unknown cost."
    if cost is None:
        return f"{subject} has no recorded cost."

    verb = "cost at least" if run.is_lower_bound else "cost"
    spent = f"{subject} {verb} {figures.figure('cost_usd', cost)}"
    result = report.metrics.get("cost_usd")
    if result is None or not result.median or result.n < report.baseline.min_runs:
        return f"{spent}."
    times = cost / result.median
    decimals = 1 if times >= 0.1 else 2
    return f"{spent}, {times:,.{decimals}f}× the usual {figures.figure('cost_usd', result.median)}."


def why(report: RunReport | SuiteResult) -> list[Remark]:
    """Where the money went, and what to look at."""
    explanation, remarks = report.explanation, []
    if explanation is None:
        return []
    if explanation.parts:
        setup = report.setup if isinstance(report, RunReport) else []
        price_ratio = next((each.ratio or 1 for each in setup if each.kind == "price"), 1)
        remarks.append(_split(explanation, price_ratio))
    for index, finding in enumerate(explanation.findings):
        remarks.append(Remark("Also:" if index else "Look at:", f"{finding.text}. {finding.advice}"))
    return remarks


def _split(explanation: Explanation, price_ratio: float) -> Remark:
    """The largest part takes up the rounding, so that the figures shown add up too."""
    extra = round(explanation.extra_usd or 0, 4)
    (_, largest), *others = sorted(((round(usd, 4), factor) for factor, usd in explanation.parts.items()), reverse=True)
    clauses = []
    for usd, factor in [(extra - sum(usd for usd, _ in others), largest), *others]:
        if round(usd, 4):
            clauses.append(f"{_factor_words(factor, usd, price_ratio)} {figures.dollars(usd)}")
    return Remark(f"The extra {figures.dollars(extra)}:", f"{', '.join(clauses) or 'too little to split'}.")


def _factor_words(factor: str, usd: float, price_ratio: float) -> str:
    """The mean price of a token also moves with the share that is cached, while no price has changed."""
    if factor == "price_per_token" and usd * (price_ratio - 1) > 0:
        return "dearer tokens" if usd > 0 else "cheaper tokens"
    return _FALLEN_FACTORS[factor] if usd < 0 else _RISEN_FACTORS[factor]


def notes(report: Report | RunReport) -> list[Remark]:
    return [Remark("Note:", note) for note in report.notes]


def drift(report: RunReport, *, only_rises: bool = False) -> list[Remark]:
    drifts = [each for each in report.drift if each.ratio > 1 or not only_rises]
    if not drifts:
        return []
    moves = listed([f"{figures.ratio_noun(each.metric)} {figures.change(each.ratio)}" for each in drifts])
    first = drifts[0]
    began = f"about {counted(first.runs_ago, 'run')} ago"
    if first.since:
        began += f" ({first.since:%Y-%m-%d})"
    return [
        Remark("Drift:", f"recent runs have moved against earlier ones: {moves}. It began {began}, before this run.")
    ]


def footer(report: RunReport) -> str:
    baseline = report.baseline
    text = counted(baseline.n, "run")
    if baseline.days:
        text += f" over {counted(baseline.days, 'day')}"
    if baseline.n < baseline.min_runs:
        text += " (only caps apply so far)"
    text += f", {baseline.method} z-scores."
    sources = [_COST_SOURCES[each] for each in (report.run.cost_source or "").split("+") if each in _COST_SOURCES]
    if sources:
        text += f" Cost {' and '.join(sources[:3])}."
    if report.setup_unchecked:
        text += f" Too few figures to check: {listed([_UNCHECKED[kind] for kind in report.setup_unchecked])}."
    return text
