"""What the guard says before the agent starts, and after it has stopped one."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath

from ci_bench.agents import AGENTS
from ci_bench.check import budgets
from ci_bench.check.output.message import WAIT_OR_RAISE_BUDGET, Message, sentences
from ci_bench.check.output.run_notes import GUARDED_AGENTS, describe_guard_stop, stop_advice, stop_verdict
from ci_bench.core import figures
from ci_bench.core.figures import format_usd
from ci_bench.core.run import GuardGap, Run
from ci_bench.core.text import counted
from ci_bench.guard.prepare import GuardBriefing
from ci_bench.guard.tracking import LoopLimit
from ci_bench.reading.guard_records import StopLimit

READS_NO_SESSION = "`mode: guard` reads no session; the inputs `session` and `run` belong to the check."
NOT_ENFORCED = "The agent starts all the same, since `fail-on-outlier` is off."
NOT_GUARDING = "Not guarding"
_REMOTE_LAUNCHERS = ("docker", "podman", "nerdctl", "kubectl", "ssh", "sudo")
_UNSUPPORTED_AGENTS = ("amp", "cursor-agent", "goose")  # the commands of agents that are not in the registry
_GAP_WARNINGS: dict[GuardGap, str] = {
    "guard_died": "The guard's watcher did not start, so nothing will stop the agent.",
    "guard_unsupported": "The guard can stop an agent only on Linux, so it applies only the budgets.",
    "guard_no_thresholds": "The guard cannot read all of the thresholds, so it applies only the caps that it knows.",
    "guard_no_history": "The guard cannot read the history, so it applies only the caps, and no budget.",
}


def guard_verdict(briefing: GuardBriefing) -> str:
    limits = briefing.limits
    if not briefing.gaps.isdisjoint({"guard_died", "guard_unsupported"}):
        return NOT_GUARDING
    if limits.usd:
        return f"Guarding — a run of {GUARDED_AGENTS} is stopped at {_describe_limit('cost_usd', limits.usd, briefing)}"
    if limits.tokens:
        limit = _describe_limit("total_tokens", limits.tokens, briefing)
        return f"Guarding — a run of {GUARDED_AGENTS} without a price is stopped at {limit}"
    return "Guarding — only a loop is stopped" if limits.loop else NOT_GUARDING


def announcement(briefing: GuardBriefing) -> str:
    limits, parts = briefing.limits, [f"{guard_verdict(briefing)}."]
    if guard_verdict(briefing) != NOT_GUARDING:
        if limits.usd and limits.tokens:
            parts.append(
                f"A run without a price is stopped at {_describe_limit('total_tokens', limits.tokens, briefing)}."
            )
        if limits.loop:
            parts.append(_describe_loop(limits.loop))
    is_given = limits.usd is not None and limits.usd.reason == "given"
    if briefing.is_lifted and not is_given:
        parts.append("The increase is accepted, so the learned stop limit does not apply.")
    elif briefing.is_learning and not is_given:
        sentence = (
            f"This job has {briefing.baseline_runs} of the {briefing.runs_needed} runs needed to learn a stop limit."
        )
        parts.append(
            sentence if limits.usd else f"{sentence} Until then, set a cap with `guard.max_usd` in `thresholds.yaml`."
        )
    parts += [each.text for each in briefing.budgets if each.status != "fail"]
    return " ".join(parts)


def gap_warnings(briefing: GuardBriefing) -> list[str]:
    return [sentence for gap, sentence in _GAP_WARNINGS.items() if gap in briefing.gaps]


def why_unguardable(command: Sequence[str], environ: Mapping[str, str]) -> str | None:
    """Returns the reason, if the command line shows one. A script may start any agent, so it never does."""
    program = PurePath(command[0]).stem
    if program in _REMOTE_LAUNCHERS:
        return f"`{program}` may run it out of the guard's reach; start the guard there, next to the agent"
    support_by_command = {agent.command: agent.guard for agent in AGENTS} | dict.fromkeys(_UNSUPPORTED_AGENTS)
    if program not in support_by_command:
        return None
    support = support_by_command[program]
    if support is None:
        return f"the guard follows only {GUARDED_AGENTS}; use any spending limit that `{program}` has itself"
    for option in support.hiding_options:
        if option in command:
            return f"with `{option}`, it leaves no session where the guard can follow it; remove that option"
    if support.sandbox_variable and environ.get(support.sandbox_variable, "").lower() not in ("", "0", "false"):
        return f"with `{support.sandbox_variable}`, it runs in a container of its own; unset that variable"
    return None


def refusal(briefing: GuardBriefing, how_to_accept: str) -> Message:
    """Says why the agent was not started."""
    spent = briefing.spent_budgets
    can_be_accepted = all(each.kind == "pull_request" for each in spent)
    to_do = how_to_accept if can_be_accepted else WAIT_OR_RAISE_BUDGET
    return Message("fail", budgets.refusal_verdict(spent), cost=sentences(each.text for each in spent), to_do=to_do)


def refusal_message(briefing: GuardBriefing, how_to_accept: str) -> str:
    return " ".join([f"{budgets.NOT_STARTED}.", *refusal(briefing, how_to_accept).paragraphs()])


def describe_stop(run: Run, how_to_accept: str) -> str:
    stop = run.guard_stop
    if stop is None:
        return f"{stop_verdict(run)}."
    spent = f"It had used {figures.format_with_unit(stop.metric, stop.value)} by then."
    return f"{describe_guard_stop(stop)} {spent} {stop_advice(stop, how_to_accept)}"


def _describe_limit(metric: str, limit: StopLimit, briefing: GuardBriefing) -> str:
    origin = {
        "limit": f"the stop limit learned from {counted(briefing.baseline_runs, 'run')}",
        "cap": "the cap in `thresholds.yaml`",
        "given": "as `--limit` says",
    }
    return f"{figures.format_with_unit(metric, limit.value)}, {origin[limit.reason]}"


def _describe_loop(loop: LoopLimit) -> str:
    return (
        f"A run that costs over {format_usd(loop.min_usd)} is stopped as a loop "
        f"if the same calls give the same results {loop.repeats:,} times."
    )
