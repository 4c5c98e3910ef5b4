"""Token counts as the model makers' APIs give them, which many agents pass on as they are."""

from ci_bench.model.session import Usage
from ci_bench.readers import values
from ci_bench.readers.values import Record, count


def with_cache_taken_out(prompt: int, output: int, cache_read: int = 0, cache_write: int = 0) -> Usage:
    """For a source whose input figure includes the cached tokens."""
    return Usage(max(0, prompt - cache_read - cache_write), output, cache_read, cache_write)


def anthropic_usage(usage: Record) -> Usage:
    writes, server_tools = values.record(usage.get("cache_creation")), values.record(usage.get("server_tool_use"))
    writes_1h = count(writes.get("ephemeral_1h_input_tokens"))
    return Usage(
        count(usage.get("input_tokens")),
        count(usage.get("output_tokens")),
        count(usage.get("cache_read_input_tokens")),
        count(usage.get("cache_creation_input_tokens")) or writes_1h + count(writes.get("ephemeral_5m_input_tokens")),
        writes_1h,
        count(server_tools.get("web_search_requests")),
    )


def openai_usage(usage: Record) -> Usage:
    """Of Chat Completions or Responses. LiteLLM, OpenRouter and DeepSeek add their own names for the cache."""
    details = values.record(usage.get("prompt_tokens_details") or usage.get("input_tokens_details"))
    read = details.get("cached_tokens") or usage.get("cache_read_input_tokens") or usage.get("prompt_cache_hit_tokens")
    written = details.get("cache_write_tokens") or details.get("cache_creation_tokens")
    return with_cache_taken_out(
        count(usage.get("prompt_tokens") or usage.get("input_tokens")),
        count(usage.get("completion_tokens") or usage.get("output_tokens")),
        count(read),
        count(written or usage.get("cache_creation_input_tokens")),
    )
