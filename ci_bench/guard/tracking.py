"""Tracks what one running session spends, and decides when the guard's plan calls for a stop."""

from collections import defaultdict, deque
from collections.abc import Mapping
from copy import copy
from datetime import UTC, datetime

from msgspec import Struct, field, structs

from ci_bench.agents.live_sessions import ProcessMatch
from ci_bench.config.thresholds import Price
from ci_bench.core.loops import MAX_CYCLE_CALLS, LoopFinder
from ci_bench.core.run import CONTINUED, CallStreak, GuardGap, GuardStop, Run
from ci_bench.core.session import Activity, Session, Spend, ToolCall, count_requests
from ci_bench.core.text import model_name, tool_name
from ci_bench.reading.guard_records import GuardRecord, StopLimit
from ci_bench.reading.pricing import USD_DECIMALS, price_or_estimate
from ci_bench.reading.runs import build_run

_FAR_FUTURE = datetime(9999, 1, 1, tzinfo=UTC)


class LoopLimit(Struct, frozen=True):
    """A loop is stopped after this many repeats, once the session has spent more than the minimum."""

    repeats: int
    min_usd: float
    min_tokens: float


class StopLimits(Struct, frozen=True):
    """The stop limits for one session. Tokens count only if its cost is not fully known."""

    usd: StopLimit | None = None
    tokens: StopLimit | None = None
    loop: LoopLimit | None = None


class GuardPlan(Struct, frozen=True, kw_only=True):
    """Everything that a watch needs to know. It holds no token, since a watch makes no requests."""

    began_at: datetime
    limits: StopLimits
    prices: dict[str, Price] = field(default_factory=dict)
    model: str | None = None  # for requests that name none
    series: str | None = None
    output: str | None = None
    gaps: frozenset[GuardGap] = frozenset()

    def new_record(self) -> GuardRecord:
        return GuardRecord(
            began_at=self.began_at, series=self.series, limit=self.limits.usd, output=self.output, gaps=set(self.gaps)
        )

    def unwatched_record(self, *, has_refused: bool = False) -> GuardRecord:
        """For a guard that refuses or cannot watch. The agent's end is unknown, so `ended_at` lies far ahead."""
        return structs.replace(self.new_record(), ended_at=_FAR_FUTURE, has_refused=has_refused)


class SessionUpdate(Struct):
    """What one read of a session has found."""

    requests: int = 0
    continues: bool = False  # a tool was called or has returned, so the last request was not the final one
    repeat: CallStreak = CallStreak("", 0, 0)  # the most repeated of the calls that have just ended


class SessionTracker:
    def __init__(self, match: ProcessMatch, plan: GuardPlan) -> None:
        self.match = match  # the latest one, since a session gains files and can be resumed by another process
        self.gaps: set[GuardGap] = set()
        self._limits, self._follower = plan.limits, match.new_follower(plan.began_at)
        self._totals = _RunningTotals(plan.prices, plan.model)

    @property
    def estimated_usd(self) -> float | None:
        """None if some of its tokens have neither a price nor an estimate."""
        return None if self._totals.lacks_estimate else self._totals.usd

    def read(self) -> tuple[SessionUpdate, GuardStop | None]:
        """Reads what is new, and returns it with the reason to stop the session, if there is one."""
        was_over_limit, update = self._check_spend(), SessionUpdate()
        for activity in self._follower.read(self.match.files):
            self._totals.add(activity, update)
        if self._totals.lacks_estimate and self._limits.usd and not self._limits.tokens:
            self.gaps.add("guard_no_price")
        if update.continues or (was_over_limit and update.requests):
            return update, self._check_spend() or self._check_loop(update.repeat)
        return update, None  # stopping a run after its final answer would save nothing, and lose the answer

    def to_run(self, stop: GuardStop | None, stopped_at: datetime | None = None) -> Run:
        run = self._totals.to_run(self.match.session_id, self.match.agent)
        run = structs.replace(run, stopped_by="guard", guard_stop=stop, recorded_at=stopped_at or datetime.now(UTC))
        return run.with_note(CONTINUED) if self._follower.is_resumed else run

    def _check_spend(self) -> GuardStop | None:
        totals, usd, tokens = self._totals, self._limits.usd, self._limits.tokens
        if usd and totals.tokens and totals.usd >= usd.value:
            return GuardStop(usd.reason, "cost_usd", totals.usd, usd.value, rates_of=totals.rates_of)
        if tokens and totals.lacks_price and totals.tokens >= tokens.value:
            return GuardStop(tokens.reason, "total_tokens", totals.tokens, tokens.value)
        return None

    def _check_loop(self, repeat: CallStreak) -> GuardStop | None:
        totals, loop = self._totals, self._limits.loop
        if loop is None or repeat.calls < loop.repeats:
            return None
        details = tool_name(repeat.tool), repeat.calls, repeat.cycle_calls
        if totals.usd > loop.min_usd:
            return GuardStop("loop", "cost_usd", totals.usd, loop.min_usd, *details)
        if totals.lacks_price and totals.tokens > loop.min_tokens:
            return GuardStop("loop", "total_tokens", totals.tokens, loop.min_tokens, *details)
        return None


class _RunningTotals:
    """A session's cost, tokens and recent tool calls. Only new requests are priced."""

    def __init__(self, prices: Mapping[str, Price], model: str | None) -> None:
        self.usd, self.tokens, self.lacks_price = 0.0, 0, False
        self.lacks_estimate = False
        self.rates_of: str | None = None  # the model whose rates stood in for a missing price
        self._prices, self._model, self._began_at = prices, model, datetime.now(UTC)
        self._requests: dict[str, Spend] = {}
        self._calls: dict[str, ToolCall] = {}
        self._loops: dict[str, LoopFinder] = defaultdict(LoopFinder)  # by lane
        self._unjudged: dict[str, deque[str]] = defaultdict(deque)  # by lane, the calls that its finder has yet to see

    def add(self, activity: Activity, update: SessionUpdate) -> None:
        """Counts the activity, and notes in `update` what is new in it."""
        new_requests = count_requests(each for id, each in activity.requests.items() if id not in self._requests)
        self._add_requests(activity.requests)
        update.requests += new_requests
        update.continues |= activity.expects_request and new_requests > 0
        for id, call in activity.calls.items():
            before, lane = self._calls.get(id), call.lane or activity.lane
            if before is None:
                self._unjudged[lane].append(id)
            elif before.result is not None:
                continue
            self._calls[id] = copy(call)
            if before is None or call.result is not None:
                update.continues |= not call.is_final_answer
                self._find_loops(lane, update)

    def to_run(self, id: str, agent: str) -> Run:
        spend, calls = list(self._requests.values()), list(self._calls.values())
        session = Session(
            id=id, agent=agent, outcome="incomplete", spend=spend, model_calls=count_requests(spend), tools=calls
        )
        return build_run(session, self._prices, self._model, self._began_at)

    def _add_requests(self, requests: dict[str, Spend]) -> None:
        """A request appears again once its output is complete, and a copy in another file may hold less of it."""
        new, replaced = [], []
        for id, request in requests.items():
            before = self._requests.get(id)
            if before is None or request.usage.total > before.usage.total:
                self._requests[id] = copy(request)
                new.append(request)
                if before:
                    replaced.append(before)
        self.tokens += sum(each.usage.total for each in new) - sum(each.usage.total for each in replaced)
        self.usd = round(self.usd + self._price(new) - self._price(replaced), USD_DECIMALS)

    def _price(self, requests: list[Spend]) -> float:
        by_model: dict[str | None, list[Spend]] = defaultdict(list)
        for request in requests:
            by_model[request.model or self._model].append(request)
        costs = [price_or_estimate(model, spend, self._prices, self._began_at) for model, spend in by_model.items()]
        for cost in costs:
            self.lacks_price |= not cost.is_exact
            self.lacks_estimate |= not (cost.is_exact or cost.rates_of)
            self.rates_of = model_name(cost.rates_of) if cost.rates_of else self.rates_of
        return sum(cost.usd for cost in costs)

    def _find_loops(self, lane: str, update: SessionUpdate) -> None:
        """Takes the calls in the order in which they were made, as the check does. Results can come in any order."""
        ids = self._unjudged[lane]
        while ids:
            call = self._calls[ids[0]]
            is_overtaken = len(ids) > MAX_CYCLE_CALLS and self._calls[ids[-1]].result is not None
            if call.result is None and not is_overtaken:  # some calls never get a result
                return
            ids.popleft()
            repeat = self._loops[lane].add(call)
            if call.result is not None and repeat.calls > update.repeat.calls:
                update.repeat = repeat
