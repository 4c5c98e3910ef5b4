"""The one-line verdict. It holds no text from a session, so it is safe wherever it is put."""

from collections import Counter

from ci_bench import units
from ci_bench.phrases import counted, listed
from ci_bench.report import SEVERITY, MetricResult, Reason, RunReport, SuiteResult, worst

_TALLY = {"fail": "failed", "warn": "warned", "pass": "passed", "learning": "learning"}
_BROKE_OFF = {
    "error": "Agent run failed — it ended in an error, so its figures are lower bounds",
    "incomplete": "Agent run incomplete — it was cut off, so its figures are lower bounds",
}


def run_verdict(report: RunReport) -> str:
    """The gravest thing that is true, then what else the reader must not miss."""
    broke_off = _BROKE_OFF.get(report.run.outcome or "")
    over, unknown, learning = _over_a_limit(report), _unknown(report), _learning(report)
    if over:
        return "; ".join([over, *(_lowered(line).partition(" — ")[0] for line in (broke_off, unknown) if line)])
    if broke_off:
        return broke_off
    remark = _remark(report)
    if unknown or learning:
        first, *rest = filter(None, (unknown, learning, remark))
        return "; ".join([first, *map(_lowered, rest)])
    return f"Normal session — {remark}" if remark else "Normal session"


def _lowered(line: str) -> str:
    return line[0].lower() + line[1:]


def _because(report: RunReport, *reasons: Reason) -> dict[str, MetricResult]:
    """Largest z first."""
    chosen = [(name, result) for name, result in report.metrics.items() if result.reason in reasons]
    return dict(sorted(chosen, key=lambda pair: -abs(pair[1].z or 0)))


def _ranked(results: dict[str, MetricResult]) -> list[str]:
    return [f"{units.noun(name)} ({units.percentile(result.percentile)})" for name, result in results.items()]


def _over_a_limit(report: RunReport) -> str | None:
    if capped := _because(report, "cap"):
        return "Over the cap — " + listed(
            [
                f"{units.noun(name)} {units.figure(name, result.value)} "
                f"is above its max of {units.figure(name, result.max)}"
                for name, result in capped.items()
            ]
        )
    for reason, opening in (("outlier", "Outlier"), ("accepted", "Increase accepted")):
        if names := _ranked(_because(report, reason)):  # type: ignore[arg-type]
            return f"{opening} — driven by {names[0]}" + (f", also {listed(names[1:])}" if names[1:] else "")
    return None


def _unknown(report: RunReport) -> str | None:
    run, names = report.run, list(_because(report, "unknown"))
    if (
        "cost_usd" in report.metrics
        and run.value("cost_usd") is None
        and ("cost_usd" in names or run.value("total_tokens"))
    ):
        if "no_price" in (run.notes or ()):
            return "Cost unknown — " + (
                "no price is known for the model" if run.model else "the file names no model to price"
            )
        return "Cost unknown — the run records none"
    if not names:
        return None
    return f"{listed([units.noun(name) for name in names]).capitalize()} unknown — not recorded for this run"


def _learning(report: RunReport) -> str | None:
    learning, min_runs = _because(report, "learning"), report.baseline.min_runs
    if not any(result.label for result in report.metrics.values()):
        have = max((result.n for result in learning.values()), default=None)
        return (
            "Nothing to judge — the run has none of the gated figures"
            if have is None
            else f"Learning — {have} of {min_runs} runs"
        )
    for name, result in learning.items():
        if name == "cost_usd" or result.status == "fail":
            return f"Learning {units.noun(name)} — {result.n} of {min_runs} runs have it"
    return None


def _remark(report: RunReport) -> str | None:
    states: dict[Reason, str] = {"high": "running high", "low": "unusually low", "differs": "off a constant baseline"}
    for reason, state in states.items():
        for name, result in _because(report, reason).items():
            return f"{units.noun(name)} {_verb(units.noun(name))} {state} ({units.percentile(result.percentile)})"
    for drift in report.drift:
        if drift.ratio > 1:
            noun = units.ratio_noun(drift.metric)
            return f"drift: {noun} {_verb(noun)} {units.change(drift.ratio)} in recent runs"
    return "the agent stopped at its turn limit" if report.run.outcome == "max_turns" else None


def _verb(noun: str) -> str:
    return "are" if noun.endswith("s") else "is"


def suite_sentence(result: SuiteResult) -> str:
    if result.ratio is None or result.interval is None:
        return (
            f"too few runs to test {units.noun(result.metric)} ({result.runs:,} against {result.n:,} in the baseline)"
        )
    low, high = map(units.change, result.interval)
    runs = counted(result.runs, "paired run" if result.paired else "run")
    return f"{units.ratio_noun(result.metric)} {units.change(result.ratio)} (95% interval {low} to {high}) over {runs}"


def overall_verdict(runs: list[RunReport], suite: list[SuiteResult]) -> str:
    gravest = min(runs, key=lambda run: SEVERITY.index(run.status))
    counts = Counter(run.status for run in runs)
    tally = ", ".join(f"{counts[status]:,} {_TALLY[status]}" for status in SEVERITY if counts[status])
    of_runs = gravest.verdict if len(runs) == 1 else f"{gravest.verdict} · {len(runs):,} runs: {tally}"
    if not suite:
        return of_runs
    leader = min(suite, key=lambda result: (not result.rose, SEVERITY.index(worst([result.status]))))
    sentence = suite_sentence(leader)
    if leader.rose and (leader.status == "fail" or gravest.status != "fail"):
        return f"{'Suite rise accepted' if leader.accepted else 'Suite rose'} — {sentence}"
    if gravest.status in ("fail", "warn"):
        return f"{of_runs} · suite: {sentence}"
    return f"{'No clear rise in the suite' if leader.ratio else 'Suite not judged'} — {sentence}"
