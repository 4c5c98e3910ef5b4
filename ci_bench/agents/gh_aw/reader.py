"""Reads the usage files of GitHub Agentic Workflows: the firewall's `token-usage.jsonl` log, and the run's totals.

A job has several copies of the log. A record's input tokens may or may not include the cache, depending on the API.
"""

import math
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

from msgspec import Struct, structs

from ci_bench.agents.gh_aw import AGENT, side_job_notes
from ci_bench.core import parse
from ci_bench.core.session import Note, Session, Spend, Usage, find_first_prompt, sum_cost
from ci_bench.parsing import values
from ci_bench.parsing.builder import DocumentReader
from ci_bench.parsing.grouping import group_by_shared_keys
from ci_bench.parsing.reader import FileDamage, SessionPart, Source
from ci_bench.parsing.totals import clearly_differ, reconcile_cost, reconcile_total
from ci_bench.parsing.usage import get_counts, parse_cost, split_prompt
from ci_bench.parsing.values import Digest, Record, count

_USD_PER_CREDIT = 0.01
_COST_TOLERANCE = 0.005  # relative
_MAX_REQUEST_MS = 24 * 3600 * 1000


class _FirewallEntry(Struct, kw_only=True):
    """The figures of one request, or of the whole run."""

    route: tuple[str | None, str | None]  # the provider and the API path
    model: str | None
    raw: Usage  # as in the file, so `input` may include the cache
    includes_cache: bool | None = None  # None if the record does not show it
    cost: float | None
    running_cost: float | None
    ended_at: datetime | None
    duration_ms: int
    is_internal: bool  # made by the firewall, not by the agent
    has_guessed_price: bool  # its cost is then left out
    states_input_kind: bool

    def usage(self, includes_cache: bool) -> Usage:
        raw = self.raw
        return split_prompt(raw.input, raw.output, raw.cache_read, raw.cache_write) if includes_cache else raw


class FirewallPart(SessionPart):
    """A log, or the totals. Its session has only the id and the notes on damage."""

    path: Path | None
    requests: dict[str, _FirewallEntry]
    total: _FirewallEntry | None = None

    @classmethod
    def join(cls, parts: list["FirewallPart"]) -> Iterator[Session]:
        logs = group_by_shared_keys([part for part in parts if not part.total], lambda part: part.requests)
        # The totals are written twice, as .json and .jsonl.
        totals = list({(part.total.raw, part.total.cost): (part, part.total) for part in parts if part.total}.values())
        # A side job downloads the agent's files, so a log is its own only if all copies are.
        log_jobs = [set.intersection(*(side_job_notes(copy.path) for copy in copies)) for copies in logs]
        for copies, job in zip(logs, log_jobs, strict=True):
            session = _build_log_session(copies)
            session.notes |= job
            own = [(part, total) for part, total in totals if side_job_notes(part.path) == job]
            is_one_run = log_jobs.count(job) == len(own) == 1
            matches = [(part, total) for part, total in own if _figures_match(total, session)]
            matches = matches or [(part, total) for part, total in own if is_one_run or _is_beside_log(part, copies)]
            if matches:
                totals.remove(matches[0])
                has_guessed_price = any(each.has_guessed_price for copy in copies for each in copy.requests.values())
                _apply_total(session, structs.replace(matches[0][1], cost=None) if has_guessed_price else matches[0][1])
            yield _offer_list_price(session)
        for part, total in totals:
            yield _build_total_session(part, total)


def _build_log_session(copies: list[FirewallPart]) -> Session:
    copies = sorted(copies, key=_first_timestamp)
    requests = list({id: request for copy in copies for id, request in copy.requests.items()}.values())
    listed, notes = _to_spend(requests)
    spend, cost_notes = reconcile_cost(listed, _sum_running_costs(requests), may_lack_requests=True)
    largest = max(copies, key=lambda copy: len(copy.requests)).session
    session = Session(
        id=copies[0].session.id, agent=AGENT.name, reported_by="proxy", outcome=largest.outcome, spend=spend
    )
    session.model_calls, session.notes = len(requests), largest.notes | notes | cost_notes
    by_agent = (item for item, request in zip(listed, requests, strict=True) if not request.is_internal)
    session.first_prompt_tokens = find_first_prompt(by_agent)
    times = [(request.ended_at, request.duration_ms) for request in requests if request.ended_at]
    if times:
        (first_end, first_duration_ms), (last_end, _) = min(times), max(times)
        session.started_at = first_end - timedelta(milliseconds=first_duration_ms)
        session.ended_at = last_end
        session.duration_ms = parse.elapsed_ms(session.started_at, last_end)
    return session


def _build_total_session(part: FirewallPart, total: _FirewallEntry) -> Session:
    [spend], notes = _to_spend([total])
    # Cache writes point to Anthropic's API, whose input excludes the cache.
    spend.may_charge_cache_twice = spend.other_cost is not None and not total.raw.cache_write
    spend.requests, spend.other_cost = None, None  # it names only one of its models, so may not fit that one's price
    notes = notes if total.raw.total else {"no_usage"}
    notes |= side_job_notes(part.path)
    return Session(id=part.session.id, agent=AGENT.name, reported_by="proxy", spend=[spend], notes=notes)


def _to_spend(requests: list[_FirewallEntry]) -> tuple[list[Spend], set[Note]]:
    """Copilot's input includes the cache, unless some request to the same model shows that it does not."""
    without_cache = {(request.route, request.model) for request in requests if request.includes_cache is False}
    spend = []
    for request in requests:
        includes_cache = request.includes_cache
        if includes_cache is None:
            includes_cache = (request.route, request.model) not in without_cache
        item = Spend(request.model, request.usage(includes_cache), cost=request.cost, time=request.ended_at)
        # Some versions of the firewall charge the cached tokens as input too. Later ones state the kind of input.
        if item.usage != request.raw and not request.states_input_kind:
            item.other_cost = item.cost
        spend.append(item)
    return spend, set() if all(request.raw.total for request in requests) else {"missing_usage"}


def _offer_list_price(session: Session) -> Session:
    """Where credits may be wrong, the other figure is the price of the tokens."""
    session.spend = [
        item if item.other_cost is None else structs.replace(item, cost=None) for item in session.spend or ()
    ]
    return session


def _first_timestamp(log: FirewallPart) -> float:
    return min((each.ended_at.timestamp() for each in log.requests.values() if each.ended_at), default=math.inf)


def _sum_running_costs(requests: list[_FirewallEntry]) -> float:
    """The running cost restarts whenever the firewall does. It is of no use if it includes a guess."""
    if any(request.has_guessed_price for request in requests):
        return 0
    sums = [0.0]
    for request in requests:
        if request.running_cost and request.cost and math.isclose(request.running_cost, request.cost):
            sums.append(0)
        sums[-1] = max(sums[-1], request.running_cost or 0)
    return sum(sums)


def _figures_match(total: _FirewallEntry, session: Session) -> bool:
    if total.raw.total:
        return (total.raw.output, total.raw.cache_read) == (session.usage.output, session.usage.cache_read)
    return math.isclose(total.cost or 0, sum_cost(session.spend or []), rel_tol=_COST_TOLERANCE)


def _is_beside_log(totals: FirewallPart, copies: list[FirewallPart]) -> bool:
    """In the `agent` artifact, the logs are in a folder named `sandbox` beside the totals."""
    return any(totals.path and copy.path and totals.path.parent / "sandbox" in copy.path.parents for copy in copies)


def _apply_total(session: Session, total: _FirewallEntry) -> None:
    """The total's input can mix figures with and without the cache, so only the output is compared with the log's."""
    usage = Usage()
    if total.raw.output and clearly_differ(total.raw.output, session.usage.output):
        usage = total.usage(total.includes_cache is not False)
        session.notes.add("totals_differ")
    session.spend, notes = reconcile_total(
        session.spend or [], Spend(total.model, usage, None, total.cost), may_lack_requests=True
    )
    session.notes |= notes


class FirewallLogReader:
    def __init__(self, source: Source) -> None:
        self._path = source.path
        self._requests: dict[str, _FirewallEntry] = {}

    def add(self, record: Record, line: int) -> None:
        request = _parse_entry(
            record, record.get("model"), record.get("ai_credits_this_response", record.get("ai_credits"))
        )
        has_failed = count(record.get("status")) >= 400 or record.get("event", "token_usage") != "token_usage"
        if request.raw.total or not has_failed:
            self._requests.setdefault(values.key(record.get("request_id")) or str(Digest().add(record)), request)

    def contents(self, damage: FileDamage) -> list[FirewallPart]:
        if not self._requests:
            return []
        session = damage.apply_to(Session(id=next(iter(self._requests)), agent=AGENT.name))
        return [FirewallPart(session, self._path, self._requests)]


class FirewallTotalsReader(DocumentReader):
    def parse_document(self, record: Record, line: int) -> FirewallPart:
        total = _parse_entry(record, record.get("primary_model"), record.get("ai_credits"))
        return FirewallPart(Session(id=str(Digest().add(record)), agent=AGENT.name), self.source.path, {}, total)


def _parse_entry(record: Record, model: object, credits: object) -> _FirewallEntry:
    has_guessed_price = record.get("ai_credits_fallback_pricing_used") is True
    entry = _FirewallEntry(
        route=(values.name(record.get("provider")), values.name(record.get("path"))),
        model=None if model == "unknown" else values.name(model),
        raw=Usage(*get_counts(record, "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens")),
        cost=None if has_guessed_price else _credits_to_usd(credits),
        running_cost=_credits_to_usd(record.get("ai_credits_total")),
        ended_at=parse.time_or_none(record.get("timestamp")),
        duration_ms=min(count(record.get("duration_ms")), _MAX_REQUEST_MS),
        is_internal=bool(record.get("purpose")),
        has_guessed_price=has_guessed_price,
        states_input_kind="input_tokens_include_cache" in record,
    )
    entry.includes_cache = _input_includes_cache(entry, record.get("input_tokens_include_cache"))
    return entry


def _credits_to_usd(credits: object) -> float | None:
    return (parse_cost(credits) or 0) * _USD_PER_CREDIT or None


def _input_includes_cache(entry: _FirewallEntry, stated: object) -> bool | None:
    """The input figure is the provider's own. Copilot's can be either kind, through any of its APIs."""
    (provider, path), cached = entry.route, entry.raw.cache_read + entry.raw.cache_write
    if not cached:
        return None
    if cached > entry.raw.input:
        return False
    if isinstance(stated, bool):
        return stated
    if provider in ("openai", "gemini"):
        return True
    if provider == "anthropic" or "/messages" in (path or ""):
        return False
    return None
