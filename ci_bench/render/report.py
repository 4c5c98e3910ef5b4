"""Puts a Judgement into words, which makes it a Report."""

from msgspec import structs

from ci_bench.model.report import Report, RunReport, SuiteResult
from ci_bench.model.result import Judgement, RunJudgement, SuiteJudgement
from ci_bench.render.explanation import explanation_of
from ci_bench.render.run_notes import notes_on_baseline, notes_on_run
from ci_bench.render.verdict import overall_verdict, run_verdict


def report_of(judgement: Judgement) -> Report:
    runs = list(map(_run_report, judgement.runs))
    suite = list(map(_suite_result, judgement.suite))
    return Report(status=judgement.status, verdict=overall_verdict(runs, suite), runs=runs, suite=suite)


def _run_report(judged: RunJudgement) -> RunReport:
    return RunReport(
        run=judged.run,
        status=judged.status,
        verdict=run_verdict(judged),
        metrics=judged.metrics,
        baseline=judged.baseline,
        explanation=explanation_of(judged.rise),
        drift=judged.drift,
        trend=judged.trend,
        notes=notes_on_run(judged.run) + notes_on_baseline(judged),
    )


def _suite_result(judged: SuiteJudgement) -> SuiteResult:
    return SuiteResult(**structs.asdict(judged.test), explanation=explanation_of(judged.rise))
