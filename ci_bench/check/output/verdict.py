"""The one-line verdict. It holds no text from a session, so it is safe wherever it is put.

What the verdict says about a change in the set-up.
"""

from collections import Counter

from ci_bench.check.output.run_notes import stop_verdict
from ci_bench.check.report import (
    MOST_SEVERE_FIRST,
    MetricResult,
    Reason,
    RunJudgement,
    RunReport,
    SetupJudgement,
    SuiteResult,
    worst,
)
from ci_bench.core import figures
from ci_bench.core.text import counted, listed

NO_AGENT = "No agent ran"
_ROUNDS_TO_NOTHING = 0.005


def diff_verdict(findings: list[SetupJudgement], *, no_agent_ran: bool) -> str:
    """For a job that has no run."""
    failed = [each for each in findings if each.status == "fail"]
    accepted = [each for each in findings if each.accepted]
    if failed:
        return f"Outlier — {setup_clause(failed)}"
    if accepted:
        return f"Increase accepted — {setup_clause(accepted)}"
    if no_agent_ran and not findings:
        return NO_AGENT
    clause = setup_clause(findings) if findings else "no change to the set-up was found"
    return f"{NO_AGENT if no_agent_ran else 'Estimate'} — {clause}"


def setup_clause(findings: list[SetupJudgement]) -> str:
    """About the largest of the findings."""
    largest = max(findings, key=lambda each: each.change.ratio or 1)
    ratio = largest.change.ratio
    if ratio is None or abs(ratio - 1) < _ROUNDS_TO_NOTHING:
        if ratio is None or largest.status == "warn":
            return "this change alters the set-up, at an unknown cost"
        return "this change alters the set-up"
    if largest.blame != "this change":
        return f"the job's runs have become {ratio - 1:,.0%} dearer"
    return f"this change makes every run {abs(ratio - 1):,.0%} {'dearer' if ratio > 1 else 'cheaper'}"


COULD_NOT_JUDGE = "Could not judge"
_NORMAL = "Normal session"
_TALLY = {"fail": "failed", "warn": "warned", "pass": "passed", "learning": "learning"}
_BROKE_OFF = {
    "error": "Agent run failed — it ended in an error, so its figures are lower bounds",
    "incomplete": "Agent run incomplete — it was cut off, so its figures are lower bounds",
}
_FAR_ABOVE = 3  # times the usual
_WORTH_A_HEADLINE = 1.05
_WARNINGS: dict[Reason, str] = {"high": "running high", "low": "unusually low", "differs": "off a constant baseline"}


def run_verdict(judged: RunJudgement) -> str:
    """The gravest thing that is true, then what else the reader must not miss."""
    ended_early, unknown = stop_verdict(judged.run) or _BROKE_OFF.get(judged.run.outcome or ""), _unknown(judged)
    if ended_early and judged.run.was_stopped_by_the_guard:
        return ended_early
    unread = "Not all of its spend could be read" if judged.run.may_hide_spend else None
    over_a_limit = _over_a_cap(judged) or _outlier(judged, accepted=False) or _outlier(judged, accepted=True)
    if over_a_limit:
        openings = [line.partition(" — ")[0] for line in (ended_early, unknown, unread) if line]
        return _one_line([over_a_limit, *openings])
    if ended_early:
        return _one_line([ended_early, *_own_doing(judged)])

    doubts, warnings = list(filter(None, (unknown, _learning(judged)))), _warnings(judged)
    if unread:
        warnings.insert(0, unread.lower())
    if judged.run.guard_fell_short:
        warnings.append("the guard fell short")
    if doubts:
        return _one_line(doubts + warnings)
    if warnings:
        return f"Normal session — {_one_line(warnings)}"
    return _NORMAL


def in_doubt(verdict: str) -> str:
    """For a report whose notes say what could not be checked."""
    return with_clause(verdict, "not everything could be checked")


def with_clause(verdict: str, clause: str) -> str:
    return f"{verdict}{';' if ' — ' in verdict else ' —'} {clause}"


def _one_line(clauses: list[str]) -> str:
    first, *rest = clauses
    return "; ".join([first, *(clause[0].lower() + clause[1:] for clause in rest)])


def _metrics_with(reason: Reason, judged: RunJudgement) -> list[tuple[str, MetricResult]]:
    """The largest z-score comes first."""
    found = [(name, result) for name, result in judged.metrics.items() if result.reason == reason]
    return sorted(found, key=lambda pair: -abs(pair[1].z or 0))


def _over_a_cap(judged: RunJudgement) -> str | None:
    clauses = []
    for name, result in _metrics_with("cap", judged):
        value, cap = figures.figure(name, result.value), figures.figure(name, result.max)
        subject = (
            f"the known part of {figures.noun(name)}, {value},"
            if result.is_partial
            else f"{figures.noun(name)} {value}"
        )
        clauses.append(f"{subject} is above its max of {cap}")
    return f"Over the cap — {listed(clauses)}" if clauses else None


def _outlier(judged: RunJudgement, *, accepted: bool) -> str | None:
    metrics = _metrics_with("accepted" if accepted else "outlier", judged)
    names = [f"{figures.noun(name)} ({figures.percentile(result.percentile)})" for name, result in metrics]
    findings = [each for each in judged.setup if (each.accepted if accepted else each.status == "fail")]
    clauses = [setup_clause(findings)] if findings else []
    if len(names) > 1:
        clauses.insert(0, f"driven by {names[0]}, also {listed(names[1:])}")
    elif names:
        clauses.insert(0, f"driven by {names[0]}")
    if not clauses:
        return None
    return f"{'Increase accepted' if accepted else 'Outlier'} — {'; '.join(clauses)}"


def _unknown(judged: RunJudgement) -> str | None:
    sentence = _what_is_unknown(judged)
    if sentence and any(result.max is not None for _, result in _metrics_with("unknown", judged)):
        return f"{sentence}, so its cap was not applied"
    return sentence


def _what_is_unknown(judged: RunJudgement) -> str | None:
    run, names = judged.run, [name for name, _ in _metrics_with("unknown", judged)]
    lacks_cost = "cost_usd" in judged.metrics and run.value("cost_usd") is None
    if lacks_cost and judged.metrics["cost_usd"].is_partial:
        return "The rest of its cost is unknown"
    if lacks_cost and ("cost_usd" in names or run.value("total_tokens")):
        if "no_price" not in (run.notes or ()):
            return "Cost unknown — the run records none"
        if run.model:
            return "Cost unknown — no price is known for the model"
        return "Cost unknown — the file names no model to price"
    if names:
        return f"{listed(list(map(figures.noun, names))).capitalize()} unknown — not recorded for this run"
    return None


def _learning(judged: RunJudgement) -> str | None:
    learning, min_runs = _metrics_with("learning", judged), judged.baseline.min_runs
    is_anything_scored = any(result.label for result in judged.metrics.values())
    if not is_anything_scored and not learning:
        return "Nothing to judge — the run has none of the gated figures"
    if not is_anything_scored:
        return f"Learning — {max(result.n for _, result in learning)} of {min_runs} runs"
    for name, result in learning:
        if name == "cost_usd" or result.status == "fail":
            return f"Learning {figures.noun(name)} — {result.n} of {min_runs} runs have it"
    return None


def _warnings(judged: RunJudgement) -> list[str]:
    """What is job-wide is named only if the run has nothing of its own."""
    own = _own_doing(judged) + list(filter(None, [_metric_warning(judged)]))
    job_wide = [each for each in judged.setup if each.status == "warn"]
    if job_wide and not own:
        explained = max(each.change.ratio or 1 for each in job_wide)
        return [setup_clause(job_wide), *filter(None, [_far_above_the_usual(judged, explained)])]
    own += filter(None, [_far_above_the_usual(judged)])
    if own:
        return own
    for drift in judged.drift:
        if drift.ratio > 1:
            moved = f"{_with_verb(figures.ratio_noun(drift.metric))} {figures.change(drift.ratio)}"
            return [f"drift: {moved} in recent runs"]
    return ["the agent stopped at its turn limit"] if judged.run.outcome == "max_turns" else []


def _own_doing(judged: RunJudgement) -> list[str]:
    findings = [
        each
        for each in judged.setup
        if each.blame == "this change" and (each.status == "warn" or (each.change.ratio or 1) >= _WORTH_A_HEADLINE)
    ]
    clauses = [setup_clause(findings)] if findings else []
    if judged.loop:
        clauses.append(f"the agent looped, making one call {judged.loop.calls:,} times")
    return clauses


def _metric_warning(judged: RunJudgement) -> str | None:
    for reason, state in _WARNINGS.items():
        for name, result in _metrics_with(reason, judged):
            return f"{_with_verb(figures.noun(name))} {state} ({figures.percentile(result.percentile)})"
    return None


def _far_above_the_usual(judged: RunJudgement, explained: float = 1) -> str | None:
    """Where a job's tasks differ widely, such a run is within its limits. It is still not what anyone calls normal."""
    metric = "total_tokens" if judged.run.value("cost_usd") is None else "cost_usd"
    result = judged.metrics.get(metric)
    if result is None or result.label is None or not result.value or not result.median:
        return None
    times = result.value / result.median
    if times < _FAR_ABOVE * explained:
        return None
    excuse = "as a recurring heavy task" if result.room == "recurring" else "but within this job's limit"
    return f"{times:,.1f}× the usual {figures.noun(metric)}, {excuse}"


def _with_verb(noun: str) -> str:
    return f"{noun} are" if noun.endswith("s") else f"{noun} is"


def suite_sentence(result: SuiteResult) -> str:
    if result.ratio is None or result.interval is None:
        sizes = f"{result.runs:,} against {result.n:,} in the baseline"
        return f"too few runs to test {figures.noun(result.metric)} ({sizes})"
    low, high = map(figures.change, result.interval)
    runs = counted(result.runs, "paired run" if result.paired else "run")
    change = f"{figures.ratio_noun(result.metric)} {figures.change(result.ratio)}"
    return f"{change} (95% interval {low} to {high}) over {runs}"


def overall_verdict(runs: list[RunReport], suite: list[SuiteResult]) -> str:
    gravest_run = min(runs, key=lambda run: (MOST_SEVERE_FIRST.index(run.status), run.verdict == _NORMAL))
    about_runs = gravest_run.verdict
    if len(runs) > 1:
        about_runs += f" · {len(runs):,} runs: {_tally(runs)}"
    if not suite:
        return about_runs

    gravest_test = min(suite, key=lambda test: (not test.rose, MOST_SEVERE_FIRST.index(worst([test.status]))))
    about_suite = suite_sentence(gravest_test)
    if gravest_test.rose and (gravest_test.status == "fail" or gravest_run.status != "fail"):
        opening = "Suite rise accepted" if gravest_test.accepted else "Suite rose"
        return f"{opening} — {about_suite}"
    if gravest_run.status in ("fail", "warn"):
        return f"{about_runs} · suite: {about_suite}"
    if gravest_test.ratio:
        return f"No clear rise in the suite — {about_suite}"
    return f"Suite not judged — {about_suite}"


def _tally(runs: list[RunReport]) -> str:
    counts = Counter(run.status for run in runs)
    return ", ".join(f"{counts[status]:,} {_TALLY[status]}" for status in MOST_SEVERE_FIRST if counts[status])
