"""Where a command's runs come from: files, `session: auto`, the Action's input `run`, a history, or nowhere."""

import gzip
import io
import json
import logging
import re
import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path, PurePath

from msgspec import Struct, field
from msgspec.json import encode

from ci_bench.agents import AGENTS
from ci_bench.config.thresholds import Thresholds
from ci_bench.core import size_limits
from ci_bench.core.errors import InputError, NoSession, NotASession
from ci_bench.core.progress import Progress, no_progress
from ci_bench.core.run import SKIPPED_FILES, UNREAD_FILES, Run
from ci_bench.core.text import clean_name, code, counted, listed
from ci_bench.history.run_lines import BadField, to_run
from ci_bench.parsing.paths import STANDARD_INPUT, FileListing, expand, find_matches
from ci_bench.parsing.reader import ReadOptions
from ci_bench.reading.discovery import Discovery
from ci_bench.reading.files import ReadResult, read_files, read_listing
from ci_bench.reading.joining import JoinedItem
from ci_bench.reading.resumed import subtract_earlier_run
from ci_bench.reading.runs import apply_defaults, build_runs

log = logging.getLogger(__name__)

# Values of the output `run` when there is none. An empty value could be an output that the runner dropped.
NO_AGENT_RAN = "no agent ran"
AGENT_NOT_STARTED = "agent not started"  # the guard refused to start it

_SEARCHED_AGENTS = listed([agent.title for agent in AGENTS if agent.homes], "or")
NO_SESSION_FOUND = (
    f"No session of {_SEARCHED_AGENTS} was written in this workspace since "
    "the CI job began, or since its last ci-bench step. If an agent did run, name its file in `session`."
)
_RUN_INPUT_ADVICE = "set it to the unchanged output `packed-run` or `run` of a step with `mode: measure`"
_GZIP_MAGIC_HEX = "1f8b"
_FILE_SUFFIXES = (".json", ".jsonl", ".log", ".csv", ".txt")


class SessionFiles(Struct, frozen=True, kw_only=True):
    """The files, folders and globs that the user named."""

    paths: Sequence[str]
    format: str | None = None
    model: str | None = None  # the default for a file that names none, like `date`
    date: datetime | None = None
    task_from_file: bool = False
    workers: int = 1
    progress: Progress = no_progress

    def read(self, thresholds: Thresholds) -> list[Run]:
        result = read_files(self.paths, ReadOptions(self.format, thresholds.fields), self.workers, self.progress)
        return _note_skipped_files(self.to_runs(result.items, thresholds), result)

    def to_runs(self, items: list[JoinedItem], thresholds: Thresholds) -> list[Run]:
        return build_runs(items, thresholds.prices, self.model, self.date, task_from_file=self.task_from_file)


class FoundSessions(Struct, frozen=True, kw_only=True):
    """The files that `session: auto` found. Only what they spent within this job counts."""

    found: Discovery
    since: datetime
    taken: Mapping[str, float]  # when earlier steps of this job judged these sessions, by id
    more_paths: Sequence[str] = ()  # named in addition to `auto`
    handled_bytes: Mapping[Path, int] = field(default_factory=dict)  # of those files, by earlier steps
    model: str | None = None
    workers: int = 1

    @property
    def is_empty(self) -> bool:
        return not (self.found.files or self.more_paths or self.found.unreadable or self.found.unread_agents)

    def read(self, thresholds: Thresholds) -> list[Run]:
        """Returns an empty list if no agent ran."""
        named = expand(self.more_paths)
        files: dict[Path | None, bool] = {file.path: False for file in self.found.files}
        listing = FileListing(files | named.files, self.found.unreadable + named.unreadable)
        result = read_listing(listing, ReadOptions(step_fields=thresholds.fields), self.workers)
        if not result.items and result.may_lack_spend and (self.found.files or self.more_paths):
            raise NotASession("an agent wrote a file, but no session can be read from it; see the warnings in the log")

        resumed = self._resumed_runs(thresholds)
        # Only a transcript shows what is new in it. The other files' runs count again once any of them has changed.
        others = [file.path for file in self.found.files if file.path.suffix != ".jsonl"]
        others += filter(None, named.files)
        rewritten_at = max((path.stat().st_mtime for path in others), default=0)
        runs: list[Run] = []
        for run, earlier in self._pair_with_handled_runs(result.items, named, thresholds):
            if run.id in resumed:
                runs += filter(None, [resumed[run.id]])
            elif earlier:
                runs += filter(None, [subtract_earlier_run(run, earlier, self.since)])
            elif rewritten_at > self.taken.get(run.id, -1):
                runs.append(run)

        unread = [agent for agent in self.found.unread_agents if all(run.agent != agent.name for run in runs)]
        if unread and not runs:
            advice = f"save its session with `{unread[0].export_command}`, and name that file in `session`"
            raise NoSession(f"{unread[0].title} has run, but `session: auto` cannot read its database; {advice}")
        if self.found.unreadable and not result.items:
            raise NoSession("a folder in which agents keep their sessions cannot be read; name the file in `session`")
        for agent in unread:
            log.warning("%s has run, but `session: auto` cannot read it. Name its output in `session`.", agent.title)
            runs = [run.with_note(UNREAD_FILES) for run in runs]
        return _note_skipped_files(list(map(self._add_notes, runs)), result)

    def _pair_with_handled_runs(
        self, items: list[JoinedItem], named: FileListing, thresholds: Thresholds
    ) -> list[tuple[Run, Run | None]]:
        """Drops the runs that an earlier step took from the named files, and pairs a grown one with what it took."""
        lengths = {path: self.handled_bytes[path] for path in filter(None, named.files) if path in self.handled_bytes}
        grown: dict[Path | None, int] = {path: size for path, size in lengths.items() if size < path.stat().st_size}
        listing = FileListing({path: named.files[path] for path in lengths})
        handled_items = read_listing(listing, ReadOptions(step_fields=thresholds.fields, lengths=grown)).items

        earlier = list(zip(handled_items, build_runs(handled_items, thresholds.prices, self.model), strict=True))
        unmatched = Counter(encode(run) for _, run in earlier)
        new = []
        for item, run in zip(items, build_runs(items, thresholds.prices, self.model), strict=True):
            unmatched[encode(run)] -= 1
            if unmatched[encode(run)] < 0:
                new.append((item, run))
        # An id that is derived from a file's content changes as the file grows.
        by_id = {run.id: run for _, run in earlier if unmatched[encode(run)] > 0}
        by_file = {item.file_stem: run.id for item, run in earlier if item.file_stem and not run.has_agent_id}
        return [(run, by_id.pop(by_file.get(item.file_stem or "", run.id), None)) for item, run in new]

    def _resumed_runs(self, thresholds: Thresholds) -> dict[str, Run | None]:
        """Returns, by id, the new part of each session that began before `since`. None if it has no new part."""
        transcripts = self.found.transcripts
        listing = FileListing({file.path: False for file in transcripts if file.earlier_bytes})

        def runs_by_id(options: ReadOptions) -> dict[str, Run]:
            runs = build_runs(read_listing(listing, options).items, thresholds.prices, self.model)
            return {run.id: run for run in runs}

        whole = runs_by_id(ReadOptions())
        earlier = runs_by_id(ReadOptions(lengths={file.path: file.earlier_bytes for file in transcripts}))
        return {id: subtract_earlier_run(whole[id], earlier[id], self.since) for id in whole.keys() & earlier.keys()}

    def _add_notes(self, run: Run) -> Run:
        outputs = {file.path.name for file in self.found.outputs}
        partial = {agent.name for agent in AGENTS if agent.has_partial_transcripts and agent.output_name not in outputs}
        if run.agent in partial and run.started_at:
            run = run.with_note("no_totals")
        return run


class RunText(Struct, frozen=True, kw_only=True):
    """The Action's input `run`, with one Run on each line. A program wrote it, so a damaged line is an error."""

    text: str
    model: str | None = None

    def read(self, thresholds: Thresholds) -> list[Run]:
        runs = []
        for number, line in enumerate(self.text.split("\n"), 1):
            if not line.strip():
                continue
            try:
                runs.append(apply_defaults(to_run(json.loads(line)), model=self.model))
            except BadField as error:
                raise InputError(f"the input `run`, line {number}: {error}; {_RUN_INPUT_ADVICE}") from None
            except (ValueError, AttributeError, RecursionError):
                raise InputError(f"the input `run`, line {number}: not a JSON object; {_RUN_INPUT_ADVICE}") from None
        return runs


class StoredRuns(Struct, frozen=True, kw_only=True):
    """The latest runs of a history, or the latest with an id."""

    id: str | None = None
    last: int = 1


class NoAgent(Struct, frozen=True, kw_only=True):
    """There is no run, so only the pull request's diff can be judged."""

    missing_session: str | None = None  # the error, if there should have been a run
    was_searched: bool = False  # `session: auto` found none
    was_refused: bool = False  # the guard of the job that measured found that a budget was spent
    any_series: bool = False  # the user named no job


def pack_run_output(text: str) -> str:
    """Packs the output `run` into hexadecimal, which is unlikely to match a secret. The runner masks base64 too."""
    return gzip.compress(text.encode(), mtime=0).hex()


def parse_run_input(text: str, model: str | None) -> RunText | NoAgent:
    """Parses the Action's input `run`, which may be packed."""
    if text.startswith(_GZIP_MAGIC_HEX):
        try:
            with gzip.open(io.BytesIO(bytes.fromhex(text)), "rt", encoding="utf-8") as file:
                text = file.read(size_limits.RUN_INPUT_CHARS + 1)
        except (ValueError, OSError, EOFError, zlib.error):
            raise InputError(f"the input `run` is cut off or damaged; {_RUN_INPUT_ADVICE}") from None
    if len(text) > size_limits.RUN_INPUT_CHARS:
        raise InputError(f"the input `run` is larger than the limit of 1 MiB; {_RUN_INPUT_ADVICE}")
    if text in (NO_AGENT_RAN, AGENT_NOT_STARTED):
        return NoAgent(was_searched=True, was_refused=text == AGENT_NOT_STARTED)
    return RunText(text=text, model=model)


def parse_stored_runs(arguments: Sequence[str]) -> StoredRuns | None:
    """Parses an id, `latest`, `latest N`, or no argument at all. Returns None if the arguments are paths."""
    if not arguments:
        return StoredRuns()
    first = arguments[0]
    if first == STANDARD_INPUT or not first.strip() or find_matches(first):
        return None

    latest = re.fullmatch(r"(?i)latest(?:\s+(\S+))?", " ".join(arguments))
    if latest:
        count = latest[1] or "1"
        if not re.fullmatch(r"[1-9]\d{0,8}", count):
            raise InputError(f"`latest` takes a number of runs from 1 up, not {code(count)}; try `latest 5`")
        return StoredRuns(last=int(count))

    looks_like_a_path = PurePath(first).suffix.lower() in _FILE_SUFFIXES or re.search(r"[*?\\]|^[./~]|://", first)
    if looks_like_a_path or len(arguments) > 1:
        return None
    return StoredRuns(id=clean_name(first))


def discovery_notes(found: Discovery, *, has_runs: bool) -> list[str]:
    """Returns notes on what `session: auto` left out. If it found runs, other workspaces belong to other jobs."""
    if has_runs or not found.elsewhere:
        return []
    files = counted(found.elsewhere, "session file")
    return [f"ci-bench skipped {files} from outside this workspace. To judge one, name it in `session`."]


def _note_skipped_files(runs: list[Run], result: ReadResult) -> list[Run]:
    """The notes go on the runs, so that they also reach a later job that judges them."""
    if result.may_lack_spend:
        return [run.with_note(UNREAD_FILES) for run in runs]
    if result.has_skipped_files:
        return [run.with_note(SKIPPED_FILES) for run in runs]
    return runs
