"""The causes of a high cost, each in a session that has only that one, and loops."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from ci_bench.check.judge import judge
from ci_bench.check.output import markdown
from ci_bench.core.run import CallStreak
from ci_bench.reading.measure import measure
from tests.support.data import (
    HISTORY,
    LOOPING,
    RECORDINGS,
    call,
    ordinary,
    read_lines,
    reply,
    result,
    run,
    usage,
    write_lines,
)


@pytest.fixture
def session(tmp_path):
    def build(
        turns=6, model="claude-sonnet-4-6", version="2.1.1", cached=True, same=False, fails=False, output=200, helpers=0
    ):
        records, context, known = [], 10_000, 0
        for turn in range(turns):
            used = usage(10, 100, known, context - known) if cached else usage(context, 100)
            tool = call(f"t{turn}", command="make" if same else f"step {turn}")
            records += [reply(f"m{turn}", used, tool, model=model), result(f"t{turn}", "x" * output, fails)]
            known, context = context, context + 100 + output // 4
        records += [reply(f"h{n}", usage(10, 100, 9000, 2000), isSidechain=True, agentId="h") for n in range(helpers)]
        records.append(reply("end", usage(10, 100, known), model=model, version=version))
        return measure(write_lines(tmp_path / "S.jsonl", records))[0]

    return build


@pytest.mark.parametrize(
    ("cause", "kinds", "words"),
    [
        ({"turns": 30}, [], "more model calls"),
        ({"cached": False}, ["cache"], "cache hits fell from 85% to 15%"),
        ({"model": "claude-opus-4-8"}, ["model"], "from `claude-sonnet-4-6` to `claude-opus-4-8`"),
        ({"turns": 30, "version": "2.2.0"}, ["version"], "from `2.1.1` to `2.2.0`"),
        ({"helpers": 12}, ["subagents"], "subagents took"),
        ({"turns": 30, "same": True}, ["repeat"], "one `Bash` call was repeated 30 times."),
        ({"turns": 30, "same": True, "fails": True}, ["repeat"], "repeated 30 times and failed each time"),
        ({"turns": 30, "fails": True}, ["failures"], "30 of 30 `Bash` calls failed"),
        ({"turns": 12, "output": 12_000}, ["output"], "`Bash` returned about"),
    ],
)
def test_one_cause_gives_one_finding(session, cause, kinds, words):
    baseline = [structs.replace(session(turns), id=f"b{index}") for index, turns in enumerate([5, 6, 7] * 4)]
    report = judge([session(**cause)], baseline)
    assert [finding.kind for finding in report.runs[0].explanation.findings] == kinds
    assert words.lower() in markdown.comment(report).lower()


@pytest.mark.parametrize(("fails", "advice"), [(False, "Say in the prompt when to stop."), (True, "Find that call")])
def test_the_advice_on_a_repeated_call_depends_on_whether_it_failed(session, fails, advice):
    baseline = [structs.replace(session(turns), id=f"b{index}") for index, turns in enumerate([5, 6, 7] * 4)]
    [cause] = judge([session(turns=30, same=True, fails=fails)], baseline).runs[0].explanation.findings
    assert cause.advice.startswith(advice)


def test_an_ordinary_session_and_a_habit_get_no_finding(session):
    baseline = [structs.replace(session(8, same=True), id=f"b{index}") for index in range(12)]
    assert judge([session(8, same=True)], baseline).runs[0].explanation is None
    costly = structs.replace(session(8, same=True), cost_usd=5.0)
    assert judge([costly], baseline).runs[0].explanation.findings == []


def test_missing_data_gives_no_words():
    explanation = judge([run(9)], ordinary()).runs[0].explanation
    assert (explanation.parts, explanation.findings) == ({}, [])
    explanation = judge([run(9, total_tokens=9000)], ordinary(total_tokens=1000)).runs[0].explanation
    assert list(explanation.parts) == ["tokens", "price_per_token"]


def test_a_single_factor_takes_the_whole_rise():
    baseline = [run(1.0, str(index), total_tokens=1000, model_calls=10) for index in range(10)]
    parts = judge([run(4.0, total_tokens=4000, model_calls=40)], baseline).runs[0].explanation.parts
    assert parts == pytest.approx({"model_calls": 3, "tokens_per_call": 0, "price_per_token": 0})


@given(st.floats(3, 900), st.integers(1, 10**9), st.integers(1, 5000))
def test_the_parts_add_up_both_stored_and_shown(cost, tokens, calls):
    report = judge([run(cost, total_tokens=tokens, model_calls=calls)], ordinary(total_tokens=50_000, model_calls=12))
    [judged] = report.runs
    assert sum(judged.explanation.parts.values()) == pytest.approx(cost - judged.metrics["cost_usd"].median)
    line = re.search("Compared with.*", markdown.comment(report))[0].replace("−$", "$-").replace(",", "")
    parts = map(float, re.findall(r"\$(-?\d+\.\d+)", line))
    assert sum(parts) == pytest.approx(judged.explanation.extra_usd, abs=0.015)


def test_findings_survive_measuring_first_and_reach_every_output(cli, tmp_path):
    (tmp_path / "run.jsonl").write_text(cli("measure", LOOPING, "--json").out, encoding="utf-8")
    check = ("check", "run.jsonl", "--baseline", HISTORY, "--series", "review")
    outputs = [cli(*check, "--junit", "j.xml", "--summary", "s.md", status=1).out, cli(*check, "--json", status=1).out]
    for text in [*outputs, *((tmp_path / name).read_text(encoding="utf-8") for name in ("j.xml", "s.md"))]:
        assert "`Bash` call was repeated 6 times and failed each time" in text


# Loops


def test_a_loop_is_named_while_learning():
    report = judge(measure(LOOPING), [])
    assert (report.status, report.verdict.partition(";")[0]) == ("warn", "Learning — 0 of 10 runs")
    assert "the same `Bash` call 6 times, and it failed each time" in markdown.comment(report)


def looped(tmp_path, outputs, between=0, **lane):
    records = []
    for n, output in enumerate(outputs):
        more = {key: f"{value}{n}" for key, value in lane.items()}
        records += [reply(f"m{n}", usage(9), call(f"t{n}", command="make"), **more), result(f"t{n}", output, **more)]
        for other in (f"{n}-{k}" for k in range(between)):
            records += [reply(f"m{other}", usage(9), call(other, command=other)), result(other)]
    return judge(measure(write_lines(tmp_path / "S.jsonl", [*records, reply("end", usage(9))])), []).status == "warn"


def test_a_loop_is_the_same_result_five_times_with_nothing_new_in_one_agent(tmp_path):
    assert looped(tmp_path, ["no"] * 5)
    assert looped(tmp_path, [f"{'x' * 500} 1 failed in 0.{9 + n}s" for n in range(5)])
    assert not looped(tmp_path, ["no"] * 4) and not looped(tmp_path, ["no"] * 9, between=1)
    assert not looped(tmp_path, [f"{'x' * 500} {n} failed {'x' * 500}" for n in range(12)])
    assert not looped(tmp_path, ["no"] * 9, isSidechain="yes", agentId="helper")


def test_the_ids_that_codex_wraps_an_output_in_do_not_hide_a_loop(tmp_path):
    [path] = (RECORDINGS / "codex/simple/sessions").rglob("*.jsonl")
    *records, last = read_lines(path)
    for n in range(6):
        output = f"Chunk ID: a{n}f\nWall time: 0.0{n} seconds\nProcess exited with code 1\nOutput:\nno\n"
        items = [{"type": "function_call", "arguments": "make"}, {"type": "function_call_output", "output": output}]
        records += [{"type": "response_item", "payload": item | {"name": "sh", "call_id": str(n)}} for item in items]
    assert measure(write_lines(tmp_path / "r.jsonl", [*records, last]))[0].same_result == CallStreak("sh", 6, 6)


@pytest.mark.parametrize(("calls", "failures", "status"), [(8, 0, "warn"), (7, 4, "learning"), (5, 5, "warn")])
def test_without_results_the_calls_alone_tell(calls, failures, status):
    assert judge([run(repeated_call=CallStreak("Bash", calls, failures))], []).status == status


def test_a_job_that_always_waits_is_not_looping():
    def waiting(calls):
        return {"same_result": CallStreak("Bash", calls, 0)}

    assert [judge([run(**waiting(n))], ordinary(**waiting(6))).status for n in (8, 12)] == ["pass", "warn"]
