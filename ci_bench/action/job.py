"""Translates the Action's inputs and event into a workflow's request, and its result into an exit status."""

import logging
import os
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from pathlib import Path

from ci_bench.action import guard, outputs
from ci_bench.action.inputs import Inputs
from ci_bench.action.steps import EarlierSteps
from ci_bench.check.alert import Alert
from ci_bench.check.comment import PullRequest
from ci_bench.check.diff.read import OpenChange
from ci_bench.check.label import FIRST_ATTEMPT, Writer
from ci_bench.check.output.story import add_label_for_the_guard
from ci_bench.check.pipeline import check
from ci_bench.check.report import Report
from ci_bench.check.request import CheckRequest, RunSource
from ci_bench.config.files import ThresholdsSource
from ci_bench.core.errors import GitHubError, HistoryError, InputError
from ci_bench.core.place import Place, series_name
from ci_bench.github.changed_files import committed_files, pull_request_change
from ci_bench.github.client import GitHub
from ci_bench.github.context import Context, changed_lines, server_url
from ci_bench.github.repository import Identity
from ci_bench.github.thresholds import files_on_github
from ci_bench.guard.launch import end_watchers
from ci_bench.guard.messages import READS_NO_SESSION
from ci_bench.guard.prepare import GuardRequest, prepare_guard
from ci_bench.guard.records import read_records, records_folder
from ci_bench.history import DEFAULT_BRANCH, open_history, open_monitor
from ci_bench.history.git.branch import GitToken
from ci_bench.history.store import History, UnopenedHistory
from ci_bench.reading.discovery import discover
from ci_bench.reading.guard_records import NO_GUARDS, Guards
from ci_bench.reading.measure import MeasureRequest, measure_runs, was_refused
from ci_bench.reading.sources import (
    FoundSessions,
    NoAgent,
    RunText,
    SessionFiles,
    StoredRuns,
    source_of_the_input_run,
    stored_runs_named_by,
)

log = logging.getLogger(__name__)
_NO_SESSION = (
    "no session: the inputs `session` and `run` are empty. The agent's step was probably skipped, failed early or "
    "timed out, all of which `session: auto` copes with. If `run` comes from another job, the runner drops it when a "
    "secret masks a part of it, as a multi-line JSON secret does with `{`; pass `packed-run` instead"
)


class Job:
    def __init__(self, inputs: Inputs, context: Context, github: GitHub, environ: Mapping[str, str]) -> None:
        self.inputs, self.context, self.github, self.environ = inputs, context, github, environ
        self._series = series_name(inputs.series)
        self._has_named_series = bool(environ.get("CI_BENCH_SERIES", "").strip())
        self._workspace = Path(environ.get("GITHUB_WORKSPACE") or Path.cwd())
        self._steps = EarlierSteps(environ, inputs.mode, self._series)

    def run(self) -> int:
        if self.inputs.mode == "measure":
            return self._measure()
        if self.inputs.mode == "guard":
            return self._guard()
        return self._check()

    def _guard(self) -> int:
        inputs, record_path = self.inputs, guard.begin_record(self.environ)
        if inputs.session or inputs.run:
            log.warning(READS_NO_SESSION)
        request = GuardRequest(place=self._place(), thresholds=self._thresholds(), model=inputs.model or None)
        with self._open_history() as history:
            plan, briefing = prepare_guard(request, history, self._pull_request(self._identity()))
        if briefing.spent_budgets and inputs.fail_on_outlier:
            guard.refuse(self.environ, record_path, plan, briefing, add_label_for_the_guard(inputs.accept_label))
            return 1
        guard.watch(self.environ, record_path, plan, briefing)
        return 0

    def _measure(self) -> int:
        guards = self._guards()
        source = self._sessions()
        request = MeasureRequest(
            source=source, thresholds=self._thresholds(), guards=guards, task=self.inputs.task, for_a_later_check=True
        )
        runs = measure_runs(request)
        self._steps.note_runs(run.id for run in runs)
        search = source.found if isinstance(source, FoundSessions) else None
        outputs.show_figures(self.environ, runs, search, was_refused=was_refused(source, guards))
        return 0

    def _check(self) -> int:
        inputs, files = self.inputs, outputs.files_for_an_error(self.environ)
        identity = self._identity()
        pull_request = self._pull_request(identity)
        try:
            request = self._check_request()
            with self._open_history() as history:
                save_to = history if inputs.save and not inputs.monitor_url else None
                report = check(request, history, pull_request, save_to, self._alert(identity))
        except Exception as error:
            if pull_request:
                pull_request.withdraw_verdict(error, is_excused=files.excuses(error))
            raise
        return 1 if report.status == "fail" and inputs.fail_on_outlier else 0

    def _check_request(self) -> CheckRequest:
        files = outputs.files_for_a_report(self.environ)

        def show(report: Report, how_to_accept: str | None) -> None:
            self._steps.note_runs(each.run.id for each in report.runs)
            outputs.show(self.environ, files, self.inputs.fail_on_outlier, report, how_to_accept)

        guards = self._guards()
        return CheckRequest(
            source=self._source(),
            place=self._place(),
            thresholds=self._thresholds(),
            files=files,
            show=show,
            change=self._change,
            guards=guards,
            suite=self.inputs.suite,
            is_enforced=self.inputs.fail_on_outlier,
            excuses_errors=self.inputs.on_error == "warn",
            shares_its_series=self._steps.have_judged_the_series,
            may_have_a_twin=self.context.attempt == FIRST_ATTEMPT and not self._has_named_series,
        )

    def _guards(self) -> Guards:
        """Ends the watchers and reads their records. Call it before finding sessions, as a stop may be under way."""
        if self.inputs.mode == "estimate":
            return NO_GUARDS
        folder = records_folder(self.environ)
        end_watchers(folder)
        records = list(read_records(folder).values())
        return Guards(records, ours=records, taken=self._steps.sessions, series=self._series)

    def _source(self) -> RunSource:
        if self.inputs.mode == "check":
            return self._monitor_sessions() or self._sessions()
        if self.inputs.session or self.inputs.run:
            raise InputError("`mode: estimate` reads no session; leave out the inputs `session` and `run`")
        if self.context.lookup_failed:
            raise GitHubError("the pull request could not be looked up, so its diff cannot be judged")
        return NoAgent(any_series=not self._has_named_series)

    @cached_property
    def _change(self) -> OpenChange | None:
        if not self.context.pull_request or self.context.lookup_failed:
            return None
        return cache(partial(pull_request_change, self.github, self.context, self.environ.get("GITHUB_JOB")))

    def _monitor_sessions(self) -> StoredRuns | None:
        if self.inputs.monitor_url and not (self.inputs.run or self.inputs.finds_sessions):
            return stored_runs_named_by(self.inputs.paths)
        return None

    def _sessions(self) -> SessionFiles | FoundSessions | RunText | NoAgent:
        inputs, workers = self.inputs, os.cpu_count() or 1
        if inputs.run and inputs.session:
            raise InputError("give the input `session` or the input `run`, not both")
        if inputs.run:
            return source_of_the_input_run(inputs.run, inputs.model)
        if inputs.finds_sessions:
            return self._find_sessions(workers)
        if not inputs.paths:
            return NoAgent(missing_session=_NO_SESSION)
        return SessionFiles(paths=inputs.paths, model=inputs.model, task_from_file=inputs.suite, workers=workers)

    def _find_sessions(self, workers: int) -> FoundSessions:
        window = self._steps.window(self._workspace)
        found = discover(window)
        self._steps.note_search(found)
        return FoundSessions(
            found=found,
            since=datetime.fromtimestamp(window.since, UTC),
            taken=window.taken,
            more_paths=self.inputs.paths,
            model=self.inputs.model,
            workers=workers,
        )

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
        inputs = self.inputs
        repository = committed_files(self.github, self.context, self._change, self._workspace)
        remote = files_on_github(self.environ.get("GITHUB_API_URL"), [inputs.baseline_token, inputs.github_token])
        return ThresholdsSource(
            named=inputs.thresholds or None, folder=self._workspace, repository=repository, remote_file_at=remote
        )

    def _identity(self) -> Identity:
        return Identity(self.github, self.inputs.github_token == self.environ.get("CI_BENCH_JOB_TOKEN"))

    def _pull_request(self, identity: Identity) -> PullRequest | None:
        context = self.context
        if not context.pull_request:
            return None
        return PullRequest(
            github=self.github,
            identity=identity,
            repository=context.repository,
            number=context.pull_request,
            series=self._series,
            accept_label=self.inputs.accept_label,
            when_to_comment=self.inputs.comment,
            writer=Writer(commit=context.head or "", run_id=context.run_id, attempt=context.attempt),
            is_an_estimate=self.inputs.mode == "estimate",
        )

    def _alert(self, identity: Identity) -> Alert | None:
        if self.inputs.alerts == "off":
            return None
        return Alert(github=self.github, identity=identity, repository=self.context.repository, series=self._series)

    def _open_history(self) -> History:
        inputs, server = self.inputs, server_url(self.environ)
        token = inputs.baseline_token or inputs.github_token
        location = inputs.baseline or f"git+{server}/{self.context.repository}.git#{DEFAULT_BRANCH}"
        # `baseline-token` may be there only for a policy in another repository.
        git_token = GitToken(server, token, fallback=inputs.github_token) if token else None
        try:
            if inputs.monitor_url:
                return open_monitor(inputs.monitor_url, inputs.monitor_token, inputs.monitor_cwd or None)
            return open_history(location, self.environ, git_token)
        except HistoryError as error:
            return UnopenedHistory(error)
