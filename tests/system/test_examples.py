"""The shipped workflow files themselves under act, with stubs for the agents' actions and for `gh`.

act does not apply `permissions`, withhold secrets or mask outputs, so each test passes the token and the secrets that
GitHub would.
"""

import base64
import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from benchmarks.runaway.agents import build_launch
from benchmarks.runaway.api import scripted_api
from tests.support.data import NORMAL, ROOT, ordinary, run
from tests.support.github import (
    BASE_SHA,
    POLICY_TOKEN,
    READ_TOKEN,
    REPOSITORY,
    WRITE_TOKEN,
    commit_trees,
    event,
    git,
    pull,
)
from tests.support.job_logs import SESSION, claude_log
from tests.support.manual import blocks
from tests.support.openapi import Description
from tests.support.past_runs import PastRuns
from tests.support.runner import copy_of_the_action, program
from tests.support.store_contract import add
from tests.system import stub_agent
from tests.system.act import ON_THIS_MACHINE, SETUP_PYTHON, offline_variables
from tests.system.stub_agent import REVIEW

pytestmark = pytest.mark.system
EXAMPLES = ROOT / "examples"
AGENTS = yaml.safe_load((ROOT / "tests/agent_actions.yaml").read_bytes())
SECRETS = dict.fromkeys(("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"), "made-up-key")
POSTED = f"### Review\n\n{REVIEW}\n"
STUB_AGENT = f'"{sys.executable}" -I "{stub_agent.__file__}"'
GH = """
if [ "$*" = "auth setup-git" ]; then
  exec git config --global credential.helper '!f() { echo username=x-access-token; echo "password=$GITHUB_TOKEN"; }; f'
fi
[ "$*" = "pr comment $3 --body-file -" ] && [ "${3##*/}" = 7 ] && [ "$GH_TOKEN" = "$STUB_WRITE_TOKEN" ] || exit 1
cat >"$(mktemp -p "$STUB_REVIEWS")"
"""


def write_action(folder, script, inputs=(), outputs=()):
    step = {"id": "stub", "run": script, "shell": "bash", "env": {"STUB_INPUTS": "${{ toJSON(inputs) }}"}}
    action = {
        "inputs": {name: {"default": ""} for name in inputs},
        "outputs": {name: {"value": f"${{{{ steps.stub.outputs.{name} }}}}"} for name in outputs},
        "runs": {"using": "composite", "steps": [step]},
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "action.yml").write_text(yaml.dump(action), encoding="utf-8")
    return folder


def local_repositories(folder):
    """Everything that the examples name in `uses`."""
    action, platform = copy_of_the_action(folder / "ci-bench"), folder / "platform"
    shutil.copytree(EXAMPLES / "workflows", platform / ".github/workflows")
    find_python = f'echo "python-path={sys.executable}" >>"$GITHUB_OUTPUT"'
    artifact = f'"{folder}/artifacts/${{{{ inputs.name }}}}"'
    upload = f'mkdir -p {artifact} && echo "${{{{ inputs.path }}}}" | xargs cp -t {artifact}'
    download = f'mkdir -p "${{{{ inputs.path }}}}" && find {artifact} -type f | xargs cp -t "${{{{ inputs.path }}}}"'
    publish = f'cp -r "${{{{ inputs.path }}}}" "{folder}/site"'
    cached, cache = f'"{folder}/cache"', '"$HOME/$(echo "${{ inputs.path }}" | cut -c3-)"'
    restore = f"rm -rf {cache}; [ ! -d {cached} ] || {{ mkdir -p {cache} && cp -rT {cached} {cache}; }}"
    save = f"rm -rf {cached}; [ ! -d {cache} ] || mv {cache} {cached}"
    write_action(folder / "caches/restore", restore, ["path"])
    write_action(folder / "caches/save", save, ["path"])
    repositories = {
        "actions/cache@v5": folder / "caches",
        "actions/setup-python@v6": write_action(folder / "python", "true"),
        "actions/upload-artifact@v5": write_action(folder / "upload", upload, ["name", "path"]),
        "actions/download-artifact@v5": write_action(folder / "download", download, ["name", "path"]),
        "actions/upload-pages-artifact@v4": write_action(folder / "pages", publish, ["path"]),
        "actions/deploy-pages@v4": write_action(folder / "deploy", "true"),
        "OWNER/ci-bench@v1": action,
        "ORG/platform@main": platform,
        SETUP_PYTHON: write_action(folder / "setup-python", find_python, outputs=["python-path"]),
    }
    for name, declared in AGENTS.items():
        script = f"{STUB_AGENT} {name}"
        repositories[name] = write_action(folder / name, script, declared["inputs"], declared["outputs"])
    return repositories


def opened(head=REPOSITORY, sender="User"):
    request = pull(7, head, html_url=f"https://github.example.com/{REPOSITORY}/pull/7")
    return event(action="opened", number=7, pull_request=request, sender={"type": sender})


@pytest.fixture
def example(github, cache_folder, tmp_path, monkeypatch):
    """Runs an example in a scratch home, where it sees none of this machine's variables or processes."""
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "run this in a network namespace, as .ci/run does"
    repositories, runs = local_repositories(tmp_path / "repositories"), count(1)
    project, programs = tmp_path / "project", tmp_path / "bin"
    program(programs / "gh", GH)
    project.mkdir()
    monkeypatch.chdir(project)
    commit_trees({"calc.py": "a + b\n"}, {"calc.py": "a - b\n"})
    git("checkout", "--quiet", "made")
    git("remote", "add", "origin", f"{github.url}/{REPOSITORY}.git")

    def run(path, payload, event_name="pull_request", token=WRITE_TOKEN, secrets=SECRETS, **more_variables):
        number = next(runs)
        reviews = tmp_path / f"reviews-{number}"
        reviews.mkdir()
        (tmp_path / "event.json").write_text(json.dumps(payload), encoding="utf-8")
        variables = {
            **offline_variables(github, cache_folder),
            "GITHUB_RUN_ID": number,
            "STUB_REVIEWS": reviews,
            "STUB_WRITE_TOKEN": WRITE_TOKEN,
            **more_variables,
        }
        command = ["unshare", "--pid", "--fork", "--mount-proc", "--kill-child", "act", event_name, "--json"]
        command += ["-W", EXAMPLES / path, "-e", tmp_path / "event.json", *ON_THIS_MACHINE]
        command += [f"--secret={name}={value}" for name, value in {"GITHUB_TOKEN": token, **secrets}.items()]
        command += [f"--local-repository={name}={folder}" for name, folder in repositories.items()]
        command += [f"--env={name}={value}" for name, value in variables.items()]
        environ = {
            "HOME": str(tmp_path / "home"),
            "PATH": f"{programs}:{os.environ['PATH']}",
            "ACT_DISABLE_VERSION_CHECK": "1",
        }
        done = subprocess.run(command, env=environ, capture_output=True, text=True, timeout=600)
        entries = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        log = "\n".join(entry["msg"].strip() for entry in entries) + done.stderr
        print(log)
        assert "Traceback" not in log
        return SimpleNamespace(
            green=done.returncode == 0,
            jobs={entry["jobID"]: entry["jobResult"] for entry in entries if "jobResult" in entry},
            reviews=sorted(path.read_text(encoding="utf-8") for path in reviews.iterdir()),
            log=log,
        )

    return run


def text_of(example):
    return (EXAMPLES / example).read_text(encoding="utf-8")


def set_thresholds(github, text):
    github.files |= {(ref, "thresholds.yaml"): text for ref in (BASE_SHA, "main")}


def saved(github):
    return sorted((run["series"], run["agent"]) for run in github.stored() if run.get("pull_request") == 7)


def test_a_required_check_fails_an_expensive_run_and_the_queue_leaves_its_comment(example, github):
    add(github.history, ordinary(cost=0.02, series="review", repository=REPOSITORY, started_at=None))
    expensive = example("workflows/required-check.yml", opened())
    [comment] = github.comments[7]
    assert expensive.jobs == {"agent": "success", "post": "success", "gate": "failure"}
    assert expensive.reviews == [POSTED] and "ci-bench-accept" in comment["body"]
    assert saved(github) == [("review", "claude-code")]

    github.pulls[7], before = pull(7), dict(comment)
    group = {"head_ref": f"refs/heads/gh-readonly-queue/main/pr-7-{BASE_SHA}", "base_ref": "refs/heads/main"}
    payload = event(merge_group=group | {"head_sha": "c" * 40, "base_sha": BASE_SHA}, sender={"type": "User"})
    queued = example("workflows/required-check.yml", payload, "merge_group")
    assert queued.green and queued.jobs["gate"] == "success" and "No agent ran" in queued.log
    assert queued.reviews == [] and github.comments[7] == [before]


@pytest.mark.parametrize(
    ("payload", "token", "comments"),
    [(opened(head="fork/shop"), READ_TOKEN, 0), (opened(sender="Bot"), WRITE_TOKEN, 1)],
    ids=["fork", "dependabot"],
)
def test_a_required_check_passes_where_there_are_no_secrets(example, github, payload, token, comments):
    done = example("workflows/required-check.yml", payload, token=token, secrets={})
    assert done.green and done.jobs["gate"] == "success" and "No agent ran" in done.log
    assert (done.reviews, github.stored(), len(github.comments.get(7, []))) == ([], [], comments)


def test_the_readmes_workflow_guards_and_gates(example, github, tmp_path):
    workflow, cap = blocks("yaml", "README.md")
    (tmp_path / "review.yml").write_text(workflow, encoding="utf-8")
    set_thresholds(github, cap)
    done = example(tmp_path / "review.yml", opened())
    assert done.green and "stopped at $5.00" in done.log and len(saved(github)) == 1
    assert "Learning — 0 of 10 runs" in github.comments[7][0]["body"]


def test_the_guarded_example_passes_its_limit_on_and_keeps_a_budget(example, github):
    set_thresholds(github, "guard: {max_usd: 2.5}\nbudget: {daily_usd: 0.1}")
    first = example("workflows/guarded.yml", opened())
    assert first.green and "stopped at $2.50" in first.log and saved(github) == [("review", "claude-code")]

    second = example("workflows/guarded.yml", opened())
    assert (second.jobs["agent"], second.jobs["gate"]) == ("failure", "success") and saved(github) == [
        ("review", "claude-code")
    ]
    assert "Agent not started — today's budget of $0.10 is spent" in second.log


def test_a_required_check_counts_a_killed_agents_spend_and_fails(example, github):
    done = example("workflows/required-check.yml", opened(), STUB_IS_KILLED=1)
    assert (done.jobs["agent"], done.jobs["gate"]) == ("failure", "failure")
    assert [run["cost_usd"] for run in github.stored()] == [pytest.approx(0.0739, abs=1e-4)]


def test_two_agents_are_judged_apart_even_if_the_first_gate_fails(example, github):
    set_thresholds(github, "series: {bugs: {metrics: {cost_usd: {max: 0.05}}}}")
    done = example("workflows/two-agents.yml", opened())
    assert not done.green and done.reviews == [f"### Security review\n\n{REVIEW}\n", REVIEW]
    assert saved(github) == [("bugs", "claude-code"), ("security", "codex")] and len(github.comments[7]) == 2
    assert {run["series"]: run["status"] for run in github.stored()} == {"bugs": "fail", "security": "learning"}


@pytest.mark.parametrize(
    ("name", "review", "series", "agent"),
    [
        ("claude.yml", REVIEW, "Review/review", "claude-code"),
        ("gemini.yml", POSTED, "review", "gemini-cli"),
    ],
    ids=["claude", "gemini"],
)
def test_the_review_is_posted_and_its_run_is_saved(example, github, name, review, series, agent):
    done = example(f"workflows/{name}", opened())
    assert done.green and done.reviews == [review] and len(github.comments[7]) == 1
    assert saved(github) == [(series, agent)]


def test_a_forks_run_reaches_the_gate_that_can_comment(example, github):
    program(Path("run-agent.sh"), f"exec {STUB_AGENT} script")
    assert example("workflows/fork-agent.yml", opened(head="fork/shop"), token=READ_TOKEN, secrets={}).green

    github.pulls[7] = pull(7, "fork/shop")
    head = {"head_sha": "a" * 40, "head_branch": "change-7", "head_repository": {"full_name": "fork/shop"}}
    payload = event(workflow_run={"id": 1, "event": "pull_request", "conclusion": "success", **head})
    assert example("workflows/fork-gate.yml", payload, "workflow_run").green
    [comment] = github.comments[7]
    assert "$0.10" in comment["body"] and github.stored() == []


def labelled(label, **more):
    return opened(**more) | {"action": "labeled", "label": {"name": label}}


@pytest.mark.parametrize("name", ["trial", "compare"])
def test_no_fork_and_no_other_label_starts_an_experiment(example, github, name):
    for payload in (labelled(f"ci-bench-{name}", head="fork/shop"), labelled("ci-bench-accept")):
        done = example(f"workflows/{name}.yml", payload)
        assert done.green and set(done.jobs.values()) <= {"skipped"} and github.comments == {}


def test_a_matrix_is_compared_with_its_killed_and_its_missing_run(example, github, tmp_path):
    name = "anthropics/claude-code-action@v1"
    script = f"""
        case $(jq -r '.claude_args + .prompt' <<<"$STUB_INPUTS") in
          *opus*mean*) exit 1 ;;
          *opus*) export STUB_IS_KILLED=1 ;;
        esac
        echo 'add = lambda a, b: a + b; mean = lambda numbers: exit(1)' >calc.py
        {STUB_AGENT} {name}
    """
    write_action(tmp_path / "repositories" / name, script, AGENTS[name]["inputs"], AGENTS[name]["outputs"])
    done = example("workflows/compare.yml", labelled("ci-bench-compare"))
    [comment] = (each["body"] for each in github.comments[7])
    assert (
        done.green
        and "2 runs before the change with 2 after it, on 2 shared tasks" in comment
        and github.stored() == []
    )
    assert "50% passed before, 0% after" in comment and "their cost is unknown: 1 run after" in comment


@pytest.mark.parametrize(("max_usd", "tasks", "result"), [(20, 2, "failure"), (0.45, 1, "success")])
def test_a_trial_is_compared_after_it_fails_or_spends_its_budget(example, github, tmp_path, max_usd, tasks, result):
    """The pull request's CLAUDE.md triples the cost."""
    files = {"trial.yaml": text_of("trial.yaml"), "calc.py": ""}
    commit_trees(files, files | {"CLAUDE.md": "Be thorough."})
    git("reset", "--quiet", "--hard", "made")
    for installer in ("pip", "npm"):
        program(tmp_path / "bin" / installer, "true")
    program(tmp_path / "bin/ci-bench", f'PYTHONPATH="{ROOT}" exec "{sys.executable}" -m ci_bench "$@"')
    program(tmp_path / "bin/python", f'exec "{sys.executable}" "$@"')
    claude = f"""
        [ "$ANTHROPIC_API_KEY" ] || exit 1
        echo 'add = lambda a, b: a + b; mean = lambda numbers: 3' >calc.py
        for _ in $(if [ -f CLAUDE.md ]; then seq 3; else seq 1; fi); do {STUB_AGENT} script; done
    """
    program(tmp_path / "bin/claude", claude)
    workflow = tmp_path / "trial.yml"
    workflow.write_text(text_of("workflows/trial.yml").replace("max-usd 20", f"max-usd {max_usd}"), encoding="utf-8")

    done = example(workflow, labelled("ci-bench-trial"))
    [comment] = (each["body"] for each in github.comments[7])
    assert done.jobs == {"trial": "success", "compare": result}
    assert f"on {tasks} shared task" in comment and "200% more" in comment and "100% after" in comment


def test_an_import_goes_on_where_it_stopped_and_the_first_check_has_its_baseline(example, github, tmp_path):
    program(tmp_path / "bin/pip", '[ "$*" = "install ci-bench @ git+https://github.com/OWNER/ci-bench@v1" ]')
    program(tmp_path / "bin/ci-bench", f'PYTHONPATH="{ROOT}" exec "{sys.executable}" -m ci_bench "$@"')
    past = PastRuns(github, limit=100)
    past.workflow(text_of("workflows/claude.yml"))
    for number in range(12):
        past.run({"review": claude_log(0.02 + number / 10_000)}, pull_request=100 + number)

    first = example("workflows/import.yml", event(), "workflow_dispatch")
    assert not first.green and "run the same command again after" in first.log and 0 < len(github.stored()) < 12
    past.new_hour()
    second = example("workflows/import.yml", event(), "workflow_dispatch")
    assert second.green and "Continuing with" in second.log and "Imported 12 runs" in second.log
    assert not example("workflows/claude.yml", opened()).green
    assert [run["status"] for run in github.stored() if run["pull_request"] == 7] == ["fail"]


def test_import_asks_and_is_answered_as_githubs_description_says(github, cache_folder, cli, monkeypatch):
    github.description = Description(cache_folder / "npm/node_modules/@octokit/openapi/generated/api.github.com.json")
    past = PastRuns(github)
    past.point_at(monkeypatch)
    past.workflow(text_of("workflows/claude.yml"))
    past.run({"review": claude_log(1, SESSION)}, pull_request=3, artifacts={"session": {"a.json": NORMAL.read_bytes()}})
    past.run({"review": claude_log(2)}, event="pull_request", head_branch="unknown")
    past.run({"review": claude_log(3)}, event="merge_group", head_branch=f"gh-readonly-queue/main/pr-3-{BASE_SHA}")
    past.run({"review": claude_log(4)}, head_branch="v1", artifacts={"session": None})
    past.tags.add("v1")
    assert cli("import", "--json").json["added"] == 5
    assert cli("import", "--json", "--workflow", "Review").json["already_stored"] == 5
    assert github.description.violations == []
    assert {"actions/download-artifact", "actions/download-job-logs-for-workflow-run", "git/get-ref"} <= (
        github.description.operations
    )


def test_last_months_spend_becomes_an_issue(example, github, cache_folder, tmp_path):
    program(tmp_path / "bin/pip", "true")
    program(tmp_path / "bin/ci-bench", f'PYTHONPATH="{ROOT}" exec "{sys.executable}" -m ci_bench "$@"')
    github.description = Description(cache_folder / "npm/node_modules/@octokit/openapi/generated/api.github.com.json")
    last_month = datetime.now(UTC).replace(day=1) - timedelta(days=1)
    add(github.history, [run(12.5, series='say "$(hi)"', repository=REPOSITORY, started_at=last_month)])
    now = datetime.now(UTC)
    add(
        github.history,
        [run(5 + n % 4, str(n), series=f"job {n % 4}", outcome="error", started_at=now) for n in range(12)],
    )
    assert example("workflows/monthly-spend.yml", event(), "workflow_dispatch").green
    [issue] = github.issues
    assert issue["title"] == f"Agent spend, {last_month:%B %Y}: $12.50 on 1 run"
    assert '| `acme/shop` | `say "$(hi)"` | 1 | $12.50 |' in issue["body"] and github.description.violations == []
    assert re.findall(r"### \d\. Unfinished runs in `job (\d)`", issue["body"]) == ["3", "2", "1"]


class TestTheOrganisationsRecipe:
    """Only POLICY_TOKEN can read ORG/platform. The policy's amounts are scaled down, so that they are soon spent."""

    SECRETS = SECRETS | {"POLICY_TOKEN": POLICY_TOKEN}

    @pytest.fixture(autouse=True)
    def organisation(self, example, github, tmp_path):
        policy = text_of("organisation/policy.yaml").replace("{max: 5}", "{max: 0.2}")
        github.add_policy("ORG/platform/policy.yaml@main", policy.replace("request_usd: 25", "request_usd: 0.25"))
        github.add_policy("ORG/platform/.github/workflows/reusable.yml@main", text_of("workflows/reusable.yml"))
        set_thresholds(github, text_of("organisation/thresholds.yaml"))
        shutil.copy(EXAMPLES / "organisation/thresholds.yaml", ".")
        program(tmp_path / "bin/pip", '[ -z "$CI_BENCH_BASELINE_TOKEN" ]')
        program(tmp_path / "bin/ci-bench", f'PYTHONPATH="{ROOT}" exec "{sys.executable}" -m ci_bench "$@"')

    @pytest.fixture
    def runaway(self, cache_folder, tmp_path):
        """The review for bugs is a real Claude Code that does not stop. Gives the API that counts its calls."""
        name = "anthropics/claude-code-action@v1"
        with scripted_api(seconds=0.5, finish_at=40) as api:
            launch = build_launch("claude", "RUNAWAY", api.url, tmp_path / "home")
            command = shlex.join(["env", *map("=".join, launch.environ.items()), *launch.command])
            script = f"""
                env >>"{tmp_path}/agent-environ"
                case "$STUB_INPUTS" in
                  *"for bugs"*) PATH={cache_folder}/agents/node_modules/.bin:$PATH {command} >/dev/null ;;
                  *) {STUB_AGENT} {name} ;;
                esac
            """
            write_action(tmp_path / "repositories" / name, script, AGENTS[name]["inputs"], AGENTS[name]["outputs"])
            yield api

    @pytest.fixture
    def one_caller(self, tmp_path):
        path = tmp_path / "caller.yml"
        path.write_text(text_of("organisation/caller.yml").partition("  security:")[0], encoding="utf-8")
        return path

    def test_from_the_import_to_the_monthly_report(self, example, github, runaway, one_caller, tmp_path):
        # `github.workflow` is the calling workflow's name on GitHub, and the called one's under act.
        past, bugs, security = PastRuns(github), "Agent review/bugs", "Agent review/security"
        past.workflow(text_of("organisation/caller.yml").replace("name: Review", "name: Agent review"))
        last_month = datetime.now(UTC).replace(day=1, hour=0, microsecond=0) - timedelta(days=1)
        for number in range(10):
            logs = {"security / agent": claude_log(0.1 + number / 1000)}
            past.run(logs, pull_request=100 + number, at=last_month + timedelta(hours=number))
        assert example("workflows/import.yml", event(), "workflow_dispatch", secrets=self.SECRETS).green
        assert [run["series"] for run in github.stored()] == [security] * 10

        first = example("organisation/caller.yml", opened(), secrets=self.SECRETS)
        failed = [(run["series"], run["stopped_by"]) for run in github.stored() if run.get("status") == "fail"]
        assert failed == [(bugs, "guard")] and saved(github) == [(bugs, "claude-code"), (security, "claude-code")]
        assert not first.green and first.reviews == [POSTED] and len(runaway.calls) < 12
        assert "learned from 10 runs" in first.log

        calls = len(runaway.calls)
        second = example(one_caller, opened(), secrets=self.SECRETS)
        assert second.jobs["gate"] == "failure" and len(runaway.calls) == calls
        assert sum("Agent not started" in each["body"] for each in github.comments[7]) == 1

        assert example("workflows/monthly-spend.yml", event(), "workflow_dispatch", secrets=self.SECRETS).green
        assert "10 runs" in github.issues[0]["title"] and "$500" in github.issues[0]["body"]
        assert example("workflows/report.yml", event(), "workflow_dispatch", secrets=self.SECRETS).green
        assert security in (tmp_path / "repositories/site/index.html").read_text(encoding="utf-8")

        assert POLICY_TOKEN not in (tmp_path / "agent-environ").read_text(encoding="utf-8")
        logins = (POLICY_TOKEN, base64.b64encode(f"x-access-token:{POLICY_TOKEN}".encode()).decode())
        paths = {each.path for each in github.requests if any(login in str(each.headers) for login in logins)}
        assert paths == set(github.elsewhere)

    def test_a_spent_monthly_budget_starts_no_agent_and_blocks_no_merge(self, example, github, one_caller):
        add(github.history, [run(500, series="other", repository=REPOSITORY, started_at=datetime.now(UTC))])
        done = example(one_caller, opened(), secrets=self.SECRETS)
        assert (done.jobs["agent"], done.jobs["gate"], saved(github)) == ("failure", "success", [])
        assert "this month's budget of $500" in github.comments[7][0]["body"]

    def test_without_the_token_a_run_is_red_and_a_fork_is_green(self, example, github, one_caller):
        done = example(one_caller, opened(), secrets=SECRETS)
        assert (done.jobs["agent"], done.jobs["gate"]) == ("success", "failure") and "`baseline-token`" in done.log

        github.changed[7] = ["CLAUDE.md"]
        fork = example(one_caller, opened(head="fork/shop"), token=READ_TOKEN, secrets={})
        assert fork.green and fork.jobs["gate"] == "success"
