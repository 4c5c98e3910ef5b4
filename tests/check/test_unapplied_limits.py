"""If a cap or a budget cannot be applied, the check cannot judge, and `on-error` decides."""

import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pytest

from ci_bench.check.judge import judge
from ci_bench.core.errors import HistoryError
from ci_bench.core.run import ModelUse
from tests.support.agents import plant
from tests.support.data import RECORDINGS, costing, run, thresholds, write_lines
from tests.support.github import BASE_SHA, REPOSITORY
from tests.support.store_contract import add

pytestmark = pytest.mark.usefixtures("history_in_a_file")

CAPS = ["metrics: {cost_usd: {max: 5}}", "guard: {max_usd: 5}", "guard: {max_usd: 5}\nmetrics: {cost_usd: null}"]
BUDGETS = [f"budget: {{{kind}_usd: 5}}" for kind in ("pull_request", "daily", "monthly")]
HERE = {"series": "Review/agent", "repository": REPOSITORY, "pull_request": 7}


def unpriced(tokens, **more):
    fields = {"model": "home-made", "input_tokens": tokens, "output_tokens": 0, "started_at": datetime.now(UTC)}
    return fields | {"models": {"home-made": ModelUse(tokens)}, "notes": ["no_price"]} | more


@pytest.fixture
def rules(github):
    return lambda text: github.files.update({(BASE_SHA, "thresholds.yaml"): text})


@pytest.mark.parametrize("text", CAPS + BUDGETS)
def test_an_unpriced_run_that_may_be_over_cannot_be_judged_and_is_saved(action, github, rules, text):
    rules(text)
    done = action(run=costing(None, **unpriced(50_000_000)), exit=2)
    assert done.outputs["status"] == "error" and "`home-made`" in done.summary and "`prices`" in done.summary
    assert [each["total_tokens"] for each in github.stored()] == [50_000_000]
    assert "could not judge" in github.comments[7][0]["body"]
    assert action(run=costing(None, **unpriced(50_000_000)), on_error="warn").outputs["status"] == "error"


@pytest.mark.parametrize("text", CAPS + BUDGETS)
def test_an_unpriced_run_passes_if_it_is_under_even_at_the_highest_rates(action, rules, text):
    rules(text)
    done = action(run=costing(None, **unpriced(1000)))
    assert done.outputs["status"] in ("warn", "learning") and "not applied" not in done.summary
    assert ("cannot cost as much as the cap" in done.summary) == (text in CAPS)


@pytest.mark.parametrize("text", CAPS + BUDGETS)
def test_a_model_that_the_thresholds_call_free_is_under_any_limit(action, rules, text):
    rules(f"{text}\nprices: {{home-made: {{input: 0, output: 0}}}}")
    assert action(run=costing(None, **unpriced(50_000_000))).outputs["status"] != "error"


@pytest.mark.parametrize("text", CAPS + BUDGETS)
@pytest.mark.parametrize(
    "fields",
    [
        {"tool_calls": 3},
        {"cost_usd": 1, "notes": ["unread_files"]},
        {"cost_usd": 1, "total_tokens": 10**7, "models": {"a": ModelUse(10, 1), "b": ModelUse(10**7 - 10)}}
        | {"notes": ["zero_cost"]},
    ],
    ids=["no tokens", "an unread file", "tokens logged as free"],
)
def test_spend_without_an_upper_bound_cannot_be_judged(action, rules, text, fields):
    rules(text)
    action(run=costing(None, started_at=datetime.now(UTC), **fields), exit=2)


def test_only_the_unpriced_models_tokens_count_at_the_highest_rates():
    def unapplied(known, tokens):
        models = {"a": ModelUse(10**7, known), "b": ModelUse(tokens)}
        judged = run(None, known_cost_usd=known, input_tokens=10**7 + tokens, output_tokens=0, models=models)
        return judge([judged], [], thresholds(CAPS[0])).runs[0].unapplied_caps

    assert (unapplied(1, 1000), unapplied(4.99, 1000), unapplied(1, 10**6)) == ([], ["cost_usd"], ["cost_usd"])


@pytest.mark.parametrize(
    ("metric", "fields", "is_applied"),
    [
        ("tool_calls", {}, False),
        ("tool_calls", {"tool_calls": 0}, True),
        ("tool_calls", {"tool_calls": 0, "notes": ["unread_files"]}, False),
        ("total_tokens", {}, False),
        ("cache_read_tokens", {"input_tokens": 5, "output_tokens": 5, "cache_read_tokens": 0}, True),
        ("subagent_cost_usd", {"subagents": 0}, True),
        ("subagent_cost_usd", {"subagents": 1}, True),
        ("subagent_cost_usd", {"subagents": 1, "cost_usd": 9}, False),
        ("depth", {"subagents": 0}, True),
        ("total_tokens", {"cost_usd": 0, "outcome": "error"}, True),
    ],
)
def test_a_cap_on_another_figure_needs_that_figure(metric, fields, is_applied):
    report = judge([run(**fields)], [], thresholds(f"metrics: {{{metric}: {{max: 5}}}}"))
    assert report.runs[0].unapplied_caps == ([] if is_applied else [metric])


def test_a_failure_stands_beside_an_unapplied_cap(action, rules):
    rules("metrics: {cost_usd: {max: 5}, tool_calls: {max: 5}}")
    assert "cap on tool count" in action(run=costing(9), on_error="warn", exit=1).summary


@pytest.mark.parametrize("text", [*CAPS, "guard: {max_usd: 5}\nmetrics: {cost_usd: {max: 50}}"])
def test_the_check_enforces_the_guards_cap(action, github, rules, text):
    rules(text)
    github.add_label(7)
    assert action(run=costing(4)).outputs["status"] == "learning"
    done = action(run=costing(15), exit=1)
    assert done.outputs["verdict"].startswith("Over the cap") and "`guard.max_usd`" in done.summary


def test_small_unpriced_runs_add_up_under_a_budget_but_block_no_priced_run(action, github, rules):
    rules(BUDGETS[1])
    add(github.history, [run(None, f"earlier-{n}", **unpriced(1000), **HERE) for n in range(100)])
    action(run=costing(None, **unpriced(1000)), exit=2)
    assert "at least $1" in action(run=costing(1, started_at=datetime.now(UTC))).summary


def test_the_label_lifts_a_pull_requests_budget_that_cannot_be_applied(action, github, rules):
    rules(BUDGETS[0])
    github.add_label(7)
    assert "is lifted" in action(run=costing(None, **unpriced(50_000_000))).outputs["verdict"]


def test_a_budget_that_cannot_be_read_cannot_be_judged(action, github, rules, monkeypatch):
    def fail(*arguments):
        raise HistoryError("secret-host: no answer", "the database timed out")

    monkeypatch.setattr("ci_bench.check.inputs.read_budget_uses", fail)
    rules(f"{BUDGETS[1]}\n{CAPS[0]}")
    assert "the database timed out" in action(run=costing(1), exit=2).summary
    assert action(run=costing(1), on_error="warn").outputs["status"] == "error"
    action(run=costing(9), on_error="warn", exit=1)
    assert "secret-host" not in github.comments[7][0]["body"]


def test_the_command_line_agrees(cli, tmp_path):
    (tmp_path / "thresholds.yaml").write_text(CAPS[1], encoding="utf-8")
    log = write_lines(tmp_path / "steps.jsonl", [{"model": "home-made", "tokens_in": 50_000_000, "tokens_out": 9}])
    assert "cap on cost" in cli("check", log, status=2).err


@pytest.mark.parametrize("text", ["strict: false", CAPS[0], BUDGETS[1]])
def test_a_learning_job_is_told_if_nothing_limits_a_run(action, github, rules, text):
    rules(text)
    action(run=costing(4))
    shown = github.comments[7][0]["body"].partition("<details>")[0]
    assert ("Nothing limits" in shown) == (text != CAPS[0])


def write_opencode_database(home, folder, days_ago=0):
    path = Path(home, ".local/share/opencode/opencode.db")
    path.parent.mkdir(parents=True)
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE session (id, parent_id, directory, time_created, time_updated)")
        now = (time.time() + 1 - days_ago * 86_400) * 1000
        database.execute("INSERT INTO session VALUES ('ses_1', NULL, ?, ?, ?)", (str(folder), now, now))


@pytest.mark.parametrize("mode", ["check", "measure"])
def test_opencode_under_auto_cannot_be_judged(action, tmp_path, mode):
    job = action.start_job()
    write_opencode_database(tmp_path / "home", tmp_path / "workspace/sub")
    assert "opencode export" in action(within=job, session="auto", mode=mode, exit=2).log


def test_an_earlier_jobs_opencode_session_is_no_agent_of_this_one(action, tmp_path):
    job = action.start_job()
    write_opencode_database(tmp_path / "home", tmp_path / "workspace", days_ago=1)
    assert action(within=job, session="auto").outputs["verdict"] == "No agent ran"


def test_opencode_is_judged_by_its_named_output_and_not_for_another_workspace(action, tmp_path):
    job = action.start_job()
    write_opencode_database(tmp_path / "home", tmp_path / "workspace")
    done = action(within=job, session=f"auto\n{RECORDINGS / 'opencode/subagent/export.json'}")
    assert "could be read" not in done.outputs["verdict"]

    (tmp_path / "home/.local").rename(tmp_path / "gone")
    job = action.start_job()
    write_opencode_database(tmp_path / "home", tmp_path / "another")
    assert action(within=job, session="auto").outputs["verdict"] == "No agent ran"


@pytest.mark.parametrize("text", [*BUDGETS, CAPS[0]])
def test_a_run_that_cannot_be_saved_cannot_pass_a_budget(action, github, rules, monkeypatch, text):
    def refuse(*arguments):
        raise HistoryError("secret-host: 403", "the token may not write")

    monkeypatch.setattr("ci_bench.history.store.History.add", refuse)
    rules(text)
    done = action(run=costing(1, started_at=datetime.now(UTC)), exit=2 if text in BUDGETS else 0)
    for shown in (done.summary, github.comments[7][0]["body"]):
        assert "the token may not write" in shown and "secret-host" not in shown
        assert ("could not judge" in shown) == (text in BUDGETS) != ("Learning" in shown)
    assert action(run=costing(1), save="false").outputs["status"] == "learning"
    rules(BUDGETS[0])
    assert action(run=costing(9), on_error="warn", exit=1).outputs["verdict"].startswith("Over budget")


@pytest.mark.parametrize(
    ("event", "text", "exit"),
    [("push", BUDGETS[0], 2), ("push", BUDGETS[1], 0), ("issue_comment", BUDGETS[1], 2), ("issue_comment", CAPS[0], 0)],
)
def test_a_budget_needs_the_pull_request_to_count_or_save_a_run(action, github, event, text, exit):
    github.files["main", "thresholds.yaml"] = text
    github.faults["commits/.*/pulls|pulls/7$"] = 403, {"message": "no"}
    payload = {"ref": "x"} if event == "push" else {"issue": {"number": 7, "pull_request": {}}}
    done = action(event, payload, run=costing(4), environ={"GITHUB_REF": "refs/heads/change-7"}, exit=exit)
    assert ("budgets cannot be applied" in done.summary) == (exit == 2)


def test_an_unpriced_run_cannot_pass_a_budget_that_is_spent_to_the_cent(action, github, rules):
    rules(BUDGETS[0])
    action(run=costing(5, started_at=datetime.now(UTC)))
    assert "budget of $5.00 cannot be applied" in action(run=costing(None, **unpriced(50_000_000)), exit=2).summary


def test_the_cause_is_shown_as_prose_and_the_models_name_as_code(action, github, rules):
    rules(CAPS[0])
    done = action(run=costing(None, **unpriced(50_000_000, models={"@team ` <b>": ModelUse(50_000_000)})), exit=2)
    for shown in (done.summary, github.comments[7][0]["body"]):
        assert (
            "\n\nThe cap on cost" in shown
            and "known for `` @team ` <b> ``.\n\n**What to do:** Set the model's rates" in shown
        )


def test_an_agent_that_was_cut_off_is_not_blamed_on_its_format(action, rules):
    rules(CAPS[0])
    assert "failed or was cut off" in action(session=RECORDINGS / "codex/killed/exec.jsonl", exit=2).summary


def test_a_later_step_does_not_take_a_run_that_was_saved_unjudged(action, github, rules, tmp_path):
    rules(CAPS[0])
    job, home = action.start_job(), tmp_path / "codex-home"
    plant("codex/killed", home, tmp_path / "workspace")
    step = partial(action, within=job, environ={"CODEX_HOME": home})
    step(session=RECORDINGS / "codex/killed/exec.jsonl", series="first", exit=2)
    assert step(session="auto", series="second").outputs["verdict"] == "No agent ran"
    assert [each["series"] for each in github.stored()] == ["first"]
