"""The conversation on a pull request: the label that accepts a rise, and the comment that remembers its size."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property

from msgspec import structs

from ci_bench.action.inputs import Inputs
from ci_bench.errors import GitHubError
from ci_bench.escape import code
from ci_bench.github.client import GitHub
from ci_bench.github.comment import Memory, StickyComment
from ci_bench.github.context import Context
from ci_bench.github.repository import has_label, last_labelled
from ci_bench.judging.acceptance import Acceptance, Figures, has_rise, shown_figures
from ci_bench.render import markdown
from ci_bench.report import Report
from ci_bench.run import METRICS, Run, recorded

log = logging.getLogger(__name__)


class PullRequest:
    def __init__(self, github: GitHub, context: Context, inputs: Inputs, is_job_token: bool) -> None:
        self._context, self._inputs = context, inputs
        self._about = (github, context.repository, context.pull_request or 0)
        self._comment = StickyComment(*self._about, inputs.series, is_job_token)
        self._acceptance: Acceptance | None = None
        self._label_is_off = False  # as opposed to unknown

    def acceptance(self, stored: list[Run]) -> Acceptance | None:
        """What the label covers, if it is on. Without an answer from GitHub nothing is accepted."""
        try:
            self._label_is_off = not has_label(*self._about, self._inputs.accept_label)
            if not self._label_is_off:
                self._acceptance = Acceptance(self._in_comment() or self._in_history(stored) or self._unrecorded())
        except GitHubError as error:
            log.warning("The label cannot be looked up (%s); that needs `pull-requests: read`", error)
        return self._acceptance

    @cached_property
    def _labelled_at(self) -> str:
        with suppress(GitHubError):
            return last_labelled(*self._about, self._inputs.accept_label)
        return ""

    def _in_comment(self) -> Figures | None:
        memory = self._memory()
        # Running the job again must not accept figures that exceeded the label; adding the label again does.
        relabelled = memory.exceeded and self._labelled_at > memory.exceeded_at
        return memory.exceeded if relabelled else memory.covered

    def _in_history(self, stored: list[Run]) -> Figures | None:
        """The last job that failed before the label came; if that is not known, the first accepted or the last."""
        flagged = [
            run for run in stored if run.pull_request == self._context.pull_request and (run.accepted or run.over_limit)
        ]
        if not flagged:
            return None
        before = [
            run for run in flagged if run.recorded_at and f"{run.recorded_at:%Y-%m-%dT%H:%M:%SZ}" <= self._labelled_at
        ]
        anchor = before[-1] if before else next((run for run in flagged if run.accepted), flagged[-1])
        job = [run for run in flagged if run.run_url == anchor.run_url]
        return {metric: max(values) for metric in METRICS if (values := recorded(job, metric))}

    def _unrecorded(self) -> Figures | None:
        """A fork's job can record no figures, so there the label covers only what was pushed before it."""
        pushed_at = self._context.pushed_at
        return {} if self._context.may_be_fork and pushed_at and "" < self._labelled_at < pushed_at else None

    def label_notes(self, report: Report) -> list[str]:
        label = code(self._inputs.accept_label)
        if has_rise(report):
            return [
                f"The label {label} is on, but it accepted an earlier run, not this one. Remove it, then add it again."
            ]
        return [f"The label {label} accepts these figures."]

    def comment(self, report: Report) -> None:
        problem = report.status in ("fail", "warn")
        with self._commenting():
            if self._inputs.comment != "never" and (
                self._comment.posted or problem or self._inputs.comment == "always"
            ):
                before = self._memory()
                text = markdown.comment(report, self._inputs.accept_label, resolved=before.flagged)
                self._comment.post(
                    text, structs.replace(self._remember(before, report), flagged=before.flagged or problem)
                )

    def withdraw_verdict(self) -> None:
        """A comment must not go on showing an earlier push's verdict."""
        with self._commenting():
            if self._inputs.comment != "never" and self._comment.posted:
                self._comment.post(markdown.error(f"See the log of {self._inputs.series}."), self._memory())

    @contextmanager
    def _commenting(self) -> Iterator[None]:
        try:
            yield
        except GitHubError as error:
            log.warning(
                "The comment was not posted (%s). It needs `pull-requests: write`, which runs from forks and "
                "Dependabot lack. The verdict stands",
                error,
            )

    def _memory(self) -> Memory:
        if (posted := self._comment.posted) is None:
            return Memory()
        memory = posted.memory
        return (
            structs.replace(memory, exceeded_at=memory.exceeded_at or posted.updated_at) if memory.exceeded else memory
        )

    def _remember(self, memory: Memory, report: Report) -> Memory:
        shown, failed = shown_figures(report), has_rise(report)
        if self._acceptance:
            covered = shown if self._acceptance.figures is None else self._acceptance.figures
            return Memory(covered=covered, exceeded=shown if failed else None)
        if not failed:
            return memory
        return (
            Memory(covered=shown)
            if self._label_is_off or not memory.covered
            else Memory(covered=memory.covered, exceeded=shown)
        )
