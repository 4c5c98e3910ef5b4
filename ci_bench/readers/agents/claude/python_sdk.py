"""The Python Agent SDK's messages, saved as JSON. They are the stream's events, laid out as the SDK's classes are."""

from ci_bench.model.session import Session
from ci_bench.readers import values
from ci_bench.readers.agents.claude.stream import StreamReader
from ci_bench.readers.agents.marks import fields_of_sdk_message, kind_of_sdk_message
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.values import Record


class SdkReader:
    """Some versions name the session only in the result, so the messages before it wait for that."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._streams = StreamReader(source)
        self._waiting: list[tuple[Record, int]] = []
        self._session_id: object = None

    def add(self, record: Record, line: int) -> None:
        event = _as_an_event(record)
        self._waiting.append((event, line))
        self._session_id = event.get("session_id") or self._session_id
        if self._session_id or event["type"] == "result":
            for waiting, its_line in self._waiting:
                self._streams.add(waiting | {"session_id": self._session_id}, its_line)
            self._waiting = []
        if event["type"] == "result":
            self._session_id = None

    def contents(self, damage: Damage) -> list[Session]:
        if not any(event["type"] == "assistant" for event, _ in self._waiting):
            return self._streams.contents(damage)
        unfinished = StreamReader(self._source)
        for event, line in self._waiting:
            unfinished.add(event, line)
        return self._streams.contents(Damage()) + unfinished.contents(damage)


def _as_an_event(record: Record) -> Record:
    kind, record = kind_of_sdk_message(record), fields_of_sdk_message(record)
    event = record | {"type": kind}
    if kind == "system":
        return values.record(record.get("data")) | event
    if kind == "result":
        return event | {"modelUsage": record.get("model_usage") or record.get("modelUsage")}
    content = record.get("content")
    if isinstance(content, list):
        content = [_with_its_type(block) for block in values.records(content)]
    # Each block is a message of its own. Without ids, their usage shows which ones are one reply.
    id = record.get("message_id") or (record.get("usage") and "unnamed")
    return event | {"message": record | {"id": id, "content": content}}


def _with_its_type(block: Record) -> Record:
    if "tool_use_id" in block:
        return block | {"type": "tool_result"}
    if "name" in block and "input" in block:
        return block | {"type": "tool_use"}
    return block
