"""Spend that is only partly known, and thresholds that a pull request or an API error might loosen."""

import gzip
import json
import os
import shutil
import subprocess
import sys
from itertools import count
from pathlib import Path

import pytest
from junitparser import JUnitXml

from ci_bench.check.judge import judge
from ci_bench.core.errors import CiBenchError, HistoryError
from ci_bench.core.run import ModelUse, Run
from ci_bench.history.git.store import GitHistory
from ci_bench.reading.measure import measure
from tests.support.data import LOOPING, NORMAL, RECORDINGS, costing, ordinary, run, thresholds, write_lines
from tests.support.github import BASE_SHA, READ_TOKEN, REPOSITORY, pull
from tests.support.store_contract import add
from tests.support.work import OPUS, series, work

pytestmark = pytest.mark.usefixtures("history_in_a_file")

CAP = "metrics: {cost_usd: {max: 5}}"
LOOSE = "metrics: {cost_usd: {fail_z: 1000, warn_z: 1000}}"
BAD_GATEWAY = 502, b"<html>"
UNPRICED = {"model": "home-made", "tokens_in": 10}


@pytest.fixture
def checkout(tmp_path):
    return lambda text, name="thresholds.yaml": (tmp_path / "workspace" / name).write_text(text, encoding="utf-8")


@pytest.mark.parametrize("model", ["claude-sonnet-4-6", "home-made", None])
def test_the_known_part_of_a_cost_counts_against_the_cap(tmp_path, model):
    runs = measure(write_lines(tmp_path / "steps.jsonl", [{"model": model, "cost_usd": 500, "tokens_in": 9}, UNPRICED]))
    report = judge(runs, [], thresholds(CAP))
    assert (runs[0].cost_usd, report.status, report.runs[0].metrics["cost_usd"].is_partial) == (None, "fail", True)
    assert report.verdict.startswith("Over the cap — even the known part of cost is above")


@pytest.mark.parametrize("suite", [False, True])
def test_a_known_part_fails_as_an_outlier_and_never_passes(suite):
    def status(known):
        released_form = run(None, models={"a": ModelUse(10, known), "b": ModelUse(10)}, notes=["no_price"])
        return judge([released_form], ordinary(), suite=suite).status

    assert (status(90), status(1), status(0.001)) == ("fail", "warn", "warn")


def test_a_known_part_of_the_tokens_counts_too():
    assert (
        judge([Run(id="a", input_tokens=900)], [], thresholds("metrics: {total_tokens: {max: 800}}")).status == "fail"
    )


def test_the_known_part_travels_to_a_later_job(action, github, tmp_path):
    github.files["main", "thresholds.yaml"] = CAP
    steps = write_lines(tmp_path / "steps.jsonl", [{"cost_usd": 500}, {"tokens_in": 10}])
    assert "at least $500" in action(run=action(mode="measure", session=steps).outputs["packed-run"], exit=1).summary


@pytest.mark.parametrize(
    "text",
    [
        *(LOOSE, "metrics: {cost_usd: null}", "baseline: {min_runs: 150}", "baseline: {since: 2099-01-01}"),
        *("baseline: {also: [costly]}", "baseline: {include: default-branch}", "extends: loose.yaml"),
    ],
)
def test_a_pull_requests_own_thresholds_only_tighten(action, github, checkout, text):
    add(github.history, ordinary(series="Review/agent", repository=REPOSITORY, branch="topic"))
    add(github.history, ordinary(60, 91, seed=2, series="costly", repository=REPOSITORY))
    checkout(text)
    checkout(LOOSE, "loose.yaml")
    assert "only where it is stricter" in action(run=costing(91), exit=1).summary
    assert [each["status"] for each in github.stored() if each["id"] == "cost-91"] == ["fail"]
    github.add_label(7)
    assert action(run=costing(91)).outputs["verdict"].startswith("Increase accepted")


@pytest.mark.parametrize("mode", ["check", "measure"])
def test_a_pull_requests_own_prices_make_nothing_cheaper(action, checkout, tmp_path, mode):
    checkout('prices: {"*": {input: 0.001, output: 0.001, cache_read: 0, cache_write: 0}}')
    assert action(session=LOOPING, mode=mode).outputs["cost-usd"] == "0.161445"
    checkout("fields: {tokens_in: spent.in}\nprices: {home-made: {input: 1000000, output: 1}}")
    own_agent = write_lines(tmp_path / "steps.jsonl", [{"model": "home-made", "spent": {"in": 2}}])
    assert action(session=own_agent, mode=mode).outputs["cost-usd"] == "2"


def test_a_cap_that_was_merged_since_applies_except_in_a_merge_queue(action, github):
    github.pulls[7] = pull()
    github.files[BASE_SHA, "thresholds.yaml"], github.files["main", "thresholds.yaml"] = "method: log", CAP
    action(run=costing(6), exit=1)
    queue = {"head_ref": "refs/heads/gh-readonly-queue/main/pr-7-abc1", "head_sha": "d" * 40, "base_sha": BASE_SHA}
    action("merge_group", {"merge_group": queue}, run=costing(6))


def test_a_push_whose_pull_request_is_unknown_gets_the_default_branchs_file(action, github, checkout, no_pauses):
    github.files["main", "thresholds.yaml"], github.faults["commits/.*/pulls"] = CAP, BAD_GATEWAY
    checkout(LOOSE)
    push = {"name": "push", "payload": {"ref": "x"}, "environ": {"GITHUB_REF": "refs/heads/change-7"}}
    assert "pull-requests: read" not in action(**push, run=costing(6), exit=1).log
    step = action(**push, run=costing(1))
    assert step.outputs["status"] == "warn" and "could not be looked up" in step.summary


@pytest.mark.parametrize(
    ("on_error", "local", "cost", "exit", "status"),
    [
        *(("fail", None, 1, 2, "error"), ("fail", None, 9, 2, "error"), ("fail", LOOSE, 9, 2, "error")),
        *(("warn", None, 1, 0, "error"), ("warn", None, 9, 0, "error"), ("warn", LOOSE, 9, 0, "error")),
        *(("warn", CAP, 1, 0, "error"), ("warn", CAP, 9, 1, "fail"), ("warn", "not: [yaml", 1, 0, "error")),
    ],
)
@pytest.mark.parametrize("code", [502, 403, 404])
def test_no_run_passes_while_the_bases_file_cannot_be_read(
    action, github, learnt, checkout, no_pauses, code, on_error, local, cost, exit, status
):
    github.faults["contents|compare"] = code, {"message": "no"}
    if local:
        checkout(local)
    step = action(run=costing(cost), on_error=on_error, exit=exit)
    assert step.outputs["status"] == status and f"HTTP {code}" in step.log
    assert ("contents: read" in step.log) == (code != 502)
    assert len(github.stored()) == 30 + (status == "fail")


@pytest.mark.parametrize(("cost", "exit", "status"), [(1, 0, "error"), (6, 1, "fail")])
@pytest.mark.parametrize("baseline", ["", "ftp://nowhere"])
@pytest.mark.needs_git
def test_a_tolerated_outage_of_the_history_leaves_the_cap(action, github, no_pauses, baseline, cost, exit, status):
    github.files["main", "thresholds.yaml"], github.faults[r"\.git/"] = f"{CAP}\nstrict: true", (503, b"")
    step = action(run=costing(cost), on_error="warn", baseline=baseline, exit=exit)
    assert step.outputs["status"] == status and ("::error" in step.log) == bool(exit)
    assert ("only the caps" if exit else "nothing is blocked") in github.comments[7][0]["body"]
    assert baseline or "server error (HTTP 503)" in github.comments[7][0]["body"]
    action(run=costing(cost), fail_on_outlier="false", baseline=baseline, exit=2)


@pytest.mark.parametrize(
    ("inputs", "exit"),
    [
        *(({}, 0), ({"session": "missing.json"}, 0), ({"session": RECORDINGS / "gemini/auth_error/stdout.log"}, 0)),
        *(({"run": "[]"}, 2), ({"run": "1f8b00"}, 2), ({"session": __file__}, 2)),
        *(({"run": costing(1), "comment": "sometimes"}, 2), ({"run": costing(1), "thresholds": "typo.yaml"}, 2)),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_missing_session_is_tolerated_but_a_wrong_one_or_a_wrong_input_is_not(action, inputs, exit):
    assert action(**inputs, on_error="Warn", exit=exit).outputs["status"] == "error"


@pytest.mark.parametrize("base", [{}, {"thresholds.yaml": CAP}])
@pytest.mark.parametrize("is_checked_out", [False, True])
@pytest.mark.parametrize(
    "broken",
    [
        "not: [yaml",
        "metrix: {}",
        "extends: thresholds.yaml",
        "extends: o/r/gone.yaml@v1",
        pytest.param(f"extends: o/r/{'é' * 12000}@v1", id="long"),
    ],
)
def test_a_pull_request_that_breaks_its_thresholds_fails(action, github, checkout, base, is_checked_out, broken):
    request = github.open_pull(7, base, {"thresholds.yaml": broken})
    if is_checked_out:
        checkout(broken)
    step = action(payload={"pull_request": request}, run=costing(1), on_error="warn", exit=2)
    assert "this pull request breaks the thresholds" in step.log and len(github.stored()) == len(base)


def test_a_broken_file_that_was_only_inherited_is_not_blamed_on_the_pull_request(action, github, checkout):
    broken = {"thresholds.yaml": "not: [yaml"}
    payload = {"pull_request": github.open_pull(7, broken, broken | {"a.py": "1"})}
    checkout("not: [yaml")
    assert action(payload=payload, run=costing(1), on_error="warn").outputs["status"] == "error"
    action(payload=payload, run=costing(1), exit=2)
    github.files["main", "thresholds.yaml"] = CAP  # mended since
    assert action(payload=payload, run=costing(1)).outputs["status"] == "learning"


def test_the_pull_request_that_mends_the_file_can_pass(action, github, learnt):
    payload = {"pull_request": github.open_pull(7, {"thresholds.yaml": "not: [yaml"}, {"thresholds.yaml": LOOSE})}
    assert action(payload=payload, run=costing(1)).outputs["status"] == "pass"
    action(payload=payload, run=costing(9), exit=1)


def test_an_outage_cannot_hide_the_cause_of_a_more_expensive_model(action, github, no_pauses):
    add(github.history, series(spread=0.6, series="Review/agent", repository=REPOSITORY))
    github.faults["pulls/7/files"] = BAD_GATEWAY
    assert action(session=write_lines(Path("a.jsonl"), [work(model=OPUS)]), exit=2).outputs["status"] == "error"
    assert action(session=write_lines(Path("b.jsonl"), [work()])).outputs["status"] == "warn"


def test_an_outage_does_not_widen_what_the_label_covers_on_a_fork(action, github, learnt, no_pauses):
    github.add_label(7)
    github.faults["events"] = BAD_GATEWAY
    pushed = {"action": "synchronize", "pull_request": pull(head="stranger/shop", updated_at=github.now())}
    assert (
        "label could not be looked up"
        in action(payload=pushed, run=costing(400), github_token=READ_TOKEN, exit=1).summary
    )


@pytest.fixture
def folder(tmp_path):
    """It holds one ordinary run."""
    (tmp_path / "sessions").mkdir()
    shutil.copy(NORMAL, tmp_path / "sessions")
    return tmp_path / "sessions"


def test_a_linked_folder_is_read_once(folder, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    shutil.copy(LOOPING, tmp_path / "elsewhere")
    for link, target in ((folder / "a", "../elsewhere"), (folder / "b", "../elsewhere"), (folder / "loop", ".")):
        link.symlink_to(target)
    assert [(each.cost_usd, each.notes) for each in measure(folder)] == [(0.100302, None), (0.161445, None)]


@pytest.mark.parametrize(
    "content",
    [
        *(
            gzip.compress(LOOPING.read_bytes())[:-900],
            LOOPING.read_text(encoding="utf-8").encode("utf-16"),
            NORMAL.read_bytes()[:300],
        ),
        *(b'{"bill": {"prompt_tokens": 900}}', b'12:00:00Z {"total_cost_usd": 90}', None),
        f"{costing(0.1)}\n{costing(90)[:-9]}".encode(),
    ],
    ids=["cut gzip", "UTF-16", "cut off", "other fields", "time stamps", "dead link", "torn Run line"],
)
def test_a_skipped_file_that_may_hold_spend_is_a_warning_in_the_report(action, github, folder, content):
    add(github.history, ordinary(cost=0.1, series="Review/agent", repository=REPOSITORY))
    assert action(session=folder).outputs["status"] == "pass"
    (folder / "costly").write_bytes(content) if content else (folder / "costly").symlink_to("gone")
    step = action(run=action(mode="measure", session=folder).outputs["packed-run"])
    assert step.outputs["status"] == "warn" and "not all of its spend could be read" in step.outputs["verdict"]
    assert "may hold more spend" in github.comments[7][0]["body"]


def test_any_other_skipped_file_is_a_note_and_a_sessions_own_are_not(cli, folder):
    (folder / "notes.md").write_text("No tokens here.", encoding="utf-8")
    report = cli("check", folder, "--json").json
    assert report["status"] == "learning" and "were skipped" in report["runs"][0]["notes"][0]
    assert not any(each.notes for each in measure(RECORDINGS / "claude/b_subagent/projects"))


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a user whom permissions bind")
@pytest.mark.parametrize("pattern", ["", "*/*.json*", "**/*.json*"])
@pytest.mark.parametrize("mode", [0o000, 0o444, 0o111])
def test_a_folder_that_cannot_be_read_is_a_warning_in_the_report(folder, pattern, mode):
    for name, session in (("open", NORMAL), ("closed", LOOPING)):
        (folder / name).mkdir()
        shutil.copy(session, folder / name)
    (folder / "closed").chmod(mode)
    without_privileges = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] if os.geteuid() == 0 else []
    command = [*without_privileges, sys.executable, "-m", "ci_bench", "check", folder / pattern, "--json"]
    done = subprocess.run(command, capture_output=True, text=True)
    (folder / "closed").chmod(0o755)
    assert json.loads(done.stdout)["status"] == "warn" and "closed" in done.stderr


def test_junit_names_are_unique_and_a_skip_has_its_reason_as_text(cli, tmp_path):
    runs = [run(1, id, task=task) for id, task in zip("abcd", ["fix", "fix", "fix (2)", "fix"], strict=True)]
    cli("check", write_lines(tmp_path / "runs.jsonl", runs), "--junit", "out.xml")
    cases = [case for suite in JUnitXml.fromfile("out.xml") for case in suite]
    assert len({(case.classname, case.name) for case in cases}) == len(cases) == 16
    assert all(case.result[0].text == case.result[0].message != "" for case in cases)


def test_packed_run_survives_a_secret_that_masks_braces(action, learnt):
    outputs = action(mode="measure", run=costing(9)).outputs
    assert set(outputs["packed-run"]) <= set("0123456789abcdef")
    assert action(run=outputs["packed-run"], exit=1).outputs["cost-usd"] == "9"
    assert "part of a secret" in action(run="", exit=2).log
    assert "limit" in action(run=gzip.compress(b" " * 2**24).hex(), exit=2).log


def test_an_outage_while_measuring_does_not_let_a_pull_requests_prices_in(action, github, checkout, no_pauses):
    checkout('prices: {"*": {input: 0.001, output: 0.001}}')
    github.faults["contents"] = BAD_GATEWAY
    assert action(mode="measure", session=LOOPING).outputs["cost-usd"] == "0.161445"


@pytest.mark.parametrize("absent", ["missing", "empty"])
@pytest.mark.parametrize(("cap", "exit", "status"), [(0.12, 1, "fail"), (5, 0, "error")])
def test_a_missing_session_does_not_hide_the_one_beside_it(action, github, tmp_path, absent, cap, exit, status):
    github.files["main", "thresholds.yaml"] = f"metrics: {{cost_usd: {{max: {cap}}}}}"
    (tmp_path / "empty").touch()
    assert action(session=f"{LOOPING}\n{tmp_path / absent}", on_error="warn", exit=exit).outputs["status"] == status
    action(session=f"{LOOPING}\n{tmp_path / absent}", exit=2)


@pytest.mark.parametrize("inputs", [{"run": costing(1)}, {"run": ""}, {"run": "no agent ran"}])
@pytest.mark.parametrize("base", [CAP, "extends: acme/private/org.yaml@v1"])
@pytest.mark.needs_git
def test_no_other_error_hides_broken_thresholds(action, github, no_pauses, base, inputs):
    request = github.open_pull(7, {"thresholds.yaml": base}, {"thresholds.yaml": "not: [yaml"})
    github.faults[r"\.git/"] = 503, b""
    assert "breaks the thresholds" in action(payload={"pull_request": request}, on_error="warn", exit=2, **inputs).log


def test_broken_thresholds_are_seen_when_the_checkout_is_the_bases(action, github, checkout):
    request = github.open_pull(7, {"thresholds.yaml": CAP}, {"thresholds.yaml": "not: [yaml"})
    checkout(CAP)
    action("pull_request_target", {"pull_request": request}, run=costing(1), exit=2)


@pytest.mark.needs_git
def test_a_new_cap_holds_while_the_history_is_down(action, github, checkout, no_pauses):
    checkout(CAP)
    github.faults[r"\.git/"] = 503, b""
    assert action(run=costing(500), on_error="warn", exit=None).exit == 1


@pytest.mark.parametrize("target", ["ci_bench.check.inputs.attach_diffs", "ci_bench.check.output.junit.junit"])
def test_a_fault_of_ours_does_not_lift_a_cap(action, github, monkeypatch, target):
    def fail(*arguments):
        raise CiBenchError("the disk is full")

    github.files["main", "thresholds.yaml"] = CAP
    monkeypatch.setattr(target, fail)
    assert action(run=costing(500), on_error="warn", exit=None).exit != 0
    action(run=costing(1), on_error="warn")


def test_an_expired_token_does_not_pass_a_run_under_the_built_in_values(action, github):
    github.faults["/api/"] = 401, {"message": "Bad credentials"}
    assert "has expired" in action(run=costing(500), baseline="history.jsonl", exit=2).log


def test_an_outage_does_not_take_a_large_pull_requests_raised_limit(action, github, no_pauses):
    runs = ordinary(60, series="Review/agent", repository=REPOSITORY)
    for number, each in enumerate(runs):
        each.pull_request, each.changed_lines = 100 + number, int(40 * 1.03**number)
        each.cost_usd *= (each.changed_lines / 100) ** 0.8
    add(github.history, runs)
    github.pulls[7], github.changed[7] = pull(additions=2000, deletions=0), ["a.py"]
    review = {"name": "pull_request_review", "run": costing(9), "on_error": "warn", "save": "false"}
    action(**review)
    github.faults["pulls/7$"] = BAD_GATEWAY
    assert "raised for this pull request's size" in action(**review).summary


def test_damage_in_the_history_is_said_in_the_report(cli):
    history = write_lines(Path("history.jsonl"), ordinary())
    history.write_bytes(history.read_bytes() + b'{"id": "torn\n')
    assert "1 damaged line" in " ".join(cli("check", NORMAL, "--baseline", history, "--json").json["notes"])


@pytest.mark.needs_git
def test_a_history_that_fails_after_the_baseline_was_read_undoes_no_failure(action, github, learnt, monkeypatch):
    """The later reads are for the month's pace, and for the figures that the label covers."""
    reads, read = count(), GitHistory.read

    def read_only_once(*arguments):
        if next(reads):
            raise HistoryError("the server has gone")
        return read(*arguments)

    github.add_label(7)
    monkeypatch.setattr(GitHistory, "read", read_only_once)
    request = pull(created_at="2026-12-25T11:00:00Z")
    action(payload={"pull_request": request}, run=costing(400), on_error="warn", comment="never", exit=1)


def test_a_pull_request_cannot_hide_a_more_expensive_model_among_too_many_files(action, github):
    add(github.history, series(spread=0.6, series="Review/agent", repository=REPOSITORY))
    github.changed[7] = [f"{number}.txt" for number in range(3000)]
    assert "lists only" in action(session=write_lines(Path("a.jsonl"), [work(model=OPUS)]), on_error="warn", exit=2).log


def test_a_bug_in_judging_does_not_hide_broken_thresholds(action, github, monkeypatch):
    monkeypatch.setattr("ci_bench.check.pipeline.judge", lambda *arguments, **options: 1 / 0)
    request = github.open_pull(7, {"thresholds.yaml": CAP}, {"thresholds.yaml": "not: [yaml"})
    assert (
        "breaks the thresholds"
        in action(payload={"pull_request": request}, run=costing(1), on_error="warn", exit=2).log
    )


def test_the_label_is_looked_up_for_a_failure_that_broken_thresholds_replace(action, github, learnt, no_pauses):
    request = github.open_pull(7, {"thresholds.yaml": CAP}, {"thresholds.yaml": "not: [yaml"})
    github.faults["labels"] = github.faults["pulls/7/files"] = BAD_GATEWAY
    Path("workspace/thresholds.yaml").write_text("not: [yaml", encoding="utf-8")
    step = action(payload={"pull_request": request}, run=costing(4), fail_on_outlier="false", exit=2)
    assert "label cannot be looked up" in step.log and len(github.stored()) == 30
