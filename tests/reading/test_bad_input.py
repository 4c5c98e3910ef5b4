"""Files that are missing, damaged, saved another way or far too large."""

import gzip
import json
import pickle
import random
import re

import pytest

from ci_bench.agents.claude.messages import ClaudeMessages
from ci_bench.check.judge import judge
from ci_bench.check.output import junit, markdown
from ci_bench.cli import run as run_command
from ci_bench.core import files, size_limits
from ci_bench.core.errors import Bug, CiBenchError, NotASession, bugs_as_errors, safe_traceback
from ci_bench.github import load_thresholds
from ci_bench.parsing.reader import FileDamage, Source
from ci_bench.parsing.values import BadValue
from ci_bench.reading.file_parser import get_format
from ci_bench.reading.measure import measure
from tests.parsing.test_paths import zipped
from tests.reading.test_own_logs import CHAT, MESSAGE, RESPONSE
from tests.support.data import (
    CASES,
    HISTORY,
    LOOPING,
    NORMAL,
    ONE_OF_EACH_FORMAT,
    RECORDINGS,
    ROOT,
    SOURCES,
    read_file,
    read_lines,
    records_in,
    write_lines,
)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no such file"),
        (b"", "empty"),
        (b"\n \n", "empty"),
        (b"[]", "empty"),
        (b"\x89PNG\r\n\x1a\n\x00\x00", "binary"),
        ('{"a": 1}'.encode("utf-16"), "UTF-16"),
        (b"hello", "no recognised format"),
        (b'{"hello": "world"}', "no recognised format"),
        (b'{"type": "resu', "cut off"),
    ],
)
def test_no_session(cli, tmp_path, content, cause):
    if content is not None:
        (tmp_path / "given.json").write_bytes(content)
    said = cli("check", "given.json", status=2)
    assert said.out == "" and len(said.err.splitlines()) == 1
    assert "given.json" in said.err and "no session" in said.err and cause in said.err


def test_an_empty_path_searches_nowhere(cli, tmp_path):
    (tmp_path / "session.json").write_bytes(NORMAL.read_bytes())
    assert "no session" in cli("check", "", status=2).err


def test_a_folder_may_hold_other_files(cli, tmp_path):
    (tmp_path / "notes.txt").write_text("hello", encoding="utf-8")
    assert "no session" in cli("measure", ".", status=2).err
    (tmp_path / "session.json").write_bytes(NORMAL.read_bytes())
    said = cli("measure", ".", "--json")
    assert len(said.lines) == 1 and "Skipped 1 file" in said.err and "notes.txt" in said.err
    cli("measure", ".", "notes.txt", status=2)


@pytest.mark.parametrize(
    "path", [NORMAL, LOOPING, HISTORY, RECORDINGS / "gemini/simple_json/stdout.log"], ids=lambda path: path.name
)
@pytest.mark.parametrize(
    "resave",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n\n"),
        lambda data: b"[warn] a new version is out\nLoaded {2} plugins\n" + data + b"\nDone.\n",
    ],
)
def test_saved_another_way(tmp_path, path, resave):
    (tmp_path / "copy").write_bytes(resave(path.read_bytes()))
    assert measure(tmp_path / "copy", date="2026-12-25") == measure(path, date="2026-12-25")


def test_lines_that_were_pretty_printed(tmp_path):
    (tmp_path / "copy").write_text(
        "\n".join(json.dumps(each, indent=1) for each in read_lines(LOOPING)), encoding="utf-8"
    )
    assert measure(tmp_path / "copy") == measure(LOOPING)


def test_half_an_emoji_and_bad_bytes(tmp_path):
    (tmp_path / "copy").write_bytes(LOOPING.read_bytes().replace(b"FAILED", b"\\ud83d\xff"))
    assert measure(tmp_path / "copy")[0].cost_usd == 0.161445


@pytest.mark.parametrize("text", [b"FAILED", b"check.sh"], ids=["in a result", "in a call"])
def test_half_an_emoji_counts_as_any_other_character(tmp_path, text):
    runs = []
    for character in (rb"\ud83d", rb"\u00e9"):
        (tmp_path / "copy").write_bytes(LOOPING.read_bytes().replace(text, character))
        runs += measure(tmp_path / "copy")
    assert text in LOOPING.read_bytes() and runs[0] == runs[1] and runs[0].repeated_call


@pytest.mark.parametrize(
    ("path", "tools"), [(NORMAL, 5), (LOOPING, 6), (next(RECORDINGS.glob("claude/g_loop/projects/*/*.jsonl")), 6)]
)
def test_a_cut_file_is_read_as_far_as_it_goes(tmp_path, path, tools):
    (tmp_path / "cut").write_bytes(path.read_bytes()[:-200])
    [run] = measure(tmp_path / "cut")
    assert (run.outcome, run.tool_calls) == ("incomplete", tools)


@pytest.mark.parametrize("value", ["abc", -1, float("nan"), True, 1e300, [1]])
@pytest.mark.parametrize("fields", [{}, {"id": "a"}])
def test_a_bad_value_names_its_place_and_nothing_is_stored(cli, tmp_path, value, fields):
    path = write_lines(tmp_path / "in.jsonl", [{**fields, "cost_usd": 1}, {**fields, "cost_usd": value}])
    assert "in.jsonl, line 2: `cost_usd`" in cli("record", NORMAL, path, "--baseline", "h.jsonl", status=2).err
    assert not (tmp_path / "h.jsonl").exists()


@pytest.mark.parametrize(
    ("limit", "content"),
    [
        ("FILE_BYTES", b"{}\n" * 1000),
        ("LINE_CHARS", b'{"a": "' + b"x" * 3000 + b'"}'),
        ("DOCUMENT_CHARS", b"[\n" + b"{},\n" * 1000),
        ("NUMBER", b'{"a": ' + b"[" * 200_000 + b"]" * 200_000 + b"}"),
    ],
    ids=["file", "line", "document", "nesting"],
)
def test_limits(cli, tmp_path, monkeypatch, limit, content):
    monkeypatch.setattr(size_limits, limit, 2000)
    (tmp_path / "big.json").write_bytes(content)
    assert "the limit" in cli("measure", "big.json", status=2).err


def sweep(name, quick, full):
    """Run a test with a quick sample by default, and in full among the system tests."""
    return pytest.mark.parametrize(name, [quick, pytest.param(full, marks=pytest.mark.system)], ids=["quick", "full"])


def mutated(data, chance):
    at = chance.randrange(len(data))
    junk = chance.choice(
        [b"", b"\n", b'"', b"{", b"[", b",", b":", b"-", b"1e999", b"\xff", b"\0", b"*a", b"&a ", b"!!x "]
    )
    return data[:at] if chance.random() < 0.2 else data[:at] + junk + data[at + chance.randrange(20) :]


def with_a_wrong_value(value, chance):
    if isinstance(value, dict | list) and value and chance.random() < 0.85:
        key = chance.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = with_a_wrong_value(value[key], chance)
        return value
    return chance.choice([None, "", "\ud83d\0", -1, 0, 1.5, 10**15, 10**30, float("nan"), True, [], [1], {}, {"a": {}}])


SAMPLES = [
    HISTORY,
    *ONE_OF_EACH_FORMAT.values(),
    next(RECORDINGS.glob("codex/old_resumed/sessions/*/*/*/*")),
    *(CASES / f"{name}.jsonl" for name in ("advisor", "killed-partial", "progress-subagent", "steps-cost-name")),
    *(SOURCES / f"otel-claude-code/b_cumulative/{name}.jsonl" for name in ("logs", "metrics")),
    SOURCES / "otel-openinference/c_langgraph_double/otlp.jsonl",
]


def a_result_or_a_clean_error(path):
    """Returns whether it was a result; a bug of ours fails the test."""
    try:
        report = judge(measure(path)[:2], measure(HISTORY)[:12])
    except CiBenchError as error:
        assert not isinstance(error, Bug), error.traceback
        return False
    markdown.summary(report).encode()
    junit.junit(report)
    json.loads(files.as_json(report), parse_constant=pytest.fail)
    return True


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name[:12]}")
@sweep("rounds", 4, 30)
def test_fuzzed_sessions(tmp_path, sample, rounds):
    chance, data, path, results = random.Random(7), sample.read_bytes(), tmp_path / "fuzzed", 0
    for _ in range(rounds):
        path.write_bytes(mutated(data, chance))
        results += a_result_or_a_clean_error(path)
        records = records_in(sample)
        for _ in range(3):
            records = [
                with_a_wrong_value(each, chance) if chance.random() < 2 / len(records) else each for each in records
            ]
        results += a_result_or_a_clean_error(write_lines(path, records))
    assert results > rounds // 6


@pytest.mark.parametrize(
    "data",
    [
        (SOURCES / "otel-openllmetry/a_cache/bodies/01-traces.pb").read_bytes(),
        gzip.compress(LOOPING.read_bytes()),
        next(CASES.rglob("*.zst")).read_bytes(),
        zipped({"a.jsonl": LOOPING.read_bytes(), "b.json": NORMAL.read_bytes()}),
        json.dumps({"response": CHAT}).encode() + json.dumps(MESSAGE).encode() + json.dumps(RESPONSE).encode(),
    ],
    ids=["protobuf", "gzip", "zstd", "zip", "API replies"],
)
@sweep("rounds", 15, 100)
def test_fuzzed_bytes(tmp_path, data, rounds):
    chance, path, results = random.Random(7), tmp_path / "fuzzed", 0
    for fuzzed in (data, *(mutated(data, chance) for _ in range(rounds))):
        path.write_bytes(fuzzed)
        results += a_result_or_a_clean_error(path)
    assert 0 < results <= rounds


def with_each_value_replaced(value, wrong):
    """Every copy of a JSON value in which one part, at any depth, is `wrong`."""
    if isinstance(value, dict | list):
        for key in list(value) if isinstance(value, dict) else range(min(len(value), 3)):
            for replacement in (wrong, *with_each_value_replaced(value[key], wrong)):
                copy = value.copy()
                copy[key] = replacement
                yield copy


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda path: f"{path.parent.name}/{path.name[:12]}")
@sweep("wrong_values", ["x"], [None, "x", 1.5, [1], {"a": 1}])
def test_a_value_of_the_wrong_type_is_never_taken_for_our_bug(sample, wrong_values):
    records = records_in(sample)
    one_of_each_shape = {(str(each.get("type")), str(each.get("payload", {}).get("type"))): each for each in records}
    reader = get_format(read_file(sample).format, Source(sample)).reader
    refused = 0
    for record in one_of_each_shape.values():
        for wrong in wrong_values:
            for changed in with_each_value_replaced(record, wrong):
                reading = reader(Source(None))
                try:
                    for line, each in enumerate((records[0], changed), 1):
                        reading.add(each, line)
                    reading.contents(FileDamage())
                except (BadValue, NotASession):
                    refused += 1
    assert refused


@sweep("rounds", 30, 300)
def test_fuzzed_tables_and_thresholds(tmp_path, rounds):
    chance, path, results = random.Random(7), tmp_path / "fuzzed", 0
    table = b'id;Cost USD;tokens;date;merged\na;"0,42";1.200;25.12.2026;yes\nb;$1;7;Dec 1, 2026 5pm;no\n'
    settings = (ROOT / "thresholds.yaml").read_bytes().replace(b"\n#   ", b"\n  ").replace(b"# metrics", b"metrics")
    settings = b"\n".join(
        line
        for line in settings.splitlines()
        if b"nightly" not in line and b"my-model" not in line and line[:1] != b"#"
    )
    for _ in range(rounds):
        path.write_bytes(mutated(table, chance))
        results += a_result_or_a_clean_error(path)
        path.write_bytes(mutated(settings, chance))
        try:
            judge(measure(NORMAL), [], load_thresholds(path))
        except CiBenchError as error:
            assert "fuzzed" in str(error)
    assert rounds // 30 < results < rounds


def test_files_that_only_resemble_runs_are_skipped_in_a_folder(cli, tmp_path):
    others = {
        "README.md": '| task | cost |\n| a | cheap |\n{"cost_usd": 1}\n',
        "budget.csv": "item,cost\nlaptop,1200\n",
        "tests.json": '{"tests": 4, "duration_ms": "fast"}',
        "issue.json": '{"id": 7}',
        "result.json": '{"type": "resu',
    }
    for name, text in others.items():
        (tmp_path / name).write_text(text, encoding="utf-8")
    said = cli("measure", NORMAL, ".", "--json")
    assert len(said.lines) == 1 and "Skipped 5 files" in said.err and "warning: result.json" in said.err


def test_a_bug_is_not_taken_for_an_outlier(monkeypatch, capsys):
    monkeypatch.setattr("ci_bench.check.pipeline.judge", lambda *arguments, **options: {}["session text"])
    assert run_command(["check", str(NORMAL)]) == 2
    assert re.fullmatch(
        r"error: a bug in ci-bench \(KeyError in \w+\.py, line \d+\); please report it, .*--debug.*\n",
        capsys.readouterr().err,
    )


@pytest.mark.parametrize("first", ['{"id": "a", "cost_usd": 1}', '{"cost_usd": 1}'])
def test_a_typo_stops_an_import_and_a_torn_line_does_not(cli, tmp_path, first):
    (tmp_path / "in.jsonl").write_text(f'{first}\n{{"cost_usd": oops}}\n', encoding="utf-8")
    assert "in.jsonl, line 2, column 14" in cli("record", "in.jsonl", status=2).err
    (tmp_path / "in.jsonl").write_text(f'{first}\n{{"cost_us', encoding="utf-8")
    assert cli("record", "in.jsonl", "--json").json["added"] == 1


@pytest.mark.parametrize("mistake", [AttributeError, KeyError, TypeError, ValueError])
def test_a_bug_in_a_reader_is_ours_and_has_a_traceback(monkeypatch, capsys, mistake):
    def faulty_reader(self, key, message, *others):
        raise mistake(str(message))

    monkeypatch.setattr(ClaudeMessages, "add_reply", faulty_reader)
    for debug_first, debug_last in ([[], []], [["--debug"], []], [[], ["--debug"]]):
        assert run_command([*debug_first, "measure", str(LOOPING.parent), *debug_last]) == 2
        said = capsys.readouterr().err
        assert f"a bug in ci-bench ({mistake.__name__}" in said and "not fit" not in said and "sonnet" not in said
        assert ("in faulty_reader" in said) == bool(debug_first or debug_last)


def test_a_bug_keeps_its_traceback_on_the_way_back_from_a_worker():
    with pytest.raises(Bug) as caught, bugs_as_errors():
        raise KeyError
    assert "in test_a_bug_keeps" in safe_traceback(pickle.loads(pickle.dumps(caught.value)))


def test_a_job_with_debug_logging_gets_the_traceback(action):
    assert "Traceback" not in action(session="missing.json", exit=2).log
    assert "Traceback" in action(session="missing.json", environ={"RUNNER_DEBUG": "1"}, exit=2).log


@pytest.mark.parametrize("damaged", [[1], [2], [3], [1, 2]], ids=str)
@pytest.mark.parametrize("damage", [lambda line: line[1:], lambda line: line[:-3]], ids=["start", "end"])
def test_each_run_line_that_is_skipped_is_named(cli, tmp_path, damaged, damage):
    lines = [json.dumps({"id": str(number), "cost_usd": 100}) for number in (1, 2, 3)]
    text = "".join(f"{damage(line) if number in damaged else line}\n\n" for number, line in enumerate(lines, 1))
    (tmp_path / "old.jsonl").write_text(text, encoding="utf-8")
    said = cli("record", "old.jsonl", "--json")
    assert said.json["added"] == 3 - len(damaged)
    assert re.findall(r"warning: old.jsonl, line (\d)", said.err) == [str(2 * number - 1) for number in damaged]
