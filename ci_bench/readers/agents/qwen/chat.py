"""What Qwen Code keeps on disk. Its telemetry records cover every request, the subagents' too."""

from collections import Counter
from collections.abc import Iterable

from ci_bench.model.session import Session, Spend, Usage, first_prompt_of
from ci_bench.readers import values
from ci_bench.readers.agents.overlap import Overlapping
from ci_bench.readers.agents.qwen.usage import AGENT, SUBAGENT_TOOLS, usage_of
from ci_bench.readers.agents.work import MAIN, Work, share_of
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.values import Digest, Record

_IN_TELEMETRY = ("input_token_count", "output_token_count", "cached_content_token_count", "total_token_count")
_IN_A_REPLY = ("promptTokenCount", "candidatesTokenCount", "cachedContentTokenCount", "totalTokenCount")


class QwenChat(Overlapping):
    """A fork starts with a copy of its parent's records."""

    is_a_subagents: bool

    @classmethod
    def join(cls, parts: list["QwenChat"]) -> Iterable[Session]:
        """A subagent's own file only repeats what its session's chat has."""
        with_a_chat = {part.session.id for part in parts if not part.is_a_subagents}
        return super().join([part for part in parts if not part.is_a_subagents or part.session.id not in with_a_chat])


class ChatReader:
    def __init__(self, source: Source) -> None:
        self._chats: dict[tuple[str, bool], _Chat] = {}

    def add(self, record: Record, line: int) -> None:
        key = (values.key(record.get("sessionId")) or "unknown", bool(record.get("isSidechain")))
        if key not in self._chats:
            self._chats[key] = _Chat()
        self._chats[key].add(record)

    def contents(self, damage: Damage) -> list[QwenChat]:
        sessions = damage.noted_in_last([chat.session(id) for (id, _), chat in self._chats.items()])
        return [
            QwenChat(session, chat.work.requests, chat.work.calls, is_a_subagents)
            for session, ((_, is_a_subagents), chat) in zip(sessions, self._chats.items(), strict=True)
        ]


class _Chat:
    def __init__(self) -> None:
        self.work = Work(AGENT)
        self._seen: set[str] = set()
        self._replies: list[Spend] = []
        # A request has a telemetry record and a reply, in either order. These have shown only one of the two so far.
        self._only_in_telemetry = Counter[Usage]()
        self._only_in_a_reply: dict[Usage, str] = {}  # with the request's key

    def session(self, id: str) -> Session:
        session = self.work.session(id)
        # The first request in the telemetry can be one on the side, as for a title.
        session.first_prompt_tokens = first_prompt_of(self._replies) or session.first_prompt_tokens
        if session.subagents and not any(request.subagent_share for request in session.spend or ()):
            session.notes.add("subagents_missing")
        return session

    def add(self, record: Record) -> None:
        key = values.key(record.get("uuid")) or str(Digest().add(record))
        if key in self._seen:
            return
        self._seen.add(key)
        work, kind = self.work, record.get("type")
        work.add_time(record.get("timestamp"))
        work.agent_version = values.name(record.get("version")) or work.agent_version
        parts = values.records(values.record(record.get("message")).get("parts"))
        if kind == "user":
            work.outcome = "incomplete"
            work.add_message("user", parts)
        elif kind == "assistant":
            self._add_reply(record, parts, key)
        elif kind == "tool_result":
            self._add_results(parts, values.record(record.get("toolCallResult")))
        elif record.get("subtype") == "ui_telemetry":
            self._add_telemetry(values.record(values.record(record.get("systemPayload")).get("uiEvent")), key)

    def _add_reply(self, record: Record, parts: list[Record], key: str) -> None:
        work, usage = self.work, usage_of(values.record(record.get("usageMetadata")), _IN_A_REPLY)
        self._replies.append(Spend(values.name(record.get("model")), usage))
        if self._only_in_telemetry[usage]:
            self._only_in_telemetry[usage] -= 1
        elif usage.total:
            self._only_in_a_reply[usage] = key
            work.add_request(self._replies[-1], key)

        work.add_message("assistant", parts)
        calls = [values.record(part["functionCall"]) for part in parts if "functionCall" in part]
        for call in calls:
            self._add_call(call.get("id"), call.get("name"), call.get("args"), MAIN)
        work.outcome = "incomplete" if calls else "ok"

    def _add_call(self, id: object, name: object, arguments: object, lane: str) -> None:
        if self.work.add_call(id, name, arguments, lane).name in SUBAGENT_TOOLS:
            kind = values.name(values.record(arguments).get("subagent_type"))
            self.work.add_subagent(f"{kind}-{values.key(id)}", lane)  # as its telemetry names it

    def _add_results(self, parts: list[Record], result: Record) -> None:
        for part in parts:
            response = values.record(part.get("functionResponse"))
            if response:
                content = list(values.record(response.get("response")).values())
                self.work.add_result(response.get("id"), content, failed=result.get("status") == "error")

    def _add_telemetry(self, event: Record, key: str) -> None:
        name, lane = event.get("event.name"), _lane(event)
        if name == "qwen-code.api_response":
            usage = usage_of(event, _IN_TELEMETRY)
            if usage in self._only_in_a_reply:
                key = self._only_in_a_reply.pop(usage)
            else:
                self._only_in_telemetry[usage] += 1
            self.work.add_request(Spend(values.name(event.get("model")), usage, subagent_share=share_of(lane)), key)
        elif name == "qwen-code.api_error" and lane == MAIN and self.work.outcome == "incomplete":
            self.work.outcome = "error"
        elif name == "qwen-code.tool_call" and lane != MAIN:  # the main agent's calls are in its replies
            self._add_call(event.get("call_id"), event.get("function_name"), event.get("function_args"), lane)
            self.work.add_result(event.get("call_id"), None, failed=event.get("success") is False)


def _lane(event: Record) -> str:
    """A prompt's id is SESSION#SUBAGENT#TURN, in which the main agent has no name."""
    _, _, rest = (values.name(event.get("prompt_id")) or "").partition("#")
    return values.key(event.get("subagent_id")) or rest.partition("#")[0]
