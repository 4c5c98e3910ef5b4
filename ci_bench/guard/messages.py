"""What the guard says before the agent starts, and after it has stopped one.

Tells from a command's words that its agent will be out of the guard's sight.
"""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from ci_bench.check import budgets
from ci_bench.check.output.run_notes import stop_verdict, way_through, why_stopped
from ci_bench.check.output.story import Remark
from ci_bench.core import figures
from ci_bench.core.run import GuardGap, Run
from ci_bench.core.text import counted
from ci_bench.guard.limits import Briefing
from ci_bench.guard.plan import LoopLimit
from ci_bench.reading.guard_records import Limit

READS_NO_SESSION = "`mode: guard` reads no session; the inputs `session` and `run` belong to the check."
NOT_ENFORCED = "The agent starts all the same, since `fail-on-outlier` is off."
NOT_GUARDING = "Not guarding"
_GAPS: dict[GuardGap, str] = {
    "guard_died": "The guard's watcher did not start, so nothing will stop the agent.",
    "guard_unsupported": "The guard can stop an agent only on Linux 5.1 or later, so it applies only the budgets.",
    "guard_no_thresholds": "The guard cannot read all of the thresholds, so it applies only the caps that it knows.",
    "guard_no_history": "The guard cannot read the history, so it applies only the caps, and no budget.",
}


def verdict(briefing: Briefing) -> str:
    limits = briefing.limits
    if not briefing.gaps.isdisjoint({"guard_died", "guard_unsupported"}):
        return NOT_GUARDING
    if limits.usd:
        return f"Guarding — a run is stopped at {_limit('cost_usd', limits.usd, briefing)}"
    if limits.tokens:
        return f"Guarding — a run without a price is stopped at {_limit('total_tokens', limits.tokens, briefing)}"
    return "Guarding — only a loop is stopped" if limits.loop else NOT_GUARDING


def announcement(briefing: Briefing) -> str:
    return " ".join([f"{verdict(briefing)}.", *_details(briefing)])


def _details(briefing: Briefing) -> list[str]:
    limits, sentences = briefing.limits, []
    if verdict(briefing) != NOT_GUARDING:
        if limits.usd and limits.tokens:
            sentences.append(f"Without a price, at {_limit('total_tokens', limits.tokens, briefing)}.")
        sentences += [_loop(limits.loop)] if limits.loop else []
    is_given = limits.usd is not None and limits.usd.reason == "given"
    if briefing.is_lifted and not is_given:
        sentences.append("The increase is accepted, which lifts the learned limit.")
    elif briefing.is_learning and not is_given:
        sentence = f"The series is learning, with {briefing.baseline_runs} of {counted(briefing.runs_needed, 'run')}."
        sentences.append(sentence if limits.usd else f"{sentence} For a limit until then, set `guard.max_usd`.")
    return sentences + [each.text for each in briefing.budgets if each.status != "fail"]


def gaps(briefing: Briefing) -> list[str]:
    return [sentence for gap, sentence in _GAPS.items() if gap in briefing.gaps]


def out_of_sight(cause: str) -> str:
    return f"This agent cannot be guarded: {cause}."


def why_refused(briefing: Briefing, how_to_accept: str) -> list[Remark]:
    spent = briefing.spent_budgets
    can_be_accepted = all(each.kind == "pull_request" for each in spent)
    way_through = how_to_accept if can_be_accepted else "Raise `budget` in the thresholds."
    return [*(Remark("Budget:", each.text) for each in spent), Remark("To go on now:", way_through)]


def refusal(briefing: Briefing, how_to_accept: str) -> str:
    return " ".join([f"{budgets.NOT_STARTED}.", *map(str, why_refused(briefing, how_to_accept))])


def after_a_stop(run: Run, how_to_accept: str) -> str:
    if run.guard_stop is None:
        return f"{stop_verdict(run)}."
    why = why_stopped(run.guard_stop)
    return f"{why[0].upper()}{why[1:]} Intended? {way_through(run.guard_stop, how_to_accept)}"


def _limit(metric: str, limit: Limit, briefing: Briefing) -> str:
    origin = {
        "limit": f"learned from {counted(briefing.baseline_runs, 'run')}",
        "cap": "the cap in the thresholds",
        "given": "as `--limit` says",
    }
    return f"{figures.with_unit(metric, limit.value)}, {origin[limit.reason]}"


def _loop(loop: LoopLimit) -> str:
    return (
        f"A loop is stopped once one call has given the same result {loop.repeats:,} times, "
        f"and the run has cost over {figures.dollars(loop.from_usd)}."
    )


_RUN_IT_ELSEWHERE = ("docker", "podman", "nerdctl", "kubectl", "ssh", "sudo")
_OTHER_AGENTS = ("aider", "amp", "cline", "copilot", "cursor-agent", "goose", "mini", "openhands", "pi", "qwen")
_HIDING_SWITCHES = {"claude": ("--no-session-persistence",), "codex": ("--ephemeral",), "gemini": ("--sandbox", "-s")}


def why_unguardable(command: Sequence[str], environ: Mapping[str, str]) -> str | None:
    """A script may start any agent, so only the end shows whether one was seen."""
    program = PurePath(command[0]).stem
    if program in _RUN_IT_ELSEWHERE:
        return f"`{program}` may run it out of the guard's reach; start the guard there, next to the agent"
    if program in _OTHER_AGENTS:
        return f"it follows Claude Code, Codex, Gemini CLI and opencode, but not `{program}`"
    for switch in _HIDING_SWITCHES.get(program, ()):
        if switch in command:
            return f"with `{switch}`, it leaves no session where the guard can follow it"
    if program == "gemini" and environ.get("GEMINI_SANDBOX", "").lower() not in ("", "0", "false"):
        return "with `GEMINI_SANDBOX`, it runs in a container of its own"
    return None
