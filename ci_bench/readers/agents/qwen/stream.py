"""`--output-format stream-json` and `json`. Only the result has what subagents spent."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec import structs

from ci_bench.model.run import Outcome
from ci_bench.model.session import Session, Spend, requests_in, spent_since
from ci_bench.readers import values
from ci_bench.readers.agents.marks import is_qwen_event
from ci_bench.readers.agents.qwen.usage import AGENT, SUBAGENT_TOOLS, usage_of
from ci_bench.readers.agents.work import MAIN, Work, share_of
from ci_bench.readers.format import Damage, Part, Source
from ci_bench.readers.reconciling import beyond, reconciled, tokens_of
from ci_bench.readers.values import Digest, Record, count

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
    requests_before = {total.model: total.requests or 0 for total in earlier}
    return [
        structs.replace(total, requests=max(0, (total.requests or 0) - requests_before.get(total.model, 0)) or None)
        for total in spent_since(part.totals, earlier)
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
        unlisted += beyond(to_this_model, structs.replace(total, subagent_share=min(1, session.subagents or 0)))
    if not session.subagents or not unlisted:
        session.notes |= reconciled(requests, totals)[1]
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
        self._id = values.name(init.get("session_id")) or str(Digest().add(init))
        self._loaded_tools = values.tool_names(init.get("tools")) or None
        self._mcp_servers = values.names(init.get("mcp_servers"))
        self._duration_ms: int | None = None
        self._work = Work(AGENT)
        self._work.agent_version = values.name(init.get("qwen_code_version"))
        self._work.model = values.name(init.get("model"))

    def session(self) -> Session:
        session = self._work.session(self._id)
        session.duration_ms = self._duration_ms
        session.loaded_tools, session.mcp_servers = self._loaded_tools, self._mcp_servers
        return session

    def add(self, record: Record) -> None:
        kind, lane = record.get("type"), values.key(record.get("parent_tool_use_id")) or MAIN
        if kind == "assistant":
            self._add_reply(values.record(record.get("message")), lane)
        elif kind == "user":
            self._add_prompt_or_results(values.record(record.get("message")).get("content"), lane)
        elif kind == "result" and lane == MAIN:
            self._add_result(record)

    def _add_reply(self, message: Record, lane: str) -> None:
        work, usage = self._work, usage_of(values.record(message.get("usage")), _IN_USAGE)
        if usage.total:  # a subagent's messages have zeros, as have all but the last part of a reply
            work.add_request(Spend(values.name(message.get("model")), usage, subagent_share=share_of(lane)))
        work.add_message("assistant", message.get("content"), lane)
        for block in values.records(message.get("content")):
            if block.get("type") == "tool_use":
                call = work.add_call(block.get("id"), block.get("name"), block.get("input"), lane)
                if call.name in SUBAGENT_TOOLS:
                    work.add_subagent(values.key(block.get("id")) or "subagent", lane)

    def _add_prompt_or_results(self, content: object, lane: str) -> None:
        blocks = [] if isinstance(content, str) else values.records(content)
        results = [block for block in blocks if block.get("type") == "tool_result"]
        for result in results:
            self._work.add_result(result.get("tool_use_id"), result.get("content"), failed=bool(result.get("is_error")))
        if not results:
            self._work.add_message("user", content, lane)

    def _add_result(self, result: Record) -> None:
        self._work.outcome = _outcome(result)
        self._duration_ms = count(result.get("duration_ms")) or None
        models = values.record(values.record(result.get("stats")).get("models"))
        total = Spend(self._work.model, usage_of(values.record(result.get("usage")), _IN_USAGE), requests=None)
        self.totals = [_model_total(model, values.record(stats)) for model, stats in models.items()] or [total]


def _outcome(result: Record) -> Outcome:
    if result.get("subtype") == "error_max_turns":
        return "max_turns"
    return "error" if result.get("is_error") else "ok"


def _model_total(model: str, stats: Record) -> Spend:
    api = values.record(stats.get("api"))
    answered = max(0, count(api.get("totalRequests")) - count(api.get("totalErrors")))
    return Spend(model, usage_of(values.record(stats.get("tokens")), _IN_STATS), answered or None)
