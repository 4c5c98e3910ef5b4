"""Claude Code in a step's output: the whole stream, or only the two objects that claude-code-action prints of it."""

import re

from msgspec import structs

from ci_bench import size_limits
from ci_bench.errors import InputError
from ci_bench.model.session import Session
from ci_bench.readers import registry, values
from ci_bench.readers.agents.claude.usage import model_name
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.job_log.lines import Line
from ci_bench.readers.job_log.printed import Printed
from ci_bench.readers.routing import Reading
from ci_bench.readers.values import Record
from ci_bench.text import parse

_SOURCE = Source(None)
_STREAM = registry.format_named("claude-stream-json", _SOURCE)
_STARTING = ("Running Claude with prompt", "Running Claude Code via SDK")
_PROMPT, _END_OF_THE_PROMPT = "===== FINAL PROMPT", "=" * 20
_SESSION_ID = "Set session_id: "
_ENDING = ("Log saved to ", _SESSION_ID)
_SUMMARY_FIELDS = ("type", "subtype", "is_error", "duration_ms", "total_cost_usd", "terminal_reason")


class Invocation:
    """One start of the agent."""

    def __init__(self, first: Printed) -> None:
        self.stamp = first.stamp
        self.init = first.record if _is_an_init(first.record) else {}
        self.session_id = values.name(first.record.get("session_id"))
        self.has_ended = False
        self._stream = Reading(_STREAM, _SOURCE)
        self._records = 0
        self._has_replies = self._has_gaps = False
        self._result: Printed | None = None
        self._rival: Printed | None = None  # a later result, where no id shows which is the agent's

    @property
    def has_a_result(self) -> bool:
        return self._result is not None

    def add(self, printed: Printed) -> None:
        record, kind = printed.record, printed.record.get("type")
        its_id = values.name(record.get("session_id"))
        if self.has_ended or (self.session_id and its_id not in (None, self.session_id) and kind == "result"):
            return
        if kind == "result" and self._result and not (its_id and its_id == self.session_id):
            self._rival = None if self._result.record.get("session_id") else printed
            return
        if kind == "result":
            self._result = printed
        if not printed.is_whole:
            self._has_gaps |= kind != "user"
            return
        self._has_replies |= kind == "assistant"
        try:
            self._records += 1
            self._stream.add(self._records, record | {"session_id": "one"})
        except InputError:
            self._has_gaps = True

    def end(self) -> None:
        """The action says so right after the agent's own result."""
        if self._rival and not self.has_ended:
            self._result, self._has_gaps = self._rival, True
        self.has_ended = True

    def session(self) -> Session | None:
        """None if the log has no figures of it. Raises InputError if they are no valid numbers."""
        if self._has_replies and not self._has_gaps:
            reading = self._stream
        elif self._result:
            reading = Reading(_STREAM, _SOURCE)
            record = self._result.record
            reading.add(0, record if self._result.is_whole else {name: record.get(name) for name in _SUMMARY_FIELDS})
        else:
            return None
        [session] = reading.contents(Damage())
        assert isinstance(session, Session)
        return structs.replace(
            session,
            id=self.session_id or "",
            id_is_digest=False,
            model=model_name(self.init.get("model")) or self._first_model_used(),
            agent_version=values.name(self.init.get("claude_code_version")),
            started_at=parse.time_or_none(self.stamp),
        )

    def _first_model_used(self) -> str | None:
        used = self._result.record.get("modelUsage") if self._result else None
        return model_name(next(iter(used), None)) if isinstance(used, dict) else None


class ClaudeOutput:
    """The invocations in one step."""

    def __init__(self) -> None:
        self.is_announced = False  # claude-code-action has said that it starts the agent
        self._is_about_to_start = self._shows_the_prompt = False
        self._invocations: list[Invocation] = []

    def add(self, item: Printed | Line) -> None:
        if isinstance(item, Line):
            self._add_text(item.text)
            return
        current = self._invocations[-1] if self._invocations else None
        may_begin = self._is_about_to_start or not self.is_announced  # the action starts the agent once
        if may_begin and _begins_another(item.record, None if self._is_about_to_start else current):
            self._is_about_to_start = False
            if len(self._invocations) == size_limits.LOGGED_RUNS:
                raise too_many_runs()
            current = Invocation(item)
            self._invocations.append(current)
        if current and (item.record.get("type") != "result" or _is_a_result(item.record)):
            current.add(item)

    def _add_text(self, text: str) -> None:
        # A prompt can imitate its own end and the agent's start, but the true ones come last.
        if text.startswith(_PROMPT):
            self._shows_the_prompt = True
        elif self._shows_the_prompt and text.startswith(_END_OF_THE_PROMPT):
            self._invocations, self.is_announced = [], False
        elif text.startswith(_STARTING):
            if self._shows_the_prompt or not self.is_announced:
                self._invocations = []  # what came before is the prompt, which quotes comments
            self.is_announced = self._is_about_to_start = True
        elif text.startswith(_ENDING) and self._invocations and self._invocations[-1].has_a_result:
            last = self._invocations[-1]
            last.end()
            if text.startswith(_SESSION_ID):
                last.session_id = last.session_id or text.removeprefix(_SESSION_ID)

    def invocations(self) -> list[Invocation]:
        """Beside an invocation that the action has ended, or that has a start, one without is only a quotation."""
        ended = [each for each in self._invocations if each.has_ended] or self._invocations
        return [each for each in ended if each.init] or ended


def too_many_runs() -> InputError:
    return InputError(f"more than the limit of {size_limits.LOGGED_RUNS} agent runs in one log")


def _begins_another(record: Record, current: Invocation | None) -> bool:
    if _is_an_init(record):  # a further prompt of the same process has one too
        goes_on = current and current.session_id and current.session_id == record.get("session_id")
        return current is None or current.has_ended or not goes_on
    if _is_a_result(record):
        return current is None or (not current.init and (current.has_ended or "session_id" in record))
    return False


def _is_an_init(record: Record) -> bool:
    is_another_agents = any(re.fullmatch(r"(?!claude_code_)\w+_version", name) for name in record)
    is_claudes = "claude_code_version" in record or not is_another_agents
    return record.get("type") == "system" and record.get("subtype") == "init" and is_claudes


def _is_a_result(record: Record) -> bool:
    return record.get("type") == "result" and ("total_cost_usd" in record or {"subtype", "duration_ms"} <= set(record))
