"""Decides which steps of a log are believed, and keeps nothing of them but numbers, ids and models' names.

Claude Code in a step's output: the whole stream, or only the two objects that claude-code-action prints of it.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import BinaryIO, NamedTuple

from msgspec import structs

from ci_bench.agents.claude.messages import model_name
from ci_bench.agents.claude.stream import starts_again_on_resume
from ci_bench.core import parse, size_limits
from ci_bench.core.errors import InputError
from ci_bench.core.session import Session, Spend, Usage
from ci_bench.importing.log_lines import Line, Printed, Step, lines_in, with_objects_parsed
from ci_bench.parsing import values
from ci_bench.parsing.reader import Damage, Source
from ci_bench.parsing.usage import cost_of_all
from ci_bench.parsing.values import Digest, Record
from ci_bench.reading.feed import FileContent, Reading
from ci_bench.reading.formats import format_named
from ci_bench.reading.joining import join_files

_CLAUDE_SOURCE = Source(None)
_STREAM = format_named("claude-stream-json", _CLAUDE_SOURCE)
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
        self._stream = Reading(_STREAM, _CLAUDE_SOURCE)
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
            reading = Reading(_STREAM, _CLAUDE_SOURCE)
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


_SOURCE = Source(None)
_GEMINI = format_named("gemini-json", _SOURCE)
_THE_ACTION = re.compile(r"(?i)[\w./-]*claude-code(-base)?-action\b")
_A_STEP_OF_THE_ACTION = re.compile(r"ACTION_PATH|/_actions/|\bbun run \S*src/")
# Behind a launcher such as npx, only the option for JSON tells the command from a word.
_THE_COMMAND = re.compile(r"^(\S*/)?claude(\s|$)|(?<![\w.-])claude(-code)?(@\S+)?\s.{0,2000}--output-format")
_ONLY_PRINTS = re.compile(r"(cat|echo|printf|jq|head|tail|grep|gh|git)\b")
_INSTALLING = re.compile(r"Installing Claude Code v(\d+\.\d+\.\d+)")
_GEMINIS_OUTPUT = re.compile(r"\W{0,20}(Start|End) [\w ]{0,30}STDOUT")
_AGENT_WITHOUT_FIGURES = re.compile(r"openai/codex-action@|google-github-actions/run-gemini-cli@")
_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
_MODEL = re.compile(r"\w[\w.:/@-]{0,199}", re.ASCII)
_VERSION = re.compile(r"\d{1,9}(\.\d{1,9}){1,3}")


class JobLog(NamedTuple):
    sessions: list[Session]  # one without an id of its own has a digest of its time and its figures
    without_figures: int  # runs of an agent that the log shows, but cannot measure
    uses_the_action: bool  # even if nothing made it start the agent


class _StepOutput:
    def __init__(self, step: Step, lines: Iterable[Line]) -> None:
        self.claude = ClaudeOutput()
        self.gemini: list[Session] = []
        self.installed_version: str | None = None
        self.shows_codex = self._is_geminis_output = False
        for item in with_objects_parsed(lines):
            if isinstance(item, Line):
                self._add_text(item.text)
            if isinstance(item, Printed) and self._is_geminis_output:
                self._add_summary(item)
            else:
                self.claude.add(item)
        self.script = step.script  # which is complete only now

    def _add_text(self, text: str) -> None:
        self.shows_codex |= text.startswith("OpenAI Codex v")
        marker, installing = _GEMINIS_OUTPUT.match(text), _INSTALLING.match(text)
        if marker:
            self._is_geminis_output = marker[1] == "Start"
        if installing:
            self.installed_version = installing[1]

    def _add_summary(self, printed: Printed) -> None:
        if printed.is_whole and _GEMINI.recognises(printed.record, _SOURCE):
            reading = Reading(_GEMINI, _SOURCE)
            reading.add(0, printed.record)
            [session] = reading.contents(Damage())
            assert isinstance(session, Session)
            self.gemini = [structs.replace(session, started_at=parse.time_or_none(printed.stamp))]


def read_job_log(log: BinaryIO) -> JobLog:
    """Raises InputError if the log is beyond a limit, or if an agent's figures in it are no valid numbers."""
    steps = list(_steps_in(log))
    invocations = list(_believed(steps))
    claude = [session for each in invocations if (session := each.session())]
    gemini = [session for step in steps for session in step.gemini]

    version = next((step.installed_version for step in steps if step.installed_version), None)
    claude = [structs.replace(each, agent_version=each.agent_version or version) for each in claude]
    sessions = _once_each(list(map(_without_text, claude + gemini)))
    by_their_action = sum(bool(_AGENT_WITHOUT_FIGURES.match(step.script)) for step in steps) - len(gemini)
    others = max(by_their_action, sum(step.shows_codex for step in steps))
    return JobLog(
        sessions, len(invocations) - len(claude) + others, any(_THE_ACTION.match(step.script) for step in steps)
    )


def _steps_in(log: BinaryIO) -> Iterator[_StepOutput]:
    runs = 0
    for number, (step, lines) in enumerate(groupby(lines_in(log), key=lambda line: line.step), 1):
        output = _StepOutput(step, lines)
        runs += len(output.claude.invocations()) + len(output.gemini)
        if runs > size_limits.LOGGED_RUNS:
            raise too_many_runs()
        if number > size_limits.LOGGED_STEPS:
            raise InputError(f"more than the limit of {size_limits.LOGGED_STEPS:,} steps in one log")
        yield output


def _believed(steps: list[_StepOutput]) -> Iterator[Invocation]:
    """In a job that uses claude-code-action, no other step counts, unless it runs the command `claude` itself."""
    starts = [index for index, step in enumerate(steps) if _THE_ACTION.match(step.script)]
    ends = [*starts[1:], len(steps)]
    of_the_action = [_step_that_ran_the_agent(steps[start:end]) for start, end in zip(starts, ends, strict=False)]
    for step in steps:
        invocations = step.claude.invocations()
        if step in of_the_action or not step.script or _runs_the_command(step.script):
            yield from invocations
        elif not starts and not _ONLY_PRINTS.match(step.script):  # a team's own script
            yield from (each for each in invocations if each.init)


def _step_that_ran_the_agent(steps: list[_StepOutput]) -> _StepOutput | None:
    """The action's own steps come first, and the log does not show where they end."""
    candidates = [steps[0], *(step for step in steps[1:] if _A_STEP_OF_THE_ACTION.search(step.script))]
    announced = (step for step in candidates if step.claude.is_announced)
    with_output = (step for step in candidates if step.claude.invocations())
    return next(announced, None) or next(with_output, None)


def _runs_the_command(script: str) -> bool:
    commands = (command.strip() for command in re.split(r"[\n|;&]", script.replace("\\\n", " ")))
    return any(_THE_COMMAND.search(each) and not (_ONLY_PRINTS.match(each) or each[0] == "#") for each in commands)


def _without_text(session: Session) -> Session:
    """A masked or made-up name counts as unknown. Tools are only counted."""

    def if_like(pattern: re.Pattern[str], text: str | None) -> str | None:
        return text if text and pattern.fullmatch(text) else None

    spend = [structs.replace(item, model=if_like(_MODEL, item.model)) for item in session.spend or ()]
    own_id = None if session.id_is_digest else if_like(_ID, session.id)
    figures = {"at": str(session.started_at), "usd": cost_of_all(spend), "ms": session.duration_ms}
    return structs.replace(
        session,
        id=own_id or str(Digest().add(figures)),
        id_is_digest=own_id is None,
        model=if_like(_MODEL, session.model),
        agent_version=if_like(_VERSION, session.agent_version),
        price_tier=if_like(_ID, session.price_tier),
        spend=spend,
        loaded_tools=None,
    )


def _once_each(sessions: list[Session]) -> list[Session]:
    """A later step may print a session again, or resume it. Then its totals can include the earlier ones."""
    distinct: dict[object, Session] = {}
    for session in sessions:
        distinct.setdefault((session.id, cost_of_all(session.spend or []), session.duration_ms), session)
    items = join_files([FileContent(_SOURCE, {"log": list(distinct.values())})])
    totals: dict[str, float] = {}
    result = []
    for session in (item.content for item in items if isinstance(item.content, Session)):
        cost, earlier = cost_of_all(session.spend or []), totals.get(session.id, 0)
        totals[session.id] = cost
        has_only_a_cost = not session.usage.total
        if has_only_a_cost and 0 < earlier < cost and not starts_again_on_resume(session.agent_version):
            session = structs.replace(session, spend=[Spend(None, Usage(), requests=None, cost=cost - earlier)])
            if session.agent_version is None:
                session.notes = session.notes | {"unclear_total"}
        result.append(session)
    return result
