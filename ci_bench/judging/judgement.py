"""Runs, a history and thresholds in; a Judgement out."""

from collections import defaultdict
from datetime import datetime

from ci_bench.config.thresholds import Rules, Thresholds
from ci_bench.judging.acceptance import Acceptance
from ci_bench.judging.baseline import baseline_of, candidates, latest_others
from ci_bench.judging.single import judge_run
from ci_bench.judging.suite import judge_suite
from ci_bench.model.result import Judgement, RunJudgement, SuiteJudgement, worst
from ci_bench.model.run import Run


def judge_runs(
    runs: list[Run],
    history: list[Run],
    thresholds: Thresholds,
    now: datetime,
    *,
    as_suite: bool,
    acceptance: Acceptance | None,
) -> Judgement:
    """Each run is judged against its own series. The results keep the order of `runs`."""
    by_series: dict[tuple[str | None, str], dict[int, Run]] = defaultdict(dict)
    for position, run in enumerate(runs):
        by_series[run.series, run.scope][position] = run

    by_position: dict[int, RunJudgement] = {}
    suite: list[SuiteJudgement] = []
    for (series, _), positions in by_series.items():
        rules, group = thresholds.rules(series), list(positions.values())
        pool = candidates(history, runs, group[0], rules.baseline)
        for position, run in positions.items():
            baseline = baseline_of(run, pool, rules.baseline, now)
            by_position[position] = judge_run(run, baseline, rules, as_suite, acceptance)
            by_position[position].runs_too_old = _runs_too_old(run, pool, baseline, rules)
        if as_suite:
            suite += judge_suite(group, baseline_of(group[-1], pool, rules.baseline, now), rules, acceptance)

    judged = [by_position[position] for position in range(len(runs))]
    status = worst([*(each.status for each in judged), *(each.test.status for each in suite)])
    return Judgement(status, judged, suite)


def _runs_too_old(run: Run, pool: list[Run], baseline: list[Run], rules: Rules) -> int:
    if len(baseline) >= rules.baseline.min_runs:
        return 0
    return len(latest_others(run, pool, rules.baseline.last)) - len(baseline)
