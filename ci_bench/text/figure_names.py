"""Whether a field's or a column's name suggests an amount of tokens or money."""

import re
from functools import lru_cache

from ci_bench.text import parse

_FIGURE = re.compile(
    r"(^|_)(tokens|token_count|toks?|usage|cached|cache_(reads?|writes?|creation)"
    r"|costs?|usd|dollars|cents|credits|spend|spent)(_|$)"
)
# Settings, rates, ids and a tool's arguments can have such a word in their name too.
_NO_FIGURE = re.compile(
    r"(^|_)(max|min|limits?|budget|remaining|window|per|rate|ratio|percent|pct|ttl|ms|seconds|time|at|id|index"
    r"|cpu|memory|disk|hits|misses|center|centre|arguments|args|parameters|params)(_|$)"
)


@lru_cache(maxsize=1024)
def names_a_figure(name: str) -> bool:
    words = parse.snake_case(name)
    return bool(_FIGURE.search(words)) and not _NO_FIGURE.search(words)
