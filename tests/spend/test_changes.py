"""A job's lasting changes in cost: found at their date and size, with their cause, and not found in noise."""

import random
from datetime import timedelta

import pytest

from ci_bench.check.baseline import build_context
from ci_bench.config.thresholds import Thresholds
from ci_bench.spend.change_wording import describe_cost_change, describe_size
from ci_bench.spend.changes import find_cost_changes
from tests.support.data import DAY, run, write_lines

SONNET = {
    "model": "claude-sonnet-4-6",
    "agent_version": "1.0",
    "input_tokens": 1000,
    "output_tokens": 2000,
    "cache_read_tokens": 180_000,
    "cache_write_tokens": 19_000,
    "model_calls": 10,
    "first_prompt_tokens": 12_000,
}


def job(*spells, a_day=1, noise=0.1, seed=1):
    """Each spell is its days, its usual cost, and the fields in which it differs. The last ends on DAY."""
    chance, runs = random.Random(seed), []
    start = DAY - timedelta(days=sum(days for days, *_ in spells))
    for days, cost, *fields in spells:
        for _ in range(days * a_day):
            own = SONNET | dict(*fields) | {"started_at": start + timedelta(days=len(runs) / a_day)}
            runs.append(run(cost * chance.lognormvariate(0, noise), str(len(runs)), **own))
    return runs


def found(runs):
    return find_cost_changes(runs, build_context(Thresholds(), None))


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (job((75, 1), (15, 2.2)), [(15, 2.2)]),
        (job((30, 1), (60, 3)), [(60, 3)]),
        (job((83, 1), (7, 3), a_day=20), [(7, 3)]),
        (job((83, 1), (7, 3), a_day=20, noise=1), [(7, 3)]),
        (job((60, 1), (30, 1.3), a_day=20, noise=0.3), [(30, 1.3)]),
        (job((87, 1), (3, 2)), [(3, 2)]),
        (job((85, 1), (5, 3), a_day=4, noise=0.3), [(5, 3)]),
        (job((40, 2), (50, 1)), [(50, 0.5)]),
        (job((40, 1), (20, 3), (30, 1)), [(50, 3), (30, 1 / 3)]),
        (job((30, 1), (30, 2), (30, 4)), [(60, 2), (30, 2)]),
        (job((45, 1), (45, 1.1), noise=0.01), []),
        (job((45, 1), (1, 50), (43, 1), (1, 50)), []),
        (job((60, 1), (4, 0.1, {"outcome": "error"}), (26, 1)), []),
        (job((3, 1), (1, 2), a_day=20), [(1, 2)]),
        (job((2, 1)), []),
        ([], []),
    ],
)
def test_the_days_ago_and_the_size(runs, expected):
    changes = found(runs)
    assert [(DAY - each.date) / timedelta(days=1) for each in changes] == pytest.approx(
        [d for d, _ in expected], abs=0.9
    )
    assert [each.size.ratio for each in changes] == pytest.approx([ratio for _, ratio in expected], rel=0.15)


@pytest.mark.parametrize(("a_day", "noise"), [(1, 0.1), (1, 1), pytest.param(10, 0.4, marks=pytest.mark.system)])
def test_noise_alone_is_seldom_a_change(a_day, noise):
    assert sum(bool(found(job((90, 1), a_day=a_day, noise=noise, seed=seed))) for seed in range(100)) <= 1


@pytest.mark.parametrize(("days", "ratio", "noise"), [(19, 2.2, 0.8), (49, 3, 1)])
def test_a_large_change_is_seldom_missed_in_a_noisy_job(days, ratio, noise):
    jobs = (job((105 - days, 1), (days, ratio), a_day=3, noise=noise, seed=seed) for seed in range(40))
    assert sum(any(abs((DAY - each.date).days - days) <= 4 for each in found(runs)) for runs in jobs) >= 30


def on_pull_requests(runs, seed):
    """Each has a size of its own, and a few pushes in a row."""
    chance, number, size = random.Random(seed), 0, 1
    for each in runs:
        if not number or chance.random() < 0.3:
            number, size = number + 1, chance.lognormvariate(0, 0.7)
        each.pull_request, each.cost_usd = number, each.cost_usd * size
        each.first_prompt_tokens = round(each.first_prompt_tokens * size)
    return runs


def test_a_large_pull_request_with_many_pushes_is_seldom_a_change():
    jobs = (on_pull_requests(job((90, 1), a_day=4, noise=0.2, seed=seed), seed) for seed in range(50))
    assert sum(bool(found(runs)) for runs in jobs) <= 2


@pytest.mark.parametrize("fields", [{}, {"model": "claude-opus-4-6"}])
def test_a_change_amid_a_pull_request_has_the_date_of_its_first_run(fields):
    runs = job((75, 1), (15, 3, fields), a_day=4)
    for index, each in enumerate(runs):
        each.pull_request = 1 + (index + 6) // 8
    assert [each.date for each in found(runs)] == [DAY - timedelta(days=15)]


@pytest.mark.parametrize("is_cheap", [lambda date: date.weekday() > 4, lambda date: date.hour < 8])
@pytest.mark.parametrize("days", range(28, 35))
def test_the_rhythm_of_a_week_or_a_day_is_no_change(is_cheap, days):
    runs = job((60, 1), (30, 2), a_day=12, noise=0.2)[: (60 + days - 7) * 12]
    for each in runs:
        each.cost_usd *= 0.4 if is_cheap(each.started_at) else 1
    assert [each.size.ratio for each in found(runs)] == [pytest.approx(2, rel=0.15)]


def test_a_job_that_became_more_expensive_by_failing():
    began, ended = found(job((60, 1), (15, 5, {"outcome": "error"}), (15, 2), noise=0.02))
    assert "On 25 November 2026, the mean run became 4.9 times as expensive" in describe_cost_change(began)
    assert "From then on, most of its runs" in describe_cost_change(began)
    assert "Until then, most of its runs failed" in describe_cost_change(ended)


def test_a_change_that_was_undone_says_when():
    rise, fall, later = found(job((40, 1), (10, 3), (20, 1), (20, 2)))
    assert "That ended on 15 November 2026, and cost about $" in describe_cost_change(rise)
    assert "ended" not in describe_cost_change(fall)
    assert [each.is_reversal for each in (rise, fall, later)] == [False, True, False]


def test_the_order_of_repeated_tasks_is_no_change():
    assert not found(job(*[(20, 1, {"task": "small"}), (20, 5, {"task": "large"})] * 2))


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"model": "claude-opus-4-6"}, "the model changed from `claude-sonnet-4-6` to `claude-opus-4-6`"),
        ({"model": "own-model"}, "to `own-model`"),
        ({"cache_read_tokens": 0, "input_tokens": 181_000}, "Cache hits fell from 90% to 0%"),
        ({"first_prompt_tokens": 40_000}, "grew from 12,000 to 40,000 tokens"),
        ({"price_tier": "fast"}, "the price tier changed from `standard` to `fast`"),
        ({"agent_version": "1.1"}, "the agent version changed from `1.0` to `1.1`"),
        ({}, "No change in the job's setup"),
    ],
)
def test_the_cause_is_named(fields, cause):
    [change] = found(job((75, 1), (15, 2.2, fields), noise=0.02))
    assert "On 10 December 2026, the mean run became 2.2 times as expensive" in describe_cost_change(change)
    assert cause in describe_cost_change(change)


def test_a_new_model_is_found_where_the_costs_are_too_noisy_to_show_it():
    [change] = found(job((40, 1), (8, 1.67, {"model": "claude-opus-4-6"}), noise=1))
    text = describe_cost_change(change)
    assert text.startswith("It is not clear how a change on 17 December 2026 affected the cost: the mean run went from")
    assert "(90% interval −" in text and "to `claude-opus-4-6`" in text and "67%" not in text
    assert not change.is_clear


def test_a_higher_priced_model_that_cut_the_bill_is_cheaper():
    [change] = found(job((60, 1), (30, 0.88, {"model": "claude-opus-4-6"}), noise=0))
    assert describe_size(change.size) == "12% cheaper (90% interval −12%)"


def test_the_size_is_that_of_the_mean_with_failed_runs_too():
    runs = job((60, 1), (30, 2), noise=0)
    for each in runs[65::10]:
        each.cost_usd, each.outcome = 7, "error"
    [change] = found(runs)
    assert describe_cost_change(change).startswith(
        "On 25 November 2026, the mean run became 2.5 times as expensive (90% interval 2.1× to 3.0×), "
        "from $1.00 to $2.50."
    )


@pytest.mark.parametrize("position", [0, 30, 59, 60, 75, 89])
@pytest.mark.parametrize("usd", [30, 100, 5000])
@pytest.mark.parametrize("fields", [{}, {"model": "claude-opus-4-6"}])
@pytest.mark.parametrize("ratio", [0.5, 1, 2])
def test_a_runaway_neither_makes_a_change_nor_turns_one_round(ratio, fields, usd, position):
    runs = job((60, 1), (30, ratio, fields), noise=0.02)
    runs[position].cost_usd = usd
    changes = found(runs)
    assert len(changes) == 1 if fields else len(changes) <= (ratio != 1)
    assert all((each.size.ratio - 1) * (ratio - 1) > 0 for each in changes if each.is_clear or not fields)


def test_a_step_too_small_to_report_does_not_cut_the_runs_before_a_change():
    [change] = found(job((30, 1), (30, 1.1), (30, 2.1), noise=0.001))
    assert change.size.ratio == pytest.approx(2, rel=0.01)


def test_a_new_model_has_not_ended_when_something_else_brings_the_cost_back():
    opus = {"model": "claude-opus-4-6"}
    switch, fall = found(job((30, 1), (30, 2, opus), (30, 1, opus)))
    assert not switch.ended_at and not fall.is_reversal
    switch, back = found(job((30, 1), (30, 2, opus), (30, 1)))
    assert switch.ended_at == back.date


def on_named_tasks(runs, seed):
    for index, each in enumerate(runs):
        each.task, each.cost_usd = f"task {index % 6}", each.cost_usd * (1 + index % 6)
    return runs


@pytest.mark.parametrize("arrange", [lambda runs, seed: runs, on_pull_requests, on_named_tasks])
def test_spend_gives_the_figures_of_compare(cli, tmp_path, arrange):
    runs = arrange(job((60, 1), (20, 3, {"model": "claude-opus-4-6"}), a_day=4, noise=0.3), 1)
    for each in [runs[0], *runs[7::20], runs[-1]]:
        each.cost_usd, each.outcome = each.cost_usd / 10, "error"
    runs[50].cost_usd = None
    runs[260].stopped_by = "guard"
    runs[270] = run(0, "failed at once", started_at=runs[270].started_at, outcome="error", task=runs[270].task)
    history = ("--baseline", write_lines(tmp_path / "history.jsonl", runs), "--json")

    [rise] = cli("spend", "--from", "2026-12-05", "--to", "2026-12-25", *history).json["rises"]
    [cause] = rise["causes"]
    cost = cli("compare", "--split-at", cause["started_at"], *history, status=1).json["cost"]
    assert (cause["ratio"], cause["ratio_low"], cause["ratio_high"]) == (cost["ratio"], cost["low"], cost["high"])
    assert f"from ${cost['before']:.2f} to ${cost['after']:.2f}" in cause["text"]
