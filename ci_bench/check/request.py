"""What a check is asked to do."""

from collections.abc import Callable

from msgspec import Struct

from ci_bench.check.diff.read import OpenChange
from ci_bench.check.label import NO_LABEL, Label
from ci_bench.check.output.files import OutputFiles
from ci_bench.check.report import Report
from ci_bench.config.files import ThresholdsSource
from ci_bench.core.place import Place
from ci_bench.reading.guard_records import NO_GUARDS, Guards
from ci_bench.reading.measure import was_refused
from ci_bench.reading.sources import FoundSessions, NoAgent, RunText, SessionFiles, StoredRuns

RunSource = SessionFiles | FoundSessions | RunText | StoredRuns | NoAgent


class CheckRequest(Struct, frozen=True, kw_only=True):
    source: RunSource
    place: Place
    thresholds: ThresholdsSource
    files: OutputFiles
    show: Callable[[Report, str | None], None]  # gets the report, and the advice on how to accept a rise
    change: OpenChange | None = None  # the pull request's files
    guards: Guards = NO_GUARDS
    suite: bool = False
    label: Label = NO_LABEL  # applies where there is no pull request to ask
    is_enforced: bool = True  # a failure fails the build
    excuses_errors: bool = False  # `on-error: warn`. An error then passes, so all that can be judged must be
    suggests_options: bool = False  # explain an empty baseline in terms of the command line's options
    shares_its_series: bool = False  # with an earlier step of this job
    may_have_a_twin: bool = False  # a stored run with our CI run's URL would be another job's, in the same series

    @property
    def was_refused(self) -> bool:
        return was_refused(self.source, self.guards)
