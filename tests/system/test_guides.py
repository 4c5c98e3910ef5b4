"""The manual's commands that start an agent, with the real Claude Code. tests/test_docs.py runs the others."""

import json
import re

import pytest

from benchmarks.runaway.trial import Trial, run
from tests.support.manual import blocks, commands
from tests.system.test_trial import OPUS, SONNET, TASKS

pytestmark = pytest.mark.system
REPOSITORY = "git init -q && git add . && git -c user.name=A -c user.email=a@example.com commit -q --allow-empty -m A"


def documented(page, name):
    [found] = [(line, output) for line, output in commands(page) if line.startswith(f"ci-bench {name} ")]
    return found


@pytest.fixture
def shell(tmp_path):
    def start(line, files=(), **options):
        for name, text in dict(files).items():
            (tmp_path / "work" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "work" / name).write_text(text, encoding="utf-8")
        script = Trial("claude", f"{REPOSITORY}\n{line}", command="echo {n} >>done", **options)
        return run(script, tmp_path / "work", tmp_path / "agents-home")

    (tmp_path / "work").mkdir()
    return start


def test_the_guard_stops_the_agent_as_the_guide_shows(shell):
    line, output = documented("docs/guides/stop-runaways.md", "guard")
    done = shell(line, seconds=1)

    shown, printed = (re.sub(r"used \$[\d.]+", "used", text) for text in (output, done.stderr))  # the overshoot varies
    assert done.status == 1 and printed.endswith(shown), done


def test_the_readme_shows_a_real_trial(shell):
    line, output = documented("README.md", "trial")
    [example] = blocks("yaml", "docs/guides/test-a-change.md")
    tasks = [
        {"name": name, "prompt": f"{SONNET} needs {one} calls, {OPUS} needs {other} calls", "check": "ls done"}
        for name, (one, other) in TASKS.items()
    ]
    done = shell(
        line, {"trial.yaml": f"{example.partition('tasks:')[0]}tasks: {json.dumps(tasks)}"}, seconds=0, finish_at=100
    )
    assert (done.status, done.stdout) == (0, output), done


def test_the_guides_trial_file_works(shell):
    page = "docs/guides/test-a-change.md"
    files = {"trial.yaml": blocks("yaml", page)[0], "tests/test_io.py": "def test_io():\n    assert open('done')\n"}
    done = shell(documented(page, "trial")[0], files, seconds=0, finish_at=2)
    assert done.status == 0 and "1 run before the change with 1 after" in done.stdout, done
    assert "100% passed before" in done.stdout
