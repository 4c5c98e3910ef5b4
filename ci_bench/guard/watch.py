"""The watch over a job: it finds the agents' sessions, reads them, stops a runaway, and keeps the record.

One session under watch: it is read, held against the limits, and stopped.

Ties a process to the session that it writes. Each agent gives another kind of proof; a name is never one.

What a running session has spent so far, and whether it repeats itself. Only what is new gets priced.
"""

import time
from collections import defaultdict, deque
from collections.abc import Hashable, Iterator, Mapping
from copy import copy
from datetime import UTC, datetime
from functools import reduce
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from ci_bench.agents.claude.process import claude_matches
from ci_bench.agents.codex.process import codex_matches
from ci_bench.agents.gemini.process import GeminiTies
from ci_bench.agents.opencode.process import OpencodeTies
from ci_bench.agents.process_match import ProcessMatch
from ci_bench.config.thresholds import Price
from ci_bench.core.processes import Process, this_process
from ci_bench.core.run import CONTINUED, GuardGap, GuardStop, Run
from ci_bench.core.session import Activity, Session, Spend, ToolCall
from ci_bench.core.text import clean
from ci_bench.guard.plan import Plan
from ci_bench.guard.processes import Job, Stopping
from ci_bench.guard.records import write_record
from ci_bench.reading.price_table import listed
from ci_bench.reading.pricing import USD_DECIMALS, cost_of
from ci_bench.reading.runs import CALLS_IN_A_WINDOW, run_of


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


class Watched:
    def __init__(self, tie: ProcessMatch, plan: Plan) -> None:
        self.tie = tie  # the latest one: a session can be resumed by another process, and gains files
        self.gaps: set[GuardGap] = set()
        self._limits, self._follower = plan.limits, tie.new_follower(plan.began_at)
        self._tally = Tally(plan.prices, plan.model)

    def read(self) -> tuple[News, GuardStop | None]:
        """A run whose final answer crosses the limit is not stopped: that would save nothing, and lose the answer."""
        was_over = self._over_a_limit()
        news = reduce(News.joined, map(self._tally.add, self._follower.read(self.tie.files)), News())
        if self._tally.lacks_a_price and self._limits.usd and not self._limits.tokens:
            self.gaps.add("guard_no_price")
        goes_on = news.goes_on or (was_over and news.requests)
        return news, (self._over_a_limit() or self._loop_in(news)) if goes_on else None

    def as_a_run(self, stop: GuardStop, stopped_at: datetime | None = None) -> Run:
        run = self._tally.as_a_run(self.tie.session, self.tie.agent)
        run = structs.replace(run, stopped_by="guard", guard_stop=stop, recorded_at=stopped_at or datetime.now(UTC))
        return run.with_note(CONTINUED) if self._follower.is_resumed else run

    def _over_a_limit(self) -> GuardStop | None:
        tally, usd, tokens = self._tally, self._limits.usd, self._limits.tokens
        if usd and tally.tokens and tally.usd >= usd.value:
            return GuardStop(usd.reason, "cost_usd", tally.usd, usd.value)
        if tokens and tally.lacks_a_price and tally.tokens >= tokens.value:
            return GuardStop(tokens.reason, "total_tokens", tally.tokens, tokens.value)
        return None

    def _loop_in(self, news: News) -> GuardStop | None:
        tally, loop, (times, tool) = self._tally, self._limits.loop, news.repeat
        if loop is None or times < loop.repeats:
            return None
        if tally.usd > loop.from_usd:
            return GuardStop("loop", "cost_usd", tally.usd, loop.from_usd, clean(tool), times)
        if tally.lacks_a_price and tally.tokens > loop.from_tokens:
            return GuardStop("loop", "total_tokens", tally.tokens, loop.from_tokens, clean(tool), times)
        return None


class Ties:
    def __init__(self) -> None:
        self._gemini, self._opencode = GeminiTies(), OpencodeTies()

    def of(self, process: Process) -> Iterator[ProcessMatch]:
        files = process.files_being_written(".jsonl", ".db")
        yield from claude_matches(process)
        yield from codex_matches(process, files)
        yield from self._gemini.of(process)
        yield from self._opencode.of(process, files)


SECONDS_A_TURN = 0.1
# The search through the job's processes pauses for as long as keeps it to a small share of a core.
_SEARCH_SHARE, _SHORTEST_PAUSE, _LONGEST_PAUSE = 0.006, 0.2, 1.5


class Watch:
    def __init__(self, plan: Plan, job: Job, record_path: Path) -> None:
        self.record = plan.new_record()
        self.record.watcher = this_process()
        self._plan, self._job, self._record_path, self._ties = plan, job, record_path, Ties()
        self._sessions: dict[str, Watched] = {}
        self._stopping: dict[Process, Stopping] = {}
        self._next_search = 0.0
        listed("claude")  # loads the price table now, since an agent could make several calls meanwhile
        write_record(record_path, self.record)

    def running_sessions(self) -> set[str]:
        return {id for id, each in self._sessions.items() if each.tie.process and each.tie.process.is_alive}

    def turn(self) -> None:
        if time.monotonic() >= self._next_search:
            self._search()
        for id, watched in self._sessions.items():
            if watched.tie.process and "guard_died" not in watched.gaps:
                try:
                    self._look_at(watched, watched.tie.process)
                except Exception:  # a file that we cannot follow must not end the watch over the others
                    watched.gaps.add("guard_died")
            if self.record.sessions.get(id) != watched.gaps:
                self.record.sessions[id] = set(watched.gaps)
                write_record(self._record_path, self.record)
        for stopping in self._stopping.values():
            stopping.go_on()

    def finish_the_stops(self) -> None:
        while not all(each.is_done for each in self._stopping.values()):
            time.sleep(SECONDS_A_TURN)
            self.turn()

    def end(self) -> None:
        self.finish_the_stops()
        self.record.ended_at = datetime.now(UTC)
        write_record(self._record_path, self.record)

    def _search(self) -> None:
        began = time.process_time()
        ties: dict[str, ProcessMatch] = {}
        for process in self._job.processes():
            for tie in self._ties.of(process):
                ties.setdefault(tie.session, tie)  # a child holds its parent's files for a moment
        for id, tie in ties.items():
            if id not in self._sessions:
                self._sessions[id] = Watched(tie, self._plan)
            watched = self._sessions[id]
            watched.tie = tie._replace(files=list(dict.fromkeys(watched.tie.files + tie.files)))
            if tie.process is None:
                watched.gaps.add("guard_no_signal")
        pause = (time.process_time() - began) / _SEARCH_SHARE
        self._next_search = time.monotonic() + min(max(pause, _SHORTEST_PAUSE), _LONGEST_PAUSE)

    def _look_at(self, watched: Watched, process: Process) -> None:
        news, stop = watched.read()
        stopped = self.record.stopped.get(watched.tie.session)
        if process in self._stopping and stopped and stopped.guard_stop:
            if news.requests:
                self._stopping[process].go_on(has_paid_again=True)
                self._note(watched, stopped.guard_stop, stopped.recorded_at)
        elif stop and process.send(0):
            self._note(watched, stop)  # first, so that no step can end before the record is there
            self._stopping[process] = Stopping([process], is_an_agent=True)
        elif stop and process.is_alive:
            watched.gaps.add("guard_no_signal")

    def _note(self, watched: Watched, stop: GuardStop, stopped_at: datetime | None = None) -> None:
        self.record.stopped[watched.tie.session] = watched.as_a_run(stop, stopped_at)
        write_record(self._record_path, self.record)
