"""The causes of a rise, each as a sentence with its advice."""

from ci_bench.model import causes
from ci_bench.model.causes import Cause, Evidence, Rise
from ci_bench.model.report import Explanation, Finding, FindingKind
from ci_bench.model.run import CallStreak
from ci_bench.render import figures
from ci_bench.text.escape import code
from ci_bench.text.phrases import counted

Words = tuple[FindingKind, str, str]  # the kind, the text and the advice


def explanation_of(rise: Rise | None) -> Explanation | None:
    if rise is None:
        return None
    return Explanation(rise.extra_usd, rise.parts, list(map(_finding, rise.causes)))


def _finding(cause: Cause) -> Finding:
    kind, text, advice = _words(cause.evidence)
    if cause.runs_in_suite:
        text += f" (the dearest of {counted(cause.runs_in_suite, 'such run')})"
    return Finding(kind, text, advice, cause.estimate_usd)


def _words(evidence: Evidence) -> Words:
    match evidence:
        case causes.CacheHitsFell(usual_share, share):
            text = f"cache hits fell from {usual_share:.0%} to {share:.0%}"
            return "cache", text, "Keep the start of the prompt the same from call to call."
        case causes.ModelChanged(usual, now):
            text = f"the model changed from {code(usual)} to {code(now)}"
            return "model", text, "Name the model in the workflow if that was not meant."
        case causes.VersionChanged(before, now):
            text = f"the agent version changed from {code(before)} to {code(now)}"
            return "version", text, "Pin the earlier one to compare."
        case causes.CostlySubagents(share, usd, usual_share):
            text = f"subagents took {share:.0%} of the cost ({figures.dollars(usd)})"
            if usual_share is not None:
                text += f", usually {usual_share:.0%}"
            return "subagents", text, "Start fewer, or give them a cheaper model."
        case causes.RepeatedCall(streak):
            return _repeated_call(streak)
        case causes.FailingTool(streak):
            text = f"{streak.failures:,} of {streak.calls:,} {code(streak.tool)} calls failed"
            return "failures", text, "Check that tool's set-up and permissions."
        case causes.LargeOutput(output, share):
            text = (
                f"{code(output.tool)} output filled the context: about {output.tokens:,} tokens, "
                f"{share:.0%} of the run once resent with each later call"
            )
            return "output", text, "Make it print less."


def _repeated_call(streak: CallStreak) -> Words:
    text = f"one {code(streak.tool)} call was repeated {streak.calls:,} times"
    if not streak.failures:
        return "repeat", text, "Tell the agent when to stop."
    how_often = "each time" if streak.failures == streak.calls else counted(streak.failures, "time")
    return "repeat", f"{text} and failed {how_often}", "Fix what it trips on, or tell the agent when to stop."
