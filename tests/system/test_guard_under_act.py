"""`mode: guard`, a real agent and the check, as the steps of a job under act."""

import shlex
import socket
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from benchmarks.runaway.agents import ACTIONS, USD_A_CALL, build_action_launch, build_launch
from benchmarks.runaway.api import scripted_api
from benchmarks.runaway.trial import AGENTS
from tests.support.data import recent, run
from tests.support.github import BASE_SHA, READ_TOKEN, REPOSITORY, pull
from tests.support.store_contract import add
from tests.system.act import job, step

pytestmark = pytest.mark.system
ALWAYS = {"if": "always()"}


@pytest.fixture
def agent_step(tmp_path):
    """Gives a step that starts an agent as its own Action does, and the API that counts its calls."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this in a network namespace, as .ci/run does"
    with ExitStack() as apis:

        def start(agent="claude", finish_at=40, seconds=1, command="echo step {n}", build=build_action_launch):
            api = apis.enter_context(scripted_api(command, seconds, finish_at))
            launch = build(agent, "RUNAWAY", api.url, tmp_path / "home")
            return {"run": f"export PATH={AGENTS}:$PATH; exec {shlex.join(launch.command)}", "env": launch.environ}, api

        yield start


def guarded(*steps):
    """The README's two steps, around these."""
    return job(step("guard", mode="guard"), *steps, step(session="auto") | ALWAYS)


def set_cap(github, usd):
    github.files[BASE_SHA, "thresholds.yaml"] = f"metrics: {{cost_usd: {{max: {usd}}}}}\n"


def learn(github, series, cost=0.05):
    add(github.history, recent(cost=cost, series=series, repository=REPOSITORY))


@pytest.mark.parametrize("agent", ACTIONS)
def test_a_cap_alone_stops_a_runaway_and_turns_the_job_red(act, github, agent_step, agent):
    set_cap(github, 2.5 * USD_A_CALL[agent])
    runaway, api = agent_step(agent)
    done = act({"agent": guarded(runaway | {"continue-on-error": True})}, pull())

    [comment], [stored] = github.comments[7], github.stored()
    assert not done.green and 3 <= len(api.calls) <= 5
    assert done.outputs["verdict"].startswith("Stopped by the guard — it reached the cap")
    assert "Stopped by the guard" in comment["body"]
    assert round(stored["cost_usd"] / USD_A_CALL[agent], 1) in (len(api.calls) - 1, len(api.calls))


@pytest.mark.parametrize("agent", ACTIONS)
def test_a_healthy_run_that_polls_a_build_finishes(act, github, agent_step, agent):
    set_cap(github, 10)
    poll = "pause=0.2; sleep $pause; echo still building"  # a pause of unknown length counts as waiting
    poll += " {n}" if agent == "gemini" else ""  # Gemini CLI itself ends a run that repeats a call
    healthy, api = agent_step(agent, finish_at=18, seconds=0, command=poll)  # over $1, where a loop would be stopped
    done = act({"agent": guarded(healthy)}, pull())
    assert done.green and len(api.calls) == 18 and done.outputs["status"] == "learning"
    assert "never saw" not in done.summary


def test_a_runaway_is_stopped_and_one_comment_says_why(act, github, agent_step):
    learn(github, "Review/agent")
    agent, api = agent_step()
    done = act({"agent": guarded(agent)}, pull())

    [comment], stopped = github.comments[7], github.stored()[-1]
    crossing_call = int(stopped["guard_stop"]["limit"] / USD_A_CALL["claude"]) + 1
    assert not done.green and crossing_call <= len(api.calls) <= crossing_call + 2 < 12
    assert "Stopped by the guard" in comment["body"] and "learned from earlier runs" in comment["body"]
    assert f"${stopped['cost_usd']:.4f}" in comment["body"] and "at least" not in comment["body"]

    github.add_label(7)
    agent, api = agent_step(finish_at=crossing_call + 3, seconds=0.3)
    done = act({"agent": guarded(agent)}, pull())
    assert done.green and len(api.calls) == crossing_call + 3
    assert github.comments[7] == [comment] and "Increase accepted" in comment["body"]


def test_of_two_jobs_that_share_a_home_only_the_runaway_is_stopped(act, github, agent_step, tmp_path):
    learn(github, "Review/cheap")
    learn(github, "Review/costly", cost=1)
    (runaway, runaways_api), (healthy, healthy_api) = agent_step(), agent_step(finish_at=16)

    def meeting(name):
        both = f"[ -e {tmp_path}/cheap ] && [ -e {tmp_path}/costly ]"
        return {"run": f"touch {tmp_path}/{name}; timeout 200 sh -c 'until {both}; do sleep 0.1; done'"}

    agents = {"cheap": runaway, "costly": healthy}
    act({name: guarded(meeting(name), each) for name, each in agents.items()}, pull())

    assert len(runaways_api.calls) < 12 and len(healthy_api.calls) == 16
    judged = {each["series"]: (each["status"], each.get("stopped_by")) for each in github.stored() if "status" in each}
    assert judged == {"Review/cheap": ("fail", "guard"), "Review/costly": ("pass", None)}
    assert len(list((tmp_path / "home/.claude/projects").glob("*/*.jsonl"))) == 2


def test_a_stop_travels_from_a_job_that_can_only_read(act, github, agent_step):
    learn(github, "review")
    agent, _ = agent_step()
    guard = step("guard", mode="guard", series="review", github_token=READ_TOKEN)
    first = job(guard, agent, step(mode="measure", session="auto", github_token=READ_TOKEN) | ALWAYS)
    first["outputs"] = {"run": "${{ steps.gate.outputs.packed-run }}"}
    second = job(step(run="${{ needs.agent.outputs.run }}", series="review"), needs="agent", **ALWAYS)
    done = act({"agent": first, "gate": second}, pull())
    assert not done.green and done.outputs["verdict"].startswith("Stopped by the guard — it reached the stop limit")


def test_the_limit_feeds_the_agents_own_switch(act, github, agent_step):
    github.files[BASE_SHA, "thresholds.yaml"] = "guard: {max_usd: 0.2}\n"
    agent, api = agent_step(build=build_launch)
    agent["run"] += " --max-budget-usd ${{ steps.guard.outputs.limit-usd }}"
    done = act({"agent": guarded(agent)}, pull())
    assert len(api.calls) == 3 and done.outputs["verdict"] == "Stopped by the guard — it reached the cap of $0.20"


def test_a_spent_budget_keeps_the_agent_from_starting(act, github, agent_step):
    github.files[BASE_SHA, "thresholds.yaml"] = "budget: {pull_request_usd: 5}\n"
    earlier = run(6, series="Review/agent", repository=REPOSITORY, pull_request=7, started_at=datetime.now(UTC))
    add(github.history, [earlier])
    agent, api = agent_step()
    done = act({"agent": guarded(agent)}, pull())
    [comment] = github.comments[7]
    assert not done.green and api.calls == [] and "Agent not started" in comment["body"]
