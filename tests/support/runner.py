"""Runs action.yml's own steps in a shell, on a runner that has only what a test gives it."""

import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

from tests.support.data import ACTION, ROOT

STEPS = {step["id"]: step for step in ACTION["runs"]["steps"]}


class Runner:
    def __init__(self, folder, shell=("sh", "-e")):
        self.folder, self.shell = folder, [shutil.which(shell[0]), *shell[1:]]
        self.workspace, self.bin, self.temp = folder / "work space", folder / "the bin", folder / "temp"
        for each in (self.workspace, self.bin, self.temp):
            each.mkdir()
        self.environ = {
            "PATH": self.bin,
            "HOME": folder,
            "PIP_CONFIG_FILE": "/dev/null",
            "PIP_NO_INDEX": 1,
            "RUNNER_TEMP": self.temp,
            "GITHUB_ACTION_PATH": ROOT,
            "GITHUB_WORKSPACE": self.workspace,
            "GITHUB_OUTPUT": folder / "output",
            "GITHUB_STEP_SUMMARY": folder / "summary",
        }

    def step(self, id, **environ):
        return self.run([*self.shell, "-c", STEPS[id]["run"]], **environ)

    def launch(self, python=sys.executable, **environ):
        return self.run([python, "-I", ROOT / "action/launch.py"], **environ)

    def run(self, command, **environ):
        output, summary = self.folder / "output", self.folder / "summary"
        output.write_bytes(b"")
        summary.write_bytes(b"")
        variables = {name: str(value) for name, value in (self.environ | environ).items()}
        done = subprocess.run(command, cwd=self.workspace, env=variables, capture_output=True, text=True, timeout=300)
        text, log = output.read_text(encoding="utf-8"), done.stdout + done.stderr
        written = re.findall(r"(?ms)^([\w-]+)(?:=([^\n]*)|<<(\w+)\n(.*?)\n\3)$", text)
        outputs = {name: line or lines for name, line, _, lines in written}
        return SimpleNamespace(
            exit=done.returncode,
            log=log,
            outputs=outputs,
            summary=summary.read_text(encoding="utf-8"),
            annotations=re.findall(r"(?m)^::(error|warning)[^:]*::(.*)", log),
        )


def could_not_judge(done, level="error"):
    """Checks all that a failure to start must leave, and returns its message."""
    assert done.exit == (2 if level == "error" else 0), done.log
    assert done.outputs == {"status": "error", "verdict": "Could not judge"}
    [(actual, message)] = done.annotations
    assert actual == level and "Could not judge" in done.summary and message[-40:] in done.summary
    return message


def copy_of_the_action(folder):
    for name in ("ci_bench", "action", "requirements"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(ROOT / "action.yml", folder)
    return folder


def program(path, script):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{script}\n", encoding="utf-8")
    path.chmod(0o755)
    return path


def python_without(prefix, *modules):
    """A real interpreter with no packages, and without those modules of the standard library, as Debian splits it."""
    library = Path(sysconfig.get_path("stdlib"))
    own_library = prefix / library.relative_to(sys.base_prefix)
    own_library.mkdir(parents=True)
    for entry in library.iterdir():
        if entry.stem not in ("site-packages", *modules):
            (own_library / entry.name).symlink_to(entry)
    for shared in library.parent.glob("libpython*"):
        (own_library.parent / shared.name).symlink_to(shared)
    (prefix / "bin").mkdir()
    return Path(shutil.copy(Path(sys.executable).resolve(), prefix / "bin/python3"))
