"""Reads ATIF, the Agent Trajectory Interchange Format.

A trajectory can refer to other files: those of its subagents, and its continuation.
"""

import os
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path, PurePosixPath

from msgspec import structs

from ci_bench.core.parse import lookup
from ci_bench.core.session import Note, Session, Spend, Usage, count_tokens, sum_cost
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, DocumentReader, SessionBuilder, subagent_share
from ci_bench.parsing.grouping import as_subagent, combine_sessions
from ci_bench.parsing.reader import SessionPart
from ci_bench.parsing.totals import is_clearly_more, reconcile_total, subtract
from ci_bench.parsing.usage import anthropic_tiers, find_cache_counts, litellm_usage, parse_cost
from ci_bench.parsing.values import Digest, Record, count

# An agent's name is free text. Only these are kept, so that the agent's own files count as the same session.
_AGENTS = ("claude-code", "codex", "gemini-cli", "opencode", "copilot-cli", "qwen-code", "mini-swe-agent", "openhands")
_MAX_FILE_DEPTH = 200


class Trajectory(SessionPart):
    """Its session has only its own steps."""

    path: Path | None
    total: Spend
    embedded: list["Trajectory"]
    subagent_paths: list[Path]
    continuation_path: Path | None

    def related_files(self, path: Path) -> list[Path]:
        return [each for each in self.references() if os.path.isfile(each)]  # noqa: PTH113 - a name may be too long

    def references(self) -> Iterator[Path]:
        yield from self.subagent_paths
        if self.continuation_path:
            yield self.continuation_path
        for subagent in self.embedded:
            yield from subagent.references()

    @classmethod
    def join(cls, parts: list["Trajectory"]) -> Iterator[Session]:
        referenced = {path for part in parts for path in part.references()}
        joiner = _TrajectoryJoiner(parts)
        # Referenced files come last. They are still unused by then only if the references form a cycle.
        for part in sorted(parts, key=lambda part: part.path in referenced):
            if part.path not in referenced or joiner.take(part.path):
                yield joiner.join(part)


class _TrajectoryJoiner:
    """Joins trajectories with those that they refer to, using each file once."""

    def __init__(self, parts: list[Trajectory]) -> None:
        self._unused = {part.path: part for part in parts if part.path}
        self._available = set(self._unused)

    def take(self, path: Path | None) -> Trajectory | None:
        return self._unused.pop(path, None) if path else None

    def join(self, trajectory: Trajectory, depth: int = 0) -> Session:
        session = self._add_subagents_and_total(trajectory.session, trajectory, depth)
        while trajectory.continuation_path:
            following = self.take(trajectory.continuation_path)
            if following is None:
                return structs.replace(session, outcome="incomplete", notes=session.notes | {"missing_usage"})
            session = self._add_subagents_and_total(_add_continuation(session, following.session), following, depth)
            trajectory = following
        return session

    def _add_subagents_and_total(self, session: Session, trajectory: Trajectory, depth: int) -> Session:
        subagents = list(trajectory.embedded)
        if depth < _MAX_FILE_DEPTH:
            subagents += filter(None, map(self.take, trajectory.subagent_paths))
        for subagent in subagents:
            session = _add_subagent(session, self.join(subagent, depth + 1))
        missing = len(set(trajectory.subagent_paths) - self._available)
        may_lack_requests = bool(missing or session.notes & {"missing_usage", "subagents_missing", "no_usage"})
        spend, notes = _apply_final_metrics(session.spend or [], trajectory, may_lack_requests)

        if missing and count_tokens(spend) == session.usage.total:
            notes.add("subagents_missing")
        if missing:
            session = structs.replace(session, subagents=(session.subagents or 0) + missing, depth=session.depth or 1)
        notes |= session.notes
        if count_tokens(spend):
            notes.discard("no_usage")
        return structs.replace(session, spend=spend, notes=notes)


def _add_continuation(session: Session, following: Session) -> Session:
    joined = combine_sessions(session, [session, structs.replace(following, notes=following.notes - {"no_usage"})])
    if session.started_at and following.started_at:
        offset_ms = round((following.started_at - session.started_at).total_seconds() * 1000)
        joined.duration_ms = max(0, offset_ms) + (following.duration_ms or 0)
    return joined


def _add_subagent(session: Session, subagent: Session) -> Session:
    child = as_subagent(subagent, lane=f"{session.subagents}/", depth=(subagent.depth or 0) + 1)
    joined = combine_sessions(session, [session, child])
    joined.subagents = (joined.subagents or 0) + 1
    if "no_usage" in subagent.notes:
        joined.notes.add("missing_usage")
    return joined


def _apply_final_metrics(
    spend: list[Spend], trajectory: Trajectory, may_lack_requests: bool
) -> tuple[list[Spend], set[Note]]:
    """Producers differ on whether totals include subagents and earlier files, so any figure in between is accepted."""
    own, total = trajectory.session.spend or [], trajectory.total
    other_tokens = count_tokens(spend) - count_tokens(own)
    has_only_totals = total.usage.total > 0 and not count_tokens(own)
    if has_only_totals and other_tokens >= total.usage.total:  # the total is too small to include the others
        return [*spend, total], set()

    if not is_clearly_more(count_tokens(own), total.usage.total) and total.usage.total <= count_tokens(spend):
        total = structs.replace(total, usage=Usage())
    if total.cost and not is_clearly_more(sum_cost(own), total.cost) and total.cost <= sum_cost(spend):
        total = structs.replace(total, cost=None)
    spend, notes = reconcile_total(spend, total, may_lack_requests=may_lack_requests)
    if has_only_totals and other_tokens:  # assume that the total includes the others, which gives a lower bound
        return spend, {"unclear_total"}
    return spend, notes


class AtifReader(DocumentReader):
    def parse_document(self, record: Record, line: int) -> Trajectory:
        path = Path(os.path.normpath(self.source.path.absolute())) if self.source.path else None
        steps = [step for step in values.records(record.get("steps")) if not step.get("is_copied_context")]
        session = _build_session(record, steps)
        embedded = values.records(record.get("subagent_trajectories"))
        embedded_ids = {values.key(each.get("trajectory_id")) for each in embedded} - {None}
        subagent_paths = [
            _resolve_reference(reference.get("trajectory_path"), path)
            for step in steps
            for result in _get_results(step)
            for reference in values.records(result.get("subagent_trajectory_ref"))
            if values.key(reference.get("trajectory_id")) not in embedded_ids
        ]
        if None in subagent_paths:
            session.notes.add("subagents_missing")
        total = _parse_total(values.record(record.get("final_metrics")), session)
        session.spend = session.spend and _undo_running_totals(session.spend, total.usage)
        return Trajectory(
            session,
            path,
            total,
            [self.parse_document(each, line) for each in embedded],
            list(filter(None, subagent_paths)),
            _resolve_reference(record.get("continued_trajectory_ref"), path),
        )


def _undo_running_totals(steps: list[Spend], total: Usage) -> list[Spend]:
    """Steps whose tokens rise each time, and end at the total, are running totals. Each then counts what it adds."""
    last = steps[-1].usage
    if (last.prompt, last.output) != (total.prompt, total.output):
        return steps
    own = steps[:1]
    for earlier, later in pairwise(steps):
        if later.usage.output <= earlier.usage.output or not later.usage.covers(earlier.usage):
            return steps
        own.append(structs.replace(later, usage=later.usage - earlier.usage, cost=subtract(later.cost, earlier.cost)))
    return own


def _resolve_reference(reference: object, referrer: Path | None) -> Path | None:
    """Returns the file that a reference names. If its path would leave the referrer's folder, only its name is used."""
    if not values.name(reference):
        return None
    path = PurePosixPath(str(reference).replace("\\", "/").replace(":", "/"))
    folder = referrer.parent if referrer else Path(os.devnull)
    if path.is_absolute() or ".." in path.parts:
        return folder / path.name
    return folder / path


def _build_session(trajectory: Record, steps: list[Record]) -> Session:
    agent = values.record(trajectory.get("agent"))
    agent_name = next((name for name in _AGENTS if name == agent.get("name")), "atif")
    id = values.name(trajectory.get("session_id")) or values.name(trajectory.get("trajectory_id"))
    builder = SessionBuilder(id or str(Digest().add(trajectory)), agent_name)
    builder.outcome = "ok"
    builder.agent_version, builder.model = values.name(agent.get("version")), values.name(agent.get("model_name"))
    for step in steps:
        _add_step(builder, step)

    session = builder.build()
    session.reported_by = "copy"
    session.notes = _find_usage_gaps(steps, values.record(trajectory.get("final_metrics")), session.usage)
    if not builder.requests and any(map(_may_be_request, steps)):
        session.model_calls = None
    definitions = values.records(agent.get("tool_definitions"))
    if definitions:
        session.loaded_tools = values.tool_names([each.get("function") or each for each in definitions])
    return session


def _add_step(builder: SessionBuilder, step: Record) -> None:
    extra, lane = values.record(step.get("extra")), MAIN_LANE
    if extra.get("is_sidechain"):
        lane = values.key(extra.get("agent_id")) or "subagent"
        builder.add_subagent(lane)
    builder.add_time(step.get("timestamp"))
    metrics, requests = values.record(step.get("metrics")), count(step.get("llm_call_count"))
    if metrics or requests:
        model, cost = values.name(step.get("model_name")) or builder.model, parse_cost(metrics.get("cost_usd"))
        details = values.record(metrics.get("extra"))
        usage = _parse_usage(metrics, details)
        builder.add_request(Spend(model, usage, requests or 1, cost, subagent_share(lane), anthropic_tiers(details)))

    if step.get("source") == "agent":
        builder.add_message("assistant", step.get("message"), lane)
    else:
        builder.add_message("system" if step.get("source") == "system" else "user", step.get("message"), lane)
    for call in values.records(step.get("tool_calls")):
        builder.add_call(call.get("tool_call_id"), call.get("function_name"), call.get("arguments"), lane)
    for result in _get_results(step):
        failed = bool(lookup(result, "extra.tool_result_is_error"))
        builder.add_result(result.get("source_call_id"), result.get("content"), failed=failed)


def _find_usage_gaps(steps: list[Record], totals: Record, usage: Usage) -> set[Note]:
    has_totals = bool(totals.get("total_prompt_tokens"))
    if not (usage.total or has_totals):
        return {"no_usage"}
    notes: set[Note] = set()
    if not has_totals and any(_may_be_request(step) and not lookup(step, "metrics.prompt_tokens") for step in steps):
        notes.add("missing_usage")
    cache_figures = [totals.get("total_cached_tokens"), *(lookup(step, "metrics.cached_tokens") for step in steps)]
    if usage.prompt == usage.input and all(figure is None for figure in cache_figures):
        notes.add("no_cache_figures")
    return notes


def _may_be_request(step: Record) -> bool:
    return step.get("source") == "agent" and step.get("llm_call_count") != 0


def _get_results(step: Record) -> list[Record]:
    return values.records(values.record(step.get("observation")).get("results"))


def _parse_total(totals: Record, session: Session) -> Spend:
    details = {name.removeprefix("total_"): value for name, value in values.record(totals.get("extra")).items()}
    model = session.model or next((item.model for item in session.spend or ()), None)
    usage = _parse_usage(totals, details, prefix="total_")
    return Spend(model, usage, requests=None, cost=parse_cost(totals.get("total_cost_usd")))


def _parse_usage(metrics: Record, details: Record, prefix: str = "") -> Usage:
    """Cache writes have no standard field. Each producer puts them in `extra` (`details`), under its API's name."""
    read, written = find_cache_counts(details)
    standard = {
        "prompt_tokens": metrics.get(f"{prefix}prompt_tokens"),
        "completion_tokens": metrics.get(f"{prefix}completion_tokens"),
        "cache_read_input_tokens": metrics.get(f"{prefix}cached_tokens") or read,
        "cache_creation_input_tokens": written,
    }
    return litellm_usage(details | standard)
