"""Why a run cost more than usual, as figures. `render.explanation` has a sentence for each kind of evidence."""

from msgspec import Struct

from ci_bench.core.run import CallStreak, ToolOutput


class CacheHitsFell(Struct):
    usual_share: float
    share: float


class ModelChanged(Struct):
    usual: str
    now: str


class VersionChanged(Struct):
    before: str
    now: str


class CostlySubagents(Struct):
    share: float  # of the run's cost
    usd: float
    usual_share: float | None


class RepeatedCall(Struct):
    streak: CallStreak


class FailingTool(Struct):
    streak: CallStreak


class LargeOutput(Struct):
    output: ToolOutput
    share: float  # of the run's tokens


Evidence = CacheHitsFell | ModelChanged | VersionChanged | CostlySubagents | RepeatedCall | FailingTool | LargeOutput


class Cause(Struct):
    evidence: Evidence
    estimate_usd: float  # only orders the causes, which can overlap
    runs_in_suite: int | None = None  # how many runs have it; the evidence is then the dearest one's


class Rise(Struct):
    extra_usd: float | None  # above the baseline's median
    parts: dict[str, float]  # by factor; these add up to extra_usd
    causes: list[Cause]
