"""Reads the transcripts that Claude Code keeps on disk, and joins a session's with its subagents' and forks'."""

import json
import re
from collections import deque
from collections.abc import Hashable, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, structs

from ci_bench.agents.claude import AGENT
from ci_bench.agents.claude.messages import ClaudeMessages, get_reply_key
from ci_bench.agents.claude.model_totals import (
    apply_total_cost,
    combine_totals,
    is_zeroed,
    parse_known_prices,
    parse_model_totals,
)
from ci_bench.core import parse, size_limits
from ci_bench.core.run import Outcome, StoppedBy
from ci_bench.core.session import Activity, Session, Spend, Usage, count_tokens, sum_cost
from ci_bench.parsing import values
from ci_bench.parsing.builder import MAIN_LANE
from ci_bench.parsing.grouping import find_end, group_by_shared_keys
from ci_bench.parsing.paths import strip_compression_suffix
from ci_bench.parsing.reader import FileDamage, SessionPart, Source, last_items
from ci_bench.parsing.totals import is_clearly_more, subtract_totals
from ci_bench.parsing.values import Record

_END_OF_TIME = "~"  # times are compared as text
_MAX_REMEMBERED_TOTALS = 100
_TYPES_WITH_FIGURES = ("user", "assistant", "attachment", "progress", "cost-state")
# Lanes that are stored like subagents, but are not counted as such.
_HOUSEKEEPING_LANES = re.compile(r"a(compact|prompt_suggestion|side_question)|model-calls")


class _CostCheckpoint(Struct):
    """A `cost-state` line: the totals at one exit, including side requests and subagents."""

    totals: list[Spend]
    request_count: int  # how many of the file's requests came before it
    last_request: str | None
    resumed_at: str | None = None  # the time of the first message after it


class Transcript(SessionPart, kw_only=True):
    """The file of a session, a fork or a subagent."""

    messages: ClaudeMessages
    checkpoints: list[_CostCheckpoint]
    known_prices: dict[str | None, bool]
    has_main_lane: bool
    subagent_lanes: set[str]
    subagent_request_times: dict[str, str]
    spawning_call: str | None  # in a subagent's file, the call that started it

    @property
    def is_subagent(self) -> bool:
        return not (self.has_main_lane or self.checkpoints)

    def related_files(self, path: Path) -> list[Path]:
        return subagent_files(path)

    @classmethod
    def join(cls, parts: list["Transcript"]) -> Iterable[Session]:
        return map(_join_transcripts, group_by_shared_keys(parts, _grouping_keys))


def subagent_files(transcript: Path) -> list[Path]:
    folder = transcript.parent / strip_compression_suffix(transcript).stem / "subagents"
    return sorted([*folder.rglob("agent-*.jsonl*"), *folder.glob("model-calls/calls.jsonl*")])


def _grouping_keys(part: Transcript) -> Iterator[Hashable]:
    """Files belong together if they share a session id or, as forks do, a request."""
    yield "session", part.session.id
    if not part.messages.has_reused_ids:
        yield from part.messages.requests


def _join_transcripts(parts: list[Transcript]) -> Session:
    """The cost is the closing totals of each main file, plus every request that no totals cover."""
    subagents = [part for part in parts if part.is_subagent]
    mains = sorted((part for part in parts if not part.is_subagent), key=lambda part: len(part.messages.requests))
    messages = ClaudeMessages()
    totals: list[Spend] = []
    covered: set[str] = set()
    for index, main in enumerate(mains):
        own_totals = _find_own_totals(main, mains[:index], messages)
        if own_totals is not None:
            totals += own_totals
            covered |= _find_covered_requests(main, subagents)
        messages.merge(main.messages)
    for subagent in subagents:
        messages.merge(subagent.messages)
    for part in reversed(mains + subagents):  # so that the first file to name a lane's call wins
        if part.spawning_call:
            messages.spawning_calls |= dict.fromkeys(part.subagent_lanes, part.spawning_call)

    lanes = {lane for part in parts for lane in part.subagent_lanes if not _HOUSEKEEPING_LANES.match(lane)}
    session = messages.add_details((mains or subagents)[-1].session, lanes)
    uncovered = [request for key, request in messages.requests.items() if key not in covered]
    in_totals = [request for key, request in messages.requests.items() if key in covered]
    known_prices = {model: is_known for main in mains for model, is_known in main.known_prices.items()}
    spend, notes = combine_totals(totals, in_totals, messages, known_prices, Usage())
    notes |= {note for part in parts for note in part.session.notes}
    if uncovered:
        notes.add("no_totals")
    if uncovered and len(lanes) < (session.subagents or 0):
        notes.add("subagents_missing")
    return structs.replace(
        session,
        ended_at=find_end(part.session for part in parts),
        spend=spend + uncovered,
        notes=notes,
        included_ids=frozenset(part.session.id for part in parts) - {session.id},
    )


def _find_own_totals(main: Transcript, earlier: list[Transcript], counted: ClaudeMessages) -> list[Spend] | None:
    """Returns a file's closing totals, minus those inherited from a fork's parent. None if either is unknown."""
    if not main.checkpoints:
        return None
    totals = main.checkpoints[-1].totals
    inherited = [key for key in main.messages.requests if key in counted.requests]
    if not inherited:
        return totals
    at_fork = [point for other in earlier for point in other.checkpoints if point.last_request == inherited[-1]]
    if not at_fork:
        return None
    return subtract_totals(totals, at_fork[-1].totals)


def _find_covered_requests(main: Transcript, subagents: list[Transcript]) -> set[str]:
    """Returns the keys of the requests before the file's last checkpoint, including its subagents'."""
    checkpoint = main.checkpoints[-1]
    covered = set(list(main.messages.requests)[: checkpoint.request_count])
    resumed_at = checkpoint.resumed_at or _END_OF_TIME
    for subagent in subagents:
        if subagent.session.id == main.session.id:
            times = subagent.subagent_request_times
            covered.update(key for key in subagent.messages.requests if times.get(get_reply_key(key), "") < resumed_at)
    return covered


class TranscriptFileReader:
    """Reads a file that may hold several transcripts, concatenated."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._readers: dict[tuple[str | None, str | None], TranscriptReader] = {}  # by session and subagent
        self._current = TranscriptReader(source)
        self._owner: tuple[object, object] | None = None

    def add(self, record: Record, line: int) -> None:
        owner = (record.get("sessionId"), record.get("agentId"))
        if owner != self._owner and record.get("type") in _TYPES_WITH_FIGURES:
            self._owner = owner
            self._current = self._find_reader(record)
        self._current.add(record, line)

    def _find_reader(self, record: Record) -> "TranscriptReader":
        session = values.name(record.get("sessionId"))
        subagent = values.key(record.get("agentId")) if record.get("isSidechain") else None
        # Old versions continue under a new id after a resume, in a file that starts with the earlier messages.
        is_continuation = not subagent and (record.get("parentUuid") or not session)
        if (session, subagent) not in self._readers:
            keeps_reader = not self._readers or (is_continuation and self._current.has_main_lane)
            self._readers[session, subagent] = self._current if keeps_reader else TranscriptReader(self._source)
        return self._readers[session, subagent]

    def contents(self, damage: FileDamage) -> list[Transcript]:
        parts = []
        for reader in dict.fromkeys(self._readers.values()):
            parts += reader.contents(damage if reader is self._current else FileDamage())
        return parts


class TranscriptReader:
    """Reads one transcript."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._file_lane = _lane_from_path(source.path)
        self._messages = ClaudeMessages()
        self._checkpoints: list[_CostCheckpoint] = []
        self.has_main_lane = False
        self._subagent_lanes: set[str] = set()
        self._subagent_request_times: dict[str, str] = {}
        self._outcome: Outcome = "incomplete"
        self._stopped_by: StoppedBy | None = None
        self._budget_usd: float | None = None  # of the running invocation
        self._total_usd: float = 0  # at the last exit
        self._earlier_totals: list[Spend] = []  # from before the totals restarted
        self._totals_seen: deque[list[Spend]] = deque(maxlen=_MAX_REMEMBERED_TOTALS)
        self._side_model: object = None
        self._known_prices: dict[str | None, bool] = {}
        self._loaded_tools: set[str] = set()
        self._id_in_totals: str | None = None
        self._duration_in_totals: int | None = None
        self._last_message: Record | None = None
        self._last_reply_key: str | None = None
        self._first_time: object = None
        self._last_time: object = None

    def add(self, record: Record, line: int) -> None:
        kind = record.get("type")
        if kind == "assistant":
            self._add_reply(record, self._track_message(record), line)
        elif kind == "user":
            self._add_prompt(record, self._track_message(record), line)
        elif kind == "attachment":
            attachment = values.record(record.get("attachment"))
            if attachment.get("type") == "model_call":
                self._add_side_request(record, attachment, line)
            elif not record.get("isSidechain"):
                self._add_attachment(attachment)
        elif kind == "progress":
            self._add_progress(record, line)
        elif kind == "cost-state":
            self._add_checkpoint(record)
        elif kind == "system" and record.get("subtype") == "compact_boundary":
            self._messages.compactions[values.key(record.get("agentId")) or self._file_lane] += 1

    def _add_side_request(self, record: Record, call: Record, line: int) -> None:
        """A compaction's request has no reply in the transcript, only a line when it is sent and one when answered."""
        sent, answer = values.record(call.get("sent")), values.record(call.get("came"))
        self._side_model = sent.get("model") or self._side_model
        if answer.get("usage"):
            message = {"id": answer.get("requestId"), "model": self._side_model, "usage": answer["usage"]}
            self.add(record | {"type": "assistant", "isSidechain": True, "message": message}, line)

    def _add_progress(self, record: Record, line: int) -> None:
        """Some versions copy a subagent's messages into their parent's file."""
        progress = values.record(record.get("data"))
        copied = progress.get("message")
        if not isinstance(copied, dict) or copied.get("type") not in ("user", "assistant"):
            return
        call = values.key(record.get("parentToolUseID"))
        lane = values.key(progress.get("agentId")) or call or "sidechain"
        if call:
            self._messages.spawning_calls[lane] = call
        self.add(record | copied | {"isSidechain": True, "agentId": lane}, line)

    def _add_attachment(self, attachment: Record) -> None:
        kind = attachment.get("type")
        if kind == "max_turns_reached":
            self._outcome = "max_turns"
        elif kind == "hook_stopped_continuation" and self._outcome == "incomplete":  # otherwise its work was done
            self._stopped_by = "hook"
        elif kind == "budget_usd":
            self._budget_usd = values.amount(attachment.get("total"))
        elif kind == "prompt_snapshot":
            self._loaded_tools |= values.tool_names(attachment.get("tools"))
        elif kind == "deferred_tools_delta":
            self._loaded_tools |= values.tool_names(attachment.get("addedNames"))

    def _track_message(self, record: Record) -> str:
        """Records the time and the lane of a prompt or a reply, and returns the lane."""
        self._last_message = record
        self._last_time = record.get("timestamp") or self._last_time
        self._first_time = self._first_time or self._last_time
        if self._checkpoints and self._checkpoints[-1].resumed_at is None:
            self._checkpoints[-1].resumed_at = str(self._last_time or _END_OF_TIME)

        lane = self._file_lane
        if record.get("isSidechain"):
            lane = values.key(record.get("agentId")) or lane or "sidechain"
        if lane == MAIN_LANE:
            self.has_main_lane = True
        else:
            self._subagent_lanes.add(lane)
        return lane

    def _add_prompt(self, record: Record, lane: str, line: int) -> None:
        key = values.key(record.get("uuid")) or str(line)
        self._messages.add_prompt(key, values.required_record(record.get("message")), lane)
        if lane == MAIN_LANE and record.get("interruptedByCancel"):
            self._outcome, self._stopped_by = "incomplete", "sigint"
        result = record.get("toolUseResult")
        if isinstance(result, dict):
            started_lane = values.name(result.get("agentId"))
            if started_lane:
                self._messages.parents[started_lane] = lane

    def _add_reply(self, record: Record, lane: str, line: int) -> None:
        message = values.required_record(record.get("message"))
        request_id = record.get("requestId")
        id = values.key(message.get("id") or request_id or record.get("uuid")) or f"{self._source.name}:{line}"
        awaits_result = self._messages.add_reply(id, message, lane, self._last_time, request_id)
        key = self._messages.latest_replies[lane].key
        if lane != MAIN_LANE:
            self._subagent_request_times[key] = str(self._last_time or "")
            return
        self._stopped_by = None
        if record.get("isApiErrorMessage"):
            self._outcome = "error"
        else:
            earlier_line_awaits = key == self._last_reply_key and self._outcome == "incomplete"
            self._outcome = "incomplete" if awaits_result or earlier_line_awaits else "ok"
            self._last_reply_key = key

    def _add_checkpoint(self, record: Record) -> None:
        self._id_in_totals = values.name(record.get("sessionId")) or self._id_in_totals
        totals = apply_total_cost(
            parse_model_totals(record.get("modelUsage")), values.amount(record.get("totalCostUSD"))
        )
        requests = self._messages.requests
        if (requests or self._checkpoints) and is_zeroed(totals):
            return
        if totals in self._totals_seen and self._checkpoints[-1].request_count < len(requests):
            return  # the totals are stale, or the file holds its lines twice
        self._totals_seen.append(totals)
        if self._has_restarted(totals):
            self._earlier_totals = self._checkpoints[-1].totals
        totals = self._earlier_totals + totals
        self._checkpoints.append(_CostCheckpoint(totals, len(requests), next(reversed(requests), None)))
        self._duration_in_totals = values.count(record.get("totalDuration")) or None
        has_unknown_price = bool(record.get("hasUnknownModelCost"))
        self._known_prices |= parse_known_prices(record.get("modelUsage"), has_unknown_price=has_unknown_price)
        self._detect_spent_budget(sum_cost(totals))

    def _has_restarted(self, totals: list[Spend]) -> bool:
        """Whether the totals are too low to include both the previous totals and the requests since."""
        if not self._checkpoints:
            return False
        last = self._checkpoints[-1]
        since = list(last_items(self._messages.requests, len(self._messages.requests) - last.request_count).values())
        running = count_tokens(self._earlier_totals + totals)
        return bool(since) and is_clearly_more(count_tokens(last.totals + since), running)

    def _detect_spent_budget(self, total_usd: float) -> None:
        """No line says that `--max-budget-usd` ended a run. The budget applies to each invocation separately."""
        is_spent = self._budget_usd is not None and round(total_usd - self._total_usd, 9) >= self._budget_usd
        if is_spent and self._outcome == "incomplete":
            self._stopped_by = self._stopped_by or "budget"
        self._budget_usd, self._total_usd = None, total_usd

    def latest(self, count: int) -> Activity:
        return Activity(last_items(self._messages.requests, count), last_items(self._messages.calls, count))

    def contents(self, damage: FileDamage) -> list[Transcript]:
        if self._last_message is None and not self._checkpoints:
            return []
        path, last = self._source.path, self._last_message or {}
        is_subagent = path is not None and not self.has_main_lane
        session = Session(
            id=values.name(last.get("sessionId")) or self._id_in_totals or (path.stem if path else "unknown"),
            agent=AGENT.name,
            agent_version=values.name(last.get("version")),
            started_at=parse.time_or_none(self._first_time),
            ended_at=parse.time_or_none(self._last_time),
            duration_ms=self._duration_ms(),
            outcome="ok" if is_subagent else self._outcome,
            stopped_by=self._stopped_by,
            loaded_tools=frozenset(self._loaded_tools) or None,
        )
        transcript = Transcript(
            session=damage.apply_to(session),
            messages=self._messages,
            checkpoints=self._checkpoints,
            known_prices=self._known_prices,
            has_main_lane=self.has_main_lane,
            subagent_lanes=self._subagent_lanes,
            subagent_request_times=self._subagent_request_times,
            spawning_call=_read_spawning_call(path) if path and is_subagent and self._file_lane else None,
        )
        return [transcript]

    def _duration_ms(self) -> int | None:
        if self._checkpoints and not self._checkpoints[-1].resumed_at:
            return self._duration_in_totals
        return parse.elapsed_ms(self._first_time, self._last_time)


def _lane_from_path(path: Path | None) -> str:
    if path and "subagents" in path.parts[-4:-1]:
        return path.stem.removeprefix("agent-")
    return MAIN_LANE


def _read_spawning_call(path: Path) -> str | None:
    """Returns the call that started a subagent, which gives its depth. Only its .meta.json file names that."""
    with (
        suppress(OSError, ValueError, KeyError, TypeError, RecursionError),
        path.with_suffix(".meta.json").open("rb") as file,
    ):
        return str(json.loads(file.read(size_limits.MIB))["toolUseId"])
    return None
