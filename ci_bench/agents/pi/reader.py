"""Reads pi's `--mode json` output and its session files. Both hold the same messages; input excludes the cache."""

from ci_bench.agents.pi import AGENT, is_header
from ci_bench.core.run import Outcome
from ci_bench.core.session import Session, Spend, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import SequenceReader, SessionParser
from ci_bench.parsing.grouping import OverlappingPart
from ci_bench.parsing.usage import get_counts, parse_cost
from ci_bench.parsing.values import Digest, Record

_OUTCOMES: dict[str | None, Outcome] = {"stop": "ok", "length": "ok", "error": "error"}


class PiPart(OverlappingPart):
    """A fork starts with a copy of its parent's messages."""


class _PiParser(SessionParser):
    def add(self, record: Record, line: int) -> None:
        kind = record.get("type")
        if kind in ("message", "message_end"):  # the other events repeat these
            self._add_entry(values.record(record.get("message")))
        elif kind in ("compaction", "branch_summary"):
            self._add_summary(record)
        elif kind == "compaction_end" and record.get("result"):
            self._add_summary(values.record(record["result"]))

    def _add_entry(self, message: Record) -> None:
        role, content = message.get("role"), message.get("content")
        self.add_time(message.get("timestamp"))
        if role == "user":
            self.outcome = "incomplete"
            self.add_message("user", content)
        elif role == "assistant":
            self._add_reply(message)
        elif role == "toolResult":
            self.add_result(message.get("toolCallId"), content, failed=bool(message.get("isError")))

    def _add_reply(self, message: Record) -> None:
        reason, request = values.name(message.get("stopReason")), _parse_request(message)
        self.outcome = _OUTCOMES.get(reason, "incomplete")
        self.model = request.model or self.model
        if request.usage.total or reason not in ("error", "aborted"):
            self.add_request(request, f"{values.key(message.get('timestamp'))}/{request.usage}")
        self.add_message("assistant", message.get("content"))
        for block in values.records(message.get("content")):
            if block.get("type") == "toolCall":
                self.add_call(block.get("id"), block.get("name"), block.get("arguments"))

    def _add_summary(self, summary: Record) -> None:
        """A summary takes a request to a model, but not every version records it."""
        if summary.get("usage"):
            request = _parse_request(summary)
            self.add_request(request, f"{values.result_checksum(summary.get('summary'))}/{request.usage}")
        else:
            self.notes.add("missing_usage")

    def is_empty(self) -> bool:
        return not self.conversations

    def wrap(self, session: Session) -> PiPart:
        return PiPart(session, self.requests, self.calls)


class PiReader(SequenceReader[_PiParser]):
    def start_session(self, record: Record) -> _PiParser | None:
        if is_header(record):
            return _PiParser(values.key(record["id"]) or "unknown", AGENT.name)
        return None if self.parsers else _PiParser(str(Digest().add(record)), AGENT.name)


def _parse_request(message: Record) -> Spend:
    counts = values.record(message.get("usage"))
    usage = Usage(*get_counts(counts, "input", "output", "cacheRead", "cacheWrite"))
    cost = parse_cost(values.record(counts.get("cost")).get("total"))
    return Spend(values.name(message.get("model")), usage, cost=cost, host=values.name(message.get("provider")))
