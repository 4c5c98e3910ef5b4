"""A loop: one call that is made again and again, and gives nothing new. It needs no baseline."""

from statistics import median

from ci_bench.core.run import CallStreak, Run

# In 273 real sessions the same call gave the same result at most 4 times, and was made at most 7 times.
_SAME_RESULTS, _SAME_CALLS = 5, 8


def loop_in(run: Run) -> CallStreak | None:
    if run.same_result:
        return run.same_result if run.same_result.calls >= _SAME_RESULTS else None
    repeat = run.repeated_call  # the results are not known: a step log, or a Run of an earlier release
    if repeat and (repeat.calls >= _SAME_CALLS or repeat.calls == repeat.failures >= _SAME_RESULTS):
        return repeat
    return None


def unusual_loop(run: Run, baseline: list[Run], min_runs: int) -> CallStreak | None:
    """A job that waits on CI repeats a call in most of its runs. That is no loop, until it doubles."""
    loop = loop_in(run)
    if loop is None or loop.failures:
        return loop
    return loop if loop.calls >= 2 * usual_repeats(baseline, min_runs) else None


def usual_repeats(baseline: list[Run], min_runs: int) -> float:
    if len(baseline) < min_runs:
        return 0
    return median(streak.calls if streak else 0 for streak in map(loop_in, baseline))
