"""List prices by time, host and tier, the user's prices, and costs that must stay unknown."""

import re
from datetime import UTC, date, datetime

import genai_prices
import pytest
from genai_prices.data_snapshot import get_snapshot
from msgspec import structs

from ci_bench.check.output.run_notes import notes_on_run
from ci_bench.config.thresholds import Price
from ci_bench.core.run import ModelUse, Run
from ci_bench.core.session import Session, Spend, Usage
from ci_bench.reading.measure import measure
from ci_bench.reading.price_list import find_listed_model, find_similar_model
from ci_bench.reading.pricing import price_or_estimate, price_run
from ci_bench.reading.runs import build_run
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
SONNET = "claude-sonnet-4-6"


def at(time):
    return datetime.fromisoformat(time).replace(tzinfo=UTC)


def priced(*spend, prices=None, start="2026-10-31", **fields):
    return build_run(Session(id="s", agent=None, spend=list(spend), started_at=at(start), **fields), prices or {})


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
def test_a_tier_with_no_known_rate_has_no_price(measured, record):
    run = measured(record)
    assert run.cost_usd is None and "secret" not in str(run)
    assert "on the price tier that it ran on" in notes_on_run(run)[-1]


def test_the_agents_figure_and_own_prices_are_not_multiplied(measured):
    assert measured(final(1, usage=usage(speed="fast"))).cost_usd == 1
    own = thresholds("prices: {gpt-5.5: {input: 10, output: 0}}")
    run = measured(openai_reply("gpt-5.5", "priority"), thresholds=own)
    assert (run.cost_usd, run.notes) == (1, ["tier_at_own_price"])


@pytest.mark.parametrize(
    "model",
    [
        *("claude-opus-4-10", "claude-opus-4-100", "claude-sonnet-4-6-turbo", "gemini-3.8-flash-lite", "opus"),
        *("deepseek-v4-pro-v2", "claude-opus-4-10@20270101", "us.anthropic.claude-opus-4-10", "my-gemini-2.0-flash"),
        *("meta-llama/llama-3.3-70b-instruct:free", "deepseek-chat:free", "meta-llama/Llama-3.3-70B-Instruct"),
        *("ollama/gpt-oss-20b", "deepinfra/deepseek-v4-pro", "groq/deepseek-v4-pro", "openai/deepseek-v4-pro"),
        *("acme/claude-opus-4-10", "google/gemini-2.5-pro:free"),
        *("accounts/fireworks/models/deepseek-chat", "us-gov.anthropic.claude-3-haiku-20240307-v1:0"),
    ],
)
def test_a_name_that_only_resembles_a_listed_one_has_no_price(model):
    run = priced(Spend(model, Usage(1000)))
    assert (run.cost_usd, run.known_cost_usd, run.notes) == (None, None, ["no_price"])


@pytest.mark.parametrize(
    "model",
    [
        *("text-embedding-3-small", "anthropic:claude-sonnet-4-6", "claude-sonnet-4.6", "claude-haiku-4-5-20251001"),
        *("claude-3-5-haiku-latest", "gpt-4o-2024-08-06", "gemini-2.5-pro-preview-05-06", "gemini-2.0-flash-001"),
        *("claude-4-sonnet-20250514", "global.anthropic.claude-opus-4-6-v1", "grok-4-fast", "us.amazon.nova-pro-v1:0"),
        *("deepseek-chat", "gemini-flash-latest", "gpt-5-codex", "models/gemini-2.5-pro", "gemini/gemini-2.5-pro"),
        *("litellm_proxy/claude-sonnet-4-6", "azure/gpt-5.4", "claude-opus-4-1@20250805", "qwen/qwen3-coder"),
        *("system.ai.gpt-oss-120b", "perplexity/kimi-k3", "vertex_ai/claude-sonnet-4-6"),
        *("claude-3-5-sonnet-v2@20241022", "projects/p/locations/l/publishers/google/models/gemini-2.5-pro"),
    ],
)
def test_a_price_under_another_name(model):
    run = priced(Spend(model, Usage(1000)))
    assert run.cost_usd and run.notes is None


@pytest.mark.parametrize(
    ("model", "host", "rate"),
    [
        ("accounts/fireworks/models/deepseek-v4-pro", None, 1.74),
        ("fireworks_ai/accounts/fireworks/models/deepseek-v4-pro", None, 1.74),
        ("accounts/fireworks/models/deepseek-v4-pro", "fireworks-ai", 1.74),
        ("accounts/fireworks/models/deepseek-v4-pro", "openai", 1.74),
        ("groq/openai/gpt-oss-120b", None, 0.15),
        ("groq/openai/gpt-oss-120b", "groq", 0.15),
        ("groq:openai/gpt-oss-120b", None, 0.15),
        ("openai/gpt-oss-120b", "groq", 0.15),
        ("us.anthropic.claude-sonnet-4-5-20250929-v1:0", None, 3.3),
        ("bedrock/converse/eu.anthropic.claude-sonnet-4-6", None, 3.3),
        ("eu.anthropic.claude-sonnet-4-6", "aws.bedrock", 3.3),
        ("global.anthropic.claude-sonnet-4-6", "amazon-bedrock", 3),
        ("openrouter/anthropic/claude-sonnet-4-6", None, 3),
        ("gpt-5.4", "codex-action-responses-proxy", 2.5),
        ("openai/claude-sonnet-4-6", None, 3),
        ("vercel/anthropic/claude-sonnet-4.6", None, 3),
        ("github-copilot/claude-sonnet-4.5", None, 3),
        ("claude-sonnet-4.5", "github-copilot", 3),
        ("gpt-oss-20b", "ollama", None),
        ("deepseek-v4-pro", "groq", None),
    ],
)
def test_a_host_has_its_own_price(model, host, rate):
    assert priced(Spend(model, Usage(1000), host=host)).cost_usd == (rate and pytest.approx(rate / 1000))


def test_a_closed_model_that_its_host_lists_without_cache_rates_has_the_makers():
    assert priced(Spend("openrouter/anthropic/claude-3.7-sonnet", Usage(cache_read=10**6))).cost_usd == 0.3


def test_each_request_has_the_price_of_its_own_time():
    before, after = (Spend("gpt-5.6-luna", Usage(100_000), time=at(day)) for day in ("2026-07-28", "2026-08-05"))
    run = priced(before, after, after, start="2026-07-28")
    assert run.cost_usd == pytest.approx(0.14)
    assert run.cost_by_day == pytest.approx({date(2026, 7, 28): 0.1, date(2026, 8, 5): 0.04})


def test_each_request_has_the_price_of_its_time_of_day():
    day, night = (Spend("deepseek-chat", Usage(10**6), time=at(f"2025-06-01T{hour}:00")) for hour in (12, 20))
    assert priced(day, night, start="2025-06-01").cost_usd == pytest.approx(0.27 + 0.135)


@pytest.mark.parametrize(
    ("model", "costs", "prices", "total"),
    [
        (SONNET, (None, None), None, 3.3),
        (SONNET, (0.5, 5), None, 5.5),
        ("own", (None, None), {"own": Price(1, 1)}, 1.1),
    ],
    ids=["list", "agent", "prices"],
)
def test_spend_is_split_among_its_days(model, costs, prices, total):
    first = Spend(model, Usage(100_000), cost=costs[0], time=at("2026-10-31T23:00"))
    second = Spend(model, Usage(1_000_000), cost=costs[1], time=at("2026-11-02T01:00"))
    untimed = Spend("other", Usage(1), requests=None, cost=total)
    run = priced(first, second, untimed, prices=prices)
    assert (run.cost_usd, run.ended_at) == (pytest.approx(2 * total), second.time)
    assert run.cost_by_day == pytest.approx({date(2026, 10, 31): total * 2 / 11, date(2026, 11, 2): total * 20 / 11})
    assert priced(first, untimed, prices=prices).cost_by_day is None


def test_the_days_of_a_partly_priced_run_hold_its_known_cost():
    run = priced(Spend("acme", Usage(10), time=at("2026-10-31")), Spend(SONNET, Usage(10**6), time=at("2026-11-01")))
    assert (run.cost_usd, run.known_cost_usd, run.cost_by_day) == (None, 3, {date(2026, 11, 1): 3})


def test_audio_has_its_own_rates():
    spoken = Spend("gpt-audio", Usage(100_000, 100_000, input_audio=100_000, output_audio=100_000))
    assert priced(spoken).cost_usd == pytest.approx(9.6)
    assert priced(spoken, prices={"gpt-audio": Price(1, 1, input_audio=10, output_audio=20)}).cost_usd == 3
    assert "lack `input_audio` and `output_audio`" in notes_on_run(priced(spoken, prices={"*": Price(1, 1)}))[0]


@pytest.mark.parametrize(
    ("model", "tokens", "requests", "cost", "is_lower_bound"),
    [
        ("gpt-5.5", 300_000, None, 1.5, True),
        ("gpt-5.5", 600_000, 2, 3, True),
        ("gpt-5.5", 300_000, 1, 3, False),
        ("gpt-5.5", 200_000, None, 1, False),
        (SONNET, 10**6, None, 3, False),
    ],
)
def test_a_total_that_could_hold_a_long_prompt_is_a_lower_bound(model, tokens, requests, cost, is_lower_bound):
    run = priced(Spend(model, Usage(tokens), requests))
    assert (run.cost_usd, run.is_lower_bound) == (pytest.approx(cost), is_lower_bound)


def test_measure_shows_a_lower_bound_as_one(cli, tmp_path):
    total = {"id": "1", "model": "gpt-5.5", "input_tokens": 900_000, "output_tokens": 0}
    assert "at least $4.50" in cli("measure", write_lines(tmp_path / "runs.jsonl", [{"schema": 1, **total}])).out


def test_a_search_without_a_listed_fee_makes_the_cost_a_lower_bound():
    assert priced(Spend("global.anthropic.claude-sonnet-4-6", Usage(1000, web_searches=1))).is_lower_bound


def test_a_run_is_priced_from_its_totals():
    run = Run(id="1", model=SONNET, input_tokens=10**6, output_tokens=10**5, cache_read_tokens=10**6)
    assert (price_run(run, {}).cost_usd, price_run(run, {}).cost_source) == (pytest.approx(4.8), "list")
    assert price_run(run, {SONNET: Price(1, 10, 1)}).cost_usd == 3
    assert price_run(structs.replace(run, price_tier="batch"), {}).cost_usd == pytest.approx(2.4)
    for field in (
        {"cost_usd": 1},
        {"recorded_at": at("2026-10-01")},
        {"models": {"acme": ModelUse(1)}},
        {"notes": ["unread_tokens"]},
        {"output_tokens": None},
    ):
        other = structs.replace(run, **field)
        assert price_run(other, {}) == other


def test_tokens_that_were_only_partly_read_are_not_priced():
    run = priced(Spend(SONNET, Usage(1000)), Spend(SONNET, Usage(1000), cost=2), notes={"unread_tokens"})
    assert (run.cost_usd, run.known_cost_usd, run.notes) == (None, 2, ["unread_tokens"])


@pytest.mark.parametrize(
    ("request_", "usd", "rates_of"),
    [
        (Spend("claude-sonnet-4-6-turbo", Usage(10**6)), 3, SONNET),
        (Spend("gpt-4o", Usage(10**6), cost=0), 0, None),
        (Spend(SONNET, Usage(10**6), tiers=("other",)), 3, SONNET),
        (Spend("own", Usage(10**6, cache_read=10**6, cache_write=10**6)), 2 + 0.2 + 2.5, "own"),
        (Spend("acme", Usage(10**6)), 0, None),
    ],
)
def test_the_guard_gets_a_rough_cost_where_a_run_gets_none(request_, usd, rates_of):
    estimate = price_or_estimate(request_.model, [request_], {"own": Price(2, 2)}, at("2026-12-01"))
    assert estimate == (pytest.approx(usd), False, rates_of)


@pytest.mark.parametrize(
    ("model", "family"),
    [
        ("claude-opus-99", "claude-opus-{}"),
        ("claude-opus-99-1[1m]", "claude-opus-{}"),
        ("us.anthropic.claude-sonnet-99-20300101-v1:0", "claude-sonnet-{}"),
        ("gpt-99.1-sol", "gpt-{}-sol"),
        ("openai/gpt-99-mini", "gpt-{}-mini"),
        ("gemini-99-flash-preview", "gemini-{}-flash"),
        ("gemini-99-flash-lite", "gemini-{}-flash-lite"),
    ],
)
def test_a_new_model_is_estimated_at_the_newest_of_its_family(model, family):
    listed = (each.id for provider in get_snapshot().providers for each in provider.models)
    versions = filter(None, (re.fullmatch(family.format(r"(\d+(?:[.-]\d)?)"), id) for id in listed))
    newest = max(versions, key=lambda match: float(match[1].replace("-", ".")))
    assert find_similar_model(model) == newest[0]


@pytest.mark.parametrize("model", ["claude-lyric-99", "gpt-99-nova", "gpt-99", "gemini-99-xenon"])
def test_a_new_family_is_estimated_at_a_model_of_its_maker(model):
    usd, _, rates_of = price_or_estimate(model, [Spend(model, Usage(10**4, 10**3))], {}, at("2026-12-31"))
    assert 0 < usd < 0.5 and rates_of.split("-")[0] == model.split("-")[0]


def test_a_new_family_gets_the_cheapest_of_its_generation():
    assert find_similar_model("claude-lyric-4-6") == "claude-sonnet-4-6"


@pytest.mark.parametrize("model", [SONNET, "gpt-5.5", "gemini-2.5-flash", "gpt-realtime", "perplexity/sonar"])
@pytest.mark.parametrize("uncached", [30_000, 300_000])
def test_list_prices_add_up_as_in_the_library(model, uncached):
    used = Usage(uncached, 5000, 40_000, 9000, 2000, 3, input_audio=7000, output_audio=1000, cache_read_audio=3000)
    counts = genai_prices.Usage(
        **{"input_tokens": used.prompt, "output_tokens": 5000, "cache_read_tokens": 40_000, "web_searches": 3},
        **{"cache_write_tokens": 9000, "cache_write_1h_tokens": 2000, "cache_audio_write_tokens": 0},
        **{"input_audio_tokens": 10_000, "output_audio_tokens": 1000, "cache_audio_read_tokens": 3000},
    )
    expected = find_listed_model(model).model.get_prices(at("2026-10-31")).calc_price(counts)["total_price"]
    assert priced(Spend(model, used)).cost_usd == pytest.approx(float(expected))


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
    own = thresholds('prices: {"claude-haiku-*": {input: 1, output: 1, cache_read: 1, cache_write: 1}}')
    [run] = measure(RECORDINGS / "claude/b_subagent/stream.jsonl", thresholds=own)
    assert (run.cost_usd, run.cost_source) == (pytest.approx(0.14094 + (17 + 409 + 16720 + 8780) / 1e6), "agent+prices")


@pytest.mark.parametrize(
    "model",
    [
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


def test_own_prices_without_a_cache_rate_give_no_cost():
    [run] = measure(LOOPING, thresholds=thresholds("prices: {claude-sonnet-4-6: {input: 3, output: 15}}"))
    assert run.cost_usd is None
    [note] = notes_on_run(run)
    assert "`claude-sonnet-4-6`" in note and "lack `cache_read` and `cache_write`" in note


def test_a_free_model_needs_no_cache_rate():
    run = priced(Spend("local", Usage(cache_read=9)), Spend(SONNET, Usage(10**6)), prices={"local": Price(0, 0)})
    assert run.cost_usd == 3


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
