"""The rules for the agents that export telemetry themselves.

Claude Code has its own attribute names. Copilot CLI follows the GenAI conventions, and needs only to be identified.
"""

from ci_bench.agents import claude, copilot
from ci_bench.core.session import Note, Session, Usage
from ci_bench.parsing import values
from ci_bench.parsing.usage import get_counts
from ci_bench.parsing.values import Record
from ci_bench.reading.otel import COPILOT_SCOPE
from ci_bench.reading.otel.conventions import copy_span_context, first_string, parse_tool_call
from ci_bench.reading.otel.operations import AgentSpan, ModelRequest, Operation, ToolExecution
from ci_bench.reading.otel.signals import Signal, Span

CLAUDE_CODE = claude.AGENT.name
COPILOT = copilot.AGENT.name
NOTES_BY_AGENT: dict[str | None, set[Note]] = {COPILOT: {"copilot_cost"}}

_CLAUDE_PREFIX = "claude_code."
_CLAUDE_MAIN_AGENT = ("sdk", "repl_main_thread", "main")
_CLAUDE_USAGE_FIELDS = (
    *("input_tokens", "output_tokens"),
    *("cache_read_tokens", "cache_creation_tokens", "cache_creation_1h_tokens"),
)


def identify_session(signal: Signal) -> tuple[str | None, str | None]:
    """Returns the agent that emitted a signal, and its session id if that is on every signal."""
    resource = signal.scope.resource
    if signal.scope.name.startswith("com.anthropic.claude_code") or signal.name.startswith(_CLAUDE_PREFIX):
        return CLAUDE_CODE, first_string(signal.attributes, "session.id") or first_string(resource, "session.id")
    if signal.scope.name == COPILOT_SCOPE or resource.get("service.name") == "github-copilot":
        return COPILOT, None
    return None, None


def find_conversation_id(agent: str | None, span: Span) -> str | None:
    """Returns Copilot's session id. It is only on some spans of each trace, and never on metrics."""
    if agent != COPILOT or span.is_log:
        return None
    return first_string(span.attributes, "gen_ai.conversation.id")


def parse_claude_operation(span: Span) -> Operation | None:
    """Claude Code's log records and its spans use the same attribute names."""
    attributes = span.attributes
    kind = (first_string(attributes, "event.name", "span.type") or span.name).removeprefix(_CLAUDE_PREFIX)
    failed = kind == "api_error" or attributes.get("success") in (False, "false")
    # A rejected call gets no result, except in versions that give calls no id.
    is_rejected = kind == "tool_decision" and attributes.get("decision") == "reject" and "tool_use_id" in attributes

    operation: Operation
    if kind in ("api_request", "api_error", "llm_request"):
        operation = _parse_claude_request(attributes)
    elif kind in ("interaction", "user_prompt"):
        operation = AgentSpan(is_invocation=kind == "interaction")
    elif kind in ("tool_result", "tool") or is_rejected:
        call = parse_tool_call(attributes.get("tool_name"), attributes.get("tool_input"))
        call.failed, call.lane = is_rejected or failed, first_string(attributes, "agent_id") or ""
        operation = ToolExecution(call=call, call_id=first_string(attributes, "tool_use_id"))
    elif span.is_log:
        return None
    else:
        operation = Operation(sets_parent_status=kind == "tool.execution")
    copy_span_context(span, operation)
    operation.failed |= failed
    operation.expects_agent_span = True
    return operation


def _parse_claude_request(attributes: Record) -> ModelRequest:
    usage = Usage(*get_counts(attributes, *_CLAUDE_USAGE_FIELDS))
    request = ModelRequest(
        model=claude_model(attributes),
        usage=usage if usage.total else None,
        cost=values.amount(attributes.get("cost_usd")),
        tiers=values.tiers(attributes.get("speed")),
    )
    if is_claude_subagent(attributes):
        request.purpose = "subagent"
    elif not _claude_query_source(attributes).startswith(_CLAUDE_MAIN_AGENT):
        request.purpose = "auxiliary"
    return request


def claude_model(attributes: Record) -> str | None:
    """Returns the model's name without the `[1m]` of a long context."""
    return (first_string(attributes, "model") or "").partition("[")[0] or None


def is_claude_subagent(attributes: Record) -> bool:
    return "agent_id" in attributes or _claude_query_source(attributes).startswith(("agent", "subagent"))


def _claude_query_source(attributes: Record) -> str:
    return first_string(attributes, "query_source", "query_source_safe") or ""


def choose_claude_requests(requests: list[ModelRequest]) -> list[ModelRequest]:
    """Returns the log records or the spans, whichever have more tokens. Each kind covers the whole run."""
    logs, spans = [each for each in requests if each.is_log], [each for each in requests if not each.is_log]
    return max(logs, spans, key=lambda kind: sum(each.usage.total for each in kind if each.usage))


def count_claude_subagents(session: Session, requests: list[ModelRequest]) -> None:
    """Counts the calls that start a subagent, since log records are not nested as spans are."""
    launches = [call for call in session.tools or () if call.name in claude.SUBAGENT_TOOLS and not call.failed]
    has_subagent = any(each.purpose == "subagent" for each in requests)
    session.subagents = max(len(launches), int(has_subagent))
    session.depth = None if any(call.lane for call in launches) else min(session.subagents, 1)
