"""`--output-format json`: totals by model and by tool."""

from ci_bench.model.session import Session, Spend, ToolCall, requests_in
from ci_bench.readers import values
from ci_bench.readers.agents.gemini.common import new_session, outcome_of, usage_of, with_tools
from ci_bench.readers.agents.marks import is_gemini_summary
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.values import BadValue, Record, count

_MOST_CALLS = 1_000_000


class SummaryReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._sessions: list[Session] = []

    def add(self, record: Record, line: int) -> None:
        if is_gemini_summary(record, self._source):
            self._sessions.append(_session(record))

    def contents(self, damage: Damage) -> list[Session]:
        return list(self._sessions)


def _session(record: Record) -> Session:
    session = new_session(record.get("session_id"), record)
    session.outcome = outcome_of(record.get("error"))
    if session.outcome == "ok" and _was_stopped_by_a_hook(record.get("warnings")):
        session.outcome, session.stopped_by = "incomplete", "hook"
    stats = values.record(record.get("stats"))
    if not stats:
        return session
    models = values.required_record(stats.get("models"))
    session.spend = [_model_total(model, values.required_record(used)) for model, used in models.items()]
    session.model_calls = requests_in(session.spend) or None
    tools = values.record(stats.get("tools"))
    if not tools:
        return session
    return with_tools(session, _counted_calls(values.record(tools.get("byName"))), count(tools.get("totalCalls")))


def _was_stopped_by_a_hook(warnings: object) -> bool:
    return any(warning.startswith("Agent execution stopped") for warning in values.names(warnings))


def _model_total(model: str, used: Record) -> Spend:
    tokens = values.record(used.get("tokens"))
    prompt = tokens.get("prompt", count(tokens.get("input")) + count(tokens.get("cached")))
    usage = usage_of(tokens, prompt, tokens.get("candidates"))
    subagents = values.record(values.record(used.get("roles")).get("subagent"))
    by_subagents = count(values.record(subagents.get("tokens")).get("total"))
    requests = count(values.record(used.get("api")).get("totalRequests")) or None
    return Spend(model, usage, requests, subagent_share=min(1, by_subagents / (usage.total or 1)))


def _counted_calls(by_name: Record) -> list[ToolCall]:
    calls: list[ToolCall] = []
    for name, entry in by_name.items():
        used = values.required_record(entry)
        total, failures = count(used.get("count")), count(used.get("fail"))
        if len(calls) + total > _MOST_CALLS:
            raise BadValue(f"more than the limit of {_MOST_CALLS:,} tool calls")
        calls += (ToolCall(name, failed=index < failures) for index in range(total))
    return calls
