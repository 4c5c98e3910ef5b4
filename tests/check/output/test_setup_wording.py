"""What a report claims about a setup change: only what is known, and the rest as a range or as unknown."""

from xml.etree import ElementTree

import pytest
from msgspec import structs

from ci_bench.check.diff import ModelSwitch, SetupDiff
from ci_bench.check.judge import judge
from ci_bench.check.output import junit, markdown
from ci_bench.check.output.verdict import diff_verdict, run_verdict, verdict_with_other_jobs
from ci_bench.check.pace import month_before
from ci_bench.check.prices import PriceList
from ci_bench.check.report import Report, job_wide_kinds, needs_author_attention
from ci_bench.check.setup.comparison import Differences, SetupChange, Split
from ci_bench.check.setup.descriptions import describe_change, describe_diff
from ci_bench.check.setup.repricing import bill_range, price_diff
from ci_bench.core.figures import format_usd
from ci_bench.core.run import ModelUse
from tests.support.work import HAIKU, NOW, OPUS, SONNET, series, then, work

RUNS = series()
MONTH = month_before(NOW, RUNS)


def switch(after, before=SONNET):
    return ModelSwitch(before, after, "a.yml")


def price(runs=RUNS, **changes):
    return price_diff(SetupDiff(setup_paths=["a.yml"], **changes), runs, PriceList({}, NOW))


def diff_finding(job="review", status="fail", **changes):
    return describe_diff(price(**changes), job, MONTH, status=status, accepted=False)


def job_finding(job, usd_per_month, ratio, status="fail"):
    figures = {"ratio": ratio, "ratio_low": ratio, "ratio_high": ratio, "usd_per_month": usd_per_month}
    return structs.replace(diff_finding(job, status, added_tokens=5000), **figures)


def report_with_cache_finding(*, blame, is_lasting, status="warn"):
    change = SetupChange(
        kind="cache",
        ratio=1.6,
        before=0.95,
        after=0.7,
        split=Split(RUNS, []),
        differences=Differences(),
        factors={},
        is_confirmed=is_lasting,
    )
    finding = describe_change(change, MONTH, status=status, blame=blame, accepted=False, files=[], overlaps=False)
    report = judge([work()], RUNS)
    [run] = report.runs
    run.setup, run.status, report.status = [finding], status, status
    report.verdict = run.verdict = run_verdict(run)
    return report


def all_text(report):
    texts = markdown.summary(report), markdown.comment(report), junit.junit(report).decode()
    return "\n".join(texts).lower()


@pytest.mark.parametrize(
    ("price_ratio", "expected"), [(4, (1.4, 5.4)), (1, (1 / 1.8, 1.8)), (1 / 4, (1 / 5.4, 1 / 1.4)), (0, (0, 0))]
)
def test_the_range_of_a_bill(price_ratio, expected):
    assert bill_range(price_ratio) == pytest.approx(expected)


def test_the_range_rises_with_the_price_and_spans_at_most_four_times():
    lows, highs = zip(*(bill_range(1.03**step) for step in range(-80, 80)), strict=True)
    assert (list(lows), list(highs)) == (sorted(lows), sorted(highs))
    assert all(3 * low < high <= 4 * low for low, high in zip(lows, highs, strict=True))


@pytest.mark.parametrize(
    ("model", "per_token", "bill"),
    [
        (OPUS, "67% more", "−42% to +125%"),
        (HAIKU, "67% less", "−75% to −5%"),
        ("claude-sonnet-4-5", "the same", "−44% to +80%"),
    ],
)
def test_a_switch_in_a_diff_gives_the_price_a_range_and_how_to_measure(model, per_token, bill):
    finding = diff_finding(model=switch(model))
    for text in (finding.text, diff_verdict([finding], no_agent_ran=False)):
        assert f"costs {per_token} per token" in text and bill in text and "every run" not in text
    low, high = (format_usd(MONTH.usd * (end - 1), signed=True) for end in bill_range(finding.ratio))
    assert f"{low} to {high} a month" in finding.text
    assert "`ci-bench trial`" in finding.text and "Keep" not in finding.advice


@pytest.mark.parametrize("name", ["sonnet[1m]", f"{SONNET}-20260217", f"anthropic/{SONNET}"])
def test_another_name_for_the_same_model_is_no_change(name):
    finding = diff_finding(status="pass", model=switch(name, before="sonnet"))
    assert (finding.ratio, finding.ratio_low, finding.ratio_high, finding.price_ratio) == (1, 1, 1, None)


def test_only_the_switched_share_gets_the_range():
    cost = work().cost_usd
    runs = series(models={SONNET: ModelUse(cost_usd=cost * 0.75), HAIKU: ModelUse(cost_usd=cost * 0.25)})
    priced = price(runs, model=switch(OPUS))
    assert priced.price_ratio == pytest.approx(5 / 3)
    assert priced.bill_range == pytest.approx([0.25 + 0.75 * end for end in bill_range(5 / 3)])


def test_added_tokens_scale_the_range():
    tokens, both = price(added_tokens=6200), price(added_tokens=6200, model=switch(OPUS))
    assert tokens.bill_range == (tokens.ratio, tokens.ratio)
    assert both.bill_range == pytest.approx([tokens.ratio * end for end in bill_range(5 / 3)])


@pytest.mark.parametrize(
    "unknown", [{"model": switch("next-years-model")}, {"may_switch_model": True, "unpriced_paths": ["a.yml"]}]
)
def test_tokens_beside_an_unknown_model_give_no_figure_for_the_bill(unknown):
    finding = diff_finding(added_tokens=6200, **unknown)
    assert finding.ratio > 1 and (finding.ratio_low, finding.ratio_high) == (None, None)
    assert "a month" not in finding.text and "(+12% in cost)" in finding.text
    assert "alters the setup at an unknown cost" in diff_verdict([finding], no_agent_ran=False)


def test_a_cheaper_model_in_the_runs_is_no_saving_until_it_is_measured():
    first = judge([work(model=HAIKU)], RUNS)
    [finding] = first.runs[0].setup
    assert (finding.ratio_low, finding.ratio_high) == pytest.approx(bill_range(1 / 3))
    assert "good news" not in all_text(first) and "cost and success with `ci-bench trial`" in finding.text
    history = then(RUNS, *[work(model=HAIKU)] * 4)
    later = judge([work(model=HAIKU)], history).runs[0].setup[0]
    assert f"`ci-bench compare --split-at {history[-4].date:%Y-%m-%d}`" in later.text


@pytest.mark.parametrize("status", ["warn", "fail"])
def test_one_odd_run_is_described_as_that(status):
    report = report_with_cache_finding(blame="unknown", is_lasting=False, status=status)
    [finding] = report.runs[0].setup
    assert finding.monthly_usd is None and job_wide_kinds(report) == []
    assert "this run only" in report.verdict and "this run only" in finding.text
    assert not any(claim in all_text(report) for claim in ("a month", "job-wide", "every run", "later runs"))


@pytest.mark.parametrize("status", ["warn", "fail"])
def test_an_unknown_cause_is_called_unknown(status):
    report = report_with_cache_finding(blame="unknown", is_lasting=True, status=status)
    assert "unknown" in report.verdict and needs_author_attention(report) == (status == "fail")
    assert not any(claim in all_text(report) for claim in ("job-wide", "the job's setup", "is not the cause"))


def test_a_failed_finding_and_the_outlier_that_it_makes_have_one_cause():
    report = judge([work(lost=0.5)], RUNS)
    assert report.runs[0].metrics["cost_usd"].over_limit and markdown.summary(report).count("he cause") == 1


def test_several_jobs_are_added_up_by_their_dollars():
    findings = [job_finding("small", 100, 1.97), job_finding("large", 300, 1.14, "pass")]
    total = "Outlier — the bill of 2 jobs is likely to change by +35%, about +$139.00 a month"
    assert diff_verdict(findings, no_agent_ran=False) == total
    for unpriced in (job_finding("new", None, 3), job_finding("odd", 900, None)):
        assert diff_verdict([*findings, unpriced], no_agent_ran=False) == f"{total}; 1 more job could not be priced"
    comment = markdown.comment(Report(status="fail", verdict=total, runs=[], setup=findings))
    assert "`small`" in comment and "`large`" in comment


@pytest.mark.parametrize(
    ("run", "status", "start"),
    [
        (work(), "fail", "Outlier — in another job, this change makes a run cost 97% more"),
        (work(), "warn", "Normal session — in another job"),
        (work(calls=80), "fail", "Outlier — driven by"),
    ],
)
def test_another_jobs_finding_is_shown_beside_a_run(run, status, start):
    report = judge([run], RUNS)
    report.setup = [finding := job_finding("nightly", 100, 1.97, status)]
    verdict = verdict_with_other_jobs(report)
    assert verdict.startswith(start) and "97% more" in verdict
    report.status = status
    assert all(finding.what_changed in render(report) for render in (markdown.summary, markdown.comment))
    case = ElementTree.fromstring(junit.junit(report)).find(".//testcase[@name='setup diff']")
    assert (case.find("failure") is not None) == (status == "fail")


def test_a_schedule_changes_the_bill_and_not_a_run():
    priced, finding = price(runs_ratio=24), diff_finding(runs_ratio=24)
    assert (priced.ratio, priced.run_ratio, priced.bill_range) == (24, None, (24, 24))
    assert finding.monthly_usd == pytest.approx(23 * MONTH.usd)
    for text in (finding.text, diff_verdict([finding], no_agent_ran=False)):
        assert "24 times as often" in text and "every run" not in text and "a run cost" not in text
    both = price(runs_ratio=24, model=switch(OPUS))
    assert (both.ratio, both.run_ratio) == pytest.approx((40, 5 / 3))


def test_another_trigger_is_named_and_not_priced():
    finding = diff_finding(status="pass", changed_triggers=["push"])
    assert finding.ratio is None and "cannot price how often it runs, after the change to `push`" in finding.text


@pytest.mark.parametrize("place", [{}, {"pull_request": 1, "changes_setup": False}], ids=str)
@pytest.mark.parametrize("change", [{"model": OPUS}, {"markup": 2, "price_tier": "fast"}], ids=str)
def test_one_run_at_a_higher_price_has_no_monthly_figure(change, place):
    report = judge([work(**change, **place)], RUNS)
    assert report.status == ("warn" if place else "fail") and report.runs[0].setup[0].monthly_usd is None
    assert not any(claim in all_text(report) for claim in ("a month", "later runs"))
    assert "a month" in all_text(judge([work(**change)], then(RUNS, work(**change))))


def test_both_ends_of_a_switchs_range_are_shares_of_the_same_month():
    finding = judge([work(model=OPUS)], then(RUNS, *[work(model=OPUS)] * 2)).runs[0].setup[0]
    usual_month = finding.monthly_usd / (finding.ratio - 1)
    low, high = (format_usd(usual_month * (end - 1), signed=True) for end in bill_range(5 / 3))
    assert f"about {low} to {high} a month" in finding.text


def test_fewer_cache_hits_in_short_runs_are_not_called_more_expensive_runs():
    short = work(lost=0.3, calls=10)  # at about the usual cost
    assert judge([short], then(RUNS, short)).verdict.startswith("Outlier — the same work now costs")


def test_a_second_expensive_run_in_a_row_is_not_called_a_one_off():
    assert "this one run's work" in all_text(judge([work(calls=40)], RUNS))
    assert "this one run's work" not in all_text(judge([work(calls=40)], then(RUNS, work(calls=40))))


def test_the_model_in_use_gets_no_figures():
    assert diff_finding(model=switch(SONNET, before=None)).text.endswith("the model that it uses already.")


def test_a_run_that_did_not_pass_says_so():
    report = judge([work(model=HAIKU, passed=False)], RUNS)
    assert (report.status, report.verdict) == ("pass", "Normal session — the agent's work did not pass your test")


@pytest.mark.parametrize(("unfinished", "status"), [(8, "warn"), (1, "pass")])
def test_a_fall_in_success_warns_even_outside_a_suite(unfinished, status):
    runs = [work(f"run-{n}", model=HAIKU, outcome="max_turns" if n < unfinished else "ok") for n in range(12)]
    report = judge(runs, series(60, outcome="ok"))
    assert report.status == status and report.verdict.startswith("Success fell") == (status == "warn")


def test_the_total_takes_the_place_of_the_runs_own_job_in_the_verdict():
    report = judge([work(pull_request=1)], RUNS, diffs={"review": SetupDiff(model=switch(OPUS))})
    report.setup = [job_finding("nightly", 100, 1.14, "pass")]
    assert verdict_with_other_jobs(report).startswith("Outlier — the bill of 2 jobs is likely to change by")
