"""Puts a Judgement into words, which makes it a Report."""

from msgspec import structs

from ci_bench.model.report import Report, RunReport, SuiteResult
from ci_bench.model.result import Judgement, RunJudgement, SuiteJudgement, worst
from ci_bench.model.setup import SetupJudgement
from ci_bench.render.explanation import explanation_of
from ci_bench.render.run_notes import notes_on_baseline, notes_on_run
from ci_bench.render.setup import findings_of
from ci_bench.render.setup_verdict import diff_verdict
from ci_bench.render.verdict import in_doubt, overall_verdict, run_verdict


def report_of(judgement: Judgement) -> Report:
    runs = list(map(_run_report, judgement.runs))
    suite = list(map(_suite_result, judgement.suite))
    return Report(status=judgement.status, verdict=overall_verdict(runs, suite), runs=runs, suite=suite)


def report_of_a_diff(by_series: dict[str | None, list[SetupJudgement]], *, no_agent_ran: bool) -> Report:
    """`no_agent_ran` is for a job that was meant to have a run."""
    findings = [finding for series, judged in by_series.items() for finding in findings_of(judged, series)]
    status = worst(["warn" if no_agent_ran else "pass", *(finding.status for finding in findings)])
    verdict = diff_verdict([each for judged in by_series.values() for each in judged], no_agent_ran=no_agent_ran)
    return Report(status=status, verdict=verdict, runs=[], setup=findings)


def with_doubts(report: Report, doubts: list[str]) -> Report:
    """A report that could not check all that it should have does not pass as normal."""
    if not doubts:
        return report
    verdict = report.verdict if report.status == "fail" else in_doubt(report.verdict)
    return structs.replace(report, status=worst([report.status, "warn"]), verdict=verdict, notes=report.notes + doubts)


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
        setup=findings_of(judged.setup, judged.run.series),
        setup_unchecked=judged.setup_unchecked,
        loop=judged.loop,
        pace=judged.pace,
        pull_request=judged.pull_request,
        notes=notes_on_run(judged.run) + notes_on_baseline(judged),
    )


def _suite_result(judged: SuiteJudgement) -> SuiteResult:
    return SuiteResult(**structs.asdict(judged.test), explanation=explanation_of(judged.rise))
