"""Reads Qwen Code's output (`--output-format json` or `stream-json`) and the chat files that it keeps on disk.

In the output, only the result includes subagents' spend. In a chat, telemetry records cover every request.
"""

from collections import Counter
from collections.abc import Iterable, Iterator

from msgspec import structs

from ci_bench.agents.qwen import AGENT, is_init
from ci_bench.core.session import Session, Spend, Usage, count_requests, count_tokens, find_first_prompt
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, SequenceReader, SessionParser, subagent_share
from ci_bench.parsing.grouping import OverlappingPart, group_invocations
from ci_bench.parsing.reader import SessionPart, Source
from ci_bench.parsing.totals import compare_tokens, find_unlisted_spend, subtract, subtract_totals
from ci_bench.parsing.usage import get_counts, split_prompt
from ci_bench.parsing.values import Digest, Record, count

_SUBAGENT_TOOLS = ("agent", "task")
# The fields for the prompt, the output, the cached tokens and the total, in each kind of record.
_EVENT_FIELDS = ("input_tokens", "output_tokens", "cache_read_input_tokens", "total_tokens")
_STATS_FIELDS = ("prompt", "candidates", "cached", "total")
_REPLY_FIELDS = ("promptTokenCount", "candidatesTokenCount", "cachedContentTokenCount", "totalTokenCount")
_TELEMETRY_FIELDS = ("input_token_count", "output_token_count", "cached_content_token_count", "total_token_count")


class QwenStream(SessionPart):
    """The output of one invocation. Its session has only the requests that the messages show."""

    totals: list[Spend]  # by model; after a resume they include the earlier invocations

    @classmethod
    def join(cls, parts: list["QwenStream"]) -> Iterator[Session]:
        for invocations in group_invocations(parts):
            earlier: list[Spend] = []
            for part in sorted(invocations, key=lambda part: count_tokens(part.totals)):
                own = _find_own_totals(part, earlier)
                session = _apply_totals(part.session, own)
                if count_tokens(own) and (own is not part.totals or not count_tokens(earlier)):
                    session.earlier_tokens = count_tokens(earlier)
                yield session
                earlier = part.totals


def _find_own_totals(part: QwenStream, earlier: list[Spend]) -> list[Spend]:
    """Subtracts the earlier totals, if what remains still covers this invocation's messages."""
    if not earlier or count_tokens(part.totals) - count_tokens(earlier) < part.session.usage.total:
        return part.totals
    requests_before = {total.model: total.requests for total in earlier}
    return [
        structs.replace(total, requests=subtract(total.requests, requests_before.get(total.model)) or None)
        for total in subtract_totals(part.totals, earlier)
    ]


def _apply_totals(session: Session, totals: list[Spend]) -> Session:
    session = structs.replace(session, notes=set(session.notes))
    requests = session.spend or []
    if not count_tokens(totals):
        if session.subagents:
            session.model_calls = None
            session.notes.add("subagents_missing")
        return session

    unlisted: list[Spend] = []
    for total in totals:
        listed = [request for request in requests if len(totals) == 1 or request.model == total.model]
        unlisted += find_unlisted_spend(listed, structs.replace(total, subagent_share=min(1, session.subagents or 0)))
    if not session.subagents or not unlisted:
        session.notes |= compare_tokens(requests, totals)
    session.spend = requests + unlisted
    if session.usage.total > max(count_tokens(totals), count_tokens(requests)):  # the two spell a model differently
        session.spend = totals
    if unlisted:
        session.model_calls = count_requests(totals) or None
    return session


class _QwenInvocation(SessionParser):
    def __init__(self, init: Record) -> None:
        super().__init__(values.name(init.get("session_id")) or str(Digest().add(init)), AGENT.name)
        self.loaded_tools = values.tool_names(init.get("tools")) or None
        self.mcp_servers = values.names(init.get("mcp_servers"))
        self.agent_version = values.name(init.get("qwen_code_version"))
        self.model = values.name(init.get("model"))
        self._totals: list[Spend] = []

    def add(self, record: Record, line: int) -> None:
        kind, lane = record.get("type"), values.key(record.get("parent_tool_use_id")) or MAIN_LANE
        if kind == "assistant":
            self._add_reply(values.record(record.get("message")), lane)
        elif kind == "user":
            self._add_prompt_or_results(values.record(record.get("message")).get("content"), lane)
        elif kind == "result" and lane == MAIN_LANE:
            self._add_run_result(record)

    def _add_reply(self, message: Record, lane: str) -> None:
        usage = _parse_usage(message.get("usage"), _EVENT_FIELDS)
        if usage.total:  # it is zero in a subagent's messages, and in all but the last part of a reply
            self.add_request(Spend(values.name(message.get("model")), usage, subagent_share=subagent_share(lane)))
        self.add_message("assistant", message.get("content"), lane)
        for block in values.records(message.get("content")):
            if block.get("type") == "tool_use":
                call = self.add_call(block.get("id"), block.get("name"), block.get("input"), lane)
                if call.name in _SUBAGENT_TOOLS:
                    self.add_subagent(values.key(block.get("id")) or "subagent", lane)

    def _add_prompt_or_results(self, content: object, lane: str) -> None:
        blocks = [] if isinstance(content, str) else values.records(content)
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for result in results:
            self.add_result(result.get("tool_use_id"), result.get("content"), failed=bool(result.get("is_error")))
        if not results:
            self.add_message("user", content, lane)

    def _add_run_result(self, result: Record) -> None:
        self.outcome = "error" if result.get("is_error") else "ok"
        if result.get("subtype") == "error_max_turns":
            self.outcome = "max_turns"
        self.duration_ms = count(result.get("duration_ms"))
        models = values.record(values.record(result.get("stats")).get("models"))
        total = Spend(self.model, _parse_usage(result.get("usage"), _EVENT_FIELDS), requests=None)
        self._totals = [_parse_model_total(model, values.record(stats)) for model, stats in models.items()] or [total]

    def wrap(self, session: Session) -> QwenStream:
        return QwenStream(session, self._totals)


class QwenStreamReader(SequenceReader[_QwenInvocation]):
    def start_session(self, record: Record) -> _QwenInvocation | None:
        return _QwenInvocation(record) if is_init(record, self.source) or not self.parsers else None


def _parse_model_total(model: str, stats: Record) -> Spend:
    requests, errors = get_counts(values.record(stats.get("api")), "totalRequests", "totalErrors")
    return Spend(model, _parse_usage(stats.get("tokens"), _STATS_FIELDS), subtract(requests, errors) or None)


class QwenChat(OverlappingPart):
    """A chat file. A fork starts with a copy of its parent's records."""

    is_subagent: bool

    @classmethod
    def join(cls, parts: list["QwenChat"]) -> Iterable[Session]:
        """A subagent's file only repeats what the main chat has, so it is used only if that is missing."""
        main_ids = {part.session.id for part in parts if not part.is_subagent}
        return super().join([part for part in parts if not part.is_subagent or part.session.id not in main_ids])


class _QwenChatParser(SessionParser):
    def __init__(self, id: str, is_subagent: bool) -> None:
        super().__init__(id, AGENT.name)
        self._is_subagent = is_subagent
        self._seen: set[str] = set()
        self._replies: list[Spend] = []
        # A request has a telemetry record and a reply, in either order. These have only one of the two so far.
        self._only_in_telemetry = Counter[Usage]()
        self._only_in_reply: dict[Usage, str] = {}  # the values are request keys

    def add(self, record: Record, line: int) -> None:
        key, kind = values.key(record.get("uuid")) or str(Digest().add(record)), record.get("type")
        if key in self._seen:
            return
        self._seen.add(key)
        self.add_time(record.get("timestamp"))
        self.agent_version = values.name(record.get("version")) or self.agent_version
        parts = values.records(values.record(record.get("message")).get("parts"))
        if kind == "user":
            self.outcome = "incomplete"
            self.add_message("user", parts)
        elif kind == "assistant":
            self._add_reply(record, parts, key)
        elif kind == "tool_result":
            self._add_tool_results(parts, values.record(record.get("toolCallResult")))
        elif record.get("subtype") == "ui_telemetry":
            self._add_telemetry(values.record(values.record(record.get("systemPayload")).get("uiEvent")), key)

    def _add_reply(self, record: Record, parts: list[Record], key: str) -> None:
        usage = _parse_usage(record.get("usageMetadata"), _REPLY_FIELDS)
        self._replies.append(Spend(values.name(record.get("model")), usage))
        if self._only_in_telemetry[usage]:
            self._only_in_telemetry[usage] -= 1
        elif usage.total:
            self._only_in_reply[usage] = key
            self.add_request(self._replies[-1], key)

        self.add_message("assistant", parts)
        calls = [values.record(part["functionCall"]) for part in parts if "functionCall" in part]
        for call in calls:
            self._add_function_call(call.get("id"), call.get("name"), call.get("args"), MAIN_LANE)
        self.outcome = "incomplete" if calls else "ok"

    def _add_function_call(self, id: object, name: object, arguments: object, lane: str) -> None:
        if self.add_call(id, name, arguments, lane).name in _SUBAGENT_TOOLS:
            kind = values.name(values.record(arguments).get("subagent_type"))
            self.add_subagent(f"{kind}-{values.key(id)}", lane)  # the subagent's name in the telemetry

    def _add_tool_results(self, parts: list[Record], result: Record) -> None:
        for part in parts:
            response = values.record(part.get("functionResponse"))
            if response:
                content = list(values.record(response.get("response")).values())
                self.add_result(response.get("id"), content, failed=result.get("status") == "error")

    def _add_telemetry(self, event: Record, key: str) -> None:
        name, lane = event.get("event.name"), _parse_lane(event)
        if name == "qwen-code.api_response":
            usage = _parse_usage(event, _TELEMETRY_FIELDS)
            if usage in self._only_in_reply:
                key = self._only_in_reply.pop(usage)
            else:
                self._only_in_telemetry[usage] += 1
            self.add_request(Spend(values.name(event.get("model")), usage, subagent_share=subagent_share(lane)), key)
        elif name == "qwen-code.api_error" and lane == MAIN_LANE and self.outcome == "incomplete":
            self.outcome = "error"
        elif name == "qwen-code.tool_call" and lane != MAIN_LANE:  # the main agent's calls are in its replies
            self._add_function_call(event.get("call_id"), event.get("function_name"), event.get("function_args"), lane)
            self.add_result(event.get("call_id"), None, failed=event.get("success") is False)

    def build(self) -> Session:
        session = super().build()
        # The first request in the telemetry can be a side request, such as one for a title.
        session.first_prompt_tokens = find_first_prompt(self._replies) or session.first_prompt_tokens
        if session.subagents and not any(request.subagent_share for request in self.requests.values()):
            session.notes.add("subagents_missing")
        return session

    def wrap(self, session: Session) -> QwenChat:
        return QwenChat(session, self.requests, self.calls, self._is_subagent)


class QwenChatReader(SequenceReader[_QwenChatParser]):
    """Every record names its chat, so the records of several chats may also be interleaved."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._chats: dict[tuple[str, bool], _QwenChatParser] = {}

    def add(self, record: Record, line: int) -> None:
        key = (values.key(record.get("sessionId")) or "unknown", bool(record.get("isSidechain")))
        if key not in self._chats:
            self._chats[key] = _QwenChatParser(*key)
            self.parsers.append(self._chats[key])
        self._chats[key].add(record, line)


def _parse_lane(event: Record) -> str:
    """A prompt's id is SESSION#SUBAGENT#TURN. SUBAGENT is empty for the main agent."""
    _, _, rest = (values.name(event.get("prompt_id")) or "").partition("#")
    return values.key(event.get("subagent_id")) or rest.partition("#")[0]


def _parse_usage(counts: object, fields: tuple[str, str, str, str]) -> Usage:
    """The prompt includes cached tokens. The total includes thinking; the output does only with some providers."""
    prompt, output, cached, total = get_counts(values.record(counts), *fields)
    return split_prompt(prompt, max(output, total - prompt), cached)
