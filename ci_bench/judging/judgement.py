"""Runs, a history and thresholds in; a Judgement out."""

from collections import defaultdict
from collections.abc import Callable

from ci_bench.judging.baseline import latest_others, stored_in_series
from ci_bench.judging.pace import pull_request_spend
from ci_bench.judging.past import Pools, pools_of
from ci_bench.judging.room import under_new_setup
from ci_bench.judging.single import judge_run
from ci_bench.judging.suite import judge_suite
from ci_bench.judging.terms import Terms
from ci_bench.model.result import Judgement, RunJudgement, SuiteJudgement, worst
from ci_bench.model.run import Run


def judge_runs(runs: list[Run], history: list[Run], terms_of: Callable[[str | None], Terms]) -> Judgement:
    """Each run is judged against its own series, under that series' terms. The results keep the order of `runs`."""
    by_series: dict[tuple[str | None, str], dict[int, Run]] = defaultdict(dict)
    for position, run in enumerate(runs):
        by_series[run.series, run.scope][position] = run

    by_position: dict[int, RunJudgement] = {}
    suite: list[SuiteJudgement] = []
    for (series, _), positions in by_series.items():
        terms, group = terms_of(series), list(positions.values())
        pools = pools_of(stored_in_series(history, runs, group[0], terms.rules.baseline), terms.rules)
        judged = _judge_group(group, pools, terms)
        by_position.update(zip(positions, judged, strict=True))
        if terms.in_suite:
            baseline = pools.baseline_of(group[-1], terms.now)
            suite += judge_suite(group, baseline, _repriced_baseline(judged, terms), terms)

    judged = [by_position[position] for position in range(len(runs))]
    status = worst([*(each.status for each in judged), *(each.test.status for each in suite)])
    return Judgement(status, judged, suite)


def _judge_group(group: list[Run], pools: Pools, terms: Terms) -> list[RunJudgement]:
    one_of_each = {run.pull_request: run for run in group}
    spend = {number: pull_request_spend(run, pools.stored + group) for number, run in one_of_each.items()}
    excluded = sum(other.id in terms.rules.baseline.exclude for other in pools.stored)
    results = []
    for run in group:
        baseline = pools.baseline_of(run, terms.now)
        judged = judge_run(run, pools.past_of(run, terms.now, baseline), terms)
        judged.pull_request = spend[run.pull_request]
        judged.runs_excluded = excluded
        if len(baseline) < terms.rules.baseline.min_runs:
            _say_why_so_few(judged, pools)
        results.append(judged)
    return results


def _say_why_so_few(judged: RunJudgement, pools: Pools) -> None:
    with_every_push = latest_others(judged.run, pools.joinable, pools.rules.baseline.last, once_each=False)
    of_any_age = pools.baseline_of_any_age(judged.run)
    judged.earlier_pushes = len(with_every_push) - len(of_any_age)
    judged.runs_too_old = len(of_any_age) - judged.baseline.n


def _repriced_baseline(judged: list[RunJudgement], terms: Terms) -> list[Run]:
    """A suite gets room for a change in the set-up that most of its runs get room for."""
    with_room = [each for each in judged if any(finding.gives_room for finding in each.setup)]
    if terms.rules.method != "log" or 2 * len(with_room) <= len(judged):
        return []
    return under_new_setup(with_room[0].setup, terms.rules)
