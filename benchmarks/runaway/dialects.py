"""A tool call or a closing text, as each maker's API sends it. Only what the agents insist on is filled in."""

import json
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

Json = dict[str, Any]


class Reply(NamedTuple):
    model: str
    tokens_in: int
    tokens_out: int
    text: str = "Done."
    tool: str | None = None
    arguments: Json | str = ""


def _id(prefix: str) -> str:
    return f"{prefix}_{uuid.uuid4().hex[:20]}"


def anthropic_message(reply: Reply) -> Json:
    usage = {"input_tokens": reply.tokens_in, "output_tokens": reply.tokens_out}
    content = [{"type": "text", "text": reply.text}]
    message = {"id": _id("msg"), "type": "message", "role": "assistant", "model": reply.model}
    return {**message, "content": content, "stop_reason": "end_turn", "usage": usage}


def anthropic_events(reply: Reply) -> Iterator[Json]:
    whole = anthropic_message(reply)
    block: Json = {"type": "text", "text": ""}
    delta, reason = {"type": "text_delta", "text": reply.text}, "end_turn"
    if reply.tool:
        block = {"type": "tool_use", "id": _id("toolu"), "name": reply.tool, "input": {}}
        delta, reason = {"type": "input_json_delta", "partial_json": json.dumps(reply.arguments)}, "tool_use"
    placeholder = whole["usage"] | {"output_tokens": 1}
    yield {"type": "message_start", "message": whole | {"content": [], "stop_reason": None, "usage": placeholder}}
    yield {"type": "content_block_start", "index": 0, "content_block": block}
    yield {"type": "content_block_delta", "index": 0, "delta": delta}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": whole["usage"]}
    yield {"type": "message_stop"}


def openai_events(reply: Reply) -> Iterator[Json]:
    text = [{"type": "output_text", "text": reply.text}]
    item: Json = {"type": "message", "id": _id("msg"), "role": "assistant", "content": text}
    if reply.tool:
        namespace, _, name = reply.tool.rpartition(".")
        item = {"name": name, "call_id": _id("call"), "status": "completed"}
        item |= {"namespace": namespace} if namespace else {}
        if isinstance(reply.arguments, str):
            item |= {"type": "custom_tool_call", "id": _id("ctc"), "input": reply.arguments}
        else:
            item |= {"type": "function_call", "id": _id("fc"), "arguments": json.dumps(reply.arguments)}
    response = {"id": _id("resp"), "model": reply.model}
    usage = {"input_tokens": reply.tokens_in, "output_tokens": reply.tokens_out}
    usage["total_tokens"] = reply.tokens_in + reply.tokens_out
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.added", "output_index": 0, "item": item}
    yield {"type": "response.output_item.done", "output_index": 0, "item": item}
    yield {"type": "response.completed", "response": response | {"status": "completed", "usage": usage}}


def gemini_message(reply: Reply) -> Json:
    part: Json = {"text": reply.text}
    if reply.tool:
        part = {"functionCall": {"name": reply.tool, "args": reply.arguments}, "thoughtSignature": "c2ln"}
    usage = {"promptTokenCount": reply.tokens_in, "candidatesTokenCount": reply.tokens_out}
    usage["totalTokenCount"] = reply.tokens_in + reply.tokens_out
    candidate = {"content": {"role": "model", "parts": [part]}, "index": 0, "finishReason": "STOP"}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": reply.model, "responseId": _id("r")}
