import sys
from datetime import timedelta

import pytest

from tests.support.data import DAY, HISTORY, ordinary, run, write_lines
from tests.support.github import REPOSITORY, closed_pull


@pytest.fixture
def export(cli, tmp_path):
    def snapshot(runs, *options):
        path = write_lines(tmp_path / "h.jsonl", runs)
        return cli("export", "--baseline", path, "--json", "--as-of", "2026-12-25", *options).json

    return snapshot


def test_percentiles_totals_and_streak(export):
    runs = [
        run(n, str(n), model="m", series="a", input_tokens=10 * n, output_tokens=n, duration_ms=n)
        for n in range(1, 101)
    ]
    snapshot = export([*runs, run(None, "unpriced", model="m", series="a")])
    assert snapshot["models"]["m"]["roles"]["a"] == {
        "runs": 101,
        "cost_usd": {"median": 50.5, "p90": pytest.approx(90.1)},
        "input_tokens": {"median": 505},
        "output_tokens": {"median": 50.5},
        "duration_ms": {"median": 50.5},
        "total_cost_usd": 5050,
        "p90_to_median": pytest.approx(90.1 / 50.5),
        "longest_streak_above_p90": 10,
    }
    assert [snapshot[name] for name in ("schema", "window_days", "min_pair_runs", "min_model_runs")] == [1, 90, 30, 100]


def test_thin_pairs_stay_and_thin_models_go(export):
    runs = (
        ordinary(30, model="m", series="enough")
        + ordinary(29, model="m", series="thin")
        + ordinary(99, seed=2, model="rare")
    )
    runs += ordinary(41, model="m", series="old", started_at=DAY - timedelta(days=90))
    [(name, model)] = export(runs)["models"].items()
    assert (name, model["runs"]) == ("m", 100)
    assert {job: entry and entry["runs"] for job, entry in model["roles"].items()} == {
        "enough": 30,
        "old": None,
        "thin": None,
    }
    wider = export(runs, "--window-days", 91, "--min-pair-runs", 29, "--min-model-runs", 99)
    assert all(wider["models"]["m"]["roles"].values()) and "rare" in wider["models"] and wider["window_days"] == 91
    assert export(runs, "--as-of", "2026-10-01")["runs_in_window"] == 41


def test_a_merged_pull_requests_runs_are_summed_first(export, github, monkeypatch):
    places = [
        (REPOSITORY, 1, 1, None),
        (REPOSITORY, 1, 2, True),
        ("o/other", 1, 10, True),
        (REPOSITORY, 2, 50, None),
        (REPOSITORY, 3, 99, None),
    ]
    runs = [
        run(cost, f"run-{cost}", repository=name, pull_request=number, merged=merged)
        for name, number, cost, merged in places
    ]
    assert export(runs)["cost_per_merged_pr"] == {"median": 6.5, "n": 2}
    github.pulls = {2: closed_pull(2, is_merged=True), 3: closed_pull(3, is_merged=False)}
    monkeypatch.setenv("GITHUB_API_URL", f"{github.url}/api/v3")
    assert export(runs, "--github")["cost_per_merged_pr"] == {"median": 10, "n": 3}


def test_the_table(cli):
    printed = cli("export", "--baseline", HISTORY, "--as-of", "2026-12-25", "--min-model-runs", 1).out
    assert "claude-sonnet-4-6 review 60 $0.0837 $0.0952" in " ".join(printed.split())


def test_same_named_jobs_of_two_repositories_have_a_row_each(export, cli):
    place = {"model": "m", "series": "review"}
    runs = [run(1, f"a{n}", repository="o/a", **place) for n in range(60)]
    runs += [run(1000, f"b{n}", repository="o/b", **place) for n in range(40)]
    runs += [run(5, "c", repository="o/c", **place)]
    snapshot = export(runs)
    assert snapshot["models"]["m"]["roles"]["review"]["runs"] == 101
    assert [
        (job["repository"], job["runs"], job["figures"] and job["figures"]["cost_usd"]["median"])
        for job in snapshot["jobs"]
    ] == [("o/a", 60, 1), ("o/b", 40, 1000), ("o/c", 1, None)]
    printed = " ".join(cli("export", "--baseline", "h.jsonl", "--as-of", "2026-12-25").out.split())
    for row in ("(all) 101 $1.00 $1,000.00", "o/a 60 $1.00 $1.00", "o/b 40 $1,000.00 $1,000.00", "o/c thin"):
        assert f"m review {row}" in printed
    assert "`ci-bench spend`" in printed


def test_a_session_counts_once_across_histories_and_an_empty_one_is_named(export, tmp_path):
    other = write_lines(
        tmp_path / "other.jsonl", [run(3, "grew", repository="o/a", has_agent_id=True), run(10, "another")]
    )
    snapshot = export([run(1, "grew")], "--baseline", other, "--baseline", "mistyped.jsonl")
    assert (snapshot["runs_in_window"], snapshot["total_cost_usd"]) == (2, 13)
    assert "mistyped.jsonl" in snapshot["notes"][-1] and "other.jsonl" not in snapshot["notes"][-1]
    assert export([run(1, "grew")], "--baseline", other, "--repository", "o/a")["total_cost_usd"] == 13


def test_an_empty_history_says_so(export, cli, tmp_path):
    snapshot = export([])
    assert (
        snapshot["models"] == {}
        and "no runs" in snapshot["notes"][0]
        and snapshot["cost_per_merged_pr"] == {"median": None, "n": 0}
    )
    assert "no runs" in cli("export").out
    cli("report")
    assert "No runs yet" in (tmp_path / "ci-bench-report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    ("library", "module", "arguments", "extra"),
    [
        ("jinja2", "ci_bench.spend.page.html", ["report"], "[report]"),
        (
            "psycopg",
            "ci_bench.history.postgres.store",
            ["export", "--baseline", "postgresql://127.0.0.1:1/db"],
            "[postgres]",
        ),
    ],
)
def test_a_missing_extra_says_what_to_install(cli, monkeypatch, library, module, arguments, extra):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, module, raising=False)
    assert extra in cli(*arguments, status=2).err
