"""What Qwen Code keeps on disk. Its telemetry records cover every request, the subagents' too.

`--output-format stream-json` and `json`. Only the result has what subagents spent.

What Qwen Code's forms share.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec import structs

from ci_bench.agents.qwen import is_qwen_event
from ci_bench.core.run import Outcome
from ci_bench.core.session import Session, Spend, Usage, first_prompt_of, requests_in
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, SessionBuilder, subagent_share
from ci_bench.parsing.grouping import Overlapping
from ci_bench.parsing.reader import Damage, Part, Source
from ci_bench.parsing.totals import choose_requests_or_totals, find_unlisted_spend, subtract, subtract_totals
from ci_bench.parsing.usage import tokens_of, with_cache_taken_out
from ci_bench.parsing.values import Digest, Record, count

AGENT = "qwen-code"
SUBAGENT_TOOLS = ("agent", "task")


def usage_of(counts: Record, names: tuple[str, str, str, str]) -> Usage:
    """`names` are those of the prompt, the output, the cached tokens and the total.

    The prompt includes the cached tokens. Whether the output includes thinking depends on the provider; the total does.
    """
    prompt, output, cached, total = (count(counts.get(name)) for name in names)
    return with_cache_taken_out(prompt, max(output, total - prompt), cached)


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
            self._chats[key] = _Chat(key[0])
        self._chats[key].add(record)

    def contents(self, damage: Damage) -> list[QwenChat]:
        sessions = damage.noted_in_last([chat.session() for chat in self._chats.values()])
        return [
            QwenChat(session, chat.builder.requests, chat.builder.calls, is_a_subagents)
            for session, ((_, is_a_subagents), chat) in zip(sessions, self._chats.items(), strict=True)
        ]


class _Chat:
    def __init__(self, id: str) -> None:
        self.builder = SessionBuilder(id, AGENT)
        self._seen: set[str] = set()
        self._replies: list[Spend] = []
        # A request has a telemetry record and a reply, in either order. These have shown only one of the two so far.
        self._only_in_telemetry = Counter[Usage]()
        self._only_in_a_reply: dict[Usage, str] = {}  # with the request's key

    def session(self) -> Session:
        session = self.builder.build()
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
        builder, kind = self.builder, record.get("type")
        builder.add_time(record.get("timestamp"))
        builder.agent_version = values.name(record.get("version")) or builder.agent_version
        parts = values.records(values.record(record.get("message")).get("parts"))
        if kind == "user":
            builder.outcome = "incomplete"
            builder.add_message("user", parts)
        elif kind == "assistant":
            self._add_reply(record, parts, key)
        elif kind == "tool_result":
            self._add_results(parts, values.record(record.get("toolCallResult")))
        elif record.get("subtype") == "ui_telemetry":
            self._add_telemetry(values.record(values.record(record.get("systemPayload")).get("uiEvent")), key)

    def _add_reply(self, record: Record, parts: list[Record], key: str) -> None:
        builder, usage = self.builder, usage_of(values.record(record.get("usageMetadata")), _IN_A_REPLY)
        self._replies.append(Spend(values.name(record.get("model")), usage))
        if self._only_in_telemetry[usage]:
            self._only_in_telemetry[usage] -= 1
        elif usage.total:
            self._only_in_a_reply[usage] = key
            builder.add_request(self._replies[-1], key)

        builder.add_message("assistant", parts)
        calls = [values.record(part["functionCall"]) for part in parts if "functionCall" in part]
        for call in calls:
            self._add_call(call.get("id"), call.get("name"), call.get("args"), MAIN_LANE)
        builder.outcome = "incomplete" if calls else "ok"

    def _add_call(self, id: object, name: object, arguments: object, lane: str) -> None:
        if self.builder.add_call(id, name, arguments, lane).name in SUBAGENT_TOOLS:
            kind = values.name(values.record(arguments).get("subagent_type"))
            self.builder.add_subagent(f"{kind}-{values.key(id)}", lane)  # as its telemetry names it

    def _add_results(self, parts: list[Record], result: Record) -> None:
        for part in parts:
            response = values.record(part.get("functionResponse"))
            if response:
                content = list(values.record(response.get("response")).values())
                self.builder.add_result(response.get("id"), content, failed=result.get("status") == "error")

    def _add_telemetry(self, event: Record, key: str) -> None:
        name, lane = event.get("event.name"), _lane(event)
        if name == "qwen-code.api_response":
            usage = usage_of(event, _IN_TELEMETRY)
            if usage in self._only_in_a_reply:
                key = self._only_in_a_reply.pop(usage)
            else:
                self._only_in_telemetry[usage] += 1
            self.builder.add_request(
                Spend(values.name(event.get("model")), usage, subagent_share=subagent_share(lane)), key
            )
        elif name == "qwen-code.api_error" and lane == MAIN_LANE and self.builder.outcome == "incomplete":
            self.builder.outcome = "error"
        elif name == "qwen-code.tool_call" and lane != MAIN_LANE:  # the main agent's calls are in its replies
            self._add_call(event.get("call_id"), event.get("function_name"), event.get("function_args"), lane)
            self.builder.add_result(event.get("call_id"), None, failed=event.get("success") is False)


def _lane(event: Record) -> str:
    """A prompt's id is SESSION#SUBAGENT#TURN, in which the main agent has no name."""
    _, _, rest = (values.name(event.get("prompt_id")) or "").partition("#")
    return values.key(event.get("subagent_id")) or rest.partition("#")[0]


_IN_USAGE = ("input_tokens", "output_tokens", "cache_read_input_tokens", "total_tokens")
_IN_STATS = ("prompt", "candidates", "cached", "total")


class QwenStream(Part):
    """One invocation. Its session has only the requests that the messages show."""

    totals: list[Spend]  # by model; after a resume they include the earlier invocations

    @classmethod
    def join(cls, parts: list["QwenStream"]) -> Iterator[Session]:
        by_session: dict[str, list[QwenStream]] = defaultdict(list)
        for part in parts:
            if part not in by_session[part.session.id]:
                by_session[part.session.id].append(part)
        for invocations in by_session.values():
            earlier: list[Spend] = []
            for part in sorted(invocations, key=lambda part: tokens_of(part.totals)):
                yield _with_totals(part.session, _own_totals(part, earlier))
                earlier = part.totals


def _own_totals(part: QwenStream, earlier: list[Spend]) -> list[Spend]:
    """The earlier totals are taken off if what is left still covers this invocation's messages."""
    if not earlier or tokens_of(part.totals) - tokens_of(earlier) < part.session.usage.total:
        return part.totals
    requests_before = {total.model: total.requests for total in earlier}
    return [
        structs.replace(total, requests=subtract(total.requests, requests_before.get(total.model)) or None)
        for total in subtract_totals(part.totals, earlier)
    ]


def _with_totals(session: Session, totals: list[Spend]) -> Session:
    session = structs.replace(session, notes=set(session.notes))
    requests = session.spend or []
    if not tokens_of(totals):
        if session.subagents:
            session.model_calls = None
            session.notes.add("subagents_missing")
        return session

    unlisted: list[Spend] = []
    for total in totals:
        to_this_model = [request for request in requests if len(totals) == 1 or request.model == total.model]
        unlisted += find_unlisted_spend(
            to_this_model, structs.replace(total, subagent_share=min(1, session.subagents or 0))
        )
    if not session.subagents or not unlisted:
        session.notes |= choose_requests_or_totals(requests, totals)[1]
    session.spend = requests + unlisted
    if session.usage.total > max(tokens_of(totals), tokens_of(requests)):  # the two spell a model differently
        session.spend = totals
    if unlisted:
        session.model_calls = requests_in(totals) or None
    return session


class StreamReader:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._invocations: list[_Invocation] = []

    def add(self, record: Record, line: int) -> None:
        if is_qwen_event(record, self._source) or not self._invocations:
            self._invocations.append(_Invocation(record))
        self._invocations[-1].add(record)

    def contents(self, damage: Damage) -> list[QwenStream]:
        sessions = damage.noted_in_last([invocation.session() for invocation in self._invocations])
        return [QwenStream(session, each.totals) for session, each in zip(sessions, self._invocations, strict=True)]


class _Invocation:
    def __init__(self, init: Record) -> None:
        self.totals: list[Spend] = []
        self._duration_ms: int | None = None
        self._builder = SessionBuilder(values.name(init.get("session_id")) or str(Digest().add(init)), AGENT)
        self._builder.loaded_tools = values.tool_names(init.get("tools")) or None
        self._builder.mcp_servers = values.names(init.get("mcp_servers"))
        self._builder.agent_version = values.name(init.get("qwen_code_version"))
        self._builder.model = values.name(init.get("model"))

    def session(self) -> Session:
        session = self._builder.build()
        session.duration_ms = self._duration_ms
        return session

    def add(self, record: Record) -> None:
        kind, lane = record.get("type"), values.key(record.get("parent_tool_use_id")) or MAIN_LANE
        if kind == "assistant":
            self._add_reply(values.record(record.get("message")), lane)
        elif kind == "user":
            self._add_prompt_or_results(values.record(record.get("message")).get("content"), lane)
        elif kind == "result" and lane == MAIN_LANE:
            self._add_result(record)

    def _add_reply(self, message: Record, lane: str) -> None:
        builder, usage = self._builder, usage_of(values.record(message.get("usage")), _IN_USAGE)
        if usage.total:  # a subagent's messages have zeros, as have all but the last part of a reply
            builder.add_request(Spend(values.name(message.get("model")), usage, subagent_share=subagent_share(lane)))
        builder.add_message("assistant", message.get("content"), lane)
        for block in values.records(message.get("content")):
            if block.get("type") == "tool_use":
                call = builder.add_call(block.get("id"), block.get("name"), block.get("input"), lane)
                if call.name in SUBAGENT_TOOLS:
                    builder.add_subagent(values.key(block.get("id")) or "subagent", lane)

    def _add_prompt_or_results(self, content: object, lane: str) -> None:
        blocks = [] if isinstance(content, str) else values.records(content)
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for result in results:
            self._builder.add_result(
                result.get("tool_use_id"), result.get("content"), failed=bool(result.get("is_error"))
            )
        if not results:
            self._builder.add_message("user", content, lane)

    def _add_result(self, result: Record) -> None:
        self._builder.outcome = _outcome(result)
        self._duration_ms = count(result.get("duration_ms")) or None
        models = values.record(values.record(result.get("stats")).get("models"))
        total = Spend(self._builder.model, usage_of(values.record(result.get("usage")), _IN_USAGE), requests=None)
        self.totals = [_model_total(model, values.record(stats)) for model, stats in models.items()] or [total]


def _outcome(result: Record) -> Outcome:
    if result.get("subtype") == "error_max_turns":
        return "max_turns"
    return "error" if result.get("is_error") else "ok"


def _model_total(model: str, stats: Record) -> Spend:
    api = values.record(stats.get("api"))
    answered = max(0, count(api.get("totalRequests")) - count(api.get("totalErrors")))
    return Spend(model, usage_of(values.record(stats.get("tokens")), _IN_STATS), answered or None)
