"""The shipped examples: the names and permissions in the workflows, and their shell scripts in a real shell."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support.data import ACTION, LOOPING, NORMAL, ROOT, ordinary, read_lines, write_lines
from tests.support.github import commit_trees, git
from tests.support.runner import program

EXAMPLES = ROOT / "examples"
GATE = "OWNER/ci-bench@v1"
AGENTS = yaml.safe_load((ROOT / "tests/agent_actions.yaml").read_bytes())
WORKFLOWS = {path.name: yaml.safe_load(path.read_bytes()) for path in sorted(EXAMPLES.glob("workflows/*.yml"))}
JOBS = {f"{name}:{id}": job for name, workflow in WORKFLOWS.items() for id, job in workflow["jobs"].items()}
EXPERIMENTS = ("trial.yml", "compare.yml")  # they post no review, and save no run
needs_a_shell = pytest.mark.skipif(os.name == "nt", reason="the examples are for Linux runners")


def steps_using(job, *actions):
    return [step for step in job["steps"] if step.get("uses") in actions]


def jobs_using(*actions):
    return [name for name, job in JOBS.items() if steps_using(job, *actions)]


def reviews_using(*actions):
    return [name for name in jobs_using(*actions) if not name.startswith(EXPERIMENTS)]


def test_the_table_lists_every_example():
    listed = re.findall(r"(?m)^\| \[(.*?)\]", (EXAMPLES / "README.md").read_text(encoding="utf-8"))
    files = [path.relative_to(EXAMPLES).as_posix() for path in EXAMPLES.rglob("*.*")]
    assert sorted([*listed, "README.md"]) == sorted(files)


def test_every_agents_action_is_one_whose_names_are_known():
    used = {step["uses"] for job in JOBS.values() for step in job["steps"] if "uses" in step}
    assert {action for action in used if not action.startswith("actions/")} == {GATE, *AGENTS}


@pytest.mark.parametrize("name", jobs_using(GATE, *AGENTS))
def test_inputs_and_outputs_exist(name):
    job, declared = JOBS[name], {GATE: ACTION, **AGENTS}
    for step in steps_using(job, *declared):
        outputs = re.findall(rf"steps\.{step.get('id')}\.outputs\.([\w-]+)", json.dumps(job))
        assert set(step["with"]) <= set(declared[step["uses"]]["inputs"])
        assert set(outputs) <= set(declared[step["uses"]]["outputs"])


@pytest.mark.parametrize("name", jobs_using(*AGENTS))
def test_each_agent_is_measured_even_if_it_fails_times_out_or_is_cancelled(name):
    job = JOBS[name]
    steps = [step for step in steps_using(job, GATE, *AGENTS) if step["with"].get("mode") != "guard"]
    assert "timeout-minutes" not in job
    for agent, gate in zip(steps[::2], steps[1::2], strict=True):
        assert "timeout-minutes" in agent and "codex-home" not in agent["with"]
        assert (gate["uses"], gate["if"], gate["with"]["session"]) == (GATE, "${{ always() }}", "auto")


@pytest.mark.parametrize("name", jobs_using(*AGENTS))
def test_no_agent_starts_without_its_key(name):
    for agent in steps_using(JOBS[name], *AGENTS):
        conditions = JOBS[name].get("if", "") + agent.get("if", "")
        assert "head.repo.full_name == github.repository && github.event.sender.type != 'Bot'" in conditions


@pytest.mark.parametrize("name", reviews_using(*AGENTS))
def test_the_review_is_posted_by_a_job_that_may(name):
    jobs = WORKFLOWS[name.partition(":")[0]]["jobs"].values()
    [posting] = [job for job in jobs if "gh pr comment" in json.dumps(job)]
    assert posting["permissions"]["pull-requests"] == "write"
    if posting is not JOBS[name]:
        assert set(JOBS[name]["permissions"].values()) == {"read"}


@pytest.mark.parametrize("name", reviews_using("anthropics/claude-code-action@v1"))
def test_claude_may_run_the_commands_that_its_prompt_names(name):
    [agent] = steps_using(JOBS[name], "anthropics/claude-code-action@v1")
    arguments = shlex.split(agent["with"]["claude_args"])
    allowed = arguments[arguments.index("--allowedTools") + 1].split(",")
    commands = re.findall(r"`(.*?)`", agent["with"]["prompt"])
    assert commands and {f"Bash({command}:*)" for command in commands} <= set(allowed)


@pytest.mark.parametrize("name", jobs_using(GATE))
def test_a_gate_may_save_and_comment(name):
    modes = {step["with"].get("mode", "check") for step in steps_using(JOBS[name], GATE)}
    needed = {
        "check": {"contents": "write", "pull-requests": "write"},
        "estimate": {"contents": "write", "pull-requests": "write"},
        "compare": {"contents": "read", "pull-requests": "write"},
        "measure": {"contents": "read"},
        "guard": {"contents": "read", "pull-requests": "read"},
    }
    assert all(needed[mode].items() <= JOBS[name]["permissions"].items() for mode in modes)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_only_its_own_label_starts_a_paid_experiment_and_nothing_cancels_it(name):
    workflow = WORKFLOWS[name]
    paid, compare = workflow["jobs"].values()
    assert workflow[True] == {"pull_request": {"types": ["labeled"]}} and "concurrency" not in str(workflow)
    assert paid["if"].split(" && ")[:2] == [
        f"github.event.label.name == 'ci-bench-{Path(name).stem}'",
        "github.event.pull_request.head.repo.full_name == github.repository",
    ]
    assert set(paid["permissions"].values()) == {"read"}
    assert "secrets." not in json.dumps(compare) and not steps_using(compare, "actions/checkout@v6")


def test_a_required_gate_is_never_skipped():
    workflow = WORKFLOWS["required-check.yml"]
    gate = workflow["jobs"]["gate"]
    assert workflow[True] == {"pull_request": None, "merge_group": None}  # YAML reads the key `on` as true
    assert gate["if"] == "${{ always() }}"
    assert gate["steps"][-1]["if"] == "${{ needs.agent.result != 'success' }}" and "exit 1" in gate["steps"][-1]["run"]


@pytest.mark.parametrize("name", [name for name in reviews_using(GATE) if "needs" in JOBS[name]])
def test_a_gate_saves_a_cancelled_jobs_spend_unless_that_job_never_began(name):
    [gate] = steps_using(JOBS[name], GATE)
    assert JOBS[name]["if"] == "${{ always() }}"
    assert gate["if"] == "${{ needs.agent.result != 'cancelled' || needs.agent.outputs.run != '' }}"


def test_the_reusable_check_is_red_after_a_cancellation_even_if_the_guard_refused():
    assert JOBS["reusable.yml:gate"]["steps"][-1]["if"].startswith("${{ needs.agent.result == 'cancelled' || ")


def test_a_forks_gate_skips_a_run_that_was_cancelled_before_it_began():
    download, _, gate = JOBS["fork-gate.yml:gate"]["steps"]
    assert download["continue-on-error"] == "${{ github.event.workflow_run.conclusion == 'cancelled' }}"
    assert gate["if"] == f"${{{{ steps.{download['id']}.outcome == 'success' }}}}"


@pytest.mark.parametrize("name", jobs_using("openai/codex-action@v1"))
def test_codex_runs_on_a_system_that_its_action_supports(name):
    assert JOBS[name]["runs-on"] == "ubuntu-24.04"


def test_a_caller_gives_the_reusable_workflow_what_it_needs():
    called = WORKFLOWS["reusable.yml"]
    declared = called[True]["workflow_call"]
    callers = yaml.safe_load((EXAMPLES / "organisation/caller.yml").read_bytes())["jobs"]
    needed = {scope for job in called["jobs"].values() for scope in job["permissions"]}
    assert len(callers["bugs"]) == 3
    for caller in callers.values():
        assert caller["permissions"] == dict.fromkeys(needed, "write")
        assert set(caller["secrets"]) == set(declared["secrets"])
        assert set(caller.get("with", ())) <= set(declared["inputs"])


@needs_a_shell
def test_a_forks_artifact_sets_one_bounded_output(tmp_path):
    [script] = [step["run"] for step in JOBS["fork-gate.yml:gate"]["steps"] if "run" in step]
    (tmp_path / "measured").mkdir()
    (tmp_path / "measured/packed-run.txt").write_bytes(b"1f8b\nother=$(exit 1)\x00\xff\n" + b"0" * 1_000_000)
    environ = {"PATH": os.environ["PATH"], "RUNNER_TEMP": str(tmp_path), "GITHUB_OUTPUT": "output"}
    subprocess.run(["bash", "-e", "-c", script], env=environ, check=True)
    assert re.fullmatch(r"run=1f8bee10{100000,120000}\n", Path("output").read_text(encoding="utf-8"))


class GitLab:
    """Runs the example's script as a runner does: in one shell, which stops at the first command that fails."""

    def __init__(self, folder):
        self.folder, self.history = folder, folder / "history.jsonl"
        self.agent_log, self.checkout = folder / "agent.log", folder / "checkout"
        program(folder / "pip", "true")
        program(folder / "ci-bench", f'PYTHONPATH="{ROOT}" exec "{sys.executable}" -m ci_bench "$@"')
        write_lines(self.history, ordinary(cost=0.09, series="review", repository="team/shop", started_at=None))

    def open_merge_request(self, source, target):
        """Both are trees. The target branch gets its own only after the source branch has left it and been cloned."""
        start, self.head = commit_trees({"README.md": "shop"}, source)
        git("clone", "--quiet", "--no-local", "--branch", "made", ".", self.checkout)
        git("branch", "release/1", *commit_trees(target, onto=start))

    def pipeline(self, session, **variables):
        program(self.checkout / "run-agent.sh", f'env >"{self.agent_log}"; cat "{session}"; exit 1')
        script = yaml.safe_load((EXAMPLES / "gitlab-ci.yml").read_bytes())["review"]["script"]
        environ = {
            "PATH": f"{self.folder}:{os.environ['PATH']}",
            "CI_BENCH_BASELINE": str(self.history),
            "CI_COMMIT_SHA": self.head,
            "CI_PIPELINE_URL": "https://gitlab.example.com/team/shop/-/pipelines/1",
            "CI_MERGE_REQUEST_IID": "7",
            "CI_MERGE_REQUEST_PROJECT_ID": "1",
            "CI_MERGE_REQUEST_PROJECT_PATH": "team/shop",
            "CI_MERGE_REQUEST_SOURCE_PROJECT_ID": "1",
            "CI_MERGE_REQUEST_TARGET_BRANCH_NAME": "release/1",
            **variables,
        }
        environ = {name: value for name, value in environ.items() if value is not None}
        command = ["sh", "-e", "-c", "\n".join(script)]
        return subprocess.run(command, cwd=self.checkout, env=environ, capture_output=True, encoding="utf-8")

    def saved(self):
        return [run for run in read_lines(self.history) if run.get("pull_request") == 7]


@needs_a_shell
class TestGitLab:
    @pytest.fixture
    def gitlab(self, tmp_path):
        return GitLab(tmp_path)

    def test_a_run_is_judged_and_saved_and_the_diff_is_priced(self, gitlab):
        gitlab.open_merge_request({"CLAUDE.md": "a" * 4000}, {"README.md": "shop"})
        done = gitlab.pipeline(NORMAL)
        assert done.returncode == 0 and "1,000 tokens" in done.stdout, done
        assert [(run["series"], run["repository"]) for run in gitlab.saved()] == [("review", "team/shop")]
        assert (gitlab.checkout / "ci-bench.xml").exists()
        assert "CI_BENCH_BASELINE" not in gitlab.agent_log.read_text(encoding="utf-8")

    def test_without_a_history_it_stops_before_the_agent(self, gitlab):
        gitlab.open_merge_request({}, {})
        done = gitlab.pipeline(NORMAL, CI_BENCH_BASELINE=None)
        assert done.returncode == 2 and "CI_BENCH_BASELINE" in done.stderr and "Protect variable" in done.stderr
        assert not gitlab.agent_log.exists()

    def test_the_target_branchs_newest_thresholds_apply(self, gitlab):
        loose, capped = "metrics: {cost_usd: null}", "metrics: {cost_usd: {max: 0.05}}"
        gitlab.open_merge_request({"thresholds.yaml": loose}, {"thresholds.yaml": capped})
        done = gitlab.pipeline(NORMAL)
        assert done.returncode == 1 and "$0.05" in done.stdout, done

    def test_only_the_exact_label_accepts(self, gitlab):
        gitlab.open_merge_request({}, {})
        assert gitlab.pipeline(LOOPING, CI_MERGE_REQUEST_LABELS="no ci-bench-accept,ci-bench-accepted").returncode == 1
        for labels in ("ci-bench-accept", "bug,ci-bench-accept,needs review"):
            done = gitlab.pipeline(LOOPING, CI_MERGE_REQUEST_LABELS=labels)
            assert done.returncode == 0 and "Increase accepted" in done.stdout, done

    def test_a_forks_run_is_judged_but_not_saved(self, gitlab):
        gitlab.open_merge_request({}, {})
        assert gitlab.pipeline(LOOPING, CI_MERGE_REQUEST_SOURCE_PROJECT_ID="2").returncode == 1
        assert gitlab.saved() == []
