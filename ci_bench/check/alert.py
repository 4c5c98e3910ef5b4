"""The one issue that a series keeps for its job-wide findings.

The issue that holds a series' job-wide findings.
"""

import logging
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from ci_bench.check.output import story
from ci_bench.check.output.story import drift
from ci_bench.check.report import Report, job_wide_kinds, shows_the_job_is_well
from ci_bench.core import figures
from ci_bench.core.errors import GitHubError
from ci_bench.core.text import clean, code
from ci_bench.github.client import GitHub, expecting_the_api
from ci_bench.github.repository import Identity, marker_of

log = logging.getLogger(__name__)


def title(series: str, kinds: list[str]) -> str:
    """GitHub shows a title as plain text, apart from code spans."""
    problem = "is under a budget that is running out" if kinds == ["budget"] else "costs more than it did"
    return f"ci-bench: {code(series, 150)} {problem}"


def alert_body(series: str, report: Report) -> str:
    findings = [each for each in story.findings_to_tell(report) if each.calls_for_an_alert]
    lines = [f"{each.text} {each.advice}".strip() for each in findings]
    lines += dict.fromkeys(str(remark) for run in report.runs for remark in drift(run, only_rises=True))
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


Issue = dict[str, Any]
_MOST_CLOSED = 300  # of ours, the most recently updated first


@dataclass(frozen=True, kw_only=True)
class Alert:
    github: GitHub
    identity: Identity
    repository: str
    series: str

    def update(self, report: Report) -> None:
        try:
            with expecting_the_api():
                self._update(report)
        except GitHubError as error:
            advice = error.advice("`issues: write`")
            log.warning("The alert's issue was not updated (%s); %s. The verdict stands", error, advice)

    def _update(self, report: Report) -> None:
        kinds = job_wide_kinds(report)
        if not kinds and not shows_the_job_is_well(report):
            return
        open_issues = sorted(self._ours("open"), key=lambda issue: int(issue["number"]))
        if not kinds:
            for issue in open_issues:
                self._edit(issue, state="closed", body=self._body([], ended(self.series, report)))
            return

        for twin in open_issues[1:]:  # two jobs opened one each at the same moment
            self._edit(twin, state="closed", body=replaced_by(int(open_issues[0]["number"])))
        body = self._body(kinds, alert_body(self.series, report))
        content = {"title": title(self.series, kinds), "body": body}
        issues = open_issues or self._ours("closed")
        if not issues:
            self.github.request("POST", f"/repos/{self.repository}/issues", content)
            return
        was_dismissed = not open_issues and set(kinds) <= set(self._kinds_in(issues[0]))  # we would have cleared them
        if not was_dismissed:
            self._edit(issues[0], state="open", **content)

    def _ours(self, state: Literal["open", "closed"]) -> list[Issue]:
        only_ours = {"creator": self.identity.login} if self.identity.login else {}
        issues = self.github.pages(f"/repos/{self.repository}/issues", state=state, sort="updated", **only_ours)
        looked_at = islice(issues, None if state == "open" else _MOST_CLOSED)
        return [
            issue for issue in looked_at if not issue.get("pull_request") and self.identity.wrote(issue, self._marker)
        ]

    @property
    def _marker(self) -> str:
        return marker_of(f"{self.series}\nalert")

    def _body(self, kinds: list[str], text: str) -> str:
        return f"{self._marker}\n<!-- {' '.join(kinds)} -->\n\n{text}"

    def _kinds_in(self, issue: Issue) -> list[str]:
        return str(issue["body"]).removeprefix(self._marker).partition("-->")[0].split()

    def _edit(self, issue: Issue, **fields: str) -> None:
        if any(issue.get(name) != value for name, value in fields.items()):
            self.github.request("PATCH", f"/repos/{self.repository}/issues/{int(issue['number'])}", fields)
