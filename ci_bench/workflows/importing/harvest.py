"""The new agent runs in one CI run."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TypeVar

from msgspec import Struct, structs

from ci_bench import size_limits
from ci_bench.config.thresholds import Thresholds
from ci_bench.errors import CiBenchError, GitHubError, InputError
from ci_bench.github.client import RateLimited
from ci_bench.github.past.actions import Actions, Artifact, CiRun, Job
from ci_bench.github.past.naming import Naming
from ci_bench.github.past.places import Places
from ci_bench.github.sparing import DownloadTooLarge, Gone
from ci_bench.model.imported import Counts
from ci_bench.model.place import Place, place_runs
from ci_bench.model.run import Run
from ci_bench.model.session import Session
from ci_bench.readers.artifact import GH_AW_DETECTION, may_hold_a_session, read_artifact
from ci_bench.readers.format import ReadOptions
from ci_bench.readers.job_log.reading import read_job_log
from ci_bench.render import importing
from ci_bench.text.files import open_bytes
from ci_bench.workflows.importing.finds import PROXY, Find, merged, source_note, sources_of
from ci_bench.workflows.importing.measured import has_own_id, measured
from ci_bench.workflows.importing.request import ImportRequest
from ci_bench.workflows.importing.sampler import Sampler
from ci_bench.workflows.importing.stored import Stored
from ci_bench.workflows.importing.uploaders import Clue, jobs_behind

log = logging.getLogger(__name__)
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
            log.warning("%s", importing.not_read(what, error))
            return None
        except GitHubError as error:
            if isinstance(error, RateLimited) or error.status == 401:
                raise
            self.has_failed = True
            log.warning("%s", importing.not_read(what, error))
            return None
        if self.has_an_agent is None:
            self.has_an_agent = False
        try:
            return read()
        except InputError:  # its message can quote a name from the file
            self.counts.unreadable += 1
            log.warning("%s", importing.unreadable(what))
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
