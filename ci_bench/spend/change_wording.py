"""Describes a lasting change in a job's cost: its size, its dollars a month, and what changed with it."""

from datetime import date
from typing import NamedTuple

from ci_bench.check.estimator import RatioEstimate
from ci_bench.check.setup.comparison import (
    SetupChange,
    describe_cache_change,
    describe_differences,
    describe_size_change,
)
from ci_bench.core.figures import format_change_range, format_estimate, format_usd, noun
from ci_bench.core.text import listed
from ci_bench.spend.changes import CostChange
from ci_bench.spend.wording import format_day

_MIN_RATIO_AS_TIMES = 1.95  # from here on, a size is given as "2.0 times" and not in percent


class MonthlyEffect(NamedTuple):
    """What a change adds or saves in a month, with its 90% interval. No amount is negative."""

    usd: float
    low: float
    high: float

    def describe(self, period: str = "a month") -> str:
        usd, low, high = (format_usd(each) for each in self)
        return f"about {usd} {period} (90% interval {low} to {high})"


def monthly_effect(size: RatioEstimate, per_month: float) -> MonthlyEffect:
    """`size` must be clear. The interval is scaled from the lower mean, whose own error is the smaller in dollars."""
    ratios = [size.ratio, size.low or 1, size.high or 1]
    if size.ratio < 1:
        ratios = [1 / ratio for ratio in ratios]
    usd, *ends = (min(size.before, size.after) * (ratio - 1) * per_month for ratio in ratios)
    return MonthlyEffect(usd, min(ends), max(ends))


def describe_ratio(ratio: float) -> str:
    """Returns, for example, `2.2 times as expensive`, `30% more expensive` or `40% cheaper`."""
    if ratio >= _MIN_RATIO_AS_TIMES:
        return f"{ratio:,.1f} times as expensive"
    return f"{abs(ratio - 1):.0%} {'more expensive' if ratio > 1 else 'cheaper'}"


def describe_size(size: RatioEstimate) -> str:
    """Returns the ratio with its interval, in the same unit."""
    if size.low is None or size.high is None:
        return f"{describe_ratio(size.ratio)} (too few runs for an interval)"
    interval = format_change_range(size.low, size.high)
    if size.ratio >= _MIN_RATIO_AS_TIMES:
        interval = f"{size.low:,.1f}× to {size.high:,.1f}×"
    return f"{describe_ratio(size.ratio)} (90% interval {interval})"


def describe_cost_change(change: CostChange) -> str:
    """Gives its date, size, dollars and cause, and when it ended."""
    sentences, direction = [describe_mean(change.date, change.size)], "more" if change.size.ratio > 1 else "less"
    if change.is_clear and not (change.ended_at or change.is_reversal):
        effect = monthly_effect(change.size, change.runs_per_month)
        sentences.append(f"At the job's pace, that is {effect.describe(f'a month {direction}')}.")
    sentences.append(describe_cause(change))
    if change.ended_at:
        total = format_usd(abs(change.size.after - change.size.before) * change.runs)
        sentences.append(f"That ended on {format_day(change.ended_at)}, and cost about {total} {direction} in all.")
    return " ".join(sentences)


def describe_mean(when: date, size: RatioEstimate, unit: str = "run") -> str:
    change, day = describe_size(size), format_day(when)
    means = f"from {format_usd(size.before)} to {format_usd(size.after)}"
    if size.is_clear:
        return f"On {day}, the mean {unit} became {change}, {means}."
    return f"It is not clear how a change on {day} affected the cost: the mean {unit} went {means}, or {change}."


def describe_cause(change: CostChange) -> str:
    evidence = list(map(_describe_evidence, change.findings))
    if change.failures:
        when = "From then on" if change.failures == "began" else "Until then"
        evidence.append(f" {when}, most of its runs failed or were stopped.")
    cause = "".join(evidence) + describe_differences(change.differences)
    return (cause.strip() or "No change in the job's setup was recorded.") + _describe_work(change)


def _describe_work(change: CostChange) -> str:
    verb = "rose" if change.size.ratio > 1 else "fell"
    moves = [
        f"{noun(metric)} from {format_estimate(old)} to {format_estimate(new)}"
        for metric, (old, new) in change.work.items()
    ]
    return f" Per run, {listed(moves).replace(' from ', f' {verb} from ', 1)}." if moves else ""


def _describe_evidence(finding: SetupChange) -> str:
    if finding.kind == "cache":
        return f" {describe_cache_change(finding.before, finding.after).capitalize()}."
    if finding.kind == "opening":
        change = describe_size_change(finding.before, finding.after)
        return f" The instructions and tools sent with every call {change}."
    if finding.kind == "price" and not (finding.differences.model or finding.differences.tier):
        return " The price of the same tokens changed."
    return ""
