"""Finds a model in the price list, under any of its names."""

import re
from collections import Counter
from functools import lru_cache
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:  # genai_prices is slow to load, so it is imported only for a session without a cost
    from genai_prices.types import ModelInfo

_BEDROCK_ID = re.compile(r"(?:[a-z-]+\.)?(?:anthropic|openai)\.(.+?)(?:-v\d+)?(?::\d+)?")
_PROVIDER = re.compile(r"^(anthropic|openai|google|bedrock|azure)[a-z_-]*:")  # as frameworks write it
_REGIONAL_ID = re.compile(r"(?:^|/)(?:us|us-gov|eu|apac|jp|au|ca)\.anthropic\.")
_TIER_SUFFIX = re.compile(r"[-:](fast|priority|flex|batch)$")
# These name one release of a model, or a place that serves it.
_NO_OTHER_MODEL = re.compile(
    r"-(\d{4}-?\d\d-?\d\d|\d\d-\d{4}|0\d-\d\d|\d{3,4}|latest|preview|exp|customtools|v\d)\b|:\d$|^[a-z-]+\.(?=[a-z]+\.)"
)


class Listed(NamedTuple):
    model: "ModelInfo"
    tiers: tuple[str, ...] = ()  # that the name asks for
    is_only_similar: bool = False


def makers_name(model: str) -> str:
    """The maker's name for a model that a gateway, Bedrock or Vertex names its own way."""
    name = model.lower().rpartition("/")[2].partition("[")[0].partition("@")[0]
    name = _PROVIDER.sub("", name)
    on_bedrock = _BEDROCK_ID.fullmatch(name)
    return on_bedrock[1] if on_bedrock else name


def is_regional(model: str) -> bool:
    return _REGIONAL_ID.search(model) is not None


@lru_cache(maxsize=256)
def listed(model: str) -> Listed | None:
    if model.lower().endswith(":free"):  # the list would match the paid model
        return None
    found, tier = _look_up(model), _TIER_SUFFIX.search(model)
    if tier and (found is None or found.is_only_similar):
        without_tier = _look_up(model[: tier.start()])
        return without_tier and without_tier._replace(tiers=(tier[1],))
    return found


def _look_up(model: str) -> Listed | None:
    from genai_prices.data_snapshot import get_snapshot

    for name, provider in (
        (makers_name(model), None),
        (model, "aws"),
        (model, "openrouter"),
        (makers_name(model), "openai"),
    ):
        try:
            _, found = get_snapshot().find_provider_model(name, None, provider, None)
        except LookupError:
            continue
        # The list takes many a name for one that it merely starts with.
        takes_any_ending = found.is_match(f"{name}-any-ending")
        return Listed(found, is_only_similar=takes_any_ending and bool(_words(makers_name(model)) - _words(found.id)))
    return None


def _words(name: str) -> Counter[str]:
    return Counter(re.findall(r"[a-z]+|\d+", _NO_OTHER_MODEL.sub("", name.lower())))
