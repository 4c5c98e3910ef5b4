"""Collects the new agent runs of one CI run from its job logs and artifacts."""

import logging
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

from msgspec import Struct, structs

from ci_bench.agents import gh_aw
from ci_bench.config.thresholds import Thresholds
from ci_bench.core import size_limits
from ci_bench.core.errors import Bug, CiBenchError, GitHubError, InputError, bugs_as_errors
from ci_bench.core.files import open_bytes
from ci_bench.core.place import place_runs, side_job
from ci_bench.core.run import TOKEN_KINDS, Run, future_dates
from ci_bench.core.session import Session
from ci_bench.github.workflow_file import SESSION_ARTIFACT_NAME
from ci_bench.importing.actions_api import (
    ActionsApi,
    Artifact,
    CiJob,
    CiRun,
    DownloadExpired,
    DownloadTooLarge,
    stops_import,
)
from ci_bench.importing.listed_steps import AmbiguousLog
from ci_bench.importing.logged_sessions import read_job_log
from ci_bench.importing.matching import (
    MADE_UP_ID_PREFIX,
    FoundSession,
    attempts_at,
    merge_sessions,
    source_note,
    source_notes,
)
from ci_bench.importing.place import find_place
from ci_bench.importing.result import ImportCounts, ImportRequest, describe_failure
from ci_bench.importing.series import CALL_SEPARATOR, CiRunWorkflow, matrix_values_in_name, only_value
from ci_bench.importing.stored import StoredRunIndex, Update
from ci_bench.parsing.paths import unpack
from ci_bench.parsing.reader import ReadOptions, Source
from ci_bench.parsing.values import Digest
from ci_bench.reading.file_parser import AGENT_FORMATS, FileContent
from ci_bench.reading.files import SkippedFile, read_unpacked
from ci_bench.reading.joining import JoinedItem, join_files
from ci_bench.reading.measure import sanitize
from ci_bench.reading.runs import build_runs

log = logging.getLogger(__name__)

# gh-aw's files have so few fields that only their names tell them from a step log.
_GH_AW_FORMATS = {
    "token_usage.jsonl": "gh-aw-token-usage",
    "token-usage.jsonl": "gh-aw-token-usage",
    "agent_usage.json": "gh-aw-agent-usage",
    "agent_usage.jsonl": "gh-aw-agent-usage",
}
_AGENT_FORMAT_NAMES = frozenset(format.name for format in AGENT_FORMATS)
_TOOL_NAME_FIELDS = ("tools", "repeated_call", "same_result", "failing_tool", "largest_output")
_MAX_CLOCK_SKEW = timedelta(minutes=5)


class JobSampler:
    """Skips a workflow or a job once a few of its runs have shown no agent, unless its file mentions one.

    Most logs are of tests and builds, and reading them all would take days of the rate limit.
    """

    _SAMPLES = 3
    _HAS_AGENT = -1

    def __init__(self, reads_without_agent: dict[str, int], skipped: list[str]) -> None:
        self._reads, self._skipped = reads_without_agent, skipped

    def skips(self, name: str, mentions_no_agent: Callable[[], bool]) -> bool:
        if self._reads.get(name, 0) < self._SAMPLES or not mentions_no_agent():
            return False
        if name not in self._skipped:
            self._skipped.append(name)
        return True

    def record(self, name: str, *, has_agent: bool) -> None:
        reads = self._reads.get(name, 0)
        self._reads[name] = self._HAS_AGENT if has_agent or reads == self._HAS_AGENT else reads + 1


class ImportContext(Struct, frozen=True, kw_only=True):
    """What all CI runs of an import share."""

    request: ImportRequest
    thresholds: Thresholds
    api: ActionsApi
    stored: StoredRunIndex
    sampler: JobSampler
    download_path: Path  # each download overwrites this file


class CiRunCollector:
    """Reads one CI run. After `collect`, the public attributes describe what else it saw."""

    def __init__(self, context: ImportContext, ci_run: CiRun) -> None:
        self._context, self._request, self._ci_run = context, context.request, ci_run
        self._workflow = CiRunWorkflow(context.api, ci_run)
        self._imported = context.stored.imported_from(ci_run)
        self._imported_sources = source_notes(self._imported)
        self._jobs = context.api.jobs(ci_run)
        self._found: list[FoundSession] = []
        self.counts = ImportCounts()
        self.jobs_without_series: list[str] = []
        self.download_failed = False  # in a way that may pass
        self.has_agent: bool | None = None  # None if nothing could be read

    def collect(self) -> Update:
        """Returns what the history lacks."""
        selected = list(filter(self._is_selected, self._jobs))
        if self._request.job and not selected:
            return Update()
        for job in filter(self._needs_log, selected):
            self._read(job)
        for artifact in filter(self._needs_artifact, self._context.api.artifacts(self._ci_run)):
            self._read(artifact)
        if self._found or self._imported:
            self.has_agent = True

        self.counts.already_stored += len(self._imported)
        if not self._found:
            return Update()
        new = self._context.stored.filter_new(self._found, self._ci_run, self._jobs, self._workflow)
        imported_ids = {run.id for run in self._imported}
        found = sum(len(each.runs) for each in self._found if each.first.id not in imported_ids)
        unstored = sum(len(each.runs) for each in new if each.first.id not in imported_ids)
        self.counts.already_stored += max(0, found - unstored) - sum(len(each.replaces) for each in new)
        if self._request.job:
            new = [session for session in new if not set(session.jobs).isdisjoint(selected)]
        placed = self._place(new) if new else []
        update = self._context.stored.add(placed)
        self.counts.already_stored += sum(len(session.runs) for session in placed) - len(update.new)
        return update

    def _is_selected(self, job: CiJob) -> bool:
        return self._request.job is None or self._workflow.job_has_name(job, self._request.job)

    def _sampler_name(self, job: CiJob) -> str:
        return f"{job.name} in {Path(self._ci_run.file).name}"

    def _needs_log(self, job: CiJob) -> bool:
        sampler, name = self._context.sampler, self._sampler_name(job)
        if source_note(job) in self._imported_sources:
            sampler.record(name, has_agent=True)
            return False
        if self._request.workflow or self._request.job:
            return True
        return not sampler.skips(name, partial(self._workflow.job_mentions_no_agent, job))

    def _needs_artifact(self, artifact: Artifact) -> bool:
        if globs := self._request.artifacts:
            is_wanted = any(artifact.name == glob or fnmatchcase(artifact.name, glob) for glob in globs)
        else:
            is_wanted = bool(SESSION_ARTIFACT_NAME.search(artifact.name))
        if not is_wanted or source_note(artifact) in self._imported_sources:
            return False
        if artifact.expired:
            self.counts.expired += 1
            return False
        if not globs and artifact.size_in_bytes > size_limits.UNNAMED_ARTIFACT_BYTES:
            self.counts.too_large += 1
            return False
        return True

    def _read(self, source: CiJob | Artifact) -> None:
        """Downloads a log or an artifact, and adds its sessions to those found. Failures are counted."""
        kind = "The log of CI job" if isinstance(source, CiJob) else "Artifact"
        what = f"{kind} {source.id} of CI run {self._ci_run.id}"
        try:
            with self._context.download_path.open("wb") as file:
                self._context.api.download(source, file)
        except OSError as error:
            problem = f"a download cannot be written to the temporary folder ({error.strerror})"
            raise CiBenchError(f"{problem}; free some space, or set TMPDIR to another folder") from error
        except DownloadExpired:
            self.counts.expired += 1
            return
        except GitHubError as error:
            if stops_import(error):
                raise
            if isinstance(error, DownloadTooLarge):
                self.counts.unreadable += 1
            else:
                self.download_failed = True
            log.warning("%s", describe_failure(what, error))
            return

        self.has_agent = bool(self.has_agent)
        try:
            with bugs_as_errors():  # one odd file must not keep the others from being imported
                sessions = self._parse_log(source) if isinstance(source, CiJob) else self._parse_artifact(source)
        except CiBenchError as error:
            self.counts.unreadable += 1
            self.has_agent |= isinstance(error, AmbiguousLog)
            log.warning("%s is left out: %s", what, _describe_damage(error))
            return
        self._found = merge_sessions(self._found, sessions)

    def _parse_log(self, job: CiJob) -> list[FoundSession]:
        with open_bytes(self._context.download_path) as file:
            job_log = read_job_log(file, job.steps or ())
        has_agent = bool(job_log.sessions or job_log.uses_claude_action)
        self._context.sampler.record(self._sampler_name(job), has_agent=has_agent)
        self.has_agent = self.has_agent or has_agent
        sessions = self._group_by_id(job_log.sessions, job, [job])
        for session in sessions:
            same_agent = [other for other in sessions if other.first.agent == session.first.agent]
            session.position, session.count = same_agent.index(session), len(same_agent)
        return sessions

    def _parse_artifact(self, artifact: Artifact) -> list[FoundSession]:
        path = self._context.download_path
        results = list(_read_archive(path, artifact.name, ReadOptions(step_fields=self._context.thresholds.fields)))
        files = [each for each in results if isinstance(each, FileContent)]
        if not files and not all(each.source.is_in_archive for each in results):
            raise InputError("it is not an archive")
        # A table or Run lines may be a report on other runs, so they count only in an artifact that the user named.
        if not self._request.artifacts or any(file.source.options.format for file in files):
            files = [file for file in files if _AGENT_FORMAT_NAMES.issuperset(file.by_format)]

        contents = [item.content for item in join_files(files)]
        if not contents and any(isinstance(each, SkippedFile) and each.may_hold_spend for each in results):
            raise InputError("a file in it has figures, but is damaged or in no known format")

        sessions = []
        agent_job_key = "agent" if any(each.agent == gh_aw.AGENT.name for each in contents) else None
        for job_key in dict.fromkeys(side_job(each.notes) for each in contents):
            own = [each for each in contents if side_job(each.notes) == job_key]
            sessions += self._group_by_id(own, artifact, self._jobs_for_artifact(artifact, job_key or agent_job_key))
        return sessions

    def _jobs_for_artifact(self, artifact: Artifact, job_key: str | None) -> list[CiJob]:
        """Returns the jobs whose agent the artifact may describe. GitHub links an artifact only to its CI run.

        Each test narrows the choice, unless no job passes it. `job_key` is known only for gh-aw's files.
        """
        time = artifact.created_at
        with_sessions = {job for session in self._found for job in session.jobs}
        tests: list[Callable[[CiJob], bool]] = [
            lambda job: job.name.rpartition(CALL_SEPARATOR)[2] == job_key,
            lambda job: time is not None and job.was_running_at(time),
            lambda job: _has_matrix_values(artifact, job),
            lambda job: not self._workflow.job_mentions_no_agent(job),
            # These would hold for the other legs of a matrix as well.
            lambda job: job in with_sessions and not self._has_other_legs(job),
            lambda job: self._is_selected(job) and not self._has_other_legs(job),
        ]
        jobs = attempts_at(time, self._jobs)
        for test in tests:
            if len(jobs) > 1:
                jobs = list(filter(test, jobs)) or jobs
        return jobs

    def _has_other_legs(self, job: CiJob) -> bool:
        stem = job.name.partition(" (")[0]
        return any(other.name != job.name and other.name.startswith(f"{stem} (") for other in self._jobs)

    def _group_by_id(
        self, contents: Iterable[Session | Run], source: CiJob | Artifact, jobs: list[CiJob]
    ) -> list[FoundSession]:
        """Turns a source's contents into one FoundSession for each id. They may have run in any of the `jobs`."""
        groups: dict[tuple[str, bool], list[Run]] = defaultdict(list)
        for index, content in enumerate(contents):
            run = self._to_run(content, index, source, jobs)
            has_own_id = isinstance(content, Run) or (not content.id_is_digest and content.reported_by == "agent")
            groups[run.id, has_own_id].append(run)
        job_is_known = len({job.name for job in jobs}) == 1
        return [
            FoundSession(runs, has_own_id, sources={source_note(source)}, jobs=jobs, job_is_known=job_is_known)
            for (_, has_own_id), runs in groups.items()
        ]

    def _to_run(self, content: Session | Run, index: int, source: CiJob | Artifact, jobs: list[CiJob]) -> Run:
        """Builds a Run whose id and dates are the same on every import. `index` is its position in the source."""
        began = min((job.started_at for job in jobs if job.started_at), default=self._ci_run.created_at)
        ended = max((job.completed_at for job in jobs if job.completed_at), default=None)
        if isinstance(source, Artifact):
            ended = max(filter(None, (ended, source.created_at)), default=None)
        content = _with_possible_dates(content, began, ended, is_from_log=isinstance(source, CiJob))
        model = self._logged_model(content.agent, jobs) if isinstance(source, Artifact) else None
        [run] = build_runs([JoinedItem(content, None)], self._context.thresholds.prices, model, began)
        run = structs.replace(
            sanitize(run, keep_place=False),
            has_agent_id=run.is_agent_session,
            started_at=run.started_at or began,
            recorded_at=ended or run.started_at or began,
            revised_at=None,
        )
        if future_dates(run):
            raise InputError("it is dated in the future")
        if isinstance(content, Session) and _has_digest_id(content):
            # Two CI runs can have equal files, so the id includes the CI run. It leaves out the job's id, since a
            # later attempt lists a job that it did not repeat under a new one.
            identity = {"source": source.name, "id": run.id, "index": index}
            if isinstance(source, Artifact):
                identity["artifact"] = source.id
            run = structs.replace(
                run, id=f"{MADE_UP_ID_PREFIX}{self._ci_run.id}-{Digest().add(dict(identity))}", has_agent_id=False
            )
        if isinstance(source, CiJob):
            # In an agent's own file, a failed run without tokens used none. A log only leaves them out.
            unknown = () if run.total_tokens else (*TOKEN_KINDS, "total_tokens")
            run = structs.replace(run, **dict.fromkeys((*unknown, *_TOOL_NAME_FIELDS)))
            if run.outcome == "ok" and "no_usage" in (run.notes or ()):
                run = structs.replace(run, outcome=None)
        return run

    def _logged_model(self, agent: str | None, jobs: list[CiJob]) -> str | None:
        """Codex names its model in the log, and not in its events."""
        logged = [each.first for each in self._found if not set(each.jobs).isdisjoint(jobs)]
        notes = set(map(source_note, jobs))
        logged += [run for run in self._imported if not notes.isdisjoint(run.notes or ())]
        return only_value({run.model for run in logged if run.agent == agent})

    def _place(self, sessions: list[FoundSession]) -> list[FoundSession]:
        """Gives the runs their place and `series`. Leaves out a fork's, and those whose `series` is unclear."""
        place = find_place(self._context.api, self._ci_run, self._request.server_url)
        if place.may_be_fork:
            self.counts.forks += 1
            return []
        placed = []
        for session in sessions:
            agent, jobs = session.first.agent, session.jobs
            earlier_series = next((run.series for run in session.replaces), None)
            series = (
                self._request.series
                or earlier_series
                or only_value({self._workflow.series(job, agent, session.position, session.count) for job in jobs})
            )
            if series is None and not session.has_figures:  # no baseline lacks it, so the import is still complete
                self.counts.without_figures_or_series += len(session.runs)
                continue
            if series is None:
                self.counts.needs_series += len(session.runs)
                self.jobs_without_series += [job.name for job in jobs] or ["?"]
                continue
            runs = [structs.replace(run, notes=sorted({*(run.notes or ()), *session.sources})) for run in session.runs]
            placed.append(structs.replace(session, runs=place_runs(runs, structs.replace(place, series=series))))
        return placed


def _describe_damage(error: CiBenchError) -> str:
    if isinstance(error, AmbiguousLog | Bug):
        return str(error)
    # Its own message can quote the file.
    return "it is damaged, is too large, or has figures that cannot be read"


def _with_possible_dates(
    content: Session | Run, began: datetime, ended: datetime | None, *, is_from_log: bool
) -> Session | Run:
    """Drops the times that its job rules out. A transcript that an earlier job began becomes a running total."""
    latest = (ended or datetime.now(UTC)) + _MAX_CLOCK_SKEW
    start, end = content.started_at, content.ended_at
    if start and (start > latest or (is_from_log and start < began - _MAX_CLOCK_SKEW)):
        start = end = None
    if end and end > latest:
        end = None
    if isinstance(content, Run):
        days = content.cost_by_day if end and max(content.cost_by_day or [end.date()]) <= end.date() else None
        return structs.replace(content, started_at=start, ended_at=end, recorded_at=None, cost_by_day=days)

    if any(item.time and item.time > latest for item in content.spend or ()):
        content = structs.replace(content, spend=[structs.replace(item, time=None) for item in content.spend or ()])
    is_resumable = content.agent and content.reported_by == "agent" and not content.id_is_digest
    if is_resumable and not is_from_log and start and end and start < began < end and not content.earlier_tokens:
        # Only tokens and cost can be divided among the CI runs.
        counts: dict[str, Any] = dict.fromkeys(("duration_ms", "model_calls", "tools", "subagents", "depth"))
        content, start = structs.replace(content, earlier_tokens=0, conversations=[], **counts), began
    return structs.replace(content, started_at=start, ended_at=end)


def _read_archive(path: Path, name: str, options: ReadOptions) -> Iterator[FileContent | SkippedFile]:
    """The artifact's name becomes a folder in its files' paths, as it does with `gh run download`."""
    with open_bytes(path) as archive:
        for file in unpack(Source(path / name, options), archive):
            format = _GH_AW_FORMATS.get(Path(file.source.name).name)
            source = structs.replace(file.source, options=structs.replace(options, format=format))
            yield read_unpacked(file._replace(source=source))


def _has_matrix_values(artifact: Artifact, job: CiJob) -> bool:
    """Whether the artifact's name holds the job's matrix values. It usually does, as legs cannot share a name."""
    patterns = [rf"(?i)(?<![^\W_]){re.escape(value)}(?![^\W_])" for value in matrix_values_in_name(job.name)]
    return bool(patterns) and all(re.search(pattern, artifact.name) for pattern in patterns)


def _has_digest_id(session: Session) -> bool:
    """Whether its id is made from its content. That holds for gh-aw's totals, but not for its request log."""
    return session.id_is_digest or (session.reported_by == "proxy" and not session.model_calls)
