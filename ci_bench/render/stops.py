"""What is said of a run that was stopped, and of a guard that fell short."""

from ci_bench.model.run import GuardGap, GuardStop, Run
from ci_bench.render import figures
from ci_bench.text.escape import code

GAPS: dict[GuardGap, str] = {
    "guard_died": "The guard did not start, or died before the end, so it could not have stopped the agent.",
    "guard_unsupported": "The guard can stop an agent only on Linux, so it applied only the budgets.",
    "guard_no_thresholds": "The guard could not read all of the thresholds, so it applied only the caps that it knew.",
    "guard_no_history": "The guard could not read the history, so it applied only the caps, and no budget.",
    "guard_no_session": (
        "The guard never saw this session, so it could not have stopped it. It needs Claude Code, Codex, Gemini CLI or "
        "opencode to keep its session on disk, and to run as the guard's own user, outside any container of its own."
    ),
    "guard_no_price": "The guard had no price for the model and no limit on tokens; set `prices` in the thresholds.",
    "guard_no_signal": (
        "The guard could not have stopped this session: it could not tell which process wrote it, or signal that."
    ),
}
_BY_OTHERS = {
    "budget": "Agent stopped — it reached its own budget limit",
    "hook": "Agent stopped — a hook ended the run",
    "sigint": "Agent stopped — it was interrupted",
}
_LIMITS = {"limit": "the limit", "cap": "the cap", "given": "the limit"}


def stop_verdict(run: Run) -> str | None:
    stop = run.guard_stop
    if not run.was_stopped_by_the_guard:
        return _BY_OTHERS.get(run.stopped_by, "Agent stopped — it did not finish") if run.stopped_by else None
    if stop is None:
        return "Stopped by the guard"
    if stop.reason == "loop":
        return f"Stopped by the guard — the agent looped, making one call {stop.repeats or 0:,} times"
    return f"Stopped by the guard — it reached {_LIMITS[stop.reason]} of {figures.with_unit(stop.metric, stop.limit)}"


def why_stopped(stop: GuardStop) -> str:
    value, limit = (figures.with_unit(stop.metric, each) for each in (stop.value, stop.limit))
    opening = f"the guard stopped the agent at {value}."
    match stop.reason:
        case "loop":
            return f"{opening} One {code(stop.tool or '')} call had given the same result {stop.repeats or 0:,} times."
        case "limit":
            return f"{opening} Its limit, learned from this job's earlier runs, was {limit}."
        case "cap":
            return f"{opening} The thresholds cap a run at {limit}."
        case "given":
            return f"{opening} `--limit` was {limit}."


def way_through(stop: GuardStop, how_to_accept: str | None) -> str:
    """`how_to_accept` is None where there is no pull request to accept it on."""
    match stop.reason:
        case "loop":
            return "If it was waiting, have it `sleep 5` or more between tries, or raise `guard.repeats`."
        case "limit":
            return how_to_accept or "Raise `guard.times_median` in the thresholds."
        case "cap":
            return "Raise `guard.max_usd` or `max` in the thresholds; a cap cannot be accepted."
        case "given":
            return "Raise `--limit`."


def other_series(guards: str, ours: str) -> str:
    return (
        f"The guard looks for its limit in the series {code(guards, 200)}, but the run is judged in {code(ours, 200)}. "
        "Give both the same `series`."
    )
