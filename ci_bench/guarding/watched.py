"""One session under watch: it is read, held against the limits, and stopped."""

from datetime import UTC, datetime
from functools import reduce

from msgspec import structs

from ci_bench.guarding.plan import Plan
from ci_bench.guarding.ties.tie import Tie
from ci_bench.measuring.tally import News, Tally
from ci_bench.model.run import CONTINUED, GuardGap, GuardStop, Run
from ci_bench.text.escape import clean


class Watched:
    def __init__(self, tie: Tie, plan: Plan) -> None:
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
