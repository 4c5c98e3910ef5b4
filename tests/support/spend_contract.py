"""`spend` and the report page give the same figures from every store. A subclass provides the fixture `location`."""

import re
from datetime import timedelta

import pytest
from pytest import approx

from tests.support.data import DAY, ordinary, run, write_lines
from tests.support.git_faults import sweep
from tests.support.page import part, rows_in, text_of
from tests.support.store_contract import add
from tests.support.stories import STEADY_RUNS, Story, budget_spent
from tests.support.untidy_fleet import november_usd, untidy_fleet

NOVEMBER = ("spend", "--json", "--month", "2026-11")


class SpendContract:
    @pytest.mark.parametrize("seed", sweep(range(8), quick=[0]))
    def test_every_command_reports_what_was_paid(self, location, cli, tmp_path, seed):
        story = Story(seed, tmp_path)
        for arguments in story.commands():
            cli("record", *arguments, "--baseline", location)
        first_day, today = story.month_start.date(), story.now.date()
        long_ago, this_month = first_day - timedelta(days=50), story.total(first_day, today)

        def ask(*command):
            return cli(*command, "--baseline", location, "--json").json

        for by in ("month,series", "month,series,model"):
            rows = ask("spend", "--from", long_ago, "--by", by)["rows"]
            assert {(row["month"], row["series"]): row["cost_usd"] for row in rows} == approx(story.by_month_and_job())
        assert budget_spent(cli, story, location) == approx(this_month)
        assert ask("export", "--window-days", today.day)["total_cost_usd"] == approx(this_month)
        in_30_days = story.total(first_day - timedelta(days=29), first_day)
        assert ask("estimate", "--add-tokens", 1, "--as-of", first_day)["usd_per_month"] == approx(in_30_days)
        runaway = write_lines(tmp_path / "runaway.jsonl", [run(10_000, series="steady", started_at=story.month_start)])
        [judged] = cli("check", runaway, "--baseline", location, "--json", status=1).json["runs"]
        assert judged["baseline"]["n"] == STEADY_RUNS + 1  # and its old run
        assert judged["pace"]["usd"] == approx(story.total(first_day - timedelta(days=29), today, "steady"))
        cli("report", "--baseline", location, "-o", "page.html")
        assert f"${this_month:,.2f}" in text_of(part((tmp_path / "page.html").read_text(encoding="utf-8"), "month"))
        self.check_views(location, story)

    def check_views(self, location, story):
        """A store that has views compares them with the story."""

    def test_fifty_repositories_give_the_same_month_as_from_a_file(self, location, cli, tmp_path):
        sessions, records = untidy_fleet()
        add(location, records)
        in_a_file = write_lines(tmp_path / "reversed.jsonl", reversed(records))
        for by in ("repository,series", "model", "pull-request,model,day", "task,outcome", "task,model"):
            ours = cli(*NOVEMBER, "--by", by, "--baseline", location).json
            assert ours == cli(*NOVEMBER, "--by", by, "--baseline", in_a_file).json
            assert ours["total_usd"] == pytest.approx(november_usd(sessions), abs=1e-6)
            assert ours["runs"] == sum(run.date.month == 11 for run in sessions)
            assert sum(row["cost_usd"] or 0 for row in ours["rows"]) == pytest.approx(ours["total_usd"], abs=1e-9)

        one = ("--repository", "ACME/service-07", "--baseline")
        assert cli(*NOVEMBER, *one, location).json == cli(*NOVEMBER, *one, in_a_file).json
        both = cli(*NOVEMBER, "--baseline", location, "--baseline", in_a_file).json
        assert (both["total_usd"], both["runs"]) == (ours["total_usd"], ours["runs"])

    def test_the_page_has_that_month_too(self, location, cli, tmp_path):
        sessions, records = untidy_fleet()
        add(location, records)
        cli("report", "--baseline", location, "--as-of", "2026-11-30", "-o", "page.html")
        page = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert f"November 2026 ${november_usd(sessions):,.2f}" in text_of(part(page, "month"))

        table = cli("spend", "--month", "2026-11", "--by", "repository", "--markdown", "--baseline", location).out
        in_spend = dict(re.findall(r"(?m)^\| `(.+?)` .*?(\$\S+)", table))
        on_the_page = {row[0]: row[1] for row in rows_in(part(page, "repositories"))}
        assert len(in_spend) >= 50 and in_spend.items() <= on_the_page.items()

    def test_a_busy_jobs_rise_is_explained_as_from_a_file(self, location, cli, tmp_path, monkeypatch):
        monkeypatch.setattr("ci_bench.spend.search._SAMPLE_RUNS", 6000)  # so that some runs are left out

        def made(index):
            is_new = index < 720
            model, cost = ("claude-opus-4-6", 2) if is_new else ("claude-sonnet-4-6", 1)
            return run(cost + index % 7 / 100, str(index), model=model, started_at=DAY - index * timedelta(minutes=30))

        add(location, runs := list(map(made, range(2400))))
        december = ("spend", "--json", "--from", "2026-12-01", "--to", "2026-12-31", "--baseline")
        [rise] = cli(*december, location).json["rises"]
        assert [rise] == cli(*december, write_lines(tmp_path / "copy.jsonl", runs)).json["rises"]
        assert [cause["date"] for cause in rise["causes"]] == ["2026-12-10"]

    def test_an_empty_history_is_named_and_an_idle_month_is_not(self, location, cli):
        assert "no runs at all" in cli(*NOVEMBER, "--baseline", location).out
        add(location, [*ordinary(2), run(5, "undated", started_at=None)])
        said = cli("spend", "--month", "2025-01", "--baseline", location).out
        assert (
            "No runs are recorded in January 2025" in said
            and "at all" not in said
            and "leaves out 1 undated run." in said
        )
