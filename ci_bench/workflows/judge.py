"""`judge`: runs and their history in, a Report out."""

from collections.abc import Iterable

from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import InputError
from ci_bench.judging.acceptance import Acceptance
from ci_bench.judging.judgement import judge_runs
from ci_bench.model.report import Report
from ci_bench.model.run import Run
from ci_bench.render.report import report_of
from ci_bench.workflows.terms import Diffs, terms_by_series


def judge(
    runs: Iterable[Run],
    baseline: Iterable[Run],
    thresholds: Thresholds | None = None,
    *,
    suite: bool = False,
    acceptance: Acceptance | None = None,
    diffs: Diffs | None = None,
) -> Report:
    """Judge each run against its series in `baseline`. A run without a date counts as made now."""
    runs = list(runs)
    if not runs:
        raise InputError("no session: there is no run to judge")
    terms_of = terms_by_series(thresholds or Thresholds(), diffs=diffs, acceptance=acceptance, in_suite=suite)
    return report_of(judge_runs(runs, list(baseline), terms_of))
