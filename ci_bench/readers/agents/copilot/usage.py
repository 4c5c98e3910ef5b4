"""`--usage-output-file`: the session's totals so far. The saved events end with the same figures."""

from ci_bench.model.session import Session, Spend, Usage, requests_in
from ci_bench.readers import values
from ci_bench.readers.agents.copilot.forms import AGENT, CopilotFile
from ci_bench.readers.api_usage import with_cache_taken_out
from ci_bench.readers.format import Damage, Source
from ci_bench.readers.values import Digest, Record, count
from ci_bench.text import parse


class UsageReader:
    def __init__(self, source: Source) -> None:
        self._files: list[CopilotFile] = []

    def add(self, record: Record, line: int) -> None:
        began_at, totals = parse.time_or_none(record.get("sessionStartTime")), totals_of(record)
        # The file names no session, but its start stays the same after a resume.
        identity: Record = {"sessionStartTime": began_at.isoformat()} if began_at else record
        session = Session(id=str(Digest().add(identity)), agent=AGENT, started_at=began_at, spend=totals)
        session.told_by = "copy"
        session.model_calls = requests_in(totals) or None
        agents = values.record(record.get("agentMetrics"))
        if agents:
            session.subagents = len(agents.keys() - {"main"})
        if not session.usage.total:
            session.notes.add("no_usage")
        self._files.append(CopilotFile(session, "usage", began_at))

    def contents(self, damage: Damage) -> list[CopilotFile]:
        return list(self._files)


def usage_of(counts: Record) -> Usage:
    names = ("inputTokens", "outputTokens", "cacheReadTokens", "cacheWriteTokens")
    return with_cache_taken_out(*(count(counts.get(name)) for name in names))


def totals_of(metrics: Record) -> list[Spend]:
    """One for each model."""
    agents = values.record(metrics.get("agentMetrics"))
    by_subagents = [total for id, each in agents.items() if id != "main" for total in _by_model(values.record(each))]
    totals = _by_model(metrics)
    for total in totals:
        tokens = sum(each.usage.total for each in by_subagents if each.model == total.model)
        total.subagent_share = min(1, tokens / (total.usage.total or 1))
    return totals


def _by_model(metrics: Record) -> list[Spend]:
    totals = []
    for model, entry in values.record(metrics.get("modelMetrics")).items():
        figures = values.required_record(entry)
        requests = count(values.record(figures.get("requests")).get("count"))
        totals.append(Spend(model, usage_of(values.record(figures.get("usage"))), requests or None))
    return totals
