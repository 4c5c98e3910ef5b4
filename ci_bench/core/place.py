"""Where a run happened, according to the command line's options or the CI event, and how its job is named."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct, structs

from ci_bench.core import size_limits
from ci_bench.core.run import Run
from ci_bench.core.text import clean, clean_name

DEFAULT_SERIES = "default"
COMMON_DEFAULT_BRANCHES = ("main", "master")
_MAX_SERIES_CHARS = 200
_DIGEST_CHARS = 8


def series_name(typed: str) -> str:
    """Returns a job's name as it is stored and shown. A long name is cut, and ends in a digest to keep it unique."""
    typed = typed.strip()
    if len(typed) <= _MAX_SERIES_CHARS:
        return clean(typed, _MAX_SERIES_CHARS)
    digest = hashlib.sha256(typed.encode(errors="replace")).hexdigest()
    return clean(typed, _MAX_SERIES_CHARS - _DIGEST_CHARS) + digest[:_DIGEST_CHARS]


def stored_series_name(name: str) -> str:
    """Like `series_name`, for a name that was read from a Run line.

    A name that was already cut when it was stored is left as it is, since its digest would need the whole text.
    """
    if len(name) <= _MAX_SERIES_CHARS or (len(name) == size_limits.NAME_CHARS and name.endswith("…")):
        return name
    return series_name(name)


def looks_truncated(name: str) -> bool:
    return len(name) == _MAX_SERIES_CHARS and name[-_DIGEST_CHARS - 1] == "…"


def default_series(workflow: str | None, job: str | None, matrix: str) -> str:
    """Names a job on GitHub. The legs of a matrix share a job id, so the name includes their values."""
    with suppress(ValueError):  # anything but JSON is taken as it is
        matrix = ",".join(_flatten_values(json.loads(matrix) or {}))
    return "/".join(filter(None, (workflow, job, matrix))) or DEFAULT_SERIES


def _flatten_values(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _flatten_values(value[key])
    elif isinstance(value, list):
        for item in value:
            yield from _flatten_values(item)
    elif isinstance(value, str):
        yield value
    else:
        yield json.dumps(value)


class Place(Struct, frozen=True, kw_only=True):
    series: str | None = None  # as typed; `series_name` gives the stored form
    task: str | None = None
    passed: bool | None = None  # the result of the team's own test of the work
    repository: str | None = None
    commit: str | None = None
    branch: str | None = None
    pull_request: int | None = None
    run_url: str | None = None
    default_branch: str | None = None
    on_default_branch: bool | None = None
    changed_lines: int | None = None  # added and deleted by the pull request

    replaces_own_place: bool = False  # a CI event gives the whole place, so a run's own place fields are ignored
    may_be_fork: bool = False
    pull_request_unknown: bool = False  # there may be one, but looking it up failed
    pushed_at: str | None = None  # when the pull request got this commit
    opened_at: datetime | None = None  # no run of the pull request is older

    def run_fields(self) -> dict[str, str | int | bool]:
        """Returns the Run fields that this place sets, in their stored form."""
        fields = {
            "series": series_name(self.series or ""),
            "task": clean_name(self.task or ""),
            "passed": self.passed,
            "repository": clean_name(self.repository or ""),
            "commit": clean_name(self.commit or ""),
            "branch": clean_name(self.branch or ""),
            "run_url": clean_name(self.run_url or ""),
            "pull_request": self.pull_request,
            "changed_lines": self.changed_lines,
            "on_default_branch": self._is_on_default_branch(),
        }
        return {name: value for name, value in fields.items() if value is not None and value != ""}

    def _is_on_default_branch(self) -> bool | None:
        if self.on_default_branch is None and self.default_branch and (self.branch or self.pull_request):
            return _ran_on(self.default_branch, self)
        return self.on_default_branch


def place_runs(runs: list[Run], place: Place, now: datetime | None = None) -> list[Run]:
    """Gives each run the place's fields. A run keeps its own where the place has none.

    The rows of one input must get the same `now`, since that is how a history knows that none replaces another.
    """
    fields, now = place.run_fields(), now or datetime.now(UTC)
    placed = []
    for run in runs:
        defaults: dict[str, object] = {"series": stored_series_name(run.series or DEFAULT_SERIES)}
        if run.recorded_at is None:
            defaults |= {"recorded_at": now, "has_agent_id": run.is_agent_session}
        placed.append(_keep_side_job_apart(structs.replace(run, **(defaults | fields))))
    return mark_default_branch(placed, place.default_branch)


def side_job(notes: Iterable[str] | None) -> str | None:
    """Returns the job that made a run, if it is one of those in which gh-aw checks the agent's output."""
    return next((note.removesuffix("_job") for note in notes or () if note in ("detection_job", "evals_job")), None)


def _keep_side_job_apart(run: Run) -> Run:
    job = side_job(run.notes)
    if job is None or f"/{run.series}".endswith(f"/{job}"):
        return run
    return structs.replace(run, series=series_name(f"{run.series}/{job}"))


def place_copies(runs: list[Run], place: Place, now: datetime | None = None) -> list[Run]:
    """Like `place_runs`, but a run keeps its own repository, so that its spend does not move to another one."""
    placed = place_runs(runs, place, now)
    return [
        structs.replace(copy, repository=run.repository) if run.repository else copy
        for run, copy in zip(runs, placed, strict=True)
    ]


def names_another_repository(run: Run, place: Place) -> bool:
    return bool(run.repository and place.repository) and run.scope != clean_name(place.repository or "").lower()


def placeholder_run(place: Place) -> Run:
    """Returns a placeholder for a run that has not started: it has a place, but no figures."""
    [run] = place_runs([Run(id="no run")], place)
    return run


def mark_default_branch(runs: list[Run], default_branch: str | None) -> list[Run]:
    """Sets `on_default_branch` in the runs that name their branch, but do not say whether it is the default."""
    # Unmarked runs on `main` and on `master` both count as default, so a repository that renamed one keeps its runs.
    if not default_branch or default_branch in COMMON_DEFAULT_BRANCHES:
        return runs

    def mark(run: Run) -> Run:
        if run.on_default_branch is not None or not run.branch:
            return run
        return structs.replace(run, on_default_branch=_ran_on(default_branch, run))

    return list(map(mark, runs))


def _ran_on(branch: str, where: Place | Run) -> bool:
    """A pull request's run never counts, since a fork's branch can have the same name."""
    return where.branch == branch and not where.pull_request
