"""The table of metrics: each column has its effect, and an entry is all that a new metric needs."""

import json
import math
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ci_bench.check.judge import judge
from ci_bench.check.label import Acceptance
from ci_bench.check.output import markdown
from ci_bench.core.run import METRICS, Run
from ci_bench.reading.measure import measure
from tests.support.data import LOOPING, ROOT, ordinary, run, thresholds

SHARE = thresholds("metrics: {replay_overhead: {}}")


def shares(values):
    return [Run(id=f"{index}-{value}", replay_overhead=value) for index, value in enumerate(values)]


def share_result(value, baseline, settings=SHARE, **options):
    report = judge([Run(id="x", replay_overhead=value)], shares(baseline), settings, **options)
    return report.runs[0].metrics["replay_overhead"]


def test_a_share_gets_a_limit_that_a_run_can_cross():
    usual = [78, 80, 82, 84, 86] * 6  # as a count, its limit would be 115%
    log_odds = [math.log((share + 1) / (100 - share)) for share in usual]
    odds = math.exp(statistics.mean(log_odds) + 3 * math.hypot(statistics.stdev(log_odds), 0.1) * (1 + 2 / 30))
    assert share_result(90, usual).limit == pytest.approx((100 * odds - 1) / (odds + 1))
    assert [share_result(value, usual).status for value in (84, 97, 100)] == ["pass", "fail", "fail"]


@given(
    st.lists(st.floats(0, 100), min_size=10, max_size=30),
    st.floats(0, 100),
    st.sampled_from(["log", "classic"]),
    st.sampled_from(["null", 50]),
)
def test_a_shares_limit_is_a_share(baseline, value, method, min_increase):
    settings = thresholds(f"method: {method}\nmetrics: {{replay_overhead: {{min_increase: {min_increase}}}}}")
    assert 0 <= (share_result(value, baseline, settings).limit or 0) <= 100


def test_a_share_near_its_top_can_rise_in_a_suite_or_drift():
    usual, risen = [90, 91, 92] * 10, [96, 97, 98] * 7
    assert judge(shares(risen), shares(usual), SHARE, suite=True).verdict.startswith("Suite rose — replay overhead +7%")
    assert "replay overhead odds drifted up" in judge(shares([94]), shares(usual + risen), SHARE).verdict


def test_the_label_does_not_cover_every_share():
    accepted = Acceptance({"replay_overhead": 70})
    assert [share_result(value, [40] * 30, acceptance=accepted).status for value in (75, 95)] == ["warn", "fail"]


@pytest.mark.parametrize("method", ["log", "classic"])
def test_a_metric_whose_direction_is_a_rise_lets_a_fall_pass(monkeypatch, method):
    settings, fallen = thresholds(f"method: {method}"), ordinary(40) + ordinary(20, 0.5, seed=2, started_at=None)
    assert judge([run(0.01)], ordinary(), settings).status != "pass" and judge([run()], fallen).runs[0].drift
    monkeypatch.setitem(METRICS, "cost_usd", METRICS["cost_usd"]._replace(direction="rise"))
    assert judge([run(0.01)], ordinary(), settings).status == "pass" and not judge([run()], fallen).runs[0].drift
    assert judge([run(9)], ordinary(), settings).status == "fail"


def test_every_metric_can_be_gated_and_shown():
    everything = thresholds(json.dumps({"metrics": {name: {"max": 0} for name in METRICS}}))
    summary = markdown.summary(judge(measure(LOOPING), [], everything))
    assert all(f"| {metric.title} |" in summary for metric in METRICS.values())


def test_a_new_figure_needs_its_field_and_one_entry():
    shutil.copytree(ROOT / "ci_bench", "copy/ci_bench", ignore=shutil.ignore_patterns("__pycache__"))
    additions = {
        "    subagent_cost_usd: Amount | None = None\n": "    wait_ms: Count | None = None\n",
        "\nMETRICS = {\n": '    "wait_ms": Metric("Waiting", "ms", "count", gated=True, min_increase=100),\n',
    }
    for anchor, addition in additions.items():
        [path] = (path for path in Path("copy").rglob("*.py") if anchor in path.read_text(encoding="utf-8"))
        path.write_text(path.read_text(encoding="utf-8").replace(anchor, anchor + addition), encoding="utf-8")
    Path("past.csv").write_text("Wait ms\n" + '"1,000"\n' * 12, encoding="utf-8")
    Path("now.jsonl").write_text('{"id": "a", "wait_ms": 9000}', encoding="utf-8")
    Path("thresholds.yaml").write_text("metrics: {wait_ms: {warn_z: 1}}", encoding="utf-8")

    command = [sys.executable, "-m", "ci_bench", "check", "now.jsonl", "--baseline", "past.csv"]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": "copy"}, capture_output=True, encoding="utf-8")
    assert "Outlier — driven by waiting" in done.stdout and "▲ 9.0 s" in done.stdout, done.stderr
