"""The Place: where a run happened, as the command line's options or the CI event say.

The one rule for how a series' name is stored, and the name that a job on GitHub gets by default.
"""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from msgspec import Struct, structs

from ci_bench.core import size_limits
from ci_bench.core.run import Run
from ci_bench.core.text import clean, clean_name

DEFAULT_SERIES = "default"
_LONGEST = 200
_DIGEST_CHARS = 8


def series_name(typed: str) -> str:
    """The name as it is stored and shown. A long name is cut, and ends in a digest that keeps it distinct."""
    typed = typed.strip()
    if len(typed) <= _LONGEST:
        return clean(typed, _LONGEST)
    digest = hashlib.sha256(typed.encode(errors="replace")).hexdigest()
    return clean(typed, _LONGEST - _DIGEST_CHARS) + digest[:_DIGEST_CHARS]


def series_name_of_stored(name: str) -> str:
    """Like `series_name`, for a name that was read from a Run line.

    A name that was already cut when it was stored is left as it is, since its digest would need the whole text.
    """
    if len(name) <= _LONGEST or (len(name) == size_limits.NAME_CHARS and name.endswith("…")):
        return name
    return series_name(name)


def looks_cut(name: str) -> bool:
    return len(name) == _LONGEST and name[-_DIGEST_CHARS - 1] == "…"


def default_series(workflow: str | None, job: str | None, matrix: str) -> str:
    """The legs of a matrix share a job id, so their values tell them apart."""
    with suppress(ValueError):  # anything but JSON is taken as it is
        matrix = ",".join(_values_in(json.loads(matrix) or {}))
    return "/".join(filter(None, (workflow, job, matrix))) or DEFAULT_SERIES


def _values_in(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _values_in(value[key])
    elif isinstance(value, list):
        for item in value:
            yield from _values_in(item)
    elif isinstance(value, str):
        yield value
    else:
        yield json.dumps(value)


USUAL_DEFAULT_BRANCHES = ("main", "master")


class Place(Struct, frozen=True, kw_only=True):
    series: str | None = None  # as typed; `series_name` gives the stored form
    task: str | None = None
    repository: str | None = None
    commit: str | None = None
    branch: str | None = None
    pull_request: int | None = None
    run_url: str | None = None
    default_branch: str | None = None
    on_default_branch: bool | None = None
    changed_lines: int | None = None  # added and deleted by the pull request

    replaces_own_place: bool = False  # a CI event tells all of it, so nothing that a run says of its place counts
    may_be_fork: bool = False
    pull_request_unknown: bool = False  # there may be one, but looking it up failed
    pushed_at: str | None = None  # when the pull request got this commit
    opened_at: datetime | None = None  # no run of the pull request is older

    def run_fields(self) -> dict[str, str | int | bool]:
        """The Run fields that this place sets, in their stored form."""
        fields = {
            "series": series_name(self.series or ""),
            "task": clean_name(self.task or ""),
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


def place_runs(runs: list[Run], place: Place) -> list[Run]:
    """Give each run the place's fields. A run keeps its own where the place has none."""
    fields, now = place.run_fields(), datetime.now(UTC)
    placed = []
    for run in runs:
        defaults = {
            "series": series_name_of_stored(run.series or DEFAULT_SERIES),
            "recorded_at": run.recorded_at or now,
        }
        placed.append(structs.replace(run, **(defaults | fields)))
    return mark_default_branch(placed, place.default_branch)


def place_copies(runs: list[Run], place: Place) -> list[Run]:
    """As `place_runs`, but a run that names its repository keeps it. Its spend would move to another's bill."""
    placed = place_runs(runs, place)
    return [
        structs.replace(copy, repository=run.repository) if run.repository else copy
        for run, copy in zip(runs, placed, strict=True)
    ]


def names_another_repository(run: Run, place: Place) -> bool:
    return bool(run.repository and place.repository) and run.scope != clean_name(place.repository or "").lower()


def run_to_come(place: Place) -> Run:
    """It has a place, and no figures yet."""
    [run] = place_runs([Run(id="no run")], place)
    return run


def mark_default_branch(runs: list[Run], default_branch: str | None) -> list[Run]:
    """Set `on_default_branch` in the runs that name their branch, but do not say whether it is the default."""
    # Unmarked runs on `main` and on `master` both count as default, so a repository that renamed one keeps its runs.
    if not default_branch or default_branch in USUAL_DEFAULT_BRANCHES:
        return runs

    def marked(run: Run) -> Run:
        if run.on_default_branch is not None or not run.branch:
            return run
        return structs.replace(run, on_default_branch=_ran_on(default_branch, run))

    return list(map(marked, runs))


def _ran_on(branch: str, where: Place | Run) -> bool:
    """A pull request's run never counts, since a fork's branch can have the same name."""
    return where.branch == branch and not where.pull_request
