"""Sessions in, Runs out: the step after which only numbers and names remain."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import structs

from ci_bench import size_limits
from ci_bench.config.thresholds import Price
from ci_bench.errors import InputError
from ci_bench.measuring import signals, waste
from ci_bench.measuring.bill import bill_of
from ci_bench.model.run import Run
from ci_bench.model.session import Session
from ci_bench.readers.joining import Item
from ci_bench.text.escape import clean, clean_name


def runs_of(
    items: Iterable[Item],
    prices: Mapping[str, Price],
    model: str | None = None,
    date: datetime | None = None,
    *,
    task_from_file: bool = False,
) -> list[Run]:
    """`model` and `date` stand in where a file has none."""
    runs = []
    for content, file_stem in items:
        run = content if isinstance(content, Run) else run_of(content, prices, model, date)
        runs.append(with_stand_ins(run, model=model, date=date, task=file_stem if task_from_file else None))
    return runs


def with_stand_ins(run: Run, *, model: str | None = None, date: datetime | None = None, task: str | None = None) -> Run:
    """Fill in the model, the date and the task where the run has none of its own."""
    started_at = run.started_at if run.date else date
    return structs.replace(run, task=run.task or _name(task), model=run.model or _name(model), started_at=started_at)


def run_of(
    session: Session, prices: Mapping[str, Price], model: str | None = None, date: datetime | None = None
) -> Run:
    started_at = session.started_at or date
    bill = bill_of(session, prices, session.model or model, started_at or datetime.now(UTC))
    notes = session.notes | bill.notes
    if session.unread_fields:
        notes.add("unread_fields")
    run = Run(
        id=clean_name(session.id) or "unknown",
        agent=session.agent,
        agent_version=_name(session.agent_version),
        model=_name(bill.main_model),
        started_at=started_at,
        outcome=session.outcome,
        stopped_by=session.stopped_by,
        cost_usd=bill.usd,
        known_cost_usd=bill.known_usd,
        cost_source=bill.source,
        subagent_cost_usd=bill.subagents_usd,
        models=bill.by_model,
        model_calls=session.model_calls,
        duration_ms=session.duration_ms,
        subagents=session.subagents,
        depth=session.depth,
        replay_overhead=waste.replay_overhead(session.conversations),
        largest_output=signals.largest_output(session.conversations),
        notes=sorted(notes) or None,
        first_prompt_tokens=session.first_prompt_tokens,
        price_tier=_name(session.price_tier),
        **_loaded_fields(session),
        **_token_fields(session),
        **_tool_fields(session),
    )
    figures = (run.cost_usd, run.known_cost_usd, run.total_tokens, run.duration_ms, run.complexity)
    if max(figure or 0 for figure in figures) > size_limits.NUMBER:
        raise InputError(f"session {run.id}: its figures add up to more than the limit of 1e15")
    return run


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
    has_only_unnamed_calls = session.unlisted_tool_calls and not calls
    repeated_call = signals.most_repeated(session.tools)
    return {
        "tool_calls": len(session.tools) + session.unlisted_tool_calls,
        "distinct_tools": None if has_only_unnamed_calls else len(calls),
        "tools": {clean(name): count for name, count in calls.most_common(size_limits.BREAKDOWN_ENTRIES)},
        "repeated_call": repeated_call,
        "same_result": signals.most_with_same_result(session.tools) if repeated_call else None,
        "failing_tool": signals.most_failing(session.tools),
    }


def _loaded_fields(session: Session) -> dict[str, Any]:
    """An MCP server can bring hundreds of tools, so those are only counted."""
    if session.loaded_tools is None:
        return {}
    own_tools, tools_by_server = [], Counter(dict.fromkeys(map(_as_in_tool_names, session.mcp_servers), 0))
    for tool in session.loaded_tools:
        if tool.startswith("mcp__"):
            tools_by_server[tool.split("__")[1]] += 1
        else:
            own_tools.append(clean(tool))
    servers = sorted(tools_by_server.items())[: size_limits.LOADED_NAMES]
    return {
        "loaded_tools": sorted(own_tools)[: size_limits.LOADED_NAMES],
        "mcp_servers": {clean(server): count for server, count in servers} or None,
    }


def _as_in_tool_names(server: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", server)


def _name(text: str | None) -> str | None:
    return clean_name(text or "") or None
