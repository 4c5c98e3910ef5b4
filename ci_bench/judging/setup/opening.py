"""`opening`: is the main agent's first request larger? Every later call sends it again."""

import math

from ci_bench.judging.setup.differences import differences
from ci_bench.judging.setup.repricing import with_added_tokens
from ci_bench.judging.setup.splits import USUAL_RUNS, Shift, find_shift
from ci_bench.model.rates import PriceList
from ci_bench.model.run import Run, recorded
from ci_bench.model.setup import Differences, OpeningChanged, SetupChange, Split

_LEAST_Z, _LEAST_SPREAD = 3, 0.02
_STEADY = 0.1  # a wider spread means that the first request holds the task's own text


def find_opening_change(run: Run, others: list[Run], prices: PriceList, min_runs: int) -> SetupChange | None:
    tokens = run.value("first_prompt_tokens")
    if not tokens:
        return None
    signal = [(other, math.log(size)) for other in others if (size := other.value("first_prompt_tokens"))]
    shift = find_shift(math.log(tokens), signal, _LEAST_Z, _LEAST_SPREAD, min_runs)
    if shift is None:
        return None

    usual_runs, usual_tokens = shift.split.before[-USUAL_RUNS:], math.exp(shift.usual)
    ratio = with_added_tokens(usual_runs, tokens - usual_tokens, prices)
    if ratio is None:
        return None
    resent = (tokens - usual_tokens) * sum(recorded(usual_runs, "model_calls"))
    more_tokens = 1 + resent / (sum(recorded(usual_runs, "total_tokens")) or math.inf)
    split = _without_smaller_growth(tokens, shift)
    causes = differences(run, split)
    return SetupChange(
        kind="opening",
        evidence=OpeningChanged(usual_tokens, tokens),
        ratio=ratio,
        split=split,
        differences=causes,
        is_confirmed=shift.spread <= _STEADY or bool(split.since) or causes != Differences(),
        factors={"cost_usd": ratio, "total_tokens": more_tokens, "cache_read_tokens": more_tokens},
    )


def _without_smaller_growth(tokens: float, shift: Shift) -> Split:
    """Runs that had grown by clearly less do not share this set-up. It is a second change, on top of theirs."""
    least = tokens * math.exp(-_LEAST_Z * shift.spread)
    return Split(shift.split.before, [run for run in shift.split.since if (run.first_prompt_tokens or 0) >= least])
