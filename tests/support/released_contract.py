"""What holds between release 1.0.0 and this version, for every store.

A subclass provides two fixtures: `location` is an empty history, and `released` a copy of the pinned one.
"""

import json

from ci_bench import Run
from ci_bench.history.codec.lines import encode
from tests.released import FOLDER, KEYS, THRESHOLDS, record_commands, run_released
from tests.support.data import LOOPING, NORMAL, read_lines, write_lines
from tests.support.store_contract import add, read

PINNED = {(line["id"], line["series"]): line for line in read_lines(FOLDER / "history.jsonl")}


class ReleasedContract:
    def test_the_released_history_opens_whole(self, released, caplog):
        runs = read(released)
        assert {(run.id, run.series): json.loads(encode(run)) for run in runs} == PINNED
        assert sorted(run.key() for run in runs) == sorted(KEYS) and not caplog.text

    def test_each_released_series_is_found_by_its_name(self, released):
        for (id, series), line in PINNED.items():
            assert id in [run.id for run in read(released, series=series, repository=line.get("repository"))]

    def test_recording_the_same_runs_again_adds_nothing(self, released, cli):
        before = read(released)
        for command in [*record_commands(released), ["record", FOLDER / "history.jsonl", "--baseline", released]]:
            assert cli(*command, "--json").json["added"] == 0, command
        assert read(released) == before

    def test_the_released_history_can_be_added_to(self, released):
        assert add(released, [Run(id="new", series="review", repository="acme/shop")]) == 1
        assert set(KEYS) < {run.key() for run in read(released)}

    def test_the_release_reads_what_this_version_writes(self, location, cli, tmp_path):
        for command in record_commands(location):
            cli(*command)
        check = ("--series", "Review/agent", "--repository", "acme/shop", "--thresholds", THRESHOLDS)
        for number, session in enumerate((NORMAL, LOOPING), 20):
            cli("check", session, *check, "--pull-request", number, "--baseline", location, "--save")

        run_released("record", location, "--baseline", tmp_path / "copy.jsonl")
        ours = [json.loads(encode(run)) for run in read(location)]
        known_then = {name for line in PINNED.values() for name in line}
        assert len(ours) == len(KEYS) + 2
        for theirs, line in zip(map(json.loads, map(encode, read(str(tmp_path / "copy.jsonl")))), ours, strict=True):
            assert {name: line[name] for name in line.keys() & known_then}.items() <= theirs.items()

        again = run_released("record", write_lines(tmp_path / "again.jsonl", ours), "--baseline", location, "--json")
        assert json.loads(again)["added"] == 0
