"""Allows for the diffs that the label has accepted, in the runs that have their setup after the merge.

An acceptance covers the whole range that was shown, until enough runs have measured the real effect. It lasts while
the baseline reaches back to it.
"""

import math
from statistics import median
from typing import Literal

from msgspec import Struct

from ci_bench.check.baseline import EarlierRuns, scale_run
from ci_bench.check.diff import matches_model
from ci_bench.check.setup.comparison import USUAL_RUNS, SetupChange, median_ratios
from ci_bench.check.setup.repricing import PricedDiff
from ci_bench.config.thresholds import Rules
from ci_bench.core.run import UNIX_EPOCH, DiffEffect, Run, metric_values
from ci_bench.core.text import clean_name

_TOKENS_MARGIN = 1.4  # a diff's tokens are estimated from its bytes


class AcceptedSetup(Struct):
    effect: DiffEffect
    before: list[Run]  # the baseline's last runs at the time of the acceptance

    def is_shown_by(self, run: Run) -> bool | None:
        """Returns None if the runs do not record the figure that would show it."""
        if self.effect.model:
            return matches_model(self.effect.model, run.model) if run.model else None
        usual = metric_values(self.before, "first_prompt_tokens")
        if not (usual and run.first_prompt_tokens):
            return None
        return run.first_prompt_tokens >= median(usual) + self.effect.added_tokens / 2

    def is_in(self, run: Run) -> bool:
        """If nothing else shows it, a later run has the setup if its cost is nearer to the new level than the old."""
        if (is_shown := self.is_shown_by(run)) is not None:
            return is_shown
        usual = metric_values(self.before, "cost_usd")
        is_later = (run.date or UNIX_EPOCH) > (self.before[-1].date or UNIX_EPOCH)
        return is_later and bool(usual) and (run.cost_usd or 0) > median(usual) * math.sqrt(self.effect.ratio)


def effect_on_run(priced: PricedDiff) -> DiffEffect | None:
    """Returns what the history must hold to allow for the diff, or None if it makes no run more expensive."""
    diff, model = priced.diff, priced.priced_model
    if not priced.run_ratio or priced.run_ratio <= 1:
        return None
    if diff.model and diff.model.after and matches_model(diff.model.after, model):
        model = diff.model.after  # for an alias, the agent may pick another version than we did
    ends = [end / diff.runs_ratio for end in priced.bill_range] if priced.bill_range and diff.runs_ratio else None
    low, high = ends or (priced.run_ratio, priced.run_ratio)
    name = clean_name(model) if model else None
    return DiffEffect(ratio=priced.run_ratio, low=low, high=high, model=name, added_tokens=max(diff.added_tokens, 0))


def find_accepted_setups(run: Run, earlier: EarlierRuns) -> list[AcceptedSetup]:
    """Returns the latest acceptance of each model, and of each pull request's instructions, other than the run's."""
    found = {}
    for marked in earlier.with_accepted_diffs:
        before = [other for other in earlier.baseline if (other.date or UNIX_EPOCH) <= (marked.date or UNIX_EPOCH)]
        for effect in marked.accepted_diffs or ():
            if before and not (run.pull_request and run.pull_request == effect.pull_request):
                found[effect.model or effect.pull_request] = AcceptedSetup(effect, before[-USUAL_RUNS:])
    return list(found.values())


def setups_of(run: Run, earlier: EarlierRuns) -> list[AcceptedSetup]:
    """Returns the accepted setups that the run has, or may have."""
    return [setup for setup in find_accepted_setups(run, earlier) if setup.is_shown_by(run) is not False]


def find_covering_diff(change: SetupChange, setups: list[AcceptedSetup]) -> DiffEffect | None:
    """Returns the accepted diff that predicted the change."""
    effects = [setup.effect for setup in setups]
    if change.kind == "price" and (change.differences.model or not change.split.before[-1].model):
        # The ratio matters too, since an alias also matches models of its family that cost far more.
        switches = (each for each in effects if each.model and change.ratio <= each.high)
        names = change.differences.model
        return next((each for each in switches if not names or matches_model(each.model or "", names[1])), None)
    added_tokens = sum(each.added_tokens for each in effects)
    if change.kind == "opening" and 0 < change.after - change.before <= added_tokens * _TOKENS_MARGIN:
        return max(effects, key=lambda each: each.added_tokens)
    return None


def rescale(
    runs: list[Run], setups: list[AcceptedSetup], baseline: list[Run], rules: Rules, end: Literal["low", "high"]
) -> list[Run]:
    """Scales the runs that lack an accepted setup to that end of its range. Returns none if there is no setup."""
    scaled = runs if setups else []
    for setup in setups:
        effect, with_it = setup.effect, list(filter(setup.is_in, baseline))
        factors = dict.fromkeys(rules.metrics, effect.high if end == "high" else effect.low / max(effect.ratio, 1))
        if effect.added_tokens and end == "high":  # cached tokens are cheap, so tokens grow by more than the cost
            resent = effect.added_tokens * sum(run.model_calls or (run.tool_calls or 0) + 1 for run in setup.before)
            growth = 1 + resent / (sum(metric_values(setup.before, "total_tokens")) or math.inf)
            factors |= dict.fromkeys(("total_tokens", "cache_read_tokens"), max(growth, effect.high))
        if len(with_it) >= rules.baseline.min_runs:
            factors |= median_ratios(setup.before, with_it, rules.metrics)
        factors["cost_usd"] = min(max(factors.get("cost_usd", 1), effect.low), effect.high)
        scaled = [new if setup.is_in(old) else scale_run(new, factors) for old, new in zip(runs, scaled, strict=True)]
    return scaled
