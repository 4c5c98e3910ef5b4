"""What Codex keeps on disk: a rollout for each thread, subagents' included."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field

from ci_bench import spelling
from ci_bench.readers import values
from ci_bench.readers.agents.codex.usage import usage_of
from ci_bench.readers.format import mark_damage
from ci_bench.readers.source import Record, Source
from ci_bench.session import Message, Role, Session, Spend, ToolCall, Usage

_CALLS = ("function_call", "custom_tool_call", "web_search_call", "local_shell_call")
_OUTPUTS = ("function_call_output", "custom_tool_call_output")
_ROLES: dict[str, Role] = {"assistant": "assistant", "user": "user"}
_FAILED = re.compile(r'(?:exited with code|Exit code:|"exit_code":) ?[1-9]|^Script failed')


class Thread(Struct):
    session: Session
    parent: str | None
    root: str | None
    is_subagent: bool
    requests: dict[str, Spend] = field(default_factory=dict)
    steps: list[tuple[Usage, Spend]] = field(default_factory=list)  # older files: each running total and its step
    running: Usage = Usage()
    tools: dict[str, ToolCall] = field(default_factory=dict)
    marks_turns: bool = False


def recognises(record: Record, _: Source) -> bool:
    return record.get("type") == "session_meta" and "payload" in record


def subagent_files(path: Path, thread: Thread) -> Iterator[Path]:
    """Later rollouts that name this thread in their first line."""
    if not any(call.name == "spawn_agent" for call in thread.tools.values()):
        return
    in_day_folder = len(path.parts) > 3 and all(part.isdecimal() for part in path.parts[-4:-1])
    for other in sorted(
        path.parents[3].glob("*/*/*/rollout-*.jsonl") if in_day_folder else path.parent.glob("rollout-*.jsonl")
    ):
        if other.name[:27] >= path.name[:27]:  # the name starts with the time
            with suppress(OSError), other.open(encoding="utf-8", errors="replace") as file:
                if re.search(rf'"parent_thread_id": ?"{re.escape(thread.session.id)}"', file.readline(2**20)):
                    yield other


def read(source: Source) -> Iterator[Thread]:
    thread, own_from, first_time, last_time = None, 0, None, None
    for record in source:
        payload = record.get("payload")
        if not isinstance(payload, dict):
            continue
        if thread is None:
            if record.get("type") == "session_meta":
                thread, own_from = _thread(payload), values.count(payload.get("subagent_history_start_ordinal"))
                first_time = payload.get("timestamp") or record.get("timestamp")
            continue
        last_time = record.get("timestamp")
        # A forked subagent starts with a copy of its parent's lines.
        _add(thread, record, payload, copied=values.count(record.get("ordinal", own_from)) < own_from)
    if thread:
        thread.session.started_at = values.time(first_time)
        thread.session.duration_ms = thread.session.duration_ms or values.elapsed_ms(first_time, last_time)
        mark_damage(thread.session, source)
        yield thread


def _thread(meta: Record) -> Thread:
    session = Session(id=values.name(meta.get("id")) or "unknown", agent="codex", conversations=[[]])
    session.agent_version = values.name(meta.get("cli_version"))
    parent = values.name(
        meta.get("parent_thread_id") or spelling.lookup(meta, "source.subagent.thread_spawn.parent_thread_id")
    )
    return Thread(
        session, parent or values.name(meta.get("forked_from_id")), values.name(meta.get("session_id")), bool(parent)
    )


def _add(thread: Thread, record: Record, payload: Record, copied: bool) -> None:
    session, kind, event = thread.session, record.get("type"), payload.get("type")
    if kind == "turn_context":
        session.model = values.name(payload.get("model")) or session.model
    elif event == "token_count":
        _add_running_total(thread, payload.get("info") or {}, copied)
    elif copied:
        return
    elif kind == "token_usage_record":
        model = values.name(payload.get("model")) or session.model
        key = payload.get("response_id") or f"{session.id}/{len(thread.requests)}"
        thread.requests[key] = Spend(model, usage_of(payload.get("usage") or {}))
    elif kind == "response_item":
        _add_item(thread, payload)
    elif kind == "compacted":
        session.conversations.append([])
    elif event in ("task_started", "turn_aborted"):
        session.outcome, thread.marks_turns = "incomplete", True
    elif event == "task_complete":
        session.outcome = "error" if payload.get("error") else "ok"
        session.duration_ms = (session.duration_ms or 0) + values.count(payload.get("duration_ms"))


def _add_running_total(thread: Thread, info: Record, copied: bool) -> None:
    """Events repeat and `last_token_usage` can be false, so a request is a step in the running total."""
    total = usage_of(info.get("total_token_usage") or {})
    if not total.total or total == thread.running:
        return
    step = total - thread.running if total.total > thread.running.total else total
    last = usage_of(info.get("last_token_usage") or {})
    if thread.parent and not thread.running.total and last.total:
        step = last  # the count may start from the parent's
    thread.running = total
    if not copied and not thread.requests:
        thread.steps.append((total, Spend(thread.session.model, step)))


def _add_item(thread: Thread, item: Record) -> None:
    session, kind = thread.session, item.get("type")
    conversation = session.conversations[-1]
    key = item.get("call_id") or item.get("id") or f"{session.id}/{len(thread.tools)}"
    if kind in _CALLS:
        checksum, length = values.arguments(item.get("arguments") or item.get("input") or item.get("action"))
        thread.tools[key] = ToolCall(values.name(item.get("name")) or kind.removesuffix("_call"), checksum)
        message = Message("assistant", length)
        session.outcome = session.outcome if kind == "web_search_call" else "incomplete"
    elif kind in _OUTPUTS:
        output, call = item.get("output"), thread.tools.get(key)
        if call:
            call.failed = bool(
                _FAILED.search(str(output[0].get("text") if output and isinstance(output, list) else output)[:200])
            )
        message = Message("tool", values.length(output), call.name if call else None)
    elif kind == "message":
        message = Message(_ROLES.get(item.get("role", ""), "system"), values.length(item.get("content")))
        if message.role == "assistant" and not thread.marks_turns:
            session.outcome = "ok"
    else:
        return
    if message.role == "assistant" and conversation and conversation[-1].role == "assistant":
        conversation[-1].length += message.length  # one reply, several items
    else:
        conversation.append(message)
