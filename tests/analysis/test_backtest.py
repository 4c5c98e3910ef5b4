"""`backtest`."""

import random

import pytest
from msgspec import structs

from ci_bench.analysis.backtest import replay
from ci_bench.check.baseline import build_context
from ci_bench.check.judge import judge
from ci_bench.check.label import runs_to_store
from tests.support.data import ordinary, scaled, thresholds, write_lines
from tests.support.work import OPUS, series, then, work


def test_backtest_shows_what_the_setup_check_would_have_found(cli, tmp_path):
    later = [*[work(lost=1, agent_version="2.2.0")] * 5, *[work()] * 25, *[work(model=OPUS)] * 4]
    write_lines(tmp_path / ".ci-bench/history.jsonl", then(series(spread=0.6), *later))
    methods = cli("backtest", "--json").json["series"][0]["methods"]
    found = [
        (each["kind"], each["id"], each["runs"], each["status"])
        for each in methods["log"]["setup"]
        if each["kind"] != "step"
    ]
    assert found == [("cache", "then-40", 5, "fail"), ("price", "then-70", 4, "fail")]
    assert {"then-70", "then-71", "then-72"} <= set(methods["log"]["failed"]) and "then-73" in methods["log"]["warned"]
    assert "fail" not in [each["status"] for each in methods["classic"]["setup"]]
    assert "from `2.1.1` to `2.2.0`" in cli("backtest").out


@pytest.mark.parametrize("method", ["log", "classic"])
def test_a_replay_agrees_with_the_gate(method):
    chance, settings = random.Random(3), thresholds(f"method: {method}\nbaseline: {{last: 25}}")
    history = scaled(ordinary(80), lambda _: chance.choice([1, 1, 1, 1, 1.4, 6]))
    history = [structs.replace(each, pull_request=chance.choice([None, 1, 2, 3])) for each in history]
    stored = []
    for each, step in zip(history, replay(history, build_context(settings, None)), strict=True):
        report = judge([each], stored, settings)
        assert (step.status, step.metrics) == (report.status, report.runs[0].metrics)
        stored += runs_to_store(report)


def test_backtest(cli, tmp_path):
    history = scaled(ordinary(60, series="a"), lambda index: 20 if index == 40 else 1) + ordinary(3, series="b")
    path = write_lines(tmp_path / "h.jsonl", history)
    results = {each["series"]: each["methods"] for each in cli("backtest", "--baseline", path, "--json").json["series"]}
    log = results["a"]["log"]
    assert (log["judged"], log["failed"], log["fail_rate"]) == (50, ["run-1-40"], 0.02)
    assert 0 < log["caught"]["1.5"] < log["caught"]["2"] <= log["caught"]["5"] == 1
    assert results["a"]["classic"]["caught"]["2"] < log["caught"]["2"]  # the runaway masks what follows it
    assert results["b"]["log"]["fail_rate"] is None
    assert "Failed runs: `run-1-40`" in cli("backtest", "--baseline", path).out
    assert "no runs" in cli("backtest", status=2).err
