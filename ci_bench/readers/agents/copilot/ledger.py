"""A session's tokens, from whichever its events have: usage records, closing totals, or only each reply's output."""

from ci_bench.model.session import Note, Spend, Usage, requests_in
from ci_bench.readers import values
from ci_bench.readers.agents.copilot.usage import usage_of
from ci_bench.readers.agents.work import Work, share_of
from ci_bench.readers.reconciling import reconciled, tokens_of
from ci_bench.readers.values import Record, count
from ci_bench.text.parse import lookup


class Ledger:
    def __init__(self, work: Work) -> None:
        self._work = work  # it holds the usage records
        self._replies: dict[str, Spend] = {}
        self._compactions: list[Spend] = []
        self._totals: list[Spend] = []  # the latest
        self._restarted_totals: list[Spend] = []  # earlier ones that the latest do not include
        self._requests_in_totals = 0
        self._replies_in_totals = 0
        self._replies_before_the_resume = 0

    @property
    def replies(self) -> int:
        return len(self._replies)

    def add_record(self, used: Record, lane: str, event_id: object) -> None:
        """A request can be recorded twice."""
        request = Spend(values.name(used.get("model")), usage_of(used), subagent_share=share_of(lane))
        id = values.key(lookup(used, "accounting.usageId") or used.get("apiCallId") or event_id)
        self._work.add_request(request, id and f"{id}/{request.usage}")

    def add_reply(self, message: Record, lane: str) -> None:
        """One request can give several messages."""
        key = values.key(message.get("apiCallId")) or str(self.replies)
        output = count(message.get("outputTokens"))
        if key not in self._replies or output > self._replies[key].usage.output:
            model = values.name(message.get("model"))
            self._replies[key] = Spend(model, Usage(output=output), subagent_share=share_of(lane))

    def add_compaction(self, used: Record) -> None:
        self._compactions.append(Spend(values.name(used.get("model")) or self._work.model, usage_of(used)))

    def resume(self) -> None:
        self._replies_before_the_resume = self.replies

    def add_totals(self, totals: list[Spend]) -> None:
        """Totals usually go on after a resume. They have restarted if they count only this invocation's replies."""
        own_replies = self.replies - self._replies_before_the_resume
        if requests_in(totals) < own_replies + requests_in(self._totals) / 2:
            self._restarted_totals += self._totals
        self._totals = totals
        self._requests_in_totals, self._replies_in_totals = len(self._work.requests), self.replies

    def spend(self) -> tuple[list[Spend] | None, set[Note]]:
        requests, totals = list(self._work.requests.values()), self._restarted_totals + self._totals
        if tokens_of(requests):
            return self._from_records(requests, totals)
        replies = list(self._replies.values())
        if tokens_of(totals):
            later = replies[self._replies_in_totals :]
            return totals + later, {"missing_usage"} if requests_in(totals) < len(replies) else set()
        if tokens_of(replies):
            return replies, {"only_output"}
        return None, {"no_usage"}

    def _from_records(self, requests: list[Spend], totals: list[Spend]) -> tuple[list[Spend], set[Note]]:
        """The totals cover nothing of a later invocation that was killed."""
        covered, later = requests[: self._requests_in_totals], requests[self._requests_in_totals :]
        spend, notes = reconciled(covered, totals)
        if spend is not totals:  # which would include the compactions
            recorded = {request.usage for request in requests}
            later += [each for each in self._compactions if each.usage.total and each.usage not in recorded]
        if requests_in(spend + later) < self.replies:
            notes.add("missing_usage")
        return spend + later, notes
