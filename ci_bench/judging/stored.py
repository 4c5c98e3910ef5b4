"""What the history keeps of a verdict."""

from msgspec import structs

from ci_bench.model.report import Report, RunReport, SuiteResult, ratios_to_accept
from ci_bench.model.result import worst
from ci_bench.model.run import Run


def as_stored(report: Report, *, label_is_on: bool = False) -> list[Run]:
    """The report's runs, each with its result. A suite's result is each of its runs', since they were judged as one."""
    stored = []
    for each in report.runs:
        suite = [result for result in report.suite if result.series == each.run.series]
        stored.append(_with_result(each, suite, label_is_on))
    return stored


def _with_result(report: RunReport, suite: list[SuiteResult], label_is_on: bool) -> Run:
    metrics = report.metrics.values()
    status = worst([report.status, *(result.status for result in suite)])
    run = structs.replace(report.run, status=status, setup_ratios=ratios_to_accept(report.setup) or None)
    if status == "fail":
        over_limit = (
            any(result.over_limit for result in metrics)
            or any(result.rose for result in suite)
            or any(finding.status == "fail" for finding in report.setup)
        )
        # False marks a run that the label did not cover, so that running it again cannot get it accepted.
        accepted = False if label_is_on else None
        return structs.replace(run, over_limit=over_limit, accepted=accepted)
    accepted = (
        any(result.reason == "accepted" for result in metrics)
        or any(result.accepted for result in suite)
        or any(finding.accepted for finding in report.setup)
    )
    return structs.replace(run, over_limit=None, accepted=accepted or None)
