"""A change in a job's set-up, as figures. `render.setup` has the sentences."""

from typing import Literal

from msgspec import Struct, field

from ci_bench.model.diff import SetupDiff
from ci_bench.model.run import Run

SetupKind = Literal["price", "cache", "opening", "step", "diff"]
SetupStatus = Literal["pass", "warn", "fail"]
# `unknown` is for a pull request whose files were not read, or for what may be one run's oddity. It only warns.
Blame = Literal["this change", "job", "unknown"]


class PriceChanged(Struct):
    pass


class CacheChanged(Struct):
    usual_share: float  # of the prompt that is read from the cache, in a run of this length
    share: float


class OpeningChanged(Struct):
    usual_tokens: float
    tokens: float


class CostStepped(Struct):
    usual_usd: float
    usd: float


class DiffPriced(Struct):
    diff: SetupDiff
    tokens_are_priced: bool
    model_priced_as: str | None  # None if the new model has no price


Evidence = PriceChanged | CacheChanged | OpeningChanged | CostStepped | DiffPriced


class Differences(Struct):
    """What else is new since the change, and so may have caused it. A pair is before and after."""

    model: tuple[str, str] | None = None
    version: tuple[str, str] | None = None
    tier: tuple[str, str] | None = None
    tools: list[str] = field(default_factory=list)
    servers: list[str] = field(default_factory=list)


class Split(Struct):
    """Other runs, on either side of a change. Both lists are oldest first."""

    before: list[Run]
    since: list[Run]  # those that share the new set-up


class SetupChange(Struct, kw_only=True):
    kind: SetupKind
    evidence: Evidence
    ratio: float | None  # what it does to the cost of the usual work; None if that cannot be priced
    split: Split
    differences: Differences = field(default_factory=Differences)
    factors: dict[str, float] = field(default_factory=dict)  # what it does to each metric
    may_fail: bool = True
    is_confirmed: bool = True  # a cause or another run shows that it is more than this run's oddity
    overlaps: bool = False  # another change already accounts for it


class SetupJudgement(Struct, kw_only=True):
    change: SetupChange
    status: SetupStatus
    blame: Blame
    accepted: bool = False  # by this change's label
    accepted_in: Run | None = None  # an earlier run that had this set-up, and was accepted
    gives_room: bool = False  # the run is not held to the costs of the old set-up
    monthly_usd: float | None = None
    files: list[str] = field(default_factory=list)  # the set-up paths that this change touches
