"""The issue that holds a series' job-wide findings."""

from ci_bench.model.report import Report
from ci_bench.render import figures, remarks, story
from ci_bench.text.escape import clean, code


def title(series: str, kinds: list[str]) -> str:
    """GitHub shows a title as plain text, apart from code spans."""
    problem = "is under a budget that is running out" if kinds == ["budget"] else "costs more than it did"
    return f"ci-bench: {code(series, 150)} {problem}"


def body(series: str, report: Report) -> str:
    findings = [each for each in story.findings_to_tell(report) if each.calls_for_an_alert]
    lines = [f"{each.text} {each.advice}".strip() for each in findings]
    lines += dict.fromkeys(str(remark) for run in report.runs for remark in remarks.drift(run, only_rises=True))
    remedy = (
        "If the change is intended, close this issue, or start a new baseline with `baseline.since` in the thresholds."
    )
    if not lines:
        remedy = "If the spend is intended, raise `budget` in the thresholds."
    lines += [each.text for each in report.budgets if each.calls_for_an_alert]
    paragraphs = [
        f"This concerns every run of {figures.job_name(series)}, and no open pull request is to blame.",
        "\n".join(f"- {line}" for line in lines),
        f"Last seen in {_the_run(report)}. ci-bench updates this issue, and closes it when the findings end.",
        remedy,
    ]
    return "\n\n".join(paragraphs) + "\n"


def ended(series: str, report: Report) -> str:
    return (
        f"The findings on {figures.job_name(series)} ended with {_the_run(report)}. Either the cause was mended, "
        "or the new cost has become the usual one. This issue's edit history has the details.\n"
    )


def replaced_by(number: int) -> str:
    return f"A duplicate of #{number}.\n"


def _the_run(report: Report) -> str:
    """The address comes from the job's own environment, never from a session."""
    url = report.runs[0].run.run_url if report.runs else None
    return f"[this run](<{clean(url, 300)}>)" if url else "the latest run"
