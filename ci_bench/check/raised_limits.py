"""Raises a run's limits when it costs more for a known reason that is not its author's fault.

There are four such reasons: the job's setup has changed, the pull request is unusually large, the run is a heavy kind
of task that keeps coming back, or the latest runs of other changes cost about as much.
"""

import math
from collections.abc import Callable, Sequence
from itertools import takewhile
from statistics import median

import numpy as np

from ci_bench.check.baseline import EarlierRuns, latest_other_runs, scale_run
from ci_bench.check.explanation import find_loop
from ci_bench.check.report import MetricResults, RaisedLimitReason, SetupFinding
from ci_bench.check.scores import SampleStats, judge_value
from ci_bench.check.setup.accepted import rescale, setups_of
from ci_bench.check.setup.comparison import SetupChange, count_streaks
from ci_bench.check.setup.findings import RUNS_UNTIL_SETTLED, JudgedChanges
from ci_bench.config.thresholds import Rules
from ci_bench.core.run import METRICS, Run, metric_values
from ci_bench.core.text import counted

_MIN_RAISE = 1.05  # times the limit that the baseline alone sets
_RUNAWAY_RATIO = 8  # times the usual cost

_MIN_SIZED_RUNS = 15
_MIN_SIZE_T = 3.5  # the t statistic of the correlation between size and cost
_MAX_EXTRAPOLATION = math.log(10)  # beyond the largest pull request in the baseline, since costs level off

_MAX_PEER_RATIO = 2  # in either direction
_MIN_PEER_SHARE = 0.02  # of the runs; any long baseline has a few expensive ones by chance

_MAX_SHARED_RATIO = 1.5  # times the latest runs of other changes
_MAX_SHARED_RUNS = 20


def raise_limits(
    run: Run, metrics: MetricResults, earlier: EarlierRuns, setup: JudgedChanges, rules: Rules
) -> list[str]:
    """Updates the limits and statuses in `metrics`, and returns a note for each reason that applied.

    The z-scores and the other statistics remain those of the real baseline.
    """
    if rules.method != "log":
        return []
    notes = []
    repriced = _reprice_baseline(_changes_to_allow_for(run, setup), rules, max)
    accepted = setups_of(run, earlier)
    rescaled = rescale(earlier.baseline, accepted, earlier.baseline, rules, "high")
    baselines = repriced, rescaled, _allow_more_work_at_lower_price(setup, rules)
    raised = [_raise_to_baseline(run, metrics, each, rules, "setup") for each in baselines if each]
    if any(raised):
        notes.append("The limits are raised for the change in setup, so this run is judged only on its own work.")
    if trend := _find_size_trend(run, earlier.baseline):
        usual_lines, size_factor = trend
        resized = [
            scale_run(other, dict.fromkeys(rules.metrics, size_factor(other)))
            for other in rescaled or repriced or earlier.baseline
        ]
        if _raise_to_baseline(run, metrics, resized, rules, "size"):
            notes.append(
                f"The limits are raised for this pull request's size: it changes {run.changed_lines:,} lines, against "
                f"a usual {usual_lines:,.0f}, and larger ones have cost more in this job."
            )
    if peers := _raise_for_recurring_task(run, metrics, earlier):
        notes.append(
            f"{counted(peers, 'other change')} had a run about as heavy as this one, with no loop. "
            "A heavy task that keeps coming back only warns."
        )
    if _raise_for_shared_rise(run, metrics, earlier, rules):
        notes.append("The latest run of another change cost about as much, so this one only warns.")
    if any(result.reason == "low" for result in metrics.values()):
        savings = [each for each, _ in setup if each.kind != "step" and each.ratio < 1]
        _clear_explained_falls(run, metrics, _reprice_baseline(savings, rules, min), rules)
        _clear_explained_falls(run, metrics, rescale(earlier.baseline, accepted, earlier.baseline, rules, "low"), rules)
    return notes


def reprice_suite_baseline(
    runs: list[Run], setups: list[JudgedChanges], earlier: EarlierRuns, rules: Rules
) -> list[Run]:
    """Returns the baseline repriced for an accepted diff, or for a new setup that raises most of the runs' limits."""
    if rules.method != "log":
        return []
    allowed = list(filter(None, map(_changes_to_allow_for, runs, setups)))
    repriced = _reprice_baseline(allowed[0], rules, max) if 2 * len(allowed) > len(runs) else []
    rescaled = rescale(earlier.baseline, setups_of(runs[-1], earlier), earlier.baseline, rules, "high")
    return max(repriced, rescaled, key=lambda each: median(metric_values(each, "cost_usd") or [0]))


def _raise_to_baseline(
    run: Run, metrics: MetricResults, baseline: list[Run], rules: Rules, reason: RaisedLimitReason
) -> bool:
    """Adopts each limit that an adjusted baseline sets clearly higher. Returns whether there was any."""
    was_raised = False
    for name, result in metrics.items():
        adjusted = judge_value(name, result.value, metric_values(baseline, name), rules, run.ended_early)
        if result.limit is None or adjusted.limit is None or adjusted.label is None:
            continue
        if adjusted.limit > result.limit * _MIN_RAISE:
            result.limit, result.room, was_raised = adjusted.limit, reason, True
            if result.reason in ("outlier", "high") and adjusted.reason != "outlier":
                result.status, result.reason = ("warn", "high") if adjusted.reason == "high" else ("pass", None)
                result.label = "above average"
        elif reason == "setup" and result.reason == "high" and adjusted.reason is None:
            result.status, result.reason = "pass", None  # a baseline with both setups is wide, but still centred low
    return was_raised


# A change in the setup


def _changes_to_allow_for(run: Run, setup: JudgedChanges) -> list[SetupChange]:
    return [change for change, finding in setup if change.ratio > 1 and _should_raise_limits(change, finding, run)]


def _should_raise_limits(change: SetupChange, finding: SetupFinding, run: Run) -> bool:
    """Whether the limits should allow for the change, so that they do not fail a run which did not cause it."""
    since = change.split.since
    if change.kind == "step":
        # Outside a pull request a failed run joins the baseline, so the limit follows by itself.
        is_runaway = (run.cost_usd or 0) >= _RUNAWAY_RATIO * change.before
        return bool(run.pull_request) and not is_runaway and not any(map(find_loop, (run, *since)))
    if finding.accepted or change.accepted_by:
        return True
    if not run.pull_request:
        return len(since) >= RUNS_UNTIL_SETTLED
    if finding.blame == "unknown":  # neither unread files nor the run's own work may loosen the gate
        return bool(since) or (run.changes_setup is False and not change.may_be_work)
    return finding.blame == "job"


def _reprice_baseline(changes: list[SetupChange], rules: Rules, pick: Callable[[float, float], float]) -> list[Run]:
    """Returns the runs from before the changes, scaled to what they would be after them."""
    if not changes:
        return []
    factors = {}
    for metric in rules.metrics:
        # A step already includes the other changes, and any that we cannot see. So pick one of the two factors.
        explained = math.prod(each.factors.get(metric, 1) for each in changes if each.kind != "step")
        stepped = math.prod(each.factors.get(metric, 1) for each in changes if each.kind == "step")
        factors[metric] = pick(explained, stepped)
    before = min((each.split.before for each in changes), key=len)
    return [scale_run(run, factors) for run in before]


def _allow_more_work_at_lower_price(setup: JudgedChanges, rules: Rules) -> list[Run]:
    """Returns the runs from before a switch to a lower-priced model, at the top of its likely range."""
    for change, finding in setup:
        if finding.price_ratio and finding.price_ratio < 1 and finding.ratio_high:
            work = dict.fromkeys(rules.metrics, finding.ratio_high / change.ratio)
            factors = work | dict.fromkeys(change.factors, min(finding.ratio_high, 1))  # those are the costs
            return [scale_run(run, factors) for run in change.split.before]
    return []


def _clear_explained_falls(run: Run, metrics: MetricResults, baseline: list[Run], rules: Rules) -> None:
    """Drops the warning about a low figure, that the agent may have done nothing, if a cheaper setup explains it."""
    low = {name: result for name, result in metrics.items() if result.reason == "low"}
    for name, result in low.items():
        adjusted = judge_value(name, result.value, metric_values(baseline, name), rules, run.ended_early)
        if adjusted.label and adjusted.reason != "low":
            result.status, result.reason = "pass", None


# A large pull request


def _find_size_trend(run: Run, baseline: list[Run]) -> tuple[float, Callable[[Run], float]] | None:
    """Fits cost to a power of the changed lines, if this pull request is large and larger ones have clearly cost more.

    Returns the usual number of lines, and a function for how much more another run would have cost at this size.
    """
    if run.changed_lines is None:
        return None
    sized = [other for other in baseline if other.changed_lines is not None and other.value("cost_usd")]
    if len(sized) < _MIN_SIZED_RUNS:
        return None
    lines = np.array([other.changed_lines for other in sized], dtype=np.float64)
    sizes, costs = np.log1p(lines), np.log([other.cost_usd or 1 for other in sized])
    usual_lines = float(np.median(lines))
    if run.changed_lines <= usual_lines or not np.ptp(sizes) or not np.ptp(costs):
        return None

    correlation = float(np.corrcoef(sizes, costs)[0, 1])
    t = correlation * math.sqrt((len(sized) - 2) / max(1 - correlation**2, 1e-9))
    if t < _MIN_SIZE_T:
        return None
    slope = min(1, correlation * float(costs.std() / sizes.std()))
    log_size = min(math.log1p(run.changed_lines), float(sizes.max()) + _MAX_EXTRAPOLATION)

    def size_factor(other: Run) -> float:
        its_lines = usual_lines if other.changed_lines is None else other.changed_lines
        return math.exp(slope * (log_size - math.log1p(its_lines)))

    return usual_lines, size_factor


# A recurring heavy task


def _raise_for_recurring_task(run: Run, metrics: MetricResults, earlier: EarlierRuns) -> int:
    """Makes each outlier only warn if it is close to its peers. Returns their number, or 0 if no limit was raised."""
    outliers = {name: result for name, result in metrics.items() if result.reason == "outlier"}
    if not outliers:
        return 0
    first = next(iter(outliers))
    runaway_threshold = SampleStats(metric_values(earlier.baseline, first)).runaway_threshold(METRICS[first].scale)
    peers = _find_heavy_peers(run, first, runaway_threshold, earlier.with_rejected)
    return len(peers) if _raise_to_peers(outliers, peers, _MAX_PEER_RATIO, "recurring") else 0


def _raise_to_peers(outliers: MetricResults, peers: list[Run], ratio: float, reason: RaisedLimitReason) -> bool:
    was_raised = False
    for name, result in outliers.items():
        values = metric_values(peers, name)
        if values and (result.value or 0) <= (limit := ratio * median(values)):
            result.limit, result.room, was_raised = min(limit, result.max or math.inf), reason, True
            result.status, result.reason, result.label = "warn", "high", "above average"
    return was_raised


def _find_heavy_peers(run: Run, metric: str, runaway_threshold: float, others: Sequence[Run]) -> list[Run]:
    """Returns other changes' runs that were about as heavy as this one, if they show a recurring kind of task.

    A heavy run is a runaway or a rejected run. Two of them must have an ordinary run in between, since an unbroken
    streak is one incident. A single peer is enough if it has the same named task, and that task has always been heavy.
    """
    value = run.value(metric)
    if value is None or not _finished_normally(run):
        return []
    low, high = value / _MAX_PEER_RATIO, value * _MAX_PEER_RATIO

    def is_peer(other: Run) -> bool:
        theirs = other.value(metric) or 0
        is_heavy = other.was_rejected or theirs > runaway_threshold
        is_same_commit = run.commit and other.commit == run.commit
        return low <= theirs <= high and is_heavy and _finished_normally(other) and not is_same_commit

    peers = list(filter(is_peer, others))
    streaks = count_streaks([is_peer(other) for other in others if is_peer(other) or (other.value(metric) or 0) < low])
    changes = {peer.pull_request or peer.commit or peer.run_url or id(peer) for peer in peers}
    recurs = streaks >= 2 and len(changes) >= 2 and len(peers) >= _MIN_PEER_SHARE * len(others)
    same_task = [other for other in others if run.task and other.task == run.task]
    if not recurs and not (same_task and all(map(is_peer, same_task))):
        return []
    # A peer that only warned may have had a raised limit itself. If it counted, the limit could creep up forever.
    return [peer for peer in peers if peer.status != "warn" or peer.accepted]


def _finished_normally(run: Run) -> bool:
    return run.outcome in (None, "ok") and find_loop(run) is None


# A rise that other changes share


def _raise_for_shared_rise(run: Run, metrics: MetricResults, earlier: EarlierRuns, rules: Rules) -> bool:
    """Makes a pull request's outliers only warn if the latest run of another change was about as high."""
    outliers = {name: result for name, result in metrics.items() if result.reason == "outlier"}
    if not (outliers and run.pull_request and _finished_normally(run)):
        return False
    name, result = next(iter(outliers.items()))
    baseline, runaway = metric_values(earlier.baseline, name), _RUNAWAY_RATIO * (result.median or 0)

    def is_high(other: Run) -> bool:
        reason = judge_value(name, other.value(name), baseline, rules, is_lower_bound=False).reason
        return reason in ("high", "outlier", "cap") and (other.value(name) or 0) < runaway and _finished_normally(other)

    latest = latest_other_runs(run, earlier.comparable, _MAX_SHARED_RUNS, one_per_pull_request=False)
    # A change to the setup has its own cause. The whole streak sets the limit, so that it cannot creep up.
    others = (
        each for each in latest[::-1] if not each.changes_setup and not (run.commit and each.commit == run.commit)
    )
    return is_high(run) and _raise_to_peers(outliers, list(takewhile(is_high, others)), _MAX_SHARED_RATIO, "setup")
