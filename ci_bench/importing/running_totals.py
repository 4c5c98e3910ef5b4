"""Gives each CI run of a resumed session its own part, where logs or artifacts report the session's running total.

CI runs are read in any order, and over several passes. So the stored parts are first added up again to the totals
that were reported, and then the whole session is split anew.
"""

from itertools import pairwise

from msgspec import structs

from ci_bench.agents import claude
from ci_bench.agents.claude.stream import restarts_totals_on_resume
from ci_bench.core.run import CONTINUED, UNIX_EPOCH, Run
from ci_bench.importing.matching import source_notes
from ci_bench.reading.resumed import add_spend, holds_spend_of

_UNCLEAR = "unclear_total"


def split_totals(stored: list[Run], found: list[Run]) -> tuple[list[Run], list[Run]]:
    """Returns both lists of one session's runs, with each running total reduced to what its invocation spent."""
    stored = [_with_mark(run, found) for run in stored]
    runs = [*stored, *found]
    measured = [index for index, run in enumerate(runs) if run.total_tokens or run.cost_usd]
    order = sorted(measured, key=lambda index: (runs[index].date or UNIX_EPOCH, runs[index].earlier_tokens or 0))

    earlier: list[Run] = []
    for index in (index for index in order if index < len(stored)):
        runs[index] = _as_reported(stored[index], earlier)
        is_part = runs[index] is not stored[index] or stored[index].is_continued
        earlier = [*earlier, stored[index]] if is_part else [stored[index]]

    costs = [runs[index].cost_usd or 0 for index in order if not runs[index].is_continued]
    always_rises = all(first < second for first, second in pairwise(costs))
    earlier = []
    for index in order:
        run = runs[index]
        if earlier and _may_be_total(run) and (always_rises or not _is_unclear(run)):
            run = _own_part(run, earlier)
        earlier = [*earlier, run] if run.is_continued else [run]
        is_unchanged = index < len(stored) and _figures(run) == _figures(stored[index])
        runs[index] = stored[index] if is_unchanged else run
    return runs[: len(stored)], runs[len(stored) :]


def _as_reported(run: Run, earlier: list[Run]) -> Run:
    """Returns the running total at the end of a stored run, if the run is all that was spent since `earlier`."""
    if not earlier:
        return run
    was_split_here = source_notes([run]) and CONTINUED in (run.notes or ())
    # Version 1 split the totals within a job's log, and did not mark the parts.
    was_split_in_log = run.has_agent_id is None and run.run_url == earlier[-1].run_url and _may_be_total(run)
    if not (was_split_here or was_split_in_log or run.earlier_tokens == (_tokens(earlier) or -1)):
        return run
    for part in earlier:
        run = add_spend(run, part, 1)
    run = structs.replace(run, earlier_tokens=0 if run.total_tokens else None).without_note(CONTINUED)
    return run.without_note(_UNCLEAR) if _is_unclear(run) else run


def _with_mark(run: Run, found: list[Run]) -> Run:
    """Version 1 did not mark a running total. Claude Code's version shows one, and so do the session's other files."""
    if run.has_agent_id is not None or run.is_continued or not run.total_tokens or _UNCLEAR in (run.notes or ()):
        return run
    if run.agent == claude.AGENT.name and run.agent_version:
        is_total = not restarts_totals_on_resume(run.agent_version)
    else:
        is_total = any(each.earlier_tokens == 0 for each in found)
    return structs.replace(run, earlier_tokens=0) if is_total else run


def _may_be_total(run: Run) -> bool:
    """A reader marks a running total by its tokens, but a log may give none."""
    if run.total_tokens or run.is_continued:
        return run.earlier_tokens == 0
    is_claude = run.agent == claude.AGENT.name
    return is_claude and not restarts_totals_on_resume(run.agent_version) and _UNCLEAR not in (run.notes or ())


def _is_unclear(run: Run) -> bool:
    """Only Claude Code's version tells whether its cost includes the earlier invocations."""
    return run.earlier_tokens is None and run.agent == claude.AGENT.name and run.agent_version is None


def _own_part(total: Run, earlier: list[Run]) -> Run:
    rest = total
    for part in earlier:
        if not holds_spend_of(rest, part):  # it was resumed from an older state of the session
            break
        rest = add_spend(rest, part, -1)
    if rest is total:
        return structs.replace(total, earlier_tokens=None)
    earlier_tokens = int((total.total_tokens or 0) - (rest.total_tokens or 0))
    rest = structs.replace(rest, earlier_tokens=earlier_tokens or None, cost_by_day=None).with_note(CONTINUED)
    return rest.with_note(_UNCLEAR) if _is_unclear(total) else rest


def _tokens(runs: list[Run]) -> float:
    return sum(run.total_tokens or 0 for run in runs)


def _figures(run: Run) -> tuple[object, ...]:
    return run.cost_usd, run.total_tokens, run.earlier_tokens
