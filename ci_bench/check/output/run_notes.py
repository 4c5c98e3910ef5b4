"""The sentences about a single run: caveats on its figures, and why it was stopped."""

from ci_bench.agents import AGENTS
from ci_bench.check.output.message import Point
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
RAISE_CAP = (
    "No label can accept a run over a cap. "
    "If the cap is too low, raise `max` in `thresholds.yaml` (or `guard.max_usd`, if you set that)."
)
MIXED_SOURCES = (
    "Warning: this compares Agent Monitor's figures with figures read from session files. They are counted "
    "differently and can be far apart, so use only one of them for a job."
)
_SET_PRICES = (
    "Set the model's rates under `prices` in `thresholds.yaml`, in dollars per million tokens, as in "
    "`MODEL: {input: 3, output: 15, cache_read: 0.3, cache_write: 3.75}`."
)
_SEE_GUARD_LOG = "See the guard's log for the cause."
GUARD_GAP_NOTES: dict[GuardGap, Point] = {
    "guard_died": Point(
        "The guard did not start, or died before the end, so it could not have stopped the agent.", to_do=_SEE_GUARD_LOG
    ),
    "guard_unsupported": Point(
        "The guard can stop an agent only on Linux, so it applied only the budgets.", to_do="Use a Linux runner."
    ),
    "guard_no_thresholds": Point(
        "The guard could not read all of the thresholds, so it applied only the caps that it knew.",
        to_do=_SEE_GUARD_LOG,
    ),
    "guard_no_history": Point(
        "The guard could not read the history, so it applied only the caps, and no budget.", to_do=_SEE_GUARD_LOG
    ),
    "guard_no_session": Point(
        "The guard never saw this session, so it could not have stopped it.",
        to_do=f"Run {GUARDED_AGENTS} as the guard's own user, outside any container, and let it save its session.",
    ),
    "guard_no_price": Point(
        "The guard had no price for the model, so it could not apply its stop limit.", to_do=_SET_PRICES
    ),
    "guard_no_signal": Point(
        "The guard could not have stopped this session, because it could not find or signal the agent's process.",
        to_do="Run the agent as the guard's own user.",
    ),
}
_OTHER_STOP_VERDICTS = {
    "budget": "Agent stopped — it reached its own budget",
    "hook": "Agent stopped — a hook ended the run",
    "sigint": "Agent stopped — it was interrupted",
    "left_running": "Agent stopped — it was still running after its step or command had ended or timed out",
    "cancelled": "Agent stopped — its job was cancelled",
}
_OPTIONAL_RATES = ("cache_read", "cache_write", "input_audio", "output_audio", "cache_read_audio")
_COST_CAUSES = ("zero_cost", "untrusted_cost", "monitor_no_price")
_NOTES_BY_CODE = {
    "no_totals": Point("The transcript has no closing totals, so side requests and some output may be missing."),
    "background_subagent": Point("A background subagent was still running, so its later spend is missing."),
    "subagents_missing": Point("The file leaves out what its subagents spent."),
    "damaged_lines": Point("Some lines of the session were damaged, and were skipped."),
    "zero_cost": Point("The agent logged a cost of 0 for some tokens, so their cost is unknown.", to_do=_SET_PRICES),
    "base_rate": Point(
        "The run may have cost more: the model charges more for a long prompt, and the file gives only totals.",
        to_do="For the exact cost, use a file that lists each request.",
    ),
    "unlisted_rate": Point(
        "The run may have cost more: the price list has no rate for its web searches or one-hour cache writes.",
        to_do=_SET_PRICES,
    ),
    "tier_at_own_price": Point("Some requests ran on a special price tier. Your `prices` were applied unchanged."),
    "missing_usage": Point("Some requests have no token counts in the file, so the run may have cost more."),
    "no_usage": Point(
        "This form of the agent's output has no token counts.", to_do="Use a form that docs/sources.md recommends."
    ),
    "no_cache_figures": Point("The file does not say which tokens were cached, so the cost may be too high."),
    "only_output": Point("The file gives only the output tokens reliably. The other tokens are unknown."),
    "totals_differ": Point(
        "The file's totals and its requests disagree. Spend that only one of them shows is counted."
    ),
    "costs_differ": Point("The file gives two different costs. The one that fits its tokens is used."),
    "untrusted_cost": Point(
        "The cost is unknown: the file's own figure may be wrong, and there is no price to check it with.",
        to_do=_SET_PRICES,
    ),
    "estimated_cost": Point(
        "Claude Code did not know a model's price. Unless the price list or your `prices` have that model, "
        "the cost is Claude Code's estimate."
    ),
    "totals_too_low": Point("The agent's totals are used, but may be too low: its requests add up to more."),
    "unclear_total": Point("It is unclear whether one of the file's figures includes another. The lower sum is used."),
    "may_repeat": Point(
        "This proxy's log may hold the same requests as another of these files.", to_do="If so, pass only one of them."
    ),
    "unread_fields": Point(
        "The file has token or cost fields that were not read.", to_do="See the log, which names them."
    ),
    "unread_tokens": Point(
        "The tokens are not priced, because the file has token counts that were not read. The log names them.",
        to_do="If the file is your own log, map them under `fields` in `thresholds.yaml`.",
    ),
    "copilot_cost": Point(
        "The cost is what these tokens come to at the model's prices. "
        "GitHub bills Copilot by premium requests or AI credits, so its invoice can differ."
    ),
    "monitor_no_price": Point("Agent Monitor has no price for a model.", to_do="Add one to its price table."),
    STILL_RUNNING: Point("The session may still be running, so its figures may grow."),
    UNREAD_FILES: Point(
        "A file or folder that may hold more spend could not be read.", to_do="See the log, which names it."
    ),
    SKIPPED_FILES: Point("Files that hold no session were skipped. The log names them."),
    PRICES_UNREAD: Point(
        "Your `prices` were not applied, because the step that measured the run could not read `thresholds.yaml`.",
        to_do="See that step's log for the cause.",
    ),
    CUT_CALL: Point("The agent left no closing totals, so a call that the stop cut off is not counted."),
    CONTINUED: Point("The session began before this job or an earlier step. Only what it has spent since is counted."),
}


def notes_on_run(run: Run) -> list[str]:
    """Turns the run's codes into notes. Unknown codes give none, so a run cannot put its own words in a report."""
    codes = run.notes or []
    notes = [_NOTES_BY_CODE[each] for each in codes if each in _NOTES_BY_CODE] + _guard_gaps(run)
    if "no_price" in codes:
        notes.append(_note_on_missing_price(run))
    if run.outcome == "max_turns":
        notes.append(Point("The agent stopped at its turn limit, so its task may be unfinished."))
    return list(map(str, notes))


def warnings_on_run(run: Run, metrics: MetricResults) -> list[Point]:
    """Returns the caveats that make the run warn: unknown figures, and what the guard could not do."""
    unknown = [name for name, result in metrics.items() if result.reason == "unknown" or result.is_partial]
    if run.may_hide_spend:
        unknown.append("cost_usd")
    return [why_unknown(run, name) for name in unknown[:1]] + _guard_gaps(run)


def _guard_gaps(run: Run) -> list[Point]:
    return [note for gap, note in GUARD_GAP_NOTES.items() if gap in (run.notes or ())]


def _note_on_missing_price(run: Run) -> Point:
    codes = run.notes or ()
    unpriced = [code(model) for model, use in (run.models or {}).items() if use.cost_usd is None]
    if not unpriced:
        return Point(
            "The file names no model to price.", to_do="Name it with `--model`, or the Action's `model` input."
        )
    models = listed(unpriced[:3])
    if rates := [code(rate) for rate in _OPTIONAL_RATES if f"no_{rate}_rate" in codes]:
        happened = f"The cost of {models} is unknown, since your `prices` lack {listed(rates)}."
        return Point(happened, to_do="Add that in `thresholds.yaml`.")
    tier = " on the price tier that it ran on" if "no_tier_rate" in codes else ""
    return Point(f"No price is known for {models}{tier}.", to_do=_SET_PRICES)


def notes_on_caps(metrics: MetricResults, unapplied_caps: list[str]) -> list[str]:
    notes = [f"{describe_unapplied_cap(name, metrics[name].max).capitalize()}." for name in unapplied_caps]
    cost = metrics.get("cost_usd")
    if cost and cost.value is None and cost.max is not None and "cost_usd" not in unapplied_caps:
        notes.append("The cost is unknown, but these tokens cannot cost as much as the cap.")
    return notes


def describe_unapplied_cap(metric: str, cap: float | None) -> str:
    return f"the cap on {figures.noun(metric)}, {figures.format_in_prose(metric, cap)}, cannot be applied"


def why_unknown(run: Run, metric: str) -> Point:
    codes = run.notes or ()
    if metric == "cost_usd" and "no_price" in codes and not run.may_hide_spend:
        return _note_on_missing_price(run)
    causes = (UNREAD_FILES, PRICES_UNREAD, "no_usage", "unread_tokens", *(_COST_CAUSES if metric == "cost_usd" else ()))
    if cause := next((each for each in causes if each in codes), None):
        return _NOTES_BY_CODE[cause]
    noun = figures.noun(metric)
    if run.ended_early:
        return Point(f"The agent failed or was cut off before it recorded its {noun}.", to_do="Run the agent again.")
    advice = f"Use a session file that does, or remove `{metric}` from `metrics` in `thresholds.yaml`."
    return Point(f"The run does not record its {noun}.", to_do=advice)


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
    noun = "cap" if stop.reason == "cap" else "stop limit"
    return f"Stopped by the guard — it reached the {noun} of {figures.format_with_unit(stop.metric, stop.limit)}"


def describe_loop(cycle_calls: int, repeats: int) -> str:
    calls = f"the same {cycle_calls} calls" if cycle_calls > 1 else "one call"
    return f"making {calls} {repeats:,} times"


def describe_repeats(cycle_calls: int, tool: str, repeats: int, *, has_failed: bool = False) -> str:
    if cycle_calls > 1:
        calls = f"the same {cycle_calls} calls, one of them to {code(tool)},"
        return f"The agent made {calls} {repeats:,} times and got the same results."
    outcome = "it failed each time" if has_failed else "got nothing new"
    return f"The agent made the same {code(tool)} call {repeats:,} times, and {outcome}."


def describe_guard_stop(stop: GuardStop) -> str:
    limit = figures.format_with_unit(stop.metric, stop.limit)
    match stop.reason:
        case "loop":
            text = f"{describe_repeats(stop.cycle_calls, stop.tool or '', stop.repeats or 0)} So the guard stopped it."
        case "limit":
            text = f"The guard stopped the agent once it reached {limit}, the stop limit learned from earlier runs."
        case "cap":
            text = f"The guard stopped the agent once it reached {limit}, the cap that `thresholds.yaml` sets."
        case "given":
            text = f"The guard stopped the agent once it reached {limit}, the stop limit that `--limit` sets."
    if stop.rates_of:
        text += f" It had no exact price, and counted at the rates of {code(stop.rates_of)}."
    return text


def stop_advice(stop: GuardStop, how_to_accept: str | None) -> str:
    """Says how to let such a run finish. `how_to_accept` is None if there is no pull request to label."""
    match stop.reason:
        case "loop":
            return "If it was waiting, have it `sleep 5` between tries, or raise `guard.repeats` in `thresholds.yaml`."
        case "limit":
            return how_to_accept or "If this is intended, raise `guard.times_median` in `thresholds.yaml`."
        case "cap":
            return RAISE_CAP
        case "given":
            return "If this is intended, raise `--limit`."


def note_on_series_mismatch(guard_series: str, check_series: str) -> str:
    return (
        f"The guard takes its stop limit from the job {code(guard_series, 200)}, "
        f"but the run is judged as {code(check_series, 200)}. Give both steps the same `series`."
    )
