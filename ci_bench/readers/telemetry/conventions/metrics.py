"""The metrics that count tokens or dollars."""

from ci_bench.readers import values
from ci_bench.readers.telemetry.containers.plain import Point, digest
from ci_bench.readers.telemetry.conventions import claude_code
from ci_bench.readers.telemetry.conventions.attributes import name_in
from ci_bench.readers.telemetry.facts import Quantity, Sample, Series

_INFERENCE = "gen_ai.client.inference."
_BY_NAME: dict[str, Quantity] = {
    "claude_code.cost.usage": "cost",
    "operation.cost": "cost",
    f"{_INFERENCE}usage.input_tokens": "prompt",
    f"{_INFERENCE}usage.output_tokens": "output",
    f"{_INFERENCE}usage.cache_read.input_tokens": "cache_read",
    f"{_INFERENCE}usage.cache_write.input_tokens": "cache_write",
}
_BY_TYPE: dict[str, dict[str, Quantity]] = {
    "claude_code.token.usage": {
        "input": "input",
        "output": "output",
        "cacheRead": "cache_read",
        "cacheCreation": "cache_write",
    },
    "gen_ai.client.token.usage": {"input": "prompt", "prompt": "prompt", "output": "output", "completion": "output"},
}
_COUNTS_REQUESTS = f"{_INFERENCE}operation.input_tokens"


def is_known(point: Point) -> bool:
    """It is read, or only repeats what is."""
    return _quantity(point) is not None or point.name.startswith((_INFERENCE, "github.copilot."))


def samples_in(point: Point) -> list[Sample]:
    quantity, samples = _quantity(point), []
    if quantity:
        samples.append(_sample(point, quantity, values.amount(point.value) or 0))
    if point.count is not None and (quantity == "prompt" or point.name == _COUNTS_REQUESTS):
        samples.append(_sample(point, "requests", values.count(point.count)))
    return samples


def _quantity(point: Point) -> Quantity | None:
    token_type = name_in(point.attributes, "gen_ai.token.type", "type") or ""
    return _BY_NAME.get(point.name) or _BY_TYPE.get(point.name, {}).get(token_type)


def _sample(point: Point, quantity: Quantity, value: float) -> Sample:
    origin, attributes = point.origin, point.attributes
    series = Series(
        id=digest(origin.process, origin.scope, point.name, quantity, attributes),
        # A library may write both the older metrics and the newer, and a process may export them both ways.
        reporter=digest(origin.scope, point.name.startswith(_INFERENCE), point.is_delta),
        model=name_in(attributes, "gen_ai.response.model", "gen_ai.request.model") or claude_code.model_in(attributes),
        quantity=quantity,
        is_delta=point.is_delta,
        has_one_writer="service.instance.id" in origin.resource,
        is_a_subagents=claude_code.is_a_subagents(attributes),
        tiers=values.tiers(attributes.get("speed"), attributes.get("openai.response.service_tier")),
    )
    return Sample(series, point.start, point.time, value)
