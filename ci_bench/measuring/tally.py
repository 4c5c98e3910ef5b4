"""What a running session has spent so far, and whether it repeats itself. Only what is new gets priced."""

from collections import defaultdict, deque
from collections.abc import Hashable, Mapping
from copy import copy
from datetime import UTC, datetime
from typing import NamedTuple

from ci_bench.config.thresholds import Price
from ci_bench.measuring.bill import USD_DECIMALS
from ci_bench.measuring.prices import cost_of
from ci_bench.measuring.runs import run_of
from ci_bench.measuring.signals import CALLS_IN_A_WINDOW
from ci_bench.model.run import Run
from ci_bench.model.session import Activity, Session, Spend, ToolCall


class Repeat(NamedTuple):
    times: int = 0
    tool: str = ""


class News(NamedTuple):
    requests: int = 0
    goes_on: bool = False  # a tool was called or has answered, so the last request was not the final one
    repeat: Repeat = Repeat()  # of the calls that have just ended, the one that came most often

    def joined(self, later: "News") -> "News":
        return News(self.requests + later.requests, self.goes_on or later.goes_on, max(self.repeat, later.repeat))


class Tally:
    def __init__(self, prices: Mapping[str, Price], model: str | None) -> None:
        self.usd, self.tokens, self.lacks_a_price = 0.0, 0, False
        self._prices, self._model, self._began_at = prices, model, datetime.now(UTC)
        self._requests: dict[str, Spend] = {}
        self._calls: dict[str, ToolCall] = {}
        self._windows: dict[Hashable, deque[Hashable]] = defaultdict(lambda: deque(maxlen=CALLS_IN_A_WINDOW))

    def add(self, activity: Activity) -> News:
        known = len(self._requests)
        self._add_requests(activity.requests)
        requests = len(self._requests) - known
        news = News(requests, activity.goes_on and requests > 0)
        for id, call in activity.calls.items():
            before = self._calls.get(id)
            if before is None or (before.result is None and call.result is not None):
                self._calls[id] = copy(call)
                news = news.joined(News(goes_on=not call.is_the_answer, repeat=self._repeat_of(call, activity.lane)))
        return news

    def as_a_run(self, id: str, agent: str) -> Run:
        spend, calls = list(self._requests.values()), list(self._calls.values())
        session = Session(id=id, agent=agent, outcome="incomplete", spend=spend, model_calls=len(spend), tools=calls)
        return run_of(session, self._prices, self._model, self._began_at)

    def _add_requests(self, requests: dict[str, Spend]) -> None:
        """A request is told again once its output is known in full. A copy in another file may tell less."""
        new, replaced = [], []
        for id, request in requests.items():
            before = self._requests.get(id)
            if before is None or request.usage.total > before.usage.total:
                self._requests[id] = copy(request)
                new.append(request)
                replaced += [before] if before else []
        self.tokens += sum(each.usage.total for each in new) - sum(each.usage.total for each in replaced)
        self.usd = round(self.usd + self._usd_of(new) - self._usd_of(replaced), USD_DECIMALS)

    def _usd_of(self, requests: list[Spend]) -> float:
        by_model: dict[str | None, list[Spend]] = defaultdict(list)
        for request in requests:
            by_model[request.model or self._model].append(request)
        costs = [cost_of(model, spend, self._prices, self._began_at) for model, spend in by_model.items()]
        self.lacks_a_price |= any(cost is None or "zero_cost" in cost.doubts for cost in costs)
        return sum(cost.usd for cost in costs if cost)

    def _repeat_of(self, call: ToolCall, lane: str) -> Repeat:
        """An agent that lets time pass between its tries is waiting, not looping."""
        window, exchange = self._windows[lane, call.lane], (call.name, call.arguments, call.result)
        if call.waits:
            window.clear()
        if call.waits or call.result is None:
            return Repeat()
        window.append(exchange)
        return Repeat(window.count(exchange), call.name)
