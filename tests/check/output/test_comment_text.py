"""What a pull request's author reads."""

import re

import pytest
from msgspec import structs

from ci_bench.check.diff import ModelSwitch, SetupDiff
from ci_bench.check.judge import judge
from ci_bench.check.output import markdown, message
from tests.support.data import ordinary, run, thresholds
from tests.support.work import OPUS, series, then, work


def unfolded(report):
    return markdown.comment(report, message.accept_by_label("ok")).partition("<details>")[0]


def test_a_change_in_the_setup_has_a_monthly_figure_and_the_table_is_folded():
    report = judge([work(model=OPUS, pull_request=1, changes_setup=True)], series())
    assert "a month" in unfolded(report) and "|" not in unfolded(report)
    assert "| z-score |" in markdown.comment(report) and "<details>" not in markdown.summary(report)


def test_one_outlier_gets_no_monthly_figure():
    report = judge([work(calls=80, pull_request=1, changes_setup=False)], series())
    assert "a month" not in markdown.summary(report).lower()


def test_one_incident_has_one_figure():
    report = judge([work(lost=1, pull_request=1, changes_setup=False)], then(series(spread=0.2), *[work(lost=1)] * 3))
    assert [(each.kind, each.overlaps) for each in report.runs[0].setup] == [("cache", False), ("step", True)]
    assert len(set(re.findall(r"4\d\d%", markdown.comment(report)))) == 1


def test_cache_hits_have_one_figure_in_the_text_and_in_the_json():
    report = judge([work(calls=60, lost=0.6)], series(spread=0.3))
    [run] = report.runs
    texts = [run.setup[0].text, *(each.text for each in run.explanation.findings if each.kind == "cache")]
    assert len(texts) == 2 and len({re.search(r"from \d+% to \d+%", each)[0] for each in texts}) == 1
    assert markdown.summary(report).lower().count("cache hits fell") == 1


def test_added_instructions_that_the_run_shows_too_are_priced_once():
    diff = SetupDiff(setup_paths=["CLAUDE.md"], added_tokens=30_000, agent_is_known=True)
    report = judge([work(opening=52_000, pull_request=1, changes_setup=True)], series(), diffs={"review": diff})
    assert len(report.runs[0].setup) == 2 and markdown.comment(report).count("a month") == 1


def test_a_switch_that_both_the_diff_and_the_run_show_is_told_once():
    diff = SetupDiff(setup_paths=["a.yml"], model=ModelSwitch("sonnet", OPUS, "a.yml"))
    report = judge([work(model=OPUS, pull_request=1, changes_setup=True)], series(), diffs={"review": diff})
    assert len(report.runs[0].setup) == 2 and unfolded(report).count("a month") == 1


@pytest.mark.parametrize("others", [[], [run(1, "other")]])
def test_eight_times_the_usual_is_never_plain_normal(others):
    wide = [run(cost, f"{cost}-{n}") for n in range(6) for cost in (0.1, 1, 0.3, 9, 3)]
    report = judge([*others, run(8)], wide)
    assert report.status == "pass" and report.verdict.startswith("Normal session — 8.0× the usual cost")


def test_a_small_job_wide_rise_does_not_hide_eight_times_the_usual():
    wide = series(spread=1.3)
    report = judge([work(calls=80, model=OPUS, pull_request=1, changes_setup=False)], wide)
    assert re.fullmatch(
        r"Normal session — \d+\.\d× the usual cost.*; the job now .* 67% more per token .*", report.verdict
    )
    usual_work = judge([work(lost=1, pull_request=1, changes_setup=False)], series())
    assert "× the usual" not in usual_work.verdict


def test_the_total_counts_every_push_once():
    pushes = [work(pull_request=1, cost_usd=2, status="fail"), work(pull_request=1, cost_usd=1)]
    judged = work(pull_request=1, cost_usd=0.5)
    history = [*then(series(), *pushes, work(pull_request=2), work(pull_request=1, series="other")), judged]
    assert "has cost $3.50 in all, over 3 runs" in unfolded(judge([judged], history))
    unpriced = structs.replace(work("x", pull_request=1), cost_usd=None)
    assert "at least $3.50 in all, over 4 runs" in unfolded(judge([judged], [*history, unpriced]))


def test_the_arrow_agrees_with_the_headline():
    comment = markdown.comment(judge([run(1.5)], [*ordinary(), run(90, "runaway")]))
    assert "1.5× the usual" in comment and "| ▲ $1.5000 |" in comment


def test_tokens_are_cheaper_or_more_expensive_only_where_a_price_changed():
    longer = markdown.summary(judge([work(calls=80)], series()))
    assert "from a cheaper mix of tokens" in longer and "more expensive tokens" not in longer
    assert "more expensive tokens" in markdown.summary(judge([work(model=OPUS)], series()))


def test_low_complexity_alone_is_no_warning():
    history = [structs.replace(each, complexity=40 + n % 3) for n, each in enumerate(ordinary())]
    assert judge([run(complexity=2)], history).verdict == "Normal session"
    assert judge([run(complexity=2)], history, thresholds("method: classic")).status == "fail"


def test_only_a_comment_whose_problem_is_gone_is_resolved():
    said = ["(resolved)" in markdown.comment(judge([work(calls=n)], series()), resolved=True) for n in (20, 26, 80)]
    assert said == [True, False, False]


def test_the_same_switch_in_several_jobs_leads_with_the_largest_and_lists_them_all():
    sizes = {"small": 10, "large": 40, "medium": 20}
    history = [
        each for seed, (job, calls) in enumerate(sizes.items()) for each in series(series=job, calls=calls, seed=seed)
    ]
    history += [work(f"{job}-new", series=job, calls=calls, model=OPUS) for job, calls in sizes.items()]
    report = judge([work(job, series=job, calls=calls, model=OPUS) for job, calls in sizes.items()], history)
    assert "In `large`:" in unfolded(report) and "2 more findings" in unfolded(report)
    assert all(each.setup[0].what_it_costs in markdown.comment(report) for each in report.runs)


def test_a_failure_that_no_label_accepts_comes_first():
    report = judge(
        [work("outlier", calls=50), work("capped", calls=80)], series(), thresholds("metrics: {cost_usd: {max: 2}}")
    )
    assert report.verdict.startswith("Over the cap") and "The worst run is `capped`" in unfolded(report)
    assert "No label can accept" in unfolded(report) and "add the label" not in unfolded(report)


def test_an_outlier_that_a_setup_finding_explains_gets_its_advice():
    text = unfolded(judge([work(lost=1, pull_request=1)], series()))
    assert text.startswith("### ❌") and "Cache hits fell" in text and "prompt caching is on" in text


@pytest.mark.parametrize(
    ("settings", "reason"), [("strict: true", "`strict: true`"), ("metrics: {cost_usd: {max: 0.1}}", "a cap")]
)
def test_a_failure_that_is_not_enforced_says_so(settings, reason):
    text = markdown.comment(judge([work(outcome="error")], series(), thresholds(settings)), message.NOT_ENFORCED)
    assert reason in text and message.NOT_ENFORCED in text.partition("<details>")[0]


def test_a_drift_that_a_setup_finding_explains_is_not_told_twice():
    report = judge([work(model=OPUS)], then(series(60, spread=0.2), *series(20, spread=0.2, seed=2, model=OPUS)))
    assert report.runs[0].drift and report.runs[0].setup and "drift" not in markdown.summary(report)
