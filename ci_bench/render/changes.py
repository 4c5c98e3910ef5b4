"""A lasting change in a job's cost, in words. Names are Markdown code spans."""

from datetime import date

from msgspec import structs

from ci_bench.model.setup import CacheChanged, OpeningChanged, PriceChanged, SetupChange
from ci_bench.model.spend import CostChange
from ci_bench.render import figures
from ci_bench.render.setup import with_it


def day(when: date) -> str:
    return f"{when.day} {when:%B %Y}"


def size(ratio: float) -> str:
    """As in `2.2 times dearer`, `30% dearer` or `40% cheaper`."""
    if ratio >= 1.95:
        return f"{ratio:,.1f} times dearer"
    return f"{abs(ratio - 1):.0%} {'dearer' if ratio > 1 else 'cheaper'}"


def what_happened(change: CostChange) -> str:
    if change.usual_usd is None:
        return f"The same work became {size(change.ratio)} on {day(change.date)}."
    costs = f"from {figures.cents(change.usual_usd)} to {figures.cents(change.usd)}"
    return f"A usual run became {size(change.ratio)} on {day(change.date)}, {costs}."


def why(change: CostChange) -> str:
    causes, evidence = change.differences, []
    for finding in change.findings:
        found = finding.differences
        causes = structs.replace(causes, model=found.model or causes.model, tier=found.tier or causes.tier)
        evidence.append(_evidence(finding))
    if change.failures:
        when = "From" if change.failures == "began" else "Until"
        evidence.append(f" {when} then, most of its runs failed or were stopped.")
    return ("".join(evidence) + with_it(causes)).strip() or "The history shows no change in its set-up."


def in_words(change: CostChange) -> str:
    end = f" That ended on {day(change.ended_at)}." if change.ended_at else ""
    return f"{what_happened(change)} {why(change)}{end}"


def _evidence(finding: SetupChange) -> str:
    match finding.evidence:
        case CacheChanged(usual_share, share):
            return f" Cache hits {'fell' if share < usual_share else 'rose'} from {usual_share:.0%} to {share:.0%}."
        case OpeningChanged(usual_tokens, tokens):
            sizes = f"from {figures.about(usual_tokens)} to {figures.about(tokens)} tokens"
            moved = "grew" if tokens > usual_tokens else "shrank"
            return f" The instructions and tools sent with every call {moved} {sizes}."
        case PriceChanged() if not (finding.differences.model or finding.differences.tier):
            return " The price of the same tokens changed."
    return ""
