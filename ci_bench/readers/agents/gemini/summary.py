"""`--output-format json`: totals by model and by tool."""

from collections.abc import Iterator

from ci_bench.readers import values
from ci_bench.readers.agents.gemini.common import new_session, outcome_of, usage_of, with_tools
from ci_bench.readers.source import Record, Source
from ci_bench.readers.values import count
from ci_bench.session import Session, Spend, ToolCall


def recognises(record: Record, _: Source) -> bool:
    stats = record.get("stats")
    only_an_error = isinstance(record.get("error"), dict) and set(record) == {"session_id", "error"}
    return "type" not in record and ((isinstance(stats, dict) and "models" in stats) or only_an_error)


def read(source: Source) -> Iterator[Session]:
    for record in source:
        if not recognises(record, source):
            continue
        session = new_session(record.get("session_id"), record)
        session.outcome = outcome_of(record.get("error"))
        if stats := record.get("stats"):
            session.spend = [_model_total(model, used) for model, used in stats["models"].items()]
            session.model_calls = sum(spend.requests or 0 for spend in session.spend) or None
            if tools := stats.get("tools"):
                with_tools(session, list(_counted_calls(tools.get("byName") or {})), tools.get("totalCalls"))
        yield session


def _model_total(model: str, used: Record) -> Spend:
    tokens = used.get("tokens") or {}
    prompt = tokens.get("prompt", count(tokens.get("input")) + count(tokens.get("cached")))
    usage = usage_of(tokens, prompt, tokens.get("candidates"))
    by_subagents = count((((used.get("roles") or {}).get("subagent") or {}).get("tokens") or {}).get("total"))
    requests = count((used.get("api") or {}).get("totalRequests")) or None
    return Spend(model, usage, requests, None, min(1, by_subagents / (usage.total or 1)))


def _counted_calls(by_name: Record) -> Iterator[ToolCall]:
    if sum(count(used.get("count")) for used in by_name.values()) > 1_000_000:
        raise values.BadValue("more than the limit of 1,000,000 tool calls")
    for name, used in by_name.items():
        yield from (ToolCall(name, None, index < count(used.get("fail"))) for index in range(count(used.get("count"))))
