"""Which copy of the thresholds file applies."""

from pathlib import Path

import pytest

from ci_bench.config.files import ThresholdsSource
from ci_bench.config.lookup import find_thresholds
from tests.support.data import NORMAL, costing, write_lines
from tests.support.github import REPOSITORY, commit_trees, git, pull
from tests.support.store_contract import add
from tests.support.work import OPUS, series

pytestmark = pytest.mark.usefixtures("history_in_a_file")

CAP, RAISED = "metrics: {cost_usd: {max: 5}}", "metrics: {cost_usd: {max: 50}}"
YAML, YML = "thresholds.yaml", "thresholds.yml"
COMMIT = "c" * 40
OFF_THE_DEFAULT_BRANCH = [
    ("push", "refs/heads/topic"),
    ("push", "refs/tags/v1"),
    ("workflow_dispatch", "refs/heads/topic"),
    ("release", "refs/tags/main"),
]


def check_out(tree):
    Path("workspace/.git").mkdir(exist_ok=True)
    for name, text in tree.items():
        Path("workspace", name).write_text(text, encoding="utf-8")


def commit(github, ref, tree):
    github.files |= {(ref, name): text for name, text in tree.items()}


def on(name, ref):
    return {"name": name, "payload": {"ref": ref}, "environ": {"GITHUB_REF": ref}}


@pytest.fixture(params=["head", "base", "nothing"], ids="{} checked out".format)
def change(request, github):
    """Opens a pull request to the default branch, and returns its event."""

    def open_pull(before, after):
        commit(github, "main", before)
        if request.param != "nothing":
            check_out(after if request.param == "head" else before)
        return {"pull_request": github.open_pull(7, before, after)}

    return open_pull


@pytest.mark.parametrize("name", [YAML, YML])
def test_thresholds_that_only_the_checkout_has_get_no_note(tmp_path, name):
    (tmp_path / name).write_text("strict: true\n", encoding="utf-8")
    found = find_thresholds(ThresholdsSource(folder=tmp_path))
    assert found.thresholds.rules("any").strict
    assert found.notes == []


@pytest.mark.parametrize("command", [("check", NORMAL, "--on-error", "warn"), ("measure", NORMAL), ("guard", "true")])
def test_two_files_are_refused_unless_one_is_named(cli, command):
    Path(YAML).touch()
    Path(YML).write_text(CAP, encoding="utf-8")
    assert "thresholds.yaml and thresholds.yml both exist" in cli(*command, status=2).err
    cli("measure", NORMAL, "--thresholds", YML)


@pytest.mark.parametrize(("named", "exit"), [(YAML, 0), (YML, 1)])
def test_the_input_chooses_between_two_files(action, github, named, exit):
    commit(github, "main", {YAML: RAISED, YML: CAP})
    action(run=costing(40), thresholds=named, exit=exit)


@pytest.mark.parametrize("named", ["", YAML])
def test_a_cap_in_thresholds_yml_applies_to_the_check_and_the_guard(action, change, monkeypatch, named):
    monkeypatch.setattr("ci_bench.action.step.start_watcher", lambda *arguments: True)
    payload = change({YML: CAP}, {YML: RAISED})
    action(payload=payload, run=costing(40), thresholds=named, exit=1)
    assert float(action(payload=payload, mode="guard", thresholds=named).outputs["limit-usd"]) == 5


@pytest.mark.parametrize(("old", "new"), [(YAML, YML), (YML, YAML)])
def test_a_pull_request_that_renames_the_file_is_judged_by_the_old_one(action, change, old, new):
    payload = change({old: CAP}, {new: RAISED})
    action(payload=payload, run=costing(1))
    action(payload=payload, run=costing(40), exit=1)
    action(payload=payload, run=costing(40), thresholds=new, exit=1)


@pytest.mark.parametrize("after", [{YAML: CAP, YML: CAP}, {YML: "not: [yaml"}])
def test_a_pull_request_may_not_add_a_second_file_or_break_a_renamed_one(action, change, after):
    step = action(payload=change({YAML: CAP}, after), run=costing(1), on_error="warn", exit=2)
    assert "this pull request breaks the thresholds" in step.log


@pytest.mark.parametrize(("after", "exit"), [({YML: CAP}, 0), ({YAML: CAP, YML: CAP}, 2)])
def test_with_two_files_in_the_base_only_the_pull_request_that_removes_one_can_pass(action, change, after, exit):
    step = action(payload=change({YAML: CAP, YML: CAP}, after), run=costing(1), on_error="warn", exit=exit)
    assert ("both exist" in step.log) == bool(exit) and "breaks" not in step.log


@pytest.mark.parametrize("checkout", [{}, {YAML: RAISED}])
def test_a_branch_from_before_a_rename_has_no_second_file(action, github, checkout):
    commit(github, "main", {YML: CAP})
    check_out(checkout)
    payload = {"pull_request": github.open_pull(7, {YAML: CAP}, {YAML: RAISED})}
    action(payload=payload, run=costing(1))
    action(payload=payload, run=costing(40), exit=1)


@pytest.mark.parametrize("base_tree", [{YML: CAP}, {YAML: CAP}, {YAML: CAP, YML: CAP}])
def test_the_command_line_finds_either_name_at_a_ref(cli, tmp_path, base_tree):
    base, head = commit_trees(base_tree, {YML: RAISED})
    git("checkout", "--quiet", head)
    cli("check", NORMAL, "--thresholds-ref", base)
    expensive = write_lines(tmp_path / "run.jsonl", [{"cost_usd": 40 if len(base_tree) == 1 else 60}])
    cli("check", expensive, "--thresholds-ref", base, status=1)


@pytest.mark.parametrize("is_checked_out", [False, True])
@pytest.mark.parametrize(("name", "ref"), OFF_THE_DEFAULT_BRANCH)
def test_a_branch_or_tag_cannot_raise_its_own_cap(action, github, name, ref, is_checked_out):
    commit(github, "main", {YAML: CAP})
    commit(github, COMMIT, {YAML: RAISED})
    if is_checked_out:
        check_out({YAML: RAISED})
    step = action(**on(name, ref), run=costing(40), exit=1)
    assert ("differs from `thresholds.yaml at main`" in step.summary) == is_checked_out


def test_a_pull_request_into_another_branch_gets_its_file_and_else_the_default_branchs(action, github):
    request = pull()
    request["base"]["ref"] = "release"
    commit(github, "main", {YAML: CAP})
    action(payload={"pull_request": request}, run=costing(40), exit=1)
    commit(github, "release", {YAML: RAISED})
    action(payload={"pull_request": request}, run=costing(40))


@pytest.mark.parametrize("name", [YAML, "custom.yaml"])
def test_a_branch_that_adds_the_first_file_can_only_tighten(action, github, learnt, name):
    commit(github, COMMIT, {name: "metrics: {cost_usd: {max: 1.1, fail_z: null}}"})
    push = on("push", "refs/heads/topic") | {"thresholds": name}
    assert action(**push, run=costing(1.15), exit=1).outputs["verdict"].startswith("Over the cap")
    commit(github, COMMIT, {name: "metrics: {cost_usd: null}"})
    assert action(**push, run=costing(40), exit=1).outputs["verdict"].startswith("Outlier")


def test_a_branch_is_blamed_only_for_a_file_that_it_broke(action, github):
    commit(github, "main", {YAML: CAP})
    commit(github, COMMIT, {YAML: "not: [yaml"})
    assert "this branch breaks" in action(**on("push", "refs/heads/topic"), run=costing(1), exit=2).log
    github.merge_bases[COMMIT] = COMMIT
    action(**on("push", "refs/heads/topic"), run=costing(1))


def test_an_old_copy_does_not_stand_in_for_a_broken_one(action, github):
    commit(github, "main", {YAML: f"{CAP}\nnot: [yaml"})
    check_out({YAML: RAISED})
    action(payload={"pull_request": github.open_pull(7, {YAML: RAISED}, {YAML: RAISED})}, run=costing(40), exit=2)


def test_the_default_branch_uses_its_checkout_and_else_its_commit(action, github):
    commit(github, COMMIT, {YML: CAP})
    check_out({})  # as a sparse checkout
    assert "differs" not in action(**on("push", "refs/heads/main"), run=costing(40), exit=1).summary
    check_out({YML: RAISED})
    action(**on("push", "refs/heads/main"), run=costing(40))


@pytest.mark.parametrize("status", [403, 404])
@pytest.mark.parametrize("ref", ["refs/heads/main", "refs/heads/topic"])
def test_a_push_that_may_not_read_the_repository_cannot_be_judged(action, github, ref, status):
    github.faults["contents|compare"] = status, {"message": "no"}
    assert "grant `contents: read`" in action(**on("push", ref), run=costing(40), exit=2).log


@pytest.mark.parametrize("on_error", ["fail", "warn"])
@pytest.mark.parametrize("changed", ["a.py", "CLAUDE.md"])
def test_unreadable_thresholds_do_not_matter_if_there_is_nothing_to_judge(action, github, changed, on_error):
    github.faults["contents/thresholds"] = 403, {"message": "no"}
    fork = {"pull_request": github.open_pull(7, {}, {changed: "1"}, head="stranger/shop")}
    step = action(payload=fork, run="no agent ran", on_error=on_error, exit=None)
    expected = ("warn", 0) if changed == "a.py" else ("error", 2 if on_error == "fail" else 0)
    assert (step.outputs["status"], step.exit) == expected


def test_unreadable_thresholds_and_the_label_do_not_hide_an_unrecognised_session(action, github, no_pauses):
    add(github.history, series(series="Review/agent", repository=REPOSITORY))
    before, after = ({".claude/settings.json": f'{{"model": "{model}"}}'} for model in ("claude-sonnet-4-6", OPUS))
    job = {"payload": {"pull_request": github.open_pull(7, before, after)}, "session": __file__, "on_error": "warn"}
    check_out({YAML: CAP})
    github.add_label(7)
    github.faults["contents/thresholds"] = 502, b""
    assert Path(__file__).name in action(**job, exit=2).log
