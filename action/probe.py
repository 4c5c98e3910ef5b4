"""Tells find_python.sh whether the Python that runs this can install ci-bench. It prints its path, or why not."""

import os
import sys
import sysconfig
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent))  # -I leaves it out

from pip_command import fetched_pip, own_pip
from startup import CannotStart

NEWEST = (3, 15)  # the locks in requirements/ hold wheels up to this version
UNFIT, WITHOUT_PIP = 1, 3


def probe(may_fetch_pip: bool) -> tuple[int, str]:
    is_usual_build = sys.implementation.name == "cpython" and not sysconfig.get_config_var("Py_GIL_DISABLED")
    if not is_usual_build or sys.version_info[:2] > NEWEST:
        return UNFIT, "is a version or build for which ci-bench pins no wheels"
    if Path(sys.executable).resolve().is_relative_to(Path(os.environ["GITHUB_WORKSPACE"]).resolve()):
        return UNFIT, "lies in the checkout"
    if not own_pip():
        if not may_fetch_pip:
            return WITHOUT_PIP, "has no pip"
        try:
            fetched_pip()
        except (CannotStart, OSError) as error:
            return UNFIT, f"cannot install: {error}"
    return 0, sys.executable


if __name__ == "__main__":
    status, text = probe(may_fetch_pip="--fetch-pip" in sys.argv)
    sys.stdout.buffer.write(os.fsencode(text))  # print would add a carriage return on Windows
    sys.exit(status)
