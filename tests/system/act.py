"""Runs a workflow that uses action.yml under act, as an ordinary user."""

import json
import os
import re
import subprocess
import sys
from itertools import count
from types import SimpleNamespace

import pytest
import yaml

from benchmarks.runaway.user import as_user, give_to_user
from tests.support.data import ACTION
from tests.support.github import REPOSITORY, WRITE_TOKEN, commit_all, event, git
from tests.support.openapi import Description
from tests.support.runner import copy_of_the_action

[SETUP_PYTHON] = [step["uses"] for step in ACTION["runs"]["steps"] if "setup-python" in step.get("uses", "")]
WORKFLOW = ".github/workflows/review.yml"
ON_THIS_MACHINE = [
    *("-P", "ubuntu-latest=-self-hosted", "-P", "ubuntu-24.04=-self-hosted"),
    *("--action-offline-mode", "--no-cache-server", "--container-daemon-socket=-"),
]
# A guard in the workflow can then reach no other test's process. The shell stays, to reap orphans.
OWN_PROCESS_IDS = ["unshare", "--pid", "--kill-child", "--mount-proc", "bash", "-c", '"$@"; exit', "_"]
SHOW = {
    "if": "always()",
    "run": 'echo "OUTPUTS $(echo "$OUTPUTS" | tr -d "\\n")"\n'
    'test -z "$(git status --porcelain)" && echo CHECKOUT IS CLEAN',
    "env": {"OUTPUTS": "${{ toJSON(steps.gate.outputs) }}"},
}


def step(id="gate", **inputs):
    return {
        "id": id,
        "uses": "OWNER/ci-bench@v1",
        "with": {name.replace("_", "-"): str(value) for name, value in inputs.items()},
    }


def job(*steps, **more):
    return {"runs-on": "ubuntu-latest", "steps": [{"uses": "actions/checkout@v6"}, *steps, SHOW], **more}


def offline_variables(github, cache_folder):
    """They point the Action at the downloaded wheels, and at the stand-in for GitHub."""
    return {
        "PIP_NO_INDEX": 1,
        "PIP_FIND_LINKS": cache_folder / "wheels",
        "GITHUB_API_URL": f"{github.url}/api/v3",
        "GITHUB_SERVER_URL": github.url,
        "GITHUB_REPOSITORY": REPOSITORY,
    }


@pytest.fixture
def act(github, cache_folder, tmp_path):
    project, stub, runs = tmp_path / "project", tmp_path / "setup-python", count(1)
    action = copy_of_the_action(tmp_path / "action")
    stub.mkdir()  # the real one downloads Python
    script = 'echo SETUP-PYTHON RAN; [ -z "$SETUP_PYTHON_EXITS" ] || exit "$SETUP_PYTHON_EXITS"\n'
    script += f'echo "path={sys.executable}" >>"$GITHUB_OUTPUT"'
    composite = {"using": "composite", "steps": [{"id": "stub", "run": script, "shell": "sh"}]}
    (stub / "action.yml").write_text(
        yaml.dump({"outputs": {"python-path": {"value": "${{ steps.stub.outputs.path }}"}}, "runs": composite}),
        encoding="utf-8",
    )
    project.mkdir()
    for module in ("venv", "yaml", "json"):
        (project / f"{module}.py").write_text("raise SystemExit('imported from the checkout')", encoding="utf-8")
    (project / ".gitignore").write_text("gemini-artifacts/\n", encoding="utf-8")
    commit_all(project)
    git("-C", project, "remote", "add", "origin", f"http://x:revoked@127.0.0.1:1/{REPOSITORY}.git")
    github.description = Description(cache_folder / "npm/node_modules/@octokit/openapi/generated/api.github.com.json")

    def run(jobs, request, token=WRITE_TOKEN):
        (tmp_path / "workflow.yml").write_text(
            yaml.dump({"name": "Review", "on": "pull_request", "jobs": jobs}), encoding="utf-8"
        )
        (tmp_path / "event.json").write_text(
            json.dumps(event(number=request["number"], pull_request=request)), encoding="utf-8"
        )
        variables = {
            **offline_variables(github, cache_folder),
            "GITHUB_RUN_ID": next(runs),
            "GITHUB_WORKFLOW_REF": f"{REPOSITORY}/{WORKFLOW}@refs/pull/{request['number']}/merge",
        }
        command = [
            "act",
            "pull_request",
            "-W",
            tmp_path / "workflow.yml",
            "-e",
            tmp_path / "event.json",
            "--json",
        ]
        command += ON_THIS_MACHINE
        command += [
            f"--secret=GITHUB_TOKEN={token}",
            f"--local-repository={SETUP_PYTHON}={stub}",
            f"--local-repository=OWNER/ci-bench@v1={action}",
        ]
        command += [f"--env={name}={value}" for name, value in variables.items()]
        environ = {"HOME": str(tmp_path / "home"), "PATH": os.environ["PATH"], "ACT_DISABLE_VERSION_CHECK": "1"}
        give_to_user(tmp_path / "home")
        command = [*OWN_PROCESS_IDS, *as_user(command, tmp_path, cache_folder)]
        done = subprocess.run(command, cwd=project, env=environ, capture_output=True, text=True, timeout=600)
        entries = [json.loads(line) for line in done.stdout.splitlines() if line.startswith("{")]
        log = "\n".join(entry["msg"].strip() for entry in entries) + done.stderr
        assert "\nCHECKOUT IS CLEAN" in log and "Traceback" not in log, log
        assert github.description.violations == []
        outputs = json.loads(re.findall(r"(?m)^OUTPUTS (.*)", log)[-1])
        summary = "".join(entry["content"] for entry in entries if entry.get("command") == "summary")
        return SimpleNamespace(green=done.returncode == 0, outputs=outputs, summary=summary, log=log)

    return run
