"""Runs the set-up checks on one run, or on a diff alone."""

import math
from collections.abc import Sequence

from msgspec import structs

from ci_bench.config.thresholds import Rules
from ci_bench.judging.pace import Month, month_before, month_of
from ci_bench.judging.past import Past
from ci_bench.judging.setup.blame import judge_change
from ci_bench.judging.setup.cache import find_cache_change, has_cache_figures
from ci_bench.judging.setup.diff import price_diff
from ci_bench.judging.setup.opening import find_opening_change
from ci_bench.judging.setup.price import find_model_change, find_rate_change
from ci_bench.judging.setup.splits import USUAL_RUNS
from ci_bench.judging.setup.step import LEAST_STEP, find_step
from ci_bench.judging.terms import Terms
from ci_bench.model.diff import SetupDiff
from ci_bench.model.run import Run
from ci_bench.model.setup import SetupChange, SetupJudgement, SetupKind

_WORTH_SAYING = 1.05
_FEWEST_TOKENS = 100


def check_setup(run: Run, past: Past, terms: Terms) -> list[SetupJudgement]:
    if not terms.rules.setup.is_on:
        return []
    changes = setup_changes(run, past.others, terms, terms.rules.baseline.min_runs)
    findings = [judge_change(change, run, terms) for change in changes]
    findings += _step(run, past.others, findings, terms)
    if not findings and terms.diff is None:
        return []
    month = month_of(run, past.stored, terms.now)
    for each in findings:
        each.monthly_usd = month.extra_usd(each.change.ratio or 1, each.change.split.since)
        if each.change.kind == "price" and each.change.differences.model and each.blame == "this change":
            each.change.overlaps = terms.diff is not None and terms.diff.model is not None
    return _diff(run, month, past.baseline, terms) + findings


def check_diff(stored: Sequence[Run], baseline: list[Run], terms: Terms) -> list[SetupJudgement]:
    """For a job in which no agent ran."""
    if not terms.rules.setup.is_on:
        return []
    return _diff(None, month_before(terms.now, stored), baseline, terms)


def unchecked_kinds(run: Run, past: Past, rules: Rules) -> list[SetupKind]:
    """The checks for which the run, or most of its past, lacks the figures."""
    if not rules.setup.is_on or len(past.baseline) < rules.baseline.min_runs:
        return []
    needs: dict[SetupKind, list[bool]] = {
        "price": [bool(each.model) for each in (run, *past.others)],
        "cache": list(map(has_cache_figures, (run, *past.others))),
        "opening": [bool(each.first_prompt_tokens) for each in (run, *past.others)],
    }
    return [kind for kind, (ours, *theirs) in needs.items() if not ours or sum(theirs) < rules.baseline.min_runs]


def setup_changes(run: Run, others: list[Run], terms: Terms, min_runs: int) -> list[SetupChange]:
    """In the price, the cache and the opening."""
    arguments = (run, others, terms.prices, min_runs)
    price = _if_worth_saying(find_model_change(*arguments), terms)
    opening = _if_worth_saying(find_opening_change(*arguments), terms)
    cache = None
    if not run.broke_off:  # its figures are partial
        cache = _if_worth_saying(find_cache_change(*arguments), terms)
        if price is None and cache is None:  # cache writes have two rates, and a Run does not tell them apart
            price = _if_worth_saying(find_rate_change(*arguments), terms)
    return [change for change in (price, cache, opening) if change]


def _if_worth_saying(change: SetupChange | None, terms: Terms) -> SetupChange | None:
    rule = terms.rules.setup
    least = min(_WORTH_SAYING, rule.warn_ratio or math.inf, rule.fail_ratio or math.inf)
    if change and change.ratio and max(change.ratio, 1 / change.ratio) >= least:
        return change
    return None


def _step(run: Run, others: list[Run], findings: list[SetupJudgement], terms: Terms) -> list[SetupJudgement]:
    if run.broke_off or terms.in_suite:  # a suite has a test of its own
        return []
    step = find_step(run, others, terms.prices, terms.rules.metrics, terms.rules.baseline.min_runs)
    if step is None:
        return []

    def is_left_unexplained(by: list[SetupJudgement]) -> bool:
        rest = (step.ratio or 1) / math.prod(each.change.ratio or 1 for each in by)
        return rest >= LEAST_STEP if (step.ratio or 1) > 1 else rest <= 1 / LEAST_STEP

    settled = [each for each in findings if each.accepted_in or (each.change.ratio or 1) < 1]
    if settled and not is_left_unexplained(settled):
        return []
    step.overlaps = bool(findings) and not is_left_unexplained(findings)
    return [judge_change(step, run, terms)]


def _diff(run: Run | None, month: Month, baseline: list[Run], terms: Terms) -> list[SetupJudgement]:
    if terms.diff is None or not terms.diff.has_news:
        return []
    work = month.runs or baseline[-USUAL_RUNS:]
    is_learning = len(baseline) < terms.rules.baseline.min_runs
    judged = judge_change(price_diff(terms.diff, work, terms.prices, is_learning=is_learning), run, terms)
    if _is_trivial(terms.diff, judged.change.ratio):
        return []
    judged.monthly_usd = month.extra_usd(judged.change.ratio)
    return [judged]


def _is_trivial(diff: SetupDiff, ratio: float | None) -> bool:
    """A typing mistake was mended, or little more."""
    is_small = abs(diff.added_tokens) < _FEWEST_TOKENS and abs((ratio or 1) - 1) < 0.01
    return is_small and not structs.replace(diff, added_tokens=0).has_news
