"""Reads the metrics that count tokens or dollars, and adds up their time series."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise
from typing import Literal

from msgspec import Struct

from ci_bench.core.session import Spend, Usage, count_tokens
from ci_bench.parsing import values
from ci_bench.parsing.usage import classify_cache_name, split_prompt
from ci_bench.reading.otel.conventions import first_string
from ci_bench.reading.otel.dialects import claude_model, is_claude_subagent
from ci_bench.reading.otel.operations import model_family
from ci_bench.reading.otel.signals import DataPoint, digest

_Quantity = Literal["prompt", "input", "output", "cache_read", "cache_write", "cost", "requests"]

_INFERENCE = "gen_ai.client.inference."
_REQUEST_HISTOGRAM = f"{_INFERENCE}operation.input_tokens"
_QUANTITIES_BY_NAME: dict[str, _Quantity] = {
    "claude_code.cost.usage": "cost",
    "operation.cost": "cost",
    f"{_INFERENCE}usage.input_tokens": "prompt",
    f"{_INFERENCE}usage.output_tokens": "output",
    f"{_INFERENCE}usage.cache_read.input_tokens": "cache_read",
    f"{_INFERENCE}usage.cache_write.input_tokens": "cache_write",
}
_QUANTITIES_BY_TOKEN_TYPE: dict[str, dict[str, _Quantity]] = {
    "claude_code.token.usage": {"input": "input", "output": "output"},
    "gen_ai.client.token.usage": {"input": "prompt", "prompt": "prompt", "output": "output", "completion": "output"},
}


class MetricStream(Struct, frozen=True, gc=False):
    """One time series."""

    id: str
    library: str
    model: str | None
    quantity: _Quantity
    is_delta: bool
    has_single_writer: bool  # else parallel processes may share it
    is_subagent: bool
    tiers: tuple[str, ...]


class MetricSample(Struct, frozen=True, gc=False):
    stream: MetricStream
    start: int
    time: int
    value: float


def is_known_metric(point: DataPoint) -> bool:
    """Whether it is counted, or only repeats a metric that is."""
    return _quantity(point) is not None or point.name.startswith((_INFERENCE, "github.copilot."))


def parse_samples(point: DataPoint) -> list[MetricSample]:
    quantity, samples = _quantity(point), []
    if quantity:
        samples.append(_sample(point, quantity, values.amount(point.value) or 0))
    if point.count is not None and (quantity == "prompt" or point.name == _REQUEST_HISTOGRAM):
        samples.append(_sample(point, "requests", values.count(point.count)))
    return samples


def _quantity(point: DataPoint) -> _Quantity | None:
    token_type = first_string(point.attributes, "gen_ai.token.type", "type") or ""
    by_type = _QUANTITIES_BY_TOKEN_TYPE.get(point.name)
    if by_type:
        return by_type.get(token_type) or classify_cache_name(token_type)
    return _QUANTITIES_BY_NAME.get(point.name)


def _sample(point: DataPoint, quantity: _Quantity, value: float) -> MetricSample:
    scope, attributes = point.scope, point.attributes
    stream = MetricStream(
        id=digest(scope.resource_id, scope.name, point.name, quantity, attributes),
        # A library may write both the older metrics and the newer, and a process may export both temporalities.
        library=digest(scope.name, point.name.startswith(_INFERENCE), point.is_delta),
        model=first_string(attributes, "gen_ai.response.model", "gen_ai.request.model") or claude_model(attributes),
        quantity=quantity,
        is_delta=point.is_delta,
        has_single_writer="service.instance.id" in scope.resource,
        is_subagent=is_claude_subagent(attributes),
        tiers=values.tiers(attributes.get("speed"), attributes.get("openai.response.service_tier")),
    )
    return MetricSample(stream, point.start, point.time, value)


def metric_totals(samples: Iterable[MetricSample]) -> list[Spend]:
    """Returns the spend by model. Where several libraries measure one model, the one that saw most counts."""
    by_stream: dict[MetricStream, list[MetricSample]] = defaultdict(list)
    for sample in samples:
        by_stream[sample.stream].append(sample)
    groups: dict[tuple[str, str | None, bool, tuple[str, ...]], dict[_Quantity, float]] = defaultdict(dict)
    for stream in sorted(by_stream, key=lambda stream: stream.id):
        sums = groups[stream.library, stream.model, stream.is_subagent, stream.tiers]
        sums[stream.quantity] = sums.get(stream.quantity, 0) + _stream_total(stream, by_stream[stream])

    by_model: dict[str, dict[str, list[Spend]]] = defaultdict(lambda: defaultdict(list))
    for (library, model, is_subagent, tiers), sums in groups.items():
        requests = round(sums.get("requests", 0)) or None
        spend = Spend(model, _usage(sums), requests, sums.get("cost"), float(is_subagent), tiers)
        by_model[model_family(model)][library].append(spend)
    return [spend for by_library in by_model.values() for spend in max(by_library.values(), key=_completeness)]


def _stream_total(stream: MetricStream, samples: list[MetricSample]) -> float:
    samples = sorted(samples, key=lambda sample: (sample.start, sample.time, sample.value))
    if stream.is_delta:
        return sum(sample.value for sample in samples)
    # A cumulative stream was reset to zero if it gets a new start time, or falls.
    finals = [each for each, later in pairwise(samples) if later.start != each.start or later.value < each.value]
    counted: list[MetricSample] = []
    for final in [*finals, samples[-1]]:
        # Each exporter of a process keeps its own copy of a stream, with its own start time.
        is_copy = stream.has_single_writer and counted and counted[-1].start < final.start < counted[-1].time
        if is_copy:
            counted[-1] = max(counted[-1], final, key=lambda sample: sample.value)
        else:
            counted.append(final)
    return sum(sample.value for sample in counted)


def _usage(sums: dict[_Quantity, float]) -> Usage:
    counts = Counter({quantity: round(value) for quantity, value in sums.items()})
    if "prompt" in counts:
        return split_prompt(counts["prompt"], counts["output"], counts["cache_read"], counts["cache_write"])
    return Usage(counts["input"], counts["output"], counts["cache_read"], counts["cache_write"])


def _completeness(spend: list[Spend]) -> tuple[int, int, bool]:
    return count_tokens(spend), sum(item.usage.cache_read for item in spend), any(item.cost for item in spend)
