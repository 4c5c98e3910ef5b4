"""Runs one step of the Action: builds the request for its mode and shows the result."""

import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, cached_property, partial
from pathlib import Path

from msgspec import structs

from ci_bench.action import outputs
from ci_bench.action.earlier_steps import EarlierSteps
from ci_bench.action.inputs import ActionInputs
from ci_bench.action.outputs import CANCELLED
from ci_bench.check import budgets
from ci_bench.check.alert import AlertIssue
from ci_bench.check.comment import PullRequest
from ci_bench.check.diff.read import OpenChange
from ci_bench.check.inputs import CheckRequest
from ci_bench.check.label import FIRST_ATTEMPT, CommentWriter, Label
from ci_bench.check.notes import LABEL_UNKNOWN, label_effect
from ci_bench.check.output import markdown
from ci_bench.check.output.message import NOT_ENFORCED, accept_by_label, accept_by_label_with_guard
from ci_bench.check.pipeline import Decision, check, decide_error, publish_error
from ci_bench.check.report import Report
from ci_bench.check.saving import save_unjudged
from ci_bench.config.files import ThresholdsSource
from ci_bench.config.thresholds import Thresholds
from ci_bench.core import console
from ci_bench.core.errors import CiBenchError, GitHubError, HistoryError, InputError, NoSession
from ci_bench.core.files import write_output
from ci_bench.core.place import Place, series_name
from ci_bench.core.run import CUT_CALL, Run
from ci_bench.github import files_on_github
from ci_bench.github.client import GitHub
from ci_bench.github.context import EventContext, count_changed_lines, server_url
from ci_bench.github.repository import TokenIdentity, committed_files, pull_request_change
from ci_bench.guard import messages
from ci_bench.guard.launch import end_watchers, start_watcher
from ci_bench.guard.prepare import GuardBriefing, prepare_guard
from ci_bench.guard.watch import write_record
from ci_bench.history import DEFAULT_BRANCH, is_table, open_history, open_monitor
from ci_bench.history.git.branch import GitToken
from ci_bench.history.store import History, UnopenedHistory
from ci_bench.reading import guard_records
from ci_bench.reading.csv_history import CsvHistory
from ci_bench.reading.discovery import discover
from ci_bench.reading.guard_records import NO_GUARDS, GuardRecord, GuardRecords
from ci_bench.reading.measure import SessionSource, measure_for_later_check, was_refused, without_absent_files
from ci_bench.reading.sources import (
    FoundSessions,
    NoAgent,
    RunText,
    SessionFiles,
    StoredRuns,
    parse_run_input,
    parse_stored_runs,
)

log = logging.getLogger(__name__)

_WORKERS = os.cpu_count() or 1
_NO_SESSION = (
    "no session: the inputs `session` and `run` are empty, probably because the agent's step was skipped, failed early "
    "or timed out; use `session: auto`, which copes with all three. If `run` comes from another job, pass that job's "
    "`packed-run` instead, since the runner drops an output that holds part of a secret"
)


def is_cancelled(environ: Mapping[str, str]) -> bool:
    """Whether this job, or the one that measured the input `run`, was cancelled or has reached its time-out."""
    if environ.get("CI_BENCH_JOB_STATUS") == CANCELLED:
        return True
    with suppress(InputError):  # the check reports it
        source = parse_run_input(environ.get("CI_BENCH_RUN", "").strip(), None)
        if isinstance(source, RunText):
            return source.text == CANCELLED or {run.stopped_by for run in source.read(Thresholds())} == {CANCELLED}
    return False


def _mark_cancelled(run: Run) -> Run:
    """Marks even a run that had finished, since it is never judged, and so must stay out of baselines."""
    marked = structs.replace(run, outcome="incomplete", stopped_by=CANCELLED, guard_stop=None)
    return marked.with_note(CUT_CALL) if run.is_lower_bound and not marked.is_lower_bound else marked


class ActionStep:
    def __init__(self, inputs: ActionInputs, context: EventContext, github: GitHub, environ: Mapping[str, str]) -> None:
        self.inputs, self.context, self.github, self.environ = inputs, context, github, environ
        self._series = series_name(inputs.series)
        self._has_named_series = bool(environ.get("CI_BENCH_SERIES", "").strip())
        self._workspace = Path(environ.get("GITHUB_WORKSPACE") or Path.cwd())
        self._identity = TokenIdentity(github, inputs.github_token == environ.get("CI_BENCH_JOB_TOKEN"))
        self._steps = EarlierSteps(environ, inputs.mode, self._series)

    def run(self) -> int:
        """Returns the exit status."""
        if self.inputs.mode == "guard":
            return self._guard()
        if is_cancelled(self.environ):
            return self._keep_spend()
        return self._measure() if self.inputs.mode == "measure" else self._judge()

    def _judge(self) -> int:
        inputs = self.inputs
        try:
            decision = self._compare() if inputs.mode == "compare" else self._check()
        except Exception as error:
            decision = decide_error(error, tolerates_errors=inputs.on_error == "warn")
        if decision.error:
            if decision.report and decision.saves_runs:
                self._steps.record_runs((each.run.id for each in decision.report.runs), inputs.paths)
            files = outputs.error_files(self.environ)
            publish_error(decision, files, self._pull_request)
            outputs.show_error(self.environ, decision, files)
        return decision.exit_status

    def _check(self) -> Decision:
        request = self._check_request()
        with self._open_history() as history:
            save_to = history if self.inputs.save and not self.inputs.monitor_url else None
            return check(request, history, self._pull_request, save_to, self._alert())

    def _compare(self) -> Decision:
        # The other modes run in every build, and start sooner without these.
        from ci_bench.action.compare import judge_sides
        from ci_bench.compare import output as compare_output

        inputs, pull_request, files = self.inputs, self._pull_request, outputs.report_files(self.environ)
        # This job's default name has no runs, so it could not give the pace.
        place = self._place if self._has_named_series else structs.replace(self._place, series=None)
        with self._open_history() as history:
            result, runs = judge_sides(inputs, place, self._thresholds(), history, pull_request)

        how_to_accept = accept_by_label(inputs.accept_label) if pull_request else None
        if (outdated := label_effect(Label("on", inputs.accept_label), covers_this_run=False)) in result.notes:
            how_to_accept = outdated
        elif LABEL_UNKNOWN in result.notes:
            how_to_accept = f"{how_to_accept} {LABEL_UNKNOWN}"
        how_to_accept = how_to_accept if inputs.fail_on_outlier else NOT_ENFORCED
        try:
            compare_output.write_files(files, result, how_to_accept)
            console.show(compare_output.terminal(result, how_to_accept))
            outputs.show_verdict(
                self.environ, files, inputs.fail_on_outlier, result.status, result.verdict, result.verdict
            )
            if pull_request:
                pull_request.comment_with_text(compare_output.comment(result, how_to_accept), result.status, runs)
        except Exception as error:  # `on-error: warn` must not turn a failure into a pass
            return decide_error(error, tolerates_errors=inputs.on_error == "warn" and result.status != "fail")
        return Decision(exit_status=1 if result.status == "fail" and inputs.fail_on_outlier else 0)

    def _measure(self) -> int:
        guards = self._guards()
        source = self._sessions()
        runs = measure_for_later_check(source, self._thresholds(), guards, self._place)
        # The gate skips a cancelled job's runs, and this job is not one, whatever a file says.
        runs = [structs.replace(run, stopped_by="sigint") if run.stopped_by == CANCELLED else run for run in runs]
        self._steps.record_runs((run.id for run in runs), self.inputs.paths)
        search = source.found if isinstance(source, FoundSessions) else None
        outputs.show_figures(self.environ, runs, search, was_refused=was_refused(source, guards))
        return 0

    def _keep_spend(self) -> int:
        """Saves a cancelled job's runs, or passes them on. It gives no verdict, and leaves comments and alerts."""
        inputs = self.inputs
        runs = list(map(_mark_cancelled, self._read_cut_off_runs())) if inputs.mode in ("check", "measure") else []
        self._steps.record_runs((run.id for run in runs), inputs.paths)
        outputs.show_cancelled(self.environ, runs)
        if runs and inputs.mode == "check" and inputs.save and not inputs.monitor_url:
            with self._open_history() as history:
                save_unjudged(runs, history, self._place, self._thresholds())
        return 0

    def _read_cut_off_runs(self) -> list[Run]:
        """Most agents write their output last, so if that shows no spend, their transcripts are searched."""
        guards, source = self._guards(), self._sessions()
        read = partial(measure_for_later_check, thresholds=self._thresholds(), guards=guards, place=self._place)
        if isinstance(source, RunText):
            return [] if source.text == CANCELLED else read(source)
        runs: list[Run] = []
        with suppress(NoSession):
            runs = read(without_absent_files(source) or source)
        if any(run.total_tokens or run.cost_usd for run in runs):
            return runs
        return read(self._find_sessions(paths=[])) or runs

    def _guard(self) -> int:
        """Refuses the agent, or leaves a watcher running for it."""
        inputs, record_path = self.inputs, self._begin_guard_record()
        if inputs.session or inputs.run:
            log.warning(messages.READS_NO_SESSION)
        place, thresholds = self._place, self._thresholds()
        with self._open_history() as history:
            plan, briefing = prepare_guard(place, thresholds, history, self._pull_request, model=inputs.model or None)

        if briefing.spent_budgets and inputs.fail_on_outlier:
            write_record(record_path, plan.unwatched_record(has_refused=True))
            self._show_refusal(briefing)
            return 1
        if "guard_unsupported" in plan.gaps:
            write_record(record_path, plan.unwatched_record())
        elif not start_watcher(plan, record_path, self.environ):
            briefing = structs.replace(briefing, gaps=briefing.gaps | {"guard_died"})

        for gap in messages.gap_warnings(briefing):
            log.warning("%s", gap)
        for budget in briefing.spent_budgets:
            log.warning("%s %s", budget.text, messages.NOT_ENFORCED)
        log.info("%s", messages.announcement(briefing))
        outputs.show_guard(self.environ, briefing, messages.guard_verdict(briefing))
        return 0

    def _begin_guard_record(self) -> Path:
        """If the step gets no further, this record tells the check that the guard has died."""
        folder = guard_records.records_folder(self.environ)
        end_watchers(folder)  # an earlier step's limits do not apply to this agent
        path = guard_records.new_record_path(folder)
        write_record(path, GuardRecord(began_at=datetime.now(UTC)))
        (folder / guard_records.PLACEHOLDER_RECORD).unlink(missing_ok=True)
        return path

    def _show_refusal(self, briefing: GuardBriefing) -> None:
        verdict = budgets.refusal_verdict(briefing.spent_budgets)
        how_to_accept = accept_by_label_with_guard(self.inputs.accept_label)
        outputs.annotate("error", messages.refusal_message(briefing, how_to_accept))
        outputs.show_guard(self.environ, briefing, verdict)
        if summary_path := self.environ.get("GITHUB_STEP_SUMMARY"):
            summary = markdown.render_summary(messages.refusal(briefing, how_to_accept))
            with suppress(CiBenchError):  # an error would let the agent start
                write_output(Path(summary_path), summary, append=True)

    def _check_request(self) -> CheckRequest:
        files = outputs.report_files(self.environ)

        def show(report: Report, how_to_accept: str | None) -> None:
            self._steps.record_runs((each.run.id for each in report.runs), self.inputs.paths)
            outputs.show_report(self.environ, files, self.inputs.fail_on_outlier, report, how_to_accept)

        guards = self._guards()
        return CheckRequest(
            source=self._source(),
            place=self._place,
            thresholds=self._thresholds(),
            files=files,
            show=show,
            change=self._change,
            guards=guards,
            suite=self.inputs.suite,
            is_enforced=self.inputs.fail_on_outlier,
            tolerates_errors=self.inputs.on_error == "warn",
            shares_series_with_step=self._steps.have_judged_series,
            may_share_series_with_job=self.context.attempt == FIRST_ATTEMPT and not self._has_named_series,
        )

    def _guards(self) -> GuardRecords:
        """Ends the watchers and reads their records. Call it before finding sessions, as a stop may be under way."""
        if self.inputs.mode == "estimate":
            return NO_GUARDS
        folder = guard_records.records_folder(self.environ)
        end_watchers(folder)
        found = list(guard_records.read_records(folder).values())
        return GuardRecords(found, ours=found, taken=self._steps.session_ids, series=self._series)

    def _source(self) -> SessionSource | StoredRuns:
        inputs = self.inputs
        if inputs.mode == "check":
            names_monitor_runs = inputs.monitor_url and not (inputs.run or inputs.finds_sessions)
            stored_runs = parse_stored_runs(inputs.paths) if names_monitor_runs else None
            return stored_runs or self._sessions()
        if inputs.session or inputs.run:
            raise InputError("`mode: estimate` reads no session; leave out the inputs `session` and `run`")
        if self.context.lookup_failed:
            raise GitHubError("the pull request could not be looked up, so its diff cannot be judged; re-run the job")
        return NoAgent(any_series=not self._has_named_series)

    @cached_property
    def _change(self) -> OpenChange | None:
        if not self.context.pull_request or self.context.lookup_failed:
            return None
        return cache(partial(pull_request_change, self.github, self.context, self.environ.get("GITHUB_JOB")))

    def _sessions(self) -> SessionSource:
        inputs = self.inputs
        if inputs.run and inputs.session:
            raise InputError("the inputs `session` and `run` are both set; remove one of them")
        if inputs.run:
            return parse_run_input(inputs.run, inputs.model)
        if inputs.finds_sessions:
            return self._find_sessions(inputs.paths)
        if not inputs.paths:
            return NoAgent(missing_session=_NO_SESSION)
        return SessionFiles(paths=inputs.paths, model=inputs.model, task_from_file=inputs.suite, workers=_WORKERS)

    def _find_sessions(self, paths: list[str]) -> FoundSessions:
        window = self._steps.window(self._workspace)
        found = discover(window)
        self._steps.record_search(found)
        return FoundSessions(
            found=found,
            since=datetime.fromtimestamp(window.since, UTC),
            taken=window.taken,
            more_paths=paths,
            handled_bytes=self._steps.find_handled_bytes(paths),
            model=self.inputs.model,
            workers=_WORKERS,
        )

    @cached_property
    def _place(self) -> Place:
        context = self.context
        return Place(
            series=self.inputs.series,
            task=self.inputs.task,
            passed=self.inputs.passed,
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
            changed_lines=count_changed_lines(context, self.github) if self.inputs.mode == "check" else None,
        )

    def _thresholds(self) -> ThresholdsSource:
        inputs = self.inputs
        repository = committed_files(self.github, self.context, self._change, self._workspace)
        remote = files_on_github(self.environ.get("GITHUB_API_URL"), [inputs.baseline_token, inputs.github_token])
        return ThresholdsSource(
            named=inputs.thresholds or None, folder=self._workspace, repository=repository, remote_file_at=remote
        )

    @cached_property
    def _pull_request(self) -> PullRequest | None:
        context = self.context
        if not context.pull_request:
            return None
        return PullRequest(
            github=self.github,
            identity=self._identity,
            repository=context.repository,
            number=context.pull_request,
            series=self._series,
            accept_label=self.inputs.accept_label,
            when_to_comment=self.inputs.comment,
            writer=CommentWriter(commit=context.head or "", run_id=context.run_id, attempt=context.attempt),
            mode="check" if self.inputs.mode == "guard" else self.inputs.mode,  # the guard reads the check's label
        )

    def _alert(self) -> AlertIssue | None:
        if self.inputs.alerts == "off":
            return None
        return AlertIssue(
            github=self.github, identity=self._identity, repository=self.context.repository, series=self._series
        )

    def _open_history(self) -> History:
        inputs, server = self.inputs, server_url(self.environ)
        location = inputs.baseline or f"git+{server}/{self.context.repository}.git#{DEFAULT_BRANCH}"
        # `baseline-token` may be there only for a policy in another repository.
        tokens = (inputs.baseline_token, inputs.github_token)
        first, second = tokens if inputs.baseline else reversed(tokens)
        git_token = GitToken(server, first or second, fallback=second) if first or second else None
        try:
            if inputs.monitor_url:
                return open_monitor(inputs.monitor_url, inputs.monitor_token, inputs.monitor_cwd or None)
            if is_table(location):
                return CsvHistory(location, self._thresholds())
            return open_history(location, self.environ, git_token)
        except HistoryError as error:
            return UnopenedHistory(error)
