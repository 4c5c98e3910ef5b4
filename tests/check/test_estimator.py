"""The ratio of two bills, the change in success, and their intervals."""

import math
import random

import pytest

from ci_bench.check.estimator import _t_quantile, estimate_ratio, estimate_success
from tests.support.data import run


def costing(*costs, paired=True, **fields):
    return [run(cost, str(index), task=f"t{index}" if paired else None, **fields) for index, cost in enumerate(costs)]


def passing(pattern, *, paired=True, repeats=1):
    """`pattern` has a `+` for each task that passes."""
    return [
        run(task=f"t{index}" if paired else None, passed=mark == "+")
        for index, mark in enumerate(pattern)
        for _ in range(repeats)
    ]


@pytest.mark.parametrize(("freedom", "tabled"), [(1, 6.314), (2, 2.920), (3, 2.353), (10, 1.812), (120, 1.658)])
def test_the_t_quantile_is_that_of_the_tables(freedom, tabled):
    assert _t_quantile(freedom) == pytest.approx(tabled, rel=0.005)


def test_the_ratio_follows_the_bill_and_not_the_typical_task():
    assert estimate_ratio(costing(1, 1, 1, 10), costing(0.5, 0.5, 0.5, 24.5)).ratio == pytest.approx(2)


def test_a_paired_interval_worked_out_by_hand():
    found = estimate_ratio(costing(1, 2, 3), costing(3, 2, 7))
    logs = [math.log(9 / 5), math.log(10 / 4), math.log(5 / 3)]
    error = math.sqrt(2 / 3 * sum((each - sum(logs) / 3) ** 2 for each in logs))
    margin = math.exp(_t_quantile(2**2 / (25 + 36 + 169) * 144 - 1) * error)  # the shares are 5, 6 and 13 twelfths
    assert (found.paired, found.low, found.high) == (True, pytest.approx(2 / margin), pytest.approx(2 * margin))


def test_repeats_are_averaged_and_do_not_narrow_the_interval():
    before, after = costing(1, 2, 3, 4), costing(3, 2, 7, 4)
    once, repeated = estimate_ratio(before, after), estimate_ratio(before * 5, after + after[:1] * 9)
    assert (repeated.ratio, repeated.low) == pytest.approx((once.ratio, once.low))


def test_the_pushes_of_a_pull_request_do_not_narrow_it_either():
    before, after = ([run(cost, pull_request=cost) for cost in costs] for costs in ((1, 2, 3, 4), (5, 6, 7, 9)))
    assert estimate_ratio(before * 5, after * 5).low == pytest.approx(estimate_ratio(before, after).low)


@pytest.mark.parametrize("paired", [True, False])
def test_the_interval_covers_the_true_ratio_nine_times_in_ten(paired):
    chance, covered = random.Random(1), 0
    for _ in range(400):
        sizes = [chance.lognormvariate(0, 0.6) for _ in range(40)]
        before = costing(*(size * chance.lognormvariate(0, 0.3) for size in sizes[:20]), paired=paired)
        later = sizes[:20] if paired else sizes[20:]
        after = costing(*(1.4 * size * chance.lognormvariate(0, 0.3) for size in later), paired=paired)
        found = estimate_ratio(before, after)
        covered += found.low <= 1.4 <= found.high
    assert 0.86 <= covered / 400 <= 0.95


def test_one_shared_task_is_compared_run_by_run():
    before = [run(cost, task="nightly") for cost in (1, 1.1, 0.9)] + [run(50, task="other")]
    found = estimate_ratio(before, [run(cost, task="nightly") for cost in (2, 2.2, 1.8)])
    assert 1.5 < found.low < found.ratio == pytest.approx(2)


def test_a_few_shared_tasks_among_many_do_not_replace_the_rest():
    after = costing(1, 1) + costing(*[4] * 8, paired=False)
    found = estimate_ratio(costing(*[1] * 10), after)
    assert (found.paired, found.ratio) == (False, pytest.approx(3.4))


def test_an_unpriced_run_takes_its_partner_out_and_a_free_failure_counts():
    assert estimate_ratio(costing(1, 1, 100), costing(2, 2, None)).ratio == 2
    assert estimate_ratio(costing(1, 1, 1), costing(3, 3, 0, outcome="error")).ratio == 2
    assert estimate_ratio(costing(1, 1), costing(None, None)) is None


def test_one_run_or_one_amount_gives_no_interval():
    assert estimate_ratio(costing(1), costing(2)).low is None
    assert estimate_ratio(costing(1, 1), costing(2, 0, outcome="error")).low is None
    assert estimate_ratio(costing(1, 1), costing(0, 0, outcome="error")).ratio == 0


@pytest.mark.parametrize(
    ("before", "after", "repeats", "fell"),
    [
        ("+" * 20, "-" * 5 + "+" * 15, 1, True),  # 1 in 32 by chance
        ("+" * 20, "-" * 4 + "+" * 16, 1, False),  # 1 in 16
        ("+" * 19 + "-", "-" * 5 + "+" * 15, 1, False),
        ("+" * 20, "--" + "+" * 18, 10, False),  # repeats of two tasks are still two tasks
        ("++++", "----", 1, False),
        ("+++", "--+", 4, True),
        ("-" * 20, "+" * 20, 1, False),
    ],
)
def test_whether_success_clearly_fell_on_paired_tasks(before, after, repeats, fell):
    found = estimate_success(passing(before, repeats=repeats), passing(after, repeats=repeats))
    assert found.fell == fell and (found.high <= 0 if fell else found.high >= 0)
    assert (found.before, found.after) == (before.count("+") / len(before), after.count("+") / len(after))


@pytest.mark.parametrize(
    ("after", "fell"), [("-" * 8 + "+" * 4, True), ("--" + "+" * 10, True), ("-" + "+" * 11, False)]
)
def test_whether_it_fell_without_pairs(after, fell):
    assert estimate_success(passing("+" * 60, paired=False), passing(after, paired=False)).fell == fell


def test_more_repeats_on_one_side_do_not_make_success_look_fallen():
    """With five runs against one, most hard tasks seem to fall a little, and a few to rise a lot."""
    chance = random.Random(1)

    def side(repeats):
        return [run(task=f"t{index}", passed=chance.random() < 0.25) for index in range(20) for _ in range(repeats)]

    assert sum(estimate_success(side(5), side(1)).fell for _ in range(300)) <= 15


def test_tasks_that_all_pass_do_not_prove_that_nothing_changed():
    found = estimate_success(passing("+" * 20), passing("+" * 20))
    assert -0.2 < found.low < -0.05 and found.high == pytest.approx(-found.low)


def test_passed_overrules_how_a_run_ended():
    runs = [run(outcome="max_turns", passed=True), run(outcome="ok", passed=False), run(outcome="ok")]
    runs += [run(outcome=outcome) for outcome in ("error", "max_turns", "incomplete")]
    assert [each.succeeded for each in runs] == [True, False, True, False, False, False]


def test_runs_that_do_not_say_how_they_ended_have_no_rate():
    found = estimate_success(costing(1, 1), passing("+-"))
    assert (found.before, found.after, found.low, found.fell) == (None, 0.5, None, False)


def test_beginning_to_record_passed_is_no_fall_but_not_finishing_is():
    before = costing(*[1] * 20, outcome="ok")
    assert not estimate_success(before, passing("-" * 8 + "+" * 12)).fell
    assert estimate_success(before, costing(*[1] * 20, outcome="max_turns", passed=False)).fell


def test_a_few_early_runs_with_passed_do_not_make_the_unchecked_ones_a_standard():
    unchecked = costing(*[1] * 60, paired=False, outcome="ok")
    assert not estimate_success(unchecked + passing("+-" * 2, paired=False), passing("+-" * 15, paired=False)).fell
    assert estimate_success(unchecked + passing("+" * 20, paired=False), passing("+-" * 15, paired=False)).fell


def test_fewer_finishing_than_passed_before_is_a_fall():
    after = costing(*[1] * 8, outcome="max_turns") + costing(*[1] * 20, outcome="ok")[8:]
    assert estimate_success(passing("+" * 20), after).fell


def test_unfinished_runs_count_against_runs_that_record_no_ending():
    after = costing(*[1] * 8, paired=False, outcome="max_turns") + costing(*[1] * 4, paired=False, outcome="ok")
    found = estimate_success(costing(*[1] * 60, paired=False), after)
    assert (found.before, found.fell) == (1, True)
    assert estimate_success(after, costing(*[1] * 60, paired=False)).after is None
