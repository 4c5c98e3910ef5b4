"""What an import was asked to do, what it did, and how that is reported."""

from collections.abc import Sequence
from datetime import datetime
from pathlib import Path, PurePosixPath

from msgspec import Struct, field, structs

from ci_bench.config.files import ThresholdsSource
from ci_bench.core.errors import GitHubError
from ci_bench.core.figures import format_usd
from ci_bench.core.text import code, counted, listed

_MAX_LISTED_NAMES = 10


class ImportRequest(Struct, frozen=True, kw_only=True):
    repository: str
    workflow: str | None
    job: str | None
    artifacts: Sequence[str]  # names or globs
    series: str | None
    days: int
    since: datetime | None  # replaces `days`
    thresholds: ThresholdsSource
    server_url: str
    bookmark_folder: Path
    bookmark_key: str  # names the server and the history, since each pair has its own bookmark


class ImportCounts(Struct):
    """The field names are those of `--json`."""

    ci_runs: int = 0
    added: int = 0
    added_usd: float = 0
    unpriced: int = 0  # among the added
    without_figures: int = 0  # among the unpriced
    already_stored: int = 0

    # What was left out.
    needs_series: int = 0
    without_figures_or_series: int = 0
    forks: int = 0  # CI runs
    still_running: int = 0  # CI runs
    expired: int = 0  # logs and artifacts
    unreadable: int = 0  # logs and artifacts
    too_large: int = 0  # artifacts that --artifact did not name

    def add(self, other: "ImportCounts") -> None:
        for name in self.__struct_fields__:
            setattr(self, name, round(getattr(self, name) + getattr(other, name), 9))


class ImportTotals(Struct):
    """The totals over all passes of an import. They are stored in its bookmark."""

    counts: ImportCounts = field(default_factory=ImportCounts)
    series: dict[str, int] = field(default_factory=dict)  # how many runs each has gained
    jobs_without_series: list[tuple[str, str]] = field(default_factory=list)  # a workflow's file and a job's name
    passed_over: list[str] = field(default_factory=list)  # workflows and jobs that seem to run no agent


class ImportResult(Struct, kw_only=True):
    """The result of one pass."""

    totals: ImportTotals
    added_now: int = 0
    failed: int = 0  # CI runs that could not be read in full; the next pass tries them again
    reached: datetime | None = None  # the date of the last CI run that was read
    resume_at: datetime | None = None  # set if the rate limit stopped the pass
    reached_end: bool = False

    @property
    def is_complete(self) -> bool:
        return self.reached_end and not self.failed and not self.totals.counts.needs_series


def describe_failure(what: str, error: GitHubError) -> str:
    return f"{what} could not be read ({error}); {error.advice('a token with `actions: read`')}"


def summary_lines(result: ImportResult, history_name: str) -> list[str]:
    totals, counts = result.totals, result.totals.counts
    lines = [f"Imported {counted(counts.added, 'run')} into {history_name}, from {counted(counts.ci_runs, 'CI run')}."]
    if result.added_now < counts.added:
        lines[-1] += f" That includes earlier starts of this import; this one added {result.added_now:,}."
    lines += [f"  {code(name, 200)}: {counted(runs, 'run')}" for name, runs in sorted(totals.series.items())]
    if counts.added > counts.unpriced:
        lines.append(f"The known cost is {format_usd(counts.added_usd)} in total.")
    if counts.unpriced:
        lines.append(f"The cost of {counted(counts.unpriced, 'run')} is unknown.")
    if counts.without_figures:
        runs = counted(counts.without_figures, "run")
        lines[-1] += f" The logs have no figures for {runs}; if an artifact has them, name it with --artifact."
    if counts.already_stored:
        lines.append(f"Skipped {counted(counts.already_stored, 'run')} that the history already had.")
    lines += _left_out_lines(counts)
    if totals.passed_over:
        names = _short_list([code(name) for name in totals.passed_over])
        lines.append(f"Skipped {names}, where no agent seems to run. To read one, name it with --workflow or --job.")
    if result.is_complete and not counts.added + counts.already_stored:
        lines.append(
            "No agent run was found. Check any --workflow or --job, or name the sessions' artifact with --artifact."
        )
    return lines


def _left_out_lines(counts: ImportCounts) -> list[str]:
    left_out = [
        (counts.without_figures_or_series, "run", "with no figures and an unknown job; name the job with --series"),
        (counts.expired, "file", "that GitHub no longer has (expired or deleted logs and artifacts)"),
        (counts.unreadable, "file", "that could not be read (damaged or oversized logs and artifacts)"),
        (counts.too_large, "large artifact", "without looking inside; to read one, name it with --artifact"),
        (counts.forks, "CI run", "from forks"),
        (counts.still_running, "CI run", "still in progress"),
    ]
    return [f"Left out {counted(count, thing)} {reason}." for count, thing, reason in left_out if count]


def next_steps(result: ImportResult) -> list[str]:
    """Returns what the user must do to complete the import."""
    lines = []
    if result.resume_at or not result.reached_end:
        when = f" after {result.resume_at:%F %R} UTC" if result.resume_at else ""
        lines.append(f"The import stopped early, and saved what it found; run the same command again{when}")
    elif result.failed:
        lines.append(f"{counted(result.failed, 'CI run')} could not be read in full; run the same command again")
    if result.totals.counts.needs_series:
        jobs = [f"{code(job)} in {code(PurePosixPath(file).name)}" for file, job in result.totals.jobs_without_series]
        runs = counted(result.totals.counts.needs_series, "run")
        lines.append(
            f"Left out {runs} of {_short_list(jobs)}, since the name that the Action would give the job is unknown. "
            "Run the import again with that name in --series, and choose the runs with --workflow and --job. "
            "If the workflow calls one in a private repository, set CI_BENCH_BASELINE_TOKEN to a token that can read it"
        )
    return lines


def json_document(result: ImportResult) -> dict[str, object]:
    totals = result.totals
    return {
        "complete": result.is_complete,
        "resume_at": result.resume_at,
        **structs.asdict(totals.counts),
        "guessed_series": 0,  # a public field; no series is guessed
        "added_now": result.added_now,
        "failed": result.failed,
        "series": totals.series,
        "jobs_without_series": [{"workflow": file, "job": job} for file, job in totals.jobs_without_series],
        "passed_over": totals.passed_over,
    }


def _short_list(names: list[str]) -> str:
    if len(names) > _MAX_LISTED_NAMES:
        names = [*names[:_MAX_LISTED_NAMES], f"{len(names) - _MAX_LISTED_NAMES} more"]
    return listed(names)
