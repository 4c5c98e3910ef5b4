"""GitHub Agentic Workflows: the firewall's `token-usage.jsonl`, of which a job has several copies, and its totals."""

import math
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from msgspec import Struct

from ci_bench.core import parse
from ci_bench.core.session import Note, Session, Spend, Usage, first_prompt_of
from ci_bench.parsing import values
from ci_bench.parsing.grouping import groups_sharing_a_key
from ci_bench.parsing.reader import Damage, Part, Source
from ci_bench.parsing.totals import reconcile_cost, reconcile_total
from ci_bench.parsing.usage import (
    cost_of_all,
    is_clearly_more,
    stated_cost,
    with_cache_taken_out,
)
from ci_bench.parsing.values import Digest, Record, count

_AGENT = "gh-aw"
_USD_A_CREDIT = 0.01
_SAME_COST = 0.005  # as a share
_LONGEST_REQUEST_MS = 24 * 3600 * 1000


class _Figures(Struct, kw_only=True):
    """Those of a request, or of the whole run."""

    route: tuple[str | None, str | None]  # the provider, and the path of its API
    model: str | None
    written: Usage  # its `input` is the file's figure, which may include the cache
    includes_cache: bool | None  # None if the record itself does not show it
    cost: float | None
    running_cost: float | None
    ended_at: datetime | None
    duration_ms: int
    is_the_firewalls_own: bool
    has_a_guessed_price: bool

    def usage(self, includes_cache: bool) -> Usage:
        written = self.written
        if includes_cache:
            return with_cache_taken_out(written.input, written.output, written.cache_read, written.cache_write)
        return written


class UsageFile(Part):
    """A log, or the totals. Its session has only the id and the file's damage."""

    path: Path | None
    requests: dict[str, _Figures]
    total: _Figures | None = None

    @classmethod
    def join(cls, parts: list["UsageFile"]) -> Iterator[Session]:
        logs = groups_sharing_a_key([part for part in parts if not part.total], lambda part: part.requests)
        # The totals are written twice, as .json and .jsonl.
        totals = list({(part.total.written, part.total.cost): part for part in parts if part.total}.values())
        is_one_run = len(logs) == len(totals) == 1
        for copies in logs:
            session = _session_of_a_log(copies)
            own = [part for part in totals if _has_the_figures_of(part, session)]
            own = own or [part for part in totals if is_one_run or _lies_above(part, copies)]
            if own and own[0].total:
                totals.remove(own[0])
                _add_totals(session, own[0].total)
            yield session
        for part in totals:
            if part.total:
                yield _session_of_totals(part.session.id, part.total)


class LogReader:
    def __init__(self, source: Source) -> None:
        self._path = source.path
        self._requests: dict[str, _Figures] = {}

    def add(self, record: Record, line: int) -> None:
        figures = _figures(record, record.get("model"), record.get("ai_credits_this_response"))
        has_failed = count(record.get("status")) >= 400 or record.get("event", "token_usage") != "token_usage"
        if figures.written.total or not has_failed:
            self._requests.setdefault(values.key(record.get("request_id")) or str(Digest().add(record)), figures)

    def contents(self, damage: Damage) -> list[UsageFile]:
        if not self._requests:
            return []
        session = damage.noted_in(Session(id=next(iter(self._requests)), agent=_AGENT))
        return [UsageFile(session, self._path, self._requests)]


class TotalsReader:
    def __init__(self, source: Source) -> None:
        self._path = source.path
        self._files: list[UsageFile] = []

    def add(self, record: Record, line: int) -> None:
        total = _figures(record, record.get("primary_model"), record.get("ai_credits"))
        self._files.append(UsageFile(Session(id=str(Digest().add(record)), agent=_AGENT), self._path, {}, total))

    def contents(self, damage: Damage) -> list[UsageFile]:
        return list(self._files)


def _figures(record: Record, model: object, credits: object) -> _Figures:
    written = Usage(*(count(record.get(f"{kind}_tokens")) for kind in ("input", "output", "cache_read", "cache_write")))
    figures = _Figures(
        route=(values.name(record.get("provider")), values.name(record.get("path"))),
        model=None if model == "unknown" else values.name(model),
        written=written,
        includes_cache=None,
        cost=_usd(credits),
        running_cost=_usd(record.get("ai_credits_total")),
        ended_at=parse.time_or_none(record.get("timestamp")),
        duration_ms=min(count(record.get("duration_ms")), _LONGEST_REQUEST_MS),
        is_the_firewalls_own=bool(record.get("purpose")),
        has_a_guessed_price=record.get("ai_credits_fallback_pricing_used") is True,
    )
    figures.includes_cache = _includes_cache(figures, record.get("input_tokens_include_cache"))
    return figures


def _usd(credits: object) -> float | None:
    return (stated_cost(credits) or 0) * _USD_A_CREDIT or None


def _includes_cache(figures: _Figures, stated: object) -> bool | None:
    """The input figure is the provider's own. Copilot's is of either kind, whichever API it is asked through."""
    (provider, path), cached = figures.route, figures.written.cache_read + figures.written.cache_write
    if not cached:
        return None
    if cached > figures.written.input:
        return False
    if isinstance(stated, bool):
        return stated
    if provider in ("openai", "gemini"):
        return True
    if provider == "anthropic" or "/messages" in (path or ""):
        return False
    return _as_the_credits_show(figures)


def _as_the_credits_show(figures: _Figures) -> bool | None:
    """Whether the input includes the cache, if just one of the two readings comes to the credits at list prices."""
    if not (figures.cost and figures.model):
        return None
    import genai_prices

    fitting = []
    for includes_cache in (True, False):
        usage = figures.usage(includes_cache)
        counts = genai_prices.Usage(
            input_tokens=usage.prompt,
            output_tokens=usage.output,
            cache_read_tokens=usage.cache_read,
            cache_write_tokens=usage.cache_write,
        )
        try:
            price = genai_prices.calc_price(counts, figures.model, genai_request_timestamp=figures.ended_at)
        except (LookupError, ValueError):
            return None
        if math.isclose(price.total_price, figures.cost, rel_tol=_SAME_COST):
            fitting.append(includes_cache)
    return fitting[0] if len(fitting) == 1 else None


def _spend(requests: list[_Figures]) -> tuple[list[Spend], set[Note]]:
    """A request that does not show its kind of input has that of the others to its model, if those agree."""
    kinds: dict[object, set[bool]] = defaultdict(set)
    for each in requests:
        if each.includes_cache is not None:
            kinds[each.route, each.model].add(each.includes_cache)
    spend, notes = [], set[Note]()
    for each in requests:
        possible = kinds[each.route, each.model] if each.includes_cache is None else {each.includes_cache}
        usages = {each.usage(includes_cache) for includes_cache in possible or (True, False)}
        if len(usages) > 1:
            notes.add("unclear_total")
        if not each.written.total:
            notes.add("missing_usage")
        if each.has_a_guessed_price:
            notes.add("guessed_price")
        spend.append(Spend(each.model, min(usages, key=lambda usage: usage.total), cost=each.cost))
    return spend, notes


def _session_of_a_log(copies: list[UsageFile]) -> Session:
    copies = sorted(copies, key=_first_time)
    requests = list({id: each for copy in copies for id, each in copy.requests.items()}.values())
    listed, notes = _spend(requests)
    spend, cost_notes = reconcile_cost(listed, _running_total(requests))
    fullest = max(copies, key=lambda copy: len(copy.requests)).session
    session = Session(id=copies[0].session.id, agent=_AGENT, told_by="proxy", outcome=fullest.outcome, spend=spend)
    session.model_calls, session.notes = len(requests), fullest.notes | notes | cost_notes
    by_the_agent = (item for item, each in zip(listed, requests, strict=True) if not each.is_the_firewalls_own)
    session.first_prompt_tokens = first_prompt_of(by_the_agent)
    times = [(each.ended_at, each.duration_ms) for each in requests if each.ended_at]
    if times:
        (first_end, first_duration_ms), (last_end, _) = min(times), max(times)
        session.started_at = first_end - timedelta(milliseconds=first_duration_ms)
        session.duration_ms = parse.elapsed_ms(session.started_at, last_end)
    return session


def _first_time(log: UsageFile) -> float:
    return min((each.ended_at.timestamp() for each in log.requests.values() if each.ended_at), default=math.inf)


def _running_total(requests: list[_Figures]) -> float:
    """The running sum starts again with each start of the firewall."""
    sums = [0.0]
    for each in requests:
        if each.running_cost and each.cost and math.isclose(each.running_cost, each.cost):
            sums.append(0)
        sums[-1] = max(sums[-1], each.running_cost or 0)
    return sum(sums)


def _has_the_figures_of(totals: UsageFile, session: Session) -> bool:
    if totals.total is None:
        return False
    written, cost = totals.total.written, totals.total.cost
    if written.total:
        return (written.output, written.cache_read) == (session.usage.output, session.usage.cache_read)
    return math.isclose(cost or 0, cost_of_all(session.spend or []), rel_tol=_SAME_COST)


def _lies_above(totals: UsageFile, copies: list[UsageFile]) -> bool:
    """As in the `agent` artifact, where the logs are in the folder `sandbox` beside the totals."""
    return any(totals.path and copy.path and totals.path.parent / "sandbox" in copy.path.parents for copy in copies)


def _add_totals(session: Session, total: _Figures) -> None:
    """The totals' input can be a sum of both kinds, so the output shows whether they cover the same as the log."""
    usage, output = Usage(), total.written.output
    if output and (is_clearly_more(output, session.usage.output) or is_clearly_more(session.usage.output, output)):
        usage = total.usage(total.includes_cache is not False)
        session.notes.add("totals_differ")
    session.spend, notes = reconcile_total(session.spend or [], Spend(total.model, usage, None, total.cost))
    session.notes |= notes


def _session_of_totals(id: str, total: _Figures) -> Session:
    [spend], notes = _spend([total])
    spend.requests = None
    if not total.written.total:
        notes = {"no_usage"}
    return Session(id=id, agent=_AGENT, told_by="proxy", spend=[spend], notes=notes)
