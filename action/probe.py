"""Tells find_python.sh whether the Python that runs this can install ci-bench. Prints its path, or the reason."""

import os
import sys
import sysconfig
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent))  # -I leaves it out

from pip_support import CannotStart, fetch_pip, find_pip

MAX_VERSION = (3, 15)  # the locks in requirements/ hold wheels up to this version
UNUSABLE, WITHOUT_PIP = 1, 3


def probe(may_fetch_pip: bool) -> tuple[int, str]:
    is_usual_build = sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
    if not is_usual_build or sys.version_info[:2] > MAX_VERSION:
        return UNUSABLE, "is a version or build that ci-bench does not support"
    if Path(sys.executable).resolve().is_relative_to(Path(os.environ["GITHUB_WORKSPACE"]).resolve()):
        return UNUSABLE, "lies in the checkout, which a pull request can change"
    if not find_pip():
        if not may_fetch_pip:
            return WITHOUT_PIP, "has no pip"
        try:
            fetch_pip()
        except (CannotStart, OSError) as error:
            return UNUSABLE, f"cannot install: {error}"
    return 0, sys.executable


if __name__ == "__main__":
    status, text = probe(may_fetch_pip="--fetch-pip" in sys.argv)
    sys.stdout.buffer.write(os.fsencode(text))  # print would add a carriage return on Windows
    sys.exit(status)
