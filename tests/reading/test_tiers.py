"""Price tiers, and names that only resemble a listed model's."""

import pytest

from tests.support.data import CASES, final, read_lines, reply, thresholds, usage

TOKENS = {"input": 100_000, "output": 10_000}


def openai_reply(model, tier, day="2026-12-01"):
    used = {"prompt_tokens": 100_000, "completion_tokens": 10_000}
    return {"object": "chat.completion", "model": model, "service_tier": tier, "usage": used, "timestamp": day}


@pytest.mark.parametrize(
    ("model", "settings", "factor"),
    [
        ("claude-opus-4-6", {"speed": "fast"}, 6),
        ("claude-opus-4-8", {"speed": "fast"}, 2),
        ("claude-opus-4-7", {"speed": "fast", "inference_geo": "us"}, 6.6),
        ("claude-opus-4-7", {"service_tier": "batch"}, 0.5),
        ("claude-opus-4-7", {"speed": "standard", "inference_geo": "not_available"}, 1),
        ("claude-opus-4-7", {"inference_geo": "global"}, 1),
        ("anthropic/claude-opus-4.6-fast", {"speed": "fast"}, 6),
    ],
)
def test_anthropics_tiers(measured, model, settings, factor):
    run = measured(reply("m", usage(**TOKENS, **settings), model=model))
    assert (run.cost_usd, run.notes) == (pytest.approx(0.75 * factor), ["no_totals"])


@pytest.mark.parametrize("day", ["2026-09-01", "2026-12-01"], ids=["before the list has it", "after"])
@pytest.mark.parametrize(("tier", "factor"), [("flex", 0.5), ("priority", 2.5), ("fast", 2.5), ("default", 1)])
def test_openais_tiers(measured, tier, factor, day):
    run = measured(openai_reply("gpt-5.5", tier, day))
    assert (run.cost_usd, run.notes) == (pytest.approx(0.8 * factor), None)


def test_a_tier_applies_to_its_own_requests_and_not_to_searches(measured):
    fast = usage(**TOKENS, speed="fast", server_tool_use={"web_search_requests": 10})
    run = measured(reply("a", usage(**TOKENS), model="claude-opus-4-7"), reply("b", fast, model="claude-opus-4-7"))
    assert (run.cost_usd, run.price_tier) == (pytest.approx(0.75 + 4.5 + 0.1), "fast")


def test_codex_goes_back_to_the_standard_tier(measured):
    records = read_lines(CASES / "codex-priority.jsonl")
    records[1], records[6] = records[6], records[1]
    records[9]["payload"]["info"] = {"total_token_usage": {"input_tokens": 110_000, "output_tokens": 2000}}
    assert measured(*records).cost_usd == pytest.approx(1.4 + 0.05)


@pytest.mark.parametrize(
    "record",
    [
        reply("m", usage(**TOKENS, speed="fast")),
        reply("m", usage(**TOKENS, service_tier="priority")),
        reply("m", usage(**TOKENS, inference_geo="a secret place")),
        openai_reply("gpt-5.5", "scale"),
    ],
)
def test_a_tier_with_no_known_rate_is_said(measured, record):
    run = measured(record)
    assert "unknown_tier" in run.notes and "secret" not in str(run)


def test_the_agents_figure_and_own_prices_are_not_multiplied(measured):
    assert measured(final(1, usage=usage(speed="fast"))).cost_usd == 1
    own = thresholds("prices: {gpt-5.5: {input: 10, output: 0}}")
    run = measured(openai_reply("gpt-5.5", "priority"), thresholds=own)
    assert (run.cost_usd, run.notes) == (1, ["tier_at_own_price"])


@pytest.mark.parametrize(
    ("model", "note"),
    [
        ("gemini-3.8-flash-lite", "similar_price"),
        ("claude-opus-4-10", "similar_price"),
        ("claude-sonnet-4-6-turbo", "similar_price"),
        ("meta-llama/llama-3.3-70b-instruct:free", "no_price"),
        *((name, None) for name in ("text-embedding-3-small", "anthropic:claude-sonnet-4-6")),
        ("eu.anthropic.claude-sonnet-4-6", "regional_price"),
        *((name, None) for name in ("claude-sonnet-4.6", "claude-haiku-4-5-20251001", "claude-3-5-haiku-latest")),
        *((name, None) for name in ("gpt-4o-2024-08-06", "gemini-2.5-pro-preview-05-06", "gemini-2.0-flash-001")),
        *((name, None) for name in ("claude-4-sonnet-20250514", "global.anthropic.claude-opus-4-6-v1", "grok-4-fast")),
        *((name, None) for name in ("us.amazon.nova-pro-v1:0", "deepseek-chat", "gemini-flash-latest", "gpt-5-codex")),
    ],
)
def test_a_price_under_another_name(measured, model, note):
    assert measured({"model": model, "tokens_in": 1000}).notes == (note and [note])


def test_a_cost_that_claude_code_guessed_is_said(measured):
    record = final(1)
    record["modelUsage"]["claude-sonnet-4-6"]["costBasis"] = "unknown"
    assert measured(record).notes == ["guessed_price"]
