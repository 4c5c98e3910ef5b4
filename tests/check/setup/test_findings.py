"""The cause of a setup change, and which runs fail for it."""

import pytest
from msgspec import structs

from ci_bench.check.judge import judge
from ci_bench.check.label import Acceptance, runs_to_store
from ci_bench.core.run import CallStreak
from tests.support.data import thresholds
from tests.support.work import HAIKU, OPUS, findings, in_turn, series, then, work

STEADY = series()
LOOP = CallStreak("Bash", 9, 9)
CHANGES = pytest.mark.parametrize("change", [{"model": OPUS}, {"lost": 1}, {"opening": 70_000}], ids=str)


def unrelated(number, **change):
    return work(pull_request=number, changes_setup=False, **change)


@CHANGES
def test_a_pull_request_that_changes_the_setup_fails_and_stays_out_of_the_baseline(change):
    report = judge([work(pull_request=1, changes_setup=True, **change)], series(spread=1))
    [finding] = report.runs[0].setup
    assert (report.status, finding.blame) == ("fail", "this change") and report.verdict.startswith("Outlier")
    assert runs_to_store(report)[0].was_rejected


@CHANGES
def test_no_other_pull_request_is_ever_red_for_it(change):
    reports = in_turn(STEADY, *(unrelated(number, **change) for number in range(1, 60)))
    assert "fail" not in [each.status for each in reports]
    assert (reports[0].status, reports[0].metrics["cost_usd"].room) == ("warn", "setup")
    assert [each.setup[0].blame for each in reports[:2]] == ["job" if "model" in change else "unknown", "job"]


@pytest.mark.parametrize("change", [{"lost": 1}, {"opening": 70_000}, {"markup": 1.3}, {"model": HAIKU}], ids=str)
@pytest.mark.parametrize("on_pull_requests", [True, False])
def test_one_odd_run_is_this_run_only_until_a_second_confirms_it(change, on_pull_requests):
    runs = (unrelated(number, **change) if on_pull_requests else work(**change) for number in (1, 2))
    first, second = (each.setup[0] for each in in_turn(STEADY, *runs))
    assert (first.is_lasting, first.blame, first.monthly_usd, first.needs_alert) == (False, "unknown", None, False)
    assert (second.is_lasting, second.blame, second.status) == (True, "job", first.status) and second.monthly_usd


def test_one_odd_run_loosens_no_later_limit():
    assert in_turn(STEADY, unrelated(1, lost=1), unrelated(2), unrelated(3, calls=50))[-1].status == "fail"


@pytest.mark.parametrize("changes_setup", [None, True])
def test_a_higher_price_with_no_new_model_or_tier_never_fails_by_itself(changes_setup):
    numbers = [1, 2, 3] if changes_setup else [None] * 3
    runs = [work(markup=1.7, pull_request=number, changes_setup=changes_setup) for number in numbers]
    reports = in_turn(series(spread=1), *runs)
    last = "pass" if changes_setup else "warn"  # the second pull request has warned that it is job-wide
    assert [(each.status, each.setup[0].status) for each in reports] == [("warn", "warn")] * 2 + [(last, "warn")]
    assert judge([work(markup=1.7, price_tier="fast")], series(spread=1)).status == "fail"


@CHANGES
def test_its_raised_limit_hides_no_runaway(change):
    history = then(STEADY, *(unrelated(number, **change) for number in range(1, 3)))
    assert judge([unrelated(9, calls=60, **change)], history).status == "fail"


def test_a_later_pull_request_is_not_blamed_for_touching_the_setup():
    first, second = in_turn(STEADY, unrelated(1, model=OPUS), work(pull_request=2, changes_setup=True, model=OPUS))
    assert (first.status, second.status, second.setup[0].blame) == ("warn", "pass", "job")


def test_a_rejected_switch_lets_no_second_one_pass():
    switches = (work(pull_request=number, changes_setup=True, model=OPUS) for number in range(1, 6))
    assert [each.setup[0].status for each in in_turn(series(spread=1), *switches)] == ["fail"] * 5


def test_unknown_files_blame_nobody_but_loosen_nothing_until_another_change_has_met_it():
    first, second = in_turn(STEADY, work(pull_request=1, lost=1), work(pull_request=2, lost=1))
    assert (first.setup[0].status, first.setup[0].blame, first.status) == ("warn", "unknown", "fail")
    assert second.status == "warn"


@pytest.mark.parametrize("change", [{"model": OPUS}, {"lost": 1}], ids=str)
def test_a_run_on_no_pull_request_fails_until_three_share_the_setup(change):
    assert [each.status for each in in_turn(STEADY, *[work(**change)] * 5)] == ["fail"] * 3 + ["warn"] * 2


@pytest.mark.parametrize("runs_before_the_merge", [0, 12])
def test_what_was_accepted_is_no_alarm_afterwards(runs_before_the_merge):
    accepted = judge([work(pull_request=1, changes_setup=True, model=OPUS)], STEADY, acceptance=Acceptance())
    assert (accepted.status, accepted.verdict.startswith("Increase accepted")) == ("warn", True)
    history = then(STEADY, *runs_to_store(accepted), *[work()] * runs_before_the_merge)
    reports = in_turn(history, unrelated(2, model=OPUS), *[work(model=OPUS)] * 12)
    assert {each.status for each in reports if not each.drift} == {"pass"} and reports[-1].setup == []
    assert "accepted on pull request 1" in reports[0].setup[0].text


def test_an_accepted_outlier_accepts_no_setup():
    history = then(STEADY, work(pull_request=1, model=OPUS, accepted=True))
    assert findings(work(model=OPUS), history)["price"].status == "fail"


@pytest.mark.parametrize(
    ("figures", "status"), [({"setup_ratio": 1.6}, "warn"), ({"setup_ratio": 1.3}, "fail"), ({}, "fail")]
)
def test_the_label_covers_only_the_ratio_that_was_shown(figures, status):
    judged = work(pull_request=1, changes_setup=True, model=OPUS)
    assert judge([judged], STEADY, acceptance=Acceptance(figures)).status == status


def test_a_rise_that_other_pull_requests_share_fails_only_the_first():
    reports = in_turn(STEADY, *(unrelated(number, calls=32) for number in range(1, 8)), unrelated(9, calls=150))
    assert [each.status for each in reports] == ["fail", "warn", "warn"] + ["pass"] * 4 + ["fail"]
    assert "only warns" in reports[1].notes[0] and not reports[1].metrics["cost_usd"].over_limit


@pytest.mark.parametrize(
    ("earlier", "last"),
    [
        ([unrelated(2, calls=35)], unrelated(2, calls=35)),  # its own earlier push
        ([unrelated(1, calls=35, commit="a")], unrelated(2, calls=35, commit="a")),
        ([unrelated(1, calls=35), unrelated(3)], unrelated(2, calls=35)),
        ([unrelated(1, calls=35)], unrelated(2, calls=60)),
        ([unrelated(1, calls=35, same_result=LOOP)], unrelated(2, calls=35)),
        ([unrelated(1, calls=35)], unrelated(2, calls=35, same_result=LOOP)),
        ([work(pull_request=1, changes_setup=True, calls=35)], unrelated(2, calls=35)),
    ],
)
def test_what_does_not_show_a_shared_rise(earlier, last):
    assert in_turn(STEADY, *earlier, last)[-1].status == "fail"


def test_a_shared_rise_is_seen_in_the_latest_push_and_lifts_no_cap():
    runs = [*[unrelated(1)] * 5, unrelated(1, calls=35), unrelated(2, calls=35)]
    assert in_turn(STEADY, *runs)[-1].status == "warn"
    assert in_turn(STEADY, *runs, settings=thresholds("metrics: {cost_usd: {max: 0.8}}"))[-1].status == "fail"


def test_three_runaways_in_a_row_are_not():
    assert [each.status for each in in_turn(STEADY, *(unrelated(n, calls=150) for n in range(1, 5)))] == ["fail"] * 4


def test_classic_keeps_its_z_scores():
    report = judge([unrelated(1, model=OPUS)], series(spread=0.05), thresholds("method: classic"))
    assert (report.status, report.runs[0].setup[0].status) == ("fail", "warn")


def test_a_suite():
    def suite(**fields):
        runs = [structs.replace(each, started_at=None) for each in series(8, seed=2, pull_request=1, **fields)]
        return judge(runs, series(spread=0.05), suite=True)

    assert suite(model=OPUS, changes_setup=True).status == "fail"
    assert suite(model=OPUS, changes_setup=False).status == "warn"
    assert suite(model=OPUS, changes_setup=False, calls=30).status == "fail"
    one_broken = [work("a", lost=1), *series(8, seed=2, started_at=None)]
    assert judge(one_broken, series(spread=0.05), suite=True).status == "warn"


def test_a_label_accepts_only_its_own_kind_and_size():
    model = work(pull_request=1, model=OPUS, lost=1, accepted=True, setup_ratios={"price": 9})
    statuses = {
        kind: each.status for kind, each in findings(unrelated(2, model=OPUS, lost=1), then(STEADY, model)).items()
    }
    assert statuses == {"price": "pass", "cache": "warn"}
    grown = then(STEADY, work(pull_request=1, opening=60_000, accepted=True, setup_ratios={"opening": 1.7}))
    assert findings(unrelated(2, opening=60_000), grown)["opening"].status == "pass"
    assert findings(work(pull_request=2, changes_setup=True, opening=115_000), grown)["opening"].status == "fail"
    too_little = then(STEADY, work(pull_request=1, model=OPUS, accepted=True, setup_ratios={"price": 1.3}))
    assert findings(unrelated(2, model=OPUS), too_little)["price"].status == "warn"


def test_one_runs_oddity_does_not_raise_its_limit():
    assert [each.status for each in in_turn(STEADY, unrelated(1, markup=10), unrelated(2, markup=10))] == [
        "fail",
        "warn",
    ]
    with_the_task = [work(str(n), opening=(15_000, 20_000, 27_000)[n % 3]) for n in range(40)]
    [judged] = judge([unrelated(1, opening=180_000)], with_the_task).runs
    assert (judged.status, judged.setup[0].status, judged.setup[0].blame) == ("fail", "warn", "unknown")


@pytest.mark.parametrize("last", [{"calls": 100}, {"calls": 75, "same_result": CallStreak("Bash", 9, 9)}])
def test_a_step_raises_no_limit_for_a_runaway(last):
    assert in_turn(STEADY, unrelated(1, calls=75), unrelated(2, calls=75), unrelated(3, **last))[-1].status == "fail"


@pytest.mark.parametrize("place", [{}, {"pull_request": 1, "changes_setup": False}], ids=str)
@pytest.mark.parametrize(("calls", "status"), [(42, "pass"), (90, "fail")], ids=["within the range", "a runaway"])
def test_a_model_at_a_lower_price_may_need_more_tokens(place, calls, status):
    assert judge([work(model=HAIKU, calls=calls, **place)], series(spread=0.15)).status == status
