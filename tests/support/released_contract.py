"""What holds between each release and this version, for every store.

A subclass provides two fixtures: `location` is an empty history, and `released` a copy of the one that `release` pins.
"""

import json
import os
import subprocess
import sys
from collections import Counter

import pytest

from ci_bench.core.place import stored_series_name
from ci_bench.core.run import Run
from ci_bench.history import open_history
from ci_bench.history.run_lines import encode
from ci_bench.history.store import Query
from tests.released import AT_760A215, RELEASES
from tests.support.data import write_lines
from tests.support.store_contract import add, read

each_release = pytest.mark.parametrize("release", RELEASES, ids=str)


def in_order(lines):
    return sorted(lines, key=lambda line: (line["id"], line["series"], line.get("recorded_at", "")))


def figures(runs):
    """A job's total, since a run that is read again can gain details."""
    totals = Counter()
    for run in runs:
        totals[stored_series_name(run.series), run.scope] += round(run.total_tokens or 0)
    return len(runs), totals


class ReleasedContract:
    @each_release
    def test_the_released_history_opens_whole(self, release, released, caplog):
        with open_history(released, os.environ) as history:
            assert in_order(json.loads(encode(run)) for run in history.records()) == in_order(release.lines)
        assert in_order(json.loads(encode(run)) for run in read(released)) == in_order(release.current_lines)
        assert not caplog.text

    @each_release
    def test_each_released_series_is_found_by_its_name(self, release, released):
        ids = {}
        for line in release.current_lines:
            ids.setdefault((line["series"], line.get("repository")), set()).add(line["id"])
        with open_history(released, os.environ) as history:
            for (series, repository), wanted in ids.items():
                assert wanted <= {run.id for run in history.read(Query(series, repository))}

    @each_release
    def test_recording_the_same_runs_again_adds_nothing(self, release, released, cli):
        before = figures(read(released))
        copying = ["record", release.folder / "history.jsonl", "--baseline", released]
        for command in [*release.record_commands(released), copying]:
            assert cli(*command, "--json").json["added"] == 0, command
        assert figures(read(released)) == before

    @each_release
    def test_the_released_history_can_be_added_to(self, release, released):
        before, new = read(released), Run(id="new", series="review", repository="acme/shop")
        assert add(released, [new]) == 1
        assert sorted(map(encode, read(released))) == sorted(map(encode, [*before, new]))

    @pytest.mark.parametrize("release", [AT_760A215], ids=str)
    def test_two_jobs_can_make_the_first_write_at_once(self, release, released, tmp_path):
        before = read(released)
        files = [write_lines(tmp_path / f"{id}.jsonl", [Run(id=id, cost_usd=1)]) for id in ("one", "two")]
        command = [sys.executable, "-m", "ci_bench", "record", "--baseline", released]
        writers = [subprocess.Popen([*command, file]) for file in files]
        assert [writer.wait(300) for writer in writers] == [0, 0]
        assert sorted(run.id for run in read(released)) == sorted(["one", "two", *(run.id for run in before)])

    @pytest.mark.parametrize("release", [AT_760A215], ids=str)
    def test_spend_gives_the_totals_that_the_release_gave(self, release, released, cli):
        for by, then in json.loads(release.text("spend.json")).items():
            now = cli("spend", "--month", "2026-12", "--by", by, "--baseline", released, "--json").json
            for ours, theirs in zip(now["rows"], then.pop("rows"), strict=True):
                assert {name: ours[name] for name in theirs} == pytest.approx(theirs), by
            assert {name: now[name] for name in then} == pytest.approx(then), by
