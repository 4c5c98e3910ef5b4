"""How a watch ends: real agents that outlive their step or command, and what a stopped agent leaves behind."""

import json
from pathlib import Path

import pytest

from benchmarks.runaway.agents import USD_A_CALL
from tests.support.data import read_lines, write_lines
from tests.support.github import pull
from tests.system import act as workflow
from tests.system.test_default_settings import STUB_CODEX
from tests.system.test_guard import AGENTS, AS_A_JOB, crossed_by_call, judged, outputs, trial  # noqa: F401 - a fixture
from tests.system.test_guard_under_act import ALWAYS, agent_step  # noqa: F401 - a fixture

pytestmark = pytest.mark.system
NO_STOP = "guard: {max_usd: 100}"
COUNTED = "touch call-{n}"
# As the runner ends a step, only its shell is killed. `set -m` keeps the shell from ignoring SIGINT for the agent.
TIMES_OUT = """
set -m; bash -c '%s; true' _ "$@" & set +m
until [ -e call-2 ]; do sleep 0.05; done; kill -9 $!
"""
UNTIL_WATCHED = 'until grep -qs "sessions.:{[^}]" .ci-bench/guard/*.json; do sleep 0.05; done'
LEFT_RUNNING = "Agent stopped — it was still running after its step or command had ended or timed out"


@pytest.fixture
def job(trial, tmp_path):  # noqa: F811
    def start(agent, script, thresholds=NO_STOP, **more):
        done = trial(agent, AS_A_JOB + script, thresholds, **{"command": COUNTED, **more})
        return done, outputs(tmp_path / "output"), read_lines(tmp_path / "history.jsonl")

    return start


def answered_calls(run, agent):
    return round(run["cost_usd"] / USD_A_CALL[agent], 6)


@pytest.mark.parametrize("agent", AGENTS)
def test_after_a_time_out_the_check_stops_the_agent_and_counts_its_spend(job, agent):
    script = "step CI_BENCH_MODE=guard" + TIMES_OUT % '"$@" >out.json' + "step CI_BENCH_SESSION=out.json"
    done, shown, [run] = job(agent, script, as_action=agent == "codex")  # which hides its process
    assert (done.status, shown["status"], shown["verdict"]) == (0, "warn", LEFT_RUNNING)
    assert done.calls < 40 and answered_calls(run, agent) in (done.calls - 1, done.calls)


def test_the_check_also_ends_a_wrapper_that_outlived_its_step(job):
    script = TIMES_OUT % 'ci-bench guard -- "$@" >/dev/null' + "step CI_BENCH_SESSION=auto"
    done, shown, [run] = job("claude", script)
    assert shown["verdict"] == LEFT_RUNNING and answered_calls(run, "claude") in (done.calls - 1, done.calls)


def test_under_act_a_cancelled_jobs_spend_reaches_the_gate(act, github, agent_step):  # noqa: F811
    """act, the step's parent, cancels the job on SIGINT."""
    agent, api = agent_step(command="[ {n} != 2 ] || kill -INT $ACT_PID")
    agent["run"] = f"export ACT_PID=$PPID; {agent['run']}"
    measure = workflow.step(mode="measure", session="auto") | ALWAYS
    first = workflow.job(workflow.step("guard", mode="guard"), agent, measure)
    first["outputs"] = {"run": "${{ steps.gate.outputs.packed-run }}"}
    gate = workflow.job(workflow.step(run="${{ needs.agent.outputs.run }}") | ALWAYS, needs="agent", **ALWAYS)
    done = act({"agent": first, "gate": gate}, pull())
    [run] = github.stored()
    assert run["stopped_by"] == "cancelled" and not github.comments and not done.outputs.get("status")
    assert len(api.calls) < 40 and answered_calls(run, "claude") in (len(api.calls) - 1, len(api.calls))


def test_an_agent_that_is_just_exiting_is_a_healthy_run(job):
    """Its hook holds it after the final answer, until the check has begun to end the watch."""
    wait = "touch answered; until ls ../temp/*guard*/*.end; do sleep 0.05; done; sleep 1"
    write_lines(
        Path(".claude/settings.json"), [{"hooks": {"Stop": [{"hooks": [{"type": "command", "command": wait}]}]}}]
    )
    script = """step CI_BENCH_MODE=guard; set -m; "$@" >out.json & set +m
    until [ -e answered ]; do sleep 0.05; done; step CI_BENCH_SESSION=out.json"""
    _, shown, [run] = job("claude", script, finish_at=2)
    assert (shown["status"], run["outcome"], run.get("stopped_by")) == ("learning", "ok", None)


def test_the_wrapper_stops_an_agent_that_its_command_left_behind(trial, cli):  # noqa: F811
    done = trial("claude", f"""ci-bench guard -- bash -c 'set -m; "$@" & {UNTIL_WATCHED}; exit 7' _ "$@" >out.json""")
    assert done.status == 7 and done.calls < 40 and "so the guard stopped it" in done.stderr


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_the_spend_of_a_wrapper_that_gets_sigterm_is_counted(trial, cli, agent):  # noqa: F811
    script = f"""ci-bench guard -- "$@" >/dev/null & {UNTIL_WATCHED}
    until [ -e call-2 ]; do sleep 0.05; done; kill $!; wait $!"""
    done = trial(agent, script, command=COUNTED)
    Path("out.json").touch()
    report = judged(cli, status=0)
    assert report["status"] == "warn" and answered_calls(report["run"], agent) in (done.calls - 1, done.calls)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_stop_ends_what_the_agent_detached_and_nothing_of_the_steps(job, agent):
    script = """step CI_BENCH_MODE=guard
    service() { setsid sleep 600 >/dev/null 2>&1 & echo $! >>services; }
    (service); (until [ -e call-1 ]; do sleep 0.05; done; service) &
    "$@" >out.json; step CI_BENCH_SESSION=out.json
    kill $(cat services) && wc -l <services >survivors"""
    command = f"(setsid nohup sleep 500 >/dev/null 2>&1 &); {COUNTED}"
    _, shown, _ = job(agent, script, f"guard: {{max_usd: {crossed_by_call(3, agent)}}}", command=command)
    assert shown["status"] == "fail" and json.loads(Path("survivors").read_bytes()) == 2


def test_a_stop_spares_another_agent_of_the_job_and_what_that_has_detached(job):
    script = """step CI_BENCH_MODE=guard
    set -m; NAME=healthy "$@" >/dev/null & set +m; until [ -s healthy ]; do sleep 0.05; done
    NAME=runaway "$@" >out.json
    while kill -0 $(cat runaway); do sleep 0.05; done
    kill -0 $! $(cat healthy) && ps -o pid= $! $(cat healthy) >survivors; step CI_BENCH_SESSION=auto"""
    command = "(setsid sleep 500 >/dev/null 2>&1 & echo $! >$NAME); [ $NAME = runaway ] || tail -f $NAME"
    _, _, runs = job("claude", script, f"guard: {{max_usd: {crossed_by_call(3, 'claude')}}}", command=command)
    assert len(Path("survivors").read_bytes().split()) == 2
    assert sorted(run["stopped_by"] for run in runs) == ["guard", "left_running"]


def test_a_stop_ends_what_an_agent_without_a_variable_detached_in_its_step(job):
    script = f"""step CI_BENCH_MODE=guard
    service() {{ setsid sleep 600 >/dev/null 2>&1 & echo $! >>services; }}
    after_the_first_call() {{ until [ -e called ]; do sleep 0.05; done; }}
    (export GITHUB_ACTION=earlier; after_the_first_call; service) &
    export GITHUB_ACTION=agent; (service)
    TOOL='[ -e called ] || nohup sleep 500 >/dev/null 2>&1 & sleep 1; touch called' {STUB_CODEX} & agent=$!
    after_the_first_call; service; wait $agent; step CI_BENCH_SESSION=auto
    ps -o pid= $(cat services) >survivors; kill $(cat services)"""
    _, shown, _ = job("codex", script, f"guard: {{max_usd: {crossed_by_call(4, 'codex')}}}")
    assert shown["status"] == "fail" and len(Path("survivors").read_bytes().split()) == 3


def test_a_server_that_has_answered_is_left_running(job):
    script = f"""step CI_BENCH_MODE=guard
    CALLS=6 AFTERWARDS='touch answered; until [ -e checked ]; do sleep 0.05; done' {STUB_CODEX} app-server &
    until [ -e answered ]; do sleep 0.05; done; step CI_BENCH_SESSION=auto; touch checked; wait $!"""
    done, shown, [run] = job("codex", script)
    assert (done.status, shown["status"], run["outcome"], run.get("notes")) == (0, "learning", "ok", None)


def test_the_watch_does_not_wait_for_a_process_that_is_named_like_an_agent(job):
    never_late = "import ci_bench.guard.watch as w; w._EXIT_SECONDS = 999; from ci_bench.cli import main; main()"
    Path("claude.sh").write_text("until [ -e ended ]; do sleep 0.05; done", encoding="utf-8")
    script = f"""timeout 60 python -c '{never_late}' guard -- sh -c "sh claude.sh & CALLS=6 {STUB_CODEX}"
    echo $? >status; touch ended; step CI_BENCH_SESSION=auto"""
    job("codex", script)
    assert Path("status").read_text(encoding="utf-8") == "0\n"


def test_an_opencode_server_is_guarded_and_not_its_client(job):
    script = """step CI_BENCH_MODE=guard; set -m; opencode serve --port 4599 >log 2>&1 & set +m
    until grep -q listening log; do sleep 0.05; done
    timeout 90 "$@" --attach http://127.0.0.1:4599 >/dev/null & client=$!
    timeout 90 tail --pid "$(jobs -p | head -1)" -f /dev/null; kill $client; step CI_BENCH_SESSION=auto"""
    done, shown, _ = job("opencode", script, f"guard: {{max_usd: {crossed_by_call(3, 'opencode')}}}")
    assert shown["verdict"].startswith("Stopped by the guard") and done.calls < 40
