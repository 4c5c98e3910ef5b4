"""One session can show in a log, in an artifact and in the history. This tells which records are of the same one."""

import math
from collections.abc import Callable

from msgspec import Struct, structs

from ci_bench.github.past.actions import Artifact, Job
from ci_bench.model.run import Run, known_parts

_SOURCE_NOTE = "imported:"
_FROM_A_LOG, _FROM_AN_ARTIFACT = f"{_SOURCE_NOTE}job/", f"{_SOURCE_NOTE}artifact/"
PROXY = "gh-aw"  # its log tells of another agent's session, under an id of its own


class Find(Struct, kw_only=True, eq=False):
    """One session of a CI run."""

    runs: list[Run]  # a resumed session has one for each invocation
    has_own_id: bool  # the agent's, which every record of the session would have
    sources: set[str]  # see `source_note`
    jobs: list[Job]  # it ran in one of these
    is_placed: bool = True  # else they are merely all that it could be
    position: int = 0  # among the `count` sessions of its agent in the job
    count: int = 1

    @property
    def first(self) -> Run:
        return self.runs[0]

    def total(self, metric: str) -> float:
        return sum(known_parts(self.runs, metric))


def source_note(source: Job | Artifact) -> str:
    """An imported run has these among its notes, so that nothing is downloaded for it again."""
    return f"{_FROM_A_LOG if isinstance(source, Job) else _FROM_AN_ARTIFACT}{source.id}"


def sources_of(run: Run) -> set[str]:
    return {note for note in run.notes or () if note.startswith(_SOURCE_NOTE)}


def merged(finds: list[Find], more: list[Find]) -> list[Find]:
    twins = paired(more, finds)
    fuller = {twin: _fuller(twin, find) for find, twin in twins.items()}
    return [fuller.get(find, find) for find in finds] + [find for find in more if find not in twins]


def paired(finds: list[Find], others: list[Find]) -> dict[Find, Find]:
    """For each find, the other record of its session. Each stands for one find at most, and sure signs go first."""
    signs: list[Callable[[Find, Find], bool]] = [
        lambda one, other: _share_a_job(one, other) and have_the_same_figures(one, other),
        have_the_same_figures,
        lambda one, other: _share_a_job(one, other) and one.is_placed and other.is_placed,
        lambda one, other: _share_a_job(one, other) and not _state_other_costs(one, other),
    ]
    by_id = {other.first.id: other for other in others}
    twins = {find: by_id[find.first.id] for find in finds if find.first.id in by_id}
    for sign in signs:
        for find in (find for find in finds if find not in twins):
            free = (other for other in others if other not in twins.values() and _may_be_one(find, other))
            twin = next((other for other in free if sign(find, other)), None)
            if twin:
                twins[find] = twin
    return twins


def have_the_same_figures(one: Find, other: Find) -> bool:
    figures = ((one.total(metric), other.total(metric)) for metric in ("cost_usd", "total_tokens"))
    return any(ours and math.isclose(ours, theirs, abs_tol=1e-9) for ours, theirs in figures)


def _may_be_one(one: Find, other: Find) -> bool:
    agents = {one.first.agent, other.first.agent} - {None}
    if PROXY in agents:
        return _share_a_job(one, other) and one.sources.isdisjoint(other.sources)
    if len(agents) > 1 or (one.has_own_id and other.has_own_id):
        return False
    return not any(_comes_from(kind, one) and _comes_from(kind, other) for kind in (_FROM_A_LOG, _FROM_AN_ARTIFACT))


def _comes_from(kind: str, find: Find) -> bool:
    return any(source.startswith(kind) for source in find.sources)


def _share_a_job(one: Find, other: Find) -> bool:
    return not set(one.jobs).isdisjoint(other.jobs) or not (one.jobs or other.jobs)


def _state_other_costs(one: Find, other: Find) -> bool:
    """A cost from a price list, or a part of one, can differ from the agent's own total."""
    return all(run.cost_source == "agent" and not run.is_lower_bound for run in one.runs + other.runs)


def _fuller(earlier: Find, later: Find) -> Find:
    """The earlier one keeps its place if it is sure of it: logs are read first, and they know their job."""

    def fullness(find: Find) -> tuple[bool, float, float, int]:
        has_the_whole_cost = all(run.cost_usd is not None and not run.is_lower_bound for run in find.runs)
        details = sum(value is not None for value in structs.astuple(find.first))
        return has_the_whole_cost, find.total("total_tokens"), round(find.total("cost_usd"), 6), details

    runs = max(earlier, later, key=fullness).runs
    named = later if later.has_own_id and not earlier.has_own_id else earlier
    return structs.replace(
        earlier if earlier.is_placed else later,
        runs=[structs.replace(run, id=named.first.id) for run in runs],
        has_own_id=named.has_own_id,
        sources=earlier.sources | later.sources,
    )
