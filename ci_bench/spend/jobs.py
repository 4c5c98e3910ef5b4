"""Examines each job's runs once, for both `savings` and the report page."""

from collections import defaultdict
from typing import NamedTuple

from ci_bench.check.baseline import JudgingContext, build_context
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.progress import Progress
from ci_bench.core.run import Run
from ci_bench.history.sums import JobKey, Period, job_key
from ci_bench.spend.changes import CostChange, find_cost_changes, search_start
from ci_bench.spend.runaways import RunOverStopLimit, find_runs_over_stop_limit


class ExaminedJob(NamedTuple):
    key: JobKey
    runs: list[Run]  # oldest first, and all dated. They begin well before the days that were asked for
    context: JudgingContext
    changes: list[CostChange]
    heavy_runs: list[RunOverStopLimit]

    @property
    def has_few_runs(self) -> bool:
        """Whether it lacks the baseline that would show a runaway or a change."""
        return len(self.runs) < self.context.rules.baseline.min_runs

    @property
    def runaways(self) -> list[RunOverStopLimit]:
        return [each for each in self.heavy_runs if each.is_runaway]


def examine_jobs(runs: list[Run], days: Period, thresholds: Thresholds, progress: Progress) -> list[ExaminedJob]:
    """Covers the jobs that ran on those days. `runs` are oldest first, and have their jobs' current names."""
    since, end = search_start(days), days.end
    by_job: dict[JobKey, list[Run]] = defaultdict(list)
    for run in runs:
        if since <= (run.date or end) < end:
            by_job[job_key(run)].append(run)
    active = [key for key, own in sorted(by_job.items()) if (own[-1].date or since) >= days.start]
    jobs = []
    for key in progress(active, len(active), "Examining jobs"):
        own, context = by_job[key], build_context(thresholds, key.series)
        changes = find_cost_changes(own, context)
        jobs.append(ExaminedJob(key, own, context, changes, find_runs_over_stop_limit(own, changes, context)))
    return jobs
