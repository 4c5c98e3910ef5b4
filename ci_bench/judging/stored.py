"""What the history keeps of a verdict."""

from msgspec import structs

from ci_bench.report import Report, RunReport, SuiteResult, worst
from ci_bench.run import Run


def as_stored(report: Report) -> list[Run]:
    return [_stamped(each, [one for one in report.suite if one.series == each.run.series]) for each in report.runs]


def _stamped(report: RunReport, suite: list[SuiteResult]) -> Run:
    """A suite's result is each of its runs', since they were judged as one."""
    metrics = report.metrics.values()
    status = worst([report.status, *(result.status for result in suite)])
    if status == "fail":
        over_limit = any(result.over_limit for result in metrics) or any(result.rose for result in suite)
        return structs.replace(report.run, status=status, over_limit=over_limit, accepted=None)
    accepted = any(result.reason == "accepted" for result in metrics) or any(result.accepted for result in suite)
    return structs.replace(report.run, status=status, over_limit=None, accepted=accepted or None)
