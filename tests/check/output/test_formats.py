"""A report as Markdown, JSON, JUnit and terminal text, and what must never reach any of them."""

import json
import os
import re
import subprocess
import sys
from contextlib import suppress
from xml.etree import ElementTree

import cmarkgfm
import pytest
from cmarkgfm.cmark import Options
from hypothesis import example, given
from hypothesis import strategies as st
from junitparser import JUnitXml

from ci_bench.check.judge import judge
from ci_bench.check.output import junit, markdown, terminal
from ci_bench.core import console
from ci_bench.core.text import clean, code, escape_command_message, for_log, json_for_log
from ci_bench.reading.measure import measure
from tests.support.data import (
    CASES,
    HISTORY,
    HOSTILE,
    LOOPING,
    RECORDINGS,
    SOURCES,
    call,
    ordinary,
    read_lines,
    records_in,
    reply,
    result,
    run,
    thresholds,
    usage,
    write_lines,
)

CHECK = ("--baseline", HISTORY, "--series", "review")
# From Jenkins' junit-10.xsd.
JENKINS_ATTRIBUTES = {
    "testsuites": {"name", "time", "tests", "failures", "errors"},
    "testsuite": {
        "name",
        "tests",
        "failures",
        "errors",
        "group",
        "time",
        "skipped",
        "timestamp",
        "hostname",
        "id",
        "package",
        "file",
        "log",
        "url",
    },
    "testcase": {"name", "time", "classname", "group"},
    "failure": {"type", "message"},
    "skipped": {"type", "message"},
    "property": {"name", "value"},
}


def html(text):
    return cmarkgfm.github_flavored_markdown_to_html(text, Options.CMARK_OPT_UNSAFE)


def test_the_json(cli):
    report = cli("check", LOOPING, *CHECK, "--json", status=1).json
    [judged] = report["runs"]
    assert (report["schema"], report["status"], judged["status"], judged["run"]["series"]) == (
        1,
        "fail",
        "fail",
        "review",
    )
    fields = {"value", "n", "mean", "median", "stddev", "p90", "percentile", "z", "limit", "label", "status"}
    assert fields <= set(judged["metrics"]["cost_usd"])


def test_a_normal_comment_is_one_line_with_the_table_folded():
    first, rest = markdown.comment(judge([run()], ordinary(12))).split("\n", 1)
    assert first.startswith("✅ **Normal session.**")
    assert re.fullmatch(r"(?s)<details>.*<table>.*a thin baseline.*</details>", html(rest).strip())


def test_junit_reads_back_and_suits_jenkins():
    document = junit.junit(judge([run(9, "a", tool_calls=3), run(1, "b", outcome="error")], ordinary(tool_calls=3)))
    first, second = JUnitXml.fromstring(document)
    outcomes = {case.name: [type(each).__name__ for each in case.result] for case in first}
    assert outcomes == {
        "cost_usd": ["Failure"],
        "total_tokens": ["Skipped"],
        "tool_calls": [],
        "complexity": ["Skipped"],
    }
    assert (first.failures, second.failures, list(second)[-1].name) == (1, 0, "agent run")
    for element in ElementTree.fromstring(document).iter():
        assert set(element.attrib) <= JENKINS_ATTRIBUTES.get(element.tag, set())
        assert re.fullmatch(r"\d+\.\d{3}", element.get("time", "0.000"))


@pytest.mark.parametrize(("judged", "baseline"), [(run(), []), (run(outcome="error"), ordinary())])
def test_a_strict_failure_fails_in_junit_too(judged, baseline):
    assert JUnitXml.fromstring(junit.junit(judge([judged], baseline, thresholds("strict: true")))).failures


def test_a_hostile_name_stays_text_everywhere(cli, tmp_path):
    records = [
        each for n in range(9) for each in (reply(f"m{n}", usage(90_000), call(f"t{n}", HOSTILE)), result(f"t{n}"))
    ]
    path = write_lines(
        tmp_path / "S.jsonl", [record | {"sessionId": HOSTILE, "version": HOSTILE} for record in records]
    )
    logs = [
        cli("check", path, LOOPING, *CHECK, "--junit", "j.xml", "--summary", "s.md", *more, status=1).out
        for more in ([], ["--json"])
    ]
    logs.append(cli("measure", path).out)
    for log in logs:
        assert "octocat" in log and not re.search(r"(?m)^\s*::|##\[|[\x00\x1b]", log)
    assert "@octocat" in ElementTree.tostring(ElementTree.parse(tmp_path / "j.xml").getroot(), encoding="unicode")
    page = html((tmp_path / "s.md").read_text(encoding="utf-8"))
    assert "octocat" in page and not re.search("octocat|<img|boom|<a ", re.sub(r"(?s)<code.*?</code>", "", page))


any_text = st.text(st.characters() | st.sampled_from("`|<>@#:[]\n\r\\ %\ud800\x1b"), max_size=60)


@given(any_text)
def test_a_code_span_holds_all_of_its_text(text):
    root = ElementTree.fromstring(html(f"a {code(text)} b"))
    assert (root.text, [(child.tag, child.text, child.tail) for child in root]) == (
        "a ",
        [("code", clean(text) or "?", " b")],
    )


@given(any_text)
@example("0\r")
def test_no_text_becomes_a_workflow_command(text):
    text = f"{text}::error::##[{text}\n  ::x::"
    assert not any(line.lstrip().startswith("::") or "##[" in line for line in re.split("[\r\n]", for_log(text)))
    assert not re.search(r"[\r\n]|##\[|%(?!25|0A|0D)", escape_command_message(text))
    assert json.loads(json_for_log(json.dumps(text))) == json.loads(json.dumps(text))


def test_thousands_of_tools_and_runs_stay_within_the_limits(tmp_path):
    many = reply("m", usage(10), *(call(str(n), f"tool-{n}-{'x' * 50}") for n in range(2000)))
    [wide] = measure(write_lines(tmp_path / "S.jsonl", [many]))
    assert wide.distinct_tools == 2000 and len(wide.tools) == 12
    report = judge([*ordinary(1500, seed=2), wide, run(99, "the-costly-one")], ordinary())
    for text, limit in ((markdown.comment(report), 64_000), (markdown.summary(report), 2**20)):
        assert len(text.encode()) < limit
        assert text.startswith("### ❌ Outlier") and "the-costly-one" in text and "Not shown" in text
    assert len(markdown.comment(judge([run(1, f"r{n}") for n in range(500)], ordinary())).encode()) < 64_000


NAMES = {
    "type",
    "subtype",
    "role",
    "name",
    "tool",
    "tool_name",
    "model",
    "modelID",
    "kind",
    "status",
    "reason",
    "timestamp",
    "startTime",
}


def planted(value, key=""):
    """The marker goes into every string that is not an id, a name or a version."""
    if isinstance(value, dict):
        return {name: planted(item, name) for name, item in value.items()}
    if isinstance(value, list):
        return [planted(item, key) for item in value]
    keep = not isinstance(value, str) or key in NAMES or re.search(r"(?i)id$|version$", key)
    return value if keep else f"PL4NTED {value}"


def planted_in_prose(value):
    """For formats whose names are values too. The marker goes into all text, also within JSON that a string holds."""
    if isinstance(value, dict):
        return {name: planted_in_prose(item) for name, item in value.items()}
    if isinstance(value, list):
        return list(map(planted_in_prose, value))
    if not isinstance(value, str) or re.fullmatch(r"[\w.:+=-][\w.:+=/-]*", value):
        return value
    with suppress(ValueError):
        return json.dumps(planted_in_prose(json.loads(value)))
    return f"{value} PL4NTED"


def write_sources_with_markers(folder):
    for path in [*SOURCES.glob("*/**/*.*"), CASES / "python-sdk-dump.jsonl"]:
        copy = folder / path.relative_to(SOURCES.parent)
        if path.suffix == ".pb":  # the marker takes the place of as many bytes, within a sentence
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.write_bytes(re.sub(rb"(?<=[a-z]) [a-z ]{7}(?=[a-z ])", b" PL4NTED", path.read_bytes()))
        elif path.is_file():
            write_lines(copy, planted_in_prose(records_in(path)))
    reply = {"object": "response", "usage": {"input_tokens": 1}, "output": [{"type": "message", "content": "PL4NTED"}]}
    write_lines(folder / "replies.jsonl", [reply | {"service_tier": "PL4NTED"}])


def test_no_session_text_reaches_an_output_or_a_store(cli, action, github, tmp_path):
    for path in RECORDINGS.glob("*/**/*.*"):
        if path.suffix in (".json", ".jsonl", ".log") and path.name != "stderr.log" and path.stat().st_size:
            records = read_lines(path) if path.suffix == ".jsonl" else [json.loads(path.read_bytes())]
            write_lines(tmp_path / "in" / path.relative_to(RECORDINGS), planted(records))
    write_lines(
        tmp_path / "in/steps.jsonl",
        [{"tool": "t", "args": "PL4NTED", "error": "PL4NTED", "lane": "PL4NTED", "cost_usd": 9}] * 4,
    )
    write_sources_with_markers(tmp_path / "in")
    cli("record", HISTORY, "--baseline", "out/h.jsonl")
    check = (
        "check",
        "in",
        "--baseline",
        "out/h.jsonl",
        "--series",
        "review",
        "--junit",
        "out/j.xml",
        "--summary",
        "out/s.md",
    )
    printed = [
        cli(*check, "--save", status=1),
        cli(*check, "--json", status=1),
        cli("measure", "in", "--json"),
        cli("waste", "in", "--json"),
    ]
    cli("report", "--baseline", "out/h.jsonl", "--as-of", "2026-12-25", "-o", "out/r.html")
    job = action(session="in")
    assert len(printed[2].lines) == len(github.stored()) > 70
    assert {run["agent"] for run in printed[2].lines} >= {run.agent for run in measure(SOURCES / "*/*/")}
    written = [path.read_text(encoding="utf-8") for path in (tmp_path / "out").iterdir()]
    assert not re.search("PL4NTED|/home/runner", str([printed, written, job, github.stored(), github.comments]))


def test_a_console_that_is_not_utf8():
    command = [sys.executable, "-m", "ci_bench", "check", LOOPING, *CHECK]
    done = subprocess.run(command, capture_output=True, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert (done.returncode, done.stderr) == (1, b"") and "▲ $0.1614" in done.stdout.decode()


def test_a_narrow_terminal_gets_the_table_turned(capsys):
    console.show(terminal.render_report(judge([run(9, total_tokens=10**6)], ordinary(total_tokens=1000)), narrow=True))
    lines = capsys.readouterr().out.splitlines()
    assert max(map(len, lines[5:15])) <= 80 and lines[7].split()[:4] == ["Session", "value", "▲", "$9.0000"]
