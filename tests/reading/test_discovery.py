"""`session: auto`, in a scratch home."""

import json
import os
import shutil
import time
from datetime import UTC, datetime, timedelta

import pytest

from ci_bench.reading.measure import measure
from tests.support.agents import as_written_now, plant
from tests.support.data import NORMAL, RECORDINGS, SOURCES, costing, final, read_lines, write_lines
from tests.support.github import BASE_SHA, commit_all, pull

pytestmark = pytest.mark.usefixtures("history_in_a_file")

AN_HOUR_AGO = datetime.now(UTC) - timedelta(hours=1)
FIGURES = ("cost_usd", "total_tokens", "tool_calls", "subagents", "outcome")


@pytest.fixture
def job(action):
    """It began a minute ago, so that no test depends on the clock's ticks."""
    job = action.start_job()
    backdate([job.event.parent], 60)
    return job


@pytest.fixture
def agent(tmp_path):
    def run(recording, cwd=tmp_path / "workspace", home=None, date=None):
        return plant(recording, home or tmp_path / "home" / f".{recording.partition('/')[0]}", cwd, date)

    return run


@pytest.fixture
def gate(action, job):
    return lambda *event, **inputs: action(*event, **{"session": "auto", "within": job, **inputs})


def backdate(paths, seconds):
    for path in paths:
        os.utime(path, (time.time() - seconds,) * 2)


def runs_in(step):
    return [json.loads(line) for line in step.outputs["run"].splitlines()]


def cost_of(*path):
    return sum(run.cost_usd for run in measure(RECORDINGS.joinpath(*path)))


@pytest.mark.parametrize(
    "recording",
    [
        *("claude/a_simple/projects", "claude/b_background/projects", "claude/c_cache_web/projects"),
        *("claude/f_forked/projects", "codex/simple/sessions", "codex/subagent/sessions"),
        "gemini/router_subagent_json/chats",
    ],
)
def test_it_finds_what_naming_the_folder_would(agent, gate, recording):
    files = agent(recording.rpartition("/")[0])
    [named], [found] = measure(os.path.commonpath([path.parent for path in files])), runs_in(gate())
    assert [found[name] for name in FIGURES] == [getattr(named, name) for name in FIGURES]
    assert not {"unread_files", "skipped_files", "continued"} & set(found.get("notes", ()))


@pytest.mark.parametrize("recording", ["claude/e_killed", "claude/e_sigterm", "codex/killed"])
def test_a_run_that_timed_out_is_measured_saved_and_held_to_the_cap(agent, gate, github, recording):
    github.files["main", "thresholds.yaml"] = "metrics: {cost_usd: {max: 0.001}}"
    agent(recording)
    step = gate(exit=1)
    assert "cost at least" in step.summary and "incomplete" in step.outputs["verdict"]
    assert [(run["outcome"], run["cost_usd"] > 0) for run in github.stored()] == [("incomplete", True)]


@pytest.mark.parametrize("recording", ["claude/a_simple", "codex/simple", "gemini/simple_json"])
@pytest.mark.parametrize("cwd", ["workspace-2", "workspace/../elsewhere", "work-space", "."])
def test_a_job_in_another_workspace_keeps_its_sessions(agent, gate, tmp_path, recording, cwd):
    agent(recording, tmp_path / cwd)
    step = gate()
    assert step.outputs["verdict"] == "No agent ran" and "1 session file from outside" in step.summary


@pytest.mark.parametrize("recording", ["claude/a_simple", "codex/simple", "gemini/simple_json"])
def test_an_earlier_job_in_this_workspace_keeps_its_sessions(agent, gate, recording):
    backdate(agent(recording), 61)
    assert gate().outputs["verdict"] == "No agent ran"


@pytest.mark.parametrize("recording", ["claude/a_simple", "codex/simple", "gemini/simple_json"])
def test_an_agent_may_work_in_a_subfolder(agent, gate, tmp_path, recording):
    agent(recording, tmp_path / "workspace/app")
    if recording.startswith("gemini"):
        (tmp_path / "home/.gemini/tmp/project/.project_root").write_bytes(bytes(tmp_path / "workspace/app"))
    assert len(runs_in(gate())) == 1


def test_a_workspace_behind_a_link(agent, gate, tmp_path):
    (tmp_path / "link").symlink_to(tmp_path / "workspace")
    agent("claude/a_simple")
    agent("gemini/simple_json")
    assert len(runs_in(gate(environ={"GITHUB_WORKSPACE": tmp_path / "link"}))) == 2


@pytest.mark.parametrize(
    ("recording", "variable", "below"),
    [
        ("claude/a_simple", "CLAUDE_CONFIG_DIR", ""),
        ("codex/simple", "CODEX_HOME", ""),
        ("gemini/simple_json", "GEMINI_CLI_HOME", ".gemini"),
    ],
)
def test_a_home_that_was_moved(agent, gate, tmp_path, recording, variable, below):
    agent(recording, home=tmp_path / "moved" / below)
    assert len(runs_in(gate(environ={variable: tmp_path / "moved"}))) == 1


def test_a_copy_of_an_old_session_is_no_run(agent, gate, github):
    agent("claude/g_loop", date=AN_HOUR_AGO)
    assert gate().outputs["verdict"] == "No agent ran" and not github.stored()
    agent("claude/g_loop", date=AN_HOUR_AGO)
    agent("claude/b_subagent", date=AN_HOUR_AGO)
    agent("claude/a_simple")
    assert gate().outputs["cost-usd"] == "0.100302"


def test_the_fullest_form_counts_and_a_lower_bound_is_said(agent, action, gate, tmp_path):
    agent("gemini/router_subagent_json")
    chat_alone = gate(mode="measure")
    assert "cost at least" in action(run=chat_alone.outputs["run"], save="false").summary
    (tmp_path / "workspace/gemini-artifacts").mkdir()
    shutil.copy(RECORDINGS / "gemini/router_subagent_json/stdout.log", tmp_path / "workspace/gemini-artifacts")
    step = gate()
    assert (
        float(step.outputs["cost-usd"])
        == cost_of("gemini/router_subagent_json/stdout.log")
        > float(chat_alone.outputs["cost-usd"])
    )
    assert len(runs_in(step)) == 1 and "at least" not in step.summary


def test_the_execution_file_serves_where_no_transcript_is_kept(gate, job):
    shutil.copy(NORMAL, job.temp / "claude-execution-output.json")
    assert gate().outputs["cost-usd"] == "0.100302"
    assert gate().outputs["verdict"] == "No agent ran"


def test_each_gate_step_takes_only_what_is_new(agent, gate, github):
    agent("claude/b_subagent")
    gate(series="plan")
    agent("codex/simple")
    gate(series="build")
    assert gate(series="again").outputs["verdict"] == "No agent ran"
    assert sorted((run["series"], run["agent"]) for run in github.stored()) == [
        ("build", "codex"),
        ("plan", "claude-code"),
    ]


@pytest.mark.parametrize("recording", ["claude/b_subagent", "codex/subagent", "gemini/router_subagent_json"])
def test_a_session_that_a_step_was_given_is_not_taken_again(agent, gate, tmp_path, recording):
    agent(recording)
    gate(session=tmp_path / "home", series="named")
    agent("claude/a_simple")
    assert gate().outputs["cost-usd"] == "0.100302"


def test_measuring_does_not_hide_a_session_from_the_gate(agent, gate):
    agent("claude/a_simple")
    assert gate(mode="measure").outputs["cost-usd"] == gate().outputs["cost-usd"] == "0.100302"


def resumed(recording, tmp_path, first_date=None):
    """The file of a session that was resumed, with its lines up to the resume and those from there on."""
    [file] = plant(recording, tmp_path / "home" / f".{recording.partition('/')[0]}", tmp_path / "workspace")
    [source] = RECORDINGS.joinpath(recording).rglob(file.name)
    lines = source.read_text(encoding="utf-8").splitlines(keepends=True)
    ends = [n for n, line in enumerate(lines, 1) if '"cost-state"' in line or '"task_complete"' in line]
    first, second = "".join(lines[: ends[0]]), "".join(lines[ends[0] :])
    cwd = tmp_path / "workspace"
    return file, as_written_now(first, cwd, first_date).encode(), as_written_now(second, cwd).encode()


@pytest.mark.parametrize("recording", ["claude/f_resumed", "claude/f_resumed_killed", "codex/resumed"])
def test_a_session_that_is_resumed_between_two_gates_is_paid_for_once(gate, tmp_path, recording):
    file, first, second = resumed(recording, tmp_path)
    file.write_bytes(first)
    [before] = runs_in(gate(series="first"))
    file.write_bytes(first + second)
    [after], [whole] = runs_in(gate(series="second")), measure(file)
    for name in ("cost_usd", "total_tokens", "tool_calls", "model_calls"):
        assert before[name] + after[name] == pytest.approx(getattr(whole, name))
    assert sum(after["tools"].values()) == after["tool_calls"]
    assert 0 < after["cost_usd"] < whole.cost_usd and "continued" in after["notes"]


@pytest.mark.parametrize("first_date", [None, AN_HOUR_AGO], ids=["now", "earlier"])
def test_the_whole_transcript_replaces_the_parts_that_gates_saved(gate, cli, github, tmp_path, first_date):
    def total():
        return cli("spend", "--from", "2020-01-01", "--baseline", history, "--json").json["total_usd"]

    file, first, second = resumed("claude/f_resumed", tmp_path, first_date)
    for content in (first, first + second):
        file.write_bytes(content)
        gate()
    history, [whole] = write_lines(tmp_path / "copy.jsonl", parts := github.stored()), measure(file)
    assert total() == pytest.approx(sum(part["cost_usd"] for part in parts))
    for recorded in (file, write_lines(tmp_path / "parts.jsonl", parts)):
        cli("record", recorded, "--baseline", history)
        assert total() == pytest.approx(whole.cost_usd)


def test_what_an_earlier_job_spent_on_a_resumed_session_is_left_out(gate, tmp_path):
    file, first, second = resumed("claude/f_resumed", tmp_path, AN_HOUR_AGO)
    file.write_bytes(first + second)
    step = gate()
    assert float(step.outputs["cost-usd"]) == pytest.approx(cost_of("claude/f_resumed/stream-2.jsonl"))
    assert "Only what it has spent since" in step.summary


def test_no_agent_is_a_warning_even_under_strict(gate, github):
    github.files["main", "thresholds.yaml"] = "strict: true"
    step = gate(comment="on-problem")
    assert (step.outputs["status"], step.outputs["cost-usd"]) == ("warn", "")
    assert "::warning title=ci-bench::No agent ran" in step.log and not github.comments and not github.stored()


@pytest.mark.parametrize("output", ["run", "packed-run"])
def test_no_agent_reaches_a_later_job(action, gate, output):
    assert action(run=gate(mode="measure").outputs[output]).outputs["verdict"] == "No agent ran"


def test_a_job_without_an_agent_is_not_red_for_a_secret_that_it_lacks(gate, github):
    github.files["main", "thresholds.yaml"] = "extends: acme/policy/org.yaml@main"
    assert "thresholds could not be read" in gate().summary
    changes_the_setup = github.open_pull(8, {}, {"CLAUDE.md": "Be thorough."})
    gate("pull_request", {"pull_request": changes_the_setup}, exit=2)


def test_a_merge_queue_leaves_the_verdict_on_the_same_commit(action, github, learnt):
    github.pulls[7] = pull()
    action(run=costing(1))
    queue = {"head_ref": "refs/heads/gh-readonly-queue/main/pr-7-abc1", "head_sha": "d" * 40, "base_sha": BASE_SHA}
    assert action("merge_group", {"merge_group": queue}, session="auto").outputs["status"] == "warn"
    assert "Normal session" in github.comments[7][0]["body"]


def test_a_file_that_gives_no_session_is_not_taken_for_no_agent(gate, job):
    (job.temp / "claude-execution-output.json").write_bytes(NORMAL.read_bytes()[:300])
    assert "no session can be read" in gate(on_error="warn", exit=2).log


def test_opencode_is_named_even_beside_a_session(agent, gate, tmp_path):
    agent("claude/a_simple")
    (tmp_path / "home/.local/share/opencode").mkdir(parents=True)
    (tmp_path / "home/.local/share/opencode/opencode.db").write_bytes(b"SQLite format 3")
    done = gate()
    assert "opencode has run" in done.log and "not all of its spend could be read" in done.outputs["verdict"]


def test_paths_can_stand_beside_auto(agent, gate):
    agent("codex/simple")
    assert len(runs_in(gate(session=f"Auto\n{NORMAL}"))) == 2


def test_no_agent_is_a_warning_on_a_push_too(gate):
    outputs = gate("push", {"ref": "refs/heads/main"}).outputs
    assert (outputs["status"], outputs["verdict"]) == ("warn", "No agent ran")


@pytest.mark.needs_git
def test_what_a_gate_could_not_judge_is_left_for_its_second_try_alone(agent, gate, github, no_pauses):
    agent("claude/a_simple")
    github.faults[r"\.git/"] = 503, b""
    gate(series="first", exit=2)
    github.faults.clear()
    assert gate(series="second").outputs["verdict"] == "No agent ran"
    assert gate(series="first").outputs["cost-usd"] == "0.100302"


def test_a_committed_gemini_log_is_not_this_jobs_spend(gate, tmp_path):
    (tmp_path / "workspace/gemini-artifacts").mkdir()
    shutil.copy(RECORDINGS / "gemini/simple_json/stdout.log", tmp_path / "workspace/gemini-artifacts")
    commit_all(tmp_path / "workspace")
    assert gate().outputs["verdict"] == "No agent ran"


def test_a_restored_session_gives_way_to_the_execution_file(agent, gate, job):
    agent("claude/g_loop", date=AN_HOUR_AGO)
    shutil.copy(NORMAL, job.temp / "claude-execution-output.json")
    assert len(runs_in(gate())) == 1


def test_a_resume_that_only_the_execution_file_shows_is_not_lost(gate, job):
    for cost in (0.1, 500):
        write_lines(job.temp / "claude-execution-output.json", [final(cost)])
        assert gate().outputs["cost-usd"] == str(cost)


def test_an_old_dead_link_in_the_home_does_not_taint_every_run(agent, gate, tmp_path):
    agent("claude/a_simple")
    (tmp_path / "home/.claude/projects/other").mkdir()
    (tmp_path / "home/.claude/projects/other/memory").symlink_to("gone")
    assert "unread_files" not in runs_in(gate())[0].get("notes", [])


def test_dependabots_bump_of_another_workflow_needs_no_policy(gate, github):
    github.files["main", "thresholds.yaml"] = "extends: acme/policy/org.yaml@main"
    path, text = ".github/workflows/lint.yml", "jobs: {a: {steps: [{uses: actions/checkout@v%d}]}}"
    request = github.open_pull(8, {path: text % 5}, {path: text % 6})
    environ = {"GITHUB_WORKFLOW_REF": "acme/shop/.github/workflows/review.yml@refs/pull/8/merge"}
    assert gate("pull_request", {"pull_request": request}, environ=environ, exit=None).exit == 0


def test_a_fork_made_between_two_gates_is_paid_for_once(gate, tmp_path):
    files = plant("claude/f_forked", tmp_path / "home/.claude", tmp_path / "workspace")
    whole = sum(each.cost_usd for each in measure(files))
    sources = {
        file: next(RECORDINGS.joinpath("claude/f_forked").rglob(file.name)).read_text(encoding="utf-8")
        for file in files
    }
    parent, fork = sorted(files, key=lambda file: len(sources[file]))
    before, cwd = datetime.now(UTC) - timedelta(seconds=30), tmp_path / "workspace"
    fork.unlink()
    parent.write_bytes(as_written_now(sources[parent], cwd, before).encode())
    one = gate(series="a")
    old = {json.loads(line).get("uuid") for line in sources[parent].splitlines()} - {None}
    lines = sources[fork].splitlines(keepends=True)
    dated = (as_written_now(line, cwd, before if json.loads(line).get("uuid") in old else None) for line in lines)
    fork.write_bytes("".join(dated).encode())
    two = gate(series="b")
    assert float(one.outputs["cost-usd"]) + float(two.outputs["cost-usd"] or 0) == pytest.approx(whole)


def test_a_session_that_a_step_was_given_and_that_went_on_counts_from_there(gate, tmp_path):
    file, first, _ = resumed("claude/f_resumed", tmp_path, datetime.now(UTC) - timedelta(seconds=30))
    file.write_bytes(first)
    gate(session=file, series="first")
    file.write_bytes(first + resumed("claude/f_resumed", tmp_path)[2])
    assert float(gate().outputs["cost-usd"]) == pytest.approx(cost_of("claude/f_resumed/stream-2.jsonl"))


def test_without_an_agent_an_outage_does_not_pass_the_diff(gate, github, no_pauses):
    github.faults["pulls/7/files"] = 502, b""
    gate(exit=2)
    github.faults["pulls/7/files"] = 403, {"message": "no"}
    assert "diff was not priced" in gate().summary


def test_a_job_without_an_agent_is_not_red_while_the_thresholds_cannot_be_fetched(gate, github, no_pauses):
    github.faults["contents/thresholds"] = 502, b""
    step = gate()
    assert step.outputs["status"] == "warn" and "HTTP 502" in step.log


def test_a_named_log_beside_auto_is_taken_again_only_once_it_has_grown(gate, tmp_path):
    step = {"session_id": "S", "cost_usd": 1, "tokens_in": 9}
    log = write_lines(tmp_path / "steps.jsonl", [step])
    assert gate(session=f"auto\n{log}").outputs["cost-usd"] == "1"
    assert gate(session=f"auto\n{log}").outputs["verdict"] == "No agent ran"
    write_lines(log, [step, step | {"cost_usd": 500}])
    assert gate(session=f"auto\n{log}").outputs["cost-usd"] == "500"


@pytest.mark.parametrize("first", ["auto\n{}", "{}"])
@pytest.mark.parametrize("id", [{"session_id": "S"}, {}])
def test_a_named_log_is_paid_for_once_over_several_gates(gate, github, job, tmp_path, first, id):
    step = {"cost_usd": 1, "tokens_in": 9, **id}
    log = write_lines(tmp_path / "steps.jsonl", [step])
    gate(session=first.format(log), series="a")
    write_lines(job.temp / "claude-execution-output.json", [final(0.1, session="other")])
    gate(session=f"auto\n{log}", series="b")
    write_lines(log, [step, step | {"cost_usd": 2}])
    gate(session=f"auto\n{log}", series="c")
    write_lines(log, [step | {"cost_usd": 7}] * 3)  # written anew
    gate(session=f"auto\n{log}", series="d")
    assert {run["series"]: run["cost_usd"] for run in github.stored()} == {"a": 1, "b": 0.1, "c": 2, "d": 21}


STEPS = [{"cost_usd": 1, "tokens_in": 9}, {"cost_usd": 2, "tokens_in": 9}]
RUN_LINES = ['{"schema": 1, "id": "nightly", "cost_usd": 1}\n', '{"schema": 1, "id": "nightly", "cost_usd": 2}\n']
GROWING_FILES = {
    "table": ("id,cost_usd\na,1\n", "id,cost_usd\na,1\nb,2\n"),
    "runs": (RUN_LINES[0], "".join(RUN_LINES)),
    "array": (json.dumps(STEPS[:1], indent=2), json.dumps(STEPS, indent=2)),
}


@pytest.mark.parametrize("form", GROWING_FILES)
def test_of_a_named_file_only_what_was_added_counts(gate, github, tmp_path, form):
    for series, text in zip("abc", [*GROWING_FILES[form], GROWING_FILES[form][1]], strict=True):
        (tmp_path / "log").write_text(text, encoding="utf-8")
        gate(session=f"auto\n{tmp_path / 'log'}", series=series)
    assert [(run["series"], run["cost_usd"]) for run in github.stored()] == [("a", 1), ("b", 2)]


# A recording, and where its agent keeps it.
COPILOT = ("copilot/b_resumed/session-state/*/events.jsonl", ".copilot/session-state/id/events.jsonl")
QWEN = ("qwen/a_subagent/chats/*.jsonl", ".qwen/projects/demo/chats/id.jsonl")
PI = ("pi/a_anthropic/session.jsonl", ".pi/agent/sessions/--demo--/id.jsonl")
GH_AW_LOG = SOURCES / "gh-aw/a_anthropic/api-proxy-logs/token-usage.jsonl"


def write_now(path, records, cwd, earlier=0):
    """The first `earlier` records are dated an hour ago."""
    dates = [AN_HOUR_AGO] * earlier + [None] * (len(records) - earlier)
    dated = (as_written_now(json.dumps(record), cwd, date) for record, date in zip(records, dates, strict=True))
    return write_lines(path, map(json.loads, dated))


def recorded(pattern):
    [path] = SOURCES.glob(pattern)
    return read_lines(path)


@pytest.mark.parametrize(("pattern", "place"), [COPILOT, QWEN, PI])
def test_further_agents_are_found_in_this_workspace_only(gate, tmp_path, pattern, place):
    write_now(tmp_path / "home" / place, recorded(pattern), tmp_path / "elsewhere")
    assert "1 session file from outside" in gate(mode="measure").log
    file = write_now(tmp_path / "home" / place, recorded(pattern), tmp_path / "workspace")
    [named], [found] = measure(file), runs_in(gate())
    assert [found.get(name) for name in FIGURES] == [getattr(named, name) for name in FIGURES]
    assert found.get("notes") == named.notes


@pytest.mark.parametrize(
    ("pattern", "variable", "place"),
    [
        (COPILOT[0], "COPILOT_HOME", "session-state/id/events.jsonl"),
        (QWEN[0], "QWEN_HOME", "projects/demo/chats/id.jsonl"),
        (QWEN[0], "QWEN_RUNTIME_DIR", "projects/demo/chats/id.jsonl"),
        (PI[0], "PI_CODING_AGENT_DIR", "sessions/--demo--/id.jsonl"),
        (PI[0], "PI_CODING_AGENT_SESSION_DIR", "id.jsonl"),
    ],
)
def test_a_further_agents_home_that_was_moved(gate, tmp_path, pattern, variable, place):
    write_now(tmp_path / "moved" / place, recorded(pattern), tmp_path / "workspace")
    assert len(runs_in(gate(environ={variable: tmp_path / "moved"}))) == 1


@pytest.mark.parametrize(("source", "earlier", "new_tokens"), [(COPILOT, 14, 12590), (QWEN, 8, 53793), (PI, 7, 19971)])
def test_of_a_further_agents_resumed_session_only_the_new_part_counts(gate, tmp_path, source, earlier, new_tokens):
    pattern, place = source
    write_now(tmp_path / "home" / place, recorded(pattern), tmp_path / "workspace", earlier)
    [found] = runs_in(gate())
    assert found["total_tokens"] == new_tokens and "continued" in found["notes"]


def test_what_a_fork_of_pis_has_copied_is_left_out(gate, tmp_path):
    header, *entries = recorded(PI[0])
    header = json.loads(as_written_now(json.dumps(header | {"parentSession": "parent.jsonl"}), tmp_path / "workspace"))
    file = write_now(tmp_path / "home" / PI[1], entries, tmp_path / "workspace", earlier=6)
    write_lines(file, [header, *read_lines(file)])
    assert runs_in(gate())[0]["total_tokens"] == 19971


@pytest.fixture
def agentic_workflow(tmp_path):
    """Its firewall has written two copies of its log. Returns its variables."""
    for folder in ("logs", "audit"):
        path = tmp_path / "gh-aw/sandbox/firewall" / folder / "api-proxy-logs/token-usage.jsonl"
        write_now(path, read_lines(GH_AW_LOG), tmp_path)
    workflow = "acme/shop/.github/workflows/triage.lock.yml@refs/heads/main"
    return {"GH_AW_TMP_DIR": tmp_path / "gh-aw", "GITHUB_WORKFLOW_REF": workflow}


def test_an_agentic_workflows_log_counts_once(gate, agentic_workflow):
    assert [run["total_tokens"] for run in runs_in(gate(environ=agentic_workflow))] == [37829]


def test_another_workflow_leaves_that_log_alone(gate, agentic_workflow):
    environ = agentic_workflow | {"GITHUB_WORKFLOW_REF": "acme/shop/.github/workflows/review.yml@refs/heads/main"}
    assert gate(environ=environ).outputs["verdict"] == "No agent ran"


def test_the_firewalls_log_gives_way_to_the_agents_own_session(agent, gate, agentic_workflow):
    agent("claude/a_simple")
    assert [run["agent"] for run in runs_in(gate(environ=agentic_workflow))] == ["claude-code"]
