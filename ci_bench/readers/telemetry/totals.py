"""The totals that metrics and agents' spans state. They stand in for requests that the file lacks."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from ci_bench.model.session import Spend, Usage, usage_in
from ci_bench.readers.api_usage import with_cache_taken_out
from ci_bench.readers.reconciling import tokens_of
from ci_bench.readers.telemetry.facts import Node, Quantity, Sample, Series, Wrapper
from ci_bench.readers.telemetry.tree import Place
from ci_bench.readers.telemetry.twins import model_family


def of_metrics(samples: Iterable[Sample]) -> list[Spend]:
    """Where several libraries measure one model, the one that saw most counts."""
    by_series: dict[Series, list[Sample]] = defaultdict(list)
    for sample in samples:
        by_series[sample.series].append(sample)
    sums: dict[tuple[str, str | None, bool, tuple[str, ...]], dict[Quantity, float]] = defaultdict(dict)
    for series in sorted(by_series, key=lambda series: series.id):
        figures = sums[series.reporter, series.model, series.is_a_subagents, series.tiers]
        figures[series.quantity] = figures.get(series.quantity, 0) + _sum_of(series, by_series[series])

    by_model: dict[str, dict[str, list[Spend]]] = defaultdict(lambda: defaultdict(list))
    for (reporter, model, is_a_subagents, tiers), figures in sums.items():
        requests = round(figures.get("requests", 0)) or None
        spend = Spend(model, _usage(figures), requests, figures.get("cost"), float(is_a_subagents), tiers)
        by_model[model_family(model)][reporter].append(spend)
    return [spend for by_reporter in by_model.values() for spend in max(by_reporter.values(), key=_fullness)]


def _sum_of(series: Series, samples: list[Sample]) -> float:
    samples = sorted(samples, key=lambda sample: (sample.start, sample.time, sample.value))
    if series.is_delta:
        return sum(sample.value for sample in samples)
    # A cumulative series begins again from zero where it gets a new start time, or falls.
    finals = [each for each, later in pairwise(samples) if later.start != each.start or later.value < each.value]
    counted: list[Sample] = []
    for final in [*finals, samples[-1]]:
        # Each exporter of a process keeps its own copy of a series, with a start time of its own.
        is_a_copy = series.has_one_writer and counted and counted[-1].start < final.start < counted[-1].time
        if is_a_copy:
            counted[-1] = max(counted[-1], final, key=lambda sample: sample.value)
        else:
            counted.append(final)
    return sum(sample.value for sample in counted)


def _usage(figures: dict[Quantity, float]) -> Usage:
    counts = Counter({quantity: round(value) for quantity, value in figures.items()})
    if "prompt" in counts:
        return with_cache_taken_out(counts["prompt"], counts["output"], counts["cache_read"], counts["cache_write"])
    return Usage(counts["input"], counts["output"], counts["cache_read"], counts["cache_write"])


def _fullness(spend: list[Spend]) -> tuple[int, int, bool]:
    return tokens_of(spend), sum(item.usage.cache_read for item in spend), any(item.cost for item in spend)


def of_agents(nodes: Iterable[Node], places: dict[str, Place]) -> list[Spend]:
    """A lower bound: some agents' totals include their subagents', so only the outermost count."""
    accounts: dict[str, list[Spend]] = defaultdict(list)  # each may cover the same requests as another
    for node in nodes:
        work = node.work
        if isinstance(work, Wrapper) and work.usage and not places[node.key].has_totals:
            account = node.key if work.may_include_earlier else node.reporter
            accounts[account].append(Spend(work.model, work.usage, requests=None, cost=work.cost))
    return max(accounts.values(), key=tokens_of, default=[])


def shortfall(requests: list[Spend], totals: list[Spend]) -> Spend:
    """What the totals have beyond the requests. The requests stay, since totals often lack the cache figures."""
    counted, stated = usage_in(requests), usage_in(totals)
    more, prompt = stated - counted, max(0, stated.prompt - counted.prompt)
    read = min(more.cache_read, prompt)
    usage = with_cache_taken_out(prompt, more.output, read, min(more.cache_write, prompt - read))

    lacking = Counter[str]()
    for sign, spend in ((1, totals), (-1, requests)):
        for item in spend:
            lacking[model_family(item.model)] += sign * item.usage.total
    model = max(totals, key=lambda item: lacking[model_family(item.model)]).model
    return Spend(model, usage, requests=None)
