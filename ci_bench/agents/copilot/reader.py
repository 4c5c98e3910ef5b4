"""Reads Copilot CLI's three forms, and joins those that describe one session.

- `session-state/ID/events.jsonl` holds the saved events. It is the only form that always names the session.
- `--output-format json` prints the same events, without usage records or totals.
- `--usage-output-file` holds the session's totals so far. The saved events end with the same figures.
"""

import re
from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Literal

from msgspec import structs

from ci_bench.agents.copilot import AGENT
from ci_bench.core.parse import lookup, time_or_none
from ci_bench.core.session import Note, Session, Spend, Usage, count_requests, count_tokens
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE, DocumentReader, SequenceReader, SessionParser, subagent_share
from ci_bench.parsing.grouping import combine_sessions, group_invocations, keep_largest_copies
from ci_bench.parsing.reader import SessionPart, Source
from ci_bench.parsing.totals import compare_tokens, is_clearly_more, itemize_totals
from ci_bench.parsing.usage import get_counts, split_prompt
from ci_bench.parsing.values import Digest, Record, count

CopilotForm = Literal["events", "stdout", "usage"]

_START_TOLERANCE = timedelta(milliseconds=5)  # the output's start time is derived from two clock readings
_MAX_SESSION_MS = 10 * 365 * 24 * 3600 * 1000
_STARTUP_EVENTS = ("session.mcp_servers_loaded", "session.skills_loaded")
_SHELL_ID = re.compile(r"<shellId: \d+")  # differs each time that a command is run


class CopilotPart(SessionPart):
    form: CopilotForm
    created_at: datetime | None  # the start of the session's first invocation
    prompt_ids: frozenset[str] = frozenset()  # event ids, which are the same in the output and the saved events

    @classmethod
    def join(cls, parts: list["CopilotPart"]) -> Iterator[Session]:
        saved = keep_largest_copies((part for part in parts if part.form == "events"), _size)
        usage_files = keep_largest_copies((part for part in parts if part.form == "usage"), _size)
        saved_prompts = {id for part in saved.values() for id in part.prompt_ids}
        outputs = [part for part in parts if part.form == "stdout"]
        unsaved = [part for part in outputs if part.session.id not in saved and not part.prompt_ids & saved_prompts]

        for invocations in group_invocations([*saved.values(), *unsaved]):
            sessions = [part.session for part in invocations]
            for usage_file in usage_files.values():
                if any(_were_created_together(usage_file, part) for part in invocations):
                    sessions = _apply_usage_file(sessions, usage_files.pop(usage_file.session.id).session)
                    break
            yield from map(_add_cost_note, sessions)
        yield from (_add_cost_note(part.session) for part in usage_files.values())


def _size(part: CopilotPart) -> tuple[int, int]:
    return part.session.usage.total, len(part.session.tools or ())


def _were_created_together(one: CopilotPart, other: CopilotPart) -> bool:
    if one.created_at is None or other.created_at is None:
        return False
    return abs(one.created_at - other.created_at) <= _START_TOLERANCE


def _apply_usage_file(sessions: list[Session], totals: Session) -> list[Session]:
    """The usage file covers all invocations so far. If it has more tokens than they do, they become one run."""
    if not is_clearly_more(totals.usage.total, sum(session.usage.total for session in sessions)):
        return sessions
    joined = combine_sessions(sessions[-1], sessions)
    joined.started_at = sessions[0].started_at
    joined.duration_ms = sum(session.duration_ms or 0 for session in sessions) or None
    joined.spend, joined.model_calls = itemize_totals(totals.spend or [], joined.spend or []), totals.model_calls
    if not joined.notes & {"no_usage", "only_output"}:
        joined.notes.add("totals_differ")
    joined.notes -= {"no_usage", "only_output", "no_totals"}
    return [joined]


def _add_cost_note(session: Session) -> Session:
    if not session.usage.total:
        return session
    return structs.replace(session, notes=session.notes | {"copilot_cost"})


class _CopilotParser(SessionParser):
    """Takes tokens from the best source in the events: usage records, closing totals, or only each reply's output.

    Older versions write no usage records.
    """

    def __init__(self, first: Record, form: CopilotForm) -> None:
        super().__init__(str(Digest().add(first)), AGENT.name)
        self.prompt_ids: set[str] = set()
        self._form = form
        self._created_at: datetime | None = None
        self._replies: dict[str, Spend] = {}
        self._compactions: list[Spend] = []
        self._totals: list[Spend] = []  # the latest
        self._totals_before_restart: list[Spend] = []
        self._requests_in_totals = 0
        self._replies_in_totals = 0
        self._replies_before_resume = 0

    def add(self, record: Record, line: int) -> None:
        kind, data = values.name(record.get("type")) or "", values.record(record.get("data"))
        lane = values.key(record.get("agentId") or data.get("parentToolCallId")) or MAIN_LANE
        call_id = data.get("toolCallId")
        if not record.get("ephemeral"):
            self.add_time(record.get("timestamp"))
        if kind == "result":
            self._add_run_result(record)
        elif kind == "session.usage_record":
            self._add_usage_record(values.record(data.get("usage")), lane, record.get("id"))
        elif kind.startswith("session.") and lane == MAIN_LANE:
            self._add_session_event(kind, data)
        elif kind == "system.message":
            self.add_message("system", data.get("content"), lane)
        elif kind == "user.message":
            self.add_message("user", data.get("content"), lane)
            self.prompt_ids.add(values.key(record.get("id")) or self.id)
        elif kind == "assistant.message":
            self._add_reply(data, lane)
        elif kind == "tool.execution_start":
            self.add_call(call_id, data.get("toolName"), data.get("arguments"), lane)
        elif kind == "tool.execution_complete":
            failed = data.get("success") is False or bool(lookup(data, "shellExecution.exitCode"))
            content = lookup(data, "result.content") or lookup(data, "error.message")
            self.add_result(call_id, _SHELL_ID.sub("", values.name(content) or ""), failed=failed)
        elif kind == "subagent.started":
            call = self.find_call(call_id)
            self.add_subagent(lane or values.key(call_id) or "subagent", call.lane if call else MAIN_LANE)

    def _add_run_result(self, result: Record) -> None:
        self.id = values.name(result.get("sessionId")) or self.id
        self.outcome = "error" if result.get("exitCode") else "ok"
        ended_at = time_or_none(result.get("timestamp"))
        duration_ms = count(values.record(result.get("usage")).get("sessionDurationMs"))
        if ended_at and 0 < duration_ms < _MAX_SESSION_MS:
            self._created_at = ended_at - timedelta(milliseconds=duration_ms)

    def _add_usage_record(self, counts: Record, lane: str, event_id: object) -> None:
        """A request can be recorded twice."""
        request = Spend(values.name(counts.get("model")), _parse_usage(counts), subagent_share=subagent_share(lane))
        id = values.key(lookup(counts, "accounting.usageId") or counts.get("apiCallId") or event_id)
        self.add_request(request, id and f"{id}/{request.usage}")

    def _add_reply(self, message: Record, lane: str) -> None:
        """One request can produce several messages."""
        model, output = values.name(message.get("model")), count(message.get("outputTokens"))
        self.outcome, self.model = "incomplete", self.model or model
        self.add_message("assistant", message.get("content"), lane)
        key = values.key(message.get("apiCallId")) or str(len(self._replies))
        if key not in self._replies or output > self._replies[key].usage.output:
            time = time_or_none(self.last_time)
            self._replies[key] = Spend(model, Usage(output=output), subagent_share=subagent_share(lane), time=time)

    def _add_session_event(self, kind: str, data: Record) -> None:
        self.model = values.name(data.get("selectedModel") or data.get("newModel")) or self.model
        if kind == "session.start":
            self.id = values.name(data.get("sessionId")) or self.id
            self._created_at = time_or_none(data.get("startTime"))
            self.agent_version = values.name(data.get("copilotVersion"))
        elif kind == "session.resume":
            self.outcome, self._replies_before_resume = "incomplete", len(self._replies)
        elif kind == "session.mcp_servers_loaded":
            self.mcp_servers = values.names(data.get("servers"))
        elif kind == "session.compaction_complete":
            counts = values.record(data.get("compactionTokensUsed"))
            model = values.name(counts.get("model")) or self.model
            self._compactions.append(Spend(model, _parse_usage(counts), time=time_or_none(self.last_time)))
        elif kind == "session.error":
            self.outcome = "error"
        elif kind == "session.shutdown":
            self._add_totals(_parse_totals(data))
            last_call = next(reversed(self.calls.values()), None)
            if self.outcome == "error" or data.get("shutdownType") == "error":
                self.outcome = "error"
            elif last_call is None or last_call.result is not None:
                self.outcome = "ok"

    def _add_totals(self, totals: list[Spend]) -> None:
        """Totals usually continue after a resume. They have restarted if they count only this invocation's replies."""
        own_replies = len(self._replies) - self._replies_before_resume
        if count_requests(totals) < own_replies + count_requests(self._totals) / 2:
            self._totals_before_restart += self._totals
        self._totals = totals
        self._requests_in_totals, self._replies_in_totals = len(self.requests), len(self._replies)

    def build(self) -> Session:
        session = super().build()
        session.spend, notes = self._choose_spend()
        session.model_calls = max(count_requests(session.spend or []), len(self._replies))
        session.notes |= notes
        return session

    def _choose_spend(self) -> tuple[list[Spend] | None, set[Note]]:
        requests, replies = list(self.requests.values()), list(self._replies.values())
        totals = self._totals_before_restart + self._totals
        if count_tokens(requests):
            return self._reconcile_usage_records(requests, totals)
        if count_tokens(totals):
            later = replies[self._replies_in_totals :]
            return totals + later, {"missing_usage"} if count_requests(totals) < len(replies) else set()
        if count_tokens(replies):
            return replies, {"only_output"}
        return None, {"no_usage"}

    def _reconcile_usage_records(self, requests: list[Spend], totals: list[Spend]) -> tuple[list[Spend], set[Note]]:
        """Uses the totals if they are clearly higher. They do not cover a later invocation that was killed."""
        covered, later = requests[: self._requests_in_totals], requests[self._requests_in_totals :]
        notes = compare_tokens(covered, totals)
        if totals and (not count_tokens(covered) or is_clearly_more(count_tokens(totals), count_tokens(covered))):
            spend = itemize_totals(totals, covered) + later  # the totals include compactions
        else:
            recorded = {request.usage for request in requests}
            spend = requests + [each for each in self._compactions if each.usage.total and each.usage not in recorded]
        if count_requests(spend) < len(self._replies):
            notes.add("missing_usage")
        return spend, notes

    def wrap(self, session: Session) -> CopilotPart:
        return CopilotPart(session, self._form, self._created_at, frozenset(self.prompt_ids))


class CopilotEventsReader(SequenceReader[_CopilotParser]):
    """Reads the saved events."""

    def start_session(self, record: Record) -> _CopilotParser | None:
        return _CopilotParser(record, "events") if record.get("type") == "session.start" or not self.parsers else None


class CopilotStdoutReader(SequenceReader[_CopilotParser]):
    """Reads `--output-format json`."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self._has_ended = True
        self._startup_events: list[Record] = []  # since the last prompt or reply

    def start_session(self, record: Record) -> _CopilotParser | None:
        kind, is_main_agent, parser = record.get("type"), not record.get("agentId"), None
        if self._has_ended:
            parser, self._startup_events = _CopilotParser(record, "stdout"), []
        elif kind == "user.message" and is_main_agent and self._startup_events and self.parsers[-1].prompt_ids:
            # A killed invocation has no result. The next one is recognised by the startup events before its prompt.
            parser = _CopilotParser(self._startup_events[0], "stdout")
            for event in self._startup_events:
                parser.add(event, line=0)
        if kind in _STARTUP_EVENTS and is_main_agent:
            self._startup_events.append(record)
        elif kind in ("user.message", "assistant.message"):
            self._startup_events = []
        self._has_ended = kind == "result"
        return parser


class CopilotUsageReader(DocumentReader):
    """Reads `--usage-output-file`."""

    def parse_document(self, record: Record, line: int) -> CopilotPart:
        created_at, totals = time_or_none(record.get("sessionStartTime")), _parse_totals(record)
        # The file has no session id, but its start time stays the same after a resume.
        identity: Record = {"sessionStartTime": created_at.isoformat()} if created_at else record
        session = Session(id=str(Digest().add(identity)), agent=AGENT.name, started_at=created_at, spend=totals)
        session.reported_by = "copy"
        session.model_calls = count_requests(totals) or None
        agents = values.record(record.get("agentMetrics"))
        if agents:
            session.subagents = len(agents.keys() - {"main"})
        if not session.usage.total:
            session.notes.add("no_usage")
        return CopilotPart(session, "usage", created_at)


def _parse_totals(metrics: Record) -> list[Spend]:
    """Returns the total for each model, with its subagents' share."""
    subagents = [values.record(each) for id, each in values.record(metrics.get("agentMetrics")).items() if id != "main"]
    subagent_totals = [total for subagent in subagents for total in _parse_model_metrics(subagent)]
    totals = _parse_model_metrics(metrics)
    for total in totals:
        tokens = count_tokens(each for each in subagent_totals if each.model == total.model)
        total.subagent_share = min(1, tokens / (total.usage.total or 1))
    return totals


def _parse_model_metrics(metrics: Record) -> list[Spend]:
    totals = []
    for model, entry in values.record(metrics.get("modelMetrics")).items():
        figures = values.required_record(entry)
        requests = count(values.record(figures.get("requests")).get("count"))
        totals.append(Spend(model, _parse_usage(values.record(figures.get("usage"))), requests or None))
    return totals


def _parse_usage(counts: Record) -> Usage:
    fields = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
    return split_prompt(*get_counts(counts, *fields))
