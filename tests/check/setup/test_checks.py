"""`price`, `cache`, `opening` and `step`: what each finds, and what it leaves alone."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from junitparser import JUnitXml
from msgspec import structs

from ci_bench.check.judge import judge
from ci_bench.check.output import junit, markdown
from ci_bench.core.run import ModelUse, Run
from ci_bench.history.run_lines import decode, encode
from ci_bench.reading.measure import measure
from tests.support.data import HOSTILE, RECORDINGS, ordinary, reply, run, thresholds, usage, write_lines
from tests.support.work import HAIKU, OPUS, SONNET, findings, in_turn, series, then, work

MIXED = series(spread=0.7)
USUAL_COST = work().cost_usd


def test_a_more_expensive_model_is_found_through_the_noise_of_the_task():
    report = judge([work(model=OPUS, calls=8)], MIXED)
    [price] = report.runs[0].setup
    assert report.runs[0].metrics["cost_usd"].z < 0
    assert (report.status, price.kind, price.status, price.ratio) == ("fail", "price", "fail", pytest.approx(5 / 3))
    assert f"from `{SONNET}` to `{OPUS}`. A token costs 67% more." in price.text
    [failure] = (case for suite in JUnitXml.fromstring(junit.junit(report)) for case in suite if case.is_failure)
    assert (failure.name, failure.result[0].message) == ("setup price", price.text)
    assert price.advice and failure.result[0].text.endswith(price.advice)


def test_the_months_cost_does_not_grow_as_changed_runs_join_the_history():
    reports = in_turn(series(), *[work(model=OPUS)] * 6)
    per_run = [each.setup[0].monthly_usd / (30 + n) for n, each in enumerate(reports[1:], 1)]
    assert per_run == pytest.approx([USUAL_COST * 2 / 3] * 5)


def test_a_young_series_is_scaled_up_to_a_month():
    switch = {"model": OPUS, "pull_request": 1, "changes_setup": True}
    assert findings(work(**switch), series(12))["price"].monthly_usd == pytest.approx(30 * USUAL_COST * 2 / 3)
    assert findings(work(**switch, started_at=None), series(started_at=None))["price"].monthly_usd is None


def test_a_history_of_costs_and_models_is_enough_for_price():
    assert findings(run(1.0, model=OPUS), ordinary(model=SONNET))["price"].ratio == pytest.approx(5 / 3)
    assert judge([run(1.0, model=OPUS)], ordinary(model=SONNET)).runs[0].setup_unchecked == ["cache", "opening"]


def test_a_model_without_a_list_price_is_priced_by_what_was_paid():
    assert findings(work(model="ours-2", markup=2), series(model="ours-1"))["price"].ratio == pytest.approx(2)


def test_a_subagents_more_expensive_model_counts_by_its_share():
    def using(side_model):
        return {SONNET: ModelUse(500, 0.25), side_model: ModelUse(500, 0.2)}

    price = findings(work(models=using(OPUS)), series(models=using(HAIKU)))["price"]
    assert price.ratio == pytest.approx((3 + 5) / (3 + 1)) and OPUS in price.text


@pytest.mark.parametrize("every", [2, 5, 15])
def test_a_series_that_has_long_used_several_models_is_no_finding(every):
    history = [
        costly if n % every == 1 else each
        for n, (each, costly) in enumerate(zip(MIXED, series(model=OPUS), strict=True))
    ]
    assert "price" not in findings(work(model=OPUS), history) | findings(work(), history)


def test_one_earlier_episode_does_not_hide_the_next_switch():
    history = then(series(), *[work(model=OPUS)] * 8, *[work()] * 20)
    assert findings(work(model=OPUS), history)["price"].status == "fail"


def test_another_spelling_of_a_model_is_no_finding():
    assert findings(work(model=f"{SONNET}-20260217"), MIXED) == {}


@pytest.mark.parametrize(("before", "now"), [("prices", "prices"), ("agent", "prices"), ("list", "agent")])
def test_new_prices_of_ones_own_or_another_source_are_no_finding(before, now):
    settings = thresholds(f"prices: {{{SONNET}: {{input: 9, output: 45}}}}") if now == "prices" else None
    reports = in_turn(series(cost_source=before), *[work(markup=3, cost_source=now)] * 5, settings=settings)
    assert [each.setup for each in reports] == [[]] * 5


def test_ones_own_prices_decide_between_two_models():
    cheap = "{input: 2, output: 10, cache_read: 1, cache_write: 2}"
    expensive = "{input: 6, output: 30, cache_read: 3, cache_write: 6}"
    settings = thresholds(f"prices: {{{SONNET}: {cheap}, {OPUS}: {expensive}}}")
    assert findings(work(model=OPUS), MIXED, settings)["price"].ratio == pytest.approx(3)


def test_a_new_tier_fails_at_once_and_an_unexplained_price_only_warns():
    price = findings(work(markup=6, price_tier="fast"), MIXED)["price"]
    assert (price.status, price.ratio) == ("fail", pytest.approx(6)) and "`standard` to `fast`" in price.text
    assert [each.setup[0].status for each in in_turn(MIXED, *[work(markup=2)] * 4)] == ["warn"] * 4


def test_a_series_whose_runs_often_cost_more_than_their_tokens_is_no_finding():
    history = [
        structs.replace(each, cost_usd=each.cost_usd * 3) if n % 9 == 1 else each for n, each in enumerate(MIXED)
    ]
    assert findings(work(markup=3), history) == {}


@pytest.mark.parametrize("lost", [0.5, 1])
def test_a_broken_cache_is_priced_on_the_usual_work(lost):
    [(kind, cache)] = findings(work(lost=lost, agent_version="2.2.0"), series()).items()
    assert (kind, cache.status) == ("cache", "fail")
    assert cache.ratio == pytest.approx(work(lost=lost).cost_usd / USUAL_COST, rel=0.001)
    assert "agent version changed from `2.1.1` to `2.2.0`" in cache.text and "`2.1.1`" in cache.advice


def test_a_short_run_may_miss_the_cache_more():
    assert findings(work(calls=2), series(calls=40)) == {} == findings(work(calls=1), MIXED)
    reads_a_large_file = structs.replace(work(calls=2), cache_write_tokens=38_000)
    assert "cache" not in findings(reads_a_large_file, series(calls=40))
    assert "cache" in findings(work(calls=4, lost=1), MIXED)


def test_a_long_run_should_miss_the_cache_less():
    assert "cache" in findings(work(calls=100, lost=0.1), series())
    assert "cache" not in findings(work(calls=100), series())


def test_the_cache_is_not_judged_on_partial_figures():
    assert "cache" not in findings(work(lost=1, outcome="incomplete"), series())


def test_the_cache_is_judged_without_a_count_of_calls():
    history = [structs.replace(each, model_calls=None) for each in MIXED]
    assert findings(structs.replace(work(lost=1), model_calls=None), history)["cache"].status == "fail"


def test_a_cache_that_often_misses_is_no_finding_until_it_stays_broken():
    history = then(MIXED, *[work(lost=1), work(), work(), work(), work()] * 2)
    reports = in_turn(history, *[work(lost=1)] * 3)
    assert [any(each.kind == "cache" for each in report.setup) for report in reports] == [False, False, True]


def test_a_broken_cache_is_reported_until_it_is_the_more_common():
    reports = in_turn(series(60, spread=0.3), *[work(lost=1)] * 45)
    assert all("cache" in [each.kind for each in report.setup] for report in reports)


def test_a_larger_opening_names_what_is_new():
    new = {"mcp_servers": {"tickets": 40, "git": 3}, "loaded_tools": ["Bash", "Browser", "Read"]}
    [(kind, opening)] = findings(work(opening=45_000, **new), series(mcp_servers={"git": 3})).items()
    assert (kind, opening.ratio) == ("opening", pytest.approx(work(opening=45_000).cost_usd / USUAL_COST))
    assert all(word in opening.text for word in ("20,000 to 45,000", "MCP server `tickets`", "`Browser`"))
    assert "`git`" not in opening.text and "`Bash`" not in opening.text


def test_one_large_opening_never_fails_by_itself():
    assert findings(work(opening=200_000), MIXED)["opening"].status == "warn"
    assert findings(work(opening=200_000, pull_request=1, changes_setup=True), MIXED)["opening"].status == "fail"


def test_openings_that_vary_with_the_task_are_no_finding():
    chance = random.Random(1)
    history = [work(str(n), opening=round(30_000 * chance.lognormvariate(0, 0.5))) for n in range(40)]
    assert "opening" not in findings(work(opening=60_000), history)


def steady(levels, **fields):
    chance = random.Random(1)
    return [run(level * chance.lognormvariate(0, 0.02), f"{level}-{n}", **fields) for n, level in enumerate(levels)]


@pytest.mark.parametrize("before", [[1] * 30, [1] * 8 + [1.45] * 10 + [1] * 12, [1] * 10 + [1.45] * 15 + [1] * 5])
def test_a_step_is_said_by_its_third_run(before):
    history = steady(before, agent_version="1")
    reports = in_turn(history, *steady([1.3] * 3, agent_version="2"))
    assert [[each.kind for each in report.setup if each.status == "warn"] for report in reports] == [[], [], ["step"]]
    [step] = reports[-1].setup
    assert step.ratio == pytest.approx(1.3, abs=0.06) and "from `1` to `2`" in step.text


@pytest.mark.parametrize("levels", [[1.1] * 5, [9, 1, 1.3, 1.3], [1.3, 1.3, 1]])
def test_a_small_or_broken_rise_is_no_step(levels):
    *history, last = steady([1] * 30 + levels)
    assert findings(last, history) == {}


def test_a_step_never_fails_and_takes_a_noisy_series_noise_into_account():
    *history, last = steady([1] * 30 + [5] * 3)
    assert findings(last, history)["step"].status == "warn"
    *history, last = steady([0.6, 1, 1.6, 1] * 8 + [1.3] * 3)
    assert findings(last, history) == {}


def test_the_order_of_named_tasks_is_no_step():
    tasks = [run(cost, f"{cost}-{n}", task=str(cost)) for cost in (1, 2, 1, 2) for n in range(12)]
    assert findings(run(2, task="2"), tasks[:-9]) == {}


@pytest.mark.parametrize(
    ("cheaper", "history"),
    [
        (work(model=HAIKU), MIXED),
        (work(), series(lost=0.6)),
        (work(opening=5000), series()),
        (run(0.75), steady([1] * 30 + [0.75] * 2)),
    ],
)
def test_a_fall_takes_one_line(cheaper, history):
    report = judge([cheaper], history)
    [finding] = report.runs[0].setup
    assert (report.status, finding.status) == ("pass", "pass") and finding.ratio < 1
    assert f"- {finding.text}" in markdown.comment(report).splitlines()


@pytest.mark.parametrize(
    ("text", "statuses"),
    [
        ("setup: {fail_ratio: 1.7}", ["warn"]),
        ("setup: {fail_ratio: null}", ["warn"]),
        ("setup: {warn_ratio: 1.7, fail_ratio: 2}", ["pass"]),
        ("setup: {warn_ratio: null}", ["fail"]),
        ("setup:", ["fail"]),
        ("setup: null", []),
        ("series: {rev*: {setup: null}}", []),
        ("setup: {fail_ratio: 2}\nseries: {review: {setup: {fail_ratio: 1.6}}}", ["fail"]),
        ("method: classic", ["warn"]),
        ("metrics: {cost_usd: {fail_z: null}}", ["warn"]),
        ("metrics: {cost_usd: null}", ["warn"]),
        ("baseline: {min_runs: 41}", []),
    ],
)
def test_the_thresholds(text, statuses):
    assert [each.status for each in findings(work(model=OPUS), MIXED, thresholds(text)).values()] == statuses


@pytest.mark.parametrize(
    ("path", "tokens"),
    [
        ("claude/a_simple/stream.jsonl", 18_212),
        ("claude/b_subagent/projects", 17_414),
        ("claude/a_simple_json/result.json", None),
        ("claude/h_auth_error/stream.jsonl", None),
        ("codex/subagent/sessions", 10_400),
        ("codex/simple/exec.jsonl", None),
        ("gemini/router_subagent_json/chats", 9000),
        ("gemini/simple_stream/stream.jsonl", None),
        ("opencode/subagent/run.jsonl", 11_012),
    ],
)
def test_the_first_request_of_each_recording(path, tokens):
    assert [each.first_prompt_tokens for each in measure(RECORDINGS / path)] == [tokens]


def test_a_subagents_request_is_not_the_first_and_a_tier_is_recorded(tmp_path):
    records = [reply("a", usage(5), isSidechain=True, agentId="x"), reply("b", usage(1, 9, 20, 300, speed="fast"))]
    [measured] = measure(write_lines(tmp_path / "S.jsonl", records))
    assert (measured.first_prompt_tokens, measured.price_tier) == (321, "fast")


@pytest.mark.parametrize("form", ["k_mcp/stream.jsonl", "k_mcp/projects", "k_mcp_upfront/projects"])
def test_an_mcp_server_is_recorded_although_it_is_never_called(form):
    [measured] = measure(RECORDINGS / "claude" / form)
    assert measured.mcp_servers == {"tickets": 2} and "Bash" in measured.loaded_tools
    assert measure(RECORDINGS / "codex/mcp/sessions")[0].mcp_servers == {"tickets": 0}


def test_the_new_fields_survive_a_line_that_is_not_as_we_write_it():
    ours = work(loaded_tools=[str(n) for n in range(40)], mcp_servers={"a": 1}, changed_lines=5, changes_setup=True)
    ours = structs.replace(ours, setup_ratios={"price": 1.5}, price_tier="fast")
    assert decode(json.dumps(json.loads(encode(ours)) | {"a_later_field": 1})) == ours


def test_names_stay_text():
    hostile = work(opening=90_000, model=HOSTILE, markup=3, agent_version=HOSTILE, mcp_servers={HOSTILE: 1})
    report = judge([hostile], series())
    texts = [each.text + each.advice for each in report.runs[0].setup]
    assert len(texts) == 2 and "octocat" not in report.verdict
    assert all("octocat" in text and "octocat" not in "".join(text.split("``")[::2]) for text in texts)


figures = st.none() | st.sampled_from([0, 5e-324, 1, 2, 1e15]) | st.floats(0, 1e15)
names = ("cost_usd", "input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens", "model_calls")
odd_runs = st.builds(
    Run,
    id=st.uuids().map(str),
    model=st.sampled_from([None, SONNET, OPUS, "ours"]),
    pull_request=st.none() | st.integers(1, 9),
    changed_lines=st.none() | st.integers(0, 10**15),
    first_prompt_tokens=figures,
    **dict.fromkeys(names, figures),
)


@given(odd_runs, odd_runs, st.lists(odd_runs, max_size=4))
def test_no_figures_break_it(judged, usual, others):
    report = judge([judged], [structs.replace(usual, id=str(n), pull_request=None) for n in range(16)] + others)
    assert not any(word in markdown.comment(report).lower().split() for word in ("nan", "inf", "+inf%:", "+nan%"))
    assert all(each.ratio > 0 for each in report.runs[0].setup)


def test_a_cheaper_model_does_not_explain_a_run_that_did_nothing():
    assert judge([work(model=HAIKU)], series()).verdict == "Normal session"
    assert judge([work(model=HAIKU, calls=5)], series()).runs[0].metrics["cost_usd"].reason == "low"


def test_a_very_long_run_brings_no_news_of_the_cache():
    assert "cache" not in findings(structs.replace(work(), cache_write_tokens=12_000), series())
