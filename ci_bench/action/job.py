"""One use of the Action, from its inputs to its outputs."""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ci_bench import gate, units
from ci_bench.action.base_thresholds import find_thresholds
from ci_bench.action.inputs import Inputs
from ci_bench.action.outputs import figure_outputs, publish
from ci_bench.action.pull_request import PullRequest
from ci_bench.action.runs import given_runs, placed
from ci_bench.errors import CiBenchError, HistoryError
from ci_bench.github import runner
from ci_bench.github.client import GitHub
from ci_bench.github.context import Context, server_url
from ci_bench.history import DEFAULT_BRANCH, open_history, open_monitor
from ci_bench.history.git_branch import GitToken
from ci_bench.history.protocol import History
from ci_bench.judging import judge
from ci_bench.judging.acceptance import has_rise
from ci_bench.judging.stored import as_stored
from ci_bench.report import Report
from ci_bench.run import Run
from ci_bench.thresholds import Thresholds

log = logging.getLogger(__name__)


@dataclass
class Job:
    inputs: Inputs
    context: Context
    github: GitHub
    environ: Mapping[str, str]

    def run(self) -> int:
        if self.inputs.mode == "measure":
            return self._measure()
        try:
            return self._check()
        except CiBenchError:
            if self._pull_request:
                self._pull_request.withdraw_verdict()
            raise

    def _thresholds(self) -> tuple[Thresholds, list[str]]:
        workspace = Path(self.environ.get("GITHUB_WORKSPACE") or Path.cwd())
        return find_thresholds(self.inputs, workspace, self.context, self.github)

    def _measure(self) -> int:
        runs = given_runs(self.inputs, self._thresholds()[0], os.cpu_count() or 1)
        runner.set_outputs(self.environ, figure_outputs(runs))
        log.info("Measured %s; pass the output `run` to a later job.", units.counted(len(runs), "run"))
        return 0

    def _check(self) -> int:
        thresholds, notes = self._thresholds()
        with self._open_history() as history:
            runs = self._runs(history, thresholds)
            report = self._judge(runs, gate.load_baseline(history, runs, thresholds), thresholds)
            report.notes += notes
            # Before saving and commenting, which GitHub may refuse or hold up.
            publish(report, self.inputs, self.inputs.accept_label if self._pull_request else None, self.environ)
            if self.inputs.save and not self.inputs.monitor_url:
                self._save(history, report)
        if self._pull_request:
            self._pull_request.comment(report)
        return 1 if report.status == "fail" and self.inputs.fail_on_outlier else 0

    def _open_history(self) -> History:
        inputs, server = self.inputs, server_url(self.environ)
        if inputs.monitor_url:
            return open_monitor(inputs.monitor_url, inputs.monitor_token, inputs.monitor_cwd or None)
        token = inputs.baseline_token or inputs.github_token
        location = inputs.baseline or f"git+{server}/{self.context.repository}.git#{DEFAULT_BRANCH}"
        return open_history(location, self.environ, GitToken(server, token) if token else None)

    def _runs(self, history: History, thresholds: Thresholds) -> list[Run]:
        inputs = self.inputs
        if inputs.monitor_url and not inputs.run and (query := gate.stored_query(inputs.paths)):
            runs = gate.find_stored(history, query)
        else:
            runs = given_runs(inputs, thresholds, os.cpu_count() or 1)
        return placed(runs, inputs.series, self.context)

    @cached_property
    def _pull_request(self) -> PullRequest | None:
        if not self.context.pull_request:
            return None
        is_job_token = self.inputs.github_token == self.environ.get("CI_BENCH_JOB_TOKEN")
        return PullRequest(self.github, self.context, self.inputs, is_job_token)

    def _judge(self, runs: list[Run], stored: list[Run], thresholds: Thresholds) -> Report:
        report = judge(runs, stored, thresholds, suite=self.inputs.suite)
        if self._pull_request and has_rise(report) and (acceptance := self._pull_request.acceptance(stored)):
            report = judge(runs, stored, thresholds, suite=self.inputs.suite, acceptance=acceptance)
            report.notes += self._pull_request.label_notes(report)
        return report

    def _save(self, history: History, report: Report) -> None:
        if self.context.may_be_fork:
            log.info("Not saved: a run that may come from a fork never joins the history.")
            return
        if self.context.lookup_failed and report.status == "fail":
            log.info("Not saved: a failed run that may belong to a pull request never joins the history.")
            return
        try:
            added = history.add(as_stored(report))
            log.info("Saved %s in %s.", units.counted(added, "new run"), history.name)
        except HistoryError as error:
            log.warning("The run was not saved, and the verdict stands. %s", error)
