"""The settings in thresholds.yaml, and the rules that they give for one job.

The `*Settings` classes mirror the file, and their docstrings go into its JSON Schema. `Thresholds.rules` merges them
with the defaults into the `*Rule` classes, which the rest of the package uses.
"""

from collections.abc import Iterable, Iterator
from datetime import datetime
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

from msgspec import UNSET, Meta, Struct, UnsetType, field, structs

from ci_bench.core.figures import format_usd
from ci_bench.core.place import series_name
from ci_bench.core.run import METRICS, Amount
from ci_bench.core.text import listed

DEFAULT_FILE = "thresholds.yaml"

Method = Literal["log", "classic"]
BudgetKind = Literal["pull_request", "daily", "monthly"]
Include = Literal["all", "default-branch"]
Positive = Annotated[int, Meta(ge=1, le=1_000_000)]
ZScore = Annotated[float, Meta(gt=0, le=1e9)]
Ratio = Annotated[float, Meta(gt=1, le=1e9)]
Factor = Annotated[float, Meta(ge=1, le=1e6)]
Repeats = Annotated[int, Meta(ge=2, le=1_000_000)]
_LOG_FIELDS = (
    "id", "series", "job", "task", "agent", "model", "started_at", "outcome", "repository", "commit", "branch",
    "pull_request", "run_url", "changed_lines", "passed",
    "session_id", "timestamp", "kind", "lane", "tool", "arguments", "error", "tokens_in", "tokens_out",
)  # fmt: skip
if TYPE_CHECKING:
    MetricName = str
    FieldName = str
else:  # the parser and the JSON Schema take the allowed names from these types
    MetricName = Literal[tuple(METRICS)]
    FieldName = Literal[(*_LOG_FIELDS, *METRICS)]


class MetricRule(Struct, frozen=True):
    warn_z: float | None
    fail_z: float | None
    min_increase: float | None = None
    max: float | None = None
    has_only_guards_cap: bool = False  # `max` is `guard.max_usd`, and the metric has none of its own

    @property
    def is_scored(self) -> bool:
        """Whether a z-score can warn or fail. If not, only `max` applies."""
        return self.warn_z is not None or self.fail_z is not None


class BaselineRule(Struct, frozen=True):
    last: int = 200
    max_age_days: int | None = 90
    min_runs: int = 10
    since: datetime | None = None
    include: Include = "all"
    also: tuple[str, ...] = ()  # the job's earlier names, as they are stored
    exclude: frozenset[str] = frozenset()  # ids of runs


class SetupRule(Struct, frozen=True):
    warn_ratio: float | None = 1.2
    fail_ratio: float | None = 1.5
    paths: tuple[str, ...] = ()  # in addition to the built-in ones

    @property
    def is_on(self) -> bool:
        return self.warn_ratio is not None or self.fail_ratio is not None


class GuardRule(Struct, frozen=True):
    times_limit: float | None = 2
    times_median: float | None = 5
    max_usd: float | None = None
    repeats: int | None = 8


class Budget(Struct, frozen=True):
    kind: BudgetKind
    usd: float
    is_shared: bool  # by all jobs of the repository


class Rules(Struct, frozen=True):
    """Everything that applies to one job."""

    method: Method
    strict: bool
    baseline: BaselineRule
    metrics: dict[str, MetricRule]
    setup: SetupRule
    guard: GuardRule = GuardRule()
    budgets: tuple[Budget, ...] = ()

    @property
    def setup_can_fail(self) -> bool:
        """A setup change only warns if the method is `classic`, or if cost never fails a build."""
        return self.method == "log" and "cost_usd" in self.metrics and self.metrics["cost_usd"].fail_z is not None


class Section(Struct, forbid_unknown_fields=True, kw_only=True):
    """A part of the file. An unset key is inherited, and null turns its feature off."""

    def given(self) -> dict[str, Any]:
        """Returns the keys that the file sets in this section, with their values."""
        return {name: value for name, value in structs.asdict(self).items() if value is not UNSET}


class MetricSettings(Section):
    """When one metric warns or fails. A z-score counts standard deviations above the job's usual runs."""

    warn_z: Annotated[ZScore | None, Meta(description="Warn above this z-score.")] | UnsetType = UNSET
    fail_z: Annotated[ZScore | None, Meta(description="The limit: fail above this z-score.")] | UnsetType = UNSET
    min_increase: Annotated[Amount | None, Meta(description="Ignore a rise smaller than this.")] | UnsetType = UNSET
    max: Annotated[Amount | None, Meta(description="The cap: a fixed maximum for one run.")] | UnsetType = UNSET


class BaselineSettings(Section):
    """Which earlier runs a run is compared with."""

    last: Annotated[Positive, Meta(description="How many of the job's latest runs to use.")] | UnsetType = UNSET
    max_age_days: Annotated[Positive | None, Meta(description="Leave out older runs.")] | UnsetType = UNSET
    min_runs: Annotated[Positive, Meta(description="With fewer runs, only caps apply.")] | UnsetType = UNSET
    since: datetime | UnsetType | None = UNSET
    include: Include | UnsetType = UNSET
    also: Annotated[list[str] | None, Meta(description="Earlier names of this job.")] | UnsetType = UNSET
    exclude: Annotated[list[str] | None, Meta(description="Ids of runs to leave out.")] | UnsetType = UNSET


class SetupSettings(Section):
    """When a change to the model, the caching, the instructions or the tools warns or fails."""

    warn_ratio: Annotated[Ratio | None, Meta(description="Warn if cost grows by this factor.")] | UnsetType = UNSET
    fail_ratio: Annotated[Ratio | None, Meta(description="Fail if cost grows by this factor.")] | UnsetType = UNSET
    paths: Annotated[list[str] | None, Meta(description="More setup files, as globs.")] | UnsetType = UNSET


class GuardSettings(Section):
    """When the guard stops a running agent. The stop limit is the larger of two multiples, but never above the cap."""

    times_limit: Annotated[Factor | None, Meta(description="The multiple of the job's limit.")] | UnsetType = UNSET
    times_median: Annotated[Factor | None, Meta(description="The multiple of its median cost.")] | UnsetType = UNSET
    max_usd: Annotated[Amount | None, Meta(description="The cap. Default: `cost_usd.max`.")] | UnsetType = UNSET
    repeats: Annotated[Repeats | None, Meta(description="Stop a loop after this many repeats.")] | UnsetType = UNSET


class BudgetSettings(Section):
    """The maximum total for a pull request, a day or a month, in USD. Days and months are in UTC."""

    pull_request_usd: Amount | UnsetType | None = UNSET
    daily_usd: Amount | UnsetType | None = UNSET
    monthly_usd: Amount | UnsetType | None = UNSET


class _KeywordOnlySettings(Section, kw_only=True):
    """Later keys go here, so that the arguments of `Thresholds` keep their positions."""

    setup: SetupSettings | None = field(default_factory=SetupSettings)
    guard: GuardSettings | None = field(default_factory=GuardSettings)
    budget: BudgetSettings | None = field(default_factory=BudgetSettings)


class SeriesSettings(_KeywordOnlySettings):
    """Settings for the jobs that a name or a glob matches."""

    method: Method | UnsetType = UNSET
    strict: bool | UnsetType = UNSET
    baseline: BaselineSettings = field(default_factory=BaselineSettings)
    metrics: dict[MetricName, MetricSettings | None] = field(default_factory=dict)


class Price(Section):
    """USD per million tokens; web_search is USD per search."""

    input: Amount
    output: Amount
    cache_read: Amount | None = None
    cache_write: Amount | None = None
    cache_write_1h: Amount | None = None
    web_search: Amount = 0.01
    input_audio: Amount | None = None
    output_audio: Amount | None = None
    cache_read_audio: Amount | None = None

    @property
    def is_free(self) -> bool:
        """A free model needs none of the optional rates."""
        return not (self.input or self.output)


# A class of its own, so that `extends` does not shift the positional arguments of Thresholds.
class _KeywordOnlyFileSettings(SeriesSettings, kw_only=True):
    extends: Annotated[str | None, Meta(description="A file to inherit from: OWNER/REPO/PATH@REF or a path.")] = None


class Thresholds(_KeywordOnlyFileSettings):
    """The settings of ci-bench."""

    series: dict[str, SeriesSettings] = field(default_factory=dict)
    prices: dict[str, Price] = field(default_factory=dict)
    fields: dict[FieldName, str] = field(default_factory=dict)

    def rules(self, series: str | None = None, method: Method | None = None) -> Rules:
        layers = self._layers(series or "")
        settings = _merge(layers)
        method, guard = method or settings.get("method", "log"), _guard_rule(layers)
        return Rules(
            method=method,
            strict=settings.get("strict", False),
            baseline=_baseline_rule(layers),
            metrics=_metric_rules(layers, method, guard.max_usd),
            setup=_setup_rule(layers),
            guard=guard,
            budgets=_budgets(layers),
        )

    def earlier_names(self, series: str | None) -> tuple[str, ...]:
        return tuple(name for name in self.rules(series).baseline.also if name != series)

    def _layers(self, name: str) -> list[SeriesSettings]:
        """Returns the sections that apply, each overriding the last: the top level, matching globs, the exact name."""
        exact = [key for key in self.series if name in (key, series_name(key))]
        globs = [key for key in self.series if key not in exact and fnmatchcase(name, key)]
        return [self, *(self.series[key] for key in globs + exact)]


class _ExtendedThresholds(Thresholds, kw_only=True):
    """A file's settings, which override those of the file that it extends."""

    parent: Thresholds

    def _layers(self, name: str) -> list[SeriesSettings]:
        return self.parent._layers(name) + super()._layers(name)


def extend_thresholds(parent: Thresholds, child: Thresholds) -> Thresholds:
    """Any key that the child sets wins, even its top level over a section of the parent's `series`."""

    def is_repriced(model: str) -> bool:
        return any(own.lower() == model.lower() or fnmatchcase(model.lower(), own.lower()) for own in child.prices)

    inherited_prices = {model: price for model, price in parent.prices.items() if not is_repriced(model)}
    joined: dict[str, Any] = {"prices": child.prices | inherited_prices, "fields": parent.fields | child.fields}
    return _ExtendedThresholds(**(structs.asdict(child) | joined), parent=parent)


def describe_overrides(thresholds: Thresholds, series: str | None) -> str | None:
    """Names the caps and budgets that a job has looser than a file that the thresholds extend."""
    own, policy = thresholds._layers(series or ""), thresholds
    overrides: dict[str, str] = {}
    while isinstance(policy, _ExtendedThresholds):
        is_remote, policy = "@" in (policy.extends or ""), policy.parent
        for key, theirs, ours in _paired_limits(policy._layers(series or ""), own):
            if theirs is not None and (ours is None or ours > theirs):
                overrides.setdefault(key, f"`{key}` from {_format_limit(key, theirs)} to {_format_limit(key, ours)}")
        if is_remote:  # what that file overrides in turn is not this repository's choice
            break
    return f"This repository overrides its policy: {listed(list(overrides.values()))}." if overrides else None


def _paired_limits(
    policy: list[SeriesSettings], own: list[SeriesSettings]
) -> Iterator[tuple[str, float | None, float | None]]:
    """Yields the key of each cap and budget, with its value under the policy and under our own thresholds."""
    theirs, ours = (
        {name: rule.max for name, rule in _metric_rules(layers, "log", None).items()} for layers in (policy, own)
    )
    yield from ((f"metrics.{name}.max", cap, ours.get(name)) for name, cap in theirs.items())

    their_cap, our_cap = _guard_rule(policy).max_usd, _guard_rule(own).max_usd
    if their_cap is None and our_cap is not None:  # unset, it is the cost's `max`
        their_cap = theirs.get("cost_usd")
    yield "guard.max_usd", their_cap, our_cap

    for budget in _budgets(policy):  # a job's own budget does not replace one that all jobs share
        same = [each.usd for each in _budgets(own) if each.kind == budget.kind and each.is_shared >= budget.is_shared]
        yield f"budget.{budget.kind}_usd", budget.usd, min(same, default=None)


def _format_limit(key: str, value: float | None) -> str:
    if value is None:
        return "off"
    return format_usd(value) if "_usd" in key else f"{value:,.10g}"


def _merge(sections: Iterable[Section]) -> dict[str, Any]:
    return {name: value for section in sections for name, value in section.given().items()}


def _concatenate(sections: Iterable[Section], key: str) -> list[str]:
    """Joins a list that each layer adds to, instead of replacing it."""
    return [item for section in sections for item in section.given().get(key) or ()]


def _baseline_rule(layers: list[SeriesSettings]) -> BaselineRule:
    sections = [layer.baseline for layer in layers]
    settings = _merge(sections)
    settings["also"] = tuple(filter(None, map(series_name, settings.get("also") or ())))
    settings["exclude"] = frozenset(id.strip() for id in _concatenate(sections, "exclude"))
    return BaselineRule(**settings)


def _metric_rules(layers: list[SeriesSettings], method: Method, guard_cap: float | None) -> dict[str, MetricRule]:
    rules = {name: _default_rule(name, method) for name, metric in METRICS.items() if metric.gated}
    for layer in layers:
        for name, settings in layer.metrics.items():
            if settings is None:
                rules.pop(name, None)
            else:
                inherited = rules.get(name) or _default_rule(name, method)
                rules[name] = structs.replace(inherited, **settings.given())
    cost = rules.get("cost_usd", MetricRule(warn_z=None, fail_z=None))
    if guard_cap is not None and (cost.max is None or guard_cap < cost.max):  # not every agent can be stopped
        rules["cost_usd"] = structs.replace(cost, max=guard_cap, has_only_guards_cap=cost.max is None)
    return {name: rules[name] for name in METRICS if name in rules}


def _setup_rule(layers: list[SeriesSettings]) -> SetupRule:
    off = SetupSettings(warn_ratio=None, fail_ratio=None)
    sections = [layer.setup or off for layer in layers]
    return structs.replace(SetupRule(**_merge(sections)), paths=tuple(_concatenate(sections, "paths")))


def _guard_rule(layers: list[SeriesSettings]) -> GuardRule:
    off = GuardSettings(times_limit=None, times_median=None, max_usd=None, repeats=None)
    return GuardRule(**_merge(layer.guard or off for layer in layers))


def _budgets(layers: list[SeriesSettings]) -> tuple[Budget, ...]:
    """A job's own budget applies in addition to the repository's. Setting it to null exempts the job from both."""
    off = BudgetSettings(pull_request_usd=None, daily_usd=None, monthly_usd=None)
    budgets: list[Budget] = []
    for kind in get_args(BudgetKind):
        shared, own = None, None
        for layer in layers:
            usd = getattr(layer.budget or off, f"{kind}_usd")
            if usd is UNSET:
                continue
            if isinstance(layer, Thresholds) or usd is None:
                shared, own = usd, None
            else:
                own = usd
        if shared is not None:
            budgets.append(Budget(kind, shared, is_shared=True))
        if own is not None:
            budgets.append(Budget(kind, own, is_shared=False))
    return tuple(budgets)


def _default_rule(metric: str, method: Method) -> MetricRule:
    if method == "classic":
        return MetricRule(warn_z=None, fail_z=2)
    return MetricRule(warn_z=2, fail_z=3, min_increase=METRICS[metric].min_increase)
