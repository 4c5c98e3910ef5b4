"""What `mode: guard` decides before the agent starts. The watch itself is in system/test_guard.py."""

from statistics import median

import pytest

from ci_bench.guard.messages import why_unguardable
from ci_bench.guard.tracking import LoopLimit, StopLimits
from ci_bench.reading.guard_records import StopLimit
from tests.support.data import costing, recent
from tests.support.github import BASE_SHA, READ_TOKEN, REPOSITORY
from tests.support.store_contract import add

pytestmark = pytest.mark.usefixtures("history_in_a_file")

HERE = {"series": "Review/agent", "repository": REPOSITORY}
USUAL = median(each.cost_usd for each in recent())


@pytest.fixture
def learnt(github):
    add(github.history, recent(total_tokens=100_000, **HERE))


@pytest.fixture
def rules(github):
    def put(text):
        github.files[BASE_SHA, "thresholds.yaml"] = text

    return put


def test_for_a_steady_job_the_limit_is_five_medians(guard, learnt):
    done = guard()
    assert done.plan.limits.usd == StopLimit(pytest.approx(5 * USUAL), "limit")
    assert done.plan.limits.tokens == StopLimit(500_000, "limit")
    assert done.plan.limits.loop == LoopLimit(8, USUAL, 100_000)
    assert done.outputs == {
        "status": "pass",
        "verdict": f"Guarding — a run of Claude Code, Codex, Gemini CLI or opencode is stopped at "
        f"${5 * USUAL:.2f}, the stop limit learned from 30 runs",
        "limit-usd": str(round(5 * USUAL, 4)),
    }


def test_where_tasks_differ_it_is_twice_the_gates_limit(guard, cli, github, tmp_path):
    add(github.history, [each for cost in (0.3, 1, 3) for each in recent(10, cost, seed=cost, **HERE)])
    (tmp_path / "run.json").write_text(costing(1, started_at=None, **HERE), encoding="utf-8")
    gates = cli("check", "run.json", "--baseline", github.history, "--json").json["runs"][0]["metrics"]["cost_usd"]
    assert guard().plan.limits.usd.value == pytest.approx(2 * gates["limit"]) and 2 * gates["limit"] > 10


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("guard: {max_usd: 2}", StopLimit(2, "cap")),
        ("metrics: {cost_usd: {max: 3}}", StopLimit(3, "cap")),
        ("metrics: {cost_usd: {max: 3}}\nguard: {max_usd: 4}", StopLimit(4, "cap")),
        ("guard: {max_usd: 50}", StopLimit(pytest.approx(5 * USUAL), "limit")),
        ("guard: {max_usd: 50}\nmetrics: {cost_usd: null}", StopLimit(pytest.approx(5 * USUAL), "limit")),
        ("guard: {max_usd: 50}\nmetrics: {cost_usd: {fail_z: null}}", StopLimit(pytest.approx(5 * USUAL), "limit")),
        ("guard: {max_usd: 20}\nmetrics: {cost_usd: {fail_z: null, max: 50}}", StopLimit(20, "cap")),
        ("guard: {times_median: 9}", StopLimit(pytest.approx(9 * USUAL), "limit")),
        ("guard: {max_usd: 2}\nseries: {'Review/*': {guard: {max_usd: 1.5}}}", StopLimit(1.5, "cap")),
        ("guard: {times_median: null, times_limit: null}", None),
        ("guard: null", None),
    ],
)
def test_the_thresholds_set_the_limit(guard, learnt, rules, text, limit):
    rules(text)
    assert guard().plan.limits.usd == limit


def test_while_learning_only_a_cap_applies(guard, github, rules):
    add(github.history, recent(9, **HERE))
    done = guard()
    assert done.plan.limits == StopLimits(loop=LoopLimit(8, 1, 1_000_000)) and "9 of the 10 runs" in done.log
    assert (done.outputs["status"], done.outputs["limit-usd"]) == ("learning", "")
    rules("metrics: {cost_usd: {max: 3}}")
    assert guard().outputs["limit-usd"] == "3"


def test_stopped_runs_do_not_raise_the_limit(guard, learnt, github):
    add(github.history, recent(40, 6, seed=2, stopped_by="hook", **HERE))
    assert guard().plan.limits.usd.value == pytest.approx(5 * USUAL)


def test_the_label_lifts_the_learned_limit_but_no_cap_and_no_loop(guard, learnt, github, rules):
    github.add_label(7)
    assert guard().plan.limits == StopLimits(loop=LoopLimit(8, USUAL, 100_000))
    rules("guard: {max_usd: 50}")
    assert guard().plan.limits.usd == StopLimit(50, "cap")


@pytest.mark.parametrize("base", [{}, {"thresholds.yaml": "strict: false"}], ids=["new file", "edited file"])
def test_a_pull_request_cannot_loosen_its_own_guard(guard, learnt, github, base):
    own = "guard: {times_median: 99, repeats: null}\nprices: {'*': {input: 0, output: 0}}"
    plan = guard(payload={"pull_request": github.open_pull(7, base, {"thresholds.yaml": own})}).plan
    assert (plan.limits.usd.value, plan.limits.loop.repeats, plan.prices) == (pytest.approx(5 * USUAL), 8, {})


@pytest.mark.needs_git
def test_it_only_reads(guard, learnt, github):
    github.add_label(7)
    before = github.stored()
    done = guard(github_token=READ_TOKEN)
    assert "::warning" not in done.log and github.stored() == before and not github.comments


def test_without_the_history_it_keeps_the_cap_and_the_check_warns(guard, action, learnt, rules, no_pauses):
    rules("guard: {max_usd: 50}\nbudget: {daily_usd: 0}")
    job = action.start_job()
    done = guard(within=job, baseline="git+file:///no/such.git")
    assert done.plan.limits == StopLimits(usd=StopLimit(50, "cap")) and done.outputs["status"] == "warn"
    rules("strict: false")
    checked = action(within=job, run=costing(1))
    assert checked.outputs["status"] == "warn" and "The guard could not read the history" in checked.summary


def test_with_broken_thresholds_no_built_in_limit_stands_in(guard, learnt, rules):
    rules("extends: acme/gone/policy.yaml@main\nguard: {max_usd: 50}")
    done = guard()
    assert done.plan.limits == StopLimits(usd=StopLimit(50, "cap")) and done.plan.gaps == {"guard_no_thresholds"}


@pytest.mark.parametrize("inputs", [{"save": "perhaps"}, {"thresholds": "missing.yaml"}])
def test_no_error_of_the_guard_fails_its_step(guard, inputs):
    done = guard(**inputs)
    assert "::warning" in done.log and "::error" not in done.log and done.summary == ""


def test_on_another_system_it_says_so_and_still_gives_the_limit(guard, action, learnt, monkeypatch):
    monkeypatch.setattr("ci_bench.guard.prepare.can_signal", lambda: False)
    job = action.start_job()
    done = guard(within=job)
    assert done.plan is None and "only on Linux" in done.log and done.outputs["limit-usd"]
    checked = action(within=job, run=costing(1))
    assert "only on Linux" in checked.summary and "never saw" not in checked.summary


@pytest.mark.parametrize(
    ("command", "word"),
    [
        ("/bin/claude -p x --no-session-persistence", "--no-session-persistence"),
        ("codex exec --ephemeral x", "--ephemeral"),
        ("gemini -s -p x", "-s"),
        ("docker run agent", "docker"),
        ("aider", "aider"),
    ],
)
def test_an_agent_out_of_sight_is_told_from_its_command(command, word):
    assert f"`{word}`" in why_unguardable(command.split(), {})


@pytest.mark.parametrize("command", ["claude -p x", "codex exec --sandbox read-only x", "./run-agent.sh -s"])
def test_other_commands_are_taken_to_be_in_sight(command):
    assert why_unguardable(command.split(), {}) is None


@pytest.mark.parametrize("arguments", [("--limit", "0"), ("--limit", "much"), ("--thresholds", "missing.yaml")])
def test_the_wrapper_starts_nothing_after_a_mistake(cli, tmp_path, arguments):
    assert arguments[0] in cli("guard", *arguments, "--", "touch", "started", status=2).err
    assert not (tmp_path / "started").exists()


def test_a_pull_request_cannot_loosen_its_own_guard_with_another_jobs_runs(guard, learnt, github):
    add(github.history, recent(90, 50, seed=2, series="costly", repository=REPOSITORY))
    request = github.open_pull(7, {}, {"thresholds.yaml": "baseline: {also: [costly]}"})
    assert guard(payload={"pull_request": request}).plan.limits.usd.value == pytest.approx(5 * USUAL)
