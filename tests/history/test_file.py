import re

import pytest
from filelock import FileLock

from ci_bench.core.errors import HistoryError
from ci_bench.history import open_history
from ci_bench.history.store import Query, SkippedCounts
from tests.support.data import HISTORY, LOOPING, NORMAL, RECORDINGS, ordinary, read_lines, run, write_lines
from tests.support.store_contract import StoreContract, add, read


@pytest.fixture
def location(tmp_path):
    return str(tmp_path / "history.jsonl")


class TestContract(StoreContract):
    pass


def test_a_torn_line_costs_that_line_only(cli, location, tmp_path):
    path = write_lines(tmp_path / "history.jsonl", ordinary(12))
    path.write_bytes(torn := path.read_bytes()[:-20])
    said = cli("check", NORMAL, "--baseline", location, "--save", "--json")
    assert said.json["runs"][0]["metrics"]["cost_usd"]["n"] == 11 and said.err.count("line 12") == 1
    assert path.read_bytes().startswith(torn) and len(read(location)) == 12


@pytest.mark.parametrize("content", [LOOPING.read_bytes(), NORMAL.read_bytes(), b"\x00\xff\x01", b"notes"], ids=len)
def test_another_kind_of_file_is_neither_empty_nor_written_to(cli, location, tmp_path, content):
    (tmp_path / "history.jsonl").write_bytes(content)
    for command in ("check", "record"):
        assert "not a history" in cli(command, NORMAL, "--baseline", location, status=2).err
    assert (tmp_path / "history.jsonl").read_bytes() == content


def test_unknown_fields_are_kept_and_a_newer_format_is_refused(cli, location, tmp_path):
    path = write_lines(
        tmp_path / "history.jsonl", [{"schema": 1, "id": "judged", "cost_usd": 1, "series": "a", "later": [1]}]
    )
    assert add(location, [run(series="a", merged=True, started_at=None)]) == 0
    assert [(line["later"], line["merged"]) for line in read_lines(path)] == [([1], True)]
    write_lines(path, [{"schema": 2, "id": "a"}])
    assert "newer ci-bench" in cli("check", "--baseline", location, status=2).err


def test_lines_typed_by_hand(location, tmp_path):
    (tmp_path / "history.jsonl").write_bytes(
        b'\xef\xbb\xbf{"ID": 7, "Cost USD": "$0.42", "started_at": "2026-12-25 12:00"}\r\n\r\n'
    )
    assert read(location) == [run(0.42, "7")]


@pytest.mark.parametrize(
    ("arguments", "ids"),
    [
        ([], ["60"]),
        (["latest"], ["60"]),
        (["latest", "2"], ["59", "60"]),
        (["latest 2"], ["59", "60"]),
        (["made-up-07"], ["07"]),
    ],
)
def test_checking_stored_runs(cli, arguments, ids):
    runs = cli("check", *arguments, "--baseline", HISTORY, "--json").json["runs"]
    assert [each["run"]["id"][-2:] for each in runs] == ids
    assert runs[0]["metrics"]["cost_usd"]["n"] == int(ids[0]) - 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["nope"], "no run with that id"), (["latest", "0"], "from 1 up"), (["--series", "x"], "no runs")],
)
def test_a_stored_run_that_is_not_there(cli, arguments, message):
    assert message in cli("check", *arguments, "--baseline", HISTORY, status=2).err


def test_an_id_means_its_newer_invocation(cli):
    cli("record", RECORDINGS / "claude/f_resumed/stream-2.jsonl", RECORDINGS / "claude/f_resumed/stream-1.jsonl")
    assert (
        cli("check", "0aaa0e12-03c5-40cb-9078-368d66752639", "--json").json["runs"][0]["run"]["cost_usd"] == 0.0148095
    )


def test_only_save_writes_and_it_stamps_the_result(cli, tmp_path):
    cli("check", NORMAL)
    assert not (tmp_path / ".ci-bench").exists()
    cli("check", NORMAL, "--save", "--series", "a", "--pull-request", 4)
    [line] = read_lines(tmp_path / ".ci-bench/history.jsonl")
    assert (line["schema"], line["series"], line["status"], line["pull_request"]) == (1, "a", "learning", 4) and line[
        "recorded_at"
    ]


def test_a_mistyped_job_is_pointed_out(cli):
    assert "Choose one with `--series`: `review`" in cli("check", NORMAL, "--baseline", HISTORY).out


def test_a_shared_history_needs_the_repository(cli, location):
    add(location, ordinary(12, series="a", repository="o/one") + ordinary(12, 0.01, series="a", repository="o/two"))
    check = ("check", LOOPING, "--baseline", location, "--series", "a")
    assert "--repository" in cli(*check, status=2).err
    cli(*check, "--repository", "o/one")
    cli(*check, "--repository", "o/two", status=1)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://ci:hunter2@127.0.0.1:1/db",
        "postgresql://ci@127.0.0.1:1/db?password=hunter2",
        "postgresql://ci:hun%zzter2@127.0.0.1:1/db",
        "postgresql://ci:hunter2@[127.0.0.1/db",
        "postgresql://ci:x@hunter2@127.0.0.1:1/db",
        "postgresql://ci:hunter2/x@127.0.0.1:1/db",
        "postgresql://ci@127.0.0.1:1/db?password=hun@ter2",
        "postgresql://ci@127.0.0.1:1/db?password=hun&ter2",
        "postgresql://ci:h@un?ter2@127.0.0.1:1/db",
        "postgresql://ci:ter2token=x@127.0.0.1:1/db",
        "mysql://ci:hunter2@127.0.0.1:1/db",
        "git+http://ci:hunter2@127.0.0.1:1/r.git#data",
    ],
)
def test_a_store_that_is_down_is_an_error_without_its_password(cli, url, no_pauses):
    said = cli("check", NORMAL, "--baseline", url, status=2).err
    assert "ter2" not in said and len(said.splitlines()) == 1


def test_a_damaged_line_is_counted_and_said_once(location, tmp_path, caplog):
    write_lines(tmp_path / "history.jsonl", [run(), [], {"id": "b", "cost_usd": "high"}])
    with open_history(location, {}) as history:
        history.add([run(id="new")])
        assert len(history.read(Query())) == 2 and history.skipped() == SkippedCounts(lines=2)
    assert caplog.text.count("is skipped") == 2


def test_a_run_that_is_there_twice_keeps_its_marks(location, tmp_path):
    write_lines(tmp_path / "history.jsonl", [run(merged=True), run(accepted=True), run()])
    assert read(location) == [run(merged=True, accepted=True)]


@pytest.mark.parametrize(
    ("name", "cause"),
    [("folder.jsonl", "folder|denies"), ("file/history.jsonl", "a file stands")],
)
def test_a_failure_has_a_cause_without_the_path(tmp_path, name, cause):
    (tmp_path / "folder.jsonl").mkdir()
    (tmp_path / "file").touch()
    with pytest.raises(HistoryError) as raised:
        add(str(tmp_path / name), [run()])
    assert re.search(cause, raised.value.cause) and name not in raised.value.cause


def test_a_lock_that_is_never_freed(location, monkeypatch):
    monkeypatch.setattr("ci_bench.history.file._LOCK_SECONDS", 0)
    with FileLock(f"{location}.lock"), pytest.raises(HistoryError) as raised:
        add(location, [run()])
    assert "locked" in raised.value.cause


def test_a_scan_gives_every_record_and_says_the_damage_once(location, tmp_path, caplog):
    write_lines(tmp_path / "history.jsonl", [run(), [], run(merged=True), run(id="b")])
    with open_history(location, {}) as history:
        assert list(history.records()) == list(history.records()) == [run(), run(merged=True), run(id="b")]
        assert len(history.read(Query())) == 2 and history.skipped() == SkippedCounts(lines=1)
    assert caplog.text.count("line 2: cut off") == 1


def test_a_scan_fails_as_a_read_does(location, tmp_path):
    history = open_history(location, {})
    assert list(history.scan()) == []
    for content, message in (("notes", "not a history"), ('{"schema": 2, "id": "a"}', "newer ci-bench")):
        (tmp_path / "history.jsonl").write_text(content, encoding="utf-8")
        with pytest.raises(HistoryError, match=message):
            list(history.scan())
    with pytest.raises(HistoryError, match="cannot be read"):
        list(open_history(str(tmp_path), {}).scan())


@pytest.mark.parametrize("source_is_a_branch", [False, True])
def test_record_gives_its_repository_only_to_runs_that_name_none(cli, location, github, source_is_a_branch):
    names = {"a": None, "b": "O/One", "c": "o/two", "d": "o/two"}
    source = github.history if source_is_a_branch else "source.jsonl"
    add(source, [run(id=id, series="a", repository=name) for id, name in names.items()])
    said = cli("record", source, "--repository", "o/one", "--baseline", location).err
    assert {each.id: each.repository for each in read(location)} == names | {"a": "o/one"}
    assert "so 2 runs stayed in `o/two`" in said
    assert "Kept" not in cli("record", source, "--baseline", location).err
