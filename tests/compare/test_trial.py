"""`ci-bench trial`, with a stand-in for the agent."""

import json
import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from ci_bench.core.processes import can_signal, find_process
from tests.support.data import ROOT

if not can_signal():
    pytest.skip("a trial needs Linux", allow_module_level=True)

AGENT = shlex.join([sys.executable, "-IS", str(ROOT / "tests/support/trial_agent.py")])
HANG = f"{AGENT} --end hang"
FILE = "../trial.yaml"


def git(*arguments):
    command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.com", *map(str, arguments)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout.strip()


def commit(name, text):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text, encoding="utf-8")
    git("add", name)
    git("commit", "-m", text)


def tree(folder):
    return {path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


def lines(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()] if path.exists() else []


def wait_for(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def trial(tmp_path, monkeypatch, cli):
    """Writes a trial file, and runs it in a repository with one commit."""
    for name in ("repo", "temp"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "repo")
    monkeypatch.setenv("STARTS", str(tmp_path / "starts"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temp"))
    monkeypatch.setattr("tempfile.tempdir", None)
    monkeypatch.delenv("XDG_STATE_HOME", raising=False)
    git("init")
    commit("src/a.txt", "one")
    file, out = tmp_path / "trial.yaml", tmp_path / "out"

    def write(tasks="a", check=None, **keys):
        listed = [{"name": name, "prompt": f"Do {name}", "check": check} for name in tasks]
        sides = {side: {"env": {"SIDE": side}} | keys.pop(side, {}) for side in ("before", "after")}
        file.write_text(json.dumps({"run": AGENT, "tasks": listed} | sides | keys), encoding="utf-8")

    def run(*options, usd=5, status=0):
        done = cli("trial", file, "--max-usd", usd, "--output", out, "--json", *options, status=status)
        assert not any((tmp_path / "temp").iterdir())
        assert not any(find_process(start["pid"]) for start in starts())
        return done

    def starts():
        return lines(tmp_path / "starts")

    def order():
        return [f"{each['environ']['PROMPT'][3:]} {each['environ']['SIDE']}" for each in starts()]

    def runs(side):
        return lines(out / f"{side}.jsonl")

    return SimpleNamespace(write=write, run=run, starts=starts, order=order, runs=runs, file=file, out=out)


def test_sides_alternate_and_compare_gives_the_same_figures(trial, cli):
    trial.write("ab", after={"env": {"SIDE": "after", "CALLS": "3"}}, check='test "$PROMPT" = "Do a"')
    done = trial.run("--repeats", 2, status=1)
    assert trial.order() == ["a before", "a after", "b after", "b before", "a after", "a before", "b before", "b after"]
    assert done.json["cost"]["ratio"] == pytest.approx(3) and done.json["success"]["after"] == 0.5
    assert "Pair 4 of 4, `b`, after: $0.09, not passed (see logs/8-after.log). Spent $0.48 of $5.00." in done.err
    assert (trial.out / "logs/1-before.log").read_text(encoding="utf-8") == "The agent's answer.\n"
    again = cli("compare", trial.out / "before.jsonl", trial.out / "after.jsonl", "--json", status=1).json
    assert again | {"notes": []} == done.json | {"notes": []}
    assert trial.run("--repeats", 2, "--accept").json["accepted"] and len(trial.starts()) == 8


def test_only_what_is_new_or_edited_is_paid_for_again(trial):
    trial.write()
    trial.run()
    trial.write("ba")
    trial.run()
    trial.write("ba", after={"env": {"SIDE": "after", "KEY": "sesame"}})
    done = trial.run()
    assert trial.order()[2:] == ["b before", "b after", "b after", "a after"]
    assert done.json["notes"][0] == "The trial has spent $0.12 of $5.00."
    stored = "".join(path.read_text(encoding="utf-8") for path in trial.out.glob("*.json*"))
    assert "sesame" not in stored and "Do a" not in stored


def test_a_task_with_an_edited_check_is_run_again(trial):
    for check, success in [("true", 1), ("false", 0)]:
        trial.write(check=check)
        assert trial.run().json["success"]["after"] == success


def test_the_agent_does_not_get_the_historys_token(trial, monkeypatch):
    monkeypatch.setenv("CI_BENCH_BASELINE_TOKEN", "sesame")
    trial.write()
    trial.run()
    assert "sesame" not in trial.starts()[0]["environ"].values()


def test_a_new_commit_is_a_new_trial_with_a_whole_budget(trial):
    trial.write("ab")
    for text in ("two", "three"):
        commit("src/a.txt", text)
        assert trial.run(usd=0.12).json["status"] == "pass"
    assert len(trial.starts()) == 8


def test_the_agent_cannot_reach_the_checkout(trial, cli, tmp_path, monkeypatch):
    repo = Path.cwd()
    git("tag", "old")
    commit("src/a.txt", "two")
    Path("src/a.txt").write_text("uncommitted", encoding="utf-8")
    vandal = f"""
        set -e; {AGENT}; cat a.txt >>{tmp_path}/seen
        test "$GITHUB_WORKSPACE/src" = "$PWD"; test -z "$(git remote)"
        if grep -r {repo} ../.git; then exit 1; fi
        git tag new; chmod -R u+w ../.git; find ../.git/objects -type f -exec truncate -s0 {{}} +
        rm a.txt; mkdir -p deep/er; ln -s {repo} deep/link; chmod 0 deep/er; chmod 500 deep
    """
    trial.write(run=vandal, before={"ref": "old"})
    for name, value in {"GIT_DIR": ".git", "GIT_WORK_TREE": "", "GITHUB_WORKSPACE": "", "OLDPWD": ""}.items():
        monkeypatch.setenv(name, str(repo / value))
    monkeypatch.chdir("src")
    untouched = tree(repo)
    for _ in range(2):
        done = cli("trial", trial.file, "--max-usd", 1, "--json")
    assert tree(repo) == untouched and not any((tmp_path / "temp").iterdir())
    assert (tmp_path / "seen").read_text(encoding="utf-8") == "onetwo"
    assert (done.json["success"]["before"], done.json["success"]["after"]) == (1, 1)
    assert "ignores your uncommitted changes to `a.txt`" in done.err
    assert f"are in {tmp_path}/home/.local/state/ci-bench/trials/" in done.err
    assert not {"GIT_DIR", "GIT_WORK_TREE"} & trial.starts()[0]["environ"].keys()


@pytest.mark.parametrize("kind", ["shallow", "partial", "worktree"])
def test_it_works_from_any_kind_of_checkout(trial, monkeypatch, kind):
    commit("src/a.txt", "two")
    git("config", "uploadpack.allowFilter", "true")
    if kind == "worktree":
        git("worktree", "add", "--detach", "../other")
    else:
        git("clone", "--depth=1" if kind == "shallow" else "--filter=blob:none", Path.cwd().as_uri(), "../other")
    monkeypatch.chdir("../other")
    git("checkout", "--detach")
    commit("b.txt", "detached")
    Path("untracked").mkdir()
    monkeypatch.chdir("untracked")
    trial.write(check='grep two src/a.txt && grep detached b.txt && test -z "$(git status --porcelain)"')
    assert trial.run().json["success"]["after"] == 1


def test_a_copy_has_its_refs_submodules_and_links(trial, tmp_path, monkeypatch):
    for name in ("inner", "mid é", "unused"):
        git("init", tmp_path / name)
        monkeypatch.chdir(tmp_path / name)
        commit("side", "before")
    for parent, name in [("mid é", "inner"), ("repo", "mid é"), ("repo", "unused")]:
        monkeypatch.chdir(tmp_path / parent)
        git("-c", "protocol.file.allow=always", "submodule", "add", tmp_path / name)
        git("commit", "-m", name)
    git("-c", "protocol.file.allow=always", "submodule", "update", "--init", "--recursive")
    git("submodule", "deinit", "unused")
    monkeypatch.chdir("mid é")
    commit("side", "after")
    monkeypatch.chdir("..")
    Path("link").symlink_to("mid é")
    git("add", "link")
    git("commit", "-m", "Link")
    git("commit", "-am", "Update")
    check = 'grep "$SIDE" link/side && ls link/inner/side && test -z "$(git status --porcelain)"'
    trial.write(before={"ref": "HEAD^"}, check=check)
    success = trial.run().json["success"]
    assert (success["before"], success["after"]) == (1, 1)


def test_names_and_prompts_stay_text(trial, tmp_path):
    text = f"../$(touch {tmp_path}/ran) `touch {tmp_path}/ran` '\"; é"
    trial.write([text], run=f'{AGENT}; echo "$PROMPT"; cat')
    trial.run()
    assert trial.starts()[0]["environ"]["PROMPT"] == f"Do {text}" and not (tmp_path / "ran").exists()
    assert trial.runs("after")[0]["task"] == text


def test_yaml_scalars_mean_what_was_typed(trial):
    git("tag", "1234567")
    sides = "before: {ref: 1234567, env: {MODEL: 4.10, X: true, Y: 010}}\nafter:\n  ref: HEAD #the default"
    trial.file.write_text(f"run: {AGENT}\n{sides}\ntasks: [{{name: 1, prompt: no, check: true}}]", encoding="utf-8")
    assert trial.run().json["tasks"][0]["task"] == "1"
    assert trial.starts()[0]["environ"].items() >= {"MODEL": "4.10", "X": "true", "Y": "010", "PROMPT": "no"}.items()


def test_several_sessions_are_one_run_and_the_checks_count_only_for_the_budget(trial):
    trial.write(after={"run": f"{AGENT}; {AGENT} --calls 2"}, check=AGENT)
    assert "has spent $0.18" in trial.run().json["notes"][0]
    assert [(run["cost_usd"], run["total_tokens"]) for run in trial.runs("after")] == [(0.09, 18000)]


def test_a_replayed_transcript_counts_once_whatever_its_times(trial):
    trial.write(run=f"{AGENT} --time 2026-01-05T10:00:00Z --unregistered", check="true")
    assert trial.run().json["notes"][0] == "The trial has spent $0.06 of $5.00."


def test_without_a_check_the_exit_status_and_the_outcome_decide(trial):
    trial.write(before={"run": f"{AGENT}; exit 3"}, after={"run": f"{AGENT} --end error"})
    trial.run()
    assert [run["passed"] for side in ("before", "after") for run in trial.runs(side)] == [False, False]


def test_no_process_is_left_behind(trial, tmp_path):
    detach = f"(env -i setsid sleep 100 & echo $! >>{tmp_path}/pids); nohup sleep 100 & echo $! >>{tmp_path}/pids"
    trial.write(run=f"{detach}; {AGENT}", check=detach)
    trial.run()
    pids = lines(tmp_path / "pids")
    assert len(pids) == 8 and not any(map(find_process, pids))


@pytest.mark.parametrize(
    "runaway",
    [
        f"{HANG} --calls 4",
        f"{HANG} --calls 4 --unregistered",
        f"{AGENT} --calls 2; while :; do {HANG} --calls 2; done",
        f"{HANG} --calls 2 & {HANG} --calls 2",
        f"CLAUDE_CONFIG_DIR=$HOME/moved {HANG} --calls 4",
    ],
    ids=["one session", "not followed", "in turn", "at once", "not found"],
)
def test_the_budget_cuts_a_run_off_and_its_pair_is_left_out(trial, runaway):
    trial.write(
        "ab", run=f'if [ "$PROMPT $SIDE" = "Do b before" ] && [ -z "$FIXED" ]; then {runaway}; else {AGENT}; fi'
    )
    report = trial.run(usd=0.2).json
    assert (report["status"], report["runs"]) == ("warn", {"before": 1, "after": 1})
    assert report["verdict"].endswith("incomplete") and "1 of 2 pairs of runs, since its budget" in report["notes"][0]
    assert "has spent $0.21 of $0.20. That includes $0.15 for 2 runs" in report["notes"][1]


def test_the_budget_stops_a_subagent_that_works_on_after_the_answer(trial):
    trial.write(run=f"{AGENT} --end background")
    assert "its budget is spent" in trial.run(usd=0.1, status=2).err
    assert json.loads((trial.out / "attempts.json").read_bytes())[0]["usd"] < 6  # its last call would make it 6.03


def test_a_spent_budget_starts_no_run_and_a_higher_one_pays_only_for_the_rest(trial, cli):
    trial.write("abc")
    for _ in range(2):
        assert trial.run(usd=0.14).json["status"] == "warn" and len(trial.starts()) == 5
    assert cli("compare", trial.out / "before.jsonl", trial.out / "after.jsonl", "--json").json["status"] == "warn"
    report = trial.run(usd=0.16).json  # the last answer crosses it, and is kept
    assert (report["status"], len(trial.starts())) == ("pass", 6)


def test_a_budget_that_is_spent_exactly_starts_no_run(trial):
    trial.write("ab")
    assert trial.run(usd=0.06).json["status"] == "warn" and len(trial.starts()) == 2


def test_a_cap_stops_one_run_and_the_trial_goes_on(trial):
    Path("thresholds.yaml").write_text("guard: {max_usd: 0.1}", encoding="utf-8")
    trial.write(before={"run": f"{HANG} --calls 4"}, check="true")
    trial.run()
    [before], [after] = trial.runs("before"), trial.runs("after")
    assert (before["passed"], before["stopped_by"], before["cost_usd"], after["passed"]) == (False, "guard", 0.12, True)


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-agent", "exited with status 127 and left no session"),
        (f"{AGENT} --calls 0 --end error", "failed before the model answered"),
        (f"{AGENT}; {AGENT} --calls 0 --end error", "failed before the model answered"),
        (f"{HANG} --model our-own", "`prices` covers `our-own`"),
        (f"{AGENT} --model our-own", "`prices` covers `our-own`"),
    ],
    ids=["not installed", "no key", "no key for the second", "no price, running", "no price, ended"],
)
def test_a_run_without_a_cost_stops_the_trial_and_is_tried_again(trial, monkeypatch, command, message):
    trial.write("ab", run=f'if [ "$PROMPT" = "Do b" ] && [ -z "$FIXED" ]; then {command}; else {AGENT}; fi')
    report = trial.run(usd=50, status=2).json
    assert message in report["notes"][0] and report["runs"] == {"before": 1, "after": 1}
    assert "no-such" in command or "--calls 0" in command or "has spent $0.06" not in report["notes"][1]
    monkeypatch.setenv("FIXED", "1")
    assert trial.run(usd=50).json["runs"] == {"before": 2, "after": 2} and trial.order().count("a after") == 1


@pytest.mark.parametrize(("tasks", "starts"), [("abc", 1), ("bac", 2)])
def test_a_task_that_never_starts_does_not_hold_up_the_others(trial, tasks, starts):
    trial.write(tasks, run=f'test "$PROMPT" != "Do b" && {AGENT}')
    for _ in range(starts):  # at first, the setup itself may be at fault
        done = trial.run(status=2)
    assert done.json["runs"] == {"before": 2, "after": 2} and len(trial.starts()) == 4
    assert "2 of 3 pairs of runs" in done.json["notes"][0] and "run of `b` exited" in done.json["notes"][0]


def test_the_third_empty_run_ends_the_trial(trial):
    trial.write("abcde", run=f'test "$PROMPT" = "Do a" && {AGENT}')
    done = trial.run(status=2)
    assert "run of `d`" in done.json["notes"][0] and "`e`" not in done.err


def test_a_setup_that_leaves_no_session_is_started_only_once(trial, tmp_path):
    trial.write("abc", after={"run": f"echo 1 >>{tmp_path}/unseen"})
    assert "unknown cost of 1 run" in trial.run(status=2).err
    assert lines(tmp_path / "unseen") == [1] and trial.order() == ["a before"]


def test_a_session_without_figures_has_an_unknown_cost(trial):
    trial.write(run=f"{AGENT} --calls 0")
    error = trial.run(status=2).err
    assert "unknown cost of 1 run" in error and "before the model answered" not in error


@pytest.mark.parametrize(
    ("number", "during"),
    [(signal.SIGINT, "run"), (signal.SIGTERM, "check"), (signal.SIGHUP, "run"), (signal.SIGKILL, "run")],
)
def test_after_a_signal_the_agent_is_stopped_and_its_spend_is_kept(trial, tmp_path, monkeypatch, number, during):
    is_last = '[ "$PROMPT $SIDE" = "Do b before" ] && [ -z "$FIXED" ]'
    hang = f"echo $$ >{tmp_path}/waiting; exec sleep 100"
    steps = {"run": AGENT, "check": "true"}
    trial.write("ab", **steps | {during: f"{steps[during]}; if {is_last}; then {hang}; fi"})
    command = [sys.executable, "-m", "ci_bench", "trial", FILE, "--max-usd", "5", "--output", trial.out, "--json"]
    with subprocess.Popen(["env", "--default-signal", *command], stdout=subprocess.PIPE) as process:
        wait_for(lambda: lines(tmp_path / "waiting"))
        refusal = subprocess.run(command, capture_output=True, text=True) if number == signal.SIGINT else None
        os.kill(process.pid, number)
        printed = process.communicate()[0]
    assert not find_process(*lines(tmp_path / "waiting")) and not any((tmp_path / "temp").iterdir())
    assert refusal is None or "another trial is using" in refusal.stderr
    if number != signal.SIGKILL:
        report = json.loads(printed)
        assert (process.returncode, report["status"], report["runs"]["after"]) == (0, "warn", 1)
        assert "interrupted. Run the same command again" in report["notes"][0]

    monkeypatch.setenv("FIXED", "1")
    assert "has spent $0.15" in trial.run().json["notes"][0] and trial.order()[4:] == ["b before"]


def test_a_run_is_ended_and_counted_if_its_supervisor_is_killed(trial, tmp_path):
    trial.write(run=f"{AGENT}; echo $$ >{tmp_path}/waiting; kill -KILL $PPID; exec sleep 100 >/dev/null")
    assert "was killed" in trial.run(status=2).err
    survivor = find_process(*lines(tmp_path / "waiting"))
    assert not (survivor and survivor.is_alive)
    assert json.loads((trial.out / "attempts.json").read_bytes())[0]["usd"] == 0.03


def test_with_no_finished_pair_there_is_no_verdict(trial):
    trial.write()
    done = trial.run("--junit", "../junit.xml", usd=0.01, status=2)
    assert "no task has finished" in done.err and "has spent $0.03" in done.err and not done.out
    assert "<error" in Path("../junit.xml").read_text(encoding="utf-8")


SIDES = "run: RUN\nbefore:\nafter:\n"
TASK = "tasks: [{name: a, prompt: b}]\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "the file lacks `before`"),
        (SIDES, "the file lacks `tasks`"),
        pytest.param(SIDES + TASK + "#" * 2**22, "larger than the limit of 4 MiB", id="large"),
        (SIDES + "tasks: []", "`tasks` is empty"),
        (SIDES + TASK + "run: b", "`run` is given twice"),
        (SIDES + "tasks: [{name: a, prompt: b, chek: c}]", "did you mean `check`"),
        (SIDES + "tasks: [{name: a}]", "lacks `prompt`"),
        (SIDES + "tasks: [{name: a, prompt: ' '}]", "task 1 has an empty `prompt`"),
        (SIDES + 'tasks: [{name: a, prompt: b}, {name: "a\\t", prompt: c}]', "two tasks are named `a`"),
        (SIDES + 'tasks: [{name: a, prompt: "\\0"}]', "holds a NUL"),
        pytest.param(SIDES + f"tasks: [{{name: a, prompt: {'é' * 70_000}}}]", "longer than 120,000", id="long"),
        (SIDES + "tasks: [{name: a, prompt: b, check: if x}]", "the `check` of `a` is not valid for `sh`"),
        (SIDES + "tasks: [{name: a, prompt: b, check: ''}]", "the `check` of `a` is empty"),
        (SIDES + "tasks: [{name: a, prompt: b, check: ! grep x y}]", "line 4: put quotes"),
        (SIDES + "tasks:\n- name: a\n  prompt: Fix issue #12", "line 6: put quotes"),
        (TASK + "before: {run: RUN}\nafter:", "`after` has no command"),
        *(
            (TASK + f"run: RUN\nbefore:\nafter: {side}", message)
            for side, message in {
                "{run: 'echo \"'}": "the `run` of `after` is not valid",
                "{run: claude -p x --no-session-persistence}": "cannot be stopped at the budget",
                "{ref: nowhere}": "git knows no commit `nowhere`",
                "{ref: ^HEAD}": "git knows no commit",
                "{ref: ''}": "git knows no commit",
                "{ref: --all}": "git knows no commit",
                "{env: {PROMPT: x}}": "sets PROMPT",
                "{env: {A=B: x}}": "is not a variable's name",
                "{env: {A: [x]}}": "must be a single value",
            }.items()
        ),
    ],
)
def test_a_wrong_file_is_refused_before_anything_is_paid(trial, text, message):
    trial.file.write_text(text.replace("RUN", AGENT), encoding="utf-8")
    assert message in trial.run(status=2).err and not trial.starts()


def test_wrong_options_and_places_are_refused_before_anything_is_paid(trial, cli, monkeypatch):
    def refusal(*options, usd=1):
        return trial.run(*options, usd=usd, status=2).err

    trial.write()
    assert "--max-usd" in cli("trial", FILE, status=2).err
    assert all("--max-usd" in refusal(usd=usd) for usd in (0, -1, "nan", "inf", ""))
    assert "cannot be written" in refusal("--output", "src/a.txt/out")
    assert "cannot be written" in refusal("--junit", "src/a.txt/out")
    assert "missing.yaml" in refusal("--thresholds", "missing.yaml")
    assert "location is not valid" in refusal("--baseline", "wrong://history")
    Path("../table.csv").write_text("x,y\n1,2\n", encoding="utf-8")
    assert "no header row" in refusal("--baseline", "../table.csv")
    trial.out.mkdir()
    (trial.out / "before.jsonl").touch()
    assert "runs that no trial wrote" in refusal()
    (trial.out / "attempts.json").touch()
    assert "is damaged" in refusal()
    with monkeypatch.context() as in_ascii_locale:
        trial.write("é")
        in_ascii_locale.setattr("os.fsencode", lambda text: os.fspath(text).encode("ascii"))
        assert "set LANG=C.UTF-8" in refusal()
    monkeypatch.chdir(trial.out)
    assert "in a git checkout" in refusal()
    monkeypatch.setattr("ci_bench.cli.trial.can_signal", lambda: False)
    assert "needs Linux" in refusal() and not trial.starts()
