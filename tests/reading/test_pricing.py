"""List prices, the user's prices, price tiers, and names that only resemble a listed model's."""

import pytest

from ci_bench.reading.measure import measure
from tests.support.data import (
    CASES,
    LOOPING,
    RECORDINGS,
    final,
    read_lines,
    reply,
    thresholds,
    usage,
    write_lines,
)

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


@pytest.mark.parametrize("prices", ["", "prices: {claude-sonnet-4-6: {input: 3, output: 15, cache_write: 3.75}}"])
def test_one_hour_cache_writes_cost_twice_the_input(measured, prices):
    used = usage(write=10**6, cache_creation={"ephemeral_1h_input_tokens": 10**6})
    assert measured(reply("m", used), thresholds=thresholds(prices)).cost_usd == 6


def test_long_context_tiers_apply_per_request(measured):
    [path] = RECORDINGS.glob("claude/c_long_context/projects/*/*.jsonl")
    run = measured(*(record for record in read_lines(path) if record["type"] != "cost-state"))
    assert (run.cost_usd, run.cost_source) == (pytest.approx(0.0486595), "list")


def test_prices_are_those_of_the_runs_date():
    path = RECORDINGS / "gemini/simple_json/stdout.log"
    assert measure(path, date="2027-01-02")[0].cost_usd == pytest.approx(
        2 * measure(path, date="2026-12-25")[0].cost_usd
    )


def test_own_prices_come_before_the_agents_figure_model_by_model():
    own = thresholds('prices: {"claude-haiku-*": {input: 1, output: 1}}')
    [run] = measure(RECORDINGS / "claude/b_subagent/stream.jsonl", thresholds=own)
    assert (run.cost_usd, run.cost_source) == (pytest.approx(0.14094 + (17 + 409 + 16720 + 8780) / 1e6), "agent+prices")


@pytest.mark.parametrize(
    "model",
    [
        "us.anthropic.claude-sonnet-4-5-20250929-v1:0",
        "arn:aws:bedrock:us-east-1:1:inference-profile/global.anthropic.claude-sonnet-4-6",
        "claude-sonnet-4-5@20250929",
        "claude-sonnet-4-6[1m]",
        "anthropic/claude-sonnet-4-6",
    ],
)
def test_other_names_for_a_model(measured, model):
    assert measured(reply("m", usage(1000), model=model)).cost_usd == pytest.approx(0.003)


@pytest.mark.parametrize(
    "records",
    [
        [reply("m", usage(1000), model="acme-1")],
        [reply("m", usage(500), model="acme-1"), reply("n", usage(500))],
        [final(0, 1000)],
        [{"tokens_in": 1000, "cost_usd": 0}],
    ],
)
def test_no_price_is_unknown_and_the_rest_is_still_judged(records, cli, tmp_path):
    write_lines(tmp_path / "history.jsonl", [{"id": str(index), "total_tokens": 1000} for index in range(10)])
    report = cli("check", write_lines(tmp_path / "S.jsonl", records), "--baseline", "history.jsonl", "--json").json
    [judged] = report["runs"]
    assert judged["run"]["cost_usd"] is None
    assert judged["metrics"]["total_tokens"]["status"] == "pass"
    assert report["verdict"].startswith("Cost unknown")


def test_one_model_at_no_cost_leaves_the_agents_total(measured):
    record = final(50)
    record["modelUsage"]["local"] = {"inputTokens": 11, "costUSD": 0}
    run = measured(record)
    assert (run.cost_usd, run.notes) == (50, ["zero_cost"])


def test_own_prices_without_a_cache_rate_are_pointed_out():
    [run] = measure(LOOPING, thresholds=thresholds("prices: {claude-sonnet-4-6: {input: 3, output: 15}}"))
    assert run.notes == ["no_cache_price"]


@pytest.mark.parametrize(
    ("used", "cost"),
    [
        (usage(input=10**6), 2),
        (usage(output=10**6), 30),
        (usage(read=10**6), 0.5),
        (usage(write=10**6), 7),
        (usage(write=10**6, cache_creation={"ephemeral_1h_input_tokens": 10**6}), 11),
        (usage(input=10**6, server_tool_use={"web_search_requests": 4}), 2 + 4 * 0.25),
    ],
)
def test_each_of_the_own_prices_applies_to_its_own_kind(measured, used, cost):
    rates = "{input: 2, output: 30, cache_read: 0.5, cache_write: 7, cache_write_1h: 11, web_search: 0.25}"
    assert measured(reply("m", used, model="own"), thresholds=thresholds(f"prices: {{own: {rates}}}")).cost_usd == cost
