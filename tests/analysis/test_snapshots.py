"""The whole text of `backtest`, `stats` and `waste`, so that new wording shows in review."""

import pytest

from tests.support.data import HISTORY, LOOPING, ROOT, write_lines
from tests.support.jobs import job
from tests.support.work import OPUS

REPORTS = {
    "backtest.txt": ("backtest", "--baseline", ROOT / "examples/team.csv"),
    "stats.txt": ("stats", HISTORY, "cost_usd", "total_tokens", "--histogram"),
    "stats-by.txt": ("stats", HISTORY, "cost_usd", "--by", "model_calls"),
    "waste.txt": ("waste", LOOPING),
    "waste-several.txt": ("waste", LOOPING, ROOT / "examples/normal.json"),
}


@pytest.mark.parametrize("name", REPORTS)
def test_report(cli, snapshot, name):
    snapshot(f"analysis/{name}", cli(*REPORTS[name]).out)


def test_backtest_of_a_new_setup_and_a_new_job(cli, snapshot, tmp_path):
    switched = job("review", days=40, a_day=1, setup=lambda ago: {"model": OPUS} if ago < 5 else {})
    history = write_lines(tmp_path / "h.jsonl", switched + job("new", days=3, a_day=1))
    snapshot("analysis/backtest-setup.txt", cli("backtest", "--baseline", history).out)
