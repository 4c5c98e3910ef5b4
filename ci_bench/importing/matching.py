"""Pairs the records of one CI run that describe the same agent run: a log, an artifact, and what the Action saved.

The ledger cannot, since a log often has no session id, and an artifact has no job and often no time.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import Any

from msgspec import Struct, field, structs

from ci_bench.agents import gh_aw
from ci_bench.core.run import UNIX_EPOCH, Run, known_parts
from ci_bench.importing.actions_api import Artifact, CiJob

MADE_UP_ID_PREFIX = "github-"  # of the id that an import gives to a session without one
_SOURCE_NOTE = "imported:"
_LOG_NOTE, _ARTIFACT_NOTE = f"{_SOURCE_NOTE}job/", f"{_SOURCE_NOTE}artifact/"


class FoundSession(Struct, eq=False):
    """One session of a CI run."""

    runs: list[Run]  # a resumed session has one for each invocation
    has_own_id: bool  # the agent's id, which every record of the session would share
    sources: set[str]  # see `source_note`
    jobs: list[CiJob]  # it ran in one of these
    job_is_known: bool  # if not, `jobs` are only the candidates
    position: int = 0  # among the `count` sessions of its agent in the job
    count: int = 1
    replaces: list[Run] = field(default_factory=list)  # stored runs that have no figures

    @property
    def first(self) -> Run:
        return self.runs[0]

    @property
    def has_figures(self) -> bool:
        return any(map(has_figures, self.runs))


def has_figures(run: Run) -> bool:
    return bool(not run.is_unpriced or run.known_part("cost_usd") or run.known_part("total_tokens"))


def source_note(source: CiJob | Artifact) -> str:
    """Returns the note that marks a run as imported from this source, so that the source is not downloaded again."""
    return f"{_LOG_NOTE if isinstance(source, CiJob) else _ARTIFACT_NOTE}{source.id}"


def source_notes(runs: Iterable[Run]) -> set[str]:
    return {note for run in runs for note in run.notes or () if note.startswith(_SOURCE_NOTE)}


def attempts_at(time: datetime | None, jobs: list[CiJob]) -> list[CiJob]:
    """Returns each job's latest attempt that had started by then, or else its first. Without a time, all attempts."""
    if time is None:
        return jobs

    def is_current(job: CiJob) -> bool:
        starts = [other.started_at or UNIX_EPOCH for other in jobs if other.name == job.name]
        return (job.started_at or UNIX_EPOCH) == max((each for each in starts if each <= time), default=min(starts))

    return list(filter(is_current, jobs))


def merge_sessions(earlier: list[FoundSession], later: list[FoundSession]) -> list[FoundSession]:
    """Joins two lists. A session that is in both is kept once."""
    matches = match_sessions(later, earlier)
    combined = {old: combine(old, new) for new, old in matches.items()}
    return [combined.get(old, old) for old in earlier] + [new for new in later if new not in matches]


def combine(earlier: FoundSession, later: FoundSession) -> FoundSession:
    """Takes the more complete figures. The earlier record's job wins if it is known, as it is for a log."""

    def completeness(session: FoundSession) -> tuple[bool, float, float, int]:
        runs = session.runs
        has_whole_cost = all(run.cost_usd is not None and not run.is_lower_bound for run in runs)
        known_fields = sum(value is not None for value in structs.astuple(session.first))
        return has_whole_cost, _total(runs, "total_tokens"), round(_total(runs, "cost_usd"), 6), known_fields

    id_source = later if later.has_own_id and not earlier.has_own_id else earlier
    id: dict[str, Any] = {"id": id_source.first.id, "has_agent_id": id_source.first.has_agent_id}
    return structs.replace(
        earlier if earlier.job_is_known else later,
        runs=[structs.replace(run, **id) for run in max(earlier, later, key=completeness).runs],
        has_own_id=id_source.has_own_id,
        sources=earlier.sources | later.sources,
    )


def match_sessions(sessions: list[FoundSession], others: list[FoundSession]) -> dict[FoundSession, FoundSession]:
    """Pairs each session with its record among `others`, if any: by id, then by ever weaker evidence."""
    tests: list[Callable[[FoundSession, FoundSession], bool]] = [
        lambda one, other: _share_job(one, other) and same_figures(one.runs, other.runs),
        lambda one, other: same_figures(one.runs, other.runs),
        lambda one, other: _share_job(one, other) and one.job_is_known and other.job_is_known,
        lambda one, other: _share_job(one, other) and not _has_exact_costs(one.runs + other.runs),
    ]
    by_id: dict[str, list[FoundSession]] = defaultdict(list)
    for other in others:
        by_id[other.first.id].append(other)
    matches = {}
    for session in sessions:
        same = [other for other in by_id[session.first.id] if not _is_resumed_elsewhere(session, other)]
        if same:
            matches[session] = max(same, key=lambda other: _share_job(session, other))
    matched = set(matches.values())
    unmatched = [other for other in others if other not in matched]
    for test in tests:
        for session in (each for each in sessions if each not in matches):
            for other in unmatched:
                if _can_match(session, other) and test(session, other):
                    matches[session] = other
                    unmatched.remove(other)
                    break
    return matches


def _is_resumed_elsewhere(one: FoundSession, other: FoundSession) -> bool:
    """Whether two records with one id are of different jobs or attempts, each of which spent something."""
    if _share_job(one, other) or not (one.job_is_known and other.job_is_known):
        return False
    if _has_source(one, _LOG_NOTE) and _has_source(other, _LOG_NOTE):
        # A later attempt lists a job that it did not repeat under a new id, with the same times.
        return not any(ours.is_listed_again_as(theirs) for ours in one.jobs for theirs in other.jobs)
    return not same_figures(one.runs, other.runs)


def _can_match(one: FoundSession, other: FoundSession) -> bool:
    agents = {one.first.agent, other.first.agent} - {None}
    if gh_aw.AGENT.name in agents:  # its proxy's log describes another agent's session, under an id of its own
        return _share_job(one, other) and one.sources.isdisjoint(other.sources)
    if len(agents) > 1:
        return False
    # A run without figures gives way to a file under any other id, unless that id is the agent's too.
    are_both_agents = one.first.is_agent_session and other.first.is_agent_session
    if one.has_own_id and other.has_own_id and (are_both_agents or (one.has_figures and other.has_figures)):
        return False
    return not any(_has_source(one, kind) and _has_source(other, kind) for kind in (_LOG_NOTE, _ARTIFACT_NOTE))


def _has_source(session: FoundSession, kind: str) -> bool:
    return any(source.startswith(kind) for source in session.sources)


def _share_job(one: FoundSession, other: FoundSession) -> bool:
    return not set(one.jobs).isdisjoint(other.jobs) or not (one.jobs or other.jobs)


def same_figures(runs: list[Run], others: list[Run]) -> bool:
    pairs = ((_total(runs, metric), _total(others, metric)) for metric in ("cost_usd", "total_tokens"))
    return any(ours and math.isclose(ours, theirs, abs_tol=1e-9) for ours, theirs in pairs)


def _has_exact_costs(runs: list[Run]) -> bool:
    """A partial cost, or one from a price list, can differ from the agent's own total for the same session."""
    return all(run.cost_source == "agent" and not run.is_lower_bound for run in runs)


def _total(runs: list[Run], metric: str) -> float:
    return sum(known_parts(runs, metric))
