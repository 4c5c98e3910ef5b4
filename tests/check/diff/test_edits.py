"""The edits that maintainers make to workflows: each is priced, named or passed over, and for the right job."""

import json

import pytest

from ci_bench.check.diff import JobProfile
from ci_bench.check.diff.read import read_diff
from ci_bench.core.change import Change
from tests.check.diff.test_workflow import (
    ACTION,
    ASK,
    CLAUDE,
    CODEX,
    GATE,
    GEMINI,
    NIGHTLY,
    WORKFLOW,
    action,
    claude,
    schedule,
    use,
    workflow,
)
from tests.support.work import HAIKU, OPUS, SONNET

QUIET, NAMED, MAY_SWITCH = "quiet", "named", "may switch"


def judge(before, after, series="Review/agent", *, agent="claude-code", used=SONNET, others=()):
    """Takes trees, or one workflow each. Returns the switch of models, or else how the change is reported."""
    old, new = (
        {path: json.dumps(each).encode() for path, each in ({WORKFLOW: tree} if "jobs" in tree else tree).items()}
        for tree in (before, after)
    )
    paths = frozenset(path for path in old | new if old.get(path) != new.get(path))
    change = Change(paths=paths, before=old.get, after=new.get, list_workflows=lambda: list(new))
    diff = read_diff(change, JobProfile(series, agent, [used], (), other_series=others))
    if diff.model:
        return diff.model.before, diff.model.after
    if diff.runs_ratio != 1 or diff.added_tokens:
        return diff.runs_ratio * (diff.added_tokens or 1)
    return MAY_SWITCH if diff.may_switch_model else NAMED if diff.has_changes else QUIET


def gate(series):
    return use(GATE, {"series": series})


def test_a_subagents_model_is_not_the_jobs():
    def edit(model):
        return workflow(use(CLAUDE, {"claude_args": f"--agents '{json.dumps({'lint': {'model': model}})}'"}))

    assert judge(edit("haiku"), edit("opus")) == NAMED


@pytest.mark.parametrize(("used", "expected"), [(HAIKU, (HAIKU, OPUS)), (SONNET, MAY_SWITCH)])
def test_a_fallback_is_priced_only_if_the_runs_use_it(used, expected):
    before, after = (workflow(claude("${{ vars.MODEL || '" + model + "' }}")) for model in (HAIKU, OPUS))
    assert judge(before, after, used=used) == expected


def test_a_fallback_behind_a_callers_variable_is_priced():
    def edit(model):
        called = action(claude("${{ inputs.m || '" + model + "' }}"))
        return {WORKFLOW: workflow(use(ASK, {"m": "${{ vars.MODEL }}"})), ACTION: called}

    assert judge(edit(SONNET), edit(OPUS)) == (SONNET, OPUS)


def test_a_variable_that_is_set_overrides_its_fallback():
    def edit(model, fallback):
        return workflow(claude("${{ env.M || '" + fallback + "' }}"), env={"M": model})

    assert judge(edit(SONNET, HAIKU), edit(OPUS, HAIKU)) == (SONNET, OPUS)
    assert judge(edit(SONNET, HAIKU), edit(SONNET, OPUS)) == QUIET


@pytest.mark.parametrize(("events", "expected"), [({}, (SONNET, OPUS)), (schedule("0 3 * * *"), MAY_SWITCH)])
def test_the_default_of_a_manual_input_is_priced_if_every_run_has_it(events, expected):
    def edit(default):
        on = {"workflow_dispatch": {"inputs": {"model": {"default": default}}}, **events}
        return workflow(claude("${{ github.event.inputs.model || '" + SONNET + "' }}"), on=on)

    assert judge(edit(SONNET), edit(OPUS)) == expected


def test_a_prompt_in_a_variable_is_priced():
    before, after = (workflow(use(CLAUDE, {"prompt": "${{ env.P }}"}), env={"P": "abc " * n}) for n in (1, 501))
    assert judge(before, after) == 500


def test_a_switch_in_one_of_two_steps_with_the_same_model_is_not_priced_as_the_whole():
    before = workflow(claude(SONNET), claude(SONNET))
    assert judge(before, workflow(claude(SONNET), claude(OPUS))) == MAY_SWITCH
    assert judge(before, workflow(claude(OPUS), claude(OPUS))) == (SONNET, OPUS)
    assert judge(workflow(use(CLAUDE), use(CLAUDE)), workflow(use(CLAUDE), claude(OPUS))) == MAY_SWITCH


def test_a_leg_that_is_dropped_from_a_matrix_is_no_switch():
    def edit(*models):
        return workflow(claude("${{ matrix.m }}"), strategy={"matrix": {"m": models}})

    assert judge(edit(HAIKU, OPUS), edit(OPUS), f"Review/agent/{HAIKU}", used=HAIKU) == NAMED


def test_two_kinds_of_agent_in_one_job():
    before, after = (workflow(use(CLAUDE), use(CODEX, {"model": model})) for model in ("gpt-5.4", "gpt-5.5"))
    assert judge(before, after) == NAMED
    assert judge(before, after, agent="codex", used="gpt-5.4") == ("gpt-5.4", "gpt-5.5")


def test_each_gate_in_one_job_has_the_steps_before_it():
    before, after = (workflow(claude(SONNET), gate("bugs"), claude(model), gate("style")) for model in (SONNET, OPUS))
    assert (judge(before, after, "bugs"), judge(before, after, "style")) == (QUIET, (SONNET, OPUS))


def test_a_job_with_no_match_is_not_charged_for_another_agent_or_another_jobs_workflow():
    assert judge(workflow(use(CODEX)), workflow(use(CODEX, {"model": "gpt-5.5"})), "bot") == QUIET
    before, after = workflow(claude(SONNET)), workflow(claude(OPUS))
    assert judge(before, after, "bot") == (SONNET, OPUS)
    assert judge(before, after, "bot", others=["Review/agent"]) == QUIET


def test_a_job_that_is_named_after_its_workflow():
    def edit(model, cron="0 3 * * *"):
        return {WORKFLOW: workflow(claude(SONNET)), NIGHTLY: workflow(claude(model), name="Tidy", on=schedule(cron))}

    assert [judge(edit(SONNET), edit(OPUS), series) for series in ("review", "nightly")] == [QUIET, (SONNET, OPUS)]
    assert judge(edit(SONNET), edit(SONNET, "0 * * * *"), "tidy") == 24


@pytest.mark.parametrize(("model", "expected"), [(SONNET, QUIET), (OPUS, (SONNET, OPUS))])
def test_a_workflow_that_moves_to_another_file(model, expected):
    assert judge(workflow(claude(SONNET)), {NIGHTLY: workflow(claude(model))}) == expected


def test_two_jobs_that_are_renamed_at_once():
    steps = [[use(CLAUDE, {"prompt": "abc " * 500, "model": model})] for model in (SONNET, OPUS)]
    before, after = (
        {"name": "Review", "jobs": {key: {"steps": each} for key, each in zip(keys, steps, strict=True)}}
        for keys in (["agent", "deep"], ["quick", "thorough"])
    )
    assert judge(before, after) == QUIET


def test_a_job_that_is_removed_is_named():
    assert judge(workflow(claude("${{ vars.MODEL }}")), {}) == NAMED


def test_a_new_condition_is_named_but_a_new_spelling_is_not():
    before = workflow(claude(SONNET), **{"if": "github.event.label.name == 'review'"})
    assert judge(before, workflow(claude(SONNET))) == NAMED
    assert judge(before, workflow(claude(SONNET), **{"if": "${{ github.event.label.name=='review' }}\n"})) == QUIET


def test_a_schedule_is_not_priced_for_a_job_that_an_input_starts():
    before, after = (
        workflow(claude(SONNET), on=schedule(cron, workflow_dispatch={}), **{"if": "inputs.deep"})
        for cron in ("0 3 * * *", "0 * * * *")
    )
    assert judge(before, after) == NAMED


def test_a_script_that_is_reformatted_is_no_change():
    before, after = (
        {"run": text} for text in ("claude -p hi --model sonnet", "# why\nclaude -p hi \\\n  --model sonnet")
    )
    assert judge(workflow(before), workflow(after)) == QUIET


@pytest.mark.parametrize("model", [SONNET, "${{ vars.MODEL }}"])
def test_a_step_that_sets_other_values_is_no_change(model):
    def edit(value):
        step = {"id": "a", "run": f"echo V={value} >> $GITHUB_ENV; echo v={value} >> $GITHUB_OUTPUT"}
        return workflow(step, claude(model, env={"TOKEN": "${{ steps.a.outputs.v }}"}))

    assert judge(edit(1), edit(2)) == QUIET


def test_a_new_version_of_the_action_that_picks_the_model_is_no_change():
    before, after = (
        workflow(use(f"actions/github-script@v{n}", {"script": "pick()"}, id="a"), claude("${{ steps.a.outputs.m }}"))
        for n in (7, 8)
    )
    assert judge(before, after) == QUIET


@pytest.mark.parametrize(("used", "expected"), [(SONNET, (SONNET, OPUS)), (HAIKU, NAMED)])
def test_of_the_models_that_a_script_may_set_the_one_in_use_counts(used, expected):
    def edit(model):
        return workflow({"run": f'm={model}\n[ "$SMALL" ] && m="${{LITE:-{HAIKU}}}"\nclaude -p hi --model "$m"'})

    assert judge(edit(SONNET), edit(OPUS), used=used) == expected


def test_a_later_gate_is_no_agent_for_inheriting_the_workflows_model():
    def edit(prompt):
        later = {"needs": "agent", "steps": [use("actions/download-artifact@v5"), gate("review")]}
        return workflow(use(CLAUDE, {"prompt": prompt}), others={"gate": later}) | {"env": {"ANTHROPIC_MODEL": SONNET}}

    assert judge(edit(""), edit("abc " * 500), "review") == 500


def test_an_agent_under_the_guard():
    def edit(model):
        return workflow({"run": f"ci-bench guard --series bot -- claude -p hi --model {model}"})

    assert judge(edit(SONNET), edit(OPUS), "bot", others=["Review/agent"]) == (SONNET, OPUS)


def test_a_reusable_workflow_does_not_get_its_callers_variables():
    def edit(model):
        caller = {"name": "Review", "env": {"ANTHROPIC_MODEL": model}, "jobs": {"agent": use(f"./{NIGHTLY}")}}
        return {WORKFLOW: caller, NIGHTLY: workflow(claude(SONNET), on="workflow_call")}

    assert judge(edit(SONNET), edit(OPUS)) == QUIET


def test_a_step_that_only_estimates_a_job_does_not_make_it_this_workflows():
    before, after = (
        workflow(claude(model), use(GATE, {"mode": "estimate", "series": "a/b"})) for model in (SONNET, OPUS)
    )
    assert judge(before, after, "a/b") == QUIET


def test_a_new_condition_on_a_needed_job_is_named():
    before, after = (workflow(claude(SONNET), needs="plan", others={"plan": {"if": text}}) for text in ("a", "b"))
    assert judge(before, after) == NAMED


def test_a_job_that_is_replaced_by_several_is_only_named():
    after = {"name": "Review", "jobs": {"deep": {"steps": [claude(OPUS)]}, "quick": {"steps": [claude(SONNET)]}}}
    assert judge(workflow(claude(SONNET)), after) == NAMED


def test_the_gemini_actions_settings_replace_the_repositorys():
    def edit(model):
        step = use(GEMINI, {"settings": '{"tools": {}}'})
        return {WORKFLOW: workflow(step), ".gemini/settings.json": {"model": {"name": model}}}

    assert judge(edit("gemini-2.5-flash"), edit("gemini-2.5-pro"), agent="gemini-cli", used="gemini-2.5-flash") == QUIET
