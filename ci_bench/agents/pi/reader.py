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
        self._builders: list[SessionBuilder] = []

    def add(self, record: Record, line: int) -> None:
        kind = record.get("type")
        if is_pi_header(record):
            self._builders.append(SessionBuilder(values.key(record["id"]) or "unknown", "pi"))
        elif not self._builders:
            self._builders.append(SessionBuilder(str(Digest().add(record)), "pi"))
        builder = self._builders[-1]
        if kind in ("message", "message_end"):  # the other events repeat these
            _add_message(builder, values.record(record.get("message")))
        elif kind in ("compaction", "branch_summary"):
            _add_summary(builder, record)
        elif kind == "compaction_end" and record.get("result"):
            _add_summary(builder, values.record(record["result"]))

    def contents(self, damage: Damage) -> list[PiSession]:
        started = [builder for builder in self._builders if builder.conversations]
        sessions = damage.noted_in_last([builder.build() for builder in started])
        return [PiSession(session, each.requests, each.calls) for session, each in zip(sessions, started, strict=True)]


def _add_message(builder: SessionBuilder, message: Record) -> None:
    role, content = message.get("role"), message.get("content")
    builder.add_time(message.get("timestamp"))
    if role == "user":
        builder.outcome = "incomplete"
        builder.add_message("user", content)
    elif role == "assistant":
        _add_reply(builder, message)
    elif role == "toolResult":
        builder.add_result(message.get("toolCallId"), content, failed=bool(message.get("isError")))


def _add_reply(builder: SessionBuilder, message: Record) -> None:
    reason = values.name(message.get("stopReason"))
    builder.outcome = _OUTCOMES.get(reason, "incomplete")
    request = _request(message)
    builder.model = request.model or builder.model
    if request.usage.total or reason not in ("error", "aborted"):
        builder.add_request(request, f"{values.key(message.get('timestamp'))}/{request.usage}")
    builder.add_message("assistant", message.get("content"))
    for block in values.records(message.get("content")):
        if block.get("type") == "toolCall":
            builder.add_call(block.get("id"), block.get("name"), block.get("arguments"))


def _add_summary(builder: SessionBuilder, summary: Record) -> None:
    """A model writes it, but not every version records that request."""
    if summary.get("usage"):
        request = _request(summary)
        builder.add_request(request, f"{values.result_checksum(summary.get('summary'))}/{request.usage}")
    else:
        builder.notes.add("missing_usage")


def _request(message: Record) -> Spend:
    used = values.record(message.get("usage"))
    usage = Usage(*(count(used.get(name)) for name in ("input", "output", "cacheRead", "cacheWrite")))
    cost = stated_cost(values.record(used.get("cost")).get("total"))
    return Spend(values.name(message.get("model")), usage, cost=cost)
