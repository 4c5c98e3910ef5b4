"""The guard against the real agents, each in a network and among process ids of its own."""

import json
import re
import shlex
from pathlib import Path

import pytest

from benchmarks.runaway.agents import USD_A_CALL
from benchmarks.runaway.trial import Trial, run
from tests.support.data import final, recent, write_lines

pytestmark = pytest.mark.system
AGENTS = list(USD_A_CALL)
SAME = "echo the same"
# `mode: guard` as a step of a job that a push has started, with a history in a file.
AS_A_JOB = """
export GITHUB_RUN_ID=1 GITHUB_JOB=agent GITHUB_WORKSPACE=$PWD RUNNER_TEMP=$PWD/../temp GITHUB_OUTPUT=$PWD/../output
export GITHUB_REPOSITORY=acme/shop GITHUB_EVENT_NAME=push GITHUB_EVENT_PATH=$RUNNER_TEMP/event/event.json
mkdir -p "$RUNNER_TEMP/event" && echo {} >"$GITHUB_EVENT_PATH"
step() { env CI_BENCH_BASELINE=../history.jsonl "$@" python -m ci_bench.action; }
"""


@pytest.fixture
def trial(tmp_path, monkeypatch):
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")

    def start(agent, script, thresholds=None, **more):
        if thresholds:
            Path("thresholds.yaml").write_text(thresholds, encoding="utf-8")
        done = run(Trial(agent, script, **more), Path.cwd(), tmp_path / "agents-home")
        assert "Traceback" not in done.stderr and done.left_running == [], done
        return done

    return start


def guarded(options=""):
    return f'ci-bench guard {options} -- "$@" >out.json'


def crossed_by_call(number, agent):
    return (number - 0.5) * USD_A_CALL[agent]


def judged(cli, *arguments, status=1):
    [report] = cli("check", "out.json", "--json", *arguments, status=status).json["runs"]
    return report


def outputs(path):
    blocks = re.findall(r"(?ms)^([\w-]+)<<(\w+)\n(.*?)\n\2$", path.read_text(encoding="utf-8"))
    return {name: value for name, _, value in blocks}


@pytest.mark.parametrize("agent", AGENTS)
def test_the_wrapper_stops_a_runaway_and_the_check_says_so(trial, cli, agent):
    done = trial(agent, guarded(f"--limit {crossed_by_call(4, agent)}"), seconds=1)
    assert done.status == 1 and 4 <= done.calls <= 6 and "The guard stopped the agent once it reached $" in done.stderr

    report = judged(cli)
    assert report["verdict"].startswith("Stopped by the guard") and report["run"]["stopped_by"] == "guard"
    assert round(report["run"]["cost_usd"] / USD_A_CALL[agent], 6) in (done.calls - 1, done.calls)


def test_a_step_stops_a_runaway_in_the_next(trial, tmp_path):
    agent = "opencode"  # the others run under act
    script = AS_A_JOB + 'step CI_BENCH_MODE=guard; "$@" >out.json; step CI_BENCH_SESSION=auto'
    done = trial(agent, script, f"guard: {{max_usd: {crossed_by_call(4, agent)}}}", seconds=1)
    assert done.status == 1 and 4 <= done.calls <= 6
    assert outputs(tmp_path / "output")["verdict"].startswith("Stopped by the guard — it reached the cap")
    [stored] = (tmp_path / "history.jsonl").read_text(encoding="utf-8").splitlines()
    assert round(json.loads(stored)["cost_usd"] / USD_A_CALL[agent], 6) in (done.calls - 1, done.calls)


@pytest.mark.parametrize("agent", AGENTS)
def test_a_subagents_spend_counts(trial, cli, agent):
    done = trial(agent, guarded(f"--limit {crossed_by_call(6, agent)}"), prompt="DELEGATE", seconds=1)
    assert done.status == 1 and 6 <= done.calls <= 8
    assert judged(cli)["run"]["cost_usd"] >= crossed_by_call(6, agent)


def test_two_agents_of_one_session_are_both_stopped(trial):
    done = trial("claude", guarded(f"--limit {crossed_by_call(6, 'claude')}"), prompt="BACKGROUND", seconds=1)
    assert done.status == 1 and 6 <= done.calls <= 10


@pytest.mark.parametrize("agent", AGENTS)
def test_a_healthy_run_is_left_alone_and_nothing_is_left_behind(trial, cli, agent):
    done = trial(agent, guarded("--limit 5"), finish_at=3)
    assert (done.status, done.calls) == (0, 3) and "warning: " not in done.stderr
    assert [path.name for path in Path().iterdir()] == ["out.json"]
    assert judged(cli, status=0)["status"] == "learning"


def test_a_final_answer_that_crosses_the_limit_is_kept(trial):
    done = trial("claude", guarded(f"--limit {crossed_by_call(3, 'claude')}"), finish_at=3)
    assert done.status == 0 and '"subtype":"success"' in Path("out.json").read_text(encoding="utf-8")


def test_the_users_own_hooks_still_run(trial):
    hook = {"hooks": {"PostToolUse": [{"hooks": [{"type": "command", "command": "echo ran >>hook.log"}]}]}}
    settings = write_lines(Path(".claude/settings.json"), [hook])
    assert trial("claude", guarded(f"--limit {crossed_by_call(4, 'claude')}")).status == 1
    assert Path("hook.log").read_text(encoding="utf-8").count("ran") >= 3 and json.loads(settings.read_bytes()) == hook


@pytest.mark.parametrize("agent", ["claude", "codex", "opencode"])  # Gemini CLI ends this loop itself
def test_a_loop_is_stopped_long_before_the_limit(trial, cli, agent):
    write_lines(Path(".ci-bench/history.jsonl"), recent(cost=0.05))
    rules = "guard: {repeats: 3, times_median: 100}"
    done = trial(agent, guarded(), rules, command=SAME, seconds=1)
    assert done.status == 1 and 3 <= done.calls <= 5
    assert "the agent looped" in judged(cli)["verdict"]


def test_an_agent_that_sleeps_between_tries_is_waiting(trial):
    write_lines(Path(".ci-bench/history.jsonl"), recent(cost=0.05))
    rules = "guard: {repeats: 3, times_median: 100}"
    done = trial("claude", guarded(), rules, command=f"{SAME}; sleep 5", seconds=0.1, finish_at=5)
    assert (done.status, done.calls) == (0, 5)


def test_without_a_price_tokens_are_guarded(trial, cli):
    write_lines(Path(".ci-bench/history.jsonl"), recent(total_tokens=9000))
    done = trial("codex", 'ci-bench guard -- "$@" --model homemade-1 >out.json', seconds=1)
    stop = judged(cli)["run"]["guard_stop"]
    assert done.status == 1 and (stop["metric"], stop["reason"]) == ("total_tokens", "limit")
    assert stop["limit"] <= stop["value"] < stop["limit"] + 24_000


@pytest.mark.parametrize("agent", ["claude", "codex"])
def test_a_stop_leaves_none_of_the_agents_tools_running(trial, agent):
    command = "setsid nohup sleep 500 >/dev/null 2>&1 & echo {n}"
    assert trial(agent, guarded("--limit 0.15"), command=command).status == 1


def test_a_script_that_tries_again_gets_no_further(trial):
    done = trial("claude", """ci-bench guard --limit 0.15 -- bash -c 'while :; do "$@"; done' _ "$@" """, seconds=1)
    assert done.status == 1 and done.calls <= 6


def test_a_neighbour_with_the_same_home_and_folder_is_left_alone(trial):
    script = """
    ci-bench guard --limit 0.01 -- sleep 12 &
    sleep 3; "$@" >out.json; wait $!
    """
    done = trial("claude", script, finish_at=6)
    assert (done.status, done.calls) == (0, 6) and "never saw" in done.stderr


def test_only_the_new_part_of_a_resumed_session_counts(trial):
    script = f"""
    {guarded(f"--limit {crossed_by_call(5, 'claude')}")}
    ci-bench guard --limit {crossed_by_call(3, "claude")} -- "$@" --continue >again.json
    """
    done = trial("claude", script, seconds=1)
    assert done.stderr.count("The guard stopped the agent") == 2 and "It had used $0.24" in done.stderr


@pytest.mark.parametrize("agent", ["claude", "opencode"])
def test_each_invocation_of_a_resumed_session_counts_in_the_budget(trial, cli, agent):
    trial(agent, '"$@" >first.json; "$@" --continue >out.json', "budget: {daily_usd: 9}", finish_at=2)
    cli("record", "first.json")
    assert cli("check", "out.json", "--json").json["budgets"][0]["spent_usd"] == pytest.approx(3 * USD_A_CALL[agent])


def test_an_agent_that_keeps_no_session_goes_on_and_the_check_warns(trial, cli):
    done = trial("claude", 'ci-bench guard --limit 0.01 -- "$@" --no-session-persistence >out.json', finish_at=4)
    assert (done.status, done.calls) == (0, 4) and done.stderr.startswith("warning: This agent cannot be guarded")
    report = judged(cli, status=0)
    assert report["status"] == "warn" and any("never saw this session" in note for note in report["notes"])


def test_if_the_watcher_dies_the_agent_goes_on_and_the_check_applies_the_cap(trial, tmp_path):
    kill = "import glob, json, os; os.kill(json.load(open(glob.glob('../temp/*guard-1*/*.json')[0]))['watcher'][0], 9)"
    script = f'step CI_BENCH_MODE=guard; python -c {shlex.quote(kill)}; "$@" >out.json; step CI_BENCH_SESSION=auto'
    done = trial("claude", AS_A_JOB + script, "guard: {max_usd: 0.01}", finish_at=4)
    assert (done.status, done.calls) == (1, 4) and outputs(tmp_path / "output")["verdict"].startswith("Over the cap")
    assert "died before the end" in " ".join(done.stdout.split())


def test_the_watcher_ends_when_the_runner_clears_its_folder(trial, tmp_path):
    trial("claude", AS_A_JOB + 'step CI_BENCH_MODE=guard; rm -r "$RUNNER_TEMP"; sleep 1')
    assert not (tmp_path / "temp").exists() and outputs(tmp_path / "output")["status"] == "learning"


def test_without_its_history_the_guard_keeps_the_cap(trial, cli):
    done = trial("claude", guarded("--baseline git+http://127.0.0.1:1/none.git"), "guard: {max_usd: 0.15}", seconds=1)
    assert done.status == 1 and "cannot read the history" in done.stderr
    assert "guard_no_history" in judged(cli)["run"]["notes"]


@pytest.mark.parametrize(
    ("script", "status", "stdout"),
    [
        (r"printf 'a\tb' | ci-bench guard -- cat", 0, "a\tb"),
        ("ci-bench guard -- sh -c 'echo out; exit 42'", 42, "out\n"),
        ("ci-bench guard echo --limit 1 --limit 2 --help", 0, "--limit 1 --limit 2 --help\n"),
        ("ci-bench guard -- sh -c 'echo three >&3' 3>&1", 0, "three\n"),
        ("ci-bench guard -- sh -c 'kill -9 $$'", 137, ""),
        ("ci-bench guard -- no-such-agent", 127, ""),
        ("ci-bench guard -- /", 126, ""),
    ],
)
def test_the_wrapper_passes_everything_through(trial, script, status, stdout):
    done = trial("claude", script)
    assert (done.status, done.stdout) == (status, stdout)


@pytest.mark.parametrize("name", ["INT", "TERM", "HUP"])
def test_the_wrapper_passes_a_signal_on_once(trial, name):
    write_lines(Path(".ci-bench/history.jsonl"), recent())  # judging them starts numpy's threads
    child = f"trap 'echo got it' {name}; touch ready; for n in $(seq 20); do sleep 0.1; done; exit 7"
    script = f"""
    set -m; ci-bench guard -- bash -c {shlex.quote(child)} &
    until [ -e ready ]; do sleep 0.05; done
    ls /proc/$!/task | wc -l; kill -{name} $!; wait $!
    """
    done = trial("claude", script)
    assert (done.status, done.stdout) == (7, "1\ngot it\n")  # a second thread could take the signal


@pytest.mark.parametrize(("command", "status"), [("exit 42", 42), ("sleep 1; kill $PPID; exec sleep 20", 143)])
def test_where_no_agent_can_be_watched_the_wrapper_says_so_and_runs_it(trial, cli, command, status):
    elsewhere = "import ci_bench.core.processes as p; p.can_signal = lambda: 0; from ci_bench.cli import main; main()"
    done = trial("claude", shlex.join(["python", "-c", elsewhere, "guard", "--", "sh", "-c", command]))
    assert done.status == status and done.stderr.startswith("warning: The guard can stop an agent only on Linux")
    write_lines(Path("out.json"), [final(1)])
    assert judged(cli, status=0)["run"]["notes"] == ["guard_unsupported"]
