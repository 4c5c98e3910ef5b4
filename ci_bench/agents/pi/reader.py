"""pi: `--mode json` and its session files. Both hold the same messages, whose input leaves out the cache."""

from ci_bench.agents.pi import is_pi_header
from ci_bench.core.run import Outcome
from ci_bench.core.session import Spend, Usage
from ci_bench.parsing import values
from ci_bench.parsing.builder import SessionBuilder
from ci_bench.parsing.grouping import Overlapping
from ci_bench.parsing.reader import Damage, Source
from ci_bench.parsing.usage import stated_cost
from ci_bench.parsing.values import Digest, Record, count

_OUTCOMES: dict[str | None, Outcome] = {"stop": "ok", "length": "ok", "error": "error"}


class PiSession(Overlapping):
    """A fork starts with a copy of its parent's messages."""


class MessagesReader:
    def __init__(self, source: Source) -> None:
        self._sessions: list[tuple[str, SessionBuilder]] = []

    def add(self, record: Record, line: int) -> None:
        kind = record.get("type")
        if is_pi_header(record):
            self._sessions.append((values.key(record["id"]) or "unknown", SessionBuilder("pi")))
        elif not self._sessions:
            self._sessions.append((str(Digest().add(record)), SessionBuilder("pi")))
        _, work = self._sessions[-1]
        if kind in ("message", "message_end"):  # the other events repeat these
            _add_message(work, values.record(record.get("message")))
        elif kind in ("compaction", "branch_summary"):
            _add_summary(work, record)
        elif kind == "compaction_end" and record.get("result"):
            _add_summary(work, values.record(record["result"]))

    def contents(self, damage: Damage) -> list[PiSession]:
        begun = [(id, work) for id, work in self._sessions if work.has_messages]
        sessions = damage.noted_in_last([work.session(id) for id, work in begun])
        return [
            PiSession(session, work.requests, work.calls) for session, (_, work) in zip(sessions, begun, strict=True)
        ]


def _add_message(work: SessionBuilder, message: Record) -> None:
    role, content = message.get("role"), message.get("content")
    work.add_time(message.get("timestamp"))
    if role == "user":
        work.outcome = "incomplete"
        work.add_message("user", content)
    elif role == "assistant":
        _add_reply(work, message)
    elif role == "toolResult":
        work.add_result(message.get("toolCallId"), content, failed=bool(message.get("isError")))


def _add_reply(work: SessionBuilder, message: Record) -> None:
    reason = values.name(message.get("stopReason"))
    work.outcome = _OUTCOMES.get(reason, "incomplete")
    request = _request(message)
    work.model = request.model or work.model
    if request.usage.total or reason not in ("error", "aborted"):
        work.add_request(request, f"{values.key(message.get('timestamp'))}/{request.usage}")
    work.add_message("assistant", message.get("content"))
    for block in values.records(message.get("content")):
        if block.get("type") == "toolCall":
            work.add_call(block.get("id"), block.get("name"), block.get("arguments"))


def _add_summary(work: SessionBuilder, summary: Record) -> None:
    """A model writes it, but not every version records that request."""
    if summary.get("usage"):
        request = _request(summary)
        work.add_request(request, f"{values.result_checksum(summary.get('summary'))}/{request.usage}")
    else:
        work.notes.add("missing_usage")


def _request(message: Record) -> Spend:
    used = values.record(message.get("usage"))
    usage = Usage(*(count(used.get(name)) for name in ("input", "output", "cacheRead", "cacheWrite")))
    cost = stated_cost(values.record(used.get("cost")).get("total"))
    return Spend(values.name(message.get("model")), usage, cost=cost)
