"""The Run, which holds one agent run's figures and is all that ci-bench stores, and the table of its metrics."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime, time, timedelta
from datetime import date as Day
from typing import Annotated, Literal, NamedTuple, get_args

from msgspec import Meta, Struct, structs

from ci_bench.core import parse, size_limits

SCHEMA = 1
# Codes in `notes`.
STILL_RUNNING = "running"
UNREAD_FILES = "unread_files"
SKIPPED_FILES = "skipped_files"
PRICES_UNREAD = "prices_unread"
CONTINUED = "continued"
CUT_CALL = "cut_call"
MISSING_SPEND = {
    "no_totals", "background_subagent", "subagents_missing", "zero_cost", "missing_usage", "totals_too_low",
    "unclear_total", "base_rate", "unlisted_rate", STILL_RUNNING, CUT_CALL,
}  # fmt: skip
# Codes in `notes` too: why a guard did not protect the run in full.
GuardGap = Literal[
    "guard_died", "guard_unsupported", "guard_no_thresholds", "guard_no_history", "guard_no_session",
    "guard_no_price", "guard_no_signal",
]  # fmt: skip
DIGEST_ID_PREFIX = "sha256-"  # of the id that a session gets if its file has none
UNIX_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

Amount = Annotated[float, Meta(ge=0, le=size_limits.NUMBER)]
Whole = Annotated[int, Meta(ge=0, le=size_limits.NUMBER)]
Count = Whole | Amount
Name = Annotated[str, Meta(max_length=size_limits.NAME_CHARS)]
Outcome = Literal["ok", "max_turns", "error", "incomplete"]
Status = Literal["pass", "warn", "fail", "learning"]
# `budget` is the agent's own switch. `left_running`: the guard stopped an agent that had outlived its step or command.
StoppedBy = Literal["guard", "budget", "hook", "sigint", "left_running", "cancelled"]

TOKEN_KINDS = ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")
DATE_FIELDS = ("started_at", "ended_at", "recorded_at", "revised_at")
_MAX_DURATION_MS = 10**12  # more could reach past the year 9999
_MIN_AMOUNT = 1e-9  # a smaller amount counts as unknown

Unit = Literal["usd", "tokens", "calls", "count", "ms", "points", "percent"]

# How the method `log` transforms a metric's values before it compares them:
#   amount  ln(x). A zero means that the figure was not recorded.
#   count   ln(1 + x), since zero is a real count.
#   share   the logarithm of the odds, since a share cannot pass 100%.
Scale = Literal["amount", "count", "share"]

# Which moves from the baseline are reported. A rise always is. A fall can mean that the agent did nothing.
# `classic` is two-sided by its definition, so a metric can have its falls reported by that method only.
Direction = Literal["rise", "rise, or a classic fall", "rise or fall"]


class Metric(NamedTuple):
    title: str
    unit: Unit
    scale: Scale
    direction: Direction = "rise or fall"
    gated: bool = False  # it is judged even if the thresholds do not name it
    min_increase: float | None = None  # the default under `log`

    @property
    def grows_with_work(self) -> bool:
        """Whether twice the work takes about twice as much of it."""
        return self.unit in ("usd", "tokens", "calls", "ms")

    @property
    def is_whole(self) -> bool:
        return self.unit in ("tokens", "calls", "count", "ms")


# By the name of the Run's field, in the order of a report's rows. The thresholds, judging, CSV columns and every
# output are built from this table.
METRICS = {
    "cost_usd": Metric("Cost", "usd", "amount", gated=True, min_increase=0.01),
    "total_tokens": Metric("Total tokens", "tokens", "amount", gated=True, min_increase=10_000),
    "tool_calls": Metric("Tool count", "calls", "count", gated=True, min_increase=5),
    "complexity": Metric("Complexity", "points", "count", "rise, or a classic fall", gated=True, min_increase=10),
    "input_tokens": Metric("Input tokens", "tokens", "amount"),
    "output_tokens": Metric("Output tokens", "tokens", "amount"),
    "cache_read_tokens": Metric("Cache read tokens", "tokens", "amount"),
    "cache_write_tokens": Metric("Cache write tokens", "tokens", "amount"),
    "model_calls": Metric("Model calls", "calls", "count"),
    "duration_ms": Metric("Duration", "ms", "count"),
    "distinct_tools": Metric("Distinct tools", "count", "count"),
    "subagents": Metric("Subagents", "count", "count"),
    "depth": Metric("Depth", "count", "count"),
    "replay_overhead": Metric("Replay overhead", "percent", "share"),
    "subagent_cost_usd": Metric("Subagent cost", "usd", "amount"),
}
_AMOUNTS = frozenset(name for name, metric in METRICS.items() if metric.scale == "amount")


class ModelUse(Struct, frozen=True):
    total_tokens: Whole | None = None
    cost_usd: Amount | None = None


class CallStreak(Struct, frozen=True, omit_defaults=True):
    """Calls of one tool, and how many of them failed."""

    tool: Name
    calls: Whole
    failures: Whole
    cycle_calls: Whole = 1  # in a loop, the number of different calls that were repeated in turn


class ToolOutput(Struct, frozen=True):
    """Estimated tokens that one tool returned, and their total when resent with every later model call."""

    tool: Name
    tokens: Whole
    replayed_tokens: Whole


class GuardStop(Struct, frozen=True, omit_defaults=True):
    """Why the guard stopped a run."""

    reason: Literal["limit", "cap", "given", "loop"]  # the learned limit, a cap, `--limit`, or a loop
    metric: Literal["cost_usd", "total_tokens"]
    value: Amount  # at that moment
    limit: Amount  # for a loop, the figure from which one is stopped
    tool: Name | None = None
    repeats: Whole | None = None
    cycle_calls: Whole = 1
    rates_of: Name | None = None  # the model whose rates were used, if `value` is an estimate


class DiffEffect(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a pull request's diff is expected to do to the cost of one run."""

    ratio: Amount  # with the same work
    low: Amount
    high: Amount
    model: Name | None = None  # the new one, which may be an alias
    added_tokens: Whole = 0
    pull_request: Whole | None = None


class Run(Struct, kw_only=True, forbid_unknown_fields=True, gc=False):
    """docs/history.md describes each field. Unknown is None, never zero.

    A Run is never part of a reference cycle, so `gc=False` saves the collector from scanning a large history.
    """

    schema: Annotated[int, Meta(ge=0, le=SCHEMA)] = SCHEMA
    id: Annotated[str, Meta(min_length=1, max_length=size_limits.NAME_CHARS)]
    has_agent_id: bool | None = None
    equal_row: Whole | None = None
    series: Name | None = None
    task: Name | None = None
    agent: Name | None = None
    agent_version: Name | None = None
    model: Name | None = None
    started_at: datetime | None = None
    ended_at: datetime | None = None
    recorded_at: datetime | None = None
    revised_at: datetime | None = None
    outcome: Outcome | None = None
    passed: bool | None = None
    status: Status | None = None
    over_limit: bool | None = None
    accepted: bool | None = None
    setup_ratios: dict[Name, Amount] | None = None
    warned_ratios: dict[Name, Amount] | None = None
    accepted_diffs: list[DiffEffect] | None = None

    cost_usd: Amount | None = None
    known_cost_usd: Amount | None = None
    cost_source: Name | None = None
    cost_by_day: dict[Day, Amount] | None = None
    input_tokens: Count | None = None
    output_tokens: Count | None = None
    cache_read_tokens: Count | None = None
    cache_write_tokens: Count | None = None
    total_tokens: Count | None = None
    earlier_tokens: Whole | None = None
    model_calls: Count | None = None
    duration_ms: Count | None = None
    tool_calls: Count | None = None
    distinct_tools: Count | None = None
    subagents: Count | None = None
    depth: Count | None = None
    complexity: Amount | None = None
    replay_overhead: Amount | None = None

    subagent_cost_usd: Amount | None = None
    models: dict[Name, ModelUse] | None = None
    tools: dict[Name, Whole] | None = None
    repeated_call: CallStreak | None = None
    failing_tool: CallStreak | None = None
    largest_output: ToolOutput | None = None
    notes: list[Name] | None = None
    counted_by: Name | None = None

    first_prompt_tokens: Count | None = None
    price_tier: Name | None = None
    loaded_tools: list[Name] | None = None
    mcp_servers: dict[Name, Whole] | None = None
    same_result: CallStreak | None = None

    stopped_by: Name | None = None  # a StoppedBy, but a line typed by hand can hold any word
    guard_stop: GuardStop | None = None
    guard_series: Name | None = None

    repository: Name | None = None
    commit: Name | None = None
    branch: Name | None = None
    on_default_branch: bool | None = None
    pull_request: Whole | None = None
    merged: bool | None = None
    run_url: Name | None = None
    changed_lines: Whole | None = None
    changes_setup: bool | None = None

    def __post_init__(self) -> None:
        self.series = self.series or None
        if self.started_at is not None:
            self.started_at = parse.time(self.started_at)
        if self.ended_at is not None:
            self.ended_at = parse.time(self.ended_at)
        if self.recorded_at is not None:
            self.recorded_at = parse.time(self.recorded_at)
        if self.revised_at is not None:
            self.revised_at = parse.time(self.revised_at)
        if self.total_tokens is None and self.input_tokens is not None and self.output_tokens is not None:
            self.total_tokens = sum(getattr(self, kind) or 0 for kind in TOKEN_KINDS)
        if self.complexity is None:
            self.complexity = self._complexity()

    def _complexity(self) -> float | None:
        depth = 0 if self.subagents == 0 else self.depth  # without subagents it need not be recorded
        if self.distinct_tools is None or self.subagents is None or depth is None or self.tool_calls is None:
            return None
        return self.distinct_tools + 2 * self.subagents + 3 * depth + math.log2(1 + self.tool_calls)

    @property
    def date(self) -> datetime | None:
        return self.started_at or self.recorded_at

    @property
    def last_date(self) -> datetime | None:
        """Like `date`, but the end of a run that spent on several days."""
        return self.ended_at if self.cost_by_day and self.ended_at else self.date

    @property
    def has_time_of_day(self) -> bool:
        """A table often gives only the day."""
        return self.started_at is not None and self.started_at.time() != time()

    @property
    def time_span(self) -> tuple[datetime, datetime] | None:
        """A continued run's start comes from the runner's clock, and its duration can include the pause before it."""
        if self.started_at is None:
            return None
        if self.ended_at:
            return min(self.started_at, self.ended_at), self.ended_at
        duration_ms = 0 if self.is_continued else min(self.duration_ms or 0, _MAX_DURATION_MS)
        return self.started_at, self.started_at + timedelta(milliseconds=duration_ms)

    @property
    def is_agent_session(self) -> bool:
        """Whether `id` is an agent's session id. A record that does not say is one if an agent's reader made it."""
        if self.has_agent_id is not None:
            return self.has_agent_id
        was_measured = self.agent and (self.cost_source or self.models or self.agent_version)
        return bool(was_measured or self.is_continued) and not self.id.startswith(DIGEST_ID_PREFIX)

    @property
    def is_continued(self) -> bool:
        """Whether it holds only what a resumed session has spent since an earlier record."""
        return bool(self.earlier_tokens) or CONTINUED in (self.notes or ())

    @property
    def ended_early(self) -> bool:
        """The agent failed, was cut off or was stopped, so the figures do not cover its whole task."""
        return self.outcome in ("error", "incomplete") or self.stopped_by is not None

    @property
    def is_unfinished(self) -> bool:
        return self.ended_early or self.outcome == "max_turns"

    @property
    def succeeded(self) -> bool:
        """The team's own test decides. Without one, a run has succeeded unless it is known not to have finished."""
        if self.passed is not None:
            return self.passed
        return not self.is_unfinished

    @property
    def was_stopped_by_guard(self) -> bool:
        return self.stopped_by == "guard"

    @property
    def has_guard_gap(self) -> bool:
        """Whether the guard could not protect the run in full."""
        return self.notes is not None and any(gap in self.notes for gap in get_args(GuardGap))

    @property
    def is_lower_bound(self) -> bool:
        """Whether some spend is missing. An agent that is stopped cleanly still reports all of it."""
        ended_abruptly = self.ended_early and self.stopped_by is None
        return ended_abruptly or not MISSING_SPEND.isdisjoint(self.notes or ())

    @property
    def is_unpriced(self) -> bool:
        """Whether the cost is unknown. Zero counts as known only if the agent failed before its first token."""
        if self.cost_usd == 0 and self.outcome == "error" and not self.total_tokens:
            return False
        return self.value("cost_usd") is None

    @property
    def may_hide_spend(self) -> bool:
        """Whether a file or a price that the figures depend on could not be read."""
        return self.notes is not None and (UNREAD_FILES in self.notes or PRICES_UNREAD in self.notes)

    @property
    def was_rejected(self) -> bool:
        """The run of a pull request went over a limit, and nobody accepted it.

        A failure that only `strict` caused does not count. If it did, a strict series could never build up a baseline.
        """
        return self.status == "fail" and bool(self.pull_request) and not self.accepted and self.over_limit is not False

    @property
    def is_running(self) -> bool:
        return self.notes is not None and STILL_RUNNING in self.notes

    @property
    def scope(self) -> str:
        """The repository in lower case, or empty if it is unknown. It keeps jobs of the same name apart."""
        return (self.repository or "").lower()

    @property
    def web_url(self) -> str | None:
        """`run_url`, if it is safe to link to."""
        return self.run_url if (self.run_url or "").lower().startswith(("http://", "https://")) else None

    def value(self, metric: str) -> float | None:
        """Returns a metric, or None if it was not recorded."""
        value: float | None = getattr(self, metric)
        minimum = _MIN_AMOUNT if metric in _AMOUNTS else 0
        if value is not None and minimum <= value < math.inf:
            return value
        return None

    def known_part(self, metric: str) -> float | None:
        """Returns a metric or, if that is unknown, as much of it as is known."""
        value = self.value(metric)
        if value is None and metric == "cost_usd":  # old stored runs have the part only in `models`
            return self.known_cost_usd or sum(use.cost_usd or 0 for use in (self.models or {}).values()) or None
        if value is None and metric == "total_tokens":
            return sum(getattr(self, kind) or 0 for kind in TOKEN_KINDS) or None
        return value

    def with_note(self, code: str) -> "Run":
        return structs.replace(self, notes=sorted({*(self.notes or ()), code}))

    def without_note(self, code: str) -> "Run":
        return structs.replace(self, notes=[each for each in self.notes or () if each != code] or None)

    def with_accepted_diffs(self, diffs: list[DiffEffect] | None) -> "Run":
        if not diffs:
            return self
        return structs.replace(self, accepted_diffs=list(dict.fromkeys([*(self.accepted_diffs or ()), *diffs])))

    def updated_by(self, again: "Run") -> "Run":
        """Returns this run with the marks that `again`, a later record of it, has gained."""
        run = self.with_accepted_diffs(again.accepted_diffs)
        if again.accepted:
            run = structs.replace(run, accepted=True, status=again.status)
        if again.merged:
            run = structs.replace(run, merged=True)
        return run


def future_dates(run: Run) -> list[str]:
    """Returns the date fields that lie ahead. Once saved, such a run would stay the latest, and never age."""
    tomorrow = datetime.now(UTC) + timedelta(days=1)  # clocks and time zones differ
    return [name for name in DATE_FIELDS if (getattr(run, name) or UNIX_EPOCH) >= tomorrow]


def oldest_first(runs: Iterable[Run]) -> list[Run]:
    """Sorts by date. Equal dates keep their order, and an undated run stays right after the one before it."""
    dated, date = [], UNIX_EPOCH
    for run in runs:
        date = run.date or date
        dated.append((date, run))
    return [run for _, run in sorted(dated, key=lambda pair: pair[0])]


def by_series(runs: Iterable[Run], default: str | None = None) -> dict[tuple[str | None, str], list[Run]]:
    """Groups runs by job and repository. A run without a `series` gets `default`.

    If a run names no repository and its job has exactly one, the run joins that one.
    """
    by_name: dict[str | None, list[Run]] = {}
    for run in runs:
        by_name.setdefault(run.series or default, []).append(run)
    groups: dict[tuple[str | None, str], list[Run]] = {}
    for series, members in by_name.items():
        repositories = {run.scope for run in members} - {""}
        only_repository = repositories.pop() if len(repositories) == 1 else ""
        for run in members:
            groups.setdefault((series, run.scope or only_repository), []).append(run)
    return groups


def known_parts(runs: Iterable[Run], metric: str) -> list[float]:
    """Like `metric_values`, but includes partly known values."""
    return [value for run in runs if (value := run.known_part(metric)) is not None]


def metric_values(runs: Iterable[Run], metric: str) -> list[float]:
    """Returns the metric's values, leaving out the runs that lack it."""
    return [value for run in runs if (value := run.value(metric)) is not None]
