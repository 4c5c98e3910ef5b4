"""Adds up the steps of one session."""

from ci_bench.model.session import Session, ToolCall, first_prompt_of, price_tier_of, requests_in
from ci_bench.readers import values
from ci_bench.readers.generic.step_fields import Found, Step, normal_name
from ci_bench.readers.generic.step_marks import reply_in
from ci_bench.readers.generic.step_spend import StepSpend
from ci_bench.readers.values import Digest, Record
from ci_bench.text import parse

_CALL_KINDS = ("tool", "tool_call", "tool_use", "tool_start")
_RESULT_KINDS = ("tool_result", "tool_output", "tool_response", "tool_end", "tool_error")


class StepLog:
    def __init__(self) -> None:
        self._digest = Digest()
        self._first_values: Step = {}
        self._first_reply_time: object = None
        self._spend = StepSpend()
        self._calls: list[ToolCall] = []
        self._results: list[ToolCall] = []
        self._lanes: set[str] = set()
        self._duration_ms = 0.0

    def add(self, found: Found, record: Record, line: int) -> None:
        step = found.step
        self._digest.add(record)
        self._first_values = step | self._first_values
        self._first_reply_time = self._first_reply_time or _time_of_reply(record)
        self._duration_ms += values.amount(step.get("duration_ms")) or 0
        if "lane" in step:
            self._lanes.add(str(step["lane"]))

        kind, tool = normal_name(str(step.get("kind", ""))), values.name(step.get("tool"))
        is_tool = bool(tool) or kind in _CALL_KINDS
        for item in self._spend.add(found, record, line, is_tool=is_tool):
            item.subagent_share = "lane" in step and step["lane"] != self._first_values["lane"]
        if is_tool:
            checksum = values.checksum_and_length(step["arguments"])[0] if "arguments" in step else None
            call = ToolCall(tool or "unknown", checksum, failed=bool(step.get("error")))
            (self._results if kind in _RESULT_KINDS else self._calls).append(call)

    def session(self, session_id: str | None) -> Session:
        subagents = max(0, len(self._lanes) - 1)
        spend, without_usage = self._spend.in_all(), self._spend.replies.count_without_usage
        return Session(
            id=session_id or str(self._digest),
            id_is_digest=not session_id,
            agent=None,
            model=values.name(self._first_values.get("model")),
            started_at=parse.time_or_none(self._first_values.get("timestamp") or self._first_reply_time),
            duration_ms=round(self._duration_ms) or None,
            spend=spend or None,
            model_calls=requests_in(spend) + without_usage or None,
            first_prompt_tokens=first_prompt_of(spend) if len(spend) > 1 else None,  # one step may be a total
            price_tier=price_tier_of(spend),
            tools=self._tools(),
            subagents=subagents,
            depth=min(subagents, 1),
            notes={"missing_usage"} if without_usage else set(),
            unread_fields=self._spend.unread_fields(),
        )

    def _tools(self) -> list[ToolCall] | None:
        """A log can have each call in a reply, as a step, and as a result."""
        replies = self._spend.replies
        if not ("tool" in self._first_values or "kind" in self._first_values or replies.shows_calls):
            return None
        return self._calls or self._results or replies.calls


def _time_of_reply(record: Record) -> object:
    _, reply = reply_in(record) or ("", {})
    return reply.get("created") or reply.get("created_at")
