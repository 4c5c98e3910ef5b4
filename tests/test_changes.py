"""A job's lasting changes in cost: found at their date and size, with their cause, and not found in noise."""

import random
from datetime import timedelta

import pytest

from ci_bench import Thresholds
from ci_bench.judging.changes import changes_in
from ci_bench.render.changes import in_words
from ci_bench.workflows.terms import terms_by_series
from tests.support.data import DAY, run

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
    return changes_in(runs, terms_by_series(Thresholds())(None))


@pytest.mark.parametrize(
    ("runs", "expected"),
    [
        (job((75, 1), (15, 2.2)), [(15, 2.2)]),
        (job((30, 1), (60, 3)), [(60, 3)]),
        (job((83, 1), (7, 3), a_day=20), [(7, 3)]),
        (job((83, 1), (7, 3), a_day=20, noise=1), [(7, 3)]),
        (job((60, 1), (30, 1.3), a_day=20, noise=0.3), [(30, 1.3)]),
        (job((87, 1), (3, 2)), [(3, 2)]),
        (job((40, 2), (50, 1)), [(50, 0.5)]),
        (job((40, 1), (20, 3), (30, 1)), [(50, 3), (30, 1 / 3)]),
        (job((30, 1), (30, 2), (30, 4)), [(60, 2), (30, 2)]),
        (job((45, 1), (45, 1.1), noise=0.01), []),
        (job((45, 1), (1, 50), (43, 1), (1, 50)), []),
        (job((60, 1), (30, 0.1, {"outcome": "error"})), []),
        (job((2, 1)), []),
        ([], []),
    ],
)
def test_the_days_ago_and_the_size(runs, expected):
    changes = found(runs)
    assert [(DAY - each.date) / timedelta(days=1) for each in changes] == pytest.approx(
        [d for d, _ in expected], abs=0.9
    )
    assert [each.ratio for each in changes] == pytest.approx([ratio for _, ratio in expected], rel=0.15)


@pytest.mark.parametrize(("a_day", "noise"), [(1, 0.1), (1, 1), (10, 0.4)])
def test_noise_alone_is_seldom_a_change(a_day, noise):
    assert sum(bool(found(job((90, 1), a_day=a_day, noise=noise, seed=seed))) for seed in range(100)) <= 1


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
        ({}, "no change in its set-up"),
    ],
)
def test_the_cause_is_named(fields, cause):
    [change] = found(job((75, 1), (15, 2.2, fields), noise=0.02))
    assert "2.2 times dearer on 10 December 2026" in in_words(change) and cause in in_words(change)


def test_a_new_model_is_found_where_the_costs_are_too_noisy_to_show_it():
    [change] = found(job((40, 1), (8, 1.67, {"model": "claude-opus-4-6"}), noise=1))
    assert in_words(change).startswith("The same work became 67% dearer on 17 December 2026.")
