"""Usage as LiteLLM passes it on: in OpenAI's form, with Anthropic's details added."""

from msgspec import structs

from ci_bench.model.session import Usage
from ci_bench.readers import values
from ci_bench.readers.api_usage import openai_usage
from ci_bench.readers.values import Record, count


def litellm_usage(usage: Record) -> Usage:
    details = values.record(usage.get("prompt_tokens_details"))
    writes = values.record(details.get("cache_creation_token_details") or usage.get("cache_creation"))
    return structs.replace(
        openai_usage(usage),
        cache_write_1h=count(writes.get("ephemeral_1h_input_tokens")),
        web_searches=count(values.record(usage.get("server_tool_use")).get("web_search_requests")),
    )
