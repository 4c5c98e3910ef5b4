"""A heavy kind of task that keeps coming back. It is far above the baseline each time, but it is no accident."""

from collections.abc import Iterable, Sequence
from statistics import median

from ci_bench.judging.loops import loop_in
from ci_bench.judging.setup.splits import count_spells
from ci_bench.model.run import Run, recorded

_CLOSE = 2.5  # times, either way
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

    flags = list(map(is_peer, others))
    peers = [other for other, flag in zip(others, flags, strict=True) if flag]
    are_enough = len(peers) >= _FEWEST_SHARE * len(others) or any(peer.was_rejected for peer in peers)
    if are_enough and count_spells(flags) >= 2 and _changes_among(peers) >= 2:
        return peers
    same_task = [flag for other, flag in zip(others, flags, strict=True) if run.task and other.task == run.task]
    return peers if same_task and all(same_task) else []


def limit_among(peers: list[Run], metric: str) -> float | None:
    values = recorded(peers, metric)
    return _CLOSE * median(values) if values else None


def _did_its_work(run: Run) -> bool:
    return run.outcome in (None, "ok") and loop_in(run) is None


def _changes_among(runs: Iterable[Run]) -> int:
    return len({run.pull_request or run.commit or run.run_url or id(run) for run in runs})
