"""Translates the Action's inputs and event into a workflow's request, and its result into an exit status."""

import logging
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from msgspec import Struct

from ci_bench.action import outputs
from ci_bench.action.inputs import Inputs
from ci_bench.config.finding import Repository, ThresholdsSource
from ci_bench.errors import InputError
from ci_bench.github import runner
from ci_bench.github.client import GitHub
from ci_bench.github.context import Context, server_url
from ci_bench.github.pull_request import PullRequest
from ci_bench.github.repository import file_at
from ci_bench.history import DEFAULT_BRANCH, open_history, open_monitor
from ci_bench.history.git.environment import GitToken
from ci_bench.history.protocol import History
from ci_bench.model.place import Place
from ci_bench.model.series import series_name
from ci_bench.render import notes
from ci_bench.workflows.check import CheckRequest, check
from ci_bench.workflows.measure import MeasureRequest, measure_runs
from ci_bench.workflows.run_sources import RunText, SessionFiles, StoredRuns, stored_runs_named_by

log = logging.getLogger(__name__)


class Job(Struct, frozen=True):
    inputs: Inputs
    context: Context
    github: GitHub
    environ: Mapping[str, str]

    def run(self) -> int:
        if self.inputs.mode == "measure":
            return self._measure()
        return self._check()

    def _measure(self) -> int:
        request = MeasureRequest(
            source=self._files_or_text(), thresholds=self._thresholds(), task=self.inputs.task, only_figures=True
        )
        runs = measure_runs(request)
        runner.set_outputs(self.environ, outputs.figure_outputs(runs))
        log.info("%s", notes.measured_for_a_later_job(len(runs)))
        return 0

    def _check(self) -> int:
        inputs, pull_request = self.inputs, self._pull_request()
        try:
            request = self._check_request()
            with self._open_history() as history:
                save_to = history if inputs.save and not inputs.monitor_url else None
                report = check(request, history, pull_request, save_to)
        except Exception:
            if pull_request:
                pull_request.withdraw_verdict()
            raise
        return 1 if report.status == "fail" and inputs.fail_on_outlier else 0

    def _check_request(self) -> CheckRequest:
        files = outputs.files_for_a_report(self.environ)
        return CheckRequest(
            source=self._monitor_sessions() or self._files_or_text(),
            place=self._place(),
            thresholds=self._thresholds(),
            files=files,
            show=partial(outputs.show, self.environ, files, self.inputs.fail_on_outlier),
            suite=self.inputs.suite,
        )

    def _monitor_sessions(self) -> StoredRuns | None:
        if self.inputs.monitor_url and not self.inputs.run:
            return stored_runs_named_by(self.inputs.paths)
        return None

    def _files_or_text(self) -> SessionFiles | RunText:
        inputs = self.inputs
        if inputs.run and inputs.session:
            raise InputError("give the input `session` or the input `run`, not both")
        if inputs.run:
            return RunText(text=inputs.run, model=inputs.model)
        if not inputs.paths:
            raise InputError(
                "no session: the inputs `session` and `run` are empty. The agent's step was probably skipped, failed "
                "early or timed out; for a step that can time out, pass the agent's transcript folder"
            )
        workers = os.cpu_count() or 1
        return SessionFiles(paths=inputs.paths, model=inputs.model, task_from_file=inputs.suite, workers=workers)

    def _place(self) -> Place:
        context = self.context
        return Place(
            series=self.inputs.series,
            task=self.inputs.task,
            repository=context.repository,
            commit=context.commit,
            branch=context.branch,
            pull_request=context.pull_request,
            run_url=context.run_url,
            default_branch=context.default_branch,
            on_default_branch=context.on_default_branch,
            replaces_own_place=True,
            may_be_fork=context.may_be_fork,
            pull_request_unknown=context.lookup_failed,
            pushed_at=context.pushed_at,
        )

    def _thresholds(self) -> ThresholdsSource:
        context = self.context
        return ThresholdsSource(
            named=self.inputs.thresholds or None,
            folder=Path(self.environ.get("GITHUB_WORKSPACE") or Path.cwd()),
            repository=Repository(
                file_at=partial(file_at, self.github, context.repository), base=context.base, commit=context.commit
            ),
        )

    def _pull_request(self) -> PullRequest | None:
        if not self.context.pull_request:
            return None
        return PullRequest(
            github=self.github,
            repository=self.context.repository,
            number=self.context.pull_request,
            series=series_name(self.inputs.series),
            accept_label=self.inputs.accept_label,
            when_to_comment=self.inputs.comment,
            uses_job_token=self.inputs.github_token == self.environ.get("CI_BENCH_JOB_TOKEN"),
        )

    def _open_history(self) -> History:
        inputs, server = self.inputs, server_url(self.environ)
        if inputs.monitor_url:
            return open_monitor(inputs.monitor_url, inputs.monitor_token, inputs.monitor_cwd or None)
        token = inputs.baseline_token or inputs.github_token
        location = inputs.baseline or f"git+{server}/{self.context.repository}.git#{DEFAULT_BRANCH}"
        return open_history(location, self.environ, GitToken(server, token) if token else None)
