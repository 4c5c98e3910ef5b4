"""`compare`: its verdict, its notes and its outputs."""

import random
import re
from datetime import UTC, datetime, timedelta
from pathlib import Path
from xml.etree import ElementTree

import pytest
from msgspec import structs

from ci_bench.compare import output
from ci_bench.compare.comparison import compare
from ci_bench.config.thresholds import SetupRule
from ci_bench.history.run_lines import encode
from tests.support.data import final, run, write_lines


def tasks(factor=1.0, count=20, *, noise=0.1, seed=1, failures=0, **fields):
    chance = random.Random(seed)
    return [
        run(
            factor * (1 + index % 5) * chance.lognormvariate(0, noise),
            f"{seed}-{index}",
            **{"task": f"t{index}", "passed": index >= failures, **fields},
        )
        for index in range(count)
    ]


def judged(after, before=None, **options):
    return compare(before or tasks(seed=2), after, SetupRule(), **options)


def save(name, runs):
    Path(name).write_text("".join(f"{encode(each)}\n" for each in runs), encoding="utf-8")
    return name


def daily(factors, series="review"):
    """One run a day that costs each factor in dollars, the last of them an hour ago."""
    end = datetime.now(UTC) - timedelta(hours=1)
    return [
        run(factor, f"{series}-{index}", series=series, started_at=end - timedelta(days=len(factors) - 1 - index))
        for index, factor in enumerate(factors)
    ]


@pytest.mark.parametrize(
    ("after", "status", "opening"),
    [
        (tasks(2), "fail", "Cost rose — a run costs "),
        (tasks(1.3), "warn", "Cost rose —"),
        (tasks(1.12), "pass", "Cost rose slightly"),
        (tasks(1), "pass", "No clear change"),
        (tasks(0.6), "pass", "Cost fell"),
        (tasks(0.3, failures=10), "fail", "Success fell — 100% passed before, 50% after; a run costs"),
        (tasks(0.3, failures=2), "pass", "Cost fell"),
        (tasks(1.6, count=3, noise=1), "warn", "Inconclusive"),
        (tasks(0.3, count=3, failures=3), "warn", "Inconclusive — 100% passed before, 0% after"),
        (tasks(9, count=1), "warn", "Inconclusive"),
    ],
)
def test_the_status_and_the_verdict(after, status, opening):
    found = judged(after)
    assert found.status == status and found.verdict.startswith(opening)


@pytest.mark.parametrize("after", [tasks(2), tasks(0.3, failures=10)])
def test_the_label_accepts_either_failure(after):
    found = judged(after, is_accepted=True)
    assert (found.status, found.accepted) == ("warn", True) and b"<failure" not in output.junit(found)
    assert not judged(tasks(), is_accepted=True).accepted


def test_a_ratio_of_exactly_the_limit_fails():
    before = tasks(noise=0)
    assert judged([structs.replace(each, cost_usd=each.cost_usd * 1.5) for each in before], before).status == "fail"
    assert judged(tasks(noise=0), before).verdict.startswith("No clear change")


def test_a_cheaper_run_can_be_a_more_expensive_success():
    found = judged(tasks(0.8, noise=0, failures=10), tasks(noise=0))
    assert (found.cost_per_success.before, found.cost_per_success.after) == pytest.approx((3, 4.8))
    assert judged(tasks(failures=20)).cost_per_success.after is None


def test_the_tasks_that_it_asks_for_do_settle_it():
    def with_copies(runs, times):
        return [structs.replace(each, task=f"{each.task}-{copy}") for copy in range(times) for each in runs]

    before, after = tasks(seed=2, count=10), tasks(1.05, count=10, noise=0.7, seed=5)
    found = judged(after, before)
    assert found.cost.result == "inconclusive" and f"about {found.more_tasks} more tasks" in output.summary(found)
    times = 1 + found.more_tasks // 10
    assert times > 2 and judged(with_copies(after, times + 1), with_copies(before, times + 1)).cost.high < 1.5
    assert judged(with_copies(after, times // 2), with_copies(before, times // 2)).cost.high > 1.5


def test_unpriced_stopped_and_unmatched_runs_are_reported():
    after = tasks()
    after[0] = structs.replace(after[0], cost_usd=None, total_tokens=1000, model="own-model")
    after[1] = structs.replace(after[1], stopped_by="guard", outcome="incomplete", passed=None)
    found = judged([*after, run(500, task="new")])
    unmatched, unpriced, stopped = found.notes
    assert "1 run after (`new`)" in unmatched and "1 run after" in stopped
    assert "1 run after" in unpriced and "`own-model`" in unpriced
    assert (found.status, found.runs.after, found.success.after) == ("pass", 21, 0.95)


def test_an_unknown_cost_is_not_a_saving():
    unpriced = [structs.replace(each, cost_usd=None) for each in tasks()]
    found = judged(unpriced)
    assert (found.status, found.cost.ratio, found.cost_per_success.after) == ("warn", None, None)
    assert found.cost.before == found.cost_per_success.before == pytest.approx(3, rel=0.1)
    found = judged(unpriced[:10] + tasks(0.5)[10:])
    assert found.verdict.startswith("Inconclusive") and "Too many runs" in output.summary(found)


def test_prices_are_not_advised_for_a_run_without_tokens():
    [note] = judged([structs.replace(each, cost_usd=None, model="claude-sonnet-4-6") for each in tasks()]).notes
    assert "unpriced" in note and "prices" not in note


def test_many_stopped_runs_are_not_a_saving():
    stopped = [structs.replace(each, stopped_by="guard") for each in tasks(0.5)]
    found = judged(stopped[:6] + tasks(0.5)[6:])
    assert (found.status, found.cost.result) == ("warn", "inconclusive")
    cases = ElementTree.fromstring(output.junit(found)).iter("testcase")
    assert [case.get("name") for case in cases if case.find("skipped") is not None] == ["cost"]


def test_an_incomplete_trial_does_not_pass():
    found = judged([each.with_note("trial_incomplete") for each in tasks(0.5)])
    assert found.status == "warn" and found.verdict.endswith("; the trial is incomplete")


def test_session_files_are_paired_by_their_names(cli):
    for side, factor in (("before", 1), ("after", 2)):
        Path(side).mkdir()
        for index in range(6):
            write_lines(Path(f"{side}/task-{index}.jsonl"), [final(factor * (index + 1), session=f"{side}{index}")])
    found = cli("compare", "before", "after", "--json", status=1).json
    assert (found["schema"], found["paired"], found["runs"]) == (1, True, {"before": 6, "after": 6})
    assert found["cost"]["ratio"] == pytest.approx(2) and found["success"]["after"] == 1
    assert found["monthly_usd"] is None
    assert cli("compare", "before", "after", "--json", "--accept").json["status"] == "warn"


def test_a_table_with_only_costs_has_no_success_rate(cli):
    Path("a.csv").write_text("task,cost_usd\nx,1\nx,2\nz,3\n", encoding="utf-8")
    printed = cli("compare", "a.csv", "a.csv", "--json")
    assert printed.json["success"]["before"] is None and printed.json["cost_per_success"]["after"] is None
    assert printed.err == ""


def test_a_repeated_record_counts_once_and_is_reported(cli):
    Path("after").mkdir()
    save("after/one.jsonl", tasks()), save("after/copy.jsonl", tasks()[:3])
    found = cli("compare", save("before.jsonl", tasks(seed=2)), "after", "--json").json
    assert found["runs"]["after"] == 20 and found["notes"] == ["Left out 3 duplicate runs on the `after` side."]


def test_series_picks_a_job_from_sides_that_hold_several(cli):
    others = daily([50] * 10, "other")
    sides = save("a.jsonl", daily([1, 1.1] * 5) + others), save("b.jsonl", daily([2, 2.2] * 5) + others)
    found = cli("compare", *sides, "--series", "review", "--json", status=1).json
    assert found["cost"]["ratio"] == pytest.approx(2) and "10 runs of other jobs on the `before`" in found["notes"][0]
    assert "`other` and `review`" in cli("compare", *sides, "--json").json["notes"][0]


def test_the_pace_of_another_job_gives_no_dollars(cli):
    sides = save("a.jsonl", tasks(series="fix")), save("b.jsonl", tasks(seed=2, series="fix"))
    found = cli("compare", *sides, "--baseline", save("history.jsonl", daily([10] * 40)), "--json").json
    assert found["monthly_usd"] is None and "`fix`" in found["notes"][0]


def test_the_jobs_thresholds_and_pace_apply(cli):
    save("before.jsonl", tasks(noise=0))
    save("after.jsonl", tasks(2, noise=0, seed=2))
    history = save("history.jsonl", daily([10] * 40) + daily([1] * 40, "other"))
    Path("thresholds.yaml").write_text("series: {review: {setup: {fail_ratio: 3}}}", encoding="utf-8")
    command = ("compare", "before.jsonl", "after.jsonl", "--baseline", history, "--json")
    found = cli(*command, "--series", "review").json
    assert (found["status"], found["monthly_usd"]) == ("warn", pytest.approx(300))
    unnamed = cli(*command, status=1).json
    assert unnamed["monthly_usd"] is None and "several jobs" in unnamed["notes"][0]


def test_split_at_counts_the_change_for_a_whole_month(cli):
    runs = daily([1, 1.2] * 20 + [2, 2.4] * 5)
    history = save("history.jsonl", [*runs, run(99, "undated", series="review", started_at=None)])
    found = cli("compare", "--split-at", runs[40].date.isoformat(), "--baseline", history, "--json", status=1).json
    assert (found["paired"], found["runs"]) == (False, {"before": 40, "after": 10})
    assert (found["cost"]["ratio"], found["monthly_usd"]) == pytest.approx((2, 33))
    assert found["monthly_usd_low"] < 33 < found["monthly_usd_high"]
    assert "1 run without a date" in found["notes"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "two paths"),
        (("a", "b", "c"), "quote a glob"),
        (("a", "b", "--split-at", "2026-01-01"), "either"),
        (("history.jsonl", "missing"), "after: missing"),
        (("--split-at", "2026-01-01"), "name one with --series"),
        (("--split-at", "2001-01-01", "--series", "review"), "no run before 2001-01-01"),
        (("--split-at", "2026-01-01", "--series", "typo"), "no runs of `typo`"),
        (("--split-at", "2026-01-01", "--model", "x"), "--model has no effect"),
    ],
)
def test_what_cannot_be_compared_is_an_error_in_every_output(cli, arguments, message):
    history = save("history.jsonl", daily([1] * 5) + daily([1] * 5, "other"))
    assert message in cli("compare", *arguments, "--baseline", history, "--junit", "junit.xml", status=2).err
    assert ElementTree.parse("junit.xml").find(".//error") is not None


def test_every_format_shows_which_of_the_two_failed(cli):
    sides = save("before.jsonl", tasks(seed=2)), save("after.jsonl", tasks(0.5, failures=12))
    printed = cli("compare", *sides, "--junit", "junit.xml", "--summary", "summary.md", status=1).out
    cases = ElementTree.parse("junit.xml").iter("testcase")
    assert {case.get("name"): case.find("failure") is not None for case in cases} == {"cost": False, "success": True}
    for text in (printed, Path("summary.md").read_text(encoding="utf-8")):
        assert "Success fell" in text and "−60 points" in text and "--accept" in text
        assert len(re.findall(r"(?m)^t\d+ +█+ \$[\d.]+ +█+ \$[\d.]+ failed$", text)) == 10
        assert "and 10 tasks that changed less" in text


def test_a_tasks_name_stays_text(cli):
    names = ["```", "::error::x", "a\n```\n@everyone", "<img src=x>"]
    runs = [run(1, name, task=name) for name in names]
    printed = cli("compare", save("a.jsonl", runs), "a.jsonl", "--summary", "summary.md").out
    assert not re.search(r"(?m)^\s*::", printed)
    assert len(re.findall(r"(?m)^ *```+ *$", Path("summary.md").read_text(encoding="utf-8"))) == 1


def test_an_incomplete_trial_is_to_be_finished_whatever_it_shows():
    assert "**What to do:** Finish the trial" in output.comment(judged(tasks(1.3, notes=["trial_incomplete"])))
