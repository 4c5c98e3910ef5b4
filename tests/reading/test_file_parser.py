"""Readers are fed record by record, and know their figures at any point."""

import json
import random
from pathlib import Path

import pytest

from ci_bench.core.errors import CiBenchError
from ci_bench.parsing.reader import Source
from ci_bench.reading.file_parser import FileParser
from ci_bench.reading.joining import join_files
from ci_bench.reading.measure import measure
from ci_bench.reading.runs import build_runs
from tests.support.data import (
    DAY,
    HISTORY,
    LOOPING,
    NORMAL,
    ONE_OF_EACH_FORMAT,
    RECORDINGS,
    read_file,
    reply,
    usage,
    write_lines,
)

# One file of each format by default, and every other recording among the system tests.
LINE_BASED = [HISTORY, *(path for path in ONE_OF_EACH_FORMAT.values() if path.suffix == ".jsonl")]
LINE_BASED += [
    pytest.param(path, marks=pytest.mark.system)
    for path in sorted(RECORDINGS.rglob("*.jsonl"))
    if path.stat().st_size and path not in LINE_BASED
]


def figures(*files):
    return build_runs(join_files(filter(None, files)), {}, date=DAY)


def read_at_once(data, path):
    feed = FileParser(Source(path))
    feed.add(data)
    try:
        return feed.finish()
    except CiBenchError as error:
        assert "no session" in str(error)


def pieces_of(data, seed):
    """Cut anywhere: within a line, within a character, and now and then twice in a row."""
    chance, start = random.Random(seed), 0
    while start < len(data):
        end = start + chance.choice([1, chance.randint(1, 60), chance.randint(1, len(data) // 8 + 1)])
        yield data[start:end], data[:end]
        start = end


@pytest.mark.parametrize("path", LINE_BASED, ids=lambda path: f"{path.parent.name[-20:]}/{path.name[-20:]}")
def test_a_recording_in_pieces(path):
    feed = FileParser(Source(path))
    for piece, written in pieces_of(path.read_bytes(), path.name):
        feed.add(piece)
        finished_lines = written[: written.rfind(b"\n") + 1]
        assert figures(feed.so_far()) == figures(read_at_once(finished_lines, path))
    assert figures(feed.finish()) == figures(read_file(path)) != []


@pytest.mark.parametrize(
    "folder", ["claude/b_subagent/projects", "codex/subagent/sessions", "gemini/router_subagent_json/chats"]
)
def test_a_session_and_its_subagents_growing_side_by_side(folder):
    lines = {
        path: path.read_bytes().splitlines(keepends=True) for path in sorted((RECORDINGS / folder).rglob("*.jsonl"))
    }
    feeds = {path: FileParser(Source(path)) for path in lines}
    tokens = []
    for index in range(max(map(len, lines.values()))):
        for path, feed in feeds.items():
            feed.add(b"".join(lines[path][index : index + 1]))
        so_far = [feed.so_far() for feed in feeds.values()]
        assert figures(*so_far) == figures(*so_far)  # joining changes nothing
        tokens.append(sum(run.total_tokens or 0 for run in figures(*so_far)))
    assert len(feeds) > 1 and len(set(tokens)) > 2 and tokens == sorted(tokens)
    assert figures(*so_far) == measure(RECORDINGS / folder, date=DAY)


def test_a_half_written_line_waits_and_is_damage_only_at_the_end():
    first, second = (json.dumps(reply(name, usage(100))).encode() for name in "ab")
    for rest, tokens, outcome in ((second[30:] + b"\n", 200, "ok"), (second[30:], 200, "ok"), (b"", 100, "incomplete")):
        feed = FileParser(Source(Path("S.jsonl")))
        feed.add(first + b"\n" + second[:30])
        assert [(run.total_tokens, run.outcome, run.notes) for run in figures(feed.so_far())] == [
            (100, "ok", ["no_totals"])
        ]
        feed.add(rest)
        assert [(run.total_tokens, run.outcome) for run in figures(feed.finish())] == [(tokens, outcome)]


@pytest.mark.parametrize(
    "data",
    [
        "\ufeff".encode() + LOOPING.read_bytes().replace(b"FAILED", "é😀".encode()).replace(b"\n", b"\r\n"),
        NORMAL.read_bytes(),
        "Läufe\r\ncost;task\r\n0,5;é\r\n".encode(),
    ],
    ids=["lines", "document", "table"],
)
def test_byte_by_byte(data):
    feed = FileParser(Source(Path("file")))
    for index in range(len(data)):
        feed.add(data[index : index + 1])
    Path("file").write_bytes(data)
    assert figures(feed.finish()) == measure("file", date=DAY)


def test_a_step_log_has_figures_before_its_format_is_certain():
    path = write_lines(Path("steps.jsonl"), [{"cost_usd": 1}] * 250)
    feed = FileParser(Source(path))
    for count, line in enumerate(path.read_bytes().splitlines(keepends=True), 1):
        feed.add(line)
        assert [run.cost_usd for run in figures(feed.so_far())] == [count]


def test_a_table_of_more_lines_than_are_searched_for_json(cli):
    Path("runs.csv").write_text("id,cost_usd\n" + "".join(f"run-{n},1\n" for n in range(9000)), encoding="utf-8")
    assert [run.id for run in measure("runs.csv")] == [f"run-{n}" for n in range(9000)]
    Path("notes.txt").write_text("words\n" * 9000, encoding="utf-8")
    assert "no recognised format" in cli("measure", "notes.txt", status=2).err
