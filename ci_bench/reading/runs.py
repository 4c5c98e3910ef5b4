"""Converts Sessions to Runs, which hold only numbers and names.

A Run also keeps signs of waste, such as repeated calls, so that a rise in cost can be explained without the session.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import structs

from ci_bench.config.thresholds import Price
from ci_bench.core import size_limits
from ci_bench.core.errors import InputError
from ci_bench.core.loops import LoopFinder
from ci_bench.core.run import DIGEST_ID_PREFIX, CallStreak, Run, ToolOutput
from ci_bench.core.session import Message, Session, ToolCall
from ci_bench.core.text import clean_name, model_name, tool_name, version_or_none
from ci_bench.reading.disagreement import price_by_believable_cost
from ci_bench.reading.joining import JoinedItem
from ci_bench.reading.pricing import price_run
from ci_bench.reading.waste_index import replay_overhead

_MIN_STREAK = 3


def build_runs(
    items: Iterable[JoinedItem],
    prices: Mapping[str, Price],
    model: str | None = None,
    date: datetime | None = None,
    *,
    task_from_file: bool = False,
) -> list[Run]:
    """`model` and `date` are defaults for files that give none."""
    runs = []
    for content, file_stem in items:
        run = content if isinstance(content, Run) else build_run(content, prices, model, date)
        run = apply_defaults(run, model=model, date=date, task=file_stem if task_from_file else None)
        runs.append(price_run(run, prices) if isinstance(content, Run) else run)
    return runs


def apply_defaults(run: Run, *, model: str | None = None, date: datetime | None = None, task: str | None = None) -> Run:
    """Fills in the model, the date and the task where the run has none of its own."""
    started_at = run.started_at if run.date else date
    return structs.replace(
        run, task=run.task or _clean_or_none(task), model=run.model or _clean_or_none(model), started_at=started_at
    )


def build_run(
    session: Session, prices: Mapping[str, Price], model: str | None = None, date: datetime | None = None
) -> Run:
    """Prices the session and reduces it to a Run."""
    times = [item.time for item in session.spend or () if item.time]
    started_at = session.started_at or min(times, default=date)
    bill = price_by_believable_cost(session, prices, session.model or model, started_at or datetime.now(UTC))
    ended_at = session.ended_at if session.started_at else None
    if bill.by_day:
        ended_at = max([*times, ended_at] if ended_at else times)
    notes = session.notes | bill.notes
    if session.unread_fields:
        notes.add("unread_fields")
    run = Run(
        id=clean_name(session.id) or "unknown",
        has_agent_id=_has_agent_id(session),
        series=_clean_or_none(session.series),
        agent=session.agent,
        agent_version=version_or_none(session.agent_version),
        model=model_name(bill.main_model) if bill.main_model else None,
        started_at=started_at,
        ended_at=ended_at,
        earlier_tokens=session.earlier_tokens,
        outcome=session.outcome,
        passed=session.passed,
        stopped_by=session.stopped_by,
        cost_usd=bill.usd,
        known_cost_usd=bill.known_usd,
        cost_source=bill.source,
        cost_by_day=bill.by_day,
        subagent_cost_usd=bill.subagents_usd,
        models=bill.by_model,
        model_calls=session.model_calls,
        duration_ms=session.duration_ms,
        subagents=session.subagents,
        depth=session.depth,
        replay_overhead=replay_overhead(session.conversations),
        largest_output=_find_largest_output(session.conversations),
        notes=sorted(notes) or None,
        first_prompt_tokens=session.first_prompt_tokens,
        price_tier=_clean_or_none(session.price_tier),
        **_loaded_tool_fields(session),
        **_token_fields(session),
        **_tool_fields(session),
    )
    figures = (run.total_tokens, run.duration_ms, run.complexity)
    if max(figure or 0 for figure in figures) > size_limits.NUMBER:
        raise InputError(f"session {run.id}: its figures add up to more than the limit of 1e15; check its file")
    return run


def _has_agent_id(session: Session) -> bool:
    """A digest identifies a session only if it is made from the session's start, as that of Copilot's usage file is."""
    is_undated_digest = session.id.startswith(DIGEST_ID_PREFIX) and not session.started_at
    is_made_up = session.id_is_digest or is_undated_digest or session.id == "unknown"
    return session.agent is not None and not is_made_up


def _token_fields(session: Session) -> dict[str, Any]:
    usage = session.usage
    if not usage.total and not session.zero_is_real:
        return {}
    if session.has_only_output:
        return {"output_tokens": usage.output}
    return {
        "input_tokens": usage.input,
        "output_tokens": usage.output,
        "cache_read_tokens": usage.cache_read,
        "cache_write_tokens": usage.cache_write,
    }


def _tool_fields(session: Session) -> dict[str, Any]:
    if session.tools is None:
        return {}
    calls = Counter(call.name for call in session.tools)
    stored_calls = Counter[str]()
    for name, count in calls.items():
        stored_calls[tool_name(name)] += count
    has_only_unnamed_calls = session.unlisted_tool_calls and not calls
    repeated_call, same_result = _find_repeats(session.tools)
    return {
        "tool_calls": len(session.tools) + session.unlisted_tool_calls,
        "distinct_tools": None if has_only_unnamed_calls else len(calls),
        "tools": dict(stored_calls.most_common(size_limits.BREAKDOWN_ENTRIES)),
        "repeated_call": repeated_call,
        "same_result": same_result,
        "failing_tool": _find_failing_tool(session.tools),
    }


def _loaded_tool_fields(session: Session) -> dict[str, Any]:
    """An MCP server can bring hundreds of tools, so those are only counted."""
    if session.loaded_tools is None:
        return {}
    own_tools, tools_by_server = set(), Counter[str]()
    for tool in session.loaded_tools:
        if tool.startswith("mcp__"):
            tools_by_server[tool_name(tool.split("__")[1])] += 1
        else:
            own_tools.add(tool_name(tool))
    for server in session.mcp_servers:
        if _normalize_server_name(server) not in tools_by_server:
            tools_by_server[_normalize_server_name(tool_name(server))] += 0
    servers = sorted(tools_by_server.items())[: size_limits.LOADED_NAMES]
    return {
        "loaded_tools": sorted(own_tools)[: size_limits.LOADED_NAMES],
        "mcp_servers": dict(servers) or None,
    }


def _normalize_server_name(server: str) -> str:
    """Returns the name as it is spelt within the names of the server's tools."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", server)


def _clean_or_none(text: str | None) -> str | None:
    return clean_name(text or "") or None


def _find_repeats(calls: list[ToolCall]) -> tuple[CallStreak | None, CallStreak | None]:
    """Returns the call that was made most often with the same arguments, and the longest loop with known results.

    If no result is known, the check has only the first to go by, so that is the longest loop of equal arguments.
    """
    comparable = [call for call in calls if call.arguments is not None]
    most_made = _find_streak(comparable, comparable, lambda call: (call.name, call.arguments))
    if most_made is None:
        return None, None
    has_results = any(call.result is not None for call in comparable)
    finders, longest = defaultdict[str, LoopFinder](LoopFinder), CallStreak("", 0, 0)
    for call in calls:
        loop = finders[call.lane].add(call)
        if loop.calls > longest.calls and (call.result is not None or not has_results):
            longest = loop
    longest = structs.replace(longest, tool=tool_name(longest.tool))
    if has_results:
        return most_made, longest
    return longest if longest.calls >= _MIN_STREAK else None, None


def _find_failing_tool(calls: list[ToolCall]) -> CallStreak | None:
    """Returns the tool that failed most often, whatever its arguments."""
    return _find_streak(calls, [call for call in calls if call.failed], lambda call: call.name)


def _find_streak(
    calls: list[ToolCall], counted: list[ToolCall], key: Callable[[ToolCall], Hashable]
) -> CallStreak | None:
    """Finds the most common key in `counted`, and describes all of the `calls` that have it."""
    for common_key, count in Counter(map(key, counted)).most_common(1):
        if count >= _MIN_STREAK:
            streak = [call for call in calls if key(call) == common_key]
            return CallStreak(tool_name(streak[0].name), len(streak), sum(call.failed for call in streak))
    return None


def _find_largest_output(conversations: list[list[Message]]) -> ToolOutput | None:
    """Returns the tool with the most output. A result counts once for every reply that had it in its context."""
    returned, replayed = Counter[str](), Counter[str]()
    for conversation in conversations:
        later_replies = 0
        for message in reversed(conversation):
            if message.role == "assistant":
                later_replies += 1
            elif message.role == "tool" and message.tool:
                returned[message.tool] += message.length
                replayed[message.tool] += message.length * later_replies
    for tool, length in replayed.most_common(1):
        if length:
            return ToolOutput(tool_name(tool), returned[tool] // 4, length // 4)
    return None
