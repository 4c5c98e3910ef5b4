"""What a reader needs to know about a run's figures before trusting them."""

from ci_bench.escape import code
from ci_bench.phrases import listed
from ci_bench.run import STILL_RUNNING, Run

MIXED_SOURCES = (
    "Warning: this compares Agent Monitor's figures with figures read from session files. They are counted "
    "differently and can be far apart; keep one source to a series."
)
_WORDING = {
    "no_totals": "The transcript has no closing totals, so side requests and some output tokens may be missing.",
    "background_subagent": "A background subagent was still at work when the file ended; its later spend is missing.",
    "subagents_missing": "The file leaves out what its subagents spent.",
    "damaged_lines": "Some lines of the session were damaged, and were skipped.",
    "guessed_price": "The agent did not know its model's price and guessed; set `prices` in the thresholds.",
    "zero_cost": "Tokens that the agent logged at a cost of 0 are not priced; set `prices` in the thresholds.",
    "no_cache_price": "Your `prices` lack `cache_read` or `cache_write`, so cached tokens cost as much as input.",
    "monitor_no_price": "Agent Monitor has no price for a model of this session; add one to its price table.",
    STILL_RUNNING: "The session may still be running, so its figures may grow.",
}


def run_notes(run: Run) -> list[str]:
    codes = run.notes or []
    notes = [_WORDING[note] for note in codes if note in _WORDING]
    if "no_price" in codes:
        unpriced = [code(model) for model, use in (run.models or {}).items() if use.cost_usd is None]
        notes.append(
            f"No price is known for {listed(unpriced[:3])}; add it under `prices` in the thresholds."
            if unpriced
            else "The file names no model to price; name it with `--model`, or the Action's `model` input."
        )
    if run.outcome == "max_turns":
        notes.append("The agent stopped at its turn limit, so its task may be unfinished.")
    return notes


def comparison_notes(run: Run, baseline: list[Run]) -> list[str]:
    if all(other.counted_by == run.counted_by for other in baseline):
        return []
    return [MIXED_SOURCES]
