"""Claude Code's own telemetry. Its events and its spans have the same names for their figures."""

from ci_bench.model.session import Usage
from ci_bench.readers import values
from ci_bench.readers.telemetry.containers.plain import Event, Signal, Span
from ci_bench.readers.telemetry.conventions import tools
from ci_bench.readers.telemetry.conventions.attributes import name_in
from ci_bench.readers.telemetry.facts import Call, Request, Wrapper
from ci_bench.readers.values import Record, count

_PREFIX = "claude_code."
_MAIN_AGENT = ("sdk", "repl_main_thread", "main")


def wrote(signal: Signal) -> bool:
    return signal.origin.scope.startswith("com.anthropic.claude_code") or signal.name.startswith(_PREFIX)


def kind_of(signal: Span | Event) -> str:
    return (name_in(signal.attributes, "event.name", "span.type") or signal.name).removeprefix(_PREFIX)


def has_failed(signal: Span | Event) -> bool:
    return kind_of(signal) == "api_error" or signal.attributes.get("success") in (False, "false")


def work_in(signal: Span | Event) -> Request | Call | Wrapper | None:
    attributes, kind = signal.attributes, kind_of(signal)
    if kind in ("api_request", "api_error", "llm_request"):
        return _request(attributes)
    if kind in ("interaction", "user_prompt"):
        return Wrapper(is_an_agent=kind == "interaction")
    # A refused call gets no result. In versions that give calls no id, it does.
    is_refused = kind == "tool_decision" and attributes.get("decision") == "reject" and "tool_use_id" in attributes
    if kind in ("tool_result", "tool") or is_refused:
        call = tools.tool_call(attributes.get("tool_name"), attributes.get("tool_input"))
        call.failed = is_refused or has_failed(signal)
        call.lane = name_in(attributes, "agent_id") or ""
        return Call(call, name_in(attributes, "tool_use_id"))
    return None


def _request(attributes: Record) -> Request:
    usage = Usage(
        input=count(attributes.get("input_tokens")),
        output=count(attributes.get("output_tokens")),
        cache_read=count(attributes.get("cache_read_tokens")),
        cache_write=count(attributes.get("cache_creation_tokens")),
        cache_write_1h=count(attributes.get("cache_creation_1h_tokens")),
    )
    request = Request(
        model=model_in(attributes),
        usage=usage if usage.total else None,
        cost=values.amount(attributes.get("cost_usd")),
        tiers=values.tiers(attributes.get("speed")),
    )
    if is_a_subagents(attributes):
        request.purpose = "subagent"
    elif not _query_source(attributes).startswith(_MAIN_AGENT):
        request.purpose = "aside"
    return request


def model_in(attributes: Record) -> str | None:
    """Without the `[1m]` of a long context."""
    return (name_in(attributes, "model") or "").partition("[")[0] or None


def is_a_subagents(attributes: Record) -> bool:
    return "agent_id" in attributes or _query_source(attributes).startswith(("agent", "subagent"))


def _query_source(attributes: Record) -> str:
    return name_in(attributes, "query_source", "query_source_safe") or ""
