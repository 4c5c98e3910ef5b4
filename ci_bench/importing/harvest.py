"""The new agent runs in one CI run.

Most of a repository's logs are of tests and builds, and reading them all would take days of the rate limit.

A session from a log or an artifact as a Run, with an id and dates that are the same each time it is imported.

The sessions in an artifact of a CI run.
"""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from datetime import timedelta
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar

from msgspec import Struct, structs

from ci_bench.config.thresholds import Thresholds
from ci_bench.core import size_limits
from ci_bench.core.errors import CiBenchError, GitHubError, InputError
from ci_bench.core.files import open_bytes
from ci_bench.core.place import Place, place_runs
from ci_bench.core.run import TOKEN_KINDS, Run
from ci_bench.core.session import Session
from ci_bench.github.client import RateLimited
from ci_bench.importing.actions_api import Actions, Artifact, CiRun, DownloadTooLarge, Gone, Job
from ci_bench.importing.job_log import read_job_log
from ci_bench.importing.matching import PROXY, Clue, Find, Stored, jobs_behind, merged, source_note, sources_of
from ci_bench.importing.places import Naming, Places
from ci_bench.importing.result import Counts, ImportRequest, not_read, unreadable
from ci_bench.parsing.archives import unpack
from ci_bench.parsing.reader import ReadOptions, Source
from ci_bench.parsing.values import Digest
from ci_bench.reading.feed import FileContent
from ci_bench.reading.files import Declined, read_unpacked
from ci_bench.reading.formats import AGENT_FORMATS
from ci_bench.reading.joining import join_files
from ci_bench.reading.measure import sanitize
from ci_bench.reading.runs import run_of, with_stand_ins

log = logging.getLogger(__name__)

_SAMPLES = 3
_HAS_AN_AGENT = -1


class Sampler:
    """Gives up on a workflow or a job once a few of its runs have shown no agent, if its file names none either."""

    def __init__(self, reads_without_an_agent: dict[str, int], passed_over: list[str]) -> None:
        self._reads, self._passed_over = reads_without_an_agent, passed_over

    def passes_over(self, name: str, names_no_agent: Callable[[], bool]) -> bool:
        if self._reads.get(name, 0) < _SAMPLES or not names_no_agent():
            return False
        if name not in self._passed_over:
            self._passed_over.append(name)
        return True

    def note(self, name: str, *, has_an_agent: bool) -> None:
        reads = self._reads.get(name, 0)
        self._reads[name] = _HAS_AN_AGENT if has_an_agent or reads == _HAS_AN_AGENT else reads + 1


_NAMES_OF_TOOLS = ("tools", "repeated_call", "same_result", "failing_tool", "largest_output")
_CLOCKS_DIFFER = timedelta(minutes=5)


def has_own_id(content: Session | Run) -> bool:
    return isinstance(content, Run) or (not content.id_is_digest and content.told_by == "agent")


def measured(
    content: Session | Run, index: int, source: Job | Artifact, jobs: list[Job], ci_run: CiRun, thresholds: Thresholds
) -> Run:
    """`index` counts the sessions of the source, and `jobs` are those in which it may have run."""
    began = min((job.started_at for job in jobs if job.started_at), default=ci_run.created_at)
    ended = max((job.completed_at for job in jobs if job.completed_at), default=None)
    if isinstance(source, Artifact):
        ended = max(filter(None, (ended, source.created_at)), default=None)
    own_date = content.started_at
    is_too_late = own_date and ended and own_date > ended + _CLOCKS_DIFFER
    is_too_early = own_date and isinstance(source, Job) and own_date < began - _CLOCKS_DIFFER
    if is_too_late or is_too_early:
        content = structs.replace(content, started_at=None)

    run = content if isinstance(content, Run) else run_of(content, thresholds.prices, date=began)
    run = with_stand_ins(sanitize(run, keep_place=False), date=began)
    run = structs.replace(run, recorded_at=ended or run.started_at)
    if isinstance(content, Session) and _has_a_digest_for_an_id(content):
        # Two CI runs can have equal files. A job that a later attempt did not repeat is listed again, with a new id.
        identity = {"source": source.name, "id": run.id, "index": index}
        if isinstance(source, Artifact):
            identity["artifact"] = source.id
        run = structs.replace(run, id=f"github-{ci_run.id}-{Digest().add(dict(identity))}")
    return _as_far_as_a_log_tells(run) if isinstance(source, Job) else run


def _has_a_digest_for_an_id(session: Session) -> bool:
    """gh-aw's totals have one too, while its log goes by its first request."""
    return session.id_is_digest or (session.told_by == "proxy" and not session.model_calls)


def _as_far_as_a_log_tells(run: Run) -> Run:
    """In an agent's own file, a failed run without tokens has used none. A log merely leaves them out."""
    unknown = () if run.total_tokens else (*TOKEN_KINDS, "total_tokens")
    return structs.replace(run, **dict.fromkeys((*unknown, *_NAMES_OF_TOOLS)))


_LIKELY_NAME = re.compile(
    r"(?i)^(usage|firewall-audit-logs)$|claude|codex|gemini|copilot|opencode|qwen|agent|session|transcript|execution"
)
# gh-aw's files have so few fields that only their names tell them from a step log.
_GH_AW_FORMATS = {
    "token_usage.jsonl": "gh-aw-token-usage",
    "token-usage.jsonl": "gh-aw-token-usage",
    "agent_usage.json": "gh-aw-agent-usage",
    "agent_usage.jsonl": "gh-aw-agent-usage",
}
_AGENTS_FORMATS = frozenset(format.name for format in AGENT_FORMATS)
GH_AW_DETECTION = "detection"  # a job that checks the agent's output, and the folder with its spend


class ArtifactContent(NamedTuple):
    of_the_agent: list[Session | Run]
    of_the_detection: list[Session | Run]
    has_unread: bool  # files that may hold spend


def may_hold_a_session(artifact_name: str) -> bool:
    return bool(_LIKELY_NAME.search(artifact_name))


def read_artifact(path: Path, options: ReadOptions, *, is_named: bool) -> ArtifactContent:
    """Unless the user named it, only agents' own formats count: a table or Run lines may be a report on other runs."""
    results = list(_files_in(path, options))
    files = [each for each in results if isinstance(each, FileContent)]
    if not is_named or any(file.source.options.format for file in files):
        files = [file for file in files if _AGENTS_FORMATS.issuperset(file.by_format)]

    def is_the_detections(file: FileContent) -> bool:
        folders = Path(file.source.name).relative_to(path).parent.parts
        return bool(file.source.options.format) and GH_AW_DETECTION in folders

    return ArtifactContent(
        of_the_agent=[item.content for item in join_files(file for file in files if not is_the_detections(file))],
        of_the_detection=[item.content for item in join_files(filter(is_the_detections, files))],
        has_unread=any(isinstance(each, Declined) and each.may_hold_spend for each in results),
    )


def _files_in(path: Path, options: ReadOptions) -> Iterator[FileContent | Declined]:
    with open_bytes(path) as archive:
        for file in unpack(Source(path, options), archive):
            format = _GH_AW_FORMATS.get(Path(file.source.name).name)
            source = structs.replace(file.source, options=structs.replace(options, format=format))
            yield read_unpacked(file._replace(source=source))


T = TypeVar("T")


class Means(Struct, frozen=True, kw_only=True):
    """What all CI runs of an import share."""

    request: ImportRequest
    thresholds: Thresholds
    actions: Actions
    places: Places
    stored: Stored
    sampler: Sampler
    scratch: Path  # the file that each download goes to


class Harvest:
    def __init__(self, means: Means, ci_run: CiRun) -> None:
        self._means, self._request, self._ci_run = means, means.request, ci_run
        self._naming = Naming(means.actions, ci_run)
        self._imported = means.stored.imported_from(ci_run)
        self._known_sources = {source for run in self._imported for source in sources_of(run)}
        self._jobs: list[Job] = []
        self.runs: list[Run] = []
        self.counts = Counts()
        self.jobs_without_series: list[str] = []
        self.has_failed = False  # a download, which may work another time
        self.has_an_agent: bool | None = None  # None if nothing could be read

    def gather(self) -> None:
        self._jobs = self._means.actions.jobs(self._ci_run)
        chosen = list(filter(self._is_chosen, self._jobs))
        if self._request.job and not chosen:
            return
        finds: list[Find] = []
        for job in chosen:
            finds = merged(finds, self._in_the_log_of(job))
        for artifact in filter(self._is_wanted, self._means.actions.artifacts(self._ci_run)):
            finds = merged(finds, self._in_the_artifact(artifact, finds))
        self.counts.already_stored += len(self._imported)
        if finds or self._imported or self.counts.without_figures:
            self.has_an_agent = True

        new = self._means.stored.new_among(finds, self._ci_run, self._jobs, self._naming.series) if finds else []
        imported_ids = {run.id for run in self._imported}
        known = [find for find in finds if find not in new and find.first.id not in imported_ids]
        self.counts.already_stored += sum(len(find.runs) for find in known)
        new = [find for find in new if not self._request.job or not set(find.jobs).isdisjoint(chosen)]
        if new:
            self._place(new, self._means.places.of(self._ci_run))

    def _is_chosen(self, job: Job) -> bool:
        return self._request.job is None or self._naming.is_called(job, self._request.job)

    def _is_wanted(self, artifact: Artifact) -> bool:
        if self._request.artifacts:
            return any(artifact.name == each or fnmatchcase(artifact.name, each) for each in self._request.artifacts)
        return may_hold_a_session(artifact.name)

    def _in_the_log_of(self, job: Job) -> list[Find]:
        sampler, name = self._means.sampler, f"{job.name} in {Path(self._ci_run.file).name}"
        if source_note(job) in self._known_sources:
            sampler.note(name, has_an_agent=True)
            return []
        is_asked_for = self._request.workflow or self._request.job
        if not is_asked_for and sampler.passes_over(name, partial(self._naming.names_no_agent, job)):
            return []
        return self._read(job, partial(self._read_log, job, name)) or []

    def _read_log(self, job: Job, name: str) -> list[Find]:
        with open_bytes(self._means.scratch) as file:
            content = read_job_log(file)
        has_an_agent = bool(content.sessions or content.without_figures or content.uses_the_action)
        self._means.sampler.note(name, has_an_agent=has_an_agent)
        self.has_an_agent = self.has_an_agent or has_an_agent
        self.counts.without_figures += content.without_figures
        finds = self._as_finds(content.sessions, job, [job])
        for find in finds:
            of_its_agent = [other for other in finds if other.first.agent == find.first.agent]
            find.position, find.count = of_its_agent.index(find), len(of_its_agent)
        return finds

    def _in_the_artifact(self, artifact: Artifact, earlier: list[Find]) -> list[Find]:
        if source_note(artifact) in self._known_sources:
            return []
        if artifact.expired:
            self.counts.expired += 1
            return []
        if not self._request.artifacts and artifact.size_in_bytes > size_limits.UNNAMED_ARTIFACT_BYTES:
            self.counts.too_large += 1
            return []
        return self._read(artifact, partial(self._read_artifact, artifact, earlier)) or []

    def _read_artifact(self, artifact: Artifact, earlier: list[Find]) -> list[Find]:
        options, is_named = ReadOptions(step_fields=self._means.thresholds.fields), bool(self._request.artifacts)
        content = read_artifact(self._means.scratch, options, is_named=is_named)
        if content.has_unread and not (content.of_the_agent or content.of_the_detection):
            raise InputError("a file in it has figures, but is damaged or in no known format")
        with_an_agent_in_the_log = {job for find in earlier for job in find.jobs}
        clues: list[Clue] = [
            lambda job: not self._naming.names_no_agent(job),
            lambda job: job in with_an_agent_in_the_log and not self._has_siblings(job),
            lambda job: self._is_chosen(job) and not self._has_siblings(job),
        ]
        is_gh_aws = any(each.agent == PROXY for each in content.of_the_agent)
        by_job_key = {"agent" if is_gh_aws else None: content.of_the_agent, GH_AW_DETECTION: content.of_the_detection}
        finds = []
        for key, found in by_job_key.items():
            if found:
                finds += self._as_finds(found, artifact, jobs_behind(artifact, self._jobs, key, clues))
        return finds

    def _has_siblings(self, job: Job) -> bool:
        """Other legs of its matrix, for which the same clues would hold."""
        stem = job.name.partition(" (")[0]
        return any(other.name != job.name and other.name.startswith(f"{stem} (") for other in self._jobs)

    def _read(self, source: Job | Artifact, read: Callable[[], T]) -> T | None:
        """Downloads it to the scratch file. None if that fails, or if it cannot be read; both are counted."""
        what = f"{'The log of job' if isinstance(source, Job) else 'Artifact'} {source.id} of CI run {self._ci_run.id}"
        try:
            with self._means.scratch.open("wb") as file:
                self._means.actions.download(source, file)
        except OSError as error:
            raise CiBenchError(f"a download cannot be written to the temporary folder: {error.strerror}") from error
        except Gone:
            self.counts.expired += 1
            return None
        except DownloadTooLarge as error:
            self.counts.unreadable += 1
            log.warning("%s", not_read(what, error))
            return None
        except GitHubError as error:
            if isinstance(error, RateLimited) or error.status == 401:
                raise
            self.has_failed = True
            log.warning("%s", not_read(what, error))
            return None
        if self.has_an_agent is None:
            self.has_an_agent = False
        try:
            return read()
        except InputError:  # its message can quote a name from the file
            self.counts.unreadable += 1
            log.warning("%s", unreadable(what))
            return None

    def _as_finds(self, contents: Sequence[Session | Run], source: Job | Artifact, jobs: list[Job]) -> list[Find]:
        runs_by_id: dict[tuple[str, bool], list[Run]] = defaultdict(list)
        for index, content in enumerate(contents):
            run = measured(content, index, source, jobs, self._ci_run, self._means.thresholds)
            runs_by_id[run.id, has_own_id(content)].append(run)
        is_placed = len({job.name for job in jobs}) == 1
        return [
            Find(runs=runs, has_own_id=is_own, sources={source_note(source)}, jobs=jobs, is_placed=is_placed)
            for (_, is_own), runs in runs_by_id.items()
        ]

    def _place(self, finds: list[Find], place: Place) -> None:
        if place.may_be_fork:
            self.counts.forks += 1
            return
        for find in finds:
            series = self._request.series or self._series_of(find)
            if series is None:
                self.counts.needs_series += len(find.runs)
                self.jobs_without_series += [job.name for job in find.jobs] or ["?"]
                continue
            if not self._request.series and any(map(self._naming.is_guessed, find.jobs)):
                self.counts.guessed_series += len(find.runs)
            runs = [structs.replace(run, notes=sorted({*(run.notes or ()), *find.sources})) for run in find.runs]
            self.runs += place_runs(runs, structs.replace(place, series=series))

    def _series_of(self, find: Find) -> str | None:
        names = {self._naming.series(job, find.first.agent, find.position, find.count) for job in find.jobs}
        return names.pop() if len(names) == 1 else None
