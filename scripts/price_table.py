"""Prints the price table of the genai-prices in FOLDER as JSON: price_table.py FOLDER

Each model maps to its prices, by a name that says when the price applies.
"""

import json
import sys
from collections.abc import Iterator
from typing import Any


def list_prices(model: Any) -> Iterator[tuple[str, str]]:
    entries = model.prices if isinstance(model.prices, list) else [model]
    for entry in [*entries, *(getattr(model, "price_variants", None) or [])]:
        conditions = [f"{name} {value}" for name, value in getattr(entry, "when", {}).items()]
        if getattr(entry, "constraint", None):
            conditions += [f"{name} {value}" for name, value in vars(entry.constraint).items()]
        for name, price in vars(entry.prices).items():
            if price is not None and not name.startswith("_"):
                yield ", ".join([name, *conditions]), as_text(price)


def as_text(price: Any) -> str:
    if hasattr(price, "tiers"):
        return " / ".join([as_text(price.base), *(f"{as_text(tier.price)} above {tier.start}" for tier in price.tiers)])
    return f"{price.normalize():f}"


def main(folder: str) -> None:
    sys.path.insert(0, folder)
    from genai_prices.data import providers

    table = {
        f"{provider.id}/{model.id}": dict(list_prices(model)) for provider in providers for model in provider.models
    }
    print(json.dumps(table))


if __name__ == "__main__":
    main(sys.argv[1])
