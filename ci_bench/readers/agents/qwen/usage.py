"""What Qwen Code's forms share."""

from ci_bench.model.session import Usage
from ci_bench.readers.api_usage import with_cache_taken_out
from ci_bench.readers.values import Record, count

AGENT = "qwen-code"
SUBAGENT_TOOLS = ("agent", "task")


def usage_of(counts: Record, names: tuple[str, str, str, str]) -> Usage:
    """`names` are those of the prompt, the output, the cached tokens and the total.

    The prompt includes the cached tokens. Whether the output includes thinking depends on the provider; the total does.
    """
    prompt, output, cached, total = (count(counts.get(name)) for name in names)
    return with_cache_taken_out(prompt, max(output, total - prompt), cached)
