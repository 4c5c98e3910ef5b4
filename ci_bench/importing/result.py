"""What an import came to.

What `import` says while it works, and at its end.
"""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path, PurePosixPath

from msgspec import Struct, field, structs

from ci_bench.config.files import ThresholdsSource
from ci_bench.core import figures
from ci_bench.core.errors import GitHubError
from ci_bench.core.text import code, counted, listed


class Counts(Struct):
    """Of the whole import, which may take several passes."""

    ci_runs: int = 0
    added: int = 0
    added_usd: float = 0
    unpriced: int = 0  # among the added
    already_stored: int = 0
    guessed_series: int = 0  # among the added: the workflow's file could not be read

    # What was left out.
    needs_series: int = 0
    without_figures: int = 0
    forks: int = 0  # CI runs
    still_running: int = 0  # CI runs
    expired: int = 0  # logs and artifacts
    unreadable: int = 0  # logs and artifacts
    too_large: int = 0  # artifacts that only their name suggests

    def add(self, other: "Counts") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, round(getattr(self, name) + getattr(other, name), 9))


class Tally(Struct):
    counts: Counts = field(default_factory=Counts)
    series: dict[str, int] = field(default_factory=dict)  # how many runs each has gained
    jobs_without_series: list[tuple[str, str]] = field(default_factory=list)  # each with its workflow's file
    passed_over: list[str] = field(default_factory=list)  # workflows and jobs that seem to run no agent


class Imported(Struct, kw_only=True):
    tally: Tally
    added_now: int = 0  # by this pass
    failed: int = 0  # CI runs that GitHub did not hand over in full, and that another pass will try again
    reached: datetime | None = None  # the date of the last CI run that was read
    resume_at: datetime | None = None  # if it stopped for the rate limit
    is_at_the_end: bool = False

    @property
    def is_complete(self) -> bool:
        return self.is_at_the_end and not self.failed and not self.tally.counts.needs_series


_MOST_NAMES = 10


def beginning(repository: str, *, is_resumed: bool) -> str:
    return f"{'Going on with' if is_resumed else 'Reading'} the CI runs of {repository}"


def progress(result: Imported) -> str:
    counts = result.tally.counts
    return f"{counted(counts.ci_runs, 'CI run')} read, now at {result.reached:%F}: {counted(counts.added, 'new run')}"


def not_read(what: str, error: GitHubError) -> str:
    return f"{what} could not be read ({error}); {error.advice('a token with `actions: read`')}"


def not_listed(repository: str, workflow: str | None, error: GitHubError) -> str:
    what = f"The CI runs of {code(workflow)} in {repository}" if workflow else f"The CI runs of {repository}"
    if error.status in (301, 307, 308):
        return f"{what} have moved, and the token follows no redirect; give the repository's present name"
    return not_read(what, error) + (", and the right name" if error.status == 404 else "")


def unreadable(what: str) -> str:
    return f"{what} is left out: it is damaged, beyond a size limit, or has figures that cannot be read"


def summary(result: Imported, history_name: str) -> list[str]:
    tally, counts = result.tally, result.tally.counts
    headline = f"Imported {counted(counts.added, 'run')} into {history_name}, from {counted(counts.ci_runs, 'CI run')}"
    if result.added_now < counts.added:
        headline += f" ({result.added_now:,} this time)"
    lines = [headline, *(f"  {code(name, 200)}: {counted(runs, 'run')}" for name, runs in sorted(tally.series.items()))]
    if counts.added > counts.unpriced:
        lines.append(f"Known cost: {figures.cents(counts.added_usd)}")
    remarks = {
        "Without a known cost": counts.unpriced,
        "Series taken from the job's name, since the workflow's file could not be read": counts.guessed_series,
        "Already stored, or resumed in a later CI run": counts.already_stored,
        "Left out, expired or deleted logs and artifacts": counts.expired,
        "Left out, unreadable logs and artifacts": counts.unreadable,
        "Left out, large artifacts, which are opened only if --artifact names them": counts.too_large,
        "Left out, CI runs from forks": counts.forks,
        "Left out, CI runs that have not ended": counts.still_running,
        "Left out, agent runs whose log has no usable figures, such as Codex's": counts.without_figures,
    }
    lines += [f"{remark}: {count:,}" for remark, count in remarks.items() if count]
    if tally.passed_over:
        names = _some([code(name) for name in tally.passed_over])
        lines.append(
            f"Passed over, as they seem to run no agent: {names}. To read one, name it with --workflow or --job"
        )
    if result.is_complete and not counts.added + counts.already_stored:
        lines.append(
            "No agent run was found. Check any --workflow or --job. If the sessions are in an artifact, give --artifact"
        )
    return lines


def what_is_left(result: Imported) -> list[str]:
    """What the user must do for the import to be complete."""
    lines = []
    if result.resume_at:
        lines.append(
            f"What was found is saved; to go on, run the same command again after {result.resume_at:%F %R} UTC"
        )
    elif not result.is_at_the_end:
        lines.append("The import has stopped, and what was found is saved; to go on, run the same command again")
    elif result.failed:
        lines.append(f"{counted(result.failed, 'CI run')} could not be read in full; run the same command again")
    if result.tally.counts.needs_series:
        jobs = [f"{code(job)} in {code(PurePosixPath(file).name)}" for file, job in result.tally.jobs_without_series]
        runs = counted(result.tally.counts.needs_series, "run")
        lines.append(
            f"Left out {runs} whose series cannot be told, of {_some(jobs)}. "
            "Give --series, with --workflow and --job to choose the runs that get it"
        )
    return lines


def as_document(result: Imported) -> dict[str, object]:
    tally = result.tally
    return {
        "complete": result.is_complete,
        "resume_at": result.resume_at,
        **structs.asdict(tally.counts),
        "added_now": result.added_now,
        "failed": result.failed,
        "series": tally.series,
        "jobs_without_series": [{"workflow": file, "job": job} for file, job in tally.jobs_without_series],
        "passed_over": tally.passed_over,
    }


def _some(names: list[str]) -> str:
    more = [f"{len(names) - _MOST_NAMES} more"] if len(names) > _MOST_NAMES else []
    return listed(names[:_MOST_NAMES] + more)


class ImportRequest(Struct, frozen=True, kw_only=True):
    repository: str
    workflow: str | None
    job: str | None
    artifacts: Sequence[str]  # names or globs
    series: str | None
    days: int
    since: datetime | None  # instead of `days`
    thresholds: ThresholdsSource
    server_url: str
    bookmarks: Path  # the folder in which an unfinished import notes where it stands
    route: str  # from which server to which history; an import on another route has another bookmark
