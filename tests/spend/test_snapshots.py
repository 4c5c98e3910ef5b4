"""The whole text of `spend`, `savings`, `estimate`, `export` and the page, so that new wording shows in review."""

import re

import pytest

from tests.support.data import HISTORY, ROOT, write_lines
from tests.support.jobs import days_ago, job
from tests.support.page import text_of
from tests.support.work import HAIKU, OPUS

TEAM = ("--baseline", ROOT / "examples/team.csv")
TWO_WEEKS = ("--from", "2026-12-11", "--to", "2026-12-24")
FLEET = ("--baseline", "fleet.jsonl")

REPORTS = {
    "spend.txt": ("spend", *TEAM, *TWO_WEEKS),
    "spend.md": ("spend", *TEAM, *TWO_WEEKS, "--markdown"),
    "spend-changes.txt": ("spend", *FLEET, "--budget", 400),
    "spend-missing-days.txt": ("spend", "--baseline", "stopped.jsonl", "--budget", 400),
    "spend-no-runs.txt": ("spend",),
    "savings.txt": ("savings", *TEAM, "--as-of", "2026-12-25"),
    "savings.md": ("savings", *TEAM, "--markdown", "--top", 2),
    "savings-rise.txt": ("savings", *FLEET),
    "estimate.txt": ("estimate", *FLEET, "--add-tokens", 5000),
    "estimate-model.txt": ("estimate", "--baseline", HISTORY, "--model", OPUS),
    "estimate-unpriced.txt": ("estimate", *TEAM, "--model", HAIKU),
    "export.txt": ("export", *FLEET, "--min-model-runs", 30, "--min-pair-runs", 50),
    "export-few-runs.txt": ("export", *TEAM),
}


@pytest.fixture(autouse=True)
def histories(tmp_path):
    """In the fleet, one job became more expensive, one became cheaper, and one has a run of unknown cost."""
    risen = job("review", a_day=2, setup=lambda ago: {"model": OPUS, "markup": 1.5} if ago < 15 else {})
    fallen = job("triage", a_day=2, setup=lambda ago: {"model": HAIKU} if ago < 20 else {})
    steady = job("docs", a_day=1, repository="acme/site")
    steady[-3].cost_usd = None
    write_lines(tmp_path / "fleet.jsonl", risen + fallen + steady)
    write_lines(tmp_path / "stopped.jsonl", [run for run in job("review", a_day=2) if days_ago(run) > 10])


@pytest.mark.parametrize("name", REPORTS)
def test_report(cli, snapshot, name):
    snapshot(f"spend/{name}", cli(*REPORTS[name]).out.replace("\\", "/"))  # for paths on Windows


@pytest.mark.parametrize(("name", "options"), [("page.txt", TEAM), ("page-changes.txt", (*FLEET, "--budget", 400))])
def test_page(cli, snapshot, tmp_path, name, options):
    cli("report", *options, "-o", "page.html")
    body = (tmp_path / "page.html").read_text(encoding="utf-8").partition("<body>")[2]
    without_plots = re.sub(r'(?s)<div class="chart.*?</figure>|<script>.*</script>', "", body)
    blocks = re.split(r"</(?:p|h\d|tr|div|summary|figcaption|nav|pre)>", without_plots)
    snapshot(f"spend/{name}", "\n".join(filter(None, map(text_of, blocks))))
