"""The one-line verdict. It holds no text from a session, so it is safe wherever it is put."""

from collections import Counter

from ci_bench.model.report import RunReport, SuiteResult
from ci_bench.model.result import GRAVEST_FIRST, MetricResult, Reason, RunJudgement, worst
from ci_bench.render import figures
from ci_bench.text.phrases import counted, listed

COULD_NOT_JUDGE = "Could not judge"
_TALLY = {"fail": "failed", "warn": "warned", "pass": "passed", "learning": "learning"}
_BROKE_OFF = {
    "error": "Agent run failed — it ended in an error, so its figures are lower bounds",
    "incomplete": "Agent run incomplete — it was cut off, so its figures are lower bounds",
}
_OUTLIER_OPENINGS: dict[Reason, str] = {"outlier": "Outlier", "accepted": "Increase accepted"}
_WARNINGS: dict[Reason, str] = {"high": "running high", "low": "unusually low", "differs": "off a constant baseline"}


def run_verdict(judged: RunJudgement) -> str:
    """The gravest thing that is true, then what else the reader must not miss."""
    broke_off, unknown = _BROKE_OFF.get(judged.run.outcome or ""), _unknown(judged)
    over_a_limit = _over_a_cap(judged) or _outlier(judged)
    if over_a_limit:
        openings = [line.partition(" — ")[0] for line in (broke_off, unknown) if line]
        return _one_line([over_a_limit, *openings])
    if broke_off:
        return broke_off

    learning, warning = _learning(judged), _warning(judged)
    if unknown or learning:
        return _one_line([line for line in (unknown, learning, warning) if line])
    if warning:
        return f"Normal session — {warning}"
    return "Normal session"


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
        clauses.append(f"{figures.noun(name)} {value} is above its max of {cap}")
    return f"Over the cap — {listed(clauses)}" if clauses else None


def _outlier(judged: RunJudgement) -> str | None:
    for reason, opening in _OUTLIER_OPENINGS.items():
        names = [
            f"{figures.noun(name)} ({figures.percentile(result.percentile)})"
            for name, result in _metrics_with(reason, judged)
        ]
        if len(names) > 1:
            return f"{opening} — driven by {names[0]}, also {listed(names[1:])}"
        if names:
            return f"{opening} — driven by {names[0]}"
    return None


def _unknown(judged: RunJudgement) -> str | None:
    run, names = judged.run, [name for name, _ in _metrics_with("unknown", judged)]
    lacks_cost = "cost_usd" in judged.metrics and run.value("cost_usd") is None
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


def _warning(judged: RunJudgement) -> str | None:
    for reason, state in _WARNINGS.items():
        for name, result in _metrics_with(reason, judged):
            return f"{_with_verb(figures.noun(name))} {state} ({figures.percentile(result.percentile)})"
    for drift in judged.drift:
        if drift.ratio > 1:
            return f"drift: {_with_verb(figures.ratio_noun(drift.metric))} {figures.change(drift.ratio)} in recent runs"
    if judged.run.outcome == "max_turns":
        return "the agent stopped at its turn limit"
    return None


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
    gravest_run = min(runs, key=lambda run: GRAVEST_FIRST.index(run.status))
    about_runs = gravest_run.verdict
    if len(runs) > 1:
        about_runs += f" · {len(runs):,} runs: {_tally(runs)}"
    if not suite:
        return about_runs

    gravest_test = min(suite, key=lambda test: (not test.rose, GRAVEST_FIRST.index(worst([test.status]))))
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
    return ", ".join(f"{counts[status]:,} {_TALLY[status]}" for status in GRAVEST_FIRST if counts[status])
