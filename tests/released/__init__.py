"""What release 1.0.0 wrote and offered. README.md in this folder describes each file."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

FOLDER = Path(__file__).parent
WHEEL = FOLDER / "ci_bench-1.0.0-py3-none-any.whl"
THRESHOLDS = FOLDER / "thresholds.yaml"
KEYS = (FOLDER / "keys.txt").read_text(encoding="utf-8").split()
LONG_SERIES = "Nightly/agent/" + "x" * 236
RECORDED = json.loads((FOLDER / "recorded.json").read_bytes())


def record_commands(location):
    """The arguments of the `record` commands that filled the released histories."""
    for line in RECORDED:
        source, *options = shlex.split(line.replace("LONG_SERIES", LONG_SERIES))
        yield ["record", FOLDER.parent / source, *options, "--thresholds", THRESHOLDS, "--baseline", location]


def run_released(*arguments):
    """Runs the released command line from its wheel, and returns what it printed."""
    command = [sys.executable, "-P", "-X", "utf8", "-m", "ci_bench", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | {"PYTHONPATH": str(WHEEL)}, capture_output=True, encoding="utf-8")
    assert done.returncode in (0, 1) and "warning" not in done.stderr, done.stderr
    return done.stdout
