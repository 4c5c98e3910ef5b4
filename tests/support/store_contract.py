"""What every writable history must do. A subclass provides the fixture `location`."""

import json
import os
import subprocess
import sys
from datetime import timedelta

import pytest
from msgspec import structs

from ci_bench.check.stored_runs import BaselineLoader
from ci_bench.config.thresholds import Thresholds
from ci_bench.core.place import Place, series_name
from ci_bench.core.run import DiffEffect
from ci_bench.core.text import clean_name
from ci_bench.history import open_history
from ci_bench.history.store import Query
from tests.support.data import DAY, HISTORY, LOOPING, ordinary, run, write_lines


def add(location, runs):
    with open_history(location, os.environ) as history:
        return history.add(runs).new


def read(location, **query):
    with open_history(location, os.environ) as history:
        return history.read(Query(**query))


class StoreContract:
    def test_a_new_history_is_empty(self, location):
        assert read(location) == []

    def test_every_field_comes_back(self, location, cli):
        [measured] = cli("measure", LOOPING, "--json", "--series", "a").lines
        cli("record", LOOPING, "--series", "a", "--baseline", location)
        stored = cli("check", "latest", "--baseline", location, "--json").json["runs"][0]["run"]
        assert stored.pop("recorded_at") and measured.pop("recorded_at") is None
        assert stored == measured

    def test_recording_again_corrects_whether_a_run_passed_and_never_forgets_it(self, location, cli):
        for typed, replaced, passed in [("", 0, None), ("true", 1, True), ("", 0, True), ("false", 1, False)]:
            done = cli("record", LOOPING, "--passed", typed, "--baseline", location, "--json")
            assert (done.json["replaced"], [each.passed for each in read(location)]) == (replaced, [passed])

    def test_accepted_diffs_from_racing_jobs_are_all_kept_and_add_no_run(self, location, cli):
        cli("record", LOOPING, "--baseline", location)
        [stored] = read(location)
        effects = [DiffEffect(ratio=2, low=1, high=3, model="opus", pull_request=number) for number in (1, 2)]
        assert [add(location, [stored.with_accepted_diffs([effect])]) for effect in effects] == [0, 0]
        assert read(location) == [stored.with_accepted_diffs(effects)]
        cli("record", LOOPING, "--baseline", location, "--series", "corrected")
        assert [(each.series, each.accepted_diffs) for each in read(location)] == [("corrected", effects)]

    def test_a_run_is_stored_once_however_long_ago(self, location):
        runs = ordinary(350, series="a")
        assert add(location, runs + runs[:5]) == 350
        assert add(location, [runs[0], structs.replace(runs[120], recorded_at=DAY), run(series="a")]) == 1
        assert read(location) == [*runs, run(series="a")]

    def test_a_later_record_replaces_the_rows_of_its_own_job(self, location):
        assert add(location, [run(1.0, series="a"), run(2.0, series="a"), run(1.0, series="b")]) == 3
        assert add(location, [run(0.5, series="a")]) == 0
        assert {each.series: each.cost_usd for each in read(location, id="judged")} == {"a": 0.5, "b": 1}

    def test_a_session_leaves_its_job_when_it_is_recorded_for_another(self, location):
        session = run(series="a", has_agent_id=True)
        add(location, [session, *ordinary(150, series="a")])
        assert add(location, [moved := structs.replace(session, series="b", repository="o/two")]) == 0
        assert read(location, series="a") == ordinary(150, series="a") and read(location, series="b") == [moved]

    def test_runs_are_removed_with_the_write_that_replaces_them(self, location):
        add(location, runs := ordinary(3, series="a"))
        with open_history(location, os.environ) as history:
            assert history.add([run(series="b")], replacing=runs[:2]) == (0, 1)
        assert read(location) == [runs[2], run(series="b")]

    def test_an_old_run_that_has_spent_since_a_time_is_found(self, location):
        began = DAY - timedelta(days=90)
        long = run(3, series="a", started_at=began, ended_at=DAY, cost_by_day={began.date(): 1, DAY.date(): 2})
        add(location, [long, *ordinary(150, series="a", started_at=began)])
        assert read(location, series="a", since=DAY) == [long]
        assert read(location, series="a", since=DAY + timedelta(seconds=1)) == []

    def test_runs_without_a_repository_belong_to_the_only_one(self, location):
        for repository, is_only in ((None, True), ("O/One", True), ("o/two", False)):
            add(location, [run(repository=repository, has_agent_id=False)])
            with open_history(location, os.environ) as history:
                assert history.owns_unnamed_runs("o/one") is is_only

    def test_the_latest_runs_are_found_after_older_ones_were_imported(self, location):
        recent, old = ordinary(30, series="a"), ordinary(450, seed=2, series="a", started_at=DAY - timedelta(days=60))
        add(location, recent)
        add(location, old)
        assert read(location, series="a", last=35) == old[-5:] + recent

    def test_the_latest_runs_are_found_when_each_was_stored_among_old_ones(self, location):
        """A git history then has one recent run in each of its files."""
        recent = ordinary(5, series="a")
        for index, each in enumerate(recent):
            add(location, [each, *ordinary(99, seed=index + 2, series="a", started_at=DAY - timedelta(days=60))])
        assert read(location, series="a", last=5) == recent

    def test_the_runs_since_a_time_are_found_in_every_series(self, location):
        ours, theirs = ordinary(250, series="a"), ordinary(5, seed=2, series="b")
        add(location, [*ours, *theirs, run(series="a", id="undated", started_at=None)])
        add(location, ordinary(150, seed=3, series="a", started_at=DAY - timedelta(days=60)))
        assert read(location, series="a", since=ours[-120].started_at) == ours[-120:]
        assert {each.id for each in read(location, since=ours[-2].started_at)} == {
            each.id for each in ours[-2:] + theirs[-2:]
        }

    def test_the_latest_run_with_a_field_is_found_behind_others(self, location):
        wanted, unnamed = run(series="a", commit="c"), run(id="old", commit="c", started_at=DAY - timedelta(days=9))
        add(location, [unnamed, wanted, *ordinary(250, series="a", started_at=DAY + timedelta(days=1))])
        assert read(location, series="a", last=1, fields=(("commit", "c"),)) == [wanted]

    def test_aliases_are_read_as_the_series_and_each_run_once(self, location):
        add(location, [*ordinary(8, series="old")[:5], *ordinary(8, series="new")[3:], run(series="other")])
        assert read(location, series="new", aliases=("old",)) == ordinary(8, series="new")
        assert read(location, series="new", aliases=("old",), last=6) == ordinary(8, series="new")[2:]

    @pytest.mark.parametrize(
        ("typed", "is_registered"),
        [("x" * 250, False), ("x" * 250, True), ("x" * 400, True)],
        ids=["searched", "typed", "over 300"],
    )
    def test_a_run_under_a_whole_long_name_is_found_and_not_stored_again(self, location, typed, is_registered):
        cut, whole = series_name(typed), clean_name(typed)
        add(location, [run(series=whole)])
        runs = [run(series=cut, merged=True), run(id="new", series=cut)]
        with open_history(location, os.environ) as history:
            history.register_series(typed if is_registered else None)
            assert history.add(runs).new == 1
            assert history.read(Query(cut)) == runs
            assert [each.series for each in history.read(Query("renamed", aliases=(cut,)))] == ["renamed"] * 2
        assert {each.id: each.series for each in read(location)} == {"judged": whole, "new": cut}

    def test_series_and_repositories_stay_apart(self, location):
        names = ["a", "A", "../a", "a'; DROP TABLE ci_bench_runs; --", "ü/%s\\"]
        add(location, [run(series=name, repository=repository) for name in names for repository in ("o/one", "o/two")])
        add(location, [run(id="imported", series="a", started_at=DAY - timedelta(days=1))])
        for name in names[1:]:
            assert read(location, series=name, repository="O/One") == [run(series=name, repository="o/one")]
        assert [each.id for each in read(location, series="a", repository="o/two")] == ["imported", "judged"]

    def test_acceptance_and_merging_update_the_stored_run(self, location):
        failed = run(series="a", status="fail", pull_request=3)
        add(location, [*ordinary(3, series="a"), failed])
        assert add(location, [structs.replace(failed, status="pass")]) == 0
        assert read(location)[3:] == [failed]
        assert add(location, [accepted := structs.replace(failed, status="warn", accepted=True, merged=True)]) == 0
        assert read(location) == [*ordinary(3, series="a"), accepted]

    def test_records_of_one_run_that_arrive_together_keep_every_mark(self, location):
        assert add(location, [run(series="a", merged=True), run(series="a", accepted=True), run(series="a")]) == 1
        assert read(location) == [run(series="a", merged=True, accepted=True)]

    def test_a_baseline_is_filled_from_behind_runs_that_do_not_count(self, location):
        add(location, ordinary(220, series="a") + ordinary(400, seed=2, series="a", outcome="error", started_at=DAY))
        with open_history(location, os.environ) as history:
            loaded = BaselineLoader(history, [run(series="a")], Thresholds(), Place()).load_for_verdict()
        assert sum(not each.ended_early for each in loaded) >= 200

    def test_a_past_run_is_judged_against_earlier_runs_only(self, location, cli):
        later = ordinary(300, 9, seed=2, series="a", started_at=DAY + timedelta(hours=1))
        add(location, [*ordinary(series="a"), run(9, series="a"), *later])
        [judged] = cli("check", "judged", "--baseline", location, "--json", status=1).json["runs"]
        assert judged["baseline"]["n"] == 30
        assert (
            "judged" in cli("backtest", "--baseline", location, "--json").json["series"][0]["methods"]["log"]["failed"]
        )

    def test_racing_writers_lose_and_duplicate_nothing(self, location, tmp_path):
        runs = ordinary(3, series="a")
        files = [write_lines(tmp_path / f"{each.id}.jsonl", [each, run(series="a")]) for each in runs]
        writers = [
            subprocess.Popen([sys.executable, "-m", "ci_bench", "record", file, "--baseline", location])
            for file in files
        ]
        assert [writer.wait(300) for writer in writers] == [0] * len(runs)
        assert [each.id for each in read(location)] == [*(each.id for each in runs), "judged"]

    def test_a_copy_gives_the_same_export(self, location, cli, tmp_path):
        cli("record", HISTORY, "--baseline", location)
        cli("record", location, "--baseline", tmp_path / "copy.jsonl")
        options = ("export", "--json", "--as-of", "2026-12-25", "--min-model-runs", "1", "--baseline")
        exports = [cli(*options, each).out for each in (HISTORY, location, tmp_path / "copy.jsonl")]
        assert len(set(exports)) == 1
        assert json.loads(exports[0])["runs_in_window"] == 60
