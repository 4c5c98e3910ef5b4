"""What a diff says about a job's workflow: its model, the local files that it calls, and its triggers."""

import json

import pytest

from ci_bench.check.diff import JobProfile, matches_model
from ci_bench.check.diff.local import local_change
from ci_bench.check.diff.read import read_diff
from ci_bench.core.change import Change
from tests.support.github import commit_trees
from tests.support.work import OPUS, SONNET

WORKFLOW, NIGHTLY, CALLED = (f".github/workflows/{name}.yml" for name in ("review", "nightly", "called"))
ACTION, SETTINGS = ".github/actions/ask/action.yml", ".claude/settings.json"
CLAUDE, CODEX, GEMINI = "anthropics/claude-code-action@v1", "openai/codex-action@v1", "google/run-gemini-cli@v0"
ASK, GATE = "./.github/actions/ask", "OWNER/ci-bench@v1"
M = "MODEL_NAME"  # Sonnet before the change, and Opus after it


def use(action, inputs=None, **fields):
    return {"uses": action, "with": inputs or {}, **fields}


def claude(model, **fields):
    return use(CLAUDE, {"claude_args": f"--max-turns 5 --model {model}"}, **fields)


def workflow(*steps, on="pull_request", name="Review", others=None, **job):
    return {"name": name, "on": on, "jobs": {"agent": {"steps": steps, **job}, **(others or {})}}


def action(*steps, **defaults):
    inputs = {name: {"default": value} for name, value in defaults.items()}
    return {"inputs": inputs, "runs": {"using": "composite", "steps": steps}}


def as_texts(files, model):
    texts = {path: each if isinstance(each, str) else json.dumps(each) for path, each in files.items()}
    return {path: text.replace(M, model) for path, text in texts.items()}


def read(before, after=None, series="Review/agent", running=None, *, is_running=True, requests=None):
    old, new = as_texts(before, SONNET), as_texts(before | (after or {}), OPUS)

    def reader(files):
        def file_at(path):
            if requests is not None:
                requests.add(path)
            return files[path].encode() if path in files else None

        return file_at

    change = Change(
        paths=frozenset(path for path in new if new[path] != old.get(path)),
        before=reader(old),
        after=reader(new),
        list_workflows=lambda: list(new),
        workflow=running,
        job=running and "agent",
    )
    return read_diff(change, JobProfile(series, "claude-code", [SONNET], (), is_running))


def settings(**values):
    return {"settings": json.dumps(values)}


@pytest.mark.parametrize(
    "text",
    [
        workflow(claude("haiku", env={"ANTHROPIC_MODEL": M})),
        workflow(claude("haiku"), env={"ANTHROPIC_MODEL": M}),
        workflow(claude("haiku", env={"ANTHROPIC_MODEL": "${{ env.A }}"})) | {"env": {"A": M}},
        workflow(claude(M, env={"ANTHROPIC_MODEL": ""}), env={"ANTHROPIC_MODEL": "haiku", "CLAUDE_MODEL": "haiku"}),
        workflow(use(CLAUDE, {"claude_args": "${{ env.ARGS }}"}), env={"ARGS": f"--model {M}"}),
        workflow(use(CLAUDE, {"model": M}), env={"ANTHROPIC_MODEL": "haiku"}),
        workflow(use(CLAUDE, settings(model="haiku", env={"A": "b", "ANTHROPIC_MODEL": M}))),
        workflow(claude("haiku"), use(CLAUDE, env={"ANTHROPIC_MODEL": M})),
        workflow({"run": "npm i -g claude-code"}, {"run": f"claude --model {M}"}, env={"ANTHROPIC_MODEL": SONNET}),
        workflow({"run": "claude -p a --model haiku"}, {"run": "claude -p b"}, env={"ANTHROPIC_MODEL": M}),
        *(
            workflow(use(CODEX, {"codex-args": arguments}), env={"ANTHROPIC_MODEL": "haiku"})
            for arguments in (
                json.dumps(["--model", M]),
                json.dumps(["--full-auto", "-m", M], indent=2),
                json.dumps(["-c", f'model="{M}"']),
                json.dumps([f"--model={M}", "-c", "model=other"]),
                f"-m {M}",
            )
        ),
        workflow(use(GEMINI, settings(model={"maxSessionTurns": 5, "name": M}, agents={"a": {"model": "other"}}))),
        workflow(use(GEMINI, {"settings": '{"a": ${{ b }}, // why\n"u": "http://c", "model": {"name": "' + M + '"}}'})),
        workflow(use(GEMINI, {"gemini_model": M} | settings(model={"name": "other"}))),
    ],
)
def test_the_model_that_wins_is_priced(text):
    assert read({WORKFLOW: text}).model == (SONNET, OPUS, WORKFLOW)


@pytest.mark.parametrize(
    "files",
    [
        {WORKFLOW: workflow(claude(M), env={"ANTHROPIC_MODEL": SONNET})},
        {WORKFLOW: workflow({"run": "claude -p hi --model sonnet"}, env={"ANTHROPIC_MODEL": M})},
        {WORKFLOW: workflow(use(CLAUDE, {"claude_args": "--model sonnet"} | settings(model=M)))},
        {WORKFLOW: workflow(use(CLAUDE, settings(model=M))), SETTINGS: {"model": "sonnet"}},
        {WORKFLOW: workflow(claude("sonnet")), SETTINGS: {"env": {"ANTHROPIC_MODEL": M}}},
        {WORKFLOW: workflow(use(GEMINI, {"gemini_model": "pro"} | settings(model={"name": M})))},
        {WORKFLOW: workflow(use(ASK, {"model": "sonnet"})), ACTION: action(claude("${{ inputs.model }}"), model=M)},
    ],
)
def test_a_model_that_is_overridden_is_no_change(files):
    assert not read(files).has_changes


def test_the_repositorys_settings_override_those_of_the_claude_action():
    files = {WORKFLOW: workflow(use(CLAUDE, settings(model="haiku"))), SETTINGS: {"model": M}}
    assert read(files).model == (SONNET, OPUS, SETTINGS)


@pytest.mark.parametrize("running", [None, WORKFLOW])
@pytest.mark.parametrize(
    ("call", "called", "changed"),
    [
        (use(ASK), action(claude("${{ inputs.m }}"), m=M), ACTION),
        (use(ASK, {"m": M}), action(claude("${{ inputs.m }}"), m="haiku"), WORKFLOW),
        (use(ASK, {"m": "${{ env.M }}"}, env={"M": M}), action(claude("$M", env={"M": "${{ inputs.m }}"})), WORKFLOW),
        (use(ASK), action(claude("${{ inputs.m || '" + M + "' }}"), m=""), ACTION),
        (use(ASK), action(use(CLAUDE, {"claude_args": "${{ format('{0}', inputs.model) }}"}), model=M), ACTION),
        (use(ASK + "/"), action(claude("haiku", env={"ANTHROPIC_MODEL": M})), ACTION),
        (use(ASK, env={"ANTHROPIC_MODEL": M}), action(claude("haiku")), WORKFLOW),
        (use(ASK), action(use("./inner", {"n": "${{ inputs.m }}"}), m=M), ACTION),
        (use(ASK), {"inputs": {"model": {"default": M}}, "runs": {"using": "node20"}}, ACTION),
    ],
)
def test_a_model_in_a_local_action(call, called, changed, running):
    inner = action({"run": "claude -p hi --model ${{ inputs.n }}"})
    diff = read({WORKFLOW: workflow(call), ACTION: called, "inner/action.yaml": inner}, running=running)
    assert (diff.model, diff.setup_paths) == ((SONNET, OPUS, changed), [changed])


def test_an_action_counts_only_for_a_job_whose_agent_it_runs():
    files = {
        WORKFLOW: workflow(use("./build"), claude("sonnet"), others={"triage": {"steps": [use(ASK)]}}),
        ACTION: action(claude(M)),
        "build/action.yml": action({"run": f"echo {M}"}),
    }
    diff = read(files, running=WORKFLOW)
    assert (diff.has_changes, diff.setup_paths) == (False, [])
    assert read(files, series="Review/triage").setup_paths == [ACTION]


def test_git_lists_the_workflows_that_may_use_an_action():
    files = {WORKFLOW: workflow(use(ASK)), ACTION: action(claude(M))}
    change = local_change("..".join(commit_trees(as_texts(files, SONNET), as_texts(files, OPUS))))
    assert read_diff(change, JobProfile("Review/agent", "claude-code", [], ())).model == (SONNET, OPUS, ACTION)


def test_a_prompt_that_is_passed_to_an_action_is_priced():
    files = {WORKFLOW: workflow(use(ASK, {"task": "a"})), ACTION: action(use(CLAUDE, {"prompt": "${{ inputs.task }}"}))}
    diff = read(files, {WORKFLOW: workflow(use(ASK, {"task": "a" + "abc " * 500}))})
    assert (diff.added_tokens, diff.unpriced_paths) == (500, [])


@pytest.mark.parametrize(
    "text",
    ["runs: [", action(*[use(ASK)] * 50), action(use(ASK, {"a": "${{ inputs.a }}" * 100}), a="abc")],
    ids=["invalid", "endless", "growing"],
)
def test_an_action_that_cannot_be_read_is_named(text):
    files = {WORKFLOW: workflow(use(ASK)), ACTION: action(claude("sonnet"))}
    diff = read(files, {ACTION: text}, running=WORKFLOW)
    assert (diff.unreadable, diff.model) == ([ACTION], None)


@pytest.mark.parametrize("series", ["Review/agent", "Review/work", "named"])
@pytest.mark.parametrize(("passed", "default", "changed"), [({}, M, CALLED), ({"m": M}, "haiku", WORKFLOW)])
def test_a_model_in_a_reusable_workflow(series, passed, default, changed):
    jobs = {
        "work": {"steps": [claude("${{ inputs.m }}")]},
        "gate": {"needs": "work", "steps": [use(GATE, {"series": "named"})]},
    }
    called = {"on": {"workflow_call": {"inputs": {"m": {"default": default}}}}, "jobs": jobs}
    files = {WORKFLOW: {"name": "Review", "jobs": {"agent": use(f"./{CALLED}", passed)}}, CALLED: called}
    assert read(files, series=series).model == (SONNET, OPUS, changed)


def picked(value):
    """Workflows in which `value` decides the model while they run."""
    step = {"id": "pick", "run": f'echo "m={value}" >> "$GITHUB_OUTPUT"'}
    output, job = "${{ steps.pick.outputs.m }}", {"steps": [step], "outputs": {"m": "${{ steps.pick.outputs.m }}"}}
    return [
        workflow(step, claude(output)),
        workflow(step, use(CLAUDE, {"claude_args": output})),
        workflow(step, {"run": 'claude -p hi --model "$M"', "env": {"M": output}}),
        workflow(step, {"id": "b", "run": f"echo {output}"}, claude("${{ steps.b.outputs.m || 'sonnet' }}")),
        workflow({"id": "pick", "run": "pick $CHOICE"}, claude(output), env={"CHOICE": value}),
        workflow(claude("${{ needs.plan.outputs.m }}"), needs="plan", others={"plan": job}),
        workflow(
            claude("${{ matrix.m }}"),
            needs="plan",
            strategy={"matrix": "${{ fromJSON(needs.plan.outputs.m) }}"},
            others={"plan": job},
        ),
        workflow({"run": f"echo ANTHROPIC_MODEL={value} >> $GITHUB_ENV"}, claude("sonnet")),
        workflow({"run": f"echo M={value} >> $GITHUB_ENV"}, claude("${{ env.M }}")),
        workflow({"run": f"echo MODEL_FLAG={value} >> $GITHUB_ENV"}, {"run": "claude -p hi $MODEL_FLAG"}),
        workflow({"run": f"./pick {value} >> $GITHUB_ENV"}, claude("${{ env.M }}")),
        workflow(claude("${{ github.actor == 'a' && '" + value + "' || 'sonnet' }}")),
        workflow(claude(value), env={"ANTHROPIC_MODEL": "${{ vars.MAY_BE_EMPTY }}"}),
    ]


@pytest.mark.parametrize("text", picked(M))
def test_a_change_to_what_picks_the_model_is_named(text):
    diff = read({WORKFLOW: text})
    assert (diff.model, diff.may_switch_model, diff.unpriced_paths) == (None, True, [WORKFLOW])


@pytest.mark.parametrize("text", picked("sonnet"))
def test_a_step_that_does_not_pick_the_model_is_no_change(text):
    job = text["jobs"]["agent"]
    jobs = text["jobs"] | {"agent": job | {"steps": [{"id": "other", "run": f"make {M}"}, *job["steps"]]}}
    assert not read({WORKFLOW: text | {"jobs": jobs}}).has_changes


def test_a_local_action_that_picks_the_model_is_named():
    files = {WORKFLOW: workflow(use(ASK, id="a"), claude("${{ steps.a.outputs.m }}")), ACTION: action({"run": M})}
    diff = read(files, running=WORKFLOW)
    assert (diff.may_switch_model, diff.unpriced_paths, diff.setup_paths) == (True, [ACTION], [ACTION])


def schedule(*crons, **events):
    return {"schedule": [{"cron": cron} for cron in crons], **events}


def read_triggers(before, after, **job):
    diff = read(*({WORKFLOW: workflow(claude("sonnet"), on=on, **job)} for on in (before, after)))
    return diff.runs_ratio, diff.changed_triggers


@pytest.mark.parametrize(
    ("crons", "ratio"),
    [
        (["0 * * * *"], 24),
        (["17 5 * * *"], 1),
        (["0 3 * * *", "0 15 * * *"], 2),
        (["0,30 9-17/4 * * *"], 6),
        (["20/15 3 * * *"], 3),
        (["* * * * *"], 288),
        (["0 3 * * mon-FRI"], 5 / 7),
        (["0 3 * JAN,jul *"], 62 / 365.25),
        (["0 3 29 2 *"], 1 / 1461),
        (["0 3 1 * 0"], 1 / 7 + 6 / 7 * 12 / 365.25),
    ],
)
def test_a_new_schedule_changes_the_number_of_runs(crons, ratio):
    found = read_triggers(schedule("0 3 * * *", workflow_dispatch={}), schedule(*crons, workflow_dispatch={}))
    assert found == (pytest.approx(ratio), [])


@pytest.mark.parametrize("cron", ["@hourly", "0 24 * * *", "0 * * *", "*/0 * * * *", "0 5-1 * * *", "0 0 31 2 *", None])
def test_a_schedule_that_cannot_be_counted_is_named(cron):
    assert read_triggers(schedule("0 3 * * *"), schedule(cron)) == (1, ["schedule"])


@pytest.mark.parametrize("condition", ["github.event.schedule == '0 3 * * *'", "needs.a.outputs.has_news"])
def test_a_schedule_that_a_condition_filters_is_named(condition):
    assert read_triggers(schedule("0 3 * * *"), schedule("0 * * * *"), **{"if": condition}) == (1, ["schedule"])


@pytest.mark.parametrize(
    ("before", "after", "named"),
    [
        (schedule("0 3 * * *", push={}), schedule("0 * * * *", push={}), ["schedule"]),
        (schedule("0 3 * * *", push={}), schedule("0 4 * * *", push={}), []),
        ("push", schedule("0 3 * * *"), ["push", "schedule"]),
        ("pull_request", ["pull_request", "issues"], ["issues"]),
        ({"pull_request": {"types": ["opened"]}}, "pull_request", ["pull_request"]),
        ({"push": {"paths": ["a", "!a/b"]}}, {"push": {"paths": ["!a/b", "a"]}}, ["push"]),
        (["push", "issues"], {"issues": None, "push": {}}, []),
        ({"push": {"branches": "a", "tags": ["b", "c"]}}, {"push": {"tags": ["c", "b"], "branches": ["a"]}}, []),
        ("pull_request", {"pull_request": {"types": ["opened", "synchronize", "reopened"]}}, []),
        ("workflow_dispatch", {"workflow_dispatch": {"inputs": {"why": {}}}}, []),
    ],
)
def test_any_other_change_of_trigger_is_named(before, after, named):
    assert read_triggers(before, after) == (1, named)


def nightly(*steps, cron="0 3 * * *"):
    return workflow(*steps, use(GATE, {"series": "agent"}), name="Nightly", on=schedule(cron))


def test_a_schedule_is_only_named_if_another_workflow_runs_the_job_too():
    files = {NIGHTLY: nightly(claude("sonnet")), WORKFLOW: workflow(claude("sonnet"), use(GATE, {"series": "agent"}))}
    diff = read(files, {NIGHTLY: nightly(claude("sonnet"), cron="0 * * * *")}, series="agent")
    assert (diff.runs_ratio, diff.changed_triggers) == (1, ["schedule"])


@pytest.mark.parametrize("running", [None, WORKFLOW])
def test_each_job_gets_the_changes_of_its_own_workflow(running):
    files = {WORKFLOW: workflow(claude("sonnet"), use(GATE)), NIGHTLY: nightly(claude("sonnet"))}
    theirs = {NIGHTLY: nightly(claude("opus"), cron="0 * * * *")}
    diff = read(files, theirs, "agent", running, is_running=False)
    assert (diff.model, diff.runs_ratio, diff.setup_paths) == (("sonnet", "opus", NIGHTLY), 24, [NIGHTLY])
    assert not read(files, theirs, running=running).has_changes

    ours = {WORKFLOW: workflow(claude("opus"), use(GATE), on="push")}
    assert read(files, ours, running=running).model == ("sonnet", "opus", WORKFLOW)
    for series in ("agent", "gone"):
        assert not read(files, ours, series, running, is_running=False).has_changes


def test_a_model_in_the_settings_does_not_reach_another_job_that_names_its_own():
    files = {WORKFLOW: workflow(use(CLAUDE), use(GATE)), NIGHTLY: nightly(claude("sonnet")), SETTINGS: {"model": M}}
    assert read(files, running=WORKFLOW).model == (SONNET, OPUS, SETTINGS)
    assert read(files, series="agent", running=WORKFLOW, is_running=False).model is None


@pytest.mark.parametrize(("path", "read_too"), [("a.py", set()), ("CLAUDE.md", {WORKFLOW}), (WORKFLOW, {WORKFLOW})])
def test_only_the_workflows_that_can_matter_are_requested(path, read_too):
    files, requests = {WORKFLOW: workflow(claude("sonnet")), NIGHTLY: nightly(claude("sonnet"))}, set()
    read(files, {path: workflow(claude("opus"))}, running=WORKFLOW, requests=requests)
    assert {each for each in requests if each.endswith(".yml")} == read_too


@pytest.mark.parametrize(
    ("written", "model", "is_same"),
    [
        ("gpt-5.2", "gpt-5.2-2025-12-11", True),
        ("claude-sonnet-4.5", "claude-sonnet-4-5-20250929", True),
        ("claude-3-5-haiku-latest", "claude-3-5-haiku-20241022", True),
        ("gpt-5.2", "gpt-5.2-codex", False),
    ],
)
def test_two_names_of_one_model(written, model, is_same):
    assert matches_model(written, model) == is_same


def test_another_change_to_the_settings_input_is_named():
    diff = read({WORKFLOW: workflow(use(GEMINI, settings(model={"name": "pro"}, agents={"a": {"model": M}})))})
    assert (diff.model, diff.unpriced_paths) == (None, [WORKFLOW])


def test_a_job_with_another_workflows_default_name_is_not_guessed_at():
    assert not read({WORKFLOW: workflow(claude(M))}, series="Gone/agent").has_changes
