"""A report as its reader needs it: what happened, what it costs a month, whose doing it is, and what to do.

The sentences around a report's table. Names stand in code spans, which read well as plain text too.
"""

from typing import NamedTuple

from ci_bench.check.output.run_notes import way_through, why_stopped
from ci_bench.check.report import (
    Explanation,
    Report,
    RunReport,
    SetupFinding,
    SuiteResult,
    all_setup,
    has_a_stopped_run,
    has_rise,
    is_over_a_cap,
    is_over_budget,
)
from ci_bench.check.setup.wording import names
from ci_bench.core import figures
from ci_bench.core.money import format_usd
from ci_bench.core.place import DEFAULT_SERIES
from ci_bench.core.text import code, counted, listed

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
            clauses.append(f"{_factor_words(factor, usd, price_ratio)} {format_usd(usd)}")
    return Remark(f"The extra {format_usd(extra)}:", f"{', '.join(clauses) or 'too little to split'}.")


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


PASS_ACCEPT = "Run the check again with `--accept`."
PASS_ACCEPT_TO_THE_GUARD = "Run the guard again with `--accept`."
PASS_ACCEPT_TO_BOTH = "Run the guard and the check again with `--accept`."
NOT_ENFORCED = "Then there is nothing to do: `fail-on-outlier` is off, so this blocks nothing."
_MOST_FINDINGS = 12


def add_label(name: str) -> str:
    return f"Add the label {code(name)} and run the job again."


def add_label_for_the_guard(name: str) -> str:
    return f"Add the label {code(name)} and run all jobs again, the agent's too."


def findings_to_tell(report: Report) -> list[SetupFinding]:
    """The runs of one job mostly share their findings, so each series' gravest of each kind stands for the rest."""
    gravest: dict[tuple[str | None, str], SetupFinding] = {}
    for run in report.runs:
        for each in run.setup:
            key = (run.run.series, each.kind)
            gravest[key] = max(gravest.get(key, each), each, key=_gravity)
    found = [*report.setup, *gravest.values()]
    # A finding whose dollars another one counts is left to the JSON, unless it is the graver of the two.
    statuses = {each.status for each in found if not each.overlaps}
    told = [each for each in found if not each.overlaps or not statuses & {each.status, "fail"}]
    return sorted(told, key=_gravity, reverse=True)[:_MOST_FINDINGS]


def _gravity(finding: SetupFinding) -> tuple[bool, bool, bool, float]:
    return finding.status == "fail", finding.status == "warn", finding.kind != "step", finding.ratio or 1


def leading_findings(report: Report) -> list[SetupFinding]:
    """Those that this change, or this run, has to answer for."""
    return [each for each in findings_to_tell(report) if _leads(each)]


def _leads(finding: SetupFinding) -> bool:
    return finding.status == "fail" or finding.accepted or (finding.status == "warn" and not finding.is_job_wide)


def about_the_setup(report: Report) -> list[Remark]:
    leading = leading_findings(report)
    if not leading:
        return []
    story = [Remark("What happened:" if index == 0 else "Also:", each.text) for index, each in enumerate(leading)]
    story.append(Remark("Whose doing:", _whose_doing(leading[0])))
    advice = " ".join(dict.fromkeys(each.advice for each in leading if each.advice and not each.accepted))
    if advice:
        story.append(Remark("What to do:", advice))
    return story


def _whose_doing(finding: SetupFinding) -> str:
    if finding.is_job_wide:
        return "no pull request's. It is the job's set-up, and every run will pay for it."
    if finding.files:
        return f"this pull request's. It changes {names(finding.files)}."
    return "this pull request's. It changes the job's set-up."


def about_the_work(report: RunReport) -> list[Remark]:
    """For a run whose own figures stand out, where no change in the set-up leads the report."""
    if report.run.was_stopped_by_the_guard:  # what it would have cost in the end is unknown
        return loop_and_causes(report)
    story = []
    extra_usd = report.explanation.extra_usd if report.explanation else None
    if extra_usd and report.pace:
        monthly = format_usd(extra_usd * report.pace.runs, "rough", signed=True)
        spent = format_usd(report.pace.usd, "rough")
        story.append(Remark("A month:", f"about {monthly} if every run cost this much, on top of {spent}."))
    if report.explanation and report.metrics["cost_usd"].reason in ("outlier", "cap"):
        story.append(Remark("Whose doing:", _whose_work(report)))
    return story + loop_and_causes(report)


def _whose_work(report: RunReport) -> str:
    if any((each.ratio or 1) > 1 and each.is_job_wide for each in report.setup):
        return "the job's set-up costs more than it did, and this run is over its limit."
    if report.run.changes_setup:
        return "this run's work, or this pull request's change to the set-up."
    return "this one run's work. No change in the job's set-up was found."


def loop_and_causes(report: RunReport) -> list[Remark]:
    return stop_and_loop(report) + why(report)


def stop_and_loop(report: RunReport) -> list[Remark]:
    stop = report.run.guard_stop
    if stop is None:
        return _loop(report)
    return [Remark("What happened:", why_stopped(stop)), *([] if stop.reason == "loop" else _loop(report))]


def _loop(report: RunReport) -> list[Remark]:
    """Unless the explanation of the cost already names the repeated call."""
    streak, causes = report.loop, report.explanation.findings if report.explanation else []
    if streak is None or any(finding.kind == "repeat" for finding in causes):
        return []
    outcome = "failed each time" if streak.failures == streak.calls else "gave nothing new"
    text = f"one {code(streak.tool)} call was repeated {streak.calls:,} times and {outcome}."
    return [Remark("A loop:", f"{text} Fix what it trips on, or tell the agent when to stop.")]


def aside(report: Report) -> list[Remark]:
    """One line for each finding that asks nothing of the author, and for drift."""
    lines = []
    for each in findings_to_tell(report):
        if _leads(each):
            continue
        if each.status == "warn":
            lines.append(Remark(_job_wide_lead(each, report), each.text))
        elif (each.ratio or 1) < 1:
            lines.append(Remark("Good news:", each.text))
        else:
            lines.append(Remark("Set-up:", each.text))
    return lines + list(dict.fromkeys(remark for run in report.runs for remark in drift(run)))[:_MOST_FINDINGS]


def about_the_budgets(report: Report) -> list[Remark]:
    lines = [Remark("Budget:", each.text) for each in report.budgets if each.status != "pass"]
    within = [each.text for each in report.budgets if each.status == "pass"]
    return [*lines, Remark("Within budget:", " ".join(within))] if within else lines


def _job_wide_lead(finding: SetupFinding, report: Report) -> str:
    if finding.blame == "job" and any(run.run.pull_request for run in report.runs):
        return "Job-wide, not this pull request's doing:"
    return "Job-wide:"


def spent_so_far(report: Report) -> str | None:
    """The pull request's total, once it is more than the one run that the report shows anyway."""
    spend = report.runs[0].pull_request if report.runs else None
    if spend is None or spend.runs < 2 or any(each.kind == "pull_request" for each in report.budgets):
        return None
    amount = f"at least {format_usd(spend.usd)}" if spend.is_lower_bound else format_usd(spend.usd)
    return f"This pull request has cost {amount} in all, over {counted(spend.runs, 'run')}."


def closing(report: Report, how_to_accept: str | None) -> list[Remark]:
    return about_the_budgets(report) + _next_step(report, how_to_accept) + notes(report)


def _next_step(report: Report, how_to_accept: str | None) -> list[Remark]:
    """What to do about a failure. `how_to_accept` is None where there is no pull request to accept it on."""
    if report.status != "fail":
        return []
    if stop := next(filter(None, (each.run.guard_stop for each in report.runs)), None):
        return [Remark("Intended?", way_through(stop, how_to_accept))]
    if is_over_a_cap(report):
        return [Remark("Intended?", "Raise `max` in the thresholds; a cap cannot be accepted.")]
    if has_a_stopped_run(report):
        return []
    if not (has_rise(report) or is_over_budget(report)):
        return [Remark("Why red?", "The thresholds set `strict: true`.")]
    if how_to_accept:
        return [Remark("Intended?", how_to_accept)]
    if any(each.status == "fail" and each.is_job_wide for each in all_setup(report)):
        return [Remark("Intended?", "Then it stops failing once three stored runs share the new set-up.")]
    return [Remark("Intended?", "Set `baseline.since` in the thresholds to start a new baseline.")]


def annotation(report: Report) -> str:
    lines = [report.verdict, *(each.text for each in findings_to_tell(report) if each.status != "pass")]
    lines += [each.text for each in report.budgets if each.status != "pass"]
    if len(report.runs) == 1:
        [run] = report.runs
        lines += [headline(run), *map(str, loop_and_causes(run))]
    return "\n".join(lines)
