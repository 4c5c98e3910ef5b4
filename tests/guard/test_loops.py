"""What the guard and the check take for a loop, and that they agree. It starts no watch, and signals nothing."""

import json
import random

import pytest

from ci_bench.agents.claude.transcript import TranscriptReader
from ci_bench.agents.codex.rollout import RolloutReader
from ci_bench.check.explanation import find_loop
from ci_bench.check.judge import judge
from ci_bench.check.output import markdown
from ci_bench.check.output.run_notes import describe_guard_stop, stop_verdict
from ci_bench.core.loops import is_waiting_call
from ci_bench.core.run import CallStreak
from ci_bench.guard.tracking import LoopLimit, StopLimits
from ci_bench.history.run_lines import encode
from ci_bench.reading.measure import measure
from tests.agents.test_following import THIRTY_CENTS, turns, watched
from tests.support.data import call, reply, result, write_lines

POLL = 'text((await tools.write_stdin({session_id: 41, chars: "", yield_time_ms: 5000})).output);'
PATCH = "*** Begin Patch\n*** Update File: a.py\n+time.sleep(30)\n*** End Patch"


def follow(path, records, repeats, reader=TranscriptReader):
    """Writes the records one at a time. Returns the guard's run at its first stop, or None."""
    session, stopped = watched([path], StopLimits(loop=LoopLimit(repeats, 0, 0)), reader), None
    with path.open("wb", buffering=0) as file:
        for record in records:
            file.write(f"{json.dumps(record)}\n".encode())
            if not stopped and (stop := session.read()[1]):
                stopped = session.to_run(stop)
    return stopped


def judge_both(tmp_path, records, reader=TranscriptReader):
    """Returns the number of calls at which the guard stops, and whether the check finds a loop."""
    stopped = follow(tmp_path / "S.jsonl", records, 8, reader)
    return stopped and stopped.tool_calls, find_loop(*measure(tmp_path / "S.jsonl")) is not None


@pytest.mark.parametrize("length", [1, 2, 3, 4, 5])
def test_a_cycle_is_stopped_when_its_last_round_ends(tmp_path, length):
    assert judge_both(tmp_path, turns("ls", *"abcde"[:length] * 9)) == (1 + 8 * length, True)
    [run] = measure(tmp_path / "S.jsonl")
    assert run.same_result == CallStreak("Bash", 9, 0, cycle_calls=length)
    assert measure(write_lines(tmp_path / "run.jsonl", [run]))[0].same_result == run.same_result
    assert ("cycle_calls" in encode(run)) == (length > 1)


@pytest.mark.parametrize(
    ("commands", "calls"),
    [("abac" * 5, 19), ("abbacaabcabaaca", 19), ("aaaaxaaaayaaaa", 12)],
    ids=["twice in a round", "in no order", "with a new call now and then"],
)
def test_an_untidy_loop_is_stopped(tmp_path, commands, calls):
    assert judge_both(tmp_path, turns(*commands * 2)) == (calls, True)


@pytest.mark.parametrize(
    "records",
    [
        turns(*(each for number in range(20) for each in (f"edit {number}", "pytest"))),
        turns(*(each for number in range(20) for each in (f"edit {number}", "ruff check", "pytest", "git status"))),
        turns(*(f"sed -n {number}00,+99p a.py" for number in range(20))),
        turns(*["make"] * 20, answer=lambda number: f"{number} errors"),
        turns(*["next-page", "git status"] * 20, answer=lambda number: "clean" if number % 2 else f"page {number}"),
        turns(
            *["screenshot"] * 20,
            answer=lambda number: [{"text": "Taken"}, {"type": "image", "source": {"data": f"image {number}"}}],
        ),
        turns(*["sleep 30; gh pr checks"] * 20),
        turns(*["gh pr checks", "gh run list", "sleep 30"] * 20),
    ],
    ids=["edits", "edits and checks", "pages", "progress", "progress in turn", "images", "waits", "waits between"],
)
def test_healthy_work_is_no_loop(tmp_path, records):
    assert judge_both(tmp_path, records) == (None, False)


def test_a_call_that_keeps_failing_is_a_loop_although_another_result_changes(tmp_path):
    records = []
    for n in range(9):
        records += [reply(f"m{n}", THIRTY_CENTS, call(f"a{n}", command="pytest"), call(f"b{n}", command="patch"))]
        records += [result(f"a{n}", f"12:00:0{n} failed"), result(f"b{n}", "no match", failed=True)]
    assert judge_both(tmp_path, records) == (16, True)


def test_the_check_names_the_cycle(tmp_path):
    report = judge(measure(write_lines(tmp_path / "S.jsonl", [*turns(*"abc" * 6), reply("end", THIRTY_CENTS)])), [])
    assert "making the same 3 calls 6 times" in report.verdict
    assert "3 calls, one of them to `Bash`, 6 times" in markdown.comment(report)


def test_a_stop_names_the_cycle(tmp_path):
    stopped = follow(tmp_path / "S.jsonl", turns(*"abc" * 8), 8)
    assert stop_verdict(stopped).endswith("the agent looped, making the same 3 calls 8 times")
    assert "3 calls, one of them to `Bash`, 8 times" in describe_guard_stop(stopped.guard_stop)


@pytest.mark.parametrize(
    ("commands", "is_loop"),
    [
        ("a" * 8, True),
        ("abc" * 8, True),
        ("a" * 7, False),
        (["gh pr checks", "sleep 30"] * 12, False),
        ([each for number in range(12) for each in (f"edit {number}", "pytest")], False),
    ],
    ids=["one call", "cycle", "too few", "waits", "edits"],
)
def test_a_log_without_results_is_judged_by_its_arguments(tmp_path, commands, is_loop):
    steps = [{"tool": "sh", "arguments": each, "input_tokens": 9, "output_tokens": 1} for each in commands]
    [run] = measure(write_lines(tmp_path / "steps.jsonl", steps))
    assert (run.tool_calls, find_loop(run) is not None) == (len(commands), is_loop)


def random_transcript(chance):
    """Two agents make calls, some of them at once. Results come in any order, and a few never come."""
    commands = [*"abcdef"[: chance.randint(1, 6)] * 8, "sleep 30", "edit"]
    records, fails = [], chance.random() < 0.5
    for number in range(40):
        lane = chance.choice([{}, {"isSidechain": True, "agentId": "helper"}])
        ids = [f"t{number}-{index}" for index in range(chance.choice([1, 1, 2, 4]))]
        calls = [call(id, command=chance.choice(commands).replace("edit", id)) for id in ids]
        records.append(reply(f"m{number}", THIRTY_CENTS, *calls, **lane))
        chance.shuffle(ids)
        answered = [id for id in ids if number > 15 or chance.random() > 0.05]
        records += [result(id, chance.choice(["same"] * 19 + [id]), failed=fails, **lane) for id in answered]
    return records


@pytest.mark.parametrize("seed", range(30))
def test_the_guard_stops_exactly_the_loops_that_the_check_finds(tmp_path, seed):
    records, path = random_transcript(random.Random(seed)), tmp_path / "S.jsonl"
    longest = measure(write_lines(path, records))[0].same_result
    stop = follow(path, records, longest.calls).guard_stop
    assert stop.repeats == longest.calls and follow(path, records, longest.calls + 1) is None


# Waiting


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        *[("Bash", {"command": f"{pause}; gh pr checks"}) for pause in ("sleep 5", "sleep 1m", 'sleep "$DELAY"')],
        ("Bash", {"command": "python -c 'import time; time.sleep(30)'"}),
        ("Bash", {"command": "gh pr checks --watch"}),
        ("Bash", {"command": "kubectl wait --for=condition=ready pod/a"}),
        ("Bash", {"command": "tail /tmp/claude-0/-work/eed5352a/tasks/b0iod9uj2.output"}),
        ("Read", {"file_path": "/tmp/claude-0/-work/eed5352a/tasks/b0iod9uj2.output"}),
        ("TaskOutput", {"task_id": "b0iod9uj2"}),
        ("read_background_output", {"pid": 30, "delay_ms": 500}),
        ("list_background_processes", {}),
        ("read_bash", {"shellId": "1", "delay": 30}),
        ("powershell", {"command": "Start-Sleep -Seconds 30"}),
        ("run_commands", {"commands": ["sleep 30", "gh pr checks"]}),
        ("mcp__playwright__browser_wait_for", {"time": 10}),
        ("exec_command", {"cmd": "sleep 30"}),
        ("exec_command", json.dumps({"cmd": "cd a\nsleep 30"})),
        ("shell", json.dumps({"command": ["sleep", "30"]})),
        ("local_shell", {"type": "exec", "command": ["bash", "-lc", "sleep 30; gh pr checks"]}),
        ("command_execution", "/bin/bash -c 'sleep 30'"),
        ("write_stdin", json.dumps({"session_id": 41, "chars": ""})),
        ("write_stdin", json.dumps({"session_id": 41})),
        ("wait", json.dumps({"cell_id": "10"})),
        ("wait_agent", json.dumps({"timeout_ms": 30000})),
        ("sleep", json.dumps({"duration_ms": 30000})),
        ("exec", POLL),
        ("exec", 'text(await tools.write_stdin({"session_id": 41, "chars": ""}))'),
        ("exec", "text(await tools.write_stdin({session_id: load('build')}))"),
        ("exec", 'text(await tools.exec_command({cmd: "cd a\\nsleep 30"}))'),
        *[("exec", f"await new Promise(r => setTimeout(r, {ms}));") for ms in ("5000", "30_000", "30 * 1000", "ms")],
    ],
)
def test_waiting(tool, arguments):
    assert is_waiting_call(tool, arguments)


@pytest.mark.parametrize(
    ("tool", "arguments"),
    [
        *[("Bash", {"command": each}) for each in ("sleep 1; make", "sleep 0.5", "ng test --watch=false")],
        *[("Bash", {"command": each}) for each in ("grep 'sleep(' a.py", "python -c 'time.sleep(0.25)'", None, 5)],
        ("Bash", {"command": "make", "description": "Build, then sleep 30"}),
        ("Read", {"file_path": "build.output"}),
        ("Edit", {"file_path": "a.py", "new_string": "time.sleep(30)"}),
        ("get_waitlist", "{not JSON"),
        ("exec_command", json.dumps({"cmd": "make", "justification": "sleep 30 did not help"})),
        ("write_stdin", json.dumps({"session_id": 41, "chars": "y\n"})),
        ("apply_patch", PATCH),
        ("exec", f"await tools.apply_patch({json.dumps(PATCH)})"),
        ("exec", POLL.replace('""', '"y\\n"')),
        ("exec", "await tools.write_stdin({session_id: 41, chars: answer})"),
        ("exec", 'const r = await tools.exec_command({cmd: "make"}); tools.write_stdin({session_id: r.session_id})'),
        ("exec", "await new Promise(r => setTimeout(r, 500));"),
    ],
)
def test_not_waiting(tool, arguments):
    assert not is_waiting_call(tool, arguments)


def rollout(script, *outputs):
    """Codex runs the script 12 times. `{n}` in an output is the number of the call."""
    lines = [("session_meta", {"id": "S"}), ("turn_context", {"model": "gpt-5.5"})]
    for n in range(12):
        lines.append(("token_usage_record", {"response_id": f"r{n}", "usage": {"input_tokens": 1000}}))
        lines.append(
            ("response_item", {"type": "custom_tool_call", "call_id": f"c{n}", "name": "exec", "input": script})
        )
        for output in outputs:
            text = f"Script completed\nWall time 0.{n} seconds\nOutput:\n{output.replace('{n}', str(n))}"
            lines.append(("response_item", {"type": "custom_tool_call_output", "call_id": f"c{n}", "output": text}))
    return [{"type": kind, "payload": payload} for kind, payload in lines]


WHOLE_RESULT = '{"chunk_id":"2b{n}ca","wall_time_seconds":0.0000{n},"exit_code":1,"output":"' + "no\\n" * 99 + '"}'
MAKE = 'text(await tools.exec_command({cmd: "make"}));'


@pytest.mark.parametrize(
    ("records", "is_loop"),
    [
        (rollout(POLL, ""), False),
        (rollout(POLL.replace('""', '"y\\n"'), "Continue?"), True),
        (rollout(MAKE, WHOLE_RESULT), True),
        (rollout(MAKE * 2, WHOLE_RESULT * 2), True),
        (rollout(f'notify("building"); {MAKE}', "{n} errors", "building"), False),
    ],
    ids=["polls", "types", "prints a whole result", "prints two", "notifies"],
)
def test_scripts_in_codexs_exec(tmp_path, records, is_loop):
    assert judge_both(tmp_path, records, RolloutReader) == (8 if is_loop else None, is_loop)
