"""Runs a shell script around a real agent and the scripted API, where a fault in the guard can reach nothing else."""

import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import msgspec
from msgspec import Struct

from benchmarks.common import ROOT
from benchmarks.runaway.agents import CACHE, PACKAGES, build_action_launch, build_launch, isolated
from benchmarks.runaway.api import scripted_api
from benchmarks.runaway.user import as_user, give_to_user
from ci_bench.core.processes import all_processes

AGENTS = PACKAGES / ".bin"


class Trial(Struct, frozen=True):
    agent: str
    script: str  # `"$@"` is the agent's command
    prompt: str = "RUNAWAY"
    command: str = "echo step {n}"
    seconds: float = 0.5
    finish_at: int = 40  # so that a run ends even if nothing stops it
    as_action: bool = False  # whether `"$@"` starts the agent as its GitHub Action does


class Result(Struct):
    status: int
    calls: int
    stdout: str
    stderr: str
    left_running: list[str]
    models: set[str]


def run(trial: Trial, folder: Path, home: Path) -> Result:
    """As an ordinary user with a scratch home, an empty environment, and a network and process ids of its own.

    The user is given the folder that holds `folder` and `home`.
    """
    home.mkdir(parents=True, exist_ok=True)
    path = os.pathsep.join([str(Path(sys.executable).parent), str(AGENTS), os.environ["PATH"]])
    environ = {"HOME": str(home), "PATH": path, "LANG": "C.UTF-8", "PYTHONPATH": str(ROOT)}
    environ["SYSTEM_TEST_CACHE"] = str(CACHE)
    scratch = Path(os.path.commonpath([folder, home]))
    give_to_user(scratch)
    command = as_user([sys.executable, "-m", __spec__.name, msgspec.json.encode(trial).decode()], scratch, CACHE)
    done = subprocess.run(isolated(*command), cwd=folder, env=environ, stdout=subprocess.PIPE, check=True, timeout=300)
    return msgspec.json.decode(done.stdout, type=Result)


def _run_here(trial: Trial) -> Result:
    for number in (signal.SIGINT, signal.SIGHUP):  # `nohup` and `&` pass them down as ignored
        signal.signal(number, signal.SIG_DFL)
    before = set(all_processes())
    with (
        scripted_api(trial.command, trial.seconds, trial.finish_at) as api,
        tempfile.TemporaryFile("w+", encoding="utf-8") as stdout,  # an orphan would hold a pipe open
        tempfile.TemporaryFile("w+", encoding="utf-8") as stderr,
    ):
        launch = (build_action_launch if trial.as_action else build_launch)(
            trial.agent, trial.prompt, api.url, Path.home()
        )
        command, environ = ["bash", "-c", trial.script, "_", *launch.command], os.environ | launch.environ
        status = subprocess.call(command, env=environ, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr)
        time.sleep(2 * trial.seconds)  # an agent that was missed would call again
        left_running = [" ".join(each.arguments) for each in set(all_processes()) - before]
        stdout.seek(0)
        stderr.seek(0)
        return Result(status, len(api.calls), stdout.read(), stderr.read(), left_running, api.models)


if __name__ == "__main__":
    sys.stdout.buffer.write(msgspec.json.encode(_run_here(msgspec.json.decode(sys.argv[1], type=Trial))))
