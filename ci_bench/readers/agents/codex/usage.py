from ci_bench.model.session import Usage
from ci_bench.readers import values
from ci_bench.readers.values import count


def usage_of(value: object) -> Usage:
    """Codex counts cached tokens within its input, and reasoning within its output."""
    tokens = values.record(value)
    read, written = count(tokens.get("cached_input_tokens")), count(tokens.get("cache_write_input_tokens"))
    uncached = max(0, count(tokens.get("input_tokens")) - read - written)
    return Usage(uncached, count(tokens.get("output_tokens")), read, written)
