"""Reads agent sessions from a job's log, keeping only numbers, ids and model names.

This module holds all that an import knows of what agents and their Actions print. Prompts, tests and the agent itself
can print imitations, so only steps that really ran an agent count, and a log with two readings is not believed.
"""

import re
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import BinaryIO, NamedTuple

from msgspec import structs

from ci_bench.agents import claude, codex, gemini
from ci_bench.agents.claude.messages import model_name
from ci_bench.core import parse, size_limits
from ci_bench.core.errors import InputError
from ci_bench.core.run import UNIX_EPOCH
from ci_bench.core.session import Session, sum_cost
from ci_bench.importing.actions_api import CiStep
from ci_bench.importing.job_log import Heading, LoggedObject, OutOfOrder, Output, split_steps
from ci_bench.importing.listed_steps import AmbiguousLog, check_against_listed_steps
from ci_bench.parsing import values
from ci_bench.parsing.reader import FileDamage, Source
from ci_bench.parsing.values import Digest, Record
from ci_bench.reading.file_parser import CheckedReader, FileContent, get_format
from ci_bench.reading.joining import join_files

_SOURCE = Source(None)
_CLAUDE_FORMAT = get_format("claude-stream-json", _SOURCE)
_GEMINI_FORMAT = get_format("gemini-json", _SOURCE)
_SUMMARY_FIELDS = ("type", "subtype", "is_error", "duration_ms", "total_cost_usd", "terminal_reason")

# A step's script, or the name of its action.
_CLAUDE_ACTION = re.compile(r"(?i)[\w./-]*claude-code(-base)?-action\b")
_CLAUDE_ACTION_SUBSTEP = re.compile(r"ACTION_PATH|/_actions/|\bbun run \S*src/")
# After a launcher such as npx, only the option for JSON tells the command from a word.
_CLAUDE_COMMAND = re.compile(r"^(\S*/)?claude(\s|$)|(?<![\w.-])claude(-code)?(@\S+)?\s.{0,2000}--output-format")
_PRINTING_COMMAND = re.compile(r"(cat|echo|printf|jq|head|tail|grep|gh|git)\b")
_CODEX_ACTION, _GEMINI_ACTION = "openai/codex-action@", "google-github-actions/run-gemini-cli@"

# Text that the agents' actions print.
_PROMPT_START, _PROMPT_END = "===== FINAL PROMPT", "=" * 23
_AGENT_START = ("Running Claude with prompt", "Running Claude Code via SDK")
_SESSION_ID = "Set session_id: "
_AGENT_END = ("Log saved to ", _SESSION_ID)
_INSTALLING = re.compile(r"Installing Claude Code v(\d+\.\d+\.\d+)")
_CODEX_START, _CODEX_END = "OpenAI Codex v", "tokens used"
_GEMINI_OUTPUT_MARKER = re.compile(r"\W{0,20}(Start|End) [\w ]{0,30}STDOUT")

# The only text that is kept.
_ID = re.compile(r"[\w-]{1,100}", re.ASCII)
_MODEL = re.compile(r"\w[\w.:/@-]{0,199}", re.ASCII)
_VERSION = re.compile(r"\d{1,9}(\.\d{1,9}){1,3}")


class JobLog(NamedTuple):
    sessions: list[Session]  # one without an id of its own gets a digest of its time and figures
    uses_claude_action: bool  # even if nothing triggered the agent


def read_job_log(log: BinaryIO, listed_steps: Sequence[CiStep]) -> JobLog:
    """Raises InputError if the log is ambiguous or exceeds a size limit, or if an agent's figures are not numbers."""
    steps, runs, held_bytes = [], 0, 0
    for heading, output in split_steps(log):
        steps.append(step := _LoggedStep(heading, output, held_bytes))
        runs += len(step.invocations) + len(step.codex_sessions) + (step.gemini_session is not None)
        held_bytes = step.held_bytes
        _check_run_count(runs)

    version = next((step.installed_version for step in steps if step.installed_version), None)
    found = [(step, each.session()) for step, invocations in _trusted_invocations(steps) for each in invocations]
    for _, session in found:
        session.agent_version = session.agent_version or version
    found += _other_sessions(steps)
    uses_claude_action = any(_CLAUDE_ACTION.match(step.script) for step in steps)
    if found:
        _check_layout(steps)
        by_heading = {steps.index(step): session for step, session in found}
        check_against_listed_steps([step.heading for step in steps], by_heading, listed_steps)
    return JobLog(_deduplicate(_strip_text(session, step.heading.time) for step, session in found), uses_claude_action)


def _check_layout(steps: list["_LoggedStep"]) -> None:
    """A step cannot begin amid another's inputs, and claude-code-action's prompt ends in the step in which it began."""
    shown_prompt = False
    for step in steps:
        if step.is_ambiguous or (step.heading.is_cut and step is not steps[-1]) or (shown_prompt and step.ends_prompt):
            raise AmbiguousLog
        shown_prompt |= step.shows_prompt


def _trusted_invocations(steps: list["_LoggedStep"]) -> Iterator[tuple["_LoggedStep", list["_ClaudeInvocation"]]]:
    """Yields the real invocations. Beside an agent's action, a step counts only if it runs `claude` itself."""
    starts = [index for index, step in enumerate(steps) if _CLAUDE_ACTION.match(step.script)]
    has_agent_action = starts or any(step.script.startswith((_CODEX_ACTION, _GEMINI_ACTION)) for step in steps)
    action_steps, setup_steps = [], []
    for start, end in zip(starts, [*starts[1:], len(steps)], strict=False):
        if agent_step := _agent_substep(steps[start:end]):
            action_steps.append(agent_step)
            setup_steps += steps[start : steps.index(agent_step)] if agent_step.announced_start else []
    for step in steps:
        runs_command = step.invocations and _runs_claude(step.script)
        if starts and step not in action_steps and (step.announced_start or (runs_command and step in setup_steps)):
            raise AmbiguousLog  # a heading has cut the action's own output in two
        if step in action_steps or not step.script or runs_command:
            yield step, step.invocations
        elif not (has_agent_action or step.codex_sessions or _PRINTING_COMMAND.match(step.script)):  # a team's script
            yield step, [each for each in step.invocations if each.init]


def _other_sessions(steps: list["_LoggedStep"]) -> Iterator[tuple["_LoggedStep", Session]]:
    """Yields the runs of Codex and Gemini CLI. An action that printed nothing of its agent has run it too."""
    codex_actions = [step for step in steps if step.script.startswith(_CODEX_ACTION)]
    gemini_actions = [step for step in steps if step.script.startswith(_GEMINI_ACTION)]
    running = [step for step in steps if not (step.shows_prompt or step.announced_start)]
    with_codex = [
        (step, session) for step in running if not _only_prints(step.script) for session in step.codex_sessions
    ]
    with_gemini = [(step, step.gemini_session) for step in running if step.gemini_session and gemini_actions]
    for agent, shown, actions in (
        (codex.AGENT, with_codex, codex_actions),
        (gemini.AGENT, with_gemini, gemini_actions),
    ):
        yield from shown
        yield from ((step, _without_figures(agent.name, step.heading.time)) for step in actions[len(shown) :])


def _without_figures(agent: str, started_at: datetime | None) -> Session:
    return Session(id="", agent=agent, started_at=started_at, notes={"no_usage"})


def _only_prints(script: str) -> bool:
    return bool(_PRINTING_COMMAND.match(script)) and "codex exec" not in script


def _agent_substep(steps: list["_LoggedStep"]) -> "_LoggedStep | None":
    """Returns the step of claude-code-action that ran the agent. The log does not show where its steps end."""
    candidates = [steps[0], *(step for step in steps[1:] if _CLAUDE_ACTION_SUBSTEP.search(step.script))]
    announced = (step for step in candidates if step.announced_start)
    with_output = (step for step in candidates if step.invocations)
    return next(announced, None) or next(with_output, None)


def _runs_claude(script: str) -> bool:
    for command in map(str.strip, re.split(r"[\n|;&]", script.replace("\\\n", " "))):
        if _CLAUDE_COMMAND.search(command) and not (_PRINTING_COMMAND.match(command) or command.startswith("#")):
            return True
    return False


def _strip_text(session: Session, step_start: datetime | None) -> Session:
    """Drops tool names, and any other name that is masked or malformed."""

    def valid(pattern: re.Pattern[str], text: str | None) -> str | None:
        return text if text and pattern.fullmatch(text) else None

    spend = [structs.replace(item, model=valid(_MODEL, item.model)) for item in session.spend or ()]
    own_id = None if session.id_is_digest else valid(_ID, session.id)
    figures = {"at": str(session.started_at), "usd": sum_cost(spend), "ms": session.duration_ms}
    started_at = session.started_at
    if started_at and step_start and started_at == session.ended_at:  # one record, which was printed at the end
        started_at -= timedelta(
            seconds=min((session.duration_ms or 0) / 1000, (started_at - step_start).total_seconds())
        )
    return structs.replace(
        session,
        id=own_id or str(Digest().add(figures)),
        id_is_digest=own_id is None,
        started_at=started_at,
        model=valid(_MODEL, session.model),
        agent_version=valid(_VERSION, session.agent_version),
        price_tier=valid(_ID, session.price_tier),
        spend=spend,
        loaded_tools=None,
    )


def _deduplicate(sessions: Iterable[Session]) -> list[Session]:
    """Drops sessions that a later step printed again. Without figures, nothing shows that."""
    distinct: dict[object, Session] = {}
    unmeasured = []
    for session in sessions:
        if "no_usage" in session.notes:
            unmeasured.append(session)
        else:
            distinct.setdefault((session.id, sum_cost(session.spend or []), session.duration_ms), session)
    items = join_files([FileContent(_SOURCE, {"log": list(distinct.values())})])
    joined = [item.content for item in items if isinstance(item.content, Session)]
    return sorted(joined + unmeasured, key=lambda session: session.ended_at or session.started_at or UNIX_EPOCH)


class _LoggedStep:
    """The agent output in one step of the job or of a composite action. The log does not tell the two apart."""

    def __init__(self, heading: Heading, output: Iterable[Output], held_bytes: int) -> None:
        self.heading, self.script = heading, heading.script
        self.held_bytes = held_bytes  # what the invocations of this step and the earlier ones keep in memory
        self.invocations: list[_ClaudeInvocation] = []
        self.announced_start = False  # claude-code-action has said that it starts the agent
        self.installed_version: str | None = None
        self.gemini_session: Session | None = None
        self.codex_sessions: list[Session] = []
        self.shows_prompt = self.ends_prompt = self.is_ambiguous = False
        self._expects_start = self._in_gemini_output = self._in_codex_output = False
        for item in output:
            if isinstance(item, str):
                self._add_text(item)
                self._add_codex_text(item)
            elif isinstance(item, OutOfOrder):
                self.is_ambiguous = True
            elif self._in_gemini_output:
                self._add_gemini_object(item)
            else:
                self._add_claude_object(item)
        # If some invocations were ended by the action, or have an init record, the others are only quotations.
        ended = [each for each in self.invocations if each.has_ended] or self.invocations
        self.invocations = [each for each in ended if each.init] or ended

    def _add_text(self, text: str) -> None:
        # A prompt can imitate its own end and the agent's start, but the real ones come last.
        if text.startswith(_PROMPT_START):
            self.shows_prompt = True
        elif self.shows_prompt and text.startswith(_PROMPT_END[:20]):
            self._drop_quotations()
            self.announced_start = False
        elif text == _PROMPT_END:
            self.ends_prompt = True  # that another step began
        elif text.startswith(_AGENT_START):
            self._drop_quotations()
            self.announced_start = self._expects_start = True
        elif text.startswith(_AGENT_END) and self.invocations:
            self.invocations[-1].end(text)
        elif installing := _INSTALLING.match(text):
            self.installed_version = installing[1]
        if marker := _GEMINI_OUTPUT_MARKER.match(text):
            self._in_gemini_output = marker[1] == "Start"

    def _drop_quotations(self) -> None:
        """What came before is the prompt, which quotes comments. But if it was a whole run, it may be the real one."""
        self.is_ambiguous |= any(each.has_ended for each in self.invocations)
        self.invocations = []

    def _add_codex_text(self, text: str) -> None:
        """Codex prints its header before any text from others. Its count of tokens omits the cached ones."""
        if not self._in_codex_output:
            if text.startswith(_CODEX_START):
                self._in_codex_output = True
                self.codex_sessions.append(_without_figures(codex.AGENT.name, self.heading.time))
                self.codex_sessions[-1].agent_version = text.removeprefix(_CODEX_START)[:100].partition(" ")[0]
                _check_run_count(len(self.codex_sessions))
            return
        session = self.codex_sessions[-1]
        name, _, value = text[:300].partition(": ")
        if name == "model":
            session.model = session.model or value
        elif name == "session id":
            session.id = session.id or value
        self._in_codex_output = name != _CODEX_END

    def _add_gemini_object(self, logged: LoggedObject) -> None:
        if logged.is_complete and _GEMINI_FORMAT.recognises(logged.record, _SOURCE):
            reading = CheckedReader(_GEMINI_FORMAT, _SOURCE)
            reading.add(0, logged.record)
            self.is_ambiguous |= self.gemini_session is not None
            self.gemini_session = _finish(reading, logged.timestamp, logged.timestamp)

    def _add_claude_object(self, logged: LoggedObject) -> None:
        if self._starts_invocation(logged.record):
            self._expects_start = False
            self.invocations.append(_ClaudeInvocation(logged))
            _check_run_count(len(self.invocations))
        if self.invocations and (logged.record.get("type") != "result" or _is_result(logged.record)):
            self.invocations[-1].add(logged)
            is_kept_whole = logged.record.get("type") in ("system", "result")
            self.held_bytes += logged.values * size_limits.VALUE_BYTES + (logged.length if is_kept_whole else 0)
            if self.held_bytes > size_limits.DOCUMENT_CHARS:
                raise InputError("the agent's output in one log takes more than the limit of memory")

    def _starts_invocation(self, record: Record) -> bool:
        if self.announced_start and not self._expects_start:  # the action starts the agent once
            return False
        if self._expects_start or not self.invocations:
            return _is_init(record) or _is_result(record)
        current = self.invocations[-1]
        if _is_init(record):  # a further prompt to the same process has one too
            continues = current.session_id and current.session_id == record.get("session_id")
            return current.has_ended or not continues
        return _is_result(record) and not current.init and (current.has_ended or "session_id" in record)


class _ClaudeInvocation:
    """One start of Claude Code: its whole stream, or only the init and result that claude-code-action prints."""

    def __init__(self, first: LoggedObject) -> None:
        self.init = first.record if _is_init(first.record) else {}
        self.session_id = values.name(first.record.get("session_id"))
        self.has_ended = False
        self._timestamp = self._last_timestamp = first.timestamp
        self._stream = CheckedReader(_CLAUDE_FORMAT, _SOURCE)
        self._record_count = 0
        self._has_replies = self._has_gaps = False
        self._background_subagents: set[str | None] = set()  # those that have not ended
        self._result_lacks_subagent = False
        self._result: LoggedObject | None = None
        self._later_result: LoggedObject | None = None  # kept if no id shows which result is the agent's

    def add(self, logged: LoggedObject) -> None:
        if self.has_ended:
            return
        kind = logged.record.get("type")
        if kind == "result":
            session_id = values.name(logged.record.get("session_id"))
            if self.session_id and session_id not in (None, self.session_id):
                return
            if self._result and not (session_id and session_id == self.session_id):
                self._later_result = None if self._result.record.get("session_id") else logged
                return
            self._result, self._result_lacks_subagent = logged, bool(self._background_subagents)
        elif logged.record.get("is_backgrounded") and logged.record.get("task_type") == "local_agent":
            self._background_subagents.add(values.name(logged.record.get("task_id")))
        elif logged.record.get("subtype") == "task_notification":
            self._background_subagents.discard(values.name(logged.record.get("task_id")))
        if kind == "result" or not self._result:
            self._last_timestamp = logged.timestamp
        if not logged.is_complete:
            self._has_gaps |= kind != "user"
            return
        self._has_replies |= kind == "assistant"
        self._record_count += 1
        try:
            self._stream.add(self._record_count, logged.record | {"session_id": "one"})
        except InputError:
            self._has_gaps = True

    def end(self, text: str) -> None:
        """Takes a closing line of the action. Those follow the agent's own result, so the last result is real."""
        if self._result is None:
            return
        if self._later_result and not self.has_ended:
            self._result, self._has_gaps = self._later_result, True
        self.has_ended = True
        if text.startswith(_SESSION_ID):
            self.session_id = self.session_id or text.removeprefix(_SESSION_ID)

    def session(self) -> Session:
        """Raises InputError if its figures are not valid numbers."""
        result = self._result.record if self._result else {}
        if self._has_replies and not self._has_gaps:
            session = _finish(self._stream, self._timestamp, self._last_timestamp)
        elif self._result:
            reading = CheckedReader(_CLAUDE_FORMAT, _SOURCE)
            reading.add(0, result if self._result.is_complete else {name: result.get(name) for name in _SUMMARY_FIELDS})
            session = _finish(reading, self._timestamp, self._last_timestamp)
        else:
            session = _without_figures(claude.AGENT.name, parse.time_or_none(self._timestamp))
            session.outcome = "incomplete"
        if self._result_lacks_subagent and session.stopped_by not in ("budget", "sigint"):  # those end it too
            session.notes.add("background_subagent")
        usage_by_model = result.get("modelUsage")
        first_model = next(iter(usage_by_model), None) if isinstance(usage_by_model, dict) else None
        return structs.replace(
            session,
            id=self.session_id or "",
            id_is_digest=False,
            model=model_name(self.init.get("model")) or model_name(first_model),
            agent_version=values.name(self.init.get("claude_code_version")),
        )


def _finish(reading: CheckedReader, first_timestamp: str, last_timestamp: str) -> Session:
    [session] = reading.contents(FileDamage())
    assert isinstance(session, Session)
    return structs.replace(
        session, started_at=parse.time_or_none(first_timestamp), ended_at=parse.time_or_none(last_timestamp)
    )


def _is_init(record: Record) -> bool:
    has_other_version = any(re.fullmatch(r"(?!claude_code_)\w+_version", name) for name in record)
    is_claude = "claude_code_version" in record or not has_other_version
    return record.get("type") == "system" and record.get("subtype") == "init" and is_claude


def _is_result(record: Record) -> bool:
    return record.get("type") == "result" and ("total_cost_usd" in record or {"subtype", "duration_ms"} <= set(record))


def _check_run_count(count: int) -> None:
    if count > size_limits.LOGGED_RUNS:
        raise InputError(f"more than the limit of {size_limits.LOGGED_RUNS} agent runs in one log")
