"""Holds this version to what release 1.0.0 stored and offered. PostgreSQL's part is in system/test_postgres.py."""

import shutil

import pytest

from ci_bench import load_thresholds
from ci_bench.history.codec.lines import encode
from tests.released import FOLDER, THRESHOLDS, WHEEL, interface, run_released
from tests.support.data import ordinary, run
from tests.support.github import BOT, REPOSITORY, git
from tests.support.released_contract import ReleasedContract
from tests.support.store_contract import add


class TestFile(ReleasedContract):
    @pytest.fixture
    def location(self, tmp_path):
        return str(tmp_path / "history.jsonl")

    @pytest.fixture
    def released(self, location):
        return shutil.copy(FOLDER / "history.jsonl", location)


class TestGit(ReleasedContract):
    @pytest.fixture
    def location(self, tmp_path):
        git("init", "--quiet", "--bare", tmp_path / "remote.git")
        return f"git+{(tmp_path / 'remote.git').as_uri()}"

    @pytest.fixture
    def released(self, location, tmp_path):
        git("-C", tmp_path / "remote.git", "fetch", FOLDER / "history.bundle", "ci-bench-data:ci-bench-data")
        return location


def test_the_wheel_is_what_runs_as_the_release(tmp_path, monkeypatch):
    """Without the wheel, Python would find this version and compare it with itself."""
    (tmp_path / "ci_bench").mkdir()
    (tmp_path / "ci_bench/__init__.py").write_text("", encoding="utf-8")
    (tmp_path / "ci_bench/__main__.py").write_text("print('from PYTHONPATH')", encoding="utf-8")
    assert WHEEL.exists() and "1.0.0" in run_released("--version")
    monkeypatch.setattr("tests.released.WHEEL", shutil.make_archive("other", "zip", tmp_path, "ci_bench"))
    assert run_released("--version") == "from PYTHONPATH\n"


def test_nothing_is_taken_from_the_interface():
    released = (FOLDER / "interface.txt").read_text(encoding="utf-8").splitlines()
    assert sorted(set(released) - set(interface.facts())) == []


def test_the_released_thresholds_keep_their_meaning():
    thresholds = load_thresholds(THRESHOLDS)

    def settings(series, metric):
        rule = thresholds.rules(series).metrics[metric]
        return rule.warn_z, rule.fail_z, rule.min_increase, rule.max

    assert {metric: settings("a", metric) for metric in thresholds.rules("a").metrics} == {
        "cost_usd": (1.5, 2.5, 0.02, 5),
        "total_tokens": (2, 3, 10_000, 2_000_000),
        "tool_calls": (None, 3, 5, None),
        **dict.fromkeys(
            ("input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"), (2, 3, None, None)
        ),
        **dict.fromkeys(("model_calls", "distinct_tools", "subagents", "subagent_cost_usd"), (2, 3, None, None)),
        "duration_ms": (2, None, None, None),
        "depth": (2, 3, None, 2),
        "replay_overhead": (2, 3, None, 99),
    }
    nightly = thresholds.rules("nightly/big")
    assert (nightly.method, nightly.strict, nightly.baseline.include) == ("classic", True, "default-branch")
    assert (nightly.baseline.last, nightly.baseline.max_age_days, nightly.baseline.min_runs) == (150, None, 3)
    assert f"{nightly.baseline.since:%Y-%m-%d}" == "2026-01-01"
    assert settings("nightly/big", "cost_usd")[3] == 25 and settings("nightly/big", "subagents") == (
        None,
        2,
        None,
        None,
    )
    assert (thresholds.prices["gemini-*"].web_search, thresholds.fields["cost_usd"]) == (0.02, "usage.cost")


def test_a_released_comment_is_updated_and_still_bounds_the_label(action, github):
    add(github.history, ordinary(series="Review/agent", repository=REPOSITORY))
    github.add_label(7)
    comment = github.add_comment(7, (FOLDER / "comment.md").read_text(encoding="utf-8"), BOT)
    action(run=encode(run(40)), exit=1)
    assert action(run=encode(run(6))).outputs["verdict"].startswith("Increase accepted")
    assert github.comments[7] == [comment] and "$6.0000" in comment["body"]
