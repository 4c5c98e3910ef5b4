"""The runs that follow the merge of an accepted diff."""

import random

import pytest
from msgspec import structs

from ci_bench.check.baseline import build_pool
from ci_bench.check.diff import ModelSwitch, SetupDiff
from ci_bench.check.judge import judge
from ci_bench.check.prices import PriceList
from ci_bench.check.setup.accepted import effect_on_run
from ci_bench.check.setup.repricing import bill_range, price_diff
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.run import DiffEffect, Run
from ci_bench.guard.prepare import learned_limits
from ci_bench.history.ledger import plan_changes
from ci_bench.history.run_lines import decode, encode
from tests.support.work import HAIKU, NOW, OPUS, in_turn, series, then, work

SWITCH = DiffEffect(ratio=1.67, low=0.58, high=2.25, model=OPUS, pull_request=1)
GROWTH = DiffEffect(ratio=1.7, low=1.7, high=1.7, added_tokens=40_000, pull_request=1)


def accepted(effect, **fields):
    *history, latest = series(spread=0.03, **fields)
    return [*history, latest.with_accepted_diffs([effect])]


def assert_quiet(reports):
    assert [(index, each.verdict) for index, each in enumerate(reports) if each.status != "pass"] == []


@pytest.mark.parametrize("calls", [7, 20, 25], ids=["bottom of the range", "same tokens", "top of the range"])
@pytest.mark.parametrize("runs_before_the_merge", [0, 12])
def test_an_accepted_switch_is_green_anywhere_in_its_range(calls, runs_before_the_merge):
    history = then(accepted(SWITCH), *[work()] * runs_before_the_merge)
    reports = in_turn(history, *[work(model=OPUS, calls=calls)] * 70)
    assert_quiet(reports)
    assert "accepted on pull request 1" in reports[0].setup[0].text


@pytest.mark.parametrize("fields", [{}, {"first_prompt_tokens": None}], ids=["measured", "not recorded"])
def test_accepted_instructions_are_green(fields):
    history = then(accepted(GROWTH, **fields), *[work(**fields)] * 12)
    assert_quiet(in_turn(history, *[work(opening=60_000, **fields)] * 50))


def test_a_history_that_names_no_model():
    def unnamed(run):
        return structs.replace(run, model=None)

    history = list(map(unnamed, then(accepted(SWITCH), *[work()] * 12)))
    assert_quiet(in_turn(history, *[unnamed(work(model=OPUS))] * 40))


@pytest.mark.parametrize(
    ("effect", "run"),
    [
        (SWITCH, work(model="claude-opus-4-5", markup=5 / 3)),
        (structs.replace(SWITCH, model="opus"), work(model="claude-opus-4-1", markup=5)),
        (SWITCH, work(model=OPUS, calls=60)),
        (SWITCH, work(model=OPUS, lost=1)),
        (SWITCH, work(calls=35)),
        (SWITCH, work(model=OPUS, pull_request=1, changes_setup=True)),  # the label decides on its own pull request
        (GROWTH, work(model=OPUS)),
        (GROWTH, work(opening=140_000)),
    ],
)
def test_it_covers_nothing_else(effect, run):
    assert judge([run], accepted(effect)).status == "fail"


def test_a_further_rise_shows_once_the_switch_is_measured_even_within_the_range():
    history = then(accepted(SWITCH), *[work(model=OPUS, calls=12)] * 25)
    reports = in_turn(history, *[work(model=OPUS, calls=22)] * 20)
    assert [each.status for each in reports[2].setup if each.kind == "step"] == ["warn"]
    assert any(each.ratio > 1 for each in reports[-1].drift)


def test_a_bill_beyond_the_range_is_a_step_and_then_drift():
    reports = in_turn(accepted(SWITCH), *[work(model=OPUS, calls=31)] * 25)
    assert "step" in [each.kind for each in reports[2].setup] and reports[-1].drift


@pytest.mark.parametrize("fields", [{}, {"started_at": None}, {"has_agent_id": False}, {"equal_row": 2}], ids=str)
def test_marking_any_stored_run_adds_none(fields):
    stored = structs.replace(work(), **{"has_agent_id": False} | fields)
    marked = stored.with_accepted_diffs([SWITCH])
    assert plan_changes([stored], [marked])[:2] == ({0: marked}, [])
    assert decode(encode(marked).replace("{", '{"from_a_later_release":1,', 1)) == marked


@pytest.mark.parametrize("seed", [3, 4])
def test_noise_at_the_top_of_the_range_is_no_step(seed):
    chance = random.Random(seed)
    *history, latest = series(60, spread=0.25)
    runs = [work(model=OPUS, calls=round(26 * chance.lognormvariate(0, 0.25))) for _ in range(14)]
    reports = in_turn([*history, latest.with_accepted_diffs([SWITCH])], *runs)
    assert not any(finding.needs_alert for each in reports for finding in each.setup)


@pytest.mark.parametrize(("calls", "status"), [(25, "pass"), (40, "fail")])
def test_a_suite_passes_within_the_range(calls, status):
    runs = [work(f"task-{index}", model=OPUS, calls=calls - index % 2) for index in range(12)]
    assert judge(runs, accepted(SWITCH), suite=True).status == status


def test_the_guard_allows_for_the_top_of_the_range():
    def stop_limit(history):
        rules, upcoming = Thresholds().rules(), Run(id="upcoming", series="review")
        return learned_limits(upcoming, build_pool(history, rules).earlier_runs(upcoming, NOW), rules).usd.value

    *history, latest = series(spread=0.5)
    with_it = stop_limit([*history, latest.with_accepted_diffs([SWITCH])])
    assert with_it == pytest.approx(SWITCH.high * stop_limit([*history, latest]), rel=0.02)


def test_what_is_stored_has_the_alias_and_leaves_out_the_schedule():
    diff = SetupDiff(model=ModelSwitch(HAIKU, "opus", "a.yml"), runs_ratio=24)
    effect = effect_on_run(price_diff(diff, series(model=HAIKU), PriceList({}, NOW)))
    assert effect.model == "opus" and (effect.low, effect.high) == pytest.approx(bill_range(effect.ratio))
