"""The sentences about a single run: caveats on its figures, and why it was stopped."""

from ci_bench.agents import AGENTS
from ci_bench.check.report import MetricResults
from ci_bench.core import figures
from ci_bench.core.run import (
    CONTINUED,
    CUT_CALL,
    PRICES_UNREAD,
    SKIPPED_FILES,
    STILL_RUNNING,
    UNREAD_FILES,
    GuardGap,
    GuardStop,
    Run,
)
from ci_bench.core.text import code, listed

GUARDED_AGENTS = listed([agent.title for agent in AGENTS if agent.guard], "or")
RAISE_CAP = "Raise `guard.max_usd` or `max` in the thresholds; a cap cannot be accepted."
MIXED_SOURCES = (
    "Warning: this compares Agent Monitor's figures with figures read from session files. They are counted "
    "differently and can be far apart; keep one source to a series."
)
GUARD_GAP_NOTES: dict[GuardGap, str] = {
    "guard_died": "The guard did not start, or died before the end, so it could not have stopped the agent.",
    "guard_unsupported": "The guard can stop an agent only on Linux, so it applied only the budgets.",
    "guard_no_thresholds": "The guard could not read all of the thresholds, so it applied only the caps that it knew.",
    "guard_no_history": "The guard could not read the history, so it applied only the caps, and no budget.",
    "guard_no_session": (
        "The guard never saw this session, so it could not have stopped it. "
        f"It needs {GUARDED_AGENTS} to keep its session on disk, "
        "and to run as the guard's own user, outside any container of its own."
    ),
    "guard_no_price": (
        "The guard had no price for the model and no limit on tokens, so it could not apply its limit; "
        "set `prices` in the thresholds."
    ),
    "guard_no_signal": (
        "The guard could not have stopped this session: it could not tell which process wrote it, or signal that."
    ),
}
_OTHER_STOP_VERDICTS = {
    "budget": "Agent stopped — it reached its own budget limit",
    "hook": "Agent stopped — a hook ended the run",
    "sigint": "Agent stopped — it was interrupted",
    "left_running": "Agent stopped — it was still running after its step or command had ended or timed out",
    "cancelled": "Agent stopped — its job was cancelled",
}
_OPTIONAL_RATES = ("cache_read", "cache_write", "input_audio", "output_audio", "cache_read_audio")
_COST_CAUSES = ("zero_cost", "untrusted_cost", "monitor_no_price")
_NOTES_BY_CODE = {
    "no_totals": (
        "The transcript has no closing totals, so its figures are lower bounds: "
        "side requests and some output tokens may be missing."
    ),
    "background_subagent": "A background subagent was still at work when the file ended; its later spend is missing.",
    "subagents_missing": "The file leaves out what its subagents spent.",
    "damaged_lines": "Some lines of the session were damaged, and were skipped.",
    "zero_cost": "Tokens that the agent logged at a cost of 0 are not priced; set `prices` in the thresholds.",
    "base_rate": (
        "The file gives totals, and the model costs more for a long prompt, so the cost is at least this. "
        "For the exact cost, give a file that lists each request."
    ),
    "unlisted_rate": (
        "The price list lacks the model's rate for web searches or one-hour cache writes, so the cost is at least "
        "this; set `prices` in the thresholds."
    ),
    "tier_at_own_price": "Some requests ran on a special price tier. Your `prices` apply to them as they stand.",
    "missing_usage": "Some requests have no token counts in the file, so its figures are lower bounds.",
    "no_usage": "This form of the agent's output has no token counts. The manual's Sources names one that has.",
    "no_cache_figures": "The file does not say which tokens were cached, so a cost from prices may be too high.",
    "only_output": "Of the tokens, the file gives only the output reliably. The others are unknown.",
    "totals_differ": "The file's totals and its requests disagree. What only one of them has is counted too.",
    "costs_differ": "The file's figures give two costs. The one that fits its tokens at the model's prices counts.",
    "untrusted_cost": (
        "The cost is unknown: the file's figures may be wrong, and no price of its tokens confirms them. "
        "Set `prices` in the thresholds."
    ),
    "estimated_cost": (
        "Claude Code did not know a model's price. Unless the price list or your `prices` have that model, "
        "the cost is its own estimate."
    ),
    "totals_too_low": "The file's requests add up to more than the agent's totals. Those count, and may be too low.",
    "unclear_total": "The file does not show whether one of its figures includes another. The lower reading counts.",
    "may_repeat": "This proxy's log may hold the requests of another run in these files. If so, give only one of them.",
    "unread_fields": "The file has token or cost fields that were not read. The log names them, and says what to do.",
    "unread_tokens": (
        "The file has token counts that were not read and could change the price, so its tokens are not priced. "
        "The log names them. In your own log, map them under `fields` in the thresholds."
    ),
    "copilot_cost": (
        "The cost is what these tokens come to at the model's prices. "
        "GitHub bills Copilot by premium requests or AI credits, so its invoice can differ."
    ),
    "monitor_no_price": "Agent Monitor has no price for a model of this session; add one to its price table.",
    STILL_RUNNING: "The session may still be running, so its figures may grow.",
    UNREAD_FILES: "A file or folder that may hold more spend could not be read, and was not judged. The log names it.",
    SKIPPED_FILES: "Files that hold no session were skipped. The log names them.",
    PRICES_UNREAD: "Your `prices` were not applied: the job that measured could not read the thresholds. See its log.",
    CUT_CALL: "The agent left no closing totals, so its figures lack any call that the stop cut off.",
    CONTINUED: "The session began before this job or before an earlier step; only what it has spent since counts.",
}


def notes_on_run(run: Run) -> list[str]:
    """Turns the run's codes into notes. Unknown codes give none, so a run cannot put its own words in a report."""
    codes = run.notes or []
    notes = [_NOTES_BY_CODE[each] for each in codes if each in _NOTES_BY_CODE]
    notes += [sentence for gap, sentence in GUARD_GAP_NOTES.items() if gap in codes]
    if "no_price" in codes:
        notes.append(_note_on_missing_price(run))
    if run.outcome == "max_turns":
        notes.append("The agent stopped at its turn limit, so its task may be unfinished.")
    return notes


def _note_on_missing_price(run: Run) -> str:
    codes = run.notes or ()
    unpriced = [code(model) for model, use in (run.models or {}).items() if use.cost_usd is None]
    if not unpriced:
        return "The file names no model to price; name it with `--model`, or the Action's `model` input."
    models = listed(unpriced[:3])
    if rates := [code(rate) for rate in _OPTIONAL_RATES if f"no_{rate}_rate" in codes]:
        return f"The cost of {models} is unknown, since your `prices` lack {listed(rates)}; add that in the thresholds."
    tier = " on the price tier that it ran on" if "no_tier_rate" in codes else ""
    return f"No price is known for {models}{tier}; add it under `prices` in the thresholds."


def notes_on_caps(metrics: MetricResults, unapplied_caps: list[str]) -> list[str]:
    notes = [f"{describe_unapplied_cap(name, metrics[name].max).capitalize()}." for name in unapplied_caps]
    cost = metrics.get("cost_usd")
    if cost and cost.value is None and cost.max is not None and "cost_usd" not in unapplied_caps:
        notes.append("The cost is under its cap, even at the most that its tokens can cost.")
    return notes


def describe_unapplied_cap(metric: str, cap: float | None) -> str:
    return f"the cap on {figures.noun(metric)}, {figures.format_value(metric, cap)}, cannot be applied"


def why_unknown(run: Run, metric: str) -> str:
    """Says why a figure is unknown, and what to do."""
    codes = run.notes or ()
    if metric == "cost_usd" and "no_price" in codes and not run.may_hide_spend:
        return f"{_note_on_missing_price(run)} Then measure the session again."
    causes = (UNREAD_FILES, PRICES_UNREAD, "no_usage", "unread_tokens", *(_COST_CAUSES if metric == "cost_usd" else ()))
    not_recorded = f"The run does not record its {figures.noun(metric)}; give a file that does, or remove that limit."
    if run.ended_early:
        not_recorded = "The agent failed or was cut off before it recorded that figure; run it again."
    return next((_NOTES_BY_CODE[each] for each in causes if each in codes), not_recorded)


def stop_verdict(run: Run) -> str | None:
    """Returns the verdict for a run that was stopped, or None for any other."""
    stop = run.guard_stop
    if not run.stopped_by:
        return None
    if not run.was_stopped_by_guard:
        return _OTHER_STOP_VERDICTS.get(run.stopped_by, "Agent stopped — it did not finish")
    if stop is None:
        return "Stopped by the guard"
    if stop.reason == "loop":
        return f"Stopped by the guard — the agent looped, {describe_loop(stop.cycle_calls, stop.repeats or 0)}"
    noun = "cap" if stop.reason == "cap" else "limit"
    return f"Stopped by the guard — it reached the {noun} of {figures.format_with_unit(stop.metric, stop.limit)}"


def describe_loop(cycle_calls: int, repeats: int) -> str:
    calls = f"the same {cycle_calls} calls" if cycle_calls > 1 else "one call"
    return f"making {calls} {repeats:,} times"


def name_cycle(cycle_calls: int, tool: str) -> str:
    return f"{cycle_calls} calls, one of them to {code(tool)},"


def describe_guard_stop(stop: GuardStop) -> str:
    value, limit = (figures.format_with_unit(stop.metric, each) for each in (stop.value, stop.limit))
    opening = f"the guard stopped the agent at {value}."
    if stop.rates_of:
        opening += f" It had no exact price, and counted at the rates of {code(stop.rates_of)}."
    match stop.reason:
        case "loop" if stop.cycle_calls > 1:
            calls = name_cycle(stop.cycle_calls, stop.tool or "")
            return f"{opening} {calls} had given the same results {stop.repeats or 0:,} times."
        case "loop":
            return f"{opening} One {code(stop.tool or '')} call had given the same result {stop.repeats or 0:,} times."
        case "limit":
            return f"{opening} Its limit, learned from this job's earlier runs, was {limit}."
        case "cap":
            return f"{opening} The thresholds cap a run at {limit}."
        case "given":
            return f"{opening} `--limit` was {limit}."


def stop_advice(stop: GuardStop, how_to_accept: str | None) -> str:
    """Says how to let such a run finish. `how_to_accept` is None if there is no pull request to label."""
    match stop.reason:
        case "loop":
            return "If it was waiting, have it `sleep 5` or more between tries, or raise `guard.repeats`."
        case "limit":
            return how_to_accept or "Raise `guard.times_median` in the thresholds."
        case "cap":
            return RAISE_CAP
        case "given":
            return "Raise `--limit`."


def note_on_series_mismatch(guard_series: str, check_series: str) -> str:
    return (
        f"The guard looks for its limit in the series {code(guard_series, 200)}, "
        f"but the run is judged in {code(check_series, 200)}. Give both the same `series`."
    )
