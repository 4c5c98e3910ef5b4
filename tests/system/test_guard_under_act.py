"""`mode: guard`, a real Claude Code and the check, as the steps of a job under act."""

import shlex
import socket
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest

from benchmarks.runaway.agents import build_launch
from benchmarks.runaway.api import scripted_api
from benchmarks.runaway.trial import AGENTS
from tests.support.data import recent, run
from tests.support.github import BASE_SHA, READ_TOKEN, REPOSITORY, pull
from tests.support.store_contract import add
from tests.system.act import job, step

pytestmark = pytest.mark.system
ALWAYS = {"if": "${{ !cancelled() }}"}


@pytest.fixture
def claude(tmp_path):
    """Gives a step that runs Claude Code, and the API that counts its calls."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this in a network namespace, as .ci/run does"
    with ExitStack() as apis:

        def start(finish_at=40, options="", seconds=1):
            api = apis.enter_context(scripted_api(seconds=seconds, finish_at=finish_at))
            launch = build_launch("claude", "RUNAWAY", api.url, tmp_path / "home")
            command = f'PATH={AGENTS}:$PATH {shlex.join(launch.command)} {options} >"$RUNNER_TEMP/out.json"'
            return {"run": command, "env": launch.environ}, api

        yield start


def learn(github, series, cost=0.05):
    add(github.history, recent(cost=cost, series=series, repository=REPOSITORY))


def test_a_runaway_is_stopped_and_one_comment_says_why(act, github, claude):
    learn(github, "Review/agent")
    agent, api = claude()
    done = act({"agent": job(step("guard", mode="guard"), agent, step(session="auto") | ALWAYS)}, pull())

    [comment], stopped = github.comments[7], github.stored()[-1]
    crossing_call = int(stopped["guard_stop"]["limit"] / 0.06) + 1
    assert not done.green and crossing_call <= len(api.calls) <= crossing_call + 2 < 12
    assert "Stopped by the guard" in comment["body"] and "learned from this job's earlier runs" in comment["body"]
    assert f"${stopped['cost_usd']:.4f}" in comment["body"] and "at least" not in comment["body"]

    github.add_label(7)
    agent, api = claude(finish_at=crossing_call + 3, seconds=0.3)
    done = act({"agent": job(step("guard", mode="guard"), agent, step(session="auto") | ALWAYS)}, pull())
    assert done.green and len(api.calls) == crossing_call + 3
    assert github.comments[7] == [comment] and "Increase accepted" in comment["body"]


def test_of_two_jobs_that_share_a_home_only_the_runaway_is_stopped(act, github, claude, tmp_path):
    learn(github, "Review/cheap")
    learn(github, "Review/costly", cost=1)
    (runaway, runaways_api), (healthy, healthy_api) = claude(), claude(finish_at=16)

    def meeting(name):
        both = f"[ -e {tmp_path}/cheap ] && [ -e {tmp_path}/costly ]"
        return {"run": f"touch {tmp_path}/{name}; timeout 200 sh -c 'until {both}; do sleep 0.1; done'"}

    check = step(session="${{ runner.temp }}/out.json") | ALWAYS
    agents = {"cheap": runaway, "costly": healthy}
    act({name: job(step("guard", mode="guard"), meeting(name), each, check) for name, each in agents.items()}, pull())

    assert len(runaways_api.calls) < 12 and len(healthy_api.calls) == 16
    judged = {each["series"]: (each["status"], each.get("stopped_by")) for each in github.stored() if "status" in each}
    assert judged == {"Review/cheap": ("fail", "guard"), "Review/costly": ("pass", None)}
    assert len(list((tmp_path / "home/.claude/projects").glob("*/*.jsonl"))) == 2


def test_a_stop_travels_from_a_job_that_can_only_read(act, github, claude):
    learn(github, "review")
    agent, _ = claude()
    guard = step("guard", mode="guard", series="review", github_token=READ_TOKEN)
    first = job(guard, agent, step(mode="measure", session="auto", github_token=READ_TOKEN) | ALWAYS)
    first["outputs"] = {"run": "${{ steps.gate.outputs.packed-run }}"}
    second = job(step(run="${{ needs.agent.outputs.run }}", series="review"), needs="agent", **ALWAYS)
    done = act({"agent": first, "gate": second}, pull())
    assert not done.green and done.outputs["verdict"].startswith("Stopped by the guard — it reached the limit")


def test_the_limit_feeds_the_agents_own_switch(act, github, claude):
    github.files[BASE_SHA, "thresholds.yaml"] = "guard: {max_usd: 0.2}\n"
    agent, api = claude(options="--max-budget-usd ${{ steps.guard.outputs.limit-usd }} || true")
    agent["run"] = agent["run"].replace(' >"$RUNNER_TEMP/out.json"', "")
    done = act({"agent": job(step("guard", mode="guard"), agent, step(session="auto") | ALWAYS)}, pull())
    assert len(api.calls) == 4 and done.outputs["verdict"] == "Stopped by the guard — it reached the cap of $0.2000"


def test_a_spent_budget_keeps_the_agent_from_starting(act, github, claude):
    github.files[BASE_SHA, "thresholds.yaml"] = "budget: {pull_request_usd: 5}\n"
    earlier = run(6, series="Review/agent", repository=REPOSITORY, pull_request=7, started_at=datetime.now(UTC))
    add(github.history, [earlier])
    agent, api = claude()
    done = act({"agent": job(step("guard", mode="guard"), agent, step(session="auto") | ALWAYS)}, pull())
    [comment] = github.comments[7]
    assert not done.green and api.calls == [] and "Agent not started" in comment["body"]
