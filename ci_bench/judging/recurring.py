"""A heavy kind of task that keeps coming back. It is far above the baseline each time, but it is no accident."""

from collections.abc import Iterable, Sequence
from statistics import median

from ci_bench.judging.loops import loop_in
from ci_bench.judging.setup.splits import count_spells
from ci_bench.model.run import Run, recorded

_CLOSE = 2  # times, either way
_FEWEST_SHARE = 0.02  # of the runs; any long baseline has a few dear ones by chance


def heavy_peers(run: Run, metric: str, heavy_from: float, others: Sequence[Run]) -> list[Run]:
    """Other changes' runs that were as heavy as this one, where they show a recurring kind of task.

    Heavy runs are those that the baseline sets aside or has rejected. Two of them must have an ordinary run in between,
    since an unbroken row is an episode. One is enough if it is of the same named task, which has never been lighter.
    """
    value = run.value(metric)
    if value is None or not _did_its_work(run):
        return []

    def is_peer(other: Run) -> bool:
        theirs = other.value(metric) or 0
        is_close = value / _CLOSE <= theirs <= value * _CLOSE
        is_heavy = other.was_rejected or theirs > heavy_from
        return is_close and is_heavy and _did_its_work(other) and not (run.commit and other.commit == run.commit)

    peers = list(filter(is_peer, others))
    peers_and_lighter_runs = (
        other for other in others if is_peer(other) or (other.value(metric) or 0) < value / _CLOSE
    )
    recurs = count_spells(list(map(is_peer, peers_and_lighter_runs))) >= 2 and _changes_among(peers) >= 2
    # One that only warned may have had this very room. If it could raise the limit, that would creep up without end.
    measured = [peer for peer in peers if peer.status != "warn" or peer.accepted]
    if len(peers) >= _FEWEST_SHARE * len(others) and recurs:
        return measured
    same_task = [is_peer(other) for other in others if run.task and other.task == run.task]
    return measured if same_task and all(same_task) else []


def limit_among(peers: list[Run], metric: str) -> float | None:
    values = recorded(peers, metric)
    return _CLOSE * median(values) if values else None


def _did_its_work(run: Run) -> bool:
    return run.outcome in (None, "ok") and loop_in(run) is None


def _changes_among(runs: Iterable[Run]) -> int:
    return len({run.pull_request or run.commit or run.run_url or id(run) for run in runs})
