"""A series' stored runs, in the three selections that judging needs."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct, field

from ci_bench.config.thresholds import Rules
from ci_bench.judging.baseline import baseline_of, is_comparable, latest_others
from ci_bench.model.run import Run


class Past(Struct):
    """Each list is oldest first."""

    baseline: list[Run]
    others: list[Run]  # the baseline with the rejected runs, which show whether other changes have met the same thing
    stored: Sequence[Run]  # every run, for what was spent


class Pools(Struct):
    """The runs from which each judged run's Past is chosen."""

    rules: Rules
    stored: list[Run] = field(default_factory=list)
    comparable: list[Run] = field(default_factory=list)
    joinable: list[Run] = field(default_factory=list)

    def add(self, run: Run) -> None:
        self.stored.append(run)
        if is_comparable(run, self.rules.baseline):
            self.comparable.append(run)
            if not run.was_rejected:  # a failed run on no pull request stays in, so that a lasting change stops failing
                self.joinable.append(run)

    @property
    def counts_a_pull_request_once(self) -> bool:
        return self.rules.method == "log"

    def baseline_of_any_age(self, run: Run) -> list[Run]:
        return latest_others(run, self.joinable, self.rules.baseline.last, once_each=self.counts_a_pull_request_once)

    def baseline_of(self, run: Run, now: datetime) -> list[Run]:
        return baseline_of(run, self.joinable, self.rules.baseline, now, once_each=self.counts_a_pull_request_once)

    def past_of(self, run: Run, now: datetime, baseline: list[Run]) -> Past:
        others = baseline
        if not self.counts_a_pull_request_once or len(self.comparable) > len(self.joinable):
            others = baseline_of(run, self.comparable, self.rules.baseline, now, once_each=True)
        return Past(baseline, others, self.stored)


def pools_of(stored: list[Run], rules: Rules) -> Pools:
    pools = Pools(rules)
    for run in stored:
        pools.add(run)
    return pools
