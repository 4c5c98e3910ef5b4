"""A history file that is too large to hold gives the answers of one that is held. The limits are lowered for that."""

import gzip
import json
import os
import random
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from ci_bench.cli import run as run_command
from ci_bench.core.errors import HistoryError, InputError
from ci_bench.history.file import JsonlHistory
from ci_bench.history.ledger import plan_changes, unique_runs
from ci_bench.history.run_lines import LineDecoder, encode
from ci_bench.history.store import Query
from tests.support.data import DAY, NORMAL, ordinary, read_lines, run, write_lines

DATES = st.sampled_from([None, DAY, DAY + timedelta(microseconds=1), DAY - timedelta(days=1)])
SERIES, REPOSITORIES = st.sampled_from([None, "a", "b"]), st.sampled_from([None, "o/one", "O/One", "o/two"])
MARKS = st.sampled_from([None, False, True])
RUNS = st.builds(
    run,
    cost=st.sampled_from([1.0, 2.0]),
    id=st.sampled_from("xyé"),
    series=SERIES,
    repository=REPOSITORIES,
    started_at=DATES,
    status=st.sampled_from([None, "fail", "warn"]),
    accepted=MARKS,
    merged=MARKS,
)
# Records of one run, with other marks and dates.
REPEATS = st.lists(st.tuples(MARKS, MARKS, st.sampled_from(["fail", "warn"]), DATES), max_size=4).map(
    lambda marks: [run(id="x", accepted=a, merged=m, status=status, started_at=date) for a, m, status, date in marks]
)
RECORDS = st.tuples(st.lists(RUNS, max_size=25), REPEATS).flatmap(lambda lists: st.permutations(lists[0] + lists[1]))
FIELDS = st.sampled_from([(), (("cost_usd", 2.0),)])
IDS, LAST = st.sampled_from([None, "x"]), st.none() | st.integers(1, 9)
QUERIES = st.builds(Query, SERIES, REPOSITORIES, IDS, LAST, DATES, FIELDS, aliases=st.just(()))


@contextmanager
def limits(held_bytes=200):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("ci_bench.history.file._MAX_BYTES_HELD", held_bytes)
        patch.setattr("ci_bench.history.file._BLOCK_BYTES", 37)
        patch.setattr("ci_bench.reading.record._MAX_BYTES_HELD", held_bytes)
        yield


def write_untidily(path, runs, chance):
    """With every kind of line break, byte order marks, blank lines and torn ones. Returns how many are torn."""
    text, torn = "", 0
    for each in runs:
        before = chance.choice(["", "", "\ufeff", " \n", '{"id":"tor\n'])
        text += before + encode(each) + chance.choice(["\n", "\r\n", "\r"])
        torn += "tor" in before
    path.write_bytes(chance.choice([text, text.rstrip()]).encode())
    return torn


@given(RECORDS, st.lists(QUERIES, min_size=1, max_size=4), st.randoms(), st.sampled_from([200, 10**6]))
def test_a_query_gives_the_plain_answer(runs, queries, chance, held_bytes):
    torn = write_untidily(Path("history.jsonl"), runs, chance)
    with limits(held_bytes), JsonlHistory(Path("history.jsonl")) as history:
        assert list(history.records()) == runs and history.skipped().lines == torn
        for query in queries:
            assert history.read(query) == query.answer(unique_runs(runs))


@given(RECORDS, st.lists(RECORDS, max_size=2), st.randoms(), st.sampled_from([200, 10**6]), st.booleans())
def test_adding_gives_the_plain_result(stored, batches, chance, held_bytes, reads_first):
    write_untidily(Path("history.jsonl"), stored, chance)
    arriving = [each for batch in batches for each in batch]
    expected, new = [], 0
    for id in {each.id for each in stored + arriving}:
        old, incoming = ([each for each in runs if each.id == id] for runs in (stored, arriving))
        changes = plan_changes(old, incoming)
        expected += filter(None, [*(changes.edits.get(index, each) for index, each in enumerate(old)), *changes.added])
        new += changes.new_runs

    with limits(held_bytes), JsonlHistory(Path("history.jsonl")) as history:
        if reads_first:
            history.read(Query(last=1))
        assert history.add(iter(arriving)).new == new
        assert sorted(map(encode, history.records())) == sorted(map(encode, expected))
        assert history.read(Query(last=99)) == Query().answer(unique_runs(history.records()))


def test_a_reader_sees_another_writers_runs(tmp_path):
    path, runs = write_lines(tmp_path / "history.jsonl", ordinary()), ordinary()
    with limits(), JsonlHistory(path) as reader, JsonlHistory(path) as writer:
        assert reader.read(Query(last=99)) == runs
        writer.add([structs.replace(runs[0], merged=True), *ordinary(seed=2, started_at=DAY)])
        assert reader.add(ordinary(seed=2, started_at=DAY)).new == 0
        assert len(reader.read(Query(last=99))) == 60


def test_a_file_that_is_overwritten_unnoticed_is_an_error(tmp_path):
    path = write_lines(tmp_path / "history.jsonl", ordinary())
    before = path.stat()
    with limits(), JsonlHistory(path) as history:
        history.read(Query(last=1))
        path.write_bytes(b" " * before.st_size)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        with pytest.raises(HistoryError, match="overwritten"):
            history.read(Query(last=1))


def test_a_large_file_is_read_through_once_for_several_queries_and_a_save(tmp_path, monkeypatch):
    path, passes = write_lines(tmp_path / "history.jsonl", ordinary(series="a")), []
    monkeypatch.setattr("ci_bench.history.file.LineDecoder", lambda *a, **k: passes.append(1) or LineDecoder(*a, **k))
    with limits(), JsonlHistory(path) as history:
        [latest] = history.read(Query(last=1))
        assert history.read(Query(id=latest.id)) == history.read(Query("a", since=latest.date)) == [latest]
        assert history.add([latest, run(series="a")]).new == 1
    assert len(passes) == 1


def test_a_line_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("ci_bench.core.size_limits.LINE_CHARS", 200)
    path = write_lines(tmp_path / "history.jsonl", [run(), run(id="x" * 250), run()])
    with limits(), pytest.raises(InputError, match="line 2: longer than the limit"):
        JsonlHistory(path).read(Query(last=1))


def busy_series():
    """In the last minutes: old runs on the default branch, and then a few pull requests with many runs each."""
    chance, now, runs = random.Random(1), datetime.now(UTC), []
    for index in range(900):
        number = None if index < 30 else chance.randint(1, 12)
        started_at = now - timedelta(seconds=900 - index)
        runs.append(
            run(chance.uniform(0.01, 0.03), f"r{index}", series="a", started_at=started_at, pull_request=number)
        )
    runs[40] = structs.replace(runs[40], pull_request=77, status="fail", over_limit=True)
    grown = [structs.replace(each, cost_usd=0.04) for each in runs[100:110]]
    under_an_earlier_name = [structs.replace(each, series="b") for each in runs[:35]]
    return runs[20:] + grown + under_an_earlier_name


@pytest.mark.parametrize(
    ("arguments", "thresholds"),
    [
        ([NORMAL, "--pull-request", 3], "budget: {pull_request_usd: 1, daily_usd: 1, monthly_usd: 5}"),
        ([NORMAL], "series: {a: {baseline: {also: [b]}, budget: {monthly_usd: 5}}}"),
        ([NORMAL], "baseline: {include: default-branch, exclude: [r23]}"),
        ([NORMAL, "--pull-request", 77, "--accept"], "{}"),
        ([NORMAL], "series: {a: {baseline: {also: [b], include: default-branch}}}"),
        (["r400"], "{}"),
        (["r400"], "baseline: {last: 5}"),
        (["latest", "--pull-request", 77], "{}"),
        (["latest", 3], "{}"),
    ],
)
def test_a_check_gives_the_same_report(capsys, tmp_path, arguments, thresholds):
    write_lines(tmp_path / "history.jsonl", busy_series())
    (tmp_path / "thresholds.yaml").write_text(thresholds, encoding="utf-8")

    def checked():
        run_command(["check", *map(str, arguments), "--series", "a", "--baseline", "history.jsonl", "--json"])
        report = json.loads(capsys.readouterr().out, parse_float=lambda text: float(f"{float(text):.3g}"))
        for each in report["runs"]:
            del each["run"]["recorded_at"]
        return report

    with limits(10**9):
        held = checked()
    with limits(20_000):
        assert checked() == held


@pytest.mark.parametrize("name", ["old.jsonl", "old.jsonl.gz"])
def test_a_large_source_is_copied_as_a_small_one(cli, tmp_path, name):
    lines = [json.loads(encode(each)) | {"later": 1} for each in ordinary(2000, recorded_at=DAY)]
    content = write_lines(tmp_path / "lines", [*lines, lines[0] | {"merged": True}]).read_bytes() + b'{"id":"tor'
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    small = cli("record", name, "--json", "--model", "m", "--baseline", "small.jsonl")
    with limits(), pytest.MonkeyPatch.context() as patch:
        patch.delattr("ci_bench.reading.files.read_source")  # which would hold the whole file
        assert cli("record", name, "--json", "--model", "m", "--baseline", "large.jsonl") == small
        assert cli("record", name, "--model", "m", "--baseline", "large.jsonl").out.endswith("(2,001 already there)\n")
    assert "line 2002" in small.err
    assert read_lines(tmp_path / "large.jsonl") == read_lines(tmp_path / "small.jsonl")


@pytest.mark.parametrize("mistake", ['{"id": "a", "cost_usd": "high"}', '{"id": "a",, "cost_usd": 1}'])
def test_a_mistake_at_the_end_of_a_large_source_stores_nothing(cli, tmp_path, mistake):
    source = write_lines(tmp_path / "old.jsonl", ordinary(2000))
    source.write_bytes(source.read_bytes() + f"{mistake}\n{encode(run())}\n".encode())
    with limits():
        assert "line 2001" in cli("record", source, "--baseline", "new.jsonl", status=2).err
    assert not (tmp_path / "new.jsonl").exists()
