"""What shows that a record is a step of a log."""

from ci_bench.readers.format import Source
from ci_bench.readers.generic.step_fields import TOKENS, fields_of, normal_name
from ci_bench.readers.values import Record

_PROSE_SUFFIXES = (".md", ".rst", ".html")
_WRAPPERS = ("response", "body", "reply", "result", "message", "completion", "data")
_REPLY_OBJECTS = ("chat.completion", "chat.completion.chunk", "response", "text_completion")
_DEEPEST_REPLY = 2


def recognises(record: Record, source: Source) -> bool:
    if not source.is_meant and source.path and source.path.suffix.lower() in _PROSE_SUFFIXES:
        return False
    step, paths = fields_of(record, source.options.step_fields)
    if any(name in step for name in TOKENS) or ("kind" in step and "tool" in step):
        return True
    reply = reply_in(record)
    if reply and (source.is_meant or "model" in reply[1] or "model" in step):
        return True
    # A shopping list has a cost too, and a test report a duration.
    has_a_bare_cost = normal_name(paths.get("cost_usd", "")) in ("cost", "usd") and "model" not in step
    is_mapped = "cost_usd" in source.options.step_fields
    if "cost_usd" in step and (is_mapped or not has_a_bare_cost):
        return True
    return source.is_meant and ("duration_ms" in step or "cost_usd" in step)


def reply_in(record: Record, depth: int = 0) -> tuple[str, Record] | None:
    """Finds an API's reply, which is the record or is wrapped in it. Returns the prefix of its paths too."""
    if "session_id" in record and record.get("type") in ("assistant", "result"):
        return None  # the stream of an agent that we do not know, whose result repeats its replies' usage
    usage = record.get("usage")
    has_usage = isinstance(usage, dict) and ("input_tokens" in usage or "prompt_tokens" in usage)
    if has_usage or is_marked_as_a_reply(record) or record.get("type") == "message_delta":
        return "", record
    for name in _WRAPPERS:
        wrapped = record.get(name)
        found = reply_in(wrapped, depth + 1) if isinstance(wrapped, dict) and depth < _DEEPEST_REPLY else None
        if found:
            return f"{name}.{found[0]}", found[1]
    return None


def is_marked_as_a_reply(record: Record) -> bool:
    is_anthropics = record.get("type") == "message" and record.get("role") == "assistant" and "model" in record
    return is_anthropics or record.get("object") in _REPLY_OBJECTS
