"""Everything that decides one run's status. A check adds the explanation to it, and a backtest replays it."""

from msgspec import Struct, structs

from ci_bench.config.thresholds import Rules
from ci_bench.judging.loops import unusual_loop
from ci_bench.judging.metric import judge_metric
from ci_bench.judging.past import Past
from ci_bench.judging.room import Metrics, with_room
from ci_bench.judging.setup.check import check_setup
from ci_bench.judging.terms import Terms
from ci_bench.model.result import MetricResult, Room, worst
from ci_bench.model.run import CallStreak, Run, Status
from ci_bench.model.setup import SetupJudgement

ValuesByMetric = dict[str, list[float]]


class Assessment(Struct, kw_only=True):
    status: Status
    metrics: Metrics
    setup: list[SetupJudgement]
    rooms: list[Room]
    loop: CallStreak | None


def judge_metrics(run: Run, baseline: ValuesByMetric, rules: Rules) -> Metrics:
    return {name: judge_what_is_known(run, name, baseline[name], rules) for name in rules.metrics}


def judge_what_is_known(run: Run, name: str, baseline: list[float], rules: Rules) -> MetricResult:
    """A known part can fail, since the whole is no less. It cannot pass."""
    value, known_part = run.value(name), run.known_part(name)
    if value is None and known_part is not None:
        result = judge_metric(name, known_part, baseline, rules, is_lower_bound=True)
        if result.over_limit:
            return structs.replace(result, is_partial=True)
    return judge_metric(name, value, baseline, rules, run.broke_off)


def assess(run: Run, metrics: Metrics, past: Past, terms: Terms) -> Assessment:
    """`metrics` are the run's plain z-scores."""
    rules = terms.rules
    setup = check_setup(run, past, terms)
    roomy = with_room(run, metrics, past, setup, rules)
    for name, result in roomy.metrics.items():
        if result.reason != "outlier" or run.was_stopped_by_the_guard:
            continue
        if terms.in_suite and not (run.broke_off or result.is_partial):  # the suite's test leaves those out
            result.status = "warn"
        elif terms.acceptance and terms.acceptance.covers(name, result.value):
            result.status, result.reason = "warn", "accepted"

    loop = unusual_loop(run, past.baseline, rules.baseline.min_runs)
    statuses = [status_of(run, roomy.metrics, rules), *(each.status for each in setup if each.status != "pass")]
    if loop:
        statuses.append("warn")
    return Assessment(status=worst(statuses), metrics=roomy.metrics, setup=setup, rooms=roomy.rooms, loop=loop)


def status_of(run: Run, metrics: Metrics, rules: Rules) -> Status:
    statuses = [result.status for result in metrics.values()]
    if run.broke_off:
        statuses.append("fail" if rules.strict or run.was_stopped_by_the_guard else "warn")
    if run.may_hide_spend or run.guard_fell_short or any(result.is_partial for result in metrics.values()):
        statuses.append("warn")
    return worst(statuses)
