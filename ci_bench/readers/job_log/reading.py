"""Decides which steps of a log are believed, and keeps nothing of them but numbers, ids and models' names."""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import BinaryIO, NamedTuple

from msgspec import structs

from ci_bench import size_limits
from ci_bench.errors import InputError
from ci_bench.model.session import Session, Spend, Usage
from ci_bench.readers import registry
from ci_bench.readers.agents.claude.stream import starts_again_on_resume
from ci_bench.readers.feed import FileContent
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.job_log.claude import ClaudeOutput, Invocation, too_many_runs
from ci_bench.readers.job_log.lines import Line, Step, lines_in
from ci_bench.readers.job_log.printed import Printed, with_objects_parsed
from ci_bench.readers.joining import join_files
from ci_bench.readers.reconciling import cost_of_all
from ci_bench.readers.routing import Reading
from ci_bench.readers.values import Digest
from ci_bench.text import parse

_SOURCE = Source(None)
_GEMINI = registry.format_named("gemini-json", _SOURCE)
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
