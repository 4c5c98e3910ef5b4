"""The Action's install against plain pip, both without a cache: python -m benchmarks.install"""

import runpy
import subprocess
import sys
import tempfile
import venv
from itertools import count
from pathlib import Path

from benchmarks.common import ROOT, Targets, seconds


def main() -> None:
    launch, targets = runpy.run_path(str(ROOT / "action/launch.py")), Targets()
    with tempfile.TemporaryDirectory() as scratch:
        folders = (Path(scratch, str(number)) for number in count())

        def with_pip() -> None:
            venv.create(folder := next(folders), symlinks=True)
            pip = [sys.executable, "-m", "pip", "--python", launch["venv_python"](folder)]
            subprocess.run(
                [*pip, "install", "--no-cache-dir", "-r", ROOT / "requirements/action.txt"],
                check=True,
                capture_output=True,
            )

        ours, plain = seconds([lambda: launch["install"](next(folders), ["action"]), with_pip])
        targets.at_most("cold install ÷ pip install", ours / plain, 0.6)
        print("A second use:")
        seconds([lambda: launch["install"](Path(scratch, "0"), ["action"])])
    targets.exit()


if __name__ == "__main__":
    main()
