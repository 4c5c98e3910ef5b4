"""Keeps one GitHub issue per job for the findings that affect all its runs, and closes it when they end."""

import logging
from dataclasses import dataclass
from itertools import islice
from typing import Any, Literal

from ci_bench.check.output import wording
from ci_bench.check.report import Report, job_wide_kinds, shows_job_is_healthy
from ci_bench.core import figures
from ci_bench.core.errors import GitHubError
from ci_bench.core.text import clean, code
from ci_bench.github.client import GitHub, expect_api_format
from ci_bench.github.repository import TokenIdentity, comment_marker

log = logging.getLogger(__name__)

Issue = dict[str, Any]
_MAX_CLOSED_ISSUES = 300  # how many are searched for ours, the most recently updated first
_PROBLEMS = {"budget": "is running out of budget", "price": "costs more per token than it did"}


@dataclass(frozen=True, kw_only=True)
class AlertIssue:
    github: GitHub
    identity: TokenIdentity
    repository: str
    series: str

    def update(self, report: Report) -> None:
        try:
            with expect_api_format():
                if kinds := job_wide_kinds(report):
                    self._open(report, kinds)
                elif shows_job_is_healthy(report):
                    self._close(report)
        except GitHubError as error:
            advice = error.advice("`issues: write`")
            log.warning("The alert's issue was not updated (%s); %s. The verdict stands", error, advice)

    def _open(self, report: Report, kinds: list[str]) -> None:
        open_issues = self._find_open()
        for duplicate in open_issues[1:]:  # two jobs opened one each at the same moment
            self._edit(duplicate, state="closed", body=f"A duplicate of #{int(open_issues[0]['number'])}.\n")

        problem = _PROBLEMS.get(" ".join(kinds), "costs more than it did")
        content = {
            "title": f"ci-bench: {code(self.series, 150)} {problem}",  # GitHub renders only code spans in a title
            "body": self._body(kinds, self._describe(report)),
        }
        issues = open_issues or self._find("closed")
        if not issues:
            self.github.request("POST", f"/repos/{self.repository}/issues", content)
            return
        # We clear the kinds when we close the issue, so if they are still there, a person has dismissed them.
        was_dismissed = not open_issues and set(kinds) <= set(self._recorded_kinds(issues[0]))
        if not was_dismissed:
            self._edit(issues[0], state="open", **content)

    def _close(self, report: Report) -> None:
        text = (
            f"The findings on {figures.job_name(self.series)} ended with {_link_to_run(report)}. Either the cause was "
            "fixed, or the new cost has become the usual one. This issue's edit history has the details.\n"
        )
        for issue in self._find_open():
            self._edit(issue, state="closed", body=self._body([], text))

    def _describe(self, report: Report) -> str:
        findings = [each for each in wording.findings_to_show(report) if each.needs_alert]
        lines = [each.text_with_advice for each in findings]
        drifting = [run for run in report.runs if any(each.ratio > 1 for each in run.drift)]
        lines += dict.fromkeys(
            f"{text} {wording.DRIFT_ADVICE}" for text in map(wording.describe_drift, drifting) if text
        )
        if lines:
            remedy = (
                "If the change is intended, close this issue, "
                "or start a new baseline with `baseline.since` in `thresholds.yaml`."
            )
        else:
            remedy = "If the spend is intended, raise `budget` in `thresholds.yaml`."
        lines += [each.text for each in report.budgets if each.needs_alert]
        paragraphs = [
            f"This concerns every run of {figures.job_name(self.series)}, and no open pull request is to blame.",
            "\n".join(f"- {line}" for line in lines),
            remedy,
            f"Last seen in {_link_to_run(report)}. ci-bench updates this issue, and closes it when the findings end.",
        ]
        return "\n\n".join(paragraphs) + "\n"

    def _find_open(self) -> list[Issue]:
        return sorted(self._find("open"), key=lambda issue: int(issue["number"]))

    def _find(self, state: Literal["open", "closed"]) -> list[Issue]:
        only_ours = {"creator": self.identity.login} if self.identity.login else {}
        issues = self.github.pages(f"/repos/{self.repository}/issues", state=state, sort="updated", **only_ours)
        searched = islice(issues, None if state == "open" else _MAX_CLOSED_ISSUES)
        return [each for each in searched if not each.get("pull_request") and self.identity.wrote(each, self._marker)]

    @property
    def _marker(self) -> str:
        return comment_marker(f"{self.series}\nalert")

    def _body(self, kinds: list[str], text: str) -> str:
        return f"{self._marker}\n<!-- {' '.join(kinds)} -->\n\n{text}"

    def _recorded_kinds(self, issue: Issue) -> list[str]:
        return str(issue["body"]).removeprefix(self._marker).partition("-->")[0].split()

    def _edit(self, issue: Issue, **fields: str) -> None:
        if any(issue.get(name) != value for name, value in fields.items()):
            self.github.request("PATCH", f"/repos/{self.repository}/issues/{int(issue['number'])}", fields)


def _link_to_run(report: Report) -> str:
    """The URL is safe to link: it comes from the job's own environment, never from a session."""
    url = report.runs[0].run.run_url if report.runs else None
    return f"[this run](<{clean(url, 300)}>)" if url else "the latest run"
