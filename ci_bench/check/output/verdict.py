"""Writes the one-line verdict. It contains no text from a session, so it is safe to show anywhere."""

from collections import Counter

from ci_bench.check.output.run_notes import describe_loop, stop_verdict
from ci_bench.check.report import (
    MOST_SEVERE_FIRST,
    MetricResult,
    Reason,
    Report,
    RunReport,
    SetupFinding,
    SuiteResult,
    hardest_first,
    without_overlaps,
    worst_status,
)
from ci_bench.core import figures
from ci_bench.core.text import capitalize, counted, listed

NO_AGENT = "No agent ran"
COULD_NOT_JUDGE = "Could not judge"
_NORMAL = "Normal session"
_TALLY_WORDS = {"fail": "failed", "warn": "warned", "pass": "passed", "learning": "learning"}
_ENDED_EARLY_VERDICTS = {
    "error": "Agent run failed — it ended in an error, and may have cost more than is shown",
    "incomplete": "Agent run incomplete — it was cut off, and may have cost more than is shown",
}
_WARNINGS: dict[Reason, str] = {
    "high": "running high",
    "low": "unusually low",
    "differs": "different from that of every earlier run",
}
_WHY_SO_HIGH: dict[str | None, str] = {
    "recurring": "as a recurring heavy task",
    "size": "as expected for so large a pull request",
}

_MIN_VISIBLE_CHANGE = 0.005  # anything less rounds to 0%
_MIN_TIMES_USUAL = 3  # from which a run within its limits is still mentioned


def title_of(verdict: str) -> str:
    """Returns the heading for people. Programs rely on a verdict's opening words, even where "normal" misleads."""
    return capitalize(verdict.removeprefix(f"{_NORMAL} — "))


def overall_verdict(runs: list[RunReport], suite: list[SuiteResult]) -> str:
    worst_run = min(runs, key=lambda run: (hardest_first(run), run.verdict == _NORMAL))
    about_runs = worst_run.verdict
    if len(runs) > 1:
        counts = Counter(run.status for run in runs)
        tally = [f"{counts[status]:,} {_TALLY_WORDS[status]}" for status in MOST_SEVERE_FIRST if counts[status]]
        about_runs += f" · {len(runs):,} runs: {', '.join(tally)}"
    if not suite:
        return about_runs

    worst_test = min(suite, key=_suite_severity)
    about_suite = suite_sentence(worst_test)
    if worst_test.got_worse and (worst_test.status == "fail" or worst_run.status != "fail"):
        if worst_test.success:
            return f"{'Change accepted' if worst_test.accepted else 'Success fell'} — {about_suite}"
        return f"{'Suite rise accepted' if worst_test.accepted else 'Suite rose'} — {about_suite}"
    if worst_run.status in ("fail", "warn"):
        return f"{about_runs} · suite: {about_suite}"
    if worst_test.z is not None:
        return f"No clear rise in the suite — {about_suite}"
    return f"Suite not judged — {about_suite}"


def _suite_severity(result: SuiteResult) -> tuple[bool, int, bool]:
    """Success comes first if it fell, and otherwise last."""
    is_success = result.success is not None
    if is_success and not result.got_worse:
        return True, len(MOST_SEVERE_FIRST), False
    return not result.got_worse, MOST_SEVERE_FIRST.index(worst_status([result.status])), not is_success


def suite_sentence(result: SuiteResult) -> str:
    runs = counted(result.runs, "paired run" if result.paired else "run")
    if result.success:
        return f"success {result.success.after:.0%} over {runs}, against {result.success.before:.0%} in the baseline"
    noun = figures.noun(result.metric)
    if result.z is None:
        return f"too few runs to test {noun} ({result.runs:,} against {result.n:,} in the baseline)"
    if result.ratio is None:
        return f"{noun} over {runs}, against none in the baseline"
    sentence = f"{noun} {figures.format_change(result.ratio)}"
    if result.interval:
        sentence += f" (90% interval {figures.format_change_range(*result.interval)})"
    sentence += f" over {runs}"
    if result.rose and not (result.interval and result.interval[0] > 1):
        sentence += "; the mean is uncertain, but most runs are clearly above the baseline's"
    return sentence


def diff_verdict(findings: list[SetupFinding], *, no_agent_ran: bool) -> str:
    """Returns the verdict where there is no run. Each finding is one job's."""
    if not findings:
        return NO_AGENT if no_agent_ran else "Estimate — no change to the setup was found"
    clause = _total_clause(findings) if len(findings) > 1 else _setup_clause(findings)
    return f"{_diff_opening(findings) or (NO_AGENT if no_agent_ran else 'Estimate')} — {clause}"


def verdict_with_other_jobs(report: Report) -> str:
    """Adds to the verdict on the runs what the diff does to several jobs, or to one that has no run here."""
    own = {run.run.series: each for run in report.runs for each in run.setup if each.kind == "diff"}
    findings = [*own.values(), *report.setup]
    if not (report.setup or len(own) > 1) or not any(each.is_worth_mentioning for each in findings):
        return report.verdict
    clause = _total_clause(findings) if len(findings) > 1 else f"in another job, {_setup_clause(findings)}"
    opening, about_runs = _diff_opening(report.setup), report.verdict.partition(" — ")[0]
    if report.status == "fail" or opening in (None, about_runs):
        if own and (own_clause := _setup_clause(list(own.values()))) in report.verdict:
            return report.verdict.replace(own_clause, clause)
        return append_clause(report.verdict, clause)
    return _join([f"{opening} — {clause}", *([] if about_runs.startswith(_NORMAL) else [about_runs])])


def _diff_opening(findings: list[SetupFinding]) -> str | None:
    if any(each.status == "fail" for each in findings):
        return "Outlier"
    return "Increase accepted" if any(each.accepted for each in findings) else None


def _total_clause(findings: list[SetupFinding]) -> str:
    """Adds up the diff's findings, one for each job, by what each job costs a month."""
    priced = [
        (each.usd_per_month, each.ratio_low, each.ratio_high)
        for each in findings
        if each.usd_per_month and each.ratio_low is not None and each.ratio_high is not None
    ]
    if not priced:
        return f"this change alters the setup of {len(findings):,} jobs, at an unknown cost"
    now = sum(usd for usd, _, _ in priced)
    low, high = sum(usd * low for usd, low, _ in priced), sum(usd * high for usd, _, high in priced)
    effect = figures.format_effect((low / now, high / now), (low - now, high - now))
    clause = f"the bill of {counted(len(priced), 'job')} is likely to change by {effect}"
    if unpriced := len(findings) - len(priced):
        clause += f"; {counted(unpriced, 'more job')} could not be priced"
    return clause


def run_verdict(report: RunReport) -> str:
    """States the most severe result first, and then anything else that the reader must not miss."""
    run = report.run
    ended_early = stop_verdict(run) or _ENDED_EARLY_VERDICTS.get(run.outcome or "")
    if ended_early and run.was_stopped_by_guard:
        return ended_early
    unknown = _unknown_clause(report)
    unread = "Not all of its spend could be read" if run.may_hide_spend else None
    over_limit = _cap_clause(report) or _outlier_clause(report, "outlier") or _outlier_clause(report, "accepted")
    if over_limit:
        openings = [clause.partition(" — ")[0] for clause in (ended_early, unknown, unread) if clause]
        return _join([over_limit, *openings])
    if ended_early:
        return _join([ended_early, *_own_cause_clauses(report)])

    warnings = _warning_clauses(report)
    if unread:
        warnings.insert(0, unread.lower())
    if run.has_guard_gap:
        warnings.append("the guard could not fully protect this run")
    if not_judged := [clause for clause in (unknown, _learning_clause(report)) if clause]:
        return _join(not_judged + warnings)
    if any(result.room == "recurring" for result in report.metrics.values()):  # it would otherwise be an outlier
        return f"Heavy run — {_join(warnings)}"
    if warnings:
        return f"{_NORMAL} — {_join(warnings)}"
    return _NORMAL


def mark_incomplete(verdict: str) -> str:
    """Marks the verdict of a report whose notes say what could not be checked."""
    return append_clause(verdict, "not everything could be checked")


def append_clause(verdict: str, clause: str) -> str:
    return f"{verdict}{';' if ' — ' in verdict else ' —'} {clause}"


def _join(clauses: list[str]) -> str:
    first, *rest = clauses
    return "; ".join([first, *(clause[0].lower() + clause[1:] for clause in rest)])


def _metrics_with(reason: Reason, report: RunReport) -> list[tuple[str, MetricResult]]:
    """Returns the metrics that have this reason, the largest z-score first."""
    found = [(name, result) for name, result in report.metrics.items() if result.reason == reason]
    return sorted(found, key=lambda pair: -abs(pair[1].z or 0))


def _cap_clause(report: RunReport) -> str | None:
    clauses = []
    for name, result in _metrics_with("cap", report):
        subject = _with_verb(figures.noun(name))
        if result.is_partial:
            subject = f"even the known part of {figures.noun(name)} is"
        clauses.append(f"{subject} above the cap of {figures.format_in_prose(name, result.max)}")
    return f"Over the cap — {listed(clauses)}" if clauses else None


def _outlier_clause(report: RunReport, reason: Reason) -> str | None:
    if reason == "accepted":
        opening, findings = "Increase accepted", [each for each in report.setup if each.accepted]
    else:
        opening, findings = "Outlier", [each for each in report.setup if each.status == "fail"]
    if findings:  # it is the cause of any metric that is over its limit too
        return f"{opening} — {_setup_clause(findings)}"
    names = [figures.noun(name) for name, _ in _metrics_with(reason, report)]
    return f"{opening} — driven by {listed(names)}" if names else None


def _setup_clause(findings: list[SetupFinding]) -> str:
    """Describes the largest of the findings."""
    largest = max(without_overlaps(findings), key=lambda each: 1 if each.ratio is None else each.ratio)
    ratio, low, high = largest.ratio, largest.ratio_low, largest.ratio_high
    actions = [f"runs the job {figures.format_how_often(largest.runs_ratio)}"] if largest.runs_ratio != 1 else []
    if ratio is None or low is None or high is None:
        return f"this change {listed([*actions, 'alters the setup at an unknown cost'])}"
    if largest.price_ratio is not None:
        actions.append(f"uses a model that costs {figures.format_more_or_less(largest.price_ratio)} per token")
    if actions:
        what = f"{listed(actions)} (likely bill: {figures.format_change_range(low, high)})"
        if largest.is_from_this_change:
            return f"this change {what}"
        return f"the job now {what}" if largest.is_job_wide else f"this run {what}, for an unknown reason"

    if abs(ratio - 1) < _MIN_VISIBLE_CHANGE:
        return "this change alters the setup" + (", at an unknown cost" if largest.status == "warn" else "")
    size = figures.format_more_or_less(ratio)
    if largest.is_from_this_change:
        return f"this change makes a run cost {size}"
    if largest.is_job_wide:
        return f"the job's runs now cost {size}" if largest.kind == "step" else f"the same work now costs {size}"
    return f"the same work costs {size}, {'for an unknown reason' if largest.is_lasting else 'so far in this run only'}"


def _unknown_clause(report: RunReport) -> str | None:
    run, unknown = report.run, dict(_metrics_with("unknown", report))
    lacks_cost = "cost_usd" in report.metrics and run.value("cost_usd") is None
    if lacks_cost and report.metrics["cost_usd"].is_partial:
        clause = "The rest of its cost is unknown"
    elif lacks_cost and ("cost_usd" in unknown or run.value("total_tokens")):
        if "no_price" not in (run.notes or ()):
            clause = "Cost unknown — the run records none"
        elif run.model:
            clause = "Cost unknown — no price is known for the model"
        else:
            clause = "Cost unknown — the file names no model to price"
    elif unknown:
        clause = f"{listed(list(map(figures.noun, unknown))).capitalize()} unknown — not recorded for this run"
    else:
        return None
    if report.unapplied_caps:
        clause += ", so its cap was not applied"
    return clause


def _learning_clause(report: RunReport) -> str | None:
    learning, min_runs = _metrics_with("learning", report), report.baseline.min_runs
    is_anything_scored = any(result.label for result in report.metrics.values())
    if not is_anything_scored and not learning:
        return "Nothing to judge — the run records none of the metrics"
    if not is_anything_scored:
        return f"Learning — {max(result.n for _, result in learning)} of {min_runs} runs"
    for name, result in learning:
        if name == "cost_usd" or result.status == "fail":
            return f"Learning {figures.noun(name)} — {result.n} of {min_runs} runs have it"
    return None


def _warning_clauses(report: RunReport) -> list[str]:
    """Describes the run's own warnings or, if it has none, a problem that is not known to be its own."""
    own = _own_cause_clauses(report) + _metric_warning_clauses(report)[:1]
    others = [each for each in report.setup if each.status == "warn"]
    if others and not own:
        explained_ratio = max(each.ratio or 1 for each in others)
        clause = _mark_if_known(_setup_clause(others), all(each.is_known for each in others))
        return [*_high_cost_clauses(report, explained_ratio), clause]
    clauses = own + _high_cost_clauses(report, explained_ratio=1)
    if not own and (rises := [drift for drift in report.drift if drift.ratio > 1]):
        drift = f"the job's {figures.ratio_noun(rises[0].metric)} drifted up by {rises[0].ratio - 1:,.0%}"
        clauses.append(_mark_if_known(drift, all(each.is_known for each in rises)))
    if clauses:
        return clauses
    if report.run.outcome == "max_turns":
        return ["the agent stopped at its turn limit"]
    return ["the agent's work did not pass your test"] if report.run.passed is False else []


def _mark_if_known(clause: str, is_known: bool) -> str:
    return f"no new warning; {clause}, as reported before" if is_known else clause


def _own_cause_clauses(report: RunReport) -> list[str]:
    """Describes the pull request's own change to the setup, and a loop."""
    findings = [each for each in report.setup if each.is_from_this_change and each.is_worth_mentioning]
    clauses = [_setup_clause(findings)] if findings else []
    if report.loop:
        clauses.append(f"the agent looped, {describe_loop(report.loop.cycle_calls, report.loop.calls)}")
    return clauses


def _metric_warning_clauses(report: RunReport) -> list[str]:
    return [
        f"{_with_verb(figures.noun(name))} {state}"
        for reason, state in _WARNINGS.items()
        for name, _ in _metrics_with(reason, report)
    ]


def _high_cost_clauses(report: RunReport, explained_ratio: float) -> list[str]:
    """Mentions a run that cost several times the usual. If a job's tasks differ widely, its limits allow that."""
    metric = "total_tokens" if report.run.value("cost_usd") is None else "cost_usd"
    result = report.metrics.get(metric)
    if result is None or result.label is None or not result.value or not result.median:
        return []
    times = result.value / result.median
    if times < _MIN_TIMES_USUAL * explained_ratio:
        return []
    reason = _WHY_SO_HIGH.get(result.room, "but within this job's limit")
    return [f"{times:,.1f}× the usual {figures.noun(metric)}, {reason}"]


def _with_verb(noun: str) -> str:
    return f"{noun} are" if noun.endswith("s") else f"{noun} is"
