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
from ci_bench.errors import GitHubError, InputError, estimates_in
from ci_bench.github import runner
from ci_bench.github.alert import Alert
from ci_bench.github.client import GitHub
from ci_bench.github.context import Context, changed_lines, server_url
from ci_bench.github.files import pull_request_change
from ci_bench.github.identity import Identity
from ci_bench.github.pull_request import PullRequest
from ci_bench.github.repository import file_at
from ci_bench.history import DEFAULT_BRANCH, open_history, open_monitor
from ci_bench.history.git.environment import GitToken
from ci_bench.history.protocol import History
from ci_bench.model.place import Place
from ci_bench.model.series import series_name
from ci_bench.render import notes
from ci_bench.workflows.check import CheckRequest, check
from ci_bench.workflows.diffs import OpenChange
from ci_bench.workflows.measure import MeasureRequest, measure_runs
from ci_bench.workflows.run_sources import NoAgent, RunText, SessionFiles, StoredRuns, stored_runs_named_by

log = logging.getLogger(__name__)
_NO_SESSION = (
    "no session: the inputs `session` and `run` are empty. The agent's step was probably skipped, failed early or "
    "timed out; for a step that can time out, pass the agent's transcript folder"
)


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
        source = self._files_or_text()
        if source is None:
            raise InputError(_NO_SESSION)
        request = MeasureRequest(source=source, thresholds=self._thresholds(), task=self.inputs.task, only_figures=True)
        runs = measure_runs(request)
        runner.set_outputs(self.environ, outputs.figure_outputs(runs))
        log.info("%s", notes.measured_for_a_later_job(len(runs)))
        return 0

    def _check(self) -> int:
        inputs = self.inputs
        identity = Identity(self.github, inputs.github_token == self.environ.get("CI_BENCH_JOB_TOKEN"))
        pull_request = self._pull_request(identity)
        try:
            request = self._check_request()
            with self._open_history() as history:
                save_to = history if inputs.save and not inputs.monitor_url else None
                report = check(request, history, pull_request, save_to, self._alert(identity))
        except Exception as error:
            if pull_request:
                pull_request.withdraw_verdict(estimates_in(error))
            raise
        return 1 if report.status == "fail" and inputs.fail_on_outlier else 0

    def _check_request(self) -> CheckRequest:
        files = outputs.files_for_a_report(self.environ)
        return CheckRequest(
            source=self._source(),
            place=self._place(),
            thresholds=self._thresholds(),
            files=files,
            show=partial(outputs.show, self.environ, files, self.inputs.fail_on_outlier),
            change=self._change(),
            suite=self.inputs.suite,
            is_enforced=self.inputs.fail_on_outlier,
        )

    def _source(self) -> SessionFiles | RunText | StoredRuns | NoAgent:
        if self.inputs.mode == "check":
            return self._monitor_sessions() or self._files_or_text() or NoAgent(missing_session=_NO_SESSION)
        if self.inputs.session or self.inputs.run:
            raise InputError("`mode: estimate` reads no session; leave out the inputs `session` and `run`")
        if self.context.lookup_failed:
            raise GitHubError("the pull request could not be looked up, so its diff cannot be judged")
        return NoAgent(any_series=not self.environ.get("CI_BENCH_SERIES", "").strip())

    def _change(self) -> OpenChange | None:
        if not self.context.pull_request or self.context.lookup_failed:
            return None
        return partial(pull_request_change, self.github, self.context, self.environ.get("GITHUB_JOB"))

    def _monitor_sessions(self) -> StoredRuns | None:
        if self.inputs.monitor_url and not self.inputs.run:
            return stored_runs_named_by(self.inputs.paths)
        return None

    def _files_or_text(self) -> SessionFiles | RunText | None:
        inputs = self.inputs
        if inputs.run and inputs.session:
            raise InputError("give the input `session` or the input `run`, not both")
        if inputs.run:
            return RunText(text=inputs.run, model=inputs.model)
        if not inputs.paths:
            return None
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
            opened_at=context.opened_at,
            changed_lines=changed_lines(context, self.github) if self.inputs.mode == "check" else None,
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

    def _pull_request(self, identity: Identity) -> PullRequest | None:
        if not self.context.pull_request:
            return None
        return PullRequest(
            github=self.github,
            identity=identity,
            repository=self.context.repository,
            number=self.context.pull_request,
            series=series_name(self.inputs.series),
            accept_label=self.inputs.accept_label,
            when_to_comment=self.inputs.comment,
            is_an_estimate=self.inputs.mode == "estimate",
        )

    def _alert(self, identity: Identity) -> Alert | None:
        if self.inputs.alerts == "off":
            return None
        series = series_name(self.inputs.series)
        return Alert(github=self.github, identity=identity, repository=self.context.repository, series=series)

    def _open_history(self) -> History:
        inputs, server = self.inputs, server_url(self.environ)
        if inputs.monitor_url:
            return open_monitor(inputs.monitor_url, inputs.monitor_token, inputs.monitor_cwd or None)
        token = inputs.baseline_token or inputs.github_token
        location = inputs.baseline or f"git+{server}/{self.context.repository}.git#{DEFAULT_BRANCH}"
        return open_history(location, self.environ, GitToken(server, token) if token else None)
